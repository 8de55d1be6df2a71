"""Ops that hand a tensor on unchanged, unless it fails a check."""

from typing import Any

import numpy as np

from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import get_default_graph
from stillflow.core.registry import Guard, OpDef, expose
from stillflow.core.spec import Array
from stillflow.core.tensor import Tensor
from stillflow.ops.common import like_first, pass_through


def _in_range(ids: Array, classes: int) -> Array:
    return (ids >= 0) & (ids <= classes - 1)


def _label_outside(ids: Array, labels: Array, *, classes: int) -> str:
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
    guard=Guard((0, 1), lambda xp, ids, labels, *, classes: _in_range(ids, classes).all(), _label_outside),
)


def _id_outside(ids: Array, rows: Array, *, column: str, limit: int) -> str:
    place = np.argmax((ids < 0) | (ids >= limit))
    return f"the column {column!r} has the id {ids.flat[place]} in row {rows[place]}, which is not in [0, {limit})"


OpDef(
    "_IdsInRange",
    "ids: index, rows: index",
    like_first,
    lambda xp, ids, rows, **_: ids,
    guard=Guard((0, 1), lambda xp, ids, rows, *, column, limit: ((ids >= 0) & (ids < limit)).all(), _id_outside),
)


OpDef(
    "_Require",
    "x: T, holds: bool, first: any, second: any",
    like_first,
    lambda xp, x, *_, complaint: x,
    (pass_through, None, None, None),
    guard=Guard(
        (1, 2, 3),
        lambda xp, x, holds, *_, complaint: holds.all(),
        lambda x, holds, first, second, *, complaint: complaint.format(first.tolist(), second.tolist()),
    ),
)


def require(x: Tensor, holds: Tensor, complaint: str, first: Any, second: Any, early: bool = False) -> Any:
    """`x`, or an error that formats two tensors. With `early`, a breach that a graph knows of is a ValueError."""
    early = early and not get_default_graph().is_eager
    known: list[Any] = [convert(part).spec.value for part in (holds, first, second)] if early else [None]
    if all(value is not None for value in known) and not known[0].all():
        raise ValueError(complaint.format(known[1].tolist(), known[2].tolist()))
    return apply("_Require", x, holds, first, second, complaint=complaint)


OpDef(
    "CheckNumerics",
    "tensor: T",
    like_first,
    lambda xp, x, *, message: x,
    (lambda op, grad: apply("CheckNumerics", grad, message=f"the gradient of {op.attrs['message']}"),),
    types=dtypes.FLOAT,
    guard=Guard(
        (0,),
        lambda xp, x, *, message: xp.isfinite(x).all(),
        lambda x, *, message: f"{message} : Tensor had {'NaN' if np.isnan(x).any() else 'Inf'} values",
    ),
)
expose(
    "CheckNumerics",
    "check_numerics debugging.check_numerics",
    "The tensor, unless it holds NaN or infinity.",
    "tensor, message",
)
