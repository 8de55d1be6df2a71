"""The loops over batches and epochs. Nothing is read back from a batch unless a callback or the bar needs it."""

import time
from collections.abc import Container
from typing import Any

import numpy as np

from stillflow.api import tf_logging
from stillflow.api.keras import backend
from stillflow.api.keras.callback import CallbackList, History
from stillflow.api.keras.progbar import Progbar
from stillflow.api.keras.sources import Arrays, Source
from stillflow.core import releases
from stillflow.core.graph import get_default_graph


class _Bar(Progbar):
    def __init__(self, source: Source, verbose: Any) -> None:
        unit = (
            "sample"
            if verbose and source.samples and not backend.does(releases.KERAS_TRAINS_IN_ITS_FIRST_FORM)
            else "step"
        )
        super().__init__(source.samples or source.steps, verbose=verbose, unit_name=unit)
        self.reached = 0

    def show(self, logs: dict[str, Any]) -> None:
        self.stateful_metrics = set(logs)
        self.update(self.reached, logs.items())

    def finish(self, logs: dict[str, Any]) -> None:
        if self.verbose:
            self.target = self.reached
            self.show(logs)


def _mean_over(source: Source, mode: str) -> str:
    by_samples = source.samples or (mode == "train" and (source.is_generator or get_default_graph().is_eager))
    return "samples" if by_samples else "steps"


def _epoch(model: Any, mode: str, source: Source, callbacks: CallbackList, bar: _Bar, rounds: int) -> list[Any]:
    """Runs the batches and gives each one's results. `rounds` such epochs are expected, this one included."""
    results: list[Any] = []
    begin, end = callbacks.batch_hooks(mode)
    current, shows, by_samples = None, bar.verbose == 1, bool(source.samples)
    for number, (form, arrays) in enumerate(source.epoch()):
        size = len(arrays[0]) if arrays else 1
        if begin or end:
            logs: dict[str, Any] = {"batch": number, "size": size}
            for hook in begin:
                hook(number, logs)
        if form is not current and form != current:
            steps = model._steps()
            run, engine = steps.step(mode, form)
            if current is None and mode != "predict":
                steps.read("last", resets=True)
            with engine.expecting((source.steps or 0) * rounds if current is None else 0):
                results.append(run(*arrays))
            current = form
        else:
            results.append(run(*arrays))
        bar.reached += size if by_samples else 1
        if end:
            logs |= {"outputs": list(results[-1])} if mode == "predict" else steps.read("last")
            for hook in end:
                hook(number, logs)
        if (begin or end) and mode == "train" and model.stop_training:
            break
        if shows and time.monotonic() >= bar.next_refresh and bar.reached != bar.target:
            bar.show({} if mode == "predict" else steps.read(_mean_over(source, mode)))
    return results


def _parameters(source: Source, verbose: Any, names: list[str], epochs: int = 1) -> dict[str, Any]:
    steps = source.steps if releases.VERSION_2 or not source.samples else None
    sizes = {"batch_size": source.batch_size, "epochs": epochs, "steps": steps, "samples": source.samples or steps}
    return sizes | {"verbose": verbose, "do_validation": False, "metrics": names}


def _single_pass(model: Any, mode: str, source: Source, callbacks: Any, verbose: Any, rounds: int = 1) -> Any:
    if not isinstance(callbacks, CallbackList):
        callbacks = CallbackList(
            callbacks, model, _parameters(source, verbose, model.metrics_names) if callbacks else {}
        )
    callbacks.call(f"on_{mode}_begin", {})
    bar = _Bar(source, verbose)
    if not (results := _epoch(model, mode, source, callbacks, bar, rounds)):
        raise ValueError(f"the data gave no batch to {mode} on")
    logs = {} if mode == "predict" else model._steps().read(_mean_over(source, mode))
    bar.finish(logs)
    callbacks.call(f"on_{mode}_end", {})
    return results if mode == "predict" else logs


