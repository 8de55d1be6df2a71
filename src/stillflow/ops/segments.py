"""Ops that group rows by a label."""

from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.dims import Dims
from stillflow.core.registry import Guard, OpDef, Rule
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.common import (
    axes_below,
    cast,
    index_guard,
    join,
    only_where,
    or_zeros,
    reshape_like,
    scatter,
    shape_of,
)
from stillflow.ops.shaping import zero


def _row_dims(data: Spec, labels: Spec) -> Dims:
    """The shape of what each label stands for."""
    if data.dims is None or labels.dims is None:
        return None
    dims_.merge(data.dims[: len(labels.dims)], labels.dims)
    return data.dims[len(labels.dims) :]


def _segments_shape(data: Spec, ids: Spec, count: Spec) -> Spec:
    row = _row_dims(data, ids)
    (size,) = dims_.with_rank(count.sizes("num_segments"), 1, "num_segments")
    return Spec(data.dtype, None if row is None else (size, *row))


def _segment_op(name: str, how: str, start: Rule, gradient: Rule | None) -> None:
    def kernel(xp: ArrayModule, data: Array, ids: Array, count: int) -> Array:
        # Rows with a negative id land in a spare segment.
        blank = xp.full((count + 1, *data.shape[ids.ndim :]), start(data.dtype), data.dtype)
        return scatter(xp, blank, xp.where(ids < 0, count, ids), data, how)[:count]

    OpDef(
        f"UnsortedSegment{name}",
        "data: T, segment_ids: index, num_segments: static scalar",
        _segments_shape,
        kernel,
        gradient and (gradient, None, None),
        dtypes.NUMBER,
        guard=index_guard(1, lambda data, ids, count: count, "segment_ids", skips=True),
        calls=12,
    )


def _to_rows(op: Operation, per_segment: Tensor) -> Any:
    """Each row's segment's value, and zero for rows in no segment."""
    ids = op.inputs[1]
    blank = apply("Fill", join([1], shape_of(per_segment)[1:]), np.zeros((), per_segment.spec.dtype.numpy))
    return apply("GatherV2", join(blank, per_segment), apply("Maximum", ids + 1, 0), 0)


def _extremum_gradient(op: Operation, grad: Tensor) -> Any:
    data, ids, count = op.inputs
    hits = apply("Equal", data, _to_rows(op, op.outputs[0]))
    ties = apply("UnsortedSegmentSum", cast(hits, data.spec.dtype), ids, count)
    return only_where(hits, _to_rows(op, apply("DivNoNan", grad, ties)))


def _prod_gradient(op: Operation, grad: Tensor) -> Any:
    data, ids, count = op.inputs
    zeros = cast(apply("Equal", data, 0), data.spec.dtype)
    zeros_elsewhere = _to_rows(op, apply("UnsortedSegmentSum", zeros, ids, count)) - zeros
    others = _to_rows(op, grad * apply("UnsortedSegmentProd", data + zeros, ids, count)) / (data + zeros)
    return others * cast(apply("Equal", zeros_elsewhere, 0), data.spec.dtype)


_segment_op("Sum", "add", lambda dtype: 0, _to_rows)
_segment_op("Prod", "multiply", lambda dtype: 1, _prod_gradient)
_segment_op("Max", "max", lambda dtype: dtypes.as_dtype(dtype).min, _extremum_gradient)
_segment_op("Min", "min", lambda dtype: dtypes.as_dtype(dtype).max, _extremum_gradient)

OpDef(
    "_SortedIds",
    "segment_ids: index",
    lambda ids: Spec(ids.dtype, dims_.with_rank(ids.dims, 1, "segment_ids")),
    lambda xp, ids: ids,
    guard=Guard(
        (0,),
        lambda xp, ids: (ids[1:] >= ids[:-1]).all() & (ids >= 0).all(),
        lambda ids: "segment ids must be sorted and not negative",
    ),
)


def _partition_shape(data: Spec, labels: Spec, *, num_partitions: int) -> list[Spec]:
    row = _row_dims(data, labels)
    return [Spec(data.dtype, None if row is None else (None, *row)) for _ in range(num_partitions)]


def _partition_gradient(op: Operation, *grads: Tensor | None) -> Tensor:
    data, labels = op.inputs
    positions = reshape_like(axes_below(apply("Size", labels, out_type=dtypes.int32)), labels)
    sources = apply("DynamicPartition", positions, labels, **op.attrs)
    return reshape_like(apply("DynamicStitch", *sources, *or_zeros(op, grads)), data)


OpDef(
    "DynamicPartition",
    "data: T, partitions: int32",
    _partition_shape,
    lambda xp, data, labels, *, num_partitions: [data[labels == label] for label in range(num_partitions)],
    (_partition_gradient, None),
    guard=index_guard(1, lambda data, labels, *, num_partitions: num_partitions, "partitions"),
    compiles=False,
)


def _halves(inputs: Any) -> Any:
    return zip(inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :], strict=True)


def _stitch_shape(*inputs: Spec) -> Spec:
    row: Dims = None
    for indices, data in _halves(inputs):
        if indices.dtype is not dtypes.int32 or data.dtype is not inputs[-1].dtype:
            raise TypeError("the indices must be int32, and the data of one dtype")
        if indices.value is not None and indices.value.min(initial=0) < 0:
            raise ValueError("the indices cannot be negative")
        row = dims_.merge(row, _row_dims(data, indices))
    known = [indices.value for indices, _ in _halves(inputs)]
    count = None if any(value is None for value in known) else max(int(value.max(initial=-1)) for value in known) + 1
    return Spec(inputs[-1].dtype, None if row is None else (count, *row))


def _stitch(xp: ArrayModule, *inputs: Array) -> Array:
    merged = np.full(_stitch_shape(*map(Spec.of, inputs)).shape, zero(inputs[-1].dtype))
    for indices, data in _halves(inputs):
        merged[indices] = data
    return merged


def _stitch_gradient(op: Operation, grad: Tensor) -> list[Tensor | None]:
    gathered = [apply("GatherV2", grad, indices, 0) for indices, _ in _halves(op.inputs)]
    return [None] * len(gathered) + gathered


OpDef("DynamicStitch", "*inputs: any", _stitch_shape, _stitch, _stitch_gradient, compiles=False, fresh=True, calls=20)
