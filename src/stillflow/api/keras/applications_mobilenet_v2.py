"""MobileNet V2 (Sandler et al., 2018)."""

import functools
from typing import Any

from stillflow.api.keras import applications
from stillflow.api.namespace import export, module

layers = module("keras.layers")
_URL = "https://github.com/JonathanCMitchell/mobilenet_v2_keras/releases/download/v1.1/"
_STAGES = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
"""The channels, the number of blocks, and the stride of the first."""
_TRAINED_WIDTHS, _TRAINED_SIDES = (0.35, 0.5, 0.75, 1.0, 1.3, 1.4), (96, 128, 160, 192, 224)


def _channels(wanted: float) -> int:
    """The nearest multiple of 8 that loses at most a tenth."""
    nearest = max(8, int(wanted + 4) // 8 * 8)
    return nearest + 8 * (nearest < 0.9 * wanted)


def _sides(shape: Any) -> list[Any]:
    return list(shape[-2:] if applications.channel_axis() == 1 else shape[-3:-1])


def _padded(x: Any, name: str) -> Any:
    return layers.ZeroPadding2D([(1 if side and side % 2 else 0, 1) for side in _sides(x.shape.as_list())], name=name)(
        x
    )


def _finished(x: Any, norm: str, relu: str | None = None) -> Any:
    x = layers.BatchNormalization(applications.channel_axis(), 0.999, name=norm)(x)
    return x if relu is None else layers.ReLU(6.0, name=relu)(x)


def _block(x: Any, number: int, channels: int, stride: int) -> Any:
    name, given, y = f"block_{number}_" if number else "expanded_conv_", int(x.shape[applications.channel_axis()]), x
    if number:
        y = _finished(
            layers.Conv2D(6 * given, 1, use_bias=False, name=name + "expand")(y),
            name + "expand_BN",
            name + "expand_relu",
        )
    y, padding = (_padded(y, name + "pad"), "valid") if stride == 2 else (y, "same")
    y = layers.DepthwiseConv2D(3, strides=stride, padding=padding, use_bias=False, name=name + "depthwise")(y)
    y = _finished(y, name + "depthwise_BN", name + "depthwise_relu")
    y = _finished(layers.Conv2D(channels, 1, use_bias=False, name=name + "project")(y), name + "project_BN")
    return layers.add([x, y], name=name + "add") if (given, stride) == (channels, 1) else y


def _body(alpha: float, x: Any) -> Any:
    x = layers.Conv2D(_channels(32 * alpha), 3, strides=2, use_bias=False, name="Conv1")(_padded(x, "Conv1_pad"))
    x = _finished(x, "bn_Conv1", "Conv1_relu")
    blocks = [(width, 1 if place else stride) for width, count, stride in _STAGES for place in range(count)]
    for number, (width, stride) in enumerate(blocks):
        x = _block(x, number, _channels(int(width * alpha)), stride)
    x = layers.Conv2D(_channels(1280 * max(alpha, 1)), 1, use_bias=False, name="Conv_1")(x)
    return _finished(x, "Conv_1_bn", "out_relu")


@export("keras.applications.MobileNetV2", "keras.applications.mobilenet_v2.MobileNetV2")
def mobilenet_v2(
    input_shape: Any = None,
    alpha: float = 1.0,
    include_top: bool = True,
    weights: Any = "imagenet",
    input_tensor: Any = None,
    pooling: str | None = None,
    classes: int = 1000,
) -> Any:
    """`alpha` scales the widths. The ImageNet weights are downloaded to `~/.keras/models` once."""
    if weights == "imagenet" and alpha not in _TRAINED_WIDTHS:
        raise ValueError(f"there are ImageNet weights for an alpha in {_TRAINED_WIDTHS}, and not for {alpha}")
    rows, columns = _sides(input_shape or (input_tensor.shape.as_list() if input_tensor is not None else [None] * 3))
    side = rows if rows == columns and rows in _TRAINED_SIDES else 224
    start = f"{_URL}mobilenet_v2_weights_tf_dim_ordering_tf_kernels_{float(alpha)}_{side}"
    network = applications.Architecture(
        f"mobilenetv2_{alpha:.2f}_{side if weights == 'imagenet' else rows}",
        side,
        functools.partial(_body, alpha),
        applications.pooled_top(None, "Logits"),
        lambda top: (start + (".h5" if top else "_no_top.h5"), None),
    )
    return applications.build(network, include_top, weights, input_tensor, input_shape, pooling, classes)
