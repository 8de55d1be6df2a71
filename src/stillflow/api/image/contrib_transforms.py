"""Projective transforms. Each is the first eight numbers of the matrix that takes a new pixel to its source."""

import functools
import operator
from typing import Any

from stillflow.api import arrays, constants, math
from stillflow.api.arguments import TensorLike
from stillflow.api.image._shapes import sizes
from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor
from stillflow.ops.warping import as_matrices, as_transforms

_AS_BATCH = {2: (None, ..., None), 3: (None,), 4: ()}
_FROM_BATCH = {2: (0, ..., 0), 3: (0,), 4: ()}


def _rows(values: TensorLike, width: int, name: str) -> Any:
    values = convert(values, dtypes.float32, name)
    values.shape.with_rank_at_most(1 + (width > 1))
    if width > 1:
        values.shape[-1:].assert_is_compatible_with([width])
    return arrays.reshape(values, [-1, width])


def _batch(images: Tensor) -> Any:
    if images.spec.rank not in _AS_BATCH:
        raise TypeError(f"the images must have 2, 3 or 4 axes, but have shape {images.shape}")
    return images if images.spec.rank == 4 else images[_AS_BATCH[images.spec.rank]]


@export("contrib.image.transform")
def transform(
    images: TensorLike,
    transforms: TensorLike,
    interpolation: str = "NEAREST",
    output_shape: TensorLike = None,
    name: str | None = None,
) -> Any:
    """Applies one transform to all images, or one to each. What comes from outside is zero."""
    with op_scope(name, "transform", images, transforms):
        images = convert(images, name="images")
        batch, rows = _batch(images), _rows(transforms, 8, "transforms")
        size = sizes(batch, 1, 2) if output_shape is None else output_shape
        result = apply("ImageProjectiveTransformV2", batch, rows, size, interpolation=interpolation.upper())
        return result if batch is images else result[_FROM_BATCH[images.spec.rank]]


@export("contrib.image.angles_to_projective_transforms")
def angles_to_projective_transforms(
    angles: TensorLike, image_height: TensorLike, image_width: TensorLike, name: str | None = None
) -> Any:
    """The transforms that turn images counter-clockwise about their centres, by radians."""
    with op_scope(name, "angles_to_projective_transforms", angles):
        angles = _rows(angles, 1, "angles")
        cos, sin, zero = math.cos(angles), apply("Sin", angles), constants.zeros_like(angles)
        bottom, right = image_height - 1, image_width - 1
        across, down = (right - (cos * right - sin * bottom)) / 2, (bottom - (sin * right + cos * bottom)) / 2
        return arrays.concat([cos, -sin, across, sin, cos, down, zero, zero], 1)


@export("contrib.image.translations_to_projective_transforms")
def translations_to_projective_transforms(translations: TensorLike, name: str | None = None) -> Any:
    """The transforms that move images right and down."""
    with op_scope(name, "translations_to_projective_transforms", translations):
        across, down = arrays.unstack(-_rows(translations, 2, "translations"), 2, 1)
        zero = constants.zeros_like(across)
        return arrays.stack([zero + 1, zero, across, zero, zero + 1, down, zero, zero], 1)


@export("contrib.image.rotate")
def rotate(images: TensorLike, angles: TensorLike, interpolation: str = "NEAREST", name: str | None = None) -> Any:
    """Turns images counter-clockwise about their centres, by radians."""
    with op_scope(name, "rotate", images, angles):
        images = convert(images, name="images")
        height, width = (math.cast(size, dtypes.float32) for size in sizes(_batch(images), 1, 2))
        return transform(images, angles_to_projective_transforms(angles, height, width), interpolation)


@export("contrib.image.translate")
def translate(
    images: TensorLike, translations: TensorLike, interpolation: str = "NEAREST", name: str | None = None
) -> Any:
    """Moves images right and down."""
    with op_scope(name, "translate", images, translations):
        return transform(images, translations_to_projective_transforms(translations), interpolation)


@export("contrib.image.flat_transforms_to_matrices")
def flat_transforms_to_matrices(transforms: TensorLike) -> Any:
    """The 3 by 3 matrix of each transform."""
    return as_matrices(_rows(transforms, 8, "transforms"))


@export("contrib.image.matrices_to_flat_transforms")
def matrices_to_flat_transforms(transform_matrices: TensorLike) -> Any:
    """The transform of each 3 by 3 matrix."""
    return as_transforms(convert(transform_matrices, name="transform_matrices"))


@export("contrib.image.compose_transforms")
def compose_transforms(*transforms: TensorLike) -> Any:
    """The transforms that do what these do one after another."""
    return as_transforms(functools.reduce(operator.matmul, map(flat_transforms_to_matrices, transforms)))
