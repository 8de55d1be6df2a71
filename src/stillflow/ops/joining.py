"""Ops that join, split, repeat, pad or reverse tensors."""

import itertools
from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.dims import Dim, Dims
from stillflow.core.indexed_slices import IndexedSlices
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.common import (
    alike,
    axes_below,
    cast,
    index_guard,
    like_first,
    or_zeros,
    rank_of,
    reshape_like,
    shape_of,
    total,
)
from stillflow.ops.shaping import zero


def _concat_shape(*inputs: Spec) -> Spec:
    *values, axis = inputs
    rank = next((value.rank for value in values if value.rank is not None), None)
    chosen = axis.scalar("the axis")
    if rank == 0:
        raise ValueError("scalars have no axis to be joined along; use tf.stack")
    if rank is None or chosen is None:
        return Spec(values[0].dtype, None if rank is None else (None,) * rank)
    chosen = dims_.normal_axis(chosen, rank)
    shapes = [dims_.with_rank(value.dims, rank, "each value") for value in values]
    dims: Dims = None
    for shape in shapes:
        dims = dims_.merge(dims, dims_.splice(shape, chosen, None))
    return Spec(values[0].dtype, dims_.splice(dims or (), chosen, dims_.total(shape[chosen] for shape in shapes)))


def _concat_gradient(op: Operation, grad: Tensor | IndexedSlices) -> list[Any]:
    *values, axis = op.inputs
    sizes = [shape_of(value)[axis] for value in values]
    rank = op.outputs[0].spec.rank
    if isinstance(grad, Tensor) or axis.spec.value is None or not rank:
        return [*apply("SplitV", grad, convert(sizes), axis, num_split=len(values)), None]
    # Optimizers leave alone the rows that a sparse gradient skips, so each part's must stay sparse.
    if axis.spec.value.item() % rank:
        parts = [(part, grad.indices) for part in apply("SplitV", grad.values, sizes, axis, num_split=len(values))]
    else:
        parts, indices = [], grad.indices
        for size in (cast(size, indices.dtype) for size in sizes):
            inside = apply("Reshape", apply("Where", (indices >= 0) & (indices < size)), [-1])
            parts.append((apply("GatherV2", grad.values, inside, 0), apply("GatherV2", indices, inside, 0)))
            indices = indices - size
    return [*(IndexedSlices(*part, shape_of(value)) for part, value in zip(parts, values, strict=True)), None]


OpDef(
    "ConcatV2",
    "*values: T, axis: static scalar",
    _concat_shape,
    lambda xp, *inputs: xp.concatenate(inputs[:-1], inputs[-1]),
    _concat_gradient,
    keeps_sparse=True,
    fresh=True,
    moves_sizes=True,
    calls=2,
)


def _pack_shape(*values: Spec, axis: int) -> Spec:
    dims = alike(*values).dims
    if dims is None:
        return Spec(values[0].dtype, None)
    axis = dims_.normal_axis(axis, len(dims) + 1)
    if not dims and values[0].dtype in dtypes.INDEX and any(value.dims is None for value in values):
        # In `[batch_size, 10]`, a placeholder of unknown rank must not hide the 10.
        return Spec.of_sizes(values[0].dtype, [value.scalar("each value") for value in values])
    return Spec(values[0].dtype, (*dims[:axis], len(values), *dims[axis:]))


def _unpack_shape(x: Spec, *, num: int, axis: int) -> list[Spec]:
    dims = x.dims
    if dims is not None:
        axis = dims_.normal_axis(axis, len(dims))
        dims_.merge_dim(dims[axis], num)
        dims = dims_.splice(dims, axis)
    return [Spec(x.dtype, dims) for _ in range(num)]


OpDef(
    "Pack",
    "*values: T",
    _pack_shape,
    lambda xp, *values, axis: xp.stack(values, axis),
    lambda op, grad: apply("Unpack", grad, num=len(op.inputs), axis=op.attrs["axis"]),
    fresh=True,
    moves_sizes=True,
    calls=6,
)
OpDef(
    "Unpack",
    "value: T",
    _unpack_shape,
    lambda xp, x, *, num, axis: list(xp.moveaxis(x, axis, 0)),
    (lambda op, *grads: apply("Pack", *or_zeros(op, grads), axis=op.attrs["axis"]),),
    moves_sizes=True,
    calls=6,
)


