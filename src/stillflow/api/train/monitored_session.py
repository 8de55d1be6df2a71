"""Sessions that initialize or restore their model, start its queue runners, and call hooks around each run."""

import inspect
import time
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Self

from tensorboard.compat.proto.config_pb2 import RunMetadata, RunOptions

from stillflow.api import tf_logging
from stillflow.api.namespace import export
from stillflow.api.train.coordinator import Coordinator
from stillflow.api.train.hooks import NanTensorHook
from stillflow.api.train.lull import Lull, can_rest
from stillflow.api.train.queue_runner import start_queue_runners
from stillflow.api.train.saver_hooks import CheckpointSaverHook, StepCounterHook, SummarySaverHook
from stillflow.api.train.scaffold import Scaffold
from stillflow.api.train.session_manager import ChiefSessionCreator, SessionCreator, WorkerSessionCreator
from stillflow.api.train.session_run_hook import SessionRunContext, SessionRunHook, SessionRunValues
from stillflow.core import errors
from stillflow.core.graph import get_default_graph

_PREEMPTIONS = errors.AbortedError, errors.UnavailableError
_END_OF_INPUT = errors.OutOfRangeError, StopIteration
_DEFAULT: Any = object()


class _Layer:
    """Programs reach the plain session through a chain of `_sess`, whose length they know."""

    def __init__(self, inner: Any) -> None:
        self._sess = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sess, name)


def _takes_part_in_runs(hook: Any) -> bool:
    methods = (getattr(method, "__func__", None) for method in (hook.before_run, hook.after_run))
    return tuple(methods) != (SessionRunHook.before_run, SessionRunHook.after_run)


def _joined_feeds(feeds: Any, more: Any) -> Any:
    if feeds and (shared := [key for key in more if key in feeds]):
        raise RuntimeError(f"a hook feeds {shared[0]!r}, which another hook or the program feeds too")
    return {**feeds, **more} if feeds else more


def _joined_options(options: Any, more: Any) -> Any:
    joined = RunOptions()
    for part in filter(None, (options, more)):
        largest = {name: max(getattr(part, name), getattr(joined, name)) for name in ("trace_level", "timeout_in_ms")}
        joined.MergeFrom(part)
        joined.MergeFrom(RunOptions(**largest))
    return joined


