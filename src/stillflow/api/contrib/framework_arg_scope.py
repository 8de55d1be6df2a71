"""Argument scopes, which change the defaults of functions for the length of a block."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any

from stillflow.api.namespace import export
from stillflow.core import releases

Scope = dict[str, dict[str, Any]]


class _Current(threading.local):
    def __init__(self) -> None:
        self.scope: Scope = {}


_current = _Current()


def in_this_release(function: Any) -> Any:
    """The function itself, or the one for which it was once another name."""
    return getattr(function, "_once_was", function) if releases.CONV2D_IS_CONVOLUTION else function


@export("contrib.framework.arg_scope_func_key")
def arg_scope_func_key(op: Any) -> str:
    """Where a scope keeps the function's arguments."""
    return getattr(in_this_release(op), "_key_op", None) or str(op)


@export("contrib.framework.current_arg_scope")
def current_arg_scope() -> Scope:
    """The arguments in force, by the key of their function."""
    return _current.scope


@export("contrib.framework.add_arg_scope")
def add_arg_scope(func: Callable[..., Any]) -> Callable[..., Any]:
    """Lets a function take arguments from the scope in which it is called."""

    @functools.wraps(func)
    def scoped(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **_current.scope.get(arg_scope_func_key(scoped), {}) | kwargs)

    vars(scoped)["_key_op"] = arg_scope_func_key(func)
    return scoped


@export("contrib.framework.has_arg_scope")
def has_arg_scope(func: Any) -> bool:
    """Whether the function has been through `add_arg_scope`."""
    return hasattr(func, "_key_op")


@export("contrib.framework.arg_scoped_arguments")
def arg_scoped_arguments(func: Any) -> tuple[str, ...]:
    """The names of the function's parameters that have defaults."""
    return tuple(name for name, p in inspect.signature(func).parameters.items() if p.default is not p.empty)


@export("contrib.framework.arg_scope")
@contextlib.contextmanager
def arg_scope(list_ops_or_scope: Any, **kwargs: Any) -> Iterator[Scope]:
    """Adds these defaults for a list of functions. A scope from an earlier block replaces the current one."""
    if isinstance(list_ops_or_scope, dict):
        if kwargs:
            raise ValueError(f"a scope is reused as it is, and takes no more arguments such as {next(iter(kwargs))}")
        scope = dict(list_ops_or_scope)
    elif isinstance(list_ops_or_scope, list | tuple):
        scope = dict(_current.scope)
        for function in list_ops_or_scope:
            if not has_arg_scope(function):
                raise ValueError(f"{function!r} takes no arguments from scopes; decorate it with add_arg_scope")
            key = arg_scope_func_key(function)
            scope[key] = scope.get(key, {}) | kwargs
    else:
        raise TypeError(f"arg_scope needs a list of functions or an earlier scope, not {list_ops_or_scope!r}")
    outer, _current.scope = _current.scope, scope
    try:
        yield scope
    finally:
        _current.scope = outer
