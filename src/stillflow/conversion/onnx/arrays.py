"""Rules for the ops that move elements."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from stillflow.conversion.onnx.arithmetic import where
from stillflow.conversion.onnx.builder import RULES, Builder, Value, rule
from stillflow.core import dtypes
from stillflow.ops import slicing

_FAR = np.iinfo(np.int64).max

RULES.update(
    Shape=lambda b, x, *, out_type: x.shape_between().astype(out_type.numpy),
    Size=lambda b, x, *, out_type: b.op("Size", x, dtype=np.int64).astype(out_type.numpy),
    Rank=lambda b, x: b.op("Size", x.shape_between()).astype(np.int32),
    ExpandDims=lambda b, x, axis: b.op("Unsqueeze", x, axis.indices()),
    Squeeze=lambda b, x, *, squeeze_dims: b.op("Squeeze", x, *[sorted(set(squeeze_dims))] * bool(squeeze_dims)),
    Transpose=lambda b, x, order: x.transpose([axis % len(order.known()) for axis in order.known()]),
    BroadcastTo=lambda b, x, shape: b.op("Expand", x, shape.indices()),
    Fill=lambda b, shape, value: b.op("Expand", value, shape.indices()),
    ZerosLike=lambda b, x: b.filled(x.shape_between(), 0, x.dtype),
    Range=lambda b, *bounds, Tidx: b.op("Range", *(bound.reshape([]) if bound.dims else bound for bound in bounds)),
    Tile=lambda b, x, multiples: b.op("Tile", x, multiples.indices()),
    Pack=lambda b, *values, axis: b.op("Concat", *(x.unsqueeze([axis]) for x in values), axis=axis),
    Where=lambda b, mask: b.op("NonZero", mask, dtype=np.int64).transpose([1, 0]),
    GatherV2=lambda b, x, indices, axis: b.op("Gather", x, _index(indices), axis=axis.number()),
    ResourceGather=lambda b, x, indices: b.op("Gather", x, _index(indices)),
    GatherNd=lambda b, x, indices: b.op("GatherND", x, indices.astype(np.int64)),
    TensorScatterUpdate=lambda b, x, indices, rows: b.op("ScatterND", x, indices.astype(np.int64), rows),
    TensorScatterAdd=lambda b, x, indices, rows: _add_at(x, indices, rows),
    TensorScatterSub=lambda b, x, indices, rows: _add_at(x, indices, -rows),
    ScatterNd=lambda b, indices, rows, shape: _add_at(b.filled(shape.indices(), 0, rows.dtype), indices, rows),
    _SortedIds=lambda b, ids: ids,
    _CheckedIndices=lambda b, indices, shape, *, ordered: indices,
    _Index=lambda b, x, *, index: subscript(x, index),
    _Pick=lambda b, x, begin, *, index: subscript(x, slicing.picked(index, begin.elements())),
    StridedSlice=lambda b, x, *bounds, **masks: subscript(x, slicing.decode(*(v.elements() for v in bounds), **masks)),
)


def _index(indices: Value) -> Value:
    return indices if indices.dtype == np.int32 else indices.astype(np.int64)


def _add_at(x: Value, indices: Value, rows: Value) -> Value:
    return x.builder.op("ScatterND", x, indices.astype(np.int64), rows, reduction="add")


@rule("Reshape")
def _reshape(b: Builder, x: Value, shape: Value) -> Value:
    """A constant shape, where one will do, spares the runtime the arithmetic."""
    known = shape.partial if shape.constant is None else shape.constant
    sizes = None if known is None else [-1 if size is None else size for size in known.ravel().tolist()]
    return x.reshape(sizes if sizes is not None and sizes.count(-1) <= all(sizes) else shape.indices())


def subscript(x: Value, index: slicing.Index) -> Value:
    b, entries = x.builder, slicing.per_axis(index, x.ndim)
    on_axes = list(enumerate(entry for entry in entries if entry is not None))
    spans = {axis: _bounds(s, x.sizes[axis]) for axis, s in on_axes if isinstance(s, slice) and not _is_whole(s)}
    if spans:
        starts, stops, steps = (b.vector(*part) for part in zip(*spans.values(), strict=True))
        x = b.op("Slice", x, starts, stops, list(spans), steps)
    for axis, pick in reversed(on_axes):
        x = x if isinstance(pick, slice) else b.op("Gather", x, pick, axis=axis)
    remaining = [entry for entry in entries if entry is None or isinstance(entry, slice)]
    return x.unsqueeze([axis for axis, entry in enumerate(remaining) if entry is None])


def _is_whole(span: slice) -> bool:
    return span.start is None and span.stop is None and not isinstance(span.step, Value) and span.step in (None, 1)


def _bounds(span: slice, size: int | None) -> tuple[Any, Any, Any]:
    step = 1 if span.step is None else span.step
    is_known = not any(isinstance(part, Value) for part in (span.start, span.stop, step))
    if is_known and size is not None and not range(size)[span]:
        return 0, 0, 1  # ONNX would move a start that lies before the axis onto it.
    if span.start is not None and span.stop is not None:
        return span.start, span.stop, step
    first, last = (0, _FAR) if step > 0 else (-1, -_FAR)
    return first if span.start is None else span.start, last if span.stop is None else span.stop, step


@rule("Slice")
def _slice(b: Builder, x: Value, begin: Value, size: Value) -> Value:
    starts, sizes = begin.indices(), size.indices()
    if begin.constant is not None and size.constant is not None:
        return b.op("Slice", x, starts, np.where(sizes.constant < 0, _FAR, starts.constant + sizes.constant))
    return b.op("Slice", x, starts, where(sizes < 0, _FAR, starts + sizes))


@rule("ReverseV2")
def reverse(b: Builder, x: Value, axes: Value) -> Value:
    count = len(axes.known())
    return b.op("Slice", x, [-1] * count, [-_FAR] * count, axes.indices(), [-1] * count) if count else x


@rule("ReverseSequence")
def _reverse_sequence(b: Builder, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int) -> Value:
    """ONNX's own op wants the two axes first, and its runtime fails on a length of zero."""
    pair = [batch_dim % x.ndim, seq_dim % x.ndim]
    order = [*pair, *(axis for axis in range(x.ndim) if axis not in pair)]
    steps, ends = b.op("Range", 0, x.length(seq_dim), 1), lengths.astype(np.int64).unsqueeze([1])
    sources = where(steps < ends, ends - 1 - steps, steps).unsqueeze([2])
    return b.op("GatherND", x.transpose(order), sources, batch_dims=1).transpose(np.argsort(order).tolist())


