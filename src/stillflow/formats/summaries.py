"""The ops that serialize `Summary` messages."""

import sys

import numpy as np
from tensorboard.compat.proto import summary_pb2

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.registry import Guard, OpDef
from stillflow.core.spec import Array, ArrayModule, Spec

# TensorFlow's buckets grow by a tenth from 1e-12 to 1e20, on both sides of zero.
_GROWING = np.cumprod([1e-12, *[1.1] * 800])
_POSITIVE = np.append(_GROWING[_GROWING < 1e20], sys.float_info.max)
_LIMITS = np.concatenate([-_POSITIVE[::-1], [0], _POSITIVE])


def _serialized(*_: Spec) -> Spec:
    return Spec(dtypes.string, ())


def _scalar_shape(tags: Spec, values: Spec) -> Spec:
    if not dims_.fits(tags.dims, values.dims) and not tags.size == values.size == 1:
        raise ValueError(f"a scalar summary needs one value for each tag, but got shape {dims_.show(values.dims)}")
    return _serialized()


def _scalars(xp: ArrayModule, tags: Array, values: Array) -> bytes:
    summary = summary_pb2.Summary()
    for tag, value in zip(tags.flat, values.flat, strict=True):
        summary.value.add(tag=tag, simple_value=value)
    serialized: bytes = summary.SerializeToString()
    return serialized


def _histogram(xp: ArrayModule, tag: Array, values: Array) -> bytes:
    values = np.sort(values, axis=None).astype(np.float64)
    counts = np.diff(np.searchsorted(values, _LIMITS), prepend=0)
    # A run of empty buckets is stored as its last one.
    stored = (counts > 0) | np.append(counts[1:] > 0, True)
    histogram = summary_pb2.HistogramProto(
        min=values.min(initial=_LIMITS[-1]),
        max=values.max(initial=_LIMITS[0]),
        num=values.size,
        sum=values.sum(),
        sum_squares=values @ values,
        bucket_limit=_LIMITS[stored].tolist(),
        bucket=counts[stored].tolist(),
    )
    serialized: bytes = summary_pb2.Summary(value=[{"tag": tag.item(), "histo": histogram}]).SerializeToString()
    return serialized


def _explain_histogram(tag: Array, values: Array) -> str:
    return f"{'Nan' if np.isnan(values).any() else 'Infinity'} in summary histogram for: {tag.item().decode()}"


OpDef("ScalarSummary", "tags: string, values: T", _scalar_shape, _scalars, types=dtypes.REAL, calls=10)
OpDef(
    "HistogramSummary",
    "tag: string, values: T",
    _serialized,
    _histogram,
    types=dtypes.REAL,
    guard=Guard((1,), lambda xp, tag, values: xp.isfinite(values).all(), _explain_histogram, dtypes.FLOAT),
    calls=60,
)
OpDef(
    "MergeSummary",
    "*inputs: string",
    _serialized,
    # Joined end to end, serialized messages are their merge.
    lambda xp, *inputs: b"".join(message for part in inputs for message in part.flat),
)
