"""Flipping, turning, cropping and padding images."""

import functools
from numbers import Integral
from typing import Any

from stillflow.api import arrays, control_flow, indexing, math, random
from stillflow.api.arguments import TensorLike, counting, fixed_value
from stillflow.api.image._shapes import checked, counted, needing, sizes
from stillflow.api.namespace import export, named
from stillflow.core import dims as dims_
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor


def _ranked(result: Tensor) -> Tensor:
    """What is made from a tensor of unknown rank, such as `decode_image` gives, is one image."""
    if result.spec.rank is None:
        result.set_shape([None] * 3)
    return result


def _flips(direction: str, axis: int) -> None:
    def flip(image: TensorLike) -> Any:
        with op_scope(None, f"flip_{direction}", image):
            return _ranked(apply("ReverseV2", checked(image), [axis]))

    def random_flip(image: TensorLike, seed: int | None = None) -> Any:
        with op_scope(None, f"random_flip_{direction}", image):
            image = checked(image)
            is_batch = image.spec.rank == 4
            with counting(25 if is_batch else 18):
                draws = random.random_uniform([arrays.shape(image)[0]] if is_batch else [], 0, 1.0, seed=seed)
                # A choice between two tensors, unlike a branch, lets a pipeline flip many images at once.
                chosen = draws > 0.5 if is_batch else draws < 0.5
                return _ranked(apply("Select", chosen, apply("ReverseV2", image, [axis]), image, name="Merge"))

    words = direction.replace("_", " to ")
    named(flip, f"Mirrors images {words}.", f"image.flip_{direction}")
    named(random_flip, f"Mirrors each image {words}, or not, with even odds.", f"image.random_flip_{direction}")


_flips("left_right", -2)
_flips("up_down", -3)


def _swapped(image: Tensor) -> Any:
    return arrays.transpose(image, [0, 2, 1, 3] if image.spec.rank == 4 else [1, 0, 2])


@export("image.transpose", "image.transpose_image")
def transpose(image: TensorLike, name: str | None = None) -> Any:
    """Swaps rows and columns."""
    with op_scope(name, "transpose", image):
        return _swapped(checked(image))


def _turned(image: Tensor, quarters: int) -> Any:
    mirrored = apply("ReverseV2", image, [[], [-2], [-3, -2], [-3]][quarters])
    return _swapped(mirrored) if quarters % 2 else mirrored


@export("image.rot90")
def rot90(image: TensorLike, k: TensorLike = 1, name: str | None = None) -> Any:
    """Turns images counter-clockwise by `k` quarters."""
    with op_scope(name, "rot90", image, k):
        image = checked(image)
        with counting(62):
            k = convert(k, dtypes.int32, "k")
            k.shape.assert_has_rank(0)
            if (turns := fixed_value(k)) is not None:
                return _ranked(_turned(image, int(turns) % 4))
            turns = [(math.equal(k % 4, n), functools.partial(_turned, image, n)) for n in (1, 2, 3)]
            return _ranked(control_flow.case(turns, lambda: apply("Identity", image)))


def _sized(result: Tensor, image: Tensor, *size: Any) -> Tensor:
    """Declares what is known of the shape."""
    dims = image.spec.dims or (None,) * 3
    known = (length.spec.scalar("a size") if isinstance(length, Tensor) else length for length in size)
    result.set_shape([*dims[:-3], *(int(n) if isinstance(n, Integral) else None for n in known), dims[-1]])
    return result


def _window(image: Tensor, top: Any, left: Any, height: Any, width: Any) -> Tensor:
    first = image.spec.rank != 4
    part = indexing.slice_(image, [0, top, left, 0][first:], [-1, height, width, -1][first:])
    return _sized(part, image, height, width)


def _framed(image: Tensor, top: Any, left: Any, height: Any, width: Any, rows: Any, columns: Any) -> Tensor:
    margins = [[0, 0], [top, height - rows - top], [left, width - columns - left], [0, 0]]
    return _sized(arrays.pad(image, margins[image.spec.rank != 4 :]), image, height, width)


