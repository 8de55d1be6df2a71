"""Keras's metrics: functions that score each sample, and objects that keep a mean or a sum over batches."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from stillflow.api import arrays, constants, framework, indexing, math, nest, nn
from stillflow.api.arguments import TensorLike
from stillflow.api.keras import backend, losses, serialization
from stillflow.api.keras.layer import Layer, is_built_in, is_our_function
from stillflow.api.keras.variants import keywords, signature
from stillflow.api.namespace import export, module, named, publish
from stillflow.api.reductions import reduce_mean, reduce_sum
from stillflow.api.variables import VariableAggregation, VariableSynchronization
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.defaults import stacks
from stillflow.core.graph import get_default_graph, graph_of
from stillflow.core.tensor import Tensor


def _scores(agree: Any) -> Any:
    return math.cast(agree, backend.floatx())


def _best(scores: TensorLike) -> Any:
    return apply("ArgMax", scores, -1, output_type=dtypes.int32)


def accuracy(y_true: TensorLike, y_pred: TensorLike) -> Any:
    """1 where the two are equal, and 0 elsewhere."""
    y_true = convert(y_true)
    y_true.shape.assert_is_compatible_with(convert(y_pred).shape)
    return _scores(math.equal(y_true, math.cast(y_pred, y_true.dtype)))


@export("keras.metrics.binary_accuracy")
def binary_accuracy(y_true: TensorLike, y_pred: TensorLike, threshold: float = 0.5) -> Any:
    """The share of the last axis in which the prediction lies on the label's side of the threshold."""
    y_true, y_pred = losses.of_one_dtype(y_true, y_pred)
    return reduce_mean(_scores(math.equal(y_true, math.cast(y_pred > threshold, y_pred.dtype))), -1)


@export("keras.metrics.categorical_accuracy")
def categorical_accuracy(y_true: TensorLike, y_pred: TensorLike) -> Any:
    """1 where the largest prediction is at the one-hot label."""
    return _scores(math.equal(_best(y_true), _best(y_pred)))


@export("keras.metrics.sparse_categorical_accuracy")
def sparse_categorical_accuracy(y_true: TensorLike, y_pred: TensorLike) -> Any:
    """1 where the largest prediction is at the label, which is a class number."""
    y_true, y_pred = convert(y_true), convert(y_pred)
    if y_true.spec.rank is not None and y_true.spec.rank == y_pred.spec.rank:
        y_true = arrays.squeeze(y_true, [-1])
    return _scores(math.equal(y_true, math.cast(_best(y_pred), y_true.dtype)))


@export("keras.metrics.top_k_categorical_accuracy")
def top_k_categorical_accuracy(y_true: TensorLike, y_pred: TensorLike, k: int = 5) -> Any:
    """1 where the one-hot label is among the `k` largest predictions."""
    return sparse_top_k_categorical_accuracy(_best(y_true), y_pred, k)


@export("keras.metrics.sparse_top_k_categorical_accuracy")
def sparse_top_k_categorical_accuracy(y_true: TensorLike, y_pred: TensorLike, k: int = 5) -> Any:
    """1 where the label, which is a class number, is among the `k` largest predictions."""
    y_pred = convert(y_pred)
    rows = arrays.reshape(y_pred, [-1, arrays.shape(y_pred)[-1]])
    return _scores(indexing.in_top_k(rows, arrays.reshape(math.cast(y_true, "int32"), [-1]), k))


_ONLY_LOSSES = "huber_loss", "logcosh", "categorical_hinge", "cosine_similarity"
for _name, _function in losses.BY_NAME.items():
    if not isinstance(_function, type) and _name not in _ONLY_LOSSES:
        publish(_function, f"keras.metrics.{_name}")


def _in_order(update: Callable[..., Any]) -> Callable[..., Any]:
    """In a graph, a program's own `update_state` gives one op for all that it does."""

    @functools.wraps(update)
    def update_state(self: "Metric", *args: Any, **kwargs: Any) -> Any:
        from stillflow.api.concrete_function import inline

        def run() -> None:
            update(self, *args, **kwargs)

        return run() if backend.runs_at_once() else self._noted(inline(run, "update_state"))

    return update_state


def _replayed(method: Callable[..., Any]) -> Callable[..., Any]:
    """Eager calls of a method run as a trace, if all of the metric's code is ours."""

    @functools.wraps(method)
    def replayed(self: "Metric", *args: Any, **kwargs: Any) -> Any:
        if stacks.tapes or not get_default_graph().is_eager or not self._is_ours():
            return method(self, *args, **kwargs)
        settings = method, self._last_edit, backend.epsilon(), backend.floatx()
        given = [convert(x) if type(x) is np.ndarray else x for x in args]
        return self._replay.run(functools.partial(method, self), given, kwargs, *settings)

    return replayed


