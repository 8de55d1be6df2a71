"""The op that parses CSV records. Where it can, it splits a whole batch at once and converts column by column."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from stillflow.core import dtypes
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.ops.numerals import READABLE, numbers
from stillflow.ops.text import as_bytes, host_op, items_of, shown


def _shape(records: Spec, *defaults: Spec, field_delim: str, select_cols: Sequence[int], **_: Any) -> list[Spec]:
    if not defaults:
        raise ValueError("record_defaults needs an entry for each column")
    for number, default in enumerate(defaults):
        if default.dtype not in READABLE and default.dtype is not dtypes.string:
            raise TypeError(f"column {number} can hold floats, int32, int64 or strings, not {default.dtype.name}")
        if (default.rank or 0) > 1 or (default.size or 0) > 1:
            raise ValueError(f"the default of column {number} must be one value, or empty if the column is required")
    if select_cols and len(select_cols) != len(defaults):
        raise ValueError(f"there are {len(select_cols)} select_cols for {len(defaults)} record_defaults")
    if any(left >= right for left, right in itertools.pairwise([-1, *select_cols])):
        raise ValueError(f"select_cols must increase from 0 or more, but is {list(select_cols)}")
    return [Spec(default.dtype, records.dims) for default in defaults]


def other_delimiter(record: str, delimiter: str, advice: str = "pass it as field_delim") -> str:
    """What to add to a complaint about a record that another common delimiter would split into more fields."""
    likely = max(delimiter, ",", ";", "\t", "|", key=record.count)
    return "" if likely == delimiter else f"; the delimiter seems to be {likely!r}: {advice}"


def _careful_fields(record: bytes, number: int, delimiter: bytes, quotes: bool, most: int | None) -> list[bytes]:
    """The fields of a record that may have quotes or line breaks. What follows the first `most` is not looked at."""
    mark = re.escape(delimiter)
    bare = rb'[^%s\r\n"]*+' % mark if quotes else rb"[^%s\r\n]*+" % mark
    quoted = rb'"((?:[^"]++|"")*+)"' if quotes else rb"((?!))"
    match_field = re.compile(rb"(?:[\r\n]++(?!\Z))?(?:%s|(%s))(%s|\Z)" % (quoted, bare, mark)).match
    fields, start = list[bytes](), 0
    while record and len(fields) != most:
        if not (match := match_field(record, start)):
            problem = "has a stray quote or line break, or lacks its closing quote"
            raise ValueError(f"field {len(fields)} of record {number} {problem}: {shown(record)}")
        inside, plain, ending = match.groups()
        fields.append(plain if inside is None else inside.replace(b'""', b'"'))
        if not ending:
            break
        start = match.end()
    return fields


def _columns(
    records: list[bytes], delimiter: bytes, quotes: bool, selected: Sequence[int], count: int
) -> Sequence[Sequence[bytes]]:
    def is_plain(text: bytes) -> bool:
        return bool(text) and b"\n" not in text and b"\r" not in text and not (quotes and b'"' in text)

    most = selected[-1] + 1 if selected else None
    if all(records) and is_plain(b"".join(records)) and delimiter != b"\n":
        width = records[0].count(delimiter) + 1
        if width >= most if most else width == count:
            # A line break among the fields marks the end of each record, and shows whether all have one width.
            fields = (delimiter + b"\n" + delimiter).join(records).split(delimiter)
            is_even = len(fields) == len(records) * (width + 1) - 1
            if is_even and fields[width :: width + 1].count(b"\n") == len(records) - 1:
                return [fields[column :: width + 1] for column in selected or range(count)]
    rows = []
    for number, record in enumerate(records):
        row = record.split(delimiter) if is_plain(record) else _careful_fields(record, number, delimiter, quotes, most)
        if len(row) < most if most else len(row) != count:
            found = shown(record) + other_delimiter(record.decode("latin-1"), delimiter.decode("latin-1"))
            raise ValueError(f"record {number} has {len(row)} fields where {most or count} are needed: {found}")
        rows.append([row[column] for column in selected] if selected else row)
    return list(zip(*rows, strict=True)) or [()] * count


def _values(fields: Sequence[bytes], default: Array, missing: bytes, column: int, records: list[bytes]) -> Array:
    def place(row: int) -> str:
        return f"field {column} of record {row} ({shown(records[row])})"

    def convert(texts: Sequence[bytes], rows: Sequence[int]) -> Array:
        if default.dtype.hasobject:
            return np.fromiter(texts, object, len(texts))
        return numbers(texts, dtypes.of(default), lambda position: place(rows[position]))

    if all(fields) and not (missing and missing in fields):
        return convert(fields, range(len(fields)))
    present = [field != missing and field != b"" for field in fields]
    if not default.size:
        raise ValueError(f"{place(present.index(False))} is missing, and its column has no default")
    values, rows = default.ravel().repeat(len(fields)), np.flatnonzero(present)
    values[rows] = convert(list(itertools.compress(fields, present)), rows.tolist())
    return values


def _decode(
    xp: ArrayModule,
    records: Array,
    *defaults: Array,
    field_delim: str,
    use_quote_delim: bool,
    na_value: str,
    select_cols: Sequence[int],
) -> list[Array]:
    if len(delimiter := as_bytes(field_delim)) != 1:
        raise ValueError(f"field_delim must be one byte, but is {field_delim!r}")
    lines, missing = items_of(records), as_bytes(na_value)
    columns = _columns(lines, delimiter, use_quote_delim, select_cols, len(defaults))
    return [
        _values(fields, np.asarray(default), missing, column, lines).reshape(records.shape)
        for fields, default, column in zip(columns, defaults, select_cols or range(len(defaults)), strict=True)
    ]


host_op("DecodeCSV", "records: string, *record_defaults: any", _shape, _decode, fresh=True, calls=100)
