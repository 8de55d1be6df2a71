"""Making ONNX nodes, and the values that pass between them."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, defs, helper

from stillflow.conversion.obstacles import UNKNOWN_RANK
from stillflow.core.dims import Dims
from stillflow.core.spec import Array

OPSET = 18
_SHARED_ELEMENTS = 16
_COMPARISONS = {"Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal", "IsNaN", "IsInf"}

Rule = Callable[..., Any]
"""`(builder, *inputs, **attrs) -> values`"""
RULES: dict[str, Rule] = {}


def rule(op_types: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types.split(), function))
        return function

    return register


class Inexpressible(Exception):
    """Its text follows the op's name, as in "on complex64"."""


def _operator(kind: str, swapped: bool = False) -> Callable[..., Any]:
    def method(x: "Value", *others: Any) -> Any:
        if any(other is None or other is Ellipsis for other in others):
            return NotImplemented
        return x.builder.each(kind, *others, x) if swapped else x.builder.each(kind, x, *others)

    return method


@dataclass(frozen=True, eq=False)
class Value:
    builder: "Builder" = field(repr=False)
    name: str
    dtype: Any
    dims: Dims = None
    """Known only for the inputs of a rule, and for constants."""
    constant: Array = None
    partial: Array = None
    source: "tuple[Value, tuple[int, ...]] | None" = None
    """The value that this is a transpose of, and the order of axes."""
    is_blank: bool = False
    """It is a tensor array that has no elements yet, and stands as a vector of its length."""

    __array_ufunc__ = None
    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("Add", "Sub", "Mul", "Div"))
    __radd__, __rsub__, __rmul__, __rtruediv__ = (_operator(kind, True) for kind in ("Add", "Sub", "Mul", "Div"))
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"))
    __eq__, __and__, __or__, __invert__ = map(_operator, ("Equal", "And", "Or", "Not"))
    __neg__, __abs__ = map(_operator, ("Neg", "Abs"))

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    def __bool__(self) -> bool:
        raise Inexpressible("with an argument that is computed at run time")

    @property
    def sizes(self) -> tuple[int | None, ...]:
        if self.dims is None:
            raise Inexpressible(UNKNOWN_RANK)
        return self.dims

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    def known(self) -> Any:
        """The elements of a constant, as Python numbers."""
        return self.constant.tolist() if self.constant is not None else bool(self)

    def number(self) -> int:
        """The one number of a constant."""
        return int(np.ravel(self.known()).item())

    def elements(self) -> list[Any]:
        """Of a short vector of integers: a number where it is known, and otherwise a scalar."""
        if (count := self.sizes[0] if self.sizes else 1) is None:
            raise Inexpressible("with a list of unknown length")
        known = self.partial if self.constant is None else self.constant
        numbers = [None] * count if known is None else known.ravel().tolist()
        flat = self.indices()
        return [self.builder.op("Gather", flat, place) if n is None else n for place, n in enumerate(numbers)]

    def length(self, axis: int) -> Any:
        """A number where it is known, and otherwise a scalar."""
        size = self.dims and self.dims[axis]
        return self.builder.op("Gather", self.shape_between(), axis) if size is None else size

    def shape_between(self, start: int = 0, end: int | None = None) -> "Value":
        if self.dims is not None and None not in self.dims[start:end]:
            return self.builder.constant(np.array(self.dims[start:end], np.int64))
        bounds = {key: bound for key, bound in (("start", start or None), ("end", end)) if bound is not None}
        return self.builder.op("Shape", self, dtype=np.int64, **bounds)

    def astype(self, dtype: Any) -> "Value":
        if self.dtype == dtype:
            return self
        if self.constant is not None:
            return self.builder.constant(self.constant.astype(dtype), self.name)
        return replace(self.builder.each("Cast", self, dtype=dtype, to=element_type(dtype)), dims=self.dims)

    def indices(self) -> "Value":
        """As the vector in which ONNX takes sizes and axes."""
        wide = self.astype(np.int64)
        return wide if self.dims and len(self.dims) == 1 else wide.reshape([-1])

    def reshape(self, shape: Any) -> "Value":
        if self.constant is not None and isinstance(shape, list):
            return self.builder.constant(self.constant.reshape(shape), self.name)
        return self.builder.op("Reshape", self, shape, **({} if isinstance(shape, list) and all(shape) else _ZEROS))

    def unsqueeze(self, axes: Sequence[int]) -> "Value":
        if self.constant is not None:
            return self.builder.constant(np.expand_dims(self.constant, tuple(axes)), self.name)
        return self.builder.op("Unsqueeze", self, list(axes)) if axes else self

    def transpose(self, order: Sequence[int]) -> "Value":
        dims, order = self.dims and tuple(self.dims[axis] for axis in order), tuple(order)
        if order == tuple(range(len(order))):
            return self
        if self.constant is not None:
            return self.builder.constant(self.constant.transpose(order), self.name)
        if self.source:
            return replace(self.source[0].transpose([self.source[1][axis] for axis in order]), dims=dims)
        return replace(self.builder.op("Transpose", self, perm=order), dims=dims, source=(self, order))


_ZEROS = {"allowzero": 1}


class Node(NamedTuple):
    message: Any
    needs: set[str]


