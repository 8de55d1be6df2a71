"""The record of which layers were called on which symbolic tensors, from which functional models are made."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from stillflow.api import nest
from stillflow.core.eager_tensor import EagerTensor
from stillflow.core.graph import Graph, get_default_graph
from stillflow.core.tensor import Operation, Tensor


class History(NamedTuple):
    """Where a tensor came from. It is the tensor's `_keras_history`."""

    layer: Any
    node_index: int
    tensor_index: int

    @property
    def node(self) -> "Node":
        node: Node = self.layer._inbound_nodes[self.node_index]
        return node


def history_of(x: Any) -> Any:
    return vars(x).get("_keras_history") if isinstance(x, Tensor) else None


@functools.cache
def _eager_modes_graph() -> Graph:
    from stillflow.api.function_graph import FunctionGraph

    return FunctionGraph("keras_graph")


def symbolic_graph() -> Graph:
    """The graph for `Input`. Eager mode has one for the purpose, whose tensors only describe a model."""
    graph = get_default_graph()
    return _eager_modes_graph() if graph.is_eager or graph.is_function else graph


def forget_symbolic_graph() -> None:
    _eager_modes_graph.cache_clear()


def is_derived(x: Any) -> bool:
    """Whether it is a tensor that comes from an `Input`, through layers or plain ops."""
    if not isinstance(x, Tensor) or isinstance(x, EagerTensor):
        return False
    known: dict[Operation, bool] | None = vars(x.graph).get("_keras_derived")
    if known is None or history_of(x):
        return known is not None
    pending = [x.op]
    while pending:
        inputs = pending[-1].inputs
        if unknown := [t.op for t in inputs if t.op not in known and not history_of(t)]:
            pending += unknown
        else:
            known[pending.pop()] = any(history_of(t) or known[t.op] for t in inputs)
    return known[x.op]


class Node:
    """One call of a layer."""

    def __init__(self, layer: Any, inputs: Any, outputs: Any, args: Any = (), kwargs: Any = None) -> None:
        self.outbound_layer, self.input_tensors, self.output_tensors = layer, inputs, outputs
        self.args, self.arguments = args, kwargs or {}
        self.sources = [x for x in nest.flatten([inputs, args, self.arguments]) if history_of(x)]
        self.parents: list[Node] = [history_of(x).node for x in self.sources]
        self.results = nest.flatten(outputs)
        layer._inbound_nodes.append(self)

    def claim_outputs(self) -> None:
        layer = self.outbound_layer
        for source in self.sources:
            history_of(source).layer._outbound_nodes.append(self)
        for index, y in enumerate(self.results):
            if isinstance(y, Tensor):
                vars(y)["_keras_history"] = History(layer, len(layer._inbound_nodes) - 1, index)
                vars(y)["_keras_shape"] = y.spec.dims
                vars(y.graph).setdefault("_keras_derived", {})

    @property
    def inbound_layers(self) -> Any:
        layers = [history_of(x).layer for x in self.sources]
        return layers[0] if len(layers) == 1 else layers

    def iterate_inbound(self) -> Iterator[tuple[Any, int, int, Tensor]]:
        return ((*history_of(x), x) for x in self.sources)


def _shapes(tensors: Any) -> Any:
    return nest.map_structure(lambda x: getattr(getattr(x, "spec", None), "dims", None), tensors)


def _masks(tensors: Any) -> Any:
    return nest.map_structure(lambda x: getattr(x, "_keras_mask", None), tensors)


class Connected:
    """The part of `Layer` that tells of its symbolic calls. The properties are about the first."""

    name: Any
    _inbound_nodes: list[Node]
    _outbound_nodes: list[Node]

    @property
    def inbound_nodes(self) -> list[Node]:
        return self._inbound_nodes

    @property
    def outbound_nodes(self) -> list[Node]:
        return self._outbound_nodes

    def _node(self, index: int, error: type[Exception] = RuntimeError) -> Node:
        if not self._inbound_nodes:
            raise error(f"layer {self.name} has no inputs or outputs: it was never called on what an Input gives")
        if index >= len(self._inbound_nodes):
            raise ValueError(f"layer {self.name} has {len(self._inbound_nodes)} calls, so none numbered {index}")
        return self._inbound_nodes[index]

    def _only_shape(self, side: str) -> Any:
        self._node(0, AttributeError)
        first, *others = (_shapes(getattr(node, f"{side}_tensors")) for node in self._inbound_nodes)
        if any(other != first for other in others):
            raise AttributeError(f"the calls of layer {self.name} differ in shape; use get_{side}_shape_at")
        return first

    input = property(lambda self: self._node(0, AttributeError).input_tensors)
    output = property(lambda self: self._node(0, AttributeError).output_tensors)
    input_shape = property(lambda self: self._only_shape("input"))
    output_shape = property(lambda self: self._only_shape("output"))
    input_mask = property(lambda self: _masks(self.input))
    output_mask = property(lambda self: _masks(self.output))

    def get_input_at(self, node_index: int) -> Any:
        return self._node(node_index).input_tensors

    def get_output_at(self, node_index: int) -> Any:
        return self._node(node_index).output_tensors

    def get_input_shape_at(self, node_index: int) -> Any:
        return _shapes(self.get_input_at(node_index))

    def get_output_shape_at(self, node_index: int) -> Any:
        return _shapes(self.get_output_at(node_index))

    def get_input_mask_at(self, node_index: int) -> Any:
        return _masks(self.get_input_at(node_index))

    def get_output_mask_at(self, node_index: int) -> Any:
        return _masks(self.get_output_at(node_index))


def depending_on(inputs: Any, items: list[Any]) -> list[Any]:
    """The tensors and ops that are computed from these inputs. For None, those that need no placeholder."""
    ops = [item if isinstance(item, Operation) else getattr(item, "op", None) for item in items]
    if (first := next((op for op in ops if isinstance(op, Operation)), None)) is None:
        return items if inputs is None else []
    given = {id(x) for x in nest.flatten(inputs)}
    reached: set[Any] = set()
    for op in first.graph.get_operations():
        starts = op.type == "Placeholder" if inputs is None else any(id(y) in given for y in op.outputs)
        if starts or any(x.op in reached for x in op.inputs) or not reached.isdisjoint(op.control_inputs):
            reached.add(op)
    return [item for item, op in zip(items, ops, strict=True) if (op in reached) != (inputs is None)]
