"""TFRecord and event files. A record is its length and its bytes, each followed by a checksum."""

import functools
import math
import os
import stat
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import google_crc32c
import numpy as np

from stillflow.core.errors import DataLossError
from stillflow.core.spec import Array
from stillflow.formats.files import CHUNK
from stillflow.formats.os_errors import reporting
from stillflow.runtime.allocator import keep_freed_memory

_LENGTH, _CHECKSUM = struct.Struct("<Q"), struct.Struct("<I")
_HEADER, FRAMING = 12, 16
_MAX_INFLATION = 1032
_FLUSH_MARK = b"\0\0\xff\xff"

WINDOW_BITS = {"": None, "ZLIB": zlib.MAX_WBITS, "GZIP": zlib.MAX_WBITS + 16}
"""By the name of a compression: what tells zlib its format."""


def masked(crc: Any) -> Any:
    """A CRC-32C, rotated and offset so that data which holds checksums still checks well."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def masked_checksum(data: bytes) -> int:
    """The checksum that is stored beside the data."""
    checksum: int = masked(google_crc32c.value(data))
    return checksum


@functools.lru_cache(4096)
def _header(length: int) -> bytes:
    packed = _LENGTH.pack(length)
    return packed + _CHECKSUM.pack(masked_checksum(packed))


def frame(payload: bytes) -> bytes:
    """One record, as it is stored."""
    return b"".join((_header(len(payload)), payload, _CHECKSUM.pack(masked_checksum(payload))))


class Reading(NamedTuple):
    """How a file is compressed, and how many bytes to read and to unpack at once."""

    window_bits: int | None = None
    read_size: int = CHUNK
    unpack_size: int = CHUNK


_PLAIN = Reading()


def batches(path: str, reading: Reading = _PLAIN, offset: int = 0) -> Iterator[list[bytes]]:
    """A file's records, checked, as many at a time as one read holds. Those before a damaged one come first.

    Only an uncompressed file can be read from an offset.
    """
    keep_freed_memory()
    with reporting(path), open(path, "rb", buffering=0) as file:
        if offset:
            file.seek(offset)
        chunks: Iterator[bytes] = iter(functools.partial(file.read, reading.read_size), b"")
        if reading.window_bits is not None:
            chunks = inflated(chunks, reading.window_bits, reading.unpack_size)
        held, wanted, pieces = 0, _HEADER, []
        try:
            for chunk in chunks:
                pieces.append(chunk)
                if (held := held + len(chunk)) < wanted:
                    continue
                data = b"".join(pieces)
                records, used, is_damaged = _split(data)
                if records:
                    yield records
                offset, held, wanted, pieces = offset + used, held - used, _HEADER, [data[used:]]
                if held >= _HEADER:
                    (length,) = _LENGTH.unpack_from(data, used)
                    if is_damaged or not data.startswith(_header(length), used):
                        raise ValueError("corrupted record" + _hint(data if not offset else b"", reading))
                    if offset + (wanted := length + FRAMING) > _capacity(file, reading):
                        raise ValueError(f"truncated record, which claims {length} bytes,")
            if held:
                raise ValueError("truncated record")
        except (ValueError, zlib.error) as error:
            problem = f"unreadable compressed data ({error})" if isinstance(error, zlib.error) else error
            raise DataLossError(None, None, f"{path}: {problem} at offset {offset}") from None


def _split(data: bytes) -> tuple[list[bytes], int, bool]:
    """The sound records that the data starts with, the bytes that they take, and whether a damaged one is next."""
    records: list[bytes] = []
    start, last, length_at, add = _HEADER, len(data) - _CHECKSUM.size, _LENGTH.unpack_from, records.append
    while start <= last and (end := start + length_at(data, start - _HEADER)[0]) <= last:
        add(data[start:end])
        start = end + FRAMING
    lengths = np.fromiter(map(len, records), "<i8", len(records))
    ends = np.cumsum(lengths + FRAMING)
    starts = ends - lengths - FRAMING
    word_at = np.ndarray(last + 1, "<u4", data, strides=(1,))
    sound = word_at[ends - _CHECKSUM.size] == _checksums(records)
    distinct = np.unique(lengths)
    sound &= word_at[starts + _LENGTH.size] == _checksums(distinct.view("V8").tolist())[distinct.searchsorted(lengths)]
    if sound.all():
        return records, start - _HEADER, False
    return records[: sound.argmin()], int(starts[sound.argmin()]), True


def _checksums(parts: list[bytes]) -> Array:
    return masked(np.fromiter(map(google_crc32c.value, parts), np.uint32, len(parts)))


def _capacity(file: BinaryIO, reading: Reading) -> float:
    """The most that a file can hold. Of a pipe nothing is known."""
    status = os.fstat(file.fileno())
    size = status.st_size if stat.S_ISREG(status.st_mode) else math.inf
    return size if reading.window_bits is None else size * _MAX_INFLATION


def _hint(start: bytes, reading: Reading) -> str:
    kind = {b"\x1f\x8b": "GZIP", b"\x78\x9c": "ZLIB"}.get(start[:2])
    return f" (the file may need the compression type {kind})" if kind and reading.window_bits is None else ""


def inflated(chunks: Iterator[bytes], window_bits: int, size: int) -> Iterator[bytes]:
    """Unpacks streams that lie end to end. The last may stop where its writer flushed it."""
    stream, tail = zlib.decompressobj(window_bits), _FLUSH_MARK
    for chunk in chunks:
        tail, piece = (tail + chunk[-4:])[-4:], b""
        while chunk or (len(piece) == size and not stream.eof):
            if stream.eof:
                stream = zlib.decompressobj(window_bits)
            yield (piece := stream.decompress(chunk, size))
            chunk = stream.unused_data if stream.eof else stream.unconsumed_tail
    if not stream.eof and tail != _FLUSH_MARK:
        raise ValueError("truncated compressed data")
