"""Samplers of classes, which draw the candidates that TensorFlow draws."""

import math
from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.ops import philox, resources
from stillflow.ops.common import index_guard, like_first

_BLOCKS_PER_SAMPLE = 512


class Uniform:
    """A distribution over `size` classes. A draw takes `words` random words."""

    words, op_type = 2, "UniformCandidateSampler"

    def __init__(self, size: int) -> None:
        self.size = size

    def draw(self, bits: Array) -> Array:
        return philox.integers(bits, np.int64(0), np.int64(self.size))

    def probability(self, classes: Array) -> Array:
        return np.full(classes.shape, 1 / self.size)


class LogUniform(Uniform):
    """Zipf's law, roughly."""

    op_type = "LogUniformCandidateSampler"

    def draw(self, bits: Array) -> Array:
        return (np.exp(philox.uniform(bits, np.float64) * math.log1p(self.size)).astype(np.int64) - 1) % self.size

    def probability(self, classes: Array) -> Array:
        return np.log((classes + 2.0) / (classes + 1.0)) / math.log1p(self.size)


class Fixed(Uniform):
    """Given weights, drawn by Vose's alias method."""

    op_type = "FixedUnigramCandidateSampler"

    def __init__(self, weights: Array) -> None:
        super().__init__(len(weights))
        self.weights, self._shares = weights, np.asarray(weights, np.float64) / np.sum(weights, dtype=np.float64)
        heights, self._aliases = (self._shares * self.size).tolist(), np.arange(self.size)
        short, tall = ([i for i, height in enumerate(heights) if (height >= 1) == side] for side in (False, True))
        while short and tall:
            taker, giver = short.pop(), tall.pop()
            self._aliases[taker] = giver
            heights[giver] -= 1 - heights[taker]
            (short if heights[giver] < 1 else tall).append(giver)
        self._heights = np.array(heights, np.float32)

    def draw(self, bits: Array) -> Array:
        column = (bits[1::2] % self.size).astype(np.int64)
        stays = philox.uniform(bits[::2], np.float32) < self._heights[column]
        return np.where(stays, column, self._aliases[column])

    def probability(self, classes: Array) -> Array:
        return self._shares[classes]


class Learned(Uniform):
    """One more than the number of times that each class has been seen."""

    words = 1

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.counts = np.ones(size, np.int64)

    def draw(self, bits: Array) -> Array:
        running = self.counts.cumsum()
        return running.searchsorted(bits % running[-1], "right")

    def probability(self, classes: Array) -> Array:
        return self.counts[classes] / self.counts.sum()


def _distinct(law: Uniform, stream: Array, count: int) -> tuple[Array, int]:
    """The first `count` different classes of the stream, and the number of draws up to the last of them."""
    blocks, found, tries = np.arange(count, dtype=np.uint64), dict[int, None](), 0
    while True:
        for drawn in law.draw(philox.blocks(np, stream, blocks).ravel()).tolist():
            found[drawn], tries = None, tries + 1
            if len(found) == count:
                return np.array(list(found)), tries
        blocks += np.uint64(count)


def _sample(law: Uniform, true: Array, stream: Array, count: int, unique: bool) -> list[Array]:
    if unique:
        sampled, tries = _distinct(law, stream, count)
    else:
        sampled, tries = law.draw(philox.words(np, stream, count * law.words)), count
    p = law.probability(np.concatenate([true.ravel(), sampled]))
    expected = (p * count if tries == count else -np.expm1(tries * np.log1p(-p))).astype(np.float32)
    return [np.concatenate([sampled, expected], dtype=np.float64), philox.advance(stream, count * _BLOCKS_PER_SAMPLE)]


def _shape(true: Spec, *rest: Spec, num_true: int, num_sampled: int, **_: Any) -> Spec | list[Spec]:
    """A random op has one result, so the candidates and both expected counts lie in one vector."""
    size = dims_.size(dims_.merge(dims_.with_rank(true.dims, 2, "true_classes"), (None, num_true)))
    packed = Spec(dtypes.float64, (dims_.total([size, 2 * num_sampled]),))
    return [packed, like_first(rest[-1])] if rest and rest[-1].dtype is not dtypes.string else packed


def _fixed(xp: ArrayModule, true: Array, stream: Array, *, _law: Uniform, **attrs: Any) -> Any:
    return _sample(_law, true, stream, attrs["num_sampled"], attrs["unique"])


def _learned(xp: ArrayModule, true: Array, handle: Array, stream: Array, **attrs: Any) -> Any:
    results = _fixed(xp, true, stream, _law=resources.held(handle), **attrs)
    np.add.at(resources.held(handle).counts, true.ravel(), 1)
    return results


_TRUE, _IN_RANGE = "true_classes: int64", index_guard(0, lambda *_, range_max, **__: range_max, "true_classes")
OpDef("_Candidates", _TRUE, _shape, _fixed, random=True, compiles=False, calls=150)
OpDef("_UnigramCandidates", _TRUE, _shape, _fixed, guard=_IN_RANGE, random=True, compiles=False, calls=150)
OpDef(
    "_LearnedCandidates",
    f"{_TRUE}, counts: resource",
    _shape,
    _learned,
    guard=_IN_RANGE,
    random=True,
    effect=True,
    compiles=False,
)
