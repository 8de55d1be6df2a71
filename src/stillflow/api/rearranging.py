"""Repeating, rotating, cropping and searching, composed from gathers."""

from typing import Any, NamedTuple

from stillflow.api import arrays, constants, indexing, math, random
from stillflow.api.arguments import TensorLike, counting
from stillflow.api.namespace import export
from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor
from stillflow.ops.common import join, reshape_like


class ListDiff(NamedTuple):
    out: Tensor
    idx: Tensor


def _take(x: Tensor, positions: Tensor, axis: TensorLike) -> Any:
    """`gather`, with a dense gradient."""
    return indexing.gather(reshape_like(x, x), positions, axis=axis)


@export("repeat")
def repeat(input: TensorLike, repeats: TensorLike, axis: int | None = None, name: str | None = None) -> Any:
    """Repeats each slice along an axis, or each element of the flattened input."""
    with op_scope(name, "Repeat", input, repeats):
        x, repeats = convert(input, name="data"), math.cast(repeats, dtypes.int32)
        if axis is None or x.spec.rank == 0:
            x, axis = arrays.reshape(x, [-1]), 0
        length = arrays.shape(x)[axis]
        if repeats.shape.with_rank_at_most(1).rank == 0:
            return _take(x, constants.range_(length * repeats) // repeats, axis)
        return _take(x, indexing.where(indexing.sequence_mask(arrays.broadcast_to(repeats, [length])))[:, 0], axis)


@export("roll", "manip.roll")
def roll(input: TensorLike, shift: TensorLike, axis: TensorLike, name: str | None = None) -> Any:
    """Rotates toward higher indices along one axis, or along each of several."""
    with op_scope(name, "Roll", input, shift, axis) as scope:
        x, shift, axis = convert(input, name="input"), convert(shift, name="shift"), convert(axis, name="axis")
        shift.shape.assert_is_compatible_with(axis.shape)
        with counting(1):
            shape = x.shape
            columns = (arrays.unstack(math.cast(arrays.reshape(t, [-1]), dtypes.int32)) for t in (shift, axis))
            for steps, along in zip(*columns, strict=True):
                length = arrays.shape(x)[along]
                x = _take(x, (constants.range_(length) - steps) % length, along)
            x.set_shape(shape)
            return arrays.identity(x, scope)


@export("random_crop", "image.random_crop")
def random_crop(value: TensorLike, size: TensorLike, seed: int | None = None, name: str | None = None) -> Any:
    """A block of the given size, from a uniformly drawn place."""
    with op_scope(name, "random_crop", value, size) as scope:
        x, size = convert(value, name="value"), convert(size, dtypes.int32, "size")
        with counting(11):
            room = arrays.shape(x) - size + 1
        draws = random.random_uniform(arrays.shape(room), maxval=dtypes.int32.max, dtype=dtypes.int32, seed=seed)
        return indexing.slice_(x, draws % room, size, scope)


@export("setdiff1d")
def setdiff1d(x: TensorLike, y: TensorLike, index_dtype: Any = dtypes.int32, name: str | None = None) -> ListDiff:
    """The elements of the vector `x` that are not in `y`, in order, and their indices."""
    with op_scope(name, "ListDiff", x, y):
        x = convert(x, name="x")
        y = convert(y, x.dtype, "y")
        dims_.with_rank(x.spec.dims, 1, "x")
        with counting(1):
            # `unique` numbers values as it first sees them, so those of `y` come first.
            numbers = indexing.unique(join(y, x)).idx[arrays.size(y) :]
            places = indexing.where(numbers >= arrays.size(indexing.unique(y).y))[:, 0]
            return ListDiff(indexing.gather(x, places), math.cast(places, index_dtype))


@export("searchsorted")
def searchsorted(
    sorted_sequence: TensorLike,
    values: TensorLike,
    side: str = "left",
    out_type: Any = dtypes.int32,
    name: str | None = None,
) -> Any:
    """Where each value would go in its row of sorted ones: before its equals, or after them."""
    if side not in ("left", "right"):
        raise ValueError(f"the side must be left or right, not {side!r}")
    with op_scope(name, "searchsorted", sorted_sequence, values):
        rows = [arrays.reshape(x, [-1, arrays.shape(x)[-1]]) for x in (sorted_sequence, values)]
        places = apply("LowerBound" if side == "left" else "UpperBound", *rows, out_type=dtypes.as_dtype(out_type))
        return arrays.reshape(places, arrays.shape(values))
