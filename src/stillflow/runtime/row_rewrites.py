"""Rewrites for ops that move rows and turn out to leave each in its place, as those around an imported loop do."""

from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core.spec import Spec
from stillflow.runtime.rewrites import REWRITES, Emit


def _drop_if_rows_stay(emit: Emit, output: Spec, x: Spec, indices: Spec, *_: Spec) -> Spec | None:
    """gather(x, [0, 1, 2, ...]) = x, and likewise for a sum by segments."""
    if indices.value is None or output.dims != x.dims or not x.dims or not dims_.is_known(x.dims):
        return None
    return x if indices.dims == x.dims[:1] and np.array_equal(indices.value, np.arange(x.shape[0])) else None


def _drop_empty_piece(emit: Emit, output: Spec, x: Spec, *others: Any) -> Spec | None:
    """concat([x, nothing]) = x"""
    return x if x.size and output.dims == x.dims and others[-1].value is not None else None


REWRITES["UnsortedSegmentSum"] = _drop_if_rows_stay
REWRITES["GatherV2"] = lambda emit, output, x, indices, axis: (
    _drop_if_rows_stay(emit, output, x, indices) if axis.value == 0 else None
)
REWRITES["ConcatV2"] = _drop_empty_piece
