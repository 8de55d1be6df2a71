"""Running a decoder until all its sequences have finished."""

import collections
from typing import Any

from stillflow.api import arrays, constants, indexing, math, nest, reductions
from stillflow.api.arguments import TensorLike
from stillflow.api.control_flow import while_loop
from stillflow.api.keras.dense import Dense
from stillflow.api.keras.layer import Layer, is_built_in
from stillflow.api.namespace import export, publish
from stillflow.api.rnn import recurrence
from stillflow.api.rnn.cell import RNNCell, check_cell
from stillflow.api.rnn.recurrence import carry, transpose_batch_time
from stillflow.api.seq2seq.helpers import Helper, TrainingHelper, best_ids
from stillflow.api.tensor_array import TensorArray
from stillflow.api.variable_scope import variable_scope
from stillflow.core import dims as dims_
from stillflow.core import dtypes, releases
from stillflow.core.apply import convert
from stillflow.core.shapes import TensorShape, as_dims
from stillflow.ops.common import only_where

BasicDecoderOutput = collections.namedtuple("BasicDecoderOutput", "rnn_output sample_id")
publish(BasicDecoderOutput, "contrib.seq2seq.BasicDecoderOutput")
BasicDecoderOutput.__doc__ = "What the cell and the output layer gave, and what the helper chose."
publish(transpose_batch_time, "contrib.seq2seq.python.ops.decoder._transpose_batch_time")


@export("contrib.seq2seq.Decoder")
class Decoder:
    """Subclasses define `batch_size`, `output_size`, `output_dtype`, `initialize` and `step`."""

    @property
    def tracks_own_finished(self) -> bool:
        """Whether `step` alone says which sequences have finished, as it must if it reorders them."""
        return False

    def initialize(self, name: str | None = None) -> Any:
        """Which sequences are finished from the start, the first inputs and the first state."""
        raise NotImplementedError(f"{type(self).__name__} must define initialize")

    def step(self, time: Any, inputs: Any, state: Any, name: str | None = None) -> Any:
        """The outputs, the next state, the next inputs, and which sequences have finished."""
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def finalize(self, outputs: Any, final_state: Any, sequence_lengths: Any) -> tuple[Any, Any]:
        """The results, from the outputs of all steps."""
        return outputs, final_state


class CellDecoder(Decoder):
    """A decoder made of a cell and perhaps an output layer."""

    def __init__(self, cell: RNNCell, output_layer: Any) -> None:
        if output_layer is not None and not isinstance(output_layer, Layer):
            raise TypeError(f"output_layer must be a layer, such as tf.layers.Dense, not {output_layer!r}")
        self._cell, self._output_layer = check_cell(cell), output_layer

    def _projected(self, outputs: Any) -> Any:
        return outputs if self._output_layer is None else self._output_layer(outputs)

    def _rnn_output_size(self) -> Any:
        if self._output_layer is None:
            return self._cell.output_size
        shapes = nest.map_structure(lambda size: TensorShape([None, *(as_dims(size) or ())]), self._cell.output_size)
        return nest.map_structure(lambda shape: shape[1:], self._output_layer.compute_output_shape(shapes))


@export("contrib.seq2seq.BasicDecoder")
class BasicDecoder(CellDecoder):
    """A cell whose inputs a helper chooses."""

    def __init__(self, cell: Any, helper: Helper, initial_state: Any, output_layer: Any = None) -> None:
        super().__init__(cell, output_layer)
        if not isinstance(helper, Helper):
            raise TypeError(f"helper must be a Helper, not {helper!r}")
        self._helper, self._initial_state = helper, initial_state

    @property
    def batch_size(self) -> Any:
        return self._helper.batch_size

    @property
    def output_size(self) -> Any:
        return BasicDecoderOutput(self._rnn_output_size(), self._helper.sample_ids_shape)

    @property
    def output_dtype(self) -> Any:
        dtype = nest.flatten(self._initial_state)[0].dtype
        types = nest.map_structure(lambda _: dtype, self._rnn_output_size())
        return BasicDecoderOutput(types, self._helper.sample_ids_dtype)

    def initialize(self, name: str | None = None) -> Any:
        return *self._helper.initialize(), self._initial_state

    def step(self, time: Any, inputs: Any, state: Any, name: str | None = None) -> Any:
        outputs, state = self._cell(inputs, state)
        outputs = self._projected(outputs)
        ids = self._helper.sample(time=time, outputs=outputs, state=state)
        finished, inputs, state = self._helper.next_inputs(time=time, outputs=outputs, state=state, sample_ids=ids)
        return BasicDecoderOutput(outputs, ids), state, inputs, finished


