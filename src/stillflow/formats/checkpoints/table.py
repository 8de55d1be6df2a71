"""LevelDB's sorted table of keys and values, which holds a V2 index and a whole V1 checkpoint.

A damaged table raises ValueError.
"""

import bisect
import os
import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from stillflow.formats.records import masked_checksum
from stillflow.formats.varints import varint, varints

_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER_BYTES = 48
_TRAILER_BYTES = 5
_BLOCK_BYTES = 1 << 18
_RAW, _SNAPPY = 0, 1

MAX_GROWTH = 32
"""Neither Snappy nor the sharing of prefixes among keys shrinks anything by more."""


def write(file: BinaryIO, items: Iterable[tuple[bytes, bytes]]) -> None:
    """Writes a table of items that come in the order of their keys."""
    index, block, size = [], [], 0
    for key, value in items:
        block.append((key, value))
        if (size := size + len(key) + len(value)) >= _BLOCK_BYTES:
            index.append((key, _write_block(file, block)))
            block, size = [], 0
    if block:
        index.append((block[-1][0], _write_block(file, block)))
    handles = _write_block(file, []) + _write_block(file, index)
    file.write(handles.ljust(_FOOTER_BYTES - len(_MAGIC), b"\0") + _MAGIC)


def _write_block(file: BinaryIO, items: list[tuple[bytes, bytes]]) -> bytes:
    """Returns where the block lies. No key shares a prefix, so each is a point at which a search may restart."""
    parts, restarts, size = [], [], 0
    for key, value in items:
        restarts.append(size)
        parts += [b"\0" + varint(len(key)) + varint(len(value)) + key, value]
        size += len(parts[-2]) + len(value)
    restarts = restarts or [0]
    block = b"".join([*parts, struct.pack(f"<{len(restarts) + 1}IB", *restarts, len(restarts), _RAW)])
    handle = varint(file.tell()) + varint(len(block) - 1)
    file.write(block)
    file.write(struct.pack("<I", masked_checksum(block)))
    return handle


class Table:
    """The table in an open file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.size = file, file.seek(0, os.SEEK_END)
        file.seek(max(self.size - _FOOTER_BYTES, 0))
        footer = file.read()
        if len(footer) < _FOOTER_BYTES or not footer.endswith(_MAGIC):
            raise ValueError("it does not end as a checkpoint's table does")
        self._last_keys, self._handles, end = [], [], 0
        for key, handle in self._block(*varints(footer, 0, 4)[0][2:]):
            (offset, size), _ = varints(handle, 0, 2)
            if offset < end:
                raise ValueError("its blocks overlap")
            end = offset + size + _TRAILER_BYTES
            self._last_keys.append(key)
            self._handles.append((offset, size))
        self._last_read: tuple[int, dict[bytes, bytes]] = -1, {}

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        for handle in self._handles:
            yield from self._block(*handle)

    def __getitem__(self, key: bytes) -> bytes:
        number = bisect.bisect_left(self._last_keys, key)
        if number != self._last_read[0]:
            self._last_read = number, dict(self._block(*self._handles[number]) if number < len(self._handles) else ())
        if (value := self._last_read[1].get(key)) is None:
            raise ValueError("an entry is missing")
        if len(value) > _BLOCK_BYTES:
            self._last_read = -1, {}
        return value

    def _block(self, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
        if offset + size + _TRAILER_BYTES > self.size:
            raise ValueError("a block lies past its end")
        self._file.seek(offset)
        block = self._file.read(size + 1)
        if self._file.read(4) != struct.pack("<I", masked_checksum(block)):
            raise ValueError("the checksum of a block is wrong")
        if block[size] == _SNAPPY:
            block = _uncompressed(block[:size])
            size = len(block)
        elif block[size] != _RAW:
            raise ValueError("a block is compressed in an unknown way")
        return _entries(block, size)


def _uncompressed(block: bytes) -> bytes:
    import cramjam

    if varints(block, 0, 1)[0][0] > MAX_GROWTH * len(block):
        raise ValueError("a compressed block claims an impossible size")
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise ValueError(error) from None


def _entries(block: bytes, size: int) -> Iterator[tuple[bytes, bytes]]:
    end = size - 4 - 4 * int.from_bytes(block[size - 4 : size], "little")
    if end < 0:
        raise ValueError("a block is too short for what it claims")
    key, start, budget = b"", 0, MAX_GROWTH * size
    while start < end:
        (shared, rest, length), start = varints(block, start, 3)
        budget -= shared
        if shared > len(key) or start + rest + length > end or budget < 0:
            raise ValueError("an entry is longer than its block")
        key = key[:shared] + block[start : start + rest]
        start += rest + length
        yield key, block[start - length : start]
