"""A program: a plan as a pure function from feeds and state to results and new state.

Its values are specs, told apart by identity. One with a known `value` is a constant.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.errors import InvalidArgumentError
from stillflow.core.evaluate import kernel_arguments
from stillflow.core.registry import Attrs, Guard, OpDef
from stillflow.core.spec import Array, Spec
from stillflow.core.tensor import Operation
from stillflow.runtime import words
from stillflow.runtime.deferred import MAX_WORDS
from stillflow.runtime.store import Slot

Executable: TypeAlias = Callable[..., Sequence[Array]]
"""Takes a program's feeds, stores its writes, all or none, and returns results that share no memory."""


@dataclass(eq=False, slots=True)
class Step:
    definition: OpDef
    inputs: Sequence[Spec]
    attrs: Attrs
    outputs: list[Spec]
    unpacks: bool
    """The kernel returns a sequence."""
    op: Operation
    """What an error blames."""
    guard: Guard | None = None

    def open_inputs(self) -> list[Spec]:
        """The static inputs whose values come only at run time."""
        parameters = self.definition.parameters_for(len(self.inputs))
        return [spec for p, spec in zip(parameters, self.inputs, strict=True) if p.static and spec.value is None]

    @property
    def settled(self) -> bool:
        """Whether the shape rule has seen all that it could object to."""
        return all(dims_.is_known(spec.dims) for spec in (*self.inputs, *self.outputs)) and not self.open_inputs()

    @property
    def region(self) -> "Region | None":
        return self.attrs.get("region")

    @property
    def may_fail(self) -> bool:
        if region := self.region:
            return any(step.may_fail for step in region.steps)
        return self.guard is not None or self.definition.refuses or self.definition.effect or not self.settled

    @property
    def compiles(self) -> bool:
        if (region := self.region) and not region.compiles:
            return False
        return self.definition.compiles and self.settled and all(map(is_numeric, (*self.inputs, *self.outputs)))

    def checker(self) -> Callable[..., tuple[()]]:
        """A settled step's guard as a function of its operands alone, which can run ahead of the step."""
        guard, attrs = self.guard, self.attrs
        assert guard is not None
        # A guard reads only the shapes of the other inputs.
        stand_ins = [np.broadcast_to(0, spec.shape) if spec.value is None else spec.value for spec in self.inputs]
        template = kernel_arguments(self.definition, stand_ins)

        def check(*operands: Array) -> tuple[()]:
            arguments = list(template)
            for position, operand in zip(guard.operands, operands, strict=True):
                arguments[position] = operand
            if not guard.holds(np, *arguments, **attrs):
                raise refusal(self.op, guard.explain(*arguments, **attrs), [spec.dims for spec in self.inputs])
            return ()

        return check


def is_numeric(spec: Spec) -> bool:
    """Whether XLA can hold it."""
    return spec.dtype is not dtypes.string and spec.size is not None


class Region(Protocol):
    """The inside of a step that branches or loops."""

    @property
    def steps(self) -> Sequence[Step]: ...

    @property
    def compiles(self) -> bool: ...

    @property
    def repeats(self) -> float:
        """About how often each of its steps runs."""

    def narrowed(self, live: set[Spec]) -> "Region":
        """Without what only the other outputs need."""

    def step(self, op: Operation) -> Step: ...


def nested(steps: Iterable[Step]) -> Iterator[Step]:
    """The steps, and all those inside them."""
    for step in steps:
        yield step
        if step.region:
            yield from nested(step.region.steps)


def unchecked(*_: Spec, **__: Any) -> list[Spec]:
    """The shape rule of a step whose outputs are described by whoever makes it."""
    return []


_CALL = OpDef(
    "_Call",
    "*inputs: any",
    unchecked,
    lambda xp, *inputs, function: function(*inputs),
    effect=True,
    compiles=False,
    fresh=True,
    touches=lambda *_: 0,
)


def call_step(function: Callable[..., Any], inputs: Any, outputs: Any, blamed: Step | Operation) -> Step:
    return Step(
        _CALL,
        list(inputs),
        {"function": function},
        list(outputs),
        True,
        blamed.op if isinstance(blamed, Step) else blamed,
    )


def refusal(op: Operation, reason: object, shapes: Sequence[dims_.Dims] = ()) -> InvalidArgumentError:
    return InvalidArgumentError(None, op, op.blame(reason, shapes))


@dataclass(frozen=True)
class Program:
    feeds: Sequence[Spec]
    reads: dict[Slot, Spec]
    steps: Sequence[Step]
    results: Sequence[Spec]
    writes: dict[Slot, Spec]
    private: bool = False
    """Its caller changes no array and silences NumPy's warnings, so results need no copies."""

    defers: bool = False
    """Its caller takes `Deferred` results, so it may be queued even though it has some."""
    immediate: bool = False
    """It is called from the middle of another program, and so is never queued."""

    @property
    def can_queue(self) -> bool:
        small = self.defers and all(map(words.is_small, self.results)) and words.offsets(self.results)[1] <= MAX_WORDS
        return bool(self.writes) and (small or not self.results) and not (self.immediate or self.large_patches())

    @classmethod
    def inner(cls, feeds: Sequence[Spec], steps: Sequence[Step], results: Sequence[Spec]) -> "Program":
        return cls(feeds, {}, steps, results, {}, private=True)

    def pruned(self) -> "Program":
        """Without the steps and reads that nothing depends on."""
        live = {*self.results, *self.writes.values()}
        steps = []
        for step in reversed(self.steps):
            if not live.isdisjoint(step.outputs) or step.may_fail:
                if step.region:
                    step = step.region.narrowed(live).step(step.op)
                steps.append(step)
                live.update(step.inputs)
        return replace(self, steps=steps[::-1], reads={slot: spec for slot, spec in self.reads.items() if spec in live})

    def uses(self) -> Counter[Spec]:
        return Counter([*self.results, *self.writes.values(), *(spec for step in self.steps for spec in step.inputs)])

    def patches(self) -> dict[Step, Slot]:
        """The row updates that can go straight into a variable, because nothing else wants the new table."""
        puts = {step.outputs[0]: step for step in self.steps if step.definition.name == "_PutRows"}
        if not puts:
            return {}
        uses = self.uses()
        return {
            puts[new]: slot
            for slot, new in self.writes.items()
            if new in puts and uses[new] == 1 and puts[new].inputs[0] is self.reads.get(slot)
        }

    def large_patches(self) -> dict[Step, Slot]:
        return {step: slot for step, slot in self.patches().items() if slot.offset is None}

    def ancestors(self, values: Sequence[Spec]) -> tuple[list[Step], set[Spec]]:
        """The steps that compute these values, and every value involved."""
        involved = set(values)
        steps = []
        for step in reversed(self.steps):
            if not involved.isdisjoint(step.outputs):
                steps.append(step)
                involved.update(step.inputs)
        return steps[::-1], involved
