"""Batch and local response normalization."""

from typing import Any

from stillflow.api import arrays, math, nn
from stillflow.api.arguments import TensorLike, counting
from stillflow.api.namespace import export
from stillflow.api.spatial import Format
from stillflow.core.apply import convert
from stillflow.core.graph import op_scope


@export("nn.batch_normalization")
def batch_normalization(
    x: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    offset: TensorLike,
    scale: TensorLike,
    variance_epsilon: TensorLike,
    name: str | None = None,
) -> Any:
    """(x - mean) / sqrt(variance + epsilon) * scale + offset. The last two may be None."""
    with op_scope(name, "batchnorm", x, mean, variance, scale, offset):
        factor = math.rsqrt(variance + variance_epsilon)
        factor = factor if scale is None else factor * scale
        return x * factor + (-mean * factor if offset is None else offset - mean * factor)


@export("nn.batch_norm_with_global_normalization")
def batch_norm_with_global_normalization(
    t: TensorLike,
    m: TensorLike,
    v: TensorLike,
    beta: TensorLike,
    gamma: TensorLike,
    variance_epsilon: TensorLike,
    scale_after_normalization: bool,
    name: str | None = None,
) -> Any:
    """The older form of `batch_normalization`."""
    return batch_normalization(t, m, v, beta, gamma if scale_after_normalization else None, variance_epsilon, name)


@export("nn.fused_batch_norm")
def fused_batch_norm(
    x: TensorLike,
    scale: TensorLike,
    offset: TensorLike,
    mean: TensorLike = None,
    variance: TensorLike = None,
    epsilon: float = 0.001,
    data_format: str = "NHWC",
    is_training: bool = True,
    name: str | None = None,
) -> tuple[Any, Any, Any]:
    """Normalized images, with the mean and variance of each channel. A batch's variance is divided by n - 1."""
    first = Format.of(2, data_format).channels_first
    with op_scope(name, "FusedBatchNormV3", x), counting(3 if is_training else 1):
        x = convert(x)
        if is_training:
            mean, variance = nn.moments(x, [0, 2, 3] if first else [0, 1, 2])
        vectors = [arrays.reshape(v, [-1, 1, 1]) if first else v for v in (mean, variance, offset, scale)]
        y = batch_normalization(x, *vectors, max(epsilon, 1.001e-5))
        if is_training:
            n = math.cast(arrays.size(x) // arrays.size(mean), x.dtype)
            variance = variance * (n / math.maximum(n - 1, 1))
        return y, arrays.stop_gradient(mean), arrays.stop_gradient(variance)
