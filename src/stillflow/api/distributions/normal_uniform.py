"""The normal and uniform distributions."""

from math import e, log, pi, sqrt
from typing import Any

from stillflow.api import assertions, constants, indexing, math, random
from stillflow.api.arguments import TensorLike
from stillflow.api.distributions.distribution import (
    FULLY_REPARAMETERIZED,
    Scalar,
    checked,
    counting_either,
    old_names,
    paths,
)
from stillflow.api.distributions.divergence import RegisterKL
from stillflow.api.namespace import export
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor


def _normal_cdf(z: Any) -> Any:
    return 0.5 * apply("Erfc", z * -sqrt(0.5))


def _log_normal_cdf(z: Any) -> Any:
    """Far to the left, where the cdf underflows, an asymptotic series takes over."""
    edge = -20.0 if z.dtype is dtypes.float64 else -10.0
    far, near = math.minimum(z, edge), indexing.where_v2(z < edge, constants.zeros_like(z), z)
    q = 1 / math.square(far)
    series = -0.5 * math.square(far) - math.log(-far * sqrt(2 * pi)) + math.log1p(-q * (1 - 3 * q * (1 - 5 * q)))
    right = near > 0
    tail = _normal_cdf(indexing.where_v2(right, -near, near))
    direct = indexing.where_v2(right, math.log1p(-tail), math.log(indexing.where_v2(right, 1 - tail, tail)))
    return indexing.where_v2(z < edge, series, direct)


def log_density(z: Any, scale: Any) -> Any:
    return -0.5 * math.square(z) - (0.5 * log(2 * pi) + math.log(scale))


def normal_entropy(scale: Any) -> Any:
    return 0.5 * log(2 * pi * e) + math.log(scale)


@export(*paths("Normal"))
@old_names(mu="loc", sigma="scale")
class Normal(Scalar):
    """The normal distribution with mean `loc` and standard deviation `scale`."""

    def __init__(
        self,
        loc: TensorLike,
        scale: TensorLike,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Normal",
    ) -> None:
        parameters = dict(locals())
        with op_scope(name, "Normal", loc, scale) as scope:
            checks = [assertions.assert_positive(scale, message="the scale must be positive")] if validate_args else []
            self._loc, self._scale = checked(loc, *checks, name="loc"), checked(scale, *checks, name="scale")
        parents = [self._loc, self._scale]
        dtype = assertions.assert_same_float_dtype(parents)
        super().__init__(dtype, FULLY_REPARAMETERIZED, validate_args, allow_nan_stats, parameters, parents, scope)

    loc = property(lambda self: self._loc)
    scale = property(lambda self: self._scale)

    @staticmethod
    def _param_shapes(sample_shape: Tensor) -> dict[str, Any]:
        return {"loc": sample_shape, "scale": sample_shape}

    def _sample_n(self, n: TensorLike, seed: int | None = None) -> Any:
        return random.random_normal(self._draws_shape(n, 8), dtype=self.dtype, seed=seed) * self.scale + self.loc

    def _z(self, x: Tensor) -> Any:
        return (x - self.loc) / self.scale

    def _log_prob(self, x: Tensor) -> Any:
        return log_density(self._z(x), self.scale)

    def _cdf(self, x: Tensor) -> Any:
        return _normal_cdf(self._z(x))

    def _log_cdf(self, x: Tensor) -> Any:
        return _log_normal_cdf(self._z(x))

    def _survival_function(self, x: Tensor) -> Any:
        return _normal_cdf(-self._z(x))

    def _log_survival_function(self, x: Tensor) -> Any:
        return _log_normal_cdf(-self._z(x))

    def _quantile(self, p: Tensor) -> Any:
        return apply("Ndtri", p) * self.scale + self.loc

    def _mean(self) -> Any:
        return self._stretched(self.loc)

    _mode = _mean

    def _stddev(self) -> Any:
        return self._stretched(self.scale)

    def _entropy(self) -> Any:
        return normal_entropy(self._stddev())


@RegisterKL(Normal, Normal)
def between_normals(a: Normal, b: Normal, name: str | None = None) -> Any:
    with op_scope(name, "kl_normal_normal", a.loc, b.loc):
        ratio = math.square(a.scale / b.scale)
        return 0.5 * (math.square((a.loc - b.loc) / b.scale) + ratio - 1 - math.log(ratio))


@export(*paths("Uniform"))
@old_names(a="low", b="high")
class Uniform(Scalar):
    """The uniform distribution on [low, high)."""

    def __init__(
        self,
        low: TensorLike = 0.0,
        high: TensorLike = 1.0,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Uniform",
    ) -> None:
        parameters = dict(locals())
        with op_scope(name, "Uniform", low, high) as scope:
            checks = [assertions.assert_less(low, high, message="low must be below high")] if validate_args else []
            self._low, self._high = checked(low, *checks, name="low"), checked(high, *checks, name="high")
        parents = [self._low, self._high]
        dtype = assertions.assert_same_float_dtype(parents)
        super().__init__(dtype, FULLY_REPARAMETERIZED, validate_args, allow_nan_stats, parameters, parents, scope)

    low = property(lambda self: self._low)
    high = property(lambda self: self._high)

    def range(self, name: str = "range") -> Any:
        """high - low."""
        with self._name_scope(name):
            return self.high - self.low

    @staticmethod
    def _param_shapes(sample_shape: Tensor) -> dict[str, Any]:
        return {"low": sample_shape, "high": sample_shape}

    def _sample_n(self, n: TensorLike, seed: int | None = None) -> Any:
        draws = random.random_uniform(self._draws_shape(n, 5), dtype=self.dtype, seed=seed)
        with counting_either(3, 7):
            return self.low + self.range() * draws

    def _prob(self, x: Tensor) -> Any:
        outside = (x < self.low) | (x > self.high if releases.FIRST_DISTRIBUTIONS else x >= self.high)
        density = indexing.where_v2(outside, constants.zeros([], self.dtype), 1 / self.range())
        return indexing.where_v2(apply("IsNan", x), x, density)

    def _cdf(self, x: Tensor) -> Any:
        beyond = x >= self.high
        return indexing.where_v2(beyond | (x < self.low), math.cast(beyond, self.dtype), (x - self.low) / self.range())

    def _mean(self) -> Any:
        return (self.low + self.high) / 2

    def _variance(self) -> Any:
        return math.square(self.range()) / 12

    def _stddev(self) -> Any:
        return self.range() / sqrt(12)

    def _entropy(self) -> Any:
        return math.log(self.range())
