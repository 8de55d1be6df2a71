"""`tf.train.Supervisor`, which makes a session and has threads save its checkpoints and summaries."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tensorboard.compat.proto.event_pb2 import SessionLog

from stillflow.api import tf_logging, variables
from stillflow.api.framework import GraphKeys
from stillflow.api.namespace import export
from stillflow.api.session import Session
from stillflow.api.summary import merge_all
from stillflow.api.summary_file_writer import FileWriter
from stillflow.api.train.coordinator import Coordinator, LooperThread
from stillflow.api.train.global_step import get_global_step
from stillflow.api.train.saver import Saver
from stillflow.api.train.saver_hooks import record_graph, record_rate
from stillflow.api.train.scaffold import Scaffold
from stillflow.api.train.session_manager import SessionManager
from stillflow.api.train.session_run_hook import SecondOrStepTimer
from stillflow.core import errors
from stillflow.core.graph import Graph, get_default_graph


@export("train.Supervisor")
class Supervisor:
    """Resumes from `logdir` or initializes the model, and runs the threads around a training loop."""

    USE_DEFAULT = 0

    def __init__(
        self,
        graph: Graph | None = None,
        ready_op: Any = USE_DEFAULT,
        ready_for_local_init_op: Any = USE_DEFAULT,
        is_chief: bool = True,
        init_op: Any = USE_DEFAULT,
        init_feed_dict: Any = None,
        local_init_op: Any = USE_DEFAULT,
        logdir: Any = None,
        summary_op: Any = USE_DEFAULT,
        saver: Any = USE_DEFAULT,
        global_step: Any = USE_DEFAULT,
        save_summaries_secs: float = 120,
        save_model_secs: float = 600,
        recovery_wait_secs: float = 30,
        stop_grace_secs: float = 120,
        checkpoint_basename: str = "model.ckpt",
        session_manager: SessionManager | None = None,
        summary_writer: Any = USE_DEFAULT,
        init_fn: Callable[[Session], Any] | None = None,
        local_init_run_options: Any = None,
    ) -> None:
        self._graph = graph = graph or get_default_graph()
        if graph.is_eager:
            raise RuntimeError("a Supervisor runs a graph, and eager mode has none")

        def part(given: Any, key: str, build: Callable[[], Any]) -> Any:
            if given is not self.USE_DEFAULT:
                return given
            if not graph.get_collection(key) and (built := build()) is not None:
                graph.add_to_collection(key, built)
            return next(iter(graph.get_collection(key)), None)

        with graph.as_default():
            self.ready_op = part(ready_op, GraphKeys.READY_OP, variables.report_uninitialized_variables)
            self.ready_for_local_init_op = part(
                ready_for_local_init_op, GraphKeys.READY_FOR_LOCAL_INIT_OP, lambda: None
            )
            self.init_op = part(init_op, GraphKeys.INIT_OP, variables.global_variables_initializer)
            local_init_op = part(local_init_op, GraphKeys.LOCAL_INIT_OP, Scaffold.default_local_init_op)
            self.saver = part(saver, GraphKeys.SAVERS, lambda: Saver() if variables.global_variables() else None)
            self.summary_op = part(summary_op, GraphKeys.SUMMARY_OP, merge_all)
            self.global_step = part(global_step, GraphKeys.GLOBAL_STEP, get_global_step)
        self.is_chief, self.init_feed_dict, self.coord = is_chief, init_feed_dict, Coordinator()
        self._init_fn, self._stop_grace_secs, self._logdir = init_fn, stop_grace_secs, logdir if is_chief else None
        self.save_summaries_secs = save_summaries_secs if is_chief else None
        self.save_model_secs = save_model_secs if is_chief else None
        self.save_path = os.path.join(logdir, checkpoint_basename) if self._logdir else None
        if summary_writer is self.USE_DEFAULT:
            summary_writer = FileWriter(logdir) if self._logdir else None
        self.summary_writer: Any = summary_writer if is_chief else None
        self.session_manager = session_manager or SessionManager(
            local_init_op,
            self.ready_op,
            self.ready_for_local_init_op,
            graph,
            recovery_wait_secs,
            local_init_run_options,
        )
        graph.finalize()

    def prepare_or_wait_for_session(
        self,
        master: str = "",
        config: Any = None,
        wait_for_checkpoint: bool = False,
        max_wait_secs: float = 7200,
        start_standard_services: bool = True,
    ) -> Session:
        """A session that is ready to run. The chief restores or initializes the model, and others wait for that."""
        self.coord.clear_stop()
        if self.is_chief:
            source = self.saver, self._logdir, None, wait_for_checkpoint, max_wait_secs
            session = self.session_manager.prepare_session(
                master, self.init_op, *source, config, self.init_feed_dict, self._init_fn
            )
            if self._logdir or self.summary_writer:
                record_graph(self._graph, self._logdir, self.saver, self.summary_writer)
        else:
            session = self.session_manager.wait_for_session(master, config, max_wait_secs)
        if start_standard_services:
            self.start_queue_runners(session)
            if self.is_chief:
                self.start_standard_services(session)
        return session

    @contextlib.contextmanager
    def managed_session(
        self,
        master: str = "",
        config: Any = None,
        start_standard_services: bool = True,
        close_summary_writer: bool = True,
    ) -> Iterator[Session]:
        """A ready session. Leaving stops the threads and raises any error but the end of input."""
        session = self.prepare_or_wait_for_session(master, config, start_standard_services=start_standard_services)
        with contextlib.closing(session):
            try:
                yield session
            except Exception as error:
                self.request_stop(error)
            finally:
                self.stop(close_summary_writer=close_summary_writer)

    def start_standard_services(self, sess: Session) -> list[LooperThread] | None:
        """Starts the threads that write summaries and checkpoints, at once and then at their intervals."""
        if not self.is_chief:
            raise RuntimeError("only the chief writes summaries and checkpoints")
        if not self._logdir:
            return None
        threads, counts = [], self.global_step is not None and self.summary_writer
        if counts:
            self.summary_writer.add_session_log(SessionLog(status=SessionLog.START), self._step(sess))
        if self.save_summaries_secs and self.summary_writer and self.summary_op is not None:
            threads.append(self.loop(self.save_summaries_secs, self._summarize, [sess]))
        if self.save_summaries_secs and counts:
            threads.append(self.loop(self.save_summaries_secs, self._count, [sess, SecondOrStepTimer(0)]))
        if self.save_model_secs and self.saver:
            threads.append(self.loop(self.save_model_secs, self._save, [sess]))
        return threads

    def _step(self, sess: Session) -> int | None:
        return None if self.global_step is None else int(sess.run(self.global_step))

    def _summarize(self, sess: Session) -> None:
        self.summary_computed(sess, sess.run(self.summary_op))

    def _count(self, sess: Session, timer: SecondOrStepTimer) -> None:
        seconds, steps = timer.update_last_triggered_step(step := self._step(sess))
        record_rate(self.summary_writer, f"{self.global_step.op.name}/sec", steps / seconds if seconds else 0, step)

    def _save(self, sess: Session) -> None:
        tf_logging.info("Saving a checkpoint as %s.", self.save_path)
        self.saver.save(sess, self.save_path, global_step=(step := self._step(sess)))
        if self.summary_writer and step is not None:
            entry = SessionLog(status=SessionLog.CHECKPOINT, checkpoint_path=self.save_path)
            self.summary_writer.add_session_log(entry, step)

    def start_queue_runners(self, sess: Session, queue_runners: Iterable[Any] | None = None) -> list[threading.Thread]:
        """Starts these runners, or the graph's, under the supervisor's coordinator."""
        runners = self._graph.get_collection(GraphKeys.QUEUE_RUNNERS) if queue_runners is None else queue_runners
        return [t for runner in runners for t in runner.create_threads(sess, coord=self.coord, daemon=True, start=True)]

    def loop(
        self, timer_interval_secs: float | None, target: Any, args: Any = None, kwargs: Any = None
    ) -> LooperThread:
        """Starts a thread that calls a function at intervals, until the supervisor stops."""
        return LooperThread.loop(self.coord, timer_interval_secs, target, args, kwargs)

    def stop(self, threads: Any = None, close_summary_writer: bool = True, ignore_live_threads: bool = False) -> None:
        """Stops the threads, and raises the first error of any. The session stays open."""
        self.coord.request_stop()
        try:
            self.coord.join(threads, self._stop_grace_secs, ignore_live_threads)
        finally:
            if close_summary_writer and self.summary_writer:
                self.summary_writer.add_session_log(SessionLog(status=SessionLog.STOP))
                self.summary_writer.close()

    def request_stop(self, ex: Any = None) -> None:
        """`Coordinator.request_stop`."""
        self.coord.request_stop(ex)

    def should_stop(self) -> bool:
        """`Coordinator.should_stop`."""
        return self.coord.should_stop()

    def stop_on_exception(self) -> contextlib.AbstractContextManager[None]:
        """`Coordinator.stop_on_exception`."""
        return self.coord.stop_on_exception()

    def wait_for_stop(self) -> None:
        """Blocks until a stop is requested."""
        self.coord.wait_for_stop()

    def summary_computed(self, sess: Session, summary: Any, global_step: Any = None) -> None:
        """Writes a summary that the program has run itself, by default at the current global step."""
        if not self.summary_writer:
            raise RuntimeError("this supervisor has no summary writer: give it a logdir")
        self.summary_writer.add_summary(summary, self._step(sess) if global_step is None else global_step)

    PrepareSession, StartQueueRunners, StartStandardServices = (
        prepare_or_wait_for_session,
        start_queue_runners,
        start_standard_services,
    )
    Stop, RequestStop, ShouldStop, StopOnException = stop, request_stop, should_stop, stop_on_exception
    Loop, WaitForStop, SummaryComputed = loop, wait_for_stop, summary_computed


@export("train.basic_train_loop")
def basic_train_loop(
    supervisor: Supervisor, train_step_fn: Callable[..., Any], args: Any = None, kwargs: Any = None, master: str = ""
) -> None:
    """Calls `train_step_fn(session, ...)` until the supervisor stops, and starts again after an AbortedError."""
    while True:
        with contextlib.suppress(errors.AbortedError):
            with supervisor.managed_session(master) as session:
                while not supervisor.should_stop():
                    train_step_fn(session, *args or (), **kwargs or {})
            return
