"""Running a loop from the host: pass by pass or, where XLA could take the body, in stretches of many passes.

A stretch is a loop with room for a fixed number of rows. One compiled program thus serves sequences of any length.
"""

import contextlib
import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stillflow.core import dtypes
from stillflow.core.errors import OpError
from stillflow.core.evaluate import SMALL
from stillflow.core.rows import Rows, rows_of, stacked
from stillflow.core.spec import Array, Spec
from stillflow.runtime.emitter import Emitter, specialize
from stillflow.runtime.program import Executable, Program, nested

if TYPE_CHECKING:
    from stillflow.runtime.looping import Looping

_STRETCH_BYTES = 4 << 20
_SHORTEST_STRETCH, _LONGEST_STRETCH = 8, 64
_MAX_STRETCHES = 16


class _Stretch(NamedTuple):
    run: Executable
    capacity: int


class Driver:
    def __init__(self, loop: "Looping") -> None:
        self.loop = loop
        self._order = slice(None, None, -1 if loop.reverse else 1)
        self._stretches: dict[Any, _Stretch | None] = {}

    def run(self, limit: Array, *inputs: Array) -> Sequence[Array]:
        loop, width = self.loop, len(self.loop.carries)
        carried, sequences = inputs[:width], inputs[width : width + len(loop.items)]
        captures = inputs[width + len(sequences) :]
        if lengths := {len(sequence) for sequence in sequences} - {loop.capacity or int(limit)}:
            raise ValueError(f"a sequence has {lengths.pop()} rows where {limit} are needed")
        if not loop.compiles and limit > 0 and (stretch := self._stretch_for(carried, sequences, captures)):
            return self._by_stretches(stretch, int(limit), carried, sequences, captures)
        return self._by_passes(max(int(limit), 0), carried, sequences, captures)

    @functools.cached_property
    def _body(self) -> Executable:
        return self.loop.prepare(self.loop.body)

    def _by_passes(self, limit: int, carried: Any, sequences: Any, captures: Any) -> list[Array]:
        loop, body, width, order = self.loop, self._body, len(carried), self._order
        rows = [
            (s if type(s) is np.ndarray and not s.dtype.hasobject else _listed(s))[:limit][order] for s in sequences
        ]
        count, kept = 0, []
        for items in zip(*rows, strict=True) if rows else itertools.repeat((), limit):
            if loop.conditional and not carried[0]:
                break
            results = body(*carried, *items, *captures)
            carried, count = results[:width], count + 1
            if loop.stacks:
                kept.append(results[width:])
        columns = zip(*kept[order], strict=True) if kept else itertools.repeat(())
        models = [link.inner for link in loop.stacks] if kept else self._row_models(carried, sequences, captures)
        stacks = list(map(stacked, columns, models))
        return [np.int32(count), *carried, *([_padded(s, loop.capacity) for s in stacks] if loop.capacity else stacks)]

    def _shapes(self, carried: Any, sequences: Any, captures: Any) -> list[Any]:
        """Of the body's feeds."""
        return [
            *(x.shape for x in carried),
            *(x.shape and x.shape[1:] for x in sequences),
            *(x.shape for x in captures),
        ]

    def _row_models(self, *inputs: Any) -> Sequence[Spec]:
        """What the rows would have looked like, for a loop that made no pass."""
        loop = self.loop
        models = [link.inner for link in loop.stacks]
        if any(model.size is None for model in models):
            feeds = [
                Spec(feed.dtype, shape) for feed, shape in zip(loop.body.feeds, self._shapes(*inputs), strict=True)
            ]
            with contextlib.suppress(OpError):
                return specialize(loop.body, feeds, loop.prepare).results[len(loop.carries) :]
        return models

    @functools.cached_property
    def _deciding(self) -> list[int] | None:
        """The captures whose values decide shapes in the body. None if XLA could never take it."""
        steps = list(nested(self.loop.steps))
        if not steps or any(step.definition.effect for step in steps):
            return None
        if any(spec.dtype is dtypes.string for step in steps for spec in step.outputs):
            return None
        needed: set[Spec] = set()
        for step in reversed(self.loop.steps):
            needed.update(step.open_inputs())
            if step.region and not step.compiles:
                needed.update(spec for spec in step.inputs if spec.dtype in dtypes.INDEX)
            elif step.definition.name not in ("Shape", "Size", "Rank") and not needed.isdisjoint(step.outputs):
                needed.update(step.inputs)
        links = enumerate(self.loop.captures)
        return [i for i, link in links if link.inner in needed and link.inner.dtype in dtypes.INDEX]

    def _stretch_for(self, carried: Any, sequences: Any, captures: Any) -> _Stretch | None:
        if self._deciding is None or any(_is_many(captures[i]) for i in self._deciding):
            return None
        shapes = self._shapes(carried, sequences, captures)
        key = *shapes, *(captures[i].tobytes() for i in self._deciding)
        if key not in self._stretches and len(self._stretches) < _MAX_STRETCHES and None not in shapes:
            feeds = [Spec(feed.dtype, shape) for feed, shape in zip(self.loop.body.feeds, shapes, strict=True)]
            for i in self._deciding:
                feeds[len(carried) + len(sequences) + i].value = np.array(captures[i])
            self._stretches[key] = None
            with contextlib.suppress(OpError):
                self._stretches[key] = self._make_stretch(feeds)
        return self._stretches.get(key)

    def _make_stretch(self, feeds: list[Spec]) -> _Stretch | None:
        loop, width = self.loop, len(self.loop.carries)
        body = specialize(loop.body, feeds, loop.prepare)
        if not all(step.compiles for step in body.steps):
            return None
        items = feeds[width : width + len(loop.items)]
        row_bytes = sum(spec.nbytes for spec in (*items, *body.results[width:]))
        capacity = min(max(_STRETCH_BYTES // max(row_bytes, 1), _SHORTEST_STRETCH), _LONGEST_STRETCH)
        for item in items:
            item.dims = (capacity, *item.shape)
        inputs = [Spec(dtypes.int32, ()), *feeds]
        # One outer value may be several inputs, so each gets a name of its own first.
        names = [Spec(spec.dtype, spec.dims) for spec in inputs]
        rest = iter(names[1:])
        stretch = replace(
            loop,
            limit=names[0],
            carries=[carry._replace(initial=next(rest)) for carry in loop.carries],
            items=[link._replace(outer=next(rest)) for link in loop.items],
            captures=[link._replace(outer=next(rest)) for link in loop.captures],
            capacity=capacity,
        )
        emitter = Emitter(loop.prepare)
        emitter.op = loop.steps[0].op
        outputs = stretch.add_to(emitter, dict(zip(names, inputs, strict=True)).__getitem__)
        program = Program.inner(
            [name if spec.value is not None else spec for name, spec in zip(names, inputs, strict=True)],
            emitter.steps,
            outputs,
        ).pruned()
        return _Stretch(loop.prepare(program), capacity) if all(step.compiles for step in program.steps) else None

    def _by_stretches(self, stretch: _Stretch, limit: int, carried: Any, sequences: Any, captures: Any) -> list[Array]:
        width, capacity, total, pieces = len(carried), stretch.capacity, 0, []
        sequences = [np.asarray(sequence) for sequence in sequences]
        step = capacity if sequences or self.loop.stacks else limit
        for start in range(0, limit, step)[self._order]:
            wanted = min(step, limit - start)
            rows = [_padded(sequence[start : start + wanted], capacity) for sequence in sequences]
            count, *results = stretch.run(np.int32(wanted), *carried, *rows, *captures)
            carried, total = results[:width], total + int(count)
            pieces.append([stack[:count] for stack in results[width:]])
            if count < wanted:
                break
        return [np.int32(total), *carried, *map(np.concatenate, zip(*pieces[self._order], strict=True))]


def _is_many(values: Any) -> bool:
    """Too many, or too ragged, to be part of a key."""
    return type(values) is Rows or values.size > SMALL


def _listed(sequence: Any) -> list[Array]:
    return [sequence[index] if row is None else row for index, row in enumerate(rows_of(sequence))]


def _padded(rows: Array, capacity: int) -> Array:
    if len(rows) == capacity:
        return rows
    padded = np.zeros((capacity, *rows.shape[1:]), rows.dtype)
    padded[: len(rows)] = rows
    return padded
