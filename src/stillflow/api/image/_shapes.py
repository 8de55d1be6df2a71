"""What the functions on images assume of their shapes."""

from collections.abc import Callable
from typing import Any

from stillflow.api import arrays, math
from stillflow.api.arguments import TensorLike, counting
from stillflow.core import dims as dims_
from stillflow.core.apply import convert
from stillflow.core.tensor import Tensor
from stillflow.ops.checks import require

_OPS_OF_CHECKS = 22
"""TensorFlow's, on an image whose shape is not all known."""


def checked(image: TensorLike, most: int | None = 4) -> Tensor:
    """An image or a batch of them."""
    image = convert(image, name="image")
    dims = image.spec.dims
    if dims is not None and (not 3 <= len(dims) <= (most or len(dims)) or 0 in dims[-3:]):
        raise ValueError(f"an image is [height, width, channels], or a batch of those, not {dims_.show(dims)}")
    with counting(1 + _OPS_OF_CHECKS * (not dims_.is_known(dims))):
        tensor: Tensor = image
    return tensor


def sizes(image: Tensor, *axes: int) -> list[Any]:
    """Numbers where they are known, and otherwise tensors."""
    known = [None if image.spec.dims is None else image.spec.dims[axis] for axis in axes]
    shape = arrays.shape(image) if None in known else ()
    return [shape[axis] if size is None else size for axis, size in zip(axes, known, strict=True)]


def larger(a: Any, b: Any) -> Any:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else math.maximum(a, b)


def needing(image: Tensor, holds: Any, complaint: str, first: Any, second: Any) -> Any:
    """The image, or an error that formats two values: at once if that is possible."""
    if isinstance(holds, Tensor):
        return require(image, holds, complaint, first, second, early=True)
    if not holds:
        raise ValueError(complaint.format(first, second))
    return image


def as_batch(images: Tensor, change: Callable[[Tensor], Any]) -> Any:
    """Applies a function of batches. A tensor of unknown rank is one image."""
    if images.spec.rank == 4:
        return change(images)
    batch = arrays.expand_dims(images, 0)
    batch.set_shape([1, None, None, None])
    return arrays.squeeze(change(batch), [0])
