"""Moving, choosing, joining and splitting the entries of sparse tensors."""

import itertools
import numbers
from typing import Any

from stillflow.api import arrays, constants, indexing, math, rearranging, reductions
from stillflow.api.arguments import TensorLike, as_list, counting, either
from stillflow.api.namespace import export
from stillflow.api.sparse.conversion import as_sparse, export_sparse, with_last_axes
from stillflow.core import dims as dims_
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply, convert, index_tensor
from stillflow.core.graph import op_scope
from stillflow.core.indexed_slices import IndexedSlices
from stillflow.core.sparse_tensor import SparseTensor
from stillflow.core.tensor import Tensor
from stillflow.ops.checks import require
from stillflow.ops.common import join, total
from stillflow.ops.sparse import strides


def _long(value: TensorLike) -> Any:
    return math.cast(index_tensor(value), dtypes.int64)


def _picked(x: SparseTensor, places: Tensor, name: str | None = None) -> SparseTensor:
    values = arrays.reshape(x.values, [-1])  # This makes the gradient of the gather dense.
    return SparseTensor(indexing.gather(x.indices, places), indexing.gather(values, places, name=name), x.dense_shape)


def _sorted(x: SparseTensor) -> SparseTensor:
    return _picked(x, apply("_RowOrder", x.indices))


def axis_mask(x: SparseTensor, axes: TensorLike) -> Any:
    """One for each of the axes, which may count from the end, and zero for the others."""
    axes, rank = arrays.reshape(_long(axes), [-1, 1]), arrays.size(x.dense_shape, out_type=dtypes.int64)
    axes = require(axes, (-rank <= axes) & (axes < rank), "the axes {} do not all fit the rank {}", axes[:, 0], rank)
    return math.minimum(total(math.cast(math.equal(axes % rank, constants.range_(rank)), dtypes.int64), 0), 1)


@export_sparse("reorder")
def reorder(sp_input: Any, name: str | None = None) -> SparseTensor:
    """The entries in row-major order."""
    x = as_sparse(sp_input)
    with op_scope(name, "SparseReorder", x), counting(2):
        return _sorted(x)


@export_sparse("transpose")
def transpose(sp_input: Any, perm: TensorLike = None, name: str | None = None) -> SparseTensor:
    """Permutes the axes. The default reverses them."""
    x = as_sparse(sp_input)
    with op_scope(name, "SparseTranspose", x):
        if perm is None:
            return _sorted(SparseTensor(x.indices[:, ::-1], x.values, x.dense_shape[::-1]))
        indices, shape = indexing.gather(x.indices, perm, axis=1), indexing.gather(x.dense_shape, perm)
        return _sorted(SparseTensor(indices, x.values, shape))


