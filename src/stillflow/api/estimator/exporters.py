"""What `train_and_evaluate` exports after its evaluations."""

import abc
import glob
import os
from collections.abc import Callable
from typing import Any

from stillflow.api.estimator import results
from stillflow.api.estimator.export import keep_latest
from stillflow.api.namespace import export


@export("estimator.Exporter")
class Exporter(abc.ABC):
    """Something to do with each checkpoint that has been evaluated."""

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """The folder for its exports, under `export` in the model's."""

    @abc.abstractmethod
    def export(
        self, estimator: Any, export_path: Any, checkpoint_path: Any, eval_result: Any, is_the_final_export: bool
    ) -> Any:
        """The folder that was written, or None."""


@export("estimator.LatestExporter")
class LatestExporter(Exporter):
    """Exports every time, and keeps the newest few."""

    def __init__(
        self,
        name: str,
        serving_input_receiver_fn: Any,
        assets_extra: Any = None,
        as_text: bool = False,
        exports_to_keep: int | None = 5,
    ) -> None:
        if exports_to_keep is not None and exports_to_keep <= 0:
            raise ValueError(f"exports_to_keep must be positive or None, not {exports_to_keep}")
        self._name, self._keeps = name, exports_to_keep
        self._arguments = serving_input_receiver_fn, assets_extra, as_text

    @property
    def name(self) -> str:
        return self._name

    def _wants(self, estimator: Any, eval_result: Any, is_final: bool) -> bool:
        return True

    def export(
        self, estimator: Any, export_path: Any, checkpoint_path: Any, eval_result: Any, is_the_final_export: bool
    ) -> Any:
        if not self._wants(estimator, eval_result, is_the_final_export):
            return None
        folder = estimator.export_saved_model(export_path, *self._arguments, checkpoint_path)
        keep_latest(export_path, self._keeps)
        return folder


@export("estimator.FinalExporter")
class FinalExporter(LatestExporter):
    """Exports once, when training has reached `max_steps`."""

    def __init__(
        self, name: str, serving_input_receiver_fn: Any, assets_extra: Any = None, as_text: bool = False
    ) -> None:
        super().__init__(name, serving_input_receiver_fn, assets_extra, as_text, None)

    def _wants(self, estimator: Any, eval_result: Any, is_final: bool) -> bool:
        return is_final


def _has_less_loss(best_eval_result: Any, current_eval_result: Any) -> Any:
    return current_eval_result["loss"] < best_eval_result["loss"]


@export("estimator.BestExporter")
class BestExporter(LatestExporter):
    """Exports a model that is better than all before it, including those that earlier runs evaluated."""

    def __init__(
        self,
        name: str = "best_exporter",
        serving_input_receiver_fn: Any = None,
        event_file_pattern: str | None = "eval/*.tfevents.*",
        compare_fn: Callable[..., Any] = _has_less_loss,
        assets_extra: Any = None,
        as_text: bool = False,
        exports_to_keep: int | None = 5,
    ) -> None:
        super().__init__(name, serving_input_receiver_fn, assets_extra, as_text, exports_to_keep)
        if not callable(compare_fn):
            raise ValueError(f"compare_fn must be a function, not {compare_fn!r}")
        self._pattern, self._compare = event_file_pattern, compare_fn
        self._best: dict[str, Any] = {}

    def _improves(self, folder: str, result: Any) -> bool:
        best = self._best.get(folder)
        if is_better := best is None or bool(self._compare(best_eval_result=best, current_eval_result=result)):
            self._best[folder] = result
        return is_better

    def _wants(self, estimator: Any, eval_result: Any, is_final: bool) -> bool:
        if (folder := estimator.model_dir) not in self._best and self._pattern:
            for step, earlier in results.read(glob.glob(os.path.join(glob.escape(folder), self._pattern))).items():
                if step != eval_result.get("global_step"):
                    self._improves(folder, earlier)
        return self._improves(folder, eval_result)
