"""The examples from which a forest is grown: a bounded, uniform sample of the distinct ones seen so far.

An example is the bytes of its features and labels, and the sample keeps those with the least fingerprints. So neither
the order of the batches nor a second epoch changes which are kept.
"""

from typing import Any, NamedTuple

import numpy as np

from stillflow.api import arrays, reductions
from stillflow.api.example_table import admit, fingerprints, growing
from stillflow.core import dtypes
from stillflow.core.spec import Array
from stillflow.ops.common import cast

MOST_ROWS = MOST_KILOBYTES = 2**18


class Sample(NamedTuple):
    """Arrays or variables, with an element for each example."""

    keys: Any
    rows: Any
    counts: Any
    weights: Any
    """The sum over the times that it was seen."""
    grown_counts: Any
    """The counts when the trees were last grown."""

    @classmethod
    def variables(cls) -> "Sample":
        """The variables of an empty sample."""
        types = np.int64, object, np.float64, np.float64, np.float64
        return cls(*(growing(name, np.zeros(0, dtype)) for name, dtype in zip(cls._fields, types, strict=True)))

    def with_batch(self, batch: Array, weights: Array) -> "Sample":
        """The sample after seeing the rows of a float32 matrix. Those without weight do not count."""
        if not weights.all():
            batch, weights = batch[weights > 0], weights[weights > 0]
        rows = np.ascontiguousarray(batch).view(f"V{4 * batch.shape[1]}").ravel().astype(object)
        keys, firsts, groups = np.unique(fingerprints(rows), return_index=True, return_inverse=True)
        places, *columns = admit(keys, *self)
        sample = Sample(*columns)
        new = sample.counts[places] == 0
        sample.rows[places[new]] = rows[firsts[new]]
        sample.counts[places] += np.bincount(groups)
        sample.weights[places] += np.bincount(groups, weights)
        return Sample(*(column[: min(MOST_ROWS, MOST_KILOBYTES * 256 // batch.shape[1])] for column in sample))

    def population(self) -> Any:
        """An op that estimates the number of distinct examples seen, from how densely the fingerprints lie."""
        keys = cast(arrays.reshape(self.keys, [-1])[-1:], dtypes.float64)
        return reductions.reduce_sum(cast(arrays.size(self.keys), dtypes.float64) * 2.0**63 / keys)

    def matrix(self) -> Array:
        """The examples as rows of float32."""
        return np.frombuffer(b"".join(self.rows), np.float32).reshape(len(self.rows), -1)


def drift(counts: Array, grown_counts: Array) -> float:
    """The share of the sample that differs from what the trees were grown on."""
    if not grown_counts.any():
        return float(counts.any())
    return float(np.abs(counts / counts.sum() - grown_counts / grown_counts.sum()).sum() / 2)
