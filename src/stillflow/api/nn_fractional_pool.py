"""Pooling over regions of random sizes, which shrinks an image by a ratio that need not be whole."""

import os
from typing import Any, NamedTuple

import numpy as np

from stillflow.api import arrays, constants, indexing, math, pooling, reductions
from stillflow.api.arguments import TensorLike, counting
from stillflow.api.blocks import sizes_of
from stillflow.api.namespace import named
from stillflow.api.py_func import py_func
from stillflow.api.random import get_seed
from stillflow.core import dtypes
from stillflow.core.apply import convert
from stillflow.core.graph import op_scope
from stillflow.core.spec import Array
from stillflow.core.tensor import Tensor
from stillflow.ops import operators, philox


class FractionalPool(NamedTuple):
    """The result, and the borders of the regions along each axis."""

    output: Tensor
    row_pooling_sequence: Tensor
    col_pooling_sequence: Tensor


def _count(length: int, ratio: float) -> int:
    if (count := int(np.float32(length) / np.float32(ratio))) < 1:
        raise ValueError(f"the pooling ratio {ratio} leaves nothing of {length} cells")
    return count


def _shuffled_borders(length: int, count: int, bits: Array) -> Array:
    sizes = length // count + (np.arange(count) < length % count)
    for place, word in enumerate(bits.tolist()):
        other = place + word % (count - place)
        sizes[[place, other]] = sizes[[other, place]]
    return np.cumsum([0, *sizes], dtype=np.int64)


def _even_borders(length: int, count: int, bits: Array) -> Array:
    """Graham's pseudo-random sequence: multiples of the ratio, from one random offset."""
    ratio, least = length / count, length // count
    room = min((least + 2) / ratio - 1, (length + 1 - least) / ratio - (count - 1))
    offset = philox.uniform(bits, np.dtype(np.float64))[0] * room
    return np.array([0, *np.ceil(ratio * (np.arange(1, count) + offset)) - 1, length], np.int64)


def _borders(lengths: Any, ratios: Any, is_even: bool, seeds: Any) -> list[Array]:
    stream, found = philox.start(*seeds), []
    for length, ratio in zip(map(int, lengths), ratios, strict=True):
        count = _count(length, ratio)
        bits = philox.words(np, stream, 2 if is_even else count)
        stream = philox.advance(stream, -(-len(bits) // 4))
        found.append((_even_borders if is_even else _shuffled_borders)(length, count, bits))
    return found


def _pool_along(kind: str, x: Tensor, axis: int, borders: Tensor, width: int, overlapping: bool) -> tuple[Any, Any]:
    """The maximum or sum of each region along one axis, and its number of cells. No region exceeds `width`."""
    starts, ends = borders[:-1, None], math.minimum(borders[1:, None] + int(overlapping), borders[-1])
    cells = starts + constants.range_(width, dtype=dtypes.int64)
    if kind == "Max":
        window = [width if other == axis else 1 for other in range(4)]
        regions = indexing.gather(x, arrays.reshape(math.minimum(cells, ends - 1), [-1]), axis=axis)
        return pooling.max_pool(regions, window, window, "VALID"), None
    # Cells beyond a region's end read an added zero.
    x = arrays.pad(x, [[0, int(other == axis)] for other in range(4)])
    regions = indexing.gather(x, indexing.where_v2(cells < ends, cells, borders[-1]), axis=axis)
    return reductions.reduce_sum(regions, axis + 1), ends - starts


def _pool(kind: str, x: Tensor, ratios: list[float], is_even: bool, overlapping: bool, seeds: Any) -> list[Any]:
    lengths = sizes_of(x, 4)[1:3]
    counts = [_count(n, ratio) if isinstance(n, int) else None for n, ratio in zip(lengths, ratios, strict=True)]
    if any(seeds) and None not in counts:
        sequences = list(map(convert, _borders(lengths, ratios, is_even, seeds)))
    else:
        sequences = py_func(lambda *sizes: _borders(sizes, ratios, is_even, seeds), lengths, [dtypes.int64] * 2)
    sizes = []
    for axis, borders, length, count, ratio in zip((1, 2), sequences, lengths, counts, ratios, strict=True):
        borders.set_shape([count and count + 1])
        width = (length // count if count else int(2 * ratio)) + 1 + overlapping
        x, cells = _pool_along(kind, x, axis, borders, width, overlapping)
        sizes.append(cells)
    return [x if kind == "Max" else operators.divide(x, math.cast(sizes[0][:, None] * sizes[1], x.dtype)), *sequences]


def _declare(kind: str, doc: str) -> None:
    def function(
        value: TensorLike,
        pooling_ratio: Any,
        pseudo_random: bool = False,
        overlapping: bool = False,
        deterministic: bool = False,
        seed: int = 0,
        seed2: int = 0,
        name: str | None = None,
    ) -> FractionalPool:
        ratios = np.ravel(pooling_ratio).tolist()
        if len(ratios) != 4 or ratios[0] != 1 or ratios[3] != 1 or min(ratios) < 1:
            raise ValueError(f"pooling_ratio must be [1, rows, columns, 1] with none below 1, not {pooling_ratio}")
        seeds = (seed or 0, seed2 or 0)
        if deterministic and not any(seeds):
            seeds = (1 + int.from_bytes(os.urandom(4)), 0)
        with op_scope(name, f"Fractional{kind}Pool", value) as scope:
            x = convert(value, name="value")
            with counting(1):
                y, *sequences = _pool(kind, x, ratios[1:3], bool(pseudo_random), bool(overlapping), seeds)
                return FractionalPool(arrays.identity(y, scope), *sequences)

    def function_v2(
        value: TensorLike,
        pooling_ratio: Any,
        pseudo_random: bool = False,
        overlapping: bool = False,
        seed: int = 0,
        name: str | None = None,
    ) -> FractionalPool:
        if len(ratios := np.ravel(pooling_ratio)) < 3:
            ratios = np.array([1, *np.broadcast_to(ratios, 2), 1])
        first, second = get_seed(seed) if seed else (0, 0)
        return function(value, ratios, pseudo_random, overlapping, bool(seed), first or 0, second or 0, name)

    doc += " Regions change with each run, unless there is a seed or they are `deterministic`."
    named(function, doc, f"nn.fractional_{kind.lower()}_pool")
    named(function_v2, doc, f"compat.v2.nn.fractional_{kind.lower()}_pool")


_declare("Max", "The maximum of each region.")
_declare("Avg", "The mean of each region.")
