"""`switch` and `merge`, with which programs choose among a few ways to alter a tensor.

All the ways are computed and one is kept, so one that changes state is refused.
"""

import functools
import operator
from collections.abc import Iterable
from typing import Any

from stillflow.api import control_flow
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.errors import UnsupportedError
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Operation, Tensor

_LIVE = "_live"
"""Tells, for an op that a switch or merge made, whether its value counts."""


def _when(live: Tensor, x: Tensor) -> Tensor:
    marked: Tensor = apply("Identity", x)
    vars(marked.op)[_LIVE] = live
    return marked


def _liveness(tensor: Tensor) -> Tensor:
    """Whether all the switches that lead to a tensor take its side."""
    seen, pending = {tensor.op}, [tensor.op]
    while pending:
        if _LIVE not in vars(op := pending.pop()):
            pending += (earlier := _needs(op) - seen)
            seen |= earlier
    conditions = []
    following: set[Operation] = set()
    for op in sorted(seen, key=lambda op: op.index):
        if _LIVE in vars(op):
            conditions.append(vars(op)[_LIVE])
        elif following.isdisjoint(_needs(op)):
            continue
        elif op.writes or op.definition.effect:
            raise UnsupportedError(f"stillflow cannot put the {op.type} op {op.name!r} behind a switch; use tf.cond")
        following.add(op)
    return functools.reduce(operator.and_, conditions, convert(True))


def _needs(op: Operation) -> set[Operation]:
    inner = [each for block in getattr(op.attrs.get("construct"), "blocks", ()) for each in block.ops]
    return {*op.control_inputs, *inner, *(tensor.op for tensor in op.inputs)}


@export("python.ops.control_flow_ops.switch")
def switch(data: TensorLike, pred: TensorLike, dtype: Any = None, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The data twice, for `merge` to choose from: the first counts if the predicate is false, and else the second."""
    with op_scope(name, "Switch", data, pred):
        x, pred = convert(data, dtype), convert(pred, dtypes.bool_)
        live = _liveness(x) & _liveness(pred)
        return _when(live & ~pred, x), _when(live & pred, x)


@export("python.ops.control_flow_ops.merge")
def merge(inputs: Iterable[TensorLike], name: str | None = None) -> tuple[Tensor, Tensor]:
    """The first of the inputs that counts, and its number."""
    inputs = list(inputs)
    with op_scope(name, "Merge", *inputs):
        tensors = list(map(convert, inputs))
        lives = list(map(_liveness, tensors))
        ways = [lambda x=x, number=number: (x, convert(number)) for number, x in enumerate(tensors)]
        chosen, number = control_flow.case(list(zip(lives, ways, strict=True)), ways[-1])
        return _when(functools.reduce(operator.or_, lives), chosen), number
