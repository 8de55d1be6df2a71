"""The standard hooks that write checkpoints and summaries."""

import contextlib
import logging
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary

from stillflow.api import tf_logging
from stillflow.api.arguments import as_list
from stillflow.api.framework import GraphKeys, get_collection
from stillflow.api.namespace import export
from stillflow.api.summary_file_writer import FileWriterCache, graph_is_optional
from stillflow.api.train.global_step import get_global_step
from stillflow.api.train.hooks import NanTensorHook
from stillflow.api.train.lull import Rest
from stillflow.api.train.session_run_hook import (
    SecondOrStepTimer,
    SessionRunArgs,
    SessionRunContext,
    SessionRunValues,
    StepHook,
    hook_paths,
)
from stillflow.core.graph import Graph
from stillflow.formats import atomic, files


def record_graph(graph: Graph, folder: Any, saver: Any, writer: Any) -> None:
    """Writes graph.pbtxt, and shows the graph to TensorBoard."""
    from stillflow.api.meta_graph_export import export_meta_graph

    with graph_is_optional():
        message = export_meta_graph(graph=graph, saver_def=saver and saver.saver_def)
        if folder:
            os.makedirs(folder := files.local(folder), exist_ok=True)
            # `str` prints in C, thirty times as fast as `write_graph`, with the attributes in no fixed order.
            atomic.write(os.path.join(folder, "graph.pbtxt"), str(message.graph_def).encode())
        if writer:
            writer.add_graph(message.graph_def)
            writer.add_meta_graph(message)


def record_rate(writer: Any, tag: str, rate: float, step: Any) -> None:
    """Logs a number of steps per second, and writes it as a summary."""
    if writer:
        writer.add_summary(Summary(value=[Summary.Value(tag=tag, simple_value=rate)]), step)
    tf_logging.info("%s: %g", tag, rate)


@export(*hook_paths("CheckpointSaverListener"))
class CheckpointSaverListener:
    """Code that a `CheckpointSaverHook` calls around its saves."""

    def begin(self) -> None:
        """Called while ops can still be added to the graph."""

    def before_save(self, session: Any, global_step_value: Any) -> None:
        """Called before each save."""

    def after_save(self, session: Any, global_step_value: Any) -> bool | None:
        """Called after each save. True stops the training."""
        return None

    def end(self, session: Any, global_step_value: Any) -> None:
        """Called after the last save."""


class _Divergence:
    """Tells weights that have diverged from weights with a NaN or infinity that the loss does not feel."""

    def __init__(self) -> None:
        self._harmless: set[str] = set()
        self._suspects: set[str] = set()
        self._losses_when_found = 0

    def spoilt(self, session: Any) -> set[str]:
        """The names of the weights that are not finite, if the session's loss is watched and may suffer from them."""
        if (watcher := NanTensorHook.watching.get(session)) is None:
            return set()
        # The first loss to be counted may be the one from before the suspects were found.
        if watcher.finite_losses >= self._losses_when_found + 2:
            self._harmless |= self._suspects
        weights = [v for v in session.graph.get_collection(GraphKeys.TRAINABLE_VARIABLES) if v.dtype.is_floating]
        values = zip(weights, session.run(weights), strict=True)
        found = {weight.name for weight, value in values if not np.isfinite(value).all()} - self._harmless
        if found != self._suspects:
            self._suspects, self._losses_when_found = found, watcher.finite_losses
        return found


@contextlib.contextmanager
def _without_deleting(saver: Any) -> Iterator[None]:
    settings = saver.saver_def
    limit, settings.max_to_keep = settings.max_to_keep, settings.max_to_keep and len(saver.last_checkpoints) + 1
    try:
        yield
    finally:
        settings.max_to_keep = limit


