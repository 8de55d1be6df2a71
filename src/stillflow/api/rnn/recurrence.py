"""The loop and the gates that `tf.nn`'s cells, Keras's layers and conditional random fields share."""

from collections.abc import Callable
from typing import Any

from stillflow.api import arrays, constants, functional, math, nest
from stillflow.api.namespace import export
from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.operand import Operand
from stillflow.core.shapes import as_dims
from stillflow.core.tensor import Tensor
from stillflow.ops.common import only_where

Step = Callable[[Any, Any], tuple[Any, Any]]
"""From one step's inputs and the state to its outputs and the next state."""


def size_of(x: Any, axis: int) -> Any:
    """A number if it is known, and a tensor otherwise."""
    dims = as_dims(x.shape)
    return arrays.shape(x)[axis] if dims is None or dims[axis] is None else dims[axis]


@export("contrib.rnn.transpose_batch_time")
def transpose_batch_time(x: Any) -> Any:
    """Swaps the first two axes."""
    x = convert(x)
    dims_.check_min_rank(x.spec.dims, 2, "a batch of sequences")
    rest = constants.range_(2, arrays.rank(x)) if x.spec.rank is None else None
    return arrays.transpose(x, [1, 0, *range(2, x.spec.rank)] if rest is None else arrays.concat([[1, 0], rest], 0))


def vector_of_lengths(lengths: Any) -> Any:
    """The length of each sequence, as int32."""
    lengths = convert(lengths, name="sequence_length")
    if lengths.spec.rank not in (None, 1):
        raise ValueError(f"sequence_length must hold one length for each sequence, but has the shape {lengths.shape}")
    return arrays.ensure_shape(math.cast(lengths, dtypes.int32), [None])


def steps_within(lengths: Any, steps: Any) -> Any:
    """A mask of shape [steps, batch]."""
    return arrays.expand_dims(constants.range_(steps), 1) < vector_of_lengths(lengths)


def widened(mask: Any, x: Tensor) -> Any:
    """A mask for the leading axes of `x`, with the axes that let it broadcast."""
    return mask[(..., *[None] * (len(x.shape) - len(mask.shape)))]


def carry(active: Any, new: Any, old: Any) -> Any:
    """The new rows where a sequence is active, and the old elsewhere. What has no rows is always new."""

    def choose(fresh: Any, stale: Any) -> Any:
        return apply("Select", active, fresh, stale) if isinstance(fresh, Operand) and fresh.shape.rank != 0 else fresh

    return nest.pack_sequence_as(new, list(map(choose, nest.flatten(new), nest.flatten(old))))


def recur(
    step: Step, inputs: Any, state: Any, mask: Any = None, held: Any = (), reverse: bool = False, unroll: bool = False
) -> tuple[Any, Any]:
    """Runs over axis 0 of the inputs, and gives the stacked outputs and the last state.

    Where the mask is false the state stands still and the output is zero or, if `held` gives a first one, repeated.
    """
    holds = bool(nest.flatten(held))

    def advance(carried: Any, items: Any) -> tuple[Any, Any]:
        (state, last), (x, active) = carried, items
        y, new = step(x, state)
        if mask is None:
            return (new, last), y
        y = carry(active, y, last) if holds else y
        return (carry(active, new, state), y if holds else last), y

    loop: Any = _unrolled if unroll else functional.sweep
    (state, _), outputs = loop(advance, (state, held), (inputs, () if mask is None else mask), reverse, "while")
    if mask is not None and not holds:
        outputs = nest.map_structure(lambda y: only_where(widened(mask, y), y), outputs)
    return outputs, state


def _unrolled(advance: Any, state: Any, sequences: Any, reverse: bool, name: str) -> tuple[Any, Any]:
    steps = list(zip(*map(arrays.unstack, nest.flatten(sequences)), strict=True))
    order, outputs = -1 if reverse else 1, []
    for items in steps[::order]:
        state, output = advance(state, nest.pack_sequence_as(sequences, items))
        outputs.append(output)
    return state, nest.map_structure(lambda *column: arrays.stack(column[::order]), *outputs)


def batch_and_dtype(inputs: Any, batch_size: Any, dtype: Any) -> tuple[Any, Any]:
    """Reads the arguments of a cell's `get_initial_state`."""
    if inputs is not None:
        return size_of(inputs, 0), inputs.dtype
    if batch_size is None or dtype is None:
        raise ValueError("an initial state needs either inputs, or a batch size and a dtype")
    return batch_size, dtype


def zero_state(sizes: Any, batch_size: Any, dtype: Any) -> Any:
    """A batch of zeros for each of the sizes or shapes."""
    if isinstance(batch_size, Operand) and batch_size.shape.rank != 0:
        batch_size = arrays.reshape(batch_size, [])
    return nest.map_structure(lambda size: constants.zeros([batch_size, *(as_dims(size) or ())], dtype), sizes)


def tanh(x: Any) -> Any:
    """The default activation."""
    return apply("Tanh", x)


def lstm(
    scores: Any, c: Any, activation: Any, gate: Any = math.sigmoid, peepholes: Any = None, settle: Any = None
) -> tuple[Any, Any]:
    """The output and the new memory, from the scores of the input gate, candidate, forget gate and output gate."""
    i, j, f, o = scores
    if peepholes:
        i, f = i + peepholes[0] * c, f + peepholes[1] * c
    c = gate(f) * c + gate(i) * activation(j)
    c = settle(c) if settle else c
    return gate(o + peepholes[2] * c if peepholes else o) * activation(c), c


def blend(update: Any, old: Any, candidate: Any) -> Any:
    """The state of a gated unit, which keeps the share `update` of the old one."""
    return update * old + (1 - update) * candidate
