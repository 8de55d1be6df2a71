"""Decoders that take a list of steps, and build ops for each. They give the list of outputs and the last state."""

from typing import Any

from stillflow.api import arrays, constants, nest, nn
from stillflow.api.namespace import export
from stillflow.api.rnn.cell import depth_of, linear
from stillflow.api.rnn.recurrence import size_of
from stillflow.api.seq2seq.attention import additive_scores, weighted
from stillflow.api.seq2seq.helpers import best_ids
from stillflow.api.seq2seq.loss import legacy
from stillflow.api.variable_scope import get_variable, get_variable_scope, variable_scope
from stillflow.core import dims as dims_
from stillflow.core.apply import apply, convert


def _unroll(step: Any, inputs: Any, state: Any, loop_function: Any) -> tuple[list[Any], Any]:
    outputs: list[Any] = []
    for time, x in enumerate(inputs):
        if outputs:
            get_variable_scope().reuse_variables()
        if outputs and loop_function is not None:
            with variable_scope("loop_function", reuse=True):
                x = loop_function(outputs[-1], time)
        output, state = step(x, state)
        outputs.append(output)
    return outputs, state


@export(*legacy("rnn_decoder"))
def rnn_decoder(
    decoder_inputs: Any, initial_state: Any, cell: Any, loop_function: Any = None, scope: Any = None
) -> Any:
    """Runs a cell. With `loop_function(last_output, step)`, that gives every input after the first."""
    with variable_scope(scope or "rnn_decoder"):
        return _unroll(cell, decoder_inputs, initial_state, loop_function)


@export("contrib.legacy_seq2seq.python.ops.seq2seq._extract_argmax_and_embed", "nn.seq2seq._extract_argmax_and_embed")
def feeding_back(embedding: Any, output_projection: Any = None, update_embedding: bool = True) -> Any:
    """A loop function that embeds the likeliest symbol."""

    def loop_function(output: Any, _: int) -> Any:
        logits = output if output_projection is None else nn.xw_plus_b(output, *output_projection)
        vectors = nn.embedding_lookup(embedding, best_ids(logits))
        return vectors if update_embedding else arrays.stop_gradient(vectors)

    return loop_function


def check_projection(projection: Any, symbols: int) -> None:
    """Its weights and biases must give a logit for each symbol."""
    for part, dims in zip(projection or (), [(None, symbols), (symbols,)], strict=False):
        dims_.merge(convert(part).spec.dims, dims)


def _embedded(inputs: Any, shape: list[int], projection: Any, feed_previous: bool, update: bool) -> tuple[Any, Any]:
    """The steps' vectors from a new table, and the loop function."""
    check_projection(projection, shape[0])
    table = get_variable("embedding", shape)
    vectors = [nn.embedding_lookup(table, ids) for ids in inputs]
    return vectors, feeding_back(table, projection, update) if feed_previous else None


@export(*legacy("embedding_rnn_decoder"))
def embedding_rnn_decoder(
    decoder_inputs: Any,
    initial_state: Any,
    cell: Any,
    num_symbols: int,
    embedding_size: int,
    output_projection: Any = None,
    feed_previous: bool = False,
    update_embedding_for_previous: bool = True,
    scope: Any = None,
) -> Any:
    """`rnn_decoder` for ids. With `feed_previous` it reads its own likeliest symbols."""
    with variable_scope(scope or "embedding_rnn_decoder"):
        options = output_projection, feed_previous, update_embedding_for_previous
        inputs, loop_function = _embedded(decoder_inputs, [num_symbols, embedding_size], *options)
        return rnn_decoder(inputs, initial_state, cell, loop_function)


@export(*legacy("attention_decoder"))
def attention_decoder(
    decoder_inputs: Any,
    initial_state: Any,
    attention_states: Any,
    cell: Any,
    output_size: int | None = None,
    num_heads: int = 1,
    loop_function: Any = None,
    dtype: Any = None,
    scope: Any = None,
    initial_state_attention: bool = False,
) -> Any:
    """`rnn_decoder`, with additive attention over [batch, steps, depth] states, which the cell's state queries."""
    if not decoder_inputs or num_heads < 1:
        raise ValueError("an attention decoder needs at least one input and one head")
    memory = convert(attention_states)
    depth, heads = depth_of(memory.shape.with_rank(3)), []
    with variable_scope(scope or "attention_decoder", dtype=dtype):
        for head in range(num_heads):
            kernel = get_variable(f"AttnW_{head}", [1, 1, depth, depth])
            keys = arrays.reshape(memory, [-1, depth]) @ kernel[0, 0]
            heads.append((arrays.reshape(keys, arrays.shape(memory)), get_variable(f"AttnV_{head}", [depth])))

        def attend(state: Any) -> list[Any]:
            contexts = []
            for head, (keys, v) in enumerate(heads):
                with variable_scope(f"Attention_{head}"):
                    scores = additive_scores(linear(nest.flatten(state), depth, True), keys, v)
                contexts.append(weighted(apply("Softmax", scores), memory))
            return contexts

        def step(x: Any, carried: Any) -> Any:
            state, contexts = carried
            x = convert(x)
            output, state = cell(linear([x, *contexts], depth_of(x.shape), True), state)
            with variable_scope(get_variable_scope(), reuse=initial_state_attention or None):
                contexts = attend(state)
            with variable_scope("AttnOutputProjection"):
                return linear([output, *contexts], output_size or cell.output_size, True), (state, contexts)

        blank = constants.zeros([size_of(convert(decoder_inputs[0]), 0), depth], memory.dtype)
        start = initial_state, attend(initial_state) if initial_state_attention else [blank] * num_heads
        outputs, (state, _) = _unroll(step, decoder_inputs, start, loop_function)
    return outputs, state


@export(*legacy("embedding_attention_decoder"))
def embedding_attention_decoder(
    decoder_inputs: Any,
    initial_state: Any,
    attention_states: Any,
    cell: Any,
    num_symbols: int,
    embedding_size: int,
    num_heads: int = 1,
    output_size: int | None = None,
    output_projection: Any = None,
    feed_previous: bool = False,
    update_embedding_for_previous: bool = True,
    dtype: Any = None,
    scope: Any = None,
    initial_state_attention: bool = False,
) -> Any:
    """`attention_decoder` for ids."""
    with variable_scope(scope or "embedding_attention_decoder", dtype=dtype):
        options = output_projection, feed_previous, update_embedding_for_previous
        inputs, loop_function = _embedded(decoder_inputs, [num_symbols, embedding_size], *options)
        given = inputs, initial_state, attention_states, cell, output_size, num_heads, loop_function
        return attention_decoder(*given, initial_state_attention=initial_state_attention)
