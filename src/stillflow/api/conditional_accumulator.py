"""Accumulators, which combine the gradients of several threads and drop those that come late."""

import functools
from typing import Any, NamedTuple

from stillflow.api import math
from stillflow.api.arguments import TensorLike, refuse
from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import get_default_graph
from stillflow.core.indexed_slices import IndexedSlices
from stillflow.core.shapes import TensorShape, as_dims
from stillflow.core.tensor import Tensor
from stillflow.ops import resources
from stillflow.ops.accumulators import Accumulator


class SparseGradient(NamedTuple):
    """Rows, with the shape of the whole as far as it is known."""

    indices: Tensor
    values: Tensor
    shape: Tensor


def _long(value: TensorLike) -> Any:
    return math.cast(value, dtypes.int64)


@export("ConditionalAccumulatorBase")
class ConditionalAccumulatorBase:
    """Each take ends a step, and a gradient whose `local_step` is earlier than the current one is dropped."""

    def __init__(self, dtype: Any, shape: Any, shared_name: str | None, name: str, reduction_type: str) -> None:
        refuse(shared_name=shared_name)
        if reduction_type not in ("MEAN", "SUM"):
            raise ValueError(f"reduction_type must be 'MEAN' or 'SUM', not {reduction_type!r}")
        self.dtype, self._shape = dtypes.base(dtype), TensorShape(shape)
        create = functools.partial(Accumulator, as_dims(shape), reduction_type == "MEAN")
        self.accumulator_ref = resources.handle("_Accumulator", create, name)
        self.name = name if get_default_graph().is_eager else self.accumulator_ref.op.name.rpartition("/")[2]

    def num_accumulated(self, name: str | None = None) -> Any:
        """How many gradients it holds."""
        return apply("_AccumulatorCount", self.accumulator_ref, name=name or f"{self.name}_NumAccumulated")

    def set_global_step(self, new_global_step: TensorLike, name: str | None = None) -> Any:
        """An op that sets the current step."""
        return apply("_AccumulatorSetStep", self.accumulator_ref, _long(new_global_step), name=name)


@export("ConditionalAccumulator")
class ConditionalAccumulator(ConditionalAccumulatorBase):
    """For dense gradients of one shape."""

    def __init__(
        self,
        dtype: Any,
        shape: Any = None,
        shared_name: str | None = None,
        name: str = "conditional_accumulator",
        reduction_type: str = "MEAN",
    ) -> None:
        super().__init__(dtype, shape, shared_name, name, reduction_type)

    def apply_grad(self, grad: TensorLike, local_step: TensorLike = 0, name: str | None = None) -> Any:
        """An op that adds a gradient."""
        (grad := convert(grad, self.dtype)).shape.assert_is_compatible_with(self._shape)
        return apply("_AccumulatorApply", self.accumulator_ref, _long(local_step), grad, name=name)

    def take_grad(self, num_required: TensorLike, name: str | None = None) -> Any:
        """The mean or sum of all that it holds, once there are at least so many."""
        taken = apply("_AccumulatorTake", self.accumulator_ref, num_required, dtype=self.dtype, name=name)
        taken.set_shape(self._shape)
        return taken


@export("SparseConditionalAccumulator", "sparse.SparseConditionalAccumulator")
class SparseConditionalAccumulator(ConditionalAccumulatorBase):
    """For gradients of some rows. The mean of a row is over the gradients that have it."""

    def __init__(
        self,
        dtype: Any,
        shape: Any = None,
        shared_name: str | None = None,
        name: str = "sparse_conditional_accumulator",
        reduction_type: str = "MEAN",
    ) -> None:
        super().__init__(dtype, shape, shared_name, name, reduction_type)

    def apply_grad(
        self,
        grad_indices: TensorLike,
        grad_values: TensorLike,
        grad_shape: TensorLike = None,
        local_step: TensorLike = 0,
        name: str | None = None,
    ) -> Any:
        """An op that adds some rows."""
        parts = _long(grad_indices), convert(grad_values, self.dtype), _long([] if grad_shape is None else grad_shape)
        return apply("_AccumulatorApplyRows", self.accumulator_ref, _long(local_step), *parts, name=name)

    def apply_indexed_slices_grad(self, grad: Any, local_step: TensorLike = 0, name: str | None = None) -> Any:
        """`apply_grad`, for indexed slices."""
        return self.apply_grad(grad.indices, grad.values, grad.dense_shape, local_step, name)

    def take_grad(self, num_required: TensorLike, name: str | None = None) -> SparseGradient:
        """The rows that it holds, in order, once there are at least so many gradients."""
        return SparseGradient(
            *apply("_AccumulatorTakeRows", self.accumulator_ref, num_required, dtype=self.dtype, name=name)
        )

    def take_indexed_slices_grad(self, num_required: TensorLike, name: str | None = None) -> IndexedSlices:
        """`take_grad`, as indexed slices."""
        indices, values, shape = self.take_grad(num_required, name)
        return IndexedSlices(values, indices, shape)
