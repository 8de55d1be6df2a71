"""Counting how many values fall in each bin."""

from typing import Any

from stillflow.api import arrays, assertions, constants, indexing, math, reductions
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.ops.common import join


def _bins(values: TensorLike, value_range: TensorLike, nbins: TensorLike, in_double: bool) -> Any:
    """TensorFlow has two formulas, whose rounding sends a value such as 0.7 to either side of a border."""
    x = convert(values, name="values")
    dtype = dtypes.float64 if (in_double := in_double or x.dtype.is_integer) else x.dtype
    bounds = math.cast(convert(value_range, x.dtype), dtype)
    (low, high), count = arrays.unstack(bounds, 2), math.cast(nbins, dtype)
    width = assertions.required(high - low, (low < high) & (count > 0), "the range must rise, and have bins", bounds)
    offsets = math.cast(x, dtype) - low
    places = offsets / (width / count) if in_double else count * (offsets / width)
    return math.cast(math.minimum(math.maximum(places, 0), count - 1), dtypes.int32)


@export("histogram_fixed_width_bins")
def histogram_fixed_width_bins(
    values: TensorLike, value_range: TensorLike, nbins: TensorLike = 100, dtype: Any = dtypes.int32, name: Any = None
) -> Any:
    """The bin of each value, among equal bins over the range. What lies outside goes to the nearer end."""
    with op_scope(name, "histogram_fixed_width_bins", values, value_range, nbins):
        return math.cast(_bins(values, value_range, nbins, in_double=False), dtype)


@export("histogram_fixed_width")
def histogram_fixed_width(
    values: TensorLike, value_range: TensorLike, nbins: TensorLike = 100, dtype: Any = dtypes.int32, name: Any = None
) -> Any:
    """How many values fall in each of some equal bins over the range. What lies outside counts for the nearer end."""
    with op_scope(name, "histogram_fixed_width", values, value_range, nbins) as scope:
        bins = _bins(values, value_range, nbins, bool(releases.HISTOGRAMS_BIN_IN_DOUBLE))
        return apply("UnsortedSegmentSum", constants.ones_like(bins, dtype), bins, nbins, name=scope)


@export("bincount", "math.bincount")
def bincount(
    arr: TensorLike,
    weights: TensorLike = None,
    minlength: TensorLike = None,
    maxlength: TensorLike = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Any:
    """How often each number from 0 up occurs, or the sum of its weights."""
    with op_scope(name, "bincount", arr, weights):
        numbers = arrays.reshape(convert(arr, dtypes.int32, "arr"), [-1])
        length = reductions.reduce_max(join([-1], numbers)) + 1
        if minlength is not None:
            length = math.maximum(length, minlength)
        if maxlength is not None:
            length = math.minimum(length, maxlength)
        if weights is not None:
            return apply("UnsortedSegmentSum", arrays.reshape(weights, [-1]), numbers, length)
        # Numbers beyond the length land in a spare bin.
        bins = math.minimum(numbers, length)[:, None]
        return indexing.scatter_nd(bins, constants.ones_like(numbers, dtype), [length + 1])[:-1]
