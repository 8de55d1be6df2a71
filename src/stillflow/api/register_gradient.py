"""Gradients that a program registers by name, for `Graph.gradient_override_map` or for a type of op."""

from collections.abc import Callable
from typing import Any

from stillflow.api.namespace import export
from stillflow.autodiff import overrides
from stillflow.autodiff.reverse import differentiate


@export("RegisterGradient")
class RegisterGradient:
    """Decorates a function from an op and its outputs' gradients to its inputs' gradients."""

    def __init__(self, op_type: str) -> None:
        if not isinstance(op_type, str):
            raise TypeError(f"op_type must be a string, not {op_type!r}")
        self._op_type = op_type

    def __call__(self, f: Any) -> Any:
        overrides.register(self._op_type, f)
        return f


@export("NoGradient", "NotDifferentiable", "no_gradient")
def no_gradient(op_type: str) -> None:
    """Declares that no gradient passes through ops of this type."""
    RegisterGradient(op_type)(None)


@export("python.framework.ops.get_gradient_function")
def get_gradient_function(op: Any) -> Callable[..., Any] | None:
    """The function that differentiates the op."""
    if not (definition := op.definition).gradient:
        return None

    def gradient(op: Any, *grads: Any) -> Any:
        found = differentiate(definition, op, grads, [True] * len(op.inputs))
        return found[0] if len(found) == 1 else found

    return gradient
