"""The plain, gated and long short-term memory cells of `tf.nn`."""

import functools
import numbers
from collections.abc import Callable
from typing import Any

from stillflow.api import arrays, initializers, linalg, math
from stillflow.api.clipping import clip_by_value
from stillflow.api.keras import activations
from stillflow.api.namespace import export
from stillflow.api.partitioned_variables import PartitionedVariable, spans
from stillflow.api.rnn import recurrence
from stillflow.api.rnn.cell import LSTMStateTuple, StandardCell, affine, paths, spelling
from stillflow.api.variable_partitioner import fixed_size_partitioner
from stillflow.core import releases
from stillflow.core.shapes import TensorShape


def _took_input_size(place: int) -> Callable[[Any], Any]:
    """Before 1.2 a constructor had an `input_size` in this place, which TensorFlow itself did not use."""

    def decorate(constructor: Any) -> Any:
        @functools.wraps(constructor)
        def tolerant(self: Any, *args: Any, input_size: Any = None, **kwargs: Any) -> None:
            if len(args) > place and not releases.CELLS_OWN_THEIR_WEIGHTS:
                args = args[:place] + args[place + 1 :]
            constructor(self, *args, **kwargs)

        return tolerant

    return decorate


def activation_of(identifier: Any) -> Any:
    """The default is tanh. A number is the `input_size` that once stood in its place."""
    return activations.get(identifier) if identifier and not isinstance(identifier, numbers.Number) else recurrence.tanh


def is_tuple(state_is_tuple: bool | None) -> bool:
    """The argument, or the release's default."""
    return bool(releases.STATES_ARE_TUPLES if state_is_tuple is None else state_is_tuple)


@export(*paths("BasicRNNCell"))
class BasicRNNCell(StandardCell):
    """activation([inputs, state] @ kernel + bias) is both the output and the state."""

    @_took_input_size(1)
    def __init__(
        self,
        num_units: int,
        activation: Any = None,
        reuse: Any = None,
        name: Any = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, dtype=dtype, _reuse=reuse, **kwargs)
        self._num_units, self._activation = num_units, activation_of(activation)

    def _make_weights(self, depth: int) -> None:
        self._kernel, self._bias = self._kernel_and_bias("", depth + self._num_units, self._num_units)

    def call(self, inputs: Any, state: Any) -> Any:
        output = self._activation(affine([inputs, state], self._kernel, self._bias))
        return output, output


@export(*paths("GRUCell"))
class GRUCell(StandardCell):
    """A gated recurrent unit. Its gates, reset and then update, start with a bias of 1."""

    @_took_input_size(1)
    def __init__(
        self,
        num_units: int,
        activation: Any = None,
        reuse: Any = None,
        kernel_initializer: Any = None,
        bias_initializer: Any = None,
        name: Any = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, dtype=dtype, _reuse=reuse, **kwargs)
        self._num_units, self._activation = num_units, activation_of(activation)
        self._kernel_initializer, self._bias_initializer = kernel_initializer, bias_initializer

    def _make_weights(self, depth: int) -> None:
        units, kernel, bias = self._num_units, self._kernel_initializer, self._bias_initializer
        ones = initializers.Constant(1.0)
        self._gate_kernel, self._gate_bias = self._kernel_and_bias(
            "gates/", depth + units, 2 * units, kernel, bias or ones
        )
        self._candidate_kernel, self._candidate_bias = self._kernel_and_bias(
            "candidate/", depth + units, units, kernel, bias
        )

    def call(self, inputs: Any, state: Any) -> Any:
        reset, update = arrays.split(math.sigmoid(affine([inputs, state], self._gate_kernel, self._gate_bias)), 2, 1)
        candidate = self._activation(affine([inputs, reset * state], self._candidate_kernel, self._candidate_bias))
        output = recurrence.blend(update, state, candidate)
        return output, output


