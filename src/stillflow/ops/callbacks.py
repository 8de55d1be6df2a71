"""Ops that call a program's own Python."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stillflow.core import dtypes, errors
from stillflow.core.arrays import constant_array
from stillflow.core.dtypes import DType
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Operation
from stillflow.ops.common import like_first

_ERROR_CLASSES: dict[Any, type[errors.OpError]] = {
    ValueError | TypeError: errors.InvalidArgumentError,
    StopIteration: errors.OutOfRangeError,
    MemoryError: errors.ResourceExhaustedError,
    NotImplementedError: errors.UnimplementedError,
    Exception: errors.UnknownError,
}


def as_op_error(error: Exception) -> errors.OpError:
    """What a run raises when the program's own Python has raised this."""
    if isinstance(error, errors.OpError):
        return error
    kind = next(kind for cause, kind in _ERROR_CLASSES.items() if isinstance(error, cause))
    raised = kind(None, None, f"{type(error).__name__}: {error}")
    raised.__cause__ = error
    return raised


def _call(
    xp: ArrayModule, *inputs: Array, function: Callable[..., list[Any]], Tout: tuple[DType, ...], **_: Any
) -> Any:
    try:
        with np.errstate(divide="warn", over="warn", invalid="warn"):
            results = function(*(np.array(array) for array in inputs))
    except errors.OpError:
        raise
    except Exception as error:
        raise as_op_error(error) from error
    if len(results) != len(Tout):
        raise ValueError(f"the function returned {len(results)} values, where Tout has {len(Tout)}")
    for position, (array, dtype) in enumerate(zip(results, Tout, strict=True)):
        if (found := dtypes.of(array)) is not dtype:
            raise ValueError(
                f"value {position} that the function returned is {found.name}, where Tout says {dtype.name}"
            )
    return results


def returned_array(value: Any) -> Array:
    """A returned value has NumPy's dtype, whatever `Tout` says."""
    return constant_array(value if np.asarray(value).dtype.kind in "OSUT" else np.asarray(value))


def _shape(*_: Spec, Tout: tuple[DType, ...], **__: Any) -> list[Spec]:
    return [Spec(dtype, None) for dtype in Tout]


def calls_back(op: Operation) -> bool:
    """Whether the op, or one inside it, runs Python that shares its variables: only those of eager mode can be."""
    if construct := op.attrs.get("construct"):
        return op.acts and any(calls_back(inner) for block in construct.blocks for inner in block.ops)
    return (op.type in ("PyFunc", "EagerPyFunc") or "_uses_variables" in op.attrs) and op.graph.is_function


def _given_gradient(op: Operation, *grads: Any) -> Any:
    return op.attrs["gradient"](op, *grads)


OpDef("PyFunc", "*input: any", _shape, _call, effect=True, compiles=False, calls=10)
OpDef("EagerPyFunc", "*input: any", _shape, _call, _given_gradient, effect=True, compiles=False, calls=50)
# Passes on its first `count` inputs. The others are what they were computed from.
OpDef(
    "_CustomGradient",
    "*input: any",
    lambda *specs, count, gradient: [like_first(spec) for spec in specs[:count]],
    lambda xp, *inputs, count, gradient: list(inputs[:count]),
    _given_gradient,
)
