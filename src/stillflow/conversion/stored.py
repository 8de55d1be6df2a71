"""The model in a frozen graph, a SavedModel, a checkpoint with its MetaGraph or a Keras file."""

import os
from collections.abc import Collection, Mapping
from typing import Any

import h5py

from stillflow.api import nest
from stillflow.api.graph_import.facts import graph_facts
from stillflow.api.graph_import.graph_def import import_graph_def
from stillflow.api.graph_import.nodes import split_input
from stillflow.api.graph_import.pipelines import with_stand_ins
from stillflow.api.graph_import.support import unsupported_ops
from stillflow.api.graph_import.tensor_lists import declare_alike
from stillflow.api.graph_util import extract_sub_graph
from stillflow.api.saved_model.constants import DEFAULT_SIGNATURE, SERVING
from stillflow.api.saved_model.loader import callable_signatures, init_op_name
from stillflow.api.session import Session
from stillflow.conversion import sources
from stillflow.conversion.model import Model
from stillflow.conversion.obstacles import Obstacles
from stillflow.conversion.sources import split_shape, tf
from stillflow.core import dtypes
from stillflow.core.dims import Dims
from stillflow.core.errors import UnimplementedError, UnsupportedError
from stillflow.core.graph import Graph
from stillflow.formats import model_files
from stillflow.formats.graph_edits import needed_nodes, node_name
from stillflow.formats.tensors import write_shape

_VARIABLES = "Variable", "VariableV2", "VarHandleOp"
_SHOWN = 12


def open_model(path: str, inputs: Any, outputs: Any, fixed: Mapping[str, Any], signature: str | None) -> Model:
    session = Session(graph=Graph())
    if os.path.isfile(path) and h5py.is_hdf5(path):
        if inputs is not None or outputs is not None or fixed or signature is not None:
            raise ValueError("a Keras file states its inputs and outputs, and has no signatures or placeholders")
        with session.graph.as_default(), session.as_default():
            return sources.of_keras(tf.keras.models.load_model(path, compile=False), None)
    meta_graph, checkpoint = _find(path)
    offered, results = _signature(meta_graph, signature)
    if outputs is None:
        outputs = results or _guessed_outputs(meta_graph)
        outputs = next(iter(outputs.values())) if len(outputs) == 1 and not results else outputs
    elif isinstance(outputs, Mapping):
        outputs = {key: results.get(name, name) for key, name in outputs.items()}
    else:
        outputs = nest.map_structure(lambda name: results.get(name, name), outputs)
    if inputs is not None:
        inputs = nest.map_structure(lambda text: _translated(text, offered), inputs)
    fixed = {offered.get(name, name): value for name, value in fixed.items()}
    given = dict.fromkeys(fixed) | dict(map(split_shape, nest.flatten(inputs or [])))
    stand_ins = _load(session, meta_graph, checkpoint, nest.flatten(outputs), given)
    offered |= _elements_of_datasets(meta_graph.graph_def, taken=offered.values())
    imported = {op.name for op in session.graph.get_operations()}
    offered = {key: name for key, name in offered.items() if node_name(name) in imported}
    model = sources.of_graph(session.graph, session.run, inputs, outputs, fixed, offered)
    model.obstacles.stand_ins = stand_ins
    return model


def _elements_of_datasets(graph_def: Any, taken: Collection[str]) -> dict[str, str]:
    reads = (node for node in graph_def.node if node.op == "IteratorGetNext")
    names = (f"{node.name}:{port}" for node in reads for port in range(len(node.attr["output_types"].list.type)))
    return {name.removesuffix(":0"): name for name in names if name not in taken}


def _translated(text: str, names: Mapping[str, str]) -> str:
    name, equals, shape = text.partition("=")
    return names.get(name, name) + equals + shape


def _find(path: str) -> tuple[Any, str | None]:
    """The MetaGraph, and the prefix of its checkpoint."""
    found = model_files.find(path)
    graphs = found.meta_graphs
    if not graphs:
        if not os.path.isfile(meta := f"{found.path}.meta"):
            raise ValueError(f"{found.path} holds only the values of variables, and their graph {meta} is missing")
        graphs = model_files.find(meta).meta_graphs
    served = [graph for graph in graphs if SERVING in graph.meta_info_def.tags]
    return min(served or graphs, key=lambda graph: len(graph.meta_info_def.tags)), found.checkpoint


def _signature(meta_graph: Any, key: str | None) -> tuple[dict[str, str], dict[str, str]]:
    """The names of its inputs and outputs, by their keys."""
    keys = sorted(callable_signatures(meta_graph))
    if key is None and not keys:
        return {}, {}
    if (key := key or (keys[0] if len(keys) == 1 else DEFAULT_SIGNATURE)) not in keys:
        raise ValueError(f"the model has no signature {key!r}; it has {', '.join(keys) or 'none'}")
    chosen = meta_graph.signature_def[key]
    if sparse := [name for name, info in (*chosen.inputs.items(), *chosen.outputs.items()) if not info.name]:
        raise ValueError(f"the signature {key!r} has sparse tensors, which cannot be converted: {', '.join(sparse)}")
    inputs, outputs = ({name: side[name].name for name in sorted(side)} for side in (chosen.inputs, chosen.outputs))
    return inputs, outputs


