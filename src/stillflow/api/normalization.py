"""Batch and local response normalization."""

from typing import Any

from stillflow.api import arrays, blocks, constants, linalg, math, reductions
from stillflow.api.arguments import TensorLike, counting, either
from stillflow.api.namespace import export
from stillflow.api.spatial import Format
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope

_LEAST_FUSED_EPSILON = 1.001e-5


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
        dtype = (x := convert(x)).dtype  # Halves are normalized with statistics in float32.
        scaled = x * math.cast(factor, dtype)
        return scaled + math.cast(-mean * factor if offset is None else offset - mean * factor, dtype)


@export("nn.batch_norm_with_global_normalization")
def batch_norm_with_global_normalization(
    t: TensorLike = None,
    m: TensorLike = None,
    v: TensorLike = None,
    beta: TensorLike = None,
    gamma: TensorLike = None,
    variance_epsilon: TensorLike = None,
    scale_after_normalization: bool | None = None,
    name: str | None = None,
    input: TensorLike = None,
    mean: TensorLike = None,
    variance: TensorLike = None,
) -> Any:
    """The older form of `batch_normalization`."""
    t, m, v = either("input", input, "t", t), either("mean", mean, "m", m), either("variance", variance, "v", v)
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
    if (mean is None, variance is None) != (is_training, is_training):
        raise ValueError("give the mean and the variance exactly when is_training is false")
    with op_scope(name, "FusedBatchNormV3", x) as scope, counting(3 if is_training else 1):
        x = arrays.ensure_shape(x, [None] * 4)
        wide = math.cast(x, dtypes.float32) if x.spec.dtype is dtypes.float16 else x
        if is_training:
            # `moments` holds the mean fixed in the variance, which would change second derivatives.
            axes = [0, 2, 3] if first else [0, 1, 2]
            mean = reductions.reduce_mean(wide, axes, True)
            mean, variance = (
                arrays.squeeze(mean, axes),
                reductions.reduce_mean(math.squared_difference(wide, mean), axes),
            )
        else:
            mean, variance = (arrays.stop_gradient(convert(v, wide.dtype)) for v in (mean, variance))
        channels = [x.spec.dims[1 if first else 3]]
        vectors = [arrays.ensure_shape(convert(v, wide.dtype), channels) for v in (mean, variance, offset, scale)]
        vectors = [arrays.reshape(vector, [-1, 1, 1]) for vector in vectors] if first else vectors
        y = batch_normalization(wide, *vectors, max(epsilon, _LEAST_FUSED_EPSILON))  # type: ignore[call-arg]
        if is_training:
            count = math.cast(arrays.size(x) // arrays.size(mean), wide.dtype)
            variance *= count / math.maximum(count - 1, 1)
        return arrays.identity(math.cast(y, x.dtype), scope), arrays.stop_gradient(mean), arrays.stop_gradient(variance)


@export("nn.lrn", "nn.local_response_normalization")
def lrn(
    input: TensorLike,
    depth_radius: int = 5,
    bias: float = 1,
    alpha: float = 1,
    beta: float = 0.5,
    name: str | None = None,
) -> Any:
    """x / (bias + alpha * s) ** beta, where s sums the squares of the channels within the radius."""
    with op_scope(name, "LRN", input) as scope, counting(1):
        x = convert(input, name="input")
        x.set_shape([None] * 4)
        ones = constants.ones([blocks.sizes_of(x, 4)[3]] * 2, x.dtype)
        sums = linalg.matmul(math.square(x), apply("MatrixBandPart", ones, depth_radius, depth_radius))
        # Both executors take several times as long over a power.
        return math.multiply(x, math.exp(math.log(sums * alpha + bias) * -beta), scope)
