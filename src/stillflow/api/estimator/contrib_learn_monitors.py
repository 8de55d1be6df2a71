"""Monitors, which watched `fit` before there were hooks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stillflow.api import tf_logging
from stillflow.api.estimator import calling
from stillflow.api.framework import GraphKeys, get_collection
from stillflow.api.namespace import export
from stillflow.api.summary_file_writer import FileWriter, FileWriterCache
from stillflow.api.train.global_step import get_global_step
from stillflow.api.train.hooks import NanLossDuringTrainingError
from stillflow.api.train.session_run_hook import SessionRunArgs, SessionRunHook, tensor_in
from stillflow.core.graph import get_default_graph


def _monitor(kind: Any) -> Any:
    return export(*(f"contrib.learn.{home}monitors.{kind.__name__}" for home in ("", "python.learn.")))(kind)


@_monitor
class BaseMonitor:
    """Is told of each step of training. It may ask for tensors before a step, and stop training after it."""

    run_on_all_workers = False
    _estimator: Any = None
    _max_steps: int | None = None
    _current_step: int | None = None
    _current_epoch: int | None = None

    def set_estimator(self, estimator: Any) -> None:
        self._estimator = estimator

    def begin(self, max_steps: int | None = None) -> None:
        """Called once the graph is built."""
        self._max_steps = max_steps

    def end(self, session: Any = None) -> None:
        """Called when training is over."""

    def epoch_begin(self, epoch: int) -> None:
        self._current_epoch = epoch

    def epoch_end(self, epoch: int) -> None:
        self._current_epoch = None

    def step_begin(self, step: int) -> Any:
        """The tensors, or their names, whose values `step_end` is to get."""
        self._current_step = step
        return []

    def step_end(self, step: int, output: Any) -> Any:
        """Whether to stop training."""
        self._current_step = None
        return False

    def post_step(self, step: int, session: Any) -> None:
        """Called after all monitors' `step_end`, when the session may be used."""


@_monitor
class EveryN(BaseMonitor):
    """Acts on the first steps, on every nth after them, and on the last."""

    def __init__(self, every_n_steps: int = 100, first_n_steps: int = 1) -> None:
        self._every_n_steps, self._first_n_steps = every_n_steps, first_n_steps
        self._last_active_step, self._last_successful_step, self._is_active = 0, 0, False

    def every_n_step_begin(self, step: int) -> Any:
        """`step_begin`, for the chosen steps."""
        return []

    def every_n_step_end(self, step: int, outputs: Any) -> Any:
        """`step_end`, for the chosen steps."""
        return False

    def every_n_post_step(self, step: int, session: Any) -> None:
        """`post_step`, for the chosen steps."""

    def step_begin(self, step: int) -> Any:
        super().step_begin(step)
        is_due = step >= self._last_active_step + self._every_n_steps
        self._is_active = is_due or step <= self._first_n_steps or step == self._max_steps
        return self.every_n_step_begin(step) if self._is_active else []

    def step_end(self, step: int, output: Any) -> Any:
        super().step_end(step, output)
        return self._is_active and self.every_n_step_end(step, output)

    def post_step(self, step: int, session: Any) -> None:
        if self._is_active:
            self.every_n_post_step(step, session)
            self._last_active_step = step
        self._last_successful_step = step

    def end(self, session: Any = None) -> None:
        if self._last_successful_step != self._last_active_step:
            self.every_n_post_step(self._last_successful_step, session)


@_monitor
class StopAtStep(BaseMonitor):
    """Stops after some more steps, or at a step."""

    def __init__(self, num_steps: int | None = None, last_step: int | None = None) -> None:
        if (num_steps is None) == (last_step is None):
            raise ValueError("give exactly one of num_steps and last_step")
        self._num_steps: Any = num_steps
        self._last_step = last_step

    def step_end(self, step: int, output: Any) -> bool:
        if self._last_step is None:
            self._last_step = step + self._num_steps - 1
        return step >= self._last_step


