"""The distribution of an attention that only moves forward (Raffel and others, 2017)."""

from typing import Any

import numpy as np

from stillflow.api import arrays, constants, functional, math
from stillflow.api.arguments import TensorLike
from stillflow.api.clipping import clip_by_value
from stillflow.api.namespace import export
from stillflow.api.reductions import cumprod, cumsum
from stillflow.core.apply import convert


@export("contrib.seq2seq.safe_cumprod")
def safe_cumprod(x: TensorLike, *args: Any, **kwargs: Any) -> Any:
    """`cumprod` of probabilities, by way of logarithms, so that its gradient is finite at zero."""
    x = convert(x, name="x")
    return math.exp(cumsum(math.log(clip_by_value(x, np.finfo(x.spec.dtype.numpy).tiny, 1)), *args, **kwargs))


@export("contrib.seq2seq.monotonic_attention")
def monotonic_attention(p_choose_i: TensorLike, previous_attention: TensorLike, mode: str) -> Any:
    """Where attention stops, given where it was and the chance of stopping at each step of the memory."""
    stops, previous = convert(p_choose_i), convert(previous_attention)
    if mode == "hard":
        stops *= cumsum(previous, 1)
        return stops * cumprod(1 - stops, 1, exclusive=True)
    if mode == "parallel":
        passes = safe_cumprod(1 - stops, 1, exclusive=True)
        return stops * passes * cumsum(previous / clip_by_value(passes, 1e-10, 1.0), 1)
    if mode != "recursive":
        raise ValueError(f"mode must be 'recursive', 'parallel' or 'hard', not {mode!r}")

    def advance(passing: Any, column: Any) -> tuple[Any, Any]:
        arriving = passing + column[1]
        return arriving * (1 - column[0]), arriving * column[0]

    columns = arrays.transpose(stops, [1, 0]), arrays.transpose(previous, [1, 0])
    return arrays.transpose(functional.sweep(advance, constants.zeros_like(stops[:, 0]), columns)[1], [1, 0])
