"""The datasets that come from tensors and from Python."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from stillflow.core.errors import OpError
from stillflow.core.spec import Array
from stillflow.ops.callbacks import as_op_error
from stillflow.pipelines import chunks
from stillflow.pipelines.chunks import Chunk, Stream, invalid
from stillflow.pipelines.recipes import Recipe, Run


def kept(array: Array) -> Array:
    """A value that stays as it is, even if it was fed or is a variable's."""
    return np.array(array) if array.flags.writeable or array.base is not None else array


def in_memory(whole: Chunk) -> Recipe:
    return Recipe(lambda run: chunks.pieces(whole), len(whole[-1]), whole)


def tensors(arrays: list[Array]) -> Recipe:
    return in_memory(chunks.single(list(map(kept, arrays))))


def split_sparse(indices: Array, values: Array, shape: Array) -> list[Array]:
    """The three columns whose elements are the rows of a sparse tensor."""
    order = np.argsort(indices[:, 0], kind="stable")
    bounds = np.searchsorted(indices[order, 0], np.arange(shape[0] + 1))
    parts = chunks.cut([indices[order, 1:], values[order]], bounds)
    return [*parts, np.broadcast_to(shape[1:], (shape[0], len(shape) - 1))]


def sliced(arrays: Sequence[Array], sparse: Sequence[int]) -> Chunk:
    """The rows of some tensors. `sparse` says where the three parts of a sparse one begin."""
    columns = list(arrays)
    for start in sparse:
        columns[start : start + 3] = split_sparse(*arrays[start : start + 3])
    if not all(column.ndim for column in columns):
        raise invalid("a scalar has no rows to take apart")
    if len(lengths := dict.fromkeys(map(len, columns))) > 1:
        raise invalid(f"all tensors must have the same number of rows, but they have {list(lengths)}")
    return chunks.unplaced(*columns)


def slices(arrays: list[Array], sparse: Sequence[int]) -> Recipe:
    return in_memory(sliced(list(map(kept, arrays)), sparse))


def numbers(start: int, stop: int, step: int) -> Recipe:
    if not step:
        raise invalid("the step of a range must not be zero")
    count = max(0, -((start - stop) // step))

    def stream(run: Run | None = None) -> Stream:
        for first in range(0, count, chunks.MOST_ROWS):
            yield chunks.unplaced(start + step * np.arange(first, min(first + chunks.MOST_ROWS, count), dtype=np.int64))

    return Recipe(stream, count)


def generated(generator: Callable[..., Iterable[Any]], args: list[Array], arrays: Callable[[Any], Any]) -> Recipe:
    """An element is made only when it is needed, since a generator may do more than make it."""
    args = list(map(kept, args))

    def stream(run: Run) -> Stream:
        run.may_be_slow.set()
        run.shows_timing.set()
        try:
            for item in generator(*(array.copy()[()] for array in args)):
                try:
                    chunk: Chunk | OpError = chunks.single(arrays(item))
                except (TypeError, ValueError, OverflowError) as error:
                    chunk = invalid(str(error))
                yield chunk
        except Exception as error:
            yield as_op_error(error)

    return Recipe(stream)
