"""The control edges that TensorFlow needs where our order within a run does without them."""

import re
from collections import defaultdict
from collections.abc import Sequence

from stillflow.core.block import Block, enclosing
from stillflow.core.tensor import Operation, Tensor

_UPDATE = re.compile(r"(.+?)/update_")


def place(op: Operation) -> list[tuple[int, int]]:
    """Sorts ops by creation, except that a construct's come just before it, those of a loop's condition first."""
    owners = [(block.owner, block) for block in enclosing(op.block) if block.owner]
    around = [(owner.index, -owner.attrs["construct"].blocks.index(block)) for owner, block in owners]
    return [*around[::-1], (op.index, 1)]


def gates(ops: Sequence[Operation]) -> dict[Operation, tuple[Tensor, ...]]:
    """For an optimizer's writes, all the gradients of its step.

    An ordinary variable changes in place, so none may change while the gradient of another still reads it.
    """
    steps: dict[tuple[Block | None, str], list[Operation]] = defaultdict(list)
    for op in ops:
        if "/update_" in op.name and (match := _UPDATE.match(op.name)):
            steps[op.block, match[1]].append(op)
    found: dict[Operation, tuple[Tensor, ...]] = {}
    for members in steps.values():
        writes = [op for op in members if op.definition.refs and op.outputs]
        if len(writes) > 1 and any("Apply" in op.type or op.type.startswith("Scatter") for op in writes):
            earlier = (x for op in members for x in op.inputs if x.op.index < members[0].index)
            found |= dict.fromkeys(writes, tuple(x for x in dict.fromkeys(earlier) if x.op.inputs and not x.is_handle))
    return found


class WrittenOrder:
    """Keeps the effects of a function, and its reads of variables, in the order in which they were written."""

    def __init__(self) -> None:
        self.last_effect: list[Operation] = []
        self._reads: list[Operation] = []

    def add(self, op: Operation) -> list[Operation]:
        """What the op has to wait for."""
        if op.acts:
            earlier, self.last_effect, self._reads = self.last_effect + self._reads, [op], []
            return earlier
        if any(x.is_handle for x in op.inputs):
            self._reads.append(op)
            return self.last_effect
        return []


def written_order(
    ops: Sequence[Operation],
) -> tuple[dict[Operation, list[Operation]], dict[Block | None, WrittenOrder]]:
    """What each op of a function waits for, and the order of each of its blocks."""
    orders: dict[Block | None, WrittenOrder] = defaultdict(WrittenOrder)
    ordered = (op for op in ops if (op.block.in_order if op.block else op.graph.is_function))
    return {op: orders[op.block].add(op) for op in ordered}, orders
