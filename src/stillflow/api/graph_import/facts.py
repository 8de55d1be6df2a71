"""What someone who wants to run a stored graph needs to know of it."""

import re
from typing import Any

from stillflow.api.graph_import.nodes import FIRST_WITH_SCALAR_PLACEHOLDERS
from stillflow.api.graph_import.support import unsupported_ops
from stillflow.core.dims import Dims
from stillflow.formats.checkpoints.reading import type_name
from stillflow.formats.graph_edits import node_name
from stillflow.formats.tensors import read_shape

_INPUTS = "Placeholder", "PlaceholderV2", "PlaceholderWithDefault"
_PLUMBING_OPS = re.compile(
    r"Const|NoOp|Placeholder.*|Variable(V2)?|Var(Handle|IsInitialized)Op|IsVariableInitialized|ReadVariableOp|Assert"
    r"|Assign(Add|Sub)?(VariableOp)?|(Resource)?(Sparse)?Apply.*|(Ref)?(Switch|Enter|Exit)|ControlTrigger"
)
_PLUMBING_SCOPES = re.compile(r"(^|/)(gradients|save|Initializer)(_\d+)?/")
_PLUMBING_NAMES = "/read", "/switch_t", "/switch_f", "/pred_id"


def _tensor(name: str, dtype: int, shape: Dims) -> dict[str, Any]:
    return {"name": name, "dtype": type_name(dtype) if dtype else None, "shape": shape}


def _noted_shape(node: Any) -> Dims:
    shapes = node.attr["_output_shapes"].list.shape if "_output_shapes" in node.attr else ()
    return read_shape(shapes[0]) if shapes else None


def _input(node: Any, producer: int) -> dict[str, Any]:
    shape = read_shape(node.attr["shape"].shape) if "shape" in node.attr else None
    if shape is None or (shape == () and node.op == "Placeholder" and producer < FIRST_WITH_SCALAR_PLACEHOLDERS):
        shape = _noted_shape(node)
    return _tensor(f"{node.name}:0", node.attr["dtype"].type, shape) | {"optional": node.op == "PlaceholderWithDefault"}


def _signature(signature: Any) -> dict[str, Any]:
    def side(tensors: Any) -> dict[str, Any]:
        return {
            key: _tensor(info.name or info.coo_sparse.values_tensor_name, info.dtype, read_shape(info.tensor_shape))
            for key, info in sorted(tensors.items())
        }

    return {"method": signature.method_name, "inputs": side(signature.inputs), "outputs": side(signature.outputs)}


def graph_facts(meta_graph: Any) -> dict[str, Any]:
    """Of a `MetaGraphDef`. ValueError means that it is damaged."""
    graph = meta_graph.graph_def
    nodes = [node for node in graph.node if not _PLUMBING_SCOPES.search(node.name) and "Summary" not in node.op]
    used = {node_name(source) for node in nodes for source in node.input}
    return {
        "tags": list(meta_graph.meta_info_def.tags),
        "ops": len(graph.node),
        "inputs": [_input(node, graph.versions.producer) for node in nodes if node.op in _INPUTS],
        "outputs": [
            {"name": f"{node.name}:0", "op": node.op, "shape": _noted_shape(node)}
            for node in nodes
            if node.name not in used
            and not _PLUMBING_OPS.fullmatch(node.op)
            and not node.name.endswith(_PLUMBING_NAMES)
        ],
        "signatures": {name: _signature(signature) for name, signature in sorted(meta_graph.signature_def.items())},
        "unsupported_ops": {op: len(names) for op, names in unsupported_ops(graph).items()},
    }
