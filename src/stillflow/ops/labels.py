"""The check on a classifier's labels."""

import numpy as np

from stillflow.core import dtypes
from stillflow.core.registry import Guard, OpDef
from stillflow.core.spec import Array
from stillflow.ops.common import like_first


def _in_range(ids: Array, classes: int) -> Array:
    return (ids >= 0) & (ids <= classes - 1)


def _explain(ids: Array, labels: Array, *, classes: int) -> str:
    place = tuple(np.argwhere(~_in_range(ids, classes))[0])
    if isinstance(label := labels[place], bytes):
        return f"the label {label.decode(errors='replace')!r} in row {place[0]} of the batch is not in label_vocabulary"
    return f"the label {label} in row {place[0]} of the batch is not in [0, {classes - 1}]; n_classes is {classes}"


OpDef(
    "_KnownLabels",
    "ids: T, labels: any",  # The labels are those that were given, for the message.
    like_first,
    lambda xp, ids, labels, *, classes: ids,
    types=dtypes.REAL,
    guard=Guard((0, 1), lambda xp, ids, labels, *, classes: _in_range(ids, classes).all(), _explain),
)
