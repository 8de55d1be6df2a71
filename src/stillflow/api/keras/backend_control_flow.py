"""The part of `keras.backend` for branches and loops."""

from collections.abc import Callable
from typing import Any

from stillflow.api import nest
from stillflow.api.functional import sweep
from stillflow.api.keras import backend
from stillflow.api.keras.backend_math import declare, public, tf
from stillflow.api.rnn.recurrence import size_of
from stillflow.core.apply import convert

declare("map_fn", "`tf.map_fn`.", lambda fn, elems, name=None, dtype=None: tf.map_fn(fn, elems, dtype, name=name))
declare(
    "foldl", "`tf.foldl`.", lambda fn, elems, initializer=None, name=None: tf.foldl(fn, elems, initializer, name=name)
)
declare(
    "foldr", "`tf.foldr`.", lambda fn, elems, initializer=None, name=None: tf.foldr(fn, elems, initializer, name=name)
)
declare(
    "in_test_phase",
    "`alt` in training and `x` otherwise.",
    lambda x, alt, training=None: backend.in_train_phase(alt, x, training),
)


def _select(condition: Any, chosen: Any, other: Any) -> Any:
    """The condition's axes are the first ones of the values."""
    chosen = convert(chosen)
    if (missing := len(chosen.shape) - len(condition.shape)) < 0:
        raise ValueError(f"the condition has more axes than the values: {condition.shape} and {chosen.shape}")
    return tf.where_v2(condition[(..., *[None] * missing)] if missing else condition, chosen, other)


@public
def switch(condition: Any, then_expression: Any, else_expression: Any) -> Any:
    """One of two values, or of the results of two functions. A condition with axes chooses for each element."""
    condition = convert(tf.cast(condition, tf.bool))
    first, second = (x if callable(x) else lambda x=x: x for x in (then_expression, else_expression))
    return _select(condition, first(), second()) if condition.shape.ndims else tf.cond(condition, first, second)


def _lengthened(rows: Any, length: Any) -> Any:
    padded = tf.pad(rows, [[0, length - size_of(rows, 0)], *[[0, 0]] * (len(rows.shape) - 1)])
    padded.set_shape([length if isinstance(length, int) else None, *rows.shape[1:]])
    return padded


@public
def rnn(
    step_function: Callable[[Any, Any], Any],
    inputs: Any,
    initial_states: Any,
    go_backwards: bool = False,
    mask: Any = None,
    constants: Any = None,
    unroll: bool = False,
    input_length: Any = None,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
) -> tuple[Any, Any, Any]:
    """Calls `step_function(x, states + constants) -> (output, states)` along time.

    Returns the last output, all outputs and the last states. A masked step keeps the states and repeats the output.
    Unless it is unrolled, it stops after `input_length` steps, and the later outputs are zero.
    """

    def turned(x: Any) -> Any:
        x = convert(x)
        return x if time_major else tf.transpose(x, [1, 0, *range(2, len(x.shape))])

    def call(x: Any, states: Any) -> tuple[Any, Any]:
        output, states_after = step_function(x, (*states, *(constants or ())))
        return output, nest.pack_sequence_as(states, nest.flatten(states_after))

    def step(carried: Any, items: Any) -> tuple[Any, Any]:
        (states, before), (x, *keep) = carried, items
        output, after = call(x, states)
        if keep:
            pairs = (after, output), (states, before)
            after, output = nest.map_structure(lambda new, old: _select(keep[0], new, old), *pairs)
        return (after, output if keep and not zero_output_for_mask else before), output

    masks = [] if mask is None else [tf.cast(mask[..., 0] if len(mask.shape) == 3 else mask, tf.bool)]
    rows = nest.map_structure(lambda x: turned(x)[::-1] if go_backwards else turned(x), [inputs, *masks])
    states = nest.map_structure(convert, list(initial_states))
    blank: Any = []
    if masks:
        blank = nest.map_structure(tf.zeros_like, call(nest.map_structure(lambda x: x[0], rows[0]), states)[0])
    length = size_of(nest.flatten(rows)[0], 0)
    if unroll or input_length is None or (isinstance(length, int) and convert(input_length).spec.value == length):
        (states, _), outputs = sweep(step, (states, blank), rows)
    else:
        (states, _), outputs = sweep(step, (states, blank), nest.map_structure(lambda x: x[:input_length], rows))
        outputs = nest.map_structure(lambda y: _lengthened(y, length), outputs)
    return nest.map_structure(lambda y: y[-1], outputs), nest.map_structure(turned, outputs), states
