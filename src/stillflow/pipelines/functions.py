"""Running a traced function on a stream's elements."""

import dataclasses
import functools
import re
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stillflow.core.block import Block
from stillflow.core.errors import OpError
from stillflow.core.spec import Array
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops import philox
from stillflow.pipelines import chunks, threads, vectorizing
from stillflow.pipelines.chunks import Chunk, Stream
from stillflow.pipelines.recipes import Run
from stillflow.runtime.dispatch import Dispatcher
from stillflow.runtime.engine import Engine
from stillflow.runtime.plan import Plan
from stillflow.runtime.program import Executable

_NAMED = ("Const", "VariableV2", "VarHandleOp")
_DECODERS = ("DecodeJpeg", "DecodeAndCropJpeg", "DecodePng", "DecodeGif", "DecodeBmp")
_FIRST_ROWS = 16
_CORES = min(threads.cores(), 8)
"""Beyond these, threads that decode would mostly wait for the interpreter."""


class Function:
    """A block of a graph that belongs to no op. It uses outer tensors, whose values come with each dataset."""

    def __init__(self, block: Block, ops: list[Operation], arguments: list[Tensor], results: list[Tensor]) -> None:
        """`ops` are those of the block and of all blocks within it."""
        self.block, self.arguments, self.results = block, arguments, results
        inside = set(ops)
        used = dict.fromkeys([*(tensor for op in ops for tensor in op.inputs), *results])
        outer = [tensor for tensor in used if tensor.op not in inside]
        self._named = [tensor for tensor in outer if tensor.op.type in _NAMED]
        self.captures = [tensor for tensor in outer if tensor.op.type not in _NAMED]
        self.uses_variables = any(tensor.is_handle for tensor in self._named)
        self.calls_python = any(op.type in ("PyFunc", "EagerPyFunc") for op in ops)
        self.decodes = any(op.type in _DECODERS for op in ops)
        self.is_pure = not self.uses_variables and all(
            vectorizing.only_reads(op) or not op.definition.effect for op in ops
        )
        self.draws = [op for op in ops if op.definition.random]
        self.is_seeded = any(op.attrs["seed"] or op.attrs["seed2"] for op in self.draws)

    def plan(self, feeds: Sequence[Tensor], done: Sequence[Operation] = ()) -> Plan:
        acting = [op for op in self.block.ops if op.acts and op not in done and not vectorizing.only_reads(op)]
        plan = Plan.unchecked([*feeds, *self._named], self.results, acting, done)
        order = [*(tensor.op for tensor in self._named), *plan.orders.get(self.block, ())]
        return dataclasses.replace(plan, feeds=feeds, orders={**plan.orders, None: order})

    @functools.cached_property
    def whole(self) -> Plan:
        return self.plan([*self.arguments, *self.captures])

    @functools.cached_property
    def front(self) -> list[Operation]:
        """The ops that come before the first which must see one element at a time."""
        order = [op for op in self.whole.orders[None] if op.block is self.block or op.type == "Const"]
        return order[: next((i for i, op in enumerate(order) if not vectorizing.can_go_ahead(op)), len(order))]

    @functools.cached_property
    def rest(self) -> Plan | None:
        """What is left after those, fed with what it needs of their results."""
        front = set(self.front)
        if not (left := [op for op in self.whole.needs if op.block is self.block and op not in front]):
            return None
        made = [x for op in self.front if op.block is self.block and op.type != "Const" for x in op.outputs]
        used = {*self.results, *(tensor for op in left for tensor in op.inputs)}
        feeds = [tensor for tensor in (*self.arguments, *self.captures, *made) if tensor in used]
        return self.plan(feeds, [op for op in self.front if op.type != "Const"])


class _Prepared:
    """A function's programs for one iterator."""

    def __init__(self, function: Function, run: Run) -> None:
        self.function, self.rows = function, _FIRST_ROWS
        if is_slow := function.calls_python or function.decodes:
            run.may_be_slow.set()
        if not function.is_pure:
            run.shows_timing.set()
        # Slow work gets an engine to itself, so that its lock holds up no other thread.
        if function.uses_variables:
            self.engine = run.session
        else:
            self.engine = Engine(use_gpu=False) if is_slow else run.own(run.branch)
        with self.engine.lock:
            for op in function.draws:
                self.engine.store.stream(op).set(philox.start(op.attrs["seed"], op.attrs["seed2"]))

    @functools.cached_property
    def whole(self) -> Executable:
        return self._runner(self.function.whole)

    @functools.cached_property
    def rest(self) -> Executable:
        assert self.function.rest is not None
        return self._runner(self.function.rest)

    def _runner(self, plan: Plan) -> Executable:
        return Dispatcher(plan, self.engine, declared=0).function()


