"""The ready-made models of `tf.contrib.learn`."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from stillflow.api import tf_logging
from stillflow.api.canned_estimator import contrib_learn_heads as heads
from stillflow.api.canned_estimator.constructors import Arguments, estimator_class, parts_of
from stillflow.api.canned_estimator.model import Model
from stillflow.api.canned_estimator.parts import LEARN
from stillflow.api.estimator.contrib_learn import LearnEstimator
from stillflow.api.estimator.contrib_learn_spec import ModelFnOps, paths
from stillflow.api.estimator.spec import ModeKeys
from stillflow.api.feature_column.contrib_layers_models import infer_real_valued_columns
from stillflow.api.namespace import export

_LINEAR = "weight_column_name optimizer gradient_clip_norm"
_DNN = "optimizer activation_fn dropout gradient_clip_norm"
_COMBINED = (
    "linear_feature_columns linear_optimizer _joint_linear_weights dnn_feature_columns dnn_optimizer dnn_hidden_units "
    "dnn_activation_fn dnn_dropout gradient_clip_norm"
)
_CONFIG = "config feature_engineering_fn"
_EMBEDDINGS = "embedding_lr_multipliers input_layer_min_slice_size"  # The size matters only with parameter servers.
_PARAMETERS = {
    ("Linear", "Classifier"): f"feature_columns model_dir n_classes {_LINEAR} enable_centered_bias _joint_weight "
    f"{_CONFIG} label_keys",
    ("Linear", "Regressor"): f"feature_columns model_dir {_LINEAR} enable_centered_bias label_dimension "
    f"_joint_weights {_CONFIG}",
    ("Linear", "Estimator"): f"feature_columns head model_dir {_LINEAR} _joint_weights {_CONFIG}",
    ("DNN", "Classifier"): f"hidden_units feature_columns model_dir n_classes weight_column_name {_DNN} "
    f"enable_centered_bias {_CONFIG} {_EMBEDDINGS} label_keys",
    ("DNN", "Regressor"): f"hidden_units feature_columns model_dir weight_column_name {_DNN} enable_centered_bias "
    f"{_CONFIG} label_dimension {_EMBEDDINGS}",
    ("DNN", "Estimator"): f"head hidden_units feature_columns model_dir {_DNN} {_CONFIG} {_EMBEDDINGS}",
    ("DNNLinearCombined", "Classifier"): f"model_dir n_classes weight_column_name {_COMBINED} enable_centered_bias "
    f"{_CONFIG} {_EMBEDDINGS} label_keys fix_global_step_increment_bug",
    ("DNNLinearCombined", "Regressor"): f"model_dir weight_column_name {_COMBINED} enable_centered_bias "
    f"label_dimension {_CONFIG} {_EMBEDDINGS} fix_global_step_increment_bug",
    ("DNNLinearCombined", "Estimator"): f"head model_dir {_COMBINED} {_CONFIG} embedding_lr_multipliers "
    "fix_global_step_increment_bug input_layer_partitioner",
}
_MODULES = {"Linear": "linear", "DNN": "dnn", "DNNLinearCombined": "dnn_linear_combined"}


class _Task(LearnEstimator):
    _key: str

    def predict(  # type: ignore[override]
        self,
        x: Any = None,
        input_fn: Any = None,
        batch_size: int | None = None,
        outputs: Any = None,
        as_iterable: bool | None = None,
    ) -> Any:
        """The classes or the scores, or else the predictions named in `outputs`."""
        if outputs:
            return super().predict(x, input_fn, batch_size, outputs, as_iterable)
        return self._predict_key(self._key, x, input_fn, batch_size, as_iterable)


class Classifier(_Task):
    _key = "classes"

    def predict_classes(
        self, x: Any = None, input_fn: Any = None, batch_size: int | None = None, as_iterable: bool | None = None
    ) -> Any:
        """The likeliest class of each example."""
        return self._predict_key(self._key, x, input_fn, batch_size, as_iterable)


class Regressor(_Task):
    _key = "scores"

    def predict_scores(
        self, x: Any = None, input_fn: Any = None, batch_size: int | None = None, as_iterable: bool | None = None
    ) -> Any:
        """The predicted number, or numbers, of each example."""
        return self._predict_key(self._key, x, input_fn, batch_size, as_iterable)


def _values(model: LearnEstimator, pattern: str) -> dict[str, Any]:
    """The variables whose names match, in the order of their layers."""
    names = [name for name in model.get_variable_names() if re.fullmatch(pattern, name)]
    return {
        name: model.get_variable_value(name)
        for name in sorted(names, key=lambda name: ("logits" in name, len(name), name))
    }


def _linear_weights(model: LearnEstimator) -> Any:
    """The weights by their names, or those of the only column."""
    found = _values(model, r"linear/[^/]*/weights?")
    return next(iter(found.values())) if len(found) == 1 else found


def _linear_bias(model: LearnEstimator) -> Any:
    """The bias of the weighted sum."""
    return model.get_variable_value("linear/bias_weight")


def _dnn_weights(model: LearnEstimator) -> list[Any]:
    """The matrix of each layer."""
    return list(_values(model, r"dnn/(hiddenlayer_\d+|logits)/weights").values())


def _dnn_bias(model: LearnEstimator) -> list[Any]:
    """The bias of each layer, and then the centred bias if there is one."""
    layers, centred = (
        _values(model, r"dnn/(hiddenlayer_\d+|logits)/biases"),
        _values(model, rf"(\w+/)*{heads.CENTRED_BIAS}"),
    )
    return [*layers.values(), *centred.values()]


class _LinearWeights:
    weights, bias = _linear_weights, _linear_bias
    weights_, bias_ = property(_linear_weights), property(_linear_bias)


class _DNNWeights:
    weights_, bias_ = property(_dnn_weights), property(_dnn_bias)


class _CombinedWeights:
    linear_weights_, linear_bias_ = property(_linear_weights), property(_linear_bias)
    dnn_weights_, dnn_bias_ = property(_dnn_weights), property(_dnn_bias)


def model_of(body: str, given: Arguments) -> Model:
    """The model function for a constructor's arguments."""
    options = {name: given.get(name) for name in ("weight_column_name", "enable_centered_bias")}
    if options["enable_centered_bias"] and hasattr(given.get("optimizer"), "get_train_step"):
        tf_logging.warning("SDCAOptimizer fits the whole bias itself, so the model gets no centred one.")
        options["enable_centered_bias"] = False
    if "head" in given:
        head = given["head"]
        if options["weight_column_name"] not in (None, head.weight_column_name):
            raise ValueError("weight_column_name is not the head's, and it is the head that weighs the examples")
    elif "n_classes" in given:
        head = heads.multi_class_head(given["n_classes"], label_keys=given.get("label_keys"), **options)
    else:
        head = heads.regression_head(label_dimension=given["label_dimension"], **options)
    counts_each_part = not given.get("fix_global_step_increment_bug", True)
    return Model(
        parts_of(body, LEARN, given),
        head,
        body == "DNNLinearCombined",
        given.get("gradient_clip_norm"),
        counts_each_part,
    )


