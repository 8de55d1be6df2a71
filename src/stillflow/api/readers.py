"""Readers, which take the names of files from a queue and give their records."""

from collections import namedtuple
from typing import Any

from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export
from stillflow.api.python_io import TFRecordOptions
from stillflow.core.apply import apply
from stillflow.core.graph import get_default_graph
from stillflow.pipelines.readers import reader_handle

_Record = namedtuple("_Record", "key value")
_Records = namedtuple("_Records", "keys values")


@export("ReaderBase")
class ReaderBase:
    """Each record comes with a key that says where it was."""

    def __init__(self, reader_ref: Any, supports_serialize: bool = False) -> None:
        if get_default_graph().is_eager:
            raise RuntimeError("readers need a graph and a session; in eager mode, read files with tf.data")
        self.reader_ref, self.supports_serialize = reader_ref, supports_serialize

    def read(self, queue: Any, name: str | None = None) -> Any:
        """The key and value of the next record. At the end of a file it goes on with the queue's next."""
        return _Record(*apply("ReaderReadV2", self.reader_ref, getattr(queue, "queue_ref", queue), name=name))

    def read_up_to(self, queue: Any, num_records: TensorLike, name: str | None = None) -> Any:
        """The keys and values of the next records, which are fewer at the end of a file."""
        handle = getattr(queue, "queue_ref", queue)
        return _Records(*apply("ReaderReadUpToV2", self.reader_ref, handle, num_records, name=name))

    def num_records_produced(self, name: str | None = None) -> Any:
        """How many records it has given."""
        return apply("ReaderNumRecordsProducedV2", self.reader_ref, name=name)

    def num_work_units_completed(self, name: str | None = None) -> Any:
        """How many files it has finished."""
        return apply("ReaderNumWorkUnitsCompletedV2", self.reader_ref, name=name)

    def reset(self, name: str | None = None) -> Any:
        """An op that drops the current file, and zeroes the counts."""
        return apply("ReaderResetV2", self.reader_ref, name=name)


@export("TextLineReader")
class TextLineReader(ReaderBase):
    """A record for each line."""

    def __init__(self, skip_header_lines: int | None = None, name: str | None = None) -> None:
        super().__init__(reader_handle("TextLineReaderV2", name=name, skip_header_lines=int(skip_header_lines or 0)))


@export("WholeFileReader")
class WholeFileReader(ReaderBase):
    """A record for each file."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(reader_handle("WholeFileReaderV2", name=name))


@export("IdentityReader")
class IdentityReader(ReaderBase):
    """Gives each string of the queue as both key and value."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(reader_handle("IdentityReaderV2", name=name))


@export("TFRecordReader")
class TFRecordReader(ReaderBase):
    """The records of TFRecord files."""

    def __init__(self, name: str | None = None, options: Any = None) -> None:
        compression = TFRecordOptions.get_compression_type_string(options)
        super().__init__(reader_handle("TFRecordReaderV2", name=name, compression_type=compression))


@export("FixedLengthRecordReader")
class FixedLengthRecordReader(ReaderBase):
    """Records of one size between a header and a footer. `hop_bytes` is the distance between their starts."""

    def __init__(
        self,
        record_bytes: int,
        header_bytes: int | None = None,
        footer_bytes: int | None = None,
        hop_bytes: int | None = None,
        name: str | None = None,
        encoding: str | None = None,
    ) -> None:
        sizes = {"record": record_bytes, "header": header_bytes, "footer": footer_bytes, "hop": hop_bytes}
        attrs = {f"{part}_bytes": int(size or 0) for part, size in sizes.items()}
        if min(attrs.values()) < 0 or not record_bytes:
            raise ValueError(f"a record must have a size, and no size can be negative: {attrs}")
        super().__init__(reader_handle("FixedLengthRecordReaderV2", name=name, encoding=encoding or "", **attrs))
