"""Splitting, joining and cutting strings."""

import base64
import itertools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.ops.text import as_bytes, each_gives, host_op, items_of, shaped_like, shown, sparse_rows

_CONTINUATIONS = bytes(range(0x80, 0xC0))
_CHARACTER = re.compile(rb"(?s).[\x80-\xbf]*")
_BASE64 = re.compile(rb"(?:[\w-]{4})*(?:[\w-]{2}(?:==)?|[\w-]{3}=?)?")

# Splitting


def _split_shape(strings: Spec, separator: Spec, **_: Any) -> list[Spec]:
    dims_.with_rank(strings.dims, 1, "the strings to split")
    dims_.with_rank(separator.dims, 0, "the separator")
    return [Spec(dtypes.int64, (None, 2)), Spec(dtypes.string, (None,)), Spec(dtypes.int64, (2,))]


def _tokens(rows: Sequence[Sequence[bytes]]) -> list[Array]:
    counts = np.fromiter(map(len, rows), np.int64, len(rows))
    return sparse_rows(np.fromiter(itertools.chain.from_iterable(rows), object, counts.sum()), counts)


def _split_at_any(xp: ArrayModule, strings: Array, delimiters: Array, *, skip_empty: bool) -> list[Array]:
    texts = items_of(strings)
    if not (marks := delimiters.item()):
        return _tokens(list(map(re.compile(b"(?s).").findall, texts)))
    if len(marks) > 1:
        table = bytes.maketrans(marks, marks[:1] * len(marks))
        texts, marks = [text.translate(table) for text in texts], marks[:1]
    rows: list[list[bytes]] = [text.split(marks) if text else [] for text in texts]
    return _tokens([row if all(row) else list(filter(None, row)) for row in rows] if skip_empty else rows)


def _split(xp: ArrayModule, strings: Array, separator: Array, *, maxsplit: int) -> list[Array]:
    mark = separator.item() or None
    rows = [text.split(mark, maxsplit) if maxsplit else [text] for text in items_of(strings)]
    if not mark and maxsplit > 0:  # Unlike Python, TensorFlow keeps a remainder that is empty.
        rows = [row + [b""] * (len(row) == maxsplit) for row in rows]
    return _tokens(rows)


host_op("StringSplit", "input: string, delimiter: string", _split_shape, _split_at_any, fresh=True)
host_op("StringSplitV2", "input: string, sep: string", _split_shape, _split, fresh=True)

# Joining


def _joined_shape(*inputs: Spec, **_: Any) -> Spec:
    """Scalars go with any shape."""
    dims = None
    for spec in (shaped := [spec for spec in inputs if spec.dims != ()]):
        dims = dims_.merge(dims, spec.dims) if spec.dims is not None else dims
    return Spec(dtypes.string, dims if shaped else ())


def _join(xp: ArrayModule, *inputs: Array, separator: str | bytes = "", **_: Any) -> Array:
    model = max(inputs, key=np.ndim)
    columns = [items_of(x) if x.ndim else [x.item()] * model.size for x in inputs]
    return shaped_like(model, map(as_bytes(separator).join, zip(*columns, strict=True)))


def _axes(axes: Any, rank: int) -> list[int]:
    listed = np.ravel(axes).tolist()
    if not all(-rank <= axis < rank for axis in listed) or len({axis % rank for axis in listed}) < len(listed):
        raise ValueError(f"{listed} are not distinct axes of a tensor of rank {rank}")
    return [axis % rank for axis in listed]


def _reduced(dims: Sequence[Any], axes: list[int], keep_dims: bool) -> tuple[Any, ...]:
    return tuple(1 if axis in axes else size for axis, size in enumerate(dims) if keep_dims or axis not in axes)


def _reduced_shape(strings: Spec, axes: Spec, *, keep_dims: bool, **_: Any) -> Spec:
    if strings.dims is None or axes.value is None:
        return Spec(dtypes.string, (None,) * len(strings.dims) if keep_dims and strings.dims is not None else None)
    return Spec(dtypes.string, _reduced(strings.dims, _axes(axes.value, len(strings.dims)), keep_dims))


