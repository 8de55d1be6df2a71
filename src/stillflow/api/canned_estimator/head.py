"""What all heads do: turn logits into predictions, a loss, metrics and a training step."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from stillflow.api import arrays, framework, losses, math, summary
from stillflow.api.estimator import calling
from stillflow.api.estimator.spec import EstimatorSpec, ModeKeys
from stillflow.api.metrics import arithmetic, means
from stillflow.api.namespace import export
from stillflow.api.train.global_step import get_global_step
from stillflow.core import dims as dims_
from stillflow.core.apply import convert
from stillflow.core.sparse_tensor import SparseTensor
from stillflow.core.tensor import Tensor

SUM, _MEAN = losses.Reduction.SUM, losses.Reduction.SUM_OVER_BATCH_SIZE
_KERAS_REDUCTIONS = {"sum": SUM, "sum_over_batch_size": _MEAN, "auto": _MEAN}


class LossSpec(NamedTuple):
    training_loss: Any
    unreduced_loss: Any
    weights: Any
    processed_labels: Any


def shaped(labels: Any, logits: Tensor, width: int) -> Tensor:
    """The labels with one row of this width for each row of logits. A last axis of size 1 may be left out."""
    if labels is None:
        raise ValueError("training and evaluation need labels, and input_fn gives none")
    if isinstance(labels, SparseTensor | Mapping):
        raise ValueError(f"the labels must be one dense tensor, not {labels!r}")
    labels, rows = convert(labels), (logits.spec.dims or (None, None))[:-1]
    if labels.spec.rank is None:
        labels = arrays.reshape(labels, arrays.concat([arrays.shape(labels)[: len(rows)], [width]], 0))
    elif labels.spec.rank == len(rows):
        labels = arrays.expand_dims(labels, -1)
    if not dims_.fits(labels.spec.dims, (*rows, width)):
        shapes = dims_.show(labels.spec.dims), dims_.show((*rows, width))
        raise ValueError(f"the labels have the shape {shapes[0]}, and this model needs {shapes[1]}")
    # Labels of another batch size must not be stretched over the logits.
    return convert(arrays.reshape(labels, arrays.concat([arrays.shape(logits)[:-1], [width]], 0)))


def example_weights(features: Any, column: Any, logits: Tensor) -> Any:
    """The feature that a key or a numeric column names, with the rank of the logits. None without a column."""
    if column is None:
        return None
    if (key := getattr(column, "key", column)) not in features:
        raise ValueError(f"the weight column {key!r} is not among the features, which are {list(features)}")
    weights = convert(features[key])
    weights = arithmetic.floats((getattr(column, "normalizer_fn", None) or convert)(weights))
    return arrays.reshape(weights, arrays.concat([arrays.shape(logits)[:-1], [_width(weights, logits)]], 0))


def _width(weights: Tensor, logits: Tensor) -> int:
    dims = weights.spec.dims
    return (dims[-1] or 1) if dims and len(dims) == logits.spec.rank else 1


@export("estimator.Head")
class Head:
    """A kind of task. Subclasses say what the labels, losses, predictions and metrics are."""

    def __init__(self, dimension: int, weight_column: Any, loss_reduction: str, loss_fn: Any, name: str | None) -> None:
        self.logits_dimension, self.name, self.loss_reduction = dimension, name, loss_reduction
        self._reduction = _KERAS_REDUCTIONS.get(loss_reduction, loss_reduction)
        if self._reduction not in losses.Reduction.all() or self._reduction == losses.Reduction.NONE:
            raise ValueError(f"loss_reduction must reduce the losses to one number, and {loss_reduction!r} does not")
        if loss_fn is not None and not {"labels", "logits"} <= calling.declared(loss_fn).keys():
            raise ValueError("loss_fn must have parameters named labels and logits")
        self._weight_column, self._loss_fn = weight_column, loss_fn

    def processed_labels(self, labels: Any, logits: Tensor) -> Tensor:
        """The labels as numbers, checked."""
        raise NotImplementedError

    def losses(self, labels: Tensor, logits: Tensor) -> Any:
        """The unweighted losses, with the rank of the logits."""
        raise NotImplementedError

    def predictions(self, logits: Tensor) -> dict[str, Any]:
        raise NotImplementedError

    def _metrics(self, labels: Tensor, predictions: Mapping[str, Any], weights: Any) -> dict[str, Any]:
        raise NotImplementedError

    def _export_outputs(self, predictions: Mapping[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def checked_logits(self, logits: Any) -> Tensor:
        logits = arithmetic.floats(logits)
        dims = logits.spec.dims or (None, None)
        if len(dims) < 2 or dims[-1] not in (None, self.logits_dimension):
            raise ValueError(
                f"the logits have the shape {logits.shape}, and this head needs [batch, {self.logits_dimension}]"
            )
        wanted = (*dims[:-1], self.logits_dimension)
        return logits if logits.spec.dims == wanted else convert(arrays.ensure_shape(logits, wanted))

    def create_loss(self, features: Any, mode: Any, logits: Any, labels: Any) -> LossSpec:
        """The loss to train on, and what it was made from."""
        logits = self.checked_logits(logits)
        labels = self.processed_labels(labels, logits)
        if self._loss_fn is None:
            each = self.losses(labels, logits)
        else:
            each = convert(calling.call(self._loss_fn, labels=labels, logits=logits, features=features))
        weights = example_weights(features, self._weight_column, logits)
        loss = losses.compute_weighted_loss(each, 1.0 if weights is None else weights, reduction=self._reduction)
        return LossSpec(loss, each, 1.0 if weights is None else weights, labels)

    def _key(self, key: str) -> str:
        return f"{key}/{self.name}" if self.name else key

    def create_estimator_spec(
        self,
        features: Any,
        mode: str,
        logits: Any,
        labels: Any = None,
        optimizer: Any = None,
        *,
        train_op_fn: Callable[[Tensor], Any] | None = None,
        regularization_losses: Sequence[Any] | None = None,
        trainable_variables: Any = None,
        update_ops: Any = None,
    ) -> EstimatorSpec:
        """What a model function returns. Training needs an optimizer, or a function from the loss to an op."""
        with framework.name_scope(self.name, "head"):
            predictions = self.predictions(logits := self.checked_logits(logits))
            if mode == ModeKeys.PREDICT:
                return EstimatorSpec(mode, predictions, export_outputs=self._export_outputs(predictions))
            loss, each, weights, labels = self.create_loss(features, mode, logits, labels)
            extras = {"regularization_loss": math.add_n(list(regularization_losses))} if regularization_losses else {}
            loss = sum(extras.values(), loss)
            if mode == ModeKeys.EVAL:
                metrics = {"average_loss": means.mean(each, weights), **self._metrics(labels, predictions, weights)}
                metrics |= {key: means.mean(value) for key, value in extras.items()}
                return EstimatorSpec(mode, predictions, loss, None, {self._key(k): v for k, v in metrics.items()})
            step = training_step(loss, optimizer, train_op_fn, trainable_variables, update_ops)
            if self._reduction == SUM:
                extras["average_loss"] = math.divide(*arithmetic.sum_and_count(each, weights))
        with framework.name_scope(""):
            for key, value in {"loss": loss, **extras}.items():
                summary.scalar(self._key(key), value)
        return EstimatorSpec(mode, predictions, loss, step)


def training_step(loss: Tensor, optimizer: Any, train_op_fn: Any, variables: Any, update_ops: Any) -> Any:
    if (optimizer is None) == (train_op_fn is None):
        raise ValueError("training needs one of optimizer and train_op_fn")
    step = train_op_fn(loss) if train_op_fn else _minimize(optimizer, loss, variables)
    updates = framework.get_collection(framework.GraphKeys.UPDATE_OPS) if update_ops is None else update_ops
    return framework.group(step, *updates) if updates else step


def _minimize(optimizer: Any, loss: Tensor, variables: Any) -> Any:
    if not hasattr(optimizer, "get_updates"):
        return optimizer.minimize(loss, get_global_step(), variables)
    if variables is None:
        raise ValueError("a Keras optimizer needs trainable_variables")
    with framework.name_scope("training/"):
        return framework.group(optimizer.get_updates(loss, variables))
