"""What each use of a tensor array or stack refers to, traced through branches and loops before anything is built.

TensorFlow keeps an array behind a handle, and orders its uses by a dummy tensor, the flow. Here the flow holds the
elements. The flows of an array's gradient hold gradients, so that where TensorFlow sums flows, gradients are summed.
"""

from collections import defaultdict
from typing import NamedTuple

from stillflow.api.graph_import.nodes import Edge, Node, closure
from stillflow.api.graph_import.places import is_invariant
from stillflow.core.errors import UnsupportedError

READS = {f"TensorArray{kind}" for kind in ("Read", "Gather", "Pack", "Concat")}
WRITES = {f"TensorArray{kind}" for kind in ("Write", "Scatter", "Unpack", "Split")}
ARRAY_OPS = READS | WRITES | {f"TensorArray{kind}" for kind in ("", "Grad", "Size", "Close")}
STACK_OPS = {"Stack", "StackPush", "StackPop"}
SUMS = {"Add", "AddV2", "AddN"}
_HANDED_ON = {"Identity", "StopGradient", "Switch", "Enter", "Exit", "NextIteration"}


class Flow(NamedTuple):
    array: Node
    is_gradient: bool


class Flows:
    def __init__(self, nodes: list[Node]) -> None:
        """The nodes are in order."""
        self.pushes: dict[Node, Node] = {}
        """For each pop."""
        self.targets: dict[Node, Flow] = {}
        """For each op on an array."""
        self.carried: dict[Node, Flow] = {}
        """For each node that hands a flow on, or sums flows."""
        self._origins: dict[Edge, Edge] = {}
        if any(node.type in ARRAY_OPS or node.type in STACK_OPS for node in nodes):
            self._pair_stacks(nodes)
            self._trace_arrays(nodes)

    def origin(self, edge: Edge) -> Edge:
        """Where a value was made, if it has only been handed on since."""
        path: dict[Edge, None] = {}
        while edge not in self._origins:
            node = edge.node
            if edge in path:
                raise ValueError(f"{node} pops what it pushes")
            path[edge] = None
            if node.type in ("Identity", "Switch") or is_invariant(node):
                edge = node.input(0)
            elif node in self.pushes:
                edge = self.pushes[node].input(1)
            else:
                self._origins[edge] = edge
        self._origins.update(dict.fromkeys(path, self._origins[edge]))
        return self._origins[edge]

    def is_handle(self, edge: Edge) -> bool:
        return (found := self.origin(edge)).port == 0 and found.node.type in ("TensorArray", "TensorArrayGrad", "Stack")

    def _pair_stacks(self, nodes: list[Node]) -> None:
        uses: dict[tuple[Node, str], list[Node]] = defaultdict(list)
        for node in nodes:
            if node.type in ("StackPush", "StackPop"):
                uses[self.origin(node.input(0)).node, node.type].append(node)
        for (stack, kind), pops in list(uses.items()):
            if kind == "StackPop":
                if stack.type != "Stack" or len(pops) != 1 or len(pushes := uses[stack, "StackPush"]) != 1:
                    raise UnsupportedError(f"stillflow has stacks only as loops' gradients use them, unlike {pops[0]}")
                self.pushes[pops[0]] = pushes[0]
        self._origins.clear()

    def _sources(self, node: Node) -> list[Edge]:
        """The inputs that are flows if the node's output is one."""
        if node in self.pushes:
            return [self.pushes[node].input(1)]
        if node.type == "TensorArrayGrad":
            return [node.input(1)]
        return node.inputs if node.type == "Merge" or node.type in SUMS else node.inputs[: node.type in _HANDED_ON]

    def _target(self, node: Node) -> Flow:
        array = self.origin(node.input(0)).node
        if is_gradient := array.type == "TensorArrayGrad":
            array = self.origin(array.input(0)).node
        if array.type != "TensorArray":
            raise UnsupportedError(f"stillflow cannot tell which tensor array {node} uses")
        return Flow(array, is_gradient)

    def _trace_arrays(self, nodes: list[Node]) -> None:
        users = defaultdict(list)
        for node in nodes:
            for edge in self._sources(node):
                users[edge.node].append((edge, node))

        def consumers(node: Node, port: int | None = None) -> list[Node]:
            return [user for edge, user in users[node] if port in (None, edge.port)]

        def hands_on(edges: list[Edge]) -> list[Node]:
            return [edge.node for edge in edges if self._sources(edge.node)]

        seeds: dict[Flow, list[Node]] = defaultdict(list)
        for node in nodes:
            if node.type == "TensorArray":
                seeds[Flow(node, False)] += consumers(node, 1)
            elif node.type in READS or node.type in WRITES or node.type in ("TensorArraySize", "TensorArrayClose"):
                self.targets[node] = flow = self._target(node)
                seeds[flow] += consumers(node) if node.type in WRITES else []
                if node.type in READS or (not flow.is_gradient and node.type != "TensorArrayClose"):
                    seeds[flow] += hands_on(node.inputs[-1:])
        for flow, starts in seeds.items():
            for node in closure(starts, lambda node: [*consumers(node), *hands_on(self._sources(node))]):
                if self.carried.setdefault(node, flow) != flow:
                    raise UnsupportedError(f"stillflow cannot tell which tensor array {node} belongs to")

    def of(self, edge: Edge) -> Flow | None:
        """What the edge carries, if it is a flow."""
        node = edge.node
        if node.type == "TensorArray":
            return Flow(node, False) if edge.port else None
        return self.targets[node] if node.type in WRITES else self.carried.get(node)
