"""What a tensor of ours becomes: a plain tensor, a `TensorList`, or the `TensorArray` that a loop has filled.

Our lists are values, and any tensor can stand in for one. So a tensor is written as a list only where it has to be.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stillflow.core.dims import Dims, is_known
from stillflow.core.dtypes import DType
from stillflow.core.tensor import Operation, Tensor
from stillflow.formats.writing.nodes import VARIANT, Scope, Wire
from stillflow.ops.control import Conditional, Loop

ANY_SHAPE = -1

_HAND_LISTS_ON = {
    "_SetItem",
    "_ResizeList",
    "_ZeroList",
    "_NoGradient",
    "Identity",
    "StopGradient",
    "EnsureShape",
    "AddN",
}


class Value(NamedTuple):
    wire: Wire
    dtype: DType
    dims: Dims
    depth: int = 0
    """How many lists lie within one another around the plain tensors."""
    array: tuple[Wire, Wire] | None = None
    """The handle and length of a `TensorArray`, whose flow the wire then is."""

    @property
    def row_type(self) -> int:
        return VARIANT if self.depth > 1 else int(self.dtype)

    @property
    def row_dims(self) -> Dims:
        return self.dims[1:] if self.dims else None


def plain(scope: Scope, value: Value) -> Wire:
    """The value as one tensor."""
    if value.array:
        handle, length = value.array
        rows = scope.node("Range", 0, length, 1)
        attrs = {"dtype": value.dtype, "element_shape": value.row_dims}
        return scope.nodes("TensorArrayGatherV3", [handle, rows, value.wire], attrs)[0]
    if not value.depth:
        return value.wire
    return scope.node("TensorListStack", value.wire, _row_shape(scope, value), element_dtype=value.row_type)


def _row_shape(scope: Scope, value: Value) -> Wire:
    """An empty list cannot tell the shape of its rows, so there what is unknown becomes 0."""
    dims = value.row_dims
    known = [ANY_SHAPE if size is None else size for size in dims or ()]
    if is_known(dims):
        return scope.constant(known)
    any_rows = scope.node("Minimum", scope.node("TensorListLength", value.wire), [1])
    if dims is not None:
        return scope.node("Maximum", known, scope.node("Neg", any_rows))
    # The scalar -1 if there are rows, and else the shape of a scalar.
    no_rows = scope.node("Fill", scope.node("Sub", 1, any_rows), 0)
    return scope.node("Reshape", scope.node("Fill", any_rows, ANY_SHAPE), no_rows)


def at_depth(scope: Scope, value: Value, depth: int) -> Wire:
    """The value as a plain tensor, or as a list."""
    if not depth:
        return plain(scope, value)
    return value.wire if value.depth else scope.node("TensorListFromTensor", plain(scope, value), ANY_SHAPE)


def is_read_by_rows(stack: Tensor) -> bool:
    """Whether all that uses a loop's stack can take it from a `TensorArray`."""
    users = stack.consumers()
    return bool(users) and all(op.type in ("_StackList", "_ConcatList") or _sweeps(op, stack) for op in users)


def _sweeps(op: Operation, stack: Tensor) -> bool:
    loop = op.attrs.get("construct")
    return isinstance(loop, Loop) and sum(x is stack for x in op.inputs) == sum(x is stack for x in loop.sequences)


def _flows(op: Operation) -> Iterator[tuple[Tensor | None, Tensor, int]]:
    """Where a list comes from, if not from nothing, where it goes, and how much deeper it is there."""
    construct = op.attrs.get("construct")
    if op.type in ("_NewList", "_CutList", "_SetItem", "_ResizeList", "_ZeroList"):
        yield None, op.outputs[0], 1
    if op.type in _HAND_LISTS_ON:
        yield from ((x, op.outputs[0], 0) for x in (op.inputs if op.type == "AddN" else op.inputs[:1]))
    elif isinstance(construct, Conditional):
        for pair, output in zip(construct.results, op.outputs, strict=True):
            yield from ((x, output, 0) for x in pair if x is not None)
    elif isinstance(construct, Loop):
        for sources in construct.initial, construct.updates:
            for targets in construct.carried, construct.tested, construct.finals:
                yield from ((x, y, 0) for x, y in zip(sources, targets, strict=False))
        yield from ((x, y, -1) for x, y in zip(construct.sequences, construct.items, strict=True))
        for row, stack in zip(construct.stacked, construct.stacks, strict=True):
            if not any(user.type == "_StackList" for user in stack.consumers()):
                yield row, stack, 1
                # The rows that are kept for a gradient may differ in shape.
                if stack.value_index >= op.first_kept and not (is_known(row.spec.dims) or is_read_by_rows(stack)):
                    yield None, stack, 1


def list_depths(ops: Sequence[Operation]) -> dict[Tensor, int]:
    """The tensors that have to be lists, each with its depth."""
    onward: dict[Tensor | None, list[tuple[Tensor, int]]] = defaultdict(list)
    for op in ops:
        for source, target, step in _flows(op):
            onward[source].append((target, step))
    depths: dict[Tensor, int] = {}
    pending: list[tuple[Tensor | None, int]] = [(None, 0)]
    while pending:
        source, depth = pending.pop()
        for target, step in onward.get(source, ()):
            if depths.get(target, 0) < depth + step <= len(ops):
                depths[target] = depth + step
                pending.append((target, depth + step))
    return depths
