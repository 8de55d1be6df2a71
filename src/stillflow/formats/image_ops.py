"""The ops between images and the bytes of their files."""

from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.dtypes import DType
from stillflow.core.errors import UnsupportedError
from stillflow.core.registry import Guard, OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.formats import images
from stillflow.ops.common import index_guard

_CHOICES: dict[str, Any] = {
    "channels": (0, 1, 3, 4),
    "dtype": (dtypes.uint8, dtypes.uint16),
    "ratio": (1, 2, 4, 8),
    "dct_method": ("", "INTEGER_FAST", "INTEGER_ACCURATE"),
    "format": ("", "grayscale", "rgb"),
    "density_unit": ("in", "cm"),
    "quality": range(101),
    "compression": range(-1, 10),
}


def _check(**attrs: Any) -> None:
    for name, value in attrs.items():
        if name in _CHOICES and value not in _CHOICES[name]:
            raise ValueError(f"{name} must be in {_CHOICES[name]}, but is {value!r}")


def _decoded(contents: Spec, *window: Spec, **attrs: Any) -> Spec:
    _check(**attrs)
    dims_.with_rank(contents.dims, 0, "contents")
    if attrs.get("dct_method") == "INTEGER_ACCURATE" and not attrs["fancy_upscaling"]:
        raise UnsupportedError("stillflow does not support dct_method='INTEGER_ACCURATE' without fancy_upscaling")
    for spec in window:
        dims_.merge(spec.dims, (4,))
    return Spec(attrs.get("dtype", dtypes.uint8), (None, None, attrs.get("channels") or None))


def _decode(xp: ArrayModule, contents: Array, *, dtype: DType = dtypes.uint8, **attrs: Any) -> Array:
    frames = images.frames(contents.item(), dtype=dtype.numpy, **attrs)
    if len(frames) > 1:
        raise ValueError(f"the image is a GIF of {len(frames)} frames; use decode_gif or decode_image")
    return frames[0]


def _decode_window(xp: ArrayModule, contents: Array, window: Array, **attrs: Any) -> Array:
    pixels, (top, left, height, width) = _decode(xp, contents, **attrs), window.tolist()
    if not (0 <= top < top + height <= pixels.shape[0] and 0 <= left < left + width <= pixels.shape[1]):
        raise ValueError(f"the crop window {window.tolist()} does not lie in an image of shape {pixels.shape}")
    return pixels[top : top + height, left : left + width].copy()


def _measure(xp: ArrayModule, contents: Array, *, output_type: DType) -> Array:
    with images.opened(contents.item()) as image:
        return np.array([image.height, image.width, len(image.getbands())], output_type.numpy)


def _header_fault(contents: Array, **_: Any) -> str:
    try:
        with images.opened(contents.item()):
            return ""
    except ValueError as error:
        return str(error)


def _encoded(allowed: tuple[int, ...], image: Spec, **attrs: Any) -> Spec:
    _check(**attrs)
    height, width, channels = dims_.with_rank(image.dims, 3, "the image")
    allowed = {"grayscale": (1,), "rgb": (3,)}.get(attrs.get("format", ""), allowed)
    if channels not in (None, *allowed) or 0 in (height, width):
        wanted = " or ".join(map(str, allowed))
        raise ValueError(f"the image needs pixels of {wanted} channels, but has shape {dims_.show(image.dims)}")
    return Spec(dtypes.string, ())


def _encode_jpeg(xp: ArrayModule, pixels: Array, *quality: Array, format: str = "", **attrs: Any) -> Array:
    attrs.update(zip(["quality"], map(int, quality), strict=False))
    return np.array(images.jpeg(pixels, **attrs), object)


def _jpeg_shape(image: Spec, *_: Spec, **attrs: Any) -> Spec:
    return _encoded((1, 3), image, **attrs)


_TRAITS: dict[str, Any] = {"compiles": False, "fresh": True, "calls": 100}
for _kind in "Jpeg", "Png", "Bmp":
    OpDef(f"Decode{_kind}", "contents: string", _decoded, _decode, **_TRAITS)
OpDef("DecodeAndCropJpeg", "contents: string, crop_window: int32", _decoded, _decode_window, **_TRAITS)
OpDef(
    "DecodeGif",
    "contents: string",
    lambda contents: Spec(_decoded(contents).dtype, (None, None, None, 3)),
    lambda xp, contents: images.frames(contents.item(), 3),
    **_TRAITS,
)
OpDef(
    "ExtractJpegShape",
    "contents: string",
    lambda contents, output_type: Spec(output_type, (_decoded(contents).rank,)),
    _measure,
    guard=Guard((0,), lambda xp, contents, **_: not _header_fault(contents), _header_fault),
    **_TRAITS,
)
OpDef("EncodeJpeg", "image: uint8", _jpeg_shape, _encode_jpeg, **_TRAITS)
OpDef(
    "EncodeJpegVariableQuality",
    "images: uint8, quality: int32",
    _jpeg_shape,
    _encode_jpeg,
    guard=index_guard(1, lambda *_: 101, "quality"),
    **_TRAITS,
)
OpDef(
    "EncodePng",
    "image: T",
    lambda image, **attrs: _encoded((1, 2, 3, 4), image, **attrs),
    lambda xp, pixels, compression: np.array(images.png(pixels, compression), object),
    types=frozenset(_CHOICES["dtype"]),
    **_TRAITS,
)
