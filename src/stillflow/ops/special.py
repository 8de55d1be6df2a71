"""The error, gamma, beta, zeta and Bessel functions."""

import functools
import math
from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.registry import Direct, OpDef, Rule, expose
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.common import unbroadcast
from stillflow.ops.elementwise import binary, unary

_TYPES = frozenset({dtypes.float32, dtypes.float64})


def _from_scipy(function: str) -> Rule:
    """A kernel that is one of SciPy's special functions."""

    def kernel(xp: ArrayModule, *inputs: Array) -> Array:
        if xp is np:
            from scipy import special as functions
        else:
            from jax.scipy import special as functions
        return getattr(functions, function)(*inputs).astype(inputs[-1].dtype)

    return kernel


def _erf_slope(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    slope: Tensor = g * (2 / math.sqrt(math.pi)) * apply("Exp", -(x * x))
    return slope


unary("Erf", _from_scipy("erf"), _erf_slope, dtypes.FLOAT, calls=10)
unary("Erfc", _from_scipy("erfc"), lambda g, x, y: -_erf_slope(g, x, y), dtypes.FLOAT, calls=10)
unary(
    "Ndtri",
    _from_scipy("ndtri"),
    lambda g, x, y: g * math.sqrt(2 * math.pi) * apply("Exp", y * y / 2),
    dtypes.FLOAT,
    calls=10,
)
unary("Lgamma", _from_scipy("gammaln"), lambda g, x, y: g * apply("Digamma", x), dtypes.FLOAT, calls=10)
unary("Digamma", _from_scipy("digamma"), lambda g, x, y: g * apply("Polygamma", x * 0 + 1, x), dtypes.FLOAT, calls=10)


def _polygamma(xp: ArrayModule, order: Array, x: Array) -> Array:
    return _from_scipy("polygamma")(xp, order.astype(np.int32), x)


binary(
    "Polygamma", _polygamma, lambda g, a, x, z: g * 0, lambda g, a, x, z: g * apply("Polygamma", a + 1, x), dtypes.FLOAT
)


def _gamma_density(a: Tensor, x: Tensor) -> Any:
    return apply("Exp", (a - 1) * apply("Log", x) - x - apply("Lgamma", a))


def _slope_in_a(xp: ArrayModule, a: Array, x: Array) -> Array:
    """Of the incomplete gamma function: central differences of its smaller tail, good to about ten digits."""
    from scipy.special import gammainc, gammaincc

    dtype, a, x = x.dtype, a.astype(np.float64), x.astype(np.float64)
    step = 1e-3 * np.minimum(a, np.sqrt(a))
    values = [np.where(x < a, gammainc(a + k * step, x), -gammaincc(a + k * step, x)) for k in (-2, -1, 1, 2)]
    return ((values[0] - values[3] + 8 * (values[2] - values[1])) / (12 * step)).astype(dtype)


def _xla_slope_in_a(xp: ArrayModule, a: Array, x: Array) -> Array:
    from jax import lax

    return lax.igamma_grad_a(*xp.broadcast_arrays(a, x))


def _incomplete_gamma(name: str, function: str, sign: int) -> None:
    binary(
        name,
        _from_scipy(function),
        lambda g, a, x, z: g * sign * apply("IgammaGradA", a, x),
        lambda g, a, x, z: g * sign * _gamma_density(a, x),
        _TYPES,
        calls=20,
    )


def _sample_slope(xp: ArrayModule, a: Array, x: Array) -> Array:
    """How a draw from the gamma distribution moves with its shape, if its quantile stays."""
    from scipy.special import gammaln

    dtype, a, x = x.dtype, a.astype(np.float64), x.astype(np.float64)
    slope = -_slope_in_a(np, a, x) * np.exp(x + gammaln(a) - (a - 1) * np.log(x))
    return np.where(x == 0, 0, slope).astype(dtype)


_incomplete_gamma("Igamma", "gammainc", 1)
_incomplete_gamma("Igammac", "gammaincc", -1)
binary("IgammaGradA", _slope_in_a, types=_TYPES, xla_kernel=_xla_slope_in_a, calls=60)
binary("RandomGammaGrad", _sample_slope, types=_TYPES, compiles=False, calls=70)
binary("Zeta", _from_scipy("zeta"), None, lambda g, x, q, z: -g * x * apply("Zeta", x + 1, q), _TYPES, calls=10)
binary("NextAfter", Direct("nextafter"), lambda g, x, y, z: g, lambda g, x, y, z: g * 0, _TYPES)


def _i1e_slope(g: Tensor, x: Tensor, y: Tensor) -> Any:
    near = abs(x) <= np.finfo(x.spec.dtype.numpy).eps
    x = apply("SelectV2", near, np.ones((), x.spec.dtype.numpy), x)
    slope = apply("BesselI0e", x) - y * (apply("Sign", x) + 1 / x)
    return g * apply("SelectV2", near, np.full((), 0.5, x.spec.dtype.numpy), slope)


unary("BesselI0e", _from_scipy("i0e"), lambda g, x, y: g * (apply("BesselI1e", x) - apply("Sign", x) * y), dtypes.FLOAT)
unary("BesselI1e", _from_scipy("i1e"), _i1e_slope, dtypes.FLOAT)


def _beta_shape(*specs: Spec) -> Spec:
    """Only scalars are broadcast."""
    shapes = [spec.dims for spec in specs if spec.dims != ()]
    return Spec(specs[0].dtype, functools.reduce(dims_.merge, shapes) if shapes else ())


def _beta_gradient(op: Operation, grad: Tensor) -> Tensor:
    a, b, x = op.inputs
    log_beta = apply("Lgamma", a) + apply("Lgamma", b) - apply("Lgamma", a + b)
    density = apply("Exp", (a - 1) * apply("Log", x) + (b - 1) * apply("Log1p", -x) - log_beta)
    return unbroadcast(grad * density, x, op.outputs[0])


OpDef(
    "Betainc",
    "a: T, b: T, x: T",
    _beta_shape,
    _from_scipy("betainc"),
    (None, None, _beta_gradient),
    _TYPES,
    fresh=True,
    calls=20,
)

expose("Erfc", "erfc math.erfc", "1 - erf(x).")
expose("Lgamma", "lgamma math.lgamma", "log|gamma(x)|.")
expose("Digamma", "digamma math.digamma", "The derivative of `lgamma`.")
expose("Polygamma", "polygamma math.polygamma", "Derivative number `a` of `digamma`.", "a, x")
expose("Igamma", "igamma math.igamma", "The regularized lower incomplete gamma function.", "a, x")
expose("Igammac", "igammac math.igammac", "1 - `igamma`.", "a, x")
expose("Zeta", "zeta math.zeta", "Hurwitz's zeta function: the sum of (q + n) ** -x over n from 0.", "x, q")
expose("Betainc", "betainc math.betainc", "The regularized incomplete beta function.")
expose("NextAfter", "math.nextafter", "The float next to `x1` in the direction of `x2`.", "x1, x2")
