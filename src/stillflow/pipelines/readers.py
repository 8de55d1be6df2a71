"""The ops of readers: the way to read files from before datasets."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from stillflow.core import dtypes
from stillflow.core.errors import OpError
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Tensor
from stillflow.formats import files, records
from stillflow.ops import resources
from stillflow.ops.queue_kinds import Queue, Turn
from stillflow.ops.text import as_bytes
from stillflow.pipelines import reading

Records = Iterator[tuple[bytes, bytes]]


def _keyed(name: bytes, places: Any, values: Any) -> Records:
    return ((b"%s:%d" % (name, place), value) for place, value in zip(places, values, strict=False))


def _text_lines(name: bytes, skip_header_lines: int = 0) -> Records:
    lines = itertools.chain.from_iterable(map(reading.split_lines, reading.whole_lines(files.local(name), None)))
    return itertools.islice(_keyed(name, itertools.count(1), lines), skip_header_lines, None)


def _tf_records(name: bytes, compression_type: str = "") -> Records:
    how, offset = records.Reading(reading.window_bits(as_bytes(compression_type))), 0
    for record in itertools.chain.from_iterable(records.batches(files.local(name), how)):
        yield b"%s:%d" % (name, offset), record
        offset += len(record) + records.FRAMING


def _fixed_length(
    name: bytes, record_bytes: int, header_bytes: int = 0, footer_bytes: int = 0, hop_bytes: int = 0, encoding: str = ""
) -> Iterator[bytes]:
    """Bytes that make no whole record are left out, as TensorFlow's reader does."""
    held, start = b"", header_bytes
    for piece in reading.file_pieces(files.local(name), reading.window_bits(as_bytes(encoding))):
        held += piece
        while start + record_bytes + footer_bytes <= len(held):
            yield held[start : start + record_bytes]
            start += hop_bytes or record_bytes
        held, start = held[start:], max(start - len(held), 0)


_KINDS: dict[str, Callable[..., Records]] = {
    "TextLineReaderV2": _text_lines,
    "WholeFileReaderV2": lambda name: iter([(name, files.read(name))]),
    "IdentityReaderV2": lambda name: iter([(name, name)]),
    "TFRecordReaderV2": _tf_records,
    "FixedLengthRecordReaderV2": lambda name, **sizes: _keyed(name, itertools.count(), _fixed_length(name, **sizes)),
}


class Reader:
    """The place that a session has reached in a file."""

    def __init__(self, open_file: Callable[[bytes], Records]) -> None:
        self._open_file, self._turn = open_file, Turn()
        self.release()

    def release(self) -> None:
        """Closes the file, and zeroes the counts."""
        self._records: Records | None = None
        self._failure: OpError | None = None
        self.produced = self.completed = 0

    def read(self, names: Queue, count: int) -> list[tuple[bytes, bytes]]:
        """At least one record, and at most so many, all from one file."""
        with self._turn:
            while True:
                if failure := self._failure:
                    self._failure = None
                    raise failure
                if self._records is None:
                    self._records = self._open_file(_file_name(names))
                found: list[tuple[bytes, bytes]] = []
                try:
                    found.extend(itertools.islice(self._records, count))
                except OpError as error:
                    self._failure = error  # The records before the damage come first.
                if len(found) < count:
                    self._records, self.completed = None, self.completed + 1
                if found:
                    self.produced += len(found)
                    return found


def _file_name(names: Queue) -> bytes:
    if len(element := names.take(1)[0]) != 1 or not isinstance(name := np.asarray(element[0], object).item(), bytes):
        raise ValueError(f"a reader needs a queue of single strings, and {names.name!r} is none")
    return name


def reader_handle(op_type: str, *, name: str | None, **attrs: Any) -> Tensor:
    """The handle of a new reader, given TensorFlow's attributes."""
    return resources.handle(op_type, lambda: Reader(functools.partial(_KINDS[op_type], **attrs)), name, **attrs)


def _read(xp: ArrayModule, reader: Array, queue: Array) -> list[Array]:
    return [np.array(text, object) for text in resources.held(reader).read(resources.held(queue), 1)[0]]


def next_columns(reader: Reader, names: Queue, count: int) -> list[Array]:
    """The keys and the values of up to so many records."""
    return [np.array(texts, object) for texts in zip(*reader.read(names, count), strict=True)]


def _read_up_to(xp: ArrayModule, reader: Array, queue: Array, count: Array) -> list[Array]:
    if count <= 0:
        raise ValueError(f"num_records must be positive, but is {count}")
    return next_columns(resources.held(reader), resources.held(queue), int(count))


def _reset(xp: ArrayModule, reader: Array) -> list[Array]:
    resources.held(reader).release()
    return []


def _counter(op_type: str, field: str) -> None:
    def kernel(xp: ArrayModule, reader: Array) -> Array:
        return np.int64(getattr(resources.held(reader), field))

    resources.waiting_op(op_type, _READER, lambda _: Spec(dtypes.int64, ()), kernel)


_READER = "reader_handle: resource"
_BOTH = f"{_READER}, queue_handle: resource"
resources.waiting_op("ReaderReadV2", _BOTH, lambda *_: [Spec(dtypes.string, ()) for _ in "kv"], _read)
resources.waiting_op(
    "ReaderReadUpToV2",
    f"{_BOTH}, num_records: int64",
    lambda *_: [Spec(dtypes.string, (None,)) for _ in "kv"],
    _read_up_to,
)
resources.waiting_op("ReaderResetV2", _READER, lambda _: [], _reset)
_counter("ReaderNumRecordsProducedV2", "produced")
_counter("ReaderNumWorkUnitsCompletedV2", "completed")
