"""The ops that serialize `Summary` messages of numbers and tensors, and the one that writes them."""

import sys
from typing import Any

import numpy as np
from tensorboard.compat.proto import summary_pb2

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.registry import Guard, OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.formats.tensors import in_full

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
    if values.size < _LIMITS.size:
        counts = np.bincount(_LIMITS.searchsorted(values, "right"), minlength=_LIMITS.size)[: _LIMITS.size]
    else:
        counts = np.diff(values.searchsorted(_LIMITS), prepend=0)
    # A run of empty buckets is stored as its last one.
    kept = counts > 0
    kept[:-1] |= kept[1:]
    kept[-1] = True
    (stored,), summary = kept.nonzero(), summary_pb2.Summary()
    histogram = summary.value.add(tag=tag.item()).histo
    histogram.min, histogram.max = (values[0], values[-1]) if values.size else (_LIMITS[-1], _LIMITS[0])
    histogram.num, histogram.sum, histogram.sum_squares = values.size, np.add.reduce(values), values.dot(values)
    histogram.bucket_limit.extend(_LIMITS[stored].tolist())
    histogram.bucket.extend(counts[stored].tolist())
    serialized: bytes = summary.SerializeToString()
    return serialized


def _explain_histogram(tag: Array, values: Array) -> str:
    return f"{'Nan' if np.isnan(values).any() else 'Infinity'} in summary histogram for: {tag.item().decode()}"


def _tensor(xp: ArrayModule, tag: Array, tensor: Array, metadata: Array) -> bytes:
    summary = summary_pb2.Summary(value=[{"tag": tag.item(), "tensor": in_full(tensor)}])
    summary.value[0].metadata.MergeFromString(metadata.item())
    serialized: bytes = summary.SerializeToString()
    return serialized


def _buckets(xp: ArrayModule, values: Array, count: int) -> Array:
    """The two edges and the count of each of some equal buckets."""
    if not values.size:
        return np.zeros((0, 3))
    low, high = values.min(), values.max()
    if low == high:
        return np.array([[low - 0.5, low + 0.5, values.size]])
    places = np.minimum((values.ravel() - low) / ((high - low) / count), count - 1)
    edges = np.linspace(low, high, count + 1)
    return np.stack([edges[:-1], edges[1:], np.bincount(places[places >= 0].astype(np.intp), minlength=count)], 1)


def _write(xp: ArrayModule, step: Array, summary: Array, *, file: Any) -> Array:
    file.add(step.item(), summary=summary_pb2.Summary.FromString(b"".join(summary.flat)))
    return np.array(True)


def _write_shape(step: Spec, summary: Spec, *, file: Any) -> Spec:
    step.scalar("step")
    return Spec(dtypes.bool_, ())


OpDef("_WriteSummary", "step: int64, summary: string", _write_shape, _write, effect=True, calls=50)
OpDef(
    "_Buckets",
    "values: float64, count: static scalar",
    lambda *_: Spec(dtypes.float64, (None, 3)),
    _buckets,
    compiles=False,
    calls=20,
)
OpDef("TensorSummaryV2", "tag: string, tensor: T, serialized_summary_metadata: string", _serialized, _tensor, calls=20)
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
