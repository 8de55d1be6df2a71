"""`Model`: compiling, training, evaluating and predicting."""

import contextlib
from typing import Any

import numpy as np

from stillflow.api import constants, nest
from stillflow.api.distribute.context import here
from stillflow.api.framework import name_scope
from stillflow.api.function import Function
from stillflow.api.keras import backend, feeding, loops, nodes, optimizers
from stillflow.api.keras.metrics import Metric
from stillflow.api.keras.network import Network
from stillflow.api.keras.objective import Objective, per_output, trainable_as
from stillflow.api.keras.optimizer import Optimizer
from stillflow.api.keras.sources import for_fitting, in_steps, is_stream, is_symbolic, sources
from stillflow.api.keras.steps import Steps
from stillflow.api.keras.weights import current, distinct
from stillflow.api.namespace import export
from stillflow.core import releases
from stillflow.core.apply import convert
from stillflow.core.graph import get_default_graph
from stillflow.core.tensor import Tensor

_OLD_ABOUT_SPEED = "max_q_size", "nb_worker", "pickle_safe"
_COMPILED = {
    "loss",
    "loss_weights",
    "_compile_metrics",
    "_compile_weighted_metrics",
    "_compiled_flags",
    "_given_targets",
}
_NOT_CHECKPOINTED = _COMPILED | {"_target_tensors", "_input_structure", "_row"}


