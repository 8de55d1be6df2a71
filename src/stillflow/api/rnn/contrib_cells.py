"""The further cells of `tf.contrib.rnn`."""

from typing import Any

from stillflow.api import arrays, initializers, linalg, math, nn, normalization
from stillflow.api.arguments import either
from stillflow.api.namespace import export
from stillflow.api.rnn import recurrence
from stillflow.api.rnn.cell import LSTMStateTuple, StandardCell, affine, spelling
from stillflow.api.rnn.cells import GRUCell, LSTMBase, activation_of
from stillflow.api.rnn.recurrence import tanh
from stillflow.core import releases

_NORMALIZED = "input", "transform", "forget", "output", "state"


@export("contrib.rnn.LayerNormBasicLSTMCell")
class LayerNormBasicLSTMCell(LSTMBase):
    """An LSTM that normalizes the scores of each gate and its memory, and can drop out parts of the candidate."""

    _has_numbered_scope = False

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        input_size: Any = None,
        activation: Any = tanh,
        layer_norm: bool = True,
        norm_gain: float = 1.0,
        norm_shift: float = 0.0,
        dropout_keep_prob: Any = 1.0,
        dropout_prob_seed: int | None = None,
        reuse: Any = None,
    ) -> None:
        super().__init__(_reuse=reuse)
        self._num_units, self._forget_bias, self._activation = num_units, forget_bias, activation
        self._layer_norm, self._norm_gain, self._norm_shift = layer_norm, norm_gain, norm_shift
        self._keep_prob, self._seed = dropout_keep_prob, dropout_prob_seed

    def _make_weights(self, depth: int) -> None:
        units = self._num_units
        self._kernel = self.add_weight(spelling("kernel", "linear/weights"), [depth + units, 4 * units])
        self._bias = None if self._layer_norm else self.add_weight(spelling("bias", "linear/b"), [4 * units])
        starts = {"gamma": self._norm_gain, "beta": self._norm_shift}
        self._norms = [
            [self.add_weight(f"{part}/{k}", [units], initializer=initializers.Constant(v)) for k, v in starts.items()]
            for part in (_NORMALIZED if self._layer_norm else ())
        ]

    def _normalized(self, x: Any, part: int) -> Any:
        if not self._layer_norm:
            return x
        gamma, beta = self._norms[part]
        return normalization.batch_normalization(x, *nn.moments(x, [1], keepdims=True), beta, gamma, 1e-12)

    def _gate_scores(self, inputs: Any, h: Any) -> Any:
        return [self._normalized(score, part) for part, score in enumerate(super()._gate_scores(inputs, h))]

    def _apply_gates(self, scores: Any, c: Any, peepholes: Any) -> tuple[Any, Any]:
        def activation(x: Any) -> Any:
            y = self._activation(x)
            return nn.dropout(y, self._keep_prob, seed=self._seed) if x is scores[1] else y

        return recurrence.lstm(scores, c, activation, settle=lambda c: self._normalized(c, -1))


@export("contrib.rnn.LSTMBlockCell")
class LSTMBlockCell(LSTMBase):
    """`LSTMCell` without a projection. Its gradient passes through the clipping."""

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        cell_clip: float | None = None,
        use_peephole: bool = False,
        dtype: Any = None,
        reuse: Any = None,
        name: Any = "lstm_cell",
    ) -> None:
        super().__init__(name=name, dtype=dtype, _reuse=reuse)
        self._num_units, self._forget_bias, self._use_peepholes = num_units, forget_bias, use_peephole
        self._cell_clip = cell_clip if cell_clip and cell_clip > 0 else None

    def _make_weights(self, depth: int) -> None:
        units = self._num_units
        self._kernel = self.add_weight(spelling("kernel", "W"), [depth + units, 4 * units])
        self._bias = self.add_weight(spelling("bias", "b"), [4 * units], initializer=initializers.Zeros())
        for gate in ("ifo" if releases.DEFAULT_CELL_SCOPES_ARE_NUMBERED else "iof") if self._use_peepholes else "":
            setattr(self, f"_w_{gate}_diag", self.add_weight(spelling(f"w_{gate}_diag", f"wc{gate}"), [units]))

    def _settle(self, c: Any) -> Any:
        return c if self._cell_clip is None else c + arrays.stop_gradient(super()._settle(c) - c)


