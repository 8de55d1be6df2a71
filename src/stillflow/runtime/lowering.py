"""Turning a plan into a program, for what is known of its feeds.

Shapes are inferred afresh and constants folded here, where the feeds are known, so any tensor can be fed.
"""

from collections.abc import Sequence

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.block import Block
from stillflow.core.errors import FailedPreconditionError, OpError
from stillflow.core.spec import Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.callbacks import calls_back
from stillflow.ops.control import Conditional, Loop
from stillflow.ops.resources import boxed
from stillflow.runtime.branching import Branching
from stillflow.runtime.callback_state import LOAD, STORE
from stillflow.runtime.emitter import Emitter, Prepare
from stillflow.runtime.looping import Carry, Looping
from stillflow.runtime.plan import Plan
from stillflow.runtime.program import Program, refusal
from stillflow.runtime.regions import Absent, Link, failing, inward, variable_like
from stillflow.runtime.store import Slot, Store


def lower(plan: Plan, feeds: Sequence[Spec], store: Store, prepare: Prepare) -> tuple[Program, bool]:
    """The program, and whether it will still hold once more variables are initialized."""
    generation = store.generation
    lowering = _Lowering(plan, store, prepare)
    lowering.values.update(zip(plan.feeds, feeds, strict=True))
    lowering.share_state([None])
    with np.errstate(all="ignore"):
        lowering.add_block(None)
    if store.generation != generation:
        return lower(plan, feeds, store, prepare)
    results = [lowering.read(tensor, tensor.op) for tensor in plan.fetches]
    return Program(feeds, lowering.reads, lowering.steps, results, lowering.writes).pruned(), lowering.lasting


