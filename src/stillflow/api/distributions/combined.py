"""Distributions that are made of others."""

from typing import Any

from stillflow.api import arrays, constants, math
from stillflow.api.distributions.bernoulli_categorical import Categorical
from stillflow.api.distributions.distribution import NOT_REPARAMETERIZED, Distribution
from stillflow.api.distributions.divergence import RegisterKL, kl_divergence
from stillflow.api.namespace import export
from stillflow.api.random import derived_seed
from stillflow.api.reductions import reduce_logsumexp, reduce_sum
from stillflow.core.apply import apply
from stillflow.core.tensor import Tensor
from stillflow.ops.common import join, only_where


@export("contrib.distributions.Independent")
class Independent(Distribution):
    """Takes the last axes of a batch, by default all but the first, as one event."""

    def __init__(
        self,
        distribution: Any,
        reinterpreted_batch_ndims: int | None = None,
        validate_args: bool = False,
        name: str | None = None,
    ) -> None:
        parameters, inner, rank = dict(locals()), distribution, distribution.batch_shape.rank
        count = max(len(inner.batch_shape) - 1, 0) if reinterpreted_batch_ndims is None else reinterpreted_batch_ndims
        if rank is not None and count > rank:
            raise ValueError(f"a batch of shape {inner.batch_shape} does not have {count} axes")
        self.distribution, self.reinterpreted_batch_ndims = inner, count
        self._batch: slice = slice(-count or None)
        self._moved: slice = slice(-count, None) if count else slice(0)
        kind, name = inner.reparameterization_type, name or f"Independent{inner.name}"
        super().__init__(
            inner.dtype, kind, validate_args, inner.allow_nan_stats, parameters, inner._graph_parents, name
        )

    def _batch_shape(self) -> Any:
        return self.distribution.batch_shape[self._batch]

    def _event_shape(self) -> Any:
        return self.distribution.batch_shape[self._moved].concatenate(self.distribution.event_shape)

    def _batch_shape_tensor(self) -> Any:
        return self.distribution.batch_shape_tensor()[self._batch]

    def _event_shape_tensor(self) -> Any:
        return join(self.distribution.batch_shape_tensor()[self._moved], self.distribution.event_shape_tensor())

    def _summed(self, x: Tensor) -> Any:
        return reduce_sum(x, list(range(-self.reinterpreted_batch_ndims, 0)))

    def _sample_n(self, n: Any, seed: int | None = None) -> Any:
        return self.distribution.sample(n, seed)

    def _log_prob(self, x: Tensor) -> Any:
        return self._summed(self.distribution.log_prob(x))

    def _entropy(self) -> Any:
        return self._summed(self.distribution.entropy())

    def _mean(self) -> Any:
        return self.distribution.mean()

    def _mode(self) -> Any:
        return self.distribution.mode()

    def _variance(self) -> Any:
        return self.distribution.variance()

    def _stddev(self) -> Any:
        return self.distribution.stddev()


@RegisterKL(Independent, Independent)
def _between_products(a: Independent, b: Independent, name: str | None = None) -> Any:
    a.event_shape.assert_is_compatible_with(b.event_shape)
    return a._summed(kl_divergence(a.distribution, b.distribution, name=name))


