"""Arrays to and from `TensorProto` messages."""

from typing import Any

import numpy as np
from tensorboard.compat.proto import tensor_pb2

from stillflow.api.namespace import export
from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.arrays import constant_array
from stillflow.core.shapes import as_dims
from stillflow.core.spec import Array
from stillflow.formats import tensors

_INTERNAL = "python.framework.tensor_util"


@export("make_tensor_proto", "contrib.util.make_tensor_proto", f"{_INTERNAL}.make_tensor_proto")
def make_tensor_proto(
    values: Any, dtype: Any = None, shape: Any = None, verify_shape: bool = False, allow_broadcast: bool = False
) -> Any:
    """A message that holds the values. If `shape` has room for more of them, the last one repeats."""
    if verify_shape and allow_broadcast:
        raise ValueError("give verify_shape or allow_broadcast, not both")
    if isinstance(values, tensor_pb2.TensorProto):
        return values
    array = constant_array(values, None if dtype is None else dtypes.base(dtype))
    dims = array.shape if shape is None else as_dims(shape)
    if (size := dims_.size(dims)) is None:
        raise TypeError(f"the shape {dims_.show(dims)} must be fully known")
    if (verify_shape and dims != array.shape) or (allow_broadcast and array.size not in (1, size)):
        raise TypeError(f"expected a value of shape {dims}, but got one of shape {array.shape}")
    if array.size > size:
        raise ValueError(f"{array.size} elements do not fit the shape {dims}")
    return tensors.write_tensor(array, dims=dims)


@export("make_ndarray", "contrib.util.make_ndarray", f"{_INTERNAL}.MakeNdarray")
def make_ndarray(tensor: Any) -> Array:
    """The values of a message, as a new array."""
    return np.array(tensors.read_tensor(tensor), order="C")
