"""Stand-ins for SciPy's functions for image files, with its habit of stretching values to fill a byte."""

from typing import Any

import numpy as np
from PIL import Image

_FILTERS = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3, "cubic": 3}


def bytescale(data: Any, cmin: Any = None, cmax: Any = None, high: int = 255, low: int = 0) -> Any:
    if data.dtype == np.uint8:
        return data
    cmin, cmax = data.min() if cmin is None else cmin, data.max() if cmax is None else cmax
    stretched = (data - cmin) * (float(high - low) / float(cmax - cmin or 1)) + low
    return (stretched.clip(low, high) + 0.5).astype(np.uint8)


def fromimage(im: Any, flatten: bool = False, mode: str | None = None) -> Any:
    if mode is None and im.mode == "P":
        mode = "RGBA" if "transparency" in im.info else "RGB"
    im = im.convert(mode or im.mode)
    return np.array(im.convert("F" if flatten else "L") if flatten or im.mode == "1" else im)


def toimage(
    arr: Any,
    high: int = 255,
    low: int = 0,
    cmin: Any = None,
    cmax: Any = None,
    *,
    mode: str | None = None,
    channel_axis: int | None = None,
) -> Any:
    data = np.asarray(arr)
    data = data.astype(int) if data.dtype == bool else data
    if data.ndim == 2 and mode == "F":
        return Image.fromarray(data.astype(np.float32))
    if data.ndim == 3 and {3, 4} & set(data.shape):
        axis = data.shape.index(3 if 3 in data.shape else 4) if channel_axis is None else channel_axis
        data = np.moveaxis(data, axis, -1)
    elif data.ndim != 2 or mode not in (None, "L", "P"):
        raise ValueError(f"an array of shape {data.shape} makes no image" + (f" of mode {mode}" if mode else ""))
    mode = mode or ("L" if data.ndim == 2 else "RGBA"[: data.shape[-1]])
    if data.ndim == 3 and data.shape[-1] != Image.getmodebands(mode):
        raise ValueError(f"an array of shape {data.shape} makes no image of mode {mode}")
    pixels = bytescale(data, cmin, cmax, high, low).tobytes()
    return Image.frombytes("L" if mode == "P" else mode, data.shape[1::-1], pixels)


def imread(name: Any, flatten: bool = False, mode: str | None = None) -> Any:
    with Image.open(name) as image:
        return fromimage(image, flatten, mode)


def imsave(name: Any, arr: Any, format: str | None = None) -> None:
    toimage(arr, channel_axis=2).save(name, format)


def imresize(arr: Any, size: Any, interp: str = "bilinear", mode: str | None = None) -> Any:
    """A size is a percentage, a fraction, or a height and a width."""
    image = toimage(arr, mode=mode)
    if np.ndim(size) == 0:
        share = size / 100 if isinstance(size, int | np.integer) else size
        size = image.height * share, image.width * share
    return fromimage(image.resize((int(size[1]), int(size[0])), _FILTERS[interp]))


def imrotate(arr: Any, angle: float, interp: str = "bilinear") -> Any:
    return fromimage(toimage(arr).rotate(angle, _FILTERS[interp]))
