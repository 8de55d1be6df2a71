"""Random ops, which draw the numbers that TensorFlow draws."""

import functools
import math
from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes, releases
from stillflow.core.dtypes import DType
from stillflow.core.registry import Guard, OpDef, Rule, lookup
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.ops import philox
from stillflow.ops.common import like_first

_CALLS = 110
_PORTION = 1 << 15
_FEW_COMPARISONS = 1024
"""Up to here, comparing each of a row's draws with each class beats searching row by row."""
_MIXING_KEY = np.uint64(0x02461E293EC8F720)


def sampler(name: str, signature: str, shape: Rule, draw: Rule, **rest: Any) -> None:
    """`draw(xp, stream, *inputs, **attrs)` returns the values and how many blocks the run reserves."""
    arity = signature.count(":")

    def shape_rule(*specs: Spec, seed: int, seed2: int, **attrs: Any) -> Spec | list[Spec]:
        values: Spec = shape(*specs[:arity], **attrs)
        return [values, like_first(specs[arity])] if len(specs) > arity else values

    def kernel(xp: ArrayModule, *inputs: Array, seed: int, seed2: int, **attrs: Any) -> tuple[Array, Array]:
        values, reserved = draw(xp, inputs[arity], *inputs[:arity], **attrs)
        return values, philox.advance(inputs[arity], reserved)

    # Nearly all the calls are Philox's, on one number for every four values.
    rest.setdefault("touches", lambda *specs: max(spec.size or 0 for spec in specs) // 4)
    OpDef(name, signature, shape_rule, kernel, random=True, fresh=True, calls=_CALLS, **rest)


def _floats_shape(shape: Spec, *, dtype: DType) -> Spec:
    if not dtype.is_floating:
        raise TypeError(f"the dtype must be a float type, not {dtype.name}")
    dims_.with_rank(shape.dims, 1, "the shape")
    return Spec(dtype, shape.sizes("the shape"))


def _in_portions(xp: ArrayModule, make: Rule, shape: list[int], dtype: DType) -> tuple[Array, int]:
    """`make(numbers, dtype)` gives a block's worth of values for each number. NumPy's many temporaries stay small."""
    count, width = math.prod(shape), 4 // philox.words_per_value(dtype.numpy)
    numbers = xp.arange(-(-count // width), dtype=np.uint64)
    if xp is np and len(numbers) > _PORTION:
        values = np.empty((len(numbers), width), dtype.numpy)
        for start in range(0, len(numbers), _PORTION):
            values[start : start + _PORTION] = make(numbers[start : start + _PORTION], dtype.numpy)
    else:
        values = make(numbers, dtype.numpy).astype(dtype.numpy, copy=False)
    return values.ravel()[:count].reshape(shape), count * philox.BLOCKS_PER_VALUE


def _uniform(xp: ArrayModule, stream: Array, shape: list[int], *, dtype: DType) -> tuple[Array, int]:
    return _in_portions(xp, lambda blocks, kind: philox.uniform(philox.blocks(xp, stream, blocks), kind), shape, dtype)


def _normal(xp: ArrayModule, stream: Array, shape: list[int], *, dtype: DType) -> tuple[Array, int]:
    return _in_portions(xp, functools.partial(_normal_blocks, xp, stream), shape, dtype)


def _normal_blocks(xp: ArrayModule, stream: Array, offsets: Array, dtype: Any) -> Array:
    return philox.normal(xp, philox.blocks(xp, stream, offsets), dtype)


def _truncated_normal(xp: ArrayModule, stream: Array, shape: list[int], *, dtype: DType) -> tuple[Array, int]:
    return _in_portions(np, functools.partial(_truncated_groups, stream), shape, dtype)


def _truncated_groups(stream: Array, numbers: Array, dtype: Any) -> Array:
    """Each group of values has its own run of blocks, and draws from it until enough lie within 2."""
    width = 4 // philox.words_per_value(dtype)
    offsets = numbers * (64 * width)
    groups = draws = _normal_blocks(np, stream, offsets, dtype)
    waiting = np.flatnonzero(functools.reduce(np.logical_or, (abs(draws) >= 2).T))
    filled, draws = np.zeros(len(groups), np.intp), draws[waiting]
    while len(waiting):
        kept = abs(draws) < 2
        places = filled[waiting, None] + kept.cumsum(axis=1) - 1
        rows, columns = np.nonzero(kept & (places < width))
        groups[waiting[rows], places[rows, columns]] = draws[rows, columns]
        filled[waiting] = places[:, -1] + 1
        waiting, offsets = waiting[filled[waiting] < width], offsets + 1
        draws = _normal_blocks(np, stream, offsets[waiting], dtype) if len(waiting) else draws
    return groups


_SHAPE = "shape: static index"
sampler("RandomUniform", _SHAPE, _floats_shape, _uniform)
sampler("RandomStandardNormal", _SHAPE, _floats_shape, _normal)
sampler("TruncatedNormal", _SHAPE, _floats_shape, _truncated_normal, compiles=False)


def _integers_shape(shape: Spec, low: Spec, high: Spec) -> Spec:
    for bound in low, high:
        dims_.with_rank(bound.dims, 0, "each of minval and maxval")
    return Spec(low.dtype, shape.sizes("the shape"))


def _integers(xp: ArrayModule, stream: Array, shape: list[int], low: Array, high: Array) -> tuple[Array, int]:
    count = math.prod(shape)
    bits = philox.words(xp, stream, count * philox.words_per_value(low.dtype))
    return philox.integers(bits, low, high).reshape(shape), count * philox.BLOCKS_PER_VALUE


def _ordered_bounds(low: int) -> Guard:
    return Guard(
        (low, low + 1),
        lambda xp, *inputs, **_: (inputs[low] < inputs[low + 1]) | (0 in inputs[0]),
        lambda *inputs, **_: f"minval must be below maxval, but they are {inputs[low]} and {inputs[low + 1]}",
    )


sampler(
    "RandomUniformInt",
    f"{_SHAPE}, minval: T, maxval: T",
    _integers_shape,
    _integers,
    types=dtypes.INDEX,
    guard=_ordered_bounds(1),
)


def _shuffle(xp: ArrayModule, stream: Array, x: Array) -> tuple[Array, int]:
    if x.ndim == 0 or len(x) < 2 or not x.size:
        return x.copy(), 0
    order = list(range(len(x)))
    for i, word in enumerate(philox.words(np, stream, len(x) - 1).tolist()):
        j = i + word % (len(x) - i)
        order[i], order[j] = order[j], order[i]
    return x[order], -(-(len(x) - 1) // 4)


sampler("RandomShuffle", "value: T", like_first, _shuffle, compiles=False)


def _multinomial_shape(logits: Spec, samples: Spec, *, output_dtype: DType) -> Spec:
    rows, classes = dims_.with_rank(logits.dims, 2, "logits")
    if classes == 0:
        raise ValueError("the logits have no classes to draw from")
    return Spec(output_dtype, (rows, *dims_.with_rank(samples.sizes("num_samples"), 1, "num_samples")))


def _multinomial(xp: ArrayModule, stream: Array, logits: Array, samples: int, *, output_dtype: DType) -> Any:
    rows = len(logits)
    logits = xp.where(xp.isfinite(logits), logits, -xp.inf).astype(np.float64)
    # A row with no finite logit sums to zero, and so gives the number of classes, as it does in TensorFlow.
    running = xp.exp(logits - logits.max(axis=1, keepdims=True, initial=np.finfo(np.float64).min)).cumsum(axis=1)
    width, dtype = (1, np.float32) if releases.MULTINOMIAL_DRAWS_FLOAT32 else (2, np.float64)
    targets = philox.uniform(philox.words(xp, stream, width * rows * samples), dtype).reshape(rows, samples)
    targets = targets * running[:, -1:]
    if samples * logits.shape[1] > _FEW_COMPARISONS and samples > 1:
        classes = lookup("UpperBound").bind(xp, {"out_type": output_dtype})(running, targets)
    else:
        classes = (running[:, None, :] <= targets[:, :, None]).sum(axis=2).astype(output_dtype.numpy)
    return classes, width * rows * (samples + -samples % 4) * philox.BLOCKS_PER_VALUE


_LOGITS = "logits: T, num_samples: static scalar"
sampler("Multinomial", _LOGITS, _multinomial_shape, _multinomial, types=dtypes.REAL)


def _stateless(name: str, inputs: tuple[str, str], shape: Rule, draw: Rule, **rest: Any) -> None:
    """The same sampler, on a stream that follows from a seed. That comes between the two groups of inputs."""
    place = inputs[0].count(":")

    def shape_rule(*specs: Spec, **attrs: Any) -> Any:
        dims_.merge(specs[place].dims, (2,))
        return shape(*specs[:place], *specs[place + 1 :], **attrs)

    def kernel(xp: ArrayModule, *arrays: Array, **attrs: Any) -> Array:
        first, second = arrays[place].astype(np.int64).astype(np.uint64)
        zero = xp.zeros(1, np.uint64)
        mixed = philox.blocks(xp, xp.stack([_MIXING_KEY, second, first]), zero)[0].view(np.uint64)
        return draw(xp, xp.concatenate([mixed, zero]), *arrays[:place], *arrays[place + 1 :], **attrs)[0]

    OpDef(f"Stateless{name}", ", seed: index,".join(inputs), shape_rule, kernel, fresh=True, calls=2 * _CALLS, **rest)


_stateless("RandomUniform", (_SHAPE, ""), _floats_shape, _uniform)
_stateless("RandomNormal", (_SHAPE, ""), _floats_shape, _normal)
_stateless("TruncatedNormal", (_SHAPE, ""), _floats_shape, _truncated_normal, compiles=False)
_stateless(
    "RandomUniformInt",
    (_SHAPE, "minval: T, maxval: T"),
    _integers_shape,
    _integers,
    types=dtypes.INDEX,
    guard=_ordered_bounds(2),
)
_stateless("Multinomial", (_LOGITS, ""), _multinomial_shape, _multinomial, types=dtypes.REAL)
