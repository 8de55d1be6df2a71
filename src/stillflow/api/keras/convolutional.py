"""Convolution layers: plain, transposed, depthwise and separable."""

from typing import Any

from stillflow.api import arrays, convolutions, nn
from stillflow.api.arguments import counting
from stillflow.api.keras.input_spec import InputSpec
from stillflow.api.keras.layer import sizes_of
from stillflow.api.keras.options import choice
from stillflow.api.keras.spatial import Spatial
from stillflow.api.keras.variants import with_rank
from stillflow.api.namespace import export
from stillflow.core.apply import convert
from stillflow.core.graph import get_default_graph


class _Convolution(Spatial):
    """Subclasses make their kernels in `_add_kernels`, which returns the number of outputs, and define `_convolve`."""

    def _keep(self, arguments: dict[str, Any]) -> None:
        super()._keep(arguments)
        self.padding = choice(arguments["padding"], "padding", "valid", "same", *["causal"] * (self.rank == 1))
        self._padding = "SAME" if self.padding == "same" else "VALID"

    def build(self, input_shape: Any) -> None:
        axis = 1 if self._format.channels_first else -1
        channels = self._known_size(input_shape, axis)
        self.input_spec = InputSpec(ndim=self.rank + 2, axes={axis: channels})
        outputs = self._add_kernels(channels)
        self.bias = self._weight("bias", [outputs]) if self.use_bias else None
        self.built = True

    def call(self, inputs: Any) -> Any:
        if self.padding == "causal":
            reach = self.dilation_rate[0] * (self.kernel_size[0] - 1)
            inputs = arrays.pad(inputs, self._arrange([0, 0], [[reach, 0]], [0, 0]))
        outputs = self._convolve(inputs)
        if self.use_bias:
            outputs = nn.bias_add(outputs, self.bias, self._format.name)
        return outputs if self.activation is None else self.activation(outputs)


def _without_kernel_options(kwargs: dict[str, Any]) -> dict[str, Any]:
    """TensorFlow takes and saves these for layers with depthwise kernels, and applies them to no weight."""
    unused = "kernel_initializer", "kernel_regularizer", "kernel_constraint"
    return {name: value for name, value in kwargs.items() if name not in unused}


class Conv(_Convolution):
    """Slides trained filters over the input, adds a bias and applies an activation."""

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._keep(locals())

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        get_default_graph().count_ops(1)  # TensorFlow makes a constant of the dilations.

    def _add_kernels(self, channels: int) -> Any:
        self.kernel = self._weight("kernel", [*self.kernel_size, channels, self.filters])
        return self.filters

    def _convolve(self, x: Any) -> Any:
        name = "conv1d" if self.rank == 1 else f"Conv{self.rank}D"
        form = self._format.name
        return convolutions.convolution(x, self.kernel, self._padding, self.strides, self.dilation_rate, name, form)


class ConvTranspose(_Convolution):
    """The transpose of a convolution, which makes its input larger by the strides."""

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        output_padding: Any = None,
        data_format: str | None = None,
        dilation_rate: Any = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._keep(locals())
        if self.output_padding and any(map(int.__ge__, self.output_padding, self.strides)):
            raise ValueError(f"output_padding {self.output_padding} must be less than the strides {self.strides}")

    def _add_kernels(self, channels: int) -> Any:
        self.kernel = self._weight("kernel", [*self.kernel_size, self.filters, channels])
        return self.filters

    def _length(self, size: Any, axis: int) -> Any:
        stride, width = self.strides[axis], (self.kernel_size[axis] - 1) * self.dilation_rate[axis] + 1
        if self.output_padding is None:
            return size * stride + (max(width - stride, 0) if self.padding == "valid" else 0)
        return (size - 1) * stride + (width if self.padding == "valid" else width % 2) + self.output_padding[axis]

    def _convolve(self, x: Any) -> Any:
        kernel = convert(self.kernel)
        with counting(12 + self.rank * (8 if self.padding == "valid" else 6) - 4 * (self.rank == 3)):
            sizes = sizes_of(x)
            lengths = [self._length(sizes[axis], index) for index, axis in enumerate(self._axes)]
            shape, name = self._arrange(sizes[0], lengths, int(self.filters)), f"conv{self.rank}d_transpose"
            return convolutions.conv_transpose(
                x, kernel, shape, self.strides, self._padding, self._format.name, self.dilation_rate, name
            )


class SeparableConv(_Convolution):
    """Convolves each channel by itself, and then mixes the channels."""

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = 1,
        depth_multiplier: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot_uniform",
        pointwise_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        depthwise_regularizer: Any = None,
        pointwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        depthwise_constraint: Any = None,
        pointwise_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**_without_kernel_options(kwargs))
        self._keep(locals())

    def _add_kernels(self, channels: int) -> Any:
        depthwise = [*self.kernel_size, channels, self.depth_multiplier]
        pointwise = [*[1] * self.rank, channels * self.depth_multiplier, self.filters]
        self.depthwise_kernel = self._weight("depthwise_kernel", depthwise, "depthwise")
        self.pointwise_kernel = self._weight("pointwise_kernel", pointwise, "pointwise")
        return self.filters

    def _convolve(self, x: Any) -> Any:
        attrs = self._format.attrs(strides=self.strides, dilations=self.dilation_rate)

        def images(x: Any, *kernels: Any) -> Any:
            return convolutions.separable_conv2d(x, kernels[0], kernels[1], padding=self._padding, **attrs)

        return self._format.as_images(images, x, self.depthwise_kernel, self.pointwise_kernel)


@export("keras.layers.DepthwiseConv2D")
class DepthwiseConv2D(_Convolution):
    """Convolves each channel with `depth_multiplier` filters of its own."""

    rank = 2

    def __init__(
        self,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        depth_multiplier: int = 1,
        data_format: str | None = None,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        depthwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        depthwise_constraint: Any = None,
        bias_constraint: Any = None,
        dilation_rate: Any = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**_without_kernel_options(kwargs))
        self._keep(locals())

    def _add_kernels(self, channels: int) -> Any:
        shape = [*self.kernel_size, channels, self.depth_multiplier]
        self.depthwise_kernel = self._weight("depthwise_kernel", shape, "depthwise")
        return channels * self.depth_multiplier

    def _convolve(self, x: Any) -> Any:
        attrs = self._format.attrs(strides=self.strides, dilations=self.dilation_rate)
        return convolutions.depthwise_conv2d(x, self.depthwise_kernel, padding=self._padding, **attrs)


Conv1D, Conv2D, Conv3D = (with_rank(Conv, rank, "Conv{}D", "Convolution{}D") for rank in (1, 2, 3))
Conv2DTranspose = with_rank(ConvTranspose, 2, "Conv{}DTranspose", "Convolution{}DTranspose")
Conv3DTranspose = with_rank(ConvTranspose, 3, "Conv{}DTranspose", "Convolution{}DTranspose", without=["dilation_rate"])
SeparableConv1D, SeparableConv2D = (
    with_rank(SeparableConv, rank, "SeparableConv{}D", "SeparableConvolution{}D", data_format=None) for rank in (1, 2)
)
