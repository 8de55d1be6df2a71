"""Ops that make ids from numbers, check them, and find their repeats."""

from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.registry import Guard, OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.ops.common import like_first

_DIRECT_IDS = 1 << 22
"""Ids below this index a scratch array, of which only the visited part costs anything."""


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


def _id_outside(ids: Array, rows: Array, *, column: str, limit: int) -> str:
    place = np.argmax((ids < 0) | (ids >= limit))
    return f"the column {column!r} has the id {ids.flat[place]} in row {rows[place]}, which is not in [0, {limit})"


OpDef(
    "_IdsInRange",
    "ids: index, rows: index",
    like_first,
    lambda xp, ids, rows, **_: ids,
    guard=Guard((0, 1), lambda xp, ids, rows, *, column, limit: ((ids >= 0) & (ids < limit)).all(), _id_outside),
)


def _representatives(xp: ArrayModule, ids: Array) -> Array:
    if xp is np and len(ids) and ids.min() >= 0 and (top := ids.max()) < _DIRECT_IDS:
        places = np.empty(int(top) + 1, np.int32)
        places[ids] = np.arange(len(ids), dtype=np.int32)
        return places[ids]
    order = xp.argsort(ids)
    return order[xp.searchsorted(ids[order], ids)].astype(np.int32)


# For each id, the position of one of its occurrences: the same one for all of them. Unlike `Unique`, it keeps the size.
OpDef(
    "_Representatives",
    "ids: index",
    lambda ids: Spec(dtypes.int32, dims_.with_rank(ids.dims, 1, "ids")),
    _representatives,
    fresh=True,
    calls=8,
)
