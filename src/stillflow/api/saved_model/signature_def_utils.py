"""Signatures: which tensors of a graph are its inputs and outputs."""

from collections.abc import Mapping
from typing import Any

from tensorboard.compat.proto import meta_graph_pb2

from stillflow.api.saved_model.constants import CLASSIFY, PREDICT, REGRESS, export_from
from stillflow.core import dtypes
from stillflow.core.dtypes import DType
from stillflow.core.graph import Graph, get_default_graph
from stillflow.core.shapes import as_dims
from stillflow.core.sparse_tensor import SparseTensor
from stillflow.formats.tensors import write_shape

_SPARSE_PARTS = ("indices", "values", "dense_shape")
_OUTPUTS = {CLASSIFY: {"classes": dtypes.string, "scores": dtypes.float32}, REGRESS: {"outputs": dtypes.float32}}


@export_from("utils")
def build_tensor_info(tensor: Any) -> Any:
    """The name, dtype and shape of a tensor, dense or sparse, as a `TensorInfo` message."""
    if get_default_graph().is_eager:
        raise RuntimeError("a tensor has no name in eager mode, so no TensorInfo can describe it")
    info = meta_graph_pb2.TensorInfo(dtype=int(tensor.dtype), tensor_shape=write_shape(as_dims(tensor.get_shape())))
    if isinstance(tensor, SparseTensor):
        for part in _SPARSE_PARTS:
            setattr(info.coo_sparse, f"{part}_tensor_name", getattr(tensor, part).name)
    else:
        info.name = tensor.name
    return info


def scoped(name: str, scope: str | None) -> str:
    return f"{scope}/{name}" if scope else name


@export_from("utils")
def get_tensor_from_tensor_info(tensor_info: Any, graph: Graph | None = None, import_scope: str | None = None) -> Any:
    """The tensor, dense or sparse, that a `TensorInfo` message describes."""
    find = (graph or get_default_graph()).get_tensor_by_name
    if (encoding := tensor_info.WhichOneof("encoding")) == "name":
        return find(scoped(tensor_info.name, import_scope))
    if encoding != "coo_sparse":
        raise ValueError("the TensorInfo names neither a tensor nor the parts of a sparse one")
    names = (getattr(tensor_info.coo_sparse, f"{part}_tensor_name") for part in _SPARSE_PARTS)
    return SparseTensor(*(find(scoped(name, import_scope)) for name in names))


@export_from("signature_def_utils")
def build_signature_def(
    inputs: Mapping[str, Any] | None = None, outputs: Mapping[str, Any] | None = None, method_name: str | None = None
) -> Any:
    """A `SignatureDef` message, from `TensorInfo` messages by their keys."""
    return meta_graph_pb2.SignatureDef(inputs=inputs, outputs=outputs, method_name=method_name)


@export_from("signature_def_utils")
def predict_signature_def(inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Any:
    """A signature with any tensors under any keys."""
    if not (inputs and outputs):
        raise ValueError("a signature needs at least one input and one output")
    return _signature(PREDICT, inputs, outputs)


def _signature(method: str, *sides: Mapping[str, Any]) -> Any:
    inputs, outputs = ({key: build_tensor_info(tensor) for key, tensor in side.items()} for side in sides)
    return build_signature_def(inputs, outputs, method)


def _for_examples(method: str, examples: Any, **outputs: Any) -> Any:
    outputs = {key: tensor for key, tensor in outputs.items() if tensor is not None}
    if not outputs:
        raise ValueError(f"the signature needs {' or '.join(_OUTPUTS[method])}")
    wanted: dict[str, DType] = {"examples": dtypes.string, **_OUTPUTS[method]}
    for key, tensor in {"examples": examples, **outputs}.items():
        if getattr(tensor, "dtype", None) is not wanted[key]:
            raise ValueError(f"the {key} must be a {wanted[key].name} tensor, not {tensor!r}")
    return _signature(method, {"inputs": examples}, outputs)


@export_from("signature_def_utils")
def classification_signature_def(examples: Any, classes: Any, scores: Any) -> Any:
    """A signature from serialized examples to the names of classes, their scores, or both."""
    return _for_examples(CLASSIFY, examples, classes=classes, scores=scores)


@export_from("signature_def_utils")
def regression_signature_def(examples: Any, predictions: Any) -> Any:
    """A signature from serialized examples to numbers."""
    return _for_examples(REGRESS, examples, outputs=predictions)


@export_from("signature_def_utils")
def is_valid_signature(signature_def: Any) -> bool:
    """Whether it has the inputs and outputs that its method calls for."""
    if signature_def is None or not signature_def.outputs:
        return False
    if signature_def.method_name not in _OUTPUTS:
        return signature_def.method_name == PREDICT and bool(signature_def.inputs)
    inputs, outputs = ({k: v.dtype for k, v in side.items()} for side in (signature_def.inputs, signature_def.outputs))
    allowed = {key: int(dtype) for key, dtype in _OUTPUTS[signature_def.method_name].items()}
    return inputs == {"inputs": int(dtypes.string)} and outputs.items() <= allowed.items()
