"""How a TensorFlow op type becomes ops of ours, and which of its attributes that takes into account."""

import inspect
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from stillflow.api import namespace
from stillflow.api.graph_import.nodes import Node, read_attr
from stillflow.core import registry
from stillflow.core.apply import apply
from stillflow.core.tensor import Tensor
from stillflow.formats.tensors import read_dtype
from stillflow.formats.writing.signatures import Signature, signature

_F = TypeVar("_F", bound=Callable[..., Any])

_LONGEST_LIST = 1 << 17
"""Of the outputs of one op, or of the axes or sizes that it takes."""

_IMMATERIAL = {"dtype", "use_locking", "use_cudnn_on_gpu", "validate_indices", "container", "shared_name"}
_IMMATERIAL |= {"a_is_sparse", "b_is_sparse", "preferred_shard", "var_name"}
_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}


class Converter(NamedTuple):
    build: Callable[..., Any]
    """`(*inputs, **attrs)`, and `name` unless it is composed."""
    takes: list[str]
    """Any other attribute must have its default, unless it cannot change a result."""
    composed: bool
    """It builds several ops, so that one more must bear the node's name."""
    ours: str = ""
    """The op of ours that it is, where that has another name."""

    def objections(self, message: Any) -> Iterator[str]:
        """The attributes of a node that cannot be honoured."""
        declared = _signature(message.op)
        implied = {name for argument in declared.inputs for name in (argument.type, argument.repeats)}
        for name in sorted(message.attr):
            if not (name in self.takes or name in implied or name in _IMMATERIAL or name.startswith("_")):
                value = read_attr(message.attr[name])
                if name not in declared.defaults or repr(value) != repr(_default(declared, name)):
                    yield f"{name}={value}" if isinstance(value, int | float | str) else name

    def read(self, node: Node) -> dict[str, Any]:
        """The attributes to build with, once the node has been checked against its signature."""
        declared = _signature(node.message.op)
        if all(argument.repeats is None for argument in declared.inputs) and len(node.inputs) != len(declared.inputs):
            raise ValueError(f"it has {len(node.inputs)} inputs where {len(declared.inputs)} are needed")
        attrs = {name: attribute(node, name) for name in self.takes if name in declared.kinds}
        for count in (attrs.get(argument.repeats or "", 0) for argument in declared.outputs):
            if not 0 <= count <= _LONGEST_LIST:
                raise ValueError(f"it claims {count} outputs")
        return attrs


def _signature(op_type: str) -> Signature:
    declared = signature(op_type)
    assert declared, op_type
    return declared


def _default(declared: Signature, name: str) -> Any:
    value = declared.defaults[name]
    return read_dtype(value) if declared.kinds[name] == "type" else tuple(value) if isinstance(value, list) else value


def attribute(node: Node, name: str) -> Any:
    """One that the node's type declares: as given and of the right kind, or else the default."""
    declared = _signature(node.message.op)
    kind = declared.kinds[name]
    if name not in node.message.attr:
        if name in declared.defaults:
            return _default(declared, name)
        if kind.startswith("list"):
            return ()
        if kind == "tensor" and node.type != "Const":
            return None
        if kind == "shape" and node.type in ("Placeholder", "TensorArray", "TensorArrayGather", "TensorArrayPack"):
            return None
        raise ValueError(f"it lacks the attribute {name!r}")
    given, field = node.message.attr[name], kind.removeprefix("list(").removesuffix(")")
    field = _FIELDS.get(field, field)
    found = {listed.name for listed, _ in given.list.ListFields()} if "(" in kind else {given.WhichOneof("value")}
    if found - {field}:
        raise ValueError(f"its attribute {name!r} is no {kind}")
    return read_attr(given)


CONVERTERS: dict[str, Converter] = {}


def checked(op_type: str, /, *inputs: Tensor, **attrs: Any) -> Any:
    """`apply`, for inputs that come from a file."""
    for parameter, tensor in zip(registry.lookup(op_type).parameters_for(len(inputs)), inputs, strict=True):
        if parameter.static and (tensor.spec.size or 0) > _LONGEST_LIST:
            raise ValueError(f"its input {parameter.name!r} claims {tensor.spec.size} elements")
    return apply(op_type, *inputs, **attrs)


def same(op_types: str, takes: str = "", ours: str = "", more: Callable[[], dict[str, Any]] = dict) -> None:
    """Each of these types is one op of ours. `more` gives the attributes that only ours has."""

    def builder(op_type: str) -> Callable[..., Any]:
        return lambda *inputs, **given: checked(op_type, *inputs, **given, **more())

    for op_type in op_types.split():
        CONVERTERS[op_type] = Converter(builder(ours or op_type), takes.split(), False, ours)


def converts(op_types: str, takes: str = "") -> Callable[[_F], _F]:
    """Registers a function of a node's inputs. Its keyword-only parameters are attributes that it takes, and `name` if
    it names its own last op."""

    def register(function: _F) -> _F:
        keywords = inspect.getfullargspec(function).kwonlyargs
        converter = Converter(function, [*keywords, *takes.split()], "name" not in keywords)
        CONVERTERS.update(dict.fromkeys(op_types.split(), converter))
        return function

    return register


def public(path: str) -> Any:
    """The function that 1.x programs know as `tf.<path>`."""
    return operator.attrgetter(path)(namespace.module("compat.v1"))


def through(op_types: str, path: str, takes: str = "") -> None:
    """These types are a public function, which takes the inputs in order and the attributes by name."""
    converts(op_types, takes)(lambda *inputs, **given: public(path)(*inputs, **given))


def with_first_form(op_type: str) -> str:
    """A type that ends in V2, and any first form of it, which differs only in the dtype of its handles."""
    return " ".join(filter(signature, [op_type, op_type.removesuffix("V2")]))
