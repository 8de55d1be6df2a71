"""Reading images between their pixels: within boxes, and through projective transforms."""

from typing import Any, NamedTuple

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.dtypes import DType
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.common import index_guard, scatter, shape_of
from stillflow.ops.resizing import plane


class _Line(NamedTuple):
    """The points of each box along one axis."""

    cells: tuple[Array, Array]
    share: Array
    """Of the second cell."""
    inside: Array
    progress: Array
    """From 0 at the box's first edge to 1 at its second."""


def _line(xp: ArrayModule, boxes: Array, axis: int, length: int, count: int, method: str) -> _Line:
    start, stop = boxes[:, axis, None, None, None], boxes[:, axis + 2, None, None, None]
    steps = np.arange(count, dtype=np.float32).reshape(-1, *[1] * (2 - axis))
    if count > 1:
        at = start * (length - 1) + steps * ((stop - start) * (length - 1) / (count - 1))
    else:
        at = 0.5 * (start + stop) * (length - 1)
    inside = (at >= 0) & (at <= length - 1)
    at = xp.where(inside, xp.floor(at + 0.5) if method == "nearest" else at, 0)
    cells = xp.floor(at).astype(np.int32), xp.ceil(at).astype(np.int32)
    return _Line(cells, at - xp.floor(at), inside, steps / (count - 1) if count > 1 else steps + 0.5)


def _grid(
    xp: ArrayModule, shape: Any, boxes: Array, owners: Array, size: Any, method: str
) -> tuple[_Line, _Line, list[Array]]:
    """Also the numbers of the four pixels around each point, among all those of the batch."""
    down, across = (_line(xp, boxes, axis, shape[axis + 1], size[axis], method) for axis in (0, 1))
    first = owners[:, None, None, None] * shape[1]
    return down, across, [((first + y) * shape[2] + x)[..., 0] for y in down.cells for x in across.cells]


def _read(xp: ArrayModule, images: Array, numbers: Array) -> Array:
    return xp.take(images.reshape(-1, images.shape[3]), numbers, 0, mode="clip")


def _crop(
    xp: ArrayModule, images: Array, boxes: Array, owners: Array, size: Any, *, method: str, extrapolation_value: float
) -> Array:
    down, across, corners = _grid(xp, images.shape, boxes, owners, size, method)
    a, b, c, d = (_read(xp, images, corner).astype(np.float32, copy=False) for corner in corners)
    top, bottom = a + (b - a) * across.share, c + (d - c) * across.share
    return xp.where(down.inside & across.inside, top + (bottom - top) * down.share, np.float32(extrapolation_value))


def _image_gradient(
    xp: ArrayModule, grad: Array, boxes: Array, owners: Array, shape: list[int], *, T: DType, method: str
) -> Array:
    down, across, corners = _grid(xp, shape, boxes, owners, grad.shape[1:3], method)
    grad = xp.where(down.inside & across.inside, grad, 0)
    shares = [y * x for y in (1 - down.share, down.share) for x in (1 - across.share, across.share)]
    total = xp.zeros((shape[0] * shape[1] * shape[2], shape[3]), np.float32)
    for corner, share in zip(corners, shares, strict=True):
        total = scatter(xp, total, corner, grad * share, "add")
    return total.reshape(shape).astype(T.numpy)


def _boxes_gradient(xp: ArrayModule, grad: Array, images: Array, boxes: Array, owners: Array, **_: Any) -> Array:
    down, across, corners = _grid(xp, images.shape, boxes, owners, grad.shape[1:3], "bilinear")
    a, b, c, d = (_read(xp, images, corner).astype(np.float32) for corner in corners)
    grad = xp.where(down.inside & across.inside, grad, 0)
    by_y = grad * ((c - a) * (1 - across.share) + (d - b) * across.share) * (images.shape[1] - 1)
    by_x = grad * ((b - a) * (1 - down.share) + (d - c) * down.share) * (images.shape[2] - 1)
    edges = by_y * (1 - down.progress), by_x * (1 - across.progress), by_y * down.progress, by_x * across.progress
    return xp.stack([edge.sum((1, 2, 3)) for edge in edges], 1)


def _crop_shape(images: Spec, boxes: Spec, owners: Spec, size: Spec, *, method: str, **_: Any) -> Spec:
    if method not in ("bilinear", "nearest"):
        raise ValueError(f"method must be 'bilinear' or 'nearest', not {method!r}")
    count, _four = dims_.with_rank(dims_.merge(boxes.dims, (None, 4)), 2, "boxes")
    (count,) = dims_.with_rank(dims_.merge(owners.dims, (count,)), 1, "box_ind")
    return Spec(dtypes.float32, (count, *plane(size, "crop_size"), dims_.with_rank(images.dims, 4, "the images")[3]))


