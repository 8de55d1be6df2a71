"""Between the nested Python values of a `Session.run` call and the flat arrays of a plan."""

import reprlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from stillflow.core import dtypes
from stillflow.core.arrays import string_array
from stillflow.core.graph import Graph
from stillflow.core.indexed_slices import IndexedSlices, IndexedSlicesValue
from stillflow.core.operand import Symbolic
from stillflow.core.spec import Array
from stillflow.core.tensor import Operation, Tensor

Builder = Callable[[Sequence[Array]], Any]


class OneElementArray(np.ndarray[Any, Any]):
    """A fetched array of one element, which converts to a number as arrays did before NumPy 2.4."""

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __array_wrap__(self, array: Array, context: Any = None, return_scalar: bool = False) -> Any:
        return as_fetched(np.asarray(array))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def as_fetched(array: Array) -> Any:
    if array.size != 1:
        return array
    return array.view(OneElementArray) if array.ndim else array[()]


def freeze(fetches: Any) -> Hashable:
    """A key that is equal for equal structures."""
    if isinstance(fetches, list | tuple):
        return type(fetches), *map(freeze, fetches)
    if isinstance(fetches, Mapping):
        return type(fetches), tuple(fetches), *map(freeze, fetches.values())
    if not isinstance(fetches, Symbolic | Operation | str | bytes):
        hint = ": is it a gradient that does not exist?" if fetches is None else ": did a result overwrite the tensor?"
        raise TypeError(
            f"cannot fetch {reprlib.repr(fetches)}, which is neither a tensor, an operation nor a name{hint}"
        )
    return fetches


def element(graph: Graph, item: Any, role: str, allow_operation: bool) -> Any:
    try:
        return graph.as_graph_element(item, allow_operation=allow_operation)
    except (KeyError, TypeError, ValueError) as error:
        kind = ValueError if allow_operation else TypeError
        raise kind(
            f"cannot {role} {reprlib.repr(item) if not isinstance(item, Symbolic) else item!r}: {error.args[0]}"
        ) from None


class Fetches:
    """The tensors and operations in a nested structure, and how to put results back into its shape."""

    def __init__(self, graph: Graph, structure: Any, feeds: Sequence[Tensor]) -> None:
        self.echoes: list[int] = []
        """The feeds that are fetched. They come back as they went in, from the end of the results backwards."""
        self._feeds = feeds
        self.tensors: list[Tensor] = []
        self.targets: list[Operation] = []
        self._graph = graph
        self.build = self._builder(structure)

    def _builder(self, item: Any) -> Builder:
        kind = type(item)
        if isinstance(item, IndexedSlices):
            parts = self._builder([item.values, item.indices, *[item.dense_shape] * (item.dense_shape is not None)])
            return lambda results: IndexedSlicesValue(*[*parts(results), None][:3])
        if isinstance(item, Mapping):
            keys, parts = list(item), self._builder(list(item.values()))
            first = [item.default_factory] if hasattr(item, "default_factory") else []
            return lambda results: kind(*first, zip(keys, parts(results), strict=True))
        if isinstance(item, list | tuple):
            builders = [self._builder(part) for part in item]
            if kind is list:
                return lambda results: [build(results) for build in builders]
            make = getattr(kind, "_make", kind)
            return lambda results: make([build(results) for build in builders])
        found = element(self._graph, item, "fetch", allow_operation=True)
        if isinstance(found, Operation):
            self.targets.append(found)
            return lambda results: None
        if found in self._feeds:
            self.echoes.insert(0, self._feeds.index(found))
            return itemgetter(-len(self.echoes))
        self.tensors.append(found)
        position = len(self.tensors) - 1
        return lambda results: as_fetched(results[position])


def feed_array(tensor: Tensor, value: Any) -> Array:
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
