"""The values of pixels: their dtypes and colour spaces, and adjustments, fixed or random."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stillflow.api import arrays, math, random, reductions
from stillflow.api.arguments import TensorLike, counting
from stillflow.api.image._shapes import checked, needing, sizes
from stillflow.api.namespace import export, named
from stillflow.core import dims as dims_
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor


@export("image.convert_image_dtype")
def convert_image_dtype(image: TensorLike, dtype: Any, saturate: bool = False, name: str | None = None) -> Any:
    """Casts and rescales: floats range over [0, 1], and integers up to their dtype's largest."""
    image, dtype = convert(image, name="image"), dtypes.base(dtype)
    source, cast = image.spec.dtype, math.saturate_cast if saturate else math.cast
    if dtype is source:
        return arrays.identity(image, name)
    with op_scope(name, "convert_image", image) as scope:
        if source.is_integer and dtype.is_integer:
            old, new = int(source.max) + 1, int(dtype.max) + 1
            if old > new:
                return cast(image // (old // new), dtype, scope)
            return math.multiply(cast(image, dtype), new // old, scope)
        if source.is_integer:
            return math.multiply(math.cast(image, dtype), 1 / int(source.max), scope)
        if dtype.is_integer:
            return cast(image * (int(dtype.max) + 0.5), dtype, scope)
        return math.cast(image, dtype, scope)


def _in_floats(image: TensorLike, name: str | None, default: str, change: Callable[[Any], Any], saturate: bool) -> Any:
    with op_scope(name, default, image):
        image = convert(image, name="image")
        is_ready = image.spec.dtype in (dtypes.float16, dtypes.float32)
        changed = change(image if is_ready else convert_image_dtype(image, dtypes.float32))
        return convert_image_dtype(changed, image.dtype, saturate)


@export("image.adjust_brightness")
def adjust_brightness(image: TensorLike, delta: TensorLike) -> Any:
    """Adds to each value, on the scale of floats."""
    return _in_floats(image, None, "adjust_brightness", lambda x: x + math.cast(delta, x.dtype), True)


@export("image.adjust_contrast")
def adjust_contrast(images: TensorLike, contrast_factor: TensorLike) -> Any:
    """Multiplies each value's distance from the mean of its channel."""
    return _in_floats(images, None, "adjust_contrast", lambda x: apply("AdjustContrastv2", x, contrast_factor), True)


@export("image.adjust_hue")
def adjust_hue(image: TensorLike, delta: TensorLike, name: str | None = None) -> Any:
    """Turns hues by a fraction of the colour circle."""
    return _in_floats(image, name, "adjust_hue", lambda x: apply("AdjustHue", x, delta), False)


@export("image.adjust_saturation")
def adjust_saturation(image: TensorLike, saturation_factor: TensorLike, name: str | None = None) -> Any:
    """Multiplies saturations, up to full."""
    return _in_floats(
        image, name, "adjust_saturation", lambda x: apply("AdjustSaturation", x, saturation_factor), False
    )


@export("image.adjust_gamma")
def adjust_gamma(image: TensorLike, gamma: TensorLike = 1, gain: TensorLike = 1) -> Any:
    """`gain * image ** gamma`, on the scale of floats."""

    def change(x: Tensor) -> Any:
        return gain * needing(x, gamma >= 0, "gamma must be at least {}, but is {}", 0, gamma) ** gamma

    if releases.ADJUSTED_IMAGES_KEEP_THEIR_DTYPE:
        return _in_floats(image, None, "adjust_gamma", change, True)
    with op_scope(None, "adjust_gamma", image):
        image = convert(image, name="image")
        scale = float(image.dtype.max) if image.dtype.is_integer else 1.0
        return change(math.cast(image, dtypes.float32) / scale) * scale


def _between(lower: float, upper: float, seed: int | None) -> Any:
    if not 0 <= lower < upper:
        raise ValueError(f"the factors need 0 <= lower < upper, but are {lower} and {upper}")
    return random.random_uniform([], lower, upper, seed=seed)


def _within(max_delta: float, limit: float, seed: int | None) -> Any:
    if not 0 <= max_delta <= limit:
        raise ValueError(f"max_delta must be in [0, {limit}], but is {max_delta}")
    return random.random_uniform([], -max_delta, max_delta, seed=seed)


@export("image.random_brightness")
def random_brightness(image: TensorLike, max_delta: float, seed: int | None = None) -> Any:
    """`adjust_brightness`, by one uniform draw within `max_delta` of zero."""
    return adjust_brightness(image, _within(max_delta, np.inf, seed))


@export("image.random_hue")
def random_hue(image: TensorLike, max_delta: float, seed: int | None = None) -> Any:
    """`adjust_hue`, by one uniform draw within `max_delta` of zero."""
    return adjust_hue(image, _within(max_delta, 0.5, seed))


@export("image.random_contrast")
def random_contrast(image: TensorLike, lower: float, upper: float, seed: int | None = None) -> Any:
    """`adjust_contrast`, by one uniform draw."""
    return adjust_contrast(image, _between(lower, upper, seed))


@export("image.random_saturation")
def random_saturation(image: TensorLike, lower: float, upper: float, seed: int | None = None) -> Any:
    """`adjust_saturation`, by one uniform draw."""
    return adjust_saturation(image, _between(lower, upper, seed))


@export("image.per_image_standardization", "image.per_image_whitening")
def per_image_standardization(image: TensorLike) -> Any:
    """Gives each image a mean of 0 and a variance of 1. A nearly flat one is scaled less."""

    def change(x: Tensor) -> Any:
        with counting(22):
            height, width, channels = sizes(x, -3, -2, -1)
            centred = x - reductions.reduce_mean(x, [-3, -2, -1], True)
            deviation = math.sqrt(reductions.reduce_mean(math.square(centred), [-3, -2, -1], True))
            return centred / math.maximum(deviation, math.rsqrt(math.cast(height * width * channels, x.dtype)))

    with op_scope(None, "per_image_standardization", image) as scope:
        image = convert(image, name="image")
        with counting(0 if dims_.is_known(image.spec.dims) else 22):
            checked(image, None)
        if releases.ADJUSTED_IMAGES_KEEP_THEIR_DTYPE:
            return _in_floats(image, scope, "", change, True)
        return arrays.identity(change(math.cast(image, dtypes.float32)), scope)


def _mix(images: Tensor, matrix: list[list[float]]) -> Any:
    """Each row of the matrix makes one new channel."""
    red, green, blue = arrays.unstack(images, 3, -1)
    return arrays.stack([red * r + green * g + blue * b for r, g, b in matrix], -1)


@export("image.rgb_to_grayscale")
def rgb_to_grayscale(images: TensorLike, name: str | None = None) -> Any:
    """One channel of brightness in place of three."""
    with op_scope(name, "rgb_to_grayscale", images) as scope:
        images = convert(images, name="images")
        floats = convert_image_dtype(images, dtypes.float32)
        with counting(14 if dims_.is_known(images.spec.dims) else 28):
            grey = _mix(floats, [[0.2989, 0.587, 0.114]])
        return convert_image_dtype(grey, images.dtype, name=scope)


@export("image.grayscale_to_rgb")
def grayscale_to_rgb(images: TensorLike, name: str | None = None) -> Any:
    """Three copies of the one channel."""
    with op_scope(name, "grayscale_to_rgb", images) as scope:
        return arrays.stack(arrays.unstack(convert(images, name="images"), 1, -1) * 3, -1, scope)


@export("image.rgb_to_hsv")
def rgb_to_hsv(images: TensorLike, name: str | None = None) -> Any:
    """Hue, saturation and value, each in [0, 1]."""
    return apply("RGBToHSV", images, name=name)


@export("image.hsv_to_rgb")
def hsv_to_rgb(images: TensorLike, name: str | None = None) -> Any:
    """The inverse of `rgb_to_hsv`."""
    return apply("HSVToRGB", images, name=name)


def _linear(source: str, target: str, matrix: list[list[float]]) -> None:
    def function(images: TensorLike) -> Any:
        return _mix(convert(images, name="images"), matrix)

    named(function, f"Converts float images from {source.upper()} to {target.upper()}.", f"image.{source}_to_{target}")


_LUMA = [0.299, 0.587, 0.114]
_linear("rgb", "yiq", [_LUMA, [0.59590059, -0.27455667, -0.32134392], [0.2115, -0.52273617, 0.31119955]])
_linear("rgb", "yuv", [_LUMA, [-0.14714119, -0.28886916, 0.43601035], [0.61497538, -0.51496512, -0.10001026]])
_linear("yiq", "rgb", [[1, 0.95598634, 0.6208248], [1, -0.27201283, -0.64720424], [1, -1.10674021, 1.70423049]])
_linear("yuv", "rgb", [[1, 0, 1.13988303], [1, -0.394642334, -0.58062185], [1, 2.03206185, 0]])
