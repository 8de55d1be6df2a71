"""Reducing the rows that share a segment id."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from stillflow.api import arrays, constants, math, reductions
from stillflow.api.arguments import TensorLike, counting
from stillflow.api.indexing import where, where_v2
from stillflow.api.namespace import export, named
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor
from stillflow.ops import common


def _segment_mean(data: TensorLike, ids: TensorLike, count: TensorLike, name: str | None = None) -> Any:
    with op_scope(name, "UnsortedSegmentMean", data, ids):
        data = convert(data)
        sums, sizes = (apply("UnsortedSegmentSum", x, ids, count) for x in (data, constants.ones_like(data)))
        sizes = where_v2(math.equal(sizes, 0), convert(1, sizes.dtype), sizes)
        return sums / sizes


def _of_sorted_ids(kind: str, reduce: Callable[..., Any], data: Tensor, ids: Tensor) -> Any:
    """The unsorted reduction, with as many segments as the ids name, and zero for the extremum of an empty one."""
    ids = apply("_SortedIds", ids)
    count = reductions.reduce_max(common.join([-1], ids)) + 1
    result = reduce(data, ids, count)
    if kind not in ("max", "min"):
        return math.cast(result, data.dtype)  # Only the unsorted mean of integers is a float.
    if data.dtype.is_floating:  # The unsorted form never goes beyond the finite numbers.
        limit = convert(np.inf if kind == "min" else -np.inf, data.dtype)
        others = math.cast(math.not_equal(data, limit), dtypes.int32)
        has_others = apply("UnsortedSegmentSum", others, ids, count) > 0
        result = where_v2(has_others, result, _segment_mean(data, ids, count))
    present = apply("UnsortedSegmentSum", constants.ones_like(ids), ids, count) > 0
    return where(present, result, constants.zeros_like(result))


def _segment_functions(kind: str, build: Callable[..., Any] | None = None) -> None:
    reduce = build or functools.partial(apply, f"UnsortedSegment{kind.title()}")

    def unsorted(data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: str | None = None) -> Any:
        return reduce(data, segment_ids, num_segments, name=name)

    def in_order(data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Any:
        with op_scope(name, f"Segment{kind.title()}", data, segment_ids) as scope:
            data, ids = convert(data, name="data"), convert(segment_ids, name="segment_ids")
            with counting(1):
                return arrays.identity(_of_sorted_ids(kind, reduce, data, ids), scope)

    for function, path in (unsorted, f"unsorted_segment_{kind}"), (in_order, f"segment_{kind}"):
        named(function, f"The {kind} of the rows that share each segment id.", path, f"math.{path}")


for _kind in ("sum", "prod", "max", "min"):
    _segment_functions(_kind)
_segment_functions("mean", _segment_mean)


@export("unsorted_segment_sqrt_n", "math.unsorted_segment_sqrt_n")
def unsorted_segment_sqrt_n(
    data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike, name: Any = None
) -> Any:
    """The sum of the rows that share each segment id, divided by the root of their number."""
    with op_scope(name, "UnsortedSegmentSqrtN", data, segment_ids):
        sums, sizes = (
            apply("UnsortedSegmentSum", x, segment_ids, num_segments) for x in (data, constants.ones_like(data))
        )
        return sums * math.rsqrt(math.maximum(sizes, 1))
