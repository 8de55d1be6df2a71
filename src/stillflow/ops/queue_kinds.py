"""The queues that a session holds. An element is a tuple with one value for each component."""

import heapq
import itertools
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from stillflow.core import errors
from stillflow.ops import philox, resources

Element = tuple[Any, ...]

_SECONDS_BEFORE_A_HINT = 3
_READ_AHEAD = 256


class Turn:
    """A lock whose waiters honour timeouts and let go of their session."""

    def __init__(self) -> None:
        self._lock, self._free, self._waiters = threading.Lock(), threading.Condition(), 0

    def __enter__(self) -> None:
        if not self._lock.acquire(False):
            with self._free:
                self._waiters += 1
                try:
                    resources.wait(self._free, lambda: self._lock.acquire(False))
                finally:
                    self._waiters -= 1

    def __exit__(self, *exception: object) -> None:
        self._lock.release()
        if self._waiters:
            with self._free:
                self._free.notify()


class Supply(Protocol):
    """What lets a consumer make the elements that it lacks."""

    def fill(self, level: float) -> None: ...
    def wake(self) -> None: ...


class Queue:
    """First in, first out. What does not fit waits in line, in batches, one for each enqueue."""

    reserve = 0
    """How many elements must stay in it until it is closed."""

    def __init__(self, name: str, runners: Sequence[Any], capacity: int = -1, **attrs: Any) -> None:
        self.name, self.capacity, self.attrs = name, math.inf if capacity < 0 else capacity, attrs
        self.elements: Any = deque()
        self.changed = threading.Condition(threading.Lock())
        self.is_closed = self.is_started = self.is_starved = self.is_abandoned = False
        self.supply: Supply | None = None
        self.supplier: int | None = None
        """The thread that is running the supply. It leaves what does not fit in line, and goes on."""
        self.failure: Exception | None = None
        """The error that ended a runner. If that has left the queue abandoned, its consumers get the error."""
        self.dequeues = 0
        self.runners, self._turn = runners, Turn()
        self._line: deque[deque[Element]] = deque()
        self._cancelled: list[deque[Element]] = []
        self._waiters, self._is_released = 0, False

    def _add(self, elements: Any) -> None:
        self.elements.extend(elements)

    def _remove(self, count: int) -> list[Element]:
        return [self.elements.popleft() for _ in range(count)] if count != 1 else [self.elements.popleft()]

    def _restore(self, elements: list[Element]) -> None:
        self.elements.extendleft(reversed(elements))

    def _level(self, count: int) -> float:
        """How full a supply should make it before a dequeue. Zero if it is full enough."""
        return 0 if len(self.elements) >= count else count + _READ_AHEAD

    def put(self, elements: Sequence[Element]) -> None:
        """Returns when all of them are in."""
        with self.changed:
            if self.is_closed:
                raise errors.CancelledError(None, None, f"the queue {self.name!r} is closed")
            if not self._line and len(self.elements) + len(elements) <= self.capacity:
                self._add(elements)
                if self._waiters:
                    self.changed.notify_all()
                return
            self._line.append(batch := deque(elements))
            self._admit()
            if self.supplier != threading.get_ident():
                self._wait_for_room(batch)

    def _wait_for_room(self, batch: deque[Element]) -> None:
        try:
            self._wait(lambda: not batch or any(batch is other for other in self._cancelled), self._why_full)
        finally:
            self._line = deque(other for other in self._line if other is not batch)
        if batch:
            raise errors.CancelledError(None, None, f"the queue {self.name!r} was closed during an enqueue")

    def _admit(self) -> None:
        while self._line and (room := self.capacity - len(self.elements)) >= min(1, len(batch := self._line[0])):
            self._add([batch.popleft() for _ in range(int(min(room, len(batch))))])
            if not batch:
                self._line.popleft()
        if self._waiters:
            self.changed.notify_all()

    def _available(self) -> int:
        return max(len(self.elements) - (0 if self.is_closed and not self._line else self.reserve), 0)

    def take(self, count: int, allows_fewer: bool = False) -> list[Element]:
        """Exactly so many elements, or with `allows_fewer` the last few. If it raises, the queue keeps them."""
        taken: list[Element] = []
        with self._turn:
            self.dequeues += 1
            try:
                while not self._take_some(taken, count, allows_fewer):
                    pass
            except BaseException:
                with self.changed:
                    self._restore(taken)
                raise
        return taken

    def take_at_hand(self, most: int) -> list[Element]:
        """One element, and as many more as need no wait."""
        first = self.take(1)
        with self._turn, self.changed:
            while count := min(most - len(first), self._available()):
                first += self._remove(count)
                self._admit()
        return first

    def _take_some(self, taken: list[Element], count: int, allows_fewer: bool) -> bool:
        missing, supply = count - len(taken), self.supply
        # In the middle of a program the session can start no other run.
        if supply and not self._line and resources.run.pause is None and (level := self._level(missing)):
            supply.fill(level)
        with self.changed:
            if missing and not self._available() and not self.is_closed:
                self._wait_for_elements()
            if self._is_released:
                raise self._session_closed()
            taken += self._remove(min(missing, self._available()))
            if self._line or self._waiters:
                self._admit()
            if len(taken) < count and self.is_closed and not self.elements:
                if not (allows_fewer and taken):
                    raise errors.OutOfRangeError(None, None, self._why_ended(count, len(taken)))
                return True
        return len(taken) == count

    def peek(self, index: int) -> Element:
        """The element at a place, once there is one."""
        if index < 0:
            raise ValueError(f"there is no element at {index}")
        with self.changed:
            self._wait(lambda: len(self.elements) > index, self._why_empty)
            element: Element = self.elements[index]
            return element

    def _wait_for_elements(self) -> None:
        self.is_starved, supply = True, self.supply
        try:
            if supply:
                supply.wake()
            self._wait(lambda: self._available() or self.is_closed or self.supply is not supply, self._why_empty)
        finally:
            self.is_starved = False

    def _wait(self, ready: Callable[[], Any], explain: Callable[[], str]) -> None:
        """Raises in place of a wait that nothing can end: one with no time limit, in a process's only thread."""
        hint_time = time.monotonic() + _SECONDS_BEFORE_A_HINT

        def is_over() -> bool:
            nonlocal hint_time
            if self._is_released:
                raise self._session_closed()
            is_alone = threading.active_count() == 1 and threading.current_thread() is threading.main_thread()
            if ready():
                return True
            if self.is_abandoned and self.failure:
                raise self.failure
            if is_alone and resources.run.deadline is None:
                raise errors.FailedPreconditionError(None, None, explain()) from self.failure
            if self.runners and not self.is_started and time.monotonic() > hint_time:
                hint_time = math.inf
                logging.getLogger("tensorflow").warning("Still waiting: %s", explain())
            return False

        self._waiters += 1
        try:
            resources.wait(self.changed, is_over)
        finally:
            self._waiters -= 1

    def _session_closed(self) -> errors.OpError:
        return errors.CancelledError(None, None, f"the session was closed while a run used the queue {self.name!r}")

    def _why_full(self) -> str:
        return f"the queue {self.name!r} is full at {self.capacity} elements, and no other thread can take any out"

    def _why_empty(self) -> str:
        start = f"the queue {self.name!r} has too few elements"
        if self.runners and not self.is_started:
            return f"{start}, and its queue runner was never started: call tf.train.start_queue_runners(sess) first"
        return f"{start}, and no other thread can add any{self._cause()}"

    def _why_ended(self, wanted: int, left: int) -> str:
        return f"the queue {self.name!r} is closed, with {left} elements where {wanted} are needed{self._cause()}"

    def _cause(self) -> str:
        return f". A queue runner failed with {type(self.failure).__name__}: {self.failure}" if self.failure else ""

    def close(self, cancels: bool = False) -> None:
        """Refuses new elements. Those in line still get in, unless they are cancelled."""
        with self.changed:
            self.is_closed = True
            if cancels:
                self._cancelled += self._line
                self._line.clear()
            self.changed.notify_all()

    def release(self) -> None:
        """Ends all waits, as the session closes."""
        self._is_released = True
        self.close(cancels=True)


