"""The normal and uniform distributions."""

from math import e, log, pi, sqrt
from typing import Any

from stillflow.api import arrays, assertions, constants, indexing, linalg, math, random, reductions
from stillflow.api.arguments import TensorLike
from stillflow.api.distributions.distribution import (
    FULLY_REPARAMETERIZED,
    Distribution,
    Scalar,
    checked,
    counting_either,
    old_names,
    paths,
)
from stillflow.api.distributions.divergence import RegisterKL
from stillflow.api.linalg_operators import Diag
from stillflow.api.namespace import export
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply, convert, first_dtype
from stillflow.core.graph import op_scope
from stillflow.core.shapes import TensorShape
from stillflow.core.tensor import Tensor
from stillflow.ops.common import join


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


def _log_density(z: Any, scale: Any) -> Any:
    return -0.5 * math.square(z) - (0.5 * log(2 * pi) + math.log(scale))


def _normal_entropy(scale: Any) -> Any:
    return 0.5 * log(2 * pi * e) + math.log(scale)


def _divergence(a_loc: Any, a_scale: Any, b_loc: Any, b_scale: Any) -> Any:
    ratio = math.square(a_scale / b_scale)
    return 0.5 * (math.square((a_loc - b_loc) / b_scale) + ratio - 1 - math.log(ratio))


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
        return _log_density(self._z(x), self.scale)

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
        return _normal_entropy(self._stddev())


@RegisterKL(Normal, Normal)
def _between_normals(a: Normal, b: Normal, name: str | None = None) -> Any:
    with op_scope(name, "kl_normal_normal", a.loc, b.loc):
        return _divergence(a.loc, a.scale, b.loc, b.scale)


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


def _diagonal(model: Tensor, scale: Any, multiplier: TensorLike) -> Any:
    """The sum of the two parts of a scale, or ones without either, for vectors like the model's."""
    if scale is None:
        scale = (constants.ones if multiplier is None else constants.zeros)(arrays.shape(model)[-1:], model.dtype)
    if model.shape[-1:].num_elements() != 1:
        scale.shape.with_rank_at_least(1)[-1:].assert_is_compatible_with(model.shape[-1:])
    return scale if multiplier is None else scale + arrays.expand_dims(convert(multiplier, model.dtype), -1)


@export("contrib.distributions.MultivariateNormalDiag")
@old_names(mu="loc", diag_stddev="scale_diag", diag_stdev="scale_diag")
class MultivariateNormalDiag(Distribution):
    """Vectors of independent normal elements, whose scales are `scale_diag + scale_identity_multiplier`."""

    def __init__(
        self,
        loc: TensorLike = None,
        scale_diag: TensorLike = None,
        scale_identity_multiplier: TensorLike = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "MultivariateNormalDiag",
    ) -> None:
        if isinstance(scale_identity_multiplier, bool):  # Before 1.1 `validate_args` came third.
            validate_args, scale_identity_multiplier = scale_identity_multiplier, None
        parameters = dict(locals())
        if loc is None and scale_diag is None:
            raise ValueError("the size of an event must follow from loc or scale_diag")
        with op_scope(name, "MultivariateNormalDiag", loc, scale_diag) as scope:
            first = convert(scale_diag if loc is None else loc, first_dtype([loc, scale_diag]))
            dtype = assertions.assert_same_float_dtype([first])
            first.shape.with_rank_at_least(1)
            scale = None if scale_diag is None else convert(scale_diag, dtype, "scale_diag")
            ops = 58 if not first.shape.is_fully_defined() else 40 if first.spec.rank == 1 else 43
            with counting_either(ops, 1):
                scale = _diagonal(first, scale, scale_identity_multiplier)
                if validate_args:
                    size = scale if releases.FIRST_DISTRIBUTIONS else abs(scale)
                    scale = checked(
                        scale, assertions.assert_(reductions.reduce_min(size) > 0, ["the scale is singular:", scale])
                    )
                self._loc, self._scale = None if loc is None else first, scale
                self._elements = Normal(constants.zeros([], dtype) if loc is None else first, scale)
        super().__init__(
            dtype, FULLY_REPARAMETERIZED, validate_args, allow_nan_stats, parameters, [first, scale], scope
        )

    loc = property(lambda self: self._loc)
    scale = property(lambda self: Diag(self._scale))
    scale_diag = property(lambda self: self._scale)
    sigma = property(lambda self: self.covariance())

    def log_sigma_det(self, name: str = "log_sigma_det") -> Any:
        """The logarithm of the covariance's determinant."""
        with self._name_scope(name):
            return 2 * reductions.reduce_sum(math.log(self._stddev()), -1)

    def sigma_det(self, name: str = "sigma_det") -> Any:
        """The covariance's determinant."""
        return math.exp(self.log_sigma_det(), name)

    def _batch_shape(self) -> Any:
        return self._elements.batch_shape[:-1]

    def _event_shape(self) -> Any:
        whole = self._elements.batch_shape
        return TensorShape([None]) if whole.rank is None else whole[-1:]

    def _batch_shape_tensor(self) -> Any:
        return self._elements.batch_shape_tensor()[:-1]

    def _event_shape_tensor(self) -> Any:
        return self._elements.batch_shape_tensor()[-1:]

    def _sample_n(self, n: TensorLike, seed: int | None = None) -> Any:
        known = self._elements.batch_shape.is_fully_defined()
        with counting_either(6 if known else 10, 48):
            whole = self._elements.batch_shape_tensor()
            shape = join([n], whole)
            # The first releases drew all the samples of one element in a row.
            drawn = arrays.stack([reductions.reduce_prod(whole), n]) if releases.FIRST_DISTRIBUTIONS else shape
        with counting_either(47 if known else 62, 22):
            noise = random.random_normal(drawn, dtype=self.dtype, seed=seed)
            if releases.FIRST_DISTRIBUTIONS:
                noise = arrays.reshape(arrays.transpose(noise), shape)
            return noise * self._scale + self._elements.loc

    def _log_prob(self, x: Tensor) -> Any:
        if x.spec.rank == 0 or not x.shape[-1:].is_compatible_with(self.event_shape):
            raise ValueError(f"a value of shape {x.shape} does not end in an event of shape {self.event_shape}")
        return reductions.reduce_sum(_log_density(self._elements._z(x), abs(self._scale)), -1)

    def _mean(self) -> Any:
        return self._elements.mean()

    _mode = _mean

    def _stddev(self) -> Any:
        return abs(self._scale)

    def _variance(self) -> Any:
        return self._covariance() if releases.FIRST_DISTRIBUTIONS else math.square(self._scale)

    def _covariance(self) -> Any:
        return linalg.matrix_diag(math.square(self._scale))

    def _entropy(self) -> Any:
        return reductions.reduce_sum(_normal_entropy(abs(self._elements.stddev())), -1)


@RegisterKL(MultivariateNormalDiag, MultivariateNormalDiag)
def _between_vectors(a: MultivariateNormalDiag, b: MultivariateNormalDiag, name: str | None = None) -> Any:
    a.event_shape.assert_is_compatible_with(b.event_shape)
    return reductions.reduce_sum(_between_normals(a._elements, b._elements), -1, name=name)