def _start(body: str, self: LearnEstimator, given: Arguments) -> None:
    def inferring(features: Any, labels: Any, mode: str) -> Any:
        """The first releases needed no columns."""
        return model_of(body, {**given, "feature_columns": infer_real_valued_columns(features)})(features, labels, mode)

    model_fn = inferring if given.get("feature_columns", ()) is None else model_of(body, given)
    LearnEstimator.__init__(self, model_fn, given["model_dir"], given["config"], None, given["feature_engineering_fn"])


for (_body, _task), _parameters in _PARAMETERS.items():
    _bases = (
        {"Linear": _LinearWeights, "DNN": _DNNWeights}.get(_body, _CombinedWeights),
        {"Classifier": Classifier, "Regressor": Regressor}.get(_task, LearnEstimator),
    )
    _defaults = {} if _task == "Estimator" else {"feature_columns": None}
    _paths = paths(f"estimators.{_MODULES[_body]}", _body + _task)
    estimator_class(_body, _task, _bases, _parameters, _defaults, functools.partial(_start, _body), *_paths)


@export(*paths("estimators.logistic_regressor", "LogisticRegressor"))
def LogisticRegressor(
    model_fn: Callable[..., Any],
    thresholds: Sequence[float] | None = None,
    model_dir: Any = None,
    config: Any = None,
    feature_engineering_fn: Any = None,
) -> LearnEstimator:
    """An estimator with the metrics of a binary classifier, for a function that gives probabilities, loss and step."""

    def with_metrics(features: Any, labels: Any, mode: str) -> ModelFnOps:
        scores, loss, train_op = model_fn(features, labels, mode)
        metrics = heads.logistic_metrics(labels, scores, None, thresholds or [0.5]) if mode == ModeKeys.EVAL else None
        return ModelFnOps(mode, scores, loss, train_op, metrics)

    return LearnEstimator(with_metrics, model_dir, config, None, feature_engineering_fn)
