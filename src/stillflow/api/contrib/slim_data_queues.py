"""slim's input: data sets, their providers, and the queues between their files and a model."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from stillflow.api import gfile, math, summary
from stillflow.api.arguments import as_list
from stillflow.api.namespace import export
from stillflow.api.queues import FIFOQueue, PaddingFIFOQueue, QueueBase, RandomShuffleQueue
from stillflow.api.train.coordinator import Coordinator
from stillflow.api.train.input_producers import string_input_producer
from stillflow.api.train.queue_runner import QueueRunner, add_queue_runner, start_queue_runners
from stillflow.core import dtypes as dtypes_
from stillflow.core.graph import op_scope


def _summarize(queue: QueueBase, capacity: int) -> None:
    summary.scalar(f"fraction_of_{capacity}_full", math.cast(queue.size(), dtypes_.float32) * (1 / capacity))


@export("contrib.slim.prefetch_queue.prefetch_queue")
def prefetch_queue(
    tensors: Any,
    capacity: int = 8,
    num_threads: int = 1,
    dynamic_pad: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> QueueBase:
    """A queue that threads keep full of a list or dictionary of tensors."""
    names, values = (list(tensors), list(tensors.values())) if isinstance(tensors, dict) else (None, list(tensors))
    with op_scope(name, "prefetch_queue", *values):
        kind = PaddingFIFOQueue if dynamic_pad else FIFOQueue
        queue = kind(capacity, [x.dtype for x in values], [x.shape for x in values], names, shared_name)
        add_queue_runner(QueueRunner(queue, [queue.enqueue(tensors)] * num_threads))
        _summarize(queue, capacity)
    return queue


@export("contrib.slim.queues.QueueRunners")
@contextlib.contextmanager
def QueueRunners(session: Any) -> Iterator[None]:
    """Runs the queue runners for the length of a block."""
    coordinator = Coordinator()
    with session.graph.as_default():
        threads = start_queue_runners(session, coordinator)
    try:
        yield
    finally:
        coordinator.request_stop()
        coordinator.join(threads, ignore_live_threads=True)


@export("contrib.slim.parallel_reader.get_data_files")
def get_data_files(data_sources: Any) -> list[str]:
    """The files that a name, a pattern or a list of these stands for."""
    if isinstance(data_sources, list | tuple):
        files = [file for source in data_sources for file in get_data_files(source)]
    else:
        files = gfile.glob(data_sources) if set("*?[") & set(data_sources) else [data_sources]
    if not files:
        raise ValueError(f"no data files match {data_sources!r}")
    return files


@export("contrib.slim.parallel_reader.ParallelReader")
class ParallelReader:
    """Several readers, whose threads fill one queue."""

    def __init__(self, reader_class: Any, common_queue: Any, num_readers: int = 4, reader_kwargs: Any = None) -> None:
        if len(common_queue.dtypes) != 2:
            raise TypeError("the common queue must have two components, for keys and values")
        self._readers = [reader_class(**reader_kwargs or {}) for _ in range(num_readers)]
        self.common_queue, self.num_readers = common_queue, num_readers

    def _start(self, queue: Any) -> Any:
        common = self.common_queue
        add_queue_runner(QueueRunner(common, [common.enqueue(reader.read(queue)) for reader in self._readers]))
        return common

    def read(self, queue: Any, name: str | None = None) -> Any:
        """The key and value of the next record from the files that the queue names."""
        return self._start(queue).dequeue(name)

    def read_up_to(self, queue: Any, num_records: Any, name: str | None = None) -> Any:
        """The keys and values of the next records."""
        return self._start(queue).dequeue_up_to(num_records, name)


@export("contrib.slim.parallel_reader.parallel_read")
def parallel_read(
    data_sources: Any,
    reader_class: Any,
    num_epochs: int | None = None,
    num_readers: int = 4,
    reader_kwargs: Any = None,
    shuffle: bool = True,
    dtypes: Any = None,
    capacity: int = 256,
    min_after_dequeue: int = 128,
    seed: int | None = None,
    scope: str | None = None,
) -> Any:
    """The key and value of the next record, from a `ParallelReader`."""
    files, dtypes = get_data_files(data_sources), dtypes or [dtypes_.string] * 2
    with op_scope(scope, "parallel_read"):
        names = string_input_producer(files, num_epochs, shuffle, seed, name="filenames")
        common = (
            RandomShuffleQueue(capacity, min_after_dequeue, dtypes, seed=seed, name="common_queue")
            if shuffle
            else FIFOQueue(capacity, dtypes, name="common_queue")
        )
        _summarize(common, capacity)
        return ParallelReader(reader_class, common, num_readers, reader_kwargs).read(names)


@export("contrib.slim.parallel_reader.single_pass_read")
def single_pass_read(data_sources: Any, reader_class: Any, reader_kwargs: Any = None, scope: str | None = None) -> Any:
    """The key and value of the next record, in one pass through the files."""
    with op_scope(scope, "single_pass_read"):
        names = string_input_producer(get_data_files(data_sources), 1, False, capacity=1, name="filenames")
        return reader_class(**reader_kwargs or {}).read(names)


@export("contrib.slim.dataset.Dataset")
class Dataset:
    """Says where the records are, and how to read and decode them. Every argument becomes an attribute."""

    def __init__(
        self, data_sources: Any, reader: Any, decoder: Any, num_samples: Any, items_to_descriptions: Any, **kwargs: Any
    ) -> None:
        vars(self).update(kwargs, data_sources=data_sources, reader=reader, decoder=decoder)
        vars(self).update(num_samples=num_samples, items_to_descriptions=items_to_descriptions)


@export("contrib.slim.data_provider.DataProvider")
class DataProvider:
    """The tensors of one example, by name."""

    def __init__(self, items_to_tensors: Mapping[str, Any], num_samples: Any) -> None:
        self._items_to_tensors, self._num_samples = items_to_tensors, num_samples

    def get(self, items: Any) -> list[Any]:
        """The tensors with these names."""
        if not isinstance(items, list | tuple) or not set(items) <= set(self._items_to_tensors):
            raise ValueError(f"expected a list of names from {self.list_items()}, not {items!r}")
        return [self._items_to_tensors[item] for item in items]

    def list_items(self) -> list[str]:
        return list(self._items_to_tensors)

    def num_samples(self) -> Any:
        return self._num_samples


@export("contrib.slim.dataset_data_provider.DatasetDataProvider")
class DatasetDataProvider(DataProvider):
    """Reads and decodes the records of a `Dataset`."""

    def __init__(
        self,
        dataset: Any,
        num_readers: int = 1,
        reader_kwargs: Any = None,
        shuffle: bool = True,
        num_epochs: int | None = None,
        common_queue_capacity: int = 256,
        common_queue_min: int = 128,
        record_key: str = "record_key",
        seed: int | None = None,
        scope: str | None = None,
    ) -> None:
        reading = dataset.data_sources, dataset.reader, num_epochs, num_readers, reader_kwargs, shuffle
        key, record = parallel_read(*reading, None, common_queue_capacity, common_queue_min, seed, scope)
        if record_key in (items := list(dataset.decoder.list_items())):
            raise ValueError(f"the decoder has an item named {record_key!r}; choose another record_key")
        tensors = dict(zip(items, as_list(dataset.decoder.decode(record, items)), strict=True))
        super().__init__(tensors | {record_key: key}, dataset.num_samples)
