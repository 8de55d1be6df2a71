"""The metrics of `tf.metrics` that count right and wrong predictions of classes."""

from collections.abc import Callable, Sequence
from typing import Any

from stillflow.api import arrays, indexing, math
from stillflow.api.arguments import TensorLike
from stillflow.api.metrics import arithmetic
from stillflow.api.metrics.accumulation import Metric, accumulate, collected, metric_scope, total_of
from stillflow.api.metrics.arithmetic import Confusion
from stillflow.api.namespace import export, named
from stillflow.api.reductions import reduce_mean
from stillflow.core import dtypes, releases
from stillflow.core.apply import convert


def accumulate_outcomes(
    batch: Confusion, kinds: Sequence[str], result: Callable[[Confusion], Any], *collections: Any
) -> Metric:
    """Keeps totals of some of the four outcomes."""
    amounts = {kind: getattr(batch, kind) for kind in kinds}
    return accumulate(amounts, lambda *totals: result(Confusion(**dict(zip(kinds, totals, strict=True)))), *collections)


def _outcome(kind: str) -> None:
    def plain(
        labels: TensorLike,
        predictions: TensorLike,
        weights: TensorLike = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Metric:
        with metric_scope(name, kind):
            amount = getattr(arithmetic.confusion(labels, predictions, weights), kind)
            return accumulate({"count": amount}, convert, metrics_collections, updates_collections)

    def at_thresholds(
        labels: TensorLike,
        predictions: TensorLike,
        thresholds: Sequence[float],
        weights: TensorLike = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Metric:
        with metric_scope(name, kind):
            amount = getattr(arithmetic.confusion_at(thresholds, labels, predictions, weights), kind)
            return accumulate({kind: amount}, convert, metrics_collections, updates_collections)

    doc = f"The total weight of the {kind.replace('_', ' ')}"
    named(plain, f"{doc}.", f"metrics.{kind}")
    named(at_thresholds, f"{doc} at each threshold.", f"metrics.{kind}_at_thresholds")


for _kind in Confusion._fields:
    _outcome(_kind)


def _share(part: Any, rest: Any) -> Any:
    """Unlike Keras's, it is 0 if negative weights prevail."""
    return math.div_no_nan(part, math.maximum(part + rest, 0))


def rate(kind: str, part: str, rest: str) -> tuple[Callable[..., Metric], Callable[..., Metric]]:
    """The metric part / (part + rest) of two outcomes, and its form for several thresholds."""

    def plain(
        labels: TensorLike,
        predictions: TensorLike,
        weights: TensorLike = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Metric:
        with metric_scope(name, kind):
            batch = arithmetic.confusion(labels, predictions, weights)
            amounts = {f"{outcome}/count": getattr(batch, outcome) for outcome in (part, rest)}
            return accumulate(amounts, _share, metrics_collections, updates_collections)

    def at_thresholds(
        labels: TensorLike,
        predictions: TensorLike,
        thresholds: Sequence[float],
        weights: TensorLike = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> Metric:
        with metric_scope(name, f"{kind}_at_thresholds"):
            batch = arithmetic.confusion_at(thresholds, labels, predictions, weights)
            kinds = [outcome for outcome in Confusion._fields if outcome in (part, rest)]
            return accumulate_outcomes(batch, kinds, getattr(Confusion, kind), metrics_collections, updates_collections)

    plain.__doc__ = f"{part} / ({part} + {rest})."
    at_thresholds.__doc__ = f"{part} / ({part} + {rest}) at each threshold."
    return plain, at_thresholds


def _published(forms: Sequence[Any], kind: str) -> Any:
    named(forms[1], forms[1].__doc__, f"metrics.{kind}_at_thresholds")
    return named(forms[0], forms[0].__doc__, f"metrics.{kind}")


precision = _published(rate("precision", "true_positives", "false_positives"), "precision")
recall = _published(rate("recall", "true_positives", "false_negatives"), "recall")


@export("metrics.auc")
def auc(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike = None,
    num_thresholds: int = 200,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    curve: str = "ROC",
    name: str | None = None,
    summation_method: str = "trapezoidal",
    thresholds: Sequence[float] | None = None,
) -> Metric:
    """The area under the ROC or the precision-recall curve, from its points at fixed thresholds."""
    with metric_scope(name, "auc"):
        edges = arithmetic.even_thresholds(num_thresholds)
        if thresholds is not None:
            edges[1:-1] = sorted(thresholds)
        batch = arithmetic.confusion_at(edges, labels, predictions, weights)
        return accumulate_area(batch, curve, summation_method, metrics_collections, updates_collections)


def accumulate_area(batch: Confusion, curve: str, method: str, *collections: Any) -> Metric:
    return accumulate_outcomes(
        batch, Confusion._fields, lambda totals: arithmetic.area_under_curve(totals, curve, method), *collections
    )


def check_rate(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be in [0, 1], but is {value}")


@export("metrics.sensitivity_at_specificity")
def sensitivity_at_specificity(
    labels: TensorLike,
    predictions: TensorLike,
    specificity: float,
    weights: TensorLike = None,
    num_thresholds: int = 200,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """The recall at the threshold whose specificity is nearest to the given one."""
    check_rate("specificity", specificity)
    with metric_scope(name, "sensitivity_at_specificity"):
        return accumulate_outcomes(
            arithmetic.confusion_at(arithmetic.even_thresholds(num_thresholds), labels, predictions, weights),
            Confusion._fields,
            lambda totals: arithmetic.at_nearest(totals.recall(), totals.specificity(), specificity),
            metrics_collections,
            updates_collections,
        )


@export("metrics.specificity_at_sensitivity")
def specificity_at_sensitivity(
    labels: TensorLike,
    predictions: TensorLike,
    sensitivity: float,
    weights: TensorLike = None,
    num_thresholds: int = 200,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """The specificity at the threshold whose recall is nearest to the given one."""
    check_rate("sensitivity", sensitivity)
    with metric_scope(name, "specificity_at_sensitivity"):
        thresholds = [*arithmetic.even_thresholds(num_thresholds)[:-1], 1 - arithmetic.EPSILON]
        return accumulate_outcomes(
            arithmetic.confusion_at(thresholds, labels, predictions, weights),
            Confusion._fields,
            lambda totals: arithmetic.at_nearest(totals.specificity(), totals.recall(), sensitivity, last=True),
            metrics_collections,
            updates_collections,
        )


@export("metrics.mean_iou")
def mean_iou(
    labels: TensorLike,
    predictions: TensorLike,
    num_classes: int,
    weights: TensorLike = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """Intersection over union, averaged over the classes. The update gives the confusion matrix."""
    with metric_scope(name, "mean_iou"):
        labels, predictions, weights = arithmetic.class_pairs(labels, predictions, weights, dtypes.float64)
        pairs = [predictions, labels] if releases.METRICS_HAVE_THEIR_FIRST_FORM else [labels, predictions]
        counts = indexing.scatter_nd(arrays.stack(pairs, 1), weights, [num_classes, num_classes])
        matrix = total_of(counts, "total_confusion_matrix")
        return collected(
            arithmetic.mean_overlap(convert(matrix)),
            matrix.assign_add(counts),
            metrics_collections,
            updates_collections,
        )


@export("metrics.mean_per_class_accuracy")
def mean_per_class_accuracy(
    labels: TensorLike,
    predictions: TensorLike,
    num_classes: int,
    weights: TensorLike = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> Metric:
    """Each class's recall, averaged. The update gives them all."""
    with metric_scope(name, "mean_accuracy"):
        labels, predictions, weights = arithmetic.class_pairs(labels, predictions, weights, dtypes.float32)
        right = weights * arithmetic.floats(math.equal(labels, predictions))
        seen, hits = (indexing.scatter_nd(labels[:, None], x, [num_classes]) for x in (weights, right))
        each, update = accumulate(
            {"total": seen, "count": hits}, lambda total, count: math.div_no_nan(count, total), None, None
        )
        return collected(reduce_mean(each, name="mean_accuracy"), update, metrics_collections, updates_collections)
