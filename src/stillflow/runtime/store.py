"""A session's state: the values of its variables and the positions of its random streams."""

import os
import weakref
from typing import Any

import numpy as np

from stillflow.core import dtypes
from stillflow.core.spec import Array, Spec
from stillflow.core.tensor import Operation
from stillflow.runtime import words

_ARENA_WORDS = 1 << 20


class Slot:
    """One piece of state.

    A small one lives in the arena, where both executors see it, and `value` is a lasting view of it.
    Any other holds its own array, from NumPy or JAX according to which executor used it last.
    """

    __slots__ = ("_writable", "offset", "op", "ready", "spec", "value")

    def __init__(self, op: Operation, spec: Spec) -> None:
        self.op = op
        self.spec = spec
        self.ready = False
        self.offset: int | None = None
        self.value: Array = None
        self._writable: weakref.ref[Array] | None = None

    def writable(self) -> Array:
        """The value as a host array that can be updated in place, and that XLA can read without a copy."""
        if self._writable is None or self._writable() is not self.value:
            self.value = words.aligned(np.asarray(self.value))
            self._writable = weakref.ref(self.value)
        return self.value


class Store:
    def __init__(self) -> None:
        self.arena = words.buffer(_ARENA_WORDS)  # The system commits its pages only as they are used.
        self.generation = 0
        self.dependents: weakref.WeakSet[Any] = weakref.WeakSet()
        """Whatever keeps programs, and must `forget` them when they no longer hold."""
        self._slots: dict[Operation, Slot] = {}
        self._used = 0

    def variable(self, op: Operation) -> Slot:
        return self._slots.get(op) or self._add(op, Spec(op.attrs["dtype"], op.attrs["shape"]))

    def stream(self, op: Operation) -> Slot:
        if op not in self._slots:
            seeds = op.attrs["seed"], op.attrs["seed2"]
            slot = Slot(op, Spec(dtypes.uint64, (3,)))
            self._place(slot)
            slot.value[:2] = seeds if any(seeds) else np.frombuffer(os.urandom(16), np.uint64)
            slot.ready = True
            self._slots[op] = slot
        return self._slots[op]

    def _add(self, op: Operation, spec: Spec) -> Slot:
        slot = Slot(op, spec)
        if words.is_small(spec):
            self._place(slot)
        self._slots[op] = slot
        return slot

    def _place(self, slot: Slot) -> None:
        offset, end = self._used, self._used + words.count(slot.spec)
        if end <= len(self.arena):
            self._used, slot.offset, slot.value = end, offset, words.view(self.arena, offset, slot.spec)
        else:
            slot.value = np.zeros(slot.spec.shape, slot.spec.dtype.numpy)

    def overlay(self, slots: list[Slot]) -> tuple[Slot, Array]:
        """The whole arena as a vector of these slots' dtype, and the places of their elements in it."""
        dtype = slots[0].spec.dtype
        vector = self.arena.view(dtype.numpy)
        whole = Slot(slots[0].op, Spec(dtype, vector.shape))
        whole.value, whole.offset, whole.ready = vector, 0, True
        places = [(slot.offset or 0) * 4 // dtype.size + np.arange(slot.value.size) for slot in slots]
        return whole, np.concatenate(places)

    def loosen(self, slot: Slot) -> None:
        """Lets a variable take any shape from now on."""
        slot.spec, slot.offset = Spec(slot.spec.dtype, None), None
        self.invalidate()

    def invalidate(self) -> None:
        self.generation += 1
        for dependent in self.dependents:
            dependent.forget()

    def clear(self) -> None:
        """Frees the state now, without waiting for the collector of cycles."""
        self.invalidate()
        for slot in self._slots.values():
            slot.value, slot.ready = None, False
        self._slots.clear()

    def bring_to_host(self) -> None:
        for slot in self._slots.values():
            if slot.ready:
                slot.value = np.asarray(slot.value)
