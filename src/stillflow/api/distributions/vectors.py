"""Distributions of vectors: shares, counts and one-hot choices."""

from typing import Any

from stillflow.api import arrays, constants, indexing, linalg, math
from stillflow.api.arguments import TensorLike
from stillflow.api.distributions.bernoulli_categorical import Categorical
from stillflow.api.distributions.distribution import NOT_REPARAMETERIZED, old_names, paths
from stillflow.api.distributions.divergence import RegisterKL, kl_divergence
from stillflow.api.distributions.family import (
    Vector,
    dirichlet_divergence,
    dirichlet_entropy,
    lgamma,
    positive_uniform,
)
from stillflow.api.math_special import lbeta
from stillflow.api.namespace import export
from stillflow.api.random_others import random_gamma
from stillflow.api.reductions import reduce_max, reduce_sum
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor
from stillflow.ops.common import join


def _one_hot_covariance(p: Tensor) -> Any:
    return linalg.matrix_diag(p) - p[..., None] * p[..., None, :]


@export(*paths("Dirichlet"))
@old_names(alpha="concentration")
class Dirichlet(Vector):
    """Shares that sum to 1, with the density prod(x ** (concentration - 1)), normalized."""

    concentration = property(lambda self: self._model)
    total_concentration = property(lambda self: reduce_sum(self._model, -1))

    def __init__(
        self,
        concentration: TensorLike,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Dirichlet",
    ) -> None:
        (self._model,) = self._take(locals(), "concentration", concentration=concentration)

    def _sample_n(self, n: TensorLike, seed: int | None = None) -> Any:
        draws = random_gamma([n], self.concentration, None, self.dtype, seed)
        return draws / reduce_sum(draws, -1, True)

    def _log_prob(self, x: Tensor) -> Any:
        return reduce_sum(math.xlogy(self.concentration - 1, self._summing_to(x, 1)), -1) - lbeta(self.concentration)

    def _mean(self) -> Any:
        return self.concentration / self.total_concentration[..., None]

    def _covariance(self) -> Any:
        return _one_hot_covariance(self._mean()) / (1 + self.total_concentration[..., None, None])

    def _mode(self) -> Any:
        excess = self.concentration - 1
        return self._where_defined(apply("All", excess > 0, -1, keep_dims=True), excess / reduce_sum(excess, -1, True))

    def _entropy(self) -> Any:
        return dirichlet_entropy(self.concentration)


@RegisterKL(Dirichlet, Dirichlet)
def _between_shares(a: Dirichlet, b: Dirichlet, name: str | None = None) -> Any:
    with op_scope(name, "kl_dirichlet_dirichlet", a.concentration, b.concentration):
        return dirichlet_divergence(a.concentration, b.concentration)


class _Choice(Vector):
    """It has the parameters of a categorical distribution, and maybe one more number for each."""

    logits = property(lambda self: self._die.logits)
    probs = property(lambda self: self._die.probs)
    event_size = property(lambda self: self._die.event_size)

    def _choose(self, arguments: dict[str, Any], **positive: TensorLike) -> Any:
        self._die = Categorical(arguments["logits"], arguments["probs"], validate_args=arguments["validate_args"])
        self._model, *extra = self._take(arguments, "temperature", logits=self.logits, **positive)
        for x in extra:
            self._model += constants.zeros_like(x)[..., None]
        return extra

    def _weighed(self, x: Tensor) -> Any:
        """The sum of x * log(probs), in which 0 * -inf is 0."""
        return reduce_sum(math.multiply_no_nan(apply("LogSoftmax", self.logits), x), -1)


