"""The gradients of conditionals and loops, which are a conditional and a loop.

Gradient rules use the forward tensors as anywhere else. Each one that they use becomes an output of the forward op.
"""

import functools
from collections.abc import Sequence
from typing import Any

from stillflow.autodiff.reverse import Gradient, ancestors, as_slices, propagate, reached, stays_sparse
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.block import Block, leak_complaint, reach
from stillflow.core.indexed_slices import IndexedSlices
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.common import cast, join, shape_of
from stillflow.ops.control import IF, WHILE, Conditional, Loop

Seeds = list[tuple[Tensor, Any]]


def _ops_behind(targets: Sequence[Tensor], block: Block) -> list[Operation]:
    return ancestors(targets, lambda op: op.block is block)


def _through(block: Block, seeds: Seeds, sources: Sequence[Tensor]) -> list[Gradient | None]:
    return propagate(_ops_behind([tensor for tensor, _ in seeds], block), seeds, sources)


def _zeros(tensor: Tensor) -> Any:
    zeros = apply("_NoGradient", tensor)
    zeros.set_shape(tensor.shape)
    return zeros


def _parts(grad: Any, source: Tensor, sparse: bool) -> list[Tensor]:
    """A branch's gradient in the form that both branches give."""
    if not sparse:
        return [_zeros(source) if grad is None else grad._as_tensor()]
    if grad is None:
        empty = apply("Fill", join([0], shape_of(source)[1:]), source.spec.dtype.numpy.type(0))
        return [empty, apply("Fill", [0], dtypes.int64.numpy.type(0))]
    rows = as_slices(grad)
    return [rows.values, cast(rows.indices, dtypes.int64)]


def _conditional_gradient(op: Operation, *grads: Gradient | None, wanted: list[bool]) -> list[Any]:
    forward: Conditional = op.attrs["construct"]
    backward = Conditional(forward.predicate)
    sources = [tensor for tensor, needed in zip(op.inputs, wanted, strict=True) if needed]
    found = []
    for side, (block, mirror) in enumerate(zip(forward.blocks, backward.blocks, strict=True)):
        mirror.mirror = block, lambda tensor: reach(forward.expose(tensor), backward.blocks[0].parent)
        pairs = [(pair[side], grad) for pair, grad in zip(forward.results, grads, strict=False)]
        with backward.inside(mirror):
            found.append(_through(block, [(t, g) for t, g in pairs if t is not None and g is not None], sources))
    given = {s: pair for s, *pair in zip(sources, *found, strict=True) if any(grad is not None for grad in pair)}
    sparse = {source: stays_sparse(pair) for source, pair in given.items()}
    branches = []
    for side, mirror in enumerate(backward.blocks):
        with backward.inside(mirror):
            branches.append([part for s, pair in given.items() for part in _parts(pair[side], s, sparse[s])])
    outputs = iter(backward.finish(*branches))
    results = {
        s: IndexedSlices(next(outputs), next(outputs), shape_of(s)) if sparse[s] else next(outputs) for s in given
    }
    # The predicate is an input twice if a branch uses it, but it is never a source.
    return [results.get(tensor) for tensor in op.inputs]


def _live_carries(loop: Loop, seeded: set[int], targets: list[Tensor], sources: list[Tensor]) -> list[int]:
    """The positions of the carried values that lie between the sources and the outputs that have gradients."""
    everything = _ops_behind([*loop.updates, *targets], loop.body)
    active = reached(everything, sources)
    while more := [
        c for c, update in zip(loop.carried, loop.updates, strict=True) if update in active and c not in active
    ]:
        active = reached(everything, [*active, *more])
    needed = set(seeded)
    while True:
        ends = [*targets, *(loop.updates[position] for position in needed)]
        used = {*ends, *(tensor for op in _ops_behind(ends, loop.body) for tensor in op.inputs)}
        if not (found := {position for position, c in enumerate(loop.carried) if c in used} - needed):
            return [position for position in sorted(needed) if loop.carried[position] in active]
        needed |= found


