"""Lists of tensors that loops can read and write by position."""

import copy
from typing import Any

from stillflow.api import arrays, functional, math
from stillflow.api.arguments import TensorLike, refuse
from stillflow.api.namespace import export
from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert, index_tensor
from stillflow.core.dims import Dims
from stillflow.core.graph import get_default_graph, op_scope
from stillflow.core.operand import Composite
from stillflow.core.shapes import TensorShape, as_dims
from stillflow.core.tensor import Tensor
from stillflow.ops import common, lists
from stillflow.ops.shaping import zero


def padded(rows: Tensor, size: Tensor) -> Tensor:
    """An array of this size whose first elements are the rows."""
    spare = common.join([size - arrays.shape(rows)[0]], arrays.shape(rows)[1:])
    return common.join(rows, apply("Fill", spare, zero(rows.spec.dtype.numpy)))


@export("TensorArray")
class TensorArray(Composite):
    """A write returns a new array and leaves this one as it was. An element can be read any number of times."""

    def __init__(
        self,
        dtype: Any,
        size: TensorLike = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        tensor_array_name: str | None = None,
        handle: Any = None,
        flow: Any = None,
        infer_shape: bool = True,
        element_shape: Any = None,
        colocate_with_first_write_call: bool = True,
        name: str | None = None,
    ) -> None:
        refuse(handle=handle, flow=flow)
        if size is None:
            raise ValueError("a TensorArray needs a size")
        self.dtype, self.dynamic_size = dtypes.base(dtype), bool(dynamic_size)
        self._infer_shape = infer_shape
        self._element: list[Dims] = [as_dims(element_shape)]
        """Shared with the arrays that come from this one, so that a loop's result knows what its body wrote."""
        self._is_new = True
        with op_scope(name or tensor_array_name, "TensorArray", size):
            size = index_tensor(size)
            self._length = None if dynamic_size else size.spec.scalar("the size")
            self._loose = self.dynamic_size or not infer_shape or get_default_graph().is_eager
            if dims_.is_known(dims := self._element[0]):
                zeros = apply("Fill", [math.cast(size, dtypes.int32), *(dims or ())], zero(self.dtype.numpy))
                self.flow: Tensor = lists.as_loose(zeros) if self._loose else zeros
            else:
                self.flow = apply("_NewList", size, dtype=self.dtype, loose=self._loose)

    @property
    def element_shape(self) -> TensorShape:
        return TensorShape(self._element[0])

    def _components(self) -> list[Tensor]:
        return [self.flow]

    def _with_components(self, components: list[Tensor]) -> "TensorArray":
        other = copy.copy(self)
        (other.flow,), other._is_new = components, False
        return other

    def _changed(self, flow: Tensor) -> "TensorArray":
        """In eager mode the array itself changes too, as TensorFlow's does."""
        if get_default_graph().is_eager:
            self.flow, self._is_new = flow, False
        return self._with_components([flow])

    def _admit(self, value: TensorLike, stacked: bool = False) -> Tensor:
        tensor = convert(value, self.dtype, "value")
        if stacked:
            dims_.check_min_rank(tensor.spec.dims, 1, "the value")
        dims = tensor.spec.dims and tensor.spec.dims[stacked:]
        if not dims_.fits(self._element[0], dims):
            raise ValueError(
                f"the elements of this TensorArray have the shape {self.element_shape}, not {dims_.show(dims)}"
            )
        if self._infer_shape:
            self._element[0] = dims_.merge(self._element[0], dims)
        return tensor

    def _shaped(self, tensor: Tensor, *leading: dims_.Dim) -> Any:
        dims = self._element[0]
        return tensor if dims is None else apply("EnsureShape", tensor, shape=(*leading, *dims))

    def identity(self) -> "TensorArray":
        """The same array, under the current control dependencies."""
        return self._with_components([self.flow if get_default_graph().is_eager else arrays.identity(self.flow)])

    def size(self, name: str | None = None) -> Any:
        return apply("_ListLength", self.flow, name=name or "TensorArraySize")

    def read(self, index: TensorLike, name: str | None = None) -> Any:
        with op_scope(name, "TensorArrayRead", self.flow, index):
            return self._shaped(apply("_Item", self.flow, index, loose=self._loose))

    def write(self, index: TensorLike, value: TensorLike, name: str | None = None) -> "TensorArray":
        with op_scope(name, "TensorArrayWrite", self.flow, index, value):
            attrs: dict[str, Any] = {"loose": self._loose, "grows": self.dynamic_size}
            return self._changed(apply("_SetItem", self.flow, index, self._admit(value), **attrs))

    def stack(self, name: str | None = None) -> Any:
        """All elements, along a new first axis."""
        with op_scope(name, "TensorArrayStack", self.flow):
            stacked = apply("_StackList", self.flow, loose=self._loose)
            dims = self._element[0]
            # It may have no elements to tell their shape.
            if (self._loose or self._length == 0) and dims_.is_known(dims):
                stacked = arrays.reshape(stacked, [self.size(), *(dims or ())])
            return self._shaped(stacked, self._length)

    def gather(self, indices: TensorLike, name: str | None = None) -> Any:
        """Some elements, along a new first axis."""
        return functional.map_fn(self.read, index_tensor(indices), self.dtype, name=name or "TensorArrayGather")

    def concat(self, name: str | None = None) -> Any:
        """All elements, joined along their first axis."""
        with op_scope(name, "TensorArrayConcat", self.flow):
            if self._length == 0 and (dims := self._element[0]) and dims_.is_known(dims):
                return arrays.reshape(self.stack(), [0, *dims[1:]])
            joined, _ = apply("_ConcatList", self.flow, loose=self._loose)
            joined.set_shape(self._element[0] and (None, *self._element[0][1:]))
            return joined

    def scatter(self, indices: TensorLike, value: TensorLike, name: str | None = None) -> "TensorArray":
        """Writes each row of the value at its index."""
        with op_scope(name, "TensorArrayScatter", self.flow, indices, value):
            pairs = index_tensor(indices), self._admit(value, stacked=True)
            written, _ = functional.sweep(lambda array, pair: (array.write(*pair), ()), self, pairs)
            return self._changed(written.flow)

    def unstack(self, value: TensorLike, name: str | None = None) -> "TensorArray":
        """Writes the rows of the value from position 0 on."""
        with op_scope(name, "TensorArrayUnstack", self.flow, value):
            rows = self._admit(value, stacked=True)
            if self._loose or not self._is_new:
                return self.scatter(common.axes_below(arrays.shape(rows)[0]), rows)
            return self._changed(apply("_AsList", padded(rows, self.size())))

    def split(self, value: TensorLike, lengths: TensorLike, name: str | None = None) -> "TensorArray":
        """Writes pieces of the value, cut along its first axis."""
        with op_scope(name, "TensorArraySplit", self.flow, value, lengths):
            pieces = convert(value, self.dtype, "value")
            dims_.check_min_rank(pieces.spec.dims, 1, "the value")
            cut = self._changed(apply("_CutList", pieces, lengths := index_tensor(lengths), squeeze=False))
            if self._length is not None and lengths.spec.size not in (None, self._length):
                raise ValueError(f"there are {lengths.spec.size} lengths for a TensorArray of size {self._length}")
            sizes = set(lengths.spec.vector("lengths") or ())
            common_length = sizes.pop() if len(sizes) == 1 and self._infer_shape else None
            cut._loose, cut._element = True, [pieces.spec.dims and (common_length, *pieces.spec.dims[1:])]
            return cut

    def close(self, name: str | None = None) -> Any:
        """Nothing needs closing: the elements go when the last use has passed."""
        return apply("NoOp", name=name or "TensorArrayClose")

    pack, unpack = stack, unstack
