"""Connectionist temporal classification: labels that are not aligned with the steps."""

from typing import Any

from stillflow.api import arrays, constants, indexing, math, reductions
from stillflow.api.arguments import TensorLike, either
from stillflow.api.namespace import export
from stillflow.api.rnn.recurrence import size_of, transpose_batch_time
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.sparse_tensor import SparseTensor
from stillflow.ops.common import only_where


@export("nn.ctc_loss")
def ctc_loss(
    labels: Any,
    inputs: TensorLike = None,
    sequence_length: TensorLike = None,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
    time_major: bool = True,
    logits: TensorLike = None,
) -> Any:
    """The negative log-probability of each row of sparse labels. The last class is the blank."""
    inputs = either("logits", logits, "inputs", inputs)
    if isinstance(inputs, SparseTensor):  # Before 1.0 the logits came first.
        labels, inputs = inputs, labels
    if not isinstance(labels, SparseTensor):
        raise TypeError(f"the labels of ctc_loss must be a SparseTensor, not {labels!r}")
    return apply(
        "CTCLoss",
        inputs if time_major else transpose_batch_time(inputs),
        labels.indices,
        labels.values,
        sequence_length,
        preprocess_collapse_repeated=bool(preprocess_collapse_repeated),
        ctc_merge_repeated=bool(ctc_merge_repeated),
        ignore_longer_outputs_than_inputs=bool(ignore_longer_outputs_than_inputs),
    )[0]


@export("nn.ctc_loss_v2", "compat.v2.nn.ctc_loss")
def ctc_loss_v2(
    labels: Any,
    logits: TensorLike,
    label_length: TensorLike,
    logit_length: TensorLike,
    logits_time_major: bool = True,
    unique: Any = None,
    blank_index: Any = None,
    name: str | None = None,
) -> Any:
    """`ctc_loss` with any class as the blank. For dense labels that is 0 by default. `unique` changes no result."""
    with op_scope(name, "ctc_loss", logits):
        if not isinstance(labels, SparseTensor):
            labels = convert(labels)
            places = indexing.where(indexing.sequence_mask(label_length, size_of(labels, 1)))
            shape = arrays.shape(labels, out_type=dtypes.int64)
            labels = SparseTensor(places, indexing.gather_nd(labels, places), shape)
        elif blank_index is None:
            raise ValueError("sparse labels need a blank_index")
        logits, ids = convert(logits), math.cast(labels.values, dtypes.int32)
        blank = (0 if blank_index is None else blank_index) % size_of(logits, 2)
        logits = arrays.concat([logits[:, :, :blank], logits[:, :, blank + 1 :], logits[:, :, blank : blank + 1]], 2)
        labels = SparseTensor(labels.indices, indexing.where(ids < blank, ids, ids - 1), labels.dense_shape)
        return ctc_loss(labels, logits, math.cast(logit_length, dtypes.int32), time_major=logits_time_major)


def _decoded(outputs: list[Any]) -> tuple[list[SparseTensor], Any]:
    paths = len(outputs) // 3
    return [SparseTensor(*outputs[rank:-1:paths]) for rank in range(paths)], outputs[-1]


@export("nn.ctc_greedy_decoder")
def ctc_greedy_decoder(inputs: TensorLike, sequence_length: TensorLike, merge_repeated: bool = True) -> Any:
    """A list of one sparse tensor with the best class of each step, less blanks, and minus the sum of those logits."""
    return _decoded(apply("CTCGreedyDecoder", inputs, sequence_length, merge_repeated=bool(merge_repeated)))


@export("nn.ctc_beam_search_decoder")
def ctc_beam_search_decoder(
    inputs: TensorLike,
    sequence_length: TensorLike,
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
) -> Any:
    """A sparse tensor for each of the best labellings, and their log-probabilities."""
    attrs: dict[str, Any] = {"beam_width": beam_width, "top_paths": top_paths, "merge_repeated": bool(merge_repeated)}
    return _decoded(apply("CTCBeamSearchDecoder", inputs, sequence_length, **attrs))


@export("nn.ctc_beam_search_decoder_v2", "compat.v2.nn.ctc_beam_search_decoder")
def ctc_beam_search_decoder_v2(
    inputs: TensorLike, sequence_length: TensorLike, beam_width: int = 100, top_paths: int = 1
) -> Any:
    """`ctc_beam_search_decoder`, which keeps a label that comes twice."""
    return ctc_beam_search_decoder(inputs, sequence_length, beam_width, top_paths, merge_repeated=False)


def _packed(labels: Any, kept: Any, width: Any) -> Any:
    """The kept labels of each row, followed by zeros."""
    places = reductions.cumsum(math.cast(kept, dtypes.int32), 1) - 1
    moves = math.equal(places[:, :, None], constants.range_(width)) & kept[:, :, None]
    return reductions.reduce_sum(only_where(moves, labels[:, :, None]), 1)


@export("nn.collapse_repeated")
def collapse_repeated(labels: TensorLike, seq_length: TensorLike, name: str | None = None) -> Any:
    """Dense labels with each run made one, and their new lengths."""
    with op_scope(name, "collapse_repeated_labels", labels, seq_length):
        labels, seq_length = convert(labels), convert(seq_length)
        starts = [constants.ones_like(labels[:, :1], dtypes.bool_), math.not_equal(labels[:, 1:], labels[:, :-1])]
        kept = arrays.concat(starts, 1) & indexing.sequence_mask(seq_length, size_of(labels, 1))
        lengths = reductions.reduce_sum(math.cast(kept, dtypes.int32), 1)
        return _packed(labels, kept, reductions.reduce_max(lengths)), math.cast(lengths, seq_length.dtype)


@export("nn.ctc_unique_labels")
def ctc_unique_labels(labels: TensorLike, name: str | None = None) -> Any:
    """Each row's different labels, padded with zeros, and the place of each label among them."""
    with op_scope(name, "ctc_unique_labels", labels):
        labels = math.cast(labels, dtypes.int64)
        width = size_of(labels, 1)
        firsts = apply(
            "ArgMax",
            math.cast(math.equal(labels[:, :, None], labels[:, None]), dtypes.int32),
            2,
            output_type=dtypes.int32,
        )
        kept = math.equal(firsts, constants.range_(width))
        ranks = reductions.cumsum(math.cast(kept, dtypes.int32), 1) - 1
        return _packed(labels, kept, width), indexing.gather(ranks, firsts, batch_dims=1)
