"""`tf.contrib.learn.read_batch_*`: whole pipelines from a pattern of files to batches."""

from collections.abc import Callable, Mapping
from typing import Any

from stillflow.api import gfile
from stillflow.api.arguments import as_list
from stillflow.api.io_parse_example import parse_example
from stillflow.api.namespace import export
from stillflow.api.readers import TFRecordReader
from stillflow.api.train.batching import batch_join, shuffle_batch_join
from stillflow.api.train.input_producers import string_input_producer
from stillflow.core.graph import op_scope

_KEY = "__key__"
_RECORDS_AT_ONCE = 100


def _paths(name: str) -> tuple[str, ...]:
    return tuple(f"contrib.learn.{module}{name}" for module in ("", "io.", "python.learn.learn_io.graph_io."))


@export(*_paths("read_keyed_batch_examples"))
def read_keyed_batch_examples(
    file_pattern: Any,
    batch_size: Any,
    reader: Callable[[], Any],
    randomize_input: bool = True,
    num_epochs: int | None = None,
    queue_capacity: int = 10000,
    num_threads: int = 1,
    read_batch_size: int = 1,
    parse_fn: Callable[[Any], Any] | None = None,
    name: str | None = None,
    seed: int | None = None,
) -> tuple[Any, Any]:
    """Batches of the keys and the records of files, or of what `parse_fn` makes of each record."""
    if not (paths := [path for pattern in as_list(file_pattern) for path in gfile.Glob(pattern)]):
        raise ValueError(f"no file matches {file_pattern!r}")
    if batch_size is None or (isinstance(batch_size, int) and not 0 < batch_size < queue_capacity):
        raise ValueError(f"batch_size must be positive and below queue_capacity, {queue_capacity}, not {batch_size}")
    if min(num_threads, read_batch_size) <= 0:
        raise ValueError(f"num_threads and read_batch_size must be positive, not {num_threads} and {read_batch_size}")
    with op_scope(name, "read_batch_examples") as scope:
        names = string_input_producer(sorted(paths), num_epochs, randomize_input, seed, name="file_name_queue")
        many, sources = read_batch_size > 1, list[Any]()
        for _ in range(num_threads):
            key, record = reader().read_up_to(names, read_batch_size) if many else reader().read(names)
            parsed = parse_fn(record) if parse_fn else record
            sources.append({**parsed, _KEY: key} if isinstance(parsed, Mapping) else (key, parsed))
        options: Any = {"enqueue_many": many, "allow_smaller_final_batch": num_epochs is not None, "name": scope}
        if not randomize_input:
            batch = batch_join(sources, batch_size, queue_capacity, **options)
        else:
            is_known = isinstance(batch_size, int)
            reserve = (
                max(queue_capacity - (num_threads + 1) * batch_size, batch_size)
                if is_known
                else queue_capacity * 2 // 5
            )
            batch = shuffle_batch_join(sources, batch_size, queue_capacity, reserve, seed, **options)
    return (batch.pop(_KEY), batch) if isinstance(batch, dict) else (batch[0], batch[1])


@export(*_paths("read_batch_examples"))
def read_batch_examples(*arguments: Any, **options: Any) -> Any:
    """`read_keyed_batch_examples`, without the keys."""
    return read_keyed_batch_examples(*arguments, **options)[1]


@export(*_paths("read_keyed_batch_features"))
def read_keyed_batch_features(
    file_pattern: Any,
    batch_size: Any,
    features: Any,
    reader: Callable[[], Any],
    randomize_input: bool = True,
    num_epochs: int | None = None,
    queue_capacity: int = 10000,
    reader_num_threads: int = 1,
    feature_queue_capacity: int = 100,  # These two parse batches ahead, and here the run that needs one parses it.
    num_enqueue_threads: int = 2,
    parse_fn: Callable[[Any], Any] | None = None,
    name: str | None = None,
    read_batch_size: int | None = None,
) -> tuple[Any, Any]:
    """Batches of the keys and the features of files of `Example` messages."""
    at_once = read_batch_size or (batch_size if isinstance(batch_size, int) else _RECORDS_AT_ONCE)
    with op_scope(name, "read_batch_features") as scope:
        reading = reader, randomize_input, num_epochs, queue_capacity, reader_num_threads, at_once
        keys, records = read_keyed_batch_examples(file_pattern, batch_size, *reading, parse_fn, scope)
        return keys, parse_example(records, features)


@export(*_paths("read_batch_features"))
def read_batch_features(
    file_pattern: Any,
    batch_size: Any,
    features: Any,
    reader: Callable[[], Any],
    randomize_input: bool = True,
    num_epochs: int | None = None,
    queue_capacity: int = 10000,
    feature_queue_capacity: int = 100,
    reader_num_threads: int = 1,
    num_enqueue_threads: int = 2,
    parse_fn: Callable[[Any], Any] | None = None,
    name: str | None = None,
    read_batch_size: int | None = None,
) -> Any:
    """`read_keyed_batch_features`, without the keys."""
    return read_keyed_batch_features(**locals())[1]


@export(*_paths("read_batch_record_features"))
def read_batch_record_features(
    file_pattern: Any,
    batch_size: Any,
    features: Any,
    randomize_input: bool = True,
    num_epochs: int | None = None,
    queue_capacity: int = 10000,
    reader_num_threads: int = 1,
    name: str = "dequeue_record_examples",
) -> Any:
    """`read_batch_features`, of TFRecord files."""
    return read_keyed_batch_features(**locals(), reader=TFRecordReader)[1]