class ShuffleQueue(Queue):
    """Gives its elements in TensorFlow's random order."""

    def __init__(self, *given: Any, min_after_dequeue: int = 0, seed: int = 0, seed2: int = 0, **attrs: Any) -> None:
        super().__init__(*given, **attrs)
        if not 0 <= min_after_dequeue < self.capacity:
            reason = f"min_after_dequeue must be from 0 to below the capacity {self.capacity}, not {min_after_dequeue}"
            raise errors.InvalidArgumentError(None, None, reason)
        self.elements, self.reserve, self._draws = [], min_after_dequeue, philox.Draws(seed, seed2)
        self._target: float = min_after_dequeue

    def _remove(self, count: int) -> list[Element]:
        elements, chosen = self.elements, []
        for word in self._draws.take(count).tolist():
            chosen.append(elements[place := word % len(elements)])
            elements[place] = elements[-1]
            elements.pop()
        return chosen

    def _restore(self, elements: list[Element]) -> None:
        self.elements += reversed(elements)

    def _level(self, count: int) -> float:
        """A fuller queue mixes better, and filling it all at once would hold up the first step."""
        self._target = min(self._target + 4 * count, self.capacity)
        return self._target + count if len(self.elements) < max(self._target - _READ_AHEAD, self.reserve + count) else 0


class PriorityQueue(Queue):
    """Gives first the element whose first component is least, and of equals the oldest."""

    def __init__(self, *given: Any, **attrs: Any) -> None:
        super().__init__(*given, **attrs)
        self.elements, self._arrivals = [], itertools.count()

    def _add(self, elements: Any) -> None:
        for element in elements:
            heapq.heappush(self.elements, (int(element[0]), next(self._arrivals), element))

    _restore = _add

    def _remove(self, count: int) -> list[Element]:
        return [heapq.heappop(self.elements)[2] for _ in range(count)]

    def _level(self, count: int) -> float:
        return count + len(self.elements) + _READ_AHEAD if self.capacity == math.inf else self.capacity
