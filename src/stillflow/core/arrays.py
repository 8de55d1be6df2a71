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


def from_pandas(value: Any) -> Any:
    """A column or table of pandas as an array of numbers, booleans or text. Any other value stays as it is.

    A missing float is NaN. Any other missing value is an error that names its column and row.
    """
    if not type(value).__module__.startswith("pandas") or not hasattr(value, "to_numpy"):
        return value
    if value.ndim == 2:
        columns = [from_pandas(column) for _, column in value.items()]
        if len({column.dtype.hasobject for column in columns}) > 1:
            raise TypeError(f"the columns {list(value.columns)} mix text and numbers; pass dict(frame) instead")
        return np.column_stack(columns) if columns else value.to_numpy()
    stored = getattr(value.dtype, "categories", value).dtype
    kind = getattr(stored, "numpy_dtype", stored)
    numbers = kind if isinstance(kind, np.dtype) and kind.kind in "biufc" else None
    if numbers is not None and numbers.kind in "fc":
        return value.to_numpy(numbers) if numbers is value.dtype else value.to_numpy(numbers, na_value=np.nan)
    if (missing := np.asarray(value.isna())).any():
        column = "" if (name := getattr(value, "name", None)) is None else f" {name!r}"
        raise TypeError(f"the column{column} has no value in row {missing.argmax()}; use fillna or dropna")
    return value.to_numpy(object if numbers is None else numbers)


def string_array(value: Any) -> Array:
    """An object array of bytes."""
    items = np.asarray(from_pandas(value), object)
    if set(map(type, items.flat)) <= {bytes}:
        return items.copy()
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
    value = from_pandas(value)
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
    except UnicodeDecodeError:
        return string_array(value)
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
