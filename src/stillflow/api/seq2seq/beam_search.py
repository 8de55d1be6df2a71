"""Decoding that keeps the best few continuations of each sequence."""

import collections
from typing import Any

import numpy as np

from stillflow.api import arrays, constants, functional, indexing, math, nest, reductions
from stillflow.api.arguments import TensorLike, as_list, fixed_value
from stillflow.api.blocks import sizes_of
from stillflow.api.namespace import export, publish
from stillflow.api.rnn.recurrence import size_of
from stillflow.api.seq2seq.attention_wrapper import AttentionWrapperState
from stillflow.api.seq2seq.decoder import CellDecoder
from stillflow.api.seq2seq.helpers import embedder, tokens
from stillflow.api.tensor_array import TensorArray
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.shapes import TensorShape, as_dims


def _record(name: str, fields: str, doc: str) -> Any:
    kind = collections.namedtuple(name, fields)  # type: ignore[misc]
    kind.__doc__ = doc
    return publish(kind, f"contrib.seq2seq.{name}")


BeamSearchDecoderState = _record(
    "BeamSearchDecoderState",
    "cell_state log_probs finished lengths accumulated_attention_probs",
    "What is known of each beam.",
)
BeamSearchDecoderOutput = _record(
    "BeamSearchDecoderOutput", "scores predicted_ids parent_ids", "Each beam's score, its id and the beam it continues."
)
FinalBeamSearchDecoderOutput = _record(
    "FinalBeamSearchDecoderOutput", "predicted_ids beam_search_decoder_output", "The whole beams, and every step."
)


@export("contrib.seq2seq.tile_batch")
def tile_batch(t: Any, multiplier: TensorLike, name: str | None = None) -> Any:
    """Repeats each row of each tensor in place."""

    def repeat(x: Any) -> Any:
        if not (x := convert(x)).spec.rank:
            raise ValueError(f"tile_batch needs tensors of a known rank above 0, not {x}")
        batch, *rest = sizes_of(x)
        return arrays.reshape(arrays.tile(x[:, None], [1, multiplier, *[1] * len(rest)]), [batch * multiplier, *rest])

    with op_scope(name, "tile_batch", *nest.flatten(t)):
        return nest.map_structure(repeat, t)


def _pick(x: Any, beams: Any) -> Any:
    return indexing.gather(x, beams, batch_dims=1)


def _lineage(parents: Any, lengths: Any) -> tuple[Any, Any, Any]:
    """For each step the beam that each final one comes from, whether the step counts, and the beams' own numbers."""
    steps, batch, width = sizes_of(parents, 3)
    within = (constants.range_(steps)[:, None] < lengths)[:, :, None]
    own = arrays.tile(constants.range_(width)[None], [batch, 1])
    parents = indexing.where_v2(within, parents, own)
    _, beams = functional.sweep(lambda beams, row: (_pick(row, beams), beams), own, parents, reverse=True)
    return beams, within, own


@export("contrib.seq2seq.gather_tree")
def gather_tree(
    step_ids: TensorLike, parent_ids: TensorLike, max_sequence_lengths: TensorLike, end_token: Any, name: Any = None
) -> Any:
    """Follows the parents back to give whole [steps, batch, beams] sequences, each padded with the end token."""
    with op_scope(name, "GatherTree", step_ids, parent_ids, max_sequence_lengths):
        beams, within, _ = _lineage(convert(parent_ids, dtypes.int32), convert(max_sequence_lengths, dtypes.int32))
        ids = indexing.gather(arrays.ensure_shape(step_ids, [None] * 3), beams, batch_dims=2)
        ends = reductions.cumsum(math.cast(math.equal(ids, end_token), dtypes.int32), 0)
        return indexing.where_v2(within & (ends < 1), ids, end_token)


def _has_rows(x: Any) -> bool:
    return not isinstance(x, TensorArray) and len(x.shape) > 0


def _on_rows(function: Any, structure: Any) -> Any:
    return nest.map_structure(lambda x: function(x) if _has_rows(x) else x, structure)


def _mean_alignments(state: Any) -> Any:
    states = [part for part in (state, *as_list(state)) if isinstance(part, AttentionWrapperState)]
    if not states:
        raise ValueError("coverage_penalty_weight needs a cell with an AttentionWrapper")
    return reductions.reduce_mean([reductions.reduce_mean(as_list(part.alignments), 0) for part in states], 0)