@_monitor
class PrintTensor(EveryN):
    """Logs tensors, given in a list or in a dictionary by their captions."""

    def __init__(self, tensor_names: Any, every_n: int = 100, first_n: int = 1) -> None:
        super().__init__(every_n, first_n)
        self._names = tensor_names if isinstance(tensor_names, Mapping) else {name: name for name in tensor_names}

    def every_n_step_begin(self, step: int) -> list[Any]:
        return list(self._names.values())

    def every_n_step_end(self, step: int, outputs: Any) -> None:
        shown = ", ".join(f"{caption} = {outputs[name]!s}" for caption, name in self._names.items())
        tf_logging.info("Step %d: %s", step, shown)


@_monitor
class LoggingTrainable(PrintTensor):
    """Logs the trainable variables, or those of a scope."""

    def __init__(self, scope: str | None = None, every_n: int = 100, first_n: int = 1) -> None:
        super().__init__((), every_n, first_n)
        self._scope = scope

    def begin(self, max_steps: int | None = None) -> None:
        super().begin(max_steps)
        self._names = {v.name: v.name for v in get_collection(GraphKeys.TRAINABLE_VARIABLES, self._scope)}


class _OfOneTensor(EveryN):
    def __init__(self, tensor: Any, every_n: int, first_n: int = 1) -> None:
        super().__init__(every_n, first_n)
        self._tensor = tensor

    def every_n_step_begin(self, step: int) -> list[Any]:
        return [] if self._tensor is None else [self._tensor]


@_monitor
class CaptureVariable(_OfOneTensor):
    """Keeps a tensor's values in `values`, by step."""

    def __init__(self, var_name: str, every_n: int = 100, first_n: int = 1) -> None:
        super().__init__(var_name, every_n, first_n)
        self.values: dict[int, Any] = {}

    def every_n_step_end(self, step: int, outputs: Any) -> None:
        self.values[step] = outputs[self._tensor]


@_monitor
class NanLoss(_OfOneTensor):
    """Raises, or just stops training, when a loss is not a number."""

    def __init__(self, loss_tensor: Any, every_n_steps: int = 100, fail_on_nan_loss: bool = True) -> None:
        super().__init__(loss_tensor, every_n_steps)
        self._fails = fail_on_nan_loss

    def every_n_step_end(self, step: int, outputs: Any) -> bool:
        if (diverged := bool(np.isnan(outputs[self._tensor]))) and self._fails:
            raise NanLossDuringTrainingError
        return diverged


@_monitor
class SummarySaver(_OfOneTensor):
    """Writes a summary, by default to the estimator's folder."""

    def __init__(
        self,
        summary_op: Any,
        save_steps: int = 100,
        output_dir: Any = None,
        summary_writer: Any = None,
        scaffold: Any = None,
    ) -> None:
        super().__init__(summary_op, save_steps)
        self._writer, self._scaffold = summary_writer or (output_dir and FileWriter(output_dir)), scaffold

    def every_n_step_begin(self, step: int) -> list[Any]:
        if self._tensor is None and self._scaffold:
            self._tensor = self._scaffold.summary_op
        return super().every_n_step_begin(step)

    def every_n_step_end(self, step: int, outputs: Any) -> None:
        if self._tensor is not None:
            (self._writer or FileWriterCache.get(self._estimator.model_dir)).add_summary(outputs[self._tensor], step)


