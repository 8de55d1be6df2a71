"""Our conditionals as TensorFlow's. Each is opened before the first op inside it, and closed at its own."""

from typing import TYPE_CHECKING

import numpy as np

from stillflow.core import dtypes
from stillflow.core.block import Block
from stillflow.core.tensor import Operation, Tensor
from stillflow.formats.writing import lists
from stillflow.formats.writing.frames import branches
from stillflow.formats.writing.nodes import Scope, Wire
from stillflow.formats.writing.values import Value, at_depth
from stillflow.ops.control import Conditional, variable_behind
from stillflow.ops.shaping import zero

if TYPE_CHECKING:
    from stillflow.formats.writing.graphs import Writer


class Fork:
    """A conditional that is being written."""

    def __init__(self, writer: "Writer", op: Operation, outer: Scope) -> None:
        self._writer, self._op, self._outer = writer, op, outer
        self._conditional: Conditional = op.attrs["construct"]
        given = self._conditional.predicate
        predicate = outer.scalar(writer.values[given].wire, given.spec.dims)
        if op.writes and variable_behind(given):
            # In TensorFlow a read shares the variable's memory, so a branch's write would turn the later Switches.
            predicate = outer.node("Snapshot", predicate, after=writer.waits(op))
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
            return lists.blank(side, 0, spec.dtype, depth)
        return side.constant(np.broadcast_to(zero(spec.dtype.numpy), [n or 0 for n in spec.dims or ()]), spec.dtype)

    def _merge(self, wires: list[Wire], ends: list[list[Wire]]) -> Wire:
        results = [
            side.node("Identity", wire, after=after) if after else side.bring(wire)
            for side, wire, after in zip(self._sides, wires, ends, strict=True)
        ]
        return self._outer.node("Merge", *(wire._replace(scope=self._outer) for wire in results[::-1]))


def initialized_value(scope: Scope, variable: Value, initial: Value) -> Wire:
    """The variable if it has a value, and otherwise the value that it is to start with."""
    is_resource = variable.wire.type == int(dtypes.resource)
    ready = scope.node("VarIsInitializedOp" if is_resource else "IsVariableInitialized", variable.wire)
    yes, no = branches(scope, scope.sheet.prefix, ready)
    read = yes.node("ReadVariableOp" if is_resource else "Identity", variable.wire, dtype=variable.dtype)
    return scope.node("Merge", no.bring(initial.wire)._replace(scope=scope), read._replace(scope=scope))
