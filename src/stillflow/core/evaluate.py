"""Applying one op definition ahead of any plan: to specs, or to NumPy arrays."""

import contextlib
from collections.abc import Sequence

import numpy as np

from stillflow.core import dtypes
from stillflow.core.registry import Attrs, OpDef, as_list
from stillflow.core.spec import Array, Spec

# Enough for any shape arithmetic, and too little to slow the building of a graph.
SMALL = 64


def as_array(value: Array) -> Array:
    """Indexing an array of strings down to one element gives bare bytes, which have no shape."""
    return np.asarray(value, object) if isinstance(value, bytes) else value


def kernel_arguments(definition: OpDef, arrays: Sequence[Array]) -> list[Array]:
    parameters = definition.parameters_for(len(arrays))
    return [p.argument(a) for p, a in zip(parameters, arrays, strict=True)]


def compute(definition: OpDef, arrays: Sequence[Array], attrs: Attrs) -> Array:
    """Runs the guard and the NumPy kernel on inputs that the shape rule has accepted."""
    arguments = kernel_arguments(definition, arrays)
    if (guard := definition.guard_for(arrays)) and not guard.holds(np, *arguments, **attrs):
        raise ValueError(guard.explain(*arguments, **attrs))
    result = definition.bind(np, attrs)(*arguments)
    return [as_array(item) for item in result] if isinstance(result, list | tuple) else as_array(result)


def infer(definition: OpDef, inputs: Sequence[Spec], attrs: Attrs) -> Spec | list[Spec]:
    """The op's output specs, with their elements where the inputs' are known and they are few."""
    result: Spec | list[Spec] = definition.shape(*inputs, **attrs)
    if not inputs or not definition.pure:
        return result
    outputs = as_list(result)
    if all(spec.value is not None for spec in inputs):
        if _are_cheap(outputs, inputs):
            # A guard that fails must do so when the op runs, and the op may never run.
            with contextlib.suppress(ValueError), np.errstate(all="ignore"):
                fold(definition, inputs, attrs, outputs)
    elif definition.moves_sizes and all(spec.dtype in dtypes.INDEX for spec in outputs) and _are_cheap(outputs, []):
        _move_sizes(definition, inputs, attrs, outputs)
    return result


def _are_cheap(outputs: list[Spec], inputs: Sequence[Spec]) -> bool:
    return all(spec.size is not None and spec.size <= SMALL for spec in (*outputs, *inputs))


def fold(definition: OpDef, inputs: Sequence[Spec], attrs: Attrs, outputs: list[Spec]) -> None:
    """Fills in the outputs of an op whose inputs are all known."""
    values = compute(definition, [spec.value for spec in inputs], attrs)
    for spec, value in zip(outputs, values if isinstance(values, list) else [values], strict=True):
        spec.value = np.asarray(value)
        spec.dims = spec.value.shape


def _move_sizes(definition: OpDef, inputs: Sequence[Spec], attrs: Attrs, outputs: list[Spec]) -> None:
    arrays = []
    for parameter, spec in zip(definition.parameters_for(len(inputs)), inputs, strict=True):
        if parameter.kind != "T":
            if spec.value is None:
                return
            arrays.append(spec.value)
        elif spec.value is not None:
            arrays.append(spec.value.astype(object))
        elif spec.size is not None and spec.size <= SMALL:
            arrays.append(np.full(spec.shape, None) if spec.partial is None else spec.partial)
        else:
            return
    with contextlib.suppress(ValueError):
        moved = compute(definition, arrays, attrs)
        for spec, sizes in zip(outputs, moved if isinstance(moved, list) else [moved], strict=True):
            known = Spec.of_sizes(spec.dtype, sizes)
            spec.value, spec.partial = known.value, known.partial
