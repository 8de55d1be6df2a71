"""The part of `keras.backend` for convolution, pooling, padding, resizing and normalization."""

from typing import Any

from stillflow.api.keras import backend
from stillflow.api.keras.backend_math import declare, public, repeat_elements, tf
from stillflow.api.keras.layer import sizes_of
from stillflow.api.keras.normalization import LEAST_FUSED_EPSILON
from stillflow.api.keras.options import checked_format, choice, numbers
from stillflow.api.namespace import module
from stillflow.api.spatial import Format
from stillflow.core.apply import convert


def _first(data_format: str | None) -> bool:
    return checked_format(data_format) == "channels_first"


def _options(rank: int, padding: str, data_format: str | None) -> dict[str, str]:
    return {
        "padding": choice(padding, "padding", "valid", "same").upper(),
        "data_format": Format(rank, _first(data_format)).name,
    }


def _whole(spatial_part: Any, other: Any, data_format: str | None) -> list[Any]:
    """With `other` for the batch and the channels."""
    return [other, other, *spatial_part] if _first(data_format) else [other, *spatial_part, other]


def _convolution(rank: int) -> None:
    ones: Any = 1 if rank == 1 else (1,) * rank

    def convolve(
        x: Any,
        kernel: Any,
        strides: Any = ones,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = ones,
    ) -> Any:
        strides, rates = numbers(strides, rank, "strides"), numbers(dilation_rate, rank, "dilation_rate")
        if padding == "causal" and rank == 1:
            x, padding = _padded(x, [(rates[0] * (int(kernel.shape[0]) - 1), 0)], data_format), "valid"
        return tf.nn.convolution(
            x, kernel, strides=strides, dilation_rate=rates, **_options(rank, padding, data_format)
        )

    declare(f"conv{rank}d", f"A convolution over {rank} spatial axes.", convolve)


def _pooling(rank: int) -> None:
    def pool(
        x: Any,
        pool_size: Any,
        strides: Any = (1,) * rank,
        padding: str = "valid",
        data_format: str | None = None,
        pool_mode: str = "max",
    ) -> Any:
        function = getattr(tf.nn, f"{choice(pool_mode, 'pool_mode', 'max', 'avg')}_pool{rank}d")
        window, steps = (_whole(sizes, 1, data_format) for sizes in (pool_size, strides))
        return function(x, window, steps, **_options(rank, padding, data_format))

    declare(f"pool{rank}d", f"The largest or the mean value of each window over {rank} spatial axes.", pool)


for _rank in 1, 2, 3:
    _convolution(_rank)
_pooling(2)
_pooling(3)


@public
def conv2d_transpose(
    x: Any,
    kernel: Any,
    output_shape: Any,
    strides: Any = (1, 1),
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = (1, 1),
) -> Any:
    """The gradient of `conv2d` for its input."""
    if isinstance(output_shape, list | tuple) and output_shape[0] is None:
        output_shape = [sizes_of(x)[0], *output_shape[1:]]
    steps, rates = (_whole(sizes, 1, data_format) for sizes in (strides, dilation_rate))
    return tf.nn.conv2d_transpose(x, kernel, output_shape, steps, dilations=rates, **_options(2, padding, data_format))


@public
def depthwise_conv2d(
    x: Any,
    depthwise_kernel: Any,
    strides: Any = (1, 1),
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = (1, 1),
) -> Any:
    """A convolution of each channel alone."""
    steps = _whole(strides, 1, data_format)
    return tf.nn.depthwise_conv2d(x, depthwise_kernel, steps, rate=dilation_rate, **_options(2, padding, data_format))


