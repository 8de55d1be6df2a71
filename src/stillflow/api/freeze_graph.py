"""The tool that makes one self-contained graph from a graph and a checkpoint."""

from collections.abc import Iterable
from typing import Any

from tensorboard.compat.proto import graph_pb2, meta_graph_pb2, saver_pb2

from stillflow.api import graph_util
from stillflow.api.meta_graph_import import import_meta_graph
from stillflow.api.namespace import export
from stillflow.api.saved_model import loader
from stillflow.api.session import Session
from stillflow.api.train.checkpoint_reader import CheckpointReader
from stillflow.api.train.checkpoint_state import checkpoint_exists
from stillflow.api.train.saver import Saver
from stillflow.core.graph import Graph
from stillflow.formats import saved_models
from stillflow.formats.message_files import read_message, write_message


def _names(text: str | None) -> list[str]:
    return [name for name in (text or "").replace(" ", "").split(",") if name]


@export("python.tools.freeze_graph.freeze_graph_with_def_protos")
def freeze_graph_with_def_protos(
    input_graph_def: Any,
    input_saver_def: Any,
    input_checkpoint: Any,
    output_node_names: str,
    restore_op_name: Any,
    filename_tensor_name: Any,
    output_graph: Any,
    clear_devices: bool,
    initializer_nodes: str,
    variable_names_whitelist: str = "",
    variable_names_blacklist: str = "",
    input_meta_graph_def: Any = None,
    input_saved_model_dir: Any = None,
    saved_model_tags: Iterable[str] | None = None,
    checkpoint_version: int = 2,
) -> Any:
    """The frozen graph, which is also written if a file is named. Lists of names are separated by commas.

    As in TensorFlow, `restore_op_name` and `filename_tensor_name` are obsolete, and the files tell their own version.
    """
    if not (outputs := _names(output_node_names)):
        raise ValueError("output_node_names must name at least one node")
    meta_graph = meta_graph_pb2.MetaGraphDef(graph_def=input_graph_def, saver_def=input_saver_def)
    if input_saved_model_dir:
        meta_graph = loader.tagged_graph(input_saved_model_dir, saved_model_tags or ())
        input_checkpoint = saved_models.checkpoint_prefix(input_saved_model_dir)
    elif input_meta_graph_def is not None:
        meta_graph = input_meta_graph_def
    if not checkpoint_exists(input_checkpoint):
        raise ValueError(f"there is no checkpoint {input_checkpoint!r}")

    def values(names: list[str]) -> Any:
        with Graph().as_default() as graph, Session() as session:
            saver = import_meta_graph(meta_graph)
            if saver is None or not meta_graph.HasField("saver_def"):
                saved = filter(CheckpointReader(input_checkpoint).has_tensor, names)
                saver = Saver({name: graph.get_tensor_by_name(f"{name}:0") for name in saved}, allow_empty=True)
            saver.restore(session, input_checkpoint)
            session.run(_names(initializer_nodes))
            return graph_util.values_in(session, names)

    only, never = _names(variable_names_whitelist) or None, _names(variable_names_blacklist)
    frozen = graph_util.frozen(meta_graph.graph_def, outputs, values, only, never)
    for node in frozen.node if clear_devices else ():
        node.device = ""
    if output_graph:
        write_message(frozen, output_graph, as_text=False)
    return frozen


@export("python.tools.freeze_graph.freeze_graph")
def freeze_graph(
    input_graph: Any,
    input_saver: Any,
    input_binary: bool,
    input_checkpoint: Any,
    output_node_names: str,
    restore_op_name: Any,
    filename_tensor_name: Any,
    output_graph: Any,
    clear_devices: bool,
    initializer_nodes: str,
    variable_names_whitelist: str = "",
    variable_names_blacklist: str = "",
    input_meta_graph: Any = None,
    input_saved_model_dir: Any = None,
    saved_model_tags: str = "serve",
    checkpoint_version: int = 2,
) -> Any:
    """`freeze_graph_with_def_protos`, for the files that hold the messages."""

    def read(kind: Any, path: Any) -> Any:
        return read_message(kind, path, as_text=not input_binary) if path else None

    return freeze_graph_with_def_protos(
        read(graph_pb2.GraphDef, input_graph),
        read(saver_pb2.SaverDef, input_saver),
        input_checkpoint,
        output_node_names,
        restore_op_name,
        filename_tensor_name,
        output_graph,
        clear_devices,
        initializer_nodes,
        variable_names_whitelist,
        variable_names_blacklist,
        read(meta_graph_pb2.MetaGraphDef, input_meta_graph),
        input_saved_model_dir,
        _names(saved_model_tags),
        checkpoint_version,
    )