@export("keras.metrics.Metric")
class Metric(Layer):
    """Totals over batches. Subclasses make them with `add_weight`, and define `update_state` and `result`."""

    _shares_updates = False

    def __init__(self, name: str | None = None, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__(name=name, dtype=dtype or backend.floatx(), **kwargs)
        self.built = True

    def __init_subclass__(cls) -> None:
        if "update_state" in vars(cls):
            cls.update_state = (_replayed if is_built_in(cls) else _in_order)(cls.update_state)  # type: ignore[method-assign]

    def _is_ours(self) -> bool:
        own = vars(self)
        is_patched = "update_state" in own or "result" in own
        return is_built_in(type(self)) and not is_patched and is_our_function(own.get("_fn", accuracy))

    def add_weight(
        self,
        name: str,
        shape: Any = (),
        aggregation: Any = VariableAggregation.SUM,
        synchronization: Any = VariableSynchronization.ON_READ,
        initializer: Any = None,
        dtype: Any = None,
    ) -> Any:
        """Makes one of the totals."""
        options = {"aggregation": aggregation, "synchronization": synchronization}
        local = [framework.GraphKeys.LOCAL_VARIABLES]
        return super().add_weight(name, shape, dtype, initializer, trainable=False, collections=local, **options)

    def _totals(self, *names: str, shape: Any = ()) -> list[Any]:
        return [self.add_weight(name, shape, initializer="zeros") for name in names]

    def _add(self, *amounts: Any) -> Any:
        """Adds to the totals, in the order in which they were made."""
        pairs = zip(self._non_trainable_weights, amounts, strict=False)
        updates = [total.assign_add(math.cast(amount, total.dtype), read_value=False) for total, amount in pairs]
        return None if backend.runs_at_once() else self._noted(framework.group(*updates))

    def _noted(self, update: Any) -> Any:
        if update.block is None:
            self._updates.append(update)
        return update

    def update_state(self, *args: Any, **kwargs: Any) -> Any:
        """Adds a batch to the totals."""
        raise NotImplementedError(f"{type(self).__name__} does not define update_state")

    def result(self) -> Any:
        """The metric of all batches so far."""
        raise NotImplementedError(f"{type(self).__name__} does not define result")

    def reset_states(self) -> None:
        """Sets the totals to zero."""
        backend.batch_set_value([(total, np.zeros(tuple(map(int, total.shape)))) for total in self.variables])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = self._updated_result(*args, **kwargs)
        if isinstance(result, Tensor):
            vars(result)["_metric_obj"] = self
        return result

    @_replayed
    def _updated_result(self, *args: Any, **kwargs: Any) -> Any:
        graph = graph_of(nest.flatten([args, kwargs]))
        with graph.as_default():
            update = self.update_state(*args, **kwargs)
            with graph.control_dependencies([] if update is None else [update]):
                return nest.map_structure(arrays.identity, self.result())

    def get_config(self) -> dict[str, Any]:
        names = inspect.signature(self._built_in_class().__init__).parameters
        return {name: getattr(self, name) for name in names if name not in ("self", "kwargs") and hasattr(self, name)}


def _sum_and_count(values: TensorLike, weights: TensorLike, dtype: Any) -> tuple[Any, Any]:
    """The weights match the leading axes of the values. A single value counts once for each weight."""
    values = convert(math.cast(values, dtype))
    if weights is None:
        return reduce_sum(values), arrays.size(values)
    shares = convert(math.cast(weights, dtype))
    if values.spec.rank != 0:
        shares = losses.weighted(constants.ones_like(values), shares)
    return reduce_sum(values * shares), reduce_sum(shares)


@export("keras.metrics.Sum")
class Sum(Metric):
    """The weighted sum of the values."""

    def __init__(self, name: str | None = "sum", dtype: Any = None) -> None:
        super().__init__(name, dtype)
        (self.total,) = self._totals("total")

    def update_state(self, values: TensorLike, sample_weight: TensorLike = None) -> Any:
        return self._add(_sum_and_count(values, sample_weight, self.dtype)[0])

    def result(self) -> Any:
        return self.total.read_value()


@export("keras.metrics.Mean")
class Mean(Metric):
    """The weighted mean of the values."""

    def __init__(self, name: str | None = "mean", dtype: Any = None) -> None:
        super().__init__(name, dtype)
        self.total, self.count = self._totals("total", "count")

    def update_state(self, values: TensorLike, sample_weight: TensorLike = None) -> Any:
        return self._add(*_sum_and_count(values, sample_weight, self.dtype))

    def result(self) -> Any:
        return math.div_no_nan(self.total, self.count)


@export("keras.metrics.MeanTensor")
class MeanTensor(Mean):
    """The weighted mean of each element."""

    def __init__(self, name: str | None = "mean_tensor", dtype: Any = None) -> None:
        Metric.__init__(self, name, dtype)

    def update_state(self, values: TensorLike, sample_weight: TensorLike = None) -> Any:
        values = convert(math.cast(values, self.dtype))
        if not self.variables:
            self.total, self.count = self._totals("total", "count", shape=values.shape)
        self.total.shape.assert_is_compatible_with(values.shape)
        weights = convert(math.cast(1 if sample_weight is None else sample_weight, self.dtype))
        shares = losses.weighted(constants.ones_like(values), weights)
        return self._add(values * shares, shares)

    def result(self) -> Any:
        if not self.variables:
            raise ValueError("a MeanTensor has no result before its first values")
        return super().result()


@export("python.keras.metrics.MeanMetricWrapper")
class MeanMetricWrapper(Mean):
    """The weighted mean of what a function of labels and predictions gives."""

    def __init__(self, fn: Callable[..., Any], name: str | None = None, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__(name, dtype)
        self._fn, self._fn_kwargs = fn, kwargs

    def update_state(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike = None) -> Any:  # type: ignore[override]
        pair = losses.of_one_rank(*(math.cast(y, self.dtype) for y in (y_true, y_pred)))
        return super().update_state(self._fn(*pair, **self._fn_kwargs), sample_weight)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "dtype": self.dtype, **self._fn_kwargs}


def _mean_of(name: str, function: Callable[..., Any], label: str | None = None, **defaults: Any) -> Any:
    usual = {"name": label or function.__name__, "dtype": None}
    defaults = defaults | usual if "k" in defaults else usual | defaults
    form = signature(lambda self: None, **defaults)

    def __init__(*args: Any, **kwargs: Any) -> None:
        MeanMetricWrapper.__init__(fn=function, **keywords(form, args, kwargs))

    __init__.__signature__ = form  # type: ignore[attr-defined]
    made = type(name, (MeanMetricWrapper,), {"__init__": __init__})
    return named(made, f"The mean of `{usual['name']}` over all batches.", f"keras.metrics.{name}")


def _cosine(y_true: TensorLike, y_pred: TensorLike, axis: int) -> Any:
    return reduce_sum(nn.l2_normalize(y_true, axis) * nn.l2_normalize(y_pred, axis), axis)


_mean_of("Accuracy", accuracy)
_mean_of("BinaryAccuracy", binary_accuracy, threshold=0.5)
_mean_of("CategoricalAccuracy", categorical_accuracy)
_mean_of("SparseCategoricalAccuracy", sparse_categorical_accuracy)
_mean_of("TopKCategoricalAccuracy", top_k_categorical_accuracy, k=5)
_mean_of("SparseTopKCategoricalAccuracy", sparse_top_k_categorical_accuracy, k=5)
_mean_of("BinaryCrossentropy", losses.binary_crossentropy, from_logits=False, label_smoothing=0)
_mean_of("CategoricalCrossentropy", losses.categorical_crossentropy, from_logits=False, label_smoothing=0)
_mean_of("SparseCategoricalCrossentropy", losses.sparse_categorical_crossentropy, from_logits=False, axis=-1)
_mean_of("CosineSimilarity", _cosine, "cosine_similarity", axis=-1)
_mean_of("MeanAbsoluteError", losses.mean_absolute_error)
_mean_of("MeanAbsolutePercentageError", losses.mean_absolute_percentage_error)
_mean_of("MeanSquaredError", losses.mean_squared_error)
_mean_of("MeanSquaredLogarithmicError", losses.mean_squared_logarithmic_error)
_mean_of("Hinge", losses.hinge)
_mean_of("SquaredHinge", losses.squared_hinge)
_mean_of("CategoricalHinge", losses.categorical_hinge)
_mean_of("LogCoshError", losses.logcosh)
_mean_of("Poisson", losses.poisson)
_mean_of("KLDivergence", losses.kullback_leibler_divergence)


@export("keras.metrics.RootMeanSquaredError")
class RootMeanSquaredError(MeanMetricWrapper):
    """The root of the mean squared difference over all batches."""

    def __init__(self, name: str | None = "root_mean_squared_error", dtype: Any = None) -> None:
        super().__init__(math.squared_difference, name, dtype)

    def result(self) -> Any:
        return math.sqrt(super().result())


@export("keras.metrics.MeanRelativeError")
class MeanRelativeError(MeanMetricWrapper):
    """The mean of |y_true - y_pred| / normalizer."""

    def __init__(self, normalizer: TensorLike, name: str | None = None, dtype: Any = None) -> None:
        def relative(y_true: Any, y_pred: Any, normalizer: TensorLike) -> Any:
            return math.div_no_nan(abs(y_true - y_pred), math.cast(normalizer, y_pred.dtype))

        super().__init__(relative, name, dtype, normalizer=normalizer)


@export("keras.metrics.serialize")
def serialize(metric: Any) -> Any:
    """A metric function's name, or a metric object's class name and configuration."""
    return serialization.serialize(metric)


@export("keras.metrics.deserialize")
def deserialize(config: Any, custom_objects: Any = None) -> Any:
    """Undoes `serialize`."""

    def find(name: str) -> Any:
        function = accuracy if name == "accuracy" else losses.BY_NAME.get(name)
        return function if inspect.isfunction(function) else getattr(module("keras.metrics"), name, None)

    return serialization.deserialize(config, find, "metric function", custom_objects)


@export("keras.metrics.get")
def get(identifier: Any) -> Any:
    """The metric that a name or a configuration stands for."""
    if callable(identifier):
        return identifier
    if not isinstance(identifier, str | dict):
        raise ValueError(f"expected a metric, its name or its configuration, but got {identifier!r}")
    return deserialize(identifier)
