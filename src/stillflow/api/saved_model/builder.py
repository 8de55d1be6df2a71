"""Writing a SavedModel. The file with its graphs comes last, so a folder that has one is complete."""

import filecmp
import itertools
import os
import shutil
from collections.abc import Iterable, Mapping
from typing import Any

from google.protobuf import any_pb2
from tensorboard.compat.proto import meta_graph_pb2

from stillflow.api import framework, variables
from stillflow.api.framework import GraphKeys
from stillflow.api.namespace import export
from stillflow.api.saved_model import constants
from stillflow.api.saved_model.constants import paths
from stillflow.api.saved_model.signature_def_utils import predict_signature_def
from stillflow.core import dtypes
from stillflow.core.graph import get_default_graph
from stillflow.core.tensor import Operation, Tensor
from stillflow.formats import atomic, files, saved_models
from stillflow.formats.message_files import write_message
from stillflow.formats.os_errors import reporting


@export(*paths("builder", "SavedModelBuilder", "Builder"))
class SavedModelBuilder:
    """Collects one set of variables and any number of graphs that share it, each under its own tags."""

    def __init__(self, export_dir: Any) -> None:
        self._folder = files.local(export_dir)
        with reporting(self._folder):
            if os.path.exists(self._folder) and os.listdir(self._folder):
                raise AssertionError(f"{self._folder} exists and is not empty: export to a new folder")
            os.makedirs(self._folder, exist_ok=True)
        self._model = saved_models.SavedModel(saved_model_schema_version=1)

    def add_meta_graph_and_variables(
        self,
        sess: Any,
        tags: Iterable[str],
        signature_def_map: Mapping[str, Any] | None = None,
        assets_collection: Iterable[Tensor] | None = None,
        legacy_init_op: Operation | None = None,
        clear_devices: bool = False,
        main_op: Operation | None = None,
        strip_default_attrs: bool = False,
        saver: Any = None,
    ) -> None:
        """Writes the session's variables, and adds the default graph. It comes first, and only once."""
        if self._model.meta_graphs:
            raise AssertionError("the variables have been saved already: add further graphs with add_meta_graph()")
        saver = self._prepare(signature_def_map, assets_collection, main_op, legacy_init_op, saver)
        with reporting(prefix := saved_models.checkpoint_prefix(self._folder)):
            os.makedirs(os.path.dirname(prefix), exist_ok=True)
        saver.save(sess, prefix, write_meta_graph=False, write_state=False)
        self._add(saver, tags, signature_def_map, clear_devices, strip_default_attrs)

    def add_meta_graph(
        self,
        tags: Iterable[str],
        signature_def_map: Mapping[str, Any] | None = None,
        assets_collection: Iterable[Tensor] | None = None,
        legacy_init_op: Operation | None = None,
        clear_devices: bool = False,
        main_op: Operation | None = None,
        strip_default_attrs: bool = False,
        saver: Any = None,
    ) -> None:
        """Adds the default graph, which will be loaded with the variables that were saved before."""
        if not self._model.meta_graphs:
            raise AssertionError("no variables have been saved yet: call add_meta_graph_and_variables() first")
        saver = self._prepare(signature_def_map, assets_collection, main_op, legacy_init_op, saver)
        self._add(saver, tags, signature_def_map, clear_devices, strip_default_attrs)

    def save(self, as_text: bool = False) -> bytes:
        """Writes the graphs, and returns the path of their file."""
        if not self._model.meta_graphs:
            raise AssertionError("there is nothing to save: call add_meta_graph_and_variables() first")
        path = os.path.join(self._folder, saved_models.TEXT_NAME if as_text else saved_models.BINARY_NAME)
        write_message(self._model, path, as_text)
        return os.fsencode(path)

    def _prepare(self, signatures: Any, assets: Any, main_op: Any, legacy_init_op: Any, saver: Any) -> Any:
        """Puts the assets and the op that runs on loading into the graph's collections, and gives the saver."""
        from stillflow.api.train.saver import Saver

        for key, signature in (signatures or {}).items():
            for info in (*signature.inputs.values(), *signature.outputs.values()):
                if not (info.WhichOneof("encoding") and info.dtype):
                    raise AssertionError(f"each TensorInfo of the signature {key!r} needs a tensor's name and a dtype")
        graph = get_default_graph()
        for tensor in assets or ():
            asset = meta_graph_pb2.AssetFileDef(tensor_info={"name": tensor.name}, filename=self._copy_asset(tensor))
            packed = any_pb2.Any(type_url=saved_models.ASSET_TYPE, value=asset.SerializeToString())
            graph.add_to_collection(saved_models.ASSETS_KEY, packed)
        if (op := legacy_init_op if main_op is None else main_op) is not None:
            if not isinstance(op, Operation):
                raise TypeError(f"the op to run on loading must be an operation, not {op!r}")
            if graph.get_collection(constants.MAIN_OP_KEY) or graph.get_collection(constants.LEGACY_INIT_OP_KEY):
                raise ValueError("the graph has an op to run on loading already")
            graph.add_to_collection(constants.MAIN_OP_KEY, op)
        return saver or Saver(sharded=True, allow_empty=True)

    def _copy_asset(self, tensor: Any) -> str:
        """The name of the copy. Different files of one name are numbered."""
        if not (isinstance(tensor, Tensor) and tensor.op.type == "Const" and tensor.dtype is dtypes.string):
            raise TypeError(f"an asset must be a constant that holds a path, not {tensor!r}")
        if tensor.spec.size != 1:
            raise TypeError(f"an asset must hold a single path, but {tensor.name!r} has the shape {tensor.shape}")
        source = files.local(tensor.spec.value.item())
        stem = os.path.join(self._folder, saved_models.ASSETS, os.path.basename(source))
        with reporting(source), open(source, "rb") as original:
            names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(1)))
            target = next(name for name in names if not os.path.exists(name) or filecmp.cmp(source, name, False))
            os.makedirs(os.path.dirname(target), exist_ok=True)
            with atomic.replacing(target) as copy:
                shutil.copyfileobj(original, copy)
        return os.path.basename(target)

    def _add(self, saver: Any, tags: Iterable[str], signatures: Any, clear_devices: bool, strip: bool) -> None:
        meta_graph = saver.export_meta_graph(clear_devices=clear_devices, strip_default_attrs=strip)
        meta_graph.meta_info_def.tags.extend(tags)
        for key, signature in (signatures or {}).items():
            meta_graph.signature_def[key].CopyFrom(signature)
        self._model.meta_graphs.append(meta_graph)


@export("saved_model.simple_save", "python.saved_model.simple_save.simple_save")
def simple_save(
    session: Any, export_dir: Any, inputs: Mapping[str, Any], outputs: Mapping[str, Any], legacy_init_op: Any = None
) -> None:
    """Writes a SavedModel for serving, with one signature."""
    signatures = {constants.DEFAULT_SIGNATURE: predict_signature_def(inputs, outputs)}
    assets = framework.get_collection(GraphKeys.ASSET_FILEPATHS)
    builder = SavedModelBuilder(export_dir)
    builder.add_meta_graph_and_variables(session, [constants.SERVING], signatures, assets, legacy_init_op, True)
    builder.save()


@export(*paths("main_op", "main_op"))
def main_op() -> Operation:
    """An op that initializes all variables and tables."""
    tables = framework.get_collection(GraphKeys.TABLE_INITIALIZERS)
    return framework.group(variables.global_variables_initializer(), variables.local_variables_initializer(), tables)


@constants.export_from("main_op")
def main_op_with_restore(restore_op_name: Any) -> Operation:
    """An op that runs `main_op` and another one."""
    with framework.control_dependencies([main_op()]):
        return framework.group(restore_op_name)
