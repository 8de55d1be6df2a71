"""The gradients of a 2-D convolution by way of Fourier transforms, which for wide filters saves most of the arithmetic.

The sum of x * w * y over cells whose positions cancel is the mean over frequencies of Re(X * W * Y). That in turn is
4/3 of the sum of Re(X * t) * Re(W * t) * Re(Y * t) over the three cube roots of unity t. So each frequency becomes
three real matrix products over the channels, and the transforms are small real matrix products too.

It is as accurate as the direct sum, but spreads its rounding over the image. The convolution itself therefore stays
direct: a blank region must give exact zeros and exact ties, which decide the gradients of `relu` and `max_pool`.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from stillflow.core.spec import Array
from stillflow.ops.windows import Slide

X, W, Y = range(3)

MIN_FLOPS = 1e8
MAX_ELEMENTS = 1 << 24
_FLOPS_PER_ELEMENT = 60
"""What moving an element of a spectrum through memory is worth."""


def pays(slides: Sequence[Slide], w_shape: Sequence[int]) -> bool:
    """Whether it should take well under the time of the direct sum, in little memory."""
    batch, (inputs, outputs) = slides[0].length, w_shape[2:]
    height, width = map(_period, slides[1:3])
    parts = 3 * (height // 2 + 1) * width
    elements = parts * (batch * inputs + batch * outputs + inputs * outputs)
    flops = 2 * parts * batch * inputs * outputs + elements * (4 * width + 2 * height + _FLOPS_PER_ELEMENT)
    direct = 2 * math.prod(s.count for s in slides[:3]) * math.prod(w_shape)
    return direct > max(MIN_FLOPS, 1.5 * flops) and elements <= MAX_ELEMENTS


def _period(slide: Slide) -> int:
    """The shortest at which no window wraps around onto the input."""
    return max(slide.length + slide.before, slide.reach - slide.before)


def _angles(slide: Slide, operand: int) -> Array:
    """By frequency and cell."""
    positions = (
        np.arange(slide.length) + slide.before,
        np.arange(slide.size) * -slide.dilation,
        np.arange(slide.count) * -slide.stride,
    )
    return np.outer(np.arange(_period(slide)), positions[operand]) * (2 * np.pi / _period(slide))


@functools.lru_cache(256)  # XLA shares a transform between the two gradients only if it gets the very same arrays.
def _matrices(slides: tuple[Slide, ...], operand: int, dtype: Any) -> tuple[Array, Array]:
    """Down the rows, real to complex for half of the frequencies; then across, complex to three real parts."""
    down, across = (_angles(slide, operand) for slide in slides[1:3])
    down, across = down[: len(down) // 2 + 1], across[:, None] + np.arange(3)[:, None] * (2 * np.pi / 3)
    first, second = np.stack([np.cos(down), np.sin(down)], 1), np.stack([np.cos(across), -np.sin(across)], 2)
    if operand == W:
        height, width = map(_period, slides[1:3])
        mirrored = np.where(2 * np.arange(len(down)) % height, 2, 1)
        first *= (mirrored * 4 / (3 * height * width))[:, None, None]
    second = second.reshape(3 * len(across), -1)
    return first.reshape(2 * len(down), -1).astype(dtype), np.tile(second.astype(dtype), (len(down), 1, 1))


def _transform(a: Array, slides: Sequence[Slide], operand: int) -> Array:
    first, second = _matrices(tuple(slides), operand, a.dtype)
    a = a if operand == W else a.transpose(1, 2, 0, 3)
    half = (first @ a.reshape(len(a), -1)).reshape(len(second), 2 * a.shape[1], -1)
    return (second @ half).reshape(-1, *a.shape[2:])


def _transposed_transform(a: Array, slides: Sequence[Slide], operand: int) -> Array:
    first, second = (matrix.mT for matrix in _matrices(tuple(slides), operand, a.dtype))
    half = second @ a.reshape(len(second), second.shape[2], -1)
    cells = (first @ half.reshape(2 * len(second), -1)).reshape(len(first), -1, *a.shape[1:])
    return cells if operand == W else cells.transpose(2, 0, 1, 3)


def input_gradient(w: Array, y: Array, slides: Sequence[Slide]) -> Array:
    products = _transform(y, slides, Y) @ _transform(w, slides, W).mT
    return _transposed_transform(products, slides, X)


def filter_gradient(x: Array, y: Array, slides: Sequence[Slide]) -> Array:
    products = _transform(x, slides, X).mT @ _transform(y, slides, Y)
    return _transposed_transform(products, slides, W)
