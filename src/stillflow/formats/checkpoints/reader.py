"""What the two formats share: named tensors, each stored whole or in slices."""

import contextlib
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np
from google.protobuf.message import DecodeError

from stillflow.core import dtypes, errors
from stillflow.core.dtypes import DType
from stillflow.core.spec import Array
from stillflow.formats import tensors
from stillflow.formats.checkpoints.slices import Slice
from stillflow.formats.os_errors import reporting
from stillflow.runtime import words

VERSION = 1
"""The version that both formats state in their headers."""


class Item(NamedTuple):
    """An array to be saved, as a whole tensor or as a slice of one."""

    name: str
    array: Array
    part: Slice | None = None


class Piece(NamedTuple):
    """A stored slice, and whatever its format needs to find it."""

    part: Slice
    file: str
    entry: Any = None


class Stored(NamedTuple):
    """What a checkpoint says of a tensor."""

    type_number: int
    shape: tuple[int, ...]
    pieces: list[Piece]

    @property
    def dtype(self) -> DType:
        if (dtype := tensors.read_dtype(self.type_number)) not in dtypes.ANY:
            raise errors.UnsupportedError(f"stillflow cannot read a stored tensor of type {dtype.name}")
        return dtype


@contextlib.contextmanager
def parsing(path: str) -> Iterator[None]:
    """Blames the file for whatever the block finds wrong."""
    try:
        with reporting(path):
            yield
    except (ValueError, DecodeError) as error:
        raise errors.DataLossError(None, None, f"{path} is truncated or corrupt: {error}") from None


def describe(type_number: int, shape: Any) -> Stored:
    """A tensor without pieces so far, from the fields of a message."""
    with contextlib.suppress(errors.UnsupportedError):  # The other tensors can still be read.
        tensors.read_dtype(type_number)
    if (dims := tensors.read_shape(shape)) is None or None in dims:
        raise ValueError("the shape of a tensor is not fully known")
    return Stored(type_number, tuple(size or 0 for size in dims), [])


def check_version(path: str, version: Any) -> None:
    if version.min_consumer > VERSION or VERSION in version.bad_consumers:
        raise errors.InvalidArgumentError(None, None, f"{path} is in a later version of the checkpoint format")


def blank(shape: tuple[int, ...], dtype: DType) -> Array:
    """An array to be filled. A large one is aligned, so that XLA can take it without a copy."""
    size = math.prod(shape) * dtype.size
    if dtype is dtypes.string or size <= words.SMALL_BYTES:
        return np.empty(shape, dtype.numpy)
    return words.buffer(-(-size // 4)).view(np.uint8)[:size].view(dtype.numpy).reshape(shape)


class Reader:
    """A checkpoint. Reading happens in a `with` block, which keeps its files open."""

    def __init__(self, path: str, stored: dict[str, Stored]) -> None:
        self.path, self.stored = path, stored
        self._files: dict[str, BinaryIO] = {}
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._lock.acquire()
        return self

    def __exit__(self, *exception: object) -> None:
        while self._files:
            self._files.popitem()[1].close()
        self._lock.release()

    def _open(self, path: str) -> BinaryIO:
        if path not in self._files:
            self._files[path] = open(path, "rb")  # noqa: SIM115
        return self._files[path]

    def _fill(self, name: str, piece: Piece, into: Array) -> None:
        """Reads a piece into a contiguous array of its shape."""
        raise NotImplementedError

    def _room(self, file: str, dtype: DType) -> int:
        """At most how many elements the file could hold."""
        raise NotImplementedError

    def size(self, name: str) -> int:
        """The bytes of a tensor's data."""
        raise NotImplementedError

    def _verify(self, name: str, piece: Piece) -> None:
        self._fill(name, piece, blank(piece.part.shape, self.stored[name].dtype))

    def verify(self, name: str, part: Slice | None = None) -> None:
        """Raises what `read` would raise, without keeping the data."""
        for piece, _, _ in self._cover(name, part)[1]:
            with parsing(piece.file):
                self._verify(name, piece)

    def read(self, name: str, part: Slice | None = None) -> Array:
        """A tensor, or a slice of it, in a new array."""
        stored = self.stored.get(name)
        if stored and not part and len(stored.pieces) == 1 and (piece := stored.pieces[0]).part.shape == stored.shape:
            with parsing(piece.file):  # Most tensors are stored whole.
                self._check_room(name, [piece])
                self._fill(name, piece, array := blank(stored.shape, stored.dtype))
            return array
        shape, cover = self._cover(name, part)
        dtype = self.stored[name].dtype
        array = blank(shape, dtype)
        for piece, source, target in cover:
            view = array[*target, ...]
            fits = view.shape == piece.part.shape and view.flags.c_contiguous
            filled = view if fits else blank(piece.part.shape, dtype)
            with parsing(piece.file):
                self._fill(name, piece, filled)
            if not fits:
                view[...] = filled[source]
        return array

    def _check_room(self, name: str, pieces: Sequence[Piece]) -> None:
        """Before anything is allocated for them: pieces of one file cannot hold more than it does."""
        stored = self.stored[name]
        if sum(math.prod(piece.part.shape) for piece in pieces) > self._room(pieces[0].file, stored.dtype):
            raise ValueError(f"it is too short for {name}, of shape {list(stored.shape)}")

    def _cover(self, name: str, part: Slice | None) -> tuple[tuple[int, ...], list[tuple[Piece, Any, Any]]]:
        """The wanted shape, and each piece with the index of what it adds and of where that goes."""
        if (stored := self.stored.get(name)) is None:
            raise errors.NotFoundError(None, None, f"Key {name} not found in checkpoint {self.path}")
        part = part or Slice.all_of(stored.shape)
        if part.whole != stored.shape:
            reason = f"{name} has the shape {list(stored.shape)} in {self.path}, and not {list(part.whole)}"
            raise errors.InvalidArgumentError(None, None, reason)
        cover, covered = [], 0
        for piece in stored.pieces:
            bounds = list(zip(piece.part.starts, piece.part.shape, part.starts, part.shape, strict=True))
            box = [(max(a, b), min(a + m, b + n)) for a, m, b, n in bounds]
            if all(low < high for low, high in box):
                cover.append((piece, _index(box, piece.part), _index(box, part)))
                covered += math.prod(high - low for low, high in box)
        for file in {piece.file for piece, _, _ in cover}:
            with parsing(file):
                self._check_room(name, [piece for piece, _, _ in cover if piece.file == file])
        with parsing(self.path):
            if _overlap([piece.part for piece, _, _ in cover]):
                raise ValueError(f"the slices of {name} overlap")
        if covered != math.prod(part.shape):
            raise errors.InvalidArgumentError(None, None, f"{self.path} holds only some of the slices of {name}")
        return part.shape, cover


def _index(box: list[tuple[int, int]], within: Slice) -> tuple[slice, ...]:
    return tuple(slice(low - start, high - start) for (low, high), start in zip(box, within.starts, strict=True))


def _overlap(parts: Sequence[Slice]) -> bool:
    if len(parts) < 2:
        return False
    starts = np.array([part.starts for part in parts])
    ends = starts + np.array([part.shape for part in parts])
    return any(((starts[:i] < ends[i]) & (starts[i] < ends[:i])).all(1).any() for i in range(1, len(parts)))
