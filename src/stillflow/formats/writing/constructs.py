"""Our conditionals and loops as TensorFlow's. Each is opened before the first op inside it, and closed at its own."""

from typing import TYPE_CHECKING, Any

import numpy as np

from stillflow.core import dtypes
from stillflow.core.block import Block
from stillflow.core.tensor import Operation, Tensor
from stillflow.formats.writing import lists
from stillflow.formats.writing.frames import Frame, branches
from stillflow.formats.writing.nodes import VARIANT, Scope, Wire
from stillflow.formats.writing.values import Value, at_depth, is_read_by_rows, plain
from stillflow.ops.control import NO_LIMIT, Conditional, Loop
from stillflow.ops.shaping import zero

if TYPE_CHECKING:
    from stillflow.formats.writing.graphs import Writer

_PARALLEL_ITERATIONS = 10


class Fork:
    """A conditional that is being written."""

    def __init__(self, writer: "Writer", op: Operation, outer: Scope) -> None:
        self._writer, self._op, self._outer = writer, op, outer
        self._conditional: Conditional = op.attrs["construct"]
        given = self._conditional.predicate
        predicate = outer.scalar(writer.values[given].wire, given.spec.dims)
        self._sides = branches(outer, op.name, predicate, writer.waits(op))

    def scope(self, block: Block) -> Scope:
        return self._sides[block is self._conditional.blocks[1]]

    def close(self) -> tuple[list[Value], Wire]:
        """The outputs, and what to wait for until it has run."""
        ends = [self._writer.effects(block) for block in self._conditional.blocks]
        outputs = []
        for pair, output in zip(self._conditional.results, self._op.outputs, strict=True):
            merged = self._merge(
                [self._result(side, x, output) for side, x in zip(self._sides, pair, strict=True)], ends
            )
            outputs.append(self._writer.value(output, merged))
        return outputs, self._merge([side.pivot for side in self._sides], ends)

    def _result(self, side: Scope, given: Tensor | None, output: Tensor) -> Wire:
        depth, spec = self._writer.depth(output), output.spec
        if given is not None:
            return at_depth(side, self._writer.values[given], depth)
        if depth:
            return lists.blank(side, 0, VARIANT if depth > 1 else int(spec.dtype))
        return side.constant(np.broadcast_to(zero(spec.dtype.numpy), [n or 0 for n in spec.dims or ()]), spec.dtype)

    def _merge(self, wires: list[Wire], ends: list[list[Wire]]) -> Wire:
        results = [
            side.node("Identity", wire, after=after) if after else side.bring(wire)
            for side, wire, after in zip(self._sides, wires, ends, strict=True)
        ]
        return self._outer.node("Merge", *(wire._replace(scope=self._outer) for wire in results[::-1]))


