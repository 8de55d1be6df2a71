"""A cell that consults one or more memories at each step."""

import collections
from typing import Any

from stillflow.api import arrays, assertions, constants, framework, nest
from stillflow.api.arguments import as_list
from stillflow.api.layers.standard import Dense
from stillflow.api.namespace import export
from stillflow.api.rnn.cell import RNNCell, check_cell, depth_of, first_state
from stillflow.api.seq2seq.attention import PRIVATE, AttentionMechanism, weighted
from stillflow.api.tensor_array import TensorArray
from stillflow.core import dtypes
from stillflow.core.apply import convert
from stillflow.core.graph import op_scope
from stillflow.core.shapes import TensorShape
from stillflow.core.tensor import Tensor

_Fields = collections.namedtuple(
    "_Fields", "cell_state attention time alignments alignment_history attention_state", defaults=[()]
)


@export("contrib.seq2seq.AttentionWrapperState")
class AttentionWrapperState(_Fields):
    """The inner cell's state, and what was attended to. Early releases had no `attention_state`."""

    __slots__ = ()

    def clone(self, **kwargs: Any) -> Any:
        """A copy with some fields replaced by values of the same shapes."""

        def alike(old: Any, new: Any) -> Any:
            both = isinstance(old, Tensor) and isinstance(new, Tensor)
            return arrays.ensure_shape(new, old.shape) if both and old is not new else new

        return nest.map_structure(alike, self, self._replace(**kwargs))


@export(PRIVATE + "_compute_attention")
def _compute_attention(attention_mechanism: Any, cell_output: Any, attention_state: Any, attention_layer: Any) -> Any:
    """The attention, the alignments and the mechanism's next state."""
    result = attention_mechanism(cell_output, attention_state)
    alignments, state = result if isinstance(result, tuple | list) else (result, result)
    context = weighted(alignments, attention_mechanism.values)
    if attention_layer is not None:
        context = attention_layer(arrays.concat([cell_output, context], 1))
    return context, alignments, state


@export("contrib.seq2seq.AttentionWrapper")
class AttentionWrapper(RNNCell):
    """Gives the cell the last attention beside its input, and queries the memories with the cell's output."""

    def __init__(
        self,
        cell: Any,
        attention_mechanism: Any,
        attention_layer_size: Any = None,
        alignment_history: bool = False,
        cell_input_fn: Any = None,
        output_attention: bool = True,
        initial_cell_state: Any = None,
        name: str | None = None,
        attention_layer: Any = None,
        attention_fn: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        self._cell, self._is_multi = check_cell(cell), isinstance(attention_mechanism, list | tuple)
        self._attention_mechanisms = mechanisms = as_list(attention_mechanism)
        if not all(isinstance(mechanism, AttentionMechanism) for mechanism in mechanisms):
            raise TypeError(f"attention_mechanism must be an AttentionMechanism or a list, not {attention_mechanism!r}")
        if attention_layer_size is not None and attention_layer is not None:
            raise ValueError("give attention_layer_size or attention_layer, not both")
        if attention_layer_size is not None:
            sizes = as_list(attention_layer_size)
            attention_layer = [Dense(size, use_bias=False, name="attention_layer") for size in sizes]
        self._attention_layers = layers = None if attention_layer is None else as_list(attention_layer)
        depths = [depth_of(mechanism.values.shape) for mechanism in mechanisms]
        if layers is not None:
            if len(layers) != len(mechanisms):
                raise ValueError(f"there are {len(mechanisms)} attention mechanisms, but {len(layers)} layers")
            shapes = [TensorShape([None, cell.output_size + depth]) for depth in depths]
            depths = [depth_of(layer.compute_output_shape(shape)) for layer, shape in zip(layers, shapes, strict=True)]
        self._attention_layer_size = sum(depths)
        self._cell_input_fn = cell_input_fn or (lambda inputs, attention: arrays.concat([inputs, attention], -1))
        self._attention_fn, self._initial_cell_state = attention_fn or _compute_attention, initial_cell_state
        self._output_attention, self._alignment_history = output_attention, alignment_history

    def _item_or_tuple(self, items: Any) -> Any:
        return tuple(items) if self._is_multi else next(iter(items))

    @property
    def output_size(self) -> Any:
        return self._attention_layer_size if self._output_attention else self._cell.output_size

    @property
    def state_size(self) -> Any:
        sizes = [mechanism.alignments_size for mechanism in self._attention_mechanisms]
        history = [size if self._alignment_history else () for size in sizes]
        parts = map(self._item_or_tuple, (sizes, history, [m.state_size for m in self._attention_mechanisms]))
        return AttentionWrapperState(self._cell.state_size, self._attention_layer_size, TensorShape([]), *parts)

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        with op_scope(type(self).__name__ + "ZeroState", None, batch_size):
            state, mechanisms = self._initial_cell_state, self._attention_mechanisms
            state = first_state(self._cell, batch_size, dtype) if state is None else state
            advice = "the state and the memory need one batch size; for a beam search, pass both through tile_batch"
            checks = [assertions.assert_equal(batch_size, m.batch_size, message=advice) for m in mechanisms]
            with framework.control_dependencies(checks):
                state = nest.map_structure(arrays.identity, state)
            alignments = [mechanism.initial_alignments(batch_size, dtype) for mechanism in mechanisms]
            history = [
                TensorArray(dtype, 0, True, element_shape=row.shape) if self._alignment_history else ()
                for row in alignments
            ]
            parts = alignments, history, [mechanism.initial_state(batch_size, dtype) for mechanism in mechanisms]
            attention = constants.zeros([batch_size, self._attention_layer_size], dtype)
            return AttentionWrapperState(state, attention, convert(0, dtypes.int32), *map(self._item_or_tuple, parts))

    def call(self, inputs: Any, state: Any) -> Any:
        if not isinstance(state, AttentionWrapperState):
            raise TypeError(
                f"the state must be an AttentionWrapperState, not {state!r}; use zero_state(...).clone(cell_state=...)"
            )
        output, cell_state = self._cell(self._cell_input_fn(inputs, state.attention), state.cell_state)
        # A state that was put together as in early releases has only the alignments.
        has_states = bool(nest.flatten(state.attention_state))
        previous = state.attention_state if has_states else state.alignments, state.alignment_history
        layers, found = self._attention_layers or [None] * len(self._attention_mechanisms), []
        columns = previous if self._is_multi else [[part] for part in previous]
        for mechanism, layer, last, history in zip(self._attention_mechanisms, layers, *columns, strict=True):
            attention, alignments, new = self._attention_fn(mechanism, output, last, layer)
            history = history.write(state.time, alignments) if self._alignment_history else ()
            found.append((attention, alignments, history, new))
        attentions, *parts = zip(*found, strict=True)
        attention = arrays.concat(list(attentions), 1)
        kept = map(self._item_or_tuple, parts if has_states else parts[:2])
        return attention if self._output_attention else output, AttentionWrapperState(
            cell_state, attention, state.time + 1, *kept
        )
