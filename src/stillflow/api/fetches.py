"""Between the nested Python values of a `Session.run` call and the flat arrays of a plan."""

import reprlib
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from stillflow.core import dtypes
from stillflow.core.arrays import string_array
from stillflow.core.errors import InaccessibleTensorError
from stillflow.core.graph import Graph
from stillflow.core.indexed_slices import IndexedSlices, IndexedSlicesValue
from stillflow.core.narrow import as_fetched
from stillflow.core.operand import Symbolic
from stillflow.core.sparse_tensor import SparseTensor, SparseTensorValue
from stillflow.core.spec import Array
from stillflow.core.tensor import Operation, Tensor
from stillflow.runtime.engine import Engine
from stillflow.runtime.plan import Plan
from stillflow.runtime.source import Source
from stillflow.runtime.staging import Stages


class Raw(NamedTuple):
    """As a fetch or the key of a feed, a tensor whose value stays in the runtime's form, as a tensor array's must."""

    tensor: Tensor


def freeze(fetches: Any) -> tuple[Hashable, ...]:
    """A key that is equal for equal structures."""
    if isinstance(fetches, list | tuple):
        return type(fetches), len(fetches), *chain.from_iterable(map(freeze, fetches))
    if isinstance(fetches, Mapping):
        return type(fetches), tuple(fetches), *chain.from_iterable(map(freeze, fetches.values()))
    if not isinstance(fetches, Symbolic | Operation | str | bytes):
        hint = ": is it a gradient that does not exist?" if fetches is None else ": did a result overwrite the tensor?"
        raise TypeError(
            f"cannot fetch {reprlib.repr(fetches)}, which is neither a tensor, an operation nor a name{hint}"
        )
    return (fetches,)


def _element(graph: Graph, item: Any, role: str, allow_operation: bool) -> Any:
    try:
        found = graph.as_graph_element(item, allow_operation=allow_operation)
    except (KeyError, TypeError, ValueError) as error:
        kind = ValueError if allow_operation and not isinstance(error, TypeError) else TypeError
        raise kind(
            f"cannot {role} {reprlib.repr(item) if not isinstance(item, Symbolic) else item!r}: {error.args[0]}"
        ) from None
    if not (graph.is_fetchable if allow_operation else graph.is_feedable)(found):
        kind = InaccessibleTensorError if allow_operation else ValueError
        built_in = "" if allow_operation else ", or its value is built into the graph; use placeholder_with_default"
        raise kind(f"cannot {role} {found!r}: the program has called prevent_{role}ing for it{built_in}")
    return found


class _Fetches:
    """The tensors and operations in a nested structure, and an expression that puts results into its shape."""

    def __init__(self, graph: Graph, structure: Any, feeds: Sequence[Tensor], source: Source) -> None:
        self.tensors: list[Tensor] = []
        self.targets: list[Operation] = []
        self._graph, self._bind = graph, source.bind
        self._feeds = {tensor: place for place, tensor in enumerate(feeds)}  # Of two feeds for a tensor, the last wins.
        self.expression = self._express(structure)

    def _express(self, item: Any) -> str:
        kind, bind = type(item), self._bind
        if kind is Raw:
            self.tensors.append(item.tensor)
            return f"result{len(self.tensors) - 1}"
        if isinstance(item, IndexedSlices):
            shape = "None" if item.dense_shape is None else self._express(item.dense_shape)
            return f"{bind(IndexedSlicesValue)}(*{self._express([item.values, item.indices])}, {shape})"
        if isinstance(item, SparseTensor):
            return f"{bind(SparseTensorValue._make)}({self._express(item._components())})"
        if isinstance(item, Mapping):
            pairs = ", ".join(f"{bind(key)}: {self._express(part)}" for key, part in item.items())
            factory = f"{bind(item.default_factory)}, " if isinstance(item, defaultdict) else ""
            return f"{bind(kind)}({factory}{{{pairs}}})"
        if isinstance(item, list | tuple):
            parts = f"[{', '.join(map(self._express, item))}]"
            return parts if kind is list else f"{bind(getattr(kind, '_make', kind))}({parts})"
        found = _element(self._graph, item, "fetch", allow_operation=True)
        if isinstance(found, Operation):
            self.targets.append(found)
            return "None"
        if found in self._feeds:
            # It comes back as it went in: an array even without axes, and text not encoded.
            given = "given" if found.spec.dtype is dtypes.string else "feed"
            return f"{bind(np.array)}({given}{self._feeds[found]}, {bind(found.spec.dtype.numpy)})"
        self.tensors.append(found)
        result, finish = f"result{len(self.tensors) - 1}", bind(as_fetched)
        if found.spec.dims == ():
            return f"({result} if type({result}) is {bind(found.spec.dtype.numpy.type)} else {finish}({result}))"
        return f"{finish}({result})"