class _Lowering(Emitter):
    def __init__(self, plan: Plan, store: Store, prepare: Prepare) -> None:
        super().__init__(prepare)
        self.plan, self.store = plan, store
        # A slot stands for an alias of a variable, which is read only when its consumer runs.
        self.values: dict[Tensor, Spec | Slot] = {}
        self.reads: dict[Slot, Spec] = {}
        self.writes: dict[Slot, Spec] = {}
        self.lasting = True
        self.loaded: dict[Slot, Spec] | None = None
        """Where Python is called back, what has been loaded since. It takes the place of `reads`."""

    def share_state(self, blocks: Sequence[Block | None]) -> None:
        if any(calls_back(op) for block in blocks for op in self.plan.orders.get(block, ())):
            self.loaded = {}

    def store_writes(self) -> None:
        if self.loaded is not None:
            for slot, value in self.writes.items():
                self.step(STORE, [value], {"slot": slot})
            self.writes, self.loaded = {}, {}

    def add_block(self, block: Block | None) -> None:
        for op in self.plan.orders.get(block, ()):
            self.op = op
            if self.loaded is not None and calls_back(op):
                self.store_writes()
            for tensor, value in zip(op.outputs, self._outputs(op), strict=False):
                if value is not None:
                    self.values.setdefault(tensor, value)

    def _value(self, tensor: Tensor) -> Spec | Slot:
        return self.values[tensor]

    def _outputs(self, op: Operation) -> Sequence[Spec | Slot | None]:
        match op.type:
            case "Const":
                return [Spec.of(op.attrs["value"])]
            case "Placeholder" if op.outputs[0] not in self.values:
                wanted = f"with dtype {op.attrs['dtype'].name} and shape {op.outputs[0].shape}"
                raise refusal(op, f"You must feed a value for placeholder tensor {op.name!r} {wanted}")
            case "Placeholder" | "NoOp" | "_Parameter":
                return []
            case "If":
                return self._conditional(op.attrs["construct"])
            case "While":
                return self._loop(op.attrs["construct"])
            case "VariableV2" | "VarHandleOp":
                return [op.attrs.get("_slot") or self.store.variable(op)]
            case "Identity":
                return [self._value(op.inputs[0])]
            case "ReadVariableOp" | "PlaceholderWithDefault" | "StopGradient":
                return [self.read(op.inputs[0], op)]
            case "IsVariableInitialized" | "VarIsInitializedOp":
                return [Spec.of(np.array(self._is_set(self._slot(op.inputs[0]))))]
            case "_InitializedValue":
                return [self.read(op.inputs[0 if self._is_set(self._slot(op.inputs[0])) else 1], op)]
            case "Assign" | "AssignVariableOp":
                return [self._assign(op)]
            case _ if "_create" in op.attrs:
                return [Spec.of(boxed(self.store.held(op)))]
        definition, inputs = op.definition, [self.read(tensor, op) for tensor in op.inputs]
        if definition.random:
            stream = self.store.stream(op)
            values, self.writes[stream] = self.step(definition, [*inputs, self._current(stream)], op.attrs)
            return [values]
        outputs = self.step(definition, inputs, op.attrs)
        if not definition.refs:
            return outputs
        slots = [self._slot(tensor) for tensor in op.inputs[: definition.refs]]
        for slot, old, new in zip(slots, inputs, outputs, strict=False):
            self.writes[slot] = (
                new if definition.rows is None else self.emit("_PutRows", old, inputs[definition.rows], new)
            )
        return slots

    def read(self, tensor: Tensor, reader: Operation) -> Spec:
        value = self._value(tensor)
        return value if isinstance(value, Spec) else self._read_slot(value, reader)

    def _read_slot(self, value: Slot, reader: Operation) -> Spec:
        if not self._is_set(value):
            reason = (
                f"Attempting to use uninitialized value {value.name}: run its initializer first. "
                "tf.global_variables_initializer() covers only the variables made before it, optimizers' included. "
                "Metrics and inputs with num_epochs need tf.local_variables_initializer()"
            )
            raise FailedPreconditionError(None, reader, reader.blame(reason))
        return self._current(value)

    def _current(self, slot: Slot) -> Spec:
        if slot in self.writes:
            return self.writes[slot]
        if self.loaded is None:
            return self.reads.setdefault(slot, Spec(slot.spec.dtype, slot.spec.dims))
        if slot not in self.loaded:
            (self.loaded[slot],) = self.step(LOAD, [], {"slot": slot})
        return self.loaded[slot]

    def _is_set(self, slot: Slot) -> bool:
        self.lasting &= slot.ready
        return slot.ready or slot in self.writes

    def _slot(self, tensor: Tensor) -> Slot:
        slot = self._value(tensor)
        if not isinstance(slot, Slot):
            raise refusal(self.op, f"variable {tensor.name!r} cannot be fed and updated in one run")
        return slot

    def _assign(self, op: Operation) -> Slot:
        slot, value = self._slot(op.inputs[0]), self.read(op.inputs[1], op)
        if op.type == "AssignVariableOp" and slot.spec.dims is None:
            value = self.emit("EnsureShape", value, shape=op.inputs[0].spec.dims)
        elif self._is_set(slot) and op.attrs["validate_shape"] and slot.spec.dims is None:
            # Selecting insists that the new value has whatever shape the variable has by now.
            value = self.emit("Select", True, value, self._current(slot))
        elif op.attrs["validate_shape"]:
            value = self.emit("EnsureShape", value, shape=slot.spec.dims)
        elif slot.spec.dims is not None and not (dims_.is_known(value.dims) and value.dims == slot.spec.dims):
            self.store.loosen(slot)
        self.writes[slot] = value
        return slot

    def _conditional(self, conditional: Conditional) -> list[Spec | None]:
        op = conditional.op
        wanted = [tensor for tensor in op.outputs if tensor in self.plan.used]
        predicate = self.read(conditional.predicate, op)
        if predicate.value is not None and predicate.size == 1:
            side = int(not predicate.value)
            self.add_block(conditional.blocks[side])
            return _placed(op, wanted, self._results(conditional, side, wanted))
        captures: dict[Spec, Spec] = {}
        insides = [_Inside(self, captures, conditional.blocks) for _ in conditional.blocks]
        results = []
        for side, inside in enumerate(insides):
            try:
                inside.add_block(conditional.blocks[side])
                results.append(inside._results(conditional, side, wanted))
                inside.store_writes()
            except OpError as error:
                inside.steps, inside.writes = [failing(error)], {}
                results.append([Absent(tensor.spec.dtype, tensor.spec.dims) for tensor in wanted])
        written = list(dict.fromkeys(slot for inside in insides for slot in inside.writes))
        sides = [
            Program.inner([], inside.steps, [*values, *map(inside._current, written)])
            for inside, values in zip(insides, results, strict=True)
        ]
        links = [*map(Link, captures, captures.values()), *(link for inside in insides for link in inside.state(op))]
        self.op = op
        outputs = Branching(predicate, links, sides, [], self.prepare).add_to(self, _same)
        self.writes.update(zip(written, outputs[len(wanted) :], strict=True))
        return _placed(op, wanted, outputs)

    def _results(self, conditional: Conditional, side: int, wanted: list[Tensor]) -> list[Spec]:
        given = ((output, conditional.results[output.value_index][side]) for output in wanted)
        return [
            Absent(output.spec.dtype, output.spec.dims) if tensor is None else self.read(tensor, conditional.op)
            for output, tensor in given
        ]

    def _verdict(self, loop: Loop, positions: list[int], carried: list[Spec]) -> list[Spec]:
        """The condition for these carried values, if there is one. It is worked out ahead of each pass."""
        if loop.verdict is None:
            return []
        self.values.update(zip((loop.tested[position] for position in positions), carried, strict=True))
        self.add_block(loop.condition)
        self.op = loop.op
        return [self.emit("Reshape", self.read(loop.verdict, loop.op), np.zeros(0, np.int32))]

    def _loop(self, loop: Loop) -> list[Spec | None]:
        op, used = loop.op, self.plan.used
        positions = [position for position, final in enumerate(loop.finals) if final in used]
        stacked = {stack: row for stack, row in zip(loop.stacks, loop.stacked, strict=True) if stack in used}
        initial = [self.read(loop.initial[position], op) for position in positions]
        flag = self._verdict(loop, positions, initial)
        if calls_back(op):
            self.store_writes()
        captures: dict[Spec, Spec] = {}
        inside = _Inside(self, captures, loop.blocks)
        carried = [inside.parameter(loop.carried[position]) for position in positions]
        pairs = zip(loop.sequences, loop.items, strict=True)
        items = [Link(self.read(sequence, op), inside.parameter(item)) for sequence, item in pairs if item in used]
        try:
            inside.add_block(loop.body)
            updates = [inside.read(loop.updates[position], op) for position in positions]
            rows = [inside.read(row, op) for row in stacked.values()]
            updates = inside._verdict(loop, positions, updates) + updates
            inside.store_writes()
        except OpError as error:
            inside.steps, inside.writes = [failing(error)], {}
            updates, rows = (
                [Spec.of(np.array(False))] * len(flag) + carried,
                [Absent(row.spec.dtype, row.spec.dims) for row in stacked.values()],
            )
        written = dict(inside.writes)
        inside.writes = {}
        state = [Link(self._read_slot(slot, op), inside._current(slot)) for slot in written]
        parts = zip(
            [*flag, *initial, *(link.outer for link in state)],
            [*map(variable_like, flag), *carried, *(link.inner for link in state)],
            [*updates, *written.values()],
            strict=True,
        )
        links = [*map(Link, captures, captures.values()), *(link for link in inside.state(op) if link not in state)]
        self.op = op
        count, *outputs = Looping(
            limit=self.read(loop.limit, op),
            count=Spec(dtypes.int32, ()),
            carries=[Carry(start, inner, update, inner) for start, inner, update in parts],
            items=items,
            captures=links,
            stacks=list(map(Link, rows, rows)),
            steps=inside.steps,
            conditional=bool(flag),
            reverse=loop.reverse,
            prepare=self.prepare,
        ).add_to(self, _same)
        finals, rest = outputs[len(flag) :][: len(positions)], outputs[len(flag) + len(positions) :]
        self.writes.update(zip(written, rest, strict=False))
        wanted = [op.outputs[0], *(loop.finals[position] for position in positions), *stacked]
        return _placed(op, wanted, [count, *finals, *rest[len(written) :]])


