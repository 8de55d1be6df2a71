"""Pieces that the families of string ops share. Kernels work on Python lists, which beat arrays of objects."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from stillflow.core.dtypes import DType
from stillflow.core.registry import OpDef, Rule
from stillflow.core.spec import Array, Spec


def host_op(name: str, signature: str, shape: Rule, kernel: Rule, **options: Any) -> None:
    """An op on the host whose kernel may refuse its inputs with a ValueError, whatever their shapes."""
    OpDef(name, signature, shape, kernel, compiles=False, lists=True, **{"calls": 20, **options})


def each_gives(dtype: DType) -> Callable[..., Spec]:
    """The shape rule of an op that maps each element of its first input."""
    return lambda x, *_, **__: Spec(dtype, x.dims)


def items_of(array: Array) -> list[Any]:
    items: list[Any] = np.asarray(array).ravel().tolist()
    return items


def shaped_like(model: Array, items: Iterable[Any], dtype: Any = object) -> Array:
    return np.fromiter(items, dtype).reshape(model.shape)


def as_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text


def shown(item: Any) -> str:
    """An element as an error message quotes it."""
    return repr(item[:80].decode(errors="replace") + "..." * (len(item) > 80) if isinstance(item, bytes) else item)


def positions(counts: Array) -> Array:
    """The row and column of each item, for rows of these lengths."""
    indices = np.empty((counts.sum(), 2), np.int64)
    indices[:, 0] = np.arange(len(counts)).repeat(counts)
    indices[:, 1] = np.arange(len(indices)) - (counts.cumsum() - counts).repeat(counts)
    return indices


def sparse_rows(values: Array, counts: Array) -> list[Array]:
    """The indices, values and shape of the matrix whose rows take so many of the values each."""
    return [positions(counts), values, np.array([len(counts), counts.max(initial=0)], np.int64)]
