"""Convolutions in one to three dimensions: plain, transposed, depthwise and separable.

`use_cudnn_on_gpu` is a hint about speed that changes no result, here as in TensorFlow.
"""

import operator
from typing import Any

from stillflow.api import arrays
from stillflow.api.arguments import TensorLike, counting, either
from stillflow.api.namespace import export, named
from stillflow.api.nn_with_space_to_batch import with_space_to_batch
from stillflow.api.spatial import SPACE_TO_BATCH_OPS, Format
from stillflow.core.apply import apply, convert, shape_tensor
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor
from stillflow.ops import common

_DEPTHWISE = "DepthwiseConv2dNative"


def _attrs(form: Format, strides: Any, padding: Any, dilations: Any) -> dict[str, Any]:
    attrs = form.attrs(strides=strides, dilations=dilations)
    if not isinstance(padding, list | tuple):
        return {**attrs, "padding": padding}
    if form.spatial != 2 or [len(pair) if hasattr(pair, "__len__") else 1 for pair in padding] != [2] * 4:
        raise ValueError(f"explicit padding is four pairs, for a convolution in two dimensions, not {padding}")
    flat = tuple(operator.index(width) for pair in padding for width in pair)
    return {**attrs, "padding": "EXPLICIT", "explicit_paddings": flat}


def _convolve(
    form: Format, x: Any, w: Any, strides: Any, padding: Any, dilations: Any, name: str | None, op_type: str = ""
) -> Tensor:
    op_type, attrs = op_type or f"Conv{max(form.spatial, 2)}D", _attrs(form, strides, padding, dilations)
    with op_scope(name, "conv1d" if form.spatial == 1 else op_type, x, w) as scope:
        x = convert(x, name="input")
        return form.fitted(form.as_images(lambda *images: apply(op_type, *images, name=scope, **attrs), x, w), x)


def _transpose(form: Format, y: Any, w: Any, shape: Any, strides: Any, padding: Any, dilations: Any, name: Any) -> Any:
    attrs = _attrs(form, strides, padding, dilations)

    def images(y: Tensor, w: Tensor) -> Any:
        sizes = shape
        if form.spatial == 1:
            with counting(5):
                sizes = shape_tensor(shape)
                sizes = common.join(sizes[: form.start], [1], sizes[form.start :])
        op_type = "Conv3DBackpropInputV2" if form.spatial == 3 else "Conv2DBackpropInput"
        return apply(op_type, sizes, w, y, name=scope, **attrs)

    with op_scope(name, f"conv{form.spatial}d_transpose", y, w, shape) as scope:
        return form.as_images(images, y, w)


@export("nn.conv1d")
def conv1d(
    value: TensorLike = None,
    filters: TensorLike = None,
    stride: Any = None,
    padding: str | None = None,
    use_cudnn_on_gpu: bool | None = None,
    data_format: str | None = None,
    name: str | None = None,
    input: TensorLike = None,
    dilations: Any = None,
) -> Tensor:
    """Slides filters of shape [width, inputs, outputs] along a batch of sequences."""
    x = either("input", input, "value", value)
    return _convolve(Format.of(1, data_format), x, filters, stride, padding, dilations, name)


@export("nn.conv2d")
def conv2d(
    input: TensorLike,
    filter: TensorLike = None,
    strides: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: bool = True,
    data_format: str | None = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
    filters: TensorLike = None,
) -> Tensor:
    """Slides filters of shape [height, width, inputs, outputs] over a batch of images, without flipping them."""
    w = either("filters", filters, "filter", filter)
    return _convolve(Format.of(2, data_format), input, w, strides, padding, dilations, name)


@export("nn.conv3d")
def conv3d(
    input: TensorLike,
    filter: TensorLike = None,
    strides: Any = None,
    padding: str | None = None,
    data_format: str | None = "NDHWC",
    dilations: Any = (1, 1, 1, 1, 1),
    name: str | None = None,
    filters: TensorLike = None,
) -> Tensor:
    """`conv2d`, for volumes."""
    w = either("filters", filters, "filter", filter)
    return _convolve(Format.of(3, data_format), input, w, strides, padding, dilations, name)


@export("nn.convolution")
def convolution(
    input: TensorLike,
    filter: TensorLike = None,
    padding: Any = None,
    strides: Any = None,
    dilation_rate: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    filters: TensorLike = None,
    dilations: Any = None,
) -> Tensor:
    """A convolution in as many dimensions as the input has."""
    w = either("filters", filters, "filter", filter)
    dilations = either("dilations", dilations, "dilation_rate", dilation_rate)
    with op_scope(name, "convolution", input, w) as scope:
        x, w = convert(input, name="input"), convert(w, name="filters")
        form = Format.of_tensors(data_format, x, w)
        if form.dilates(dilations, strides):
            x.graph.count_ops(SPACE_TO_BATCH_OPS + 1 + (padding == "SAME"))
        return _convolve(form, x, w, strides, padding, dilations, scope)


