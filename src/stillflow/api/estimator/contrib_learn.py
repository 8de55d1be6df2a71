"""`tf.contrib.learn.Estimator`, and its wrapper in the manner of scikit-learn."""

import collections
import functools
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from stillflow.api import nest
from stillflow.api.arguments import refuse
from stillflow.api.constants import placeholder
from stillflow.api.estimator import calling, contrib_learn_monitors
from stillflow.api.estimator.contrib_learn_io import as_input_fn
from stillflow.api.estimator.contrib_learn_spec import ModelFnOps, NotFittedError, metric_ops, paths
from stillflow.api.estimator.engine import Engine, InputFn, examples
from stillflow.api.estimator.run_config import LearnRunConfig
from stillflow.api.estimator.spec import EstimatorSpec, ModeKeys
from stillflow.api.namespace import export
from stillflow.api.train.hooks import FeedFnHook
from stillflow.core import releases
from stillflow.core.spec import Spec
from stillflow.core.tensor import Tensor


def joined(batches: Iterator[Any]) -> Any:
    """The batches as one array, or one dictionary of arrays."""
    if not (parts := list(batches)):
        raise ValueError("the input is empty: it ended before the first batch to predict")
    return parts[0] if len(parts) == 1 else nest.map_structure(lambda *arrays: np.concatenate(arrays), *parts)


class Parameters:
    """scikit-learn's access to the arguments of a constructor, for those that are kept as attributes."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments by their names. With `deep`, also those of estimators among them."""
        names = [name for name in calling.declared(type(self)) if name in vars(self)]
        found = {name: getattr(self, name) for name in names}
        for name in names if deep else ():
            if isinstance(inner := found[name], Parameters):
                found |= {f"{name}__{key}": value for key, value in inner.get_params().items()}
        return found

    def set_params(self, **params: Any) -> Self:
        """Changes arguments, which are named as `get_params` names them."""
        for key, value in params.items():
            if key not in self.get_params():
                raise ValueError(f"{type(self).__name__} has no parameter {key!r}, only {list(self.get_params())}")
            name, _, inner = key.partition("__")
            getattr(self, name).set_params(**{inner: value}) if inner else setattr(self, name, value)
        return self


@export(*paths("estimators.estimator", "Estimator"))
class LearnEstimator(Engine, Parameters):
    """Fits, evaluates and runs the model that `model_fn` builds from features and labels."""

    _config_class, _untrained_error = LearnRunConfig, NotFittedError

    def __init__(
        self,
        model_fn: Any = None,
        model_dir: Any = None,
        config: Any = None,
        params: Any = None,
        feature_engineering_fn: Any = None,
    ) -> None:
        super().__init__(model_fn, model_dir, config, params)
        self.params, self._feature_engineering_fn = params, feature_engineering_fn
        self._labels: tuple[Any, list[Spec]] | None = None
        """The structure and the specs of the last labels. Old model functions use labels even when they predict."""

    def _call_model_fn(self, features: Any, labels: Any, mode: str, config: Any = None) -> Any:
        if self._feature_engineering_fn:
            features, labels = self._feature_engineering_fn(features, labels)
        offered = {"mode": mode, "params": self.params, "config": config or self.config, "model_dir": self.model_dir}
        found = calling.call(self._model_fn, features, labels, **offered)
        if isinstance(found, ModelFnOps | EstimatorSpec):
            return found
        if not (isinstance(found, list | tuple) and len(found) == 3):
            raise ValueError(f"model_fn must return ModelFnOps, or predictions, loss and train_op, and not {found!r}")
        return ModelFnOps(mode, *found)

    def _spec(self, features: Any, labels: Any, mode: str, metrics: Any = None, head: Any = None) -> EstimatorSpec:
        if mode == ModeKeys.PREDICT and self._labels:
            labels = nest.pack_sequence_as(self._labels[0], [placeholder(x.dtype, x.dims) for x in self._labels[1]])
        elif all(isinstance(tensor, Tensor) for tensor in nest.flatten(labels)):
            specs = [Spec(tensor.spec.dtype, tensor.spec.dims) for tensor in nest.flatten(labels)]
            self._labels = nest.map_structure(lambda _: 0, labels), specs
        found = self._call_model_fn(features, labels, mode)
        spec: EstimatorSpec = found.estimator_spec(head) if isinstance(found, ModelFnOps) else found
        pairs = {**found.eval_metric_ops, **metric_ops(metrics or {}, features, labels, found.predictions)}
        return spec._replace(eval_metric_ops=pairs)

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        input_fn: InputFn | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        monitors: Any = None,
        max_steps: int | None = None,
    ) -> Self:
        """Trains for `steps` more steps, up to step `max_steps`, or until a monitor or the input stops it."""
        input_fn = as_input_fn(x, y, input_fn, batch_size, is_training=True)
        if steps != 0:
            self._train(input_fn, lambda: contrib_learn_monitors.as_hooks(monitors, self), steps, max_steps)
        return self

    def partial_fit(
        self,
        x: Any = None,
        y: Any = None,
        input_fn: InputFn | None = None,
        steps: int | None = 1,
        batch_size: int | None = None,
        monitors: Any = None,
    ) -> Self:
        """`fit`, for one step unless told otherwise."""
        return self.fit(x=x, y=y, input_fn=input_fn, steps=steps, batch_size=batch_size, monitors=monitors)

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        input_fn: InputFn | None = None,
        feed_fn: Any = None,
        batch_size: int | None = None,
        steps: int | None = None,
        metrics: Any = None,
        name: str | None = None,
        checkpoint_path: Any = None,
        hooks: Any = None,
        log_progress: bool = True,  # Only the results are logged.
    ) -> dict[str, Any]:
        """The model's metrics and the given ones, the mean loss and the global step."""
        if not isinstance(metrics, Mapping | None):
            raise ValueError(f"metrics must be a dictionary, not {metrics!r}")
        input_fn = as_input_fn(x, y, input_fn, batch_size)
        hooks = [*(hooks or ()), *([FeedFnHook(feed_fn)] if feed_fn else ())]
        checkpoint = self._trained(checkpoint_path)
        return self._evaluate(input_fn, steps, hooks, checkpoint, name, functools.partial(self._spec, metrics=metrics))

    def predict(
        self,
        x: Any = None,
        input_fn: InputFn | None = None,
        batch_size: int | None = None,
        outputs: Any = None,
        as_iterable: bool | None = None,
        iterate_batches: bool = False,
    ) -> Any:
        """The predictions, or those named in `outputs`: example by example, or else all together."""
        batches = self._predict_batches(as_input_fn(x, None, input_fn, batch_size), outputs)
        return batches if iterate_batches and as_iterable is not False else _delivered(batches, as_iterable)

    def predict_proba(
        self, x: Any = None, input_fn: InputFn | None = None, batch_size: int | None = None, as_iterable: Any = None
    ) -> Any:
        """The predictions under the key "probabilities"."""
        return self._predict_key("probabilities", x, input_fn, batch_size, as_iterable)

    def _predict_key(self, key: Any, x: Any, input_fn: Any, batch_size: int | None, as_iterable: bool | None) -> Any:
        batches = self._predict_batches(as_input_fn(x, None, input_fn, batch_size), [key])
        return _delivered((batch[key] for batch in batches), as_iterable)

    def _predict_batches(self, input_fn: InputFn, keys: Any = None) -> Iterator[Any]:
        return self._predictions(input_fn, keys, (), self._trained(), stops_if_constant=True)

    def export_savedmodel(
        self,
        export_dir_base: Any,
        serving_input_fn: Any,
        default_output_alternative_key: str | None = None,
        assets_extra: Any = None,
        as_text: bool = False,
        checkpoint_path: Any = None,
        graph_rewrite_specs: Any = None,
        strip_default_attrs: bool = False,
    ) -> bytes:
        """Writes a SavedModel for serving to a new folder, named after the time, and returns that."""
        from stillflow.api.estimator.export import ServingInputReceiver, write_saved_model

        refuse(graph_rewrite_specs=graph_rewrite_specs)
        checkpoint = self._trained(checkpoint_path)
        with self._new_graph(ModeKeys.PREDICT):
            given = serving_input_fn()
            receiver = given if hasattr(given, "receiver_tensors") else ServingInputReceiver({}, given[2])
            spec = self._spec(given[0], None, ModeKeys.PREDICT, head=default_output_alternative_key)
            options = assets_extra, as_text, strip_default_attrs
            return write_saved_model(export_dir_base, receiver, spec, checkpoint, self._session_config, *options)


