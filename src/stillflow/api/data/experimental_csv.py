"""`CsvDataset`, and the whole pipeline that `make_csv_dataset` builds on it."""

import collections
import csv
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stillflow.api.arguments import TensorLike, as_list
from stillflow.api.data.dataset import Dataset, int64
from stillflow.api.data.experimental import experimental, ignore_errors, in_epochs
from stillflow.api.data.readers import file_names, text
from stillflow.api.data.tracing import recipe_tensor
from stillflow.api.tensor_spec import TensorSpec
from stillflow.core import dtypes
from stillflow.core.apply import convert
from stillflow.formats import files
from stillflow.ops.csv import other_delimiter
from stillflow.ops.numerals import numbers
from stillflow.pipelines import csv_files, reading

_lenient = ignore_errors()
"""In `make_csv_dataset`, an argument hides the name."""


@experimental
class CsvDataset(Dataset):
    """A tuple of scalars for each record. A column's default is a value, or a dtype if it is required."""

    _titles: Sequence[str] = ()

    def __init__(
        self,
        filenames: Any,
        record_defaults: Sequence[Any],
        compression_type: Any = None,
        buffer_size: Any = None,
        header: TensorLike = False,
        field_delim: TensorLike = ",",
        use_quote_delim: TensorLike = True,
        na_value: TensorLike = "",
        select_cols: TensorLike = None,
    ) -> None:
        defaults = [convert([], x) if isinstance(x, dtypes.DType | type) else convert(x) for x in record_defaults]
        self.element_spec = tuple(TensorSpec([], default.dtype) for default in defaults)
        arguments = (
            *(file_names(filenames), text(compression_type, "compression_type"), defaults),
            *([int64([] if select_cols is None else select_cols, "select_cols")], convert(header, dtypes.bool_)),
            *(text(field_delim, "field_delim"), convert(use_quote_delim, dtypes.bool_), text(na_value, "na_value")),
        )
        super().__init__(recipe_tensor("CSVDataset", csv_files.csv_records, *arguments, tuple(self._titles)))


def _matching(file_pattern: Any) -> list[str]:
    if not (names := sorted(name for pattern in as_list(file_pattern) for name in files.matching(pattern))):
        raise ValueError(f"No files match {file_pattern}")
    return names


def _rows(path: str, compression: str | None, delimiter: str, quotes: bool) -> Iterator[list[str]]:
    found = csv_files.records(path, reading.window_bits((compression or "").encode()), quotes)
    lines = (record.decode(errors="replace") for records, _ in found for record in records)
    return csv.reader(lines, delimiter=delimiter, quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE)


def _default_for(fields: Sequence[str], missing: str) -> Any:
    """Zero or the empty string, of the narrowest type that holds the fields."""
    if present := [field.encode() for field in fields if field not in ("", missing)]:
        for dtype in dtypes.int32, dtypes.int64, dtypes.float64:
            try:
                values = numbers(present, dtype, str)
            except ValueError:
                continue
            is_narrow = dtype.is_floating and (abs(values[np.isfinite(values)]) < np.finfo(np.float32).max).all()
            return np.zeros(1, np.float32 if is_narrow else dtype.numpy)
    return [""]


def _selection(wanted: Sequence[Any], names: list[str]) -> list[int]:
    if unknown := [column for column in wanted if column not in names and column not in range(len(names))]:
        raise ValueError(f"select_columns has {unknown[0]!r}, which is not among the columns {names}")
    selected = sorted(names.index(column) if column in names else column for column in wanted)
    if len(set(selected)) < len(selected):
        raise ValueError("select_columns has a column twice")
    return selected


@experimental
def make_csv_dataset(
    file_pattern: Any,
    batch_size: int,
    column_names: Sequence[str] | None = None,
    column_defaults: Sequence[Any] | None = None,
    label_name: str | None = None,
    select_columns: Sequence[Any] | None = None,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    header: bool = True,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10000,
    shuffle_seed: Any = None,
    prefetch_buffer_size: Any = -1,
    num_parallel_reads: Any = 1,
    sloppy: bool = False,
    num_rows_for_inference: int | None = 100,
    compression_type: str | None = None,
    ignore_errors: bool = False,
) -> Dataset:
    """Batches of columns by name, and of labels. Names and dtypes that are not given come from the files."""
    paths = _matching(file_pattern)

    def rows(path: str) -> Iterator[list[str]]:
        return _rows(path, compression_type, field_delim, use_quote_delim)

    if column_names is None:
        if not header:
            raise ValueError("without a header, column_names must be given")
        column_names = next(rows(paths[0]), None)
        if odd := [path for path in paths if column_names is None or next(rows(path), None) != column_names]:
            raise ValueError(f"{odd[0]} is empty, or has another header than {paths[0]}")
        if len(column_names or ()) == 1 and (hint := other_delimiter("".join(column_names or ()), field_delim)):
            raise ValueError(f"the header of {paths[0]} has one column{hint}")
    titles = list(column_names or ())
    if len(set(titles)) < len(titles):
        raise ValueError(f"the columns {titles} have a name twice")
    selected = list(range(len(titles))) if select_columns is None else _selection(select_columns, titles)
    names = [titles[column] for column in selected]
    if column_defaults is None:
        every = ((path, *pair) for path in paths for pair in itertools.islice(enumerate(rows(path), 1), header, None))
        sample = list(itertools.islice(every, num_rows_for_inference))
        for path, number, row in sample:
            if len(row) != len(titles):
                found = f"{row}{other_delimiter(field_delim.join(row), field_delim)}"
                raise ValueError(f"{path}, row {number} has {len(row)} fields where {len(titles)} are needed: {found}")
        column_defaults = [_default_for([row[column] for *_, row in sample], na_value) for column in selected]
    if len(column_defaults) != len(names):
        raise ValueError(f"there are {len(column_defaults)} column_defaults for the {len(names)} columns {names}")
    if label_name is not None and label_name not in names:
        raise ValueError(f"the label {label_name!r} is not among the columns {names}")
    titled = type("CsvDataset", (CsvDataset,), {"_titles": titles})

    def read(path: Any) -> Dataset:
        chosen = None if select_columns is None else selected
        options = header, field_delim, use_quote_delim, na_value, chosen
        records = titled(path, column_defaults, compression_type, None, *options)
        return _lenient(records) if ignore_errors else records

    def by_name(*columns: Any) -> Any:
        features = collections.OrderedDict(zip(names, columns, strict=True))
        return features if label_name is None else (features, features.pop(label_name))

    dataset = in_epochs(Dataset.from_tensor_slices(paths), 1, shuffle, len(paths), shuffle_seed)
    dataset = dataset.interleave(read, num_parallel_reads or 1)
    dataset = in_epochs(dataset, num_epochs, shuffle, shuffle_buffer_size, shuffle_seed)
    return dataset.batch(batch_size, drop_remainder=num_epochs is None).map(by_name).prefetch(prefetch_buffer_size)
