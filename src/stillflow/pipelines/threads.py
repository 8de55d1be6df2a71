"""Working ahead in threads, for pipelines that decode images or call a program's own Python, and find it slow."""

import math
import os
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from stillflow.core.errors import AbortedError, OpError
from stillflow.pipelines.chunks import Chunk, Stream
from stillflow.pipelines.recipes import Recipe, Run
from stillflow.runtime.eager import eager

_SLOW = 0.0003
"""The seconds that items must take on average to be worth handing over."""
_TRIALS, _MOST_THREADS, _MOST_CHUNKS, _USUAL_BUFFER = 3, 64, 1024, 4
_GLANCE, _PAUSE, _GRACE = 0.1, 0.0005, 2.0


def cores() -> int:
    """Those that this process may use, which under a scheduler such as Slurm are not all the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Job:
    """The place of one result, whose lock is free once that is there. None stands for the end."""

    def __init__(self) -> None:
        self.busy, self.has_begun = threading.Lock(), False
        self.value: Any = None
        self.error: BaseException | None = None
        self.busy.acquire()


class _Crew:
    """Daemon threads. An executor's would keep a program from ending while its generator is blocked."""

    def __init__(self, items: Iterator[Any], work: Callable[[Any], Any], size: int, run: Run) -> None:
        self.jobs, self.pid = queue.SimpleQueue[_Job | None](), os.getpid()
        self._items, self._work, self._turn, self._stopped = items, work, threading.Lock(), False
        self._locks: list[Any] = [run.session.lock, eager().engine.lock]
        self._threads = [threading.Thread(target=self._serve, name="tf.data", daemon=True) for _ in range(size)]
        for thread in self._threads:
            thread.start()

    def _serve(self) -> None:
        while True:
            try:
                with self._turn:
                    if (job := self.jobs.get()) is None or self._stopped:
                        return
                    job.has_begun = True
                    item = next(self._items, None)
                job.value = None if item is None else self._work(item)
            except BaseException as error:
                assert job is not None
                job.error = error
            job.busy.release()

    def _wait(self, done: Callable[[float], bool], deadline: float = math.inf) -> None:
        """The work may need a session whose lock the waiting thread holds."""
        owned = [lock for lock in self._locks if lock._is_owned()]
        while not done(_PAUSE if owned else _GLANCE) and time.monotonic() < deadline:
            for lock in owned:
                threading.Condition(lock).wait(_PAUSE)

    def result(self, job: _Job) -> Any:
        if not job.busy.acquire(blocking=False):
            self._wait(lambda seconds: job.busy.acquire(timeout=seconds))
        if job.error:
            raise job.error
        return job.value

    def stop(self) -> None:
        """Lets the calls in progress end, since the next pass may use the same generator or file."""
        self._stopped = True
        others = [thread for thread in self._threads if thread is not threading.current_thread()]
        for _ in self._threads:
            self.jobs.put(None)

        def have_ended(seconds: float) -> bool:
            if working := next(filter(threading.Thread.is_alive, others), None):
                working.join(seconds)
            return working is None

        self._wait(have_ended, time.monotonic() + _GRACE)


def in_order(
    items: Iterator[Any],
    work: Callable[[Any], Any],
    run: Run,
    threads: int,
    depth: Callable[[], int],
    is_wanted: Callable[[float], bool] = lambda slowness: slowness > 1,
) -> Iterator[Any]:
    """What `work` makes of each item. Once that proves slow, threads keep `depth()` results ahead of the reader.

    `is_wanted` takes an item's mean time, over the least that is worth handing over.
    """
    spent, longest, start = 0.0, 0.0, 0.0
    for count, value in enumerate(map(work, items)):
        seconds = time.perf_counter() - start if count else 0  # The first one prepares programs.
        spent, longest = spent + seconds, max(longest, seconds)  # The longest may be the machine's doing.
        yield value
        if count >= _TRIALS and is_wanted((spent - longest) / count / _SLOW) and run.may_be_slow.is_set():
            break
        start = time.perf_counter()
    else:
        return
    jobs = deque[_Job]()
    while not any(job.has_begun and job.busy.locked() for job in jobs):
        jobs = deque(job for job in jobs if job.has_begun)
        crew = _Crew(items, work, min(threads, _MOST_THREADS), run)
        stop = weakref.finalize(jobs, crew.stop)  # Also at exit, while the threads can still finish.
        try:
            while crew.pid == os.getpid() and stop.alive:
                while len(jobs) <= depth():
                    jobs.append(_Job())
                    crew.jobs.put(jobs[-1])
                if (value := crew.result(jobs.popleft())) is None:
                    return
                yield value
        finally:
            stop()
    raise AbortedError(None, None, "the process forked while this iterator read ahead: start it again")


def prefetch(source: Recipe, size: int) -> Recipe:
    size = _USUAL_BUFFER if size < 0 else size

    def stream(run: Run) -> Stream:
        rows = 1

        def measured(item: Chunk | OpError) -> Chunk | OpError:
            nonlocal rows
            rows = rows if isinstance(item, OpError) else max(rows, len(item[-1]))
            return item

        return in_order(source.open(run), measured, run, 1, lambda: min(-(-size // rows), _MOST_CHUNKS))

    return Recipe(stream, source.count, source.whole) if size else source
