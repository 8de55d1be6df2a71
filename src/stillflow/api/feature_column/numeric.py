"""Columns of numbers, and of the buckets that those fall in."""

import itertools
import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from stillflow.api import arrays, indexing
from stillflow.api.feature_column.inputs import Categorical, Dense, Inputs, Values, size_of
from stillflow.api.io_parse_example import FixedLenFeature
from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.sparse_tensor import SparseTensor
from stillflow.ops.common import cast


def check_key(key: Any) -> None:
    if not isinstance(key, str):
        raise ValueError(f"a feature's key must be a string, and not {key!r}")


def checked_shape(key: str, shape: Any) -> tuple[int, ...]:
    sizes = tuple(shape) if np.iterable(shape) else (shape,)
    if not all(isinstance(size, numbers.Integral) for size in sizes):
        raise TypeError(f"the shape of the column {key!r} must hold integers, but is {shape!r}")
    if min(sizes, default=1) < 1:
        raise ValueError(f"the shape of the column {key!r} must be positive, but is {shape!r}")
    return tuple(map(int, sizes))


def _nested(value: Any) -> Any:
    return tuple(map(_nested, value)) if isinstance(value, list) else value


@dataclass(frozen=True)
class NumericColumn(Dense):
    key: str
    shape: tuple[int, ...]
    default_value: Any
    dtype: Any
    normalizer_fn: Any

    def __post_init__(self) -> None:
        check_key(self.key)
        if not (self.dtype.is_integer or self.dtype.is_floating):
            raise ValueError(f"the column {self.key!r} must hold integers or floats, not {self.dtype.name}")
        if not (self.normalizer_fn is None or callable(self.normalizer_fn)):
            raise TypeError(f"the normalizer of the column {self.key!r} must be a function")

    @property
    def name(self) -> str:
        return self.key

    @property
    def parents(self) -> list[Any]:
        return [self.key]

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        return {self.key: FixedLenFeature(self.shape, self.dtype, self.default_value)}

    def _numbers(self, x: Any) -> Any:
        if isinstance(x, SparseTensor):
            raise ValueError(f"the numeric column {self.key!r} needs a dense feature, and got a SparseTensor")
        x = x if self.normalizer_fn is None else convert(self.normalizer_fn(x))
        if x.dtype is dtypes.string:
            raise ValueError(f"the numeric column {self.key!r} needs numbers, and its feature holds strings")
        return cast(x, dtypes.float32)

    def transform(self, inputs: Inputs) -> Any:
        return self._numbers(inputs.get(self.key))

    def matrix(self, inputs: Inputs, variable: Any) -> Any:
        return _rows(inputs.get(self), self.width_in(inputs))


def _rows(x: Any, width: int) -> Any:
    return x if x.spec.dims and x.spec.dims[1:] == (width,) else arrays.reshape(x, [size_of(x, slice(1)), width])


def checked_default(key: str, value: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """The default as nested tuples, or as one number."""
    if value is None:
        return None
    array = np.asarray(value)
    if array.dtype.kind not in ("iuf" if dtype.is_floating else "iu"):
        raise TypeError(f"the default {value!r} of the column {key!r} is not {dtype.name}")
    if array.ndim and array.shape != shape:
        raise ValueError(f"the default {value!r} of the column {key!r} does not have the shape {shape}")
    return _nested(np.broadcast_to(array, shape).tolist())


@export("feature_column.numeric_column")
def numeric_column(
    key: str, shape: Any = (1,), default_value: Any = None, dtype: Any = dtypes.float32, normalizer_fn: Any = None
) -> NumericColumn:
    """A feature of numbers, as float32. The dtype and the default serve to parse examples."""
    shape, dtype = checked_shape(key, shape), dtypes.as_dtype(dtype)
    return NumericColumn(key, shape, checked_default(key, default_value, shape, dtype), dtype, normalizer_fn)


@dataclass(frozen=True)
class BucketizedColumn(Dense, Categorical):
    source_column: NumericColumn
    boundaries: tuple[float, ...]

    def __post_init__(self) -> None:
        if not isinstance(self.source_column, NumericColumn) or len(self.source_column.shape) > 1:
            raise ValueError(f"only a numeric column of one axis can be bucketized, not {self.source_column!r}")
        if not self.boundaries or any(a >= b for a, b in itertools.pairwise(self.boundaries)):
            raise ValueError(f"the boundaries of the column {self.name!r} must ascend, but are {self.boundaries}")

    @property
    def name(self) -> str:
        return f"{self.source_column.name}_bucketized"

    @property
    def parents(self) -> list[Any]:
        return [self.source_column]

    @property
    def width(self) -> int:
        return (len(self.boundaries) + 1) * self.source_column.width

    @property
    def num_buckets(self) -> int:  # type: ignore[override]
        return self.width

    def _buckets(self, inputs: Inputs) -> Any:
        x = _rows(inputs.get(self.source_column), self.source_column.width)
        return apply("Bucketize", x, boundaries=tuple(map(float, self.boundaries)))

    def transform(self, inputs: Inputs) -> Values:
        """Each of the source's numbers has buckets of its own."""
        ids, starts = cast(self._buckets(inputs), dtypes.int64), np.arange(0, self.width, len(self.boundaries) + 1)
        return Values(ids + starts if len(starts) > 1 else ids, complete=True)

    def matrix(self, inputs: Inputs, variable: Any) -> Any:
        return _rows(indexing.one_hot(self._buckets(inputs), len(self.boundaries) + 1), self.width)


@export("feature_column.bucketized_column")
def bucketized_column(source_column: NumericColumn, boundaries: Any) -> BucketizedColumn:
    """The range that each number lies in. A boundary belongs to the range above it."""
    if not isinstance(boundaries, list | tuple):
        raise ValueError(f"the boundaries must be in a list, and not {boundaries!r}")
    return BucketizedColumn(source_column, tuple(boundaries))
