"""Feature crosses: for each example, every way to take one value from each column."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.dtypes import DType
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.ops.hashing import MULTIPLIER, SEED, fingerprints, shift_mix
from stillflow.ops.text import host_op, items_of, positions, sparse_rows

_MOST_CROSSES = 1 << 31


def cross_hashes(columns: Sequence[Array], num_buckets: int, hash_key: int | None = SEED) -> Array:
    """The int64 ids of the crosses of aligned vectors of strings or integers. No key means contrib's first scheme."""
    hashes = [_hashes(column) for column in columns]
    if hash_key is None:
        state = np.full(len(hashes[0]), SEED, np.int64)
        for column in hashes:
            state ^= (column + 0x9E3779B97F4A7800).view(np.int64) + (state << 10) + (state >> 4)
    else:
        state = np.array([hash_key % 2**64], np.uint64)
        for column in hashes:
            state = (state ^ MULTIPLIER ^ (shift_mix(column * MULTIPLIER) * MULTIPLIER)) * MULTIPLIER
            state = shift_mix(shift_mix(state) * MULTIPLIER)
    return (state.view(np.uint64) % (num_buckets or 2**63 - 1)).view(np.int64)


def _hashes(column: Array) -> Array:
    return fingerprints(column.tolist()) if column.dtype.hasobject else column.astype(np.uint64)


def combinations(counts: Sequence[Array]) -> tuple[Array, list[Any]]:
    """Given how many values each row has in each column: how many crosses it has, and for each column the index that
    lines its values up with the crosses. The last column varies fastest."""
    table = np.array(counts)
    if (table == 1).all():
        return counts[0], [slice(None)] * len(counts)
    if (total := table.prod(0, float).sum()) > _MOST_CROSSES:
        raise ValueError(f"the batch has {total:.3g} crosses, and the limit is {_MOST_CROSSES}")
    crosses, picks = table.prod(0), []
    rows, rest = positions(crosses).T
    for count in table[::-1]:
        rest, place = np.divmod(rest, count[rows])
        picks.append((count.cumsum() - count)[rows] + place)
    return crosses, picks[::-1]


def _dealt(inputs: Sequence[Any], count: int) -> tuple[list[tuple[Any, ...]], Sequence[Any]]:
    """The indices, values and shape of each sparse input, and the dense inputs."""
    return [tuple(inputs[i : 3 * count : count]) for i in range(count)], inputs[3 * count :]


def _shape(*inputs: Spec, N: int, hashed_output: bool, num_buckets: int, out_type: DType, **_: Any) -> list[Spec]:
    dense = inputs[3 * N :]
    if not inputs or len(inputs) < 3 * N or out_type is not (dtypes.int64 if hashed_output else dtypes.string):
        raise ValueError("a cross needs some columns, and gives int64 ids or else strings")
    if num_buckets < 0:
        raise ValueError(f"num_buckets cannot be negative, but is {num_buckets}")
    if other := {x.dtype for x in (*inputs[N : 2 * N], *dense)} - {dtypes.string, dtypes.int64}:
        raise TypeError(f"only strings and int64 can be crossed, not {other.pop().name}")
    count = None
    if not N and all(x.rank == 2 for x in dense):
        count = dims_.size((dense[0].dims[0], *(x.dims[1] for x in dense)))  # type: ignore[index]
    return [Spec(dtypes.int64, (count, 2)), Spec(out_type, (count,)), Spec(dtypes.int64, (2,))]


def _column(indices: Array, values: Array, shape: Array) -> tuple[Array, Array]:
    if shape.shape != (2,) or values.ndim != 1 or indices.shape != (len(values), 2):
        raise ValueError(f"a sparse column must be a matrix with an index for each value, but has shape {shape}")
    rows = indices[:, 0]
    if (rows[1:] < rows[:-1]).any():
        order = rows.argsort(kind="stable")
        rows, values = rows[order], values[order]
    if len(rows) and not 0 <= rows[0] <= rows[-1] < shape[0]:
        raise ValueError(f"a sparse column of {shape[0]} rows has values in rows {rows[0]} to {rows[-1]}")
    return values, np.bincount(rows, minlength=shape[0])


def _cross(
    xp: ArrayModule, *inputs: Array, N: int, hashed_output: bool, num_buckets: int, hash_key: Any = None, **_: Any
) -> list[Array]:
    sparse, dense = _dealt(list(map(np.asarray, inputs)), N)
    if hashed_output and not sparse and {x.shape for x in dense} == {(rows := dense[0].size, 1)}:
        indices = np.zeros((rows, 2), np.int64)  # The usual case, with one value of each column, needs no lining up.
        indices[:, 0] = np.arange(rows)
        ids = cross_hashes([x.ravel() for x in dense], num_buckets, hash_key)
        return [indices, ids, np.array([rows, min(rows, 1)], np.int64)]
    columns = [_column(*parts) for parts in sparse]
    for x in dense:
        dims_.with_rank(x.shape, 2, "a dense column")
        columns.append((x.ravel(), np.full(*x.shape)))
    values, counts = zip(*columns, strict=True)
    if len(sizes := set(map(len, counts))) > 1:
        raise ValueError(f"the columns must have one batch size, but have {sorted(sizes)}")
    crosses, picks = combinations(counts)
    aligned = [column[pick] for column, pick in zip(values, picks, strict=True)]
    if hashed_output:
        return sparse_rows(cross_hashes(aligned, num_buckets, hash_key), crosses)
    texts = [items_of(x) if x.dtype.hasobject else [b"%d" % item for item in x.tolist()] for x in aligned]
    return sparse_rows(np.fromiter(map(b"_X_".join, zip(*texts, strict=True)), object), crosses)


for _name in "SparseCross", "SparseFeatureCross":
    host_op(_name, "*inputs: any", _shape, _cross, calls=50)