def _piece_sizes(whole: Dim, sizes: Dims, count: int) -> list[Dim]:
    """The size of each piece. `sizes` may hold one -1, and is None for an even split."""
    if sizes is None:
        if whole is not None and whole % count:
            raise ValueError(f"a size of {whole} does not split evenly into {count}")
        return [None if whole is None else whole // count] * count
    given = dims_.total(size for size in sizes if size != -1)
    rest = None if whole is None or given is None else whole - given
    if len(sizes) != count or sizes.count(-1) > 1 or (rest and (rest < 0 or -1 not in sizes)):
        raise ValueError(f"the sizes {list(sizes)} do not split {whole} into {count}")
    return [rest if size == -1 else size for size in sizes]


def _split_shape(x: Spec, sizes: Dims, axis: Spec, count: int) -> list[Spec]:
    chosen = axis.scalar("the axis")
    if x.dims is None or chosen is None:
        return [Spec(x.dtype, None if x.dims is None else (None,) * len(x.dims)) for _ in range(count)]
    chosen = dims_.normal_axis(chosen, len(x.dims))
    return [Spec(x.dtype, dims_.splice(x.dims, chosen, size)) for size in _piece_sizes(x.dims[chosen], sizes, count)]


def _split(xp: ArrayModule, x: Array, sizes: Any, axis: int, *, num_split: int) -> list[Array]:
    ends = [0, *itertools.accumulate(size or 0 for size in _piece_sizes(x.shape[axis], sizes, num_split))]
    leading = (slice(None),) * (axis % x.ndim)
    return [x[(*leading, slice(start, end))] for start, end in itertools.pairwise(ends)]


OpDef(
    "Split",
    "split_dim: static scalar, value: T",
    lambda axis, x, *, num_split: _split_shape(x, None, axis, num_split),
    lambda xp, axis, x, *, num_split: _split(xp, x, None, axis, num_split=num_split),
    (None, lambda op, *grads: apply("ConcatV2", *or_zeros(op, grads), op.inputs[0])),
    calls=5,
)
OpDef(
    "SplitV",
    "value: T, size_splits: static index, split_dim: static scalar",
    lambda x, sizes, axis, *, num_split: _split_shape(x, sizes.vector("sizes") or (None,) * num_split, axis, num_split),
    _split,
    (lambda op, *grads: apply("ConcatV2", *or_zeros(op, grads), op.inputs[2]), None, None),
    calls=5,
)


def _tiled_shape(x: Spec, multiples: Spec) -> Spec:
    dims_.with_rank(multiples.dims, 1, "multiples")
    counts = multiples.sizes("multiples")
    if counts is None:
        return Spec(x.dtype, None if x.dims is None else (None,) * len(x.dims))
    dims = dims_.with_rank(x.dims, len(counts), f"for {len(counts)} multiples, the input")
    return Spec(x.dtype, tuple(dims_.size(pair) for pair in zip(dims, counts, strict=True)))


def _tile_gradient(op: Operation, grad: Tensor) -> Tensor:
    x, multiples = op.inputs
    interleaved = apply("Reshape", apply("Pack", cast(multiples, dtypes.int32), shape_of(x), axis=1), [-1])
    return reshape_like(total(apply("Reshape", grad, interleaved), axes_below(rank_of(x)) * 2), x)


OpDef(
    "Tile",
    "input: T, multiples: static index",
    _tiled_shape,
    lambda xp, x, multiples: xp.tile(x, multiples),
    (_tile_gradient, None),
    calls=6,
)


def _padded_shape(x: Spec, paddings: Spec, *_: Spec, mode: str = "CONSTANT") -> Spec:
    rank, _two = dims_.merge(paddings.dims, (x.rank, 2)) or (None, 2)
    if rank is None or paddings.value is None:
        return Spec(x.dtype, None if rank is None else (None,) * rank)
    dims = []
    for dim, pair in zip(dims_.with_rank(x.dims, rank), paddings.value.tolist(), strict=True):
        mirrored = mode != "CONSTANT" and dim is not None and max(pair) > dim - (mode == "REFLECT")
        if min(pair) < 0 or mirrored:
            raise ValueError(f"cannot pad an axis of size {dim} by {pair} in {mode} mode")
        dims.append(dims_.total([dim, *pair]))
    return Spec(x.dtype, tuple(dims))


def _pad(xp: ArrayModule, x: Array, paddings: list[list[int]], value: Array = None) -> Array:
    return xp.pad(x, paddings, constant_values=zero(x.dtype) if value is None else value) if x.ndim else x


def _mirror_pad(xp: ArrayModule, x: Array, paddings: list[list[int]], *, mode: str) -> Array:
    return xp.pad(x, paddings, mode.lower()) if x.ndim else x


def _crop(op: Operation, grad: Tensor) -> Any:
    x, paddings = op.inputs[:2]
    return apply("Slice", grad, paddings[:, 0], shape_of(x, paddings.spec.dtype))


def _mirror_gradient(op: Operation, grad: Tensor) -> Tensor:
    """Pads the elements' positions in the same way, to learn where each gradient belongs."""
    x, paddings = op.inputs
    size = apply("Size", x, out_type=dtypes.int32)
    sources = apply("MirrorPad", reshape_like(axes_below(size), x), paddings, **op.attrs)
    return reshape_like(apply("UnsortedSegmentSum", grad, sources, size), x)


_PAD = "input: T, paddings: static index"
OpDef("Pad", _PAD, _padded_shape, _pad, (_crop, None), calls=25)
OpDef("PadV2", f"{_PAD}, constant_values: T", _padded_shape, _pad, (_crop, None, None), calls=25)
OpDef("MirrorPad", _PAD, _padded_shape, _mirror_pad, (_mirror_gradient, None), calls=25)


def _reversed_shape(x: Spec, axes: Spec) -> Spec:
    dims_.with_rank(axes.dims, 1, "the axes")
    if x.dims is not None and axes.value is not None:
        chosen = [dims_.normal_axis(axis, len(x.dims)) for axis in axes.value.tolist()]
        if len(set(chosen)) < len(chosen):
            raise ValueError(f"the axes {chosen} name one axis twice")
    return like_first(x)


OpDef(
    "ReverseV2",
    "tensor: T, axis: static index",
    _reversed_shape,
    lambda xp, x, axes: xp.flip(x, tuple(axes)),
    (lambda op, grad: apply("ReverseV2", grad, op.inputs[1]), None),
    moves_sizes=True,
    calls=4,
)


def _reversed_sequence_shape(x: Spec, lengths: Spec, *, seq_dim: int, batch_dim: int) -> Spec:
    (count,) = dims_.with_rank(lengths.dims, 1, "the lengths")
    if x.dims is not None:
        if dims_.normal_axis(seq_dim, len(x.dims)) == dims_.normal_axis(batch_dim, len(x.dims)):
            raise ValueError("the sequence and batch axes must differ")
        axis = batch_dim % len(x.dims)
        return Spec(x.dtype, dims_.splice(x.dims, axis, dims_.merge_dim(x.dims[axis], count)))
    return like_first(x)


def _reverse_sequence(xp: ArrayModule, x: Array, lengths: Array, *, seq_dim: int, batch_dim: int) -> Array:
    steps, ends = np.arange(x.shape[seq_dim]), lengths[:, None]
    sources = xp.where(steps < ends, ends - 1 - steps, steps)
    moved = xp.moveaxis(x, (batch_dim, seq_dim), (0, 1))[np.arange(len(lengths))[:, None], sources]
    return xp.moveaxis(moved, (0, 1), (batch_dim, seq_dim))


OpDef(
    "ReverseSequence",
    "input: T, seq_lengths: index",
    _reversed_sequence_shape,
    _reverse_sequence,
    (lambda op, grad: apply("ReverseSequence", grad, op.inputs[1], **op.attrs), None),
    guard=index_guard(1, lambda x, lengths, *, seq_dim, batch_dim: x.shape[seq_dim] + 1, "seq_lengths"),
    calls=20,
)