def elements(graph: Graph, structure: Any) -> list[Any]:
    """The tensors and then the operations in a nested structure."""
    flat = _Fetches(graph, structure, (), Source())
    return [*flat.tensors, *flat.targets]


class Call:
    """One combination of fetches and feeds, as a single function of the fed values."""

    def __init__(
        self, graph: Graph, engine: Engine, fetches: Any, feed_keys: Sequence[Any], done: Collection[Operation] = ()
    ) -> None:
        """The ops that are `done` have run before, and all that is needed of them is among the feeds."""
        source = Source(asarray=np.asarray, convert=_feed_array, sparse_parts=_sparse_parts)
        source.lines.append(f"[{', '.join(f'value{i}' for i in range(len(feed_keys)))}] = values")
        feeds: list[Tensor] = []
        for i, key in enumerate(feed_keys):
            parts, value = [key.tensor if type(key) is Raw else key], f"value{i}"
            if isinstance(key, SparseTensor):
                parts, value = key._components(), f"sparse_parts({value})"
            source.lines.append(f"{', '.join(f'given{len(feeds) + n}' for n in range(len(parts)))} = {value}")
            feeds += [_element(graph, part, "feed", allow_operation=False) for part in parts]
        flat = _Fetches(graph, fetches, feeds, source)
        plan = Plan.make(feeds, flat.tensors, flat.targets, done)
        raw = {key.tensor for key in feed_keys if type(key) is Raw}
        for i, tensor in enumerate(feeds):
            if tensor in raw:
                source.lines.append(f"feed{i} = given{i}")
                continue
            careful = f"feed{i} = convert({source.bind(tensor)}, given{i})"
            quick = f"feed{i} = asarray(given{i}, {source.bind(tensor.spec.dtype.numpy)})"
            numeric = [f"try: {quick}", f"except (TypeError, ValueError, OverflowError): {careful}"]
            source.lines += [careful] if tensor.spec.dtype is dtypes.string else numeric
        self._dispatchers = Stages(plan, flat.targets, engine, source).dispatchers
        source.lines.append(f"return {flat.expression}")
        self.run = source.function(["values"])

    @property
    def worth(self) -> float:
        """How far its programs have come toward XLA, which forgetting them would undo."""
        return sum(variant.forgone for dispatcher in self._dispatchers for variant in dispatcher.variants.values())


def _sparse_parts(value: Any) -> Any:
    if isinstance(value, list | tuple) and len(value) == 3:
        return value
    kind = ValueError if isinstance(value, list | tuple | np.ndarray) else TypeError
    raise kind(f"feed a sparse tensor with (indices, values, dense_shape), not with {reprlib.repr(value)}")


def _feed_array(tensor: Tensor, value: Any) -> Array:
    """A fed value in its tensor's dtype. Feeds are cast far more freely than operands."""
    dtype = tensor.spec.dtype
    try:
        if any(isinstance(item, Symbolic) for item in np.asarray(value, object).flat):
            raise TypeError("a feed must be a Python or NumPy value, not a tensor")
        if dtype is dtypes.string:
            return string_array(value)
        try:
            return np.asarray(value, dtype.numpy)
        except OverflowError as error:
            if isinstance(value, int):
                raise TypeError(error) from None
            return np.asarray(value).astype(dtype.numpy)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(
            tensor.op.blame(f"cannot feed {reprlib.repr(value)} to {tensor.name!r} as {dtype.name}: {error}")
        ) from None
