"""2.0's forms for making, measuring and rearranging tensors. Most only move `name` to the end."""

from typing import Any

from stillflow.api import arrays, constants, framework, indexing
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export, publish
from stillflow.core import dtypes
from stillflow.core.arrays import constant_array
from stillflow.core.shapes import TensorShape
from stillflow.core.tensor import Tensor

publish(indexing.where_v2, "compat.v2.where")


@export("compat.v2.constant")
def constant(value: Any, dtype: Any = None, shape: Any = None, name: str | None = "Const") -> Tensor:
    """A constant. Given a `shape`, the value has either one element or as many as fill it."""
    if shape is not None:
        given = value.numpy() if hasattr(value, "numpy") else value
        count = constant_array(given, None if dtype is None else dtypes.base(dtype)).size
        if count not in (1, TensorShape(shape).num_elements()):
            raise TypeError(f"{count} elements do not make the shape {TensorShape(shape)}")
    return constants.constant(value, dtype, shape, name)


@export("compat.v2.convert_to_tensor")
def convert_to_tensor(value: TensorLike, dtype: Any = None, dtype_hint: Any = None, name: str | None = None) -> Tensor:
    """A tensor for the value. The hinted dtype is used if the value suits it."""
    return framework.convert_to_tensor(value, dtype, name, dtype_hint)


@export("compat.v2.zeros_like")
def zeros_like(input: TensorLike, dtype: Any = None, name: str | None = None) -> Tensor:
    """Zeros in the shape of a tensor."""
    return constants.zeros_like(input, dtype, name)


@export("compat.v2.ones_like")
def ones_like(input: TensorLike, dtype: Any = None, name: str | None = None) -> Tensor:
    """Ones in the shape of a tensor."""
    return constants.ones_like(input, dtype, name)


@export("compat.v2.shape")
def shape(input: TensorLike, out_type: Any = dtypes.int32, name: str | None = None) -> Tensor:
    """The shape, as a vector."""
    return arrays.shape(input, name, out_type)


@export("compat.v2.size")
def size(input: TensorLike, out_type: Any = dtypes.int32, name: str | None = None) -> Any:
    """The number of elements."""
    return arrays.size(input, name, out_type)


@export("compat.v2.transpose")
def transpose(a: TensorLike, perm: TensorLike = None, conjugate: bool = False, name: str = "transpose") -> Any:
    """Permutes the axes. The default reverses them."""
    return arrays.transpose(a, perm, name, conjugate)


@export("compat.v2.pad")
def pad(
    tensor: TensorLike, paddings: TensorLike, mode: str = "CONSTANT", constant_values: Any = 0, name: str | None = None
) -> Any:
    """Adds elements before and after each axis: a constant, or a mirror image with or without the edge."""
    return arrays.pad(tensor, paddings, mode, name, constant_values)


@export("compat.v2.gather")
def gather(
    params: TensorLike,
    indices: TensorLike,
    validate_indices: bool | None = None,
    axis: TensorLike = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Any:
    """The slices of `params` along `axis` at the indices, which are always validated."""
    return indexing.gather(params, indices, validate_indices, name, axis, batch_dims)


@export("compat.v2.gather_nd")
def gather_nd(params: TensorLike, indices: TensorLike, batch_dims: int = 0, name: str | None = None) -> Any:
    """The elements or slices at the coordinates along the last axis of `indices`, within each batch."""
    return indexing.gather_nd(params, indices, name, batch_dims)


@export("compat.v2.boolean_mask")
def boolean_mask(tensor: TensorLike, mask: TensorLike, axis: int | None = None, name: str = "boolean_mask") -> Tensor:
    """The entries, from `axis` on, where the mask is true."""
    return indexing.boolean_mask(tensor, mask, name, axis)
