"""Graphs as `GraphDef` messages."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from tensorboard.compat.proto import graph_pb2

from stillflow.core import dtypes
from stillflow.core.dims import Dims
from stillflow.core.dtypes import DType
from stillflow.core.spec import Array
from stillflow.core.tensor import Operation

_PRODUCER = 134
"""The GraphDef version of TensorFlow 1.15."""

_VALUE_FIELDS = {
    dtypes.float32: "float_val",
    dtypes.float64: "double_val",
    dtypes.int32: "int_val",
    dtypes.int64: "int64_val",
}


_STORABLE = (np.ndarray, np.integer, DType, int, float, str, tuple, list, type(None))
"""Other attributes are objects of this process, such as functions and the blocks of a loop."""


def graph_def(ops: Iterable[Operation], add_shapes: bool) -> Any:
    message = graph_pb2.GraphDef(versions={"producer": _PRODUCER})
    for op in ops:
        inputs = [tensor.name if tensor.value_index else tensor.op.name for tensor in op.inputs]
        inputs += [f"^{earlier.name}" for earlier in op.control_inputs]
        node = message.node.add(name=op.name, op=op.type, input=inputs, device=op.device)
        for name, value in op.all_attrs().items():
            if isinstance(value, _STORABLE):
                _set_attr(node.attr[name], name, value)
        if add_shapes and op.outputs:
            for tensor in op.outputs:
                _set_shape(node.attr["_output_shapes"].list.shape.add(), tensor.spec.dims)
    return message


def _set_attr(attr: Any, name: str, value: Any) -> None:
    match value:
        case _ if name == "shape":
            _set_shape(attr.shape, value)
        case np.ndarray():
            _set_tensor(attr.tensor, value)
        case DType():
            attr.type = value.as_datatype_enum
        case bool():
            attr.b = value
        case int() | np.integer():
            attr.i = value
        case float():
            attr.f = value
        case str():
            attr.s = value.encode()
        case None:
            pass
        case _ if any(isinstance(item, DType) for item in value):
            attr.list.type.extend(item.as_datatype_enum for item in value)
        case _ if not all(isinstance(item, int | np.integer) for item in value):
            attr.list.s.extend(str(item).encode() for item in value)
        case _:
            attr.list.i.extend(value)


def _set_shape(shape: Any, dims: Dims) -> None:
    shape.SetInParent()
    shape.unknown_rank = dims is None
    for size in dims or ():
        shape.dim.add(size=-1 if size is None else size)


def _set_tensor(tensor: Any, array: Array) -> None:
    dtype = dtypes.of(array)
    tensor.dtype = dtype.as_datatype_enum
    _set_shape(tensor.tensor_shape, array.shape)
    if dtype is dtypes.string:
        tensor.string_val.extend(array.flat)
    elif array.size and not any(array.strides) and dtype in _VALUE_FIELDS:
        getattr(tensor, _VALUE_FIELDS[dtype]).append(array.item(0))  # One value stands for all.
    else:
        tensor.tensor_content = array.tobytes()
