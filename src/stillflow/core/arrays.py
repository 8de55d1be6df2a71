"""Python and NumPy values as arrays, by TensorFlow's rules for constants."""

import reprlib
from typing import Any

import numpy as np

from stillflow.core import dtypes
from stillflow.core.dtypes import DType
from stillflow.core.shapes import Dimension, TensorShape
from stillflow.core.spec import Array

# NumPy kinds of Python values that each kind of dtype accepts.
_ACCEPTS = {"b": "b", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc", "O": "O"}


def _as_bytes(item: Any) -> bytes:
    if not isinstance(item, str | bytes):
        raise TypeError(f"expected a string, but got {reprlib.repr(item)}")
    return item.encode() if isinstance(item, str) else bytes(item)


def string_array(value: Any) -> Array:
    """An object array of bytes."""
    items = np.asarray(value, object)
    return np.array([_as_bytes(item) for item in items.flat], object).reshape(items.shape)


def constant_array(value: Any, dtype: DType | None = None) -> Array:
    """A new array for `value`. NumPy values are cast to `dtype`; Python values must suit it."""
    if value is None:
        raise ValueError("None cannot be converted to a tensor")
    if isinstance(value, TensorShape | Dimension):
        if None in (sizes := value.as_list() if isinstance(value, TensorShape) else [value.value]):
            raise ValueError(f"{value!r} is not fully known, so it cannot be converted to a tensor; use tf.shape(x)")
        value = sizes if isinstance(value, TensorShape) else sizes[0]
        if not sizes:
            dtype = dtype or dtypes.int32
    from_numpy = hasattr(value, "__array__")
    array = _parse(value)
    if dtype is None:
        return np.array(array, (dtypes.as_dtype(array.dtype) if from_numpy else _python_dtype(array)).numpy, order="C")
    castable = from_numpy and (array.dtype.kind == "O") == (dtype is dtypes.string)
    if array.size and not castable and array.dtype.kind not in _ACCEPTS[dtype.numpy.kind]:
        raise TypeError(f"expected {dtype.name}, but got {reprlib.repr(value)}")
    with np.errstate(all="ignore"):
        return np.array(array, dtype.numpy, order="C")


def _parse(value: Any) -> Array:
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"cannot convert {reprlib.repr(value)} to a tensor: its rows differ in length") from None
    if array.dtype.kind not in "OSUT":
        return array
    if array.size == 0 or isinstance(array.flat[0], str | bytes):
        return string_array(value)
    numbers = np.array([item.value if isinstance(item, Dimension) else item for item in array.flat])
    if numbers.dtype.kind not in "biufc" or numbers.size != array.size:
        hint = "; write -1 or tf.shape(x)[i] for an unknown size" if None in numbers else ""
        raise TypeError(f"cannot convert {reprlib.repr(value)} to a tensor{hint}")
    return numbers.reshape(array.shape)


def _python_dtype(array: Array) -> DType:
    if array.dtype == np.float64:
        return dtypes.float32
    if array.dtype == np.int64 and np.array_equal(array, array.astype(np.int32)):
        return dtypes.int32
    return dtypes.as_dtype(array.dtype)
