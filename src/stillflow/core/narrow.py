"""The arrays that programs get back."""

from typing import Any

import numpy as np

from stillflow.core.rows import Rows
from stillflow.core.spec import Array


class NarrowArray(np.ndarray[Any, Any]):
    """A fetched array whose last axis has size 1. With one element it converts to a number, as before NumPy 2.4."""

    def _number(self) -> Any:
        return self.item() if self.size == 1 else np.asarray(self)

    def __float__(self) -> float:
        return float(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def __complex__(self) -> complex:
        return complex(self._number())

    def __array_wrap__(self, array: Array, context: Any = None, return_scalar: bool = False) -> Any:
        return as_fetched(np.asarray(array))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def as_fetched(array: Array) -> Any:
    if type(array) is Rows:  # The flow of a tensor array, which TensorFlow gives as a zero.
        return np.float32(0)
    if not array.ndim:
        return array[()]
    return array.view(NarrowArray) if array.shape[-1] == 1 else array