def _same(spec: Spec) -> Spec:
    return spec


def _placed(op: Operation, wanted: Sequence[Tensor], values: Sequence[Spec]) -> list[Spec | None]:
    return list(map(dict(zip(wanted, values, strict=False)).get, op.outputs))


class _Inside(_Lowering):
    """Lowers a block as a program of its own, whose feeds are the outer values and the state that it uses."""

    def __init__(self, outer: _Lowering, captures: dict[Spec, Spec], blocks: Sequence[Block]) -> None:
        super().__init__(outer.plan, outer.store, outer.prepare)
        self.outer, self.captures, self.op = outer, captures, outer.op
        self.share_state(blocks)

    def parameter(self, tensor: Tensor) -> Spec:
        self.values[tensor] = spec = Spec(tensor.spec.dtype, tensor.spec.dims)
        return spec

    def state(self, op: Operation) -> list[Link]:
        return [Link(self.outer._read_slot(slot, op), spec) for slot, spec in self.reads.items()]

    def _value(self, tensor: Tensor) -> Spec | Slot:
        value = self.values.get(tensor) or self.outer._value(tensor)
        if tensor in self.values or isinstance(value, Slot):
            return value
        inner = inward(value)
        return inner if inner is value else self.captures.setdefault(value, inner)

    def _is_set(self, slot: Slot) -> bool:
        return self.outer._is_set(slot) or slot in self.writes
