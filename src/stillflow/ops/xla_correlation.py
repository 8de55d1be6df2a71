"""Dense convolutions on XLA, whose CPU kernels are good only for ordinary images. Other forms are reduced to those.

JAX is imported inside the functions, since every op family is loaded at the start.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stillflow.core.spec import Array, ArrayModule
from stillflow.ops import fft_convolution, precision, windows, winograd
from stillflow.ops.fft_convolution import W, X, Y
from stillflow.ops.windows import Slide

Slides = Sequence[Slide]
Map = Callable[[Array], Array]

_UNROLLED_CELLS = 16
_MANY_CHANNELS = 8
# Inside a loop or branch, XLA leaves any other order of axes to a naive kernel that is fifty times as slow.
_USUAL_AXES = ("NHWC", "HWIO", "NHWC")


def body(xp: ArrayModule, wanted: int, a: Array, b: Array, slides: Slides, w_shape: Sequence[int]) -> Array:
    """The input, the filter or the output, from the other two."""
    shapes = [s.length for s in slides], w_shape, [*(s.count for s in slides[:-1]), w_shape[-1]]
    if reduction := _reduction(xp, slides, a.dtype, wanted):
        maps, slides = reduction
        first, second = (function for i, function in enumerate(maps) if i != wanted)
        w_shape = [*(s.size for s in slides[1:-1]), slides[-1].length, w_shape[-1]]
        return _transposed(maps[wanted], shapes[wanted], body(xp, wanted, first(a), second(b), slides, w_shape))
    if precision.platforms and precision.is_narrowed(a.dtype, 2 * math.prod([*shapes[Y][:-1], *w_shape])):
        return body(xp, wanted, a.astype(xp.bfloat16), b.astype(xp.bfloat16), slides, w_shape).astype(a.dtype)
    if wanted == Y:
        return _convolve(a, b, slides)
    forward = (lambda x: _convolve(x, a, slides)) if wanted == X else (lambda w: _convolve(a, w, slides))
    usual = functools.partial(_transposed, forward, shapes[wanted], b)
    on_cpu: Callable[..., Array]
    if a.dtype == np.float32 and winograd.pays(slides, w_shape):
        on_cpu = functools.partial(winograd.input_gradient if wanted == X else winograd.filter_gradient, xp)
    elif a.dtype != xp.bfloat16 and fft_convolution.pays(slides, w_shape):
        on_cpu = fft_convolution.input_gradient if wanted == X else fft_convolution.filter_gradient
    elif not _is_pointwise(slides):
        on_cpu = _input_gradient_by_eigen if wanted == X else _filter_gradient_by_eigen
    else:
        return usual()
    from jax import lax

    return lax.platform_dependent(cpu=lambda: on_cpu(a, b, slides), default=usual)


def _transposed(function: Map, shape: Sequence[int], value: Array) -> Array:
    import jax

    return jax.linear_transpose(function, jax.ShapeDtypeStruct(shape, value.dtype))(value)[0]


def _is_pointwise(slides: Slides) -> bool:
    return all(s == Slide.of(s.length) for s in slides)


def _reduction(xp: ArrayModule, slides: Slides, dtype: Any, wanted: int) -> tuple[tuple[Map, Map, Map], Slides] | None:
    """Maps of the input, the filter and the output to those of a simpler convolution, and its slides."""
    is_volume = len(slides) == 5
    # XLA would swap an image with a filter that is larger, and then has only a plain loop for it.
    sides = [s.count if wanted == X else s.length for s in slides]
    swaps = wanted != W and math.prod(s.size for s in slides) > math.prod(sides[1:-1])
    for axis, s in enumerate(slides[1:-1], 1):
        # For a window nearly as long as the input, XLA's gradient would multiply mostly padding.
        spans = s.count == 1 and s.size == s.length == s.span > 1 and not s.before
        wastes = wanted == X and s.length > 1.5 * s.count * s.stride and s.size <= _UNROLLED_CELLS
        wastes |= swaps and s.size > sides[axis]
        if s != Slide.of(s.length) and (spans or wastes or dtype == np.float64 or (is_volume and axis == 1)):
            return _window_into_channels(xp, slides, axis, spans)
    if not is_volume:
        return None

    def into_batch(array: Array) -> Array:
        return array.reshape(-1, *array.shape[2:])

    return (into_batch, lambda w: w[0], into_batch), [Slide.of(math.prod(s.length for s in slides[:2])), *slides[2:]]


def _window_into_channels(
    xp: ArrayModule, slides: Slides, axis: int, spans: bool
) -> tuple[tuple[Map, Map, Map], Slides]:
    s, channels = slides[axis], slides[axis].size * slides[-1].length

    def of_x(x: Array) -> Array:
        if not spans:
            along = [s if a == axis else Slide.of(length) for a, length in enumerate(x.shape)]
            return xp.concatenate(windows.taps(xp, x, along), -1)
        x = xp.expand_dims(xp.moveaxis(x, axis, -2), axis)
        return x.reshape(*x.shape[:-2], channels)

    def of_w(w: Array) -> Array:
        w = xp.expand_dims(xp.moveaxis(w, axis - 1, -3), axis - 1)
        return w.reshape(*w.shape[:-3], channels, -1)

    return (of_x, of_w, lambda y: y), [*slides[:axis], Slide.of(s.count), *slides[axis + 1 : -1], Slide.of(channels)]


def _convolve(x: Array, w: Array, slides: Slides) -> Array:
    from jax import lax

    if _is_pointwise(slides):
        return (x.reshape(-1, x.shape[-1]) @ w[0, 0]).reshape(*x.shape[:-1], -1)
    down, across = slides[1:3]

    def convolve(parts: int) -> Array:
        return lax.conv_general_dilated(
            x,
            w,
            (parts * down.stride, across.stride),
            [(parts * down.before, parts * max(down.after, 0)), (across.before, max(across.after, 0))],
            (parts, 1),
            (parts * down.dilation, across.dilation),
            _USUAL_AXES,
        )

    if x.shape[-1] < _MANY_CHANNELS or down.stride > 1:
        return convolve(1)
    # Counting rows in halves changes nothing, but keeps XLA from YNNPACK, which would use only one core.
    return lax.platform_dependent(cpu=lambda: convolve(2), default=lambda: convolve(1))


def _input_gradient_by_eigen(w: Array, y: Array, slides: Slides) -> Array:
    from jax import lax

    down, across = slides[1:3]
    parts = 2 if slides[-1].length >= _MANY_CHANNELS and down.stride == 1 else 1
    margins = [(s.span - 1 - s.before, s.length - 1 + s.before - (s.count - 1) * s.stride) for s in (down, across)]
    return lax.conv_general_dilated(
        y,
        w[::-1, ::-1].swapaxes(2, 3),
        (parts, 1),
        [(parts * margins[0][0], parts * margins[0][1]), margins[1]],
        (parts * down.stride, across.stride),
        (parts * down.dilation, across.dilation),
        _USUAL_AXES,
    )


def _filter_gradient_by_eigen(x: Array, y: Array, slides: Slides) -> Array:
    """Counting rows in halves changes nothing, but keeps XLA from YNNPACK, which takes two or three times as long."""
    from jax import lax

    down, across = slides[1:3]
    return lax.conv_general_dilated(
        x.swapaxes(0, 3),
        y.transpose(1, 2, 0, 3),
        (2 * down.dilation, across.dilation),
        [(2 * down.before, 2 * down.after), (across.before, across.after)],
        (2, 1),
        (2 * down.stride, across.stride),
        _USUAL_AXES,
    ).transpose(1, 2, 0, 3)
