"""`contrib.layers.repeat` and `stack`, which apply one layer several times."""

from collections.abc import Callable
from typing import Any

from stillflow.api.arguments import TensorLike
from stillflow.api.contrib.framework_arg_scope import in_this_release
from stillflow.api.namespace import export
from stillflow.api.variable_scope import variable_scope
from stillflow.core.apply import convert


def _chain(x: Any, layer: Callable[..., Any], calls: Any, default: str, scope: Any = None, **kwargs: Any) -> Any:
    with variable_scope(scope, default, [x]):
        function = in_this_release(getattr(layer, "func", layer))
        stem, x = scope or getattr(function, "__name__", default.lower()), convert(x)
        for number, args in enumerate(calls, 1):
            x = layer(x, *args, scope=f"{stem}_{number}", **kwargs)
    return x


@export("contrib.layers.repeat")
def repeat(inputs: TensorLike, repetitions: int, layer: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Applies a layer several times with the same arguments, in numbered scopes."""
    return _chain(inputs, layer, [args] * repetitions, "Repeat", **kwargs)


@export("contrib.layers.stack")
def stack(inputs: TensorLike, layer: Callable[..., Any], stack_args: Any, **kwargs: Any) -> Any:
    """Applies a layer once for each argument or tuple of arguments, in numbered scopes."""
    if not isinstance(stack_args, list | tuple):
        raise ValueError(f"stack_args must be a list or a tuple, not {stack_args!r}")
    calls = [args if isinstance(args, list | tuple) else [args] for args in stack_args]
    return _chain(inputs, layer, calls, "Stack", **kwargs)
