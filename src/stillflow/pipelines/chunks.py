"""Chunks of elements.

A chunk is a list of columns, whose rows are its elements: one column for each tensor, and a last one of places, which
say where in a text file each element came from. An error takes its turn among the chunks, since reading may go on.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from stillflow.core.errors import InvalidArgumentError, OpError
from stillflow.core.spec import Array

Chunk: TypeAlias = list[Array]
Stream: TypeAlias = Iterator[Chunk | OpError]

_BYTES, MOST_ROWS = 1 << 20, 4096
_NOWHERE = np.zeros(1, np.int64)
_LINE_BITS = 36
_files: dict[str, int] = {}


class Uneven(np.ndarray[Any, Any]):
    """A column whose elements differ in shape: a vector of arrays."""


def invalid(message: str) -> InvalidArgumentError:
    return InvalidArgumentError(None, None, message)


def uneven(arrays: Sequence[Array]) -> Array:
    return np.fromiter(arrays, object, len(arrays)).view(Uneven)


def cut(arrays: Sequence[Array], bounds: Array) -> list[Array]:
    """For each array, the column whose elements are its stretches from one bound to the next."""
    spans = list(itertools.starmap(slice, itertools.pairwise(bounds.tolist())))
    return [uneven(list(map(array.__getitem__, spans))) for array in arrays]


def rows(column: Array) -> list[Array]:
    """Its elements, each an array."""
    if type(column) is Uneven:
        return list(column.tolist())
    return list(column) if column.ndim > 1 else [column[row, ...] for row in range(len(column))]


def column_of(arrays: Sequence[Array]) -> Array:
    """The column with these elements, which is one array if they have one shape."""
    shape = arrays[0].shape
    if any(array.shape != shape for array in arrays):
        return uneven(arrays)
    return np.concatenate([array[None] for array in arrays])


def element(chunk: Chunk, row: int) -> list[Array]:
    """The tensors of one element."""
    return [column[row] if type(column) is Uneven else column[row, ...] for column in chunk[:-1]]


def single(arrays: Sequence[Array], place: Array = _NOWHERE) -> Chunk:
    return [*[array[None] for array in arrays], place]


def unplaced(*columns: Array) -> Chunk:
    return [*columns, np.zeros(len(columns[0]), np.int64)]


def part(chunk: Chunk, start: int | None, stop: int | None = None, step: int | None = None) -> Chunk:
    return [column[start:stop:step] for column in chunk]


def picked(chunk: Chunk, indices: Array) -> Chunk:
    return [column.take(indices, axis=0) for column in chunk]


def joined(chunks: Sequence[Chunk]) -> Chunk:
    return chunks[0] if len(chunks) == 1 else list(map(_joined, zip(*chunks, strict=True)))


def _joined(columns: Sequence[Array]) -> Array:
    shape = columns[0].shape[1:]
    if all(type(column) is not Uneven and column.shape[1:] == shape for column in columns):
        return np.concatenate(columns)
    return uneven([row for column in columns for row in rows(column)])


def rows_at_once(columns: Sequence[Array]) -> int:
    """How many rows like these keep a chunk within a core's cache."""
    widths = (column[0].nbytes if type(column) is Uneven else column[:1].nbytes for column in columns)
    return min(MOST_ROWS, _BYTES // (1 + sum(widths)) or 1)


def pieces(chunk: Chunk) -> Stream:
    """A chunk of any size, as chunks of a good one."""
    if count := len(chunk[-1]):
        step = rows_at_once(chunk)
        yield from (part(chunk, start, start + step) for start in range(0, count, step))


def places(path: str, lines: Array) -> Array:
    """Numbers that stand for these lines of a file."""
    return lines + (_files.setdefault(path, len(_files)) << _LINE_BITS)


def at_line(message: str, place: int, titles: Sequence[str] = ()) -> str:
    """A complaint with its place. What the CSV parser says of a record's field then names a column, from 1."""

    def column(match: re.Match[str]) -> str:
        field = int(match[1])
        return f"column {field + 1}" + (f" {titles[field]!r}" if field < len(titles) else "")

    number, line = divmod(place, 1 << _LINE_BITS)
    message = re.sub(r"^record \d+", "the record", re.sub(r"^field (\d+) of record \d+", column, message))
    return f"{list(_files)[number]}, line {line}: {message}"


class Reader:
    """Takes a stream's elements in other portions than its chunks. Errors are raised in their turn."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self._chunk, self._start, self._stop = stream, list[Array](), 0, 0

    @property
    def held(self) -> int:
        """How many elements are at hand without reading on."""
        return self._stop - self._start

    def ready(self) -> int:
        """How many elements are at hand, after reading on if there were none. Zero means the end."""
        if self._start == self._stop:
            if (item := next(self._stream, None)) is None:
                return 0
            if isinstance(item, OpError):
                raise item
            self._chunk, self._start, self._stop = item, 0, len(item[-1])
        return self._stop - self._start

    def take(self, count: int) -> Chunk:
        """So many of those at hand."""
        self._start += count
        return part(self._chunk, self._start - count, self._start)

    def next(self) -> list[Array] | None:
        """The tensors of the next element, or None at the end."""
        if self._start == self._stop and not self.ready():
            return None
        self._start += 1
        return element(self._chunk, self._start - 1)
