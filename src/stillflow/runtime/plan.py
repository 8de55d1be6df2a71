"""A plan: the ops that one set of fetches needs, in the order in which they take effect."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from stillflow.core.tensor import Operation, Tensor


@dataclass(frozen=True)
class Plan:
    feeds: Sequence[Tensor]
    fetches: Sequence[Tensor]
    order: Sequence[Operation]

    @classmethod
    def make(cls, feeds: Sequence[Tensor], fetches: Sequence[Tensor], targets: Sequence[Operation]) -> "Plan":
        fed = set(feeds)
        roots = [*targets, *(tensor.op for tensor in fetches if tensor not in fed)]
        return cls(feeds, fetches, _schedule(_prune(roots, fed)))


def _prune(roots: list[Operation], fed: set[Tensor]) -> dict[Operation, set[Operation]]:
    """Each needed op, with the ops that it waits for."""
    needs: dict[Operation, set[Operation]] = {}
    while roots:
        op = roots.pop()
        if op not in needs:
            needs[op] = {*op.control_inputs, *(tensor.op for tensor in op.inputs if tensor not in fed)}
            roots.extend(needs[op])
    return needs


def _turn(op: Operation) -> tuple[bool, int, Operation]:
    # An initial value that copies another variable waits like a write, so that it sees that one's initializer.
    return bool(op.definition.refs) or op.type == "_InitializedValue", op.index, op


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