@export("nn.atrous_conv2d")
def atrous_conv2d(value: TensorLike, filters: TensorLike, rate: int, padding: str, name: str | None = None) -> Tensor:
    """`conv2d`, with the filter's cells `rate` apart."""
    return convolution(value, filters, padding, dilation_rate=rate, name=name)


def _transposed_form(spatial: int, default_format: str) -> None:
    def function(
        input: TensorLike,
        filters: TensorLike,
        output_shape: TensorLike,
        strides: Any,
        padding: Any = "SAME",
        data_format: str | None = default_format,
        dilations: Any = None,
        name: str | None = None,
    ) -> Any:
        form = Format.of(spatial, data_format)
        return _transpose(form, input, filters, output_shape, strides, padding, dilations, name)

    def older(
        value: TensorLike = None,
        filter: TensorLike = None,
        output_shape: TensorLike = None,
        strides: Any = None,
        padding: Any = "SAME",
        data_format: str | None = default_format,
        name: str | None = None,
        input: TensorLike = None,
        filters: TensorLike = None,
        dilations: Any = None,
    ) -> Any:
        x, w = either("input", input, "value", value), either("filters", filters, "filter", filter)
        return function(x, w, output_shape, strides, padding, data_format, dilations, name)

    doc = f"The transpose of `conv{spatial}d`. The filters' last axes are the outputs and then the inputs."
    path = f"nn.conv{spatial}d_transpose"
    named(function, doc, path if spatial == 1 else f"compat.v2.{path}")
    if spatial > 1:
        named(older, doc, path, *["nn.deconv2d"] * (spatial == 2))


_transposed_form(1, "NWC")
_transposed_form(2, "NHWC")
_transposed_form(3, "NDHWC")


