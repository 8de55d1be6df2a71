"""Stopping a group of threads together, and bringing their first error to the one that joins them."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from stillflow.api import tf_logging
from stillflow.api.namespace import export
from stillflow.core import errors

_POLL_SECONDS = 0.1


@export("train.Coordinator")
class Coordinator:
    """Lets any thread ask all to stop."""

    def __init__(self, clean_stop_exception_types: Iterable[type[BaseException]] | None = None) -> None:
        kinds = clean_stop_exception_types
        self._clean_stops = (errors.OutOfRangeError,) if kinds is None else tuple(kinds)
        self._lock = threading.Lock()
        self._stop_event = threading.Event()
        self._error: BaseException | None = None
        self._registered_threads: set[threading.Thread] = set()
        self.joined = False

    def request_stop(self, ex: Any = None) -> None:
        """Asks the threads to stop. `join` raises the exception, or `sys.exc_info()`, of the first request."""
        error = ex[1] if isinstance(ex, tuple) and len(ex) == 3 else ex
        if isinstance(error, self._clean_stops):
            error = None
        elif not isinstance(error, BaseException | None):
            error = ValueError(f"request_stop takes an exception or sys.exc_info(), and was given {ex!r}")
        with self._lock:
            if self.joined and error is not None:
                raise error
            if not self._stop_event.is_set():
                if error is not None:
                    tf_logging.info("A thread reported %s: %s", type(error).__name__, error)
                self._error = error
                self._stop_event.set()

    def clear_stop(self) -> None:
        """Takes back any request to stop, and its exception."""
        with self._lock:
            self.joined, self._error = False, None
            self._stop_event.clear()

    def should_stop(self) -> bool:
        """Whether a stop has been requested."""
        return self._stop_event.is_set()

    @contextlib.contextmanager
    def stop_on_exception(self) -> Iterator[None]:
        """Turns an exception of the block into a request to stop."""
        try:
            yield
        except BaseException as error:
            self.request_stop(error)

    def wait_for_stop(self, timeout: float | None = None) -> bool:
        """Whether a stop is requested within this many seconds."""
        return self._stop_event.wait(timeout)

    def register_thread(self, thread: threading.Thread) -> None:
        """Has `join` wait for this thread too."""
        with self._lock:
            self._registered_threads.add(thread)

    def join(
        self,
        threads: Iterable[threading.Thread] | None = None,
        stop_grace_period_secs: float = 120,
        ignore_live_threads: bool = False,
    ) -> None:
        """Waits for the threads to end, but no longer than the grace period once a stop is requested."""
        with self._lock:
            everyone = self._registered_threads.union(threads or ())
        for thread in everyone:
            while thread.is_alive() and not self.should_stop():
                thread.join(_POLL_SECONDS)
        deadline = time.monotonic() + stop_grace_period_secs
        for thread in everyone:
            if thread.is_alive():
                thread.join(min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX))
        with self._lock:
            self.joined, self._registered_threads = True, set()
        self.raise_requested_exception()
        if running := sorted(thread.name for thread in everyone if thread.is_alive()):
            complaint = f"these threads were asked to stop, and are still running: {', '.join(running)}"
            if not ignore_live_threads:
                raise RuntimeError(complaint)
            tf_logging.info(complaint)

    def raise_requested_exception(self) -> None:
        """Raises the exception that came with the request to stop, if one did."""
        if self._error is not None:
            raise self._error


@export("train.LooperThread")
class LooperThread(threading.Thread):
    """Calls `target`, or a subclass's `run_loop`, at intervals or without a pause until the coordinator stops."""

    def __init__(
        self,
        coord: Coordinator,
        timer_interval_secs: float | None,
        target: Callable[..., Any] | None = None,
        args: Any = None,
        kwargs: Any = None,
    ) -> None:
        if not isinstance(coord, Coordinator):
            raise ValueError(f"coord must be a Coordinator, and not {coord!r}")
        if target is None and (args or kwargs):
            raise ValueError("args and kwargs are for a target, and there is none")
        super().__init__(target=target, args=args or (), kwargs=kwargs, daemon=True)
        self._coord, self._timer_interval_secs = coord, timer_interval_secs
        self._call: Callable[[], Any] = lambda: target and target(*args or (), **kwargs or {})
        coord.register_thread(self)

    @staticmethod
    def loop(
        coord: Coordinator, timer_interval_secs: float | None, target: Any, args: Any = None, kwargs: Any = None
    ) -> "LooperThread":
        """Starts such a thread."""
        (thread := LooperThread(coord, timer_interval_secs, target, args, kwargs)).start()
        return thread

    def run(self) -> None:
        with self._coord.stop_on_exception():
            self.start_loop()
            due = time.monotonic()
            while not self._coord.wait_for_stop(due - time.monotonic()):
                due += self._timer_interval_secs or 0
                self.run_loop()
            self.stop_loop()

    def start_loop(self) -> None:
        """Called before the first pass."""

    def run_loop(self) -> None:
        """One pass."""
        self._call()

    def stop_loop(self) -> None:
        """Called after the last pass."""
