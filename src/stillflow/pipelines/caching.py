"""Keeping a dataset's elements, so that they are made only once. Only a pass that reaches the end fills a cache."""

import itertools
import os
from collections.abc import Iterator, Sequence

from tensorboard.compat.proto import tensor_pb2

from stillflow.core import dtypes
from stillflow.core.errors import OpError
from stillflow.core.spec import Array, Spec
from stillflow.formats import atomic, files, records, tensors
from stillflow.formats.checkpoints.bundle import BundleReader
from stillflow.formats.tensors import in_full
from stillflow.pipelines import chunks
from stillflow.pipelines.chunks import Chunk, Stream, Uneven, invalid
from stillflow.pipelines.recipes import Recipe, Run

_SUFFIX = ".chunks"
"""A file of records, each of which is one column of a chunk."""


def _in_memory(source: Recipe) -> Recipe:
    complete: list[list[Chunk]] = []

    def filling(elements: Stream) -> Stream:
        seen = []
        for item in elements:
            if not isinstance(item, OpError):
                seen.append(item)
            yield item
        complete[:] = [[chunks.joined(seen)] if seen else []]

    def stream(run: Run) -> Stream:
        if complete:
            return (piece for chunk in complete[0] for piece in chunks.pieces(chunk))
        return filling(source.open(run))

    return Recipe(source.open, source.count, source.whole) if source.whole else Recipe(stream, source.count)


def _writing(stream: Stream, path: str) -> Stream:
    with atomic.staged(path) as file:
        for item in stream:
            if not isinstance(item, OpError):
                is_even = Uneven not in map(type, item[:-1])
                rows = (chunks.single(chunks.element(item, row)) for row in range(len(item[-1])))
                for chunk in [item] if is_even else rows:
                    file.writelines(records.frame(in_full(column).SerializeToString()) for column in chunk[:-1])
            yield item
        atomic.publish(file, path)


def _our_columns(path: str) -> Iterator[Array]:
    for record in itertools.chain.from_iterable(records.batches(path)):
        yield tensors.read_tensor(tensor_pb2.TensorProto.FromString(record))


def _their_columns(prefix: str) -> Iterator[Array]:
    """TensorFlow's cache is a checkpoint with an entry for each tensor of each element."""
    with BundleReader(prefix) as reader:
        yield from (reader.read(name)[None] for name in sorted(reader.stored))


def _reading(columns: Iterator[Array], prefix: str, specs: Sequence[Spec]) -> Stream:
    while found := list(itertools.islice(columns, len(specs))):
        if list(map(dtypes.of, found)) != [spec.dtype for spec in specs] or len(set(map(len, found))) > 1:
            raise invalid(f"the cache {prefix!r} holds the elements of another dataset; remove its files")
        yield chunks.unplaced(*found)


def cache(source: Recipe, filename: bytes, specs: Sequence[Spec]) -> Recipe:
    if not filename:
        return _in_memory(source)
    prefix = files.local(filename)

    def stream(run: Run) -> Stream:
        if os.path.exists(path := prefix + _SUFFIX):
            return _reading(_our_columns(path), prefix, specs)
        if os.path.exists(prefix + ".index"):
            return _reading(_their_columns(prefix), prefix, specs)
        return _writing(source.open(run), path)

    return Recipe(stream, source.count)
