"""Reads a feature from a whole batch of `Example` messages with no Python step for each.

Protocol buffers that are joined parse as one, in which the lists of all follow each other. So one parse lists the keys
and the still serialized features of a batch, and another the values of a feature. A random mark that is joined in
between shows where each message ended. Whatever is unusual gives None, and is left to a parse of each message.
"""

import os
from collections.abc import Sequence

import numpy as np
from google.protobuf.message import DecodeError

from stillflow.core import dtypes
from stillflow.core.dtypes import DType
from stillflow.core.spec import Array
from stillflow.formats import protos
from stillflow.formats.examples import KINDS, Example, Feature

JoinedEntries = protos.message("JoinedEntries", keys="1: repeated bytes", features="2: repeated bytes")
JoinedFeatures = protos.message("JoinedFeatures", entries="1: JoinedEntries")
JoinedExamples = protos.message("JoinedExamples", features="1: JoinedFeatures")
JoinedLists = protos.message(
    "JoinedLists", bytes_list="1: BytesList", float_list="2: FloatList", int64_list="3: Int64List"
)

_END = os.urandom(8).hex().encode()
_END_OF_EXAMPLE = Example(features={"feature": {_END.decode(): {}}}).SerializeToString()
_ENDS = {
    dtypes.string: _END,
    dtypes.int64: int(_END[:15], 16),
    dtypes.float32: float(np.uint32(0x7F000000 | int(_END[:5], 16)).view(np.float32)),
}
_END_OF_LIST = {dtype: Feature(**{KINDS[dtype]: {"value": [end]}}).SerializeToString() for dtype, end in _ENDS.items()}
_SHORTEST = 5
"""A feature of fewer bytes may be an empty list."""


class JoinedBatch:
    """The serialized features of some examples, by their keys."""

    def __init__(self, serialized: list[bytes]) -> None:
        self._size, self._keys, self._features = len(serialized), list[bytes](), list[bytes]()
        try:
            entries = JoinedExamples.FromString(_END_OF_EXAMPLE.join([*serialized, b""])).features.entries
        except DecodeError:
            self.is_sound = False
            return
        self._keys, self._features = keys, features = entries.keys[:], entries.features[:]
        first = keys[: keys.index(_END) + 1] if _END in keys else []
        if len(set(first)) == len(first) and keys == first * self._size:
            self._stride, self._places = len(first), {key: place for place, key in enumerate(first)}
            self.is_sound = bool(first) and len(keys) == len(features)
            return
        self._stride, self._places = 0, {key: number for number, key in enumerate(set(keys))}
        self._numbers = np.fromiter(map(self._places.__getitem__, keys), np.int32, len(keys))
        self._rows = (self._numbers == self._places.get(_END)).cumsum()
        self._objects = np.fromiter(features, object, len(features))
        self.is_sound = len(keys) == len(features) and self._rows[-1] == self._size and keys[-1] == _END

    def _select(self, key: bytes) -> tuple[list[bytes], Array] | None:
        """The features of this key, and which examples have one."""
        if (place := self._places.get(key)) is None:
            return [], np.zeros(self._size, bool)
        if self._stride and all(features := self._features[place :: self._stride]):
            return features, np.ones(self._size, bool)
        if self._stride:
            return list(filter(None, features)), np.fromiter(map(bool, features), bool)
        (found,), present = (self._numbers == place).nonzero(), np.zeros(self._size, bool)
        present[self._rows[found]] = True
        if np.count_nonzero(present) < len(found):
            return None
        if not all(features := self._objects[found].tolist()):
            present[self._rows[found]] = list(map(bool, features))
        return list(filter(None, features)), present

    def column(self, key: str, dtype: DType) -> tuple[Array, Array, Array] | None:
        """Which examples have the feature, how many values each has, and all of those."""
        if (selected := self._select(key.encode())) is None:
            return None
        features, present = selected
        try:
            found = _lists(features, dtype) if features else (np.zeros(0, np.int64), np.zeros(0, dtype.numpy))
        except DecodeError:
            return None
        if found is None:
            return None
        counts = present.astype(np.int64)
        counts[present] = found[0]
        return present, counts, found[1]


def _values(joined: bytes, dtype: DType) -> Array:
    lists = JoinedLists.FromString(joined).ListFields()
    if len(lists) != 1 or lists[0][0].name != KINDS[dtype]:
        raise DecodeError
    values = lists[0][1].value
    return np.fromiter(values[:], object, len(values)) if dtype is dtypes.string else np.asarray(values, dtype.numpy)


def _lists(features: Sequence[bytes], dtype: DType) -> tuple[Array, Array] | None:
    """The lengths of the features' lists, and their values."""
    first = _values(features[0], dtype)
    if len(first) == 1:
        values = _values(b"".join(features), dtype)
        if len(values) == len(features) and min(map(len, features)) >= _SHORTEST:
            return 1, values
    elif dtype is dtypes.float32 and len(first) and len(set(map(len, features))) == 1:
        # Equal headers mean equal lengths, and the floats can be read where they lie.
        table = np.frombuffer(b"".join(features), np.uint8).reshape(len(features), -1)
        headers, floats = table[:, : -first.nbytes], table[:, -first.nbytes :].view("<f4")
        if floats[0].tobytes() == first.tobytes() and (headers == headers[0]).all():
            return len(first), floats.astype(np.float32).ravel()
    values = _values(_END_OF_LIST[dtype].join([*features, b""]), dtype)
    (ends,) = (is_end := values == _ENDS[dtype]).nonzero()
    return (np.diff(ends, prepend=-1) - 1, values[~is_end]) if len(ends) == len(features) else None