@dataclasses.dataclass
class Closure:
    """A function, with the values of the outer tensors that it uses."""

    function: Function
    captured: list[Array]

    def _prepared(self, run: Run) -> _Prepared:
        by_branch: dict[Any, _Prepared] = run.state.setdefault(self.function, {})
        if run.branch not in by_branch:
            by_branch[run.branch] = _Prepared(self.function, run)
        return by_branch[run.branch]

    def call(self, run: Run, arrays: Sequence[Array]) -> Sequence[Array]:
        return self._prepared(run).whole(*arrays, *self.captured)

    def results(self, run: Run, stream: Stream) -> Iterator[tuple[Chunk, Chunk] | OpError]:
        """The stream's elements, each chunk with the function's results for it."""
        yield from self._results(self._prepared(run), run, stream)

    def _results(self, prepared: _Prepared, run: Run, stream: Stream) -> Iterator[tuple[Chunk, Chunk] | OpError]:
        function = self.function
        pays = function.rest is None or any(op.type != "Const" for op in function.front)
        goes_ahead = pays and not (run.may_stop and function.is_seeded)
        for item in stream:
            if isinstance(item, OpError):
                yield item
            elif len(item[-1]) == 1 or not goes_ahead:
                yield from self._singly(prepared, item)
            else:
                start = 0
                while start < len(item[-1]):
                    piece = chunks.part(item, start, start := start + prepared.rows)
                    yield from self._together(prepared, piece)

    def side_by_side(self, run: Run, stream: Stream, count: int) -> Iterator[tuple[Chunk, Chunk] | OpError]:
        """The same results, from threads if the function is slow and the order of calls is free.

        There are `count` of them. Decoding images takes more unasked, where nothing could tell the difference.
        """
        function, own = self.function, threading.local()
        in_pieces = function.decodes and function.is_pure
        size = max(count, _CORES) if in_pieces and not run.may_stop else count
        if size < 2 or not (function.calls_python or function.decodes) or function.uses_variables or function.is_seeded:
            yield from self.results(run, stream)
            return
        own.prepared = first = self._prepared(run)
        rows = 1

        def pieces() -> Stream:
            nonlocal rows
            for item in stream:
                if isinstance(item, OpError):
                    yield item
                    continue
                start = 0
                while start < len(item[-1]):
                    rows = min(first.rows if in_pieces else 1, len(item[-1]))
                    yield chunks.part(item, start, start := start + rows)

        def work(piece: Chunk | OpError) -> list[tuple[Chunk, Chunk] | OpError]:
            own.prepared = getattr(own, "prepared", None) or _Prepared(function, run)
            return list(self._results(own.prepared, run, iter([piece])))

        def is_wanted(slowness: float) -> bool:
            return slowness > rows and (count > 1 or not run.shows_timing.is_set())

        for results in threads.in_order(pieces(), work, run, size, lambda: 2 * size, is_wanted):
            yield from results

    def _singly(self, prepared: _Prepared, chunk: Chunk) -> Iterator[tuple[Chunk, Chunk] | OpError]:
        for row in range(len(chunk[-1])):
            yield _attempt(prepared.whole, [*chunks.element(chunk, row), *self.captured], chunk, row)

    def _together(self, prepared: _Prepared, chunk: Chunk) -> Iterator[tuple[Chunk, Chunk] | OpError]:
        function, count = self.function, len(chunk[-1])
        streams = {op: prepared.engine.store.stream(op) for op in function.draws}
        batch = vectorizing.Batch(count, {op: slot.snapshot() for op, slot in streams.items()})
        batch.columns.update(zip(function.arguments, chunk, strict=False))
        batch.shared.update(zip(function.captures, self.captured, strict=True))
        try:
            batch.run(function.front)
        except (ValueError, OpError):
            # Nothing has taken effect. The error is met again in its turn, and in fewer elements' company next time.
            prepared.rows = max(_FIRST_ROWS, prepared.rows // 4)
            yield from self._singly(prepared, chunk)
            return
        for op, slot in streams.items():
            slot.set(batch.streams[op])
        # A draw takes as long for a few elements as for hundreds.
        slack = 16 if function.draws else 4
        prepared.rows = min(8 * prepared.rows, chunks.rows_at_once([chunk[-1], *batch.columns.values()]) * slack)
        if function.rest is None:
            yield chunk, [*map(batch.column, function.results), chunk[-1]]
            return
        given = [*map(batch.column, function.rest.feeds), chunk[-1]]
        for row in range(count):
            yield _attempt(prepared.rest, chunks.element(given, row), chunk, row)


def _attempt(program: Executable, arrays: list[Array], chunk: Chunk, row: int) -> tuple[Chunk, Chunk] | OpError:
    given = chunks.part(chunk, row, row + 1)
    try:
        return given, chunks.single(program(*arrays), given[-1])
    except OpError as error:
        return _located(error, np.ravel(given[-1][0]))


def _located(error: OpError, places: Any) -> OpError:
    """Says which line of which file the element, or the record of a batch, came from."""
    record = re.search(r"\brecord (\d+)", error.message)
    position = int(record[1]) if record else 0
    if (record or len(places) == 1) and position < len(places) and places[position]:
        error.message = chunks.at_line(error.message, int(places[position]))
        error.args = (error.message,)
    return error
