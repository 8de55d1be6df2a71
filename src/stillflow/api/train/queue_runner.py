"""The threads that keep queues filled."""

import functools
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from stillflow.api import tf_logging
from stillflow.api.framework import GraphKeys, add_to_collection
from stillflow.api.namespace import export
from stillflow.api.session import Session
from stillflow.api.train.coordinator import Coordinator
from stillflow.api.train.queue_supply import Supply, is_self_contained
from stillflow.api.variables import scoped
from stillflow.core import errors
from stillflow.core.defaults import stacks
from stillflow.core.graph import get_default_graph
from stillflow.core.tensor import Operation
from stillflow.formats import graph_edits, protos
from stillflow.ops import resources
from stillflow.ops.queue_kinds import Queue
from stillflow.ops.queues import design_of, handle_of

_POLL_SECONDS = 0.2

QueueRunnerDef = protos.message(
    "QueueRunnerDef",
    queue_name="1: string",
    enqueue_op_name="2: repeated string",
    close_op_name="3: string",
    cancel_op_name="4: string",
    queue_closed_exception_types="5: repeated int32",
)


def _paths(name: str) -> list[str]:
    return [f"train.{name}", f"train.queue_runner.{name}"]


def require_graph() -> None:
    """Refuses eager mode, which has no session for runners to use."""
    if get_default_graph().is_eager:
        raise RuntimeError("queue runners need a graph and a session; in eager mode, read input with tf.data")


def _parts(message: Any, scope: str | None) -> tuple[Any, ...]:
    names = message.queue_name, message.close_op_name, message.cancel_op_name, *message.enqueue_op_name
    queue, close, cancel, *enqueues = (get_default_graph().as_graph_element(scoped(name, scope)) for name in names)
    kinds = [kind for kind in errors.OpError.__subclasses__() if kind.code in message.queue_closed_exception_types]
    return queue, enqueues, close, cancel, tuple(kinds) or None


