"""Reading graphs with their collections and their saver."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto import graph_pb2, meta_graph_pb2, saver_pb2, variable_pb2

from stillflow.api.framework import GraphKeys
from stillflow.api.graph_import.graph_def import import_graph_def
from stillflow.api.meta_graph_export import VARIABLE_KEYS
from stillflow.api.namespace import export
from stillflow.api.train.queue_runner import QueueRunner, QueueRunnerDef
from stillflow.api.train.saver import Saver
from stillflow.api.variables import Variable, global_variables, scoped
from stillflow.core.errors import DataLossError
from stillflow.core.graph import get_default_graph
from stillflow.formats.message_files import read_message

_CONTEXTS = ("cond_context", "while_context")
"""TensorFlow's own record of branches and loops, which the nodes imply."""


@export("python.framework.meta_graph.read_meta_graph_file")
def read_meta_graph_file(filename: Any) -> Any:
    """The `MetaGraphDef` in a binary or text file."""
    if not os.path.exists(filename):
        raise FileNotFoundError(f"File {os.fsdecode(filename)} does not exist.")
    message = read_message(meta_graph_pb2.MetaGraphDef, filename)
    if not message.HasField("graph_def"):
        raise DataLossError(None, None, f"{os.fsdecode(filename)} holds no graph: it is truncated, or no MetaGraph")
    return message


@export("train.import_meta_graph")
def import_meta_graph(
    meta_graph_or_file: Any,
    clear_devices: bool = False,
    import_scope: str | None = None,
    *,
    input_map: Mapping[Any, Any] | None = None,
    unbound_inputs_col_name: str | None = "unbound_inputs",
    restore_collections_predicate: Callable[[str], bool] = lambda key: True,
) -> Saver | None:
    """Adds a `MetaGraphDef`, or a file of one, to the default graph. The result is the saver of its variables."""
    if (graph := get_default_graph()).is_eager:
        raise RuntimeError("eager mode has no graph to import a MetaGraph into")
    is_message = isinstance(meta_graph_or_file, meta_graph_pb2.MetaGraphDef)
    message = meta_graph_or_file if is_message else read_meta_graph_file(meta_graph_or_file)
    collections = dict(sorted(message.collection_def.items(), key=lambda item: item[0]))
    if (unbound := collections.pop(unbound_inputs_col_name, None)) is not None:
        names = {name.decode(errors="replace") for name in unbound.bytes_list.value}
        if absent := sorted(names.difference(input_map or ())):
            raise ValueError(f"the graph has unbound inputs, which input_map must give: {absent}")
    graph_def = message.graph_def
    if clear_devices and any(node.device for node in graph_def.node):
        graph_def = graph_pb2.GraphDef()
        graph_def.CopyFrom(message.graph_def)
        for node in graph_def.node:
            node.device = ""
    # As in TensorFlow, collections find their ops by name: without a scope, ops of that name that were there before.
    scope = graph.unique_name(import_scope or "", mark_as_used=False)
    with graph.transaction():
        op_list = message.meta_info_def.stripped_op_list
        import_graph_def(graph_def, input_map, name=import_scope or scope, producer_op_list=op_list)
        scope = scope.rstrip("/")
        variable = functools.cache(lambda data: Variable.from_proto(variable_pb2.VariableDef.FromString(data), scope))
        for key, collection in collections.items():
            kind = collection.WhichOneof("kind")
            if kind and key not in _CONTEXTS and restore_collections_predicate(key):
                try:
                    for item in getattr(collection, kind).value:
                        if kind == "node_list":
                            item = graph.as_graph_element(scoped(item, scope))
                        elif kind == "bytes_list" and key in VARIABLE_KEYS:
                            item = variable(item)
                        elif kind == "bytes_list" and key == GraphKeys.SAVERS:
                            item = Saver.from_proto(saver_pb2.SaverDef.FromString(item), scope)
                        elif kind == "bytes_list" and key == GraphKeys.QUEUE_RUNNERS:
                            item = QueueRunner.from_proto(QueueRunnerDef.FromString(item), scope)
                        elif kind == "bytes_list" and scope:  # TensorFlow takes any text for a name.
                            item = scoped(item.decode(errors="replace"), scope)
                        graph.add_to_collection(key, item)
                except (DecodeError, KeyError) as error:
                    raise ValueError(f"cannot import the collection {key!r}: {error.args[0]}") from None
        if message.HasField("saver_def"):
            return Saver.from_proto(message.saver_def, scope)
        return Saver() if global_variables(scope) else None
