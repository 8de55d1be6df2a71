"""Ops that find or rank elements."""

import functools
from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.dtypes import DType
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.common import axes_below, join, reshape_like, shape_of
from stillflow.ops.vectorized import LARGE

_DIRECT_IDS = 1 << 22
"""Integers below this index a scratch array, of which only the visited part costs anything."""

OpDef(
    "Where",
    "input: T",
    lambda mask: Spec(dtypes.int64, (None, mask.rank)),
    lambda xp, mask: np.argwhere(mask).astype(np.int64),
    types=dtypes.NUMBER | dtypes.BOOLEAN,
    compiles=False,
    calls=6,
)


def _unique_shape(x: Spec, *, out_idx: DType) -> list[Spec]:
    return [Spec(x.dtype, (None,)), Spec(out_idx, dims_.with_rank(x.dims, 1, "the input"))]


def first_places(xp: ArrayModule, ids: Array) -> Array:
    """For each of a vector's integers, the position where it first occurs."""
    if xp is np and len(ids) and ids.min() >= 0 and (top := int(ids.max())) < _DIRECT_IDS:
        places = np.empty(top + 1, np.int32)
        places[ids[::-1]] = np.arange(len(ids) - 1, -1, -1, dtype=np.int32)
        return places.take(ids)
    order = xp.argsort(ids, stable=True)
    return order[xp.searchsorted(ids[order], ids)]


def _unique(xp: ArrayModule, x: Array, *, out_idx: DType) -> tuple[Array, Array]:
    """The distinct values in the order first seen, and each element's place among them."""
    if x.dtype.kind == "i":
        is_first = (first := first_places(np, x)) == np.arange(len(x))
        return x[is_first], (is_first.cumsum(dtype=out_idx.numpy) - 1).take(first)
    _, first, inverse = np.unique(x, return_index=True, return_inverse=True, equal_nan=False)
    order = first.argsort()
    return x[first[order]], order.argsort().astype(out_idx.numpy)[inverse]


OpDef("Unique", "x: T", _unique_shape, _unique, compiles=False, fresh=True, calls=30)


def _top_shape(x: Spec, k: Spec, *, sorted: bool) -> list[Spec]:
    dims_.check_min_rank(x.dims, 1, "the input")
    (count,) = dims_.with_rank(k.sizes("k"), 1, "k")
    if x.dims and count is not None and x.dims[-1] is not None and x.dims[-1] < count:
        raise ValueError(f"cannot take the top {count} of {x.dims[-1]}")
    dims = None if x.dims is None else (*x.dims[:-1], count)
    return [Spec(x.dtype, dims), Spec(dtypes.int32, dims)]


def _top(xp: ArrayModule, x: Array, k: int, *, sorted: bool) -> tuple[Array, Array]:
    """Largest first, which also serves `sorted=False`. Ties go to the lower index."""
    keys = -x if x.dtype.kind == "f" else ~x
    if xp is np and x.size >= LARGE and 0 < 4 * k <= x.shape[-1]:
        order = _first_few(keys, k)
    elif xp is not np and x.dtype == np.float32:
        from jax import lax

        # It would rank NaN first, and 0.0 above -0.0.
        order = lax.top_k(xp.where(x == x, xp.where(x == 0, 0, x), -np.float32(np.nan)), k)[1]
    else:
        order = xp.argsort(keys, axis=-1, stable=True)[..., :k]
    return xp.take_along_axis(x, order, -1), order.astype(np.int32)


def _first_few(keys: Array, k: int) -> Array:
    """The start of a stable `argsort`, which sorts only the keys that do not exceed their row's k-th."""
    flat = keys.reshape(-1, keys.shape[-1])
    rows, columns = np.divmod(np.flatnonzero(~(flat > np.partition(flat, k - 1)[:, k - 1 : k])), flat.shape[1])
    ranked = columns[np.lexsort((flat[rows, columns], rows))]
    return ranked[rows.searchsorted(np.arange(len(flat)))[:, None] + np.arange(k)].reshape(*keys.shape[:-1], k)


