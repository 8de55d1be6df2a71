"""The callbacks that stop training, change the rate, and keep models and logs."""

import csv
import inspect
import os
from typing import Any

import numpy as np

from stillflow.api import tf_logging
from stillflow.api.arguments import refuse
from stillflow.api.keras import backend
from stillflow.api.keras.callback import Callback, Logs
from stillflow.api.namespace import export
from stillflow.api.unsupported import unsupported

unsupported(
    "fit averages and shows the logs itself; choose with verbose",
    "keras.callbacks.BaseLogger",
    "keras.callbacks.ProgbarLogger",
)
unsupported("send the logs from a LambdaCallback", "keras.callbacks.RemoteMonitor")


class _Watcher(Callback):
    """Follows one entry of the logs. In the mode "auto", only an accuracy is better when larger."""

    monitor_op: Any
    """Whether one value is better than another. Programs' subclasses use it, and replace it."""

    def _watch(self, monitor: str, mode: str, verbose: int) -> None:
        if mode not in ("auto", "min", "max"):
            tf_logging.warning("The mode %r is none of auto, min and max, so auto applies.", mode)
        self.monitor, self.verbose = monitor, verbose
        self._sign = -1 if mode == "max" or (mode != "min" and "acc" in monitor) else 1
        self.monitor_op = np.less if self._sign > 0 else np.greater
        self.best: Any = self._sign * np.inf

    def get_monitor_value(self, logs: Logs) -> Any:
        """The entry, or None with a warning."""
        if (value := (logs or {}).get(self.monitor)) is None:
            tf_logging.warning(
                "%s needs %s, but the logs have %s.", type(self).__name__, self.monitor, list(logs or ())
            )
        return value


@export("keras.callbacks.EarlyStopping")
class EarlyStopping(_Watcher):
    """Ends training once `monitor` has not improved for `patience` epochs."""

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0,
        patience: int = 0,
        verbose: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = False,
    ) -> None:
        self._watch(monitor, mode, verbose)
        self.min_delta = -self._sign * abs(min_delta)
        self.patience, self.baseline, self.restore_best_weights = patience, baseline, restore_best_weights
        self.wait = self.stopped_epoch = 0
        self.best_weights: Any = None

    def on_train_begin(self, logs: Logs = None) -> None:
        self.wait = self.stopped_epoch = 0
        worst = np.inf if self.monitor_op is np.less else -np.inf
        self.best = worst if self.baseline is None else self.baseline

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if (value := self.get_monitor_value(logs)) is None:
            return
        if self.monitor_op(value - self.min_delta, self.best):
            self.best, self.wait = value, 0
            self.best_weights = self.model.get_weights() if self.restore_best_weights else None
            return
        self.wait += 1
        if self.wait >= self.patience:
            self.stopped_epoch, self.model.stop_training = epoch, True
            if self.best_weights is not None:
                if self.verbose:
                    print("Restoring model weights from the end of the best epoch.")
                self.model.set_weights(self.best_weights)

    def on_train_end(self, logs: Logs = None) -> None:
        if self.stopped_epoch and self.verbose:
            print(f"Epoch {self.stopped_epoch + 1:05}: early stopping")


def _rate(model: Any) -> Any:
    if not hasattr(model.optimizer, "lr"):
        raise ValueError(f"changing the rate needs a Keras optimizer, and {model.optimizer!r} has no `lr`")
    return backend.get_value(model.optimizer.lr)


@export("keras.callbacks.ReduceLROnPlateau")
class ReduceLROnPlateau(_Watcher):
    """Multiplies the rate by `factor` once `monitor` has not improved for `patience` epochs."""

    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 0,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0,
        **kwargs: Any,
    ) -> None:
        if factor >= 1:
            raise ValueError(f"the factor must be below 1, but is {factor}")
        self._watch(monitor, mode, verbose)
        self.mode, self.min_delta = mode, kwargs.get("epsilon", min_delta)
        self.monitor_op = self._is_clearly_better
        self.factor, self.patience, self.cooldown, self.min_lr = factor, patience, cooldown, min_lr
        self.on_train_begin()

    def _is_clearly_better(self, value: Any, best: Any) -> Any:
        return self._sign * value < self._sign * best - self.min_delta

    def in_cooldown(self) -> bool:
        return self.cooldown_counter > 0

    def on_train_begin(self, logs: Logs = None) -> None:
        self.best, self.wait, self.cooldown_counter = self._sign * np.inf, 0, 0

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        logs = {} if logs is None else logs
        logs["lr"] = rate = _rate(self.model)
        if (value := self.get_monitor_value(logs)) is None:
            return
        if self.in_cooldown():
            self.cooldown_counter, self.wait = self.cooldown_counter - 1, 0
        if self.monitor_op(value, self.best):
            self.best, self.wait = value, 0
        elif not self.in_cooldown():
            self.wait += 1
            if self.wait >= self.patience and float(rate) > self.min_lr:
                backend.set_value(self.model.optimizer.lr, rate := max(float(rate) * self.factor, self.min_lr))
                if self.verbose:
                    print(f"\nEpoch {epoch + 1:05}: ReduceLROnPlateau reducing learning rate to {rate}.")
                self.cooldown_counter, self.wait = self.cooldown, 0


