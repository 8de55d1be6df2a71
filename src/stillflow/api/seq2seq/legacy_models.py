"""An encoder and a decoder over lists of steps. Each model gives the decoder's outputs and its last state."""

import copy
import functools
from collections.abc import Iterator
from typing import Any

from stillflow.api import arrays, nest, nn
from stillflow.api.control_flow import cond
from stillflow.api.namespace import export
from stillflow.api.rnn.networks import static_rnn
from stillflow.api.rnn.wrappers import EmbeddingWrapper, OutputProjectionWrapper
from stillflow.api.seq2seq import legacy_decoders as decoders
from stillflow.api.seq2seq.loss import legacy, loss_of_steps, sequence_loss_by_example
from stillflow.api.variable_scope import get_variable, get_variable_scope, variable_scope
from stillflow.core import dtypes, releases
from stillflow.core.graph import op_scope
from stillflow.core.operand import Operand

_UNUSED = "_copy_before_use"


def _tensors_of(cell: Any) -> Iterator[Any]:
    for leaf in nest.flatten(list(vars(cell).values())):
        if isinstance(leaf, Operand):
            yield leaf
        elif hasattr(type(leaf), "state_size"):
            yield from _tensors_of(leaf)


def _twin(cell: Any) -> Any:
    """A cell for an encoder, with weights of its own even after the decoder of an earlier bucket has built this one."""
    if not releases.CELLS_OWN_THEIR_WEIGHTS:
        return cell
    shared = {id(tensor): tensor for tensor in _tensors_of(cell)}
    if _UNUSED not in vars(cell):
        vars(cell)[_UNUSED] = functools.partial(copy.deepcopy, copy.deepcopy(cell, dict(shared)))
    return vars(cell)[_UNUSED](shared)


def _encode(cell: Any, inputs: Any, symbols: int, size: int) -> Any:
    return static_rnn(EmbeddingWrapper(cell, symbols, size), inputs, dtype=get_variable_scope().dtype)


def _with_logits(cell: Any, symbols: int, projection: Any) -> Any:
    return OutputProjectionWrapper(cell, symbols) if projection is None else cell


def _either_way(decode: Any, feed_previous: Any) -> Any:
    """Calls `decode(feed_previous, update_embedding)`. For a tensor both decoders are built, and share weights."""
    if not isinstance(feed_previous, Operand):
        return decode(feed_previous, True)

    def branch(feeds: bool) -> Any:
        with variable_scope(get_variable_scope(), reuse=None if feeds else True):
            return decode(feeds, False)

    return tuple(cond(feed_previous, lambda: branch(True), lambda: branch(False), strict=True))


@export(*legacy("basic_rnn_seq2seq"))
def basic_rnn_seq2seq(
    encoder_inputs: Any, decoder_inputs: Any, cell: Any, dtype: Any = dtypes.float32, scope: Any = None
) -> Any:
    """The decoder starts from the encoder's last state. Each has its own weights."""
    with variable_scope(scope or "basic_rnn_seq2seq"):
        return decoders.rnn_decoder(decoder_inputs, static_rnn(_twin(cell), encoder_inputs, dtype=dtype)[1], cell)


@export(*legacy("tied_rnn_seq2seq"))
def tied_rnn_seq2seq(
    encoder_inputs: Any,
    decoder_inputs: Any,
    cell: Any,
    loop_function: Any = None,
    dtype: Any = dtypes.float32,
    scope: Any = None,
) -> Any:
    """`basic_rnn_seq2seq`, with one set of weights."""
    with variable_scope("combined_tied_rnn_seq2seq") as outer:
        _, state = static_rnn(cell, encoder_inputs, dtype=dtype, scope=scope or "tied_rnn_seq2seq")
        outer.reuse_variables()
        return decoders.rnn_decoder(decoder_inputs, state, cell, loop_function, scope or "tied_rnn_seq2seq")


def _decode_ids(inputs: Any, state: Any, cell: Any, shape: Any, projection: Any, feed_previous: Any) -> Any:
    cell = _with_logits(cell, shape[0], projection)
    decode = functools.partial(decoders.embedding_rnn_decoder, inputs, state, cell, shape[0], shape[1], projection)
    return _either_way(decode, feed_previous)


@export(*legacy("embedding_rnn_seq2seq"))
def embedding_rnn_seq2seq(
    encoder_inputs: Any,
    decoder_inputs: Any,
    cell: Any,
    num_encoder_symbols: int,
    num_decoder_symbols: int,
    embedding_size: int,
    output_projection: Any = None,
    feed_previous: Any = False,
    dtype: Any = None,
    scope: Any = None,
) -> Any:
    """`basic_rnn_seq2seq` for ids. It gives logits, unless the caller has an `output_projection` to apply."""
    with variable_scope(scope or "embedding_rnn_seq2seq", dtype=dtype):
        _, state = _encode(_twin(cell), encoder_inputs, num_encoder_symbols, embedding_size)
        shape = num_decoder_symbols, embedding_size
        return _decode_ids(decoder_inputs, state, cell, shape, output_projection, feed_previous)


