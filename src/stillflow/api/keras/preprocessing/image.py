"""Single images: their files, and changes to their geometry and colours."""

import os
from typing import Any

import numpy as np

from stillflow.api.keras import backend
from stillflow.api.keras.options import checked_format, choice
from stillflow.api.keras.variants import REQUIRED, keywords, signature
from stillflow.api.namespace import export, named
from stillflow.core.spec import Array

HOME = "keras.preprocessing.image."
COLOR_MODES = {"grayscale": "L", "rgb": "RGB", "rgba": "RGBA"}


@export(HOME + "load_img")
def load_img(
    path: Any, grayscale: bool = False, color_mode: str = "rgb", target_size: Any = None, interpolation: str = "nearest"
) -> Any:
    """A Pillow image, resized to a height and width if they are given."""
    from PIL import Image

    mode = "L" if grayscale else COLOR_MODES[choice(color_mode, "color_mode", *COLOR_MODES)]
    with Image.open(path) as opened:
        try:
            opened.load()
        except OSError as error:
            raise OSError(f"{path} is damaged: {error}") from None
        is_deep_gray = mode == "L" and opened.mode in ("I;16", "I")
        image = opened if opened.mode == mode or is_deep_gray else opened.convert(mode)
    if target_size is None or image.size == (size := (target_size[1], target_size[0])):
        return image
    method = choice(interpolation, "interpolation", *(name.lower() for name in Image.Resampling.__members__))
    return image.resize(size, Image.Resampling[method.upper()])


@export(HOME + "img_to_array")
def img_to_array(img: Any, data_format: str | None = None, dtype: Any = None) -> Array:
    """An image as an array with an axis of channels, by default of floats."""
    x = np.asarray(img, dtype or backend.floatx())
    if x.ndim not in (2, 3):
        raise ValueError(f"an image has 2 or 3 axes, but this has the shape {x.shape}")
    x = np.atleast_3d(x if x.flags.writeable else x.copy())
    return x.transpose(2, 0, 1) if checked_format(data_format) == "channels_first" else x


@export(HOME + "array_to_img")
def array_to_img(x: Any, data_format: str | None = None, scale: bool = True, dtype: Any = None) -> Any:
    """A Pillow image. With `scale`, the values are stretched to lie from 0 to 255."""
    from PIL import Image

    if (x := np.asarray(x, dtype or backend.floatx())).ndim != 3:
        raise ValueError(f"expected one image with an axis of channels, but got the shape {x.shape}")
    x = x.transpose(1, 2, 0) if checked_format(data_format) == "channels_first" else x
    if scale:
        x = x - x.min()
        x = x / (x.max() or 1) * 255
    if x.shape[2] not in (1, 3, 4):
        raise ValueError(f"an image has 1, 3 or 4 channels, not {x.shape[2]}")
    if x.shape[2] == 1:
        return Image.fromarray(x[..., 0].astype(np.int32 if x.max() > 255 else np.uint8))
    return Image.fromarray(x.astype(np.uint8))


@export(HOME + "save_img")
def save_img(
    path: Any, x: Any, data_format: str | None = None, file_format: str | None = None, scale: bool = True, **kwargs: Any
) -> None:
    """Writes an array as an image file. JPEG has no place for transparency."""
    image, file_format = array_to_img(x, data_format, scale), "jpeg" if file_format == "jpg" else file_format
    is_jpeg = (file_format or os.path.splitext(str(path))[1][1:]).lower() in ("jpg", "jpeg")
    (image.convert("RGB") if is_jpeg and image.mode == "RGBA" else image).save(path, file_format, **kwargs)


def _bilinear(x: Any, matrix: Any, offset: Any) -> Any:
    """The usual case of SciPy's `affine_transform`, several times faster because the channels share their places."""
    height, width, channels = x.shape
    places = (matrix[:, :1] * np.arange(height) + offset[:, None])[..., None] + matrix[:, 1:, None] * np.arange(width)
    places = np.minimum(np.maximum(places.reshape(2, -1), 0), [[height - 1], [width - 1]])
    row, column = corners = places.astype(np.intp)
    down, right = (places - corners).astype(x.dtype)
    first, below, beside = row * width + column, (down > 0) * width, right > 0
    planes = np.ascontiguousarray(x.reshape(-1, channels).T)
    a, b, c, d = (planes.take(first + step, 1) for step in (0, beside, below, below + beside))
    upper, lower = a + (b - a) * right, c + (d - c) * right
    return np.ascontiguousarray((upper + (lower - upper) * down).T).reshape(x.shape)


