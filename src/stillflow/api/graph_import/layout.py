"""All that is known of a graph's nodes, or a function's, before any is built."""

from collections.abc import Hashable
from typing import NamedTuple

from tensorboard.compat.proto import node_def_pb2

from stillflow.api.graph_import.converters import CONVERTERS
from stillflow.api.graph_import.flows import Flows
from stillflow.api.graph_import.library import CALLS, Library
from stillflow.api.graph_import.nodes import Edge, Node, in_order, link
from stillflow.api.graph_import.places import Frame, Places, downstream_of_effects
from stillflow.core import registry
from stillflow.core.dims import Dims
from stillflow.core.errors import UnsupportedError


def stand_in(name: str, number: int) -> Node:
    """A node for a value that comes from outside."""
    return Node(node_def_pb2.NodeDef(name=name, op="_Given"), -1 - number)


class Function(NamedTuple):
    layout: "Layout"
    arguments: list[Node]
    results: list[Edge]
    handed_on: set[int]
    """The positions at which it returns its argument."""


class Layout:
    def __init__(self, nodes: list[Node], library: Library, outer: "Layout | None" = None) -> None:
        self.library, nodes = library, in_order(nodes)
        self.places = Places(nodes)
        self.nodes = nodes = self.places.untangled(nodes)
        self.flows = Flows(nodes)
        self.effects = [node for node in nodes if self.acts(node)]
        self.acting = downstream_of_effects(nodes, self.effects)
        self.used = {edge for node in nodes for edge in node.inputs}
        self.replayed: dict[Frame, Frame] = {}
        """For the gradient of a loop, that loop."""
        for pop, push in self.flows.pushes.items():
            backward, forward = (self.places.of[node].frames() for node in (pop, push))
            pairs = [(b, f) for b, f in zip(backward, forward, strict=False) if b is not f]
            if len(backward) != len(forward) or not pairs or any(self.replayed.setdefault(b, f) != f for b, f in pairs):
                raise UnsupportedError(f"stillflow has stacks only as loops' gradients use them, unlike {pop}")
        if twice := next((frame for frame in self.replayed.values() if frame in self.replayed), None):
            raise UnsupportedError(f"stillflow cannot import {twice}, which both pops stacks and fills them")
        self.invariants: dict[Hashable, Dims] = outer.invariants if outer else {}
        """The shapes of the loop variables that have turned out to change."""
        self._functions: dict[str, Function] = outer._functions if outer else {}
        self.has_lists: bool = outer.has_lists if outer else any("TensorList" in m.op for _, m in library.messages())

    def acts(self, node: Node) -> bool:
        if node.type in ("Assert", "CheckNumerics", "CountUpTo", "PyFuncStateless") or self.is_call(node):
            return True
        converter = CONVERTERS.get(node.type)
        definition = registry.OPS.get((converter and converter.ours) or node.type)
        return bool(definition and (definition.refs or definition.effect))

    def is_call(self, node: Node) -> bool:
        return node.type in CALLS or node.type in self.library.functions

    def function(self, name: str) -> Function:
        if name not in self._functions:
            messages, names, results = self.library.body(name)
            arguments = [stand_in(argument, number) for number, argument in enumerate(names)]
            given = {(node.name, port): node for node in arguments for port in (0, None)}
            ending = node_def_pb2.NodeDef(name="_results", op="NoOp", input=results)
            *nodes, end = link([*messages, ending], given).values()
            layout = Layout([*arguments, *nodes], self.library, self)
            layout.used.update(end.inputs)
            pairs = enumerate(zip(arguments, end.inputs, strict=False))
            handed_on = {i for i, (argument, result) in pairs if _is_just(result, argument)}
            self._functions[name] = Function(layout, arguments, end.inputs, handed_on)
        return self._functions[name]


def _is_just(edge: Edge, source: Node) -> bool:
    while edge.node.type == "Identity":
        edge = edge.node.input(0)
    return edge.node is source
