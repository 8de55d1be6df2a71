"""Ops that take the last axis of a tensor for a set, or for a sequence to be edited."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.ops.text import host_op, positions

_KEPT: dict[str, Any] = {
    "a-b": np.setdiff1d,
    "b-a": lambda a, b: np.setdiff1d(b, a),
    "intersection": np.intersect1d,
    "union": np.union1d,
}


class _Groups(NamedTuple):
    """Values, each with the flat position of its group among the leading axes."""

    shape: tuple[int, ...]
    numbers: Array
    values: Array

    @classmethod
    def of_dense(cls, x: Array) -> "_Groups":
        if x.ndim < 2:
            raise ValueError(f"sets need a rank of at least 2, not {x.ndim}")
        return cls(x.shape[:-1], np.arange(math.prod(x.shape[:-1])).repeat(x.shape[-1]), x.ravel())

    @classmethod
    def of_sparse(cls, indices: Array, values: Array, shape: Array, ordered: bool, within: Array = None) -> "_Groups":
        if shape.ndim != 1 or len(shape) < 2 or indices.shape != (values.size, len(shape)):
            raise ValueError(
                f"a sparse tensor of shape {shape} needs a rank of at least 2, and an index for each value"
            )
        checked = slice(None) if ordered else slice(-1)
        if (outside := ((indices < 0) | (indices >= shape))[:, checked].any(1)).any():
            raise ValueError(f"the index {indices[outside.argmax()].tolist()} is outside the shape {shape.tolist()}")
        leading = tuple((shape if within is None else within)[:-1].tolist())
        numbers = np.ravel_multi_index(tuple(indices.T[:-1]), leading) if len(indices) else np.zeros(0, np.int64)
        steps = np.diff(numbers)
        if ordered and (wrong := np.where(steps, steps, np.diff(indices[:, -1])) <= 0).any():
            raise ValueError(f"the index {indices[wrong.argmax() + 1].tolist()} is repeated or out of order")
        return cls(leading, numbers, values)


def _keys(*sides: _Groups) -> tuple[Array, list[Array]]:
    """The distinct values in order, and for each side a number for each pair of a group and a value."""
    distinct, codes = np.unique(np.concatenate([side.values for side in sides]), return_inverse=True)
    keys = np.concatenate([side.numbers for side in sides]) * len(distinct) + codes
    return distinct, np.split(keys, [len(sides[0].values)])


def _set_operation(name: str, signature: str, dense_sides: int) -> None:
    def shape(*inputs: Spec, set_operation: str, **_: Any) -> list[Spec]:
        if set_operation not in _KEPT:
            raise ValueError(f"{set_operation!r} is no operation on sets")
        ranks = {x.rank for x in inputs[:dense_sides]} | {x.size for x in inputs[dense_sides + 2 :: 3]}
        if len(ranks := ranks - {None}) > 1 or (rank := next(iter(ranks), None)) in (0, 1):
            raise ValueError(f"sets need one rank of at least 2, but have {sorted(map(str, ranks))}")
        if dense_sides == 2 and inputs[0].dims and inputs[1].dims:
            dims_.merge(inputs[0].dims[:-1], inputs[1].dims[:-1])
        return [
            Spec(dtypes.int64, (None, rank)),
            Spec(inputs[-1 if dense_sides == 2 else -2].dtype, (None,)),
            Spec(dtypes.int64, (rank,)),
        ]

    def kernel(xp: ArrayModule, *inputs: Array, set_operation: str, validate_indices: bool) -> list[Array]:
        sides = [_Groups.of_dense(np.asarray(x)) for x in inputs[:dense_sides]]
        sides += [_Groups.of_sparse(*inputs[i : i + 3], validate_indices) for i in range(dense_sides, len(inputs), 3)]  # type: ignore[call-arg]
        if (leading := sides[0].shape) != sides[1].shape:
            raise ValueError(f"the sets differ before their last axis: {list(leading)} and {list(sides[1].shape)}")
        distinct, keys = _keys(*sides)
        groups, codes = np.divmod(_KEPT[set_operation](*keys), max(len(distinct), 1))
        counts = np.unique(groups, return_counts=True)[1]
        indices = np.stack([*np.unravel_index(groups, leading), positions(counts)[:, 1]], 1)
        return [indices, distinct[codes], np.array([*leading, counts.max(initial=0)], np.int64)]

    host_op(name, signature, shape, kernel, types=dtypes.INTEGER | {dtypes.string}, fresh=True, calls=60)


def _sparse(name: str) -> str:
    return f"{name}_indices: int64, {name}_values: T, {name}_shape: int64"


def _leading_shape(dtype: dtypes.DType, *shapes: Spec) -> Spec:
    """A value for each group of the largest of the shapes."""
    sizes = [shape.vector("a dense shape") for shape in shapes]
    known = [listed[:-1] for listed in sizes if listed is not None]
    if len(set(map(len, known))) > 1:
        raise ValueError("the sparse tensors differ in rank")
    if len(known) < len(sizes):
        return Spec(dtype, None)
    return Spec(dtype, tuple(None if None in axis else max(axis) for axis in zip(*known, strict=True)))


def _size(xp: ArrayModule, indices: Array, values: Array, shape: Array, *, validate_indices: bool) -> Array:
    distinct, (keys, _) = _keys(groups := _Groups.of_sparse(indices, values, shape, validate_indices))
    sizes = np.bincount(np.unique(keys) // max(len(distinct), 1), minlength=math.prod(groups.shape))
    return sizes.astype(np.int32).reshape(groups.shape)


def _levenshtein(first: Sequence[Any], second: Sequence[Any]) -> int:
    """Myers' algorithm: a column of the table is two integers, whose bits say where it rises and where it falls."""
    places: dict[Any, int] = {}
    for position, item in enumerate(first):
        places[item] = places.get(item, 0) | 1 << position
    rises = everything = (1 << len(first)) - 1
    falls = 0
    for item in second:
        matches = places.get(item, 0) | falls
        level = (((matches & rises) + rises) ^ rises) | matches
        up, down = (falls | ~(level | rises)) << 1 | 1, (rises & level) << 1
        rises, falls = (down | ~(level | up)) & everything, up & level & everything
    return len(second) + rises.bit_count() - falls.bit_count()