@export(*_paths("QueueRunner"))
class QueueRunner:
    """Runs each of some enqueue ops over and over, and closes their queue when the input of all has ended."""

    def __init__(
        self,
        queue: Any = None,
        enqueue_ops: Sequence[Any] | None = None,
        close_op: Any = None,
        cancel_op: Any = None,
        queue_closed_exception_types: Any = None,
        queue_runner_def: Any = None,
        import_scope: str | None = None,
    ) -> None:
        require_graph()
        if queue_runner_def is not None:
            if queue or enqueue_ops:
                raise ValueError("give a queue and its ops, or queue_runner_def, not both")
            queue, enqueue_ops, close_op, cancel_op, queue_closed_exception_types = _parts(
                queue_runner_def, import_scope
            )
        if not queue or not enqueue_ops:
            raise ValueError("a queue runner needs a queue and at least one enqueue op")
        endings = (errors.OutOfRangeError,) if queue_closed_exception_types is None else queue_closed_exception_types
        if not (isinstance(endings, tuple) and endings and all(issubclass(e, errors.OpError) for e in endings)):
            raise TypeError(f"queue_closed_exception_types must be a tuple of classes of tf.errors, not {endings!r}")
        self.queue, self.enqueue_ops, self.queue_closed_exception_types = queue, enqueue_ops, endings
        self.close_op = queue.close() if close_op is None else close_op
        self.cancel_op = queue.close(cancel_pending_enqueues=True) if cancel_op is None else cancel_op
        self.exceptions_raised: list[Exception] = []
        """The errors of threads that had no coordinator to tell."""
        self._lock = threading.Lock()
        self._running: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        if design := design_of(queue):
            design.runners.append(self)

    @property
    def name(self) -> str:
        """The queue's name."""
        return str(self.queue.name)

    def to_proto(self, export_scope: str | None = None) -> Any:
        """The names of its ops, as a `QueueRunnerDef` message. None if the queue is outside the scope."""
        queue = self.queue if isinstance(self.queue, Operation) else self.queue.queue_ref.op
        if not graph_edits.lies_in(queue.name, export_scope):
            return None
        ops = queue, self.close_op, self.cancel_op, *self.enqueue_ops
        queue, close, cancel, *enqueues = (graph_edits.unscoped(op.name, export_scope) for op in ops)
        codes = [kind.code for kind in self.queue_closed_exception_types]
        return QueueRunnerDef(
            queue_name=queue,
            enqueue_op_name=enqueues,
            close_op_name=close,
            cancel_op_name=cancel,
            queue_closed_exception_types=codes,
        )

    @staticmethod
    def from_proto(queue_runner_def: Any, import_scope: str | None = None) -> "QueueRunner":
        """The runner whose ops the message names."""
        return QueueRunner(queue_runner_def=queue_runner_def, import_scope=import_scope)

    def create_threads(
        self, sess: Any, coord: Coordinator | None = None, daemon: bool = False, start: bool = False
    ) -> list[threading.Thread]:
        """A thread for each op, and with a coordinator one that closes the queue. None if they exist already."""
        with self._lock:
            if self._running.get(sess):
                return []
            self._running[sess], self.exceptions_raised = len(self.enqueue_ops), []
        queue, name = _held(self.queue, sess), f"QueueRunnerThread-{self.name}"
        supply = None
        if queue:
            queue.is_started, queue.is_abandoned, queue.failure = True, False, None
            if is_self_contained(self):
                from stillflow.pipelines.bulk_enqueue import BulkEnqueue

                bulks = {id(op): BulkEnqueue.of(op, sess._open_engine(), sess.run) for op in self.enqueue_ops}
                work = [bulks[id(op)] or op for op in self.enqueue_ops]
                supply = Supply(queue, work, functools.partial(self._step, sess, coord))
        threads = [threading.Thread(None, self._work, name, (sess, op, coord, supply)) for op in self.enqueue_ops]
        if coord:
            threads.append(threading.Thread(None, self._close_on_stop, f"{name}-close_on_stop", (sess, coord, supply)))
        for thread in threads:
            thread.daemon = daemon
            if coord:
                coord.register_thread(thread)
            if start:
                thread.start()
        return threads

    def _work(self, sess: Any, op: Any, coord: Coordinator | None, supply: Supply | None) -> None:
        if supply:
            supply.keep(lambda: sess._closed or bool(coord and coord.should_stop()))
            self._running[sess] = 0
        while not supply and self._step(sess, coord, op):
            pass

    def _step(self, sess: Any, coord: Coordinator | None, op: Any, room: float = 1) -> bool:
        """Runs an op, and says whether it is to run again."""
        has_ended = False
        try:
            if not (coord and coord.should_stop()):
                op(room) if callable(op) else sess.run(op)
                return True
        except self.queue_closed_exception_types:
            has_ended = True
        except Exception as error:
            if isinstance(error, errors.DeadlineExceededError) and resources.run.deadline:
                raise  # The time limit is a consumer's.
            if not (sess._closed or (coord and coord.should_stop())):
                self._report(error, sess, coord)
        with self._lock:
            self._running[sess] = max(self._running[sess] - 1, 0)
            was_last = not self._running[sess]
        if has_ended and was_last:
            _run_unless_closed(sess, self.close_op)
        elif was_last and not coord and (queue := _held(self.queue, sess)):
            queue.is_abandoned = len(queue.runners) == 1
        return False

    def _report(self, error: Exception, sess: Any, coord: Coordinator | None) -> None:
        # The queue that the program reads may lie far from the one whose runner failed.
        for runner in (self, *sess.graph.get_collection(GraphKeys.QUEUE_RUNNERS)):
            if queue := _held(getattr(runner, "queue", None), sess):
                queue.failure = queue.failure or error
        if coord:
            coord.request_stop(error)
        else:
            self.exceptions_raised.append(error)
            tf_logging.error("The runner of the queue %s failed: %s", self.name, error)

    def _close_on_stop(self, sess: Any, coord: Coordinator, supply: Supply | None) -> None:
        while not (coord.wait_for_stop(_POLL_SECONDS) or sess._closed):
            pass
        _run_unless_closed(sess, self.cancel_op)
        if supply:
            supply.wake()


def _run_unless_closed(sess: Any, op: Any) -> None:
    try:
        sess.run(op)
    except (errors.OpError, RuntimeError):
        if not sess._closed:
            raise


def _held(queue: Any, sess: Any) -> Queue | None:
    """A session's object for a queue, if both are of our own kind."""
    if not (design_of(queue) and isinstance(sess, Session) and (engine := sess._engine)):
        return None
    with engine.lock:
        held: Queue = engine.store.held(handle_of(queue).op)
        return held


@export(*_paths("add_queue_runner"))
def add_queue_runner(qr: QueueRunner, collection: str = GraphKeys.QUEUE_RUNNERS) -> None:
    """Has `start_queue_runners` start this one."""
    add_to_collection(collection, qr)


@export(*_paths("start_queue_runners"))
def start_queue_runners(
    sess: Any = None,
    coord: Coordinator | None = None,
    daemon: bool = True,
    start: bool = True,
    collection: str = GraphKeys.QUEUE_RUNNERS,
) -> list[threading.Thread]:
    """Starts the queue runners of the session's graph, and returns their threads."""
    if sess is None:
        require_graph()
        if not stacks.sessions:
            raise ValueError("there is no default session: pass one as sess, or call this in `with sess.as_default()`")
        sess = stacks.sessions[-1]
    if not isinstance(sess, Session):
        if hasattr(sess, "run_step_fn"):
            return []  # A monitored session has started them.
        raise TypeError(f"sess must be a Session, and not {sess!r}")
    with sess.graph.as_default():
        runners = sess.graph.get_collection(collection)
        return [t for runner in runners for t in runner.create_threads(sess, coord=coord, daemon=daemon, start=start)]