def _feeding_carries(loop: Loop, seeded: set[int]) -> set[Tensor]:
    """The carried values from which the seeded ones are computed, whether or not gradients can pass."""
    updates = dict(zip(loop.carried, loop.updates, strict=True))
    seen: set[Tensor] = set()
    pending = [loop.updates[position] for position in seeded]
    while pending:
        if (tensor := pending.pop()) not in seen and tensor.op.block is loop.body:
            seen.add(tensor)
            pending += [updates[tensor]] if tensor in updates else tensor.op.inputs
    return seen.intersection(updates)


def _loop_gradient(op: Operation, _: None, *grads: Gradient | None, wanted: list[bool]) -> list[Any]:
    forward: Loop = op.attrs["construct"]
    count = len(forward.carried)
    parameters = [*forward.carried, *forward.items]
    inner = [*parameters, *op.inputs[1 + len(parameters) :]]
    sources = [tensor for tensor, needed in zip(inner, wanted[1:], strict=True) if needed]
    of_stacks = [(t, grad) for t, grad in zip(forward.stacked, grads[count:], strict=False) if grad is not None]
    seeded = {position for position in range(count) if grads[position] is not None}
    live = _live_carries(forward, seeded, [tensor for tensor, _ in of_stacks], sources)

    backward = Loop(op.outputs[0] if forward.condition else forward.limit, reverse=not forward.reverse)

    @functools.cache
    def row(tensor: Tensor) -> Tensor:
        if backward.body.owner is not None:  # A finished loop can read no further sequence.
            raise ValueError(leak_complaint(tensor.op))
        return backward.item(forward.expose(tensor))

    backward.body.mirror = forward.body, row
    seeds: Seeds = [(tensor, backward.item(grad)) for tensor, grad in of_stacks]
    for position in live:
        last = _zeros(forward.finals[position]) if grads[position] is None else grads[position]
        seeds.append((forward.updates[position], backward.carry(last, forward.carried[position].spec.dims)))
    carried, is_carried = [forward.carried[position] for position in live], set(forward.carried)
    others = [tensor for tensor in sources if tensor not in is_carried]
    with backward.inside(backward.body):
        found = _through(forward.body, seeds, [*carried, *others])
        updates = [_parts(grad, tensor, sparse=False)[0] for tensor, grad in zip(carried, found, strict=False)]
        # An item's gradients are stacked. Those of an outer tensor are summed, or concatenated if they are sparse.
        summed, stacked, sparse, rows = [], {}, [], []
        for tensor, grad in zip(others, found[len(carried) :], strict=True):
            if grad is not None and tensor.op.block is forward.body:
                stacked[tensor] = grad._as_tensor()
            elif isinstance(grad, IndexedSlices):
                sparse.append(tensor)
                rows += [grad.values, grad.indices]
            elif grad is not None:
                with backward.outside():
                    start = _zeros(tensor)
                summed.append(tensor)
                updates.append(apply("AddN", backward.carry(start, tensor.spec.dims), grad))
    finals, stacks = backward.finish(updates, [*stacked.values(), *rows])
    results: dict[Tensor, Any] = dict(zip([*carried, *summed, *stacked], [*finals, *stacks], strict=False))
    joined = (apply("_ConcatList", stack, loose=False)[0] for stack in stacks[len(stacked) :])
    results |= {tensor: IndexedSlices(next(joined), next(joined), shape_of(tensor)) for tensor in sparse}
    # Where a loop stops the gradient of a value that it carries, TensorFlow gives zeros and not None.
    starts = zip(forward.carried, op.inputs[1:], wanted[1:], strict=False)
    if stopped := [(c, x) for c, x, needed in starts if needed and c not in results]:
        feeding = _feeding_carries(forward, seeded)
        results |= {c: _zeros(x) for c, x in stopped if c in feeding}
    return [None, *map(results.get, inner)]


IF.gradient = _conditional_gradient
WHILE.gradient = _loop_gradient
