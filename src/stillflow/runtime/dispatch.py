"""Running a plan: choosing a program for the feeds' shapes, and an executor for the program."""

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

from stillflow.core import dims as dims_
from stillflow.core.evaluate import SMALL
from stillflow.core.spec import Array, Spec
from stillflow.runtime import costs, host, partition
from stillflow.runtime.engine import Engine, Queue
from stillflow.runtime.fusion import fuse_updates
from stillflow.runtime.lowering import lower
from stillflow.runtime.plan import Plan
from stillflow.runtime.program import Executable, Program
from stillflow.runtime.source import Source

_EAGER_VARIANTS = 4
"""So many sets of shapes get a program of their own at first sight. Later ones must recur."""
_SIGHTINGS = 12
_MAX_VARIANTS = 256
_MAX_TRACKED = 4096


class _Variant:
    """A program for one set of shapes. It runs on NumPy until XLA would have saved what compiling costs."""

    def __init__(self, program: Program, engine: Engine, compiles: bool) -> None:
        self.queue: Queue | None = None
        self.forgone = 0.0
        fused = fuse_updates(program, engine.store)
        self.run: Executable = host.build(fused)
        self._engine, self._program, self._on_numpy = engine, program, self.run
        if compiles and engine.xla_is_safe and engine.forced != "numpy" and program.steps:
            self._saving = costs.on_numpy(fused.steps) - costs.per_run_on_xla(program)
            self._price = 0.0 if engine.forced else costs.compiling(program.steps)
            self._session_price = 0.0 if engine.forced else self._price + costs.STARTING_XLA
            if self._saving > 0 or engine.forced:
                self.run = self._run_and_count

    def _run_and_count(self, *feeds: Array) -> Sequence[Array]:
        engine = self._engine
        if self.forgone >= self._price and engine.forgone >= self._session_price:
            self._compile()
            engine.queue = self.queue
            return self.run(*feeds)
        self.forgone += self._saving
        engine.forgone += self._saving
        return self._on_numpy(*feeds)

    def _compile(self) -> None:
        cut = partition.split(self._program, always=bool(self._engine.forced))
        if not cut.segments:
            self.run = self._on_numpy
            return
        try:
            from stillflow.runtime.xla.assembly import assemble

            self.run, self.queue = assemble(cut, self._engine.store, self._engine.use_gpu)
        except Exception as error:
            if self._engine.forced:
                raise
            # The program never asked for XLA, and its training should not end here.
            self.run = self._on_numpy
            warnings.warn(f"a step stays on NumPy, because compiling it failed: {error!r}", stacklevel=1)


class Dispatcher:
    """Runs one plan in one session."""

    def __init__(self, plan: Plan, engine: Engine) -> None:
        self._plan, self._engine = plan, engine
        self._by_value: list[int] = []
        """The feeds that decide shapes, and so join the key with their elements."""
        self._variants: dict[Any, _Variant] = {}
        self._sightings: Counter[Any] = Counter()
        self._general: _Variant | None = None
        engine.store.dependents.add(self)

    def forget(self) -> None:
        self._variants.clear()
        self._sightings.clear()
        self._general = None

    @property
    def worth(self) -> float:
        """How far its programs have come toward XLA, which forgetting them would undo."""
        return sum(variant.forgone for variant in self._variants.values())

    def write_run(self, source: Source, feeds: list[str]) -> None:
        """Adds the lines that run the plan on these arrays, and leave its fetches in result0, result1 and so on."""
        engine, arguments = source.bind(self._engine), ", ".join(feeds)
        results = [f"result{number}" for number in range(len(self._plan.fetches))]
        source.lines += [
            f"with {source.bind(self._engine.lock)}:",
            f"    variant = {source.bind(self._variants.get)}(({''.join(f'{feed}.shape,' for feed in feeds)}))",
            f"    if variant is None or variant.queue is not {engine}.queue:",
            f"        variant = {source.bind(self._switch)}({arguments})",
            f"    [{', '.join(results)}] = variant.run({arguments})",
        ]

    def _switch(self, *feeds: Array) -> _Variant:
        variant = self._variants.get(self._key(feeds)) or self._choose(feeds)
        if self._engine.queue is not variant.queue:
            self._engine.drain()
            self._engine.queue = variant.queue
        return variant

    def _key(self, feeds: Sequence[Array]) -> tuple[Any, ...]:
        values = [feeds[i].tobytes() if feeds[i].size <= SMALL else None for i in self._by_value]
        return *[feed.shape for feed in feeds], *values

    def _choose(self, feeds: Sequence[Array]) -> _Variant:
        for tensor, feed in zip(self._plan.feeds, feeds, strict=True):
            if not dims_.fits(tensor.spec.dims, feed.shape):
                reason = f"Cannot feed value of shape {feed.shape} for Tensor {tensor.name!r}, which has shape"
                raise ValueError(tensor.op.blame(f"{reason} '{tensor.shape}'"))
        if len(self._sightings) > _MAX_TRACKED:
            self._sightings.clear()
        self._sightings[key := self._key(feeds)] += 1
        recurs = self._sightings[key] >= _SIGHTINGS and len(self._variants) < _MAX_VARIANTS
        if recurs or len(self._variants) < _EAGER_VARIANTS or self._engine.forced == "xla":
            return self._specialize(feeds)
        if self._general is not None:
            return self._general
        specs = [Spec(tensor.spec.dtype, tensor.spec.dims) for tensor in self._plan.feeds]
        program, lasting = lower(self._plan, specs, self._engine.store)
        variant = _Variant(program, self._engine, compiles=False)
        self._general = variant if lasting else None
        return variant

    def _specialize(self, feeds: Sequence[Array]) -> _Variant:
        specs = [Spec(tensor.spec.dtype, feed.shape) for tensor, feed in zip(self._plan.feeds, feeds, strict=True)]
        for i in self._by_value:
            specs[i].value = feeds[i].copy() if feeds[i].size <= SMALL else None
        program, lasting = lower(self._plan, specs, self._engine.store)
        if deciding := _feeds_deciding_shapes(program):
            self._by_value += deciding
            self.forget()
            return self._specialize(feeds)
        variant = _Variant(program, self._engine, compiles=lasting)
        if lasting:
            self._variants[self._key(feeds)] = variant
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