@export("contrib.seq2seq.BeamSearchDecoder")
class BeamSearchDecoder(CellDecoder):
    """The first state, and any attention's memory, must have come through `tile_batch`."""

    def __init__(
        self,
        cell: Any,
        embedding: Any,
        start_tokens: TensorLike,
        end_token: TensorLike,
        initial_state: Any,
        beam_width: int,
        output_layer: Any = None,
        length_penalty_weight: TensorLike = 0.0,
        coverage_penalty_weight: TensorLike = 0.0,
        reorder_tensor_arrays: bool = True,
    ) -> None:
        super().__init__(cell, output_layer)
        start, self._end_token = tokens(start_tokens, end_token)
        self._embedding_fn, self._beam_width, self._batch_size = embedder(embedding), beam_width, arrays.size(start)
        self._length_penalty_weight, self._coverage_penalty_weight = length_penalty_weight, coverage_penalty_weight
        self._covers = fixed_value(convert(coverage_penalty_weight)) != 0
        self._reorder_tensor_arrays = reorder_tensor_arrays
        self._initial_cell_state = _on_rows(self._split, initial_state)
        self._start_tokens = arrays.tile(start[:, None], [1, beam_width])
        self._start_inputs = self._embedding_fn(self._start_tokens)

    batch_size = property(lambda self: self._batch_size)
    tracks_own_finished = property(lambda self: True)

    @property
    def output_size(self) -> Any:
        return BeamSearchDecoderOutput(*[TensorShape([self._beam_width])] * 3)

    @property
    def output_dtype(self) -> Any:
        return BeamSearchDecoderOutput(nest.flatten(self._initial_cell_state)[0].dtype, dtypes.int32, dtypes.int32)

    def _split(self, x: Any) -> Any:
        return arrays.reshape(x, [self._batch_size, self._beam_width, *sizes_of(x)[1:]])

    def _merge(self, x: Any) -> Any:
        return arrays.reshape(x, [self._batch_size * self._beam_width, *sizes_of(x)[2:]])

    def initialize(self, name: str | None = None) -> Any:
        # Only the first beam is alive, or all would make the same choice.
        lengths, state = constants.zeros_like(self._start_tokens, dtypes.int64), self._initial_cell_state
        finished = math.cast(lengths, dtypes.int32) + constants.range_(self._beam_width) > 0
        dtype = self.output_dtype.scores
        log_probs = indexing.where_v2(finished, convert(-np.inf, dtype), convert(0, dtype))
        coverage = _mean_alignments(state) if self._covers else ()
        return finished, self._start_inputs, BeamSearchDecoderState(state, log_probs, finished, lengths, coverage)

    def _scores(self, totals: Any, is_end: Any, state: Any, coverage: Any) -> Any:
        """The log-probabilities with the penalties of Wu and others (2016)."""
        if fixed_value(convert(self._length_penalty_weight)) != 0:
            lengths = state.lengths[:, :, None] + math.cast(~is_end & ~state.finished[:, :, None], dtypes.int64)
            totals /= ((5 + math.cast(lengths, totals.dtype)) / 6) ** self._length_penalty_weight
        if not self._covers:
            return totals
        shares = math.minimum(indexing.where_v2(math.equal(coverage, 0), constants.ones_like(coverage), coverage), 1)
        penalty = reductions.reduce_sum(math.log(shares), 2) * math.cast(state.finished, totals.dtype)
        return totals + (penalty * self._coverage_penalty_weight)[:, :, None]

    def step(self, time: Any, inputs: Any, state: Any, name: str | None = None) -> Any:
        outputs, cell_state = self._cell(_on_rows(self._merge, inputs), _on_rows(self._merge, state.cell_state))
        logits, cell_state = self._projected(_on_rows(self._split, outputs)), _on_rows(self._split, cell_state)
        classes, dtype = size_of(logits, 2), logits.dtype
        is_end = math.equal(constants.range_(classes), self._end_token)
        only_end = indexing.where_v2(is_end, convert(0, dtype), convert(dtype.min, dtype))
        gains = indexing.where_v2(state.finished[:, :, None], only_end, apply("LogSoftmax", logits))
        totals, coverage = state.log_probs[:, :, None] + gains, state.accumulated_attention_probs
        if self._covers:
            coverage += _mean_alignments(cell_state) * math.cast(~state.finished, dtype)[:, :, None]
        flat = [self._batch_size, self._beam_width * classes]
        scores = arrays.reshape(self._scores(totals, is_end, state, coverage), flat)
        scores, best = indexing.top_k(scores, self._beam_width)
        ids, parents = best % classes, best // classes
        inherited = cell_state, state.finished, state.lengths, coverage
        cell_state, rests, lengths, coverage = _on_rows(lambda x: _pick(x, parents), inherited)
        finished, lengths = rests | math.equal(ids, self._end_token), lengths + math.cast(~rests, dtypes.int64)
        log_probs = _pick(arrays.reshape(totals, flat), best)
        inputs = self._embedding_fn(indexing.where_v2(reductions.reduce_all(finished), self._start_tokens, ids))
        state = BeamSearchDecoderState(cell_state, log_probs, finished, lengths, coverage)
        return BeamSearchDecoderOutput(scores, ids, parents), state, inputs, finished

    def _reorders(self, shape: TensorShape) -> bool:
        """TensorFlow leaves an array as it is if the batch size and its elements' first two sizes are all known."""
        sizes = as_dims(shape) or ()
        known = convert(self._batch_size).spec.value is not None and len(sizes) > 1 and None not in sizes[:2]
        return self._reorder_tensor_arrays and bool(sizes) and not known

    def finalize(self, outputs: Any, final_state: Any, sequence_lengths: Any) -> tuple[Any, Any]:
        lengths = math.cast(final_state.lengths, dtypes.int32)
        longest = reductions.reduce_max(lengths, 1)

        def reorder(history: Any) -> Any:
            if not (isinstance(history, TensorArray) and self._reorders(history.element_shape)):
                return history
            (beams, _, own), rows = _lineage(outputs.parent_ids, longest), history.stack()
            beams = indexing.where_v2(constants.range_(size_of(beams, 0))[:, None, None] < lengths, beams, own)
            by_beam = arrays.reshape(rows, [*sizes_of(beams), -1])
            return arrays.reshape(indexing.gather(by_beam, beams, batch_dims=2), sizes_of(rows))

        ids = gather_tree(outputs.predicted_ids, outputs.parent_ids, longest, self._end_token)
        cell_state = nest.map_structure(reorder, final_state.cell_state)
        return FinalBeamSearchDecoderOutput(ids, outputs), final_state._replace(cell_state=cell_state)