@rule("ConcatV2")
def _concatenate(b: Builder, *inputs: Value) -> Value:
    values, order = b.untransposed(list(inputs[:-1]))
    return b.op("Concat", *values, axis=order[inputs[-1].number()] if order else inputs[-1].number()).transpose(order)


@rule("Unpack")
def _unpack(b: Builder, x: Value, *, num: int, axis: int) -> list[Value]:
    return [b.op("Gather", x, place, axis=axis) for place in range(num)]


@rule("Split")
def _split_evenly(b: Builder, axis: Value, x: Value, *, num_split: int) -> list[Value]:
    return b.ops("Split", [x], [x.dtype] * num_split, axis=axis.number(), num_outputs=num_split)


@rule("SplitV")
def _split(b: Builder, x: Value, sizes: Value, axis: Value, *, num_split: int) -> list[Value]:
    sizes = sizes.indices()
    if sizes.constant is None or -1 in sizes.constant:
        sizes = where(sizes < 0, x.length(axis.number()) - (b.op("ReduceSum", sizes) + 1), sizes)
    return b.ops("Split", [x, sizes], [x.dtype] * num_split, axis=axis.number())


@rule("Pad PadV2 MirrorPad")
def _pad(b: Builder, x: Value, paddings: Value, *value: Value, mode: str = "CONSTANT") -> Value:
    if x.dims == ():
        return x
    if mode == "SYMMETRIC":
        for axis, (before, after) in enumerate(paddings.known()):
            ends = slice(before - 1, None, -1), slice(None), slice(-1, -after - 1, -1)
            parts = [
                subscript(x, (*[slice(None)] * axis, end)) for end, n in zip(ends, (before, 1, after), strict=True) if n
            ]
            x = replace(b.op("Concat", *parts, axis=axis), dims=(None,) * x.ndim) if before or after else x
        return x
    (x,), order = b.untransposed([x]) if paddings.constant is not None else ([x], ())
    paddings = b.constant(paddings.constant[np.argsort(order)]) if order else paddings
    return b.op("Pad", x, paddings.transpose([1, 0]).indices(), *value, mode=mode.lower()).transpose(order)