def _top_gradient(op: Operation, grad: Tensor | None, _: None) -> Tensor:
    x, indices = op.inputs[0], op.outputs[1]
    shape = shape_of(x)
    rows = axes_below(apply("Prod", shape[:-1], [0], keep_dims=False))
    starts = apply("Reshape", rows * shape[-1], join(shape[:-1], [1]))
    return reshape_like(apply("UnsortedSegmentSum", grad, starts + indices, apply("Size", x, out_type=dtypes.int32)), x)


OpDef("TopKV2", "input: T, k: static scalar", _top_shape, _top, (_top_gradient, None), dtypes.REAL, calls=30)


def _in_top_shape(scores: Spec, targets: Spec, k: Spec) -> Spec:
    rows, _ = dims_.with_rank(scores.dims, 2, "predictions")
    return Spec(dtypes.bool_, dims_.merge((rows,), targets.dims))


def _in_top(xp: ArrayModule, scores: Array, targets: Array, k: Array) -> Array:
    """Ties count as hits. A target out of range, or a score that is not finite, is a miss."""
    chosen = targets[:, None] == xp.arange(scores.shape[1])
    better = scores > xp.where(chosen, scores, 0).sum(axis=1, keepdims=True)
    return (better.sum(axis=1) < k) & chosen.any(axis=1) & xp.isfinite(scores).all(axis=1)


OpDef("InTopKV2", "predictions: float32, targets: index, k: index", _in_top_shape, _in_top, fresh=True, calls=16)


def _bound_shape(sorted_inputs: Spec, values: Spec, *, out_type: DType) -> Spec:
    (rows, _), (other_rows, count) = (dims_.with_rank(x.dims, 2, "the input") for x in (sorted_inputs, values))
    return Spec(out_type, dims_.merge((rows, count), (other_rows, count)))


def _bound_op(name: str, side: str) -> None:
    def sought(xp: ArrayModule, values: Array) -> Array:
        """Nothing is below NaN, and nothing above it."""
        return xp.fmax(values, -np.inf) if side == "left" and values.dtype.kind == "f" else values

    def kernel(xp: ArrayModule, sorted_inputs: Array, values: Array, *, out_type: DType) -> Array:
        places = [row.searchsorted(own, side) for row, own in zip(sorted_inputs, sought(np, values), strict=True)]
        return np.array(places, out_type.numpy).reshape(values.shape)

    def xla_kernel(xp: ArrayModule, sorted_inputs: Array, values: Array, *, out_type: DType) -> Array:
        from jax import vmap

        search = vmap(functools.partial(xp.searchsorted, side=side, method="scan_unrolled"))
        return search(sorted_inputs, sought(xp, values)).astype(out_type.numpy)

    OpDef(name, "sorted_inputs: T, values: T", _bound_shape, kernel, None, dtypes.REAL, xla_kernel, fresh=True, calls=8)


_bound_op("LowerBound", "left")
_bound_op("UpperBound", "right")


def _buckets_shape(x: Spec, *, boundaries: Any) -> Spec:
    if sorted(boundaries) != list(boundaries):
        raise ValueError(f"the boundaries must be sorted, but are {list(boundaries)}")
    return Spec(dtypes.int32, x.dims)


def _buckets_by_comparing(xp: ArrayModule, x: Array, *, boundaries: Any) -> Array:
    return (~(x[..., None] < np.array(boundaries, np.float32))).sum(-1, dtype=np.int32)


OpDef(
    "Bucketize",
    "input: T",
    _buckets_shape,
    lambda xp, x, *, boundaries: np.array(boundaries, np.float32).searchsorted(x, "right").astype(np.int32),
    types=dtypes.REAL,
    xla_kernel=_buckets_by_comparing,
    fresh=True,
    calls=4,
)
