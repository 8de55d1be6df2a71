"""What `stillflow inspect` finds at a path, as plain values. It only reads messages and tables."""

import contextlib
import glob
import os
import re
from typing import Any

from tensorboard.compat.proto import graph_pb2, meta_graph_pb2

from stillflow.cli.graph_facts import graph_facts
from stillflow.core.errors import (
    DataLossError,
    InvalidArgumentError,
    NotFoundError,
    UnsupportedError,
)
from stillflow.formats import saved_models
from stillflow.formats.checkpoints import files, reading, state
from stillflow.formats.files import local
from stillflow.formats.message_files import read_message

Description = dict[str, Any]

_PART_OF_A_CHECKPOINT = re.compile(r"\.(index|data-\d{5}-of-\d{5})$")
_V1_SHARD = re.compile(r"-\d{5}(?=-of-\d{5}$)")


def describe(given: str) -> Description:
    """The format, path, graphs and variables of a checkpoint, GraphDef, MetaGraph or SavedModel."""
    path = local(given)
    if os.path.isfile(files.index_name(path)):
        return _checkpoint(path)
    if os.path.isdir(path):
        return _folder(path)
    if not os.path.isfile(path):
        if not files.exists(path):
            raise NotFoundError(None, None, f"there is no file, folder or checkpoint {path}")
        return _checkpoint(path)
    if part := _PART_OF_A_CHECKPOINT.search(path):
        if not os.path.isfile(index := files.index_name(path[: part.start()])):
            raise NotFoundError(None, None, f"{path} cannot be read without {index}, which is missing")
        return _checkpoint(path[: part.start()])
    if os.path.basename(path) == "checkpoint":
        return _latest(os.path.dirname(path))
    return _file(path)


def _folder(path: str) -> Description:
    if message := saved_models.message_path(path):
        return _saved_model(message)
    if os.path.isfile(state.file_name(path, None)):
        return _latest(path)
    indexes = sorted(glob.glob(files.index_name(os.path.join(glob.escape(path), "*"))))
    if len(indexes) > 1:
        raise InvalidArgumentError(
            None, None, f"{path} holds {len(indexes)} checkpoints; name one, as in {indexes[-1]}"
        )
    if not indexes:
        raise NotFoundError(None, None, f"{path} holds no SavedModel and no list or index of checkpoints; name a file")
    return _checkpoint(indexes[0].removesuffix(".index"))


def _latest(folder: str) -> Description:
    prefix = state.read(folder).model_checkpoint_path
    if not files.exists(prefix):
        raise NotFoundError(None, None, f"{state.file_name(folder, None)} names {prefix}, which is missing")
    return _checkpoint(prefix)


def _file(path: str) -> Description:
    """A name only decides which format is tried first, and so which complaint is heard."""
    hints = {
        _saved_model: r"saved_model\.pb(txt)?$",
        _meta_graph: r"\.meta$",
        _graph: r"\.pb(txt)?$",
        _v1_checkpoint: "",
    }
    complaints = []
    for reader in sorted(hints, key=lambda reader: not re.search(hints[reader], path)):
        try:
            return reader(path)
        except _OtherFormat as error:
            complaints.append(error.message)
    raise DataLossError(None, None, complaints[0])


class _OtherFormat(DataLossError):
    """The file is damaged, or is something else."""


def _message(kind: Any, path: str) -> Any:
    try:
        return read_message(kind, path)
    except DataLossError as error:
        raise _OtherFormat(None, None, error.message) from None


def _graphs(path: str, meta_graphs: list[Any]) -> list[Description]:
    nodes = [meta_graph.graph_def.node for meta_graph in meta_graphs]
    if not nodes or not all(listed and all(node.name and node.op for node in listed) for listed in nodes):
        raise _OtherFormat(None, None, f"{path} holds no graph, or is damaged")
    try:
        return list(map(graph_facts, meta_graphs))
    except ValueError as error:
        raise DataLossError(None, None, f"{path} is damaged: {error}") from None


def _described(kind: str, path: str, graphs: list[Description], prefix: str | None) -> Description:
    return {"format": kind, "path": path, "graphs": graphs, "variables": prefix and _variables(prefix)}


def _variables(prefix: str) -> list[Description]:
    with reading.open_checkpoint(prefix) as reader:
        for name in reader.stored:
            # A dtype that stillflow cannot read is still listed.
            with contextlib.suppress(UnsupportedError):
                reader.verify(name)
    return [dict(zip(("name", "dtype", "shape", "bytes"), row, strict=True)) for row in reading.list_tensors(prefix)]


def _checkpoint(prefix: str) -> Description:
    return _described("Checkpoint", prefix, [], prefix)


def _v1_checkpoint(path: str) -> Description:
    try:
        return _checkpoint(_V1_SHARD.sub("-?????", path))
    except DataLossError as error:
        raise _OtherFormat(None, None, f"{error.message}; nor is it a graph") from None


def _graph(path: str) -> Description:
    meta_graph = meta_graph_pb2.MetaGraphDef(graph_def=_message(graph_pb2.GraphDef, path))
    return _described("GraphDef", path, _graphs(path, [meta_graph]), None)


def _meta_graph(path: str) -> Description:
    graphs, prefix = _graphs(path, [_message(meta_graph_pb2.MetaGraphDef, path)]), path.removesuffix(".meta")
    return _described("MetaGraph", path, graphs, prefix if prefix != path and files.exists(prefix) else None)


def _saved_model(path: str) -> Description:
    graphs = _graphs(path, _message(saved_models.SavedModel, path).meta_graphs)
    prefix = saved_models.checkpoint_prefix(os.path.dirname(path))
    return _described("SavedModel", path, graphs, prefix if files.exists(prefix) else None)