class LSTMBase(StandardCell):
    """The kernel's columns are the input gate, the candidate, the forget gate and the output gate."""

    _forget_bias: Any
    _activation: Any = staticmethod(recurrence.tanh)
    _state_is_tuple = True
    _use_peepholes = False
    _cell_clip: Any = None
    _num_proj: Any = None
    _proj_clip: Any = None
    _w_i_diag: Any
    _w_f_diag: Any
    _w_o_diag: Any
    _proj_kernel: Any

    @property
    def state_size(self) -> Any:
        sizes = LSTMStateTuple(self._num_units, self.output_size)
        return sizes if self._state_is_tuple else sum(sizes)

    @property
    def output_size(self) -> Any:
        return self._num_proj or self._num_units

    def _make_weights(self, depth: int) -> None:
        self._kernel, self._bias = self._kernel_and_bias("", depth + self._num_units, 4 * self._num_units)

    def call(self, inputs: Any, state: Any) -> Any:
        c, h = state if self._state_is_tuple else arrays.split(state, [self._num_units, self.output_size], 1)
        i, j, f, o = self._gate_scores(inputs, h)
        peepholes = (self._w_i_diag, self._w_f_diag, self._w_o_diag) if self._use_peepholes else None
        h, c = self._apply_gates((i, j, f + self._forget_bias, o), c, peepholes)
        if self._num_proj:
            h = _clipped(linalg.matmul(h, self._proj_kernel), self._proj_clip)
        return h, LSTMStateTuple(c, h) if self._state_is_tuple else arrays.concat([c, h], 1)

    def _gate_scores(self, inputs: Any, h: Any) -> Any:
        return arrays.split(affine([inputs, h], self._kernel, self._bias), 4, 1)

    def _apply_gates(self, scores: Any, c: Any, peepholes: Any) -> tuple[Any, Any]:
        return recurrence.lstm(scores, c, self._activation, peepholes=peepholes, settle=self._settle)

    def _settle(self, c: Any) -> Any:
        return _clipped(c, self._cell_clip)


def _clipped(x: Any, limit: Any) -> Any:
    return x if limit is None else clip_by_value(x, -limit, limit)


@export(*paths("BasicLSTMCell"))
class BasicLSTMCell(LSTMBase):
    """A long short-term memory. `forget_bias` is added in each step, and is no part of the stored bias."""

    @_took_input_size(2)
    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        state_is_tuple: bool | None = None,
        activation: Any = None,
        reuse: Any = None,
        name: Any = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, dtype=dtype, _reuse=reuse, **kwargs)
        self._num_units, self._forget_bias = num_units, forget_bias
        self._state_is_tuple, self._activation = is_tuple(state_is_tuple), activation_of(activation)


@export(*paths("LSTMCell"))
class LSTMCell(LSTMBase):
    """`BasicLSTMCell`, with optional peepholes, a projection of the output, and clipping."""

    @_took_input_size(1)
    def __init__(
        self,
        num_units: int,
        use_peepholes: bool = False,
        cell_clip: float | None = None,
        initializer: Any = None,
        num_proj: int | None = None,
        proj_clip: float | None = None,
        num_unit_shards: int | None = None,
        num_proj_shards: int | None = None,
        forget_bias: float = 1.0,
        state_is_tuple: bool | None = None,
        activation: Any = None,
        reuse: Any = None,
        name: Any = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, dtype=dtype, _reuse=reuse, **kwargs)
        self._num_units, self._forget_bias, self._initializer = num_units, forget_bias, initializer
        self._state_is_tuple, self._activation = is_tuple(state_is_tuple), activation_of(activation)
        self._use_peepholes, self._cell_clip = use_peepholes, cell_clip
        self._num_proj, self._proj_clip = num_proj, proj_clip
        self._num_unit_shards, self._num_proj_shards = num_unit_shards, num_proj_shards

    def _in_shards(self, name: str, old_name: str, shape: list[int], shards: int | None) -> Any:
        """A matrix whose rows lie in so many variables."""
        weight = functools.partial(self.add_weight, initializer=self._initializer)
        if not releases.RECURRENT_NAMES_ARE_CAPITALIZED:
            return weight(
                spelling(name, old_name), shape, partitioner=fixed_size_partitioner(shards) if shards else None
            )
        if (shards := shards or 1) > shape[0]:
            raise ValueError(f"a matrix of {shape[0]} rows cannot lie in {shards} shards")
        parts = [weight(f"{old_name}_{i}", sizes) for i, (_, sizes) in enumerate(spans(shape, [shards, 1]))]
        return (
            parts[0]
            if shards == 1
            else PartitionedVariable(old_name, TensorShape(shape), parts[0].dtype.base_dtype, parts, [shards, 1])
        )

    def _make_weights(self, depth: int) -> None:
        units, weight = self._num_units, functools.partial(self.add_weight, initializer=self._initializer)
        self._kernel = self._in_shards("kernel", "W", [depth + self.output_size, 4 * units], self._num_unit_shards)
        self._bias = weight(spelling("bias", "B"), [4 * units], initializer=initializers.Zeros())
        for gate in "fio" if self._use_peepholes else "":
            setattr(self, f"_w_{gate}_diag", weight(spelling(f"w_{gate}_diag", f"W_{gate.upper()}_diag"), [units]))
        if self._num_proj:
            shape = [units, self._num_proj]
            self._proj_kernel = self._in_shards("projection/kernel", "W_P", shape, self._num_proj_shards)