def _reduce_join(xp: ArrayModule, strings: Array, listed: Any, *, keep_dims: bool, separator: str) -> Array:
    """The axis that is listed first varies fastest."""
    axes = _axes(listed, strings.ndim)
    shape = _reduced(strings.shape, axes, keep_dims)
    rows = np.moveaxis(strings, axes[::-1], range(-len(axes), 0))
    rows = rows.reshape(math.prod(shape), math.prod(strings.shape[axis] for axis in axes))
    return np.fromiter(map(as_bytes(separator).join, rows.tolist()), object).reshape(shape)


OpDef("StringJoin", "*inputs: string", _joined_shape, _join)
OpDef("ReduceJoin", "inputs: string, reduction_indices: static index", _reduced_shape, _reduce_join)

# Element by element


def _in_characters(unit: str) -> bool:
    if unit not in ("BYTE", "UTF8_CHAR"):
        raise ValueError(f"unit must be 'BYTE' or 'UTF8_CHAR', not {unit!r}")
    return unit != "BYTE"


def _length_shape(strings: Spec, *, unit: str) -> Spec:
    _in_characters(unit)
    return Spec(dtypes.int32, strings.dims)


def _length(xp: ArrayModule, strings: Array, *, unit: str) -> Array:
    texts = items_of(strings)
    texts = [text.translate(None, _CONTINUATIONS) for text in texts] if _in_characters(unit) else texts
    return shaped_like(strings, map(len, texts), np.int32)


def _substr_shape(strings: Spec, starts: Spec, lengths: Spec, *, unit: str) -> Spec:
    _in_characters(unit)
    return Spec(dtypes.string, dims_.broadcast(strings.dims, dims_.merge(starts.dims, lengths.dims)))


def _substr(xp: ArrayModule, *inputs: Array, unit: str) -> Array:
    arrays, in_characters = np.broadcast_arrays(*inputs), _in_characters(unit)

    def cut(text: bytes, start: int, length: int) -> bytes:
        units: Any = _CHARACTER.findall(text) if in_characters else text
        if abs(start) > len(units):
            raise ValueError(f"position {start} is outside the string {shown(text)}")
        piece = units[start:] if length < 0 else units[start:][:length]
        return b"".join(piece) if in_characters else bytes(piece)

    return shaped_like(arrays[0], map(cut, *map(items_of, arrays)))


def _mapping(name: str, function: Callable[..., Iterable[bytes]]) -> None:
    def kernel(xp: ArrayModule, strings: Array, **attrs: Any) -> Array:
        return shaped_like(strings, function(items_of(strings), **attrs))

    host_op(name, "input: string", each_gives(dtypes.string), kernel, fresh=True)


def _recased(method: str) -> Callable[..., Iterable[bytes]]:
    def recase(texts: list[bytes], encoding: str) -> Iterable[bytes]:
        if encoding not in ("", "utf-8"):
            raise ValueError(f"the encoding must be 'utf-8', or '' for ASCII, and not {encoding!r}")
        if not encoding:
            return map(getattr(bytes, method), texts)
        return [getattr(text.decode(errors="replace"), method)().encode() for text in texts]

    return recase


def _from_base64(text: bytes) -> bytes:
    if not _BASE64.fullmatch(text):
        raise ValueError(f"{shown(text)} is not base64 in the web-safe alphabet, which has - and _ for + and /")
    return base64.urlsafe_b64decode(text + b"==")


OpDef("StringLength", "input: string", _length_shape, _length, fresh=True)
host_op("Substr", "input: string, pos: T, len: T", _substr_shape, _substr, types=dtypes.INDEX, fresh=True)
_mapping("StringStrip", lambda texts: map(bytes.strip, texts))
_mapping("StringLower", _recased("lower"))
_mapping("StringUpper", _recased("upper"))
_mapping("EncodeBase64", lambda texts, pad: [base64.urlsafe_b64encode(x).rstrip(b"" if pad else b"=") for x in texts])
_mapping("DecodeBase64", lambda texts: map(_from_base64, texts))
