"""The arithmetic of convolutions, in any number of dimensions, with the channels last.

`x` is the input, `w` the filter and `y` the output. Each set of bodies computes one of them from the other two.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stillflow.core.spec import Array, ArrayModule
from stillflow.ops import windows
from stillflow.ops.windows import Slide

Slides = Sequence[Slide]
Shape = tuple[int, ...]
Bodies = tuple[Callable[..., Array], ...]

_CHUNK_ELEMENTS = 1 << 19
"""NumPy unfolds about so many elements at a time, which bounds its memory and keeps them in the cache."""


def bodies(xp: ArrayModule, w_shape: Shape, channels: int) -> Bodies:
    """The functions that give x, w and y. Each takes the other two, the slides and the filter's shape."""
    groups = channels // w_shape[-2]
    if groups > 1 and w_shape[-2] == 1:
        return tuple(functools.partial(body, xp) for body in (_depthwise_x, _depthwise_w, _depthwise_y))
    dense = (_numpy_x, _numpy_w, _numpy_y) if xp is np else (_xla_x, _xla_w, _xla_y)
    return dense if groups == 1 else tuple(functools.partial(_in_groups, xp, groups, body) for body in dense)


def _in_groups(
    xp: ArrayModule, groups: int, body: Callable[..., Array], a: Array, b: Array, slides: Slides, w_shape: Shape
) -> Array:
    """The last axis of each of x, w and y is divided among the groups."""
    slides, w_shape = [*slides[:-1], Slide.of(w_shape[-2])], (*w_shape[:-1], w_shape[-1] // groups)
    pairs = zip(xp.split(a, groups, -1), xp.split(b, groups, -1), strict=True)
    return xp.concatenate([body(*pair, slides, w_shape) for pair in pairs], -1)


# NumPy: each window becomes a row of a matrix.


def _chunks(slides: Slides) -> Iterator[tuple[slice, Slides]]:
    """Stretches of the batch, each with its slides."""
    batch, *others = slides
    step = max(_CHUNK_ELEMENTS // math.prod(s.count * s.size for s in others), 1)
    for start in range(0, batch.length, step):
        yield slice(start, start + step), [Slide.of(min(step, batch.length - start)), *others]


def _unfold(x: Array, slides: Slides) -> Array:
    x, spatial = windows.padded(np, x, slides), slides[1:-1]
    shape = [*(s.count for s in slides[:-1]), *(s.size for s in spatial), x.shape[-1]]
    moves = [step * s.stride for step, s in zip(x.strides[:-1], slides, strict=False)]
    cells = [step * s.dilation for step, s in zip(x.strides[1:], slides[1:], strict=True)]
    view = np.lib.stride_tricks.as_strided(x, shape, moves + cells, writeable=False)
    return view.reshape(math.prod(shape[: len(moves)]), -1)


def _numpy_y(x: Array, w: Array, slides: Slides, w_shape: Shape) -> Array:
    y, matrix = np.empty([*(s.count for s in slides[:-1]), w_shape[-1]], x.dtype), w.reshape(-1, w_shape[-1])
    for rows, chunk in _chunks(slides):
        np.matmul(_unfold(x[rows], chunk), matrix, out=y[rows].reshape(-1, w_shape[-1]))
    return y


def _numpy_w(x: Array, y: Array, slides: Slides, w_shape: Shape) -> Array:
    parts = (_unfold(x[rows], chunk).T @ y[rows].reshape(-1, w_shape[-1]) for rows, chunk in _chunks(slides))
    return functools.reduce(np.add, parts).reshape(w_shape)


def _numpy_x(w: Array, y: Array, slides: Slides, w_shape: Shape) -> Array:
    x, cells = np.empty([s.length for s in slides], y.dtype), w.reshape(-1, *w_shape[-2:]).mT
    for rows, chunk in _chunks(slides):
        parts = y[rows].reshape(-1, w_shape[-1]) @ cells
        x[rows] = windows.overlap_add(np, parts.reshape(-1, *(s.count for s in chunk)), chunk)
    return x


# XLA


def _xla_y(x: Array, w: Array, slides: Slides, w_shape: Shape) -> Array:
    from jax import lax

    spatial, axes = slides[1:-1], "DHW"[5 - x.ndim :]
    return lax.conv_general_dilated(
        x,
        w,
        [s.stride for s in spatial],
        [(s.before, max(s.after, 0)) for s in spatial],
        rhs_dilation=[s.dilation for s in spatial],
        dimension_numbers=(f"N{axes}C", f"{axes}IO", f"N{axes}C"),
    )


def _transposed(function: Callable[[Array], Array], shape: Sequence[int], y: Array) -> Any:
    import jax

    return jax.linear_transpose(function, jax.ShapeDtypeStruct(shape, y.dtype))(y)[0]


def _xla_w(x: Array, y: Array, slides: Slides, w_shape: Shape) -> Array:
    return _transposed(lambda w: _xla_y(x, w, slides, w_shape), w_shape, y)


def _xla_x(w: Array, y: Array, slides: Slides, w_shape: Shape) -> Array:
    return _transposed(lambda x: _xla_y(x, w, slides, w_shape), [s.length for s in slides], y)


# Depthwise, on both executors: there is no matrix product in it, only a product for each cell of the window.


def _depthwise_y(xp: ArrayModule, x: Array, w: Array, slides: Slides, w_shape: Shape) -> Array:
    pairs = zip(windows.taps(xp, x, slides), w.reshape(-1, x.shape[-1], w_shape[-1] // x.shape[-1]), strict=True)
    y = functools.reduce(xp.add, (tap[..., None] * weights for tap, weights in pairs))
    return y.reshape(*y.shape[:-2], -1)


def _depthwise_w(xp: ArrayModule, x: Array, y: Array, slides: Slides, w_shape: Shape) -> Array:
    y, axes = y.reshape(*y.shape[:-1], x.shape[-1], -1), tuple(range(x.ndim - 1))
    return xp.stack([(tap[..., None] * y).sum(axes) for tap in windows.taps(xp, x, slides)]).reshape(w_shape)


def _depthwise_x(xp: ArrayModule, w: Array, y: Array, slides: Slides, w_shape: Shape) -> Array:
    y = y.reshape(*y.shape[:-1], slides[-1].length, -1)
    return windows.overlap_add(xp, ((y * weights).sum(-1) for weights in w.reshape(-1, *y.shape[-2:])), slides)
