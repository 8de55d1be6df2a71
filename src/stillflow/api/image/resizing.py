"""Resizing images. 1.x puts the first pixels' corners together, and 2.0 the images' edges."""

import functools
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from stillflow.api import arrays, math
from stillflow.api.arguments import TensorLike
from stillflow.api.image._shapes import as_batch, checked, counted, sizes
from stillflow.api.image.geometry import pad_to_bounding_box
from stillflow.api.namespace import export, named
from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor


@export("image.ResizeMethod")
class ResizeMethod:
    """The methods of 1.x."""

    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = range(4)


@export("compat.v2.image.ResizeMethod")
class ResizeMethodV2:
    """The methods of 2.0."""

    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = "bilinear", "nearest", "bicubic", "area"
    LANCZOS3, LANCZOS5, GAUSSIAN, MITCHELLCUBIC = "lanczos3", "lanczos5", "gaussian", "mitchellcubic"


def _size(size: TensorLike) -> TensorLike:
    """An array is cast, whatever its dtype."""
    return size.astype(np.int32) if isinstance(size, np.ndarray) else size


def _resizer(op_type: str, method: str) -> Any:
    def function(
        images: TensorLike,
        size: TensorLike,
        align_corners: bool = False,
        name: str | None = None,
        half_pixel_centers: bool = False,
    ) -> Any:
        attrs = {"align_corners": bool(align_corners), "half_pixel_centers": bool(half_pixel_centers)}
        return apply(op_type, images, _size(size), name=name, **attrs)

    return named(function, f"Resizes a batch by the {method.replace('_', ' ')} method.", f"image.resize_{method}")


resize_bilinear = _resizer("ResizeBilinear", "bilinear")
resize_nearest_neighbor = _resizer("ResizeNearestNeighbor", "nearest_neighbor")
resize_bicubic = _resizer("ResizeBicubic", "bicubic")


@export("image.resize_area")
def resize_area(images: TensorLike, size: TensorLike, align_corners: bool = False, name: str | None = None) -> Any:
    """Resizes a batch so that each pixel is the mean of what it covers."""
    return apply("ResizeArea", images, _size(size), align_corners=bool(align_corners), name=name)


_METHODS = {0: resize_bilinear, 1: resize_nearest_neighbor, 2: resize_bicubic, 3: resize_area}
_CENTRED = {"bilinear": resize_bilinear, "nearest": resize_nearest_neighbor, "bicubic": resize_bicubic}
_NAMES = {"bilinear": 0, "nearest": 1, "bicubic": 2, "area": 3}
_KERNELS = {"bilinear": "triangle", "bicubic": "keyscubic"}
_KERNELS |= {kernel: kernel for kernel in ("lanczos3", "lanczos5", "gaussian", "mitchellcubic")}


def _floats(values: Any) -> Any:
    return math.cast(convert(values), dtypes.float32)


def _filter(images: Tensor, size: Tensor, **attrs: Any) -> Any:
    scale = _floats(size) / _floats(sizes(images, 1, 2))
    return apply("ScaleAndTranslate", images, size, scale, [0.0, 0.0], **attrs)


def _resize(images: Any, size: Any, method: Callable[..., Any], keeps_ratio: bool, name: Any, skips: bool) -> Any:
    def change(batch: Tensor) -> Any:
        target = convert(_size(size), name="size")
        if target.spec.dtype is not dtypes.int32 or not target.shape.is_compatible_with([2]):
            raise ValueError(f"size must be two int32 numbers, the height and the width, but is {size!r}")
        if keeps_ratio:
            own = _floats(sizes(batch, 1, 2))
            scales = _floats(target) / own
            target = math.cast(math.round_(math.minimum(scales[0], scales[1]) * own), dtypes.int32)
        wanted = target.spec.vector("size")
        if skips and batch.spec.dims and dims_.is_known(wanted) and wanted == batch.spec.dims[1:3]:
            return batch
        return method(batch, target)

    with op_scope(name, "resize", images, size):
        images = convert(images, name="images")
        if images.spec.rank not in (3, 4):
            advice = "; after decode_image, call set_shape or pass expand_animations=False" * (not images.spec.rank)
            raise ValueError(f"the images must have 3 or 4 axes, but have shape {images.shape}{advice}")
        return as_batch(images, change)


