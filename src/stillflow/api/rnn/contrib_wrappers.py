"""The wrappers of `tf.contrib.rnn` that gate a cell's output, or let it attend to its past."""

from typing import Any

from stillflow.api import arrays, initializers, linalg, math, nest, reductions
from stillflow.api.namespace import export
from stillflow.api.rnn.cell import depth_of, linear, spelling
from stillflow.api.rnn.recurrence import tanh
from stillflow.api.rnn.wrappers import Transparent, Wrapper
from stillflow.api.variable_scope import get_variable, variable_scope
from stillflow.core.apply import apply


@export("contrib.rnn.HighwayWrapper")
class HighwayWrapper(Transparent):
    """Gates that see the input decide how much of it, and of the cell's output, passes on."""

    def __init__(self, cell: Any, couple_carry_transform_gates: bool = True, carry_bias_init: float = 1.0) -> None:
        super().__init__(cell)
        self._is_coupled, self._carry_bias = couple_carry_transform_gates, carry_bias_init

    def _gate(self, name: str, x: Any, bias: float) -> Any:
        depth = depth_of(x.shape)
        kernel = get_variable(f"{name}_w", [depth, depth])
        return math.sigmoid(x @ kernel + get_variable(f"{name}_b", [depth], initializer=initializers.Constant(bias)))

    def _mixed(self, x: Any, y: Any) -> Any:
        x.shape.assert_is_compatible_with(y.shape)
        carry = self._gate("carry", x, self._carry_bias)
        return x * carry + y * (1 - carry if self._is_coupled else self._gate("transform", x, -self._carry_bias))

    def call(self, inputs: Any, state: Any, **kwargs: Any) -> Any:
        outputs, state = self._cell(inputs, state, **kwargs)
        return nest.map_structure(self._mixed, inputs, outputs), state


@export("contrib.rnn.AttentionCellWrapper")
class AttentionCellWrapper(Wrapper):
    """Attends to its last `attn_length` outputs. The state is the cell's, the last context, and those outputs."""

    def __init__(
        self,
        cell: Any,
        attn_length: int,
        attn_size: int | None = None,
        attn_vec_size: int | None = None,
        input_size: int | None = None,
        state_is_tuple: bool = True,
        reuse: Any = None,
    ) -> None:
        super().__init__(cell, _reuse=reuse)
        if not state_is_tuple and nest.is_nested(cell.state_size):
            raise ValueError("the cell has a tuple as its state, so AttentionCellWrapper needs state_is_tuple=True")
        if attn_length < 1:
            raise ValueError(f"attn_length must be positive, but is {attn_length}")
        self._length, self._size, self._input_size = attn_length, attn_size or cell.output_size, input_size
        self._key_size, self._state_is_tuple = attn_vec_size or self._size, state_is_tuple

    @property
    def _sizes(self) -> tuple[Any, int, int]:
        return self._cell.state_size, self._size, self._size * self._length

    @property
    def state_size(self) -> Any:
        return self._sizes if self._state_is_tuple else sum(self._sizes)

    @property
    def output_size(self) -> Any:
        return self._size

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        return super(Wrapper, self).zero_state(batch_size, dtype)

    def call(self, inputs: Any, state: Any) -> Any:
        inner, context, past = state if self._state_is_tuple else arrays.split(state, list(self._sizes), 1)
        past = arrays.reshape(past, [-1, self._length, self._size])
        output, inner = self._cell(linear([inputs, context], self._input_size or depth_of(inputs.shape), True), inner)
        with variable_scope(spelling("attention", "Attention")):
            kernel = get_variable(spelling("attn_w", "AttnW"), [1, 1, self._size, self._key_size])
            weights = get_variable(spelling("attn_v", "AttnV"), [self._key_size])
            query = linear(nest.flatten(inner), self._key_size, True)
        keys = linalg.tensordot(past, kernel[0, 0], 1)
        shares = apply("Softmax", reductions.reduce_sum(weights * tanh(keys + query[:, None]), 2))
        context = reductions.reduce_sum(shares[:, :, None] * past, 1)
        with variable_scope(spelling("attn_output_projection", "AttnOutputProjection")):
            output = linear([output, context], self._size, True)
        past = arrays.reshape(arrays.concat([past[:, 1:], output[:, None]], 1), [-1, self._sizes[2]])
        return output, (inner, context, past) if self._state_is_tuple else arrays.concat([inner, context, past], 1)
