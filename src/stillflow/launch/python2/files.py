"""Files and pickles, for code to which text and bytes were one type."""

import io
import os
import pickle
from collections.abc import Callable, Iterable
from typing import Any

from stillflow.launch.dropped.arrays import ragged
from stillflow.launch.python2.operations import binary, text


class _TextFile(io.TextIOWrapper):
    mode = "r"

    def write(self, data: Any) -> int:
        self.softspace = False
        return super().write(text(data))


class _Binary:
    """Takes text too, and gives text to a loop over its lines."""

    def write(self, data: Any) -> Any:
        self.softspace = False
        return super().write(binary(data))  # type: ignore[misc]

    def __next__(self) -> Any:
        return text(super().__next__())  # type: ignore[misc]


class _Reader(_Binary, io.BufferedReader): ...


class _Writer(_Binary, io.BufferedWriter): ...


class _Updater(_Binary, io.BufferedRandom): ...


def open_file(name: Any, mode: str = "r", buffering: int = -1, **options: Any) -> Any:
    """`open`, which read only the first letter of a mode such as "rw". Text files are UTF-8, and keep other bytes."""
    if options:
        return open(name, mode, buffering, **options)
    access = mode.replace("U", "r")[:1] + "+" * ("+" in mode)
    raw = io.FileIO(name, access)
    buffer: Any = (_Updater if "+" in access else _Reader if access == "r" else _Writer)(raw)
    if "b" in mode:
        return buffer
    newline = None if "U" in mode or os.name == "nt" else "\n"
    file = _TextFile(buffer, "utf-8", "surrogateescape", newline, line_buffering=buffering in (0, 1))
    file.mode = mode
    return file


def _bytes_of(file: Any) -> Any:
    if isinstance(file, io.TextIOWrapper):
        file.flush()
        return file.buffer
    return file


def _unpickled(read: Callable[..., Any], file: Any, **options: Any) -> Any:
    """Python 2's strings are taken for UTF-8 if they all are that, and otherwise for bytes, as those of arrays are."""
    if getattr(file, "seekable", bool)():
        start = file.tell()
        try:
            return read(file, **{"encoding": "utf-8"} | options)
        except ValueError:
            file.seek(start)
    return read(file, **{"encoding": "latin1"} | options)


def load_pickle(load: Any, file: Any, **options: Any) -> Any:
    return _unpickled(load, _bytes_of(file), **options)


def load_pickled_string(_: Any, data: Any, **options: Any) -> Any:
    return _unpickled(pickle.load, io.BytesIO(binary(data)), **options)


def dump_pickle(dump: Any, obj: Any, file: Any, *others: Any, **options: Any) -> None:
    dump(obj, _bytes_of(file), *others, **options)


def load_arrays(load: Any, file: Any, *others: Any, **options: Any) -> Any:
    defaults = {"allow_pickle": True, "encoding": "latin1"} if len(others) < 2 else {}
    return load(_bytes_of(file), *others, **defaults | options)


def save_arrays(save: Any, file: Any, *others: Any, **options: Any) -> None:
    ragged(save, _bytes_of(file), *others, **options)


def read_csv(reader: Any, lines: Iterable[Any], *others: Any, **options: Any) -> Any:
    return reader(map(text, lines), *others, **options)


def string_file(initial: Any = "") -> Any:
    """`StringIO`, which held images as well as text."""
    return _MemoryFile(binary(initial)) if isinstance(initial, bytes) or not initial else io.StringIO(initial)


class _MemoryFile(_Binary, io.BytesIO):
    def getvalue(self) -> Any:
        data = super().getvalue()
        try:
            return data.decode()
        except UnicodeDecodeError:
            return data