@export("nn.conv_transpose")
def conv_transpose(
    input: TensorLike,
    filters: TensorLike,
    output_shape: TensorLike,
    strides: Any,
    padding: Any = "SAME",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """The transpose of `convolution`, in as many dimensions as the output shape has."""
    with op_scope(name, "conv_transpose", input, filters, output_shape) as scope:
        shape = shape_tensor(output_shape, "input_sizes")
        if shape.spec.size is None:
            raise ValueError("the length of output_shape must be known")
        form = Format.of(shape.spec.size - 2, data_format)
        return _transpose(form, input, filters, shape, strides, padding, dilations, scope)


@export("nn.atrous_conv2d_transpose")
def atrous_conv2d_transpose(
    value: TensorLike, filters: TensorLike, output_shape: TensorLike, rate: int, padding: str, name: str | None = None
) -> Any:
    """The transpose of `atrous_conv2d`."""
    with (
        op_scope(name, "atrous_conv2d_transpose", value, filters, output_shape) as scope,
        counting(9 if rate > 1 else 2),
    ):
        return _transpose(Format(2, False), value, filters, output_shape, 1, padding, rate, scope)


@export("nn.conv2d_backprop_input")
def conv2d_backprop_input(
    input_sizes: TensorLike,
    filter: TensorLike = None,
    out_backprop: TensorLike = None,
    strides: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: bool = True,
    data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
    filters: TensorLike = None,
) -> Any:
    """The gradient of `conv2d` for its input."""
    w = either("filters", filters, "filter", filter)
    attrs = _attrs(Format.of(2, data_format), strides, padding, dilations)
    return apply("Conv2DBackpropInput", input_sizes, w, out_backprop, name=name, **attrs)


@export("nn.conv2d_backprop_filter")
def conv2d_backprop_filter(
    input: TensorLike,
    filter_sizes: TensorLike,
    out_backprop: TensorLike,
    strides: Any,
    padding: Any,
    use_cudnn_on_gpu: bool = True,
    data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
) -> Any:
    """The gradient of `conv2d` for its filter."""
    attrs = _attrs(Format.of(2, data_format), strides, padding, dilations)
    return apply("Conv2DBackpropFilter", input, filter_sizes, out_backprop, name=name, **attrs)


def _filter_gradient(op_type: str, spatial: int, *paths: str) -> None:
    usual_format = Format(spatial, False).name

    def function(
        input: TensorLike,
        filter_sizes: TensorLike,
        out_backprop: TensorLike,
        strides: Any,
        padding: str,
        data_format: str = usual_format,
        dilations: Any = (1,) * (spatial + 2),
        name: str | None = None,
    ) -> Any:
        attrs = _attrs(Format.of(spatial, data_format), strides, padding, dilations)
        return apply(op_type, input, filter_sizes, out_backprop, name=name, **attrs)

    named(function, "The gradient of the convolution for its filter.", *paths)


_filter_gradient("Conv3DBackpropFilterV2", 3, "nn.conv3d_backprop_filter", "nn.conv3d_backprop_filter_v2")
_filter_gradient(
    f"{_DEPTHWISE}BackpropFilter",
    2,
    "nn.depthwise_conv2d_backprop_filter",
    "nn.depthwise_conv2d_native_backprop_filter",
)


@export("nn.depthwise_conv2d_backprop_input", "nn.depthwise_conv2d_native_backprop_input")
def depthwise_conv2d_backprop_input(
    input_sizes: TensorLike,
    filter: TensorLike,
    out_backprop: TensorLike,
    strides: Any,
    padding: str,
    data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
) -> Any:
    """The gradient of `depthwise_conv2d` for its input."""
    attrs = _attrs(Format.of(2, data_format), strides, padding, dilations)
    return apply(f"{_DEPTHWISE}BackpropInput", input_sizes, filter, out_backprop, name=name, **attrs)


@export("nn.depthwise_conv2d_native")
def depthwise_conv2d_native(
    input: TensorLike,
    filter: TensorLike,
    strides: Any,
    padding: str,
    data_format: str | None = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
) -> Tensor:
    """`depthwise_conv2d`, as one op."""
    return _convolve(Format.of(2, data_format), input, filter, strides, padding, dilations, name, _DEPTHWISE)


@export("nn.depthwise_conv2d")
def depthwise_conv2d(
    input: TensorLike,
    filter: TensorLike,
    strides: Any,
    padding: str,
    rate: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Any = None,
) -> Tensor:
    """Convolves each channel with its own filters, of shape [height, width, channels, multiplier]."""
    dilations = either("dilations", dilations, "rate", rate)
    with op_scope(name, "depthwise", input, filter) as scope:
        x, w = convert(input, name="tensor_in"), convert(filter, name="filter_in")
        form = Format.of(2, data_format)
        if form.dilates(dilations, 1) and max(form.each_axis(strides, "strides")) > 1:
            # TensorFlow then strides within each phase of the dilation, which is not a strided dilated convolution.
            def _phases(images: Tensor, _: int, mode: str) -> Tensor:
                return depthwise_conv2d_native(images, w, strides, mode, data_format)

            rates = form.each_axis(dilations, "dilations")[form.start :][:2]
            return convert(with_space_to_batch(x, rates, padding, _phases, arrays.shape(w), None, data_format))
        x.graph.count_ops(2 + SPACE_TO_BATCH_OPS * form.dilates(dilations, 1))
        return depthwise_conv2d_native(x, w, strides, padding, data_format, dilations, scope)


@export("nn.separable_conv2d")
def separable_conv2d(
    input: TensorLike,
    depthwise_filter: TensorLike,
    pointwise_filter: TensorLike,
    strides: Any,
    padding: str,
    rate: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Any = None,
) -> Tensor:
    """`depthwise_conv2d`, and then a 1 x 1 convolution that mixes the channels."""
    with op_scope(name, "separable_conv2d", input, depthwise_filter, pointwise_filter) as scope:
        mixer = convert(pointwise_filter, name="pointwise_filter")
        mixer.shape.assert_is_compatible_with([1, 1, None, None])
        x = depthwise_conv2d(input, depthwise_filter, strides, padding, rate, None, data_format, dilations)
        return conv2d(x, mixer, 1, "VALID", data_format=data_format, name=scope)


# 2.0 puts the name last.


def _version_2(spatial: int) -> None:
    usual_format = Format(spatial, False).name

    def function(
        input: TensorLike,
        filters: TensorLike,
        strides: Any,
        padding: Any,
        data_format: str | None = usual_format,
        dilations: Any = None,
        name: str | None = None,
    ) -> Tensor:
        return _convolve(Format.of(spatial, data_format), input, filters, strides, padding, dilations, name)

    named(function, f"Slides filters over a batch of {spatial}-D arrays.", f"compat.v2.nn.conv{spatial}d")


_version_2(2)
_version_2(3)


@export("compat.v2.nn.conv1d")
def conv1d_v2(
    input: TensorLike,
    filters: TensorLike,
    stride: Any,
    padding: str,
    data_format: str | None = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Slides filters of shape [width, inputs, outputs] along a batch of sequences."""
    return _convolve(Format.of(1, data_format), input, filters, stride, padding, dilations, name)


@export("compat.v2.nn.convolution")
def convolution_v2(
    input: TensorLike,
    filters: TensorLike,
    strides: Any = None,
    padding: Any = "VALID",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """A convolution in as many dimensions as the input has."""
    return convolution(input, filters, padding, strides, dilations, name, data_format)


@export("compat.v2.nn.depthwise_conv2d")
def depthwise_conv2d_v2(
    input: TensorLike,
    filter: TensorLike,
    strides: Any,
    padding: str,
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Convolves each channel with its own filters, of shape [height, width, channels, multiplier]."""
    return depthwise_conv2d(input, filter, strides, padding, dilations, name, data_format)


@export("compat.v2.nn.separable_conv2d")
def separable_conv2d_v2(
    input: TensorLike,
    depthwise_filter: TensorLike,
    pointwise_filter: TensorLike,
    strides: Any,
    padding: str,
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """`depthwise_conv2d`, and then a 1 x 1 convolution that mixes the channels."""
    return separable_conv2d(input, depthwise_filter, pointwise_filter, strides, padding, dilations, name, data_format)
