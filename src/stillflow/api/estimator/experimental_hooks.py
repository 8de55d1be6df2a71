"""Hooks that evaluate during training, or stop it by what the evaluations say."""

import operator
import os
import tempfile
from collections.abc import Callable
from typing import Any

from stillflow.api import tf_logging
from stillflow.api.estimator import results
from stillflow.api.namespace import export, named, publish
from stillflow.api.train.saver import Saver
from stillflow.api.train.session_run_hook import SecondOrStepTimer, SessionRunHook, StepHook


def _paths(name: str) -> tuple[str, str]:
    return f"estimator.experimental.{name}", f"contrib.estimator.{name}"


publish(results.read_folder, "contrib.estimator.read_eval_metrics")


class _StopIf(StepHook):
    def __init__(self, is_done: Callable[[], Any], timer: SecondOrStepTimer) -> None:
        self._is_done, self._timer = is_done, timer

    def after_run(self, run_context: Any, run_values: Any) -> None:
        if self._timer.should_trigger_for_step(step := run_values.results):
            self._timer.update_last_triggered_step(step)
            if self._is_done():
                tf_logging.info("Requesting early stopping at global step %d", step)
                run_context.request_stop()


@export(*_paths("make_early_stopping_hook"))
def make_early_stopping_hook(
    estimator: Any, should_stop_fn: Callable[[], Any], run_every_secs: Any = 60, run_every_steps: int | None = None
) -> SessionRunHook:
    """A hook that asks the function, every so many seconds or steps, whether to stop."""
    return _StopIf(should_stop_fn, SecondOrStepTimer(run_every_secs, run_every_steps))


def _history(folder: str, metric: str, min_steps: int) -> dict[int, float]:
    found = results.read_folder(folder)
    if found and not any(metric in metrics for metrics in found.values()):
        raise KeyError(f"the evaluations in {folder} have no metric {metric!r}")
    return {step: metrics[metric] for step, metrics in found.items() if step >= min_steps and metric in metrics}


def _stop_beyond(word: str, is_better: Callable[[Any, Any], bool]) -> None:
    def hook(
        estimator: Any,
        metric_name: str,
        threshold: float,
        eval_dir: str | None = None,
        min_steps: int = 0,
        run_every_secs: float | None = 60,
        run_every_steps: int | None = None,
    ) -> SessionRunHook:
        def is_done() -> bool:
            history = _history(eval_dir or estimator.eval_dir(), metric_name, min_steps)
            return any(is_better(value, threshold) for value in history.values())

        return make_early_stopping_hook(estimator, is_done, run_every_secs, run_every_steps)

    named(hook, f"A hook that stops once a metric has been {word} than a threshold.", *_paths(f"stop_if_{word}_hook"))


def _is_stale(history: dict[int, float], is_better: Callable[[Any, Any], bool], patience: int) -> bool:
    best = next(iter(history), 0)
    for step, value in history.items():
        best = step if is_better(value, history[best]) else best
        if step - best >= patience:
            return True
    return False


_stop_beyond("higher", operator.gt)
_stop_beyond("lower", operator.lt)


@export(*_paths("stop_if_no_increase_hook"))
def stop_if_no_increase_hook(
    estimator: Any,
    metric_name: str,
    max_steps_without_increase: int,
    eval_dir: str | None = None,
    min_steps: int = 0,
    run_every_secs: float | None = 60,
    run_every_steps: int | None = None,
) -> SessionRunHook:
    """A hook that stops once a metric's highest value is so many steps old."""
    source = eval_dir or estimator.eval_dir(), metric_name, min_steps
    timer = SecondOrStepTimer(run_every_secs, run_every_steps)
    return _StopIf(lambda: _is_stale(_history(*source), operator.gt, max_steps_without_increase), timer)


@export(*_paths("stop_if_no_decrease_hook"))
def stop_if_no_decrease_hook(
    estimator: Any,
    metric_name: str,
    max_steps_without_decrease: int,
    eval_dir: str | None = None,
    min_steps: int = 0,
    run_every_secs: float | None = 60,
    run_every_steps: int | None = None,
) -> SessionRunHook:
    """A hook that stops once a metric's lowest value is so many steps old."""
    source = eval_dir or estimator.eval_dir(), metric_name, min_steps
    timer = SecondOrStepTimer(run_every_secs, run_every_steps)
    return _StopIf(lambda: _is_stale(_history(*source), operator.lt, max_steps_without_decrease), timer)


@export(*_paths("InMemoryEvaluatorHook"))
class InMemoryEvaluatorHook(SessionRunHook):
    """Evaluates at the start, every so many steps and at the end, without adding to the model's checkpoints."""

    def __init__(
        self,
        estimator: Any,
        input_fn: Any,
        steps: int | None = None,
        hooks: Any = None,
        name: str | None = None,
        every_n_iter: int = 100,
    ) -> None:
        if every_n_iter is None or every_n_iter <= 0:
            raise ValueError(f"every_n_iter must be positive, not {every_n_iter}")
        self._estimator, self._every = estimator, every_n_iter
        self._arguments = {"input_fn": input_fn, "steps": steps, "hooks": hooks, "name": name}

    def begin(self) -> None:
        self._saver, self._runs = Saver(max_to_keep=None), 0

    def after_create_session(self, session: Any, coord: Any) -> None:
        self.end(session)

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self._runs += 1
        if self._runs % self._every == 0:
            self.end(run_context.session)

    def end(self, session: Any) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = self._saver.save(session, os.path.join(folder, "model"), write_meta_graph=False, write_state=False)
            self._estimator.evaluate(checkpoint_path=path, **self._arguments)
