"""Small data sets, and those in CSV files."""

import codecs
import csv
import io
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stillflow.api import mnist
from stillflow.api.arguments import refuse
from stillflow.api.namespace import export, publish
from stillflow.core.errors import UnsupportedError
from stillflow.core.spec import Array
from stillflow.formats import atomic
from stillflow.formats.os_errors import reporting
from stillflow.ops.csv import other_delimiter

_PACKAGES = "contrib.learn.datasets", "contrib.learn.python.learn.datasets"
_Row = tuple[int, list[str]]


def _names(*names: str) -> list[str]:
    return [f"{package}.{name}" for package in _PACKAGES for name in names]


@export(*_names("base.Dataset"))
class Dataset(NamedTuple):
    """A matrix of features, and a target for each of its rows."""

    data: Array
    target: Array


publish(mnist.Datasets, *_names("base.Datasets"))


def _rows(path: str) -> list[_Row]:
    """The rows that hold anything, each with its line number."""
    with reporting(path):
        stored = Path(path).read_bytes()
    try:
        text = stored.decode("utf-16" if stored.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
        reader = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True)
        rows = [(reader.line_num, row) for row in reader if any(map(str.strip, row))]
    except (UnicodeError, csv.Error) as error:
        raise ValueError(f"{path} is not a CSV file in UTF-8: {error}") from None
    if not rows:
        raise ValueError(f"{path} has no rows")
    if hint := other_delimiter(",".join(rows[-1][1]), ",", "save it with commas, and with points in its numbers"):
        raise ValueError(f"{path}, row {rows[-1][0]}{hint}")
    return rows


def _column(path: str, rows: list[_Row], column: int, dtype: Any) -> Array:
    try:
        return np.array([row[column] for _, row in rows], dtype)
    except (ValueError, OverflowError):
        if len(rows) == 1:
            place, field = f"{path}, row {rows[0][0]}, column {column + 1}", rows[0][1][column]
            raise ValueError(f"{place}: {field!r} cannot be read as {np.dtype(dtype).name}") from None
    return np.concatenate([_column(path, [row], column, dtype) for row in rows])


def _dataset(path: str, rows: list[_Row], width: int, target_dtype: Any, features_dtype: Any, target: int) -> Dataset:
    for line, row in rows:
        if len(row) < width or any(map(str.strip, row[width:])):
            raise ValueError(f"{path}, row {line}: expected {width} fields between commas, but found {len(row)}")
    if width < 2 or not -width <= target < width:
        raise ValueError(f"{path} has {width} comma-separated columns: too few for features and target_column={target}")
    features = [_column(path, rows, column, features_dtype) for column in range(width) if column != target % width]
    return Dataset(np.stack(features, 1), _column(path, rows, target % width, target_dtype))


@export(*_names("base.load_csv_with_header"))
def load_csv_with_header(filename: Any, target_dtype: Any, features_dtype: Any, target_column: int = -1) -> Dataset:
    """Reads a CSV file whose first row starts with the number of examples and the number of features."""
    path = os.fsdecode(filename)
    (line, header), *rows = _rows(path)
    if len(header) < 2 or not all(field.strip().isdecimal() for field in header[:2]):
        raise ValueError(f"{path}, row {line}: expected counts of examples and features, like 150,4, not {header[:2]}")
    if int(header[0]) != len(rows):
        raise ValueError(f"{path}, row {line}: the header says {header[0]} examples, but {len(rows)} follow")
    return _dataset(path, rows, int(header[1]) + 1, target_dtype, features_dtype, target_column)


@export(*_names("base.load_csv_without_header"))
def load_csv_without_header(filename: Any, target_dtype: Any, features_dtype: Any, target_column: int = -1) -> Dataset:
    """Reads a CSV file in which every row is an example."""
    rows = _rows(path := os.fsdecode(filename))
    # A spreadsheet may save empty columns after the last one in use.
    width = max(column for column, field in enumerate(rows[0][1], 1) if field.strip())
    return _dataset(path, rows, width, target_dtype, features_dtype, target_column)


@export(*_names("base.load_csv"))
def load_csv(filename: Any, target_dtype: Any, target_column: int = -1, has_header: bool = True) -> Dataset:
    """The loader of the first releases, whose features are float64."""
    load = load_csv_with_header if has_header else load_csv_without_header
    return load(filename, target_dtype, np.float64, target_column)


@export(*_names("load_iris", "base.load_iris"))
def load_iris(data_path: Any = None) -> Dataset:
    """Four measurements of each of 150 flowers, and their species as 0, 1 or 2."""
    if data_path is not None:
        return load_csv_with_header(data_path, np.int64, np.float64)
    path = str(Path(__file__).with_name("iris.csv"))
    data, species = _dataset(path, _rows(path)[1:], 5, str, np.float64, -1)
    data[[34, 37]] = 4.9, 3.1, 1.5, 0.1  # TensorFlow has these two rows as UCI first published them.
    return Dataset(data, np.unique(species, return_inverse=True)[1])


@export(*_names("load_dataset"))
def load_dataset(name: str, size: str = "small", test_with_fake_data: bool = False) -> Any:
    """The data set "iris" or "mnist". The other arguments belong to "dbpedia", which stillflow does not have."""
    if name in ("boston", "dbpedia"):
        raise UnsupportedError(f"stillflow does not have the data set {name!r}; read a copy with load_csv_with_header")
    if name not in ("iris", "mnist"):
        raise ValueError(f"there is no data set {name!r}, only 'iris' and 'mnist'")
    refuse(test_with_fake_data=test_with_fake_data or None)
    return load_iris() if name == "iris" else load_mnist()


@export(*_names("mnist.load_mnist"))
def load_mnist(train_dir: str = "MNIST-data") -> mnist.Datasets:
    """MNIST with the reader's defaults."""
    return mnist.read_data_sets(train_dir)


@export(*_names("base.maybe_download"))
def maybe_download(filename: str, work_directory: Any, source_url: str) -> str:
    """The path of a file in a folder. A missing file is downloaded, and gets its name only once it is whole."""
    path = os.path.join(work_directory, filename)
    if not os.path.exists(path):
        import pooch

        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        partial = Path(atomic.temporary_name(path))
        try:
            pooch.HTTPDownloader(timeout=30)(source_url, str(partial), None)
            partial.replace(path)
        except OSError as error:
            raise OSError(f"could not download {source_url}: {error}\nPut a copy at {path}") from None
        finally:
            partial.unlink(missing_ok=True)
    return path
