"""The engine behind every estimator. Each call builds a graph, restores it from the model's folder, and runs it."""

import contextlib
import copy
import itertools
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from stillflow.api import framework, nest, summary, tf_logging
from stillflow.api.arguments import counting
from stillflow.api.estimator import calling, results
from stillflow.api.estimator.run_config import RunConfig
from stillflow.api.estimator.spec import EstimatorSpec, ModeKeys, checked_hooks
from stillflow.api.framework import GraphKeys
from stillflow.api.metrics.means import mean
from stillflow.api.summary_file_writer import FileWriterCache
from stillflow.api.train import checkpoint_reader, checkpoint_state, saver_hooks
from stillflow.api.train import hooks as standard
from stillflow.api.train.global_step import create_global_step, get_global_step
from stillflow.api.train.monitored_session import MonitoredSession
from stillflow.api.train.saver import Saver
from stillflow.api.train.session_manager import ChiefSessionCreator
from stillflow.api.train.session_run_hook import SessionRunHook, global_step_read
from stillflow.core import releases
from stillflow.core.errors import OutOfRangeError
from stillflow.core.graph import Graph, get_default_graph
from stillflow.core.tensor import Tensor

InputFn = Callable[..., Any]


class _StartInput(SessionRunHook):
    def __init__(self, initializer: Any) -> None:
        self._initializer = initializer

    def after_create_session(self, session: Any, coord: Any) -> None:
        session.run(self._initializer)


def check_steps(**counts: int | None) -> None:
    """Raises unless at most one of the counts is given, and that is positive."""
    given = {name: count for name, count in counts.items() if count is not None}
    if len(given) > 1:
        raise ValueError(f"give {' or '.join(given)}, not both")
    for name, count in given.items():
        if count <= 0:
            raise ValueError(f"{name} must be positive, not {count}")


def _runs(session: Any, fetches: Any, needed_for: str | None = None) -> Iterator[Any]:
    """The results of each run, until a hook stops them or the input ends."""
    for count in itertools.count():
        if session.should_stop():
            return
        try:
            yield session.run(fetches)
        except OutOfRangeError as error:
            if needed_for and not count:
                raise ValueError(f"the input is empty: it ended before the first batch to {needed_for}") from error
            return


