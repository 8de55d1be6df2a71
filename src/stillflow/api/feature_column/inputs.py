"""The kinds of column, and the features of one batch as columns see them."""

import itertools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from stillflow.api import arrays, constants, indexing, math, reductions
from stillflow.api.framework import graph_state, init_scope
from stillflow.api.sparse.bags import Entries
from stillflow.api.sparse.conversion import convert_to_tensor_or_sparse_tensor
from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.graph import get_default_graph
from stillflow.core.sparse_tensor import SparseTensor
from stillflow.core.tensor import Tensor
from stillflow.ops.common import join

NewVariable: TypeAlias = Callable[..., Any]
"""Takes a name, a shape, an initializer and whether it may be trained."""


def size_of(x: Tensor, axes: slice) -> Any:
    """The number of elements along these axes, as a plain number where it is known."""
    known = dims_.size(None if x.spec.dims is None else x.spec.dims[axes])
    if known is not None:
        return known
    return arrays.shape(x)[0] if axes == slice(1) else reductions.reduce_prod(arrays.shape(x)[axes])


@dataclass(frozen=True)
class Values:
    """Any number of values for each example.

    A dense feature stays dense, since dropping its blanks would make every later shape depend on the data.
    """

    values: Tensor
    layout: SparseTensor | None = None
    """Where the values lie, if they come from a sparse feature."""
    present: Tensor | None = None
    """Which dense values are not blanks. None means all."""
    weights: Tensor | None = None
    complete: bool = False
    """They are dense ids, and none is negative."""

    @classmethod
    def of(cls, feature: Any) -> "Values":
        """In a dense feature, "" and -1 are blanks."""
        if isinstance(feature, SparseTensor):
            return cls(feature.values, feature)
        blank = "" if feature.dtype is dtypes.string else -1
        return cls(feature, present=None if feature.dtype.is_unsigned else math.not_equal(feature, blank))

    def with_ids(self, ids: Tensor) -> "Values":
        """The ids of these values, with -1 for the blanks."""
        return replace(self, values=ids if self.present is None else indexing.where_v2(self.present, ids, np.int64(-1)))

    def as_sparse(self) -> SparseTensor:
        if self.layout is not None:
            return self.layout.with_values(self.values)
        places = indexing.where(
            constants.ones_like(self.values, dtypes.bool_) if self.present is None else self.present
        )
        shape = arrays.shape(self.values, out_type=dtypes.int64)
        return SparseTensor(places, indexing.gather_nd(self.values, places), shape)

    def entries(self, axes: int = 1) -> Entries:
        """The ids, with a row for each place along the first one or two axes."""
        if (layout := self.layout) is not None:
            rows, height = layout.indices[:, 0], layout.dense_shape[0]
            if axes == 2:
                rows, height = rows * layout.dense_shape[1] + layout.indices[:, 1], height * layout.dense_shape[1]
            return Entries(rows, self.values, self.weights, height)
        ids, width = arrays.reshape(self.values, [-1]), size_of(self.values, slice(axes, None))
        rows, height = constants.range_(arrays.size(ids)), size_of(self.values, slice(axes))
        weights = None if self.weights is None else arrays.reshape(self.weights, [-1])
        if isinstance(width, int) and width == 1:
            return Entries(rows, ids, weights, height, True, self.complete)
        return Entries(rows // math.maximum(width, 1), ids, weights, height, False, self.complete)


class Column:
    """A description of how features become a model's input. Equal columns share their work."""

    is_contrib = False
    is_sequence = False

    @property
    def name(self) -> str:
        raise NotImplementedError

    @property
    def scope_name(self) -> str:
        return re.sub(r"[^A-Za-z0-9_.\-/]", "_", self.name)

    @property
    def parents(self) -> list[Any]:
        """The columns and the names of the features that it is made from."""
        raise NotImplementedError

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        """How to parse the features that it needs."""
        return {key: spec for parent in self.parents for key, spec in parent.parse_example_spec.items()}

    def transform(self, inputs: "Inputs") -> Any:
        """What the column makes of the features, before any variable is involved."""
        raise NotImplementedError


class Categorical(Column):
    """A column that gives each example some ids below `num_buckets`. It transforms features to `Values`."""

    num_buckets: int
    combiner: Any = None


class Dense(Column):
    """A column that gives each example `width` numbers."""

    @property
    def width(self) -> int:
        raise NotImplementedError

    def width_in(self, inputs: "Inputs") -> int:
        return self.width

    def create(self, new: NewVariable) -> Any:
        """Its variable, if it has one."""
        return None

    def matrix(self, inputs: "Inputs", variable: Any) -> Any:
        """A float32 row for each example, or in a sequence for each step of each."""
        raise NotImplementedError


class _FoundIds(dict[tuple[Any, int], tuple[Any, Any]]):
    """A graph's ids, by their column and feature."""


class Inputs:
    """The features of one batch, each transformed once."""

    def __init__(self, features: Mapping[Any, Any], tables: dict[Any, Any] | None = None) -> None:
        self._features, self._known = features, dict[Any, Any]()
        self._tables = {} if tables is None else tables

    def feature(self, key: str) -> Any:
        """A feature as it was given."""
        if key not in self._features:
            known = ", ".join(sorted(repr(name) for name in self._features if isinstance(name, str))) or "none"
            raise ValueError(f"Feature {key} is not in features dictionary, which has {known}")
        try:
            return convert_to_tensor_or_sparse_tensor(self._features[key])
        except (TypeError, ValueError) as error:
            raise type(error)(f"the feature {key!r} is not a tensor: {error}") from None

    def get(self, key: Any) -> Any:
        """A column's transformation, or the named feature with at least two axes."""
        if key not in self._known:
            self._known[key] = self._transform(key) if isinstance(key, Column) else _batched(key, self.feature(key))
        return self._known[key]

    def _transform(self, column: Column) -> Any:
        """The wide and the deep part of a graph find the ids of a feature only once between them."""
        graph, (source, *others) = get_default_graph(), column.parents
        feature = self._features[source] if isinstance(source, str) and source in self._features else None
        is_plain = isinstance(column, Categorical) and not others and isinstance(feature, Tensor | SparseTensor)
        if not is_plain or graph.is_eager or graph.is_function or graph.scopes.block or graph.scopes.control_inputs:
            return column.transform(self)
        if (key := (column, id(feature))) not in (found := graph_state(_FoundIds)):
            found[key] = column.transform(self), feature  # Keeping the feature keeps its id taken.
        return found[key][0]

    def entries(self, column: Categorical) -> Entries:
        values: Values = self.get(column)
        return values.entries(1 + column.is_sequence)

    def matrix(self, column: Dense) -> Any:
        """For a column without a variable."""
        return column.matrix(self, None)

    def table(self, column: Column, make: Callable[[], Any]) -> Any:
        with init_scope():
            if (key := (get_default_graph(), column)) not in self._tables:
                self._tables[key] = make()
        return self._tables[key]


def _batched(key: str, x: Any) -> Any:
    rank = x.get_shape().rank
    if rank == 0:
        raise ValueError(f"the feature {key!r} is a scalar, and needs an axis for the examples")
    if not isinstance(x, SparseTensor):
        if rank is None:
            return arrays.reshape(x, join(arrays.shape(x), [1])[: math.maximum(arrays.rank(x), 2)])
        return arrays.expand_dims(x, 1) if rank == 1 else x
    if rank is not None and rank > 1:
        return x
    axes = 2 if rank else math.maximum(arrays.size(x.dense_shape), 2)
    return SparseTensor(arrays.pad(x.indices, [[0, 0], [0, 1]])[:, :axes], x.values, join(x.dense_shape, [1])[:axes])


def check_column(column: Any) -> None:
    if not isinstance(column, Column):
        raise ValueError(f"feature_columns must hold columns, and {column!r} is not one")


def ordered(columns: Any) -> list[Any]:
    """The columns by name, which is the order of their outputs."""
    if isinstance(columns, Mapping):
        raise ValueError("feature_columns must be a list or a set, and not a dictionary")
    listed = [columns] if isinstance(columns, Column) else list(columns)
    if not listed:
        raise ValueError("feature_columns must not be empty")
    for column in listed:
        check_column(column)
    listed.sort(key=lambda column: column.name)
    for first, second in itertools.pairwise(listed):
        if first.name == second.name:
            raise ValueError(f"two feature columns have the name {first.name!r}: {first} and {second}")
    return listed
