"""This process's job, and its exchanges with the other processes.

Every exchange opens with the same collective, on a frame of one size that says which call this is. So ranks that make
different calls meet all the same, and learn of it. Small arrays travel in that frame, and large ones in one more.
"""

import atexit
import contextlib
import functools
import hashlib
import itertools
import operator
import os
import struct
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from stillflow.core.errors import FailedPreconditionError, UnknownError, UnsupportedError
from stillflow.core.spec import Array
from stillflow.runtime.cluster import meeting
from stillflow.runtime.cluster.membership import Membership, membership

if TYPE_CHECKING:
    from stillflow.runtime.cluster.link import Link

_HEADER = struct.Struct("16sq")
"""The digest of the call, and the bytes that go with it."""
_ALIGNMENT = 64
_END = "has ended"
_SHOWN = 200

Form = tuple[Any, tuple[int, ...]]
"""A NumPy dtype and a shape."""


class Layout:
    """Arrays in one buffer of bytes, each aligned so that XLA takes it without a copy."""

    def __init__(self, forms: Sequence[Form]) -> None:
        sizes = [dtype.itemsize * int(np.prod(shape)) for dtype, shape in forms]
        *starts, self.size = itertools.accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)
        self._places = [(shape, dtype, start) for (dtype, shape), start in zip(forms, starts, strict=True)]
        self.text = ", ".join(f"{dtype.name}{list(shape)}" for dtype, shape in forms)

    def views(self, buffer: Array) -> list[Array]:
        return [np.ndarray(shape, dtype, buffer, start) for shape, dtype, start in self._places]

    def fill(self, buffer: Array, arrays: Sequence[Array]) -> Array:
        for view, array in zip(self.views(buffer), arrays, strict=True):
            view[...] = array
        return buffer

    def packed(self, arrays: Sequence[Array]) -> Array:
        return self.fill(np.zeros(self.size, np.uint8), arrays)


_layout = functools.lru_cache(1024)(Layout)


def layout_of(arrays: Sequence[Array]) -> Layout:
    return _layout(tuple([(array.dtype, array.shape) for array in arrays]))


@functools.lru_cache(1024)
def _digest(call: str) -> bytes:
    return hashlib.blake2b(call.encode(errors="replace"), digest_size=16).digest()


def _around_difference(call: str, other: str) -> str:
    shared = sum(itertools.takewhile(bool, map(operator.eq, call, other)))
    start = shared - _SHOWN // 2
    return call[:_SHOWN] if start < _SHOWN // 2 else f"{call[: _SHOWN // 4]} ... {call[start : start + _SHOWN]}"


class Job:
    """A `call` is a phrase, such as "calls allreduce on float32[3]", which must be the same on every rank."""

    def __init__(self, place: Membership) -> None:
        self.rank, self.size, self.machines = place.rank, place.size, [""]
        self.is_open, self._place, self._process = True, place, os.getpid()
        self._lock, self._failure = threading.Lock(), ""
        if self.size > 1:
            if sys.platform == "win32":
                raise UnsupportedError("a job of several processes needs JAX's gloo collectives, which Windows lacks")
            from stillflow.runtime.cluster import link

            self._link: Link = link.Link(place)
            self._room = self._link.frame.size - _ALIGNMENT
            self.machines = self._link.machines
            atexit.register(lambda: self.close(has_failed=hasattr(sys, "last_value")))

    def reopen(self) -> None:
        if not self.is_open and self.size > 1:
            self._link.watch = meeting.Watch(self._link.store, self._place)
        self.is_open = True

    def close(self, has_failed: bool = False) -> None:
        """Waits for the others' next call, so that they learn of it, unless this process has failed."""
        if self.is_open and self.size > 1 and self._process == os.getpid():
            if not has_failed:
                with contextlib.suppress(UnknownError):
                    self.gather(_END, np.zeros(0, np.uint8))
            self._link.watch.stop(has_failed)
        self.is_open = False

    @contextlib.contextmanager
    def _exchanging(self) -> Iterator[None]:
        if self._process != os.getpid():
            raise FailedPreconditionError(None, None, "a forked child cannot take part in its parent's job")
        with self._lock:
            if self._failure:
                raise UnknownError(None, None, self._failure)
            self._failure = "an earlier collective was interrupted, so the processes are no longer in step"
            try:
                yield
            except FailedPreconditionError:
                self._failure = ""
                raise
            except (RuntimeError, ValueError) as error:
                # A monitored session would answer `UnavailableError` by trying again for ever.
                self._failure = f"rank {self.rank} has lost another process of its job, which has probably died"
                raise UnknownError(None, None, f"{self._failure} ({error})") from None
            self._failure = ""

    def _gather(self, call: str, payload: Array) -> list[Array]:
        link, digest = self._link, _digest(call)
        _HEADER.pack_into(link.frame, 0, digest, payload.size)
        if payload.size <= self._room:
            link.frame[_ALIGNMENT : _ALIGNMENT + payload.size] = payload
        frames = link.gather_frames()
        digests, sizes = zip(*map(_HEADER.unpack_from, frames), strict=True)
        if digests.count(digest) < self.size:
            raise self._disagreement(call)
        rows = frames[:, _ALIGNMENT:]
        if max(sizes) > self._room:
            (buffer := link.blank(max(sizes), np.uint8))[: payload.size] = payload
            rows = link.gather(buffer)
        return [row[:size] for row, size in zip(rows, sizes, strict=True)]

    def _disagreement(self, call: str) -> Exception:
        said = self._gather("disagrees", np.frombuffer(call.encode(errors="replace"), np.uint8))
        calls = [text.tobytes().decode() for text in said]
        if _END in calls:
            self._link.watch.stop(has_failed=False)
            self._failure = f"rank {calls.index(_END)} {_END}, while rank {self.rank} {call[:_SHOWN]}"
            return UnknownError(None, None, f"{self._failure}; every rank must take the same number of steps")
        rank, other = next((rank, other) for rank, other in enumerate(calls) if other != calls[0])
        message = f"rank 0 {_around_difference(calls[0], other)}, but rank {rank} {_around_difference(other, calls[0])}"
        return FailedPreconditionError(None, None, f"{message}; every rank must make the same calls in the same order")

    def gather(self, call: str, payload: Array) -> list[Array]:
        """Every rank's bytes, which may differ in number."""
        if self.size == 1:
            return [payload]
        with self._exchanging():
            return self._gather(call, payload)

    def add(self, call: str, layout: Layout, arrays: Sequence[Array] | None, dtype: Any) -> list[Array]:
        """The sums of every rank's arrays, taken as elements of the dtype. None stands for zeros."""
        if self.size == 1:
            return layout.views(layout.packed(arrays or ()))
        with self._exchanging():
            is_small = layout.size <= self._room
            buffer = np.zeros(layout.size, np.uint8) if is_small else self._link.blank(layout.size, np.uint8)
            if arrays is not None:
                layout.fill(buffer, arrays)
            rows = self._gather(call, buffer if is_small else buffer[:0])
            if is_small:
                return layout.views(functools.reduce(np.add, [row.view(dtype) for row in rows]))
            return layout.views(self._link.add(buffer.view(dtype)))


_job: Job | None = None


def start() -> None:
    """Joins the job that the environment describes, unless this process has done so."""
    global _job
    _job = _job or Job(membership())
    _job.reopen()


def started() -> Job | None:
    return _job if _job and _job.is_open else None


def current() -> Job:
    if (job := started()) is None:
        raise ValueError("Horovod has not been initialized; call hvd.init() first")
    return job
