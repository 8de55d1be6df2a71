"""Slicing, gathering, scattering, masking and sorting."""

from typing import Any, NamedTuple

import numpy as np

from stillflow.api import arrays, constants, math, reductions
from stillflow.api.arguments import TensorLike, counting, refuse
from stillflow.api.namespace import export, named
from stillflow.core import dims as dims_
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply, convert, first_dtype, index_tensor
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor
from stillflow.ops import common, slicing
from stillflow.ops.checks import require


class TopKV2(NamedTuple):
    values: Tensor
    indices: Tensor


class Unique(NamedTuple):
    y: Tensor
    idx: Tensor


class UniqueWithCounts(NamedTuple):
    y: Tensor
    idx: Tensor
    count: Tensor  # type: ignore[assignment]


@export("slice")
def slice_(input_: TensorLike, begin: TensorLike, size: TensorLike, name: str | None = None) -> Any:
    """The block of `size` elements from `begin`. A size of -1 means the rest of the axis."""
    return apply("Slice", input_, begin, size, name=name)


@export("strided_slice")
def strided_slice(
    input_: TensorLike,
    begin: TensorLike,
    end: TensorLike,
    strides: TensorLike = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    var: Any = None,
    name: str | None = None,
) -> Any:
    """A Python subscript as vectors. Bit i of each mask speaks of entry i."""
    refuse(var=var)
    masks = dict(
        zip(slicing.MASKS, (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask), strict=True)
    )
    strides = constants.ones_like(begin) if strides is None else strides
    return apply("StridedSlice", input_, begin, end, strides, name=name, **masks)


@export("gather")
def gather(
    params: TensorLike,
    indices: TensorLike,
    validate_indices: bool | None = None,
    name: str | None = None,
    axis: TensorLike = None,
    batch_dims: int = 0,
) -> Any:
    """The slices of `params` along `axis` at the indices, which are always validated."""
    if not batch_dims:
        is_eager_variable = getattr(params, "holds_value", False) and params._as_handle().is_handle
        if is_eager_variable and (axis is None or (isinstance(axis, int) and axis == 0)):
            return apply("ResourceGather", params, indices, name=name)
        return apply("GatherV2", params, indices, 0 if axis is None else axis, name=name)
    with op_scope(name, "GatherV2", params, indices) as scope:
        params, indices = convert(params), convert(indices)
        batch_dims = dims_.normal_axis(batch_dims, len(indices.shape)) if batch_dims < 0 else batch_dims
        axis = batch_dims if axis in (None, batch_dims) else dims_.normal_axis(axis, len(params.shape))
        if axis < batch_dims:
            raise ValueError(f"axis {axis} is among the {batch_dims} batch axes")
        if axis == batch_dims:
            return gather_nd(params, arrays.expand_dims(indices, -1), scope, batch_dims)
        rank = len(indices.shape)
        moved = arrays.transpose(params, _swap_runs(len(params.shape), batch_dims, axis, axis + 1))
        picked = gather(moved, indices, batch_dims=batch_dims)
        return arrays.transpose(
            picked, _swap_runs(len(picked.shape), batch_dims, rank, rank + axis - batch_dims), scope
        )


def _swap_runs(rank: int, start: int, middle: int, end: int) -> list[int]:
    """The permutation that exchanges two neighbouring runs of axes."""
    return [*range(start), *range(middle, end), *range(start, middle), *range(end, rank)]


@export("batch_gather")
def batch_gather(params: TensorLike, indices: TensorLike, name: str | None = None) -> Any:
    """`gather` along the last axis of the indices, separately for each position of the others."""
    return gather(params, indices, name=name, batch_dims=-1 if len(convert(indices).shape) > 1 else 0)


@export("gather_nd", "manip.gather_nd")
def gather_nd(params: TensorLike, indices: TensorLike, name: str | None = None, batch_dims: int = 0) -> Any:
    """The elements or slices at the coordinates along the last axis of `indices`, within each batch."""
    if not batch_dims:
        return apply("GatherNd", params, indices, name=name)
    with op_scope(name, "BatchGatherND", params, indices) as scope:
        indices = convert(indices)
        if not 0 < batch_dims < (rank := indices.spec.rank or batch_dims + 1):
            raise ValueError(f"batch_dims must be in [0, {rank}), but is {batch_dims}")
        shape = arrays.shape(indices, out_type=indices.dtype)
        units = [1] * rank if indices.spec.rank else constants.ones_like(shape, dtypes.int32)
        lines = [
            arrays.reshape(constants.range_(shape[i]), common.join([-1], units[i + 1 :])) for i in range(batch_dims)
        ]
        batches = [arrays.broadcast_to(line, common.join(shape[:-1], [1])) for line in lines]
        return gather_nd(params, arrays.concat([*batches, indices], -1), scope)


