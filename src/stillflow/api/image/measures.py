"""Edges within images, and the likeness of two."""

import math as scalar_math
from collections.abc import Sequence
from typing import Any

import numpy as np

from stillflow.api import arrays, convolutions, math, pooling, reductions
from stillflow.api.arguments import TensorLike
from stillflow.api.image._shapes import checked, needing, sizes
from stillflow.api.image.colors import convert_image_dtype
from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor
from stillflow.ops.common import join

_WHOLE = [-3, -2, -1]


def _differences(x: Tensor) -> tuple[Any, Any]:
    return x[..., 1:, :, :] - x[..., :-1, :, :], x[..., 1:, :] - x[..., :-1, :]


@export("image.total_variation")
def total_variation(images: TensorLike, name: str | None = None) -> Any:
    """For each image, the sum of the absolute differences between neighbours."""
    with op_scope(name, "total_variation", images):
        down, across = (reductions.reduce_sum(abs(steps), _WHOLE) for steps in _differences(checked(images)))
        return down + across


@export("image.image_gradients")
def image_gradients(image: TensorLike) -> tuple[Any, Any]:
    """For a batch, the steps to the pixel below and to that on the right, or zero where there is none."""
    image = convert(image, name="image")
    image.shape.assert_has_rank(4)
    down, across = _differences(image)
    return arrays.pad(down, [[0, 0], [0, 1], [0, 0], [0, 0]]), arrays.pad(across, [[0, 0], [0, 0], [0, 1], [0, 0]])


@export("image.sobel_edges")
def sobel_edges(image: TensorLike) -> Any:
    """For a batch, the vertical and horizontal Sobel responses along a new last axis."""
    x = arrays.pad(image, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT")
    down, across = x[:, 2:] - x[:, :-2], x[:, :, 2:] - x[:, :, :-2]
    smoothed = down[:, :, :-2] + 2 * down[:, :, 1:-1] + down[:, :, 2:]
    return arrays.stack([smoothed, across[:, :-2] + 2 * across[:, 1:-1] + across[:, 2:]], -1)


def _comparable(a: TensorLike, b: TensorLike, peak: TensorLike) -> list[Any]:
    a, b = checked(a, None), checked(b, None)
    a.shape[-3:].assert_is_compatible_with(b.shape[-3:])
    return [convert_image_dtype(x, dtypes.float32) for x in (a, b, math.cast(peak, a.dtype))]


@export("image.psnr")
def psnr(a: TensorLike, b: TensorLike, max_val: TensorLike, name: str | None = None) -> Any:
    """The peak signal-to-noise ratio of each pair of images, in decibels."""
    with op_scope(name, "PSNR", a, b):
        a, b, peak = _comparable(a, b, max_val)
        error = reductions.reduce_mean(math.squared_difference(a, b), _WHOLE)
        return (2 * math.log(peak) - math.log(error)) * (10 / scalar_math.log(10))


def _flat(x: Tensor) -> Any:
    return arrays.reshape(x, [-1, *sizes(x, *_WHOLE)])


def _unflat(batch: Tensor, model: Tensor) -> Any:
    return arrays.reshape(batch, join(arrays.shape(model)[:-3], sizes(batch, *_WHOLE)))


def _blurred(x: Tensor, size: int, sigma: float) -> Any:
    bell = np.exp(-0.5 * ((np.arange(size) - (size - 1) / 2) / sigma) ** 2)
    batch = _flat(x)
    for shape in (size, 1, 1, 1), (1, size, 1, 1):
        weights = arrays.tile(np.float32(bell / bell.sum()).reshape(shape), [1, 1, *sizes(x, -1), 1])
        batch = convolutions.depthwise_conv2d(batch, weights, [1, 1, 1, 1], "VALID")
    return _unflat(batch, x)


def _likeness(a: Any, b: Any, peak: Any, size: int, sigma: float, k1: float, k2: float) -> list[Any]:
    """For each channel: SSIM, and its factor for contrast and structure alone."""
    height, width = sizes(a, -3, -2)
    complaint = "images of size {} are smaller than the filter, of size {}"
    a = needing(a, (height >= size) & (width >= size), complaint, [height, width], size)
    mean_a, mean_b, product, squares = (_blurred(x, size, sigma) for x in (a, b, a * b, a * a + b * b))
    cross, own = 2 * mean_a * mean_b, mean_a * mean_a + mean_b * mean_b
    c1, c2 = math.square(k1 * peak), math.square(k2 * peak)
    structure = (2 * product - cross + c2) / (squares - own + c2)
    return [reductions.reduce_mean(x, [-3, -2]) for x in ((cross + c1) / (own + c1) * structure, structure)]


@export("image.ssim")
def ssim(
    img1: TensorLike,
    img2: TensorLike,
    max_val: TensorLike,
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
) -> Any:
    """The structural similarity of each pair of images (Wang and others, 2004)."""
    with op_scope(None, "SSIM", img1, img2):
        a, b, peak = _comparable(img1, img2, max_val)
        return reductions.reduce_mean(_likeness(a, b, peak, filter_size, filter_sigma, k1, k2)[0], -1)


def _halved(x: Tensor) -> Any:
    height, width = sizes(x, -3, -2)
    even = arrays.pad(_flat(x), [[0, 0], [0, height % 2], [0, width % 2], [0, 0]], "SYMMETRIC")
    return _unflat(pooling.avg_pool(even, [1, 2, 2, 1], [1, 2, 2, 1], "VALID"), x)


@export("image.ssim_multiscale")
def ssim_multiscale(
    img1: TensorLike,
    img2: TensorLike,
    max_val: TensorLike,
    power_factors: Sequence[float] = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333),
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
) -> Any:
    """`ssim` over a pyramid of halvings, with a power for each level (Wang and others, 2003)."""
    with op_scope(None, "MS-SSIM", img1, img2):
        (a, b, peak), factors = _comparable(img1, img2, max_val), []
        for level in range(len(power_factors)):
            a, b = (_halved(a), _halved(b)) if level else (a, b)
            whole, structure = _likeness(a, b, peak, filter_size, filter_sigma, k1, k2)
            factors.append(apply("Relu", whole if level == len(power_factors) - 1 else structure))
        return reductions.reduce_mean(reductions.reduce_prod(arrays.stack(factors, -1) ** list(power_factors), -1), -1)
