"""What is known of a value before it is computed."""

from typing import Any, TypeAlias, cast

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.dims import Dim, Dims
from stillflow.core.dtypes import DType

Array: TypeAlias = Any
"""A NumPy array or scalar, or a JAX array."""

ArrayModule: TypeAlias = Any
"""`numpy` or `jax.numpy`."""


class Spec:
    """A dtype and a partly known shape, and sometimes the elements too.

    `value` is the whole array. `partial` is an object array of sizes with None in the gaps, which is
    how `[tf.shape(x)[0], 10]` still tells a reshape about its second axis.
    """

    __slots__ = ("dims", "dtype", "partial", "value")

    def __init__(self, dtype: DType, dims: Dims, value: Array = None, partial: Array = None) -> None:
        self.dtype = dtype
        self.dims = dims
        self.value = value
        self.partial = partial

    @classmethod
    def of(cls, array: Array) -> "Spec":
        return cls(dtypes.of(array), array.shape, array)

    @classmethod
    def of_sizes(cls, dtype: DType, sizes: Any) -> "Spec":
        """An integer tensor whose elements are known where they are not None."""
        partial = np.asarray(sizes, object)
        if None in partial:
            return cls(dtype, partial.shape, partial=partial)
        return cls(dtype, partial.shape, partial.astype(dtype.numpy))

    @property
    def rank(self) -> int | None:
        return None if self.dims is None else len(self.dims)

    @property
    def size(self) -> Dim:
        return dims_.size(self.dims)

    @property
    def nbytes(self) -> int:
        """Zero if the size is unknown."""
        return (self.size or 0) * self.dtype.size

    @property
    def shape(self) -> tuple[int, ...]:
        """The dims of a value whose shape is known to be known."""
        assert self.dims is not None and None not in self.dims
        return cast(tuple[int, ...], self.dims)

    def scalar(self, what: str) -> Any:
        """The single element, or None when it is unknown."""
        if self.size not in (None, 1):
            raise ValueError(f"{what} must be a scalar, but has shape {dims_.show(self.dims)}")
        return None if self.value is None else self.value.item()

    def vector(self, what: str) -> Dims:
        """The elements of a list of sizes or axes, as far as they are known."""
        if self.dims is not None and len(self.dims) > 1:
            raise ValueError(f"{what} must be a vector, but has shape {dims_.show(self.dims)}")
        known = self.partial if self.value is None else self.value
        if known is not None:
            return tuple(known.ravel().tolist())
        return None if (length := self.size) is None else (None,) * length

    def sizes(self, what: str) -> Dims:
        """`vector`, for a shape: no element is negative."""
        sizes = self.vector(what)
        if sizes and any(size is not None and size < 0 for size in sizes):
            raise ValueError(f"{what} {dims_.show(sizes)} has a negative size")
        return sizes
