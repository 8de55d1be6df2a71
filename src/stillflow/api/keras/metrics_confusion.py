"""Keras's metrics that count right and wrong answers."""

from typing import Any

from stillflow.api import arrays, indexing, math
from stillflow.api.arguments import TensorLike, as_list
from stillflow.api.keras.metrics import Metric
from stillflow.api.metrics import arithmetic
from stillflow.api.metrics.arithmetic import Confusion
from stillflow.api.namespace import export, named
from stillflow.api.reductions import reduce_sum
from stillflow.core import dtypes
from stillflow.core.apply import convert

_FAR_BELOW = -1e10


class _Counts(Metric):
    """Some of the four outcomes, at each threshold."""

    _outcomes: tuple[str, ...] = ("true_positives", "true_negatives", "false_positives", "false_negatives")
    top_k: int | None = None
    class_id: int | None = None

    def _count_at(self, thresholds: list[float]) -> None:
        self.thresholds = thresholds
        for name, total in zip(self._outcomes, self._totals(*self._outcomes, shape=[len(thresholds)]), strict=True):
            setattr(self, name, total)

    def _count_at_given(self, thresholds: Any) -> None:
        self.init_thresholds = thresholds
        if thresholds is not None and not all(t is not None and 0 <= t <= 1 for t in as_list(thresholds)):
            raise ValueError(f"thresholds must be in [0, 1], but are {thresholds}")
        self._count_at(as_list((0.5 if self.top_k is None else _FAR_BELOW) if thresholds is None else thresholds))

    def update_state(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike = None) -> Any:
        labels, scores = arithmetic.aligned(arithmetic.floats(y_true), arithmetic.floats(y_pred))
        if self.top_k is not None:
            best = indexing.one_hot(indexing.top_k(scores, self.top_k)[1], arrays.shape(scores)[-1])
            scores = indexing.where_v2(reduce_sum(best, -2) > 0, scores, _FAR_BELOW)
            labels = math.cast(labels, dtypes.bool_)
        if self.class_id is not None:
            labels, scores = labels[..., self.class_id], scores[..., self.class_id]
        counts = arithmetic.confusion_at(self.thresholds, labels, scores, sample_weight)
        return self._add(*(getattr(counts, name) for name in self._outcomes))

    def _confusion(self) -> Confusion:
        return Confusion(**{name: convert(getattr(self, name)) for name in self._outcomes})

    def _per_threshold(self, values: Any) -> Any:
        return values[0] if len(self.thresholds) == 1 else values

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        return config | {"thresholds": self.init_thresholds} if "thresholds" in config else config


