"""The bases and the formulas that the distributions of `scalars.py` and `vectors.py` share."""

from typing import Any

import numpy as np

from stillflow.api import arrays, assertions, indexing, linalg, random
from stillflow.api.arguments import TensorLike
from stillflow.api.distributions.distribution import (
    FULLY_REPARAMETERIZED,
    Distribution,
    checked,
)
from stillflow.api.math_special import lbeta
from stillflow.api.reductions import reduce_sum
from stillflow.core.apply import apply, convert, first_dtype
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor


def lgamma(x: TensorLike) -> Any:
    return apply("Lgamma", x)


def digamma(x: TensorLike) -> Any:
    return apply("Digamma", x)


def positive_uniform(shape: TensorLike, dtype: Any, seed: int | None) -> Any:
    return random.random_uniform(shape, np.finfo(dtype.numpy).tiny, 1.0, dtype, seed)


def dirichlet_entropy(a: Tensor) -> Any:
    total = apply("Sum", a, -1, keep_dims=True)
    return lbeta(a) - apply("Sum", (a - 1) * (digamma(a) - digamma(total)), -1, keep_dims=False)


def dirichlet_divergence(a: Tensor, b: Tensor) -> Any:
    total = apply("Sum", a, -1, keep_dims=True)
    return lbeta(b) - lbeta(a) + apply("Sum", (a - b) * (digamma(a) - digamma(total)), -1, keep_dims=False)


class Family(Distribution):
    """A distribution whose parameters are float tensors, and attributes of the same names."""

    _REPARAMETERIZATION = FULLY_REPARAMETERIZED

    def _take(self, arguments: dict[str, Any], positive: str, **values: TensorLike) -> list[Tensor]:
        """`arguments` are those of the constructor, and `positive` names the values that must be."""
        arguments = dict(arguments)
        validate = arguments["validate_args"]
        tensors: list[Tensor] = []
        with op_scope(arguments["name"], type(self).__name__, *values.values()) as scope:
            for key, value in values.items():
                x = convert(value, first_dtype([*values.values(), *tensors]), key)
                if validate and key in positive.split():
                    x = checked(x, assertions.assert_positive(x, message=f"{key} must be positive"))
                tensors.append(x)
        dtype, allow_nan = assertions.assert_same_float_dtype(tensors), arguments["allow_nan_stats"]
        kind = self._REPARAMETERIZATION
        Distribution.__init__(
            self, arguments.get("dtype") or dtype, kind, validate, allow_nan, arguments, tensors, scope
        )
        return tensors

    def _within(self, x: Tensor, low: float, high: float = np.inf) -> Any:
        """The value, which `validate_args` holds to these bounds."""
        if not self.validate_args:
            return x
        inside = (x >= low) & (x <= high)
        return checked(x, assertions.assert_equal(inside, True, message=f"the value must be in [{low}, {high}]"))

    def _where_defined(self, defined: Tensor, x: Tensor) -> Any:
        if self.allow_nan_stats:
            return indexing.where_v2(defined, x, convert(np.nan, x.dtype))
        return checked(x, assertions.assert_equal(defined, True, message="these parameters have no such statistic"))


class Vector(Family):
    """A family whose events are vectors."""

    _model: Tensor
    """It has the shape of one draw from each distribution of the batch."""

    def _batch_shape(self) -> Any:
        return self._model.shape.with_rank_at_least(1)[:-1]

    def _event_shape(self) -> Any:
        return self._model.shape[-1:].with_rank(1)

    def _batch_shape_tensor(self) -> Any:
        return arrays.shape(self._model)[:-1]

    def _event_shape_tensor(self) -> Any:
        return arrays.shape(self._model)[-1:]

    def _summing_to(self, x: Tensor, total: TensorLike) -> Any:
        if not self.validate_args:
            return x
        check = assertions.assert_near(reduce_sum(x, -1), total, 1e-5, 1e-5, message="the value has the wrong sum")
        return checked(self._within(x, 0), check)

    def _variance(self) -> Any:
        return linalg.matrix_diag_part(self._covariance())
