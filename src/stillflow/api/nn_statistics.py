"""Moments in parts or with weights."""

from typing import Any

from stillflow.api import arrays, indexing, math
from stillflow.api.arguments import TensorLike, either
from stillflow.api.namespace import export
from stillflow.api.reductions import reduce_prod, reduce_sum
from stillflow.core.apply import convert, index_tensor
from stillflow.core.graph import op_scope


@export("nn.sufficient_statistics")
def sufficient_statistics(
    x: TensorLike,
    axes: Any,
    shift: TensorLike = None,
    keep_dims: bool | None = None,
    name: str | None = None,
    keepdims: bool | None = None,
) -> tuple[Any, ...]:
    """The count, the sums of `x - shift` and of its square, and the shift."""
    keepdims, axes = either("keepdims", keepdims, "keep_dims", keep_dims), sorted(set(axes))
    with op_scope(name, "sufficient_statistics", x, shift):
        x = convert(x, name="x")
        count = math.cast(reduce_prod(indexing.gather(arrays.shape(x), index_tensor(axes) % arrays.rank(x))), x.dtype)
        if shift is not None:
            x -= (shift := convert(shift, x.dtype, "shift"))
        return count, reduce_sum(x, axes, keepdims), reduce_sum(math.square(x), axes, keepdims), shift


@export("compat.v2.nn.sufficient_statistics")
def sufficient_statistics_v2(
    x: TensorLike, axes: Any, shift: TensorLike = None, keepdims: bool = False, name: str | None = None
) -> tuple[Any, ...]:
    """The count, the sums of `x - shift` and of its square, and the shift."""
    return sufficient_statistics(x, axes, shift, keepdims, name)


@export("nn.normalize_moments")
def normalize_moments(
    counts: TensorLike, mean_ss: TensorLike, variance_ss: TensorLike, shift: TensorLike, name: str | None = None
) -> tuple[Any, Any]:
    """The mean and the variance, from `sufficient_statistics`."""
    with op_scope(name, "normalize", counts, mean_ss, variance_ss, shift):
        mean = convert(mean_ss) / counts
        return mean if shift is None else mean + shift, convert(variance_ss) / counts - math.square(mean)


@export("nn.weighted_moments")
def weighted_moments(
    x: TensorLike,
    axes: Any,
    frequency_weights: TensorLike,
    name: str | None = None,
    keep_dims: bool | None = None,
    keepdims: bool | None = None,
) -> tuple[Any, Any]:
    """`moments`, with each element counted by its weight."""
    with op_scope(name, "weighted_moments", x, frequency_weights):
        x = convert(x, name="x")
        weights = arrays.broadcast_to(math.cast(frequency_weights, x.dtype), arrays.shape(x))
        shares = weights / reduce_sum(weights, axes, True)
        mean = reduce_sum(shares * x, axes, True)
        variance = reduce_sum(shares * math.squared_difference(x, mean), axes, True)
        if either("keepdims", keepdims, "keep_dims", keep_dims):
            return mean, variance
        return arrays.squeeze(mean, axes), arrays.squeeze(variance, axes)


@export("compat.v2.nn.weighted_moments")
def weighted_moments_v2(
    x: TensorLike, axes: Any, frequency_weights: TensorLike, keepdims: bool = False, name: str | None = None
) -> tuple[Any, Any]:
    """`moments`, with each element counted by its weight."""
    return weighted_moments(x, axes, frequency_weights, name, keepdims)
