"""Whole pipelines from files of examples, and writing a dataset to a file of records."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from stillflow.api import io_parse_example, python_io
from stillflow.api.arguments import TensorLike
from stillflow.api.data import iterators
from stillflow.api.data.dataset import Dataset, derived
from stillflow.api.data.experimental import Transformation, experimental, in_epochs
from stillflow.api.data.readers import TFRecordDataset, text
from stillflow.api.namespace import export
from stillflow.api.tensor_spec import TensorSpec
from stillflow.core import dtypes
from stillflow.core.graph import get_default_graph
from stillflow.pipelines import chunks
from stillflow.pipelines.chunks import Reader, Stream
from stillflow.pipelines.recipes import Recipe, Run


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
    dataset = in_epochs(dataset, num_epochs, shuffle, shuffle_buffer_size, shuffle_seed)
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
    batches = make_batched_features_dataset(file_pattern, batch_size, features, *options)
    return batches.make_one_shot_iterator().get_next()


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
