"""Combining chosen rows of a table, segment by segment."""

import functools
from typing import Any

from stillflow.api import arrays, reductions
from stillflow.api.arguments import TensorLike, as_list, counting
from stillflow.api.namespace import export, named
from stillflow.api.sparse.bags import Entries, check_combiner, combine_rows, combine_safely, look_up_once
from stillflow.api.sparse.conversion import as_sparse
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.sparse_tensor import SparseTensor
from stillflow.core.tensor import Tensor
from stillflow.ops.common import join, total
from stillflow.ops.sparse import strides


def _combine(data: Tensor, rows: Any, segments: Any, weights: Any, combiner: str, count: Any, name: str) -> Any:
    """`combine_rows` for sorted segments, whose number need not be given."""
    segments = apply("_SortedIds", segments)
    count = reductions.reduce_max(join([-1], segments)) + 1 if count is None else count
    return combine_rows(data, rows, segments, weights, combiner, count, name)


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
    check_combiner(combiner or "mean")
    if not isinstance(sp_ids, SparseTensor) or not isinstance(sp_weights, SparseTensor | None):
        raise TypeError("sp_ids must be a SparseTensor, and sp_weights one too or None")
    combiner, weights = combiner or "mean", sp_weights and sp_weights.values
    ops = 10 if weights is None else {"sum": 24, "mean": 26, "sqrtn": 29}[combiner]
    with op_scope(name, "embedding_lookup_sparse", *as_list(params), sp_ids) as scope, counting(ops):
        rows, places = look_up_once(params, sp_ids.values, partition_strategy, max_norm)
        if weights is None:
            segments, shares, count = apply("_Bags", sp_ids.indices, combiner=combiner, dtype=rows.spec.dtype)
            return apply("_SparseProduct", segments, places, shares, count, rows, name=scope)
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
    check_combiner(combiner or "mean")
    given = as_sparse(sparse_ids)
    with op_scope(name, "embedding_lookup", *as_list(embedding_weights), given) as scope:
        leading = given.dense_shape[:-1]
        rows = given.indices[:, 0] if leading.spec.size == 1 else total(given.indices[:, :-1] * strides(leading), 1)
        weights = None if sparse_weights is None else sparse_weights.values
        entries = Entries(rows, given.values, weights, reductions.reduce_prod(leading))
        look_up = functools.partial(look_up_once, embedding_weights, strategy=partition_strategy, max_norm=max_norm)
        rows = combine_safely(entries, combiner or "mean", look_up, default_id)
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