def _edit_distance(xp: ArrayModule, *inputs: Array, normalize: bool) -> Array:
    shape, sequences = np.maximum(inputs[2], inputs[5]), []
    for indices, values, own in inputs[:3], inputs[3:]:
        groups = _Groups.of_sparse(indices, values, own, False, shape)
        order = np.lexsort((indices[:, -1], groups.numbers))
        numbers, starts = np.unique(groups.numbers[order], return_index=True)
        sequences.append(
            dict(zip(numbers.tolist(), map(np.ndarray.tolist, np.split(values[order], starts[1:])), strict=False))
        )
    distances, (guesses, truths) = np.zeros(shape[:-1], np.float32), sequences
    for number in guesses.keys() | truths.keys():
        distance = _levenshtein(guesses.get(number, ()), truth := truths.get(number, ()))
        distances.flat[number] = distance if not normalize else distance / len(truth) if truth else math.inf
    return distances


_set_operation("DenseToDenseSetOperation", "set1: T, set2: T", 2)
_set_operation("DenseToSparseSetOperation", f"set1: T, {_sparse('set2')}", 1)
_set_operation("SparseToSparseSetOperation", f"{_sparse('set1')}, {_sparse('set2')}", 0)
host_op("SetSize", _sparse("set"), lambda *inputs, **_: _leading_shape(dtypes.int32, inputs[2]), _size, fresh=True)
host_op(
    "EditDistance",
    f"{_sparse('hypothesis')}, {_sparse('truth')}",
    lambda *inputs, **_: _leading_shape(dtypes.float32, inputs[2], inputs[5]),
    _edit_distance,
    fresh=True,
)
