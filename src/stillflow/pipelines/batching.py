"""The stages that make batches of elements, and take them apart again."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from stillflow.core import releases
from stillflow.core.errors import DataLossError, InvalidArgumentError, OpError, OutOfRangeError
from stillflow.core.spec import Array
from stillflow.ops.text import positions
from stillflow.pipelines import chunks, sequencing, sources
from stillflow.pipelines.chunks import Chunk, Stream, Uneven, invalid
from stillflow.pipelines.recipes import Recipe, Run

Collate = Callable[[Sequence[Array]], list[Array]]
"""Makes the tensors of one batch from its columns."""


def _multiples(stream: Stream, size: int, drop: bool) -> Stream:
    """Chunks that hold whole batches. As in TensorFlow, an error costs the batch that was being filled."""
    held, count = list[Chunk](), 0
    for item in stream:
        if isinstance(item, OutOfRangeError):
            break
        if isinstance(item, OpError):
            held, count = [], 0
            yield item
            continue
        if count + (length := len(item[-1])) < size:
            held.append(item)
            count += length
            continue
        if start := -count % size:
            yield chunks.joined([*held, chunks.part(item, 0, start)])
        count = (length - start) % size
        if start < length - count:
            yield chunks.part(item, start, length - count)
        held = [chunks.part(item, length - count)] if count else []
    if count and not drop:
        yield chunks.joined(held)


def _spoiling_batches(stream: Stream, size: int) -> Stream:
    """Where TensorFlow merges a map with its batch, an error also costs the rest of that batch."""
    position, spoiled = 0, 0
    for item in stream:
        count = 1 if isinstance(item, OpError) else len(item[-1])
        if isinstance(item, OutOfRangeError) or (not spoiled and not isinstance(item, OpError)):
            yield item
        elif not isinstance(item, OpError):
            yield from [chunks.part(item, spoiled)] if count > spoiled else ()
        elif not spoiled:
            spoiled = size - position % size
            yield item
        position, spoiled = position + count, max(0, spoiled - count)


def collated(chunk: Chunk, collate: Collate) -> Chunk | OpError:
    """All of a chunk's elements as one."""
    try:
        place = chunk[-1]
        return chunks.single(collate(chunk[:-1]), np.zeros(1, np.int64) if type(place) is Uneven else place[None])
    except OpError as error:
        return error


