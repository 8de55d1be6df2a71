"""The standard hooks that steer a run, or log it."""

import math
import time
import weakref
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from stillflow.api import tf_logging
from stillflow.api.namespace import export
from stillflow.api.train.lull import Rest
from stillflow.api.train.session_run_hook import (
    SecondOrStepTimer,
    SessionRunArgs,
    SessionRunContext,
    SessionRunHook,
    SessionRunValues,
    StepHook,
    hook_paths,
    tensor_in,
)
from stillflow.core.graph import get_default_graph

_WAIT_SECONDS = 0.05


@export(*hook_paths("StopAtStepHook"))
class StopAtStepHook(StepHook):
    """Stops once the global step has grown by `num_steps`, or has reached `last_step`."""

    def __init__(self, num_steps: int | None = None, last_step: int | None = None) -> None:
        if (num_steps is None) == (last_step is None):
            raise ValueError("give either num_steps or last_step")
        self._num_steps = num_steps
        self._last_step: Any = last_step

    def after_create_session(self, session: Any, coord: Any) -> None:
        if self._last_step is None:
            self._last_step = session.run(self._global_step_tensor) + self._num_steps

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        last = self._last_step
        if run_values.results + 1 >= last and run_context.session.run(self._global_step_tensor) >= last:
            run_context.request_stop()

    def _rest(self) -> Rest:
        return Rest(step=float(self._last_step))


@export(*hook_paths("NanLossDuringTrainingError"), "contrib.learn.NanLossDuringTrainingError")
class NanLossDuringTrainingError(RuntimeError):
    """The loss has become NaN."""

    def __str__(self) -> str:
        return "NaN loss during training."


@export(*hook_paths("NanTensorHook"))
class NanTensorHook(SessionRunHook):
    """Raises, or stops, when the loss is NaN. In its session, diverged weights displace no checkpoint."""

    watching: ClassVar[weakref.WeakKeyDictionary[Any, "NanTensorHook"]] = weakref.WeakKeyDictionary()
    """By the plain session. A monitored session enters its hook here before any other hook runs."""
    finite_losses, has_seen_nan = 0, False

    def __init__(self, loss_tensor: Any, fail_on_nan_loss: bool = True) -> None:
        self._loss_tensor, self._fail_on_nan_loss = loss_tensor, fail_on_nan_loss
        self._request = SessionRunArgs(loss_tensor)

    def after_create_session(self, session: Any, coord: Any) -> None:
        self.has_seen_nan = False

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        return self._request

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        loss = run_values.results
        if np.isfinite(loss).all() if type(loss) is np.ndarray else math.isfinite(loss):
            self.finite_losses += 1
        elif np.isnan(loss).any():
            self.has_seen_nan = True
            (tf_logging.error if self._fail_on_nan_loss else tf_logging.warning)("The loss is NaN, so training stops.")
            if self._fail_on_nan_loss:
                raise NanLossDuringTrainingError
            run_context.request_stop()

    def _rest(self) -> Rest:
        return Rest(watches_loss=True)


@export(*hook_paths("LoggingTensorHook"))
class LoggingTensorHook(SessionRunHook):
    """Logs the values of tensors at the level INFO: every so many runs or seconds, or at the end."""

    def __init__(
        self,
        tensors: Any,
        every_n_iter: int | None = None,
        every_n_secs: float | None = None,
        at_end: bool = False,
        formatter: Callable[[dict[Any, Any]], str] | None = None,
    ) -> None:
        self._only_at_end = at_end and every_n_iter is None and every_n_secs is None
        if every_n_iter is not None and every_n_iter <= 0:
            raise ValueError(f"every_n_iter must be positive, but is {every_n_iter}")
        self._timer = SecondOrStepTimer(every_n_secs, 1 if self._only_at_end else every_n_iter)
        self._tensors = (
            {tag: tensors[tag] for tag in sorted(tensors)} if isinstance(tensors, Mapping) else {x: x for x in tensors}
        )
        self._formatter, self._log_at_end = formatter, at_end

    def begin(self) -> None:
        self._timer.reset()
        self._iter_count = 0
        graph = get_default_graph()
        self._current_tensors = {tag: tensor_in(graph, item) for tag, item in self._tensors.items()}

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        self._should_trigger = not self._only_at_end and self._timer.should_trigger_for_step(self._iter_count)
        return SessionRunArgs(self._current_tensors) if self._should_trigger else None

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._should_trigger:
            self._log_tensors(run_values.results)
        self._iter_count += 1

    def end(self, session: Any) -> None:
        if self._log_at_end:
            self._log_tensors(session.run(self._current_tensors))

    def _rest(self) -> Rest | None:
        if self._only_at_end:
            return Rest()
        rest = None if self._should_trigger else self._timer._rest()
        return (
            Rest(time=rest.time, runs=rest.step - self._iter_count) if rest and rest.step > self._iter_count else None
        )

    def _count_skipped(self, runs: int) -> None:
        self._iter_count += runs

    def _log_tensors(self, tensor_values: dict[Any, Any]) -> None:
        seconds, _ = self._timer.update_last_triggered_step(self._iter_count)
        with np.printoptions(suppress=True):
            if self._formatter:
                tf_logging.info(self._formatter(tensor_values))
            else:
                line = ", ".join(f"{tag} = {value!s}" for tag, value in tensor_values.items())
                tf_logging.info("%s%s", line, "" if seconds is None else f" ({seconds:.3f} sec)")


@export(*hook_paths("FinalOpsHook"))
class FinalOpsHook(SessionRunHook):
    """Runs something as the session ends, and keeps the results in `final_ops_values`."""

    def __init__(self, final_ops: Any, final_ops_feed_dict: Any = None) -> None:
        self._final_ops, self._final_ops_feed_dict = final_ops, final_ops_feed_dict
        self.final_ops_values: Any = None

    def end(self, session: Any) -> None:
        if self._final_ops is not None:
            self.final_ops_values = session.run(self._final_ops, self._final_ops_feed_dict)


@export(*hook_paths("FeedFnHook"))
class FeedFnHook(SessionRunHook):
    """Feeds each run with what a function returns."""

    def __init__(self, feed_fn: Callable[[], Any]) -> None:
        self.feed_fn = feed_fn

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        return SessionRunArgs(None, self.feed_fn())


@export(*hook_paths("GlobalStepWaiterHook"))
class GlobalStepWaiterHook(StepHook):
    """Holds back the first run until others have brought the global step to `wait_until_step`."""

    def __init__(self, wait_until_step: int) -> None:
        self._wait_until_step = wait_until_step

    def begin(self) -> None:
        super().begin()
        self._is_waiting = self._wait_until_step > 0

    def before_run(self, run_context: SessionRunContext) -> None:
        while self._is_waiting and run_context.session.run(self._global_step_tensor) < self._wait_until_step:
            time.sleep(_WAIT_SECONDS)
        self._is_waiting = False
