"""The nodes of a `GraphDef`, linked to one another and put in order."""

import functools
import heapq
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from stillflow.formats.tensors import read_dtype, read_shape, read_tensor

_T = TypeVar("_T", bound=Hashable)

FIRST_WITH_SCALAR_PLACEHOLDERS = 22
"""Before this version of the format, a placeholder's empty shape meant any shape."""

_NAME = re.compile(r"[A-Za-z0-9._][A-Za-z0-9_.\-/]*")
_INPUT = re.compile(r"(\^?)(.*?)(?::(\d{1,9}))?", re.DOTALL)
_VARIANT = re.compile(
    r"Ref(?=(?:Enter|Exit|Identity|Merge|NextIteration|Switch)$)|(?:(?<=Stack)|(?<=StackPush)|(?<=StackPop))V2$"
)
_ARRAY_VERSION = re.compile(r"(TensorArray[A-Za-z]*)V[23]")


class Edge(NamedTuple):
    """One output of a node."""

    node: "Node"
    port: int = 0


class Node:
    def __init__(self, message: Any, position: int = -1) -> None:
        self.message, self.position = message, position
        self.name: str = message.name
        self.type = plain_type(message.op)
        self.inputs: list[Edge] = []
        self.controls: list[Node] = []

    @property
    def needs(self) -> list["Node"]:
        return [*(edge.node for edge in self.inputs), *self.controls]

    def attr(self, name: str, default: Any = None) -> Any:
        return read_attr(self.message.attr[name]) if name in self.message.attr else default

    def input(self, position: int) -> Edge:
        if position >= len(self.inputs):
            raise ValueError(f"{self} has only {len(self.inputs)} inputs")
        return self.inputs[position]

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.message.op})"


@functools.lru_cache(2048)
def plain_type(op_type: str) -> str:
    """One name for the forms of an op that differ only in how they hold variables, stacks and tensor arrays."""
    return _VARIANT.sub("", match[1] if (match := _ARRAY_VERSION.fullmatch(op_type)) else op_type)


_READERS: dict[str, Callable[[Any], Any]] = {
    "s": lambda text: text.decode(errors="replace"),
    "i": int,
    "f": float,
    "b": bool,
    "type": read_dtype,
    "shape": read_shape,
    "tensor": read_tensor,
    "func": lambda function: function.name,
}


def read_attr(message: Any) -> Any:
    """An `AttrValue` as a Python value. A list becomes a tuple."""
    kind = message.WhichOneof("value")
    if kind in _READERS:
        return _READERS[kind](getattr(message, kind))
    return tuple(read(item) for field, read in _READERS.items() for item in getattr(message.list, field))


def split_input(text: str) -> tuple[str, int | None]:
    """The name of a node and the number of its output, which is None for a control input."""
    match = _INPUT.fullmatch(text)
    assert match
    return match[2], None if match[1] else int(match[3] or 0)


def link(messages: Iterable[Any], replaced: Mapping[tuple[str, int | None], Node]) -> dict[str, Node]:
    """The nodes by name. An input that is `replaced` comes from the given node instead."""
    nodes: dict[str, Node] = {}
    for position, message in enumerate(messages):
        if not _NAME.fullmatch(message.name):
            raise ValueError(f"{message.name!r} is not a valid name for a node")
        if message.name in nodes:
            raise ValueError(f"two nodes are named {message.name!r}")
        nodes[message.name] = Node(message, position)
    for node in nodes.values():
        for text in node.message.input:
            name, port = key = split_input(text)
            if (source := replaced.get(key) or nodes.get(name)) is None:
                raise ValueError(f"the input {text!r} of {node} is not in the graph")
            if port is None:
                node.controls.append(source)
            else:
                node.inputs.append(Edge(source, 0 if key in replaced else port))
    return nodes


def forward_needs(node: Node) -> list[Node]:
    """What a node waits for, without the edge that closes a loop."""
    return [need for need in node.needs if need.type != "NextIteration" or node.type != "Merge"]


def waves(needs: Mapping[_T, Collection[_T]], rank: Callable[[_T], tuple[bool, int]]) -> Iterator[list[_T]]:
    """Each item after those that it needs. Items whose rank starts with True wait until nothing else is ready, and then
    come all at once."""
    waiting = {item: len(needed) for item, needed in needs.items()}
    followers = defaultdict(list)
    for item, needed in needs.items():
        for earlier in needed:
            followers[earlier].append(item)
    ready = sorted((rank(item), item) for item, count in waiting.items() if not count)
    while ready:
        wave = [heapq.heappop(ready)[1] for _ in range(len(ready) if ready[0][0][0] else 1)]
        yield wave
        for follower in (follower for item in wave for follower in followers[item]):
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, (rank(follower), follower))
    if stuck := next((item for item, count in waiting.items() if count), None):
        raise ValueError(f"the graph has a cycle that is no loop, at or before {stuck}")


def in_order(nodes: Collection[Node]) -> list[Node]:
    needs = {node: set(forward_needs(node)) for node in nodes}
    return [node for (node,) in waves(needs, lambda node: (False, node.position))]


def closure(starts: Iterable[_T], neighbours: Callable[[_T], Iterable[_T]]) -> set[_T]:
    """The starts, and all that they lead to."""
    found: set[_T] = set()
    pending = list(starts)
    while pending:
        if (item := pending.pop()) not in found:
            found.add(item)
            pending.extend(neighbours(item))
    return found
