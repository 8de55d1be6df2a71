"""The inputs, outputs and attributes of TensorFlow 1.15's ops.

A line of `signatures.txt` is `name | inputs | outputs | attributes`. An argument is a dtype's number or the attribute
that holds it, after `&` if it is a variable and after `N*` if there are N of them; `*L` has the dtypes of the list L.
The names of the outputs come last, unless there is only "output".
"""

import functools
import itertools
import json
from pathlib import Path
from typing import Any, NamedTuple

_COLLECTIVES = (
    "StillflowAllreduce | N*T | N*T | N:int T:type reduction:string label:string",
    "StillflowAllgather | *T | *T | T:list(type) label:string",
    "StillflowBroadcast | *T | *T | T:list(type) root_rank:int label:string",
)
"""Ops of our own, which are written as they are. TensorFlow would not know Horovod's either."""


class Argument(NamedTuple):
    type: int | str
    repeats: str | None
    """The attribute that counts them, or "" if `type` names a list."""
    is_ref: bool

    @classmethod
    def parse(cls, text: str) -> "Argument":
        repeats, star, kind = text.lstrip("&").rpartition("*")
        return cls(int(kind) if kind.isdigit() else kind, repeats if star else None, text.startswith("&"))

    def length(self, attrs: dict[str, Any]) -> int | None:
        """How many tensors it stands for, if the attributes say."""
        if self.repeats is None:
            return 1
        given = attrs.get(self.repeats or str(self.type))
        return given if given is None or self.repeats else len(given)


class Signature(NamedTuple):
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    kinds: dict[str, str]
    """The type of each attribute, such as "list(int)"."""
    defaults: dict[str, Any]
    output_names: list[str]


def counts(arguments: tuple[Argument, ...], total: int, attrs: dict[str, Any]) -> list[int]:
    """How many of `total` tensors each argument takes. Those that the attributes leave open share the rest."""
    known = [argument.length(attrs) for argument in arguments]
    if None not in known:
        return known  # type: ignore[return-value]
    share = (total - sum(count or 0 for count in known)) // known.count(None)
    return [share if count is None else count for count in known]


def first_ports(node: Any) -> dict[str, int]:
    """The number of the first tensor in each named output of a `NodeDef`. Inside a function, outputs go by name."""
    if (declared := signature(node.op)) is None:
        return {}

    def length(argument: Argument) -> int:
        if argument.repeats is None:
            return 1
        attr = node.attr.get(argument.repeats or argument.type)
        return 0 if attr is None else int(attr.i) if argument.repeats else len(attr.list.type)

    return dict(
        zip(declared.output_names, itertools.accumulate(map(length, declared.outputs), initial=0), strict=False)
    )


@functools.cache
def _lines() -> dict[str, str]:
    lines = Path(__file__).with_suffix(".txt").read_text(encoding="ascii").splitlines()
    return dict(line.split(" |", 1) for line in (*lines, *_COLLECTIVES))


@functools.cache
def signature(op_type: str) -> Signature | None:
    """None for an op that TensorFlow lacks."""
    if op_type not in _lines():
        return None
    inputs, outputs, attributes, *names = (part.split() for part in _lines()[op_type].split(" |"))
    kinds, defaults = {}, {}
    for text in attributes:
        declaration, equals, default = text.partition("=")
        name, kinds[name] = declaration.split(":")
        if equals:
            defaults[name] = json.loads(default)
    return Signature(
        tuple(map(Argument.parse, inputs)),
        tuple(map(Argument.parse, outputs)),
        kinds,
        defaults,
        names[0] if names else ["output"],
    )