class _Mixed(Distribution):
    """A draw from the component that a categorical draw picks. The components' axis lies before an event's."""

    def _mix(self, arguments: dict[str, Any], die: Any, model: Any, count: int | None) -> None:
        if not isinstance(die, Categorical):
            raise TypeError(f"the components are chosen by a Categorical, not by {die!r}")
        die.logits.shape[-1:].assert_is_compatible_with([count])
        self._die, self._model, self._axis = die, model, -1 - len(model.event_shape)
        flags = arguments["validate_args"], arguments["allow_nan_stats"]
        parents = [*die._graph_parents, *model._graph_parents]
        Distribution.__init__(
            self, model.dtype, NOT_REPARAMETERIZED, *flags, dict(arguments), parents, arguments["name"]
        )

    def _of_each(self, method: str, *values: Tensor) -> Any:
        """A statistic, or a function of a value, for each component."""
        raise NotImplementedError

    def _event_shape(self) -> Any:
        return self._model.event_shape

    def _event_shape_tensor(self) -> Any:
        return self._model.event_shape_tensor()

    def _beside_events(self, x: Tensor) -> Any:
        return x[(..., *[None] * (-1 - self._axis))]

    def _picked(self, draws: Tensor, classes: Tensor) -> Any:
        chosen = math.equal(classes[..., None], math.cast(constants.range_(self._die.event_size), classes.dtype))
        return reduce_sum(only_where(self._beside_events(chosen), draws), self._axis)

    def _average(self, x: Tensor) -> Any:
        return reduce_sum(self._beside_events(self._die.probs) * x, self._axis)

    def _log_prob(self, x: Tensor) -> Any:
        return reduce_logsumexp(self._of_each("log_prob", x) + apply("LogSoftmax", self._die.logits), -1)

    def _log_cdf(self, x: Tensor) -> Any:
        return reduce_logsumexp(self._of_each("log_cdf", x) + apply("LogSoftmax", self._die.logits), -1)

    def _mean(self) -> Any:
        return self._average(self._of_each("mean"))

    def _variance(self) -> Any:
        gaps = self._of_each("mean") - arrays.expand_dims(self._mean(), self._axis)
        return self._average(self._of_each("variance") + math.square(gaps))


@export("contrib.distributions.Mixture")
class Mixture(_Mixed):
    """A mixture of a list of distributions. All of them are sampled, as `use_static_graph` asks."""

    def __init__(
        self,
        cat: Any,
        components: Any,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        use_static_graph: bool = False,
        name: str = "Mixture",
    ) -> None:
        if not components:
            raise ValueError("a mixture needs at least one component")
        self._mix(locals(), cat, components[0], len(components))
        for component in components:
            component.batch_shape.assert_is_compatible_with(cat.batch_shape)
            component.event_shape.assert_is_compatible_with(self.event_shape)
        self.cat, self.components, self.num_components = cat, list(components), len(components)

    def _of_each(self, method: str, *values: Tensor) -> Any:
        return arrays.stack([getattr(part, method)(*values) for part in self.components], -1 if values else self._axis)

    def _batch_shape(self) -> Any:
        return self.cat.batch_shape

    def _batch_shape_tensor(self) -> Any:
        return self.cat.batch_shape_tensor()

    def _sample_n(self, n: Any, seed: int | None = None) -> Any:
        classes, draws = self.cat.sample(n, seed), []
        for component in self.components:
            draws.append(component.sample(n, seed := derived_seed(seed, "mixture")))
        return self._picked(arrays.stack(draws, self._axis), classes)

    def entropy_lower_bound(self, name: str = "entropy_lower_bound") -> Any:
        """The mean of the components' entropies."""
        with self._name_scope(name):
            return reduce_sum(self.cat.probs * arrays.stack([part.entropy() for part in self.components], -1), -1)


@export("contrib.distributions.MixtureSameFamily")
class MixtureSameFamily(_Mixed):
    """A mixture over the last axis of a batch of distributions."""

    def __init__(
        self,
        mixture_distribution: Any,
        components_distribution: Any,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "MixtureSameFamily",
    ) -> None:
        count = components_distribution.batch_shape[-1:].num_elements()
        self._mix(locals(), mixture_distribution, components_distribution, count)
        self.mixture_distribution, self.components_distribution = mixture_distribution, components_distribution

    def _of_each(self, method: str, *values: Tensor) -> Any:
        return getattr(self._model, method)(*(arrays.expand_dims(x, self._axis) for x in values))

    def _covariance(self) -> Any:
        gaps = self._model.mean() - self._mean()[..., None, :]
        spreads = self._model.covariance() + gaps[..., None] * gaps[..., None, :]
        return reduce_sum(self._die.probs[..., None, None] * spreads, -3)

    def _batch_shape(self) -> Any:
        return self._model.batch_shape[:-1]

    def _batch_shape_tensor(self) -> Any:
        return self._model.batch_shape_tensor()[:-1]

    def _sample_n(self, n: Any, seed: int | None = None) -> Any:
        # One seed for both draws would tie the choice to the values.
        draws, logits = self._model.sample(n, seed), self._die.logits
        die = Categorical(arrays.broadcast_to(logits, self._model.batch_shape_tensor()))
        return self._picked(draws, die.sample(n, derived_seed(seed, "mixture")))