class _Outcome(_Counts):
    def __init__(self, thresholds: Any = None, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(name, dtype)
        self._count_at_given(thresholds)

    def result(self) -> Any:
        return self._per_threshold(convert(getattr(self, self._outcomes[0])))


for _outcome in _Counts._outcomes:
    _name = _outcome.title().replace("_", "")
    _doc = f"The weight of the {_outcome.replace('_', ' ')}."
    named(type(_name, (_Outcome,), {"_outcomes": (_outcome,)}), _doc, f"keras.metrics.{_name}")


class _Share(_Counts):
    def __init__(
        self,
        thresholds: Any = None,
        top_k: int | None = None,
        class_id: int | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(name, dtype)
        self.top_k, self.class_id = top_k, class_id
        self._count_at_given(thresholds)

    def result(self) -> Any:
        return self._per_threshold(arithmetic.share(*(convert(getattr(self, name)) for name in self._outcomes)))


@export("keras.metrics.Precision")
class Precision(_Share):
    """The share of the positive predictions that are right."""

    _outcomes = "true_positives", "false_positives"


@export("keras.metrics.Recall")
class Recall(_Share):
    """The share of the positive labels that are found."""

    _outcomes = "true_positives", "false_negatives"


class _Curve(_Counts):
    def _rates(self) -> tuple[Any, Any]:
        """Sensitivity and specificity."""
        c = self._confusion()
        return arithmetic.share(c.true_positives, c.false_negatives), arithmetic.share(
            c.true_negatives, c.false_positives
        )

    def _count_evenly(self, count: int, target: float = 0) -> None:
        if count < 1 or not 0 <= target <= 1:
            raise ValueError(f"{self.name} needs some thresholds and a target in [0, 1], not {count} and {target}")
        self.num_thresholds = count
        self._count_at([0.5] if count == 1 else [place / (count - 1) for place in range(count)])


@export("keras.metrics.SensitivityAtSpecificity")
class SensitivityAtSpecificity(_Curve):
    """The sensitivity at the threshold whose specificity is nearest to the one given."""

    def __init__(
        self, specificity: float, num_thresholds: int = 200, name: str | None = None, dtype: Any = None
    ) -> None:
        super().__init__(name, dtype)
        self.specificity = specificity
        self._count_evenly(num_thresholds, specificity)

    def result(self) -> Any:
        sensitivity, specificity = self._rates()
        return arithmetic.at_nearest(sensitivity, specificity, self.specificity)


@export("keras.metrics.SpecificityAtSensitivity")
class SpecificityAtSensitivity(_Curve):
    """The specificity at the threshold whose sensitivity is nearest to the one given."""

    def __init__(
        self, sensitivity: float, num_thresholds: int = 200, name: str | None = None, dtype: Any = None
    ) -> None:
        super().__init__(name, dtype)
        self.sensitivity = sensitivity
        self._count_evenly(num_thresholds, sensitivity)

    def result(self) -> Any:
        sensitivity, specificity = self._rates()
        return arithmetic.at_nearest(specificity, sensitivity, self.sensitivity)


@export("keras.metrics.AUC")
class AUC(_Curve):
    """The area under the ROC or the precision-recall curve."""

    def __init__(
        self,
        num_thresholds: int = 200,
        curve: str = "ROC",
        summation_method: str = "interpolation",
        name: str | None = None,
        dtype: Any = None,
        thresholds: Any = None,
    ) -> None:
        super().__init__(name, dtype)
        self.curve, self.summation_method, self.init_thresholds = curve.upper(), summation_method.lower(), thresholds
        if self.curve not in ("ROC", "PR") or self.summation_method not in ("interpolation", "minoring", "majoring"):
            raise ValueError(f"there is no area of the curve {curve!r} by the method {summation_method!r}")
        if thresholds is None and num_thresholds < 2:
            raise ValueError(f"a curve needs two thresholds or more, not {num_thresholds}")
        inner = arithmetic.even_thresholds(num_thresholds)[1:-1] if thresholds is None else sorted(thresholds)
        self.num_thresholds = len(inner) + 2
        self._count_at([-arithmetic.EPSILON, *inner, 1 + arithmetic.EPSILON])

    def result(self) -> Any:
        c, method = self._confusion(), self.summation_method.replace("interpolation", "careful_interpolation")
        if self.curve == "PR" and method == "careful_interpolation":
            return arithmetic.area_under_curve(c, "PR", method)
        recall, share = self._rates()[0], arithmetic.share
        if self.curve == "PR":
            return arithmetic.area(recall, share(c.true_positives, c.false_positives), method)
        return arithmetic.area(share(c.false_positives, c.true_negatives), recall, method)


@export("keras.metrics.MeanIoU")
class MeanIoU(Metric):
    """Intersection over union, averaged over the classes that have appeared."""

    def __init__(self, num_classes: int, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(name, dtype)
        self.num_classes = num_classes
        shape = [num_classes] * 2
        self.total_cm = self.add_weight("total_confusion_matrix", shape, initializer="zeros", dtype=dtypes.float64)

    def update_state(self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike = None) -> Any:
        labels, predictions, weights = arithmetic.class_pairs(y_true, y_pred, sample_weight, dtypes.float64)
        return self._add(
            indexing.confusion_matrix(labels, predictions, self.num_classes, dtypes.float64, weights=weights)
        )

    def result(self) -> Any:
        return arithmetic.mean_overlap(convert(self.total_cm))
