"""Stand-ins for NumPy's removed functions, and for the arguments that it no longer takes."""

from collections.abc import Iterator, Set, ValuesView
from typing import Any

import numpy as np

NINF = -np.inf


class _Casts:
    def __getitem__(self, dtype: Any) -> Any:
        return lambda x: np.asarray(x).astype(dtype)


cast = _Casts()


def _objects(rows: Any) -> Any:
    """An array of rows whose lengths differ."""
    try:
        return np.array(rows, dtype=object)
    except ValueError:
        return np.fromiter(rows, dtype=object)


def ragged(function: Any, /, *arguments: Any, **options: Any) -> Any:
    """Rows of unequal length made an array of objects, unless a type was asked for."""
    if options.get("copy", True) is False:
        options["copy"] = None
    try:
        return function(*arguments, **options)
    except ValueError as error:
        is_typed = function in (np.array, np.asarray) and (options.get("dtype") is not None or len(arguments) > 1)
        if is_typed or "inhomogeneous" not in str(error):
            raise
    at = int(function is np.save)
    return function(*arguments[:at], _objects(arguments[at]), *arguments[at + 1 :], **options)


def load(function: Any, file: Any, *others: Any, **options: Any) -> Any:
    return function(file, *others, **({"allow_pickle": True} if len(others) < 2 else {}) | options)


def stack(function: Any, *arguments: Any, **options: Any) -> Any:
    """The arrays could come from a generator, a set or a view of a dictionary."""
    parts = [list(part) if isinstance(part, Iterator | Set | ValuesView) else part for part in arguments]
    return function(*parts, **options)


def linspace(function: Any, start: Any, stop: Any, num: Any = 50, *others: Any, **options: Any) -> Any:
    return function(start, stop, int(num), *others, **options)


def from_string(function: Any, string: Any, dtype: Any = float, count: int = -1, sep: str = "") -> Any:
    if sep:
        return function(string, dtype, count, sep=sep)
    data = string.encode("utf-8", "surrogateescape") if isinstance(string, str) else string
    return np.frombuffer(data, dtype, count).copy()


def print_options(function: Any, *arguments: Any, **options: Any) -> None:
    if str(options.get("threshold")) == "nan":
        options["threshold"] = np.inf
    function(*arguments, **options)


def asscalar(a: Any) -> Any:
    return a.item()


def asfarray(a: Any, dtype: Any = np.float64) -> Any:
    return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else np.float64)


def in1d(ar1: Any, ar2: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    return np.isin(ar1, ar2, assume_unique, invert).ravel()


def tostring(array: Any, order: str = "C") -> Any:
    return array.tobytes(order)


def itemset(array: Any, *arguments: Any) -> None:
    *where, value = arguments
    index = where[0] if len(where) == 1 else tuple(where) or 0
    (array if isinstance(index, tuple) else array.flat)[index] = value


def ptp(array: Any, *arguments: Any, **options: Any) -> Any:
    return np.ptp(array, *arguments, **options)


dense = property(lambda matrix: matrix.toarray())
