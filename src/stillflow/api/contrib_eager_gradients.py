"""`tf.contrib.eager`'s functions that give the gradients of other functions."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from stillflow.api.gradient_tape import GradientTape
from stillflow.api.namespace import export
from stillflow.api.variables import Variable
from stillflow.core.apply import apply, convert


@export("contrib.eager.value_and_gradients_function")
def value_and_gradients_function(
    f: Callable[..., Any], params: Sequence[int | str] | None = None
) -> Callable[..., Any]:
    """A function that gives the value of `f`, and its gradients for the listed arguments or for all."""

    def decorated(*args: Any, dy: Any = None) -> tuple[Any, list[Any]]:
        names = list(inspect.signature(f).parameters) if params and isinstance(params[0], str) else []
        chosen = range(len(args)) if params is None else [names.index(p) if isinstance(p, str) else p for p in params]
        # Copies, in case one tensor is passed twice.
        given = [apply("Identity", arg) if position in chosen else arg for position, arg in enumerate(args)]
        sources = [given[position] for position in chosen]
        with GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(sources)
            value = _checked(f(*given))
        return value, tape.gradient(value, sources, None if dy is None else convert(dy))

    return decorated


@export("contrib.eager.implicit_value_and_gradients")
def implicit_value_and_gradients(f: Callable[..., Any]) -> Callable[..., Any]:
    """A function that gives the value of `f`, and a (gradient, variable) pair for each trainable variable it uses."""

    def decorated(*args: Any, **kwargs: Any) -> tuple[Any, list[tuple[Any, Variable]]]:
        with GradientTape() as tape:
            value = _checked(f(*args, **kwargs))
        if not (variables := list(tape.watched_variables())):
            raise ValueError("No trainable variables were accessed while the function was being computed.")
        return value, list(zip(tape.gradient(value, variables), variables, strict=True))

    return decorated


def _checked(value: Any) -> Any:
    if value is None:
        raise ValueError("cannot differentiate a function that returns None; is its `return` missing?")
    return value


def _without_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(*args, **kwargs)[1]


@export("contrib.eager.gradients_function")
def gradients_function(f: Callable[..., Any], params: Sequence[int | str] | None = None) -> Callable[..., Any]:
    """A function that gives the gradients of `f` for the listed arguments, or for all."""
    return _without_value(value_and_gradients_function(f, params))


@export("contrib.eager.implicit_gradients")
def implicit_gradients(f: Callable[..., Any]) -> Callable[..., Any]:
    """A function that gives a (gradient, variable) pair for each trainable variable that `f` uses."""
    return _without_value(implicit_value_and_gradients(f))
