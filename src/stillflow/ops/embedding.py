"""Looking up rows by id, with a gradient in which each id's rows are summed."""

from typing import Any

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.indexed_slices import IndexedSlices
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.common import ZERO, axes_below, like_first, only_where, scatter, shape_of
from stillflow.ops.gathering import take
from stillflow.ops.searching import first_places


def _merged(xp: ArrayModule, rows: Array, ids: Array) -> Array:
    return scatter(xp, xp.zeros_like(rows), first_places(xp, ids), rows, "add")


# The sum of the rows that share an id stands where that id first occurs, and zeros stand in its other places.
OpDef(
    "_MergeRepeats",
    "rows: T, ids: index",
    like_first,
    _merged,
    (lambda op, grad: apply("GatherV2", grad, first_occurrences(op.inputs[1]), 0), None),
    dtypes.NUMBER,
    fresh=True,
    calls=16,
)


def _embedded(xp: ArrayModule, table: Array, ids: Array, *, complete: bool) -> Array:
    rows = take(xp, table, ids)
    return rows if complete else xp.where(ids[:, None] < 0, ZERO[rows.dtype], rows)


def _embedded_shape(table: Spec, ids: Spec, **_: Any) -> Spec:
    return Spec(table.dtype, (*dims_.with_rank(ids.dims, 1, "ids"), dims_.with_rank(table.dims, 2, "the table")[1]))


def _embedded_gradient(op: Operation, grad: Tensor) -> IndexedSlices:
    table, ids = op.inputs
    if not op.attrs["complete"]:
        grad, ids = only_where(apply("ExpandDims", ids >= 0, 1), grad), apply("Maximum", ids, 0)
    return IndexedSlices(apply("_MergeRepeats", grad, ids), ids, shape_of(table))


# The rows of a matrix at ids that are known not to be too large. Unless they are `complete`, a negative one gives
# zeros, and a gradient of zeros for row 0.
OpDef(
    "_Embed",
    "table: handle, ids: index",
    _embedded_shape,
    _embedded,
    (_embedded_gradient, None),
    fresh=True,
    calls=5,
    touches=lambda table, ids, output: output.size,
)


def first_occurrences(ids: Tensor) -> Any:
    """For each id, the position where it first occurs."""
    distinct, groups = apply("Unique", ids, out_idx=dtypes.int32)
    places = axes_below(shape_of(ids)[0])
    return apply("GatherV2", apply("UnsortedSegmentMin", places, groups, shape_of(distinct)[0]), groups, 0)
