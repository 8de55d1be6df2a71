"""How a compiled program receives the state that it reads, and gives back what it writes."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stillflow.core.spec import Array, Spec
from stillflow.runtime import words
from stillflow.runtime.program import Program
from stillflow.runtime.source import Source
from stillflow.runtime.store import Slot, Store
from stillflow.runtime.xla import backend, tracing

_DONATED_BYTES = 1 << 20
"""Less state than this is cheaper to write anew than to shield from Ctrl-C."""


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Holds back the Python handlers of the signals that commonly raise."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers: dict[Any, Any] = {number: handler for number in numbers if callable(handler := signal.getsignal(number))}
    caught = []
    try:
        for number in handlers:
            signal.signal(number, lambda *arguments: caught.append(arguments))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number, frame in caught:
            handlers[number](number, frame)


class StateLink:
    """Small state is a window on the arena, and returns as one stretch of words. Large state goes by array.

    As arguments come the window, the large constants, and the large slots that are read.
    """

    def __init__(self, program: Program, store: Store, device: backend.Device) -> None:
        self.program, self.device = program, device
        self._small_writes = sorted((s for s in program.writes if s.offset is not None), key=lambda s: s.offset or 0)
        self._small_reads = [slot for slot in program.reads if slot.offset is not None]
        self._large_reads = [slot for slot in program.reads if slot.offset is None]
        self._large_writes = [slot for slot in program.writes if slot.offset is None]
        rewritten = [slot for slot in self._large_reads if slot in program.writes]
        worthwhile = sum(words.count(slot.spec) for slot in rewritten) * 4 >= _DONATED_BYTES
        self.donated = rewritten if worthwhile else []

        start, end = _extent([*self._small_reads, *self._small_writes])
        self._base = words.aligned_down(start)
        self._span = _extent(self._small_writes)
        self._written = memoryview(store.arena[slice(*self._span)])
        self.word_count = len(self._written)
        self.written_names = [f"new{number}" for number in range(len(self._large_writes))]
        self._constants = tracing.large_constants(program)
        window = backend.window(store.arena[self._base : max(end, self._base + 1)], device)
        self._fixed = [window, *(backend.put(spec.value, device) for spec in self._constants)]

    @property
    def signature(self) -> list[tuple[Any, Any]]:
        fixed = [(array.shape, array.dtype) for array in self._fixed]
        return fixed + [(slot.spec.dims, slot.spec.dtype.numpy) for slot in self._large_reads]

    @property
    def donated_positions(self) -> list[int]:
        return [len(self._fixed) + self._large_reads.index(slot) for slot in self.donated]

    def name_arguments(self, source: Source) -> list[str]:
        """In the calling code: the arguments."""
        return [
            *map(source.bind, self._fixed),
            *(f"{source.bind(self._on_device)}({source.bind(s)})" for s in self._large_reads),
        ]

    def _on_device(self, slot: Slot) -> Array:
        if isinstance(slot.value, np.ndarray | np.generic) or slot.value.device is not self.device:
            slot.value = backend.put(slot.value, self.device)
        return slot.value

    def stores(self, source: Source, only_donated: bool = False) -> list[str]:
        """In the calling code: lines that store the outputs. They hold no call, so Ctrl-C cannot split them."""
        pairs = zip(self._large_writes, self.written_names, strict=True)
        lines = [
            f"{source.bind(slot)}.value = {name}" for slot, name in pairs if not only_donated or slot in self.donated
        ]
        if self.word_count and not only_donated:
            lines.append(f"{source.bind(self._written)}[:] = packed[:{self.word_count}]")
        return lines

    def shield(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Donated state exists nowhere between the call and the stores, so Ctrl-C must wait."""
        return _interrupts_deferred()(function) if self.donated else function

    def receive(self, arguments: Sequence[Array]) -> dict[Spec, Array]:
        """While tracing: the values that the arguments hold."""
        window, *large = arguments
        reads = self.program.reads
        starts = [(slot.offset or 0) - self._base for slot in self._small_reads]
        values = tracing.unpack(window, starts, [reads[slot] for slot in self._small_reads])
        return values | dict(zip([*self._constants, *(reads[slot] for slot in self._large_reads)], large, strict=True))

    def send(self, arguments: Sequence[Array], writes: dict[Slot, Array]) -> tuple[list[Array], list[Array]]:
        """While tracing: the pieces of the written stretch, untouched neighbours included, and the large writes."""
        pieces, position = [], self._span[0]
        for slot in self._small_writes:
            start, end = _extent([slot])
            if position < start:
                pieces.append(arguments[0][position - self._base : start - self._base])
            pieces.append(writes[slot])
            position = end
        return pieces, [writes[slot] for slot in self._large_writes]


def _extent(slots: Sequence[Slot]) -> tuple[int, int]:
    spans = [(slot.offset or 0, (slot.offset or 0) + words.count(slot.spec)) for slot in slots]
    return min(spans, default=(0, 0))[0], max(spans, default=(0, 0))[1]
