"""Arrays and shapes as `TensorProto` and `TensorShapeProto` messages. The readers raise ValueError for bad ones."""

import math
from typing import Any

import numpy as np
from tensorboard.compat.proto import tensor_pb2, tensor_shape_pb2, types_pb2

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.dims import Dims
from stillflow.core.dtypes import DType
from stillflow.core.errors import UnsupportedError
from stillflow.core.spec import Array
from stillflow.formats.varints import varints

_MAX_RANK = 64
_MAX_ELEMENTS = 1 << 40
_MAX_PADDING = 1 << 27
"""The bytes that a short list of values may claim by repeating its last one. A single value costs no memory."""

# Each dtype's repeated field, and the type of what that field holds.
_FIELDS: dict[DType, tuple[str, Any]] = {
    dtypes.float16: ("half_val", np.uint16),
    dtypes.float32: ("float_val", np.float32),
    dtypes.float64: ("double_val", np.float64),
    dtypes.complex64: ("scomplex_val", np.float32),
    dtypes.complex128: ("dcomplex_val", np.float64),
    dtypes.int64: ("int64_val", np.int64),
    dtypes.uint32: ("uint32_val", np.uint32),
    dtypes.uint64: ("uint64_val", np.uint64),
    dtypes.bool_: ("bool_val", np.bool_),
    dtypes.string: ("string_val", object),
    **{d: ("int_val", d.numpy) for d in (dtypes.int8, dtypes.int16, dtypes.int32, dtypes.uint8, dtypes.uint16)},
}
_LISTED = {dtypes.float16, dtypes.uint16, dtypes.bool_, dtypes.string, *dtypes.COMPLEX}
"""TensorFlow writes these value by value, and others as raw bytes."""
_MAX_LISTED = 1 << 10


def read_dtype(number: int) -> DType:
    """The dtype for a `DataType` number. One that TensorFlow has and stillflow lacks raises UnsupportedError."""
    if number == types_pb2.DT_RESOURCE:
        return dtypes.resource
    try:
        return dtypes.as_dtype(number)
    except TypeError:
        if number and number in types_pb2.DataType.values():
            raise UnsupportedError(f"stillflow has no dtype {types_pb2.DataType.Name(number)}") from None
        raise ValueError(f"{number} is not the number of a dtype") from None


def read_shape(message: Any) -> Dims:
    """The dims of a `TensorShapeProto`."""
    if message.unknown_rank:
        return None
    if len(message.dim) > _MAX_RANK:
        raise ValueError(f"a shape claims {len(message.dim)} axes")
    sizes = [dim.size for dim in message.dim]
    if min(sizes, default=0) < -1 or math.prod(size for size in sizes if size > 0) > _MAX_ELEMENTS:
        raise ValueError(f"no tensor can have the shape {sizes}")
    return tuple(None if size < 0 else size for size in sizes)


def write_shape(dims: Dims, into: Any = None) -> Any:
    """A `TensorShapeProto`: a new one, or the empty one that is given."""
    message = tensor_shape_pb2.TensorShapeProto() if into is None else into
    message.SetInParent()
    message.unknown_rank = dims is None
    for size in dims or ():
        message.dim.add(size=-1 if size is None else size)
    return message


def read_tensor(message: Any) -> Array:
    """The array in a `TensorProto`. It may be read-only, and one repeated value is a broadcast view."""
    dtype, dims = read_dtype(message.dtype).base_dtype, read_shape(message.tensor_shape)
    if dtype not in _FIELDS:
        raise UnsupportedError(f"stillflow cannot read a constant of type {dtype.name}")
    if dims is None or None in dims:
        raise ValueError(f"the shape of a stored tensor must be fully known, but is {dims_.show(dims)}")
    shape = tuple(dim or 0 for dim in dims)
    size = math.prod(shape)
    if content := message.tensor_content:
        return (_strings(content, size) if dtype is dtypes.string else _numbers(content, size, dtype)).reshape(shape)
    values = _listed(message, dtype)
    if values.size > max(size, 1):
        raise ValueError(f"a tensor of shape {dims_.show(dims)} holds {values.size} values")
    if values.size == size:
        return values.reshape(shape)
    if values.size <= 1:
        zero = np.array(b"", object) if dtype is dtypes.string else np.zeros((), dtype.numpy)
        return np.broadcast_to(values.reshape(()) if values.size else zero, shape)
    if (size - values.size) * dtype.size > _MAX_PADDING:
        raise ValueError(f"a tensor claims the shape {dims_.show(dims)}, but holds only {values.size} values")
    return np.concatenate([values, np.broadcast_to(values[-1:], size - values.size)]).reshape(shape)


def _listed(message: Any, dtype: DType) -> Array:
    name, held = _FIELDS[dtype]
    field = getattr(message, name)
    if dtype.is_complex and len(field) % 2:
        raise ValueError("a complex tensor holds an odd number of parts")
    values = np.fromiter(field, np.int32 if name in ("int_val", "half_val") else held, len(field))
    return values if dtype is dtypes.string else values.astype(held, copy=False).view(dtype.numpy)


def _numbers(content: bytes, size: int, dtype: DType) -> Array:
    if len(content) != size * dtype.size:
        raise ValueError(f"a tensor of {size} {dtype.name} values holds {len(content)} bytes")
    return np.frombuffer(content, np.uint8) != 0 if dtype.is_bool else np.frombuffer(content, dtype.numpy)


def _strings(content: bytes, size: int) -> Array:
    """All the lengths come first, as varints, and then all the bytes."""
    lengths, start = varints(content, 0, size)
    if start + sum(lengths) != len(content):
        raise ValueError(f"{len(content)} bytes are not the {size} strings that a tensor claims")
    ends = np.cumsum([start, *lengths]).tolist()
    return np.fromiter((content[ends[i] : ends[i + 1]] for i in range(size)), object, size)


def write_tensor(array: Array, into: Any = None, dims: Dims = None) -> Any:
    """A `TensorProto`: a new one, or the empty one that is given. With larger `dims`, the last value repeats."""
    message = tensor_pb2.TensorProto() if into is None else into
    dtype = dtypes.of(array)
    message.dtype = dtype.as_datatype_enum
    dims = array.shape if dims is None else dims
    write_shape(dims, message.tensor_shape)
    if array.size > 1 and not any(stride for stride, size in zip(array.strides, array.shape, strict=True) if size > 1):
        array = array.flat[:1]
    listed = dtype is dtypes.string or array.size <= (_MAX_LISTED if dtype in _LISTED else 1)
    if listed or array.size != dims_.size(dims):
        name, held = _FIELDS[dtype]
        values = np.ravel(array)
        getattr(message, name).extend((values if dtype is dtypes.string else values.view(held)).tolist())
    else:
        message.tensor_content = array.tobytes()
    return message


def in_full(array: Array) -> Any:
    """A `TensorProto` that spells every element out."""
    dtype = dtypes.of(array)
    content = {"string_val": array.ravel().tolist()} if dtype is dtypes.string else {"tensor_content": array.tobytes()}
    message = tensor_pb2.TensorProto(dtype=dtype.as_datatype_enum, **content)
    write_shape(array.shape, message.tensor_shape)
    return message
