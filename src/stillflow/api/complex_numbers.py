"""Making complex numbers and taking them apart."""

from typing import Any

from stillflow.api import constants
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export, named
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.registry import Rule


@export("complex", "dtypes.complex")
def complex_(real: TensorLike, imag: TensorLike, name: str | None = None) -> Any:
    """real + i * imag, with broadcasting."""
    with op_scope(name, "Complex", real, imag) as scope:
        return apply("Complex", convert(real, name="real"), convert(imag, name="imag"), name=scope)


def _part(op_type: str, doc: str, of_real: Rule) -> Rule:
    def function(input: TensorLike, name: str | None = None) -> Any:
        with op_scope(name, op_type, input) as scope:
            x = convert(input, name="input")
            return apply(op_type, x, name=scope) if x.dtype.is_complex else of_real(x)

    return named(function, doc, op_type.lower(), f"math.{op_type.lower()}")


real = _part("Real", "The real part.", lambda x: x)
_part("Imag", "The imaginary part.", constants.zeros_like)
_part("Angle", "The argument, in [-pi, pi]. As in TensorFlow, it is 0 for any real dtype.", constants.zeros_like)


@export("conj", "math.conj")
def conj(x: TensorLike, name: str | None = None) -> Any:
    """The complex conjugate."""
    with op_scope(name, "Conj", x) as scope:
        x = convert(x, name="x")
        if x.spec.dtype not in dtypes.NUMBER:
            raise TypeError(f"only numbers have conjugates, and {x.dtype.name} has none")
        return apply("Conj", x, name=scope) if x.dtype.is_complex else x
