"""The op that prints tensors as a graph runs."""

import sys
from typing import Any

import numpy as np

from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule
from stillflow.ops.common import like_first


def _element(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode("latin-1").encode("unicode_escape").decode()
    if value.dtype.kind != "f":
        return str(value if value.dtype.kind == "c" else int(value))
    digits = np.finfo(value.dtype).precision
    short = f"{value:.{digits}g}"
    return short if value.dtype.type(short) == value else f"{value:.{9 if value.itemsize < 8 else 17}g}"


def _rows(x: Array, room: int, nested: bool = False) -> str:
    """The first `room` elements, with brackets around each row."""
    if x.ndim == 1:
        return " ".join(map(_element, x[:room])) + "..." * (nested and room < len(x))
    width = x.size // len(x)
    return "".join(f"[{_rows(x[i], room - i * width, True)}]" for i in range(min(len(x), -(-room // width))))


def _summary(x: Array, limit: int) -> str:
    room: int = x.size if limit < 0 else limit
    return "[" + (_rows(np.atleast_1d(x), room) if x.size else "") + ("..." if room < x.size else "") + "]"


def _print(xp: ArrayModule, x: Array, *data: Array, message: str, first_n: int, summarize: int, _runs: Array) -> Array:
    _runs += 1
    if first_n < 0 or _runs <= first_n:
        print(message + "".join(_summary(item, summarize) for item in data), file=sys.stderr)
    return x


OpDef(
    "Print",
    "input: T, *data: any",
    like_first,
    _print,
    lambda op, grad: [grad] + [None] * (len(op.inputs) - 1),
    effect=True,
    compiles=False,
    keeps_sparse=True,
)
