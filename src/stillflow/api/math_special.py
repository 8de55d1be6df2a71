"""Special functions and polynomials."""

import functools
from typing import Any

from stillflow.api import constants, math, reductions
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export, named
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope


def _of_a_and_x(op_type: str, doc: str) -> None:
    def function(a: TensorLike, x: TensorLike, name: str | None = None) -> Any:
        return apply(op_type, a, x, name=name)

    named(function, doc, op_type.lower(), f"math.{op_type.lower()}")


_of_a_and_x("Igamma", "The regularized lower incomplete gamma function.")
_of_a_and_x("Igammac", "1 - `igamma`.")
_of_a_and_x("Polygamma", "Derivative number `a` of `digamma`.")


@export("zeta", "math.zeta")
def zeta(x: TensorLike, q: TensorLike, name: str | None = None) -> Any:
    """Hurwitz's zeta function: the sum of (q + n) ** -x over n from 0."""
    return apply("Zeta", x, q, name=name)


@export("betainc", "math.betainc")
def betainc(a: TensorLike, b: TensorLike, x: TensorLike, name: str | None = None) -> Any:
    """The regularized incomplete beta function."""
    return apply("Betainc", a, b, x, name=name)


@export("lbeta", "math.lbeta")
def lbeta(x: TensorLike, name: str | None = None) -> Any:
    """The logarithm of the beta function of the last axis."""
    with op_scope(name, "lbeta", x):
        x = convert(x, name="x")
        return reductions.reduce_sum(apply("Lgamma", x), [-1]) - apply("Lgamma", reductions.reduce_sum(x, [-1]))


def _bessel(order: int) -> None:
    def scaled(x: TensorLike, name: str | None = None) -> Any:
        return apply(f"BesselI{order}e", x, name=name)

    def plain(x: TensorLike, name: str | None = None) -> Any:
        with op_scope(name, f"bessel_i{order}", x):
            return math.exp(math.abs_(x)) * scaled(x)

    named(plain, f"The modified Bessel function of order {order}.", f"math.bessel_i{order}")
    named(scaled, f"exp(-|x|) times `bessel_i{order}`.", f"math.bessel_i{order}e")


_bessel(0)
_bessel(1)


@export("math.nextafter")
def nextafter(x1: TensorLike, x2: TensorLike, name: str | None = None) -> Any:
    """The float next to `x1` in the direction of `x2`."""
    return apply("NextAfter", x1, x2, name=name)


@export("math.polyval")
def polyval(coeffs: Any, x: TensorLike, name: str | None = None) -> Any:
    """The polynomial whose coefficients are listed from the highest power down."""
    with op_scope(name, "polyval", x, *coeffs):
        x = convert(x, name="x")
        terms = [convert(term, name=f"coeff_{i}") for i, term in enumerate(coeffs)]
        return functools.reduce(lambda high, low: low + high * x, terms) if terms else constants.zeros_like(x)
