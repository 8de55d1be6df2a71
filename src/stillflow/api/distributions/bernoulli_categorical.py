"""The Bernoulli and categorical distributions."""

from typing import Any

from stillflow.api import arrays, assertions, constants, cross_entropy, indexing, math, random, reductions
from stillflow.api.arguments import TensorLike
from stillflow.api.distributions.distribution import (
    NOT_REPARAMETERIZED,
    Distribution,
    Scalar,
    checked,
    counting_either,
    old_names,
    paths,
)
from stillflow.api.distributions.divergence import RegisterKL
from stillflow.api.namespace import export
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.shapes import TensorShape
from stillflow.core.tensor import Tensor
from stillflow.ops.common import join, only_where


def _given(logits: TensorLike, probs: TensorLike) -> Tensor:
    """Whichever of the two was given."""
    if (logits is None) == (probs is None):
        raise ValueError("give either logits or probs")
    given = convert(probs, name="probs") if logits is None else convert(logits, name="logits")
    if not given.dtype.is_floating:
        raise TypeError(f"logits and probs must be floats, not {given.dtype.name}")
    return given


def _not_negative(x: Tensor, what: str) -> Any:
    return assertions.assert_non_negative(x, message=f"{what} cannot be negative")


def _whole(x: Tensor) -> Tensor:
    """A value that is checked to be a count."""
    checks = [_not_negative(x, "the value")]
    if x.dtype.is_floating:
        checks.append(assertions.assert_equal(x, math.floor(x), message="the value must be whole"))
    result: Tensor = checked(x, *checks)
    return result


class _Discrete(Distribution):
    _logits: Tensor
    _probs: Tensor
    logits = property(lambda self: self._logits)
    probs = property(lambda self: self._probs)
    is_continuous = property(lambda self: False)

    def _event_shape(self) -> Any:
        return TensorShape([])


def softplus(x: Any) -> Any:
    return apply("Softplus", x)


@export(*paths("Bernoulli"))
@old_names(p="probs")
class Bernoulli(_Discrete, Scalar):
    """One with probability `probs`, or sigmoid(`logits`), and otherwise zero."""

    def __init__(
        self,
        logits: TensorLike = None,
        probs: TensorLike = None,
        dtype: Any = dtypes.int32,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Bernoulli",
    ) -> None:
        parameters = dict(locals())
        with op_scope(name, "Bernoulli", logits, probs) as scope:
            given = _given(logits, probs)
            with counting_either(*((1, 4) if probs is None else (5, 8))):
                if probs is None:
                    self._logits, self._probs = given, math.sigmoid(given, "probs")
                else:
                    if validate_args:
                        at_most_one = assertions.assert_less_equal(given, convert(1, given.dtype), message="probs > 1")
                        given = checked(given, _not_negative(given, "probs"), at_most_one)
                    self._logits, self._probs = math.log(given) - math.log1p(-given), given
        super().__init__(dtype, NOT_REPARAMETERIZED, validate_args, allow_nan_stats, parameters, [self._logits], scope)

    q = property(lambda self: 1 - self.probs)

    @staticmethod
    def _param_shapes(sample_shape: Tensor) -> dict[str, Any]:
        return {"logits": sample_shape}

    def _sample_n(self, n: TensorLike, seed: int | None = None) -> Any:
        draws = random.random_uniform(self._draws_shape(n, 4), dtype=self.probs.dtype, seed=seed)
        return math.cast(draws < self.probs, self.dtype)

    def _log_prob(self, x: Tensor) -> Any:
        if self.validate_args and not releases.FIRST_DISTRIBUTIONS and x.dtype is not dtypes.bool_:
            x = checked(_whole(x), assertions.assert_less_equal(x, convert(1, x.dtype), message="the value is above 1"))
        logits, x = self.logits, math.cast(x, self.logits.dtype)
        if not (x.shape.is_fully_defined() and x.spec.dims == logits.spec.dims):
            logits, x = logits * constants.ones_like(x), x * constants.ones_like(logits)
        return -cross_entropy.sigmoid_cross_entropy_with_logits(labels=x, logits=logits)

    def _mean(self) -> Any:
        return arrays.identity(self.probs)

    def _mode(self) -> Any:
        return math.cast(self.probs > 0.5, self.dtype)

    def _variance(self) -> Any:
        return self.probs * self.q

    def _entropy(self) -> Any:
        return self.logits * (1 - math.sigmoid(self.logits)) + softplus(-self.logits)


