"""Ops whose gradient a program has replaced, by one that it registered or by that of another type of op."""

import copy
from collections.abc import Sequence
from typing import Any

from stillflow.autodiff.reverse import differentiate
from stillflow.core.apply import apply, convert
from stillflow.core.operand import Symbolic
from stillflow.core.registry import OPS, OpDef, Rule

_registered: dict[str, Rule | None] = {}


def register(name: str, function: Rule | None) -> None:
    """A type of op takes the gradient too: programs brought their own where their release had none."""
    if name in _registered:
        raise KeyError(f"Registering two gradient with name {name!r}: was this code run twice?")
    _registered[name] = function
    if name in OPS:
        _redirect(OPS[name], name)


def overridden(definition: OpDef, name: str) -> OpDef:
    """The same op, with the gradient that has this name when it is needed."""
    other = copy.copy(definition)
    other.gradient_name = name
    return _redirect(other, name)


def _redirect(definition: OpDef, name: str) -> OpDef:
    def gradient(op: Any, *grads: Any, wanted: Sequence[bool]) -> Sequence[Any]:
        if name in _registered:
            return _checked(op, name, _registered[name], grads)
        if name not in OPS:
            raise LookupError(f"No gradient defined for operation {op.name!r}: nothing is registered as {name!r}")
        return differentiate(OPS[name], op, grads, wanted) if OPS[name].gradient else [None] * len(wanted)

    definition.gradient, definition.selective, definition.keeps_sparse = gradient, True, True
    return definition


def _checked(op: Any, name: str, function: Rule | None, grads: Sequence[Any]) -> Sequence[Any]:
    if function is None:
        return [None] * len(op.inputs)
    pairs = zip(op.outputs, grads, strict=True)
    result = function(op, *(apply("ZerosLike", y) if g is None and y.dtype.is_floating else g for y, g in pairs))
    found = list(result) if isinstance(result, list | tuple) else [result]
    if len(found) != len(op.inputs):
        raise ValueError(f"the gradient {name!r} gave {len(found)} results for an op with {len(op.inputs)} inputs")
    return [grad if grad is None or isinstance(grad, Symbolic) else convert(grad) for grad in found]
