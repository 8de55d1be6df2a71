"""Adding steps to a program: each is checked, folded or rewritten as far as what is known of its inputs allows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import registry
from stillflow.core.evaluate import fold, infer
from stillflow.core.registry import Attrs, OpDef
from stillflow.core.spec import Spec
from stillflow.core.tensor import Operation
from stillflow.runtime.program import Executable, Program, Step, refusal, unchecked
from stillflow.runtime.rewrites import REWRITES

_FOLDED_ELEMENTS = 1 << 16
_FOLDED_AT_ANY_SIZE = {"Fill", "BroadcastTo", "ZerosLike"}  # Their results are views of one element.

Prepare = Callable[[Program], Executable]
"""Makes a branch or loop body ready for the host to call."""


class Emitter:
    op: Operation
    """What errors blame."""

    def __init__(self, prepare: Prepare) -> None:
        self.prepare = prepare
        self.steps: list[Step] = []

    def emit(self, op_type: str, /, *inputs: Any, **attrs: Any) -> Spec:
        """Adds a step with one output. An input that is not a spec is a constant array."""
        specs = [item if isinstance(item, Spec) else Spec.of(np.asarray(item)) for item in inputs]
        return self.step(registry.lookup(op_type), specs, attrs)[0]

    def step(self, definition: OpDef, inputs: list[Spec], attrs: Attrs) -> list[Spec]:
        try:
            inferred = infer(definition, inputs, attrs)
            outputs = registry.as_list(inferred)
            if definition.pure and any(spec.value is None for spec in outputs) and _folds(definition, inputs, outputs):
                fold(definition, inputs, attrs, outputs)
            if outputs and all(spec.value is not None for spec in outputs):
                return outputs
            guard = definition.guard_for(inputs)
            step = Step(definition, inputs, attrs, outputs, isinstance(inferred, list), self.op, guard)
            if guard and step.settled and all(inputs[i].value is not None for i in guard.operands):
                step.checker()(*(inputs[i].value for i in guard.operands))
                step.guard = None
        except ValueError as error:
            raise refusal(self.op, error, [spec.dims for spec in inputs]) from None
        rewrite = REWRITES.get(definition.name)
        if rewrite and outputs and (simpler := rewrite(self.emit, outputs[0], *inputs, **attrs)):
            return [simpler]
        self.steps.append(step)
        return outputs

    def replay(self, steps: Iterable[Step], given: Iterable[tuple[Spec, Spec]]) -> Callable[[Spec], Spec]:
        """Adds steps again, with other values in the place of their feeds. Returns the map from old values to new."""
        values = dict(given)

        def new(spec: Spec) -> Spec:
            return values.get(spec, spec)

        for step in steps:
            self.op = step.op
            outputs: Sequence[Spec] = step.outputs
            if region := step.attrs.get("region"):
                outputs = region.add_to(self, new)
            elif step.definition.shape is unchecked:
                self.steps.append(step)
            else:
                outputs = self.step(step.definition, list(map(new, step.inputs)), step.attrs)
            values.update(zip(step.outputs, outputs, strict=True))
        return new


def specialize(program: Program, feeds: Sequence[Spec], prepare: Prepare) -> Program:
    """A program made again, for feeds of which more is known."""
    emitter = Emitter(prepare)
    with np.errstate(all="ignore"):
        new = emitter.replay(program.steps, zip(program.feeds, feeds, strict=True))
    results, writes = list(map(new, program.results)), {slot: new(spec) for slot, spec in program.writes.items()}
    return replace(program, feeds=feeds, steps=emitter.steps, results=results, writes=writes).pruned()


def _folds(definition: OpDef, inputs: list[Spec], outputs: list[Spec]) -> bool:
    if any(spec.value is None for spec in inputs):
        return False
    sizes = [spec.size for spec in (outputs if all(spec.size is not None for spec in outputs) else inputs)]
    return definition.name in _FOLDED_AT_ANY_SIZE or dims_.total(sizes) <= _FOLDED_ELEMENTS  # type: ignore[operator]
