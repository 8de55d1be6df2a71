"""Filling a queue from the thread that empties it.

Threads that each make one tiny run for an element would spend their time fighting for the interpreter and the session.
So a consumer that finds too few elements runs the enqueue ops itself, and a thread fills only a queue that is
left alone.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from stillflow.core.tensor import Operation, Tensor
from stillflow.ops import resources
from stillflow.ops.queue_kinds import Queue, Turn
from stillflow.ops.queues import design_of, handle_of
from stillflow.runtime.plan import Plan

_IDLE_SECONDS = 0.05
_ENQUEUES = ("QueueEnqueueV2", "QueueEnqueueManyV2")


def is_self_contained(runner: Any, downstream: Sequence[Any] = ()) -> bool:
    """Whether each of its ops adds to its queue alone, calls no Python, and waits only for such runners."""
    handle = handle_of(runner.queue)
    if (design := design_of(handle)) is None or design.runners != [runner] or runner in downstream:
        return False
    upstream = set()
    for item in runner.enqueue_ops:
        if not isinstance(item, Operation | Tensor):
            return False
        ops = (Plan.make([], [item], []) if isinstance(item, Tensor) else Plan.make([], [], [item])).needs
        filled = [op.inputs[0] for op in ops if op.type in _ENQUEUES]
        if not filled or any(x is not handle for x in filled) or any("PyFunc" in op.type for op in ops):
            return False
        upstream |= {source for op in ops for x in op.outputs if x is not handle and (source := design_of(x))}
    return all(source.runners and is_self_contained(source.runners[0], [*downstream, runner]) for source in upstream)


class Supply:
    """A runner's ops in one session. They take turns, until `step` has returned False for each."""

    def __init__(self, queue: Queue, ops: Sequence[Any], step: Callable[[Any, float], bool]) -> None:
        self._queue, self._ops, self._step = queue, deque(ops), step
        self._turn, self._wanted, self.ended = Turn(), threading.Event(), threading.Event()
        self._has_keeper = threading.Lock()

    def fill(self, level: float, for_keeper: bool = False) -> None:
        """Runs the ops until the queue is full or holds so many elements. A bulk may add more, which wait in line."""
        queue, ops, deadline = self._queue, self._ops, resources.run.deadline
        with self._turn:
            queue.supplier = threading.get_ident()
            try:
                while ops and (len(queue.elements) < min(level, queue.capacity) or queue.is_closed):
                    if self._step(ops[0], (level - len(queue.elements)) / len(ops)):
                        ops.rotate(-1)
                    else:
                        ops.popleft()
                    if for_keeper or (deadline and time.monotonic() > deadline):
                        break
            finally:
                queue.supplier = None
        if not ops:
            queue.supply = None
            self.ended.set()
            self.wake()

    def wake(self) -> None:
        """Has the runner's thread look at the queue now."""
        self._wanted.set()

    def keep(self, is_over: Callable[[], bool]) -> None:
        """The work of a runner's threads. The first fills the queue whenever no consumer does."""
        if not self._has_keeper.acquire(False):
            self.ended.wait()
            return
        queue, seen = self._queue, self._queue.dequeues
        with queue.changed:
            queue.supply = self
            queue.changed.notify_all()
        try:
            while self._ops and not is_over():
                if not queue.is_starved or len(queue.elements) >= queue.capacity:
                    self._wanted.wait(_IDLE_SECONDS)
                    self._wanted.clear()
                while self._ops and (queue.dequeues == seen or queue.is_starved) and not is_over():
                    if len(queue.elements) >= queue.capacity and not queue.is_closed:
                        break
                    self.fill(queue.capacity, for_keeper=True)
                seen = queue.dequeues
        finally:
            queue.supply = None
            self.ended.set()
