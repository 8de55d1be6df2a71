"""Random nodes of a graph, and the loss whose gradient accounts for them."""

import abc
import contextlib
import contextvars
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from stillflow.api import arrays
from stillflow.api.arguments import TensorLike, either
from stillflow.api.bayesflow.stochastic_gradient_estimators import score_function
from stillflow.api.distributions.distribution import Distribution
from stillflow.api.namespace import export
from stillflow.core.apply import convert
from stillflow.core.dtypes import DType
from stillflow.core.graph import Graph, op_scope
from stillflow.core.operand import Symbolic
from stillflow.core.tensor import Tensor
from stillflow.ops.common import join

_T = TypeVar("_T")


def _export(*names: str) -> Callable[[_T], _T]:
    # Before 0.11 all of this lay beside `surrogate_loss`.
    return export(*(f"contrib.bayesflow.stochastic_{home}.{name}" for home in ("tensor", "graph") for name in names))


COLLECTION = _export("STOCHASTIC_TENSOR_COLLECTION")("_stochastic_tensor_collection_")


class _ValueType:
    """How a stochastic tensor gets its value from its distribution."""

    def __init__(self, stop_gradient: bool = False) -> None:
        self.stop_gradient = stop_gradient

    def _value(self, distribution: Distribution, from_class: bool) -> Any:
        raise NotImplementedError


@_export("MeanValue")
class MeanValue(_ValueType):
    """The value is the mean."""

    def _value(self, distribution: Distribution, from_class: bool) -> Any:
        return distribution.mean()


@_export("SampleValue")
class SampleValue(_ValueType):
    """The value is samples along new leading axes: none by default, or one of size 1 in the spelling of 0.11."""

    def __init__(self, shape: TensorLike = None, stop_gradient: bool = False, n: TensorLike = None) -> None:
        super().__init__(stop_gradient)
        self.shape = either("shape", shape, "n", n, default=())
        self.n = either("shape", shape, "n", n, default=1)

    def _value(self, distribution: Distribution, from_class: bool) -> Any:
        return distribution.sample(self.n if from_class else self.shape)


@_export("SampleAndReshapeValue")
class SampleAndReshapeValue(_ValueType):
    """The value is `n` samples, joined along their first axis."""

    def __init__(self, n: TensorLike = 1, stop_gradient: bool = False) -> None:
        super().__init__(stop_gradient)
        self.n = n

    def _value(self, distribution: Distribution, from_class: bool) -> Any:
        if not isinstance(self.n, Symbolic) and self.n == 1:
            return distribution.sample()
        samples = distribution.sample(self.n)
        return arrays.reshape(samples, join([-1], arrays.shape(samples)[2:]))


@_export("NoValueTypeSetError")
class NoValueTypeSetError(ValueError):
    """No `value_type` block is open in this thread."""


_current: contextvars.ContextVar[_ValueType | None] = contextvars.ContextVar("value_type", default=None)


@_export("value_type")
@contextlib.contextmanager
def value_type(dist_value_type: _ValueType) -> Iterator[None]:
    """Says how the stochastic tensors that are made inside get their values."""
    token = _current.set(_checked(dist_value_type))
    try:
        yield
    finally:
        _current.reset(token)


def _checked(kind: Any) -> _ValueType:
    if not isinstance(kind, _ValueType):
        raise TypeError(f"expected a value type such as SampleValue() or MeanValue(), but got {kind!r}")
    return kind


@_export("get_current_value_type")
def get_current_value_type() -> _ValueType:
    """The value type of the innermost `value_type` block."""
    if (kind := _current.get()) is None:
        raise NoValueTypeSetError("no value type is set; use `with value_type(...):`")
    return kind


@_export("BaseStochasticTensor")
class BaseStochasticTensor(Symbolic, abc.ABC):
    """What ops take for a tensor, and `surrogate_loss` asks for a term of the loss."""

    def __init__(self) -> None:
        self.graph.add_to_collection(COLLECTION, self)

    @abc.abstractmethod
    def value(self, name: str | None = None) -> Tensor:
        """The tensor that it stands for."""

    @abc.abstractmethod
    def loss(self, sample_loss: TensorLike) -> Any:
        """Its term of the surrogate loss, given the losses that depend on it, or None."""

    def _as_tensor(self) -> Tensor:
        return self.value()


