"""Running a plan: choosing a program for the feeds' shapes, and an executor for the program."""

import operator
from collections import Counter
from collections.abc import Sequence
from typing import Any

from stillflow.core import dims as dims_
from stillflow.core.evaluate import SMALL
from stillflow.core.spec import Array, Spec
from stillflow.runtime import costs, host, partition
from stillflow.runtime.engine import Engine, Queue
from stillflow.runtime.lowering import lower
from stillflow.runtime.plan import Plan
from stillflow.runtime.program import Executable, Program

_EAGER_VARIANTS = 4
"""So many sets of shapes get a program of their own at first sight. Later ones must recur."""
_SIGHTINGS = 12
_MAX_VARIANTS = 256
_MAX_TRACKED = 4096

_shape_of = operator.attrgetter("shape")


class _Variant:
    """A program for one set of shapes. It runs on NumPy until that has cost as much as compiling would."""

    def __init__(self, program: Program, engine: Engine, compiles: bool) -> None:
        self.queue: Queue | None = None
        self.spent = 0.0
        self.run: Executable = host.build(program)
        self._engine, self._program, self._on_numpy = engine, program, self.run
        if compiles and engine.xla_is_safe and engine.forced != "numpy" and program.steps:
            self._cost = costs.on_numpy(program.steps)
            self._price = 0.0 if engine.forced else costs.compiling(program.steps)
            self._session_price = 0.0 if engine.forced else self._price + costs.STARTING_XLA
            self.run = self._run_and_count

    def _run_and_count(self, *feeds: Array) -> Sequence[Array]:
        engine = self._engine
        if self.spent >= self._price and engine.spent >= self._session_price:
            self._compile()
            engine.queue = self.queue
            return self.run(*feeds)
        self.spent += self._cost
        engine.spent += self._cost
        return self._on_numpy(*feeds)

    def _compile(self) -> None:
        cut = partition.split(self._program, always=bool(self._engine.forced))
        if not cut.segments:
            self.run = self._on_numpy
            return
        from stillflow.runtime.xla.assembly import assemble

        self.run, self.queue = assemble(cut, self._engine.store, self._engine.use_gpu)


class Dispatcher:
    """Runs one plan in one session."""

    def __init__(self, plan: Plan, engine: Engine) -> None:
        self._plan, self._engine = plan, engine
        self._by_value: list[int] = []
        """The feeds that decide shapes, and so join the key with their elements."""
        self._forget()

    def _forget(self) -> None:
        self._generation = self._engine.store.generation
        self._variants: dict[Any, _Variant] = {}
        self._sightings: Counter[Any] = Counter()
        self._general: _Variant | None = None

    @property
    def worth(self) -> float:
        """The cost that its programs have run up, which forgetting them would set back."""
        return sum(variant.spent for variant in self._variants.values())

    def run(self, feeds: list[Array]) -> Sequence[Array]:
        engine = self._engine
        with engine.lock:
            if self._generation != engine.store.generation:
                self._forget()
            key = tuple(map(_shape_of, feeds))
            if self._by_value:
                key += tuple([feeds[i].tobytes() if feeds[i].size <= SMALL else None for i in self._by_value])
            variant = self._variants.get(key) or self._choose(key, feeds)
            if engine.queue is not variant.queue:
                engine.drain()
                engine.queue = variant.queue
            return variant.run(*feeds)

    def _choose(self, key: Any, feeds: list[Array]) -> _Variant:
        for tensor, feed in zip(self._plan.feeds, feeds, strict=True):
            if not dims_.fits(tensor.spec.dims, feed.shape):
                reason = f"Cannot feed value of shape {feed.shape} for Tensor {tensor.name!r}, which has shape"
                raise ValueError(tensor.op.blame(f"{reason} '{tensor.shape}'"))
        if len(self._sightings) > _MAX_TRACKED:
            self._sightings.clear()
        self._sightings[key] += 1
        recurs = self._sightings[key] >= _SIGHTINGS and len(self._variants) < _MAX_VARIANTS
        if recurs or len(self._variants) < _EAGER_VARIANTS or self._engine.forced == "xla":
            return self._specialize(key, feeds)
        if self._general is not None:
            return self._general
        specs = [Spec(tensor.spec.dtype, tensor.spec.dims) for tensor in self._plan.feeds]
        program, lasting = lower(self._plan, specs, self._engine.store)
        variant = _Variant(program, self._engine, compiles=False)
        self._general = variant if lasting else None
        return variant

    def _specialize(self, key: Any, feeds: list[Array]) -> _Variant:
        specs = [Spec(tensor.spec.dtype, feed.shape) for tensor, feed in zip(self._plan.feeds, feeds, strict=True)]
        for i in self._by_value:
            specs[i].value = feeds[i].copy() if feeds[i].size <= SMALL else None
        program, lasting = lower(self._plan, specs, self._engine.store)
        if deciding := [i for i in _feeds_deciding_shapes(program) if i not in self._by_value]:
            self._by_value += deciding
            self._forget()
            return self._specialize(key + tuple(feeds[i].tobytes() for i in deciding), feeds)
        variant = _Variant(program, self._engine, compiles=lasting)
        if lasting:
            self._variants[key] = variant
        return variant


def _feeds_deciding_shapes(program: Program) -> list[int]:
    """The feeds whose values alone stand between some step and a known shape."""
    few = {spec: i for i, spec in enumerate(program.feeds) if spec.value is None and (spec.size or 0) <= SMALL}
    if not few or not (open_inputs := [spec for step in program.steps for spec in step.open_inputs()]):
        return []
    sources = {spec: {i} for spec, i in few.items()}
    for step in program.steps:
        unknown = [spec for spec in step.inputs if spec.value is None]
        if step.definition.pure and step.settled and all(spec in sources for spec in unknown):
            sources.update(dict.fromkeys(step.outputs, set().union(*(sources[spec] for spec in unknown))))
    return sorted(set().union(*(sources.get(spec, ()) for spec in open_inputs)))
