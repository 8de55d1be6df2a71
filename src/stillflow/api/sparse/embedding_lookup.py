"""Combining chosen rows of a table, segment by segment."""

from typing import Any

from stillflow.api import arrays, constants, indexing, math, nn, reductions
from stillflow.api.arguments import TensorLike, as_list, counting
from stillflow.api.namespace import export, named
from stillflow.api.sparse.conversion import as_sparse
from stillflow.api.sparse.rearranging import fill_empty_rows, reshape, retain
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.sparse_tensor import SparseTensor
from stillflow.core.tensor import Tensor
from stillflow.ops.common import join


def _combine(data: Tensor, rows: Any, segments: Any, weights: Any, combiner: str, count: Any, name: str) -> Any:
    """Sums weighted rows of the data into sorted segments, as a product with the sparse matrix of the weights."""
    segments = apply("_SortedIds", segments)
    count = reductions.reduce_max(join([-1], segments)) + 1 if count is None else count
    entries = constants.ones_like(segments, data.dtype) if weights is None else math.cast(weights, data.dtype)
    if combiner == "sum":
        return apply("_SparseProduct", segments, rows, entries, count, data, name=name)
    sizes = apply("UnsortedSegmentSum", entries if combiner == "mean" else entries * entries, segments, count)
    sizes = sizes if combiner == "mean" else math.sqrt(sizes)
    if weights is None:
        return apply("_SparseProduct", segments, rows, 1 / indexing.gather(sizes, segments), count, data, name=name)
    # With weights, an empty segment is 0 / 0.
    sizes = arrays.reshape(sizes, join([-1], constants.ones([arrays.rank(data) - 1], dtypes.int32)))
    return apply("RealDiv", apply("_SparseProduct", segments, rows, entries, count, data), sizes, name=name)


def _segment_function(kind: str, doc: str) -> None:
    def current(
        data: TensorLike,
        indices: TensorLike,
        segment_ids: TensorLike,
        num_segments: TensorLike = None,
        name: str | None = None,
    ) -> Any:
        with op_scope(name, "SparseSegment" + kind.title().replace("_", ""), data, indices, segment_ids) as scope:
            data, indices, segment_ids = convert(data), convert(indices), convert(segment_ids)
            count = None if num_segments is None else convert(num_segments)
            with counting(1):
                return _combine(data, indices, segment_ids, None, kind, count, scope)

    def older(
        data: TensorLike,
        indices: TensorLike,
        segment_ids: TensorLike,
        name: str | None = None,
        num_segments: TensorLike = None,
    ) -> Any:
        return current(data, indices, segment_ids, num_segments, name)

    doc = f"For each of the sorted segments, {doc} of its rows of the data."
    named(current, doc, f"compat.v2.sparse.segment_{kind}")
    named(older, doc, f"sparse_segment_{kind}", f"sparse.segment_{kind}")


_segment_function("sum", "the sum")
_segment_function("mean", "the mean")
_segment_function("sqrt_n", "the sum over the root of the number")


@export("nn.embedding_lookup_sparse")
def embedding_lookup_sparse(
    params: Any,
    sp_ids: SparseTensor,
    sp_weights: SparseTensor | None,
    partition_strategy: str = "mod",
    name: str | None = None,
    combiner: str | None = None,
    max_norm: TensorLike = None,
) -> Any:
    """For each row of ids, the weighted "sum", "mean" (the default) or "sqrtn" of their embeddings."""
    if combiner not in (None, "mean", "sqrtn", "sum"):
        raise ValueError(f"the combiner must be 'mean', 'sqrtn' or 'sum', not {combiner!r}")
    if not isinstance(sp_ids, SparseTensor) or not isinstance(sp_weights, SparseTensor | None):
        raise TypeError("sp_ids must be a SparseTensor, and sp_weights one too or None")
    combiner, weights = combiner or "mean", sp_weights and sp_weights.values
    ops = 10 if weights is None else {"sum": 24, "mean": 26, "sqrtn": 29}[combiner]
    with op_scope(name, "embedding_lookup_sparse", *as_list(params), sp_ids) as scope, counting(ops):
        # Each id is looked up once, so the gradient has one slice for it.
        ids, places = indexing.unique(sp_ids.values)
        rows = nn.embedding_lookup(params, ids, partition_strategy, max_norm=max_norm)
        rows = math.cast(rows, dtypes.float32) if rows.dtype is dtypes.float16 else rows
        return _combine(rows, places, sp_ids.indices[:, 0], weights, combiner, None, scope)


@export("compat.v2.nn.embedding_lookup_sparse")
def _embedding_lookup_sparse_v2(
    params: Any,
    sp_ids: SparseTensor,
    sp_weights: SparseTensor | None,
    combiner: str | None = None,
    max_norm: TensorLike = None,
    name: str | None = None,
) -> Any:
    """For each row of ids, the weighted "sum", "mean" (the default) or "sqrtn" of their embeddings."""
    return embedding_lookup_sparse(params, sp_ids, sp_weights, "div", name, combiner, max_norm)


@export("nn.safe_embedding_lookup_sparse", "contrib.layers.safe_embedding_lookup_sparse")
def safe_embedding_lookup_sparse(
    embedding_weights: Any,
    sparse_ids: SparseTensor,
    sparse_weights: SparseTensor | None = None,
    combiner: str | None = "mean",
    default_id: int | None = None,
    name: str | None = None,
    partition_strategy: str = "div",
    max_norm: TensorLike = None,
) -> Any:
    """`embedding_lookup_sparse` along the last axis, without negative ids or, unless summing, weights up to zero.

    A row that has no id left is the embedding of `default_id`, or else zeros.
    """
    if embedding_weights is None:
        raise ValueError("embedding_weights must be a table or a list of its shards")
    given = as_sparse(sparse_ids)
    with op_scope(name, "embedding_lookup", *as_list(embedding_weights), given) as scope:
        leading = given.dense_shape[:-1]
        ids = reshape(given, [reductions.reduce_prod(leading), given.dense_shape[-1]])
        weights, keep = None, ids.values >= 0
        if sparse_weights is not None:
            weights = ids.with_values(sparse_weights.values)
            keep = keep if combiner == "sum" else keep & (weights.values > 0)
            weights, _ = fill_empty_rows(retain(weights, keep), 1)
        ids, empty = fill_empty_rows(retain(ids, keep), default_id or 0)
        rows = embedding_lookup_sparse(embedding_weights, ids, weights, partition_strategy, None, combiner, max_norm)
        if default_id is None:
            rows = indexing.where(empty, constants.zeros_like(rows), rows)
        result = arrays.reshape(rows, join(leading, arrays.shape(rows, out_type=dtypes.int64)[1:]), scope)
        result.set_shape(given.get_shape()[:-1] + rows.shape[1:])
        return result


@export("compat.v2.nn.safe_embedding_lookup_sparse")
def _safe_embedding_lookup_sparse_v2(
    embedding_weights: Any,
    sparse_ids: SparseTensor,
    sparse_weights: SparseTensor | None = None,
    combiner: str | None = "mean",
    default_id: int | None = None,
    max_norm: TensorLike = None,
    name: str | None = None,
) -> Any:
    """`embedding_lookup_sparse` along the last axis, with invalid ids left out and empty rows filled."""
    arguments = embedding_weights, sparse_ids, sparse_weights, combiner, default_id
    return safe_embedding_lookup_sparse(*arguments, name, "div", max_norm)
