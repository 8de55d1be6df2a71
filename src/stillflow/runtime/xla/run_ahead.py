"""A compiled program whose runs are queued, and then made together in one XLA loop.

Every run of it goes through the loop, however short the queue, so when it drains changes no result.
"""

import contextlib
import itertools
from collections import deque
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from stillflow.core.spec import Array
from stillflow.runtime import costs, words
from stillflow.runtime.program import Program
from stillflow.runtime.store import Store
from stillflow.runtime.xla import backend, tracing
from stillflow.runtime.xla.state import StateLink, interrupts_deferred


class RunAhead:
    """The queue has one row of feeds for each run. The last word of its first row says how many there are."""

    def __init__(self, program: Program, store: Store, device: backend.Device, capacity: int) -> None:
        self._state = state = StateLink(program, store, device)
        starts, width = words.offsets(program.feeds)
        self._rows = words.buffer(capacity, width + 2)
        self._window = backend.window(self._rows, device)
        self._columns = [words.view(self._rows, start, spec) for start, spec in zip(starts, program.feeds, strict=True)]
        self._length, self._capacity = 0, capacity

        def loop(*arguments: Array) -> tuple[Array, ...]:
            *state_arguments, rows = arguments
            inputs = state.receive(state_arguments)

            def step(number: Array, carried: list[Array]) -> list[Array]:
                current = {
                    program.reads[s]: v for s, v in zip(program.writes, carried, strict=True) if s in program.reads
                }
                row = lax.dynamic_index_in_dim(rows, number, keepdims=False, allow_negative_indices=False)
                _, writes, _ = tracing.trace(program, inputs | current | tracing.unpack(row, starts, program.feeds))
                return list(writes.values())

            initial = [
                inputs[program.reads[slot]] if slot in program.reads else jnp.zeros(spec.dims, spec.dtype.numpy)
                for slot, spec in program.writes.items()
            ]
            final = lax.fori_loop(np.uint32(0), rows[0, -1], step, initial)
            pieces, large = state.send(arguments, dict(zip(program.writes, final, strict=True)))
            return tracing.pack([*pieces, rows[0, -2:]]), *large

        signature = [*state.signature, (self._rows.shape, self._rows.dtype)]
        cost = costs.on_xla(program.steps)
        self._compiled = backend.compile_function(loop, signature, state.donated_positions, device, cost)

    def run(self, *feeds: Array) -> Sequence[Array]:
        if self._length == self._capacity:
            self.drain()
        row = self._length
        for column, feed in zip(self._columns, feeds, strict=True):
            column[row] = feed
        self._length = row + 1
        return ()

    def drain(self) -> None:
        if not self._length:
            return
        state = self._state
        self._rows[0, -1] = self._length
        with interrupts_deferred() if state.donated else contextlib.nullcontext():
            packed, *large = self._compiled(*state.arguments(), self._window)
            small = np.asarray(packed)[:-2]
            stores = map(setattr, state.large_writes, itertools.repeat("value"), large)
            # No Python code runs from here to the last store, so Ctrl-C can neither lose nor repeat a step.
            self._length = 0
            state.written[:] = small
            deque(stores, 0)
