"""What the functions on images assume of their shapes."""

from collections.abc import Callable
from typing import Any

from stillflow.api import arrays
from stillflow.api.arguments import TensorLike, counting
from stillflow.core import dims as dims_
from stillflow.core.apply import convert
from stillflow.core.graph import get_default_graph
from stillflow.core.tensor import Tensor
from stillflow.ops.checks import require

_OPS_OF_CHECKS = 22
"""TensorFlow's, on an image whose shape is not all known."""


def checked(value: TensorLike, max_rank: int | None = 4) -> Tensor:
    """An image or a batch of them."""
    image = convert(value, name="image")
    dims = image.spec.dims
    if dims is not None and (not 3 <= len(dims) <= (max_rank or len(dims)) or 0 in dims[-3:]):
        raise ValueError(f"an image is [height, width, channels], or a batch of those, not {dims_.show(dims)}")
    get_default_graph().count_ops(1 + _OPS_OF_CHECKS * (not dims_.is_known(dims)))
    return image


def counted(image: Tensor, known: int, unknown: int) -> Any:
    """`counting`, by whether the shape is known. One image takes three more ops than a batch."""
    return counting((known if dims_.is_known(image.spec.dims) else unknown) + 3 * (image.spec.rank != 4))


def sizes(image: Tensor, *axes: int) -> list[Any]:
    """Numbers where they are known, and otherwise tensors."""
    known = [None if image.spec.dims is None else image.spec.dims[axis] for axis in axes]
    shape = arrays.shape(image) if None in known else ()
    return [shape[axis] if size is None else size for axis, size in zip(axes, known, strict=True)]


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
