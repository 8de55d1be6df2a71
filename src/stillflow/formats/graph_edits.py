"""Changes to `GraphDef` messages, whoever wrote them."""

from collections.abc import Container, Iterable
from typing import Any

from tensorboard.compat.proto import attr_value_pb2

from stillflow.formats.writing.attributes import write_attr
from stillflow.formats.writing.signatures import signature

_UNBOUND = "$unbound_inputs_"
_SAVER_OPS = ("Save", "SaveSlices", "SaveV2", "Restore", "RestoreSlice", "RestoreV2")


def node_name(reference: str) -> str:
    """The node that an input such as "x:1" or "^x" refers to."""
    return reference.lstrip("^").partition(":")[0]


def lies_in(name: str, scope: str | None) -> bool:
    return not scope or name.startswith(scope.rstrip("/") + "/")


def unscoped(name: str, scope: str | None) -> str:
    return name.removeprefix(scope.rstrip("/") + "/") if scope else name


def colocations(node: Any) -> list[str]:
    """The nodes whose device it shares."""
    return [item.decode().removeprefix("loc:@") for item in node.attr["_class"].list.s] if "_class" in node.attr else []


def _set_colocations(node: Any, names: Iterable[str]) -> None:
    node.attr.pop("_class", None)
    for name in names:
        node.attr["_class"].list.s.append(f"loc:@{name}".encode())


def keep_nodes(graph: Any, names: Container[str]) -> None:
    """Drops all other nodes."""
    kept = [node for node in graph.node if node.name in names]
    del graph.node[:]
    graph.node.extend(kept)
    for node in graph.node:
        if "_class" in node.attr:
            _set_colocations(node, [name for name in colocations(node) if name in names])


def needed_nodes(graph: Any, roots: Iterable[str]) -> set[str]:
    """The names of some nodes and of all that they depend on."""
    nodes, found, pending = {node.name: node for node in graph.node}, set(), list(roots)
    while pending:
        if (name := pending.pop()) not in found:
            if name not in nodes:
                raise AssertionError(f"{name} is not in graph" + "; name the node, without ':N'" * (":" in name))
            found.add(name)
            pending += [*map(node_name, nodes[name].input), *filter(nodes.__contains__, colocations(nodes[name]))]
    return found


def narrow_to_scope(graph: Any, scope: str) -> list[str]:
    """Keeps the nodes of a name scope, without its prefix. Returns the marked names of their inputs from outside."""
    keep_nodes(graph, {node.name for node in graph.node if lies_in(node.name, scope)})
    unbound = []
    for node in graph.node:
        node.name = unscoped(node.name, scope)
        for position, reference in enumerate(node.input):
            control, name = "^" * reference.startswith("^"), reference.lstrip("^")
            node.input[position] = control + (unscoped(name, scope) if lies_in(name, scope) else _UNBOUND + name)
            if not lies_in(name, scope):
                unbound.append(node.input[position])
        _set_colocations(node, [unscoped(name, scope) for name in colocations(node)])
        if "frame_name" in node.attr:
            node.attr["frame_name"].s = unscoped(node.attr["frame_name"].s.decode(), scope).encode()
    return unbound


def drop_other_savers(graph: Any, saver_def: Any) -> None:
    """Drops the name scopes that save and restore, except that of one saver."""
    own = saver_def and saver_def.restore_op_name.rpartition("/")[0]
    scopes = {node.name.rpartition("/")[0] for node in graph.node if node.op in _SAVER_OPS} - {own, ""}
    keep_nodes(graph, {node.name for node in graph.node if not any(lies_in(node.name, scope) for scope in scopes)})


def strip_default_attrs(graph: Any) -> None:
    """Drops the attributes that have their default values, so that releases which lack them can load the graph."""
    for node in graph.node:
        if declared := signature(node.op):
            for name in declared.defaults.keys() & set(node.attr):
                write_attr(default := attr_value_pb2.AttrValue(), declared.kinds[name], declared.defaults[name])
                if node.attr[name] == default:
                    del node.attr[name]
