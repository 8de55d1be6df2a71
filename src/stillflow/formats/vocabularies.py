"""The op that fills a lookup table from a text file with an entry on each line."""

import codecs
import os
from typing import Any

import numpy as np

from stillflow.core import dtypes
from stillflow.core.dtypes import DType
from stillflow.core.spec import Array, ArrayModule
from stillflow.formats import files
from stillflow.ops.numerals import READABLE, numbers
from stillflow.ops.tables import StaticTable, table_in
from stillflow.ops.text import as_bytes, host_op, shown

WHOLE_LINE, LINE_NUMBER = -2, -1


def vocabulary_lines(path: str, wanted: int) -> list[bytes]:
    """The first lines, or all of them for -1."""
    data = files.read(path)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ValueError(f"the vocabulary {path} is in UTF-16; save it as UTF-8")
    data = data.removeprefix(codecs.BOM_UTF8).replace(b"\r", b"" if b"\n" in data else b"\n")
    lines = data.removesuffix(b"\n").split(b"\n", wanted)[: wanted if wanted >= 0 else None] if data else []
    if not lines or len(lines) < wanted:
        raise ValueError(f"the vocabulary {path} has {len(lines)} lines, where {max(wanted, 1)} are needed")
    if not all(lines):
        raise ValueError(f"line {lines.index(b'') + 1} of the vocabulary {path} is empty")
    return lines


def _fill(
    xp: ArrayModule, handle: Array, filename: Array, *, key_index: int, value_index: int, **attrs: Any
) -> list[Array]:
    if not isinstance(table := table_in(handle), StaticTable):
        raise ValueError("only a static table can be filled from a file")
    if table.is_filled:
        return []
    if len(delimiter := as_bytes(attrs["delimiter"])) != 1:
        raise ValueError(f"the delimiter must be one byte, but is {delimiter!r}")
    lines = vocabulary_lines(path := os.fsdecode(filename.item()), attrs["vocab_size"])

    def place(number: int) -> str:
        return f"line {number + 1} of {path}"

    def column(index: int, dtype: DType) -> Array:
        if index == LINE_NUMBER:
            return np.arange(len(lines), dtype=np.int64)
        if dtype is not dtypes.string and dtype not in READABLE:
            raise ValueError(f"{dtype.name} cannot be read from a vocabulary")
        texts = lines
        if index != WHOLE_LINE:
            if (short := next((n for n, line in enumerate(lines) if line.count(delimiter) < index), None)) is not None:
                raise ValueError(f"{place(short)} has no column {index}: {shown(lines[short])}")
            texts = [line.split(delimiter)[index] for line in lines]
        return np.fromiter(texts, object) if dtype is dtypes.string else numbers(texts, dtype, place)

    table.load(column(key_index, table.key_dtype), column(value_index, table.value_dtype), place)
    return []


def _shape(*_: Any, key_index: int, value_index: int, **__: Any) -> list[Any]:
    if min(key_index, value_index) < WHOLE_LINE:
        raise ValueError(f"{min(key_index, value_index)} is neither a column nor a TextFileIndex")
    return []


host_op("InitializeTableFromTextFileV2", "table_handle: resource, filename: string", _shape, _fill, effect=True)
