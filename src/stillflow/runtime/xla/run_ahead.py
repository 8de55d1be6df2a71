"""A compiled program whose runs are queued, and then made together in one XLA loop.

Every run of it goes through the loop, however short the queue, so when it drains changes no result.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from stillflow.core.spec import Array
from stillflow.runtime import words
from stillflow.runtime.program import Executable, Program
from stillflow.runtime.source import Source
from stillflow.runtime.store import Store
from stillflow.runtime.xla import backend, tracing
from stillflow.runtime.xla.state import StateLink


class RunAhead(NamedTuple):
    run: Executable
    drain: Callable[[], None]


def build(program: Program, store: Store, device: backend.Device, capacity: int) -> RunAhead:
    """The queue has one row of feeds for each run. The last word of its first row says how many there are."""
    state = StateLink(program, store, device)
    starts, width = words.offsets(program.feeds)
    queue = words.buffer(capacity, width + 2)

    def loop(*arguments: Array) -> tuple[Array, ...]:
        *state_arguments, rows = arguments
        inputs = state.receive(state_arguments)

        def step(number: Array, carried: list[Array]) -> list[Array]:
            current = {program.reads[s]: v for s, v in zip(program.writes, carried, strict=True) if s in program.reads}
            row = lax.dynamic_index_in_dim(rows, number, keepdims=False, allow_negative_indices=False)
            _, writes, _ = state.trace(inputs | current | tracing.unpack(row, starts, program.feeds))
            return list(writes.values())

        initial = [
            inputs[program.reads[slot]] if slot in program.reads else jnp.zeros(spec.dims, spec.dtype.numpy)
            for slot, spec in program.writes.items()
        ]
        final = lax.fori_loop(np.uint32(0), rows[0, -1], step, initial)
        pieces, large = state.send(arguments, dict(zip(program.writes, final, strict=True)))
        return tracing.pack([*pieces, rows[0, -2:]]), *large

    signature = [*state.signature, (queue.shape, queue.dtype)]
    compiled = backend.compile_function(loop, signature, state.donated_positions, device, program.steps)
    length = memoryview(queue[0, -1:])

    source = Source(length=length)
    source.lines.append("if not length[0]: return")
    arguments = [*state.name_arguments(source), source.bind(backend.window(queue, device))]
    backend.write_call(source, compiled, device, arguments, state.written_names)
    source.lines += ["length[0] = 0", *state.stores(source)]
    drain = state.shield(source.function([]))

    source = Source(drain=drain, length=length)
    feeds = [f"feed{number}" for number in range(len(program.feeds))]
    columns = tracing.unpack(queue, starts, program.feeds).values()
    source.lines += [f"if length[0] == {capacity}: drain()", "row = length[0]"]
    source.lines += [f"{source.bind(column)}[row] = {feed}" for column, feed in zip(columns, feeds, strict=True)]
    source.lines += ["length[0] = row + 1", "return ()"]
    return RunAhead(source.function(feeds), drain)
