"""Sparse gradients."""

from typing import Any, NamedTuple

from stillflow.core.apply import apply
from stillflow.core.dtypes import DType
from stillflow.core.graph import Graph
from stillflow.core.operand import Composite, Symbolic
from stillflow.core.shapes import TensorShape
from stillflow.core.tensor import Operation, Tensor


class IndexedSlicesValue(NamedTuple):
    """What a session returns for an `IndexedSlices`."""

    values: Any
    indices: Any
    dense_shape: Any


class SparseValues(Symbolic, Composite):
    """Some entries of a tensor, which is known by their `values`."""

    values: Tensor

    @property
    def graph(self) -> Graph:
        return self.values.graph

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def name(self) -> str:
        return self.values.name

    @property
    def op(self) -> Operation:
        return self.values.op

    @property
    def device(self) -> str:
        return self.values.device


class IndexedSlices(SparseValues):
    """A tensor that is zero except in some rows. Repeated indices add up."""

    def __init__(self, values: Tensor, indices: Tensor, dense_shape: Tensor | None = None) -> None:
        self.values = values
        self.indices = indices
        self.dense_shape = dense_shape

    @property
    def shape(self) -> TensorShape:
        return TensorShape(None if self.dense_shape is None else self.dense_shape.spec.sizes("dense_shape"))

    def with_values(self, values: Tensor) -> "IndexedSlices":
        return IndexedSlices(values, self.indices, self.dense_shape)

    def _components(self) -> list[Tensor]:
        return [self.values, self.indices, *([] if self.dense_shape is None else [self.dense_shape])]

    def _with_components(self, components: list[Tensor]) -> "IndexedSlices":
        return IndexedSlices(*components)

    def _as_tensor(self) -> Tensor:
        if self.dense_shape is None:
            raise ValueError(f"{self} has no dense_shape, so it cannot be converted to a tensor")
        dense: Tensor = apply("UnsortedSegmentSum", self.values, self.indices, self.dense_shape[0])
        return dense

    def __neg__(self) -> "IndexedSlices":
        return self.with_values(-self.values)

    def __str__(self) -> str:
        shape = "" if self.dense_shape is None else f", dense_shape={self.dense_shape}"
        return f"IndexedSlices(indices={self.indices}, values={self.values}{shape})"
