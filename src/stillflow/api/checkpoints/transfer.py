"""Moving values between checkpoints and the state of a session, or of eager mode, without copies or new ops."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stillflow.api.session import Session
from stillflow.core import dims as dims_
from stillflow.core import errors
from stillflow.core.graph import Graph
from stillflow.core.spec import Array
from stillflow.core.tensor import Tensor
from stillflow.formats.checkpoints.matching import Wanted, match
from stillflow.formats.checkpoints.reader import Item, Reader
from stillflow.formats.checkpoints.slices import Slice
from stillflow.formats.checkpoints.writing import write_checkpoint
from stillflow.ops import resources
from stillflow.runtime.engine import Engine
from stillflow.runtime.store import Slot

_HELD_TWICE_BYTES = 16 << 20
"""Up to here, old values are kept until all the new ones have been read."""


class Key(NamedTuple):
    """The name that a value is saved under, and which slice of that tensor it is, if any."""

    name: str
    part: str = ""


def _place(key: str | Key) -> tuple[str, Slice | None]:
    return (key, None) if isinstance(key, str) else (key.name, Slice.parse(key.part))


class Target(NamedTuple):
    """A value to restore, and its variable's handle, or a function that makes the variable and gives that."""

    wanted: Wanted
    handle: Tensor | Callable[[], Tensor]

    @classmethod
    def of(cls, key: str | Key, handle: Tensor) -> "Target":
        name, part = _place(key)
        return cls(Wanted(name, handle.spec.dtype, handle.spec.dims, part), handle)


@contextlib.contextmanager
def _at_rest(session: Session | None) -> Iterator[Engine]:
    """The engine, with every queued step done and no other thread running one."""
    eager: Any = None if session else Graph.eager()
    engine: Engine = session._open_engine() if session else eager.engine
    with engine.lock:
        engine.drain()
        yield engine


def _slot(handle: Any, engine: Engine, session: Session | None) -> Slot:
    if session is None and hasattr(handle, "slot"):
        slot: Slot = handle.slot
        return slot
    if session is None or hasattr(handle, "slot") or handle.graph is not session.graph:
        raise ValueError(f"the variable {handle.name!r} belongs to another graph than the one that is running")
    return engine.store.variable(handle.op)


def held(handle: Any, session: Session | None) -> Any:
    """The table behind a handle."""
    with _at_rest(session) as engine:
        return engine.store.held(handle.op) if session else resources.held(handle.spec.value)


def save(path: str, values: Mapping[Any, Any], session: Session | None, is_v2: bool = True) -> None:
    """Writes arrays, and the values behind handles."""
    with _at_rest(session) as engine:
        items = []
        for key, value in values.items():
            if isinstance(value, Tensor):
                if not (slot := _slot(value, engine, session)).ready:
                    reason = f"cannot save the uninitialized variable {slot.name}: run its initializer first"
                    raise errors.FailedPreconditionError(None, None, reason)
                value = slot.value
            name, part = _place(key)
            items.append(Item(name, np.asarray(value), part))
        write_checkpoint(path, items, is_v2)


def restore(
    reader: Reader, targets: Sequence[Target], session: Session | None, shape_error: type[ValueError] | None = None
) -> None:
    """Gives all the variables their stored values, or raises and changes none."""
    with _at_rest(session) as engine:
        with reader:
            keys = match(reader, [target.wanted for target in targets], shape_error)
            slots = [_slot(t.handle, engine, session) if isinstance(t.handle, Tensor) else None for t in targets]
            jobs = list(zip(keys, targets, slots, strict=True))
            # Large values that are about to be replaced would double the memory. Theirs are checked now and read later.
            large = {slot for slot in slots if slot and slot.ready and slot.offset is None}
            in_turn = large if sum(slot.value.nbytes for slot in large) > _HELD_TWICE_BYTES else set()
            arrays = [(reader.verify if slot in in_turn else reader.read)(k, t.wanted.part) for k, t, slot in jobs]

            def put(key: str, target: Target, slot: Slot | None, array: Array) -> None:
                if slot is None:
                    return
                if array is None:  # The old value makes room first.
                    slot.set(np.broadcast_to(np.zeros((), slot.value.dtype), slot.value.shape))
                    array = reader.read(key, target.wanted.part)
                _store(engine, slot, array.reshape(target.wanted.dims) if target.wanted.reshapes else array)

            _finish(put, deque((*job, array) for job, array in zip(jobs, arrays, strict=True)))
        for (_, target, _), array in zip(jobs, arrays, strict=True):
            if callable(target.handle):
                _store(engine, _slot(target.handle(), engine, session), array)


def _store(engine: Engine, slot: Slot, array: Array) -> None:
    if not dims_.fits(slot.spec.dims, array.shape):
        engine.store.loosen(slot)
    slot.set(array)


def _finish(function: Callable[..., None], pending: deque[Any]) -> None:
    """Calls the function with each set of arguments. Ctrl-C takes effect only when all are done."""
    try:
        while pending:
            function(*pending[0])
            pending.popleft()
    finally:
        for arguments in pending:
            function(*arguments)
