"""Calling a program's functions with just the arguments that they declare."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


def declared(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The named parameters, without those that a `functools.partial` has filled."""
    filled = function.keywords if isinstance(function, functools.partial) else {}
    return {
        name: parameter
        for name, parameter in inspect.signature(function).parameters.items()
        if name not in filled and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def call(function: Callable[..., Any], *arguments: Any, **offered: Any) -> Any:
    """Calls the function with the arguments, and those of the offered ones that it names."""
    wanted = list(declared(function))[len(arguments) :]
    return function(*arguments, **{name: value for name, value in offered.items() if name in wanted})
