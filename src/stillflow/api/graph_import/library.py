"""The functions that a `GraphDef` holds, each as a list of nodes like the graph's own."""

from collections.abc import Iterator
from typing import Any

from tensorboard.compat.proto import node_def_pb2

from stillflow.api.graph_import.nodes import closure
from stillflow.core.errors import UnsupportedError
from stillflow.formats.writing.signatures import signature

CALLS = {
    "PartitionedCall": ["f"],
    "If": ["then_branch", "else_branch"],
    "While": ["cond", "body"],
    "Case": ["branches"],
}
CALLS |= {"StatefulPartitionedCall": CALLS["PartitionedCall"]}
CALLS |= {f"Stateless{kind}": CALLS[kind] for kind in ("If", "While")}

_DEEPEST, _MOST_NODES = 30, 2_000_000

# Inside a function an output goes by its name. These are the names that stand for an op's later outputs.
_PORTS = dict.fromkeys(["indices", "idx", "backprop", "r1", "argmax", "r", "v", "lengths", "flow", "flow_out"], 1)
_PORTS |= {"output_true": 1, "value_index": 1, "count": 2, "batch_mean": 1, "batch_variance": 2}
_PORTS |= {"reserve_space_1": 3, "reserve_space_2": 4, "reserve_space_3": 5}
_GRADIENT_PORTS = {"scale_backprop": 1, "offset_backprop": 2, "reserve_space_3": 3, "reserve_space_4": 4}


class Library:
    def __init__(self, graph_def: Any) -> None:
        self.functions = {function.signature.name: function for function in graph_def.library.function}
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
                    sizes[name] = (
                        1 + len(function.node_def) + sum(map(sizes.__getitem__, self._called(function.node_def)))
                    )
        if len(sizes) < len(self.used):
            raise ValueError("the graph's functions call themselves, or are nested too deeply")
        if (total := sum(map(sizes.__getitem__, self._called(self.graph_def.node)))) > _MOST_NODES:
            raise ValueError(f"the graph's calls of functions come to {total} nodes")

    def body(self, name: str) -> tuple[list[Any], list[str], list[str]]:
        """A function's nodes, the names of its arguments, and those of its results."""
        if name not in self.functions:
            raise ValueError(f"the graph has no function {name!r}")
        function = self.functions[name]
        types = {message.name: message.op for message in function.node_def}

        def plain(text: str) -> str:
            node, *output = text.split(":")
            if len(output) != 2 or not output[1].isdigit():
                return f"{node}:argument" if output else node
            return f"{node}:{self._port(types.get(node, ''), output[0]) + int(output[1])}"

        messages = []
        for original in function.node_def:
            messages.append(message := node_def_pb2.NodeDef())
            message.CopyFrom(original)
            message.input[:] = map(plain, original.input)
        results = [plain(function.ret.get(result.name, "")) for result in function.signature.output_arg]
        return messages, [argument.name for argument in function.signature.input_arg], results

    def _port(self, op_type: str, output: str) -> int:
        if op_type in self.functions:
            return [result.name for result in self.functions[op_type].signature.output_arg].index(output)
        if op_type.startswith("Parse") and op_type.endswith("Example"):
            raise UnsupportedError(f"stillflow cannot import {op_type} inside a function")
        if op_type.startswith("FusedBatchNormGrad"):
            return _GRADIENT_PORTS.get(output, 0)
        declared = signature(op_type)
        return _PORTS.get(output, 0) if declared and len(declared.outputs) > 1 else 0
