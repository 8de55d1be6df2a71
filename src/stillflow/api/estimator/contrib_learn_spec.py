"""What the model functions and metrics of `tf.contrib.learn` are made of."""

import collections
from collections.abc import Callable, Mapping
from typing import Any, Self

from stillflow.api.estimator import calling
from stillflow.api.estimator.export_outputs import ClassificationOutput, PredictOutput, RegressionOutput
from stillflow.api.estimator.spec import EstimatorSpec, ModeKeys
from stillflow.api.namespace import export
from stillflow.api.saved_model.constants import DEFAULT_SIGNATURE
from stillflow.core import dtypes
from stillflow.core.apply import convert
from stillflow.core.sparse_tensor import SparseTensor


def paths(module: str, name: str) -> tuple[str, str, str]:
    """A name of `tf.contrib.learn`, and its places in TensorFlow's source."""
    deep = "contrib.learn.python.learn"
    return f"contrib.learn.{name}", f"{deep}.{name}", f"{deep}.{module}.{name}"


@export(*paths("estimators.model_fn", "ModeKeys"))
class LearnModeKeys:
    """The purposes for which a model is built."""

    TRAIN, EVAL, INFER = ModeKeys.TRAIN, ModeKeys.EVAL, ModeKeys.PREDICT


@export(*paths("estimators.prediction_key", "PredictionKey"))
class PredictionKey:
    """The usual keys of predictions."""

    CLASSES, PROBABILITIES, LOGITS, LOGISTIC = "classes", "probabilities", "logits", "logistic"
    SCORES, TOP_K, GENERIC = "scores", "top_k", "output"


@export(*paths("estimators.constants", "ProblemType"))
class ProblemType:
    """What a model's outputs mean, which decides the signature that exports them."""

    UNSPECIFIED, CLASSIFICATION, LINEAR_REGRESSION, LOGISTIC_REGRESSION = range(4)


@export(*paths("estimators._sklearn", "NotFittedError"))
class NotFittedError(ValueError, AttributeError):
    """The estimator has no checkpoint yet."""


def _tensor(value: Any) -> Any:
    return value if value is None or isinstance(value, SparseTensor) else convert(value)


def _export_output(problem: int, tensors: Mapping[str, Any]) -> Any:
    if problem == ProblemType.LINEAR_REGRESSION:
        return RegressionOutput(_picked(tensors, None if len(tensors) == 1 else PredictionKey.SCORES, "predictions"))
    if problem == ProblemType.UNSPECIFIED:
        return PredictOutput(tensors)
    classes = tensors.get(PredictionKey.CLASSES)
    scores = tensors.get(PredictionKey.SCORES, tensors.get(PredictionKey.PROBABILITIES))
    return ClassificationOutput(scores, classes if getattr(classes, "dtype", None) is dtypes.string else None)


_Fields = collections.namedtuple(
    "_Fields",
    "predictions loss train_op eval_metric_ops output_alternatives training_chief_hooks training_hooks scaffold mode",
)


@export(*paths("estimators.model_fn", "ModelFnOps"))
class ModelFnOps(_Fields):
    """The parts of a model that one mode needs."""

    def __new__(
        cls,
        mode: str,
        predictions: Any = None,
        loss: Any = None,
        train_op: Any = None,
        eval_metric_ops: Any = None,
        output_alternatives: Any = None,
        training_chief_hooks: Any = None,
        training_hooks: Any = None,
        scaffold: Any = None,
    ) -> Self:
        if isinstance(predictions, Mapping):
            predictions = {key: _tensor(value) for key, value in predictions.items()}
        else:
            predictions = _tensor(predictions)
        hooks = list(training_chief_hooks or ()), list(training_hooks or ())
        # Old model functions build a loss in every mode, of whatever shape.
        loss = None if mode == ModeKeys.PREDICT else _tensor(loss)
        parts = predictions, loss, train_op, eval_metric_ops or {}, output_alternatives
        return super().__new__(cls, *parts, *hooks, scaffold, mode)

    def estimator_spec(self, default_serving_output_alternative_key: str | None = None) -> EstimatorSpec:
        """The same model as `tf.estimator` describes it."""
        outputs = None
        if self.output_alternatives and self.mode == ModeKeys.PREDICT:
            outputs = {str(key): _export_output(*value) for key, value in self.output_alternatives.items()}
            default = default_serving_output_alternative_key or next(iter(outputs))
            outputs[DEFAULT_SIGNATURE] = _picked(outputs, default, "output alternatives")
        metrics = {name: tuple(pair) for name, pair in self.eval_metric_ops.items() if name != "loss"}
        parts = self.predictions, self.loss, self.train_op, metrics, outputs
        return EstimatorSpec(self.mode, *parts, self.training_chief_hooks, self.training_hooks, self.scaffold)


def _picked(values: Any, key: Any, role: str) -> Any:
    """An entry of a dictionary. With no key, the only one, or a value that is no dictionary."""
    if not isinstance(values, Mapping):
        if key is not None:
            raise ValueError(f"the {role} are no dictionary, so they have no {key!r}")
        return values
    if key is None and len(values) != 1:
        raise ValueError(f"a key must say which of the {role} is meant: {list(values)}")
    if key is not None and key not in values:
        raise KeyError(f"the {role} have no {key!r}, only {list(values)}")
    return next(iter(values.values())) if key is None else values[key]


_ROLES = {
    "labels": ("labels", "label", "targets", "target"),
    "predictions": ("predictions", "prediction", "logits", "logit"),
    "weights": ("weights", "weight"),
}


@export(*paths("metric_spec", "MetricSpec"))
class MetricSpec:
    """A metric, with the keys of the predictions, the labels and the feature of weights that it is to read."""

    def __init__(
        self, metric_fn: Callable[..., Any], prediction_key: Any = None, label_key: Any = None, weight_key: Any = None
    ) -> None:
        self.metric_fn, self.prediction_key = metric_fn, prediction_key
        self.label_key, self.weight_key = label_key, weight_key

    def create_metric_ops(self, inputs: Any, labels: Any, predictions: Any) -> Any:
        """The metric's value and update. Arguments go by name where the names say which is which."""
        values = {
            "predictions": _picked(predictions, self.prediction_key, "predictions"),
            "labels": _picked(labels, self.label_key, "labels"),
        }
        if self.weight_key is not None:
            values["weights"] = _picked(inputs, self.weight_key, "features")
        parameters = calling.declared(self.metric_fn)
        names = {role: name for role in values for name in _ROLES[role] if name in parameters}
        if "labels" in names and "predictions" not in names and next(iter(parameters)) == names["labels"]:
            names["predictions"] = list(parameters)[1]
        ordered = [value for role, value in values.items() if role not in names]
        return self.metric_fn(*ordered, **{name: values[role] for role, name in names.items()})


def metric_ops(metrics: Mapping[Any, Any], features: Any, labels: Any, predictions: Any) -> dict[str, Any]:
    """Builds metrics given as specs or as functions, which may be listed under a name and a prediction's key."""
    built = {}
    for key, metric in metrics.items():
        name, prediction_key = key if isinstance(key, tuple) else (key, None)
        if isinstance(metric, MetricSpec):
            pair = metric.create_metric_ops(features, labels, predictions)
        else:  # A bare function gets the predictions first, whatever it calls them.
            label_key = prediction_key if isinstance(labels, Mapping) and prediction_key in labels else None
            pair = metric(_picked(predictions, prediction_key, "predictions"), _picked(labels, label_key, "labels"))
        built[name] = tuple(pair)
    return built
