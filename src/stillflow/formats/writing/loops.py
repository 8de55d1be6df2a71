"""Our loops as TensorFlow's. Each is opened before the first op inside it, and closed at its own."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from stillflow.core import dtypes
from stillflow.core.block import Block
from stillflow.core.tensor import Operation, Tensor
from stillflow.formats.writing import lists
from stillflow.formats.writing.frames import Frame
from stillflow.formats.writing.nodes import REF, VARIANT, Scope, Wire
from stillflow.formats.writing.values import Value, at_depth, is_read_by_rows, plain
from stillflow.ops.control import NO_LIMIT, Loop

if TYPE_CHECKING:
    from stillflow.formats.writing.graphs import Writer

_PARALLEL_ITERATIONS = 10


class Trail(NamedTuple):
    """The `Stack` handles on which a loop leaves values for one of its gradients, pass by pass."""

    passes: Wire
    """It is ready once all has been pushed."""
    indices: Wire
    rows: dict[Tensor, Wire]


def gradient_loops(ops: Sequence[Operation]) -> dict[Block, list[Loop]]:
    """For the body of a loop, the first derivatives that stand beside it. These get stacks, as in TensorFlow."""
    found: dict[Block, list[Loop]] = defaultdict(list)
    for op in ops:
        loop = op.attrs.get("construct")
        if isinstance(loop, Loop) and loop.body.mirror and (loop.sequences or loop.stacked):
            forward = loop.body.mirror[0]
            found[forward] += [loop] if forward.parent is loop.body.parent and not forward.mirror else []
    return found


class Cycle:
    """A loop that is being written. Its first carried value counts the passes, and each stack is one more."""

    def __init__(self, writer: "Writer", op: Operation, outer: Scope) -> None:
        self._writer, self._op, self._outer = writer, op, outer
        self._loop = loop = op.attrs["construct"]
        assert isinstance(loop, Loop)
        overlaps = not op.acts and not _draws(loop)
        self._frame = frame = Frame(outer, op.name, writer.waits(op), _PARALLEL_ITERATIONS if overlaps else 1)
        self._trail = writer.trails.get(loop)
        self._pops: list[Wire] = []
        self._limit = (
            self._trail.passes if self._trail else outer.scalar(writer.values[loop.limit].wire, loop.limit.spec.dims)
        )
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
        if self._trail:
            self._row = frame.body.node("Identity", self._pop(self._trail.indices, int(dtypes.int32)))
        elif loop.reverse:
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
        given = self._loop.sequences[parameter.op.attrs["_position"]]
        if self._trail and given in self._trail.rows:
            kind = VARIANT if self._writer.depth(parameter) else int(given.spec.dtype)
            return self._pop(self._trail.rows[given], kind)
        sequence, outer = self._writer.values[given], self._outer
        if not (sequence.depth or sequence.array):
            handle, flow = self._array(sequence, self._limit)
            flow = outer.node(
                "TensorArrayScatterV3", handle, outer.node("Range", 0, self._limit, 1), sequence.wire, flow
            )
            sequence = sequence._replace(wire=flow, array=(handle, self._limit))
        return lists.item(self._frame.body, sequence, self._row)

    def _pop(self, stack: Wire, kind: int) -> Wire:
        self._pops.append(self._frame.body.node("StackPopV2", stack, elem_type=kind))
        return self._pops[-1]

    def _leave_trail(self, gradient: Loop) -> Trail:
        """A second counter keeps the pushes in order, and runs them only if the gradient is needed."""
        writer, frame, pushes = self._writer, self._frame, []
        inside, passes = frame.split(counter := frame.carry(self._outer.constant(0)))

        def push(wire: Wire) -> Wire:
            stack = self._outer.node("StackV2", -1, elem_type=wire.type % REF)
            pushes.append(frame.body.node("StackPushV2", stack, wire, after=[inside]))
            return stack

        kept = dict(zip(self._loop.stacks, self._loop.stacked, strict=True))
        once = [x for x, uses in Counter(gradient.sequences).items() if uses == 1 and x in kept]
        rows = {x: push(at_depth(frame.body, writer.values[kept[x]], max(writer.depth(x) - 1, 0))) for x in once}
        trail = Trail(passes, push(self._row), rows)
        frame.update(counter, frame.body.node("Add", inside, 1, after=pushes))
        return trail

    def _is_only_popped(self, stack: Tensor) -> bool:
        trails = [self._writer.trails.get(op.attrs.get("construct")) for op in stack.consumers()]
        return self._op.block is None and is_read_by_rows(stack) and all(t and stack in t.rows for t in trails)

    def _array(self, rows: Value, size: Wire | None, **attrs: Any) -> list[Wire]:
        attrs |= {"dtype": rows.dtype, "element_shape": rows.row_dims, "clear_after_read": False}
        return self._outer.nodes(
            "TensorArrayV3", [size or self._outer.constant(0)], {**attrs, "dynamic_size": size is None}
        )

    def close(self) -> tuple[list[Value], Wire]:
        """The outputs, and what to wait for until it has run."""
        self._start_body()
        writer, loop, frame = self._writer, self._loop, self._frame
        frame.update(self._counter, frame.body.node("Add", self._pass, 1, after=self._pops), writer.effects(loop.body))
        writer.trails.update(
            (gradient, self._leave_trail(gradient)) for gradient in writer.gradients.get(loop.body, ())
        )
        for carried, inside, update in zip(self._carried, loop.carried, loop.updates, strict=True):
            frame.update(carried, at_depth(frame.body, writer.values[update], writer.depth(inside)))
        outputs = list(map(writer.value, self._op.outputs, [self._count, *self._finals]))
        return outputs + list(map(self._stack, loop.stacked, loop.stacks)), self._count

    def _stack(self, row: Tensor, stack: Tensor) -> Value:
        writer, frame, outer = self._writer, self._frame, self._outer
        size = None if self._loop.condition else self._limit
        rows = writer.value(stack, self._count)
        if self._is_only_popped(stack):
            return rows
        given = at_depth(frame.body, writer.values[row], max(rows.depth - 1, 0))
        if rows.depth:
            start = lists.blank(outer, size or 0, rows.dtype, rows.depth)
        else:
            # Only what is kept for a gradient, and the gradient of that, may change shape.
            mirror = self._loop.body.mirror
            alike = stack.value_index < self._op.first_kept and not (mirror and mirror[0].mirror)
            handle, start = self._array(rows, size, identical_element_shapes=alike)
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
