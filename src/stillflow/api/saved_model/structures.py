"""The arguments and results of saved functions, as `StructuredValue` messages."""

import collections
from collections.abc import Mapping
from typing import Any

from tensorboard.compat.proto.struct_pb2 import StructuredValue

from stillflow.api.tensor_spec import TensorSpec
from stillflow.core import dtypes
from stillflow.core.errors import UnsupportedError
from stillflow.core.shapes import TensorShape
from stillflow.core.tensor import Tensor
from stillflow.formats.tensors import read_shape, write_shape

_SCALARS = {bool: "bool_value", int: "int64_value", float: "float64_value", str: "string_value"}


def encode(value: Any) -> Any:
    """A tensor is written as its spec."""
    match value:
        case None:
            return StructuredValue(none_value={})
        case bool() | int() | float() | str() if type(value) in _SCALARS:
            return StructuredValue(**{_SCALARS[type(value)]: value})
        case TensorSpec() | Tensor():
            name = value.name if isinstance(value, TensorSpec) else None
            spec = {"name": name, "shape": write_shape(value.shape._dims), "dtype": int(value.dtype.base_dtype)}
            return StructuredValue(tensor_spec_value=spec)
        case dtypes.DType():
            return StructuredValue(tensor_dtype_value=int(value))
        case TensorShape():
            return StructuredValue(tensor_shape_value=write_shape(value._dims))
        case tuple() if hasattr(value, "_asdict"):
            pairs = [{"key": key, "value": encode(item)} for key, item in value._asdict().items()]
            return StructuredValue(named_tuple_value={"name": type(value).__name__, "values": pairs})
        case tuple() | list():
            kind = "tuple_value" if isinstance(value, tuple) else "list_value"
            return StructuredValue(**{kind: {"values": list(map(encode, value))}})
        case Mapping():
            return StructuredValue(dict_value={"fields": {key: encode(item) for key, item in value.items()}})
    raise TypeError(f"a saved function cannot take or return {value!r}")


def decode(message: Any) -> Any:
    value = getattr(message, kind := message.WhichOneof("kind"))
    match kind:
        case "none_value":
            return None
        case "tensor_spec_value":
            return TensorSpec(read_shape(value.shape), dtypes.base(value.dtype), value.name or None)
        case "tensor_dtype_value":
            return dtypes.base(value)
        case "tensor_shape_value":
            return TensorShape(read_shape(value))
        case "named_tuple_value":
            made: Any = collections.namedtuple(value.name, [pair.key for pair in value.values])  # type: ignore[misc]
            return made(*(decode(pair.value) for pair in value.values))
        case "tuple_value" | "list_value":
            return (tuple if kind == "tuple_value" else list)(map(decode, value.values))
        case "dict_value":
            return {key: decode(item) for key, item in sorted(value.fields.items())}
    if kind not in _SCALARS.values():
        raise UnsupportedError(f"stillflow cannot load a function that takes or returns a {kind}")
    return value
