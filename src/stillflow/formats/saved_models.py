"""The folder of a SavedModel: one message with its graphs, a checkpoint, and the files that the graphs name."""

import os
from typing import Any

from tensorboard.compat.proto import meta_graph_pb2

from stillflow.core.errors import DataLossError
from stillflow.formats import files, protos
from stillflow.formats.message_files import read_message

SavedModel = protos.message("SavedModel", saved_model_schema_version="1: int64", meta_graphs="2: repeated MetaGraphDef")

BINARY_NAME, TEXT_NAME = "saved_model.pb", "saved_model.pbtxt"
ASSETS, VARIABLES = "assets", "variables"
ASSETS_KEY = "saved_model_assets"
ASSET_TYPE = "type.googleapis.com/tensorflow.AssetFileDef"


def message_path(folder: Any) -> str | None:
    """The file with the graphs, which is written last."""
    paths = (os.path.join(files.local(folder), name) for name in (BINARY_NAME, TEXT_NAME))
    return next(filter(os.path.isfile, paths), None)


def checkpoint_prefix(folder: Any) -> str:
    return os.path.join(files.local(folder), VARIABLES, VARIABLES)


def read_saved_model(folder: Any) -> Any:
    """The `SavedModel` message in a folder. OSError means that there is none."""
    if (path := message_path(folder)) is None:
        raise OSError(f"there is no SavedModel in {files.local(folder)}: it has no {BINARY_NAME} or {TEXT_NAME}")
    model = read_message(SavedModel, path, as_text=path.endswith(TEXT_NAME))
    if not model.meta_graphs:
        raise DataLossError(None, None, f"{path} holds no graph, so it has been cut short")
    return model


def assets(meta_graph: Any) -> list[Any]:
    """The `AssetFileDef` messages of a graph."""
    packed = meta_graph.collection_def[ASSETS_KEY].any_list.value if ASSETS_KEY in meta_graph.collection_def else ()
    return list(meta_graph.asset_file_def) or [meta_graph_pb2.AssetFileDef.FromString(item.value) for item in packed]
