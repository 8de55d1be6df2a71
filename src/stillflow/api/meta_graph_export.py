"""Writing graphs to files, alone or with their collections."""

import numbers
import os
from collections.abc import Iterable
from typing import Any

from google.protobuf import any_pb2
from google.protobuf.message import Message
from tensorboard.compat.proto import graph_pb2, meta_graph_pb2, saver_pb2, variable_pb2

from stillflow.api.arguments import refuse
from stillflow.api.framework import GraphKeys
from stillflow.api.namespace import export
from stillflow.api.variables import Variable
from stillflow.core import releases
from stillflow.core.graph import Graph, get_default_graph
from stillflow.core.tensor import Operation, Tensor
from stillflow.formats import graph_edits
from stillflow.formats.message_files import write_message

VARIABLE_KEYS = (
    GraphKeys.GLOBAL_VARIABLES,
    GraphKeys.LOCAL_VARIABLES,
    GraphKeys.METRIC_VARIABLES,
    GraphKeys.MODEL_VARIABLES,
    GraphKeys.MOVING_AVERAGE_VARIABLES,
    GraphKeys.TRAINABLE_VARIABLES,
    GraphKeys.GLOBAL_STEP,
)
"""The collections that hold whole variables. Any other holds just their names."""

_LISTS: dict[str, Any] = {
    "node_list": Tensor | Operation | Variable,
    "bytes_list": str | bytes,
    "int64_list": numbers.Integral,
    "float_list": numbers.Real,
    "any_list": any_pb2.Any,
}


@export("train.write_graph", "io.write_graph", "python.framework.graph_io.write_graph")
def write_graph(graph_or_graph_def: Any, logdir: Any, name: Any, as_text: bool = True) -> str:
    """Writes a graph, or a message, to a file in a folder, and returns the path."""
    message = graph_or_graph_def.as_graph_def() if isinstance(graph_or_graph_def, Graph) else graph_or_graph_def
    if not isinstance(message, Message):
        raise TypeError(f"expected a Graph or a GraphDef, but got a value of type {type(message).__name__}")
    write_message(message, path := os.path.join(os.fsdecode(logdir), os.fsdecode(name)), as_text)
    return path


def variable_def(variable: Any, export_scope: str | None = None) -> Any:
    """The names of a variable's ops, as a `VariableDef` message."""
    parts = {
        "variable_name": variable,
        "initializer_name": variable.initializer,
        "snapshot_name": variable._snapshot,
        "initial_value_name": variable.initial_value,
    }
    names = {key: graph_edits.unscoped(part.name, export_scope) for key, part in parts.items() if part is not None}
    message = variable_pb2.VariableDef(
        **names,
        is_resource=variable.is_resource,
        trainable=variable.trainable,
        synchronization=variable.synchronization.value,
        aggregation=variable.aggregation.value,
    )
    if piece := getattr(variable, "_save_slice_info", None):
        message.save_slice_info_def.CopyFrom(piece.to_proto(export_scope))
    return message


def _add_collection(message: Any, key: str, items: list[Any], scope: str | None) -> None:
    """Leaves out a collection of objects that no message can hold."""
    items = [item for item in items if not isinstance(item, _LISTS["node_list"]) or _lies_in(item, scope)]
    if key in VARIABLE_KEYS:
        items = [getattr(item.op, "variable", None) or item if isinstance(item, Tensor) else item for item in items]
        items = [variable_def(x, scope).SerializeToString() for x in items if isinstance(x, Variable)]
    elif key in (GraphKeys.SAVERS, GraphKeys.QUEUE_RUNNERS):
        protos = [item.to_proto(scope) for item in items if hasattr(item, "to_proto")]
        items = [proto.SerializeToString() for proto in protos if proto]
    for field, kinds in _LISTS.items() if items else ():
        if all(isinstance(item, kinds) for item in items):
            if field == "node_list":
                items = [graph_edits.unscoped(item.name, scope) for item in items]
            items = list(map(int, items)) if field == "int64_list" else items  # A message takes no bool for one.
            values = [item.encode() if field == "bytes_list" and isinstance(item, str) else item for item in items]
            getattr(message.collection_def[key], field).value.extend(values)
            return


def _lies_in(item: Any, scope: str | None) -> bool:
    return not getattr(item, "holds_value", False) and graph_edits.lies_in(item.name, scope)


def _check_type(name: str, value: Any, kind: Any) -> None:
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not a value of type {type(value).__name__}")


@export("train.export_meta_graph")
def export_meta_graph(
    filename: Any = None,
    meta_info_def: Any = None,
    graph_def: Any = None,
    saver_def: Any = None,
    collection_list: Iterable[str] | None = None,
    as_text: bool = False,
    graph: Graph | None = None,
    export_scope: str | None = None,
    clear_devices: bool = False,
    clear_extraneous_savers: bool = False,
    strip_default_attrs: bool = False,
    save_debug_info: bool = False,
    unbound_inputs_col_name: str | None = "unbound_inputs",
) -> Any:
    """A graph with its collections as a `MetaGraphDef` message, which is also written if a file is named."""
    refuse(save_debug_info=save_debug_info or None)
    _check_type("meta_info_def", meta_info_def, meta_graph_pb2.MetaGraphDef.MetaInfoDef)
    _check_type("graph_def", graph_def, graph_pb2.GraphDef)
    _check_type("saver_def", saver_def, saver_pb2.SaverDef)
    if (graph := graph or get_default_graph()).is_eager:
        raise RuntimeError("eager mode has no graph to export")
    message = meta_graph_pb2.MetaGraphDef(meta_info_def=meta_info_def, saver_def=saver_def)
    message.meta_info_def.tensorflow_version = releases.version()
    message.graph_def.CopyFrom(graph.as_graph_def(add_shapes=True) if graph_def is None else graph_def)
    collections = {key: graph.get_collection(key) for key in graph.get_all_collection_keys()}
    if clear_extraneous_savers:
        own = saver_def and saver_def.restore_op_name
        collections[GraphKeys.SAVERS] = [
            saver for saver in graph.get_collection(GraphKeys.SAVERS) if saver.to_proto().restore_op_name == own
        ]
        graph_edits.drop_other_savers(message.graph_def, saver_def)
    if export_scope:
        unbound = graph_edits.narrow_to_scope(message.graph_def, export_scope)
        if unbound_inputs_col_name:
            _add_collection(message, unbound_inputs_col_name, unbound, None)
    for node in message.graph_def.node if clear_devices else ():
        node.device = ""
    if strip_default_attrs:
        graph_edits.strip_default_attrs(message.graph_def)
        message.meta_info_def.stripped_default_attrs = True
    for key in collections if collection_list is None else collection_list:
        _add_collection(message, key, collections.get(key, []), export_scope)
    if filename:
        write_message(message, filename, as_text)
    return message