def _is_teacher_forced(decoder: Any) -> bool:
    if type(decoder) is not BasicDecoder or type(decoder._helper) is not TrainingHelper:
        return False
    layer = decoder._output_layer
    return layer is None or (isinstance(layer, Dense) and is_built_in(type(layer)))


def _teacher_forced(decoder: Any, time_major: bool, impute: bool, limit: Any) -> tuple[Any, Any, Any]:
    """No input depends on an output, so this is a counted loop, and the output layer is one product after it."""
    lengths = decoder._helper.sequence_length
    lengths = math.maximum(lengths if limit is None else math.minimum(lengths, limit), 0)
    count = reductions.reduce_max(arrays.concat([lengths, [0]], 0))
    inputs = nest.map_structure(lambda x: _first_rows(x, count), decoder._helper._steps)
    mask = recurrence.steps_within(lengths, arrays.shape(nest.flatten(inputs)[0])[0]) if impute else None
    outputs, state = recurrence.recur(decoder._cell, inputs, decoder._initial_state, mask)
    outputs = decoder._projected(outputs if time_major else nest.map_structure(transpose_batch_time, outputs))
    if mask is not None and decoder._output_layer is not None:
        outputs = only_where(recurrence.widened(mask if time_major else transpose_batch_time(mask), outputs), outputs)
    return BasicDecoderOutput(outputs, best_ids(outputs)), state, lengths


def _first_rows(x: Any, count: Any) -> Any:
    others = len(x.shape) - 1
    rows = indexing.slice_(x, [0] * (others + 1), [count, *[-1] * others])
    rows.set_shape([None, *x.spec.dims[1:]])
    return rows


def _step_by_step(decoder: Any, impute: bool, limit: Any, options: dict[str, Any]) -> tuple[Any, Any, Any]:
    finished, inputs, state = decoder.initialize(**options)
    finished = convert(finished) if limit is None else finished | (limit <= 0)
    batch = convert(decoder.batch_size).spec.value
    rows = [
        TensorArray(dtype, 0, True, element_shape=[None if batch is None else int(batch), *(as_dims(size) or ())])
        for dtype, size in zip(nest.flatten(decoder.output_dtype), nest.flatten(decoder.output_size), strict=True)
    ]

    def body(time: Any, finished: Any, rows: Any, state: Any, inputs: Any, lengths: Any) -> Any:
        outputs, new, inputs, ends = decoder.step(time, inputs, state)
        if impute:
            outputs, new = carry(~finished, (outputs, new), (nest.map_structure(constants.zeros_like, outputs), state))
        rows = [array.write(time, output) for array, output in zip(rows, nest.flatten(outputs), strict=True)]
        lengths = indexing.where_v2(finished, lengths, time + 1)
        return time + 1, ends if decoder.tracks_own_finished else ends | finished, rows, new, inputs, lengths

    start = 0, finished, rows, state, inputs, constants.zeros_like(finished, dtypes.int32)
    _, _, rows, state, _, lengths = while_loop(
        lambda _, done, *rest: ~reductions.reduce_all(done), body, start, maximum_iterations=limit
    )
    return nest.pack_sequence_as(decoder.output_size, [array.stack() for array in rows]), state, lengths


@export("contrib.seq2seq.dynamic_decode")
def dynamic_decode(
    decoder: Any,
    output_time_major: bool = False,
    impute_finished: bool = False,
    maximum_iterations: TensorLike = None,
    parallel_iterations: int = 32,
    swap_memory: bool = False,
    scope: Any = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """The outputs, the last state and the lengths. With `impute_finished`, a finished sequence gives zeros and rests.

    `parallel_iterations` and `swap_memory` change no result.
    """
    if not isinstance(decoder, Decoder):
        raise TypeError(f"dynamic_decode needs a Decoder, not {decoder!r}")
    with variable_scope(scope, "decoder"):
        limit = None if maximum_iterations is None else convert(maximum_iterations, dtypes.int32)
        if limit is not None:
            dims_.with_rank(limit.spec.dims, 0, "maximum_iterations")
        if _is_teacher_forced(decoder) and not kwargs:
            outputs, state, lengths = _teacher_forced(decoder, output_time_major, impute_finished, limit)
        else:
            outputs, state, lengths = _step_by_step(decoder, impute_finished, limit, kwargs)
            outputs, state = decoder.finalize(outputs, state, lengths)
            outputs = outputs if output_time_major else nest.map_structure(transpose_batch_time, outputs)
    return (outputs, state) if releases.DECODING_GIVES_NO_LENGTHS else (outputs, state, lengths)
