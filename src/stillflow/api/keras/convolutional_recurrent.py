"""An LSTM over sequences of images, with convolutions in place of its products (Shi et al., 2015)."""

import inspect
import operator
from typing import Any

from stillflow.api import arrays, constants, convolutions, nn
from stillflow.api.keras.options import checked_format, choice, numbers
from stillflow.api.keras.recurrent import RNN
from stillflow.api.keras.recurrent_cells import LSTMCell, StandardCell
from stillflow.api.keras.utils import conv_output_length
from stillflow.api.namespace import export
from stillflow.api.rnn import recurrence
from stillflow.core.shapes import TensorShape

_GEOMETRY = "filters", "kernel_size", "strides", "padding", "data_format", "dilation_rate"
_OF_THE_CELL = [
    x for x in inspect.getfullargspec(StandardCell.__init__).args[2:] if x not in ("implementation", "reset_after")
]


class _Cell(LSTMCell):
    def __init__(self, geometry: dict[str, Any], **options: Any) -> None:
        super().__init__(geometry["filters"], **options)
        vars(self).update(geometry)
        for name in "kernel_size", "strides", "dilation_rate":
            setattr(self, name, numbers(geometry[name], 2, name))
        self.padding = choice(geometry["padding"], "padding", "valid", "same")
        self.data_format = checked_format(geometry["data_format"])
        self._axis, self._format = (1, "NCHW") if self.data_format == "channels_first" else (3, "NHWC")

    def build(self, input_shape: Any) -> None:
        channels, columns = self._known_size(input_shape, self._axis), 4 * self.units
        self.kernel = self._weight("kernel", [*self.kernel_size, channels, columns])
        self.recurrent_kernel = self._weight("recurrent_kernel", [*self.kernel_size, self.units, columns], "recurrent")
        self.bias = self._make_bias(columns) if self.use_bias else None

    def _convolved(
        self, x: Any, kernel: Any, masks: list[Any], padding: str, strides: Any = None, rate: Any = None
    ) -> Any:
        pairs = zip([x * mask for mask in masks] or [x], arrays.split(kernel, len(masks) or 1, 3), strict=True)
        return arrays.concat(
            [convolutions.convolution(y, part, padding, strides, rate, data_format=self._format) for y, part in pairs],
            self._axis,
        )

    def _inputs_share(self, x: Any, masks: list[Any]) -> Any:
        return self._convolved(x, self.kernel, masks, self.padding.upper(), self.strides, self.dilation_rate)

    def measure(self, frame: TensorShape) -> None:
        """Settles the shape of the states from that of one input, without its batch axis."""
        sizes = frame.as_list()
        del sizes[self._axis - 1]
        sides = zip(sizes, self.kernel_size, [self.padding] * 2, self.strides, self.dilation_rate, strict=True)
        sizes = [conv_output_length(*side) for side in sides]
        sizes.insert(self._axis - 1, self.units)
        self.output_size: Any = TensorShape(sizes)
        self.state_size = [self.output_size] * 2

    def get_initial_state(self, inputs: Any = None, batch_size: Any = None, dtype: Any = None) -> Any:
        return [constants.zeros_like(arrays.split(self._inputs_share(inputs, []), 4, self._axis)[0])] * 2

    def call(self, inputs: Any, states: Any, training: Any = None) -> Any:
        h, c = states
        scores = self._inputs_share(inputs, self.input_masks(inputs, training))
        scores += self._convolved(
            h, self.recurrent_kernel, self._masks_in_use("recurrent_dropout", h, training), "SAME"
        )
        i, f, j, o = arrays.split(
            nn.bias_add(scores, self.bias, self._format) if self.use_bias else scores, 4, self._axis
        )
        h, c = recurrence.lstm((i, j, f, o), c, self.activation, self.recurrent_activation)
        return h, [h, c]


@export("keras.layers.ConvLSTM2D")
class ConvLSTM2D(RNN):
    """Its inputs have the axes of the batch, of time and of an image."""

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = (1, 1),
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = (1, 1),
        activation: Any = "tanh",
        recurrent_activation: Any = "hard_sigmoid",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        unit_forget_bias: bool = True,
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        return_sequences: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        given = locals()
        geometry, options = ({name: given[name] for name in names} for names in (_GEOMETRY, _OF_THE_CELL))
        kwargs |= {
            name: given[name] for name in ("return_sequences", "go_backwards", "stateful", "activity_regularizer")
        }
        super().__init__(_Cell(geometry, **options, dtype=kwargs.get("dtype")), **kwargs)

    def build(self, input_shape: Any) -> None:
        self.cell.measure(TensorShape(input_shape).with_rank(5)[2:])
        super().build(input_shape)

    def compute_output_shape(self, input_shape: Any) -> Any:
        self.cell.measure(TensorShape(input_shape).with_rank(5)[2:])
        return super().compute_output_shape(input_shape)

    def get_initial_state(self, inputs: Any) -> list[Any]:
        return list(self.cell.get_initial_state(inputs[0] if self.time_major else inputs[:, 0]))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"return_state": self.return_state}


for _name in *_GEOMETRY, *_OF_THE_CELL:
    setattr(ConvLSTM2D, _name, property(operator.attrgetter(f"cell.{_name}")))