@_monitor
class ValidationMonitor(EveryN):
    """Evaluates each new checkpoint, and can stop training when a metric has long ceased to improve."""

    def __init__(
        self,
        x: Any = None,
        y: Any = None,
        input_fn: Any = None,
        batch_size: int | None = None,
        eval_steps: int | None = None,
        every_n_steps: int = 100,
        metrics: Any = None,
        hooks: Any = None,
        early_stopping_rounds: int | None = None,
        early_stopping_metric: str = "loss",
        early_stopping_metric_minimize: bool = True,
        name: str | None = None,
        check_interval_secs: float = 5,  # Looking for a checkpoint is cheap, so it is done whenever a step is due.
    ) -> None:
        super().__init__(every_n_steps, -1)
        if x is None and input_fn is None:
            raise ValueError("give x or input_fn")
        given = {"x": x, "y": y, "input_fn": input_fn, "batch_size": batch_size, "metrics": metrics, "hooks": hooks}
        self._arguments = {key: value for key, value in given.items() if value is not None}
        self.eval_steps, self.name = eval_steps, name
        self.early_stopping_rounds, self.early_stopping_metric = early_stopping_rounds, early_stopping_metric
        self.early_stopping_metric_minimize = early_stopping_metric_minimize
        self.early_stopped: bool = False
        self.best_step: Any = None
        self.best_value: Any = None
        self.best_metrics: Any = None
        self._evaluated = None

    def every_n_step_end(self, step: int, outputs: Any) -> bool:
        if (latest := self._estimator.latest_checkpoint()) in (None, self._evaluated):
            return False
        self._evaluated = latest
        results = self._estimator.evaluate(**self._arguments, steps=self.eval_steps, name=self.name)
        tf_logging.info("Validation (step %d): %s", step, ", ".join(f"{k} = {v!s}" for k, v in results.items()))
        if self.early_stopping_rounds is None:
            return False
        if self.early_stopping_metric not in results:
            raise ValueError(f"there is no metric {self.early_stopping_metric!r}, only {sorted(results)}")
        value, sign = results[self.early_stopping_metric], 1 if self.early_stopping_metric_minimize else -1
        if self.best_value is None or sign * value < sign * self.best_value:
            self.best_step, self.best_value, self.best_metrics = step, value, results
        self.early_stopped = bool(step - self.best_step >= self.early_stopping_rounds)
        if self.early_stopped:
            tf_logging.info("Stopping. Best step: %d with %s.", self.best_step, self.best_value)
        return self.early_stopped


@_monitor
class RunHookAdapterForMonitors(SessionRunHook):
    """One hook that drives some monitors."""

    def __init__(self, monitors: Sequence[BaseMonitor]) -> None:
        self._monitors = monitors

    def begin(self) -> None:
        self._step: Any = None
        self._counter, self._graph = get_global_step(), get_default_graph()
        for monitor in self._monitors:
            monitor.begin(max_steps=None)

    def before_run(self, run_context: Any) -> Any:
        if self._step is None:
            self._step = int(run_context.session.run(self._counter)) + 1
        self._asked = [item for monitor in self._monitors for item in monitor.step_begin(self._step) or ()]
        return SessionRunArgs([tensor_in(self._graph, item) for item in self._asked])

    def after_run(self, run_context: Any, run_values: Any) -> None:
        outputs = dict(zip(self._asked, run_values.results, strict=True))
        for monitor in self._monitors:
            if monitor.step_end(self._step, outputs):
                run_context.request_stop()
        for monitor in self._monitors:
            monitor.post_step(self._step, run_context.session)
        self._step = int(run_context.session.run(self._counter)) + 1

    def end(self, session: Any) -> None:
        for monitor in self._monitors:
            monitor.end(session) if "session" in calling.declared(monitor.end) else monitor.end()


@export(*(f"contrib.learn.{home}monitors.replace_monitors_with_hooks" for home in ("", "python.learn.")))
def as_hooks(monitors_or_hooks: Any, estimator: Any) -> list[Any]:
    """The hooks among these, and one more that drives the monitors."""
    hooks = [one for one in monitors_or_hooks or () if isinstance(one, SessionRunHook)]
    monitors = [one for one in monitors_or_hooks or () if not isinstance(one, SessionRunHook)]
    for monitor in monitors:
        monitor.set_estimator(estimator)
    return [*hooks, RunHookAdapterForMonitors(monitors)] if monitors else hooks