class Engine:
    """What the fronts share. A front says how to call its kind of model function."""

    _config_class: type[RunConfig] = RunConfig
    _untrained_error: type[Exception] = ValueError
    _warm_start_settings: Any = None

    def __init__(self, model_fn: Any, model_dir: Any, config: Any, params: Any) -> None:
        if not callable(model_fn):
            raise ValueError(f"model_fn must be a function, not {model_fn!r}")
        if params is not None and "params" not in calling.declared(model_fn):
            raise ValueError("params were given, but model_fn has no parameter named params")
        if not isinstance(config := self._config_class() if config is None else config, RunConfig):
            raise ValueError(f"config must be a RunConfig, not {config!r}")
        model_dir = None if model_dir is None else os.fsdecode(model_dir)
        if model_dir and config.model_dir and model_dir != config.model_dir:
            raise ValueError(f"model_dir is {model_dir!r} here, but {config.model_dir!r} in the config")
        if not (model_dir := model_dir or config.model_dir):
            tf_logging.warning("Using temporary folder as model directory: %s", model_dir := tempfile.mkdtemp())
        self._model_fn, self._model_dir, self._config = model_fn, model_dir, config.replace(model_dir=model_dir)
        self._session_config = config.session_config or getattr(config, "tf_config", None)
        self._records = results.Records()

    @property
    def model_dir(self) -> str:
        return str(self._model_dir)

    @property
    def config(self) -> Any:
        return copy.copy(self._config)

    @property
    def model_fn(self) -> Callable[..., Any]:
        """The model function with its params filled in."""
        return lambda features, labels, mode, config: self._call_model_fn(features, labels, mode, config)

    def latest_checkpoint(self) -> str | None:
        """The newest checkpoint in the model's folder, or None."""
        return checkpoint_state.latest_checkpoint(self.model_dir)

    def eval_dir(self, name: str | None = None) -> str:
        """The folder with the summaries of the evaluations of this name."""
        return os.path.join(self.model_dir, f"eval_{name}" if name else "eval")

    def get_variable_names(self) -> list[str]:
        """The names in the newest checkpoint."""
        return [name for name, _ in checkpoint_reader.list_variables(self._trained())]

    def get_variable_value(self, name: str) -> Any:
        """A variable's value in the newest checkpoint."""
        return checkpoint_reader.load_variable(self._trained(), name)

    def _trained(self, checkpoint: Any = None) -> str:
        if not (checkpoint := checkpoint or self.latest_checkpoint()):
            raise self._untrained_error(f"Couldn't find trained model at {self.model_dir}.")
        return os.fsdecode(checkpoint)

    def _saved_step(self) -> int:
        latest = self.latest_checkpoint()
        return int(checkpoint_reader.load_variable(latest, GraphKeys.GLOBAL_STEP)) if latest else 0

    def _call_model_fn(self, features: Any, labels: Any, mode: str, config: Any) -> Any:
        raise NotImplementedError

    def _spec(self, features: Any, labels: Any, mode: str) -> EstimatorSpec:
        spec: EstimatorSpec = self._call_model_fn(features, labels, mode, self.config)
        return spec

    def _call_input_fn(self, input_fn: InputFn, mode: str) -> Any:
        return input_fn()

    @contextlib.contextmanager
    def _new_graph(self, mode: str) -> Iterator[Graph]:
        with Graph().as_default() as graph, graph.device(self._config.device_fn):
            graph.seed = self._config.tf_random_seed
            step = create_global_step(graph)
            if mode == ModeKeys.TRAIN and releases.ESTIMATORS_CACHE_THE_STEP:
                with counting(5 if step.is_resource else 11):
                    global_step_read()
            yield graph

    def _inputs(self, input_fn: InputFn, mode: str, strategy: Any = None) -> tuple[Any, Any, list[Any]]:
        """The features, the labels, and the hooks that start them."""
        if not callable(input_fn):
            raise TypeError(f"input_fn must be a function that builds the input, not {input_fn!r}")
        found, hooks = self._call_input_fn(input_fn, mode), []
        for part in nest.flatten(getattr(found, "_variant_tensor", found)):
            if isinstance(part, Tensor) and part.graph is not get_default_graph() and not part.graph.is_eager:
                raise ValueError(
                    f"{part.name!r} belongs to another graph: every call has its own, so build it in input_fn"
                )
        if hasattr(found, "element_spec") and hasattr(found, "batch"):  # Asking so spares others the import of tf.data.
            from stillflow.api.data.iterators import make_initializable_iterator

            with counting(7):
                iterator = (
                    strategy.one_batch_each(found).make_initializable_iterator()
                    if strategy
                    else make_initializable_iterator(found)
                )
                found, hooks = iterator.get_next(), [_StartInput(iterator.initializer)]
        elif strategy:
            raise ValueError("under a strategy with several replicas, input_fn must return a Dataset")
        if found is None:
            raise ValueError("input_fn returned nothing")
        if not isinstance(found, list | tuple):
            return found, None, hooks
        if len(found) != 2:
            raise ValueError(f"input_fn must give features, or features and labels, and not {len(found)} things")
        return found[0], found[1], hooks

    def _session(self, spec: EstimatorSpec, checkpoint: Any, hooks: Sequence[Any]) -> Any:
        """A session that starts from the checkpoint. Without one, from initial or warm values."""
        if not checkpoint:
            self._warm_start()
        where: Any = {"checkpoint_filename_with_path": os.fsdecode(checkpoint) if checkpoint else None}
        if spec.mode == ModeKeys.TRAIN:  # This way the saver takes charge of the older checkpoints.
            where = {"checkpoint_dir": self.model_dir}
        return MonitoredSession(ChiefSessionCreator(spec.scaffold, config=self._session_config, **where), hooks)

    def _warm_start(self) -> None:
        if self._warm_start_settings:
            from stillflow.api.train.warm_start import warm_start

            warm_start(*self._warm_start_settings)

    def _train(
        self,
        input_fn: InputFn,
        hooks: Callable[[], Sequence[Any]],
        steps: int | None,
        max_steps: int | None,
        listeners: Sequence[Any] = (),
    ) -> None:
        """`hooks` is called once the model is built."""
        check_steps(steps=steps, max_steps=max_steps)
        if max_steps is not None and max_steps <= self._saved_step():
            tf_logging.info("Skipping training, since the checkpoint has reached max_steps.")
            return
        strategy = self._config.train_distribute
        with strategy.scope() if strategy else contextlib.nullcontext(), self._new_graph(ModeKeys.TRAIN):
            spec, starters = self._training_spec(input_fn, strategy)
            stop = [standard.StopAtStepHook(steps, max_steps)] if steps or max_steps else []
            given = [*spec.training_chief_hooks, *checked_hooks(hooks()), *stop, *spec.training_hooks]
            # The loss is checked first, so that a step which diverged is never saved.
            ours = [standard.NanTensorHook(spec.loss), *starters, *self._recording_hooks(spec, given, listeners)]
            loss = None
            with self._session(spec, self.latest_checkpoint(), [*ours, *given]) as session:
                for _, loss in _runs(session, [spec.train_op, spec.loss], "train on"):  # noqa: B007
                    pass
        tf_logging.info("Loss for final step: %s.", loss)

    def _training_spec(self, input_fn: InputFn, strategy: Any) -> tuple[EstimatorSpec, list[Any]]:
        """The spec, and the hooks that start its input."""

        def spec_of(features: Any, labels: Any) -> EstimatorSpec:
            return self._spec(features, labels, ModeKeys.TRAIN)._replace(mode=ModeKeys.TRAIN)

        several = strategy if strategy and strategy.num_replicas_in_sync > 1 else None
        features, labels, starters = self._inputs(input_fn, ModeKeys.TRAIN, several)
        if strategy is None:
            return spec_of(features, labels), starters
        from stillflow.api.distribute.models import spec_for_training

        return spec_for_training(strategy, spec_of, features, labels), starters

    def _recording_hooks(self, spec: EstimatorSpec, given: Sequence[Any], listeners: Sequence[Any]) -> list[Any]:
        """The hooks that write checkpoints, summaries and the log."""
        config, folder, graph = self._config, self.model_dir, get_default_graph()
        if all(tensor.op.name != "loss" for tensor in graph.get_collection(GraphKeys.SUMMARIES)):
            summary.scalar("loss", spec.loss)
        graph.add_to_collection(GraphKeys.LOSSES, spec.loss)
        if not (spec.scaffold.saver or graph.get_collection(GraphKeys.SAVERS)):
            kept = config.keep_checkpoint_max, config.keep_checkpoint_every_n_hours
            saver = Saver(None, False, True, *kept, defer_build=True, save_relative_paths=True)
            graph.add_to_collection(GraphKeys.SAVERS, saver)
        hooks: list[Any] = []
        period = config.save_checkpoints_secs, config.save_checkpoints_steps
        if theirs := [hook for hook in given if isinstance(hook, saver_hooks.CheckpointSaverHook)]:
            theirs[0]._listeners += [listener for listener in listeners if listener not in theirs[0]._listeners]
        elif any(period):
            FileWriterCache.get(folder, shows_graph=False)  # The hook records the graph once it is finished.
            hooks.append(saver_hooks.CheckpointSaverHook(folder, *period, scaffold=spec.scaffold, listeners=listeners))
        elif listeners:
            raise ValueError("no checkpoints are saved: set save_checkpoints_steps or save_checkpoints_secs")
        if every := config.save_summary_steps:
            hooks.append(saver_hooks.SummarySaverHook(every, output_dir=folder, scaffold=spec.scaffold))
        if every := config.log_step_count_steps:
            hooks.append(saver_hooks.StepCounterHook(every, output_dir=folder))
            hooks.append(standard.LoggingTensorHook({"loss": spec.loss, "step": get_global_step()}, every))
        return hooks

    def _evaluation(self, spec: EstimatorSpec) -> tuple[Any, dict[str, Any]]:
        """The op that takes in a batch, and the results by their names."""
        if GraphKeys.GLOBAL_STEP in spec.eval_metric_ops:
            raise ValueError("a metric cannot be named global_step, since the results have that already")
        pairs = dict(spec.eval_metric_ops)
        pairs["loss"] = pairs.get("loss") or mean(spec.loss)
        values = {name: value for name, (value, _) in sorted(pairs.items())}
        update = framework.group(*(update for _, update in pairs.values()))
        return update, {**values, GraphKeys.GLOBAL_STEP: get_global_step()}

    def _evaluate(
        self,
        input_fn: InputFn,
        steps: int | None,
        hooks: Any,
        checkpoint: Any,
        name: str | None,
        build: Callable[[Any, Any, str], EstimatorSpec] | None = None,
    ) -> dict[str, Any]:
        check_steps(steps=steps)
        if strategy := self._config.eval_distribute:  # Metrics add up alike, whichever replica sees a batch.
            strategy.take_devices()
            steps = steps and steps * strategy.num_replicas_in_sync
        with self._new_graph(ModeKeys.EVAL):
            features, labels, starters = self._inputs(input_fn, ModeKeys.EVAL)
            spec = (build or self._spec)(features, labels, ModeKeys.EVAL)._replace(mode=ModeKeys.EVAL)
            update, values = self._evaluation(spec)
            final = standard.FinalOpsHook(values)
            hooks = [*starters, *checked_hooks(hooks), *spec.evaluation_hooks, final]
            with self._session(spec, checkpoint, hooks) as session:
                for _ in itertools.islice(_runs(session, update, "evaluate"), None if steps is None else int(steps)):
                    pass
        found: dict[str, Any] = final.final_ops_values
        self._records.add(self.eval_dir(name), found, checkpoint)
        return found

    def _predictions(
        self, input_fn: InputFn, keys: Any, hooks: Any, checkpoint: Any, stops_if_constant: bool = False
    ) -> Iterator[Any]:
        """The predictions for each batch. The graph is not the default one while the caller has its turn."""
        with self._new_graph(ModeKeys.PREDICT) as graph:
            first = len(graph.get_operations())
            features, _, starters = self._inputs(input_fn, ModeKeys.PREDICT)
            varies = any(op.definition.waits or op.definition.effect for op in graph.get_operations()[first:])
            spec = self._spec(features, None, ModeKeys.PREDICT)._replace(mode=ModeKeys.PREDICT)
            wanted = _chosen(spec.predictions, keys)
            session = self._session(spec, checkpoint, [*starters, *checked_hooks(hooks), *spec.prediction_hooks])

        def batches() -> Iterator[Any]:
            with session:
                yield from itertools.islice(_runs(session, wanted), 1 if stops_if_constant and not varies else None)

        return batches()


def _chosen(predictions: Any, keys: Any) -> Any:
    if not keys:
        return predictions
    if not isinstance(predictions, Mapping):
        raise ValueError(f"the predictions are one tensor, so {keys!r} cannot be chosen from them")
    keys = [keys] if isinstance(keys, str) else keys
    if not (chosen := {key: tensor for key, tensor in predictions.items() if key in keys}):
        raise ValueError(f"the predictions have none of {keys!r}, but {list(predictions)}")
    return chosen


def examples(batch: Any) -> Iterator[Any]:
    """The rows of an array, or a dictionary for each row of a dictionary of arrays."""
    named = batch if isinstance(batch, Mapping) else {"predictions": batch}
    sizes = {key: getattr(array, "shape", ())[:1] for key, array in named.items()}
    if () in sizes.values() or len(set(sizes.values())) > 1:
        shapes = {key: getattr(array, "shape", None) for key, array in named.items()}
        raise ValueError(f"each prediction must have a row for each example, but their shapes are {shapes}")
    if named is not batch:
        rows: Iterator[Any] = iter(batch)
        return rows
    return map(dict, map(zip, itertools.repeat(list(batch)), zip(*batch.values(), strict=True)))