def _batches(source: Recipe, size: int, drop: bool, collate: Collate, is_plain: bool = False) -> Recipe:
    sequencing.require_positive(batch_size=size)

    def batches(chunk: Chunk) -> Stream:
        length = len(chunk[-1])
        if is_plain and Uneven not in map(type, chunk):
            shape = -(-length // size), min(size, length)
            yield [column.reshape(*shape, *column.shape[1:]) for column in chunk]
        else:
            yield from (collated(chunks.part(chunk, start, start + size), collate) for start in range(0, length, size))

    count = source.count if source.count < 0 else (source.count + (0 if drop else size - 1)) // size
    return Recipe(lambda run: sequencing.each_chunk(_multiples(source.open(run), size, drop), batches), count)


def _stacked(column: Array, number: int) -> Array:
    if type(column) is Uneven and type(column := chunks.column_of(column.tolist())) is Uneven:
        first, other, *_ = dict.fromkeys(array.shape for array in column)
        raise invalid(f"cannot batch the shapes {first} and {other} of component {number}; see padded_batch")
    return column


def _stacked_sparse(indices: Array, values: Array, shapes: Array) -> list[Array]:
    parts = chunks.rows(indices)
    owners = np.arange(len(parts)).repeat(list(map(len, parts)))
    shape = np.array([len(parts), *_stacked(shapes, 0).max(axis=0)], np.int64)
    return [np.column_stack([owners, np.concatenate(parts)]), np.concatenate(chunks.rows(values)), shape]


def stack(columns: Sequence[Array], sparse: Sequence[int]) -> list[Array]:
    """`sparse` says where the three parts of a sparse tensor begin."""
    arrays: list[Array] = []
    while (number := len(arrays)) < len(columns):
        is_sparse = number in sparse
        arrays += _stacked_sparse(*columns[number : number + 3]) if is_sparse else [_stacked(columns[number], number)]
    return arrays


def batch(source: Recipe, size: int, drop: bool, sparse: Sequence[int]) -> Recipe:
    def elements(run: Run) -> Stream:
        is_merged = source.is_map and releases.STAGES_MERGE and "map_and_batch_fusion" not in run.rewrites_off
        return _spoiling_batches(source.open(run), size) if is_merged else source.open(run)

    return _batches(Recipe(elements, source.count), size, drop, functools.partial(stack, sparse=sparse), not sparse)


def _fitted(column: Array, wanted: Array) -> tuple[list[Array], Array, list[int]]:
    """A column's elements, their shapes, and a shape that holds each. Sizes below zero are left to the elements."""
    arrays = chunks.rows(column)
    shapes = [array.shape for array in arrays]
    if set(map(len, shapes)) == {len(wanted)}:
        sizes = np.array(shapes, np.int64).reshape(len(shapes), len(wanted))
        room = np.where(wanted < 0, sizes.max(axis=0), wanted)
        if (sizes <= room).all():
            return arrays, sizes, room.tolist()
    odd = next(s for s in shapes if len(s) != len(wanted) or ((wanted >= 0) & (wanted < s)).any())
    kind = DataLossError if len(odd) == len(wanted) else InvalidArgumentError
    raise kind(None, None, f"an element of shape {odd} does not fit the padded shape {tuple(wanted.tolist())}")


def _padded(column: Array, wanted: Array, padding: Array) -> Array:
    is_even = type(column) is not Uneven and column.ndim == len(wanted) + 1
    if is_even and all(size in (-1, found) for size, found in zip(wanted.tolist(), column.shape[1:], strict=True)):
        return column
    arrays, sizes, room = _fitted(column, wanted)
    result: Array = np.full((len(arrays), *room), padding)
    if room and (sizes[:, 1:] == room[1:]).all():
        result[np.arange(room[0]) < sizes[:, :1]] = np.concatenate(arrays)
    else:
        for row, array in enumerate(arrays):
            result[row, *map(slice, array.shape), ...] = array
    return result


def padded_batch(source: Recipe, size: int, shapes: list[Array], paddings: list[Array], drop: bool) -> Recipe:
    shapes, paddings = list(map(sources.kept, shapes)), list(map(sources.kept, paddings))
    return _batches(source, size, drop, lambda columns: list(map(_padded, columns, shapes, paddings)))


def dense_to_sparse_batch(source: Recipe, size: int, shapes: list[Array]) -> Recipe:
    wanted = sources.kept(shapes[0])

    def collate(columns: Sequence[Array]) -> list[Array]:
        arrays, sizes, room = _fitted(columns[0], wanted)
        owners = positions(sizes.prod(axis=1))[:, 0]
        inner = np.concatenate([np.argwhere(np.ones(array.shape, bool)) for array in arrays])
        values = np.concatenate([array.ravel() for array in arrays])
        return [np.column_stack([owners, inner]), values, np.array([len(arrays), *room], np.int64)]

    return _batches(source, size, False, collate)


def sliding_batch(source: Recipe, size: int, shift: int, stride: int, sparse: Sequence[int]) -> Recipe:
    sequencing.require_positive(window_size=size, window_shift=shift, window_stride=stride)
    collate = functools.partial(stack, sparse=sparse)

    def stream(run: Run) -> Stream:
        windows = sequencing.windows(source.open(run), size, shift, stride, drop=True)
        return (item if isinstance(item, OpError) else collated(item, collate) for item in windows)

    return Recipe(stream)


def split_batches(source: Recipe, usual: int, *, count: int, keeps_empty: bool) -> Recipe:
    """Each batch as pieces for so many replicas. Without empty ones, a short batch is cut as the `usual` ones are."""

    def pieces(chunk: Chunk) -> Stream:
        for row in range(len(chunk[-1])):
            arrays = chunks.element(chunk, row)
            if len(sizes := {len(array) for array in arrays}) > 1:
                yield invalid(f"a batch cannot be split, since its tensors have {sorted(sizes)} rows")
                continue
            size = sizes.pop()
            rows = -(-(size if keeps_empty or usual % count else max(size, usual)) // count) or 1
            for start in range(0, rows * count if keeps_empty else size, rows):
                yield chunks.single([array[start : start + rows] for array in arrays])

    return Recipe(lambda run: sequencing.each_chunk(source.open(run), pieces))


def unbatch(source: Recipe, sparse: Sequence[int]) -> Recipe:
    def elements(chunk: Chunk) -> Stream:
        columns = chunk[:-1]
        if not sparse and len({column.shape[1:2] for column in columns}) == 1 and columns[0].ndim > 1:
            count = len(columns[0]) * columns[0].shape[1]
            whole = chunks.unplaced(*(column.reshape(count, *column.shape[2:]) for column in columns))
            if chunk[-1].shape == columns[0].shape[:2]:
                whole[-1] = chunk[-1].ravel()
            yield from chunks.pieces(whole)
            return
        for row in range(len(chunk[-1])):
            try:
                yield from chunks.pieces(sources.sliced(chunks.element(chunk, row), sparse))
            except OpError as error:
                yield error

    return Recipe(lambda run: sequencing.each_chunk(source.open(run), elements))
