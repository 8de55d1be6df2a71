"""Hue, saturation and contrast. An amount may also have one value for each image, with the rank of the images."""

from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.registry import OpDef, Rule
from stillflow.core.spec import Array, ArrayModule, Spec


def _planes(xp: ArrayModule, images: Array) -> list[Array]:
    return [images[..., i : i + 1].astype(np.promote_types(images.dtype, np.float32)) for i in range(3)]


def _to_hsv(xp: ArrayModule, red: Array, green: Array, blue: Array) -> tuple[Array, Array, Array]:
    value = xp.maximum(xp.maximum(red, green), blue)
    spread = value - xp.minimum(xp.minimum(red, green), blue)
    others = xp.where(green == value, blue - red + 2 * spread, red - green + 4 * spread)
    hue = xp.where(red == value, green - blue, others) / (6 * spread + (spread == 0))
    return hue + (hue < 0), spread / xp.where(value > 0, value, xp.inf), value


def _to_rgb(xp: ArrayModule, hue: Array, saturation: Array, value: Array) -> list[Array]:
    sixths, grey = hue * 6, 1 - saturation
    ramps = abs(sixths - 3) - 1, 2 - abs(sixths - 2), 2 - abs(sixths - 4)
    return [(grey + saturation * ramp.clip(0, 1)) * value for ramp in ramps]


def _turn(xp: ArrayModule, red: Array, green: Array, blue: Array, delta: Array) -> list[Array]:
    # Measured from the darkest channel, since saturation means nothing for pixels that are below zero.
    least = xp.minimum(xp.minimum(red, green), blue)
    hue, saturation, value = _to_hsv(xp, red - least, green - least, blue - least)
    hue = hue + delta
    return [plane + least for plane in _to_rgb(xp, hue - xp.floor(hue), saturation, value)]


def _saturate(xp: ArrayModule, red: Array, green: Array, blue: Array, scale: Array) -> list[Array]:
    """At one hue and value, each channel's distance from the brightest is proportional to the saturation."""
    value = xp.maximum(xp.maximum(red, green), blue)
    spread = value - xp.minimum(xp.minimum(red, green), blue)
    factor = xp.maximum(xp.minimum(scale, value / (spread + (spread == 0))), 0)
    return [value - (value - plane) * factor for plane in (red, green, blue)]


def _by_planes(change: Rule) -> Rule:
    return lambda xp, images, *amount: xp.concatenate(change(xp, *_planes(xp, images), *amount), -1, dtype=images.dtype)


def _contrast(xp: ArrayModule, images: Array, factor: Array) -> Array:
    *batch, height, width, channels = images.shape
    # NumPy is slow along a short last axis, so rows are summed first and the means repeated to a row's length.
    rows = images.reshape(*batch, height, 1, width * channels).astype(np.float32, copy=False)
    means = rows.sum(-3).reshape(*batch, 1, width, channels).sum(-2, keepdims=True) / (height * width)
    means = xp.tile(means, width)
    return ((rows - means) * factor + means).reshape(images.shape).astype(images.dtype, copy=False)


def _colored(images: Spec, *amount: Spec) -> Spec:
    dims = _adjusted(images, *amount).dims if amount else images.dims
    if dims is not None and dims[-1:] not in ((3,), (None,)):
        raise ValueError(f"the images must have 3 channels, but have shape {dims_.show(dims)}")
    return Spec(images.dtype, dims and (*dims[:-1], 3))


def _adjusted(images: Spec, amount: Spec) -> Spec:
    dims_.with_rank(amount.dims, 0, "the amount")
    if images.dims is not None and len(images.dims) < 3:
        raise ValueError(f"the images need rows, columns and channels, but have shape {dims_.show(images.dims)}")
    return Spec(images.dtype, images.dims)


_TRAITS: dict[str, Any] = {"types": dtypes.FLOAT, "fresh": True, "calls": 20}
OpDef("RGBToHSV", "images: T", _colored, _by_planes(_to_hsv), **_TRAITS)
OpDef("HSVToRGB", "images: T", _colored, _by_planes(_to_rgb), **_TRAITS)
OpDef("AdjustHue", "images: T, delta: float32", _colored, _by_planes(_turn), **_TRAITS)
OpDef("AdjustSaturation", "images: T, scale: float32", _colored, _by_planes(_saturate), **_TRAITS)
OpDef("AdjustContrastv2", "images: T, contrast_factor: float32", _adjusted, _contrast, **_TRAITS)