@export("train.MonitoredSession")
class MonitoredSession:
    """A session with hooks. As a context manager it ends quietly when the input does."""

    _recovers_from: tuple[type[Exception], ...] = _PREEMPTIONS
    _layers = 3

    class StepContext:
        """What `run_step_fn` gives its function: the plain `session`, and `run_with_hooks`."""

        def __init__(self, session: Any, run_with_hooks_fn: Callable[..., Any]) -> None:
            self.session, self.run_with_hooks = session, run_with_hooks_fn

        def request_stop(self) -> NoReturn:
            """Leaves the monitored session's `with` block."""
            raise StopIteration("the step function asked to stop")

    def __init__(
        self,
        session_creator: SessionCreator | None = None,
        hooks: Iterable[SessionRunHook] | None = None,
        stop_grace_period_secs: float = 120,
    ) -> None:
        self._graph = get_default_graph()
        if self._graph.is_eager:
            raise RuntimeError("a monitored session runs a graph, and eager mode has none")
        self._was_finalized = self._graph.finalized
        self._creator, self._grace = session_creator or ChiefSessionCreator(), stop_grace_period_secs
        self._hooks = list(hooks or ())
        self._no_options, self._no_metadata = RunOptions(), RunMetadata()
        for hook in self._hooks:
            hook.begin()
        self._callers: list[Any] = list(filter(_takes_part_in_runs, self._hooks))
        self._can_rest = bool(self._callers) and all(map(can_rest, self._callers))
        self._lull: Lull | None = None
        self._open()

    def _open(self) -> None:
        self._end_lull()
        self._session: Any = self._creator.create_session()
        self._coord, self._is_stopping = Coordinator(clean_stop_exception_types=()), False
        for hook in self._hooks:
            if isinstance(hook, NanTensorHook):
                NanTensorHook.watching[self._session] = hook
        try:
            start_queue_runners(self._session, self._coord)
            for hook in self._hooks:
                hook.after_create_session(self._session, self._coord)
        except BaseException:
            self._shut()
            raise

    def _shut(self) -> None:
        session, self._session, self._is_stopping = self._session, None, True
        self._coord.request_stop()
        try:
            self._coord.join(stop_grace_period_secs=self._grace, ignore_live_threads=True)
        finally:
            session.close()

    @property
    def graph(self) -> Any:
        """The session's graph, until it is closed."""
        return self._session and self._session.graph

    def _tf_sess(self) -> Any:
        return self._session

    @property
    def _sess(self) -> Any:
        wrapped = self._session
        for _ in range(self._layers if wrapped else 0):
            wrapped = _Layer(wrapped)
        return wrapped

    def should_stop(self) -> bool:
        """Whether a hook or a thread has asked to stop. Raises the error of a queue runner that has failed."""
        if self._session is not None and self._coord.should_stop():
            self._coord.raise_requested_exception()
            return True
        return self._is_stopping

    def run(self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None) -> Any:
        """`Session.run`, together with what the hooks ask for."""
        while True:
            try:
                return self._run_with_hooks(fetches, feed_dict, options, run_metadata)
            except self._recovers_from as error:
                self._recover(error)

    def _recover(self, error: Exception) -> None:
        tf_logging.warning("The session starts again after %s: %s", type(error).__name__, error)
        self._shut()
        with self._graph.as_default():
            self._open()

    def _run_with_hooks(
        self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None
    ) -> Any:
        if self._is_stopping:
            raise RuntimeError("this session is closed or has been asked to stop: check should_stop() before a run")
        if (lull := self._lull) and time.time() < lull.deadline:
            context, given, added, places = None, feed_dict, lull.fetches, lull.places
        else:
            lull, given, context = None, feed_dict, SessionRunContext((fetches, feed_dict), self._session)
            added, places, feed_dict, options = self._ask_hooks(context, feed_dict, options)
        # A flat list is the quickest thing for a session to recognize.
        is_list = type(fetches) is list
        try:
            results = self._session.run(
                fetches + added if is_list else [fetches, *added], feed_dict, options, run_metadata
            )
        except Exception:
            self._coord.raise_requested_exception()  # A queue runner's failure is the cause of its queue's end.
            raise
        if not (lull and lull.goes_on(results)):
            self._end_lull()
            context = context or SessionRunContext((fetches, given), self._session)
            options, run_metadata = options or self._no_options, run_metadata or self._no_metadata
            for hook, place in zip(self._callers, places, strict=True):
                hook.after_run(context, SessionRunValues(place and results[place], options, run_metadata))
            self._is_stopping = self._is_stopping or context.stop_requested
            if self._can_rest and all(rests := [hook._rest() for hook in self._callers]):
                self._lull = Lull(rests, added, places)
        return results[: len(fetches)] if is_list else results[0]

    def _ask_hooks(self, context: SessionRunContext, feed_dict: Any, options: Any) -> tuple[list[Any], Any, Any, Any]:
        """Their fetches, the place of each one's from the end, and the feeds and options with theirs added."""
        self._end_lull()
        added: list[Any] = []
        places: list[int | None] = []
        for hook in self._callers:
            wanted, feeds, more_options = hook.before_run(context) or (None, None, None)
            if wanted is not None and not (added and wanted is added[0]):
                added.insert(0, wanted)
            places.append(None if wanted is None else -len(added))
            if feeds:
                feed_dict = _joined_feeds(feed_dict, feeds)
            if more_options:
                options = _joined_options(options, more_options)
        return added, places, feed_dict, options

    def _end_lull(self) -> None:
        if self._lull:
            for hook in self._callers:
                if hasattr(hook, "_count_skipped"):
                    hook._count_skipped(self._lull.skipped)
            self._lull = None

    def run_step_fn(self, step_fn: Callable[[Any], Any]) -> Any:
        """Calls a function of `step_context`, which can run things with the hooks or without."""
        if list(inspect.signature(step_fn).parameters) != ["step_context"]:
            raise ValueError("step_fn must take one argument, named step_context")
        while True:
            try:
                return step_fn(self.StepContext(self._session, self._run_with_hooks))
            except self._recovers_from as error:
                self._recover(error)

    def close(self) -> None:
        """Ends the hooks, stops the threads and closes the session."""
        self._close(ends_hooks=True)

    def _close(self, ends_hooks: bool) -> None:
        if self._session is None:
            raise RuntimeError("this session is closed already")
        try:
            for hook in self._hooks if ends_hooks else ():
                hook.end(self._session)
        finally:
            self._graph.finalized = self._was_finalized
            self._shut()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> bool:
        self._close(ends_hooks := kind is None or issubclass(kind, _END_OF_INPUT))
        return ends_hooks