@export_sparse("reshape")
def reshape(sp_input: Any, shape: TensorLike, name: str | None = None) -> SparseTensor:
    """The same entries in another shape. One size may be -1."""
    x = as_sparse(sp_input)
    with op_scope(name, "SparseReshape", x, shape), counting(5):
        wanted, size = _long(shape), reductions.reduce_prod(x.dense_shape)
        free = math.cast(math.equal(wanted, -1), dtypes.int64)
        rest = reductions.reduce_prod(wanted + 2 * free)
        new = wanted + free * (size // math.maximum(rest, 1) + 1)
        fits = math.equal(reductions.reduce_prod(new), size) & (total(free, 0) <= 1) & (wanted >= -1)
        indices = require(x.indices, fits, "cannot reshape {} to {}", x.dense_shape, wanted, early=True)
        places = total(indices * strides(x.dense_shape), [1], keep_dims=True)
        sizes = math.maximum(new, 1)
        moved = places // strides(sizes) % sizes
        moved.set_shape([x.indices.shape.with_rank(2)[0], wanted.spec.size])
        new.set_shape([wanted.spec.size])
        return SparseTensor(moved, x.values, new)


@export("sparse.expand_dims")
def expand_dims(sp_input: Any, axis: TensorLike = None, name: str | None = None) -> SparseTensor:
    """Inserts an axis of size 1, by default at the end."""
    x = as_sparse(sp_input)
    with op_scope(name, "expand_dims", x):
        axis, rank = math.cast(-1 if axis is None else axis, dtypes.int32), arrays.size(x.dense_shape)
        indices = require(x.indices, (-rank <= axis + 1) & (axis <= rank), "axis {} does not fit rank {}", axis, rank)
        axis %= rank + 1
        zeros = constants.zeros([arrays.shape(indices)[0], 1], dtypes.int64)
        indices = arrays.concat([indices[:, :axis], zeros, indices[:, axis:]], 1)
        return SparseTensor(indices, x.values, join(x.dense_shape[:axis], [1], x.dense_shape[axis:]))


@export_sparse("reset_shape")
def reset_shape(sp_input: Any, new_shape: TensorLike = None) -> SparseTensor:
    """The same entries in a shape that is no smaller, or else in the least shape that holds them."""
    x = as_sparse(sp_input)
    with op_scope(None, "SparseResetShape", x, new_shape):
        if new_shape is None:
            return SparseTensor(x.indices, x.values, math.maximum(reductions.reduce_max(x.indices, 0), -1) + 1)
        new = _long(new_shape)
        dims_.merge(new.spec.dims, x.dense_shape.spec.dims)
        indices = require(x.indices, new >= x.dense_shape, "{} is smaller than {}", new, x.dense_shape, early=True)
        return SparseTensor(indices, x.values, new)


@export_sparse("retain")
def retain(sp_input: Any, to_retain: TensorLike) -> SparseTensor:
    """The entries for which the vector `to_retain` is true."""
    x = as_sparse(sp_input)
    with op_scope(None, "SparseRetain", x, to_retain):
        keep = convert(to_retain)
        dims_.merge(dims_.with_rank(keep.spec.dims, 1, "to_retain"), x.values.spec.dims)
        with counting(6 if releases.GATHER_HAS_NO_AXIS else 8):
            places = arrays.reshape(indexing.where(keep), [-1])
            return SparseTensor(indexing.gather(x.indices, places), indexing.gather(x.values, places), x.dense_shape)


@export_sparse("slice")
def slice_(sp_input: Any, start: TensorLike, size: TensorLike, name: str | None = None) -> SparseTensor:
    """The block of `size` elements from `start`, cut off where the tensor ends."""
    x = as_sparse(sp_input)
    with op_scope(name, "SparseSlice", x, start, size):
        start, size = _long(start), _long(size)
        dims_.merge(dims_.merge(start.spec.dims, size.spec.dims), x.dense_shape.spec.dims)
        moved = require(x.indices, (start >= 0) & (size >= 0), "start {} or size {} is negative", start, size) - start
        inside = apply("All", (moved >= 0) & (moved < size), 1, keep_dims=False)
        shape = math.maximum(math.minimum(x.dense_shape - start, size), 0)
        return _picked(SparseTensor(moved, x.values, shape), indexing.where(inside)[:, 0])


@export("compat.v2.sparse.split")
def split(sp_input: Any = None, num_split: Any = None, axis: TensorLike = None, name: str | None = None) -> Any:
    """Cuts a tensor into pieces along an axis. The first ones are longer by one, if need be."""
    x = as_sparse(sp_input)
    if axis is None or not isinstance(num_split, numbers.Integral) or int(num_split) < 1:
        raise ValueError(f"splitting needs an axis and a positive num_split, but got {axis} and {num_split}")
    with op_scope(name, "SparseSplit", x):
        along = axis_mask(x, axis)
        length = total(x.dense_shape * along, 0)
        indices = require(x.indices, length >= num_split, "cannot split {} elements into {} pieces", length, num_split)
        x = SparseTensor(indices, x.values, x.dense_shape)
        starts = [length // num_split * i + math.minimum(length % num_split, i) for i in range(int(num_split) + 1)]
        across = x.dense_shape * (1 - along)
        return [slice_(x, start * along, (end - start) * along + across) for start, end in itertools.pairwise(starts)]


@export_sparse("split")
def _split_v1(*args: Any, split_dim: TensorLike = None, axis: TensorLike = None, **keywords: Any) -> Any:
    """Cuts `sp_input` into `num_split` pieces. By position, as before 1.0, they follow the axis."""
    keywords.update(zip(("num_split", "sp_input", "name"), args[1:], strict=False))
    return split(axis=args[0] if args else either("axis", axis, "split_dim", split_dim), **keywords)


@export("compat.v2.sparse.concat")
def concat(axis: TensorLike, sp_inputs: Any, expand_nonconcat_dims: bool = False, name: str | None = None) -> Any:
    """Joins tensors along an axis. The other sizes must agree, unless they may expand to the largest."""
    parts = [as_sparse(part) for part in sp_inputs]
    if len(parts) == 1:
        return parts[0]
    with op_scope(name, "SparseConcat", *parts), counting(2):
        along, shapes = axis_mask(parts[0], axis), arrays.stack([part.dense_shape for part in parts])
        across = shapes * (1 - along)
        widest = reductions.reduce_max(across, 0)
        offsets = arrays.unstack(apply("Cumsum", shapes * along, 0, exclusive=True, reverse=False))
        indices = join(*(part.indices + offset for part, offset in zip(parts, offsets, strict=True)))
        if not expand_nonconcat_dims:
            indices = require(indices, math.equal(across, widest), "cannot join shapes {} along axis {}", shapes, axis)
        # TensorFlow lets no gradient through.
        values = arrays.stop_gradient(join(*(part.values for part in parts)))
        return _sorted(SparseTensor(indices, values, widest + total(shapes * along, 0)))


@export_sparse("concat")
def _concat_v1(
    axis: TensorLike = None,
    sp_inputs: Any = None,
    name: str | None = None,
    expand_nonconcat_dim: bool = False,
    concat_dim: TensorLike = None,
    expand_nonconcat_dims: bool | None = None,
) -> Any:
    """Joins tensors along an axis. The other sizes must agree, unless they may expand to the largest."""
    expand = bool(expand_nonconcat_dim or expand_nonconcat_dims)
    return concat(either("axis", axis, "concat_dim", concat_dim), sp_inputs, expand, name)


@export_sparse("fill_empty_rows")
def fill_empty_rows(sp_input: Any, default_value: TensorLike, name: str | None = None) -> tuple[SparseTensor, Tensor]:
    """The tensor with `default_value` at the start of each row that has no entry, and which rows those are."""
    x = as_sparse(sp_input)
    with op_scope(name, "SparseFillEmptyRows", x, default_value):
        default = convert(default_value, x.dtype, "default_value")
        with counting(1):
            rows = x.indices[:, :1]
            empty = math.equal(indexing.scatter_nd(rows, constants.ones_like(rows[:, 0]), x.dense_shape[:1]), 0)
            added = indexing.where(empty)
            indices = join(x.indices, added * axis_mask(x, 0))
            values = join(x.values, constants.fill(arrays.shape(added)[:1], default))
            return _picked(SparseTensor(indices, values, x.dense_shape), apply("_RowOrder", indices[:, :1])), empty


@export_sparse("merge")
def merge(
    sp_ids: Any, sp_values: Any, vocab_size: Any, name: str | None = None, already_sorted: bool = False
) -> SparseTensor:
    """The values, each at its id along the last axis. A list of ids and of sizes gives an axis for each."""
    ids = [as_sparse(part) for part in (sp_ids if type(sp_ids) in (list, tuple) else [sp_ids])]
    if len(ids) != len(sizes := as_list(vocab_size)):
        raise ValueError(f"there are {len(ids)} tensors of ids, but {len(sizes)} vocabulary sizes")
    with op_scope(name, "SparseMerge", *ids):
        merged = with_last_axes(ids, sizes, as_sparse(sp_values).values)
        return merged if already_sorted else _sorted(merged)


@export_sparse("mask")
def mask(a: IndexedSlices, mask_indices: TensorLike, name: str | None = None) -> IndexedSlices:
    """Indexed slices without the rows at `mask_indices`."""
    with op_scope(name, "sparse_mask", a, mask_indices) as scope:
        indices, places = rearranging.setdiff1d(a.indices, mask_indices)
        return IndexedSlices(indexing.gather(a.values, places, name=scope), indices, a.dense_shape)
