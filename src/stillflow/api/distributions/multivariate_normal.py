"""Normal distributions of vectors, and the functions that make their scales."""

from math import e, log, pi
from typing import Any

from stillflow.api import arrays, assertions, constants, linalg, math, random, solvers
from stillflow.api.arguments import TensorLike
from stillflow.api.distributions.distribution import (
    FULLY_REPARAMETERIZED,
    Distribution,
    checked,
    counting_either,
    old_names,
)
from stillflow.api.distributions.divergence import RegisterKL
from stillflow.api.distributions.family import Vector
from stillflow.api.distributions.normal_uniform import Normal, between_normals, log_density, normal_entropy
from stillflow.api.linalg_operators import Diag, LowerTriangular
from stillflow.api.namespace import export
from stillflow.api.reductions import reduce_min, reduce_prod, reduce_sum
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply, convert, first_dtype
from stillflow.core.graph import op_scope
from stillflow.core.shapes import TensorShape
from stillflow.core.tensor import Tensor
from stillflow.ops.common import join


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
                    scale = checked(scale, assertions.assert_(reduce_min(size) > 0, ["the scale is singular:", scale]))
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
            return 2 * reduce_sum(math.log(self._stddev()), -1)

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
            drawn = arrays.stack([reduce_prod(whole), n]) if releases.FIRST_DISTRIBUTIONS else shape
        with counting_either(47 if known else 62, 22):
            noise = random.random_normal(drawn, dtype=self.dtype, seed=seed)
            if releases.FIRST_DISTRIBUTIONS:
                noise = arrays.reshape(arrays.transpose(noise), shape)
            return noise * self._scale + self._elements.loc

    def _log_prob(self, x: Tensor) -> Any:
        if x.spec.rank == 0 or not x.shape[-1:].is_compatible_with(self.event_shape):
            raise ValueError(f"a value of shape {x.shape} does not end in an event of shape {self.event_shape}")
        return reduce_sum(log_density(self._elements._z(x), abs(self._scale)), -1)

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
        return reduce_sum(normal_entropy(abs(self._elements.stddev())), -1)


@RegisterKL(MultivariateNormalDiag, MultivariateNormalDiag)
def _between_diagonals(a: MultivariateNormalDiag, b: MultivariateNormalDiag, name: str | None = None) -> Any:
    a.event_shape.assert_is_compatible_with(b.event_shape)
    return reduce_sum(between_normals(a._elements, b._elements), -1, name=name)


@export("contrib.distributions.MultivariateNormalTriL", "contrib.distributions.MultivariateNormalCholesky")
@old_names(mu="loc", chol="scale_tril")
class MultivariateNormalTriL(Vector):
    """`loc` plus the lower triangle of `scale_tril` times a vector of standard normals."""

    loc: Any
    scale_tril = property(lambda self: self.scale.to_dense())

    def __init__(
        self,
        loc: TensorLike = None,
        scale_tril: TensorLike = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "MultivariateNormalTriL",
    ) -> None:
        self._locate(locals(), scale_tril)

    def _locate(self, arguments: dict[str, Any], tril: TensorLike) -> None:
        if (loc := arguments["loc"]) is None and tril is None:
            raise ValueError("the size of an event must follow from loc or the matrix")
        if tril is None:
            tril = linalg.eye(arrays.shape(loc)[-1], dtype=convert(loc).dtype)
        tril = convert(tril, first_dtype([loc, tril]))
        diagonal = linalg.matrix_diag_part(tril)
        if arguments["validate_args"]:
            tril = checked(tril, assertions.assert_positive(abs(diagonal), message="the scale is singular"))
        centre, tril = self._take(arguments, "", loc=0 if loc is None else loc, scale_tril=tril)
        self.loc, self.scale = None if loc is None else centre, LowerTriangular(tril)
        self._model = centre + constants.zeros_like(diagonal)

    def _sample_n(self, n: TensorLike, seed: int | None = None) -> Any:
        noise = random.random_normal(join([n], arrays.shape(self._model)), dtype=self.dtype, seed=seed)
        return self._model + self.scale.matvec(noise)

    def _log_prob(self, x: Tensor) -> Any:
        z = self.scale.inverse().matvec(x - self._model)
        return -0.5 * reduce_sum(math.square(z) + log(2 * pi), -1) - self.scale.log_abs_determinant()

    def _mean(self) -> Any:
        return self._model

    _mode = _mean

    def _covariance(self) -> Any:
        return self.scale.matmul(self.scale_tril, adjoint_arg=True)

    def _entropy(self) -> Any:
        return (
            reduce_sum(constants.ones_like(self._model), -1) * (log(2 * pi * e) / 2) + self.scale.log_abs_determinant()
        )


@export("contrib.distributions.MultivariateNormalFullCovariance", "contrib.distributions.MultivariateNormalFull")
@old_names(mu="loc", sigma="covariance_matrix")
class MultivariateNormalFullCovariance(MultivariateNormalTriL):
    """Normal vectors with this mean and covariance."""

    covariance_matrix = property(lambda self: self.covariance())

    def __init__(
        self,
        loc: TensorLike = None,
        covariance_matrix: TensorLike = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "MultivariateNormalFullCovariance",
    ) -> None:
        self._locate(locals(), None if covariance_matrix is None else solvers.cholesky(covariance_matrix))


def _between_correlated(a: Any, b: Any, name: str | None = None) -> Any:
    with op_scope(name, "kl_mvn"):
        spread, gap = b.scale.solve(a.scale.to_dense()), b.scale.solvevec(b.mean() - a.mean())
        squares = reduce_sum(reduce_sum(math.square(spread), -1) + math.square(gap) - 1, -1)
        return squares / 2 + b.scale.log_abs_determinant() - a.scale.log_abs_determinant()


RegisterKL(MultivariateNormalTriL, MultivariateNormalTriL)(_between_correlated)
RegisterKL(MultivariateNormalTriL, MultivariateNormalDiag)(_between_correlated)
RegisterKL(MultivariateNormalDiag, MultivariateNormalTriL)(_between_correlated)


@export("contrib.distributions.matrix_diag_transform")
def matrix_diag_transform(matrix: TensorLike, transform: Any = None, name: str | None = None) -> Any:
    """The matrices with a function applied to their diagonals."""
    with op_scope(name, "matrix_diag_transform", matrix):
        x = convert(matrix, name="matrix")
        return x if transform is None else linalg.matrix_set_diag(x, transform(linalg.matrix_diag_part(x)))


@export("contrib.distributions.fill_triangular")
def fill_triangular(x: TensorLike, upper: bool = False, name: str | None = None) -> Any:
    """Triangular matrices, filled in a spiral from vectors of n * (n + 1) / 2 elements."""
    with op_scope(name, "fill_triangular", x):
        x = convert(x, name="x")
        shape = arrays.shape(x)
        n = math.cast(math.sqrt(math.cast(2 * shape[-1], dtypes.float64)), dtypes.int32)
        parts = [x, arrays.reverse(x[..., n:], [-1])] if upper else [x[..., n:], arrays.reverse(x, [-1])]
        square = arrays.reshape(arrays.concat(parts, -1), join(shape[:-1], [n, n]))
        return linalg.matrix_band_part(square, *((0, -1) if upper else (-1, 0)))


@export("contrib.distributions.softplus_inverse")
def softplus_inverse(x: TensorLike, name: str | None = None) -> Any:
    """log(exp(x) - 1), without overflow."""
    with op_scope(name, "softplus_inverse", x):
        x = convert(x, name="x")
        return x + math.log(-apply("Expm1", -x))
