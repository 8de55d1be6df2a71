"""Samplers of classes, which draw the candidates that TensorFlow draws."""

import math
from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.ops import philox, resources
from stillflow.ops.common import index_guard, like_first, scatter

_BLOCKS_PER_SAMPLE = 512


class Uniform:
    """A distribution over `size` classes. A draw takes `words` random words."""

    words, op_type = 2, "UniformCandidateSampler"

    def __init__(self, size: int) -> None:
        self.size = size

    def draw(self, xp: ArrayModule, bits: Array) -> Array:
        return philox.integers(bits, np.int64(0), np.int64(self.size))

    def probability(self, xp: ArrayModule, classes: Array) -> Array:
        return xp.full(classes.shape, 1 / self.size)


class LogUniform(Uniform):
    """Zipf's law, roughly."""

    op_type = "LogUniformCandidateSampler"

    def draw(self, xp: ArrayModule, bits: Array) -> Array:
        return (xp.exp(philox.uniform(bits, np.float64) * math.log1p(self.size)).astype(np.int64) - 1) % self.size

    def probability(self, xp: ArrayModule, classes: Array) -> Array:
        return xp.log((classes + 2.0) / (classes + 1.0)) / math.log1p(self.size)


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

    def draw(self, xp: ArrayModule, bits: Array) -> Array:
        column = (bits[1::2] % self.size).astype(np.int64)
        stays = philox.uniform(bits[::2], np.float32) < xp.asarray(self._heights)[column]
        return xp.where(stays, column, xp.asarray(self._aliases)[column])

    def probability(self, xp: ArrayModule, classes: Array) -> Array:
        return xp.asarray(self._shares)[classes]


class Learned(Uniform):
    """One more than the number of times that each class has been seen."""

    words = 1

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.counts = np.ones(size, np.int64)

    def draw(self, xp: ArrayModule, bits: Array) -> Array:
        running = self.counts.cumsum()
        return running.searchsorted(bits % running[-1], "right")

    def probability(self, xp: ArrayModule, classes: Array) -> Array:
        return self.counts[classes] / self.counts.sum()


def _distinct(xp: ArrayModule, law: Uniform, stream: Array, count: int) -> tuple[Array, Array]:
    """The first `count` different classes of the stream, and the number of draws up to the last of them."""
    width = 4 * -(-count // 2)
    blocks = np.arange(width * law.words // 4, dtype=np.uint64)

    def extend(progress: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        found, _, tries = progress
        draws = law.draw(xp, philox.blocks(xp, stream, blocks + (tries * law.words // 4).astype(np.uint64)).ravel())
        pool = xp.concatenate([found, draws])
        order = xp.argsort(pool, stable=True)
        ranked = pool[order]
        is_first = xp.concatenate([ranked[:1] >= 0, ranked[1:] != ranked[:-1]])
        is_first = scatter(xp, xp.zeros(len(pool), bool), order, is_first)
        total = is_first.cumsum(dtype=np.int64)
        places = xp.where(is_first & (total <= count), total - 1, count)
        found = scatter(xp, xp.full(count + 1, -1, np.int64), places, pool)[:count]
        return found, total[-1], tries + xp.minimum((total[count:] < count).sum() + 1, width)

    progress = xp.full(count, -1, np.int64), np.int64(0), np.int64(0)
    if xp is np:
        while progress[1] < count:
            progress = extend(progress)
    else:
        from jax import lax

        progress = lax.while_loop(lambda progress: progress[1] < count, extend, progress)
    return progress[0], progress[2]


def _sample(xp: ArrayModule, law: Uniform, true: Array, stream: Array, count: int, unique: bool) -> list[Array]:
    if unique:
        sampled, tries = _distinct(xp, law, stream, count)
    else:
        sampled, tries = law.draw(xp, philox.words(xp, stream, count * law.words)), np.int64(count)
    p = law.probability(xp, xp.concatenate([true.ravel(), sampled]))
    expected = xp.where(tries == count, p * count, -xp.expm1(tries * xp.log1p(-p))).astype(np.float32)
    return [xp.concatenate([sampled, expected], dtype=np.float64), philox.advance(stream, count * _BLOCKS_PER_SAMPLE)]


def _shape(true: Spec, *rest: Spec, num_true: int, num_sampled: int, **_: Any) -> Spec | list[Spec]:
    """A random op has one result, so the candidates and both expected counts lie in one vector."""
    size = dims_.size(dims_.merge(dims_.with_rank(true.dims, 2, "true_classes"), (None, num_true)))
    packed = Spec(dtypes.float64, (dims_.total([size, 2 * num_sampled]),))
    return [packed, like_first(rest[-1])] if rest and rest[-1].dtype is not dtypes.string else packed


def _fixed(xp: ArrayModule, true: Array, stream: Array, *, _law: Uniform, **attrs: Any) -> Any:
    return _sample(xp, _law, true, stream, attrs["num_sampled"], attrs["unique"])


def _learned(xp: ArrayModule, true: Array, handle: Array, stream: Array, **attrs: Any) -> Any:
    results = _fixed(xp, true, stream, _law=resources.held(handle), **attrs)
    np.add.at(resources.held(handle).counts, true.ravel(), 1)
    return results


_TRUE, _IN_RANGE = "true_classes: int64", index_guard(0, lambda *_, range_max, **__: range_max, "true_classes")
OpDef("_Candidates", _TRUE, _shape, _fixed, random=True, calls=150)
OpDef("_UnigramCandidates", _TRUE, _shape, _fixed, guard=_IN_RANGE, random=True, calls=150)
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
