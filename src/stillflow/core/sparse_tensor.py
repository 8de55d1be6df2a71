"""Tensors that hold only their listed entries."""

from collections import namedtuple
from typing import Any, NoReturn, Self

from stillflow.core import dims as dims_
from stillflow.core import dtypes, releases
from stillflow.core.apply import convert
from stillflow.core.defaults import run_in_session
from stillflow.core.graph import op_scope
from stillflow.core.indexed_slices import SparseValues
from stillflow.core.operand import OPERATORS
from stillflow.core.shapes import TensorShape
from stillflow.core.tensor import Operation, Tensor


def _one_shape(dense_shape: Any, shape: Any) -> Any:
    if (dense_shape is None) == (shape is None):
        raise TypeError("give either dense_shape or its older spelling shape")
    return shape if dense_shape is None else dense_shape


class SparseTensorValue(namedtuple("SparseTensorValue", "indices values dense_shape")):
    """The arrays of a `SparseTensor`, as a session takes and returns them."""

    __slots__ = ()

    def __new__(cls, indices: Any, values: Any, dense_shape: Any = None, *, shape: Any = None) -> Self:
        return super().__new__(cls, indices, values, _one_shape(dense_shape, shape))

    @property
    def shape(self) -> Any:
        return self.dense_shape


class SparseTensor(SparseValues):
    """A tensor of `dense_shape` that is zero, except for `values[i]` at the coordinates `indices[i]`."""

    __array_ufunc__ = None  # NumPy arrays leave `array * sparse` to us.

    def __init__(self, indices: Any, values: Any, dense_shape: Any = None, *, shape: Any = None) -> None:
        dense_shape = _one_shape(dense_shape, shape)
        with op_scope(None, "SparseTensor", indices, values, dense_shape):
            self.indices = convert(indices, dtypes.int64, "indices")
            self.values = convert(values, name="values")
            self.dense_shape = convert(dense_shape, dtypes.int64, self._shape_name())
        lengths = [dims_.with_rank(self.values.spec.dims, 1, "values")[0]]
        lengths += dims_.with_rank(self.dense_shape.spec.dims, 1, "dense_shape")
        if not dims_.fits(self.indices.spec.dims, wanted := tuple(lengths)):
            raise ValueError(
                "indices needs a row for each value and a column for each axis: "
                f"shape {dims_.show(wanted)}, not {self.indices.shape}"
            )

    @staticmethod
    def _shape_name() -> str:
        return "shape" if releases.SPARSE_SHAPE_IS_A_TENSOR else "dense_shape"

    @classmethod
    def from_value(cls, sparse_tensor_value: Any) -> "SparseTensor":
        """A sparse tensor with the parts of a `SparseTensorValue`."""
        if not isinstance(value := sparse_tensor_value, SparseTensor | SparseTensorValue):
            raise TypeError(f"expected a SparseTensor or a SparseTensorValue, but got {value!r}")
        return SparseTensor(value.indices, value.values, value.dense_shape)

    @property
    def shape(self) -> Any:
        """The static shape. Before 1.0 this was the name of `dense_shape`."""
        return self.dense_shape if releases.SPARSE_SHAPE_IS_A_TENSOR else self.get_shape()

    def get_shape(self) -> TensorShape:
        sizes = self.dense_shape.spec.vector("dense_shape")
        return TensorShape(sizes and [None if size == -1 else size for size in sizes])

    def consumers(self) -> list[Operation]:
        return list(dict.fromkeys(op for part in self._components() for op in part.consumers()))

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        """The `SparseTensorValue`, from the given session or the default one."""
        return run_in_session(self, feed_dict, session)

    def with_values(self, values: Tensor) -> "SparseTensor":
        return SparseTensor(self.indices, values, self.dense_shape)

    def _components(self) -> list[Tensor]:
        return [self.indices, self.values, self.dense_shape]

    def _with_components(self, components: list[Tensor]) -> "SparseTensor":
        # The parts need not be tensors: a trace describes its arguments with specs.
        other = object.__new__(SparseTensor)
        other.indices, other.values, other.dense_shape = components
        return other

    def _as_tensor(self) -> NoReturn:
        raise TypeError("a SparseTensor cannot stand for a dense tensor; use a tf.sparse op, or tf.sparse.to_dense")

    def __mul__(self, dense: Any) -> Any:
        return OPERATORS["sparse_mul"](self, dense)

    __rmul__ = __mul__

    def __truediv__(self, dense: Any) -> Any:
        return OPERATORS["sparse_truediv"](self, dense)

    def __str__(self) -> str:
        shape = f"{self._shape_name()}={self.dense_shape!s}"
        return f"SparseTensor(indices={self.indices!s}, values={self.values!s}, {shape})"
