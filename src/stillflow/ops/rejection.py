"""Samplers that try until they succeed. Each value has its own run of blocks, which it uses as TensorFlow does."""

import math
from typing import Any

import numpy as np

from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.dtypes import DType
from stillflow.core.registry import Rule
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops import philox
from stillflow.ops.common import axes_below, reshape_like, shape_of, total
from stillflow.ops.random import sampler


class _Runs:
    """The next block of each value."""

    def __init__(self, stream: Array, count: int) -> None:
        self._stream, self._count = stream, count
        self._next = np.arange(count, dtype=np.uint64) * np.uint64(philox.BLOCKS_PER_VALUE)

    def source(self, convert: Rule, dtype: Any) -> Rule:
        """A function that gives each chosen value its next number. The numbers of a block are used last first."""
        width = 4 // philox.words_per_value(np.dtype(dtype))
        numbers, left = np.empty((self._count, width), dtype), np.zeros(self._count, np.intp)

        def draw(chosen: Array) -> Array:
            if len(spent := chosen[left[chosen] == 0]):
                numbers[spent] = convert(philox.blocks(np, self._stream, self._next[spent]), numbers.dtype)
                left[spent] = width
                self._next[spent] += np.uint64(1)
            left[chosen] -= 1
            return numbers[chosen, left[chosen]]

        return draw


def _gamma(runs: _Runs, alpha: Array) -> Array:
    """Marsaglia and Tsang, "A simple method for generating gamma variables" (2000)."""
    alpha = alpha.astype(np.float64)
    uniform = runs.source(philox.uniform, np.float64)
    normal = runs.source(lambda bits, dtype: philox.normal(np, bits, dtype), np.float64)
    result, d = np.where(alpha == np.inf, np.inf, np.nan), alpha + np.where(alpha < 1, 2 / 3, -1 / 3)
    result[alpha == 1] = -np.log(1 - uniform(np.flatnonzero(alpha == 1)))
    waiting = np.flatnonzero((alpha >= 0) & (alpha != 1) & (alpha < np.inf))
    while len(waiting):
        x = normal(waiting)
        v = 1 + x / 3 / np.sqrt(d[waiting])
        tried, square, v = waiting[v > 0], (x * x)[v > 0], (v * v * v)[v > 0]
        u = uniform(tried)
        taken = (u < 1 - 0.0331 * square * square) | (np.log(u) < 0.5 * square + d[tried] * (1 - v + np.log(v)))
        result[tried[taken]] = (d[tried] * v)[taken]
        waiting = waiting[np.isnan(result[waiting])]
    small = np.flatnonzero(alpha < 1)
    result[small] *= uniform(small) ** (1 / alpha[small])
    return result


def _poisson(runs: _Runs, rate: Array) -> Array:
    """Products of uniforms for a rate below 10, and otherwise Hörmann's transformed rejection (1993)."""
    from scipy.special import gammaln

    rate = rate.astype(np.float64)
    uniform, result = runs.source(philox.uniform, rate.dtype), np.where(np.isfinite(rate), 0, rate)
    waiting, product = np.flatnonzero(rate < 10), np.ones_like(rate)
    while len(waiting):
        product[waiting] *= uniform(waiting)
        waiting = waiting[product[waiting] > np.exp(-rate[waiting])]
        result[waiting] += 1
    waiting = np.flatnonzero((rate >= 10) & (rate < np.inf))
    while len(waiting):
        mean, u, v = rate[waiting], uniform(waiting) - 0.5, uniform(waiting)
        b = 0.931 + 2.53 * np.sqrt(mean)
        a, edge = 0.02483 * b - 0.059, 0.5 - abs(u)
        result[waiting] = k = np.floor((2 * a / edge + b) * u + mean + 0.43)
        height = np.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b))
        under = (k >= 0) & ((edge >= 0.013) | (v <= edge)) & (height <= k * np.log(mean) - mean - gammaln(k + 1))
        waiting = waiting[~(under | ((edge >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))))]
    return result


def _shape(shape: Spec, parameter: Spec, *, dtype: DType | None = None) -> Spec:
    sizes = shape.sizes("the shape")
    return Spec(dtype or parameter.dtype, None if sizes is None or parameter.dims is None else sizes + parameter.dims)


def _for_each_parameter(method: Rule) -> Rule:
    def draw(xp: ArrayModule, stream: Array, shape: list[int], parameter: Array, *, dtype: DType | None = None) -> Any:
        each = np.repeat(parameter, math.prod(shape))
        values = method(_Runs(stream, len(each)), each).reshape(parameter.size, math.prod(shape)).T
        values = values.reshape((*shape, *parameter.shape)).astype(dtype.numpy if dtype else parameter.dtype)
        return values, len(each) * philox.BLOCKS_PER_VALUE

    return draw


def _gamma_gradient(op: Operation, grad: Tensor) -> Tensor:
    shape, alpha = op.inputs
    slopes = grad * apply("RandomGammaGrad", alpha, op.outputs[0])
    return reshape_like(total(slopes, axes_below(shape_of(shape)[0])), alpha)


_SIGNATURE = "shape: static index, parameter: T"
sampler(
    "RandomGamma",
    _SIGNATURE,
    _shape,
    _for_each_parameter(_gamma),
    gradient=(None, _gamma_gradient),
    types=dtypes.FLOAT,
    compiles=False,
)
sampler("RandomPoissonV2", _SIGNATURE, _shape, _for_each_parameter(_poisson), types=dtypes.REAL, compiles=False)
