"""Boxes in images, each as top, left, bottom and right: cutting them out, drawing them and choosing them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from stillflow.api import arrays, constants, indexing, math, random, reductions
from stillflow.api.arguments import TensorLike, counting, either
from stillflow.api.image._shapes import sizes
from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor


class SampleDistortedBoundingBox(NamedTuple):
    begin: Tensor
    size: Tensor
    bboxes: Tensor


@export("compat.v2.image.crop_and_resize")
def crop_and_resize_v2(
    image: TensorLike,
    boxes: TensorLike,
    box_indices: TensorLike,
    crop_size: TensorLike,
    method: str = "bilinear",
    extrapolation_value: float = 0,
    name: str | None = None,
) -> Any:
    """Samples a grid in each box, whose corners are fractions of the image that its index names."""
    attrs = {"method": method or "bilinear", "extrapolation_value": float(extrapolation_value or 0)}
    return apply("CropAndResize", image, boxes, box_indices, crop_size, name=name, **attrs)


@export("image.crop_and_resize")
def crop_and_resize(
    image: TensorLike,
    boxes: TensorLike,
    box_ind: TensorLike = None,
    crop_size: TensorLike = None,
    method: str = "bilinear",
    extrapolation_value: float = 0,
    name: str | None = None,
    box_indices: TensorLike = None,
) -> Any:
    """Samples a grid in each box, whose corners are fractions of the image that its index names."""
    owners = either("box_indices", box_indices, "box_ind", box_ind)
    return crop_and_resize_v2(image, boxes, owners, crop_size, method, extrapolation_value, name)


@export("image.draw_bounding_boxes")
def draw_bounding_boxes(
    images: TensorLike, boxes: TensorLike, name: str | None = None, colors: TensorLike = None
) -> Any:
    """A batch with the outlines of each image's boxes, in colours that take turns."""
    if colors is None:
        return apply("DrawBoundingBoxes", images, boxes, name=name)
    return apply("DrawBoundingBoxesV2", images, boxes, colors, name=name)


@export("compat.v2.image.draw_bounding_boxes")
def draw_bounding_boxes_v2(images: TensorLike, boxes: TensorLike, colors: TensorLike, name: str | None = None) -> Any:
    """A batch with the outlines of each image's boxes, in colours that take turns."""
    return draw_bounding_boxes(images, boxes, name, colors)


@export("image.sample_distorted_bounding_box")
def sample_distorted_bounding_box(
    image_size: TensorLike,
    bounding_boxes: TensorLike,
    seed: int | None = None,
    seed2: int | None = None,
    min_object_covered: TensorLike = 0.1,
    aspect_ratio_range: Sequence[float] | None = None,
    area_range: Sequence[float] | None = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> SampleDistortedBoundingBox:
    """A random crop that covers enough of some box, or failing that the whole image. The graph's seed has no say."""
    with op_scope(name, "sample_distorted_bounding_box", image_size, bounding_boxes):
        size, boxes = convert(image_size, name="image_size"), convert(bounding_boxes, dtypes.float32, "bounding_boxes")
        share = convert(0.1 if min_object_covered is None else min_object_covered, dtypes.float32, "min_object_covered")
        block = apply(
            "_SampleCrop",
            size,
            boxes,
            share,
            seed=seed or 0,
            seed2=seed2 or 0,
            aspect_ratio_range=tuple(map(float, (0.75, 1.33) if aspect_ratio_range is None else aspect_ratio_range)),
            area_range=tuple(map(float, (0.05, 1) if area_range is None else area_range)),
            max_attempts=100 if max_attempts is None else max_attempts,
            use_image_if_no_bounding_boxes=bool(use_image_if_no_bounding_boxes),
        )
        with counting(0):
            begin, extent = arrays.unstack(block)
            corners = math.cast(arrays.stack([begin[:2], (begin + extent)[:2]]), dtypes.float32)
            box = arrays.reshape(corners / math.cast(size[:2], dtypes.float32), [1, 1, 4])
    return SampleDistortedBoundingBox(begin, extent, box)


@export("compat.v2.image.sample_distorted_bounding_box")
def sample_distorted_bounding_box_v2(
    image_size: TensorLike,
    bounding_boxes: TensorLike,
    seed: int = 0,
    min_object_covered: TensorLike = 0.1,
    aspect_ratio_range: Sequence[float] | None = None,
    area_range: Sequence[float] | None = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> SampleDistortedBoundingBox:
    """A random crop that covers enough of some box, or failing that the whole image."""
    first, second = random.get_seed(seed) if seed else (0, 0)
    limits = min_object_covered, aspect_ratio_range, area_range, max_attempts
    return sample_distorted_bounding_box(
        image_size, bounding_boxes, first, second, *limits, use_image_if_no_bounding_boxes, name
    )


def _noise(kind: str, images: Tensor, shape: Any) -> Any:
    """Within the range of each image, or like each of its channels."""
    if kind == "zero":
        return 0.0
    axes = [1, 2, 3] if kind == "uniform" else [1, 2]
    low, high = reductions.reduce_min(images, axes, True), reductions.reduce_max(images, axes, True)
    if kind == "uniform":
        return low + random.random_uniform(shape) * (high - low)
    mean = reductions.reduce_mean(images, axes, True)
    deviation = math.sqrt(reductions.reduce_mean(math.square(images - mean), axes, True))
    return math.minimum(math.maximum(mean + random.random_normal(shape) * deviation, low), high)


@export("compat.v2.image.extract_glimpse")
def extract_glimpse_v2(
    input: TensorLike,
    size: TensorLike,
    offsets: TensorLike,
    centered: bool = True,
    normalized: bool = True,
    noise: str = "uniform",
    name: str | None = None,
) -> Any:
    """A window of each image around its offset, with noise where it reaches outside."""
    if noise not in ("uniform", "gaussian", "zero"):
        raise ValueError(f"noise must be 'uniform', 'gaussian' or 'zero', not {noise!r}")
    with op_scope(name, "ExtractGlimpse", input, size, offsets) as scope:
        images, size = convert(input, dtypes.float32, "input"), convert(size, dtypes.int32, "size")
        centres = convert(offsets, dtypes.float32, "offsets")
        with counting(1):
            count, height, width, channels = sizes(images, 0, 1, 2, 3)
            extent = math.cast(convert([height, width]), dtypes.float32)
            centres = centres * extent if normalized else centres
            centres = (centres + extent) / 2 if centered else centres
            corners = math.cast(centres - math.cast(size, dtypes.float32) / 2, dtypes.int32)[:, :, None, None]
            rows, columns = (
                corners[:, 0] + constants.range_(size[0])[:, None],
                corners[:, 1] + constants.range_(size[1]),
            )
            inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
            numbers = (constants.range_(count)[:, None, None] * height + rows % height) * width + columns % width
            pixels = indexing.gather(arrays.reshape(images, [-1, channels]), numbers)
            filled = indexing.where_v2(inside[..., None], pixels, _noise(noise, images, arrays.shape(pixels)))
            filled.set_shape([images.shape[0], *(size.spec.vector("size") or (None, None)), images.shape[3]])
            return arrays.stop_gradient(filled, scope)


@export("image.extract_glimpse")
def extract_glimpse(
    input: TensorLike,
    size: TensorLike,
    offsets: TensorLike,
    centered: bool = True,
    normalized: bool = True,
    uniform_noise: bool = True,
    name: str | None = None,
) -> Any:
    """A window of each image around its offset, with noise where it reaches outside."""
    noise = "uniform" if uniform_noise else "gaussian"
    return extract_glimpse_v2(input, size, offsets, centered, normalized, noise, name)
