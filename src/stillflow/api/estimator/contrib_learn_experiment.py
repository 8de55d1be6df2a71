"""Experiments, which ran an estimator of either kind before there was `train_and_evaluate`."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from stillflow.api.arguments import refuse
from stillflow.api.estimator import calling
from stillflow.api.estimator.contrib_learn_monitors import ValidationMonitor, as_hooks
from stillflow.api.estimator.contrib_learn_spec import paths
from stillflow.api.estimator.engine import Engine
from stillflow.api.estimator.estimator import Estimator
from stillflow.api.estimator.export import keep_latest
from stillflow.api.namespace import export

_ONE_PASS = "one_pass"
_STEPS_BETWEEN_LOOKS = 100
"""Looking for a new checkpoint costs more than a small model's step."""


@export(*paths("export_strategy", "ExportStrategy"))
class ExportStrategy(NamedTuple):
    """A function of an estimator and a folder, and perhaps of a checkpoint and its results, that exports a model."""

    name: str
    export_fn: Callable[..., Any]
    strip_default_attrs: bool | None = None

    def export(self, estimator: Any, export_path: Any, checkpoint_path: Any = None, eval_result: Any = None) -> Any:
        """Calls the function."""
        offered = {"checkpoint_path": checkpoint_path, "eval_result": eval_result}
        return calling.call(
            self.export_fn, estimator, export_path, **offered, strip_default_attrs=self.strip_default_attrs
        )


@export(
    *paths("utils.saved_model_export_utils", "make_export_strategy"),
    "contrib.learn.utils.saved_model_export_utils.make_export_strategy",
)
def make_export_strategy(
    serving_input_fn: Any,
    default_output_alternative_key: str | None = None,
    assets_extra: Any = None,
    as_text: bool = False,
    exports_to_keep: int | None = 5,
    strip_default_attrs: bool | None = None,
) -> ExportStrategy:
    """Exports SavedModels, and keeps the newest few."""
    options = {"assets_extra": assets_extra, "as_text": as_text, "strip_default_attrs": bool(strip_default_attrs)}
    if default_output_alternative_key is not None:
        options["default_output_alternative_key"] = default_output_alternative_key

    def export_fn(estimator: Any, base: Any, checkpoint_path: Any = None) -> Any:
        folder = estimator.export_savedmodel(base, serving_input_fn, checkpoint_path=checkpoint_path, **options)
        keep_latest(base, exports_to_keep)
        return folder

    return ExportStrategy("Servo", export_fn, strip_default_attrs)


def _listed(strategies: Any) -> list[ExportStrategy]:
    return [strategies] if isinstance(strategies, ExportStrategy) else list(strategies or ())


