"""The ops that put images and sound into summaries."""

import io
import wave
from collections.abc import Iterable
from typing import Any

import numpy as np
from tensorboard.compat.proto import summary_pb2

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.registry import Guard, OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.formats.images import png

_RED = np.array([255, 0, 0, 255], np.uint8)
_NEARLY_ZERO = 1e-6


def _numbered(tag: Array, kind: str, limit: int, items: Iterable[dict[str, Any]]) -> bytes:
    summary, stem = summary_pb2.Summary(), f"{tag.item().decode()}/{kind}"
    for number, item in enumerate(items):
        summary.value.add(tag=f"{stem}/{number}" if limit > 1 else stem, **{kind: item})
    serialized: bytes = summary.SerializeToString()
    return serialized


def _check_images(images: Spec, depths: tuple[int, ...]) -> None:
    _, height, width, depth = dims_.with_rank(images.dims, 4, "a batch of images")
    if 0 in (height, width) or depth not in (None, *depths):
        raise ValueError(f"images need rows, columns and {depths} channels, but have shape {dims_.show(images.dims)}")


def _check_limit(limit: int) -> None:
    if limit < 1:
        raise ValueError(f"a summary holds at least one item, not {limit}")


def _image_shape(tag: Spec, images: Spec, *, max_images: int = 3, **_: Any) -> Spec:
    _check_limit(max_images)
    _check_images(images, (1, 3, 4))
    return Spec(dtypes.string, ())


def _stretched(image: Array, bad_color: Array) -> Array:
    """Floats over the range of a byte. If any is negative, zero is grey."""
    if image.dtype == np.uint8:
        return image
    finite = np.isfinite(image).all(-1)
    values = image[finite].astype(np.float32)
    span, offset = (127, 128) if (values < 0).any() else (255, 0)
    peak = np.abs(values).max(initial=0)
    pixels = (image * image.dtype.type(0 if peak < _NEARLY_ZERO else span / peak) + offset).astype(np.uint8)
    pixels[~finite] = bad_color[: image.shape[-1]]
    return pixels


def _images(xp: ArrayModule, tag: Array, images: Array, *, max_images: int = 3, bad_color: Array = _RED) -> bytes:
    sizes = dict(zip(("height", "width", "colorspace"), images.shape[1:], strict=True))
    encoded = (png(_stretched(image, bad_color)) for image in images[:max_images])
    return _numbered(tag, "image", max_images, (sizes | {"encoded_image_string": data} for data in encoded))


def _audio_shape(tag: Spec, sounds: Spec, *_: Spec, max_outputs: int = 3, **__: Any) -> Spec:
    _check_limit(max_outputs)
    if sounds.dims is not None and (len(sounds.dims) not in (2, 3) or sounds.dims[2:] == (0,)):
        raise ValueError(f"sounds need frames and perhaps channels, but have shape {dims_.show(sounds.dims)}")
    return Spec(dtypes.string, ())


def _wav(frames: Array, sample_rate: float) -> bytes:
    """Of samples between -1 and 1, in frames and channels."""
    scaled = np.nan_to_num(frames.astype(np.float64) * 2**15)
    samples = np.clip(np.trunc(scaled + np.copysign(0.5, scaled)), -(2**15), 2**15 - 1).astype(np.int16)
    stored = io.BytesIO()
    with wave.open(stored, "wb") as file:
        file.setparams((frames.shape[1], samples.itemsize, max(round(sample_rate), 1), len(frames), "NONE", ""))
        file.writeframes(samples.tobytes())
    return stored.getvalue()


def _audio(xp: ArrayModule, tag: Array, sounds: Array, sample_rate: Array, *, max_outputs: int = 3) -> bytes:
    sounds, rate = np.atleast_3d(sounds), np.asarray(sample_rate).item()
    facts = {
        "sample_rate": rate,
        "length_frames": sounds.shape[1],
        "num_channels": sounds.shape[2],
        "content_type": "audio/wav",
    }
    encoded = (_wav(sound, rate) for sound in sounds[:max_outputs])
    return _numbered(tag, "audio", max_outputs, (facts | {"encoded_audio_string": data} for data in encoded))


def _rate_guard(operand: int) -> Guard:
    return Guard(
        (operand,),
        lambda xp, *inputs, **_: inputs[operand].size == 1 and 0 < inputs[operand].item() < 1e8,
        lambda *inputs, **_: f"the sample rate must be one positive number, but is {inputs[operand]}",
    )


OpDef("ImageSummary", "tag: string, tensor: T", _image_shape, _images, types=dtypes.FLOAT | {dtypes.uint8}, calls=200)
OpDef("AudioSummary", "tag: string, tensor: float32", _audio_shape, _audio, calls=50)
OpDef(
    "AudioSummaryV2",
    "tag: string, tensor: float32, sample_rate: float32",
    _audio_shape,
    _audio,
    guard=_rate_guard(2),
    calls=50,
)


# The tensors that TensorBoard's plugins read, under 2.0.


def _image_list_shape(images: Spec) -> Spec:
    _check_images(images, (1, 2, 3, 4))
    return Spec(dtypes.string, (dims_.total([images.dims and images.dims[0], 2]),))  # type: ignore[list-item]


def _as_bytes(images: Array) -> Array:
    """Floats span 0 to 1, and integers the positive range of their type."""
    if images.dtype.kind == "f":
        return np.clip(images * images.dtype.type(255.5), 0, 255).astype(np.uint8)
    return (images.clip(0) // ((np.iinfo(images.dtype).max + 1) // 256)).astype(np.uint8)


def _image_list(xp: ArrayModule, images: Array) -> Array:
    return np.array([b"%d" % images.shape[2], b"%d" % images.shape[1], *map(png, _as_bytes(images))], object)


def _sound_list_shape(sounds: Spec, sample_rate: Spec) -> Spec:
    count, _, channels = dims_.with_rank(sounds.dims, 3, "a batch of sounds")
    if channels == 0:
        raise ValueError("a sound needs a channel")
    return Spec(dtypes.string, (count, 2))


def _sound_list(xp: ArrayModule, sounds: Array, sample_rate: Array) -> Array:
    return np.array([[_wav(sound, sample_rate.item()), b""] for sound in sounds], object).reshape(-1, 2)


OpDef("_ImageList", "images: T", _image_list_shape, _image_list, types=dtypes.REAL - {dtypes.int8}, calls=200)
OpDef(
    "_SoundList",
    "sounds: float32, sample_rate: float32",
    _sound_list_shape,
    _sound_list,
    guard=_rate_guard(1),
    calls=50,
)
