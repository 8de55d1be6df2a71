"""`tf.import_graph_def`."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

from tensorboard.compat.proto import graph_pb2

from stillflow.api.arguments import refuse
from stillflow.api.graph_import.builder import Builder
from stillflow.api.graph_import.composites import PYTHON_CALLS
from stillflow.api.graph_import.layout import Layout, stand_in
from stillflow.api.graph_import.library import Library
from stillflow.api.graph_import.nodes import Edge, Node, link, split_input
from stillflow.api.graph_import.pipelines import with_stand_ins
from stillflow.api.graph_import.support import unsupported_ops
from stillflow.api.namespace import export
from stillflow.core.apply import convert, localize
from stillflow.core.errors import UnsupportedError
from stillflow.core.graph import Graph, get_default_graph, get_real_graph, graph_of
from stillflow.core.operand import Operand
from stillflow.core.origin import Origin
from stillflow.core.tensor import Operation, Tensor
from stillflow.formats.writing.functions import add_call
from stillflow.formats.writing.signatures import signature

Key = tuple[str, int | None]


def _text(name: Any, what: str) -> str:
    if not isinstance(name, str | bytes):
        raise TypeError(f"{what} must be strings, but one is {name!r}")
    return name if isinstance(name, str) else name.decode()


@export("import_graph_def", "graph_util.import_graph_def", "python.framework.importer.import_graph_def")
def import_graph_def(
    graph_def: Any,
    input_map: Mapping[Any, Any] | None = None,
    return_elements: Iterable[Any] | None = None,
    name: str | None = None,
    op_dict: Any = None,
    producer_op_list: Any = None,
) -> list[Any] | None:
    """Adds the nodes of a `GraphDef` to the default graph, under the scope `name`, which is "import" unless given.

    `input_map` puts tensors in the place of the named ones. The result has the tensors and ops in `return_elements`.
    """
    refuse(op_dict=op_dict)
    if not isinstance(graph_def, graph_pb2.GraphDef):
        raise TypeError(f"graph_def must be a GraphDef, not a value of type {type(graph_def).__name__}")
    if not isinstance(input_map, Mapping | None):
        raise TypeError(f"input_map must be a dictionary, not {input_map!r}")
    mapped = {split_input(_text(key, "the keys of input_map")): value for key, value in (input_map or {}).items()}
    wanted = None if return_elements is None else [_text(item, "return_elements") for item in return_elements]
    if producer_op_list is not None:
        graph_def = _without_newer_defaults(graph_def, producer_op_list)
    graph_def = with_stand_ins(graph_def)
    if missing := {kind: names for kind, names in unsupported_ops(graph_def).items() if kind not in PYTHON_CALLS}:
        listed = "".join(f"\n  {kind}, in {_some(names)}" for kind, names in missing.items())
        raise UnsupportedError(f"stillflow cannot import the graph, because it lacks these ops:{listed}")
    (library := Library(graph_def)).check_size()
    graph = get_real_graph() if get_default_graph().is_eager else graph_of(mapped.values())
    with graph.as_default(), graph.transaction(), graph.scopes.override(origin=Origin.of_caller()):
        with graph.name_scope("import" if name is None else name) as prefix, graph.name_scope(prefix and "_inputs"):
            given = {key: _replacement(graph, key, value, prefix) for key, value in mapped.items()}
        stand_ins = {key: stand_in(key[0], i) for i, key in enumerate(given)}
        nodes = link(graph_def.node, stand_ins)
        used = {need for node in nodes.values() for need in node.needs}
        if absent := [node.name for node in stand_ins.values() if node.name not in nodes and node not in used]:
            raise ValueError(f"input_map names inputs that are not in the graph: {absent}")
        layout = Layout([*stand_ins.values(), *nodes.values()], library)
        names = dict(zip(nodes.values(), graph.reserve_names([prefix + name for name in nodes]), strict=True))
        version = graph.version
        builder = _build(graph, layout, names, {stand_ins[key]: value for key, value in given.items()})
        graph.count_ops(version + len(nodes) - graph.version)
        for (name, port), value in given.items():
            if isinstance(value, Tensor) and name in nodes:
                old = _element(builder, nodes, f"{name}:{port}", "input_map")
                if old.spec.dtype is not value.spec.dtype:
                    raise ValueError(f"input_map gives {value} for {name!r}, which is {old.spec.dtype.name}")
        if wanted is None:
            return None
        replaced = {key: value for key, value in given.items() if isinstance(value, Tensor)}
        return [
            replaced[key] if ":" in item and key in replaced else _element(builder, nodes, item, "return_elements")
            for item, key in zip(wanted, map(split_input, wanted), strict=True)
        ]


def import_call(library: Any, name: str, arguments: Iterable[Tensor]) -> list[Any]:
    """The results of a function in a `FunctionDefLibrary`, which is built in place."""
    if (function := next((f for f in library.function if f.signature.name == name), None)) is None:
        raise ValueError(f"the graph has no function {name!r}")
    inputs = {f"input_{n}:0": localize(x, get_default_graph()) for n, x in enumerate(arguments)}
    add_call(message := graph_pb2.GraphDef(library=library), "call", function, list(inputs))
    return import_graph_def(message, inputs, [f"call:{n}" for n in range(len(function.signature.output_arg))]) or []


def _some(names: list[str]) -> str:
    return repr(names[0]) + (f" and {len(names) - 1} more" if len(names) > 1 else "")


def _without_newer_defaults(graph_def: Any, op_list: Any) -> Any:
    """An attribute that came after 1.15 means nothing new while it has the default of the release that wrote it."""
    newer = {
        op.name: [a for a in op.attr if a.name not in declared.kinds and a.HasField("default_value")]
        for op in op_list.op
        if (declared := signature(op.name))
    }
    if not any(newer.values()):
        return graph_def
    copy = graph_pb2.GraphDef()
    copy.CopyFrom(graph_def)
    for node in copy.node:
        for attr in newer.get(node.op, ()):
            if node.attr.get(attr.name) == attr.default_value:
                del node.attr[attr.name]
    return copy


def _replacement(graph: Graph, key: Key, value: Any, prefix: str) -> Tensor | Operation:
    if key[1] is None:
        return graph._as_operation(value)
    if not prefix and not isinstance(value, Tensor):
        raise ValueError("input_map can hold values other than tensors only if the import has a name")
    return value._as_handle() if isinstance(value, Operand) and hasattr(value, "handle") else convert(value)


class _WidenedError(Exception):
    pass


def _build(graph: Graph, layout: Layout, names: dict[Node, str], given: dict[Node, Tensor | Operation]) -> Builder:
    """Builds until the shapes that were assumed for the loops' variables have held."""
    while True:
        with contextlib.suppress(_WidenedError), graph.transaction():
            builder, assumed = Builder(layout, names, given), dict(layout.invariants)
            try:
                builder.add_all(layout.nodes)
            except ValueError:
                if layout.invariants == assumed:
                    raise
            if layout.invariants != assumed:
                raise _WidenedError
            return builder


def _element(builder: Builder, nodes: dict[str, Node], text: str, source: str) -> Any:
    name, port = split_input(text)
    node = nodes.get(name)
    found = node and (builder.values.get(Edge(node, port or 0)) if ":" in text else builder.ops.get(node))
    if found is None:
        reason = "is not in the graph" if node is None or node in builder.ops else "only steers a branch or loop"
        raise ValueError(f"{text!r} in {source} {reason}")
    return found