@export(HOME + "apply_affine_transform")
def apply_affine_transform(
    x: Any,
    theta: float = 0,
    tx: float = 0,
    ty: float = 0,
    shear: float = 0,
    zx: float = 1,
    zy: float = 1,
    row_axis: int = 0,
    col_axis: int = 1,
    channel_axis: int = 2,
    fill_mode: str = "nearest",
    cval: float = 0.0,
    order: int = 1,
) -> Any:
    """Rotates, shifts, shears and zooms about the middle. Angles are in degrees, and x counts rows."""
    if not (theta or tx or ty or shear) and zx == zy == 1:
        return x
    theta, shear = np.deg2rad([theta, shear])
    rotation = np.array([[np.cos(theta), -np.sin(theta)], [np.sin(theta), np.cos(theta)]])
    matrix = rotation @ [[1, -np.sin(shear)], [0, np.cos(shear)]] * [zx, zy]
    middle = np.array([x.shape[row_axis], x.shape[col_axis]]) / 2 + 0.5
    offset = middle + rotation @ [tx, ty] - matrix @ middle
    if (order, fill_mode, x.dtype.kind, x.ndim, channel_axis) == (1, "nearest", "f", 3, 2):
        return _bilinear(x, matrix, offset)
    from scipy import ndimage

    planes = np.moveaxis(x, channel_axis, 0)
    moved = [
        ndimage.affine_transform(plane, matrix, offset, order=order, mode=fill_mode, cval=cval) for plane in planes
    ]
    return np.stack(moved, channel_axis)


@export(HOME + "apply_channel_shift")
def apply_channel_shift(x: Any, intensity: float, channel_axis: int = 0) -> Any:
    """Adds to all values, within the range that the image has. That is the same whichever axis has the channels."""
    return np.clip(x + float(intensity), x.min(), x.max())


@export(HOME + "apply_brightness_shift")
def apply_brightness_shift(x: Any, brightness: float) -> Array:
    """Stretches the values to lie from 0 to 255, and multiplies them within that range."""
    # The Pillow of the time rounded down, and today's rounds to the nearest.
    pixels = np.atleast_3d(np.array(array_to_img(x)))
    pixels[..., :3] = np.clip(pixels[..., :3] * np.float32(brightness), 0, 255)
    return img_to_array(pixels)


@export(HOME + "random_channel_shift")
def random_channel_shift(x: Any, intensity_range: float, channel_axis: int = 0) -> Any:
    """`apply_channel_shift`, up to this much either way."""
    return apply_channel_shift(x, np.random.uniform(-intensity_range, intensity_range), channel_axis)


@export(HOME + "random_brightness")
def random_brightness(x: Any, brightness_range: Any) -> Array:
    """`apply_brightness_shift`, by a factor between two bounds."""
    low, high = brightness_range
    return apply_brightness_shift(x, np.random.uniform(low, high))


def _random_geometry(name: str, draw: Any, *ranges: str) -> None:
    common = {"row_axis": 1, "col_axis": 2, "channel_axis": 0, "fill_mode": "nearest", "cval": 0.0}
    form = signature(lambda x: x, (), **dict.fromkeys(ranges, REQUIRED), **common, interpolation_order=1)

    def transform(*args: Any, **kwargs: Any) -> Any:
        given = keywords(form, args, kwargs)
        # As in Keras, these two axes only scale a shift: the middle is always that of the first two axes.
        sizes = [given["x"].shape[given.pop(axis)] for axis in ("row_axis", "col_axis")]
        drawn = draw(sizes, *map(given.pop, ranges))
        return apply_affine_transform(order=given.pop("interpolation_order"), **given, **drawn)

    vars(transform)["__signature__"] = form
    named(
        transform,
        f"A random {name} of one image, whose channels come first unless the axes are given.",
        f"{HOME}random_{name}",
    )


def either_way(limit: float) -> float:
    return np.random.uniform(-limit, limit)


def zooms(bounds: Any) -> dict[str, float]:
    low, high = bounds
    return dict(zip(("zx", "zy"), (1, 1) if low == high == 1 else np.random.uniform(low, high, 2), strict=True))


_random_geometry("rotation", lambda _, rg: {"theta": either_way(rg)}, "rg")
_random_geometry("shear", lambda _, intensity: {"shear": either_way(intensity)}, "intensity")
_random_geometry("zoom", lambda _, bounds: zooms(bounds), "zoom_range")
_random_geometry(
    "shift", lambda sizes, wrg, hrg: {"tx": either_way(hrg) * sizes[0], "ty": either_way(wrg) * sizes[1]}, "wrg", "hrg"
)