def _guessed_outputs(meta_graph: Any) -> dict[str, str]:
    """All that nothing uses in a frozen graph. One for training also has losses, and must leave no doubt."""
    ends = graph_facts(meta_graph)["outputs"]
    if any(node.op in _VARIABLES for node in meta_graph.graph_def.node):
        names = [end["name"].removesuffix(":0") for end in ends]
        if len(ends := [end for end in ends if end["shape"] != ()]) != 1:
            shown = ", ".join(names[:_SHOWN]) + ", ..." * (len(names) > _SHOWN)
            raise ValueError(
                f"name the outputs, which the graph does not state. Nothing in it uses {shown or 'nothing'}"
            )
    return {end["name"].removesuffix(":0"): end["name"] for end in ends}


def _load(
    session: Session, meta_graph: Any, checkpoint: str | None, outputs: list[str], given: Mapping[str, Dims]
) -> dict[str, str]:
    """Imports only what the outputs need, and returns the types of the ops that have stand-ins, by name."""
    graph_def, saver = with_stand_ins(meta_graph.graph_def), meta_graph.saver_def
    known = {node.name for node in graph_def.node}
    roots = [node_name(name) for name in (*outputs, *given)]
    if absent := [name for name in roots if name not in known]:
        raise ValueError(f"the graph has no node {', '.join(map(repr, absent))}; `stillflow inspect` lists its ends")
    if lost := {node_name(name) for node in graph_def.node for name in node.input} - known:
        raise ValueError(f"the graph is damaged: it uses the node {min(lost)!r}, which it does not have")
    part = extract_sub_graph(graph_def, roots)
    starts: list[str] = []
    if variables := [node.name for node in part.node if node.op in _VARIABLES]:
        if checkpoint is None or not saver.restore_op_name:
            raise ValueError(
                f"{variables[0]!r} is a variable, but the graph comes with no checkpoint to restore it from"
            )
        # A SavedModel's op to run on loading mostly fills tables, but it may also set variables.
        main = init_op_name(meta_graph) or ""
        sets_them = main and not set(variables).isdisjoint(needed_nodes(graph_def, [node_name(main)]))
        starts = [saver.restore_op_name, *([main] if sets_them else [])]
        part = extract_sub_graph(graph_def, [*roots, *map(node_name, (*starts, saver.filename_tensor_name))])
    missing = {name: kind for kind, names in unsupported_ops(part).items() for name in names if kind != "PyFunc"}
    _stand_in(part, missing)
    _reshape_sources(part, {name: dims for name, dims in given.items() if dims is not None})
    declare_alike(part)
    try:
        with session.graph.as_default():
            import_graph_def(part, name="", producer_op_list=meta_graph.meta_info_def.stripped_op_list)
        for name in starts:
            session.run(name, {saver.filename_tensor_name: checkpoint})
    except (TypeError, UnimplementedError, UnsupportedError, ValueError):
        obstacles = Obstacles()
        for name, kind in missing.items():
            obstacles.add(kind, name)
        obstacles.check("")
        raise
    return missing


def _reshape_sources(graph_def: Any, shapes: Mapping[str, Dims]) -> None:
    """A given shape takes the place of a declared one, such as that of a batch of 128, and of all that followed."""
    nodes = {node.name: node for node in graph_def.node}
    for node in graph_def.node if shapes else ():
        if node.op not in ("Placeholder", "PyFunc", *_VARIABLES):
            node.attr.pop("_output_shapes", None)
    for text, dims in shapes.items():
        name, port = split_input(text)
        node, shape = nodes[name], write_shape(dims)
        if node.op == "Placeholder":
            node.attr["shape"].shape.CopyFrom(shape)
        if "_output_shapes" in node.attr and (port or 0) < len(noted := node.attr["_output_shapes"].list.shape):
            noted[port or 0].CopyFrom(shape)


def _stand_in(graph_def: Any, names: Collection[str]) -> None:
    """Ops that stillflow lacks need not be in the way, and must not hide other obstacles. Their dtypes are guessed."""
    ports = dict(sorted((name, port or 0) for node in graph_def.node for name, port in map(split_input, node.input)))
    for node in (node for node in graph_def.node if node.name in names):
        dtype = next((node.attr[key].type for key in ("T", "dtype") if key in node.attr), int(dtypes.float32))
        for key in set(node.attr) - {"_output_shapes"}:
            del node.attr[key]
        node.op, node.attr["token"].s = "PyFunc", b""
        node.attr["Tout"].list.type[:] = [dtype] * (ports.get(node.name, 0) + 1)
