"""Shuffling in TensorFlow's order. Only numbers are shuffled, and whole columns are then gathered by them."""

import functools
import itertools
from collections import Counter

import numpy as np

from stillflow.core import releases
from stillflow.core.errors import OpError
from stillflow.core.spec import Array
from stillflow.ops import philox
from stillflow.ops.philox import Draws
from stillflow.pipelines import chunks, sequencing
from stillflow.pipelines.chunks import Chunk, Stream, Uneven
from stillflow.pipelines.recipes import INFINITE, Recipe, Run

_PAGE = 128


def _draw(order: list[int], first: int, count: int, size: int, draws: Draws) -> list[int]:
    """From `first` on, swaps each of so many entries with one of the next `size`, and returns them."""
    starts = np.arange(first, first + count)
    others = starts + draws.take(count) % np.minimum(size, len(order) - starts)
    if draws.is_seeded and releases.SHUFFLE_FILLS_FROM_THE_BACK:
        return _draw_from_the_back(order, first, (others - starts).tolist(), size)
    for here, there in enumerate(others.tolist(), first):
        order[here], order[there] = order[there], order[here]
    return order[first : first + count]


def _draw_from_the_back(order: list[int], first: int, choices: list[int], size: int) -> list[int]:
    """Here the last of the buffer takes the place of the one that is drawn, and the next comes in behind it."""
    buffer, drawn = order[first : first + size], []
    for coming, choice in enumerate(choices, first + size):
        drawn.append(buffer[choice])
        buffer[choice] = buffer[-1]
        buffer[-1:] = order[coming : coming + 1]
    order[first : first + len(drawn) + len(buffer)] = drawn + buffer
    return drawn


def _in_memory(whole: Chunk, size: int, draws: Draws) -> Stream:
    """The elements stay where they are until their turn."""
    if total := len(whole[-1]):
        order, step = list(range(total)), chunks.rows_at_once(whole)
        for first in range(0, total, step):
            yield chunks.picked(whole, np.array(_draw(order, first, min(step, total - first), size, draws)))


class _Pool:
    """The elements that wait, each in a slot of the same columns."""

    def __init__(self) -> None:
        self._columns: Chunk = []
        self._free: list[int] = []

    def add(self, chunk: Chunk) -> list[int]:
        count = len(chunk[-1])
        self._columns = self._columns or chunks.part(chunk, 0, 0)
        if count > len(self._free):
            room = len(self._columns[-1])
            more = max(count, room // 2)
            self._columns = [_extended(column, more) for column in self._columns]
            self._free += range(room, room + more)
        slots = self._free[-count:]
        del self._free[-count:]
        index = np.array(slots)
        for number, (column, new) in enumerate(zip(self._columns, chunk, strict=True)):
            if type(column) is not Uneven and (type(new) is Uneven or new.shape[1:] != column.shape[1:]):
                column = self._columns[number] = chunks.uneven(chunks.rows(column))
            column[index] = chunks.uneven(chunks.rows(new)) if type(column) is not type(new) else new
        return slots

    def remove(self, slots: list[int]) -> Chunk:
        self._free += slots
        return chunks.picked(self._columns, np.array(slots))


def _extended(column: Array, more: int) -> Array:
    longer = np.empty((len(column) + more, *column.shape[1:]), column.dtype).view(type(column))
    longer[: len(column)] = column
    return longer


def _streamed(stream: Stream, size: int, draws: Draws) -> Stream:
    pool, order, first, step = _Pool(), list[int](), 0, 0
    for item in stream:
        if isinstance(item, OpError):
            yield item
            continue
        order += pool.add(item)
        step = step or chunks.rows_at_once(item)
        if (count := len(order) - first - size + 1) > 0:
            yield pool.remove(_draw(order, first, count, size, draws))
            if (first := first + count) >= size:
                order, first = order[first:], 0
    while count := min(step, len(order) - first):
        yield pool.remove(_draw(order, first, count, size, draws))
        first += count


def _fixed_seeds(seed: int, seed2: int) -> list[int]:
    """Two zeros ask for seeds from the system."""
    return list(philox.start(seed, seed2)[:2].tolist())


def _epoch(source: Recipe, elements: Stream, size: int, draws: Draws) -> Stream:
    return _in_memory(source.whole, size, draws) if source.whole else _streamed(elements, size, draws)


def _one_pass(source: Recipe, run: Run) -> Stream:
    """TensorFlow's shuffle opens its input at the first read, and at the end once more, as for another epoch."""
    yield from source.open(run)
    source.open(run)


def shuffle_and_repeat(source: Recipe, size: int, times: int, seed: int, seed2: int) -> Recipe:
    """One random stream goes on through all the epochs."""
    sequencing.require_positive(buffer_size=size)
    seeds = _fixed_seeds(seed, seed2)

    def stream(run: Run) -> Stream:
        draws = Draws(*seeds)
        yield from sequencing.epochs(times, lambda: _epoch(source, source.open(run), size, draws))

    return Recipe(stream, sequencing.repetitions(source.count, times))


class Site:
    """Stands for one call of `shuffle` in a program, however many datasets its op makes."""


@functools.lru_cache(16)
def _epoch_seeds(seed: int, seed2: int, page: int) -> Array:
    """A row for each epoch of one page. They are the words of one stream, which has four in a block."""
    stream = philox.advance(philox.start(seed, seed2), page * _PAGE // 2)
    return philox.words(np, stream, 2 * _PAGE).reshape(_PAGE, 2)


def shuffle(source: Recipe, size: int, seed: int, seed2: int, reshuffles: bool, remembers: bool, site: Site) -> Recipe:
    """The order follows from the seeds and a count of epochs, which the iterator keeps unless the dataset does."""
    sequencing.require_positive(buffer_size=size)
    seeds, is_seeded, lasting = _fixed_seeds(seed, seed2), bool(seed or seed2), itertools.count()

    def next_epoch(run: Run) -> int:
        if remembers:
            if is_seeded:  # Reading ahead into another epoch would change the order for the next iterator.
                run.shows_timing.set()
            return next(lasting)
        by_place = releases.SHUFFLES_COUNT_EPOCHS_BY_PLACE
        place = (run.branch, run.turn if is_seeded else ()) if by_place else None
        counts = run.state.setdefault(site if by_place else stream, Counter())
        counts[place] += 1
        return int(counts[place] - 1)

    def stream(run: Run) -> Stream:
        if not reshuffles:
            own = seeds[:1] * 2 if releases.FIXED_SHUFFLE_USES_ONE_SEED and seeds[0] else seeds
        elif is_seeded:
            page, row = divmod(next_epoch(run), _PAGE)
            own = _epoch_seeds(*seeds, page)[row].tolist()
        elif releases.SHUFFLES_COUNT_EPOCHS_BY_PLACE:
            own = [seeds[0], seeds[1] ^ next_epoch(run)]
        else:
            own = [0, 0]
        elements = _one_pass(source, run) if releases.SHUFFLE_REOPENS_ITS_INPUT else source.open(run)
        return _epoch(source, elements, size, Draws(*own))

    if reshuffles and not remembers and is_seeded and releases.STAGES_MERGE:
        return Recipe(stream, source.count, repeated=lambda times: shuffle_and_repeat(source, size, times, seed, seed2))
    return Recipe(stream, source.count)


def random_numbers(seed: int, seed2: int) -> Recipe:
    seeds = _fixed_seeds(seed, seed2)

    def stream(run: Run) -> Stream:
        draws = Draws(*seeds)
        while True:
            yield chunks.unplaced(draws.take(4 * philox.BLOCKS_AT_ONCE))

    return Recipe(stream, INFINITE)
