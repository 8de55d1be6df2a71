"""Arithmetic on shapes that are tensors: coordinates, broadcasting and paddings."""

from typing import Any

from stillflow.api import arrays, assertions, constants, indexing, math, reductions
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export
from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert, index_tensor
from stillflow.core.graph import op_scope
from stillflow.core.shapes import TensorShape
from stillflow.ops import operators
from stillflow.ops.common import join


@export("unravel_index")
def unravel_index(indices: TensorLike, dims: TensorLike, name: str | None = None) -> Any:
    """The coordinates of flat indices, with a row for each axis."""
    with op_scope(name, "UnravelIndex", indices, dims) as scope:
        flat = convert(indices, name="indices")
        sizes = arrays.reshape(convert(dims, flat.dtype), join([-1], constants.ones_like(arrays.shape(flat))))
        flat = assertions.required(flat, flat < reductions.reduce_prod(sizes), "an index is beyond the shape", flat)
        return operators.modulo(flat // apply("Cumprod", sizes, 0, exclusive=True, reverse=True), sizes, scope)


@export("broadcast_static_shape")
def broadcast_static_shape(shape_x: Any, shape_y: Any) -> TensorShape:
    """The static shape to which two broadcast."""
    return TensorShape(dims_.broadcast(TensorShape(shape_x)._dims, TensorShape(shape_y)._dims))


@export("broadcast_dynamic_shape")
def broadcast_dynamic_shape(shape_x: TensorLike, shape_y: TensorLike) -> Any:
    """The shape to which two broadcast, as a vector."""
    x, y = index_tensor(shape_x), index_tensor(shape_y)
    rank = math.maximum(arrays.size(x), arrays.size(y))
    x, y = (join(constants.ones([rank - arrays.size(sizes)], sizes.dtype), sizes) for sizes in (x, y))
    result = indexing.where_v2(math.equal(x, 1), y, x)
    fits = math.equal(y, result) | math.equal(y, 1)
    return assertions.required(result, fits, "the shapes do not broadcast", x, y)


@export("required_space_to_batch_paddings")
def required_space_to_batch_paddings(
    input_shape: TensorLike, block_shape: TensorLike, base_paddings: TensorLike = None, name: str | None = None
) -> tuple[Any, Any]:
    """The paddings that make each size a multiple of its block, and the crops that undo what they add."""
    with op_scope(name, "required_space_to_batch_paddings", input_shape, block_shape):
        sizes = convert(input_shape, dtypes.int32)
        base = convert(0 if base_paddings is None else base_paddings, dtypes.int32) + sizes[:, None] * [0, 0]
        crops = (-(sizes + reductions.reduce_sum(base, 1)) % block_shape)[:, None] * [0, 1]
        return base + crops, crops