def element_type(dtype: Any) -> int:
    if np.dtype(dtype).kind in "Oc":
        raise Inexpressible("on strings" if np.dtype(dtype).kind == "O" else "on complex numbers")
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@functools.cache
def _check_type(kind: str, position: int, dtype: Any) -> None:
    schema = defs.get_schema(kind, OPSET)
    name = TensorProto.DataType.Name(element_type(dtype)).lower()
    if f"tensor({name})" not in schema.inputs[min(position, len(schema.inputs) - 1)].types:
        raise Inexpressible(f"on {dtype}")


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}
        self.label = ""
        """What new values are named after."""
        self._names: Counter[str] = Counter()
        self._shared: dict[Any, Value] = {}

    def reserve(self, name: str) -> str:
        free = name
        while free in self._names:
            self._names[name] += 1
            free = f"{name}_{self._names[name]}"
        self._names[free] = 0
        return free

    def value(self, name: str, dtype: Any, dims: Dims = None) -> Value:
        return Value(self, self.reserve(name), np.dtype(dtype), dims)

    def constant(self, array: Array, name: str | None = None) -> Value:
        element_type(array.dtype)
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= _SHARED_ELEMENTS else None
        if not name and key in self._shared:
            return self._shared[key]
        made = replace(self.value(name or f"{self.label}/constant", array.dtype, array.shape), constant=array)
        self.constants[made.name] = array
        return made if name or key is None else self._shared.setdefault(key, made)

    def lifted(self, item: Any, dtype: Any = np.int64) -> Value:
        return item if isinstance(item, Value) else self.constant(np.asarray(item, getattr(item, "dtype", dtype)))

    def ops(self, kind: str, inputs: Sequence[Any], dtypes: Sequence[Any], **attrs: Any) -> list[Value]:
        """A node with outputs of these dtypes. Python numbers are int64, and None leaves an input out."""
        values = {position: self.lifted(x) for position, x in enumerate(inputs) if x is not None}
        for position, x in values.items():
            _check_type(kind, position, x.dtype)
        names = [values[position].name if position in values else "" for position in range(len(inputs))]
        outputs = [self.value(self.label, dtype) for dtype in dtypes]
        inner = [attr for attr in attrs.values() if isinstance(attr, Subgraph)]
        attrs = {key: attr.message if isinstance(attr, Subgraph) else attr for key, attr in attrs.items()}
        message = helper.make_node(kind, names, [y.name for y in outputs], outputs[0].name, **attrs)
        self.nodes.append(Node(message, set(names).union(*(graph.needs for graph in inner))))
        return outputs

    def op(self, kind: str, /, *inputs: Any, dtype: Any = None, **attrs: Any) -> Value:
        """By default the result has the first input's dtype."""
        return self.ops(kind, inputs, [dtype or self.lifted(inputs[0]).dtype], **attrs)[0]

    def each(self, kind: str, /, *inputs: Any, dtype: Any = None, **attrs: Any) -> Value:
        """An op that goes element by element. Python numbers take the dtype of the last value."""
        common = [x for x in inputs if hasattr(x, "dtype")][-1].dtype
        values, order = self.untransposed([self.lifted(x, common) for x in inputs])
        result = self.op(kind, *values, dtype=dtype or (np.bool_ if kind in _COMPARISONS else common), **attrs)
        return result.transpose(order)

    def untransposed(self, values: list[Value]) -> tuple[list[Value], tuple[int, ...]]:
        """The values before the transpose that they share, if there is one, and its order.

        Convolutions have their channels first, and what lies between two of them can stay so.
        """
        orders = {x.source and x.source[1] for x in values if x.constant is None and x.dims != ()}
        if len(orders) != 1 or not (order := orders.pop()) or any(len(x.dims or ()) > len(order) for x in values):
            return values, ()
        back = np.argsort(order).tolist()
        return [
            x if x.dims == () else x.unsqueeze(range(len(order) - len(x.dims or order))).transpose(back) for x in values
        ], order

    def vector(self, *items: Any) -> Value:
        """Integers in a row, from numbers, scalars and vectors."""
        if not any(isinstance(item, Value) for item in items):
            return self.constant(np.array(items, np.int64))
        parts = [self.lifted(item).indices() for item in items]
        if all(part.constant is not None for part in parts):
            return self.constant(np.concatenate([part.constant for part in parts]))
        return self.op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def filled(self, shape: Any, number: float, dtype: Any) -> Value:
        return self.op("Expand", np.array(number, dtype), shape)

    @contextlib.contextmanager
    def inside(self) -> Iterator[None]:
        """New nodes belong to a branch or a loop's body."""
        outer, label, self.nodes = self.nodes, self.label, []
        try:
            yield
        finally:
            self.nodes, self.label = outer, label

    def graph(self, inputs: Sequence[Value], outputs: Sequence[Value], names: Sequence[str] = ()) -> "Subgraph":
        """The nodes so far that the outputs need. `names`, which have been reserved, are for the outputs."""
        names = names or [self.reserve(f"{self.label}/result") for _ in outputs]
        ends = [
            Node(helper.make_node("Identity", [y.name], [name], name), {y.name})
            for y, name in zip(outputs, names, strict=True)
        ]
        live, kept = set(names), []
        for node in reversed([*self.nodes, *ends]):
            if not live.isdisjoint(node.message.output):
                kept.append(node.message)
                live |= node.needs
        takes, gives = [
            [helper.make_tensor_value_info(name, element_type(x.dtype), x.dims) for x, name in pairs]
            for pairs in (((x, x.name) for x in inputs), zip(outputs, names, strict=True))
        ]
        return Subgraph(helper.make_graph(kept[::-1], self.label, takes, gives), live)


class Subgraph(NamedTuple):
    message: Any
    needs: set[str]
