"""A frame of Enter, Merge, Switch, NextIteration and Exit nodes as one `While` op."""

import functools
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from stillflow.api import math
from stillflow.api.graph_import.arrays import bare
from stillflow.api.graph_import.converters import attribute
from stillflow.api.graph_import.flows import ARRAY_OPS, STACK_OPS, SUMS
from stillflow.api.graph_import.nodes import Edge, Node, closure
from stillflow.api.graph_import.places import Frame, is_invariant
from stillflow.core import dtypes
from stillflow.core.apply import apply, constant_op
from stillflow.core.errors import UnsupportedError
from stillflow.core.tensor import Tensor
from stillflow.ops.common import axes_below
from stillflow.ops.control import NO_LIMIT, Loop, variable_behind

if TYPE_CHECKING:
    from stillflow.api.graph_import.builder import Builder

_COMPARISONS = {"Less": (1, 0), "LessEqual": (1, 1), "Greater": (-1, 0), "GreaterEqual": (-1, 1)}
"""The step of a counter that ends the loop, and whether there is a pass at the bound itself."""


def _is_alias(tensor: Tensor) -> bool:
    """Whether it is a variable itself, whose value may change as the loop runs."""
    return variable_behind(tensor) is not None


class LoopBuilder:
    """Each variable of the loop is known by its Merge node."""

    def __init__(self, builder: "Builder", frame: Frame) -> None:
        self.builder, self.frame, self.flows = builder, frame, builder.flows
        own = [node for node in frame.nodes if builder.places.of[node] is frame]
        tests = [node for node in own if node.type == "LoopCond"]
        if len(tests) != 1:
            raise ValueError(f"{frame} has {len(tests)} LoopCond nodes where one is needed")
        self.verdict = tests[0].input(0)
        self.enters = [node for node in own if node.type == "Enter"]
        self.merges = [n for n in own if n.type == "Merge" and n not in builder.places.sides and self._starts(n)]
        self.switches = {n: n.input(0).node for n in own if n.type == "Switch" and n not in builder.places.sides}
        if strange := next((n for n, merge in self.switches.items() if merge not in self.merges), None):
            raise UnsupportedError(f"stillflow cannot import {strange}: it switches no variable of its loop")
        self.updates = {merge: self._update(merge) for merge in self.merges}
        self.exits: dict[Node, Node] = {}
        plumbing = {*tests, *self.enters, *self.merges, *self.switches}
        for node in frame.nodes:
            if node.type == "Exit" and builder.places.of[node] is frame.parent:
                _, end = self._behind(node.input(0))
                if end.node not in self.switches or end.port:
                    raise UnsupportedError(f"stillflow cannot import {node}: it gives no variable of its loop")
                self.exits[node] = self.switches[end.node]
                plumbing.add(node)
            elif (
                node.type == "Identity" and (end := self._behind(Edge(node))[1]).node in self.switches and not end.port
            ):
                plumbing.add(node)
        self.inner = set(frame.nodes) - plumbing - {n for n in own if n.type == "NextIteration"}
        self._awaited: dict[Node, dict[Edge, None]] = defaultdict(dict)
        self.steps = {merge: self._step(merge) for merge in self.merges}
        self.steady = {merge for merge, update in self.updates.items() if self._is_current(update, merge)}

    def _starts(self, merge: Node) -> list[Edge]:
        return [edge for edge in merge.inputs if edge.node in self.enters and not is_invariant(edge.node)]

    def _update(self, merge: Node) -> Edge:
        back = [edge.node for edge in merge.inputs if edge.node.type == "NextIteration"]
        if len(back) != 1 or len(merge.inputs) != 2 or self.builder.places.of[back[0]] is not self.frame:
            raise ValueError(f"{merge} needs one Enter and one NextIteration of its own loop")
        return back[0].input(0)

    @staticmethod
    def _behind(edge: Edge) -> tuple[list[Node], Edge]:
        """The Identity nodes that lead to an edge, and what they start from."""
        path = []
        while edge.node.type == "Identity":
            path.append(edge.node)
            edge = edge.node.input(0)
        return path, edge

    def _waits(self, nodes: list[Node], merge: Node) -> bool:
        """Whether the nodes wait for an effect of the pass. For an outer one, the first value can wait."""
        controls = [control for node in nodes for control in node.controls if control in self.builder.acting]
        outer = [c.input(0) for c in controls if c.type == "Identity" and is_invariant(c.input(0).node)]
        self._awaited[merge].update(dict.fromkeys(outer))
        return len(outer) < len(controls)

    def _is_current(self, edge: Edge, merge: Node) -> bool:
        """Whether the edge is just the variable's value in this pass."""
        path, end = self._behind(edge)
        flow = self.flows.carried.get(merge)
        is_same = self.switches.get(end.node) is merge and end.port == 1
        return is_same and (bool(flow and flow.is_gradient) or not self._waits(path, merge))

    def _first_value(self, merge: Node) -> Tensor:
        value = self.builder.value(self._starts(merge)[0], self.flows.carried.get(merge))
        awaited = tuple(self.builder.identity(self.builder.value(edge)).op for edge in self._awaited[merge])
        with value.graph.scopes.override(control_inputs=awaited):
            return self.builder.identity(value) if awaited else value

    def _step(self, merge: Node) -> int | None:
        """1 or -1 for a variable that only counts."""
        path, (update, _) = self._behind(self.updates[merge])
        if (update.type not in SUMS and update.type != "Sub") or len(update.inputs) != 2:
            return None
        one = self.flows.origin(update.inputs[1]).node
        if one.type != "Const" or not self._is_current(update.inputs[0], merge):
            return None
        if self._waits([*path, update, *([one] if one in self.inner else [])], merge):
            return None
        value = one.attr("value")
        counts = getattr(value, "shape", None) == () and value.dtype == "int32" and value == 1
        return None if not counts else -1 if update.type == "Sub" else 1

    def _is_total(self, merge: Node) -> bool:
        update = self.updates[merge].node
        return update.type in SUMS and self.switches.get(update.input(0).node) is merge

    def _comparisons(self) -> list[Node]:
        """The parts of the condition, if it only compares counters with bounds that no pass changes."""
        node = self.verdict.node
        parts = [edge.node for edge in node.inputs] if node.type == "LogicalAnd" and not node.controls else [node]
        for part in parts:
            if part.type not in _COMPARISONS or self.steps.get(part.input(0).node) != _COMPARISONS[part.type][0]:
                return []
            bound = part.input(1).node
            if bound.type != "Const" and not (is_invariant(bound) and not _is_alias(self.builder.value(Edge(bound)))):
                return []
            if self._waits([part, *[bound] * (bound.type == "Const")], part.inputs[0].node):
                return []
        return parts

    def _passes(self, comparison: Node) -> Any:
        (counter, _), (bound, _) = comparison.inputs[:2]
        step, inclusive = _COMPARISONS[comparison.type]
        limit = constant_op(attribute(bound, "value")) if bound.type == "Const" else self.builder.value(Edge(bound))
        return math.maximum((limit - self.initial[counter]) * step + inclusive, 0)

    def build(self) -> None:
        builder = self.builder
        for enter in self.enters:
            builder.forward(enter)
        # Counting ahead pays where rows are read or kept, which XLA can do only in a loop of known length.
        keeps_rows = any(node.type in ARRAY_OPS or node.type in STACK_OPS for node in self.inner)
        comparisons = self._comparisons() if keeps_rows else []
        self.initial = {merge: self._first_value(merge) for merge in self.merges}
        passes = functools.reduce(math.minimum, map(self._passes, comparisons)) if comparisons else None
        replayed = builder.replayed.get(self.frame)
        if replayed and passes is None:
            raise UnsupportedError(f"stillflow cannot import {self.frame}: it pops stacks without counting its passes")
        self.loop = loop = Loop(
            NO_LIMIT if passes is None else passes, conditional=passes is None, reverse=replayed is not None
        )
        builder.open_loop(self.frame, loop)
        counters = {merge for merge in self.merges if self.steps[merge] == 1 and self.initial[merge].spec.dims == ()}
        inside, carried = {}, []
        for merge, initial in self.initial.items():
            if merge in self.steady and (initial.dtype is dtypes.resource or not _is_alias(initial)):
                inside[merge] = initial
            elif merge in counters and passes is not None and not loop.reverse:
                inside[merge] = loop.item(axes_below(initial + passes, initial))
            else:
                inside[merge] = loop.carry(initial, builder.invariant(merge, initial))
                carried.append(merge)
        tested = closure([self.verdict.node], lambda node: node.needs if node in self.inner else []) & self.inner
        if passes is None:
            self._bind(inside | dict(zip(carried, loop.tested, strict=True)))
            with loop.inside(loop.condition):
                builder.add_all(tested, self.frame)
                loop.verdict = builder.value(self.verdict)
                if loop.verdict.spec.dtype is not dtypes.bool_:
                    raise ValueError(f"the condition of {self.frame} is no bool")
        self._bind(inside)
        if replayed:
            builder.sums |= {update.node for merge, update in self.updates.items() if self._is_total(merge)}
        with loop.inside(loop.body):
            builder.add_all(self._body(tested), self.frame)
            updates = [builder.value(self.updates[merge], self.flows.carried.get(merge)) for merge in carried]
        for merge, update in zip(carried, updates, strict=True):
            if update.spec.dtype is not inside[merge].spec.dtype:
                raise ValueError(f"{merge} has inputs of two dtypes")
            builder.check_invariant(merge, inside[merge].spec.dims, update.spec.dims)
        finals = inside | dict(zip(carried, loop.finish(updates)[0], strict=True))
        builder.close_loop()
        finals |= {merge: self.initial[merge] + loop.op.outputs[0] for merge in self.merges if merge in counters}
        for merge, update in zip(carried, updates, strict=True):
            if merge in self.flows.carried and (rows := self._as_rows(merge, inside[merge], bare(update))) is not None:
                finals[merge] = rows
        for node, merge in self.exits.items():
            builder.add(node, functools.partial(builder.identity, finals[merge]))

    def _bind(self, values: dict[Node, Tensor]) -> None:
        self.builder.values.update({Edge(merge): value for merge, value in values.items()})
        self.builder.values.update({Edge(switch, 1): values[merge] for switch, merge in self.switches.items()})

    def _body(self, tested: set[Node]) -> set[Node]:
        """What the body uses of the condition's nodes, it computes again."""
        starts = [*(self.inner - tested), *(edge.node for edge in self.updates.values())]

        def needs(node: Node) -> list[Node]:
            return (node.needs if node in tested else [edge.node for edge in node.inputs]) if node in self.inner else []

        body = closure(starts, needs) & self.inner
        if twice := next((node for node in body & tested if not self.builder.is_repeatable(node)), None):
            raise UnsupportedError(f"stillflow cannot use {twice} both in the condition and in the body of a loop")
        return body

    def _as_rows(self, merge: Node, carried: Tensor, update: Tensor) -> Any:
        """An array that gains one row a pass, at places known ahead, is put together afterwards from a stack."""
        loop, initial, op = self.loop, self.initial[merge], update.op
        adds = op.type == "AddN" and len(op.inputs) == 2 and bare(op.inputs[0]) is carried and not op.control_inputs
        if adds:
            op = bare(op.inputs[1]).op
        if op.type != "_SetItem" or op.attrs["loose"] or op.control_inputs or op.block is not loop.body:
            return None
        elements, index, row = map(bare, op.inputs)
        if index not in loop.items or row.spec.dtype not in dtypes.NUMBER or row.op.block is not loop.body:
            return None
        if not (elements.op.type == "_NoGradient" if adds else elements is carried and self._is_new(merge)):
            return None
        size = self.builder.arrays.size(self.flows.carried[merge].array)
        places = apply("GatherV2", axes_below(size), loop.expose(index), 0)  # This refuses an index outside the array.
        rows = apply("UnsortedSegmentSum", loop.expose(row), places, size)
        return apply("AddN", initial, rows) if adds and initial.op.type != "_NoGradient" else rows

    def _is_new(self, merge: Node) -> bool:
        flow = self.flows.carried[merge]
        return not flow.is_gradient and bare(self.initial[merge]) is self.builder.arrays.blank(flow)