@export(*paths("experiment", "Experiment"))
class Experiment:
    """An estimator with its inputs. All of it runs in this process, so the delays that wait for others do not apply."""

    def __init__(
        self,
        estimator: Any,
        train_input_fn: Any,
        eval_input_fn: Any,
        eval_metrics: Any = None,
        train_steps: int | None = None,
        eval_steps: int | None = 100,
        train_monitors: Any = None,
        eval_hooks: Any = None,
        local_eval_frequency: int | None = None,
        eval_delay_secs: float = 120,
        continuous_eval_throttle_secs: float = 60,
        min_eval_frequency: int | None = None,
        delay_workers_by_global_step: bool = False,
        export_strategies: Any = None,
        train_steps_per_iteration: int | None = None,
        checkpoint_and_export: bool = False,
        saving_listeners: Any = None,
        check_interval_secs: float = 5,
    ) -> None:
        if not isinstance(estimator, Engine):
            raise ValueError(f"estimator must be an Estimator, not {estimator!r}")
        refuse(checkpoint_and_export=checkpoint_and_export or None)
        if isinstance(estimator, Estimator):
            refuse(eval_metrics=eval_metrics)
        else:
            refuse(saving_listeners=saving_listeners)
        self.estimator: Any = estimator
        self.eval_metrics, self.train_steps, self.eval_steps = eval_metrics, train_steps, eval_steps
        self._train_input_fn, self._listeners = train_input_fn, saving_listeners
        self._monitors = list(train_monitors or ())
        self._evaluation = {"input_fn": eval_input_fn, "hooks": eval_hooks}
        self._evaluation |= {"metrics": eval_metrics} if eval_metrics else {}
        self._frequency, self._local_frequency = min_eval_frequency, local_eval_frequency
        self._stretch = train_steps_per_iteration or (max(train_steps // 10, 1) if train_steps else 1000)
        self._strategies = _listed(export_strategies)

    def extend_train_hooks(self, additional_hooks: Any) -> None:
        self._monitors += additional_hooks

    def reset_export_strategies(self, new_export_strategies: Any = None) -> list[ExportStrategy]:
        """Replaces the strategies, and returns the old ones."""
        old, self._strategies = self._strategies, _listed(new_export_strategies)
        return old

    def _train(self, monitors: list[Any], **steps: Any) -> Any:
        if not isinstance(self.estimator, Estimator):
            return self.estimator.fit(input_fn=self._train_input_fn, monitors=monitors, **steps)
        hooks = as_hooks(monitors, self.estimator)
        return self.estimator.train(self._train_input_fn, hooks, saving_listeners=self._listeners, **steps)

    def _evaluate_and_export(self, steps: int | None) -> tuple[Any, list[Any]]:
        found = self.estimator.evaluate(**self._evaluation, steps=steps, name=_ONE_PASS)
        base, latest = os.path.join(self.estimator.model_dir, "export"), self.estimator.latest_checkpoint()
        return found, [
            one.export(self.estimator, os.path.join(base, one.name), latest, found) for one in self._strategies
        ]

    def train(self, delay_secs: float | None = None) -> Any:
        """Trains up to `train_steps`, and returns the estimator."""
        return self._train(self._monitors, max_steps=self.train_steps)

    def evaluate(self, delay_secs: float | None = None, name: str | None = None) -> Any:
        """The results for the newest checkpoint."""
        return self.estimator.evaluate(**self._evaluation, steps=self.eval_steps, name=name or _ONE_PASS)

    def train_and_evaluate(self) -> tuple[Any, list[Any]]:
        """Trains while evaluating new checkpoints. Returns the last results, and the exports."""
        return self._validated(self._frequency)

    def local_run(self) -> tuple[Any, list[Any]]:
        """`train_and_evaluate`, at `local_eval_frequency`."""
        return self._validated(self._local_frequency or self._frequency)

    def _validated(self, frequency: int | None) -> tuple[Any, list[Any]]:
        every = _STEPS_BETWEEN_LOOKS if frequency is None else frequency
        monitor = ValidationMonitor(**self._evaluation, eval_steps=self.eval_steps, every_n_steps=every, name=_ONE_PASS)
        self._train([*self._monitors, *([monitor] if every else [])], max_steps=self.train_steps)
        return self._evaluate_and_export(self.eval_steps)

    def continuous_train_and_eval(self, continuous_eval_predicate_fn: Any = None) -> tuple[Any, Any]:
        """Trains and evaluates in turn, while the function approves of the last results."""
        outcome: tuple[Any, Any] = None, None
        while self.train_steps is None or self.estimator._saved_step() < self.train_steps:
            latest = self.estimator.latest_checkpoint() if outcome[0] else None
            if continuous_eval_predicate_fn and not calling.call(
                continuous_eval_predicate_fn, outcome[0], checkpoint_path=latest
            ):
                break
            self._train(self._monitors, steps=self._stretch)
            outcome = self._evaluate_and_export(self.eval_steps)
        return outcome

    def test(self) -> Any:
        """Trains, evaluates and exports for one step, to see that all of it runs."""
        self._train(self._monitors, steps=1)
        return self._evaluate_and_export(1)[0]


@export("contrib.learn.learn_runner.run", "contrib.learn.python.learn.learn_runner.run")
def run(
    experiment_fn: Callable[..., Experiment],
    output_dir: Any = None,
    schedule: str | None = None,
    run_config: Any = None,
    hparams: Any = None,
) -> Any:
    """Makes an experiment, from a folder or from a config and hparams, and calls the method named by `schedule`."""
    if (output_dir is None) == (run_config is None) or (output_dir is not None and hparams is not None):
        raise ValueError("give output_dir alone, or else run_config with any hparams")
    experiment = experiment_fn(output_dir) if run_config is None else experiment_fn(run_config, hparams)
    if not isinstance(experiment, Experiment):
        raise TypeError(f"experiment_fn must return an Experiment, not {experiment!r}")
    if not callable(task := getattr(experiment, schedule or "train_and_evaluate", None)):
        raise ValueError(f"an experiment has no schedule {schedule!r}")
    return task()