@export(*hook_paths("CheckpointSaverHook"))
class CheckpointSaverHook(StepHook):
    """Saves a checkpoint at the start, every so many steps or seconds, and at the end."""

    def __init__(
        self,
        checkpoint_dir: Any,
        save_secs: float | None = None,
        save_steps: int | None = None,
        saver: Any = None,
        checkpoint_basename: str = "model.ckpt",
        scaffold: Any = None,
        listeners: Iterable[CheckpointSaverListener] | None = None,
    ) -> None:
        if saver is not None and scaffold is not None:
            raise ValueError("give saver or scaffold, not both")
        self._checkpoint_dir, self._save_path = checkpoint_dir, os.path.join(checkpoint_dir, checkpoint_basename)
        self._saver, self._scaffold, self._listeners = saver, scaffold, list(listeners or ())
        self._timer = SecondOrStepTimer(save_secs, save_steps)

    def begin(self) -> None:
        self._summary_writer = FileWriterCache.get(self._checkpoint_dir)
        super().begin()
        for listener in self._listeners:
            listener.begin()

    def after_create_session(self, session: Any, coord: Any) -> None:
        self._divergence = _Divergence()
        record_graph(session.graph, self._checkpoint_dir, self._get_saver(), self._summary_writer)
        self._save(session, session.run(self._global_step_tensor), bool(self._divergence.spoilt(session)))

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._timer.should_trigger_for_step(run_values.results + 1):
            step = run_context.session.run(self._global_step_tensor)
            if self._timer.should_trigger_for_step(step) and self._save_if_sound(run_context.session, step):
                run_context.request_stop()

    def end(self, session: Any) -> None:
        step = session.run(self._global_step_tensor)
        if step != self._timer.last_triggered_step():
            self._save_if_sound(session, step, is_last=True)
        for listener in self._listeners:
            listener.end(session, step)

    def _rest(self) -> Rest | None:
        return self._timer._rest()

    def _save_if_sound(self, session: Any, step: Any, is_last: bool = False) -> bool:
        """Doubtful weights wait for the next loss to judge them. If there will be none, they go beside the others."""
        if not (spoilt := self._divergence.spoilt(session)):
            return self._save(session, step)
        saves = is_last and not NanTensorHook.watching[session].has_seen_nan
        outcome = "the earlier checkpoints are all kept" if saves else "it is not saved"
        tf_logging.warning("At step %d, %s is not finite, so %s.", step, min(spoilt), outcome)
        return saves and self._save(session, step, keeps_all=True)

    def _save(self, session: Any, step: Any, keeps_all: bool = False) -> bool:
        """Whether a listener wants the training to stop."""
        self._timer.update_last_triggered_step(step)
        tf_logging.info("Saving the checkpoint of step %d as %s.", step, self._save_path)
        for listener in self._listeners:
            listener.before_save(session, step)
        with _without_deleting(self._get_saver()) if keeps_all else contextlib.nullcontext():
            self._get_saver().save(session, self._save_path, global_step=step)
        entry = SessionLog(status=SessionLog.CHECKPOINT, checkpoint_path=self._save_path)
        self._summary_writer.add_session_log(entry, step)
        return any([listener.after_save(session, step) for listener in self._listeners])  # noqa: C419

    def _get_saver(self) -> Any:
        if self._saver is not None or self._scaffold is not None:
            return self._scaffold.saver if self._saver is None else self._saver
        if len(savers := get_collection(GraphKeys.SAVERS)) != 1:
            raise RuntimeError(f"the graph's collection has {len(savers)} savers, so give the hook the one to use")
        self._saver = savers[0]
        return self._saver


@export(*hook_paths("SummarySaverHook"))
class SummarySaverHook(StepHook):
    """Runs summary ops with the first step and then every so many steps or seconds, and writes what they give."""

    def __init__(
        self,
        save_steps: int | None = None,
        save_secs: float | None = None,
        output_dir: Any = None,
        summary_writer: Any = None,
        scaffold: Any = None,
        summary_op: Any = None,
    ) -> None:
        if (scaffold is None) == (summary_op is None):
            raise ValueError("give either scaffold or summary_op")
        self._summary_op, self._scaffold = summary_op, scaffold
        self._output_dir, self._summary_writer = output_dir, summary_writer
        self._timer = SecondOrStepTimer(save_secs, save_steps)

    def begin(self) -> None:
        if self._summary_writer is None and self._output_dir:
            self._summary_writer = FileWriterCache.get(self._output_dir)
        self._next_step: Any = None
        super().begin()

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        self._is_due = self._next_step is None or self._timer.should_trigger_for_step(self._next_step)
        if not self._is_due:
            return self._step_request
        ops = self._summary_op if self._scaffold is None else self._scaffold.summary_op
        return SessionRunArgs([] if ops is None else as_list(ops))

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if not self._is_due:
            self._next_step = run_values.results + 2
        elif self._summary_writer:
            step = run_context.session.run(self._global_step_tensor)
            if self._next_step is None:
                self._summary_writer.add_session_log(SessionLog(status=SessionLog.START), step)
            self._timer.update_last_triggered_step(step)
            for summary in run_values.results:
                self._summary_writer.add_summary(summary, step)
            self._next_step = step + 1

    def _rest(self) -> Rest | None:
        return None if self._is_due or self._timer.should_trigger_for_step(self._next_step) else self._timer._rest()

    def end(self, session: Any = None) -> None:
        if self._summary_writer:
            self._summary_writer.flush()


@export(*hook_paths("StepCounterHook"))
class StepCounterHook(StepHook):
    """Logs the steps per second, and writes them as a summary."""

    def __init__(
        self,
        every_n_steps: int | None = 100,
        every_n_secs: float | None = None,
        output_dir: Any = None,
        summary_writer: Any = None,
    ) -> None:
        self._timer = SecondOrStepTimer(every_n_secs, every_n_steps)
        self._output_dir, self._summary_writer = output_dir, summary_writer
        self._last_global_step: Any = None

    def begin(self) -> None:
        if self._summary_writer is None and self._output_dir:
            self._summary_writer = FileWriterCache.get(self._output_dir)
        super().begin()
        self._summary_tag = f"{get_global_step().op.name}/sec"

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        before = int(run_values.results)
        if self._timer.should_trigger_for_step(before + 1):
            step = int(run_context.session.run(self._global_step_tensor))
            if self._timer.should_trigger_for_step(step):
                seconds, steps = self._timer.update_last_triggered_step(step)
                if seconds:
                    record_rate(self._summary_writer, self._summary_tag, steps / seconds, step)
        if before == self._last_global_step:
            hint = "The global step stayed at %s during a run. Was it passed to the optimizer's minimize?"
            tf_logging.log_first_n(logging.WARNING, hint, 5, before)
        self._last_global_step = before

    def _rest(self) -> Rest | None:
        return self._timer._rest()
