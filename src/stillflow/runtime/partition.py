"""Cutting a program into the stretches that XLA compiles and the steps that stay on the host."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass, replace

from stillflow.core.spec import Spec
from stillflow.runtime import costs
from stillflow.runtime.program import Executable, Program, Step, call_step, is_numeric, nested

_QUEUED_MICROSECONDS = 20_000.0
"""A queue holds so little work that a program's own timing stays true."""
_QUEUED_STEPS = 256
_QUEUED_BYTES = 4 << 20
_CHECKING_MICROSECONDS = 20.0


@dataclass(frozen=True)
class Partition:
    """A program whose `parts` are host steps and segments. A segment is a program that XLA can compile whole."""

    program: Program
    parts: list[Step | Program]
    capacity: int = 0
    """How many runs the last segment may queue. Zero means that it runs at once."""

    @property
    def segments(self) -> list[Program]:
        return [part for part in self.parts if isinstance(part, Program)]

    def assemble(self, executables: list[Executable]) -> Program:
        """The host program that calls the compiled segments."""
        compiled = iter(executables)
        steps = [
            part if isinstance(part, Step) else call_step(next(compiled), part.feeds, part.results, part.steps[0])
            for part in self.parts
        ]
        committed = any(segment.writes for segment in self.segments)
        return replace(self.program, steps=steps, writes={} if committed else self.program.writes).pruned()


def split(program: Program, always: bool = False) -> Partition:
    """Unless `always`, a stretch that is cheaper than a call to XLA stays on the host."""
    if queued := with_queue(program):
        return queued
    # Inside a loop that the host drives, XLA would copy a whole tensor array to reach one element.
    on_host = {step for step in program.steps if program.private and step.definition.lists}
    on_host |= set() if always else _preliminaries(program)
    stages = _stages(program, on_host)
    last = _last_segment(stages, always)
    if last is not None and not _can_commit(program, stages, last):
        # Otherwise XLA would return whole tables, to change some rows.
        stages, last = _stages(program, on_host.union(program.patches())), None
    return Partition(program, _parts(program, stages, last, always))


def _preliminaries(program: Program) -> set[Step]:
    """Cheap steps that only prepare feeds for the host's. On XLA they would cut the real work in two."""
    stateful = set(program.reads.values())
    for step in program.steps:
        if not stateful.isdisjoint(step.inputs):
            stateful.update(step.outputs)
    early = [step for step in program.steps if not step.compiles and stateful.isdisjoint(step.inputs)]
    steps, _ = program.ancestors([spec for step in early for spec in step.inputs])
    return set(steps) if costs.on_numpy([step for step in steps if step.compiles]) < 2 * costs.XLA_CALL else set()


def _stages(program: Program, on_host: Collection[Step]) -> list[list[Step]]:
    """Even stages run on the host and odd ones on XLA. Each step goes in the first that has its inputs."""
    stages: list[list[Step]] = [[]]
    available: dict[Spec, int] = {}
    last_effect = 0
    for step in program.steps:
        stage = max((available.get(spec, 0) for spec in step.inputs), default=0)
        if step.definition.effect:
            stage = max(stage, last_effect)
        stage += stage % 2 != (step.compiles and step not in on_host)
        if step.definition.effect:
            last_effect = stage
        if stage == len(stages):
            stages.append([])
        stages[stage].append(step)
        available.update(dict.fromkeys(step.outputs, stage))
    return stages


def _is_segment(number: int, steps: list[Step], always: bool) -> bool:
    return number % 2 == 1 and (always or costs.on_numpy(steps) > costs.XLA_CALL + costs.on_xla(steps))


def _last_segment(stages: list[list[Step]], always: bool) -> int | None:
    return max((number for number, steps in enumerate(stages) if _is_segment(number, steps, always)), default=None)


def _can_commit(program: Program, stages: list[list[Step]], last: int) -> bool:
    """Whether the segment may store the writes: nothing after it can fail, or wants the old state."""
    if any(slot.is_overlay for slot in program.writes):
        return False
    before = [step for steps in stages[:last] for step in steps]
    after = [step for steps in stages[last + 1 :] for step in steps]
    written = set(program.writes.values())
    old = {*program.reads.values(), *(spec for step in before if not step.definition.fresh for spec in step.outputs)}
    return all(is_numeric(slot.spec) and is_numeric(spec) for slot, spec in program.writes.items()) and all(
        not step.may_fail and old.isdisjoint(step.inputs) and written.isdisjoint(step.outputs) for step in after
    )


def _parts(program: Program, stages: list[list[Step]], committer: int | None, always: bool) -> list[Step | Program]:
    slots = {spec: slot for slot, spec in program.reads.items()}
    fed = {spec: position for position, spec in enumerate(program.feeds)}
    wanted = dict.fromkeys([*program.results, *(program.writes.values() if committer is None else ())])
    parts: list[list[Step] | list[Program]] = []
    for number, steps in reversed(list(enumerate(stages))):
        used = [spec for step in steps for spec in step.inputs]
        if _is_segment(number, steps, always):
            writes = program.writes if number == committer else {}
            made = {spec for step in steps for spec in step.outputs}
            used = [
                spec for spec in dict.fromkeys([*used, *writes.values()]) if spec not in made and spec.value is None
            ]
            reads = {slots[spec]: spec for spec in used if spec in slots}
            feeds = sorted((spec for spec in used if spec not in slots), key=lambda spec: fed.get(spec, len(fed)))
            parts.append(
                [Program(feeds, reads, steps, [spec for spec in wanted if spec in made], writes, program.private)]
            )
        else:
            parts.append(steps)
        wanted.update(dict.fromkeys(used))
    return list(itertools.chain.from_iterable(reversed(parts)))


def with_queue(program: Program, least: int = 4) -> Partition | None:
    """Run-ahead needs a step whose results can wait, and that cannot fail once the host has checked its feeds."""
    if not program.can_queue:
        return None
    if any(inner.guard for step in program.steps if step.region for inner in nested(step.region.steps)):
        return None
    guarded = [step for step in program.steps if step.guard and step.compiles]
    operands = {step: [step.inputs[i] for i in step.guard.operands] for step in guarded if step.guard}
    on_host, _ = program.ancestors(list(itertools.chain.from_iterable(operands.values())))
    stages = _stages(program, set(on_host))
    state = set(program.reads.values())
    if len(stages) != 2 or not _can_commit(program, stages, 1) or costs.on_numpy(on_host) > _CHECKING_MICROSECONDS:
        return None
    if any(step.definition.effect or not state.isdisjoint(step.inputs) for step in stages[0]):
        return None
    made = {spec for step in stages[1] for spec in step.outputs}
    if len(made.intersection(program.results)) < len(program.results):
        return None
    if any(spec in state for specs in operands.values() for spec in specs):
        return None
    checks = [call_step(step.checker(), operands[step], [], step) for step in stages[1] if step.guard]
    parts = _parts(program, [stages[0] + checks, [replace(step, guard=None) for step in stages[1]]], 1, always=True)
    segment = parts[-1]
    assert isinstance(segment, Program)
    feed_bytes = sum(spec.nbytes for spec in segment.feeds)
    capacity = min(
        _QUEUED_STEPS, _QUEUED_MICROSECONDS / costs.on_xla(segment.steps), _QUEUED_BYTES / max(feed_bytes, 1)
    )
    return Partition(program, parts, int(capacity)) if capacity >= least else None
