"""What a model remembers about each example, in variables that grow and so go into checkpoints as plain arrays."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from stillflow.api.framework import group
from stillflow.api.state import assign
from stillflow.api.variables import Variable
from stillflow.core.apply import apply
from stillflow.core.dtypes import DType
from stillflow.core.spec import Array


def growing(name: str, initial_value: Array) -> Variable:
    """An untrainable variable whose shape may change."""
    return Variable(initial_value, trainable=False, validate_shape=False, name=name, use_resource=False)


def compute(function: Callable[..., Any], inputs: Sequence[Any], types: Sequence[DType]) -> Any:
    """Tensors of these types, which `function` computes in NumPy. It gets copies of the inputs, and may change them."""

    def on_arrays(*arrays: Array) -> list[Array]:
        return [np.asarray(value, dtype.numpy) for value, dtype in zip(function(*arrays), types, strict=True)]

    return apply("PyFunc", *inputs, function=on_arrays, Tout=tuple(types))


def rewrite(variables: Sequence[Variable], function: Callable[..., Any], *inputs: Any) -> Any:
    """The op that sets the variables to `function(*inputs)`."""
    pairs = zip(variables, compute(function, inputs, [v.dtype.base_dtype for v in variables]), strict=True)
    return group(*(assign(variable, value, variable.shape.is_fully_defined()) for variable, value in pairs))


def fingerprints(items: Iterable[bytes]) -> Array:
    """A key of 63 bits for each item."""
    from farmhash import Fingerprint64

    return (np.fromiter(map(Fingerprint64, items), np.uint64) >> np.uint64(1)).astype(np.int64)


def admit(wanted: Array, keys: Array, *columns: Array) -> list[Array]:
    """Adds zeros to a table for the keys that it lacks. Both sets of keys are sorted, and have no repeats.

    Returns the places of the wanted keys, then the table's keys and columns.
    """
    places: Array = np.searchsorted(keys, wanted)
    new = keys.take(places, mode="clip") != wanted if len(keys) else np.ones(len(wanted), bool)
    if not new.any():
        return [places, keys, *columns]
    grown = [np.insert(column, places[new], 0, axis=0) for column in columns]
    return [places + np.cumsum(new) - new, np.insert(keys, places[new], wanted[new]), *grown]


def check_rows(what: str, values: Array, good: Array, demand: str) -> None:
    """Names the first row of a batch that is not good."""
    if not good.all():
        row = np.argwhere(~good)[0][0]
        raise ValueError(f"{what} must be {demand}, but row {row} of the batch has {values[row]}")


def checked_weights(weights: Array, count: int) -> Array:
    """A weight for each example, from that or from one for all."""
    if weights.size not in (1, count):
        raise ValueError(f"there are {count} examples but {weights.size} weights")
    weights = np.broadcast_to(weights.ravel(), count).astype(np.float64)
    check_rows("example weights", weights, np.isfinite(weights) & (weights >= 0), "finite and not negative")
    return weights
