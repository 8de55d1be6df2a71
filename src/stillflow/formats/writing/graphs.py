"""Writes each op of a graph under its own name, as the nodes that do its work in TensorFlow."""

from collections.abc import Sequence
from typing import Any

from stillflow.core import dtypes
from stillflow.core.block import Block, enclosing
from stillflow.core.dims import Dims
from stillflow.core.tensor import Operation, Tensor
from stillflow.formats.writing import expansions, lists, order, scratch
from stillflow.formats.writing.conditionals import Fork, initialized_value
from stillflow.formats.writing.loops import Cycle, Trail, gradient_loops
from stillflow.formats.writing.nodes import REF, Scope, Sheet, Wire
from stillflow.formats.writing.signatures import signature
from stillflow.formats.writing.values import Value, list_depths, plain

_VARIABLES = ("ref", "handle")
_RULES = {**lists.RULES, "_InitializedValue": initialized_value}


class Writer:
    """Takes the ops as `order.place` sorts them."""

    def __init__(self, ops: Sequence[Operation], add_shapes: bool) -> None:
        self.sheet = Sheet(op.name for op in ops)
        self.values: dict[Tensor, Value] = {}
        self.gradients = gradient_loops(ops)
        self.trails: dict[Any, Trail] = {}
        """For each of those gradients."""
        self._add_shapes = add_shapes
        self._depths = list_depths(ops)
        self._aliases = _written_aliases(ops)
        self._gates = order.gates(ops)
        self._earlier, self._orders = order.written_order(ops)
        self._top = Scope(self.sheet)
        self._constructs: dict[Operation, Fork | Cycle] = {}
        self._done: dict[Operation, Wire] = {}
        self._opened_gates: dict[int, Wire] = {}

    def depth(self, tensor: Tensor) -> int:
        return self._depths.get(tensor, 0)

    def value(self, tensor: Tensor, wire: Wire) -> Value:
        return Value(wire, tensor.spec.dtype, tensor.spec.dims, self.depth(tensor))

    def shapes(self, outputs: Sequence[Tensor], *more: Dims) -> dict[str, Any]:
        """The attribute that records the shapes, if they were asked for."""
        if not (self._add_shapes and outputs):
            return {}
        dims = [() if x.dtype is dtypes.resource else None if x in self._depths else x.spec.dims for x in outputs]
        return {"_output_shapes": [*dims, *more]}

    def waits(self, op: Operation) -> list[Wire]:
        """What an op waits for, besides what the constructs around it do."""
        controls = [*op.control_inputs, *self._earlier.get(op, ())]
        if controls and op.block:
            inherited = {c for block in enclosing(op.block) if block.owner for c in block.owner.control_inputs}
            controls = [control for control in controls if control not in inherited]
        return [self._done.get(control) or Wire(control.name, 0, 0, self._scope(control.block)) for control in controls]

    def effects(self, block: Block | None) -> list[Wire]:
        """What has to run whenever the block does."""
        return [self._done[op] for op in self._orders[block].last_effect]

    def _scope(self, block: Block | None) -> Scope:
        if block is None:
            return self._top
        # The ops of a block that was never finished stand where it would have.
        return self._construct(block.owner).scope(block) if block.owner else self._scope(block.parent)

    def _construct(self, op: Operation) -> Fork | Cycle:
        if op not in self._constructs:
            self._constructs[op] = (Fork if op.type == "If" else Cycle)(self, op, self._scope(op.block))
        return self._constructs[op]

    def write(self, op: Operation) -> None:
        """Adds the nodes for an op."""
        self.sheet.prefix, self.sheet.device = op.name, op.device
        owner = op.block and op.block.owner
        if op.type == "_Parameter" and owner and not any(op is x.op for x in owner.attrs["construct"].items):
            return  # Its loop writes it.
        scope = self._scope(op.block)
        if "construct" in op.attrs:
            self._close(op, scope)
            return
        self._write(op, op.name, scope, self.waits(op) + self._gate(op, scope))

    def _gate(self, op: Operation, scope: Scope) -> list[Wire]:
        if not (gradients := self._gates.get(op)):
            return []
        if id(gradients) not in self._opened_gates:
            self._opened_gates[id(gradients)] = scope.node("NoOp", after=[self.values[x].wire for x in gradients])
        return [self._opened_gates[id(gradients)]]

    def _close(self, op: Operation, scope: Scope) -> None:
        outputs, self._done[op] = self._construct(op).close()
        self.values.update(zip(op.outputs, outputs, strict=True))
        # Only the outputs of a gradient reach programs as they are, so only those need their names.
        if op.attrs["construct"].blocks[0].mirror and outputs:
            scope.node("IdentityN", *(value.wire for value in outputs), name=op.name)
        else:
            scope.node("NoOp", name=op.name, after=[self._done[op]])

    def _write(self, op: Operation, name: str, scope: Scope, after: list[Wire]) -> None:
        if rule := expansions.rule_for(op):
            steps, stand_ins = scratch.expand(op, rule)
            self.values.update((twin, self.values[x]) for twin, x in zip(stand_ins, op.inputs, strict=True))
            for step in steps:
                own = name if step is steps[-1] else self.sheet.fresh(step.type)
                self._write_as_it_is(step, own, scope, after + [self._done[c] for c in step.control_inputs])
            wires = [self.values[x].wire for x in steps[-1].outputs]
        elif (found := self._by_rule(op, scope)) is not None:
            op_type = "Identity" if len(found) == 1 else "IdentityN"
            wires = scope.nodes(op_type, found, self.shapes(op.outputs), name, after)
        else:
            self._write_as_it_is(op, name, scope, after)
            return
        self._keep(op, name, scope, wires)

    def _by_rule(self, op: Operation, scope: Scope) -> list[Wire] | None:
        if op.type == "_Parameter" and op.block and op.block.owner:
            cycle: Any = self._constructs[op.block.owner]
            return [cycle.read(op.outputs[0])]
        rule = _RULES.get(op.type)
        if op.outputs and op.outputs[0] in self._depths:
            rule = rule or lists.RULES_FOR_LISTS.get(op.type)
        if rule is None:
            return None
        found = rule(scope, *(self.values[x] for x in op.inputs), **op.attrs)
        return found if isinstance(found, list) else [found]

    def _write_as_it_is(self, op: Operation, name: str, scope: Scope, after: list[Wire]) -> None:
        inputs = [plain(scope, self.values[x]) for x in op.inputs]
        hands_on = op.type == "Identity" and op.outputs[0].is_handle
        for position, parameter in enumerate(op.definition.parameters_for(len(inputs))):
            if parameter.kind in ("index", "scalar") and op.inputs[position].spec.dtype not in dtypes.INDEX:
                inputs[position] = scope.node("Cast", inputs[position], DstT=dtypes.int64)
            elif inputs[position].type == int(dtypes.resource) and not (parameter.kind in _VARIABLES or hands_on):
                if not op.inputs[position].is_handle:
                    continue  # A table or the like, which has no value to read.
                dtype = op.inputs[position].spec.dtype
                inputs[position] = scope.node("ReadVariableOp", inputs[position], after=after, dtype=dtype)
        op_type, attrs = op.type, {**implied_attrs(op), **op.attrs, **self.shapes(op.outputs)}
        if op.definition.gradient_name:
            attrs["_gradient_op_type"] = op.definition.gradient_name
        if op_type == "_Parameter":
            op_type = "Placeholder"
        elif op in self._aliases:
            op_type = "RefIdentity"
        elif op_type.startswith("_"):  # It cannot run elsewhere, but this way the rest of the graph can.
            op_type, attrs["token"] = "PyFunc", f"pyfunc{op.type}"
        self._keep(
            op, name, scope, scope.nodes(op_type, inputs, attrs, name, after, [int(x.dtype) for x in op.outputs])
        )

    def _keep(self, op: Operation, name: str, scope: Scope, wires: Sequence[Wire]) -> None:
        self._done[op] = Wire(name, 0, 0, scope)
        self.values.update((x, self.value(x, wire)) for x, wire in zip(op.outputs, wires, strict=False))


def _written_aliases(ops: Sequence[Operation]) -> set[Operation]:
    """The `Identity` ops, which imported graphs have, through which an ordinary variable itself is used."""
    found = set()
    for op in ops:
        for parameter, tensor in zip(op.definition.parameters, op.inputs, strict=False):
            while parameter.kind in _VARIABLES and tensor.op.type == "Identity" and int(tensor.dtype) > REF:
                found.add(tensor.op)
                tensor = tensor.op.inputs[0]
    return found


def implied_attrs(op: Operation) -> dict[str, Any]:
    """The attributes that neither an op of ours has nor the types of its inputs give."""
    if op.type == "VarHandleOp":
        return {"shared_name": op.name}
    if op.type in ("PyFunc", "EagerPyFunc"):
        return {"token": f"pyfunc_{op.name}"}
    if op.inputs and op.inputs[0].dtype is dtypes.resource and signature(op.type):
        return {"dtype": op.inputs[0].spec.dtype}
    return {}
