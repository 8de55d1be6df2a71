"""Parts of a partitioned variable: as ops spell them, as messages hold them, and as keys of a table."""

import re
from typing import Any, NamedTuple

from stillflow.formats import protos

Extent = protos.message("Extent", start="1: int64", length="2: int64 in has_length")
TensorSliceProto = protos.message("TensorSliceProto", extent="1: repeated Extent")

_WHOLE_AXIS = 0, -1
_SPELLING = re.compile(r"((?:\d+ )+)((?:-|\d+,\d+)(?::(?:-|\d+,\d+))*)")


class Slice(NamedTuple):
    """A box within a tensor. Making one that does not fit raises ValueError."""

    whole: tuple[int, ...]
    extents: tuple[tuple[int, int], ...]
    """The start and length on each axis. A length of -1 stands for all, and makes another key than the size does."""

    @classmethod
    def all_of(cls, shape: tuple[int, ...]) -> "Slice":
        return cls(shape, (_WHOLE_AXIS,) * len(shape))

    @classmethod
    def parse(cls, text: str) -> "Slice | None":
        """Reads such as `10 4 0,5:-`, the first five rows of a 10 by 4 matrix. No text is no slice."""
        if not text:
            return None
        if not (match := _SPELLING.fullmatch(text)):
            raise ValueError(f"{text!r} is not a shape and a slice, such as '10 4 0,5:-'")
        pairs = (axis.replace("-", "0,-1").split(",") for axis in match[2].split(":"))
        return cls(tuple(map(int, match[1].split())), tuple((int(a), int(b)) for a, b in pairs))._checked()

    @classmethod
    def read(cls, whole: tuple[int, ...], message: Any) -> "Slice":
        extents = ((axis.start, axis.length) if axis.HasField("length") else _WHOLE_AXIS for axis in message.extent)
        return cls(whole, tuple(extents))._checked()

    def _checked(self) -> "Slice":
        if len(self.extents) != len(self.whole) or not all(
            (start, length) == _WHOLE_AXIS or 0 <= start <= start + length <= size
            for (start, length), size in zip(self.extents, self.whole, strict=True)
        ):
            raise ValueError(f"the slice {list(self.extents)} does not fit the shape {list(self.whole)}")
        return self

    @property
    def starts(self) -> tuple[int, ...]:
        return tuple(start for start, _ in self.extents)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(size if length < 0 else length for (_, length), size in zip(self.extents, self.whole, strict=True))

    def message(self) -> Any:
        return TensorSliceProto(extent=[{"start": a, "length": b} if b >= 0 else {} for a, b in self.extents])

    def key(self, name: bytes) -> bytes:
        """The name and the extents, in an encoding that keeps their order."""
        escaped = re.sub(b"[\0\xff]", lambda byte: byte[0] + bytes([255 - byte[0][0]]), name)
        rank = bytes([1, len(self.extents)] if self.extents else [0])
        return b"".join([b"\0", escaped, b"\0\1", rank, *(_ordered(n) for extent in self.extents for n in extent)])


def _ordered(number: int) -> bytes:
    """As many one bits as there are bytes, and then the number."""
    if number < 0:
        return b"\x7f"
    length = number.bit_length() // 7 + 1
    return (((1 << length) - 1) << 7 * length | number).to_bytes(length)
