"""The V2 format: `PREFIX.index` is a table that says where each tensor lies in the `PREFIX.data-*` files."""

import contextlib
import functools
import io
import math
import os
import shutil
import struct
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import google_crc32c
import numpy as np

from stillflow.core import dtypes, errors
from stillflow.core.dtypes import DType
from stillflow.core.spec import Array
from stillflow.formats import atomic, protos, tensors
from stillflow.formats.checkpoints import files, table
from stillflow.formats.checkpoints.reader import VERSION, Item, Piece, Reader, Stored, check_version, describe, parsing
from stillflow.formats.checkpoints.slices import Slice
from stillflow.formats.os_errors import reporting
from stillflow.formats.records import masked
from stillflow.formats.varints import varint, varints

BundleHeaderProto = protos.message(
    "BundleHeaderProto", num_shards="1: int32", endianness="2: int32", version="3: VersionDef"
)
BundleEntryProto = protos.message(
    "BundleEntryProto",
    dtype="1: DataType",
    shape="2: TensorShapeProto",
    shard_id="3: int32",
    offset="4: int64",
    size="5: int64",
    crc32c="6: fixed32",
    slices="7: repeated TensorSliceProto",
)

_CHUNK_BYTES = 1 << 22
"""So much is still in the processor's cache when its checksum is taken."""
_ALWAYS_SYNCED_BYTES = 16 << 20
"""A save waits for the disk to take a larger file only when another checkpoint is about to make way for it."""


def _chunks(array: Array) -> Iterator[Array]:
    """The bytes of a contiguous array, as views."""
    data = array.reshape(-1).view(np.uint8)
    return (data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES))


def _checksum_of_lengths(lengths: Sequence[int]) -> int:
    checksum: int = google_crc32c.value(b"".join(n.to_bytes(8 if n >> 32 else 4, "little") for n in lengths))
    return checksum


def _index(prefix: str) -> tuple[Any, dict[bytes, Any], dict[str, Stored]]:
    path = files.index_name(prefix)
    with parsing(path), open(path, "rb") as file:
        return _parsed(prefix, file.read())


@functools.lru_cache(maxsize=1)  # Graphs before 1.6 have a restoring op for each variable.
def _parsed(prefix: str, content: bytes) -> tuple[Any, dict[bytes, Any], dict[str, Stored]]:
    """The header, the entries by their keys, and the tensors that they make up."""
    values = dict(table.Table(io.BytesIO(content)).items())
    if b"" not in values:
        raise ValueError("it has no header")
    header = BundleHeaderProto.FromString(values.pop(b""))
    check_version(prefix, header.version)
    if header.endianness:
        raise errors.UnimplementedError(None, None, f"{prefix} was written on a big-endian machine")
    entries = {key: BundleEntryProto.FromString(value) for key, value in values.items()}
    found = {}
    for key, entry in entries.items():
        if not key.startswith(b"\0"):
            found[key.decode()] = stored = describe(entry.dtype, entry.shape)
            parts = [Slice.read(stored.shape, part) for part in entry.slices]
            for part in parts or [Slice.all_of(stored.shape)]:
                # A slice that is everything has no entry of its own.
                held = entries.get(part.key(key), entry if part.shape == stored.shape else None)
                if held is None or not 0 <= held.shard_id < header.num_shards or min(held.offset, held.size) < 0:
                    raise ValueError(f"it does not say where {key.decode()} lies")
                stored.pieces.append(Piece(part, files.data_name(prefix, held.shard_id, header.num_shards), held))
    return header, entries, found


class BundleReader(Reader):
    def __init__(self, prefix: str) -> None:
        super().__init__(prefix, _index(prefix)[2])

    def size(self, name: str) -> int:
        return sum(piece.entry.size for piece in self.stored[name].pieces)

    def _room(self, file: str, dtype: DType) -> int:
        return self._open(file).seek(0, os.SEEK_END) // (1 if dtype is dtypes.string else dtype.size)

    def _seek(self, name: str, piece: Piece) -> Any:
        file, entry, dtype = self._open(piece.file), piece.entry, self.stored[name].dtype
        if entry.offset + entry.size > file.seek(0, os.SEEK_END):
            raise ValueError(f"it ends before {name} does")
        if dtype is not dtypes.string and entry.size != math.prod(piece.part.shape) * dtype.size:
            raise ValueError(f"{name} has {entry.size} bytes, which does not suit its shape")
        file.seek(entry.offset)
        return file

    def _fill(self, name: str, piece: Piece, into: Array) -> None:
        file = self._seek(name, piece)
        checksum = _read_strings(file.read(piece.entry.size), into) if into.dtype.hasobject else 0
        _read_and_check(file, () if into.dtype.hasobject else _chunks(into), checksum, name, piece)

    def _verify(self, name: str, piece: Piece) -> None:
        if self.stored[name].dtype is dtypes.string:
            super()._verify(name, piece)
            return
        size, spare = piece.entry.size, np.empty(min(piece.entry.size, _CHUNK_BYTES), np.uint8)
        chunks = (spare[: size - start] for start in range(0, size, _CHUNK_BYTES))
        _read_and_check(self._seek(name, piece), chunks, 0, name, piece)


def _read_and_check(file: Any, chunks: Any, checksum: int, name: str, piece: Piece) -> None:
    for chunk in chunks:
        checksum = google_crc32c.extend(checksum, chunk[: file.readinto(chunk)])
    if masked(checksum) != piece.entry.crc32c:
        raise ValueError(f"the checksum of {name} is wrong")


