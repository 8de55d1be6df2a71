"""Numbers as text, and text as numbers."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stillflow.core import dtypes
from stillflow.core.dtypes import DType
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.ops.text import each_gives, host_op, items_of, shaped_like, shown

READABLE = frozenset({dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64})
_HEXADECIMAL = re.compile(rb"\s*[+-]?0[xX][0-9a-fA-F]+\s*")


def _as_string(
    xp: ArrayModule, x: Array, *, precision: int, scientific: bool, shortest: bool, width: int, fill: str
) -> Array:
    kind = x.dtype.kind
    if kind not in "fc" and (scientific or shortest or precision >= 0):
        raise ValueError(f"precision, scientific and shortest are for floating-point numbers, not {x.dtype}")
    if scientific and shortest:
        raise ValueError("choose either scientific or shortest")
    if fill not in ("", " ", "0", "+", "-", "#"):
        raise ValueError(f"fill must be a space or one of 0 + - #, but is {fill!r}")
    if kind == "b":
        return shaped_like(x, map((b"false", b"true").__getitem__, items_of(x)))
    letter = "d" if kind in "iu" else "g" if shortest else "e" if scientific else "f"
    form = f"%{fill}{width if width > 0 else ''}{f'.{precision}' if precision >= 0 else ''}{letter}".encode()
    if kind == "c":
        return shaped_like(x, [b"(%s,%s)" % (form % z.real, form % z.imag) for z in items_of(x)])
    return shaped_like(x, map(form.__mod__, items_of(x)))


def _lenient_float(text: bytes) -> float:
    """TensorFlow also reads hexadecimal integers, and takes blanks for zero."""
    return float(int(text, 16) if _HEXADECIMAL.fullmatch(text) else 0 if text.isspace() else text)


def _read(texts: Sequence[bytes], dtype: DType, read: Callable[[bytes], Any]) -> Array:
    joined = b"".join(texts)
    if b"_" in joined or (read is int and b"+" in joined):
        raise ValueError  # Python reads these, and TensorFlow does not.
    return np.fromiter(map(read, texts), dtype.numpy, len(texts))


def numbers(texts: Sequence[bytes], dtype: DType, place: Callable[[int], str]) -> Array:
    """The vector that the texts spell. `place` says where a wrong one came from, given its position."""
    try:
        return _read(texts, dtype, float if dtype.is_floating else int)
    except (ValueError, OverflowError):
        values = np.empty(len(texts), dtype.numpy)
    for position, text in enumerate(texts):
        try:
            (values[position],) = _read([text], dtype, _lenient_float if dtype.is_floating else int)
        except (ValueError, OverflowError):
            raise ValueError(f"{place(position)} is not a valid {dtype.name}: {shown(text)}") from None
    return values


def _read_shape(strings: Spec, *, out_type: DType) -> Spec:
    if out_type not in READABLE:
        raise TypeError(f"strings can be read as float32, float64, int32 or int64, not {out_type.name}")
    return Spec(out_type, strings.dims)


def _to_number(xp: ArrayModule, strings: Array, *, out_type: DType) -> Array:
    return numbers(items_of(strings), out_type, "string {}".format).reshape(strings.shape)


host_op("AsString", "input: T", each_gives(dtypes.string), _as_string, types=dtypes.NUMBER | dtypes.BOOLEAN)
host_op("StringToNumber", "string_tensor: string", _read_shape, _to_number, fresh=True)
