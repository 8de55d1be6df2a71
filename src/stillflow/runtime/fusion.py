"""Merging an optimizer's updates of many small variables into one, since NumPy pays by the call."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from stillflow.core import registry
from stillflow.core.spec import Array, Spec
from stillflow.runtime.program import Program, Step, call_step
from stillflow.runtime.store import Slot, Store

_MAX_ELEMENTS = 1024
"""Past this, picking a variable out of the arena and putting it back costs more than the calls saved."""
_MIN_CALLS_SAVED = 8


def fuse_updates(program: Program, store: Store) -> Program:
    """The same program for the NumPy executor. Its new slots overlap the variables, which XLA's would not allow."""
    slots = {spec: slot for slot, spec in program.reads.items() if slot.offset is not None}
    uses = program.uses()
    groups: defaultdict[Any, list[Step]] = defaultdict(list)
    for step in program.steps:
        refs, names = step.definition.refs, [parameter.name for parameter in step.definition.parameters]
        is_dense_update = refs and "grad" in names and "indices" not in names
        if not is_dense_update or step.may_fail or (step.inputs[0].size or 0) > _MAX_ELEMENTS:
            continue
        pairs = zip(step.inputs[:refs], step.outputs, strict=True)
        if all(old in slots and program.writes[slots[old]] is new and uses[new] == 1 for old, new in pairs):
            scalars = [spec for name, spec in zip(names[refs:], step.inputs[refs:], strict=True) if name != "grad"]
            groups[step.definition, step.inputs[0].dtype, *step.attrs.items(), *scalars].append(step)
    reads, writes, added, merged = dict(program.reads), dict(program.writes), [], set()
    for group in groups.values():
        if (len(group) - 1) * group[0].definition.calls >= _MIN_CALLS_SAVED:
            merged.update(group)
            added += _merge(group, slots, store, reads, writes)
    if not merged:
        return program
    return replace(
        program, reads=reads, writes=writes, steps=[s for s in program.steps if s not in merged] + added
    ).pruned()


def _merge(
    group: list[Step], slots: dict[Spec, Slot], store: Store, reads: dict[Slot, Spec], writes: dict[Slot, Spec]
) -> list[Step]:
    """Gathers each of the rule's variables from the arena as one vector, updates them, and scatters them back."""
    first = group[0]
    dtype, length = first.inputs[0].dtype, sum(step.inputs[0].size or 0 for step in group)
    grad = [parameter.name for parameter in first.definition.parameters].index("grad")
    inputs, outputs = list(first.inputs), [Spec(dtype, (length,)) for _ in first.outputs]

    def step(op_type: str, output: Spec, *operands: Spec) -> Step:
        return Step(registry.lookup(op_type), operands, {}, [output], False, first.op)

    inputs[grad] = Spec(dtype, (length,))
    before, after = [call_step(_flatten, [member.inputs[grad] for member in group], [inputs[grad]], first)], []
    for position, new in enumerate(outputs):
        members = [slots[member.inputs[position]] for member in group]
        whole, places = store.overlay(members)
        for member in members:
            del writes[member]
        inputs[position] = Spec(dtype, (length,))
        reads[whole], writes[whole] = Spec(dtype, whole.spec.dims), Spec(dtype, whole.spec.dims)
        before.append(step("GatherV2", inputs[position], reads[whole], Spec.of(places), Spec.of(np.array(0))))
        after.append(step("_PutRows", writes[whole], reads[whole], Spec.of(places), new))
    return [*before, replace(first, inputs=inputs, outputs=outputs), *after]


def _flatten(*arrays: Array) -> tuple[Array]:
    return (np.concatenate(arrays, axis=None),)
