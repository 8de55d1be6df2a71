"""The metrics of `tf.metrics` that are weighted means."""

from collections.abc import Callable
from typing import Any

from stillflow.api import indexing, math
from stillflow.api.arguments import TensorLike
from stillflow.api.metrics import arithmetic
from stillflow.api.metrics.accumulation import Metric, accumulate, metric_scope
from stillflow.api.metrics.arithmetic import aligned, floats
from stillflow.api.namespace import export, named
from stillflow.api.reductions import reduce_sum
from stillflow.core.apply import convert


def _ratio(total: Any, count: Any) -> Any:
    return math.div_no_nan(total, math.maximum(count, 0))


def _mean(values: TensorLike, weights: TensorLike, *collections: Any, then: Callable[[Any], Any] = convert) -> Metric:
    total, count = arithmetic.sum_and_count(values, weights)
    return accumulate({"total": total, "count": count}, lambda *totals: then(_ratio(*totals)), *collections)


@export("metrics.mean")
def mean(
    values: TensorLike,
    weights: TensorLike = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """The mean of all values so far."""
    with metric_scope(name, "mean"):
        return _mean(values, weights, metrics_collections, updates_collections)


@export("metrics.mean_tensor")
def mean_tensor(
    values: TensorLike,
    weights: TensorLike = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """The mean of each element over all batches so far."""
    with metric_scope(name, "mean"):
        values = floats(values)
        weights = arithmetic.weights_for(values, weights)
        amounts = {"total_tensor": values * weights, "count_tensor": weights}
        return accumulate(amounts, _ratio, metrics_collections, updates_collections)


@export("metrics.percentage_below")
def percentage_below(
    values: TensorLike,
    threshold: TensorLike,
    weights: TensorLike = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """The fraction of values that are less than a threshold."""
    with metric_scope(name or "percentage_below_threshold", "mean"):
        return _mean(convert(values) < threshold, weights, metrics_collections, updates_collections)


def _mean_of(kind: str, doc: str, measure: Callable[..., Any], then: Callable[[Any], Any] = convert) -> Any:
    def function(
        labels: TensorLike,
        predictions: TensorLike,
        weights: TensorLike = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Metric:
        with metric_scope(name or kind, kind):
            return _mean(
                measure(*aligned(labels, predictions)), weights, metrics_collections, updates_collections, then=then
            )

    return named(function, doc, f"metrics.{kind}")


accuracy = _mean_of("accuracy", "How often the predictions equal the labels.", arithmetic.matches)
mean_absolute_error = _mean_of("mean_absolute_error", "The mean of |predictions - labels|.", lambda x, y: abs(y - x))
mean_squared_error = _mean_of("mean_squared_error", "The mean of (predictions - labels) ** 2.", math.squared_difference)
_mean_of("root_mean_squared_error", "The root of the mean squared error.", math.squared_difference, math.sqrt)


@export("metrics.mean_relative_error")
def mean_relative_error(
    labels: TensorLike,
    predictions: TensorLike,
    normalizer: TensorLike,
    weights: TensorLike = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """The mean of |predictions - labels| / normalizer, which counts as 0 where the normalizer is."""
    with metric_scope(name or "mean_relative_error", "mean"):
        labels, predictions = aligned(labels, predictions)
        normalizer, errors = aligned(normalizer, abs(predictions - labels))
        relative = indexing.where_v2(math.equal(normalizer, 0), 0.0, floats(errors / normalizer))
        return _mean(relative, weights, metrics_collections, updates_collections)


@export("metrics.mean_cosine_distance")
def mean_cosine_distance(
    labels: TensorLike,
    predictions: TensorLike,
    dim: int,
    weights: TensorLike = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """1 less the mean dot product along an axis, for vectors of unit length."""
    with metric_scope(name or "mean_cosine_distance", "mean"):
        products = reduce_sum(math.multiply(*aligned(labels, predictions)), [dim], keepdims=True)
        return _mean(products, weights, metrics_collections, updates_collections, then=lambda cosine: 1 - cosine)
