"""A plan: the ops that one set of fetches needs, in the order in which they take effect."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from stillflow.core.block import Block, leak_complaint
from stillflow.core.errors import InaccessibleTensorError
from stillflow.core.tensor import Operation, Tensor


@dataclass(frozen=True)
class Plan:
    feeds: Sequence[Tensor]
    fetches: Sequence[Tensor]
    orders: Mapping[Block | None, list[Operation]]
    """The ops of each branch and loop, and under None those outside all of them."""
    used: set[Tensor]
    """The outputs and parameters of conditionals and loops that are needed."""
    needs: Mapping[Operation, set[Operation]]
    """Each op, with those of its own block that go before it."""

    @classmethod
    def make(
        cls,
        feeds: Sequence[Tensor],
        fetches: Sequence[Tensor],
        targets: Sequence[Operation],
        done: Collection[Operation] = (),
    ) -> "Plan":
        """The ops that are `done` have run in an earlier stage."""
        for op in (*(tensor.op for tensor in (*feeds, *fetches)), *targets):
            if op.block is not None:
                raise InaccessibleTensorError(f"cannot feed or fetch {op.name!r}: {leak_complaint(op)}")
        return cls.unchecked(feeds, fetches, targets, done)

    @classmethod
    def unchecked(
        cls,
        feeds: Sequence[Tensor],
        fetches: Sequence[Tensor],
        targets: Sequence[Operation],
        done: Collection[Operation],
    ) -> "Plan":
        """Likewise for the inside of a block, if all that it uses of the outside is fed."""
        pruning = _Pruning({*feeds, *done})
        pruning.follow([*targets, *fetches])
        orders = defaultdict(list)
        for op in _schedule(pruning.needs):
            orders[op.block].append(op)
        return cls(feeds, fetches, orders, pruning.used, pruning.needs)


class _Pruning:
    """Finds each needed op, with the ops of its own block that it waits for. Unused loop variables need nothing."""

    def __init__(self, fed: set[Tensor | Operation]) -> None:
        self.fed = fed
        self.needs: dict[Operation, set[Operation]] = {}
        self.used: set[Tensor] = set()
        self._pending: list[Operation | Tensor] = []

    def follow(self, roots: list[Operation | Tensor]) -> None:
        self._pending = [root for root in roots if root not in self.fed]
        while self._pending:
            item = self._pending.pop()
            op = item.op if isinstance(item, Tensor) else item
            if op not in self.needs:
                self._add(op)
            owner = op.block.owner if op.block and op.type == "_Parameter" else op
            if isinstance(item, Tensor) and item not in self.used and owner and "construct" in owner.attrs:
                self.used.add(item)
                self._need(owner, owner.attrs["construct"].needs(item))

    def _add(self, op: Operation) -> None:
        self.needs[op] = set()
        if construct := op.attrs.get("construct"):
            acting = [inner for block in construct.blocks if block.in_order for inner in block.ops if inner.acts]
            self._need(op, [*op.control_inputs, *construct.controls(), *acting])
        else:
            self._need(op, [*op.control_inputs, *op.inputs])

    def _need(self, op: Operation, items: Sequence[Operation | Tensor | None]) -> None:
        for item in items:
            if item is None or item in self.fed:
                continue
            self._pending.append(item)
            earlier = item.op if isinstance(item, Tensor) else item
            if earlier is op or (earlier.block and earlier.block.owner is op):
                continue
            waiting: Operation | None = op
            while waiting and waiting.block is not earlier.block:
                waiting = waiting.block.owner if waiting.block else None
            if waiting is None:
                raise ValueError(op.blame(leak_complaint(earlier)))
            self.needs[waiting].add(earlier)


def _turn(op: Operation) -> tuple[bool, int, Operation]:
    in_order = op.block.in_order if op.block else op.graph.is_function
    # An initial value that copies another variable waits like a write, so that it sees that one's initializer.
    return not in_order and (op.writes or op.type == "_InitializedValue"), op.index, op


def _schedule(needs: dict[Operation, set[Operation]]) -> list[Operation]:
    """Where TensorFlow leaves a race, reads go before writes, and writes in the order of their creation."""
    waiting = {op: len(needed) for op, needed in needs.items()}
    followers = defaultdict(list)
    for op, needed in needs.items():
        for earlier in needed:
            followers[earlier].append(op)
    ready = sorted(_turn(op) for op, count in waiting.items() if not count)
    order = []
    while ready:
        *_, op = heapq.heappop(ready)
        order.append(op)
        for follower in followers[op]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, _turn(follower))
    return order
