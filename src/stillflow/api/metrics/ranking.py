"""The metrics of `tf.metrics` that hold the k best classes against a set of labels."""

from typing import Any

from stillflow.api import arrays, constants, indexing, math
from stillflow.api.arguments import TensorLike
from stillflow.api.metrics.accumulation import Metric, accumulate, metric_scope
from stillflow.api.metrics.arithmetic import Confusion, weights_for
from stillflow.api.namespace import export, named
from stillflow.api.reductions import reduce_any, reduce_sum
from stillflow.api.sparse import conversion
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.sparse_tensor import SparseTensor, SparseTensorValue
from stillflow.core.tensor import Tensor

_ABSENT = dtypes.int64.min
"""Fills the rows of sparse labels, so that the sets are compared in a shape that the data does not decide."""


def _label_rows(labels: Any, ranked: Tensor) -> Any:
    """The labels of each example along the last axis."""
    labels = math.cast(conversion.convert_to_tensor_or_sparse_tensor(labels), dtypes.int64)
    if isinstance(labels, SparseTensor):
        labels = conversion.to_dense(labels, _ABSENT, validate_indices=False)
    rows = arrays.shape(ranked)[:-1]
    if labels.spec.rank is None or ranked.spec.rank is None:
        return arrays.reshape(labels, arrays.concat([rows, [-1]], 0))
    if ranked.spec.rank - labels.spec.rank not in (0, 1):
        raise ValueError(f"labels of shape {labels.shape} do not suit predictions of shape {ranked.shape}")
    return arrays.expand_dims(labels, -1) if labels.spec.rank < ranked.spec.rank else labels


def _pairs(x: Tensor, y: Tensor) -> Any:
    return math.equal(arrays.expand_dims(x, -1), arrays.expand_dims(y, -2))


def _members(ids: Tensor, class_id: int | None = None) -> Any:
    """Marks the first appearance of each class in a row."""
    places = constants.range_(arrays.shape(ids)[-1])
    first = ~reduce_any(_pairs(ids, ids) & (places[:, None] > places), -1)
    return first & (math.not_equal(ids, _ABSENT) if class_id is None else math.equal(ids, class_id))


def _count(marks: Tensor) -> Any:
    return reduce_sum(math.cast(marks, dtypes.float64), -1)


def confusion_in_top(labels: Any, ranked: TensorLike, class_id: int | None, weights: TensorLike) -> Confusion:
    """What a batch adds, taking each row of labels and of ranked classes as a set."""
    ranked = math.cast(ranked, dtypes.int64)
    labels = _label_rows(labels, ranked)
    said = _members(ranked, class_id)
    hits = _count(said & reduce_any(_pairs(ranked, labels), -1))
    weights = weights_for(hits, weights, dtypes.float64)
    missed, wrong = _count(_members(labels, class_id)) - hits, _count(said) - hits
    return Confusion(reduce_sum(hits * weights), reduce_sum(missed * weights), None, reduce_sum(wrong * weights))


def _suffix(k: int | None, class_id: int | None = None) -> str:
    return f"_at_{'k' if k is None else k}" + ("" if class_id is None else f"_class{class_id}")


def _family(kind: str, other: str, doc: str, *old_names: str) -> tuple[Any, Any]:
    def at_top_k(
        labels: Any,
        predictions_idx: TensorLike,
        k: int | None = None,
        class_id: int | None = None,
        weights: TensorLike = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Metric:
        suffix = _suffix(k, class_id)
        with metric_scope(name, kind + suffix):
            batch = confusion_in_top(labels, predictions_idx, class_id, weights)
            amounts = {outcome + suffix: getattr(batch, outcome + "s") for outcome in ("true_positive", other)}
            return accumulate(
                amounts, lambda hits, rest: hits / (hits + rest), metrics_collections, updates_collections
            )

    def at_k(
        labels: Any,
        predictions: TensorLike,
        k: int,
        class_id: int | None = None,
        weights: TensorLike = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Metric:
        ranked = indexing.top_k(predictions, k).indices
        return at_top_k(labels, ranked, k, class_id, weights, metrics_collections, updates_collections, name)

    named(at_top_k, f"{doc}, given as class numbers.", f"metrics.{kind}_at_top_k")
    return at_top_k, named(at_k, f"{doc}, given as scores.", f"metrics.{kind}_at_k", *old_names)


precision_at_top_k, _ = _family(
    "precision", "false_positive", "The fraction that are labels among the k best", "metrics.sparse_precision_at_k"
)
recall_at_top_k, _ = _family("recall", "false_negative", "The fraction of labels that are among the k best")


def average_precision_at_top_k(
    labels: Any,
    ranked: TensorLike,
    weights: TensorLike = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """`average_precision_at_k`, for classes that have been ranked already."""
    ranked = math.cast(ranked, dtypes.int64)
    with metric_scope(name, "average_precision" + _suffix(ranked.shape.as_list()[-1] if ranked.spec.rank else None)):
        rows, k = _label_rows(labels, ranked), math.cast(arrays.shape(ranked)[-1], dtypes.float64)
        relevant = math.cast(reduce_any(_pairs(ranked, rows), -1), dtypes.float64)
        precisions = apply("Cumsum", relevant, -1, exclusive=False, reverse=False) / (constants.range_(k) + 1)
        possible = _count(_members(rows) if isinstance(labels, SparseTensor | SparseTensorValue) else rows >= 0)
        averages = reduce_sum(precisions * relevant, -1) / math.minimum(possible, k)
        weights = weights_for(averages, weights, dtypes.float64)
        amounts = {"max_1": reduce_sum(weights), "total": reduce_sum(averages * weights)}
        return accumulate(
            amounts, lambda most, total: math.div_no_nan(total, most), metrics_collections, updates_collections
        )


@export("metrics.average_precision_at_k", "metrics.sparse_average_precision_at_k")
def average_precision_at_k(
    labels: Any,
    predictions: TensorLike,
    k: int,
    weights: TensorLike = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """The mean over examples of the precision at each of the first k ranks that holds a label."""
    if k < 1:
        raise ValueError(f"k must be at least 1, but is {k}")
    labels = math.cast(conversion.convert_to_tensor_or_sparse_tensor(labels), dtypes.int64)
    ids = labels.values if isinstance(labels, SparseTensor) else labels
    ids = indexing.where_v2(
        ids < arrays.shape(predictions, out_type=dtypes.int64)[-1], ids, constants.constant(-1, dtypes.int64)
    )
    labels = labels.with_values(ids) if isinstance(labels, SparseTensor) else ids
    ranked = indexing.top_k(predictions, k).indices
    return average_precision_at_top_k(labels, ranked, weights, metrics_collections, updates_collections, name)
