"""The stages that call a program's functions."""

import itertools
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from stillflow.core.errors import OpError
from stillflow.core.spec import Array
from stillflow.ops.resources import boxed, held
from stillflow.pipelines import chunks, sequencing, sources, threads
from stillflow.pipelines.chunks import Chunk, Reader, Stream, invalid
from stillflow.pipelines.functions import Closure
from stillflow.pipelines.recipes import Recipe, Run


def mapped(source: Recipe, function: Closure, calls: int = 1) -> Recipe:
    def stream(run: Run) -> Stream:
        results = function.side_by_side(run, source.open(run), threads.cores() if calls == -1 else calls)
        return (item if isinstance(item, OpError) else item[1] for item in results)

    return Recipe(stream, source.count, is_map=True)


def _stage(source: Recipe, stream: Callable[[Run, Stream], Stream], may_stop: bool = False) -> Recipe:
    """For a generator, which would not open its source before it is read."""

    def open_both(run: Run) -> Stream:
        run = run.stoppable() if may_stop else run
        return stream(run, source.open(run))

    return Recipe(open_both)


def filtered(source: Recipe, predicate: Closure) -> Recipe:
    def stream(run: Run, elements: Stream) -> Stream:
        for item in predicate.results(run, elements):
            if isinstance(item, OpError):
                yield item
            elif (verdicts := item[1][0]).ndim > 1 or verdicts.dtype != bool:
                yield invalid("the predicate of a filter must return one boolean")
            elif len(kept := verdicts.nonzero()[0]):
                yield item[0] if len(kept) == len(verdicts) else chunks.picked(item[0], kept)

    return _stage(source, stream)


def take_while(source: Recipe, predicate: Closure) -> Recipe:
    def stream(run: Run, elements: Stream) -> Stream:
        for item in predicate.results(run, elements):
            if isinstance(item, OpError):
                yield item
            elif item[1][0].all():
                yield item[0]
            else:
                yield from chunks.pieces(chunks.part(item[0], 0, item[1][0].argmin()))
                return

    return _stage(source, stream, may_stop=True)


def flattened(datasets: Recipe) -> Recipe:
    """The elements of a dataset's datasets, one after another."""

    def stream(run: Run) -> Stream:
        turns = map(run.into_turn, itertools.count())
        return sequencing.each_chunk(
            datasets.open(run), lambda chunk: (x for d in chunk[0] for x in d.open(next(turns)))
        )

    return Recipe(stream)


def flat_map(source: Recipe, function: Closure) -> Recipe:
    return flattened(mapped(source, function))