@export("keras.callbacks.LearningRateScheduler")
class LearningRateScheduler(Callback):
    """Starts each epoch at the rate that `schedule` gives for its number, and for the rate so far if it takes that."""

    def __init__(self, schedule: Any, verbose: int = 0) -> None:
        self.schedule, self.verbose = schedule, verbose

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        arguments = [epoch, float(_rate(self.model))]
        try:
            inspect.signature(self.schedule).bind(*arguments)
        except TypeError:
            arguments.pop()
        rate = backend.get_value(self.schedule(*arguments))
        if not isinstance(rate, float | np.floating):
            raise ValueError(f"the schedule must give a float, not {rate!r}")
        backend.set_value(self.model.optimizer.lr, rate)
        if self.verbose:
            print(f"\nEpoch {epoch + 1:05}: LearningRateScheduler reducing learning rate to {rate}.")

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if logs is not None:
            logs["lr"] = _rate(self.model)


@export("keras.callbacks.ModelCheckpoint")
class ModelCheckpoint(_Watcher):
    """Saves after each epoch, or each `save_freq` samples. `filepath` is formatted with the epoch and the logs."""

    def __init__(
        self,
        filepath: Any,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: Any = "epoch",
        **kwargs: Any,
    ) -> None:
        if save_freq != "epoch" and not isinstance(save_freq, int):
            raise ValueError(f"save_freq must be 'epoch' or a number of samples, not {save_freq!r}")
        refuse(load_weights_on_restart=kwargs.get("load_weights_on_restart") or None)
        self._watch(monitor, "max" if mode == "auto" and monitor.startswith("fmeasure") else mode, verbose)
        self.filepath = os.fspath(filepath)
        self.save_best_only, self.save_weights_only = save_best_only, save_weights_only
        self.save_freq, self.period = save_freq, kwargs.get("period", 1)
        self._epoch = self._samples = self.epochs_since_last_save = 0
        if save_freq != "epoch":
            vars(self)["on_batch_end"] = self._after_batch

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._epoch = epoch

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._epoch = epoch
        self.epochs_since_last_save += 1
        if self.save_freq == "epoch" and self.epochs_since_last_save >= self.period:
            self.epochs_since_last_save = 0
            self._save(logs or {})

    def _after_batch(self, batch: int, logs: dict[str, Any]) -> None:
        self._samples += logs["size"]
        if self._samples >= self.save_freq:
            self._samples = 0
            self._save(logs)

    def _save(self, logs: dict[str, Any]) -> None:
        try:
            path = self.filepath.format(**logs | {"epoch": self._epoch + 1})
        except KeyError as error:
            raise KeyError(f"the path {self.filepath!r} needs {error}, but the logs have {list(logs)}") from None
        news, wanted = f"saving model to {path}", True
        if self.save_best_only:
            if (value := self.get_monitor_value(logs)) is None:
                return
            if wanted := self.monitor_op(value, self.best):
                news, self.best = f"{self.monitor} improved from {self.best:.5f} to {value:.5f}, {news}", value
            else:
                news = f"{self.monitor} did not improve from {self.best:.5f}"
        if self.verbose:
            print(f"\nEpoch {self._epoch + 1:05}: {news}")
        if wanted:
            is_whole = self.model._is_made_of_layers and not self.save_weights_only
            (self.model.save if is_whole else self.model.save_weights)(path)


@export("keras.callbacks.TerminateOnNaN")
class TerminateOnNaN(Callback):
    """Ends training at the first batch whose loss is not finite."""

    def on_batch_end(self, batch: int, logs: Logs = None) -> None:
        if not np.isfinite((logs or {}).get("loss", 0)):
            print(f"Batch {batch}: Invalid loss, terminating training")
            self.model.stop_training = True


@export("keras.callbacks.CSVLogger")
class CSVLogger(Callback):
    """Adds a row to a CSV file after each epoch."""

    def __init__(self, filename: Any, separator: str = ",", append: bool = False) -> None:
        self.filename, self.sep, self.append = filename, separator, append
        self.keys: list[str] | None = None

    def on_train_begin(self, logs: Logs = None) -> None:
        open(self.filename, "a" if self.append else "w").close()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        logs = logs or {}
        self.keys = self.keys or sorted(logs)
        values = [logs.get(key, "NA") for key in self.keys]
        with open(self.filename, "a", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, delimiter=self.sep)
            if not file.tell():
                writer.writerow(["epoch", *self.keys])
            writer.writerow([epoch, *(f"[{', '.join(map(str, x))}]" if np.ndim(x) else str(x) for x in values)])
