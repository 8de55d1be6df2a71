"""Training that stops at its checkpoints to evaluate and export them."""

import collections
import os
from collections.abc import Callable
from typing import Any, Self

from stillflow.api.estimator.engine import check_steps
from stillflow.api.estimator.estimator import Estimator
from stillflow.api.estimator.exporters import Exporter
from stillflow.api.estimator.spec import checked_hooks
from stillflow.api.namespace import export
from stillflow.api.train.saver_hooks import CheckpointSaverListener
from stillflow.api.train.session_run_hook import SecondOrStepTimer


def _expect(role: str, value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{role} must be a {kind.__name__}, not {value!r}")
    return value


@export("estimator.TrainSpec")
class TrainSpec(collections.namedtuple("TrainSpec", "input_fn max_steps hooks")):
    """What to train on, and up to which step."""

    def __new__(cls, input_fn: Any, max_steps: int | None = None, hooks: Any = None) -> Self:
        check_steps(max_steps=max_steps)
        return super().__new__(cls, _expect("input_fn", input_fn, Callable), max_steps, checked_hooks(hooks))


_Fields = collections.namedtuple("_Fields", "input_fn steps name hooks exporters start_delay_secs throttle_secs")


@export("estimator.EvalSpec")
class EvalSpec(_Fields):
    """What to evaluate on, at most once in `throttle_secs`, and what to export then."""

    def __new__(
        cls,
        input_fn: Any,
        steps: int | None = 100,
        name: str | None = None,
        hooks: Any = None,
        exporters: Any = None,
        start_delay_secs: float = 120,  # As in TensorFlow, only an evaluator in a process of its own would wait.
        throttle_secs: float = 600,
    ) -> Self:
        check_steps(steps=steps)
        if min(start_delay_secs, throttle_secs) < 0:
            raise ValueError("start_delay_secs and throttle_secs cannot be negative")
        exporters = (exporters,) if isinstance(exporters, Exporter) else tuple(exporters or ())
        names = [_expect("each exporter", exporter, Exporter).name for exporter in exporters]
        if len(set(names)) < len(names) or not all(isinstance(one, str) and one for one in names):
            raise ValueError(f"each exporter needs a name of its own, but they have {names}")
        input_fn, hooks = _expect("input_fn", input_fn, Callable), checked_hooks(hooks)
        return super().__new__(cls, input_fn, steps, name, hooks, exporters, start_delay_secs, throttle_secs)


class _Evaluator(CheckpointSaverListener):
    def __init__(self, estimator: Estimator, spec: EvalSpec, max_steps: int | None) -> None:
        self._estimator, self._spec, self._max_steps = estimator, spec, max_steps
        self._timer, self._saves = SecondOrStepTimer(spec.throttle_secs), 0
        self.outcome: tuple[Any, Any] = None, None

    def after_save(self, session: Any, global_step_value: Any) -> None:
        self._saves += 1  # The first save comes before any training.
        if self._saves > 1 and self._timer.should_trigger_for_step(global_step_value):
            self._evaluate(global_step_value)

    def end(self, session: Any, global_step_value: Any) -> None:
        if global_step_value != self._timer.last_triggered_step():
            self._evaluate(global_step_value)

    def _evaluate(self, step: int) -> None:
        self._timer.update_last_triggered_step(step)
        estimator, spec, checkpoint = self._estimator, self._spec, self._estimator.latest_checkpoint()
        metrics = estimator.evaluate(spec.input_fn, spec.steps, spec.hooks, checkpoint, spec.name)
        is_final = self._max_steps is not None and bool(step >= self._max_steps)
        base = os.path.join(estimator.model_dir, "export")
        exports = [
            x.export(estimator, os.path.join(base, x.name), checkpoint, metrics, is_final) for x in spec.exporters
        ]
        self.outcome = metrics, exports


@export("estimator.train_and_evaluate")
def train_and_evaluate(estimator: Estimator, train_spec: TrainSpec, eval_spec: EvalSpec) -> tuple[Any, Any]:
    """The last evaluation's results and its exports. Both are None if there was nothing left to train."""
    _expect("estimator", estimator, Estimator)
    input_fn, max_steps, hooks = _expect("train_spec", train_spec, TrainSpec)
    evaluator = _Evaluator(estimator, _expect("eval_spec", eval_spec, EvalSpec), max_steps)
    estimator.train(input_fn=input_fn, hooks=hooks, max_steps=max_steps, saving_listeners=[evaluator])
    return evaluator.outcome
