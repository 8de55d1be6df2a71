"""What the steps that branch and those that loop share.

The programs inside them are pure: variables and random streams pass in and out as values.
"""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core.dims import Dims
from stillflow.core.dtypes import DType
from stillflow.core.errors import OpError
from stillflow.core.registry import OpDef
from stillflow.core.rows import Blank
from stillflow.core.spec import Spec
from stillflow.core.tensor import Operation
from stillflow.ops.shaping import zero
from stillflow.runtime.program import Step, call_step, nested, unchecked

_INLINED_ELEMENTS = 1024

_PURE, _ACTING = (
    OpDef(name, "*inputs: any", unchecked, lambda xp, *inputs, region: region.run(*inputs), effect=effect, calls=4)
    for name, effect in (("_Region", False), ("_ActingRegion", True))
)


class Link(NamedTuple):
    """A value outside a region, and the one inside that it gives or is made from."""

    outer: Spec
    inner: Spec


class Absent(Spec):
    """A result that nothing will look at, and that may take any shape."""

    __slots__ = ()

    def __init__(self, dtype: DType, dims: Dims = None) -> None:
        value = np.broadcast_to(zero(dtype.numpy), [size or 0 for size in dims or ()])
        super().__init__(dtype, value.shape, value)


def region_step(region: Any, inputs: Sequence[Spec], outputs: list[Spec], op: Operation) -> Step:
    acts = any(step.definition.effect for step in nested(region.steps))
    return Step(_ACTING if acts else _PURE, inputs, {"region": region}, outputs, True, op)


def variable_like(spec: Spec) -> Spec:
    """A new value of which only the dtype and shape are known."""
    return copy.copy(spec) if isinstance(spec, Blank) else Spec(spec.dtype, spec.dims)


def inward(spec: Spec) -> Spec:
    """An outer value as a region sees it. A constant stays one, unless it would weigh on the compiler."""
    if spec.value is not None and (spec.value.size <= _INLINED_ELEMENTS or not any(spec.value.strides)):
        return spec
    inner = variable_like(spec)
    inner.partial = spec.partial
    return inner


def either(first: Spec, second: Spec) -> Spec:
    """A new value that is one or the other."""
    for kind in Absent, Blank:
        if isinstance(first, kind) != isinstance(second, kind):
            return variable_like(second if isinstance(first, kind) else first)
    return variable_like(first) if isinstance(first, Blank) else Spec(first.dtype, dims_.join(first.dims, second.dims))


def filled(spec: Spec, model: Spec) -> Spec:
    """XLA needs zeros of the right shape in the place of what is absent or blank."""
    if isinstance(spec, Absent):
        # Where the model leaves a size open, the graph may know it, and a gradient's plan would check it.
        if model.dims is None or model.rank != spec.rank:
            return spec if model.dims is None else Absent(model.dtype, model.dims)
        sizes = zip(model.dims, spec.shape, strict=True)
        return Absent(model.dtype, tuple(own if size is None else size for size, own in sizes))
    return (
        Spec.of(Absent(model.dtype, model.dims).value) if isinstance(spec, Blank) and model.size is not None else spec
    )


def stack_of(row: Spec, passes: int | None) -> Spec:
    if row.value is not None and passes:
        return Spec.of(np.broadcast_to(row.value, (passes, *row.shape)))
    return Spec(row.dtype, None if row.dims is None else (passes, *row.dims))


def failing(error: OpError) -> Step:
    """Stands for a branch or body that cannot run. That is an error only if its turn comes."""

    def fail() -> None:
        raise type(error)(None, error.op, error.message)

    return call_step(fail, [], [], error.op)