def _delivered(batches: Iterator[Any], as_iterable: bool | None) -> Any:
    if releases.PREDICTIONS_ARE_ITERABLE if as_iterable is None else as_iterable:
        return (example for batch in batches for example in examples(batch))
    return joined(batches)


@export(*paths("utils.input_fn_utils", "InputFnOps"), "contrib.learn.utils.input_fn_utils.InputFnOps")
class InputFnOps(collections.namedtuple("InputFnOps", "features labels default_inputs")):
    """The features of an exported model, and the tensors that a server feeds."""


@export(
    *paths("utils.input_fn_utils", "build_parsing_serving_input_fn"),
    "contrib.learn.utils.input_fn_utils.build_parsing_serving_input_fn",
)
def build_parsing_serving_input_fn(feature_spec: Any, default_batch_size: int | None = None) -> Any:
    """For a server that is sent serialized examples."""
    from stillflow.api.estimator.export import build_parsing_serving_input_receiver_fn

    def serving_input_fn() -> InputFnOps:
        features, fed, _ = build_parsing_serving_input_receiver_fn(feature_spec, default_batch_size)()
        return InputFnOps(features, None, fed)

    return serving_input_fn


@export(*paths("estimators.estimator", "SKCompat"))
class SKCompat(Parameters):
    """An estimator that takes arrays and gives arrays."""

    def __init__(self, estimator: LearnEstimator) -> None:
        self._estimator = estimator

    def fit(
        self, x: Any, y: Any, batch_size: Any = 128, steps: Any = None, max_steps: Any = None, monitors: Any = None
    ) -> Self:
        """Trains on shuffled batches."""
        self._estimator.fit(x=x, y=y, steps=steps, batch_size=batch_size, monitors=monitors, max_steps=max_steps)
        return self

    def score(
        self, x: Any, y: Any, batch_size: Any = 128, steps: Any = None, metrics: Any = None, name: str | None = None
    ) -> dict[str, Any]:
        """The results of an evaluation."""
        return self._estimator.evaluate(x=x, y=y, batch_size=batch_size, steps=steps, metrics=metrics, name=name)

    def predict(self, x: Any, batch_size: Any = 128, outputs: Any = None) -> Any:
        """The predictions for all rows, as an array or a dictionary of arrays."""
        return joined(self._estimator._predict_batches(as_input_fn(x, None, None, batch_size), outputs))
