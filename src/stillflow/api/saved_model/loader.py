"""Loading a SavedModel into a session."""

import os
from collections.abc import Iterable
from typing import Any

from stillflow.api.namespace import export, publish
from stillflow.api.saved_model import constants
from stillflow.api.saved_model.constants import paths
from stillflow.api.saved_model.signature_def_utils import scoped
from stillflow.formats import files, saved_models

_INIT_SIGNATURE = "__saved_model_init_op"

publish(saved_models.SavedModel, "core.protobuf.saved_model_pb2.SavedModel")


@export(*paths("loader", "maybe_saved_model_directory", "maybe_saved_model_directory", "contains_saved_model"))
def maybe_saved_model_directory(export_dir: Any) -> bool:
    """Whether the folder has the file that completes a SavedModel."""
    return saved_models.message_path(export_dir) is not None


def tagged_graph(folder: Any, tags: Iterable[str]) -> Any:
    """The `MetaGraphDef` that has exactly these tags."""
    graphs, wanted = saved_models.read_saved_model(folder).meta_graphs, set(tags)
    for graph in graphs:
        if set(graph.meta_info_def.tags) == wanted:
            return graph
    offered = " and ".join(str(list(graph.meta_info_def.tags)) for graph in graphs)
    raise RuntimeError(f"the SavedModel in {files.local(folder)} has no graph with the tags {tags!r}, only {offered}")


def callable_signatures(meta_graph: Any) -> dict[str, Any]:
    """Without those that only name an op for the loader."""
    return {key: x for key, x in meta_graph.signature_def.items() if not key.startswith("__saved_model")}


def init_op_name(meta_graph: Any) -> str | None:
    if _INIT_SIGNATURE in meta_graph.signature_def:
        return str(meta_graph.signature_def[_INIT_SIGNATURE].outputs[_INIT_SIGNATURE].name)
    for key in constants.MAIN_OP_KEY, constants.LEGACY_INIT_OP_KEY:
        if key in meta_graph.collection_def:
            if len(names := meta_graph.collection_def[key].node_list.value) != 1:
                raise RuntimeError(f"a SavedModel has one op in the collection {key!r}, but this has {list(names)}")
            return str(names[0])
    return None


@constants.export_from("loader")
def load(sess: Any, tags: Iterable[str], export_dir: Any, import_scope: str | None = None, **saver_kwargs: Any) -> Any:
    """Imports the graph with these tags, restores its variables, runs its main op, and returns its `MetaGraphDef`."""
    from stillflow.api.meta_graph_import import import_meta_graph

    meta_graph = tagged_graph(export_dir, tags)
    folder = os.path.join(files.local(export_dir), saved_models.ASSETS)
    assets = {
        scoped(asset.tensor_info.name, import_scope): os.fsencode(os.path.join(folder, asset.filename))
        for asset in saved_models.assets(meta_graph)
    }
    with sess.graph.as_default():
        saver = import_meta_graph(meta_graph, import_scope=import_scope, **saver_kwargs)
        if saver is not None:
            saver.restore(sess, saved_models.checkpoint_prefix(export_dir))
        if name := init_op_name(meta_graph):
            sess.run(scoped(name, import_scope), assets)
    return meta_graph


@export("compat.v2.saved_model.load", "saved_model.load_v2")
def load_v2(export_dir: Any, tags: Any = None) -> Any:
    """The saved object, with its variables, functions and `signatures`. One of 1.x has only the signatures."""
    from stillflow.api.saved_model import revival

    if tags is None and len(graphs := saved_models.read_saved_model(export_dir).meta_graphs) > 1:
        raise ValueError(f"{files.local(export_dir)} has {len(graphs)} graphs, so give the tags of one")
    meta_graph = graphs[0] if tags is None else tagged_graph(export_dir, [tags] if isinstance(tags, str) else tags)
    return revival.revive(meta_graph, files.local(export_dir))
