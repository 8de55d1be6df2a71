"""The ops between tensors, bytes and whole files."""

import os
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto import tensor_pb2

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.dtypes import DType
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.formats import files, tensors
from stillflow.formats.os_errors import reporting

_MAX_REPEATED = 1 << 27
"""The bytes that a serialized tensor may claim by giving one value for all."""


def _raw_shape(strings: Spec, length: Spec | None = None, *, out_type: DType, **_: Any) -> Spec:
    if out_type not in dtypes.NUMBER | dtypes.BOOLEAN:
        raise TypeError(f"bytes cannot be read as {out_type.name}")
    size = None if length is None else length.scalar("fixed_length")
    if size is not None and (size <= 0 or size % out_type.size):
        raise ValueError(f"fixed_length must be a positive multiple of {out_type.size}, but is {size}")
    return Spec(out_type, None if strings.dims is None else (*strings.dims, size and size // out_type.size))


def _decode_raw(
    xp: ArrayModule, strings: Array, length: int = 0, *, out_type: DType, little_endian: bool = True
) -> Array:
    items = strings.ravel().tolist()
    if length:
        items = [item[:length].ljust(length, b"\0") for item in items]
    size = len(items[0]) if items else length
    if odd := next((index for index, item in enumerate(items) if len(item) != size), 0):
        raise ValueError(f"all strings must have one size, but string {odd} has {len(items[odd])} bytes, not {size}")
    if size % out_type.size:
        raise ValueError(f"{size} bytes are not a whole number of {out_type.name} values")
    stored = np.dtype(np.uint8) if out_type.is_bool else out_type.numpy.newbyteorder("<" if little_endian else ">")
    values = np.frombuffer(b"".join(items), stored).astype(out_type.numpy)
    return values.reshape(*strings.shape, size // out_type.size)


OpDef("DecodeRaw", "bytes: string", _raw_shape, _decode_raw, compiles=False, fresh=True, calls=5)
OpDef("DecodePaddedRaw", "input_bytes: string, fixed_length: static scalar", _raw_shape, _decode_raw, compiles=False)


def parse_tensor(xp: ArrayModule, serialized: Array, *, out_type: DType) -> Array:
    data = serialized.item()
    try:
        array = tensors.read_tensor(tensor_pb2.TensorProto.FromString(data))
    except (DecodeError, NotImplementedError) as error:
        raise ValueError(f"could not parse the tensor: {error}") from None
    if (found := dtypes.of(array)) is not out_type:
        raise ValueError(f"the serialized tensor is {found.name}, where out_type says {out_type.name}")
    if array.nbytes > _MAX_REPEATED + array.itemsize * len(data):
        raise ValueError(f"a serialized tensor of {len(data)} bytes claims the shape {array.shape}")
    return array


def _of_scalars(result: Any, *specs: Spec) -> Any:
    for spec in specs:
        dims_.with_rank(spec.dims, 0, "each input")
    return result


def _write_file(xp: ArrayModule, filename: Array, contents: Array) -> list[Array]:
    with reporting(path := files.local(filename.item())):
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with open(path, "wb") as file:
            file.write(contents.item())
    return []


def _matching_files(xp: ArrayModule, patterns: Array) -> Array:
    return np.array(sorted(os.fsencode(path) for pattern in patterns.flat for path in files.matching(pattern)), object)


OpDef(
    "SerializeTensor",
    "tensor: T",
    lambda tensor: Spec(dtypes.string, ()),
    lambda xp, tensor: tensors.in_full(tensor).SerializeToString(),
)
OpDef("ParseTensor", "serialized: string", lambda x, *, out_type: _of_scalars(Spec(out_type, None), x), parse_tensor)
OpDef(
    "ReadFile",
    "filename: string",
    lambda filename: _of_scalars(Spec(dtypes.string, ()), filename),
    lambda xp, filename: files.read(filename.item()),
    effect=True,
)
OpDef("WriteFile", "filename: string, contents: string", lambda *xs: _of_scalars([], *xs), _write_file, effect=True)
OpDef("MatchingFiles", "pattern: string", lambda pattern: Spec(dtypes.string, (None,)), _matching_files, effect=True)
