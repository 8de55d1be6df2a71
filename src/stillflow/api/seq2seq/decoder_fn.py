"""The decoder of release 1.0, which a function steers.

`decoder_fn(time, state, input, output, context)` gives `(done, state, input, emitted, context)`. At time 0 the state
and the output are None.
"""

import functools
from typing import Any

from stillflow.api import arrays, constants, initializers, math, nest, nn
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export
from stillflow.api.rnn.cell import LSTMStateTuple, depth_of
from stillflow.api.rnn.raw import raw_rnn
from stillflow.api.rnn.recurrence import size_of, transpose_batch_time
from stillflow.api.seq2seq.attention import additive_scores, product_scores, weighted
from stillflow.api.seq2seq.helpers import best_ids, unstacked
from stillflow.api.variable_scope import get_variable, variable_scope
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope


@export("contrib.seq2seq.dynamic_rnn_decoder")
def dynamic_rnn_decoder(
    cell: Any,
    decoder_fn: Any,
    inputs: TensorLike = None,
    sequence_length: TensorLike = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Any = None,
    name: str | None = None,
) -> tuple[Any, Any, Any]:
    """The outputs, the last state and the last context. Unless the function says, the lengths decide what is done."""
    with op_scope(name, "dynamic_rnn_decoder", inputs, sequence_length):
        steps, has_context = None, False
        if inputs is not None:
            inputs = convert(inputs) if time_major else transpose_batch_time(inputs)
            # The function is called once more after the last step.
            padded = arrays.concat([inputs, constants.zeros_like(inputs[:1])], 0)
            steps = unstacked(padded)

        def loop_fn(time: Any, output: Any, state: Any, context: Any) -> Any:
            nonlocal has_context  # Without one of the function's own, the loop carries a dummy.
            x = None if steps is None else steps.read(time)
            done, state, x, emitted, context = decoder_fn(time, state, x, output, context if has_context else None)
            if output is None and context is not None:
                has_context = True
            if done is None and sequence_length is None:
                raise ValueError("decoder_fn does not say when it is done, so sequence_length is needed")
            return time >= math.cast(sequence_length, time.dtype) if done is None else done, x, state, emitted, context

        rows, state, context = raw_rnn(cell, loop_fn, parallel_iterations, swap_memory, scope)
        return rows.stack() if time_major else transpose_batch_time(rows.stack()), state, context


@export("contrib.seq2seq.simple_decoder_fn_train")
def simple_decoder_fn_train(encoder_state: Any, name: str | None = None) -> Any:
    """Starts from the encoder's state, and reads the true inputs."""

    def decoder_fn(time: Any, cell_state: Any, cell_input: Any, cell_output: Any, context_state: Any) -> Any:
        return None, encoder_state if cell_state is None else cell_state, cell_input, cell_output, context_state

    return decoder_fn


