"""Functions that write to variables. Updates are always atomic, which is all that `use_locking` could ask for."""

from typing import Any

from stillflow.api.arguments import TensorLike, counting
from stillflow.api.framework import control_dependencies
from stillflow.api.namespace import export, named
from stillflow.api.variables import Variable
from stillflow.core.apply import apply
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor


def _update(op_type: str, ref: Any, *inputs: TensorLike, **attrs: Any) -> Any:
    """`ref` is a variable, or the tensor that an earlier update of one gave."""
    return ref.update(op_type, *inputs, **attrs) if isinstance(ref, Variable) else apply(op_type, ref, *inputs, **attrs)


@export("assign")
def assign(
    ref: Any,
    value: TensorLike,
    validate_shape: bool | None = None,
    use_locking: bool | None = None,
    name: str | None = None,
) -> Any:
    """Sets a variable, and gives its new value. With `validate_shape=False` its shape may change."""
    if isinstance(ref, Tensor) and "assign" in vars(ref):  # A slice of a variable.
        return vars(ref)["assign"](value, name=name)
    return _update("Assign", ref, value, validate_shape=validate_shape is None or bool(validate_shape), name=name)


@export("assign_add")
def assign_add(ref: Any, value: TensorLike, use_locking: bool | None = None, name: str | None = None) -> Any:
    """Adds to a variable, and gives its new value."""
    return _update("AssignAdd", ref, value, name=name)


@export("assign_sub")
def assign_sub(ref: Any, value: TensorLike, use_locking: bool | None = None, name: str | None = None) -> Any:
    """Subtracts from a variable, and gives its new value."""
    return _update("AssignSub", ref, value, name=name)


@export("count_up_to")
def count_up_to(ref: Any, limit: int, name: str | None = None) -> Any:
    """Gives an integer variable's value and adds 1 to it, or at the limit raises OutOfRangeError."""
    with op_scope(name, "CountUpTo", ref) as scope, counting(1):
        before = apply("_BelowLimit", ref, limit=int(limit))
        with control_dependencies([_update("Assign", ref, before + 1, validate_shape=True)]):
            return apply("Identity", before, name=scope)


def _scatter(kind: str, doc: str) -> Any:
    def function(
        ref: Any, indices: TensorLike, updates: TensorLike, use_locking: bool = False, name: str | None = None
    ) -> Any:
        return _update("Scatter" + kind.title().replace("_", ""), ref, indices, updates, name=name)

    return named(function, doc, f"scatter_{kind}")


_scatter("update", "Sets some rows of a variable.")
_scatter("add", "Adds to some rows of a variable. Repeated indices accumulate.")
_scatter("sub", "Subtracts from some rows of a variable. Repeated indices accumulate.")
_scatter("mul", "Multiplies some rows of a variable.")
_scatter("div", "Divides some rows of a float variable.")
_scatter("min", "Lowers some rows of a variable to at most the updates.")
_scatter("max", "Raises some rows of a variable to at least the updates.")
_scatter("nd_update", "Sets a variable's elements or slices at some coordinates.")
_scatter("nd_add", "Adds to a variable's elements or slices at some coordinates.")
_scatter("nd_sub", "Subtracts from a variable's elements or slices at some coordinates.")
