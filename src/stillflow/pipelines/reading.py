"""The datasets that come from files. Each file is read a piece at a time."""

import codecs
import functools
import os
import zlib
from collections.abc import Callable, Iterator

import numpy as np

from stillflow.core.errors import DataLossError, OpError
from stillflow.core.spec import Array
from stillflow.formats import files, records
from stillflow.formats.os_errors import reporting
from stillflow.ops.resources import boxed
from stillflow.pipelines import chunks, mapping, sequencing, sources
from stillflow.pipelines.chunks import Chunk, Stream, invalid
from stillflow.pipelines.recipes import Recipe, Run

_READ_SIZE = 1 << 18


def strings(items: list[bytes]) -> Array:
    return np.fromiter(items, object, len(items))


def matching(patterns: list[Array]) -> Recipe:
    names = sorted(os.fsencode(path) for pattern in patterns[0].flat for path in files.matching(pattern))
    if not names:
        raise invalid(f"No files matched pattern: {', '.join(map(os.fsdecode, patterns[0].flat))}")
    return sources.in_memory(chunks.unplaced(strings(names)))


def each_file(names: Recipe, readers: int | None, read: Callable[[str], Stream]) -> Recipe:
    """The elements of the files, of which `readers` take turns. After an error, reading goes on with the next file."""

    def contents(name: bytes, run: Run) -> Stream:
        try:
            yield from read(files.local(name))
        except OpError as error:
            yield error

    def recipes(chunk: Chunk) -> Stream:
        for name in chunk[0].ravel().tolist():
            yield chunks.single([boxed(Recipe(functools.partial(contents, name)))])

    datasets = Recipe(lambda run: sequencing.each_chunk(names.open(run), recipes))
    return mapping.flattened(datasets) if readers is None else mapping.interleaved(datasets, readers, 1)


def window_bits(compression: bytes) -> int | None:
    if (name := compression.decode()) not in records.WINDOW_BITS:
        raise invalid(f"the compression type must be GZIP, ZLIB or empty, not {name!r}")
    return records.WINDOW_BITS[name]


def file_pieces(path: str, bits: int | None) -> Iterator[bytes]:
    """A file's bytes, unpacked if need be."""
    with reporting(path), open(path, "rb", buffering=0) as file:
        pieces = iter(functools.partial(file.read, _READ_SIZE), b"")
        try:
            yield from pieces if bits is None else records.inflated(pieces, bits, _READ_SIZE)
        except (ValueError, zlib.error) as error:
            raise DataLossError(None, None, f"{path}: unreadable compressed data ({error})") from None


def whole_lines(path: str, bits: int | None) -> Iterator[bytes]:
    """A text file in pieces that each end with a line. An editor's byte order mark is no part of the first.

    In a file without line feeds, carriage returns end the lines.
    """
    held, mark = list[bytes](), codecs.BOM_UTF8
    for piece in file_pieces(path, bits):
        if mark and not held and piece.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise invalid(f"{path} is in UTF-16; save it as UTF-8")
        text, end, rest = piece.rpartition(b"\n")
        if end:
            yield b"".join([*held, text, end]).removeprefix(mark)
            held, mark = [], b""
        held.append(rest)
    if last := b"".join(held).removeprefix(mark):
        yield last.replace(b"\r", b"\n") if mark else last


def split_lines(text: bytes) -> list[bytes]:
    return text.replace(b"\r", b"").removesuffix(b"\n").split(b"\n")


def text_lines(names: Recipe, readers: int | None, compression: bytes) -> Recipe:
    bits = window_bits(compression)

    def read(path: str) -> Stream:
        count = 0
        for text in whole_lines(path, bits):
            lines = split_lines(text)
            yield [strings(lines), chunks.places(path, np.arange(count + 1, (count := count + len(lines)) + 1))]

    return each_file(names, readers, read)


def tf_records(names: Recipe, readers: int | None, compression: bytes) -> Recipe:
    how = records.Reading(window_bits(compression))
    return each_file(names, readers, lambda path: (chunks.unplaced(strings(x)) for x in records.batches(path, how)))


def fixed_length_records(
    names: Recipe, readers: int | None, compression: bytes, size: int, header: int, footer: int
) -> Recipe:
    sequencing.require_positive(record_bytes=size)
    if min(header, footer) < 0:
        raise invalid(f"header_bytes and footer_bytes cannot be negative, but are {header} and {footer}")
    bits = window_bits(compression)

    def read(path: str) -> Stream:
        with reporting(path):
            if bits is None and (body := os.path.getsize(path) - header - footer) % size:
                raise invalid(f"{path}: the {body} bytes between header and footer are no whole records of {size}")
        held, skipped = bytearray(), header
        for piece in file_pieces(path, bits):
            held += piece[skipped:]
            skipped = max(0, skipped - len(piece))
            if (end := (len(held) - footer) // size * size) > 0:
                yield chunks.unplaced(np.frombuffer(held[:end], f"V{size}").astype(object))
                del held[:end]
        if len(held) > footer:
            raise DataLossError(None, None, f"{path}: the last record has {len(held) - footer} of its {size} bytes")

    return each_file(names, readers, read)
