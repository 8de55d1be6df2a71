"""`Example` messages, and the reading of one feature from many of them into arrays."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stillflow.core import dtypes
from stillflow.core.dtypes import DType
from stillflow.core.spec import Array
from stillflow.formats import protos
from stillflow.ops.text import sparse_rows

BytesList = protos.message("BytesList", value="1: repeated bytes")
FloatList = protos.message("FloatList", value="1: repeated float")
Int64List = protos.message("Int64List", value="1: repeated int64")
Feature = protos.message(
    "Feature", bytes_list="1: BytesList in kind", float_list="2: FloatList in kind", int64_list="3: Int64List in kind"
)
Features = protos.message("Features", feature="1: map string Feature")
FeatureList = protos.message("FeatureList", feature="1: repeated Feature")
FeatureLists = protos.message("FeatureLists", feature_list="1: map string FeatureList")
Example = protos.message("Example", features="1: Features")
SequenceExample = protos.message("SequenceExample", context="1: Features", feature_lists="2: FeatureLists")

KINDS = {dtypes.string: "bytes_list", dtypes.float32: "float_list", dtypes.int64: "int64_list"}

_LONG_LIST = 64


class Column:
    """One feature of many messages: which have it, how many values each has, and all of those."""

    def __init__(self, present: Array, counts: Array, values: Array, place: Callable[[int], str]) -> None:
        self.present, self.counts, self.values, self._place = present, counts, values, place

    @classmethod
    def of(cls, features: Sequence[Any], dtype: DType, place: Callable[[int], str]) -> "Column":
        """From a run of `Feature` messages, with None for each that is missing."""
        wanted, kinds = KINDS[dtype], [None if feature is None else feature.WhichOneof("kind") for feature in features]
        if not set(kinds) <= {wanted, None}:
            row = next(row for row, kind in enumerate(kinds) if kind not in (wanted, None))
            raise ValueError(f"{place(row)} holds {kinds[row]}, and {dtype.name} needs {wanted}")
        lists = [getattr(feature, wanted).value for feature in itertools.compress(features, kinds)]
        present, counts = np.array(kinds, bool), np.zeros(len(kinds), np.int64)
        counts[present] = lengths = list(map(len, lists))
        if dtype is not dtypes.string and sum(lengths) > _LONG_LIST * len(lists):
            values = np.concatenate([np.asarray(values, dtype.numpy) for values in lists])
        else:
            values = np.fromiter(itertools.chain.from_iterable(lists), dtype.numpy, sum(lengths))
        return cls(present, counts, values, place)

    def _refuse(self, wrong: Array, need: str) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            found = f"has {self.counts[row]} values" if self.present[row] else "is required but could not be found"
            raise ValueError(f"{self._place(row)} {found}; {need}")

    def fixed(self, shape: tuple[int, ...], default: Array = None) -> Array:
        """A row of this shape for each message."""
        size = math.prod(shape)
        if size and not np.count_nonzero(self.counts != size):
            return self.values.reshape(len(self.counts), *shape)
        if default is not None and not default.size:
            self._refuse(~self.present, "it has no default value")
        self._refuse((self.counts != size) & (default is None or self.present), f"the shape {list(shape)} takes {size}")
        if len(self.values) == size * len(self.counts):
            return self.values.reshape(len(self.counts), *shape)
        rows = np.empty((len(self.counts), size), self.values.dtype)
        rows[self.present], rows[~self.present] = self.values.reshape(-1, size), default.ravel()
        return rows.reshape(len(rows), *shape)

    def ragged(self, shape: tuple[int, ...], padding: Array) -> Array:
        """For each message any number of blocks of this shape, padded to the most that one has."""
        size = math.prod(shape)
        self._refuse(self.counts % size if size else self.counts, f"the shape {list(shape)} takes a multiple of {size}")
        lengths = self.counts // max(size, 1)
        return padded(self.values.reshape(lengths.sum(), *shape), lengths, padding)

    def sparse(self) -> list[Array]:
        """The indices, values and shape of a matrix with a row for each message."""
        return sparse_rows(self.values, self.counts)


def padded(items: Array, lengths: Array, padding: Array) -> Array:
    """The items, dealt into rows of these lengths."""
    rows = np.full((len(lengths), lengths.max(initial=0), *items.shape[1:]), padding.reshape(()), items.dtype)
    rows[np.arange(rows.shape[1]) < lengths[:, None]] = items
    return rows
