"""The step that runs a program again and again."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stillflow.core import dtypes
from stillflow.core.errors import OpError
from stillflow.core.rows import Blank
from stillflow.core.spec import Spec
from stillflow.core.tensor import Operation
from stillflow.runtime import host
from stillflow.runtime.emitter import Emitter, Prepare
from stillflow.runtime.loop_driver import Driver
from stillflow.runtime.loop_motion import add_loop
from stillflow.runtime.program import Executable, Program, Step, is_numeric, refusal
from stillflow.runtime.regions import (
    Absent,
    Link,
    either,
    failing,
    filled,
    inward,
    region_step,
    stack_of,
    variable_like,
)

_GUESSED_PASSES = 16
_SIMULATED_PASSES = 1 << 14


class Carry(NamedTuple):
    initial: Spec
    inner: Spec
    update: Spec
    final: Spec


@dataclass(frozen=True, eq=False)
class Looping:
    limit: Spec
    count: Spec
    carries: list[Carry]
    items: list[Link]
    captures: list[Link]
    stacks: list[Link]
    steps: Sequence[Step]
    conditional: bool
    """It also ends once the first carried value is false."""
    reverse: bool
    prepare: Prepare
    capacity: int | None = None
    """If given, its sequences and stacks have this many rows, of which those past the last pass are zero."""

    @property
    def inputs(self) -> list[Spec]:
        return [self.limit, *(c.initial for c in self.carries), *(link.outer for link in (*self.items, *self.captures))]

    @property
    def outputs(self) -> list[Spec]:
        return [self.count, *(carry.final for carry in self.carries), *(link.outer for link in self.stacks)]

    @functools.cached_property
    def body(self) -> Program:
        feeds = [part.inner for parts in (self.carries, self.items, self.captures) for part in parts]
        return Program.inner(feeds, self.steps, [*(c.update for c in self.carries), *(s.inner for s in self.stacks)])

    @property
    def passes(self) -> int | None:
        return None if self.conditional or self.limit.value is None else max(int(self.limit.value), 0)

    @property
    def rows(self) -> int | None:
        return self.capacity or self.passes

    @property
    def repeats(self) -> float:
        return (self.capacity * 0.8 if self.capacity else _GUESSED_PASSES) if self.passes is None else self.passes

    @functools.cached_property
    def compiles(self) -> bool:
        """XLA has no growing stack, so it needs the number of passes of a loop that reads or writes rows."""
        bounded = self.rows is not None or not (self.items or self.stacks)
        return bounded and all(step.compiles for step in self.steps) and all(map(is_numeric, self.body.feeds))

    def step(self, op: Operation) -> Step:
        return region_step(self, self.inputs, self.outputs, op)

    def narrowed(self, live: set[Spec]) -> "Looping":
        stacks = [link for link in self.stacks if link.outer in live]
        used = {carry.inner for carry in self.carries if carry.final in live}
        used |= {carry.inner for carry in self.carries[: self.conditional]}
        while True:
            carries = [carry for carry in self.carries if carry.inner in used]
            body = replace(self, carries=carries, stacks=stacks).body.pruned()
            used |= set(body.uses())
            if sum(carry.inner in used for carry in self.carries) == len(carries):
                break
        items, captures = ([link for link in links if link.inner in used] for links in (self.items, self.captures))
        return replace(self, carries=carries, items=items, captures=captures, stacks=stacks, steps=body.steps)

    def add_to(self, emitter: Emitter, new: Callable[[Spec], Spec]) -> Sequence[Spec]:
        """Adds the step for other inputs, and returns its outputs."""
        op, limit = emitter.op, new(self.limit)
        loop = _counted(self._remade(limit, new))
        for link in loop.items:
            if loop.passes is not None and link.outer.dims and link.outer.dims[0] not in (None, loop.passes):
                raise refusal(op, f"a sequence has {link.outer.dims[0]} rows where {loop.passes} are needed")
        loop = replace(
            loop,
            count=Spec(dtypes.int32, ()),
            stacks=[Link(stack_of(link.inner, loop.rows), link.inner) for link in loop.stacks],
        )
        finals = [carry.initial if carry.update is carry.inner else carry.final for carry in loop.carries]
        count = loop.count if loop.passes is None else Spec.of(np.array(loop.passes, np.int32))
        outputs = [count, *finals, *(link.outer for link in loop.stacks)]
        moved = add_loop(emitter, _without_constants(loop).narrowed({s for s in outputs if s.value is None}), op)
        return [moved.get(spec, spec) for spec in outputs]

    def _remade(self, limit: Spec, new: Callable[[Spec], Spec]) -> "Looping":
        """The body for the most exact shapes that hold on every pass."""
        initial = [new(carry.initial) for carry in self.carries]
        steady = [
            carry.update is carry.inner and not (self.conditional and i == 0) for i, carry in enumerate(self.carries)
        ]
        inner = [inward(spec) if same else variable_like(spec) for spec, same in zip(initial, steady, strict=True)]
        items = [Link(new(link.outer), _row_of(new(link.outer))) for link in self.items]
        captures = [Link(new(link.outer), inward(new(link.outer))) for link in self.captures]
        while True:
            emitter = Emitter(self.prepare)
            feeds = [*inner, *(link.inner for link in (*items, *captures))]
            try:
                mapped = emitter.replay(self.steps, zip(self.body.feeds, feeds, strict=True))
                results = list(map(mapped, self.body.results))
            except OpError as error:
                emitter.steps = [failing(error)]
                results = [*inner, *(Absent(link.inner.dtype, link.inner.dims) for link in self.stacks)]
            wider = [
                spec if spec is update else either(spec, update) for spec, update in zip(inner, results, strict=False)
            ]
            if all(
                a.dims == b.dims and isinstance(a, Blank) == isinstance(b, Blank)
                for a, b in zip(inner, wider, strict=True)
            ):
                break
            inner = wider
        carries = [
            Carry(filled(start, spec), spec, update, variable_like(spec))
            for start, spec, update in zip(initial, inner, results, strict=False)
        ]
        stacks = [Link(row, row) for row in results[len(carries) :]]
        return replace(
            self, limit=limit, carries=carries, items=items, captures=captures, stacks=stacks, steps=emitter.steps
        )

    @functools.cached_property
    def run(self) -> Executable:
        return Driver(self).run


def _row_of(sequence: Spec) -> Spec:
    if sequence.value is not None and sequence.value.size and not sequence.value.strides[0]:
        return inward(Spec.of(sequence.value[0, ...]))
    return Spec(sequence.dtype, sequence.dims and sequence.dims[1:])


def _without_constants(loop: Looping) -> Looping:
    """Constants need no passing in, and a value that no pass changes needs no carrying."""
    flag, others = loop.carries[: loop.conditional], loop.carries[loop.conditional :]
    steady = [Link(carry.initial, carry.inner) for carry in others if carry.update is carry.inner]
    return replace(
        loop,
        carries=flag + [carry for carry in others if carry.update is not carry.inner],
        items=[link for link in loop.items if link.inner.value is None],
        captures=[link for link in loop.captures + steady if link.inner.value is None],
    )


def _counted(loop: Looping) -> Looping:
    """If constants alone decide when the loop ends, runs that part of it to learn the number of passes."""
    if not loop.conditional or loop.limit.value is None:
        return loop
    carries = loop.carries[:1]
    while True:
        steps, involved = loop.body.ancestors([carry.update for carry in carries])
        if len(wider := [loop.carries[0], *(c for c in loop.carries[1:] if c.inner in involved)]) == len(carries):
            break
        carries = wider
    sources = [*(carry.initial for carry in carries), *(link.inner for link in loop.captures if link.inner in involved)]
    if any(spec.value is None for spec in sources) or any(step.may_fail or step.region for step in steps):
        return loop
    advance = host.build(Program.inner([carry.inner for carry in carries], steps, [carry.update for carry in carries]))
    values = [carry.initial.value for carry in carries]
    for passes in range(_SIMULATED_PASSES):
        if passes >= loop.limit.value or not values[0]:
            return replace(loop, conditional=False, limit=Spec.of(np.array(passes, np.int32)))
        values = list(advance(*values))
    return loop
