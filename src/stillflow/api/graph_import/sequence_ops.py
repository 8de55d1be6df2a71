"""Candidate samplers and connectionist temporal classification."""

from typing import Any

from stillflow.api.candidate_sampler import draw, unigram_law
from stillflow.api.graph_import.converters import converts, same
from stillflow.core.tensor import Tensor
from stillflow.ops import candidates

same("CTCLoss", "preprocess_collapse_repeated ctc_merge_repeated ignore_longer_outputs_than_inputs")
same("CTCGreedyDecoder CTCBeamSearchDecoder", "beam_width top_paths merge_repeated")

_SAMPLING = "num_true num_sampled unique range_max seed seed2"
_UNIGRAMS = "unigrams vocab_file distortion num_reserved_ids num_shards shard"


def _by_formula(law: type[candidates.Uniform]) -> None:
    @converts(law.op_type, _SAMPLING)
    def convert(true: Tensor, **attrs: Any) -> Any:
        return list(draw("_Candidates", true, _law=law(attrs["range_max"]), **attrs))


_by_formula(candidates.Uniform)
_by_formula(candidates.LogUniform)


@converts(candidates.Fixed.op_type, f"{_SAMPLING} {_UNIGRAMS}")
def _fixed(true: Tensor, **attrs: Any) -> Any:
    counts = [attrs.pop(name) for name in _UNIGRAMS.split()]
    law = unigram_law(attrs["range_max"], attrs["num_sampled"] if attrs["unique"] else 1, *counts)
    return list(draw("_UnigramCandidates", true, _law=law, **attrs))
