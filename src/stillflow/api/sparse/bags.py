"""Rows of ids, and the combination of each row's embeddings, in shapes that depend on no id."""

from typing import Any, NamedTuple

import numpy as np

from stillflow.api import arrays, constants, indexing, math, nn, reductions
from stillflow.api.arguments import TensorLike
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


def look_up_once(table: Any, ids: Tensor, strategy: str, max_norm: TensorLike, keeps_size: bool) -> tuple[Any, Any]:
    """Embeddings, and where each id's is among them. With `keeps_size` that is the id's own place, given as None.

    The gradient has the sum for all occurrences of an id in one slice, as clipping by norm needs.
    """
    places = None
    if not keeps_size or releases.REPEATED_ROWS_UPDATE_SEPARATELY:
        ids, places = indexing.unique(ids)
    found = nn.embedding_lookup(table, ids, strategy, max_norm=max_norm)
    found = apply("_MergeGradient", found, ids) if places is None else found
    return cast(found, dtypes.float32) if found.dtype is dtypes.float16 else found, places


def _rows_at(found: Tensor, places: Tensor | None) -> Any:
    # Reshaping makes the gradient of the gather dense, which sums the repeats.
    return found if places is None else indexing.gather(arrays.reshape(found, arrays.shape(found)), places)


def embed(
    table: Any,
    entries: Entries,
    combiner: str,
    max_norm: TensorLike = None,
    default_id: int | None = None,
    strategy: str = "div",
    keeps_size: bool = True,
) -> Any:
    """Each row's combined embeddings, without negative ids or, unless summing, weights up to zero.

    An empty row is the embedding of `default_id`, or else zeros. As in TensorFlow it then counts as a use of id 0,
    which matters to optimizers that move only the rows in use. Nothing else that is left out uses any row.
    """
    rows, ids, weights, height, single, complete = entries
    if single and weights is None and default_id is None:
        result = _rows_at(*look_up_once(table, ids if complete else math.maximum(ids, 0), strategy, max_norm, True))
        return result if complete else only_where(_by_row(ids >= 0, result), result)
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
    found, places = look_up_once(table, ids, strategy, max_norm, keeps_size)
    places = constants.range_(arrays.size(ids)) if places is None else places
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
        return indexing.where_v2(_by_row(empty, result), _rows_at(found, places[-1:]), result)
    return result if weights is None or combiner == "sum" else only_where(_by_row(~empty, result), result)