@public
def separable_conv2d(
    x: Any,
    depthwise_kernel: Any,
    pointwise_kernel: Any,
    strides: Any = (1, 1),
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = (1, 1),
) -> Any:
    """`depthwise_conv2d`, and then a mix of the channels."""
    x = depthwise_conv2d(x, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return tf.nn.convolution(x, pointwise_kernel, **_options(2, "valid", data_format))


@public
def bias_add(x: Any, bias: Any, data_format: str | None = None) -> Any:
    """Adds a value for each channel, or one for each position and channel, with the channels last."""
    x, bias = convert(x), convert(bias)
    rank, own = len(x.shape), len(bias.shape)
    if own not in (1, rank - 1):
        raise ValueError(f"the bias must have 1 or {rank - 1} axes, not {own}")
    if _first(data_format):
        sizes = sizes_of(bias)
        bias = tf.reshape(bias, [sizes[-1], *sizes[:-1], *[1] * (rank - 1 - own)])
    return x + bias


def _padded(x: Any, padding: Any, data_format: str | None) -> Any:
    return tf.pad(x, _whole(padding, (0, 0), data_format))


declare(
    "temporal_padding",
    "Adds zeros at both ends of axis 1.",
    lambda x, padding=(1, 1): _padded(x, [padding], "channels_last"),
)
declare(
    "spatial_2d_padding",
    "Adds zeros around images.",
    lambda x, padding=((1, 1),) * 2, data_format=None: _padded(x, padding, data_format),
)
declare(
    "spatial_3d_padding",
    "Adds zeros around volumes.",
    lambda x, padding=((1, 1),) * 3, data_format=None: _padded(x, padding, data_format),
)


@public
def resize_images(
    x: Any, height_factor: int, width_factor: int, data_format: str, interpolation: str = "nearest"
) -> Any:
    """Makes images some times larger."""
    layer = module("keras.layers").UpSampling2D(
        (height_factor, width_factor), data_format, interpolation, name="resize"
    )
    return layer.call(convert(x))


@public
def resize_volumes(x: Any, depth_factor: int, height_factor: int, width_factor: int, data_format: str) -> Any:
    """Makes volumes some times larger."""
    for axis, factor in enumerate((depth_factor, height_factor, width_factor), 1 + _first(data_format)):
        x = repeat_elements(x, factor, axis)
    return x


@public
def batch_normalization(
    x: Any, mean: Any, var: Any, beta: Any, gamma: Any, axis: int = -1, epsilon: float = 0.001
) -> Any:
    """(x - mean) / sqrt(var + epsilon) * gamma + beta. For images, vectors lie along `axis`."""
    if len(x.shape) == 4 and axis in (1, -3):
        mean, var, beta, gamma = (v if v is None else tf.reshape(v, [-1, 1, 1]) for v in (mean, var, beta, gamma))
    elif len(x.shape) == 4 and axis in (3, -1):
        epsilon = max(epsilon, LEAST_FUSED_EPSILON)
    return tf.nn.batch_normalization(x, mean, var, beta, gamma, epsilon)


@public
def normalize_batch_in_training(x: Any, gamma: Any, beta: Any, reduction_axes: Any, epsilon: float = 0.001) -> Any:
    """The batch normalized by its own mean and variance, and those two. That of images is divided by n - 1."""
    if len(x.shape) == 4 and list(reduction_axes) == [0, 1, 2]:
        ones = tf.ones(sizes_of(x)[3:], x.dtype)
        return tf.nn.fused_batch_norm(
            x, ones if gamma is None else gamma, 0 * ones if beta is None else beta, epsilon=epsilon
        )
    mean, variance = tf.nn.moments(x, list(reduction_axes), keep_dims=True)
    beta, gamma = (v if v is None else tf.reshape(v, sizes_of(mean)) for v in (beta, gamma))
    normalized = tf.nn.batch_normalization(x, mean, variance, beta, gamma, epsilon)
    return normalized, tf.squeeze(mean, list(reduction_axes)), tf.squeeze(variance, list(reduction_axes))


# Keras 1 named the two orders after Theano and TensorFlow.
_ORDERINGS = {"tf": "channels_last", "th": "channels_first"}
declare("image_dim_ordering", '"tf" or "th".', lambda: "th" if _first(backend.image_data_format()) else "tf")
declare(
    "set_image_dim_ordering",
    'Sets the data format by "tf" or "th".',
    lambda dim_ordering: tf.keras.backend.set_image_data_format(
        _ORDERINGS[choice(dim_ordering, "dim_ordering", *_ORDERINGS)]
    ),
)
