"""Reading and writing the bytes of image files."""

from typing import Any

import numpy as np

from stillflow.api import control_flow, math, random
from stillflow.api.arguments import TensorLike
from stillflow.api.image.colors import convert_image_dtype
from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.formats import image_ops, images  # noqa: F401

_JPEG_DEFAULTS: dict[str, Any] = {
    "channels": 0,
    "ratio": 1,
    "fancy_upscaling": True,
    "try_recover_truncated": False,
    "acceptable_fraction": 1.0,
    "dct_method": "",
}


def _decode_jpeg(op_type: str, inputs: list[Any], name: str | None, *options: Any) -> Any:
    pairs = zip(_JPEG_DEFAULTS.items(), options, strict=True)
    attrs = {key: default if value is None else type(default)(value) for (key, default), value in pairs}
    return apply(op_type, *inputs, name=name, **attrs)


@export("image.decode_jpeg", "io.decode_jpeg")
def decode_jpeg(
    contents: TensorLike,
    channels: int | None = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: str | None = None,
) -> Any:
    """The pixels of a file, `ratio` times smaller if it is a JPEG."""
    options = channels, ratio, fancy_upscaling, try_recover_truncated, acceptable_fraction, dct_method
    return _decode_jpeg("DecodeJpeg", [contents], name, *options)


@export("image.decode_and_crop_jpeg", "io.decode_and_crop_jpeg")
def decode_and_crop_jpeg(
    contents: TensorLike,
    crop_window: TensorLike,
    channels: int | None = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: str | None = None,
) -> Any:
    """`decode_jpeg`, for a window given as top, left, height and width."""
    options = channels, ratio, fancy_upscaling, try_recover_truncated, acceptable_fraction, dct_method
    return _decode_jpeg("DecodeAndCropJpeg", [contents, crop_window], name, *options)


@export("image.decode_png", "io.decode_png")
def decode_png(
    contents: TensorLike, channels: int | None = 0, dtype: Any = dtypes.uint8, name: str | None = None
) -> Any:
    """The pixels of a file, as uint8 or uint16."""
    return apply("DecodePng", contents, channels=int(channels or 0), dtype=dtypes.base(dtype or "uint8"), name=name)


@export("image.decode_bmp", "io.decode_bmp")
def decode_bmp(contents: TensorLike, channels: int | None = 0, name: str | None = None) -> Any:
    """The pixels of a file."""
    return apply("DecodeBmp", contents, channels=int(channels or 0), name=name)


@export("image.decode_gif", "io.decode_gif")
def decode_gif(contents: TensorLike, name: str | None = None) -> Any:
    """The frames of a file, in RGB."""
    return apply("DecodeGif", contents, name=name)


def _is(kind: str, contents: TensorLike, name: str | None = None) -> Any:
    magic = images.MAGIC[kind]
    return math.equal(apply("Substr", contents, 0, len(magic), unit="BYTE"), magic, name)


@export("image.is_jpeg", "io.is_jpeg")
def is_jpeg(contents: TensorLike, name: str | None = None) -> Any:
    """Whether the bytes start as a JPEG file does."""
    with op_scope(name, "is_jpeg", contents):
        return _is("Jpeg", contents, name)


@export("image.decode_image", "io.decode_image")
def decode_image(
    contents: TensorLike,
    channels: int | None = None,
    dtype: Any = dtypes.uint8,
    name: str | None = None,
    expand_animations: bool = True,
) -> Any:
    """The pixels of a file of any kind. A GIF gives all its frames, or without `expand_animations` its first."""

    def gif() -> Any:
        frames = convert_image_dtype(decode_gif(contents), dtype)
        return frames if expand_animations else frames[0]

    def png() -> Any:
        depth = dtypes.uint8 if dtypes.base(dtype) is dtypes.uint8 else dtypes.uint16
        return convert_image_dtype(decode_png(contents, channels, depth), dtype)

    with op_scope(name, "decode_image", contents):
        contents = convert(contents, dtypes.string, "contents")
        others = [
            (_is("Png", contents), png),
            (_is("Gif", contents), gif),
            (_is("Bmp", contents), lambda: convert_image_dtype(decode_bmp(contents, channels), dtype)),
        ]
        image = control_flow.case(others, lambda: convert_image_dtype(decode_jpeg(contents, channels), dtype))
        if not expand_animations:
            image.set_shape([None, None, channels or None])
        return image


@export("image.extract_jpeg_shape", "io.extract_jpeg_shape")
def extract_jpeg_shape(contents: TensorLike, output_type: Any = dtypes.int32, name: str | None = None) -> Any:
    """The height, width and channels, from the header alone."""
    return apply("ExtractJpegShape", contents, output_type=dtypes.base(output_type), name=name)


@export("image.encode_jpeg", "io.encode_jpeg")
def encode_jpeg(
    image: TensorLike,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
    name: str | None = None,
) -> Any:
    """A JPEG file of a uint8 image with one or three channels."""
    attrs = {"format": format, "quality": quality, "progressive": progressive, "optimize_size": optimize_size}
    attrs |= {"density_unit": density_unit, "x_density": x_density, "y_density": y_density}
    attrs |= {"chroma_downsampling": chroma_downsampling, "xmp_metadata": xmp_metadata}
    return apply("EncodeJpeg", image, name=name, **{key: value for key, value in attrs.items() if value is not None})


@export("image.encode_png")
def encode_png(image: TensorLike, compression: int | None = -1, name: str | None = None) -> Any:
    """A PNG file of a uint8 or uint16 image with up to four channels."""
    if isinstance(image, np.ndarray) and image.dtype != np.uint16:
        image = image.astype(np.uint8, copy=False)
    return apply("EncodePng", image, compression=-1 if compression is None else compression, name=name)


@export("image.adjust_jpeg_quality")
def adjust_jpeg_quality(image: TensorLike, jpeg_quality: TensorLike, name: str | None = None) -> Any:
    """The image as it would come back from a JPEG file of this quality."""
    with op_scope(name, "adjust_jpeg_quality", image):
        image = convert(image, name="image")
        stored = apply("EncodeJpegVariableQuality", convert_image_dtype(image, dtypes.uint8), jpeg_quality)
        return convert_image_dtype(decode_jpeg(stored), image.dtype)


@export("image.random_jpeg_quality")
def random_jpeg_quality(
    image: TensorLike, min_jpeg_quality: int, max_jpeg_quality: int, seed: int | None = None
) -> Any:
    """`adjust_jpeg_quality`, with a quality that is drawn uniformly."""
    if not 0 <= min_jpeg_quality < max_jpeg_quality <= 100:
        raise ValueError(f"the qualities must rise within [0, 100], but are {min_jpeg_quality} and {max_jpeg_quality}")
    quality = random.random_uniform([], min_jpeg_quality, max_jpeg_quality, dtypes.int32, seed)
    return adjust_jpeg_quality(image, quality)
