"""Adds nodes to a `GraphDef`, with the attributes that their inputs imply."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from tensorboard.compat.proto import graph_pb2

from stillflow.core import dtypes
from stillflow.core.dims import Dims
from stillflow.core.dtypes import DType
from stillflow.formats.writing.attributes import kind_of, write_attr
from stillflow.formats.writing.signatures import Argument, Signature, counts, signature

PRODUCER = 134
"""The GraphDef version of TensorFlow 1.15."""

REF, VARIANT = 100, 21
_NOTES = {"_output_shapes": "list(shape)", "_innermost_dtype": "type", "_gradient_op_type": "string"}
"""Attributes that any op may have."""
_INTEGERS = frozenset(map(int, dtypes.INTEGER))


class Wire(NamedTuple):
    """An output of a written node."""

    node: str
    port: int
    type: int
    scope: "Scope"

    @property
    def name(self) -> str:
        return f"{self.node}:{self.port}" if self.port else self.node


class Sheet:
    """The message that is being written, and the names that are taken in it."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.message = graph_pb2.GraphDef(versions={"producer": PRODUCER})
        self.prefix = self.device = ""
        """Of the op that the new nodes stand for."""
        self._uses = dict.fromkeys(taken, 1)

    def fresh(self, label: str, prefix: str | None = None) -> str:
        """A name that no node has."""
        name = stem = f"{prefix or self.prefix}/{label}"
        while name in self._uses:
            name = f"{stem}_{self._uses[stem]}"
            self._uses[stem] += 1
        self._uses[name] = 1
        return name

    def write(self, op_type: str, name: str, inputs: Sequence[str], attrs: dict[str, Any]) -> None:
        """Adds a node with those of the attributes that its op has."""
        declared = signature(op_type)
        attr = self.message.node.add(name=name, op=op_type, input=inputs, device=self.device).attr
        for key, value in attrs.items():
            kind = _NOTES.get(key) or (declared.kinds.get(key) if declared else kind_of(value))
            if kind:
                write_attr(attr[key], kind, value)


class Scope:
    """Where nodes go: here the top level, and in subclasses a branch or a loop."""

    parent: "Scope | None" = None
    pivot: Wire | None = None
    """What a node waits for if none of its inputs was made here, so that it runs only when the scope does."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self.frame: Scope = self
        """The innermost loop around it. No control edge may lead from one to another."""
        self._brought: dict[Wire, Wire] = {}

    def bring(self, wire: Wire) -> Wire:
        """The wire that stands for this one here."""
        if wire.scope is self or self.parent is None:
            return wire
        if wire not in self._brought:
            self._brought[wire] = self._admit(self.parent.bring(wire))
        return self._brought[wire]

    def _admit(self, wire: Wire) -> Wire:
        return wire

    def lies_in(self, other: "Scope") -> bool:
        return self is other or (self.parent is not None and self.parent.lies_in(other))

    def nodes(
        self,
        op_type: str,
        inputs: Sequence[Wire],
        attrs: dict[str, Any],
        name: str | None = None,
        after: Iterable[Wire] = (),
        types: Sequence[int] = (),
    ) -> list[Wire]:
        """Adds a node, and returns its outputs. `types` are theirs, for attributes that nothing else decides."""
        name = name or self.sheet.fresh(op_type)
        inputs = [self.bring(wire) for wire in inputs]
        if declared := signature(op_type):
            inputs = self._bind(declared, inputs, attrs)
            types = _output_types(declared, attrs, types)
        waits = [self._signal(wire).node for wire in after if self.lies_in(wire.scope)]
        if self.pivot and not any(wire.scope is self for wire in inputs):
            waits.append(self.pivot.node)
        self.sheet.write(op_type, name, [*(w.name for w in inputs), *(f"^{n}" for n in dict.fromkeys(waits))], attrs)
        return [Wire(name, port, kind, self) for port, kind in enumerate(types)]

    def node(self, op_type: str, /, *inputs: Any, name: str | None = None, after: Any = (), **attrs: Any) -> Wire:
        """Adds a node, and returns its first output, or something to wait for. Numbers become int32 constants."""
        name = name or self.sheet.fresh(op_type)
        wires = [item if isinstance(item, Wire) else self.constant(item) for item in inputs]
        return next(iter(self.nodes(op_type, wires, attrs, name, after)), Wire(name, 0, 0, self))

    def constant(self, value: Any, dtype: DType = dtypes.int32, after: Any = ()) -> Wire:
        return self.node("Const", after=after, value=np.asarray(value, dtype.numpy), dtype=dtype)

    def scalar(self, wire: Wire, dims: Dims) -> Wire:
        """The single element of a tensor."""
        return wire if dims == () else self.node("Reshape", wire, [])

    def _signal(self, wire: Wire) -> Wire:
        if wire.scope.frame is self.frame:
            return wire
        return self.bring(wire.scope.constant(0, after=[wire]))

    def _bind(self, declared: Signature, inputs: list[Wire], attrs: dict[str, Any]) -> list[Wire]:
        """Notes the types and numbers of the inputs. We take integers of any width, and TensorFlow does not."""
        remaining, bound, found = iter(inputs), [], dict[int | str, int]()
        for argument, count in zip(declared.inputs, counts(declared.inputs, len(inputs), attrs), strict=True):
            wires = list(itertools.islice(remaining, count))
            _note(argument, [wire.type % REF for wire in wires], attrs)
            for wire in wires:
                wanted = kind = wire.type % REF
                if isinstance(argument.type, int):
                    wanted = argument.type
                elif argument.repeats != "":
                    wanted = attrs[argument.type] = found.setdefault(argument.type, kind)
                differs = kind != wanted and kind in _INTEGERS and wanted in _INTEGERS
                bound.append(self.node("Cast", wire, DstT=wanted) if differs else wire)
        return [*bound, *remaining]


def _note(argument: Argument, types: Sequence[int], attrs: dict[str, Any]) -> None:
    if argument.repeats is not None:
        attrs.setdefault(argument.repeats or str(argument.type), len(types) if argument.repeats else types)


def _output_types(declared: Signature, attrs: dict[str, Any], known: Sequence[int]) -> list[int]:
    types: list[int] = []
    for argument, count in zip(declared.outputs, counts(declared.outputs, len(known), attrs), strict=True):
        given = [kind % REF for kind in known[len(types) : len(types) + count]]
        _note(argument, given, attrs)
        kind = argument.type
        if isinstance(kind, str):
            kind = attrs.setdefault(kind, given[0] if given else declared.defaults.get(kind, 0))
        kinds: Any = kind if argument.repeats == "" else [kind] * count
        types += [int(item) + REF * argument.is_ref for item in kinds]
    return types
