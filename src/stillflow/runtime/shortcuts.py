"""For the commonest ops, NumPy code that does only what is left once shapes and attributes are known.

A shortcut takes `(bind, step, *names of the inputs)` and returns an expression for the outputs, or None.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from stillflow.runtime.program import Step

Bind = Callable[[Any], str]


def _product(bind: Bind, step: Step, a: str, b: str) -> str | None:
    if 1 in (step.inputs[0].size, step.inputs[1].size):
        return None  # `dot` takes one element for a scalar, and a scalar zero swallows NaN.
    return f"{a}{'.T' * step.attrs['transpose_a']}.dot({b}{'.T' * step.attrs['transpose_b']})"


def _pieces(bind: Bind, step: Step, *names: str) -> str:
    x, axis = (1, 0) if step.definition.name == "Split" else (0, 2)
    axis = step.inputs[axis].value.item() % len(step.inputs[x].shape)
    ends = [0, *itertools.accumulate(piece.shape[axis] for piece in step.outputs)]
    spans = ((*[slice(None)] * axis, slice(*span)) for span in itertools.pairwise(ends))
    return "".join(f"{names[x]}[{bind(span)}], " for span in spans)


def _sum(bind: Bind, step: Step, x: str, _: str) -> str | None:
    axes, rank = step.inputs[1].value.ravel().tolist(), len(step.inputs[0].shape)
    if step.inputs[0].dtype.is_integer:
        return None
    distinct = bind(tuple({axis % rank for axis in axes}))
    return f"{bind(np.add.reduce)}({x}, {distinct}, None, None, {bool(step.attrs['keep_dims'])})"


SHORTCUTS: dict[str, Callable[..., str | None]] = {
    "MatMul": _product,
    "Split": _pieces,
    "SplitV": _pieces,
    "Sum": _sum,
    "AddN": lambda bind, step, *names: " + ".join(names) if len(names) < 8 else None,
    "BiasAdd": lambda bind, step, x, bias: f"{x} + {bias}" if step.attrs["data_format"] == "NHWC" else None,
    "ConcatV2": lambda bind, step, *names: f"{bind(np.concatenate)}([{', '.join(names[:-1])}], {names[-1]})",
    "Reshape": lambda bind, step, x, _: f"{x}.reshape({bind(step.outputs[0].shape)})",
    "_Index": lambda bind, step, x: f"{x}[{bind(step.attrs['index'])}]",
}