def _one_or_all(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values


def _no_others(method: str, kwargs: dict[str, Any], *allowed: str) -> None:
    if unknown := [name for name in kwargs if name not in allowed]:
        raise TypeError(f"{method} does not take the argument {unknown[0]!r}")


@export("keras.Model", "keras.models.Model")
class Model(Network):
    """A network that can be compiled and trained.

    Generators are read in the calling thread, so `workers`, `use_multiprocessing` and `max_queue_size` change nothing.
    """

    optimizer: Any = None
    history: Any = None
    stop_training = False
    _run_eagerly: bool | None = None
    _compiled_flags: Any = None
    """Whether each layer was trainable when the model was compiled, which is what counts."""
    _trains_as_a_function = False
    """It takes the loop that 2.0 brought, which leaves out the optimizer's clipping."""
    _prepared: Steps | None = None
    _input_structure: Any = None
    _given_targets: Any = None
    _replicas = 1
    """Between how many a strategy shares each batch."""

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        metrics: Any = None,
        loss_weights: Any = None,
        sample_weight_mode: Any = None,
        weighted_metrics: Any = None,
        target_tensors: Any = None,
        distribute: Any = None,
        **kwargs: Any,
    ) -> None:
        """Settles how the model trains. Losses, their weights and metrics may be given for each output."""
        if strategy := distribute or here.strategy:
            strategy.serve_keras()
        _no_others("compile", kwargs, "run_eagerly", "experimental_run_tf_function")
        self.optimizer = optimizers.get(optimizer)
        is_plain = isinstance(self.optimizer, Optimizer) and all(
            option is None for option in (sample_weight_mode, weighted_metrics, target_tensors)
        )
        vars(self).update(
            loss=loss,
            loss_weights=loss_weights,
            sample_weight_mode=sample_weight_mode,
            _compile_metrics=metrics,
            _compile_weighted_metrics=weighted_metrics,
            _given_targets=target_tensors,
            _run_eagerly=kwargs.get("run_eagerly"),
            _trains_as_a_function=is_plain and kwargs.get("experimental_run_tf_function", bool(releases.VERSION_2)),
            _compiled_flags={layer: layer._trainable for layer in self._with_inner_layers()},
            _replicas=strategy.num_replicas_in_sync if strategy and here.context is None else 1,
            _prepared=None,
        )
        if self.outputs is not None:
            try:
                self._objective()
            except Exception:
                vars(self).update(_compiled_flags=None, _prepared=None)
                raise

    @property
    def _is_compiled(self) -> bool:
        return self._compiled_flags is not None

    @property
    def run_eagerly(self) -> bool:
        return self.dynamic or self._is_asked_to_run_eagerly()

    @run_eagerly.setter
    def run_eagerly(self, value: bool) -> None:
        self._run_eagerly = value

    def _is_asked_to_run_eagerly(self) -> bool:
        return bool(self._run_eagerly or (Function.runs_eagerly and get_default_graph().is_eager))

    @property
    def metrics(self) -> list[Any]:
        """Those that it was compiled with, and then those that it or its layers have as attributes."""
        compiled = self._objective().metrics.values() if self._is_compiled and self.outputs is not None else ()
        return distinct([*compiled, *(layer for layer in self._with_inner_layers() if isinstance(layer, Metric))])

    @property
    def metrics_names(self) -> list[str]:
        return self._objective().names if self._is_compiled and self.outputs is not None else ["loss"]

    def reset_metrics(self) -> None:
        """Starts the metrics again."""
        if self._is_compiled and self.outputs is not None:
            self._objective()
            self._steps().read("last", resets=True)

    def _checkpointed(self) -> dict[str, Any]:
        return {name: value for name, value in super()._checkpointed().items() if name not in _NOT_CHECKPOINTED}

    def _set_inputs(self, inputs: Any) -> None:
        """Gives a model that declares no inputs those of these arrays, by calling it."""

        def stand_in(x: Any) -> Any:
            if self.run_eagerly:
                return convert(feeding.cast(x[:32], feeding.part_of(x)[0]))
            return x if type(x) is Tensor else constants.placeholder(*feeding.part_of(x))

        with (get_default_graph() if self.run_eagerly else nodes.symbolic_graph()).as_default():
            inputs = nest.map_structure(stand_in, inputs)
            phase = backend.resolve_phase(None) if not backend.runs_at_once() and self._takes_training() else None
            with current.handing_down(phase):
                outputs = list(map(convert, nest.flatten(self(inputs))))
        flat = nest.flatten(inputs)
        vars(self).update(
            inputs=flat,
            outputs=outputs,
            _input_structure=inputs,
            input_names=sorted(inputs) if isinstance(inputs, dict) else [f"input_{n + 1}" for n in range(len(flat))],
            output_names=[f"output_{n + 1}" for n in range(len(outputs))],
        )

    def _packed(self, inputs: list[Any]) -> Any:
        return nest.pack_sequence_as(self._input_structure if self._topology is None else self._topology.inputs, inputs)

    def _steps(self) -> Steps:
        if self._prepared is None or self._prepared.outputs is not self.outputs:
            self._prepared = Steps(self)
        return self._prepared

    def _objective(self) -> Objective:
        self._assert_compiled()
        if (steps := self._steps()).objective is None:
            vars(self)["_target_tensors"] = per_output(self._given_targets or None, self.output_names, "target_tensors")
            with steps.scope():
                steps.objective = Objective(self)
        return steps.objective

    def _assert_compiled(self) -> None:
        if not self._is_compiled:
            raise RuntimeError("You must compile your model before training or testing it: call model.compile(...)")

    def _make_train_function(self) -> None:
        """Makes the optimizer's weights."""
        self._assert_compiled()
        if hasattr(self.optimizer, "_create_weights") and self.built:
            scope = contextlib.nullcontext() if self.outputs is None else self._steps().scope()
            with scope, trainable_as(self._compiled_flags), name_scope(self.optimizer._name):
                self.optimizer._create_weights(self.trainable_weights)

    def _make_predict_function(self) -> None:
        """Programs call this before threads share the model, which needs no preparing here."""

    _make_test_function = _make_predict_function

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int = 1,
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: Any = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_freq: Any = 1,
        max_queue_size: int = 10,
        workers: int = 1,
        use_multiprocessing: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Trains on arrays, a dataset, a generator or a `Sequence`, and returns the `History`."""
        self._assert_compiled()
        _no_others("fit", kwargs, "nb_epoch")
        is_new_loop = self._trains_as_a_function and get_default_graph().is_eager and not backend.is_standalone()
        steps, held_out = (steps_per_epoch, validation_steps), (validation_data, validation_split)
        both = for_fitting(
            self, (x, y, sample_weight), *held_out, batch_size, steps, shuffle, class_weight, is_new_loop
        )
        span = range(initial_epoch, kwargs.get("nb_epoch", epochs))
        return loops.fit(self, *both, span, validation_freq, callbacks, verbose)

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int = 1,
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        max_queue_size: int = 10,
        workers: int = 1,
        use_multiprocessing: bool = False,
    ) -> Any:
        """The loss, or a list that follows `metrics_names`."""
        self._assert_compiled()
        (source,) = sources(self, "test", (x, y, sample_weight), batch_size, steps)
        return _one_or_all(loops.evaluate(self, source, callbacks, verbose))

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: int = 0,
        steps: int | None = None,
        callbacks: Any = None,
        max_queue_size: int = 10,
        workers: int = 1,
        use_multiprocessing: bool = False,
    ) -> Any:
        """The output for all samples as an array, or a list of those."""
        (source,) = sources(self, "predict", (x, None, None), batch_size, steps)
        return _one_or_all(loops.predict(self, source, callbacks, verbose))

    def _on_batch(self, mode: str, x: Any, y: Any = None, weights: Any = None, class_weight: Any = None) -> Any:
        if is_stream(x) or is_symbolic(x):
            form, arrays = next(sources(self, mode, (x, y, weights), None, 1, class_weight=class_weight)[0].epoch())
        else:
            form, arrays = feeding.ready(feeding.matched(self, mode, x, y, weights, class_weight))
        return self._steps().step(mode, form).run(*arrays)

    def train_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, class_weight: Any = None, reset_metrics: bool = True
    ) -> Any:
        """Takes one step, and gives what `evaluate` would have before it."""
        self._assert_compiled()
        self._on_batch("train", x, y, sample_weight, class_weight=class_weight)
        return _one_or_all(list(self._steps().read("last", reset_metrics).values()))

    def test_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None, reset_metrics: bool = True) -> Any:
        """`evaluate`, for one batch."""
        self._assert_compiled()
        self._on_batch("test", x, y, sample_weight)
        return _one_or_all(list(self._steps().read("last", reset_metrics).values()))

    def predict_on_batch(self, x: Any) -> Any:
        """`predict`, for one batch. In 2.0 it gives tensors."""
        wrap: Any = convert if releases.VERSION_2 and get_default_graph().is_eager else np.array
        return _one_or_all(list(map(wrap, self._on_batch("predict", x))))

    def fit_generator(
        self,
        generator: Any,
        steps_per_epoch: int | None = None,
        epochs: int = 1,
        verbose: int = 1,
        callbacks: Any = None,
        validation_data: Any = None,
        validation_steps: int | None = None,
        validation_freq: Any = 1,
        class_weight: Any = None,
        max_queue_size: int = 10,
        workers: int = 1,
        use_multiprocessing: bool = False,
        shuffle: bool = True,
        initial_epoch: int = 0,
        **kwargs: Any,
    ) -> Any:
        """`fit`, for a generator or a `Sequence`. Keras 1's counts of samples become steps."""
        self._assert_compiled()
        _no_others("fit_generator", kwargs, "nb_epoch", "samples_per_epoch", "nb_val_samples", *_OLD_ABOUT_SPEED)
        generator, steps_per_epoch = in_steps(generator, steps_per_epoch, kwargs.get("samples_per_epoch"))
        if is_stream(validation_data):
            validation_data, validation_steps = in_steps(
                validation_data, validation_steps, kwargs.get("nb_val_samples")
            )
        steps = steps_per_epoch, validation_steps
        both = for_fitting(
            self, (generator, None, None), validation_data, 0.0, None, steps, shuffle, class_weight, False
        )
        span = range(initial_epoch, kwargs.get("nb_epoch", epochs))
        return loops.fit(self, *both, span, validation_freq, callbacks, verbose)

    def evaluate_generator(
        self,
        generator: Any,
        steps: int | None = None,
        callbacks: Any = None,
        max_queue_size: int = 10,
        workers: int = 1,
        use_multiprocessing: bool = False,
        verbose: int = 0,
    ) -> Any:
        """`evaluate`, for a generator or a `Sequence`."""
        return self.evaluate(generator, verbose=verbose, steps=steps, callbacks=callbacks)

    def predict_generator(
        self,
        generator: Any,
        steps: int | None = None,
        callbacks: Any = None,
        max_queue_size: int = 10,
        workers: int = 1,
        use_multiprocessing: bool = False,
        verbose: int = 0,
    ) -> Any:
        """`predict`, for a generator or a `Sequence`."""
        return self.predict(generator, verbose=verbose, steps=steps, callbacks=callbacks)