def _read_strings(data: bytes, into: Array) -> int:
    """All the lengths come first, then their checksum, then all the bytes. Returns the checksum of the whole."""
    lengths, start = varints(data, 0, into.size)
    if start + 4 + sum(lengths) != len(data):
        raise ValueError("the lengths of some strings do not add up")
    ends = np.cumsum([start + 4, *lengths]).tolist()
    into.reshape(-1)[:] = np.fromiter((data[ends[i] : ends[i + 1]] for i in range(into.size)), object, into.size)
    checksum: int = google_crc32c.extend(_checksum_of_lengths(lengths), data[start:])
    return checksum


def _write_array(file: BinaryIO, array: Array) -> int:
    """Returns the checksum."""
    checksum = 0
    if array.dtype.hasobject:
        lengths = list(map(len, array.flat))
        checksum = _checksum_of_lengths(lengths)
        file.write(b"".join(map(varint, lengths)))
        chunks: Any = [struct.pack("<I", masked(checksum)), *array.flat]
    else:
        chunks = _chunks(np.ascontiguousarray(array))
    for chunk in chunks:
        checksum = google_crc32c.extend(checksum, chunk)
        file.write(chunk)
    return int(masked(checksum))


def _add(entries: dict[bytes, Any], key: bytes, entry: Any) -> None:
    """Only the entries that list slices may share a key, and they become one."""
    if (known := entries.setdefault(key, entry)) is not entry:
        if not (known.slices and entry.slices and (known.dtype, known.shape) == (entry.dtype, entry.shape)):
            raise errors.InvalidArgumentError(None, None, f"two tensors are to be saved under the name {key!r}")
        known.slices.extend(entry.slices)


def write(prefix: str, items: Sequence[Item]) -> None:
    """Saves the items in one data file."""
    with atomic.staged(files.data_name(prefix, 0, 1)) as data:
        is_large = sum(item.array.nbytes for item in items) > _ALWAYS_SYNCED_BYTES
        with data, atomic.syncing(data) if is_large and files.exists(prefix) else contextlib.nullcontext():
            entries = _write_items(data, items)
        _install(prefix, [data.name], entries)


def _write_items(data: BinaryIO, items: Sequence[Item]) -> dict[bytes, Any]:
    entries: dict[bytes, Any] = {}
    for name, array, part in items:
        key, dtype, offset = name.encode(), dtypes.of(array).as_datatype_enum, data.tell()
        if part and part.shape != part.whole:
            shape = tensors.write_shape(part.whole)
            _add(entries, key, BundleEntryProto(dtype=dtype, shape=shape, slices=[part.message()]))
            key = part.key(key)
        entry = BundleEntryProto(dtype=dtype, shape=tensors.write_shape(array.shape), offset=offset)
        entry.crc32c = _write_array(data, array)
        entry.size = data.tell() - offset
        _add(entries, key, entry)
    return entries


def merge(parts: Sequence[str], prefix: str) -> None:
    """Makes one checkpoint of several, whose files it takes away."""
    entries: dict[bytes, Any] = {}
    shards: list[str] = []
    for part in parts:
        header, held, _ = _index(part)
        for key, original in held.items():
            entry = BundleEntryProto.FromString(original.SerializeToString())
            entry.shard_id += 0 if entry.slices else len(shards)
            _add(entries, key, entry)
        shards += files.data_files(part, header.num_shards)
    with reporting(prefix):
        _install(prefix, shards, entries)
        for part in parts:
            os.remove(files.index_name(part))


def _install(prefix: str, shards: list[str], entries: dict[bytes, Any]) -> None:
    """Moves finished data files to their names and writes their index, such that `prefix` restores at every moment.

    The names of data files hold their number, which the index states. If the old checkpoint has as many, the new one
    first appears as if it had one more. Only then, with the old data out of use, does it take the usual names.
    """
    count, index = len(shards), files.index_name(prefix)
    counts = [count + 1, count] if _shards_in_use(prefix) == count else [count]
    for shard in shards:
        if files.exists(prefix) or os.path.getsize(shard) <= _ALWAYS_SYNCED_BYTES:
            atomic.sync(shard)
    with contextlib.ExitStack() as stack:
        # All that needs space comes first, so that a full disk changes nothing.
        stages = []
        for number in counts:
            file = stack.enter_context(atomic.staged(index))
            header = BundleHeaderProto(num_shards=number, version={"producer": VERSION})
            table.write(file, sorted((key, m.SerializeToString()) for key, m in (entries | {b"": header}).items()))
            atomic.seal(file)
            stages.append((number, file, shards if number == count else [_twin(stack, shard) for shard in shards]))
        for number, file, sources in stages:
            for position, source in enumerate(sources):
                os.replace(source, files.data_name(prefix, position, number))
            atomic.sync_folder(os.path.dirname(prefix))
            atomic.publish(file, index)
    files.tidy(prefix, count)


def _shards_in_use(prefix: str) -> int | None:
    try:
        return int(_index(prefix)[0].num_shards)
    except (errors.NotFoundError, errors.DataLossError):
        return None


def _twin(stack: contextlib.ExitStack, path: str) -> str:
    """A second, temporary name for a file's bytes."""
    copy = stack.enter_context(atomic.staged(path))
    try:
        os.link(path, link := atomic.temporary_name(path))
    except OSError:  # FAT and many network drives have no links.
        with open(path, "rb") as source:
            shutil.copyfileobj(source, copy)
        atomic.seal(copy)
    else:
        copy.close()
        os.replace(link, copy.name)
    return copy.name