@export("train.SingularMonitoredSession")
class SingularMonitoredSession(MonitoredSession):
    """A monitored session that never starts again, and so can give out its plain session."""

    _recovers_from = ()
    _layers = 2

    def __init__(
        self,
        hooks: Iterable[SessionRunHook] | None = None,
        scaffold: Scaffold | None = None,
        master: str = "",
        config: Any = None,
        checkpoint_dir: Any = None,
        stop_grace_period_secs: float = 120,
        checkpoint_filename_with_path: Any = None,
    ) -> None:
        creator = ChiefSessionCreator(scaffold, master, config, checkpoint_dir, checkpoint_filename_with_path)
        super().__init__(creator, hooks, stop_grace_period_secs)

    def raw_session(self) -> Any:
        """The session that runs without hooks."""
        return self._session


def _interval(seconds: Any, steps: Any, default: tuple[Any, Any]) -> tuple[Any, Any]:
    """Seconds and steps, of which the default applies only if neither is given."""
    if seconds is _DEFAULT and steps is _DEFAULT:
        return default
    return None if seconds is _DEFAULT else seconds, None if steps is _DEFAULT else steps


@export("train.MonitoredTrainingSession")
def MonitoredTrainingSession(
    master: str = "",
    is_chief: bool = True,
    checkpoint_dir: Any = None,
    scaffold: Scaffold | None = None,
    hooks: Iterable[SessionRunHook] | None = None,
    chief_only_hooks: Iterable[SessionRunHook] | None = None,
    save_checkpoint_secs: Any = _DEFAULT,
    save_summaries_steps: Any = _DEFAULT,
    save_summaries_secs: Any = _DEFAULT,
    config: Any = None,
    stop_grace_period_secs: float = 120,
    log_step_count_steps: int | None = 100,
    max_wait_secs: float = 7200,
    save_checkpoint_steps: Any = _DEFAULT,
    summary_dir: Any = None,
) -> MonitoredSession:
    """A monitored session that resumes from `checkpoint_dir`, and writes checkpoints and summaries to it."""
    scaffold = scaffold or Scaffold()
    if not is_chief:
        worker = WorkerSessionCreator(scaffold, master, config, max_wait_secs)
        return MonitoredSession(worker, hooks, stop_grace_period_secs)
    chosen = list(chief_only_hooks or ())
    if summary_dir := summary_dir or checkpoint_dir:
        if log_step_count_steps and log_step_count_steps > 0:
            chosen.append(StepCounterHook(log_step_count_steps, output_dir=summary_dir))
        seconds, steps = _interval(save_summaries_secs, save_summaries_steps, (None, 100))
        if max(seconds or 0, steps or 0) > 0:
            chosen.append(SummarySaverHook(steps, seconds, summary_dir, scaffold=scaffold))
    seconds, steps = _interval(save_checkpoint_secs, save_checkpoint_steps, (600, None))
    if checkpoint_dir and max(seconds or 0, steps or 0) > 0:
        chosen.append(CheckpointSaverHook(checkpoint_dir, seconds, steps, scaffold=scaffold))
    chief = ChiefSessionCreator(scaffold, master, config, checkpoint_dir)
    return MonitoredSession(chief, [*chosen, *(hooks or ())], stop_grace_period_secs)
