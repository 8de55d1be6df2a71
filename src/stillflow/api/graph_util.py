"""Cutting a `GraphDef` down to what inference needs."""

import functools
from collections.abc import Callable, Container, Iterable
from typing import Any, TypeVar

import numpy as np
from tensorboard.compat.proto import graph_pb2

from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.shapes import TensorShape
from stillflow.formats import graph_edits
from stillflow.formats.graph_edits import node_name
from stillflow.formats.tensors import write_tensor

_F = TypeVar("_F", bound=Callable[..., Any])

_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_PASS_HANDLES_ON = ("Identity", "Switch", "Enter", "RefIdentity", "RefSwitch", "RefEnter")


def _export(function: _F) -> _F:
    modules = "graph_util", "python.framework.graph_util", "python.framework.graph_util_impl"
    return export(*(f"{module}.{function.__name__}" for module in modules))(function)


@_export
def extract_sub_graph(graph_def: Any, dest_nodes: Iterable[str]) -> Any:
    """A new message with only the nodes that these need."""
    if not isinstance(graph_def, graph_pb2.GraphDef):
        raise TypeError(f"graph_def must be a GraphDef, not a value of type {type(graph_def).__name__}")
    if isinstance(dest_nodes, str):
        raise TypeError("dest_nodes must be a list of names")
    needed = graph_edits.needed_nodes(graph_def, dest_nodes)
    nodes = [node for node in graph_def.node if node.name in needed]
    return graph_pb2.GraphDef(node=nodes, library=graph_def.library, versions=graph_def.versions)


@_export
def convert_variables_to_constants(
    sess: Any,
    input_graph_def: Any,
    output_node_names: Iterable[str],
    variable_names_whitelist: Container[str] | None = None,
    variable_names_blacklist: Container[str] | None = None,
) -> Any:
    """The nodes that the outputs need, with the values that the variables have in the session as constants."""
    values = functools.partial(values_in, sess)
    return frozen(input_graph_def, output_node_names, values, variable_names_whitelist, variable_names_blacklist)


def values_in(session: Any, names: list[str]) -> Any:
    """The values of the variables that these nodes make."""
    ops = map(session.graph.get_operation_by_name, names)
    return session.run([op.outputs[0] if op.variable is None else op.variable for op in ops])


def frozen(
    graph_def: Any,
    outputs: Iterable[str],
    values: Callable[[list[str]], Any],
    only: Container[str] | None,
    never: Container[str] | None,
) -> Any:
    """`convert_variables_to_constants`, with a function that gives the values of variables by name."""
    graph = extract_sub_graph(graph_def, outputs)
    nodes = [node for node in graph.node if node.op in _VARIABLES and node.name not in (never or ())]
    nodes = [node for node in nodes if only is None or node.name in only]
    held = {}
    for node, value in zip(nodes, values([node.name for node in nodes]), strict=True):
        held[node.name] = dtype = dtypes.as_dtype(node.attr["dtype"].type)
        _become(node, "Const", dtype=int(dtype))
        write_tensor(np.asarray(value, dtype.numpy), node.attr["value"].tensor)
    users: dict[str, list[Any]] = {}
    for node in graph.node:
        if node.input and not node.input[0].startswith("^"):
            users.setdefault(node_name(node.input[0]), []).append(node)
    pending = list(held.items())
    while pending:
        name, dtype = pending.pop()
        for node in users.get(name, ()):
            if node.op in _PASS_HANDLES_ON:
                if node.attr["T"].type == int(dtypes.resource) or node.op.startswith("Ref"):
                    node.op, node.attr["T"].type = node.op.removeprefix("Ref"), int(dtype)
                    node.attr.pop("_output_shapes", None)
                    pending.append((node.name, dtype))
            else:
                _read_directly(graph, node, int(dtype))
    return graph


def _become(node: Any, op_type: str, **types: int) -> None:
    node.op = op_type
    node.ClearField("attr")
    for name, number in types.items():
        node.attr[name].type = number


def _read_directly(graph: Any, node: Any, dtype: int) -> None:
    """Makes a node that read a variable take its value."""
    if node.op == "ReadVariableOp":
        _become(node, "Identity", T=dtype)
    elif node.op == "VariableShape":
        _become(node, "Shape", T=dtype, out_type=node.attr["out_type"].type or int(dtypes.int32))
    elif node.op == "ResourceGatherNd":
        _become(node, "GatherNd", Tparams=dtype, Tindices=node.attr["Tindices"].type)
    elif node.op == "ResourceGather":
        if not (batch_dims := node.attr["batch_dims"].i):
            _become(node, "Gather", Tparams=dtype, Tindices=node.attr["Tindices"].type)
            return
        _become(node, "GatherV2", Tparams=dtype, Tindices=node.attr["Tindices"].type, Taxis=int(dtypes.int32))
        axis = graph.node.add(name=f"{node.name}/frozen_axis", input=[f"^{node_name(node.input[1])}"])
        _become(axis, "Const", dtype=int(dtypes.int32))
        write_tensor(np.array(batch_dims, np.int32), axis.attr["value"].tensor)
        node.attr["batch_dims"].i = batch_dims
        node.input.insert(2, axis.name)


@_export
def remove_training_nodes(input_graph: Any, protected_nodes: Container[str] | None = None) -> Any:
    """A new message without `CheckNumerics` nodes, and without the `Identity` nodes that no control edge touches."""
    protected = protected_nodes or ()
    checks = {node.name for node in input_graph.node if node.op == "CheckNumerics" and node.name not in protected}
    graph = graph_pb2.GraphDef()
    graph.CopyFrom(input_graph)
    for node in graph.node:
        node.input[:] = [name for name in node.input if not (name.startswith("^") and name[1:] in checks)]
    awaited = {name[1:] for node in graph.node for name in node.input if name.startswith("^")}
    bypassed = {
        node.name: node.input[0]
        for node in graph.node
        if node.name in checks
        or (node.op == "Identity" and len(node.input) == 1 and node.name not in awaited and node.name not in protected)
    }
    graph_edits.keep_nodes(graph, {node.name for node in graph.node} - bypassed.keys())
    for node in graph.node:
        for position, name in enumerate(node.input):
            for _ in bypassed:
                if node_name(name) not in bypassed:
                    break
                node.input[position] = name = bypassed[node_name(name)]
    return graph


@_export
def tensor_shape_from_node_def_name(graph: Any, input_name: str) -> TensorShape:
    """The shape of the tensor that a node's input names."""
    shape: TensorShape = graph.get_tensor_by_name(input_name if ":" in input_name else f"{input_name}:0").shape
    return shape
