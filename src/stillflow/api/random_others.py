"""Gamma and Poisson draws, and normal ones between any two bounds."""

from typing import Any

import numpy as np

from stillflow.api import arrays, assertions, math
from stillflow.api.arguments import TensorLike
from stillflow.api.constants import ones_like, zeros_like
from stillflow.api.namespace import export
from stillflow.api.random import draw
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert, shape_tensor
from stillflow.core.graph import op_scope


@export("random_gamma", "random.gamma")
def random_gamma(
    shape: TensorLike,
    alpha: TensorLike,
    beta: TensorLike = None,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Any:
    """`shape` draws for each shape `alpha` and rate `beta`, through which gradients reach both."""
    with op_scope(name, "random_gamma", shape, alpha, beta):
        shape, alpha = shape_tensor(shape, "shape"), convert(alpha, dtype, "alpha")
        beta = convert(1 if beta is None else beta, dtype, "beta")
        draws = draw("RandomGamma", shape, alpha + zeros_like(beta), seed=seed) / beta
        return math.maximum(np.finfo(alpha.spec.dtype.numpy).tiny, draws)


@export("random_poisson", "random.poisson")
def random_poisson(
    lam: TensorLike, shape: TensorLike, dtype: Any = dtypes.float32, seed: int | None = None, name: str | None = None
) -> Any:
    """`shape` counts for each rate."""
    with op_scope(name, "random_poisson", lam, shape):
        return draw("RandomPoissonV2", shape_tensor(shape, "shape"), lam, dtype=dtypes.base(dtype), seed=seed)


@export("compat.v2.random.poisson")
def poisson_v2(
    shape: TensorLike, lam: TensorLike, dtype: Any = dtypes.float32, seed: int | None = None, name: str | None = None
) -> Any:
    """`shape` counts for each rate."""
    return random_poisson(lam, shape, dtype, seed, name)


@export("python.ops.random_ops.parameterized_truncated_normal")
def parameterized_truncated_normal(
    shape: TensorLike,
    means: TensorLike = 0.0,
    stddevs: TensorLike = 1.0,
    minvals: TensorLike = -2.0,
    maxvals: TensorLike = 2.0,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Any:
    """Normal values between two bounds, with parameters for each row. They are drawn through the inverse cdf."""
    with op_scope(name, "parameterized_truncated_normal", shape, means, stddevs, minvals, maxvals):
        u = draw("RandomUniform", shape_tensor(shape, "shape"), dtype=dtypes.float64, seed=seed)
        rows = arrays.concat([[-1], ones_like(arrays.shape(u))[1:]], 0)
        mean, scale, low, high = (
            arrays.reshape(math.cast(convert(x, dtype), dtypes.float64), rows)
            for x in (means, stddevs, minvals, maxvals)
        )
        # Only the left tail has a precise cdf, so an interval on the right is mirrored.
        scale = assertions.required(scale, (scale > 0) & (low < high), "stddevs must be positive, and bounds must rise")
        scale *= 1 - 2 * math.cast(low > mean, dtypes.float64)
        start, end = (apply("Erfc", (mean - bound) / scale * 0.5**0.5) / 2 for bound in (low, high))
        values = mean + scale * apply("Ndtri", start + u * (end - start))
        return math.cast(math.minimum(math.maximum(values, low), high), dtype)
