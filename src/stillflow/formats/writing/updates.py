"""The optimizers' updates that TensorFlow has no op for, spelled out by running our rules on tensors."""

import functools
from types import SimpleNamespace
from typing import Any

import numpy as np

from stillflow.core import dtypes, registry
from stillflow.core.apply import apply
from stillflow.core.graph import get_default_graph
from stillflow.core.tensor import Operation, Tensor
from stillflow.formats.writing.scratch import Rule
from stillflow.formats.writing.signatures import signature

_TENSOR_MODULE = SimpleNamespace(
    **{name: functools.partial(apply, name.title()) for name in ("sqrt", "sign", "maximum")},
    where=lambda condition, x, y: apply("SelectV2", condition, x, np.asarray(y, x.spec.dtype.numpy)),
)
_OURS_ALONE = ("_by_new_mean", "_decayed")
"""Attributes that, when true, make an update differ from TensorFlow's op of that name."""


def rule_for(op: Operation) -> Rule | None:
    """How to write the op, if it is an update that cannot be written as it is."""
    if "Apply" not in op.type or not op.definition.refs:
        return None
    kinds = {variable.dtype is dtypes.resource for variable in op.inputs[: op.definition.refs]}
    theirs = signature(op.type) is not None and len(kinds) == 1 and not any(map(op.attrs.get, _OURS_ALONE))
    return None if theirs and not op.attrs.get("_sum_repeats") else functools.partial(_update, op.definition, theirs)


def _update(definition: registry.OpDef, theirs: bool, *given: Tensor, _sum_repeats: bool = False, **attrs: Any) -> None:
    inputs, refs, rows = list(given), definition.refs, definition.rows
    if rows is not None and _sum_repeats:
        inputs[rows], places = apply("Unique", inputs[rows], out_idx=dtypes.int32)
        count = apply("Size", inputs[rows], out_type=dtypes.int32)
        inputs[rows - 1] = apply("UnsortedSegmentSum", inputs[rows - 1], places, count)
    if theirs:
        apply(definition.name, *inputs, **attrs)
        return
    indices = [] if rows is None else [inputs.pop(rows)]
    rule: Any = registry.lookup(definition.name.replace("Sparse", "")).kernel
    new = rule(_TENSOR_MODULE, *(read(variable, *indices) for variable in inputs[:refs]), *inputs[refs:], **attrs)
    earlier = list(new)
    for variable, value in reversed(list(zip(inputs[:refs], new, strict=True))):
        with get_default_graph().control_dependencies(earlier):
            earlier = [_write(variable, value, *indices)]


def read(variable: Tensor, *indices: Tensor) -> Any:
    if variable.dtype is dtypes.resource:
        return apply("ResourceGather" if indices else "ReadVariableOp", variable, *indices)
    return apply("GatherV2", variable, *indices, 0) if indices else apply("Identity", variable)


def _write(variable: Tensor, value: Tensor, *indices: Tensor) -> Any:
    is_resource = variable.dtype is dtypes.resource
    if indices:
        return apply("ResourceScatterUpdate" if is_resource else "ScatterUpdate", variable, *indices, value)
    return apply("AssignVariableOp" if is_resource else "Assign", variable, value, validate_shape=True)
