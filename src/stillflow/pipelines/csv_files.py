"""Reading CSV files, whose records may span lines."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stillflow.core.evaluate import compute
from stillflow.core.registry import OPS
from stillflow.core.spec import Array, Spec
from stillflow.pipelines import chunks, reading, sources
from stillflow.pipelines.chunks import Stream, invalid
from stillflow.pipelines.recipes import Recipe


def records(path: str, bits: int | None, quotes: bool) -> Iterator[tuple[list[bytes], Array]]:
    """Some records at a time, with the number of the line on which each begins."""
    count, unfinished = 0, list[bytes]()
    for text in reading.whole_lines(path, bits):
        if not unfinished and not (quotes and b'"' in text):
            lines = text.splitlines()
            yield lines, np.arange(count + 1, (count := count + len(lines)) + 1)
            continue
        found, starts = [], []
        for line in text.splitlines(keepends=True):
            count += 1
            is_open = bool(unfinished) != bool(line.count(b'"') % 2)
            unfinished.append(line)
            if not is_open:
                found.append(b"".join(unfinished).rstrip(b"\r\n"))
                starts.append(count + 1 - len(unfinished))
                unfinished = []
        yield found, np.array(starts, np.int64)
    if unfinished:
        yield [b"".join(unfinished)], np.array([count + 1 - len(unfinished)])


def csv_records(
    names: Recipe,
    compression: bytes,
    defaults: list[Array],
    selected: list[Array],
    header: bool,
    delimiter: bytes,
    quotes: bool,
    missing: bytes,
    titles: Sequence[str],
) -> Recipe:
    bits, defaults = reading.window_bits(compression), list(map(sources.kept, defaults))
    attrs: dict[str, Any] = {"field_delim": delimiter, "use_quote_delim": quotes, "na_value": missing}
    attrs["select_cols"] = tuple(selected[0].tolist())
    try:
        OPS["DecodeCSV"].shape(*map(Spec.of, [np.array(b"", object), *defaults]), **attrs)
    except (TypeError, ValueError) as error:
        raise invalid(str(error)) from None

    def parsed(lines: list[bytes], places: Array) -> Stream:
        """Halving finds the bad records, and keeps those around them in good chunks."""
        try:
            columns = compute(OPS["DecodeCSV"], [reading.strings(lines), *defaults], attrs)
        except ValueError as error:
            if half := len(lines) // 2:
                yield from parsed(lines[:half], places[:half])
                yield from parsed(lines[half:], places[half:])
            else:
                yield invalid(chunks.at_line(str(error), int(places[0]), titles))
        else:
            yield [*columns, places]

    def read(path: str) -> Stream:
        skipped = int(header)
        for lines, numbers in records(path, bits, quotes):
            if len(defaults) == 1 and quotes:  # An empty line is then an empty field.
                lines = [line or b'""' for line in lines]
            if len(lines) > skipped:
                yield from parsed(lines[skipped:], chunks.places(path, numbers[skipped:]))
            skipped = 0 if lines else skipped
        if skipped:
            raise invalid(f"{path} is empty, and so has no header")

    return reading.each_file(names, None, read)
