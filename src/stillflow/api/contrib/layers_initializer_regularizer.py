"""The initializers and regularizers of `contrib.layers`."""

import numbers
from collections.abc import Callable
from typing import Any

from stillflow.api import constants, math, nn
from stillflow.api.arguments import TensorLike
from stillflow.api.framework import GraphKeys, add_to_collection, get_collection
from stillflow.api.initializers import VarianceScaling
from stillflow.api.namespace import export
from stillflow.api.reductions import reduce_sum
from stillflow.core import dtypes
from stillflow.core.apply import convert
from stillflow.core.dtypes import DType
from stillflow.core.graph import op_scope

Regularizer = Callable[..., Any]
_TRUNCATION_ALLOWANCE = 1.3


class _VarianceScaling(VarianceScaling):
    """It allows for truncation only roughly, and scales each part of a variable by the part's own shape."""

    def _part(self, shape: Any, dtype: DType, place: Any) -> Any:
        return self._make(shape, dtype)

    def _normal(self, shape: Any, mean: Any, stddev: Any, dtype: DType, truncated: bool = False) -> Any:
        return super()._normal(shape, mean, stddev, dtype, truncated=True)


@export("contrib.layers.variance_scaling_initializer")
def variance_scaling_initializer(
    factor: float = 2.0, mode: str = "FAN_IN", uniform: bool = False, seed: Any = None, dtype: Any = dtypes.float32
) -> VarianceScaling:
    """Values of variance `factor / n`, where n counts a unit's inputs, its outputs, or their mean."""
    if not dtypes.base(dtype).is_floating or mode not in ("FAN_IN", "FAN_OUT", "FAN_AVG"):
        raise TypeError(f"expected a float type and the mode FAN_IN, FAN_OUT or FAN_AVG, not {dtype} and {mode!r}")
    if uniform:
        return _VarianceScaling(factor, mode.lower(), "uniform", seed, dtype)
    return _VarianceScaling(factor * _TRUNCATION_ALLOWANCE, mode.lower(), "untruncated_normal", seed, dtype)


@export("contrib.layers.xavier_initializer", "contrib.layers.xavier_initializer_conv2d")
def xavier_initializer(uniform: bool = True, seed: Any = None, dtype: Any = dtypes.float32) -> VarianceScaling:
    """Values of variance 2 / (inputs + outputs)."""
    return variance_scaling_initializer(1.0, "FAN_AVG", uniform, seed, dtype)


def _scaled(kind: str, size: Callable[[Any], Any], scale: TensorLike, scope: str | None) -> Regularizer:
    if isinstance(scale, numbers.Integral) or (isinstance(scale, numbers.Real) and scale < 0):
        raise ValueError(f"a regularizer's scale must be a float that is not negative, but is {scale!r}")
    if isinstance(scale, numbers.Real) and not scale:
        return lambda _: None

    def regularizer(weights: Any, name: str | None = None) -> Any:
        with op_scope(scope, f"{kind}_regularizer", weights) as name:
            return math.multiply(convert(scale, weights.dtype.base_dtype, name="scale"), size(weights), name)

    return regularizer


@export("contrib.layers.l1_regularizer")
def l1_regularizer(scale: TensorLike, scope: str | None = None) -> Regularizer:
    """A function that gives `scale` times the sum of magnitudes, or None if that is 0."""
    return _scaled("l1", lambda weights: reduce_sum(abs(weights)), scale, scope)


@export("contrib.layers.l2_regularizer")
def l2_regularizer(scale: TensorLike, scope: str | None = None) -> Regularizer:
    """A function that gives `scale` times half the sum of squares, or None if that is 0."""
    return _scaled("l2", nn.l2_loss, scale, scope)


@export("contrib.layers.l1_l2_regularizer")
def l1_l2_regularizer(scale_l1: TensorLike = 1.0, scale_l2: TensorLike = 1.0, scope: str | None = None) -> Any:
    """The sum of `l1_regularizer` and `l2_regularizer`."""
    scope = scope or "l1_l2_regularizer"
    if isinstance(scale_l1, float) and not scale_l1:
        return l2_regularizer(scale_l2, scope)
    if isinstance(scale_l2, float) and not scale_l2:
        return l1_regularizer(scale_l1, scope)
    return sum_regularizer([l1_regularizer(scale_l1), l2_regularizer(scale_l2)], scope)


@export("contrib.layers.sum_regularizer")
def sum_regularizer(regularizer_list: Any, scope: str | None = None) -> Any:
    """The sum of those regularizers that are not None."""
    present = [regularizer for regularizer in regularizer_list if regularizer is not None]

    def total(weights: Any) -> Any:
        with op_scope(scope, "sum_regularizer", weights) as name:
            losses = [loss for regularizer in present if (loss := regularizer(weights)) is not None]
            return math.add_n(losses, name) if losses else None

    return total if present else None


@export("contrib.layers.apply_regularization")
def apply_regularization(regularizer: Regularizer, weights_list: Any = None) -> Any:
    """The total loss of these weights, or of the collection "weights". It joins the regularization losses."""
    if not (weights_list := weights_list or get_collection(GraphKeys.WEIGHTS)):
        raise ValueError("there are no weights to regularize; list them, for example with tf.trainable_variables()")
    with op_scope("get_regularization_penalty", None, *weights_list) as name:
        losses = [constants.constant(0.0) if loss is None else loss for loss in list(map(regularizer, weights_list))]
        if any(loss.shape.ndims != 0 for loss in losses):
            raise ValueError("a regularizer must give a scalar")
        add_to_collection(GraphKeys.REGULARIZATION_LOSSES, total := math.add_n(losses, name))
    return total
