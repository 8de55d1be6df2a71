"""Functions that extend an estimator or its model function."""

import tempfile
from collections.abc import Callable, Mapping
from typing import Any

from stillflow.api.arguments import refuse
from stillflow.api.estimator import calling
from stillflow.api.estimator.estimator import Estimator
from stillflow.api.estimator.export_outputs import PredictOutput
from stillflow.api.estimator.spec import EstimatorSpec, ModeKeys
from stillflow.api.namespace import export
from stillflow.api.sparse.conversion import to_dense
from stillflow.core.sparse_tensor import SparseTensor


def _extended(estimator: Estimator, mode_to_change: str, change: Callable[..., Any]) -> Estimator:
    def model_fn(features: Any, labels: Any, mode: str, config: Any) -> Any:
        spec = estimator.model_fn(features, labels, mode, config)
        return change(spec, features, labels, config) if mode == mode_to_change else spec

    extended = Estimator(model_fn, config=estimator.config, warm_start_from=estimator._warm_start_settings)
    vars(extended)["_call_input_fn"] = estimator._call_input_fn  # Input functions get the params that they got before.
    return extended


@export("estimator.add_metrics", "contrib.estimator.add_metrics")
def add_metrics(estimator: Estimator, metric_fn: Callable[..., Any]) -> Estimator:
    """An estimator with more metrics, from a function of any of features, labels, predictions and config."""
    if strange := calling.declared(metric_fn).keys() - {"features", "labels", "predictions", "config"}:
        raise ValueError(f"metric_fn may take features, labels, predictions and config, but not {sorted(strange)}")

    def add(spec: Any, features: Any, labels: Any, config: Any) -> Any:
        more = calling.call(metric_fn, features=features, labels=labels, predictions=spec.predictions, config=config)
        return EstimatorSpec(**spec._asdict() | {"eval_metric_ops": {**spec.eval_metric_ops, **more}})

    return _extended(estimator, ModeKeys.EVAL, add)


@export("contrib.estimator.forward_features")
def forward_features(estimator: Estimator, keys: Any = None, sparse_default_values: Any = None) -> Estimator:
    """An estimator whose predictions include some of the features, or all of them."""

    def dense(key: str, features: Any) -> Any:
        if key not in features:
            raise ValueError(f"there is no feature {key!r} to forward, only {sorted(features)}")
        if not isinstance(feature := features[key], SparseTensor):
            return feature
        if key not in (sparse_default_values or {}):
            raise ValueError(f"the feature {key!r} is sparse, so sparse_default_values needs an entry for it")
        return to_dense(feature, sparse_default_values[key])

    def add(spec: Any, features: Any, *_: Any) -> Any:
        if not isinstance(spec.predictions, Mapping):
            raise ValueError("features can only be added to predictions that are a dictionary")
        more = {key: dense(key, features) for key in ([keys] if isinstance(keys, str) else keys or features)}
        if taken := more.keys() & spec.predictions.keys():
            raise ValueError(f"the predictions have {sorted(taken)} already")
        outputs = dict(spec.export_outputs or {})
        for name in ("predict", "serving_default"):
            if isinstance(outputs.get(name), PredictOutput):
                outputs[name] = PredictOutput(outputs[name].outputs | more)
        return spec._replace(predictions={**spec.predictions, **more}, export_outputs=outputs)

    return _extended(estimator, ModeKeys.PREDICT, add)


@export("contrib.predictor.from_estimator")
def from_estimator(
    estimator: Estimator, serving_input_receiver_fn: Any, output_key: Any = None, graph: Any = None, config: Any = None
) -> Any:
    """A function that runs the newest checkpoint, as a server would."""
    from stillflow.api.saved_model.predictor import from_saved_model

    with tempfile.TemporaryDirectory() as folder:
        exported = estimator.export_saved_model(folder, serving_input_receiver_fn)
        return from_saved_model(exported, output_key, graph=graph, config=config)


@export("contrib.estimator.replicate_model_fn")
def replicate_model_fn(model_fn: Any, loss_reduction: Any = None, devices: Any = None) -> Any:
    """The model function, as one tower. `loss_reduction` says how to combine the losses of several."""
    refuse(devices=devices if devices and len(devices) > 1 else None)
    return model_fn