@export("image.resize")
def resize(
    images: TensorLike,
    size: TensorLike,
    method: Any = ResizeMethod.BILINEAR,
    align_corners: bool = False,
    preserve_aspect_ratio: bool = False,
    name: str | None = None,
) -> Any:
    """Resizes an image or a batch, unless it is known to have the size already."""
    number = _NAMES.get(method, method)
    if number not in _METHODS:
        raise ValueError(f"method must be a member of tf.image.ResizeMethod, not {method!r}")
    resizer = functools.partial(_METHODS[number], align_corners=align_corners)
    return _resize(images, size, resizer, preserve_aspect_ratio, name, skips=True)


@export("image.resize_images")
def resize_images(images: TensorLike, *args: Any, **kwargs: Any) -> Any:
    """`resize`. Before 0.11 the height and the width were two arguments."""
    if "new_width" in kwargs:
        height = args[0] if args else kwargs.pop("new_height")
        args = ([height, kwargs.pop("new_width")],)
    elif len(args) > 1 and (isinstance(args[0], Integral) or (isinstance(args[0], Tensor) and args[0].spec.rank == 0)):
        args = (list(args[:2]), *args[2:])
    return resize(images, *args, **kwargs)


@export("compat.v2.image.resize")
def resize_v2(
    images: TensorLike,
    size: TensorLike,
    method: str = ResizeMethodV2.BILINEAR,
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
) -> Any:
    """Resizes an image or a batch. With `antialias`, shrinking widens the kernel."""
    resizer: Callable[..., Any] = resize_area
    if method in _KERNELS and (antialias or method not in _CENTRED):
        resizer = functools.partial(_filter, kernel_type=_KERNELS[method], antialias=bool(antialias))
    elif method in _CENTRED:
        resizer = functools.partial(_CENTRED[method], half_pixel_centers=True)
    elif method != ResizeMethodV2.AREA:
        raise ValueError(f"method must be a member of tf.image.ResizeMethod, not {method!r}")
    return _resize(images, size, resizer, preserve_aspect_ratio, name, skips=False)


def _letterbox(image: Any, size: list[Any], resizer: Callable[..., Any]) -> Any:
    with op_scope(None, "resize_image_with_pad", image):
        image = convert(image, name="image")
        with counted(image, 71, 115):
            own, target = _floats(sizes(checked(image), -3, -2)), _floats(size)
            ratios = own / target
            fitted = own / math.maximum(ratios[0], ratios[1])
            top, left = arrays.unstack(math.cast(math.maximum((target - fitted) / 2, 0), dtypes.int32))
            inner = math.cast(fitted, dtypes.int32)
            return as_batch(image, lambda batch: pad_to_bounding_box(resizer(batch, inner), top, left, *size))


@export("image.resize_image_with_pad")
def resize_image_with_pad(
    image: TensorLike,
    target_height: TensorLike,
    target_width: TensorLike,
    method: Any = ResizeMethod.BILINEAR,
    align_corners: bool = False,
) -> Any:
    """Resizes in proportion to fit the target, and fills the rest with zeros."""
    return _letterbox(image, [target_height, target_width], lambda x, size: resize(x, size, method, align_corners))


@export("compat.v2.image.resize_with_pad")
def resize_with_pad(
    image: TensorLike,
    target_height: TensorLike,
    target_width: TensorLike,
    method: str = ResizeMethodV2.BILINEAR,
    antialias: bool = False,
) -> Any:
    """`resize_image_with_pad`, with the methods of 2.0."""
    resizer = functools.partial(resize_v2, method=method, antialias=antialias)
    return _letterbox(image, [target_height, target_width], resizer)
