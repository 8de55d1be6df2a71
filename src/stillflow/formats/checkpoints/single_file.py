"""The V1 format: one table that holds a list of slices and then their values, or a pattern for several such files."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tensorboard.compat.proto import tensor_pb2

from stillflow.core import dtypes, errors
from stillflow.core.dtypes import DType
from stillflow.core.spec import Array
from stillflow.formats import atomic, protos, tensors
from stillflow.formats.checkpoints import files, table
from stillflow.formats.checkpoints.reader import VERSION, Item, Piece, Reader, check_version, describe, parsing
from stillflow.formats.checkpoints.slices import Slice

SavedSliceMeta = protos.message(
    "SavedSliceMeta",
    name="1: string",
    shape="2: TensorShapeProto",
    type="3: DataType",
    slice="4: repeated TensorSliceProto",
)
SavedTensorSliceMeta = protos.message(
    "SavedTensorSliceMeta", tensor="1: repeated SavedSliceMeta", versions="2: VersionDef"
)
SavedSlice = protos.message("SavedSlice", name="1: string", slice="2: TensorSliceProto", data="3: bytes")
SavedTensorSlices = protos.message("SavedTensorSlices", meta="1: SavedTensorSliceMeta", data="2: SavedSlice")
# A TensorProto's lists of floats as the bytes that they are, which is a hundred times quicker than number by number.
PackedFloats = protos.message("PackedFloats", float32="5: bytes", float64="6: bytes")

_PACKED = dtypes.float32, dtypes.float64
_MAX_BYTES = (1 << 31) - (1 << 16)
"""A message cannot reach 2 GiB."""


class SingleFileReader(Reader):
    def __init__(self, pattern: str, paths: Sequence[str]) -> None:
        super().__init__(pattern, {})
        self._tables: dict[str, table.Table] = {}
        with self:
            for path in paths:
                with parsing(path):
                    self._list(path)

    def __exit__(self, *exception: object) -> None:
        self._tables.clear()
        super().__exit__(*exception)

    def _table(self, path: str) -> table.Table:
        if path not in self._tables:
            self._tables[path] = table.Table(self._open(path))
        return self._tables[path]

    def _list(self, path: str) -> None:
        listing = SavedTensorSlices.FromString(self._table(path)[b""])
        if not listing.HasField("meta"):
            raise ValueError("it does not list its tensors")
        check_version(path, listing.meta.versions)
        for tensor in listing.meta.tensor:
            described = describe(tensor.type, tensor.shape)
            stored = self.stored.setdefault(tensor.name, described)
            if stored[:2] != described[:2]:
                raise ValueError(f"the slices of {tensor.name} differ in its type or shape")
            stored.pieces.extend(Piece(Slice.read(stored.shape, part), path) for part in tensor.slice)

    def size(self, name: str) -> int:
        stored = self.stored[name]
        if stored.type_number == dtypes.string.as_datatype_enum:
            return sum(len(text) for piece in stored.pieces for text in self.read(name, piece.part).flat)
        return sum(math.prod(piece.part.shape) for piece in stored.pieces) * stored.dtype.size

    def _room(self, file: str, dtype: DType) -> int:
        return self._table(file).size * table.MAX_GROWTH

    def _fill(self, name: str, piece: Piece, into: Array) -> None:
        dtype = self.stored[name].dtype
        data = SavedTensorSlices.FromString(self._table(piece.file)[piece.part.key(name.encode())]).data.data
        if dtype in _PACKED:
            data = getattr(PackedFloats.FromString(data), dtype.name)
            values = np.frombuffer(data, dtype.numpy)
        else:
            message = tensor_pb2.TensorProto.FromString(data)
            count = sum(len(value) for field, value in message.ListFields() if field.name.endswith("_val"))
            message.dtype = dtype.as_datatype_enum
            message.ClearField("tensor_shape")
            tensors.write_shape((count // 2 if dtype.is_complex else count,), message.tensor_shape)
            values = tensors.read_tensor(message)
        if values.size != into.size:
            raise ValueError(f"{name} has {values.size} values, where its shape needs {into.size}")
        into[...] = values.reshape(into.shape)


def write(path: str, items: Sequence[Item]) -> None:
    """Saves the items in one file."""
    listed: dict[str, Any] = {}
    keyed: dict[bytes, tuple[str, Array, Slice]] = {}
    for name, array, given in items:
        part, dtype = given or Slice.all_of(array.shape), dtypes.of(array)
        most = sum(map(len, array.flat)) if dtype is dtypes.string else 0
        if most + array.size * (dtype.size if dtype.is_floating or dtype.is_complex else 10) > _MAX_BYTES:
            raise errors.InvalidArgumentError(None, None, f"{name} is too large for the V1 format; save it as V2")
        tensor = SavedSliceMeta(name=name, shape=tensors.write_shape(part.whole), type=dtype.as_datatype_enum)
        known = listed.setdefault(name, tensor)
        if (key := part.key(name.encode())) in keyed or (known.shape, known.type) != (tensor.shape, tensor.type):
            raise errors.InvalidArgumentError(None, None, f"two tensors are to be saved under the name {name!r}")
        known.slice.append(part.message())
        keyed[key] = name, array, part

    def entries() -> Iterator[tuple[bytes, bytes]]:
        meta = SavedTensorSliceMeta(tensor=listed.values(), versions={"producer": VERSION})
        yield b"", SavedTensorSlices(meta=meta).SerializeToString()
        for key in sorted(keyed):
            name, array, part = keyed[key]
            saved = {"name": name, "slice": part.message(), "data": _values(array)}
            yield key, SavedTensorSlices(data=saved).SerializeToString()

    with atomic.replacing(path) as file:
        table.write(file, entries())
    files.tidy(path, 0)


def _values(array: Array) -> bytes:
    """A TensorProto that lists every value."""
    if (dtype := dtypes.of(array)) in _PACKED:
        return bytes(PackedFloats(**{dtype.name: array.tobytes()}).SerializeToString())
    message = tensors.write_tensor(np.array(array, order="C"), dims=(None,))
    message.ClearField("tensor_shape")
    return bytes(message.SerializeToString())
