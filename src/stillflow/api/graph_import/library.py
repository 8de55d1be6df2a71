"""The functions that a `GraphDef` holds, each as a list of nodes like the graph's own."""

from collections.abc import Iterator
from typing import Any

from tensorboard.compat.proto import node_def_pb2

from stillflow.api.graph_import.nodes import closure
from stillflow.formats.writing.signatures import first_ports

CALLS = {
    "PartitionedCall": ["f"],
    "If": ["then_branch", "else_branch"],
    "While": ["cond", "body"],
    "Case": ["branches"],
}
CALLS |= {"StatefulPartitionedCall": CALLS["PartitionedCall"]}
CALLS |= {f"Stateless{kind}": CALLS[kind] for kind in ("If", "While")}

_DEEPEST, _MOST_NODES = 30, 2_000_000


class Library:
    def __init__(self, graph_def: Any) -> None:
        self.functions = {function.signature.name: function for function in graph_def.library.function}
        self.gradients = {pair.function_name: pair.gradient_func for pair in graph_def.library.gradient}
        """For a function that does not take the gradient of its nodes, the function that gives its own."""
        self.graph_def = graph_def
        called = closure(self._called(graph_def.node), lambda name: self._called(self.functions[name].node_def))
        self.used = {name: self.functions[name] for name in sorted(called)}

    def callees(self, message: Any) -> list[str]:
        if message.op in self.functions:
            return [message.op]
        attrs = [message.attr[name] for name in CALLS.get(message.op, ()) if name in message.attr]
        return [function.name for attr in attrs for function in attr.list.func or [attr.func]]

    def _called(self, messages: Any) -> Iterator[str]:
        return (name for message in messages for name in self.callees(message) if name in self.functions)

    def messages(self) -> Iterator[tuple[str, Any]]:
        """Each node that an import would meet, with its name."""
        yield from ((message.name, message) for message in self.graph_def.node)
        for name, function in self.used.items():
            yield from ((f"{name}/{message.name}", message) for message in function.node_def)

    def check_size(self) -> None:
        """Each call is built in place, so a small file could stand for a huge graph."""
        sizes: dict[str, int] = {}
        for _ in range(_DEEPEST):
            for name, function in self.used.items():
                if name not in sizes and all(callee in sizes for callee in self._called(function.node_def)):
                    inner = sum(map(sizes.__getitem__, self._called(function.node_def)))
                    sizes[name] = 1 + len(function.node_def) + inner
        if len(sizes) < len(self.used):
            raise ValueError("the graph's functions call themselves, or are nested too deeply")
        if (total := sum(map(sizes.__getitem__, self._called(self.graph_def.node)))) > _MOST_NODES:
            raise ValueError(f"the graph's calls of functions come to {total} nodes")

    def body(self, name: str) -> tuple[list[Any], list[str], list[str]]:
        """A function's nodes, the names of its arguments, and those of its results."""
        if name not in self.functions:
            raise ValueError(f"the graph has no function {name!r}")
        function = self.functions[name]
        nodes = {message.name: message for message in function.node_def}

        def plain(text: str) -> str:
            node, *output = text.split(":")
            if len(output) != 2 or not output[1].isdigit() or node not in nodes:
                return f"{node}:argument" if output else node
            return f"{node}:{self._first_port(nodes[node], output[0]) + int(output[1])}"

        messages = []
        for original in function.node_def:
            messages.append(message := node_def_pb2.NodeDef())
            message.CopyFrom(original)
            message.input[:] = map(plain, original.input)
        results = [plain(function.ret.get(result.name, "")) for result in function.signature.output_arg]
        return messages, [argument.name for argument in function.signature.input_arg], results

    def _first_port(self, message: Any, output: str) -> int:
        if callee := self.functions.get(message.op):
            ports = {result.name: port for port, result in enumerate(callee.signature.output_arg)}
        else:
            ports = first_ports(message)
        if len(ports) > 1 and output not in ports:
            raise ValueError(f"node {message.name!r} ({message.op}) has no output {output!r}")
        return ports.get(output, 0)
