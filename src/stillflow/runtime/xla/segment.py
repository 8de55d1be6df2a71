"""A compiled program that runs when it is called."""

import functools
import itertools
from collections import deque
from collections.abc import Sequence

import numpy as np

from stillflow.core import dtypes
from stillflow.core.spec import Array, Spec
from stillflow.runtime import costs, host, words
from stillflow.runtime.program import Executable, Program
from stillflow.runtime.store import Store
from stillflow.runtime.xla import backend, tracing
from stillflow.runtime.xla.state import StateLink, interrupts_deferred


class Segment:
    """Small feeds go in through one buffer, and small results come back in one, behind the written state."""

    def __init__(self, program: Program, store: Store, device: backend.Device) -> None:
        self._program = program
        self._state = state = StateLink(program, store, device)
        small = [spec for spec in program.feeds if words.is_small(spec)]
        large = [spec for spec in program.feeds if not words.is_small(spec)]
        starts, end = words.offsets(small)
        staging = words.buffer(max(end, 1))
        views = {spec: words.view(staging, start, spec) for start, spec in zip(starts, small, strict=True)}
        self._staging = backend.window(staging, device)
        self._feed_views = [views.get(spec) for spec in program.feeds]

        returned = [Spec(dtypes.uint32, ()), *(spec for spec in program.results if words.is_small(spec))]
        places, end = words.offsets(returned)
        self._landing = words.buffer(end)
        views = {spec: words.view(self._landing, place, spec) for place, spec in zip(places, returned, strict=True)}
        self._result_views = [views.get(spec) for spec in program.results]
        count = len(state.signature)

        def step(*arguments: Array) -> tuple[Array, ...]:
            inputs = state.receive(arguments[:count]) | tracing.unpack(arguments[count], starts, small)
            inputs |= dict(zip(large, arguments[count + 1 :], strict=True))
            results, writes, ok = tracing.trace(program, inputs, state.donated)
            pieces, large_writes = state.send(arguments, writes)
            pairs = list(zip(results, self._result_views, strict=True))
            packed = tracing.pack([*pieces, ok.astype(np.uint32), *(r for r, view in pairs if view is not None)])
            return packed, *large_writes, *(result for result, view in pairs if view is None)

        signature = [*state.signature, (staging.shape, staging.dtype), *((s.dims, s.dtype.numpy) for s in large)]
        cost = costs.on_xla(program.steps)
        self._compiled = backend.compile_function(step, signature, state.donated_positions, device, cost)

    def run(self, *feeds: Array) -> Sequence[Array]:
        arguments = [*self._state.arguments(), self._staging]
        for view, feed in zip(self._feed_views, feeds, strict=True):
            if view is None:
                arguments.append(feed)
            else:
                view[...] = feed
        if self._state.donated:
            with interrupts_deferred():
                results = self._step(arguments)
        else:
            results = self._step(arguments)
        # A guard failed and the state is as it was. NumPy can say what went wrong.
        return self._on_numpy(*feeds) if results is None else results

    def _step(self, arguments: list[Array]) -> list[Array] | None:
        state, landing = self._state, self._landing
        packed, *large = self._compiled(*arguments)
        packed = np.asarray(packed)
        boundary = len(state.written)
        landing[:] = packed[boundary:]
        if not landing[0]:
            for slot, unchanged in zip(state.large_writes, large, strict=False):
                if slot in state.donated:
                    slot.value = unchanged
            return None
        if large:
            stores = map(setattr, state.large_writes, itertools.repeat("value"), large)
            # No Python code runs from here to the last store, so Ctrl-C cannot split the step.
            state.written[:] = packed[:boundary]
            deque(stores, 0)
            del large[: len(state.large_writes)]
        elif boundary:
            state.written[:] = packed[:boundary]
        return [np.array(large.pop(0)) if view is None else view.copy() for view in self._result_views]

    @functools.cached_property
    def _on_numpy(self) -> Executable:
        return host.build(self._program)