def evaluate(model: Any, source: Source, callbacks: Any, verbose: Any) -> list[Any]:
    return list(_single_pass(model, "test", source, callbacks, verbose).values())


def predict(model: Any, source: Source, callbacks: Any, verbose: Any) -> list[Any]:
    batches = _single_pass(model, "predict", source, callbacks, verbose)
    return [np.concatenate(pieces) if np.ndim(pieces[0]) else np.array(pieces) for pieces in zip(*batches, strict=True)]


def _announce(source: Source, validation: Source | None) -> None:
    def amount(of: Source) -> str:
        word = "for" if releases.VERSION_2 and not of.samples else "on"
        return f"{word} {of.samples} samples" if of.samples else f"{word} {of.steps} steps"

    wanted = validation is not None or not backend.does(releases.KERAS_TRAINS_IN_ITS_FIRST_FORM)
    if wanted and not source.is_generator and source.steps:
        print(
            f"Train {amount(source)}" + (f", validate {amount(validation)}" if validation and validation.steps else "")
        )


def fit(
    model: Any, source: Source, validation: Source | None, epochs: range, frequency: Any, callbacks: Any, verbose: Any
) -> History:
    if not isinstance(frequency, Container) and not (isinstance(frequency, int) and frequency > 0):
        raise ValueError(f"validation_freq must be a positive integer or a collection of epochs, not {frequency!r}")
    names = model.metrics_names
    names = names + [f"val_{name}" for name in names if validation is not None]
    parameters = _parameters(source, verbose, names, epochs.stop) | {"do_validation": validation is not None}
    history = History()
    model.history, model.stop_training = history, False
    callbacks = CallbackList([*(callbacks or ()), history], model, parameters)
    if isinstance(validation, Arrays) and (backend.is_standalone() or releases.KERAS_TRAINS_IN_ITS_FIRST_FORM):
        unweighted = [np.ones(validation.samples or 0, "float32") for part in validation.form.weights if part is None]
        for callback in callbacks.callbacks:
            callback.validation_data = [*validation.arrays, *unweighted]
    if verbose:
        _announce(source, validation)
    callbacks.call("on_train_begin", {})
    for epoch in epochs:
        if model.stop_training:
            break
        callbacks.call("on_epoch_begin", epoch, {})
        if verbose and (epochs.stop > 1 or backend.does(releases.KERAS_TRAINS_IN_ITS_FIRST_FORM)):
            print(f"Epoch {epoch + 1}/{epochs.stop}")
        bar, rounds = _Bar(source, verbose), epochs.stop - epoch
        count = len(_epoch(model, "train", source, callbacks, bar, rounds))
        if not count and epoch == epochs.start:
            raise ValueError("the data gave no batch to train on")
        if count < (source.steps or 1) and not model.stop_training:
            tf_logging.warning(
                "The data ran out in epoch %d, so training ends; a dataset may need repeat().", epoch + 1
            )
            model.stop_training = True
        if not count:
            break
        source.steps = source.steps or count
        logs = model._steps().read(_mean_over(source, "train"))
        is_due = epoch + 1 in frequency if isinstance(frequency, Container) else (epoch + 1) % frequency == 0
        if validation is not None and is_due and not model.stop_training:
            validation.shuffle = backend.does(releases.KERAS_SHUFFLES_AFRESH) and not model.stateful
            held_out = validation.like(source) if source.is_generator and isinstance(validation, Arrays) else validation
            scores = _single_pass(model, "test", held_out, callbacks, 0, rounds)
            logs |= {f"val_{name}": value for name, value in scores.items()}
        shown = dict(logs)
        if backend.does(releases.KERAS_TRAINS_IN_ITS_FIRST_FORM):
            bar.finish(shown)
        callbacks.call("on_epoch_end", epoch, logs)
        if not backend.does(releases.KERAS_TRAINS_IN_ITS_FIRST_FORM):
            bar.finish(shown)
    callbacks.call("on_train_end", {})
    return history
