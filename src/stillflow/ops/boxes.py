"""Drawing boxes on images, and drawing a crop at random that covers one."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.errors import InvalidArgumentError
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.ops import philox
from stillflow.ops.common import like_first

_HALVES = ["220", "002", "200", "020", "101", "110", "100", "001", "022", "202"]
_PALETTE = np.array([[*map(int, color), 2] for color in _HALVES]) / 2


def _outline_shape(images: Spec, boxes: Spec, *colors: Spec) -> Spec:
    batch, _rows, _columns, channels = dims = dims_.with_rank(images.dims, 4, "the images")
    dims_.merge(boxes.dims, (batch, None, 4))
    if channels not in (None, 1, 3, 4):
        raise ValueError(f"the images must have 1, 3 or 4 channels, but have {channels}")
    for count, depth in (dims_.with_rank(spec.dims, 2, "colors") for spec in colors):
        if count and depth is not None and depth < (channels or 0):
            raise ValueError(f"each of the colors needs {channels} numbers, but has {depth}")
    return Spec(images.dtype, dims)


def _outline(xp: ArrayModule, images: Array, boxes: Array, colors: Array = ()) -> Array:
    images, (_, height, width, channels) = images.copy(), images.shape
    if not len(colors):
        colors = np.ones((1, 1)) if channels == 1 else _PALETTE
    corners = (boxes * np.array([height - 1, width - 1] * 2, np.float32)).astype(np.int64).tolist()
    for image, own in zip(images, corners, strict=True):
        for number, (top, left, bottom, right) in enumerate(own):
            if max(top, 0) <= bottom and max(left, 0) <= right:
                color = colors[number % len(colors), :channels]
                image[[y for y in (top, bottom) if 0 <= y < height], max(left, 0) : right + 1] = color
                image[max(top, 0) : bottom + 1, [x for x in (left, right) if 0 <= x < width]] = color
    return images


_TRAITS: dict[str, Any] = {"compiles": False, "fresh": True, "calls": 100}
OpDef("DrawBoundingBoxes", "images: T, boxes: float32", _outline_shape, _outline, types=dtypes.FLOAT, **_TRAITS)
OpDef("DrawBoundingBoxesV2", "images: T, boxes: float32, colors: float32", _outline_shape, _outline, **_TRAITS)


def _propose(
    words: Iterator[int], height: int, width: int, ratios: Sequence[float], areas: Sequence[float]
) -> list[int] | None:
    """The corners of a crop, unless its ratio leaves no size that fits."""
    low, high = np.float32(ratios[0]), np.float32(ratios[1])
    ratio = philox.uniform(np.uint32(next(words)), np.float32) * (high - low) + low
    least, most = (np.float32(share) * width * height for share in areas)
    rows, tallest = (round(math.sqrt(area / ratio)) for area in (least, most))
    if round(tallest * ratio) > width:
        tallest = int((width + 0.5 - 1e-7) / float(ratio))
    tallest = min(tallest, height)
    rows = rows + next(words) % (tallest - rows + 1) if rows < tallest else tallest
    rows += bool(rows * round(rows * ratio) < least)
    rows -= bool(rows * round(rows * ratio) > most)
    columns = round(rows * ratio)
    if not (least <= rows * columns <= most and 0 < rows <= height and 0 < columns <= width):
        return None
    top, left = (next(words) % room if room else 0 for room in (height - rows, width - columns))
    return [top, left, top + rows, left + columns]


def _covers(crop: list[int], box: list[int], share: Array) -> bool:
    area = (box[2] - box[0]) * (box[3] - box[1])
    shared = math.prod(max(min(crop[i + 2], box[i + 2]) - max(crop[i], box[i]), 0) for i in (0, 1))
    return area >= 1 and bool(np.float32(shared / area) >= share)


def _objection(height: int, width: int, boxes: Array, share: Array, may_lack_boxes: bool) -> str | None:
    if height <= 0 or width <= 0 or share < 0:
        return "the image's height and width must be positive, and min_object_covered not negative"
    if not ((boxes >= 0) & (boxes <= 1)).all():
        return f"the corners of boxes must be in [0, 1], but range from {boxes.min()} to {boxes.max()}"
    return None if boxes.size or may_lack_boxes else "there are no boxes; see use_image_if_no_bounding_boxes"


def _sample(xp: ArrayModule, size: Array, boxes: Array, share: Array, stream: Array, **attrs: Any) -> list[Array]:
    """Where the crop begins, and its size, as two rows."""
    (height, width, _), attempts = size.tolist(), attrs["max_attempts"]
    if complaint := _objection(height, width, boxes, share, attrs["use_image_if_no_bounding_boxes"]):
        raise InvalidArgumentError(None, None, f"sample_distorted_bounding_box: {complaint}")
    whole, scale = [0, 0, height, width], np.array([height, width] * 2, np.float32)
    objects = (boxes.reshape(-1, 4) * scale).astype(int).tolist() or [whole]
    words = iter(philox.words(np, stream, 4 * attempts).tolist())
    crops = (_propose(words, height, width, attrs["aspect_ratio_range"], attrs["area_range"]) for _ in range(attempts))
    crop = next((crop for crop in crops if crop and any(_covers(crop, box, share) for box in objects)), whole)
    top, left, bottom, right = crop
    block = np.array([[top, left, 0], [bottom - top, right - left, -1]]).astype(size.dtype)
    return [block, philox.advance(stream, attempts)]


def _sample_shapes(size: Spec, boxes: Spec, share: Spec, *stream: Spec, **attrs: Any) -> Spec | list[Spec]:
    dims_.merge(size.dims, (3,))
    dims_.merge(boxes.dims, (None, None, 4))
    ratios, areas = attrs["aspect_ratio_range"], attrs["area_range"]
    if len(ratios) != 2 or len(areas) != 2 or min(*ratios, *areas, attrs["max_attempts"]) <= 0 or max(areas) > 1:
        raise ValueError("max_attempts must be positive, aspect_ratio_range two positive numbers, area_range in (0, 1]")
    block = Spec(size.dtype, (2, 3))
    return [block, like_first(*stream)] if stream else block


OpDef(
    "_SampleCrop",
    "image_size: T, bounding_boxes: float32, min_object_covered: float32",
    _sample_shapes,
    _sample,
    types=dtypes.INTEGER,
    random=True,
    **_TRAITS,
)