@RegisterKL(Bernoulli, Bernoulli)
def _between_coins(a: Bernoulli, b: Bernoulli, name: str | None = None) -> Any:
    with op_scope(name, "kl_bernoulli_bernoulli", a.logits, b.logits):
        sides = (a.logits, b.logits), (-a.logits, -b.logits)
        return math.add(*(math.sigmoid(x) * (softplus(-y) - softplus(-x)) for x, y in sides))


@export(*paths("Categorical"))
@old_names(p="probs")
class Categorical(_Discrete):
    """A class number, with the probabilities `probs`, or softmax(`logits`), along the last axis."""

    def __init__(
        self,
        logits: TensorLike = None,
        probs: TensorLike = None,
        dtype: Any = dtypes.int32,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Categorical",
    ) -> None:
        parameters = dict(locals())
        with op_scope(name, "Categorical", logits, probs) as scope:
            given = _given(logits, probs)
            dynamic = 3 * (not given.shape.with_rank_at_least(1)[:-1].is_fully_defined())
            with counting_either(5 + dynamic, 6 + dynamic + 13 * (probs is None and given.spec.rank != 2)):
                if probs is None:
                    self._logits, self._probs = given, apply("Softmax", given, name="probs")
                else:
                    if validate_args:
                        adds_up = assertions.assert_near(reductions.reduce_sum(given, -1), 1, message="probs sum to 1")
                        given = checked(given, _not_negative(given, "probs"), adds_up)
                    self._logits, self._probs = math.log(given, "logits"), given
                self._event_size = arrays.shape(given)[-1]
        super().__init__(dtype, NOT_REPARAMETERIZED, validate_args, allow_nan_stats, parameters, [self._logits], scope)

    num_classes = event_size = property(lambda self: self._event_size)

    def _batch_shape(self) -> Any:
        return self.logits.shape[:-1]

    def _batch_shape_tensor(self) -> Any:
        return arrays.shape(self.logits)[:-1]

    def _sample_n(self, n: TensorLike, seed: int | None = None) -> Any:
        rows = self.logits
        if rows.spec.rank != 2:
            with counting_either(3, 3):
                rows = arrays.reshape(rows, [-1, self.event_size])
        draws = random.multinomial(rows, n, seed)
        with counting_either(13 if releases.CATEGORICAL_TRANSPOSES_BY_RANK else 7, 14):
            return math.cast(arrays.reshape(arrays.transpose(draws), join([n], self.batch_shape_tensor())), self.dtype)

    def _classes(self, x: Tensor, table: Tensor) -> tuple[Any, Any]:
        """Class numbers and a table with a row for each, stretched to meet each other."""
        if self.validate_args and not releases.FIRST_DISTRIBUTIONS:
            x = _whole(x)
        x = x if x.spec.dtype in dtypes.INDEX else math.cast(x, dtypes.int32)
        if x.shape.is_fully_defined() and x.spec.dims == table.shape[:-1]._dims:
            return x, table
        x = x * constants.ones_like(table[..., 0], x.dtype)
        return x, table * constants.ones_like(arrays.expand_dims(x, -1), table.dtype)

    def _log_prob(self, x: Tensor) -> Any:
        labels, logits = self._classes(x, self.logits)
        return -cross_entropy.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)

    def _cdf(self, x: Tensor) -> Any:
        """TensorFlow leaves out the class itself."""
        x, probs = self._classes(x, self.probs)
        return reductions.reduce_sum(only_where(indexing.sequence_mask(x, self.event_size), probs), -1)

    def _mode(self) -> Any:
        return math.cast(apply("ArgMax", self.logits, -1, output_type=dtypes.int64), self.dtype)

    def _entropy(self) -> Any:
        if releases.FIRST_DISTRIBUTIONS:  # With the labels held constant, its gradient is zero.
            labels = arrays.stop_gradient(apply("Softmax", self.logits))
            return cross_entropy.softmax_cross_entropy_with_logits_v2(labels, self.logits)
        return -reductions.reduce_sum(apply("LogSoftmax", self.logits) * self.probs, -1)


@RegisterKL(Categorical, Categorical)
def _between_dice(a: Categorical, b: Categorical, name: str | None = None) -> Any:
    with op_scope(name, "kl_categorical_categorical", a.logits, b.logits):
        gaps = apply("LogSoftmax", a.logits) - apply("LogSoftmax", b.logits)
        return reductions.reduce_sum(apply("Softmax", a.logits) * gaps, -1)