@export("contrib.rnn.GRUBlockCellV2")
class GRUBlockCellV2(GRUCell):
    """`GRUCell`, with fewer options."""

    def __init__(self, num_units: Any = None, cell_size: Any = None, reuse: Any = None, name: Any = None) -> None:
        if (units := either("num_units", num_units, "cell_size", cell_size)) is None:
            raise ValueError(f"{type(self).__name__} needs num_units")
        default = "gru_cell" if releases.DEFAULT_CELL_SCOPES_ARE_NUMBERED else type(self).__name__
        super().__init__(units, reuse=reuse, name=name or default)


@export("contrib.rnn.GRUBlockCell")
class GRUBlockCell(GRUBlockCellV2):
    """`GRUBlockCellV2`, with other names for its weights."""

    def _dense_names(self, prefix: str) -> list[str]:
        return ["w_ru", "b_ru"] if prefix == "gates/" else ["w_c", "b_c"]


@export("contrib.rnn.UGRNNCell")
class UGRNNCell(StandardCell):
    """A cell with an update gate and no other."""

    _has_numbered_scope = False

    def __init__(
        self,
        num_units: int,
        initializer: Any = None,
        forget_bias: float = 1.0,
        activation: Any = tanh,
        reuse: Any = None,
    ) -> None:
        super().__init__(_reuse=reuse)
        self._num_units, self._initializer = num_units, initializer
        self._forget_bias, self._activation = forget_bias, activation_of(activation)

    def _make_weights(self, depth: int) -> None:
        self._kernel, self._bias = self._kernel_and_bias(
            "", depth + self._num_units, 2 * self._num_units, self._initializer
        )

    def call(self, inputs: Any, state: Any) -> Any:
        update, candidate = arrays.split(affine([inputs, state], self._kernel, self._bias), 2, 1)
        output = recurrence.blend(math.sigmoid(update + self._forget_bias), state, self._activation(candidate))
        return output, output


@export("contrib.rnn.NASCell")
class NASCell(LSTMBase):
    """The cell that Zoph and Le found by architecture search: a tree that joins eight pairs of scores."""

    def __init__(
        self, num_units: int, num_proj: int | None = None, use_bias: bool = False, reuse: Any = None, **kwargs: Any
    ) -> None:
        self._use_bias = kwargs.pop("use_biases", use_bias)
        super().__init__(_reuse=reuse, **kwargs)
        self._num_units, self._num_proj = num_units, num_proj

    def _make_weights(self, depth: int) -> None:
        columns = 8 * self._num_units
        self._recurrent_kernel = self.add_weight("recurrent_kernel", [self.output_size, columns])
        self._kernel = self.add_weight("kernel", [depth, columns])
        self._bias = self.add_weight("bias", [columns], initializer=initializers.Zeros()) if self._use_bias else None
        if self._num_proj:
            self._proj_kernel = self.add_weight("projection_weights", [self._num_units, self._num_proj])

    def call(self, inputs: Any, state: Any) -> Any:
        c, h = state
        xs = arrays.split(linalg.matmul(inputs, self._kernel), 8, 1)
        hs = arrays.split(affine([h], self._recurrent_kernel, self._bias), 8, 1)
        sigmoid, relu = math.sigmoid, nn.relu
        functions: Any = sigmoid, relu, sigmoid, relu, tanh, sigmoid, tanh, sigmoid
        leaf = [function(xs[i] * hs[i] if i == 3 else xs[i] + hs[i]) for i, function in enumerate(functions)]
        c = tanh(tanh(leaf[0] * leaf[1]) + c) * tanh(leaf[2] + leaf[3])
        h = tanh(c * tanh(tanh(leaf[4] * leaf[5]) + sigmoid(leaf[6] + leaf[7])))
        h = linalg.matmul(h, self._proj_kernel) if self._num_proj else h
        return h, LSTMStateTuple(c, h)
