"""Cells that take whole sequences, with time as the first axis."""

from typing import Any

from stillflow.api import arrays
from stillflow.api.layers.base import Layer
from stillflow.api.namespace import export
from stillflow.api.rnn.cell import LSTMStateTuple
from stillflow.api.rnn.contrib_cells import LSTMBlockCell
from stillflow.api.rnn.networks import dynamic_rnn, reverse_time


def _on_tensor(run: Any, inputs: Any) -> tuple[Any, Any]:
    """A list of steps gives a list of outputs."""
    if not isinstance(inputs, list):
        return run(inputs)  # type: ignore[no-any-return]
    outputs, state = run(arrays.stack(inputs))
    return arrays.unstack(outputs), state


@export("contrib.rnn.FusedRNNCell")
class FusedRNNCell:
    """`cell(inputs, initial_state, dtype, sequence_length, scope)` gives all the outputs and the last state."""


@export("contrib.rnn.FusedRNNCellAdaptor")
class FusedRNNCellAdaptor(FusedRNNCell):
    """An ordinary cell in that form. It always runs in a loop, so `use_dynamic_rnn` changes no result."""

    def __init__(self, cell: Any, use_dynamic_rnn: bool = False) -> None:
        self._cell = cell

    def __call__(
        self, inputs: Any, initial_state: Any = None, dtype: Any = None, sequence_length: Any = None, scope: Any = None
    ) -> tuple[Any, Any]:
        arguments = sequence_length, initial_state, dtype
        return _on_tensor(lambda x: dynamic_rnn(self._cell, x, *arguments, time_major=True, scope=scope), inputs)


@export("contrib.rnn.TimeReversedFusedRNN")
class TimeReversedFusedRNN(FusedRNNCell):
    """Runs a fused cell from the end of each sequence. The outputs keep the order of the inputs."""

    def __init__(self, cell: Any) -> None:
        self._cell = cell

    def __call__(
        self, inputs: Any, initial_state: Any = None, dtype: Any = None, sequence_length: Any = None, scope: Any = None
    ) -> tuple[Any, Any]:
        def run(x: Any) -> tuple[Any, Any]:
            options = {"initial_state": initial_state, "dtype": dtype, "sequence_length": sequence_length}
            outputs, state = self._cell(reverse_time(x, sequence_length, 0), **options, scope=scope)
            return reverse_time(outputs, sequence_length, 0), state

        return _on_tensor(run, inputs)


@export("contrib.rnn.LSTMBlockFusedCell")
class LSTMBlockFusedCell(Layer):
    """`LSTMBlockCell` as a fused cell."""

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        cell_clip: float | None = None,
        use_peephole: bool = False,
        reuse: Any = None,
        dtype: Any = None,
        name: Any = "lstm_fused_cell",
    ) -> None:
        super().__init__(name=name, dtype=dtype, _reuse=reuse)
        self.num_units = num_units
        self._cell = LSTMBlockCell(num_units, forget_bias, cell_clip, use_peephole, dtype, reuse, name)

    def call(self, inputs: Any, initial_state: Any = None, dtype: Any = None, sequence_length: Any = None) -> Any:
        scope = self._cell._set_scope(self._scope)
        state = None if initial_state is None else LSTMStateTuple(*initial_state)
        return FusedRNNCellAdaptor(self._cell)(inputs, state, dtype, sequence_length, scope)
