"""The heads of `tf.contrib.learn`: those of `tf.estimator`, with earlier names, mean losses and a centred bias."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stillflow.api import arrays, constants, framework, indexing, math, nn, summary
from stillflow.api.arguments import refuse
from stillflow.api.canned_estimator import heads
from stillflow.api.canned_estimator.head import Head, example_weights
from stillflow.api.canned_estimator.parts import LEARN, dense
from stillflow.api.estimator.contrib_learn_spec import ModelFnOps, ProblemType, paths
from stillflow.api.estimator.spec import ModeKeys
from stillflow.api.metrics import arithmetic, confusion, means
from stillflow.api.namespace import export
from stillflow.api.reductions import reduce_mean
from stillflow.api.train.optimizers import AdagradOptimizer
from stillflow.api.variable_scope import variable_scope
from stillflow.api.variables import Variable
from stillflow.core import dtypes, releases
from stillflow.core.apply import convert
from stillflow.core.tensor import Tensor

CENTRED_BIAS = "centered_bias_weight"


class LearnHead:
    """Regression as it stands. Subclasses have other predictions and metrics."""

    _scope, _problem = "regression_head", ProblemType.LINEAR_REGRESSION
    loss_type = "squared_loss"
    """As SDCAOptimizer names it."""

    def __init__(self, task: Head, label_name: Any, weight_column_name: Any, centred: bool, head_name: Any) -> None:
        self._task: Any = task
        self.logits_dimension, self.head_name = task.logits_dimension, head_name
        self.label_name, self.weight_column_name, self.is_centred = label_name, weight_column_name, centred

    def _labels(self, labels: Any, logits: Tensor) -> Any:
        return self._task.processed_labels(labels, logits)

    def _losses(self, labels: Tensor, logits: Tensor) -> Any:
        return self._task.losses(labels, logits)

    def _predictions(self, logits: Tensor) -> dict[str, Any]:
        scores = self._task.predictions(logits)["predictions"]
        return {"scores": arrays.squeeze(scores, [-1]) if self.logits_dimension == 1 else scores}

    def _metrics(self, labels: Tensor, logits: Tensor, weights: Any) -> dict[str, Any]:
        return {}

    def _served(self, predictions: dict[str, Any]) -> dict[str, Any]:
        return predictions

    def _key(self, key: str) -> str:
        return f"{key}/{self.head_name}" if self.head_name else key

    def create_model_fn_ops(
        self,
        features: Any,
        mode: str,
        labels: Any = None,
        train_op_fn: Callable[[Tensor], Any] | None = None,
        logits: Any = None,
        logits_input: Any = None,
        scope: Any = None,
    ) -> ModelFnOps:
        """What a model function returns. From `logits_input`, a dense layer makes the logits."""
        if (logits is None) == (logits_input is None):
            raise ValueError("give one of logits and logits_input")
        has_scope = releases.LEARN_HEADS_HAVE_SCOPES
        with variable_scope(scope, self.head_name or self._scope) if has_scope else contextlib.nullcontext():
            if logits is None:
                with variable_scope("logits"):
                    logits = dense(convert(logits_input), self.logits_dimension, LEARN)
            logits = self._task.checked_logits(logits)
            if mode != ModeKeys.PREDICT:
                labels = self._labels(
                    labels[self.label_name] if isinstance(labels, Mapping) and self.label_name else labels, logits
                )
                weights = example_weights(features, self.weight_column_name, logits)
            if self.is_centred:
                logits += self._centred_bias((labels, logits, weights) if mode == ModeKeys.TRAIN else None)
            predictions = self._predictions(logits)
            outputs = {self.head_name: (self._problem, self._served(predictions))}
            if mode == ModeKeys.PREDICT:
                return ModelFnOps(mode, predictions, output_alternatives=outputs)
            loss, average = self._mean_losses(labels, logits, weights)
            if mode == ModeKeys.EVAL:
                metrics = {"loss": means.mean(average), **self._metrics(labels, logits, weights)}
                return ModelFnOps(mode, predictions, loss, None, {self._key(k): v for k, v in metrics.items()}, outputs)
            if train_op_fn is None:
                raise ValueError("training needs a train_op_fn")
            with framework.name_scope("train_op") if has_scope else contextlib.nullcontext():
                step = train_op_fn(loss)
        with framework.name_scope(""):
            summary.scalar(self._key("loss"), average)
        return ModelFnOps(mode, predictions, loss, step, output_alternatives=outputs)

    def _centred_bias(self, batch: tuple[Tensor, Tensor, Any] | None) -> Any:
        """A bias that learns the labels as if there were no model. Given a batch, it steps before it is read."""
        bias = Variable(constants.zeros([self.logits_dimension]), trainable=False, name=CENTRED_BIAS)
        if batch is None:
            return bias
        labels, logits, weights = batch
        loss, _ = self._mean_losses(labels, constants.zeros_like(logits) + bias, weights)
        with framework.control_dependencies([AdagradOptimizer(0.1).minimize(loss, var_list=[bias])]):
            return bias.read_value()

    def _mean_losses(self, labels: Tensor, logits: Tensor, weights: Any) -> tuple[Any, Any]:
        """Training divides the weighted losses by their number, and reports divide them by their weight."""
        each = self._losses(labels, logits)
        if weights is None:
            return (mean := reduce_mean(each)), mean
        return reduce_mean(each * weights), math.div_no_nan(*arithmetic.sum_and_count(each, weights))


class _ClassesHead(LearnHead):
    _scope, _problem = "multi_class_head", ProblemType.CLASSIFICATION
    loss_type = "softmax_loss"

    def _labels(self, labels: Any, logits: Tensor) -> Any:
        if isinstance(labels, Tensor) and labels.dtype.is_floating and self.logits_dimension > 1:
            labels = math.cast(labels, dtypes.int64)
        return super()._labels(labels, logits)

    def _predictions(self, logits: Tensor) -> dict[str, Any]:
        found = self._task.predictions(logits)
        classes = arrays.squeeze(found["classes" if self._task.vocabulary else "class_ids"], [-1])
        return {key: found[key] for key in ("logits", "logistic", "probabilities") if key in found} | {
            "classes": classes
        }

    def _served(self, predictions: dict[str, Any]) -> dict[str, Any]:
        return predictions | {"classes": self._task.predictions(predictions["logits"])["all_classes"]}

    def _metrics(self, labels: Tensor, logits: Tensor, weights: Any) -> dict[str, Any]:
        found = self._task.predictions(logits)
        metrics = {"accuracy": means.accuracy(labels, found["class_ids"], weights)}
        if releases.MANY_CLASSES_HAVE_AN_AUC and self.logits_dimension > 1:
            rows = indexing.one_hot(labels[:, 0], self.logits_dimension)
            metrics["auc"] = confusion.auc(rows, found["probabilities"], weights)
        return metrics


class _BinaryHead(_ClassesHead):
    _scope, _problem = "binary_logistic_head", ProblemType.LOGISTIC_REGRESSION
    loss_type = "logistic_loss"
    thresholds: Sequence[float] = (0.5,)

    def _metrics(self, labels: Tensor, logits: Tensor, weights: Any) -> dict[str, Any]:
        scores = math.sigmoid(logits)
        return super()._metrics(labels, logits, weights) | logistic_metrics(labels, scores, weights, self.thresholds)


def logistic_metrics(labels: Any, scores: Any, weights: Any, thresholds: Sequence[float]) -> dict[str, Any]:
    share = means.mean(labels, weights)
    return {
        "labels/prediction_mean": means.mean(scores, weights),
        "labels/actual_label_mean": share,
        "accuracy/baseline_label_mean": share,
        **heads.areas(labels, scores, weights, heads.TRAPEZOIDS),
        **heads.threshold_metrics(labels, scores, weights, thresholds, early=True),
    }


class _HingeHead(_ClassesHead):
    _scope, _problem = "binary_svm_head", ProblemType.UNSPECIFIED
    loss_type = "hinge_loss"

    def _losses(self, labels: Tensor, logits: Tensor) -> Any:
        return nn.relu(1 - (2 * labels - 1) * logits)

    def _predictions(self, logits: Tensor) -> dict[str, Any]:
        return {"logits": logits, "classes": super()._predictions(logits)["classes"]}

    def _served(self, predictions: dict[str, Any]) -> dict[str, Any]:
        return predictions


def _exported(function: Any) -> Any:
    name = function.__name__
    return export(*paths("estimators.head", name), f"contrib.learn.python.learn.estimators.head._{name}")(function)


@_exported
def regression_head(
    label_name: Any = None,
    weight_column_name: Any = None,
    label_dimension: int = 1,
    enable_centered_bias: bool = False,
    head_name: str | None = None,
    link_fn: Any = None,
) -> LearnHead:
    """Real numbers, with the squared error."""
    task = heads.RegressionHead(label_dimension, inverse_link_fn=link_fn)
    return LearnHead(task, label_name, weight_column_name, enable_centered_bias, head_name)


@_exported
def poisson_regression_head(
    label_name: Any = None,
    weight_column_name: Any = None,
    label_dimension: int = 1,
    enable_centered_bias: bool = False,
    head_name: str | None = None,
) -> LearnHead:
    """Counts, whose logarithms the logits are."""
    task = heads.PoissonRegressionHead(label_dimension)
    return LearnHead(task, label_name, weight_column_name, enable_centered_bias, head_name)


@_exported
def multi_class_head(
    n_classes: int,
    label_name: Any = None,
    weight_column_name: Any = None,
    enable_centered_bias: bool = False,
    head_name: str | None = None,
    thresholds: Sequence[float] | None = None,
    metric_class_ids: Any = None,
    loss_fn: Any = None,
    label_keys: Any = None,
) -> LearnHead:
    """One of two or more classes."""
    refuse(metric_class_ids=metric_class_ids, loss_fn=loss_fn)
    task = heads.classifier_head(n_classes, None, label_keys, "sum")
    if n_classes > 2:
        return _ClassesHead(task, label_name, weight_column_name, enable_centered_bias, head_name)
    head = _BinaryHead(task, label_name, weight_column_name, enable_centered_bias, head_name)
    head.thresholds = thresholds or head.thresholds
    return head


@_exported
def binary_svm_head(
    label_name: Any = None,
    weight_column_name: Any = None,
    enable_centered_bias: bool = False,
    head_name: str | None = None,
    thresholds: Any = None,
) -> LearnHead:
    """Two classes, with the hinge loss."""
    refuse(thresholds=thresholds)
    return _HingeHead(heads.BinaryClassHead(), label_name, weight_column_name, enable_centered_bias, head_name)


@_exported
def no_op_train_fn(loss: Tensor) -> Any:
    """A `train_op_fn` that trains nothing."""
    return framework.no_op()
