"""The cells of `tf.contrib.rnn` that convolve, couple their gates, or keep their units apart."""

from collections.abc import Sequence
from typing import Any

from stillflow.api import arrays, convolutions, initializers, math
from stillflow.api.arguments import refuse
from stillflow.api.initializers import Constant, Zeros
from stillflow.api.namespace import export, named
from stillflow.api.rnn import recurrence
from stillflow.api.rnn.cell import LSTMStateTuple, RNNCell, StandardCell, affine, depth_of
from stillflow.api.rnn.cells import LSTMBase, activation_of
from stillflow.api.variable_scope import get_variable
from stillflow.core.shapes import TensorShape


@export("contrib.rnn.ConvLSTMCell")
class ConvLSTMCell(RNNCell):
    """An LSTM over images, whose gates are convolutions. TensorFlow itself has no use for `initializers`."""

    def __init__(
        self,
        conv_ndims: int,
        input_shape: Sequence[int],
        output_channels: int,
        kernel_shape: Sequence[int],
        use_bias: bool = True,
        skip_connection: bool = False,
        forget_bias: float = 1.0,
        initializers: Any = None,
        name: str = "conv_lstm_cell",
    ) -> None:
        super().__init__(name=name)
        if len(input_shape) != conv_ndims + 1:
            raise ValueError(f"input_shape needs {conv_ndims} sizes and the channels, but is {input_shape}")
        self._input_shape, self._channels, self._window = list(input_shape), output_channels, list(kernel_shape)
        self._use_bias, self._skips, self._forget_bias = use_bias, skip_connection, forget_bias

    @property
    def state_size(self) -> Any:
        return LSTMStateTuple(*[TensorShape([*self._input_shape[:-1], self._channels])] * 2)

    @property
    def output_size(self) -> Any:
        return TensorShape([*self._input_shape[:-1], self._channels + self._skips * self._input_shape[-1]])

    def call(self, inputs: Any, state: Any) -> Any:
        c, h = state
        x, columns = arrays.concat([inputs, h], -1), 4 * self._channels
        kernel = get_variable("kernel", [*self._window, depth_of(x.shape), columns], x.dtype)
        scores = convolutions.convolution(x, kernel, "SAME")
        if self._use_bias:
            scores += get_variable("biases", [columns], x.dtype, Constant(0.0))
        i, j, f, o = arrays.split(scores, 4, -1)
        h, c = recurrence.lstm((i, j, f + self._forget_bias, o), c, recurrence.tanh)
        h = arrays.concat([h, inputs], -1) if self._skips else h
        return h, LSTMStateTuple(c, h)


def _conv_cell(ndims: int) -> None:
    class Cell(ConvLSTMCell):
        """`ConvLSTMCell`, for one number of axes."""

        def __init__(self, name: str = f"conv_{ndims}d_lstm_cell", **kwargs: Any) -> None:
            super().__init__(ndims, name=name, **kwargs)

    named(Cell, str(Cell.__doc__), f"contrib.rnn.Conv{ndims}DLSTMCell")


for _ndims in 1, 2, 3:
    _conv_cell(_ndims)


@export("contrib.rnn.CoupledInputForgetGateLSTMCell")
class CoupledInputForgetGateLSTMCell(LSTMBase):
    """An LSTM that takes in as much as it forgets."""

    _has_numbered_scope = False

    def __init__(
        self,
        num_units: int,
        use_peepholes: bool = False,
        initializer: Any = None,
        num_proj: int | None = None,
        proj_clip: float | None = None,
        num_unit_shards: int = 1,
        num_proj_shards: int = 1,
        forget_bias: float = 1.0,
        state_is_tuple: bool = True,
        activation: Any = None,
        reuse: Any = None,
        layer_norm: bool = False,
    ) -> None:
        refuse(layer_norm=layer_norm or None)
        refuse(num_unit_shards=num_unit_shards if num_unit_shards > 1 else None)
        refuse(num_proj_shards=num_proj_shards if num_proj_shards > 1 else None)
        super().__init__(_reuse=reuse)
        # TensorFlow itself has no use for `initializer`.
        self._num_units, self._use_peepholes, self._forget_bias = num_units, use_peepholes, forget_bias
        self._num_proj, self._proj_clip, self._state_is_tuple = num_proj, proj_clip, state_is_tuple
        self._activation = activation_of(activation)

    def _make_weights(self, depth: int) -> None:
        units = self._num_units
        self._kernel = self.add_weight("W_0", [depth + self.output_size, 3 * units])
        self._bias = self.add_weight("B", [3 * units], initializer=Zeros())
        if self._use_peepholes:
            self._w_f_diag, self._w_o_diag = (self.add_weight(f"W_{gate}_diag", [units]) for gate in "FO")
            self._w_i_diag = None
        if self._num_proj:
            self._proj_kernel = self.add_weight("W_P_0", [units, self._num_proj])

    def _gate_scores(self, inputs: Any, h: Any) -> Any:
        return None, *arrays.split(affine([inputs, h], self._kernel, self._bias), 3, 1)

    def _apply_gates(self, scores: Any, c: Any, peepholes: Any) -> tuple[Any, Any]:
        _, candidate, f, o = scores
        c = recurrence.blend(math.sigmoid(f + peepholes[1] * c if peepholes else f), c, self._activation(candidate))
        return math.sigmoid(o + peepholes[2] * c if peepholes else o) * self._activation(c), c


class _Plain(StandardCell):
    def __init__(
        self, num_units: int, activation: Any = None, reuse: Any = None, name: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(name=name, _reuse=reuse, **kwargs)
        self._num_units, self._activation = num_units, activation_of(activation)


@export("contrib.rnn.IndRNNCell")
class IndRNNCell(_Plain):
    """A plain cell in which each unit sees only its own past."""

    def _make_weights(self, depth: int) -> None:
        units = self._num_units
        self._kernel = self.add_weight("kernel_w", [depth, units])
        self._recurrent = self.add_weight("kernel_u", [1, units], initializer=initializers.RandomUniform(-1, 1))
        self._bias = self.add_weight("bias", [units], initializer=Zeros())

    def call(self, inputs: Any, state: Any) -> Any:
        output = self._activation(affine([inputs], self._kernel, self._bias) + state * self._recurrent)
        return output, output


@export("contrib.rnn.SRUCell")
class SRUCell(_Plain):
    """A simple recurrent unit, whose gates see only the input."""

    def _make_weights(self, depth: int) -> None:
        self._kernel = self.add_weight("kernel", [depth, 4 * self._num_units])
        self._bias = self.add_weight("bias", [2 * self._num_units], initializer=Zeros())

    def call(self, inputs: Any, state: Any) -> Any:
        units = self._num_units
        candidate, gates, skipped = arrays.split(affine([inputs], self._kernel), [units, 2 * units, units], 1)
        forget, reset = arrays.split(math.sigmoid(gates + self._bias), 2, 1)
        c = recurrence.blend(forget, state, candidate)
        return recurrence.blend(reset, self._activation(c), skipped), c