def _inside(image: Tensor, corner: list[Any], inner: list[Any], outer: list[Any], complaint: str) -> Any:
    holds: Any = True
    for start, size, room in zip(corner, inner, outer, strict=True):
        holds = holds & (start >= 0) & (size > 0) & (start + size <= room)
    return needing(image, holds, complaint, [*corner, *inner], outer)


@export("image.crop_to_bounding_box")
def crop_to_bounding_box(
    image: TensorLike,
    offset_height: TensorLike,
    offset_width: TensorLike,
    target_height: TensorLike,
    target_width: TensorLike,
) -> Any:
    """The part of the target size whose top left corner is at the offsets."""
    corner, size = [offset_height, offset_width], [target_height, target_width]
    with op_scope(None, "crop_to_bounding_box", image), counted(image := convert(image, name="image"), 4, 38):
        complaint = "the box with top, left, height and width {} does not lie in an image of size {}"
        return _window(_inside(checked(image), corner, size, sizes(image, -3, -2), complaint), *corner, *size)


@export("image.pad_to_bounding_box")
def pad_to_bounding_box(
    image: TensorLike,
    offset_height: TensorLike,
    offset_width: TensorLike,
    target_height: TensorLike,
    target_width: TensorLike,
) -> Any:
    """Zeros of the target size, with the image at the offsets."""
    corner, size = [offset_height, offset_width], [target_height, target_width]
    with op_scope(None, "pad_to_bounding_box", image), counted(image := convert(image, name="image"), 5, 49):
        complaint = "the image with top, left, height and width {} does not lie in a target of size {}"
        own = sizes(checked(image), -3, -2)
        return _framed(_inside(image, corner, own, size, complaint), *corner, *size, *own)


def _at_least_zero(size: Any) -> Any:
    return max(size, 0) if isinstance(size, int) else math.maximum(size, 0)


@export("image.resize_with_crop_or_pad", "image.resize_image_with_crop_or_pad")
def resize_with_crop_or_pad(image: TensorLike, target_height: TensorLike, target_width: TensorLike) -> Any:
    """Brings images to a size by cutting or adding margins evenly."""
    size = [target_height, target_width]
    with op_scope(None, "resize_image_with_crop_or_pad", image), counted(image := convert(image), 11, 173):
        own = sizes(checked(image), -3, -2)
        positive = (target_height > 0) & (target_width > 0)
        image = needing(image, positive, "the target size must be positive, but is {} by {}", *size)
        excess = [_at_least_zero(mine - wanted) for mine, wanted in zip(own, size, strict=True)]
        kept = [mine - extra for mine, extra in zip(own, excess, strict=True)]
        margins = [(wanted - mine) // 2 for mine, wanted in zip(kept, size, strict=True)]
        return _framed(_window(image, excess[0] // 2, excess[1] // 2, *kept), *margins, *size, *kept)


@export("image.central_crop")
def central_crop(image: TensorLike, central_fraction: float) -> Any:
    """The middle of images: this fraction of their height and of their width."""
    if not 0 < central_fraction <= 1:
        raise ValueError(f"central_fraction must be in (0, 1], but is {central_fraction}")

    def margin(size: Any) -> Any:
        if releases.CENTRAL_MARGINS_ARE_UNIT_FRACTIONS:
            return size // int(1 / ((1 - central_fraction) / 2))
        if isinstance(size, int):
            return int((size - size * central_fraction) / 2)
        size = math.cast(size, dtypes.float64)
        return math.cast((size - size * central_fraction) / 2, dtypes.int32)

    with op_scope(None, "central_crop", image):
        image = convert(image, name="image")
        if central_fraction == 1:
            return image
        with counting(4 if dims_.is_known(image.spec.dims) else 58):
            height, width = sizes(checked(image), -3, -2)
            top, left = margin(height), margin(width)
            return _window(image, top, left, height - 2 * top, width - 2 * left)
