"""`tf.io`: whole files and raw bytes as tensors."""

from typing import Any

import stillflow.formats.byte_ops  # noqa: F401
from stillflow.api.arguments import TensorLike, either
from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.apply import apply


@export("decode_raw", "io.decode_raw")
def decode_raw(
    input_bytes: TensorLike = None,
    out_type: Any = None,
    little_endian: bool = True,
    name: str | None = None,
    bytes: TensorLike = None,
) -> Any:
    """The numbers that strings of one length hold, along a new last axis."""
    if out_type is None:
        raise ValueError("decode_raw needs an out_type")
    return decode_raw_v2(either("input_bytes", input_bytes, "bytes", bytes), out_type, little_endian, name=name)


@export("compat.v2.io.decode_raw")
def decode_raw_v2(
    input_bytes: TensorLike,
    out_type: Any,
    little_endian: bool = True,
    fixed_length: TensorLike = None,
    name: str | None = None,
) -> Any:
    """The numbers that strings hold, along a new last axis. With `fixed_length` each is first cut or padded."""
    op_type, *length = ["DecodeRaw"] if fixed_length is None else ["DecodePaddedRaw", fixed_length]
    return apply(op_type, input_bytes, *length, out_type=dtypes.base(out_type), little_endian=little_endian, name=name)


@export("serialize_tensor", "io.serialize_tensor")
def serialize_tensor(tensor: TensorLike, name: str | None = None) -> Any:
    """The tensor as the bytes of a `TensorProto`."""
    return apply("SerializeTensor", tensor, name=name)


@export("parse_tensor", "io.parse_tensor")
def parse_tensor(serialized: TensorLike, out_type: Any, name: str | None = None) -> Any:
    """The tensor that the bytes of a `TensorProto` hold."""
    return apply("ParseTensor", serialized, out_type=dtypes.base(out_type), name=name)


@export("read_file", "io.read_file")
def read_file(filename: TensorLike, name: str | None = None) -> Any:
    """A file's bytes, read afresh in each run."""
    return apply("ReadFile", filename, name=name)


@export("write_file", "io.write_file")
def write_file(filename: TensorLike, contents: TensorLike, name: str | None = None) -> Any:
    """An op that writes a file, and makes its folder if need be."""
    return apply("WriteFile", filename, contents, name=name)


@export("matching_files", "io.matching_files")
def matching_files(pattern: TensorLike, name: str | None = None) -> Any:
    """The sorted paths that match any of the patterns."""
    return apply("MatchingFiles", pattern, name=name)
