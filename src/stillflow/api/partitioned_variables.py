"""Variables that are kept in several parts, and saved as one."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from stillflow.api import arrays
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export
from stillflow.api.variables import Variable
from stillflow.core.apply import convert
from stillflow.core.dtypes import DType
from stillflow.core.graph import Graph, op_scope
from stillflow.core.operand import Symbolic
from stillflow.core.shapes import TensorShape
from stillflow.core.tensor import Tensor


class PartitionInfo(NamedTuple):
    """Tells an initializer which part of a variable it makes."""

    full_shape: list[int]
    var_offset: list[int]


def spans(dims: Sequence[Any], partitions: Sequence[int]) -> list[tuple[list[int], list[int]]]:
    """The offset and the shape of each part. The first ones are longer by one, if need be."""
    if len(partitions) != len(dims) or min(partitions) < 1 or sum(count > 1 for count in partitions) > 1:
        raise ValueError(f"the shape {list(dims)} can be cut along one of its axes, and not into {partitions} parts")
    axis = partitions.index(count := max(partitions))
    starts = [dims[axis] // count * i + min(dims[axis] % count, i) for i in range(count + 1)]
    return [
        ([start * (i == axis) for i in range(len(dims))], [*dims[:axis], end - start, *dims[axis + 1 :]])
        for start, end in itertools.pairwise(starts)
    ]


@export("python.ops.variables.PartitionedVariable")
class PartitionedVariable(Symbolic):
    """Iterating gives the parts, and ops see them joined."""

    def __init__(
        self, name: str, shape: TensorShape, dtype: DType, variable_list: list[Variable], partitions: list[int]
    ) -> None:
        self.name, self.shape, self._dtype = name, shape, dtype
        self._variable_list, self._partitions = variable_list, partitions

    @property
    def dtype(self) -> DType:
        return self._dtype

    def __iter__(self) -> Iterator[Variable]:
        return iter(self._variable_list)

    def __len__(self) -> int:
        return len(self._variable_list)

    @property
    def graph(self) -> Graph:
        return self._variable_list[0].graph

    def get_shape(self) -> TensorShape:
        return self.shape

    def _get_variable_list(self) -> list[Variable]:
        return self._variable_list

    def _get_partitions(self) -> list[int]:
        return self._partitions

    def as_tensor(self) -> Tensor:
        """The whole value."""
        if len(self) == 1:
            return self._variable_list[0].value()
        with (
            self.graph.control_dependencies(None),
            self.graph.name_scope(None),
            op_scope(None, self.name, *self) as scope,
        ):
            whole: Tensor = arrays.concat(self._variable_list, self._partitions.index(len(self)), scope)
        return whole

    def _as_tensor(self) -> Tensor:
        return self.as_tensor()

    def _update(self, op_type: str, value: TensorLike, name: str | None, read: bool, **attrs: Any) -> list[Any]:
        if isinstance(value, PartitionedVariable) or (isinstance(value, list) and len(value) == len(self) > 1):
            pieces = list(value)
        else:
            whole = convert(value, self.dtype)
            pieces = [piece_of(whole, *span) for span in spans(self.shape.as_list(), self._partitions)]
        return [
            part.update(op_type, piece, name=name and f"{name}_{i}", read=read, **attrs)
            for i, (part, piece) in enumerate(zip(self, pieces, strict=True))
        ]

    def assign(self, value: TensorLike, use_locking: bool = False, name: Any = None, read_value: bool = True) -> Any:
        """For each part, an op that sets it. The value is whole, or a list of the parts' values."""
        return self._update("Assign", value, name, read_value, validate_shape=True)

    def assign_add(
        self, value: TensorLike, use_locking: bool = False, name: Any = None, read_value: bool = True
    ) -> Any:
        """For each part, an op that adds to it."""
        return self._update("AssignAdd", value, name, read_value)

    def assign_sub(
        self, value: TensorLike, use_locking: bool = False, name: Any = None, read_value: bool = True
    ) -> Any:
        """For each part, an op that subtracts from it."""
        return self._update("AssignSub", value, name, read_value)


def piece_of(whole: Tensor, offset: list[int], dims: list[int]) -> Any:
    return whole[tuple(slice(start, start + size) for start, size in zip(offset, dims, strict=True))]


def parts_of(variable: Any) -> list[Any]:
    """The parts of a variable, which may be all of one piece."""
    return list(variable) if isinstance(variable, PartitionedVariable) else [variable]
