"""The host's form of a tensor array, in which a write does not copy the other elements."""

import itertools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from stillflow.core.dtypes import DType
from stillflow.core.spec import Array, Spec


class Blank(Spec):
    """A tensor array of some length that nothing has been written to. It takes the shape of its first element."""

    __slots__ = ("length",)

    def __init__(self, dtype: DType, length: int | None) -> None:
        super().__init__(dtype, None)
        self.length = length


class Rows:
    """An array as a list of its rows, with None for a row of zeros. Any array can stand in for it.

    Without a shape it is either blank or `loose`: then its rows may differ in shape, and it grows when written to.
    """

    __array_priority__ = 100
    size = sys.maxsize
    """It is never few enough elements to tell programs apart by."""

    def __init__(self, rows: list[Any], dtype: Any, shape: tuple[int, ...] | None = None, loose: bool = False) -> None:
        self.rows, self.dtype, self.shape, self.loose = rows, dtype, shape, loose

    def detached(self) -> "Rows":
        rows = [row if row is None else row.detached() if type(row) is Rows else np.array(row) for row in self.rows]
        return Rows(rows, self.dtype, self.shape, self.loose)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Any:
        row = self.rows[index]
        return self._zeros() if row is None else row

    def _zeros(self) -> Array:
        written = (row.shape for row in self.rows if row is not None)
        shape = next(written, None) if self.shape is None else self.shape[1:]
        if shape is None:
            raise ValueError("nothing has been written to the TensorArray, and it has no element_shape")
        return np.full(shape, b"" if self.dtype.hasobject else 0, self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        rows = [self[index] for index in range(len(self))]
        if len(shapes := {row.shape for row in rows}) > 1:
            raise ValueError(f"the elements of the TensorArray differ in shape: {sorted(shapes)}")
        return np.stack(rows) if rows else np.zeros(self.shape or (0,), self.dtype)

    def __add__(self, other: Any) -> Any:
        """Sums gradients."""
        if not self.loose:
            return np.asarray(self) + np.asarray(other)
        pairs = itertools.zip_longest(self.rows, rows_of(other))
        return Rows([a if b is None else b if a is None else a + b for a, b in pairs], self.dtype, loose=True)

    __radd__ = __add__


def rows_of(value: Any) -> list[Any]:
    """A new list."""
    return list(value.rows) if isinstance(value, Rows) else [value[index, ...] for index in range(len(value))]


def stacked(rows: Sequence[Any], empty: Spec) -> Any:
    """One array if the rows agree in shape. `empty` describes a row, in case there is none."""
    dtype = empty.dtype.numpy
    if not rows:
        return np.zeros([0, *(size or 0 for size in empty.dims or ())], dtype)
    if empty.size is None and (Rows in set(map(type, rows)) or len({row.shape for row in rows}) > 1):
        return Rows(list(rows), dtype, loose=True)
    return np.stack(rows) if dtype.hasobject else np.array(rows, dtype)
