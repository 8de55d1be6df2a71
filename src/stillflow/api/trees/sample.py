"""The examples from which a forest is grown: a bounded, uniform sample of the distinct ones seen so far.

An example is the bytes of its features and labels, and the sample keeps those with the least fingerprints. So neither
the order of the batches nor a second epoch changes which are kept.
"""

from typing import NamedTuple

import numpy as np

from stillflow.api.example_table import admit, fingerprints
from stillflow.core.spec import Array

MOST_ROWS = MOST_KILOBYTES = 2**18


class Sample(NamedTuple):
    """Arrays with an element for each example."""

    keys: Array
    rows: Array
    counts: Array
    weights: Array
    """The sum over the times that it was seen."""
    grown_counts: Array
    """The counts when the trees were last grown."""

    @classmethod
    def empty(cls) -> "Sample":
        return cls(*(np.zeros(0, dtype) for dtype in (np.int64, object, float, float, float)))

    def with_batch(self, batch: Array, weights: Array) -> "Sample":
        """The sample after seeing the rows of a float32 matrix. Those without weight do not count."""
        if not weights.all():
            batch, weights = batch[weights > 0], weights[weights > 0]
        rows = np.ascontiguousarray(batch).view(f"V{4 * batch.shape[1]}").ravel().astype(object)
        keys, firsts, groups = np.unique(fingerprints(rows), return_index=True, return_inverse=True)
        places, *columns = admit(keys, *self)
        sample = Sample(*map(np.array, columns))
        new = sample.counts[places] == 0
        sample.rows[places[new]] = rows[firsts[new]]
        sample.counts[places] += np.bincount(groups)
        sample.weights[places] += np.bincount(groups, weights)
        return Sample(*(column[: min(MOST_ROWS, MOST_KILOBYTES * 256 // batch.shape[1])] for column in sample))

    def population(self) -> float:
        """An estimate of the number of distinct examples seen, from how densely the fingerprints lie."""
        return len(self.keys) * 2.0**63 / float(self.keys[-1]) if len(self.keys) else 0.0

    def matrix(self) -> Array:
        """The examples as rows of float32."""
        return np.frombuffer(b"".join(self.rows), np.float32).reshape(len(self.rows), -1)

    def drift(self) -> float:
        """The share of the sample that differs from what the trees were grown on."""
        now, then = self.counts, self.grown_counts
        return float(np.abs(now / now.sum() - then / then.sum()).sum() / 2 if then.any() else now.any())
