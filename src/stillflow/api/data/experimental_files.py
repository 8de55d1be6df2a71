"""Whole pipelines from files of CSV records or of examples, and writing a dataset to a file."""

import collections
import csv
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stillflow.api import io_parse_example, python_io
from stillflow.api.arguments import TensorLike, as_list
from stillflow.api.data import iterators
from stillflow.api.data.dataset import Dataset, derived, int64
from stillflow.api.data.experimental import Transformation, experimental, ignore_errors, shuffle_and_repeat
from stillflow.api.data.readers import TFRecordDataset, file_names, text
from stillflow.api.data.tracing import recipe_tensor
from stillflow.api.namespace import export
from stillflow.api.tensor_spec import TensorSpec
from stillflow.core import dtypes
from stillflow.core.apply import convert
from stillflow.core.graph import get_default_graph
from stillflow.formats import files
from stillflow.ops.csv import other_delimiter
from stillflow.ops.numerals import numbers
from stillflow.pipelines import chunks, csv_files, reading
from stillflow.pipelines.chunks import Reader, Stream
from stillflow.pipelines.recipes import Recipe, Run

_lenient = ignore_errors()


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


def _epochs(dataset: Dataset, count: int | None, shuffle: bool, buffer_size: int, seed: Any) -> Dataset:
    if count == 1:
        return dataset.shuffle(buffer_size, seed) if shuffle else dataset
    return dataset.apply(shuffle_and_repeat(buffer_size, count, seed)) if shuffle else dataset.repeat(count)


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

    dataset = _epochs(Dataset.from_tensor_slices(paths), 1, shuffle, len(paths), shuffle_seed)
    dataset = dataset.interleave(read, num_parallel_reads or 1)
    dataset = _epochs(dataset, num_epochs, shuffle, shuffle_buffer_size, shuffle_seed)
    return dataset.batch(batch_size, drop_remainder=num_epochs is None).map(by_name).prefetch(prefetch_buffer_size)


@experimental
def parse_example_dataset(features: Any, num_parallel_calls: Any = 1) -> Transformation:
    """`parse_example`, for each batch of serialized examples."""
    return lambda dataset: dataset.map(lambda serialized: io_parse_example.parse_example(serialized, features))


@experimental
def make_batched_features_dataset(
    file_pattern: Any,
    batch_size: int,
    features: Any,
    reader: Any = TFRecordDataset,
    label_key: str | None = None,
    reader_args: Sequence[Any] | None = None,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10000,
    shuffle_seed: Any = None,
    prefetch_buffer_size: Any = -1,
    reader_num_threads: Any = 1,
    parser_num_threads: Any = 2,
    sloppy_ordering: bool = False,
    drop_final_batch: bool = False,
) -> Dataset:
    """Batches of parsed examples, and of their labels."""
    if label_key is not None and label_key not in features:
        raise ValueError(f"the label {label_key!r} is not among the features {sorted(features)}")
    dataset = Dataset.list_files(file_pattern, shuffle, shuffle_seed)
    dataset = dataset.interleave(lambda path: reader(path, *reader_args or ()), reader_num_threads or 1)
    if dataset.output_types == (dtypes.string, dtypes.string):
        dataset = dataset.map(lambda key, value: value)
    dataset = _epochs(dataset, num_epochs, shuffle, shuffle_buffer_size, shuffle_seed)
    dataset = parse_example_dataset(features)(dataset.batch(batch_size, drop_final_batch or num_epochs is None))
    if label_key is not None:
        dataset = dataset.map(lambda parsed: (parsed, parsed.pop(label_key)))
    return dataset.prefetch(prefetch_buffer_size)


@export("contrib.data.read_batch_features")
def read_batch_features(
    file_pattern: Any,
    batch_size: int,
    features: Any,
    reader: Any = TFRecordDataset,
    reader_args: Sequence[Any] | None = None,
    randomize_input: bool = True,
    num_epochs: int | None = None,
    capacity: int = 10000,
) -> Any:
    """The next batch of `make_batched_features_dataset`."""
    options = reader, None, reader_args, num_epochs, randomize_input, capacity
    return (
        make_batched_features_dataset(file_pattern, batch_size, features, *options).make_one_shot_iterator().get_next()
    )


def _written(source: Recipe, path: bytes, compression: bytes) -> Recipe:
    """One element, once all those of the source are in the file."""

    def stream(run: Run) -> Stream:
        reader = Reader(source.open(run))
        with python_io.TFRecordWriter(os.fsdecode(path), compression.decode()) as writer:
            while count := reader.ready():
                for record in reader.take(count)[0]:
                    writer.write(record)
        yield chunks.single([np.array(True)])

    return Recipe(stream)


@experimental
class TFRecordWriter:
    """Writes a dataset of strings as a TFRecord file."""

    def __init__(self, filename: TensorLike, compression_type: Any = None) -> None:
        self._arguments = text(filename, "filename"), text(compression_type, "compression_type")

    def write(self, dataset: Dataset) -> Any:
        """The op that does so."""
        if not isinstance(dataset, Dataset) or dataset.element_spec != TensorSpec([], dtypes.string):
            raise TypeError(f"records must be a dataset of single strings, not {dataset!r}")
        done = derived("DatasetToTFRecord", TensorSpec([], dtypes.bool_), _written, dataset, *self._arguments)
        flag = iterators.OwnedIterator(done).get_next()
        return None if get_default_graph().is_eager else flag.op
