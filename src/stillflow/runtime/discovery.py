"""Cutting a program after the steps whose shapes depend on data, so that the rest can be specialized to them."""

from collections.abc import Callable
from dataclasses import replace

from stillflow.core import dims as dims_
from stillflow.runtime import costs
from stillflow.runtime.program import Executable, Program, Step, call_step, nested
from stillflow.runtime.regions import variable_like

_CHECK = 4.0
"""The microseconds that a step spends on its shapes when they are not known ahead."""
_WORTH_A_CUT = 40.0


def _discovers(step: Step) -> bool:
    known = all(dims_.is_known(spec.dims) for spec in step.inputs)
    return known and not all(dims_.is_known(spec.dims) for spec in step.outputs)


def cut(program: Program, prepare: Callable[[Program], Executable]) -> Program:
    """The steps that discover shapes, and one call to the rest, which also stores the writes."""
    found = [step for step in program.steps if _discovers(step)]
    if not found:
        return program
    head: set[Step] = set()
    needed, follows_an_effect = {spec for step in found for spec in step.outputs}, False
    for step in reversed(program.steps):
        if not needed.isdisjoint(step.outputs) or (follows_an_effect and step.definition.effect):
            head.add(step)
            needed.update(step.inputs)
            follows_an_effect |= step.definition.effect
    rest = [step for step in program.steps if step not in head]
    # Where work of known shape outweighs the checks, one compiled form of it beats one for every size.
    checks = _CHECK * sum(not step.settled for step in nested(rest))
    if checks < max(_WORTH_A_CUT, costs.on_numpy([step for step in rest if step.settled])):
        return program
    inside = {*program.reads.values(), *(spec for step in rest for spec in step.outputs)}
    used = [*(spec for step in rest for spec in step.inputs), *program.results, *program.writes.values()]
    feeds = [spec for spec in dict.fromkeys(used) if spec not in inside and spec.value is None]
    # Otherwise a step whose failure is all that it contributes could be put off until after the writes.
    uses = program.uses()
    feeds += [spec for step in program.steps if step in head for spec in step.outputs[:1] if not uses[spec]]
    tail = replace(program, feeds=feeds, steps=rest, immediate=True).pruned()
    results = [variable_like(spec) for spec in program.results]
    steps = [*(step for step in program.steps if step in head), call_step(prepare(tail), feeds, results, rest[0])]
    return replace(program, steps=steps, results=results, writes={}).pruned()