def _tensor_scatter(kind: str, doc: str) -> None:
    def function(tensor: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Any:
        return apply(f"TensorScatter{kind.title()}", tensor, indices, updates, name=name)

    named(
        function,
        f"A copy with the updates {doc} the coordinates.",
        f"tensor_scatter_nd_{kind}",
        f"tensor_scatter_{kind}",
    )


_tensor_scatter("update", "put at")
_tensor_scatter("add", "added at")
_tensor_scatter("sub", "subtracted at")


@export("scatter_nd", "manip.scatter_nd")
def scatter_nd(indices: TensorLike, updates: TensorLike, shape: TensorLike, name: str | None = None) -> Any:
    """Zeros, with the updates added at the coordinates."""
    return apply("ScatterNd", indices, updates, shape, name=name)


@export("one_hot")
def one_hot(
    indices: TensorLike,
    depth: TensorLike,
    on_value: TensorLike = None,
    off_value: TensorLike = None,
    axis: int | None = None,
    dtype: Any = None,
    name: str | None = None,
) -> Any:
    """`on_value` at each index along a new axis, and `off_value` elsewhere. An index out of range is all off."""
    with op_scope(name, "one_hot", indices, depth, on_value, off_value) as scope:
        given = [
            convert(value, None if hasattr(value, "dtype") else dtype).dtype
            for value in (on_value, off_value)
            if value is not None
        ]
        dtype = dtypes.base(dtype or next(iter(given), dtypes.float32))
        if any(found.base_dtype is not dtype for found in given):
            raise TypeError(f"on_value and off_value must both be {dtype.name}")
        on = convert(np.array(1) if on_value is None else on_value, dtype, "on_value")
        off = convert(np.array(0) if off_value is None else off_value, dtype, "off_value")
        return apply("OneHot", indices, depth, on, off, axis=-1 if axis is None else axis, name=scope)


def _where(condition: TensorLike, x: TensorLike, y: TensorLike, name: str | None, select: str) -> Any:
    if (x is None) != (y is None):
        raise ValueError("give both x and y, or neither")
    return apply("Where", condition, name=name) if x is None else apply(select, condition, x, y, name=name)


@export("where")
def where(condition: TensorLike, x: TensorLike = None, y: TensorLike = None, name: str | None = None) -> Any:
    """Elements of `x` or `y`, or whole rows for a vector condition. Without them, the coordinates that are true."""
    return _where(condition, x, y, name, "Select")


@export("where_v2")
def where_v2(condition: TensorLike, x: TensorLike = None, y: TensorLike = None, name: str | None = None) -> Any:
    """`where`, with broadcasting."""
    return _where(condition, x, y, name, "SelectV2")


@export("select")
def select(condition: TensorLike, t: TensorLike, e: TensorLike, name: str | None = None) -> Any:
    """The name before 1.0 of `where` with three arguments."""
    return where(condition, t, e, name)


@export("boolean_mask")
def boolean_mask(tensor: TensorLike, mask: TensorLike, name: str = "boolean_mask", axis: int | None = None) -> Tensor:
    """The entries, from `axis` on, where the mask is true."""
    with op_scope(name, "boolean_mask", tensor, mask):
        tensor, mask = convert(tensor, name="tensor"), convert(mask, name="mask")
        with counting(27):
            return slicing.boolean_mask(tensor, mask, axis or 0)


@export("sequence_mask")
def sequence_mask(
    lengths: TensorLike, maxlen: TensorLike = None, dtype: Any = dtypes.bool_, name: str | None = None
) -> Any:
    """True for the first `lengths[i]` of `maxlen` positions."""
    with op_scope(name, "SequenceMask", lengths, maxlen):
        lengths = convert(lengths)
        maxlen = math.maximum(reductions.reduce_max(lengths), 0) if maxlen is None else convert(maxlen)
        positions = constants.range_(maxlen)
        with counting(4):
            mask = positions < math.cast(arrays.expand_dims(lengths, -1), positions.dtype)
        return math.cast(mask, dtype or dtypes.bool_)


@export("unique")
def unique(x: TensorLike, out_idx: Any = dtypes.int32, name: str | None = None) -> Unique:
    """The distinct elements in the order first seen, and each element's index among them."""
    return Unique(*apply("Unique", x, out_idx=dtypes.base(out_idx), name=name))


@export("unique_with_counts")
def unique_with_counts(x: TensorLike, out_idx: Any = dtypes.int32, name: str | None = None) -> UniqueWithCounts:
    """`unique`, and how often each distinct element occurs."""
    with op_scope(name, "UniqueWithCounts", x) as scope:
        y, idx = unique(x, out_idx, scope)
        with counting(0):
            return UniqueWithCounts(y, idx, apply("UnsortedSegmentSum", constants.ones_like(idx), idx, arrays.size(y)))


@export("invert_permutation", "math.invert_permutation")
def invert_permutation(x: TensorLike, name: str | None = None) -> Any:
    """The permutation that undoes `x`."""
    return apply("InvertPermutation", x, name=name)


@export("nn.top_k", "math.top_k")
def top_k(input: TensorLike, k: TensorLike = 1, sorted: bool = True, name: str | None = None) -> TopKV2:
    """The `k` largest values along the last axis, largest first, and their indices."""
    return TopKV2(*apply("TopKV2", input, k, sorted=bool(sorted), name=name))


@export("nn.in_top_k", "math.in_top_k")
def in_top_k(predictions: TensorLike, targets: TensorLike, k: TensorLike, name: str | None = None) -> Any:
    """For each row, whether its target is among the `k` best predictions."""
    with op_scope(name, "in_top_k", predictions, targets):
        predictions = convert(predictions, dtypes.float32)
        if releases.TOP_K_REFUSES_UNKNOWN_TARGETS:
            targets = index_tensor(targets, "targets")
            with counting(0):
                classes = arrays.shape(predictions, out_type=targets.dtype)[1]
                known = (targets >= 0) & (targets < classes)
                targets = require(targets, known, "the targets {} are not all in [0, {})", targets, classes)
        return apply("InTopKV2", predictions, targets, k, name=name)


def _sort(values: TensorLike, axis: int, direction: str, name: str) -> tuple[Tensor, Tensor]:
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f"the direction must be ASCENDING or DESCENDING, not {direction!r}")
    with op_scope(name, None, values):
        x = convert(values, name="values")
        order: Any = None
        if axis != -1 and x.spec.rank is None:
            axes = common.axes_below(arrays.rank(x))
            order = apply("TensorScatterUpdate", axes, [[axes[axis]], [axes[-1]]], [axes[-1], axes[axis]])
        elif axis != -1:
            order = list(range(len(x.shape)))
            order[axis], order[-1] = order[-1], order[axis]
        x = x if order is None else arrays.transpose(x, order)

        def flip(y: Tensor) -> Any:
            return y if direction == "DESCENDING" else -y if y.dtype.is_floating else np.array(-1) - y

        best, places = top_k(flip(x), arrays.shape(x)[-1])
        result = flip(best), places
        return result if order is None else (arrays.transpose(result[0], order), arrays.transpose(places, order))