@_export("StochasticTensor", "DistributionTensor")
class StochasticTensor(BaseStochasticTensor):
    """A draw from a distribution. As in 0.11, `dist` may be a class, with its arguments as keywords."""

    def __init__(
        self,
        dist: Any = None,
        name: str | None = None,
        dist_value_type: _ValueType | None = None,
        loss_fn: Callable[..., Any] | None = score_function,
        **dist_args: Any,
    ) -> None:
        if loss_fn is not None and not callable(loss_fn):
            raise TypeError(f"loss_fn must be a function or None, not {loss_fn!r}")
        self._loss_fn = loss_fn
        with op_scope(name, "StochasticTensor", *dist_args.values()) as self.name:
            from_class = self._take(dist, dist_args)
            default = _current.get() or (SampleAndReshapeValue() if from_class else SampleValue())
            self.value_type = kind = _checked(default if dist_value_type is None else dist_value_type)
            value = kind._value(self.distribution, from_class)
            smooth = isinstance(kind, MeanValue) or self.distribution.is_reparameterized
            self._pathwise = smooth and not kind.stop_gradient
            self._value: Tensor = value if self._pathwise else arrays.stop_gradient(value)
        super().__init__()

    def _take(self, dist: Any, arguments: dict[str, Any]) -> bool:
        """Keeps the distribution, and says whether it was given as a class."""
        dist = either("dist", dist, "dist_cls", arguments.pop("dist_cls", None))
        from_class = isinstance(dist, type) and issubclass(dist, Distribution)
        if not from_class and (arguments or not isinstance(dist, Distribution)):
            raise TypeError(f"expected a distribution, or its class and arguments, but got {dist!r} and {arguments}")
        self.distribution: Distribution = dist(**arguments) if from_class else dist
        self.input_dict = arguments
        return from_class

    @property
    def graph(self) -> Graph:
        return self._value.graph

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    def value(self, name: str | None = "value") -> Tensor:
        """The one draw, or the mean."""
        return self._value

    def mean(self, name: str = "mean") -> Any:
        """The distribution's mean."""
        return self.distribution.mean(name)

    def entropy(self, name: str = "entropy") -> Any:
        """The distribution's entropy."""
        return self.distribution.entropy(name)

    def clone(self, name: str | None = None, **dist_args: Any) -> "StochasticTensor":
        """A draw from the same class of distribution, with other arguments."""
        return StochasticTensor(type(self.distribution), name, **dist_args)

    def loss(self, final_loss: TensorLike, name: str = "Loss") -> Any:
        """The term that `loss_fn` gives. There is none where gradients flow through the value itself."""
        if self._loss_fn is None or self._pathwise:
            return None
        with op_scope(self.name, None, self._value), op_scope(name, "Loss"):
            return self._loss_fn(self, self._value, final_loss)


@_export("ObservedStochasticTensor")
class ObservedStochasticTensor(StochasticTensor):
    """A variable of a distribution whose value is given."""

    def __init__(self, dist: Any = None, value: TensorLike = None, name: str | None = None, **dist_args: Any) -> None:
        with op_scope(name, "ObservedStochasticTensor", value, *dist_args.values()) as self.name:
            self._take(dist, dist_args)
            self._value, self._loss_fn = arrays.identity(convert(value)), None
        shape, one = self._value.shape, self.distribution.batch_shape + self.distribution.event_shape
        if one.rank and not shape.with_rank_at_least(one.rank)[-one.rank :].is_compatible_with(one):
            raise ValueError(f"an observed value of shape {shape} does not end in the shape {one} of a sample")
        if self.dtype is not self.distribution.dtype:
            raise ValueError(f"the observed value is {self.dtype.name}, but samples are {self.distribution.dtype.name}")
        BaseStochasticTensor.__init__(self)


def _upstream(loss: Tensor) -> set[Tensor]:
    """The loss and all that it is computed from."""
    found, pending = {loss}, [loss]
    while pending:
        inputs = set(pending.pop().op.inputs) - found
        found |= inputs
        pending += inputs
    return found


@export("contrib.bayesflow.stochastic_graph.surrogate_loss")
def surrogate_loss(
    sample_losses: Iterable[Tensor], stochastic_tensors: Any = None, name: str | None = "SurrogateLoss"
) -> Any:
    """The sum of the losses and of a term for each stochastic tensor that they depend on.

    Its gradient estimates that of the expected loss. The losses need at least one axis, usually the batch.
    """
    if isinstance(sample_losses, Symbolic):
        raise TypeError("sample_losses must be a list of tensors")
    losses = list(sample_losses)
    for loss in losses:
        if not isinstance(loss, Tensor):
            raise TypeError(f"a loss must be a tensor, not {loss!r}")
        if not loss.spec.rank:
            raise ValueError(f"a loss must be known to have an axis or more, but {loss.name!r} has shape {loss.shape}")
    if not losses or losses[0].graph.is_eager:
        raise ValueError("surrogate_loss needs at least one loss, and a graph to trace it through")
    with op_scope(name, "SurrogateLoss", *losses):
        terms, sources = list(losses), [_upstream(loss) for loss in losses]
        for node in dict.fromkeys(stochastic_tensors or losses[0].graph.get_collection(COLLECTION)):
            value = node.value()
            if held := [arrays.stop_gradient(x) for x, found in zip(losses, sources, strict=True) if value in found]:
                terms.append(node.loss(functools.reduce(operator.add, held)))
        return functools.reduce(operator.add, [term for term in terms if term is not None])