class Cycle:
    """A loop that is being written. Its first carried value counts the passes, and each stack is one more."""

    def __init__(self, writer: "Writer", op: Operation, outer: Scope) -> None:
        self._writer, self._op, self._outer = writer, op, outer
        self._loop = loop = op.attrs["construct"]
        assert isinstance(loop, Loop)
        overlaps = not op.acts and not _draws(loop)
        self._frame = frame = Frame(outer, op.name, writer.waits(op), _PARALLEL_ITERATIONS if overlaps else 1)
        self._limit = outer.scalar(writer.values[loop.limit].wire, loop.limit.spec.dims)
        self._counter = frame.carry(outer.constant(0))
        self._carried = []
        for position, (initial, inside) in enumerate(zip(loop.initial, loop.carried, strict=True)):
            start = at_depth(outer, writer.values[initial], writer.depth(inside))
            name = loop.tested[position].op.name if loop.tested else None
            self._carried.append(frame.carry(start, name, **writer.shapes([inside], ())))
        writer.values.update((x, writer.value(x, wire)) for x, wire in zip(loop.tested, self._carried, strict=False))
        self._has_body = False

    def scope(self, block: Block) -> Scope:
        if block is not self._loop.body:
            return self._frame.condition
        self._start_body()
        return self._frame.body

    def _start_body(self) -> None:
        if self._has_body:
            return
        self._has_body = True
        writer, loop, frame = self._writer, self._loop, self._frame
        frame.go_on(self._verdict())
        self._pass, self._count = frame.split(self._counter)
        self._finals = []
        for inside, carried in zip(loop.carried, self._carried, strict=True):
            wire, final = frame.split(carried, inside.op.name, **writer.shapes([inside]))
            writer.values[inside] = writer.value(inside, wire)
            self._finals.append(final)
        self._row = self._pass
        if loop.reverse:
            self._row = frame.body.node("Sub", self._outer.node("Sub", self._limit, 1), self._pass)

    def _verdict(self) -> Wire:
        loop, condition = self._loop, self._frame.condition
        if loop.verdict is None:
            return condition.node("Less", self._counter, self._limit)
        verdict = condition.scalar(self._writer.values[loop.verdict].wire, loop.verdict.spec.dims)
        if after := self._writer.effects(loop.condition):
            verdict = condition.node("Identity", verdict, after=after)
        if loop.limit.spec.value == NO_LIMIT:
            return verdict
        return condition.node("LogicalAnd", condition.node("Less", self._counter, self._limit), verdict)

    def read(self, parameter: Tensor) -> Wire:
        """This pass's row of a sequence."""
        sequence, outer = self._writer.values[self._loop.sequences[parameter.op.attrs["_position"]]], self._outer
        if not (sequence.depth or sequence.array):
            handle, flow = self._array(sequence, self._limit)
            flow = outer.node(
                "TensorArrayScatterV3", handle, outer.node("Range", 0, self._limit, 1), sequence.wire, flow
            )
            sequence = sequence._replace(wire=flow, array=(handle, self._limit))
        return lists.item(self._frame.body, sequence, self._row)

    def _array(self, rows: Value, size: Wire | None) -> list[Wire]:
        attrs: dict[str, Any] = {"dtype": rows.dtype, "element_shape": rows.row_dims, "clear_after_read": False}
        return self._outer.nodes(
            "TensorArrayV3", [size or self._outer.constant(0)], {**attrs, "dynamic_size": size is None}
        )

    def close(self) -> tuple[list[Value], Wire]:
        """The outputs, and what to wait for until it has run."""
        self._start_body()
        writer, loop, frame = self._writer, self._loop, self._frame
        frame.update(self._counter, frame.body.node("Add", self._pass, 1), writer.effects(loop.body))
        for carried, inside, update in zip(self._carried, loop.carried, loop.updates, strict=True):
            frame.update(carried, at_depth(frame.body, writer.values[update], writer.depth(inside)))
        outputs = list(map(writer.value, self._op.outputs, [self._count, *self._finals]))
        return outputs + list(map(self._stack, loop.stacked, loop.stacks)), self._count

    def _stack(self, row: Tensor, stack: Tensor) -> Value:
        writer, frame, outer = self._writer, self._frame, self._outer
        size = None if self._loop.condition else self._limit
        rows = writer.value(stack, self._count)
        given = at_depth(frame.body, writer.values[row], max(rows.depth - 1, 0))
        if rows.depth:
            start = lists.blank(outer, size or 0, rows.row_type)
        else:
            handle, start = self._array(rows, size)
        inside, final = frame.split(carried := frame.carry(start))
        if not rows.depth:
            frame.update(carried, frame.body.node("TensorArrayWriteV3", handle, self._row, given, inside))
            rows = rows._replace(wire=final, array=(handle, size or self._count))
            return rows if is_read_by_rows(stack) else writer.value(stack, plain(outer, rows))
        if size is None:
            inside = frame.body.node("TensorListResize", inside, frame.body.node("Add", self._pass, 1))
        frame.update(carried, frame.body.node("TensorListSetItem", inside, self._row, given))
        return rows._replace(wire=final)


def _draws(construct: Any) -> bool:
    """Whether it draws random numbers, which must come in the order of the passes."""
    pending = [construct]
    while pending:
        ops = [op for block in pending.pop().blocks for op in block.ops]
        if any(op.definition.random for op in ops):
            return True
        pending += [op.attrs["construct"] for op in ops if "construct" in op.attrs]
    return False


def initialized_value(scope: Scope, variable: Value, initial: Value) -> Wire:
    """The variable if it has a value, and otherwise the value that it is to start with."""
    is_resource = variable.wire.type == int(dtypes.resource)
    ready = scope.node("VarIsInitializedOp" if is_resource else "IsVariableInitialized", variable.wire)
    yes, no = branches(scope, scope.sheet.prefix, ready)
    read = yes.node("ReadVariableOp" if is_resource else "Identity", variable.wire, dtype=variable.dtype)
    return scope.node("Merge", no.bring(initial.wire)._replace(scope=scope), read._replace(scope=scope))
