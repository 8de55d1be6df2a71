"""Making sparse tensors, and making them dense."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from stillflow.api import arrays, constants, indexing, math
from stillflow.api.arguments import TensorLike, counting
from stillflow.api.namespace import export, publish
from stillflow.core import dims as dims_
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply, convert, first_dtype, index_tensor
from stillflow.core.graph import op_scope
from stillflow.core.operand import Symbolic
from stillflow.core.shapes import as_dims
from stillflow.core.sparse_tensor import SparseTensor, SparseTensorValue
from stillflow.core.tensor import Tensor
from stillflow.ops.shaping import zero

_T = TypeVar("_T")

publish(SparseTensor, "SparseTensor", "sparse.SparseTensor")
publish(SparseTensorValue, "SparseTensorValue")


def export_sparse(name: str) -> Callable[[_T], _T]:
    """Declares both `tf.sparse_<name>` and `tf.sparse.<name>`."""
    return export(f"sparse_{name}", f"sparse.{name}")


def as_sparse(value: Any) -> SparseTensor:
    return value if isinstance(value, SparseTensor) else SparseTensor.from_value(value)


@export("convert_to_tensor_or_sparse_tensor")
def convert_to_tensor_or_sparse_tensor(value: Any, dtype: Any = None, name: str | None = None) -> Any:
    """`convert_to_tensor`, except that what is sparse stays so."""
    if not isinstance(value, SparseTensor | SparseTensorValue):
        return convert(value, dtype, name)
    x = as_sparse(value)
    if dtype is not None and dtypes.base(dtype) is not x.dtype.base_dtype:
        raise RuntimeError(f"the sparse tensor is {x.dtype.name} where {dtypes.base(dtype).name} is needed")
    return x


@export_sparse("placeholder")
def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> SparseTensor:
    """A sparse tensor that each run must feed, as a `SparseTensorValue` or as (indices, values, dense shape)."""
    shape_name, values_name, indices_name = (name and f"{name}/{part}" for part in ("shape", "values", "indices"))
    if not isinstance(shape, Symbolic):
        dims = as_dims(shape if shape is None else [None if size == -1 else size for size in shape])
        if dims_.is_known(dims):
            shape = constants.constant(dims, dtypes.int64, name=shape_name)
        else:
            shape = constants.placeholder(dtypes.int64, [None if dims is None else len(dims)], shape_name)
    values = constants.placeholder(dtype, [None], values_name)
    return SparseTensor(constants.placeholder(dtypes.int64, [None, shape.spec.size], indices_name), values, shape)


@export("sparse.from_dense")
def from_dense(tensor: TensorLike, name: str | None = None) -> SparseTensor:
    """The elements that are not zero."""
    with op_scope(name, "dense_to_sparse", tensor):
        x = convert(tensor)
        indices = indexing.where(math.not_equal(x, constants.zeros_like(x)))
        return SparseTensor(indices, indexing.gather_nd(x, indices), arrays.shape(x, out_type=dtypes.int64))


@export("sparse.eye")
def eye(
    num_rows: TensorLike, num_columns: TensorLike = None, dtype: Any = dtypes.float32, name: str | None = None
) -> SparseTensor:
    """A matrix with ones on its diagonal."""
    with op_scope(name, "eye", num_rows, num_columns):
        shape = [math.cast(size, dtypes.int64) for size in (num_rows, num_rows if num_columns is None else num_columns)]
        diagonal = constants.range_(math.minimum(*shape))
        return SparseTensor(arrays.stack([diagonal, diagonal], 1), constants.ones_like(diagonal, dtype), shape)


def densify(indices: Tensor, shape: Tensor, values: Any, default: Any, ordered: bool, name: str | None = None) -> Any:
    """A tensor of `default`, with the values put at the coordinates."""
    indices = apply("_CheckedIndices", indices, shape, ordered=ordered)
    return apply("TensorScatterUpdate", constants.fill(shape, default), indices, values, name=name)


@export("sparse_to_dense")
def sparse_to_dense(
    sparse_indices: TensorLike,
    output_shape: TensorLike,
    sparse_values: TensorLike,
    default_value: TensorLike = 0,
    validate_indices: bool = True,
    name: str | None = None,
) -> Any:
    """A dense tensor with values, or one value, at some coordinates. Validated ones must be sorted and distinct."""
    with op_scope(name, "SparseToDense", sparse_indices, output_shape, sparse_values, default_value) as scope:
        index_type = first_dtype([sparse_indices, output_shape])
        if index_type is None or isinstance(sparse_indices, Symbolic):
            indices = index_tensor(sparse_indices, "sparse_indices")
        else:
            indices = convert(sparse_indices, index_type, "sparse_indices")
        shape = convert(output_shape, None if isinstance(output_shape, Symbolic) else indices.dtype, "output_shape")
        values = convert(sparse_values, first_dtype([sparse_values, default_value]), "sparse_values")
        if isinstance(default_value, int) and default_value == 0:
            default_value = zero(values.spec.dtype.numpy)
        default = convert(default_value, values.dtype, "default_value")
        with counting(1):
            if indices.spec.rank != 2:  # A scalar or a vector addresses a vector.
                sizes = arrays.concat([arrays.shape(indices), [1, 1]], 0)
                indices = arrays.reshape(indices, sizes[:2])
            if values.spec.rank != 1:
                values = arrays.broadcast_to(values, arrays.shape(indices)[:1])
            if releases.DENSIFYING_STOPS_GRADIENTS:
                values, default = arrays.stop_gradient(values), arrays.stop_gradient(default)
            return densify(indices, shape, values, default, bool(validate_indices), scope)


@export("sparse_tensor_to_dense", "sparse.to_dense")
def to_dense(
    sp_input: Any, default_value: TensorLike = None, validate_indices: bool = True, name: str | None = None
) -> Any:
    """The dense tensor, with `default_value` where there is no entry."""
    x = as_sparse(sp_input)
    default = 0 if default_value is None else default_value
    return sparse_to_dense(x.indices, x.dense_shape, x.values, default, validate_indices, name)


def with_last_axes(ids: list[SparseTensor], sizes: Any, values: Any) -> SparseTensor:
    """The values, with their last coordinate replaced by their id in each of `ids`."""
    columns = [arrays.expand_dims(math.cast(x.values, dtypes.int64), 1) for x in ids]
    shape = arrays.concat([ids[0].dense_shape[:-1], [math.cast(size, dtypes.int64) for size in sizes]], 0)
    return SparseTensor(arrays.concat([ids[0].indices[:, :-1], *columns], 1), values, shape)


@export_sparse("to_indicator")
def to_indicator(sp_input: Any, vocab_size: TensorLike, name: str | None = None) -> Any:
    """For each row of ids, a boolean vector that says which ids it has."""
    x = as_sparse(sp_input)
    with op_scope(name, "SparseToIndicator", x) as scope:
        marks = with_last_axes([x], [vocab_size], constants.ones_like(x.values, dtypes.bool_))
        return densify(marks.indices, marks.dense_shape, marks.values, np.False_, False, scope)
