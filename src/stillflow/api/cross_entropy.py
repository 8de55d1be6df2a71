"""Cross-entropy from logits. Positional arguments mean (logits, labels), as they did while they were allowed."""

from typing import Any

from stillflow.api import arrays, constants, indexing, math, nn
from stillflow.api.arguments import TensorLike, counting, either, old_order
from stillflow.api.namespace import export
from stillflow.api.replay import replayed
from stillflow.core import dims as dims_
from stillflow.core import releases
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor


def _pair(logits: TensorLike, labels: TensorLike) -> tuple[Tensor, Tensor]:
    if logits is None or labels is None:
        raise ValueError("both labels and logits must be given")
    return convert(logits, name="logits"), convert(labels, name="labels")


def _as_rows(x: Tensor) -> Any:
    return arrays.reshape(x, [-1, arrays.shape(x)[-1]])


@export("nn.softmax_cross_entropy_with_logits_v2")
@replayed
def softmax_cross_entropy_with_logits_v2(
    labels: TensorLike, logits: TensorLike, axis: int | None = None, name: str | None = None, dim: int | None = None
) -> Any:
    """-sum(labels * log_softmax(logits)) along an axis, with gradients for both."""
    axis = either("axis", axis, "dim", dim, default=-1)
    with op_scope(name, "softmax_cross_entropy_with_logits", logits, labels) as scope:
        logits, labels = _pair(logits, labels)
        labels = math.cast(labels, logits.dtype)
        with counting(31):
            if not nn.is_last(logits, axis):
                axes = list(range(len(logits.shape)))
                axes.append(axes.pop(axis))
                logits, labels = arrays.transpose(logits, axes), arrays.transpose(labels, axes)
            rows, _ = apply("SoftmaxCrossEntropyWithLogits", _as_rows(logits), _as_rows(labels), name=scope)
            return arrays.reshape(rows, arrays.shape(logits)[:-1])


@export("nn.softmax_cross_entropy_with_logits")
def softmax_cross_entropy_with_logits(
    logits: TensorLike = None,
    labels: TensorLike = None,
    dim: int = -1,
    name: str | None = None,
    axis: int | None = None,
) -> Any:
    """-sum(labels * log_softmax(logits)) along an axis, with no gradient for the labels."""
    with op_scope(name, "softmax_cross_entropy_with_logits_sg", logits, labels) as scope:
        logits, labels = _pair(logits, labels)
        with counting(int(bool(releases.CROSS_ENTROPY_STOPS_LABELS))):
            labels = arrays.stop_gradient(labels, "labels_stop_gradient")
        return softmax_cross_entropy_with_logits_v2(labels, logits, dim if axis is None else axis, scope)


@export("nn.sparse_softmax_cross_entropy_with_logits")
def sparse_softmax_cross_entropy_with_logits(
    logits: TensorLike = None, labels: TensorLike = None, name: str | None = None
) -> Any:
    """-log_softmax(logits) at each label, which is a class number."""
    with op_scope(name, "SparseSoftmaxCrossEntropyWithLogits", logits, labels):
        logits, labels = _pair(logits, labels)
        logits.shape.with_rank_at_least(1)
        if not labels.shape.is_compatible_with(logits.shape[:-1]):
            raise ValueError(
                f"logits of shape {logits.shape} need labels of shape {logits.shape[:-1]}, not {labels.shape}"
            )
        if logits.spec.rank == 2:
            with counting(2):
                return apply("SparseSoftmaxCrossEntropyWithLogits", logits, labels, name=name)[0]
        with counting(18 if labels.shape.is_fully_defined() and logits.shape[:-1].is_fully_defined() else 34):
            rows, _ = apply("SparseSoftmaxCrossEntropyWithLogits", _as_rows(logits), arrays.reshape(labels, [-1]))
            return arrays.reshape(rows, arrays.shape(labels))


def _check_alike(logits: Tensor, labels: Tensor) -> None:
    if not dims_.fits(logits.spec.dims, labels.spec.dims):
        raise ValueError(f"logits and labels must have the same shape, but have {logits.shape} and {labels.shape}")


@export("nn.sigmoid_cross_entropy_with_logits")
@replayed
def sigmoid_cross_entropy_with_logits(
    logits: TensorLike = None, labels: TensorLike = None, name: str | None = None, targets: TensorLike = None
) -> Tensor:
    """The logistic loss of each element."""
    labels = either("labels", labels, "targets", targets)
    with op_scope(name, "logistic_loss", logits, labels) as scope:
        x, labels = _pair(logits, labels)
        _check_alike(x, labels)
        # Selecting, where `relu` and `abs` would do, keeps the gradient right at exactly zero.
        zeros = constants.zeros_like(x)
        positive = x >= zeros
        above, falling = indexing.where(positive, x, zeros), indexing.where(positive, -x, x)
        return math.add(above - x * labels, math.log1p(math.exp(falling)), scope)


@export("nn.weighted_cross_entropy_with_logits")
@old_order(releases.WEIGHTED_CROSS_ENTROPY_TAKES_LOGITS_FIRST, "logits", "labels", "pos_weight", "name")
@replayed
def weighted_cross_entropy_with_logits(
    labels: TensorLike = None,
    logits: TensorLike = None,
    pos_weight: TensorLike = None,
    name: str | None = None,
    targets: TensorLike = None,
) -> Tensor:
    """The logistic loss with positive labels weighted."""
    labels = either("labels", labels, "targets", targets)
    with op_scope(name, "logistic_loss", logits, labels) as scope:
        x, labels = _pair(logits, labels)
        _check_alike(x, labels)
        weight = 1 + (pos_weight - 1) * labels
        return math.add((1 - labels) * x, weight * (math.log1p(math.exp(-abs(x))) + nn.relu(-x)), scope)
