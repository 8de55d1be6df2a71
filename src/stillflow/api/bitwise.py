"""Functions of the bits of numbers."""

from typing import Any

from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export, named
from stillflow.core import dtypes
from stillflow.core.apply import apply


def _binary(op_type: str, path: str, doc: str) -> None:
    def function(x: TensorLike, y: TensorLike, name: str | None = None) -> Any:
        return apply(op_type, x, y, name=name)

    named(function, f"{doc} for integers, with broadcasting.", f"bitwise.{path}")


_binary("BitwiseAnd", "bitwise_and", "x & y")
_binary("BitwiseOr", "bitwise_or", "x | y")
_binary("BitwiseXor", "bitwise_xor", "x ^ y")
_binary("LeftShift", "left_shift", "x << y")
_binary("RightShift", "right_shift", "x >> y")


@export("bitwise.invert")
def invert(x: TensorLike, name: str | None = None) -> Any:
    """Flips every bit of integers."""
    return apply("Invert", x, name=name)


@export("bitcast")
def bitcast(input: TensorLike, type: Any, name: str | None = None) -> Any:
    """The same bytes as another dtype. A narrower one adds a last axis, and a wider one takes it away."""
    return apply("Bitcast", input, type=dtypes.base(type), name=name)