@export(*legacy("embedding_tied_rnn_seq2seq"))
def embedding_tied_rnn_seq2seq(
    encoder_inputs: Any,
    decoder_inputs: Any,
    cell: Any,
    num_symbols: int,
    embedding_size: int,
    num_decoder_symbols: int | None = None,
    output_projection: Any = None,
    feed_previous: Any = False,
    dtype: Any = None,
    scope: Any = None,
) -> Any:
    """`embedding_rnn_seq2seq`, with one table and one set of weights."""
    with variable_scope(scope or "embedding_tied_rnn_seq2seq", dtype=dtype) as entered:
        decoders.check_projection(output_projection, num_symbols)
        table = get_variable("embedding", [num_symbols, embedding_size])
        inputs = [[nn.embedding_lookup(table, ids) for ids in steps] for steps in (encoder_inputs, decoder_inputs)]
        cell = _with_logits(cell, num_decoder_symbols or num_symbols, output_projection)

        def decode(feeds: bool, update: bool) -> Any:
            loop_function = decoders.feeding_back(table, output_projection, update) if feeds else None
            return tied_rnn_seq2seq(inputs[0], inputs[1], cell, loop_function, entered.dtype)

        return _either_way(decode, feed_previous)


@export(*legacy("embedding_attention_seq2seq"))
def embedding_attention_seq2seq(
    encoder_inputs: Any,
    decoder_inputs: Any,
    cell: Any,
    num_encoder_symbols: int,
    num_decoder_symbols: int,
    embedding_size: int,
    num_heads: int = 1,
    output_projection: Any = None,
    feed_previous: Any = False,
    dtype: Any = None,
    scope: Any = None,
    initial_state_attention: bool = False,
) -> Any:
    """`embedding_rnn_seq2seq`, with attention over the encoder's outputs."""
    with variable_scope(scope or "embedding_attention_seq2seq", dtype=dtype):
        outputs, state = _encode(_twin(cell), encoder_inputs, num_encoder_symbols, embedding_size)
        cell = _with_logits(cell, num_decoder_symbols, output_projection)
        given = decoder_inputs, state, arrays.stack(outputs, 1), cell, num_decoder_symbols, embedding_size, num_heads
        decode = functools.partial(decoders.embedding_attention_decoder, *given, None, output_projection)
        return _either_way(functools.partial(decode, initial_state_attention=initial_state_attention), feed_previous)


@export("contrib.legacy_seq2seq.one2many_rnn_seq2seq")
def one2many_rnn_seq2seq(
    encoder_inputs: Any,
    decoder_inputs_dict: Any,
    enc_cell: Any,
    dec_cells_dict: Any,
    num_encoder_symbols: int,
    num_decoder_symbols_dict: Any,
    embedding_size: int,
    feed_previous: Any = False,
    dtype: Any = None,
    scope: Any = None,
) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """`embedding_rnn_seq2seq` with several decoders. It gives their outputs and their states, by name."""
    if missing := set(decoder_inputs_dict) - set(dec_cells_dict):
        raise ValueError(f"dec_cells_dict has no cell for {missing}")
    outputs, states = {}, {}
    with variable_scope(scope or "one2many_rnn_seq2seq", dtype=dtype):
        _, state = _encode(enc_cell, encoder_inputs, num_encoder_symbols, embedding_size)
        for key, inputs in decoder_inputs_dict.items():
            with variable_scope(f"one2many_decoder_{key}"):
                shape = num_decoder_symbols_dict[key], embedding_size
                outputs[key], states[key] = _decode_ids(inputs, state, dec_cells_dict[key], shape, None, feed_previous)
    return outputs, states


@export("nn.seq2seq.one2many_rnn_seq2seq")
def one2many_with_one_cell(encoder_inputs: Any, decoder_inputs_dict: Any, cell: Any, *args: Any, **kwargs: Any) -> Any:
    """The first form of `one2many_rnn_seq2seq`, in which one cell describes the encoder and all decoders."""
    cells = {key: _twin(cell) for key in decoder_inputs_dict}
    return one2many_rnn_seq2seq(encoder_inputs, decoder_inputs_dict, _twin(cell), cells, *args, **kwargs)


@export(*legacy("model_with_buckets"))
def model_with_buckets(
    encoder_inputs: Any,
    decoder_inputs: Any,
    targets: Any,
    weights: Any,
    buckets: Any,
    seq2seq: Any,
    softmax_loss_function: Any = None,
    per_example_loss: bool = False,
    name: str | None = None,
) -> tuple[list[Any], list[Any]]:
    """The outputs and the loss of a model for each pair of lengths. All share their variables."""
    for what, steps, side in ("encoder_inputs", encoder_inputs, 0), ("targets", targets, 1), ("weights", weights, 1):
        if len(steps) < buckets[-1][side]:
            raise ValueError(f"the last bucket needs {buckets[-1][side]} {what}, but there are {len(steps)}")
    loss: Any = sequence_loss_by_example if per_example_loss else loss_of_steps
    outputs, losses = list[Any](), []
    with op_scope(name, "model_with_buckets", *encoder_inputs):
        for source, target in buckets:
            with variable_scope(get_variable_scope(), reuse=True if outputs else None):
                outputs.append(seq2seq(encoder_inputs[:source], decoder_inputs[:target])[0])
                given = outputs[-1], targets[:target], weights[:target]
                losses.append(loss(*given, softmax_loss_function=softmax_loss_function))
    return outputs, losses
