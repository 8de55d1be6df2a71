"""The step that runs one of two programs."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from stillflow.core.errors import OpError
from stillflow.core.spec import Array, Spec
from stillflow.core.tensor import Operation
from stillflow.runtime.emitter import Emitter, Prepare
from stillflow.runtime.program import Executable, Program, Step, is_numeric, refusal
from stillflow.runtime.regions import Absent, Link, either, failing, filled, inward, region_step


@dataclass(frozen=True, eq=False)
class Branching:
    predicate: Spec
    captures: list[Link]
    sides: list[Program]
    """For true and for false. Both take all the captures."""
    outputs: list[Spec]
    prepare: Prepare
    repeats = 0.5

    @property
    def steps(self) -> list[Step]:
        return [step for side in self.sides for step in side.steps]

    @functools.cached_property
    def compiles(self) -> bool:
        return all(step.compiles for step in self.steps) and all(is_numeric(r) for s in self.sides for r in s.results)

    def step(self, op: Operation) -> Step:
        return region_step(self, [self.predicate, *(link.outer for link in self.captures)], self.outputs, op)

    def narrowed(self, live: set[Spec]) -> "Branching":
        kept = [position for position, spec in enumerate(self.outputs) if spec in live]
        sides = [replace(side, results=[side.results[i] for i in kept]).pruned() for side in self.sides]
        used = {spec for side in sides for spec in side.uses()}
        captures = [link for link in self.captures if link.inner in used]
        sides = [replace(side, feeds=[link.inner for link in captures]) for side in sides]
        return replace(self, captures=captures, sides=sides, outputs=[self.outputs[i] for i in kept])

    def add_to(self, emitter: Emitter, new: Callable[[Spec], Spec]) -> Sequence[Spec]:
        """Adds the step for other inputs, and returns its outputs. A known predicate leaves just its branch."""
        op, predicate = emitter.op, new(self.predicate)
        if predicate.size not in (None, 1):
            raise refusal(op, "the predicate must be a scalar", [predicate.dims])
        if predicate.value is not None:
            side = self.sides[not predicate.value]
            inner = emitter.replay(side.steps, [(link.inner, new(link.outer)) for link in self.captures])
            return [inner(spec) for spec in side.results]
        captures = [Link(new(link.outer), inward(new(link.outer))) for link in self.captures]
        given = [(old.inner, link.inner) for old, link in zip(self.captures, captures, strict=True)]
        sides = [_remade(side, given, Emitter(self.prepare)) for side in self.sides]
        pairs = list(zip(*(side.results for side in sides), strict=True))
        outputs = [_known(*pair) or either(*pair) for pair in pairs]
        captures = [link for link in captures if link.inner.value is None]
        sides = [replace(side, results=list(map(filled, side.results, outputs))) for side in sides]
        step = Branching(predicate, captures, sides, outputs, self.prepare)
        emitter.steps.append(step.narrowed({spec for spec in outputs if spec.value is None}).step(op))
        return outputs

    @functools.cached_property
    def _executables(self) -> list[Executable]:
        return [self.prepare(side) for side in self.sides]

    def run(self, predicate: Array, *captures: Array) -> Sequence[Array]:
        if predicate.size != 1:
            raise ValueError("the predicate must be a scalar")
        return self._executables[not predicate](*captures)


def _remade(side: Program, given: list[tuple[Spec, Spec]], emitter: Emitter) -> Program:
    try:
        new = emitter.replay(side.steps, given)
    except OpError as error:
        return Program.inner([], [failing(error)], [Absent(spec.dtype, spec.dims) for spec in side.results])
    return Program.inner([], emitter.steps, list(map(new, side.results)))


def _known(first: Spec, second: Spec) -> Spec | None:
    """The constant that an output is whenever it matters."""
    given = [spec for spec in (first, second) if not isinstance(spec, Absent)]
    if not given:
        return first
    return given[0] if len(given) == 1 and given[0].value is not None else None
