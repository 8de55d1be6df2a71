"""The stages that choose among elements, or set those of several datasets side by side."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from stillflow.core import releases
from stillflow.core.errors import OpError, OutOfRangeError
from stillflow.ops.resources import boxed
from stillflow.pipelines import chunks, sources
from stillflow.pipelines.chunks import Chunk, Reader, Stream, invalid
from stillflow.pipelines.recipes import INFINITE, UNKNOWN, Recipe, Run


def require_positive(**sizes: int) -> None:
    for name, size in sizes.items():
        if size < 1:
            raise invalid(f"{name} must be greater than zero, but is {size}")


def each_chunk(stream: Stream, change: Callable[[Chunk], Stream]) -> Stream:
    """Passes errors on as they are, and what `change` makes of each chunk."""
    for item in stream:
        if isinstance(item, OpError):
            yield item
        else:
            yield from change(item)


def repetitions(count: int, times: int) -> int:
    """How many elements there are in so many repetitions of `count`."""
    if not count or not times:
        return 0
    return INFINITE if times < 0 else count if count < 0 else count * times


def epochs(times: int, epoch: Callable[[], Stream]) -> Stream:
    """As in TensorFlow, an epoch is opened when one ends, even the last. Endless repetition ends with an empty one."""

    def elements(stream: Stream) -> Stream:
        for _ in itertools.count() if times < 0 else range(times):
            item = None
            for item in stream:
                if isinstance(item, OutOfRangeError):
                    break
                yield item
            if item is None and times < 0:
                return
            stream = epoch()

    return elements(epoch()) if times else iter(())


def repeat(source: Recipe, times: int) -> Recipe:
    is_idle = times == 1 and releases.STAGES_MERGE

    def late(run: Run) -> Stream:
        yield from epochs(times, lambda: source.open(run))

    def stream(run: Run) -> Stream:
        if is_idle and "noop_elimination" not in run.rewrites_off:
            return source.open(run)
        if source.repeated and "shuffle_and_repeat_fusion" not in run.rewrites_off:
            return source.repeated(times).open(run)
        if times < 0 and releases.ENDLESS_REPEAT_OPENS_ITS_INPUT_LATE:
            return late(run)
        return epochs(times, lambda: source.open(run))

    return dataclasses.replace(source, open=stream) if is_idle else Recipe(stream, repetitions(source.count, times))


def without_rewrites(source: Recipe, names: tuple[str, ...]) -> Recipe:
    return Recipe(lambda run: source.open(run._replace(rewrites_off=names)), source.count)


def take(source: Recipe, count: int) -> Recipe:
    def first(stream: Stream) -> Stream:
        left = count
        for item in stream:
            if isinstance(item, OpError):
                yield item
                continue
            yield chunks.part(item, 0, left)
            if (left := left - len(item[-1])) <= 0:
                return

    if count < 0:
        return source
    length = count if source.count == INFINITE else min(count, source.count)
    return Recipe(lambda run: first(source.open(run.stoppable())) if count else iter(()), length)


def _every(stream: Stream, first: int, step: int) -> Stream:
    for item in stream:
        if isinstance(item, OpError):
            yield item
        elif first >= (size := len(item[-1])):
            first -= size
        else:
            yield chunks.part(item, first, None, step)
            first = (first - size) % step


def skip(source: Recipe, count: int) -> Recipe:
    if count <= 0:
        return take(source, 0) if count else source
    return Recipe(lambda run: _every(source.open(run), count, 1), max(source.count - count, min(source.count, 0)))


def shard(source: Recipe, shards: int, index: int) -> Recipe:
    if not 0 <= index < shards:
        raise invalid(f"there is no shard {index} among {shards}")
    count = source.count if source.count < 0 else len(range(index, source.count, shards))
    return Recipe(lambda run: _every(source.open(run), index, shards), count)


def concatenate(first: Recipe, second: Recipe) -> Recipe:
    def both(run: Run, start: Stream) -> Stream:
        yield from start
        yield from second.open(run.into_branch(1))

    counts = first.count, second.count
    count = INFINITE if INFINITE in counts else UNKNOWN if UNKNOWN in counts else sum(counts)
    return Recipe(lambda run: both(run, first.open(run.into_branch(0))), count)


def _side_by_side(recipes: Sequence[Recipe], run: Run) -> list[Reader]:
    run = run.stoppable()
    return [Reader(recipe.open(run.into_branch(number))) for number, recipe in enumerate(recipes)]


def zipped(*recipes: Recipe) -> Recipe:
    def stream(readers: list[Reader]) -> Stream:
        while True:
            try:
                if not all(reader.ready() for reader in readers):
                    return
            except OpError as error:
                for reader in itertools.takewhile(lambda reader: reader.held, readers):
                    reader.take(1)
                yield error
                continue
            count = min(reader.held for reader in readers)
            parts = [reader.take(count) for reader in readers]
            place = next((part[-1] for part in parts if np.any(part[-1][0])), parts[0][-1])
            yield [*(column for part in parts for column in part[:-1]), place]

    shortest = min((recipe.count for recipe in recipes if recipe.count != INFINITE), default=INFINITE)
    return Recipe(lambda run: stream(_side_by_side(recipes, run)), shortest)


def chosen(selector: Recipe, *recipes: Recipe) -> Recipe:
    """Each element comes from the dataset that the selector names. Those that have ended are passed over."""

    def stream(choices: Reader, *others: Reader) -> Stream:
        readers = dict(enumerate(others))
        while readers:
            try:
                if (choice := choices.next()) is None:
                    return
                if not 0 <= (number := int(choice[0])) < len(recipes):
                    raise invalid(f"the choice {number} is not in [0, {len(recipes)})")
                if number in readers and readers[number].ready():
                    yield readers[number].take(1)
                else:
                    readers.pop(number, None)
            except OpError as error:
                yield error

    return Recipe(lambda run: stream(*_side_by_side([selector, *recipes], run)))


def ignore_errors(source: Recipe) -> Recipe:
    return Recipe(lambda run: (item for item in source.open(run) if not isinstance(item, OpError)))


def only_element(source: Recipe) -> Recipe:
    def stream(run: Run) -> Stream:
        reader = Reader(source.open(run))
        if (arrays := reader.next()) is None or reader.ready():
            raise invalid(f"the dataset must have one element, but has {'none' if arrays is None else 'more'}")
        yield chunks.single(arrays)

    return Recipe(stream, 1)


def counted(source: Recipe) -> Recipe:
    return sources.tensors([np.array(source.count, np.int64)])


def unique(source: Recipe) -> Recipe:
    def stream(run: Run) -> Stream:
        seen = set()

        def fresh(chunk: Chunk) -> Stream:
            for row, array in enumerate(chunks.rows(chunk[0])):
                if (key := (array.shape, *array.flat)) not in seen:
                    seen.add(key)
                    yield chunks.part(chunk, row, row + 1)

        return each_chunk(source.open(run), fresh)

    return Recipe(stream)


def windows(stream: Stream, size: int, shift: int, stride: int, drop: bool) -> Iterator[Chunk | OpError]:
    """Each chunk of the result is one window."""
    span, held, count, start = (size - 1) * stride + 1, [], 0, 0
    for item in itertools.chain(stream, [None]):
        if isinstance(item, OpError):
            yield item
            continue
        if item is not None:
            held.append(item)
            count += len(item[-1])
        if start < count and (item is None or start + span <= count):
            whole = chunks.joined(held)
            while start + (1 if item is None and not drop else span) <= count:
                yield chunks.part(whole, start, start + span, stride)
                start += shift
            held = [chunks.part(whole, start)] if start < count else []
            count, start = max(count - start, 0), max(start - count, 0)


def window(source: Recipe, size: int, shift: int, stride: int, drop: bool, widths: tuple[int, ...]) -> Recipe:
    """Each tensor, which has so many columns, becomes a dataset."""
    require_positive(size=size, shift=shift, stride=stride)
    spans = list(itertools.pairwise([0, *itertools.accumulate(widths)]))

    def datasets(chunk: Chunk) -> Stream:
        yield chunks.single([boxed(sources.in_memory([*chunk[start:end], chunk[-1]])) for start, end in spans])

    starts = source.count - (size - 1) * stride * drop
    count = source.count if source.count < 0 else len(range(0, starts, shift))
    return Recipe(lambda run: each_chunk(windows(source.open(run), size, shift, stride, drop), datasets), count)