@export("sort")
def sort(values: TensorLike, axis: int = -1, direction: str = "ASCENDING", name: str | None = None) -> Tensor:
    """Sorts along an axis."""
    return _sort(values, axis, direction, name or "sort")[0]


@export("argsort")
def argsort(
    values: TensorLike, axis: int = -1, direction: str = "ASCENDING", stable: bool = False, name: str | None = None
) -> Tensor:
    """The indices that sort along an axis. The order is always stable."""
    return _sort(values, axis, direction, name or "argsort")[1]


@export("dynamic_partition")
def dynamic_partition(data: TensorLike, partitions: TensorLike, num_partitions: int, name: str | None = None) -> Any:
    """One tensor for each label, with the rows that bear it."""
    return apply("DynamicPartition", data, partitions, num_partitions=num_partitions, name=name)


@export("dynamic_stitch")
def dynamic_stitch(indices: Any, data: Any, name: str | None = None) -> Any:
    """A tensor with the rows of each `data[i]` at `indices[i]`. Later rows win."""
    if len(indices) != len(data):
        raise ValueError(f"there are {len(indices)} tensors of indices, but {len(data)} of data")
    return apply("DynamicStitch", *indices, *(convert(part, first_dtype(data)) for part in data), name=name)


@export("confusion_matrix", "math.confusion_matrix")
def confusion_matrix(
    labels: TensorLike,
    predictions: TensorLike,
    num_classes: TensorLike = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
    weights: TensorLike = None,
) -> Any:
    """How often each label (row) met each prediction (column)."""
    with op_scope(name, "confusion_matrix", labels, predictions):
        pairs = arrays.stack([arrays.reshape(math.cast(x, dtypes.int64), [-1]) for x in (labels, predictions)], 1)
        size = reductions.reduce_max(pairs) + 1 if num_classes is None else math.cast(num_classes, dtypes.int64)
        counts = constants.ones_like(pairs[:, 0], dtype) if weights is None else math.cast(weights, dtype)
        return scatter_nd(pairs, counts, [size, size])