@export("contrib.seq2seq.simple_decoder_fn_inference")
def simple_decoder_fn_inference(
    output_fn: Any,
    encoder_state: Any,
    embeddings: Any,
    start_of_sequence_id: TensorLike,
    end_of_sequence_id: TensorLike,
    maximum_length: TensorLike,
    num_decoder_symbols: TensorLike,
    dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Any:
    """Reads the embedding of the likeliest symbol, and emits logits, for at most `maximum_length + 1` steps."""
    batch = size_of(nest.flatten(encoder_state)[0], 0)

    def decoder_fn(time: Any, cell_state: Any, cell_input: Any, cell_output: Any, context_state: Any) -> Any:
        if cell_input is not None:
            raise ValueError("a decoder_fn for inference takes no inputs")
        if cell_output is None:
            ids, done = constants.fill([batch], convert(start_of_sequence_id, dtype)), constants.fill([batch], False)
            cell_state, logits = encoder_state, constants.zeros([num_decoder_symbols])
        else:
            logits = cell_output if output_fn is None else output_fn(cell_output)
            ids = math.cast(best_ids(logits), dtype)
            done = math.equal(ids, end_of_sequence_id)
        done |= time > math.cast(maximum_length, time.dtype)
        return done, cell_state, nn.embedding_lookup(embeddings, ids), logits, context_state

    return decoder_fn


def _attending(plain: Any, encoder_state: Any, construct: Any, keys: Any, values: Any) -> Any:
    """A decoder_fn that sees the attention in place of the output, and passes it on beside the input."""

    def decoder_fn(time: Any, cell_state: Any, cell_input: Any, cell_output: Any, context_state: Any) -> Any:
        if cell_output is None:
            top = encoder_state[-1] if isinstance(encoder_state, tuple) else encoder_state
            attention = constants.zeros_like(top.h if isinstance(top, LSTMStateTuple) else top)
        else:
            attention = cell_output = construct(cell_output, keys, values)
        done, state, x, emitted, context = plain(time, cell_state, cell_input, cell_output, context_state)
        return done, state, arrays.concat([x, attention], 1), emitted, context

    return decoder_fn


@export("contrib.seq2seq.attention_decoder_fn_train")
def attention_decoder_fn_train(
    encoder_state: Any,
    attention_keys: Any,
    attention_values: Any,
    attention_score_fn: Any,
    attention_construct_fn: Any,
    name: str | None = None,
) -> Any:
    """`simple_decoder_fn_train`, with the results of `prepare_attention`. The last of them calls the one before."""
    plain = simple_decoder_fn_train(encoder_state)
    return _attending(plain, encoder_state, attention_construct_fn, attention_keys, attention_values)


@export("contrib.seq2seq.attention_decoder_fn_inference")
def attention_decoder_fn_inference(
    output_fn: Any,
    encoder_state: Any,
    attention_keys: Any,
    attention_values: Any,
    attention_score_fn: Any,
    attention_construct_fn: Any,
    embeddings: Any,
    start_of_sequence_id: TensorLike,
    end_of_sequence_id: TensorLike,
    maximum_length: TensorLike,
    num_decoder_symbols: TensorLike,
    dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Any:
    """`simple_decoder_fn_inference`, with the results of `prepare_attention`."""
    limits = start_of_sequence_id, end_of_sequence_id, maximum_length, num_decoder_symbols
    plain = simple_decoder_fn_inference(output_fn, encoder_state, embeddings, *limits, dtype)
    return _attending(plain, encoder_state, attention_construct_fn, attention_keys, attention_values)


@export("contrib.seq2seq.prepare_attention")
def prepare_attention(attention_states: Any, attention_option: str, num_units: int, reuse: bool = False) -> Any:
    """The keys, the values, a function that gives the context for a query, and one that gives the attention."""
    if attention_option not in ("bahdanau", "luong"):
        raise ValueError(f"attention_option must be 'bahdanau' or 'luong', not {attention_option!r}")
    states = convert(attention_states)
    depth = depth_of(states.shape)

    def weights(scope: Any, rows: int) -> Any:
        with variable_scope(scope, reuse=reuse or None):
            return get_variable("weights", [rows, num_units], states.dtype, initializers.GlorotUniform())

    keys = arrays.reshape(states, [-1, depth]) @ weights("attention_keys", depth)
    keys = arrays.reshape(keys, [size_of(states, 0), size_of(states, 1), num_units])
    if attention_option == "bahdanau":
        with variable_scope("attention_score", reuse=reuse or None):
            w, v = (
                get_variable("attnW", [num_units] * 2, states.dtype),
                get_variable("attnV", [num_units], states.dtype),
            )
    with variable_scope("attention_construct", reuse=reuse or None) as later:
        joining = functools.cache(functools.partial(weights, later))

    def score_fn(query: Any, keys: Any, values: Any) -> Any:
        scores = additive_scores(query @ w, keys, v) if attention_option == "bahdanau" else product_scores(query, keys)
        return weighted(apply("Softmax", scores), values)

    def construct_fn(attention_query: Any, attention_keys: Any, attention_values: Any) -> Any:
        both = arrays.concat([attention_query, score_fn(attention_query, attention_keys, attention_values)], 1)
        return both @ joining(depth_of(both.shape))

    return keys, states, score_fn, construct_fn
