"""Decision trees as a few plain arrays, and the ops that take examples to their leaves."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stillflow.api import arrays, constants, indexing
from stillflow.api.control_flow import while_loop
from stillflow.api.example_table import growing
from stillflow.api.math import cast
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.shapes import TensorShape
from stillflow.core.tensor import Tensor

_LEVELS_AT_ONCE = 3


class Trees(NamedTuple):
    """Arrays or variables, with a row for each node of each tree, apart from the `roots`.

    An example goes to a node's first child if its feature is at most the threshold. A leaf is both its own children.
    """

    roots: Any
    features: Any
    thresholds: Any
    children: Any
    values: Any

    @classmethod
    def of_leaves(cls, values: Any) -> "Trees":
        """A tree of one node for each row of values."""
        nodes = np.arange(len(values), dtype=np.int32)
        return cls(nodes, nodes * 0, np.zeros(len(nodes), np.float32), np.stack([nodes, nodes], 1), np.float32(values))

    @classmethod
    def joined(cls, parts: Sequence["Trees"]) -> "Trees":
        """The trees of all the parts, in order."""
        starts = np.cumsum([0] + [len(part.features) for part in parts[:-1]]).tolist()
        moved = (
            part._replace(roots=part.roots + start, children=part.children + start)
            for part, start in zip(parts, starts, strict=True)
        )
        return cls(*map(np.concatenate, zip(*moved, strict=True)))

    def apart(self) -> list["Trees"]:
        """The trees that were joined."""
        spans = itertools.pairwise([*self.roots.tolist(), len(self.features)])
        parts = ((start, Trees(self.roots[:1], *(array[start:end] for array in self[1:]))) for start, end in spans)
        return [part._replace(children=part.children - start) for start, part in parts]

    def as_variables(self) -> "Trees":
        """Variables that start as these arrays."""
        return Trees(*(growing(name, array) for name, array in self._asdict().items()))


def _vector(variable: Any) -> Any:
    return arrays.reshape(variable, [-1])


def leaves(trees: Trees, x: Tensor) -> Any:
    """For each tree and each row of `x`, the leaf that it reaches. All descend together until they arrive."""
    roots, features, thresholds, children = map(_vector, trees[:4])
    count, width, elements = arrays.shape(x)[0], arrays.shape(x, out_type=dtypes.int64)[1], _vector(x)
    features = cast(features, dtypes.int64)

    def descend(places: Any, nodes: Any, done_places: Any, done_nodes: Any) -> Any:
        starts = cast(places % count, dtypes.int64) * width
        for _ in range(_LEVELS_AT_ONCE):
            stays_left = indexing.gather(elements, starts + indexing.gather(features, nodes)) <= indexing.gather(
                thresholds, nodes
            )
            nodes = indexing.gather(children, 2 * nodes + 1 - cast(stays_left, dtypes.int32))
        arrived = apply("Equal", indexing.gather(children, 2 * nodes), nodes)
        going, done = _vector(indexing.where(~arrived)), _vector(indexing.where(arrived))
        return (
            indexing.gather(places, going),
            indexing.gather(nodes, going),
            arrays.concat([done_places, indexing.gather(places, done)], 0),
            arrays.concat([done_nodes, indexing.gather(nodes, done)], 0),
        )

    nodes, nothing = _vector(arrays.tile(roots[:, None], [1, count])), constants.zeros([0], dtypes.int32)
    start = constants.range_(arrays.size(nodes)), nodes, nothing, nothing
    _, _, places, found = while_loop(
        lambda places, *_: arrays.size(places) > 0, descend, start, (TensorShape([None]),) * 4, back_prop=False
    )
    return arrays.reshape(apply("UnsortedSegmentSum", found, places, arrays.size(nodes)), [arrays.size(roots), count])


def leaf_values(trees: Trees, x: Tensor, outputs: int) -> Any:
    """What each tree says of each row of `x`, with shape [trees, rows, outputs]."""
    values = indexing.gather(arrays.reshape(trees.values, [-1, outputs]), leaves(trees, x))
    values.set_shape([None, x.shape[0], outputs])
    return values
