"""The threads that keep queues filled."""

import threading
import weakref
from collections.abc import Sequence
from typing import Any

from stillflow.api import tf_logging
from stillflow.api.arguments import refuse
from stillflow.api.framework import GraphKeys, add_to_collection
from stillflow.api.namespace import export
from stillflow.api.session import Session
from stillflow.api.train.coordinator import Coordinator
from stillflow.core import errors
from stillflow.core.defaults import stacks
from stillflow.core.graph import get_default_graph


def _paths(name: str) -> list[str]:
    modules = "train", "train.queue_runner", "python.training.queue_runner", "python.training.queue_runner_impl"
    return [f"{module}.{name}" for module in modules]


def _require_graph() -> None:
    if get_default_graph().is_eager:
        raise RuntimeError("queue runners need a graph and a session; in eager mode, read input with tf.data")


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
        _require_graph()
        refuse(queue_runner_def=queue_runner_def, import_scope=import_scope)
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

    @property
    def name(self) -> str:
        """The queue's name."""
        return str(self.queue.name)

    def create_threads(
        self, sess: Any, coord: Coordinator | None = None, daemon: bool = False, start: bool = False
    ) -> list[threading.Thread]:
        """A thread for each op, and with a coordinator one that closes the queue. None if they exist already."""
        with self._lock:
            if self._running.get(sess):
                return []
            self._running[sess], self.exceptions_raised = len(self.enqueue_ops), []
        threads = [
            threading.Thread(target=self._run, args=(sess, op, coord), name=f"QueueRunnerThread-{self.name}")
            for op in self.enqueue_ops
        ]
        if coord:
            name = f"QueueRunnerThread-{self.name}-close_on_stop"
            threads.append(threading.Thread(target=self._close_on_stop, args=(sess, self.cancel_op, coord), name=name))
        for thread in threads:
            thread.daemon = daemon
            if coord:
                coord.register_thread(thread)
            if start:
                thread.start()
        return threads

    def _run(self, sess: Any, enqueue_op: Any, coord: Coordinator | None = None) -> None:
        try:
            while not (coord and coord.should_stop()):
                sess.run(enqueue_op)
        except self.queue_closed_exception_types:
            if self._leave(sess):
                sess.run(self.close_op)
            return
        except Exception as error:
            if coord:
                coord.request_stop(error)
            elif not sess._closed:
                self.exceptions_raised.append(error)
                tf_logging.error("The runner of the queue %s failed: %s", self.name, error)
        self._leave(sess)

    def _leave(self, sess: Any) -> bool:
        """Whether this thread was the last."""
        with self._lock:
            self._running[sess] -= 1
            return not self._running[sess]

    def _close_on_stop(self, sess: Any, cancel_op: Any, coord: Coordinator) -> None:
        coord.wait_for_stop()
        try:
            sess.run(cancel_op)
        except (errors.OpError, RuntimeError) as error:  # The session may have closed first.
            tf_logging.debug("The queue %s was not closed: %s", self.name, error)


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
        _require_graph()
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
