"""Doing many runs of an enqueue op at once, as a dataset's `map` does with its function."""

from collections import deque
from collections.abc import Callable
from typing import Any

from stillflow.core.errors import OpError
from stillflow.core.spec import Array
from stillflow.core.tensor import Operation
from stillflow.ops import queues
from stillflow.pipelines import chunks, readers, vectorizing
from stillflow.runtime.engine import Engine
from stillflow.runtime.plan import Plan

_FIRST_ROWS, _MOST_ROWS = 16, 1024


def _is_source(op: Operation) -> bool:
    is_direct = not op.control_inputs and all("_create" in tensor.op.attrs for tensor in op.inputs)
    return op.type in ("QueueDequeueV2", "ReaderReadV2") and is_direct


class BulkEnqueue:
    """An enqueue of what pure ops make of one record, or of one element of another queue."""

    def __init__(self, op: Operation, source: Operation, ops: list[Operation], engine: Engine, run: Any) -> None:
        self._op, self._source, self._engine = op, source, engine
        self._run: Callable[..., Any] = run
        self._varying: list[Operation] = []
        self._fixed: list[Operation] = []
        varying = {source}
        for other in ops:
            if varies := other.definition.random or any(tensor.op in varying for tensor in other.inputs):
                varying.add(other)
            (self._varying if varies else self._fixed).append(other)
        self._constants: dict[Any, Array] | None = None
        self._rows, self._singles = _FIRST_ROWS, deque[Any]()

    @classmethod
    def of(cls, op: Any, engine: Engine, run: Any) -> "BulkEnqueue | None":
        """None if the op is of another form. `run` is its session's."""
        if not isinstance(op, Operation) or op.type != "QueueEnqueueV2":
            return None
        ops = [other for other in Plan.make([], [], [op]).orders[None] if other is not op]
        sources = list(filter(_is_source, ops))
        ops = [other for other in ops if other not in sources and "_create" not in other.attrs]
        inputs = [*op.inputs[1:], *(tensor for other in ops for tensor in other.inputs)]
        if len(sources) != 1 or any("_create" in tensor.op.attrs for tensor in inputs):
            return None
        return cls(op, sources[0], ops, engine, run) if all(map(vectorizing.can_go_ahead, ops)) else None

    def __call__(self, room: float) -> None:
        """Stands for one run or more, and for no more than `room`."""
        if not self._singles:
            with self._engine.lock:
                queue, source, *names = (
                    self._engine.store.held(x.op) for x in (self._op.inputs[0], *self._source.inputs)
                )
            count = int(max(min(room, self._rows), 1))
            columns = readers.next_columns(source, names[0], count) if names else self._next_elements(source, count)
            try:
                elements = self._elements(queue, columns)
            except (ValueError, OpError):
                # Nothing has taken effect. The error is met again in its turn, if the program gets so far.
                self._singles.extend(zip(*map(chunks.rows, columns), strict=True))
            else:
                queue.put(elements)
                return
        self._run(self._op, dict(zip(self._source.outputs, self._singles.popleft(), strict=True)))

    def _next_elements(self, source: Any, count: int) -> list[Array]:
        columns = zip(*source.take_at_hand(count), strict=True)
        shapes = source.attrs["shapes"] or [None] * len(self._source.outputs)
        return [
            queues.stacked(values, x.spec.dtype, dims)
            if dims is not None and None not in dims
            else chunks.column_of(queues.as_arrays(values, [x.spec.dtype] * len(values)))
            for values, x, dims in zip(columns, self._source.outputs, shapes, strict=True)
        ]

    def _elements(self, queue: Any, columns: list[Array]) -> list[Any]:
        if self._constants is None:
            (once := vectorizing.Batch(1, {})).run(self._fixed)
            self._constants = once.shared
        with self._engine.lock:
            slots = {op: self._engine.store.stream(op) for op in self._varying if op.definition.random}
            if slots:
                self._engine.drain()
            batch = vectorizing.Batch(len(columns[0]), {op: slot.snapshot() for op, slot in slots.items()})
            batch.shared.update(self._constants)
            batch.columns.update(zip(self._source.outputs, columns, strict=True))
            batch.run(self._varying)
            results = list(map(batch.column, self._op.inputs[1:]))
            if chunks.Uneven in map(type, results):
                elements = [queues.element_of(queue, row) for row in zip(*map(chunks.rows, results), strict=True)]
            else:
                elements = queues.elements_of(queue, results)
            for op, slot in slots.items():
                slot.set(batch.streams[op])
        self._rows = min(2 * self._rows, _MOST_ROWS, 4 * chunks.rows_at_once(list(batch.columns.values())))
        return elements