def interleaved(
    datasets: Recipe, cycle_length: int, block: int, hands_on: bool = False, is_serial: bool = False
) -> Recipe:
    """Takes `block` elements in turn from so many datasets. One that ends loses its turn to the next.

    With `hands_on` the next takes only the rest of that turn, once there is no dataset to fill the gap.
    If it `is_serial`, a seeded shuffle goes on from that of the dataset whose place it takes.
    """
    length = threads.cores() if cycle_length == -1 else cycle_length
    sequencing.require_positive(cycle_length=length, block_length=block)

    def stream(run: Run, inner: Stream) -> Stream:
        waiting, cycle, left = Reader(inner), deque[Reader | None]([None] * length), block
        run, turns, rotations = run.stoppable(), itertools.count(), 0

        def following() -> Reader | None:
            if (found := waiting.next()) is None:
                return None
            return Reader(held(found[0]).open(run.into_turn(rotations % length if is_serial else next(turns))))

        while cycle:
            try:
                if hands_on and None in cycle:
                    cycle = deque(filter(None, (reader or following() for reader in cycle)))
                elif (reader := cycle[0] or following()) is None:
                    cycle.popleft()
                elif cycle[0] is None:
                    cycle[0] = reader
                elif not reader.ready():
                    cycle[0] = following() if hands_on else None
                    left = left if hands_on and cycle[0] is None else 0
                elif left == block and (rounds := min(other.held if other else 0 for other in cycle) // block) > 1:
                    parts = chunks.joined([other.take(rounds * block) for other in cycle if other])
                    order = np.arange(len(parts[-1])).reshape(len(cycle), rounds, block).swapaxes(0, 1)
                    yield chunks.picked(parts, order.ravel())
                else:
                    left -= (count := min(left, reader.held))
                    yield reader.take(count)
            except OpError as error:
                yield error
            if not left:
                cycle.rotate(-1)
                left, rotations = block, rotations + 1

    return _stage(datasets, stream)


def interleave(
    source: Recipe, function: Closure, cycle_length: int, block: int, hands_on: bool, is_serial: bool
) -> Recipe:
    return interleaved(mapped(source, function), cycle_length, block, hands_on, is_serial)


def scan(source: Recipe, initial: list[Array], function: Closure) -> Recipe:
    """The function takes the state and an element, and returns the new state and a result."""
    initial = list(map(sources.kept, initial))

    def stream(run: Run) -> Stream:
        state: Sequence[Array] = initial

        def steps(chunk: Chunk) -> Stream:
            nonlocal state
            for row in range(len(chunk[-1])):
                try:
                    results = function.call(run, [*state, *chunks.element(chunk, row)])
                except OpError as error:
                    yield error
                else:
                    state = results[: len(state)]
                    yield chunks.single(results[len(state) :])

        return sequencing.each_chunk(source.open(run), steps)

    return Recipe(stream, source.count)


def reduce(source: Recipe, initial: list[Array], function: Closure) -> Recipe:
    """One element: the state after the function has met all those of the source."""
    initial = list(map(sources.kept, initial))

    def stream(run: Run) -> Stream:
        state: Sequence[Array] = initial
        reader = Reader(source.open(run))
        while (arrays := reader.next()) is not None:
            state = function.call(run, [*state, *arrays])
        yield chunks.single(state)

    return Recipe(stream, 1)


def group_by_window(source: Recipe, key: Closure, reducer: Closure, window_size: Closure) -> Recipe:
    """Elements with one key gather until there are enough. What remains at the end goes in the order of the keys."""

    def stream(run: Run, elements: Stream) -> Stream:
        groups, counts, sizes = dict[int, list[Chunk]](), dict[int, int](), dict[int, int]()

        def flush(number: int, group: list[Chunk]) -> Stream:
            try:
                (dataset,) = reducer.call(run, [np.array(number), boxed(sources.in_memory(chunks.joined(group)))])
                yield from held(dataset).open(run)
            except OpError as error:
                yield error

        for item in key.results(run, elements):
            if isinstance(item, OpError):
                yield item
                continue
            chunk, keys, full = item[0], item[1][0], []
            for number in dict.fromkeys(keys.tolist()):
                if number not in sizes:
                    sizes[number] = int(window_size.call(run, [np.array(number)])[0])
                    sequencing.require_positive(window_size=sizes[number])
                rows = np.flatnonzero(keys == number)
                while len(rows) >= (room := sizes[number] - counts.get(number, 0)):
                    full.append((rows[room - 1], number, [*groups.pop(number, ()), chunks.picked(chunk, rows[:room])]))
                    rows, counts[number] = rows[room:], 0
                if len(rows):
                    groups.setdefault(number, []).append(chunks.picked(chunk, rows))
                    counts[number] = counts.get(number, 0) + len(rows)
            for _, number, group in sorted(full):
                yield from flush(number, group)
        for number in sorted(groups):
            yield from flush(number, groups[number])

    return _stage(source, stream)


def group_by_reducer(source: Recipe, key: Closure, start: Closure, step: Closure, finish: Closure) -> Recipe:
    def stream(run: Run, elements: Stream) -> Stream:
        states: dict[int, Sequence[Array]] = {}
        for item in key.results(run, elements):
            if isinstance(item, OpError):
                yield item
                continue
            for row, number in enumerate(item[1][0].tolist()):
                state = states.get(number) or start.call(run, [np.array(number)])
                states[number] = step.call(run, [*state, *chunks.element(item[0], row)])
        yield from (chunks.single(finish.call(run, states[number])) for number in sorted(states))

    return _stage(source, stream)
