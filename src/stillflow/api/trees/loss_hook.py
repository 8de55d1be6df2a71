"""Stopping a forest's training once more steps would teach it nothing."""

from typing import Any

from stillflow.api.estimator.contrib_learn_spec import paths
from stillflow.api.framework import get_collection
from stillflow.api.namespace import export
from stillflow.api.train.session_run_hook import SessionRunArgs, SessionRunHook
from stillflow.api.trees.tensor_forest import EXAMPLES_SEEN


def client_paths(name: str) -> list[str]:
    return [f"contrib.tensor_forest.{module}.{name}" for module in ("client.random_forest", "random_forest")]


@export(*paths("estimators.random_forest", "TensorForestLossHook"), *client_paths("TensorForestLossHook"))
class TensorForestLossHook(SessionRunHook):
    """Stops after so many steps in which the loss has not fallen by the threshold's share.

    Trees grow here in leaps, so the default loss is not minus their size but minus the number of distinct examples.
    """

    def __init__(
        self, early_stopping_rounds: int, early_stopping_loss_threshold: float | None = None, loss_op: Any = None
    ) -> None:
        self.early_stopping_rounds, self.loss_op = early_stopping_rounds, loss_op
        self.early_stopping_loss_threshold, self._period = early_stopping_loss_threshold, 1

    def begin(self) -> None:
        seen = get_collection(EXAMPLES_SEEN)
        if self.loss_op is None and not seen:
            raise ValueError("the graph trains no forest, so the hook needs a loss_op")
        self._watched = -sum(seen) if self.loss_op is None else self.loss_op
        self._steps, self._best_step, self._goal = 0, 0, float("inf")

    def before_run(self, run_context: Any) -> SessionRunArgs | None:
        self._steps += 1
        return None if (self._steps - 1) % self._period else SessionRunArgs(self._watched)

    def after_run(self, run_context: Any, run_values: Any) -> None:
        if (loss := run_values.results) is None:
            return
        if loss < self._goal:
            self._goal, self._best_step = loss - abs(loss) * (self.early_stopping_loss_threshold or 0), self._steps
        elif self._steps - self._best_step > self.early_stopping_rounds:
            run_context.request_stop()


@export(
    *paths("estimators.random_forest", "TensorForestLossMonitor"),
    "contrib.learn.python.learn.estimators.random_forest.LossMonitor",
)
class TensorForestLossMonitor(TensorForestLossHook):
    """The hook's first form, which looks at the loss only every so many steps."""

    def __init__(self, early_stopping_rounds: int, every_n_steps: int) -> None:
        super().__init__(early_stopping_rounds)
        self._period = every_n_steps
