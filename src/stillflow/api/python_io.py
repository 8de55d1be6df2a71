"""`tf.python_io`: writing and reading TFRecord files."""

import dataclasses
import itertools
import zlib
from collections.abc import Iterator
from typing import Any, ClassVar, Self

from stillflow.api.namespace import export
from stillflow.formats import files, records


def _paths(name: str) -> list[str]:
    return [
        f"{package}.{name}" for package in ("python_io", "io", "python.lib.io.tf_record", "python.lib.io.python_io")
    ]


@export(*_paths("TFRecordCompressionType"))
class TFRecordCompressionType:
    """The numbers of the compressions."""

    NONE, ZLIB, GZIP = range(3)


@export(*_paths("TFRecordOptions"))
@dataclasses.dataclass
class TFRecordOptions:
    """A compression, by name or number, and zlib's settings for it."""

    compression_type_map: ClassVar[dict[int, str]] = dict(enumerate(records.WINDOW_BITS))

    compression_type: Any = None
    flush_mode: int | None = None
    input_buffer_size: int | None = None
    output_buffer_size: int | None = None
    window_bits: int | None = None
    compression_level: int | None = None
    compression_method: int | None = None
    mem_level: int | None = None
    compression_strategy: int | None = None

    def __post_init__(self) -> None:
        self.get_compression_type_string(self.compression_type)

    @classmethod
    def get_compression_type_string(cls, options: Any) -> str:
        """The name of the compression that options, a name or a number stand for."""
        given = options.compression_type if isinstance(options, TFRecordOptions) else options
        name: str = cls.compression_type_map.get(given or 0, given)
        if name not in records.WINDOW_BITS:
            raise ValueError(f'the compression type must be "GZIP", "ZLIB" or "", but is {given!r}')
        return name

    def _reading(self) -> records.Reading:
        bits = records.WINDOW_BITS[self.get_compression_type_string(self)]
        sizes = (max(size or files.CHUNK, 1) for size in (self.input_buffer_size, self.output_buffer_size))
        return records.Reading(bits and (self.window_bits or bits), *sizes)

    def _compressor(self) -> Any:
        settings: dict[str, Any] = {
            "wbits": self._reading().window_bits,
            "level": self.compression_level,
            "method": self.compression_method,
            "memLevel": self.mem_level,
            "strategy": self.compression_strategy,
        }
        try:
            return settings["wbits"] and zlib.compressobj(**{k: v for k, v in settings.items() if v is not None})
        except ValueError:
            raise ValueError(f"zlib refuses the settings of {self}") from None


def _options(given: Any) -> TFRecordOptions:
    return given if isinstance(given, TFRecordOptions) else TFRecordOptions(given)


@export(*_paths("TFRecordWriter"))
class TFRecordWriter:
    """Writes a TFRecord file. One that the program leaves open is closed at exit."""

    def __init__(self, path: Any, options: Any = None) -> None:
        chosen = _options(options)
        compressor, flush_mode = chosen._compressor(), chosen.flush_mode or zlib.Z_NO_FLUSH
        self._sink = files.Sink(self, files.local(path), "w", compressor, flush_mode, chosen._reading().read_size)

    def write(self, record: bytes) -> None:
        if not isinstance(record, bytes):
            raise TypeError(f"a record is bytes, such as example.SerializeToString(), not {type(record).__name__}")
        self._sink.write(records.frame(record))

    def flush(self) -> None:
        self._sink.flush()

    def close(self) -> None:
        self._sink.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@export(*_paths("tf_record_iterator"))
def tf_record_iterator(path: Any, options: Any = None) -> Iterator[bytes]:
    """The records of a file. A damaged one raises DataLossError when its turn comes."""
    return itertools.chain.from_iterable(records.batches(files.local(path), _options(options)._reading()))
