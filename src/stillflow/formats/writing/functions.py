"""A graph's nodes as the body of a `FunctionDef`, and calls of such functions."""

from collections.abc import Sequence
from typing import Any

from stillflow.core.errors import UnsupportedError
from stillflow.formats.tensors import write_shape
from stillflow.formats.writing.signatures import first_ports


def _output(node: Any, port: int) -> str:
    """Inside a function, an output goes by the name of its argument and its place within that."""
    for name, first in reversed(first_ports(node).items()):
        if first <= port:
            return f"{node.name}:{name}:{port - first}"
    raise UnsupportedError(f"stillflow cannot write the {node.op} op {node.name!r} into a function")


def add_function(
    library: Any, name: str, graph: Any, arguments: Sequence[Any], results: Sequence[Any], end: str
) -> Any:
    """`arguments` and `results` are tensors of the `GraphDef`. Its node `end` runs on every call."""
    function = library.function.add(signature={"name": name, "is_stateful": True, "control_output": ["effects"]})
    function.control_ret["effects"] = end
    nodes = {node.name: node for node in graph.node}
    renamed = {x.op.name: f"stillflow_argument_{place}" for place, x in enumerate(arguments)}

    def source(text: str) -> str:
        node, _, port = text.lstrip("^").partition(":")
        if text.startswith("^"):
            return "^" + renamed.get(node, node)
        return renamed.get(node) or _output(nodes[node], int(port or 0))

    for x in arguments:
        function.signature.input_arg.add(name=renamed[x.op.name], type=int(x.dtype))
        write_shape(None if x.is_handle else x.spec.dims, function.attr["_input_shapes"].list.shape.add())
    for node in graph.node:
        if node.name not in renamed:
            function.node_def.append(node)
            function.node_def[-1].input[:] = map(source, node.input)
    for place, y in enumerate(results):
        function.signature.output_arg.add(name=f"output_{place}", type=int(y.dtype))
        function.ret[f"output_{place}"] = source(y.name)
    return function


def add_call(graph: Any, name: str, function: Any, inputs: Sequence[str]) -> None:
    node = graph.node.add(name=name, op="StatefulPartitionedCall", input=inputs)
    node.attr["f"].func.name = function.signature.name
    for key, arguments in ("Tin", function.signature.input_arg), ("Tout", function.signature.output_arg):
        node.attr[key].list.SetInParent()
        node.attr[key].list.type.extend(argument.type for argument in arguments)
