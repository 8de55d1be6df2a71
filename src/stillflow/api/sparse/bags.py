"""Rows of ids, and the combination of each row's embeddings, in shapes that depend on no id."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stillflow.api import arrays, constants, indexing, math, nn, reductions
from stillflow.api.arguments import TensorLike
from stillflow.api.partitioned_variables import parts_of
from stillflow.api.variables import Variable
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply
from stillflow.core.tensor import Tensor
from stillflow.ops.common import cast, join, only_where

COMBINERS = "sum", "mean", "sqrtn"


class Entries(NamedTuple):
    """The ids of `height` rows, as flat vectors. A negative id stands for none."""

    rows: Tensor
    ids: Tensor
    weights: Tensor | None
    height: Any
    single: bool = False
    """Entry i is the one entry of row i."""
    complete: bool = False
    """No id is negative, and no row is empty."""


def check_combiner(combiner: Any) -> None:
    if combiner not in COMBINERS:
        raise ValueError(f"the combiner must be 'mean', 'sqrtn' or 'sum', not {combiner!r}")


def _by_row(vector: Tensor, rows: Tensor) -> Any:
    """The vector, shaped so that it broadcasts along the rows."""
    rank = rows.spec.rank
    ones = constants.ones([arrays.rank(rows) - 1], dtypes.int32) if rank is None else [1] * (rank - 1)
    return arrays.reshape(vector, join([-1], ones) if rank is None else [-1, *ones])


def combine_rows(data: Tensor, places: Any, segments: Any, weights: Any, combiner: str, count: Any, name: Any) -> Any:
    """Sums weighted rows of the data into segments, as a product with the sparse matrix of the weights."""
    factors = constants.ones_like(segments, data.dtype) if weights is None else math.cast(weights, data.dtype)
    if combiner == "sum":
        return apply("_SparseProduct", segments, places, factors, count, data, name=name)
    sizes = apply("UnsortedSegmentSum", factors if combiner == "mean" else factors * factors, segments, count)
    if weights is None:
        sizes = indexing.gather(sizes if combiner == "mean" else math.sqrt(sizes), segments)
        return apply("_SparseProduct", segments, places, 1 / sizes, count, data, name=name)
    # With weights, an empty segment is 0 / 0.
    sizes = _by_row(sizes if combiner == "mean" else math.sqrt(sizes), data)
    return apply("RealDiv", apply("_SparseProduct", segments, places, factors, count, data), sizes, name=name)


def look_up_once(table: Any, ids: Tensor, strategy: str, max_norm: TensorLike) -> tuple[Any, Any]:
    """The embeddings of the distinct ids, and each id's place among them. The gradient then has one slice for each."""
    ids, places = indexing.unique(ids)
    found = nn.embedding_lookup(table, ids, strategy, max_norm=max_norm)
    return cast(found, dtypes.float32) if found.dtype is dtypes.float16 else found, places


def embed(table: Any, entries: Entries, combiner: str, max_norm: TensorLike = None) -> Any:
    """`combine_safely`, for a matrix variable and ids that are not too large."""
    first, *others = parts_of(table)
    if others or max_norm is not None or not isinstance(first, Variable) or releases.REPEATED_ROWS_UPDATE_SEPARATELY:
        return combine_safely(entries, combiner, lambda ids: look_up_once(table, ids, "div", max_norm))
    if entries.single and entries.weights is None:
        return apply("_Embed", first, entries.ids, complete=entries.complete)
    return combine_safely(
        entries, combiner, lambda ids: (apply("_Embed", first, ids, complete=True), constants.range_(arrays.size(ids)))
    )


def combine_safely(entries: Entries, combiner: str, look_up: Callable[[Tensor], Any], default_id: Any = None) -> Any:
    """Each row's combined embeddings, without negative ids or, unless summing, weights up to zero.

    An empty row is the embedding of `default_id`, or else zeros. As in TensorFlow it then counts as a use of id 0,
    which matters to optimizers that move only the rows in use. Nothing else that is left out uses any row.
    """
    rows, ids, weights, height, *_ = entries
    keep = ids >= 0
    if weights is not None and (combiner != "sum" or releases.SUMS_DROP_NEGATIVE_WEIGHTS):
        keep &= weights > 0
    empty = math.equal(apply("UnsortedSegmentSum", cast(keep, dtypes.int32), rows, height), 0)
    # What is left out goes to a spare row, under an id that is in use anyway. One more entry stands for the empty rows.
    filler = np.array(default_id or 0, ids.spec.dtype.numpy)
    in_use = math.maximum(reductions.reduce_max(only_where(keep, ids)), 0)
    spare = indexing.where_v2(reductions.reduce_any(empty), filler, in_use)
    height = math.cast(height, rows.dtype)
    ids, rows = (join(indexing.where_v2(keep, x, other), [other]) for x, other in ((ids, spare), (rows, height)))
    found, places = look_up(ids)
    if weights is not None:
        weights = math.cast(weights, found.dtype)
        weights = join(indexing.where_v2(keep, weights, one := np.ones((), found.spec.dtype.numpy)), one[None])
        if combiner != "sum":
            # An entry in each empty row keeps its 0 / 0 out of the gradient.
            blanks = indexing.where_v2(empty, constants.range_(height), height)
            rows, places = join(rows, blanks), join(places, constants.fill(arrays.shape(blanks), places[-1]))
            weights = join(weights, constants.ones_like(blanks, found.dtype))
    result = combine_rows(found, places, rows, weights, combiner, height + 1, None)[:-1]
    if default_id is not None:
        # Reshaping makes the gradient of the gather dense.
        default = indexing.gather(arrays.reshape(found, arrays.shape(found)), places[-1:])
        return indexing.where_v2(_by_row(empty, result), default, result)
    return result if weights is None or combiner == "sum" else only_where(_by_row(~empty, result), result)
