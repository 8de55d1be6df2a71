"""What converted code calls. The names and signatures are those that diastatic-malt generates.

Each operator is plain Python unless it meets a tensor that has no value yet.
"""

import contextlib
import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from stillflow.api import arrays, assertions, constants, debugging, math
from stillflow.api.autograph import datasets, staging
from stillflow.api.autograph.staging import Get, Set, Thunk, Undefined, UndefinedReturnValue, is_staged
from stillflow.api.tensor_array import TensorArray
from stillflow.core import dtypes

# Functions and variables

STD = None
"""Stands for malt's options, which generated code passes around."""


def FunctionScope(*_: Any) -> contextlib.nullcontext[Any]:
    return contextlib.nullcontext(SimpleNamespace(ret=_result))


def _result(value: Any, did_return: Any) -> Any:
    return None if isinstance(value, UndefinedReturnValue) else ld(value)


def autograph_artifact(function: Any) -> Any:
    return function


def ld(value: Any) -> Any:
    """Reads a name."""
    if isinstance(value, Undefined):
        raise value.error()
    return value


def ldu(load: Thunk, name: str) -> Any:
    """Reads an attribute or an item that may not exist."""
    try:
        return load()
    except (KeyError, AttributeError, NameError):
        return Undefined(name)


# Statements


def if_stmt(test: Any, body: Thunk, orelse: Thunk, get: Get, set_: Set, names: Sequence[str], outputs: int) -> None:
    if is_staged(test):
        staging.branch(test, body, orelse, get, set_, names, outputs)
    else:
        body() if test else orelse()


def while_stmt(test: Thunk, body: Thunk, get: Get, set_: Set, names: Sequence[str], options: Any) -> None:
    staging.repeat(test, body, get, set_, names)


def for_stmt(
    items: Any,
    goes_on: Thunk | None,
    body: Callable[[Any], Any],
    get: Get,
    set_: Set,
    names: Sequence[str],
    options: Any,
) -> None:
    if is_staged(items):
        staging.iterate(items, goes_on, body, get, set_, names)
    elif datasets.is_staged(items):
        datasets.iterate(items, goes_on, body, get, set_, names)
    elif goes_on is None or goes_on():
        for item in items:
            body(item)
            if goes_on is not None and not goes_on():
                break


def assert_stmt(test: Any, message: Thunk) -> None:
    if is_staged(test):
        assertions.assert_(test, [message()])
    else:
        assert test, message()


# Expressions


def if_exp(test: Any, then: Thunk, otherwise: Thunk, text: str) -> Any:
    return staging.choose(test, then, otherwise) if is_staged(test) else then() if test else otherwise()


def and_(first: Thunk, second: Thunk) -> Any:
    value = first()
    return if_exp(value, second, lambda: value, "")


def or_(first: Thunk, second: Thunk) -> Any:
    value = first()
    return if_exp(value, lambda: value, second, "")


def not_(value: Any) -> Any:
    return ~staging.truth(value) if is_staged(value) else not value


# Built-in functions


def _len(value: Any, /) -> Any:
    if isinstance(value, TensorArray):
        return value.size()
    if not is_staged(value):
        return len(value)
    if value.shape.rank == 0:
        raise ValueError("a scalar tensor has no length")
    known = value.shape.rank and value.shape.as_list()[0]
    return arrays.shape(value)[0] if known is None else known


def _range(*limits: Any) -> Any:
    if not any(map(is_staged, limits)):
        return range(*limits)
    if len(limits) > 2:
        return constants.range_(*limits)
    start, limit = (0, *limits)[-2:]
    # Where Python's range would be empty, the op would fail.
    return constants.range_(start, start + math.maximum(limit - start, 0))


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    is_dataset = datasets.is_staged(iterable) and hasattr(iterable, "enumerate")
    return iterable.enumerate(start) if is_dataset else enumerate(iterable, start)


def _zip(*iterables: Any, **options: Any) -> Any:
    are_datasets = iterables and all(datasets.is_staged(items) and hasattr(items, "zip") for items in iterables)
    return iterables[0].zip(iterables) if are_datasets else zip(*iterables, **options)  # noqa: B905


def _caster(plain: Callable[..., Any], dtype: dtypes.DType) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        return math.cast(args[0], dtype) if len(args) == 1 and is_staged(args[0]) else plain(*args, **kwargs)

    return function


def print_(*values: Any, **options: Any) -> None:
    """Prints each time that the function runs."""
    options.pop("flush", None)  # Our print always does.
    debugging.print_v2(*values, output_stream=options.pop("file", None) or sys.stdout, summarize=-1, **options)


BUILTINS = {
    id(len): _len,
    id(range): _range,
    id(enumerate): _enumerate,
    id(zip): _zip,
    id(int): _caster(int, dtypes.int32),
    id(float): _caster(float, dtypes.float32),
}
"""By identity, since not every callable can be hashed."""
