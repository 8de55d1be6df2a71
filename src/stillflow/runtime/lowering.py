"""Turning a plan into a program, for what is known of its feeds.

Shapes are inferred afresh and constants folded here, where the feeds are known, so any tensor can be fed.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import registry
from stillflow.core.errors import FailedPreconditionError
from stillflow.core.evaluate import fold, infer
from stillflow.core.registry import Attrs, OpDef
from stillflow.core.spec import Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.runtime.plan import Plan
from stillflow.runtime.program import Program, Step, refusal
from stillflow.runtime.rewrites import REWRITES
from stillflow.runtime.store import Slot, Store

_FOLDED_ELEMENTS = 1 << 16
_FOLDED_AT_ANY_SIZE = {"Fill", "BroadcastTo", "ZerosLike"}  # Their results are views of one element.


def lower(plan: Plan, feeds: Sequence[Spec], store: Store) -> tuple[Program, bool]:
    """The program, and whether it will still hold once more variables are initialized."""
    generation = store.generation
    lowering = _Lowering(store, dict(zip(plan.feeds, feeds, strict=True)))
    with np.errstate(all="ignore"):
        for op in plan.order:
            lowering.add(op)
    if store.generation != generation:
        return lower(plan, feeds, store)
    results = [lowering.read(tensor, tensor.op) for tensor in plan.fetches]
    return Program(feeds, lowering.reads, lowering.steps, results, lowering.writes).pruned(), lowering.lasting


class _Lowering:
    op: Operation

    def __init__(self, store: Store, fed: dict[Tensor, Spec]) -> None:
        self.store = store
        # A slot stands for an alias of a variable, which is read only when its consumer runs.
        self.values: dict[Tensor, Spec | Slot] = dict(fed)
        self.reads: dict[Slot, Spec] = {}
        self.writes: dict[Slot, Spec] = {}
        self.steps: list[Step] = []
        self.lasting = True

    def add(self, op: Operation) -> None:
        self.op = op
        for tensor, value in zip(op.outputs, self._outputs(op), strict=False):
            self.values.setdefault(tensor, value)

    def _outputs(self, op: Operation) -> Sequence[Spec | Slot]:
        match op.type:
            case "Const":
                return [Spec.of(op.attrs["value"])]
            case "Placeholder" if op.outputs[0] not in self.values:
                wanted = f"with dtype {op.attrs['dtype'].name} and shape {op.outputs[0].shape}"
                raise refusal(op, f"You must feed a value for placeholder tensor {op.name!r} {wanted}")
            case "Placeholder" | "NoOp":
                return []
            case "VariableV2" | "VarHandleOp":
                return [self.store.variable(op)]
            case "Identity":
                return [self.values[op.inputs[0]]]
            case "ReadVariableOp" | "PlaceholderWithDefault" | "StopGradient":
                return [self.read(op.inputs[0], op)]
            case "IsVariableInitialized" | "VarIsInitializedOp":
                return [Spec.of(np.array(self._is_set(self._slot(op.inputs[0]))))]
            case "_InitializedValue":
                return [self.read(op.inputs[0 if self._is_set(self._slot(op.inputs[0])) else 1], op)]
            case "Assign" | "AssignVariableOp":
                return [self._assign(op)]
        definition, inputs = op.definition, [self.read(tensor, op) for tensor in op.inputs]
        if definition.random:
            stream = self.store.stream(op)
            values, self.writes[stream] = self._step(definition, [*inputs, self._current(stream)], op.attrs)
            return [values]
        outputs = self._step(definition, inputs, op.attrs)
        if not definition.refs:
            return outputs
        slots = [self._slot(tensor) for tensor in op.inputs[: definition.refs]]
        for slot, old, new in zip(slots, inputs, outputs, strict=False):
            self.writes[slot] = (
                new if definition.rows is None else self.emit("_PutRows", old, inputs[definition.rows], new)
            )
        return slots

    def read(self, tensor: Tensor, reader: Operation) -> Spec:
        value = self.values[tensor]
        if isinstance(value, Spec):
            return value
        if not self._is_set(value):
            reason = (
                f"Attempting to use uninitialized value {value.op.name}: run its initializer first. "
                "tf.global_variables_initializer() covers only the variables made before it, optimizers' included"
            )
            raise FailedPreconditionError(None, reader, reader.blame(reason))
        return self._current(value)

    def _current(self, slot: Slot) -> Spec:
        return self.writes.get(slot) or self.reads.setdefault(slot, Spec(slot.spec.dtype, slot.spec.dims))

    def _is_set(self, slot: Slot) -> bool:
        self.lasting &= slot.ready
        return slot.ready or slot in self.writes

    def _slot(self, tensor: Tensor) -> Slot:
        slot = self.values[tensor]
        if not isinstance(slot, Slot):
            raise refusal(self.op, f"variable {tensor.name!r} cannot be fed and updated in one run")
        return slot

    def _assign(self, op: Operation) -> Slot:
        slot, value = self._slot(op.inputs[0]), self.read(op.inputs[1], op)
        self.lasting &= slot.ready
        if op.attrs["validate_shape"] and slot.spec.dims is None and self._is_set(slot):
            # Selecting insists that the new value has whatever shape the variable has by now.
            value = self.emit("Select", True, value, self._current(slot))
        elif op.attrs["validate_shape"]:
            value = self.emit("EnsureShape", value, shape=slot.spec.dims)
        elif slot.spec.dims is not None and not (dims_.is_known(value.dims) and value.dims == slot.spec.dims):
            self.store.loosen(slot)
        self.writes[slot] = value
        return slot

    def emit(self, op_type: str, /, *inputs: Any, **attrs: Any) -> Spec:
        """Adds a step with one output. An input that is not a spec is a constant array."""
        specs = [item if isinstance(item, Spec) else Spec.of(np.asarray(item)) for item in inputs]
        return self._step(registry.lookup(op_type), specs, attrs)[0]

    def _step(self, definition: OpDef, inputs: list[Spec], attrs: Attrs) -> list[Spec]:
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
        if (rewrite := REWRITES.get(definition.name)) and (simpler := rewrite(self.emit, outputs[0], *inputs, **attrs)):
            return [simpler]
        self.steps.append(step)
        return outputs


def _folds(definition: OpDef, inputs: list[Spec], outputs: list[Spec]) -> bool:
    if any(spec.value is None for spec in inputs):
        return False
    sizes = [spec.size for spec in (outputs if all(spec.size is not None for spec in outputs) else inputs)]
    return definition.name in _FOLDED_AT_ANY_SIZE or dims_.total(sizes) <= _FOLDED_ELEMENTS  # type: ignore[operator]