@rule("OneHot")
def _one_hot(b: Builder, indices: Value, depth: Value, on: Value, off: Value, *, axis: int) -> Any:
    """ONNX's own op counts a negative index from the end."""
    later = 0 if axis == -1 else indices.ndim - axis % (indices.ndim + 1)
    classes = b.op("Range", 0, depth.astype(np.int64).reshape([]), 1).unsqueeze(range(1, later + 1))
    return where(indices.astype(np.int64).unsqueeze([axis]) == classes, on, off)


@rule("_Embed")
def _embed(b: Builder, table: Value, ids: Value, *, complete: bool) -> Any:
    rows = b.op("Gather", table, _index(ids if complete else b.each("Max", ids, 0)))
    return rows if complete else where((ids < 0).unsqueeze([1]), 0, rows)


def _segments(how: str, start: str | int, b: Builder, rows: Value, ids: Value, count: Value) -> Value:
    """Rows with a negative id land in a spare segment."""
    number = getattr(dtypes.as_dtype(rows.dtype), start) if isinstance(start, str) else start
    blank = b.filled(b.vector(count.indices() + 1, rows.shape_between(ids.ndim)), number, rows.dtype)
    places = b.each("Max", ids, -1).astype(np.int64).unsqueeze([-1])
    return b.op("Slice", b.op("ScatterND", blank, places, rows, reduction=how), [0], [-1])


RULES.update(
    UnsortedSegmentSum=functools.partial(_segments, "add", 0),
    UnsortedSegmentProd=functools.partial(_segments, "mul", 1),
    UnsortedSegmentMax=functools.partial(_segments, "max", "min"),
    UnsortedSegmentMin=functools.partial(_segments, "min", "max"),
)


@rule("DynamicPartition")
def _partition(b: Builder, rows: Value, labels: Value, *, num_partitions: int) -> list[Value]:
    flat = rows.reshape(b.vector(b.op("Size", labels, dtype=np.int64), rows.shape_between(labels.ndim)))
    return [b.op("Compress", flat, labels.reshape([-1]) == label, axis=0) for label in range(num_partitions)]


@rule("DynamicStitch")
def _stitch(b: Builder, *inputs: Value) -> Value:
    places, parts = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    count = b.op("ReduceMax", b.vector(-1, *places)) + 1
    merged = b.filled(b.vector(count, parts[0].shape_between(places[0].ndim)), 0, parts[0].dtype)
    for place, part in zip(places, parts, strict=True):
        merged = b.op("ScatterND", merged, place.astype(np.int64).unsqueeze([-1]), part)
    return merged


@rule("MatrixBandPart")
def _band(b: Builder, x: Value, lower: Value, upper: Value) -> Value:
    x = x if lower.known() < 0 else b.op("Trilu", x, -lower.known(), upper=1)
    return x if upper.known() < 0 else b.op("Trilu", x, upper.known(), upper=0)


@rule("Unique")
def _unique(b: Builder, x: Value, *, out_idx: dtypes.DType) -> list[Value]:
    wide = x.astype(np.int64) if x.dtype.kind == "i" else x  # ONNX Runtime lacks int32.
    values, _, places = b.ops("Unique", [wide], [wide.dtype, np.int64, np.int64], sorted=0)
    return [values.astype(x.dtype), places.astype(out_idx.numpy)]


@rule("_SparseProduct")
def _sparse_product(b: Builder, rows: Value, columns: Value, values: Value, height: Value, dense: Value) -> Value:
    terms = b.op("Gather", dense, _index(columns)) * values.unsqueeze(range(1, dense.ndim))
    return _add_at(b.filled(b.vector(height, dense.shape_between(1)), 0, dense.dtype), rows.unsqueeze([1]), terms)
