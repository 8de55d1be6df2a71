"""`tf.estimator.Estimator`."""

import copy
from collections.abc import Iterator
from typing import Any, Self

from stillflow.api import tf_logging
from stillflow.api.arguments import refuse
from stillflow.api.estimator import calling
from stillflow.api.estimator.engine import Engine, InputFn, examples
from stillflow.api.estimator.spec import EstimatorSpec, ModeKeys
from stillflow.api.namespace import export

_OFFERED = "features", "labels", "mode", "params", "config"


@export("estimator.Estimator")
class Estimator(Engine):
    """Trains, evaluates, runs and exports the model that `model_fn` builds, and keeps it in `model_dir`."""

    def __init__(
        self, model_fn: Any, model_dir: Any = None, config: Any = None, params: Any = None, warm_start_from: Any = None
    ) -> None:
        super().__init__(model_fn, model_dir, config, params)
        self._params, parameters = copy.deepcopy(params), calling.declared(model_fn)
        strange = [name for name, one in parameters.items() if name not in _OFFERED and one.default is one.empty]
        if strange or "features" not in parameters:
            raise ValueError(f"model_fn must take features, and may take {_OFFERED[1:]}; it takes {list(parameters)}")
        if warm_start_from is not None:
            from stillflow.api.train.warm_start import as_settings

            self._warm_start_settings = as_settings(warm_start_from)

    @property
    def params(self) -> Any:
        return copy.deepcopy({} if self._params is None else self._params)

    def _params_for(self, mode: str) -> Any:
        return self.params

    def _call_input_fn(self, input_fn: InputFn, mode: str) -> Any:
        return calling.call(input_fn, mode=mode, params=self._params_for(mode), config=self.config)

    def _call_model_fn(self, features: Any, labels: Any, mode: str, config: Any) -> Any:
        if labels is not None and "labels" not in calling.declared(self._model_fn):
            raise ValueError("input_fn gives labels, but model_fn has no parameter named labels")
        params = self._params_for(mode)
        spec = calling.call(self._model_fn, features=features, labels=labels, mode=mode, params=params, config=config)
        if not isinstance(spec := self._as_estimator_spec(spec), EstimatorSpec):
            raise ValueError(f"model_fn must return an EstimatorSpec, not {spec!r}")
        return spec

    def _as_estimator_spec(self, spec: Any) -> Any:
        return spec

    def _evaluation(self, spec: EstimatorSpec) -> tuple[Any, dict[str, Any]]:
        if "loss" in spec.eval_metric_ops:
            raise ValueError("a metric cannot be named loss, since the results have the mean loss already")
        return super()._evaluation(spec)

    def _or_latest(self, checkpoint: Any) -> Any:
        if not (checkpoint := checkpoint or self.latest_checkpoint()):
            tf_logging.warning("Could not find trained model in %s, so its initial values are used.", self.model_dir)
        return checkpoint

    def train(
        self,
        input_fn: InputFn,
        hooks: Any = None,
        steps: int | None = None,
        max_steps: int | None = None,
        saving_listeners: Any = None,
    ) -> Self:
        """Trains for `steps` more steps, up to step `max_steps`, or until the input ends."""
        self._train(input_fn, lambda: hooks, steps, max_steps, saving_listeners or ())
        return self

    def evaluate(
        self,
        input_fn: InputFn,
        steps: int | None = None,
        hooks: Any = None,
        checkpoint_path: Any = None,
        name: str | None = None,
    ) -> dict[str, Any]:
        """The metrics, the mean loss and the global step, over `steps` batches or all of them."""
        return self._evaluate(input_fn, steps, hooks, self._or_latest(checkpoint_path), name)

    def predict(
        self,
        input_fn: InputFn,
        predict_keys: Any = None,
        hooks: Any = None,
        checkpoint_path: Any = None,
        yield_single_examples: bool = True,
    ) -> Iterator[Any]:
        """Yields the predictions for each example, or for each batch, until the input ends."""
        for batch in self._predictions(input_fn, predict_keys, hooks, self._or_latest(checkpoint_path)):
            yield from examples(batch) if yield_single_examples else [batch]

    def export_saved_model(
        self,
        export_dir_base: Any,
        serving_input_receiver_fn: Any,
        assets_extra: Any = None,
        as_text: bool = False,
        checkpoint_path: Any = None,
        experimental_mode: str = ModeKeys.PREDICT,
    ) -> bytes:
        """Writes a SavedModel for serving to a new folder, named after the time, and returns that."""
        refuse(experimental_mode=None if experimental_mode == ModeKeys.PREDICT else experimental_mode)
        return self.export_savedmodel(
            export_dir_base, serving_input_receiver_fn, assets_extra, as_text, checkpoint_path, True
        )

    def export_savedmodel(
        self,
        export_dir_base: Any,
        serving_input_receiver_fn: Any,
        assets_extra: Any = None,
        as_text: bool = False,
        checkpoint_path: Any = None,
        strip_default_attrs: bool = False,
    ) -> bytes:
        """The earlier name of `export_saved_model`."""
        from stillflow.api.estimator.export import write_saved_model

        if not callable(serving_input_receiver_fn):
            raise ValueError(f"serving_input_receiver_fn must be a function, not {serving_input_receiver_fn!r}")
        checkpoint = checkpoint_path or self.latest_checkpoint()
        if not self._warm_start_settings:
            checkpoint = self._trained(checkpoint)
        with self._new_graph(ModeKeys.PREDICT):
            receiver = serving_input_receiver_fn()
            spec = self._spec(receiver.features, None, ModeKeys.PREDICT)
            if not checkpoint:
                self._warm_start()
            options = assets_extra, as_text, strip_default_attrs
            return write_saved_model(export_dir_base, receiver, spec, checkpoint, self._session_config, *options)
