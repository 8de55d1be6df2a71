"""The functions and methods of Python 2's library that have no twin today. `dropped.table` lists them."""

import functools
import operator
import random
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from stillflow.launch.python2 import operations
from stillflow.launch.python2.operations import binary, text


def sort(method: Any, cmp: Any = None, key: Any = None, reverse: bool = False) -> Any:
    if cmp is None:
        return method(key=key, reverse=reverse)
    compared = functools.cmp_to_key(cmp)
    return method(key=compared if key is None else lambda item: compared(key(item)), reverse=reverse)


def decode(string: str, encoding: str = "utf-8", errors: str = "strict") -> Any:
    """Text has been read as UTF-8 already, unless it was not that."""
    try:
        string.encode()
    except UnicodeEncodeError:
        return binary(string).decode(encoding, errors)
    return string


def encode(data: bytes, encoding: str = "utf-8", errors: str = "strict") -> Any:
    return data.decode().encode(encoding, errors)


def _alias(name: str) -> property:
    return property(operator.attrgetter(name))


def _iterating(name: str) -> property:
    return property(lambda mapping: functools.partial(lambda view: iter(view()), getattr(mapping, name)))


iterkeys, itervalues, iteritems = map(_iterating, ("keys", "values", "items"))
viewkeys, viewvalues, viewitems = map(_alias, ("keys", "values", "items"))
has_key, next_ = _alias("__contains__"), _alias("__next__")
function_name, function_code = _alias("__name__"), _alias("__code__")
bound_function, bound_object = _alias("__func__"), _alias("__self__")
message = property(lambda error: error.args[0] if len(error.args) == 1 else "")


def set_default_encoding(name: str) -> None:
    """Programs named UTF-8, which is now the default."""


def as_float(function: Any, number: Any) -> float:
    """`math.floor` and `math.ceil`, on whose floats a later division relies."""
    number = float(number)
    return float(function(number)) if abs(number) < 2**53 else number


def with_bytes(function: Any, *arguments: Any, **options: Any) -> Any:
    return function(*map(binary, arguments), **options)


def bytes_list(cls: Any, value: Iterable[Any] = ()) -> Any:
    return cls(value=map(binary, value))


def divide_arrays(function: Any, x: Any, y: Any, *others: Any, **options: Any) -> Any:
    is_integral = operations.is_integral(x) and operations.is_integral(y)
    return (np.floor_divide if is_integral else function)(x, y, *others, **options)


def with_text_result(function: Any, *arguments: Any, **options: Any) -> Any:
    return text(function(*arguments, **options))


def translate(method: Any, table: Any, deletions: str = "") -> Any:
    return method(dict.fromkeys(map(ord, deletions)) | (table or {})) if deletions or table is None else method(table)


class _Random(random.Random):
    """Draws integers from another generator's floats."""

    def __init__(self, source: random.Random) -> None:
        self._source = source

    def _randbelow(self, bound: int) -> int:
        return int(self._source.random() * bound) if bound < 2**53 else self._source.randrange(bound)


def draw(method: Any, *arguments: Any, **options: Any) -> Any:
    """`shuffle`, `randint` and their like, with the numbers that a seed gave."""
    if method.__name__ == "sample" and arguments and not isinstance(arguments[0], Sequence):
        arguments = (list(arguments[0]), *arguments[1:])
    if method.__name__ in ("randint", "randrange"):
        arguments = tuple(int(bound) if bound == int(bound) else bound for bound in arguments)
    return getattr(_Random(method.__self__), method.__name__)(*arguments, **options)