@export("contrib.distributions.OneHotCategorical")
class OneHotCategorical(_Choice):
    """`Categorical`, with one-hot vectors for class numbers."""

    _REPARAMETERIZATION = NOT_REPARAMETERIZED

    def __init__(
        self,
        logits: TensorLike = None,
        probs: TensorLike = None,
        dtype: Any = dtypes.int32,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "OneHotCategorical",
    ) -> None:
        self._choose(locals())

    def _sample_n(self, n: TensorLike, seed: int | None = None) -> Any:
        return indexing.one_hot(self._die._sample_n(n, seed), self.event_size, dtype=self.dtype)

    def _log_prob(self, x: Tensor) -> Any:
        return self._weighed(self._summing_to(math.cast(x, self.logits.dtype), 1))

    def _mode(self) -> Any:
        return indexing.one_hot(self._die.mode(), self.event_size, dtype=self.dtype)

    def _covariance(self) -> Any:
        return _one_hot_covariance(self.probs)

    def _entropy(self) -> Any:
        return self._die.entropy()


RegisterKL(OneHotCategorical, OneHotCategorical)(lambda a, b, name=None: kl_divergence(a._die, b._die, name=name))


@export(*paths("Multinomial"))
@old_names(n="total_count", p="probs")
class Multinomial(_Choice):
    """How often each class comes up in `total_count` draws."""

    _REPARAMETERIZATION = NOT_REPARAMETERIZED
    total_count: Any
    is_continuous = property(lambda self: False)

    def __init__(
        self,
        total_count: TensorLike,
        logits: TensorLike = None,
        probs: TensorLike = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Multinomial",
    ) -> None:
        (self.total_count,) = self._choose(locals(), total_count=total_count)

    def _sample_n(self, n: TensorLike, seed: int | None = None) -> Any:
        most = math.cast(reduce_max(self.total_count), dtypes.int32)
        classes = arrays.reshape(Categorical(self._model)._sample_n(n * most, seed), [n, most, -1])
        totals = arrays.reshape(arrays.broadcast_to(self.total_count, self.batch_shape_tensor()), [-1])
        counts = math.cast(constants.range_(most), self.dtype)[:, None] < totals
        hits = indexing.one_hot(indexing.where_v2(counts, classes, -1), self.event_size, dtype=self.dtype)
        return arrays.reshape(reduce_sum(hits, 1), join([n], arrays.shape(self._model)))

    def _log_prob(self, x: Tensor) -> Any:
        x = self._summing_to(x, self.total_count)
        return self._weighed(x) + lgamma(self.total_count + 1) - reduce_sum(lgamma(x + 1), -1)

    def _mean(self) -> Any:
        return self.total_count[..., None] * self.probs

    def _covariance(self) -> Any:
        return self.total_count[..., None, None] * _one_hot_covariance(self.probs)


@export("contrib.distributions.ExpRelaxedOneHotCategorical")
class ExpRelaxedOneHotCategorical(_Choice):
    """The logarithm of a `RelaxedOneHotCategorical` draw, which does not underflow."""

    def __init__(
        self,
        temperature: TensorLike,
        logits: TensorLike = None,
        probs: TensorLike = None,
        dtype: Any = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str | None = None,
    ) -> None:
        (self.temperature,) = self._choose(locals(), temperature=temperature)

    def _sample_n(self, n: TensorLike, seed: int | None = None) -> Any:
        gumbel = -math.log(-math.log(positive_uniform(join([n], arrays.shape(self._model)), self.dtype, seed)))
        return apply("LogSoftmax", (gumbel + self.logits) / self.temperature[..., None])

    def _log_prob(self, x: Tensor) -> Any:
        size, t = math.cast(self.event_size, self.dtype), self.temperature
        return (
            lgamma(size)
            + (size - 1) * math.log(t)
            + reduce_sum(apply("LogSoftmax", self.logits - x * t[..., None]), -1)
        )


@export("contrib.distributions.RelaxedOneHotCategorical")
class RelaxedOneHotCategorical(ExpRelaxedOneHotCategorical):
    """The Gumbel-softmax: shares that become a one-hot draw as the temperature falls."""

    def _sample_n(self, n: TensorLike, seed: int | None = None) -> Any:
        return math.exp(super()._sample_n(n, seed))

    def _log_prob(self, x: Tensor) -> Any:
        logs = math.log(self._summing_to(x, 1))
        return super()._log_prob(logs) - reduce_sum(logs, -1)