def _crop_image_gradient(op: Operation, grad: Tensor) -> Any:
    images, boxes, owners, _ = op.inputs
    if not images.dtype.is_floating:
        return None
    attrs = {"T": images.spec.dtype, "method": op.attrs["method"]}
    return apply("CropAndResizeGradImage", grad, boxes, owners, shape_of(images), **attrs)


OpDef(
    "CropAndResize",
    "image: T, boxes: float32, box_ind: int32, crop_size: static index",
    _crop_shape,
    _crop,
    (_crop_image_gradient, lambda op, grad: apply("CropAndResizeGradBoxes", grad, *op.inputs[:3]), None, None),
    dtypes.REAL,
    guard=index_guard(2, lambda images, *_, **__: len(images), "box_ind"),
    fresh=True,
    calls=60,
)
OpDef(
    "CropAndResizeGradImage",
    "grads: float32, boxes: float32, box_ind: int32, image_size: static index",
    lambda grad, boxes, owners, shape, *, T, method: Spec(T, shape.sizes("image_size")),
    _image_gradient,
    calls=60,
)
OpDef(
    "CropAndResizeGradBoxes",
    "grads: float32, image: T, boxes: float32, box_ind: int32",
    lambda grad, images, boxes, owners, **_: Spec(dtypes.float32, boxes.dims),
    _boxes_gradient,
    calls=80,
)


def _project(xp: ArrayModule, images: Array, transforms: Array, size: list[int], *, interpolation: str) -> Array:
    count, height, width, _ = images.shape
    t = transforms.T[:, :, None, None]
    rows, columns = np.arange(size[0], dtype=np.float32)[:, None], np.arange(size[1], dtype=np.float32)
    depth = t[6] * columns + t[7] * rows + 1
    x, y = (xp.where(depth == 0, -2, (t[i] * columns + t[i + 1] * rows + t[i + 2]) / depth) for i in (0, 3))
    framed = xp.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)])
    first = np.arange(count)[:, None, None] * (height + 2)

    def pixels(row: Array, column: Array) -> Array:
        row, column = row.clip(-1, height).astype(np.int32) + 1, column.clip(-1, width).astype(np.int32) + 1
        return _read(xp, framed, (first + row) * (width + 2) + column)

    if interpolation == "NEAREST":
        return pixels(*(xp.trunc(at + xp.copysign(np.float32(0.49999997), at)) for at in (y, x)))
    top, left = xp.floor(y), xp.floor(x)
    upper, lower = (
        (left + 1 - x)[..., None] * pixels(row, left) + (x - left)[..., None] * pixels(row, left + 1)
        for row in (top, top + 1)
    )
    return ((top + 1 - y)[..., None] * upper + (y - top)[..., None] * lower).astype(images.dtype)


def _project_shape(images: Spec, transforms: Spec, size: Spec, *, interpolation: str) -> Spec:
    if interpolation not in ("NEAREST", "BILINEAR"):
        raise ValueError(f"interpolation must be 'NEAREST' or 'BILINEAR', not {interpolation!r}")
    batch, _, _, channels = dims_.with_rank(images.dims, 4, "the images")
    count, numbers = dims_.with_rank(transforms.dims, 2, "transforms")
    if numbers not in (None, 8) or (batch is not None and count not in (None, 1, batch)):
        raise ValueError(f"transforms must be 8 numbers for all images or for each, not {dims_.show(transforms.dims)}")
    return Spec(images.dtype, (batch, *plane(size, "output_shape"), channels))


def as_matrices(transforms: Tensor) -> Any:
    return apply("Reshape", apply("PadV2", transforms, [[0, 0], [0, 1]], np.float32(1)), [-1, 3, 3])


def as_transforms(matrices: Tensor) -> Any:
    flat = apply("Reshape", matrices, [-1, 9])
    return flat[:, :8] / flat[:, 8:]


def _project_gradient(op: Operation, grad: Tensor) -> Any:
    """TensorFlow's rule, which is the inverse transform and not the exact derivative."""
    images, transforms, _ = op.inputs
    inverses = as_transforms(apply("MatrixInverse", as_matrices(transforms)))
    return apply(op.type, grad, inverses, shape_of(images)[1:3], **op.attrs)


OpDef(
    "ImageProjectiveTransformV2",
    "images: T, transforms: float32, output_shape: static index",
    _project_shape,
    _project,
    (_project_gradient, None, None),
    dtypes.REAL,
    fresh=True,
    calls=50,
)
