"""What rewritten code calls to find a name of the table."""

import functools
import importlib
import pkgutil
import re
import sys
import traceback
import warnings
from types import ModuleType
from typing import Any

import numpy as np

from stillflow.launch import loading
from stillflow.launch.dropped import table

_FIELD = re.compile(r"%[-+ #\d.]*([a-zA-Z%])")


@functools.cache
def _resolved(target: str) -> Any:
    return pkgutil.resolve_name(f"stillflow.launch{target}" if target.startswith(".") else target)


def _stand_in(path: str) -> Any:
    target = table.removed[path]
    return _resolved(target) if ":" in target else _package(path)


@functools.cache
def _package(path: str) -> ModuleType:
    """A module that is gone. It has the table's names for it, and those of the modules that took its place."""
    heirs = [importlib.import_module(name) for name in table.removed[path].split()]

    def find(name: str) -> Any:
        if name == "__all__":
            listed = [key.rpartition(".")[2] for key in table.removed if key.rpartition(".")[0] == path]
            return [*listed, *(word for heir in heirs for word in dir(heir) if not word.startswith("_"))]
        if f"{path}.{name}" in table.removed:
            return _stand_in(f"{path}.{name}")
        if heir := next((heir for heir in heirs if hasattr(heir, name)), None):
            return getattr(heir, name)
        raise AttributeError(f"{path} is gone from its library, and stillflow has no stand-in for its {name}")

    made = ModuleType(path)
    vars(made)["__getattr__"] = find
    return made


def attribute(owner: Any, name: str) -> Any:
    """`owner.name`."""
    if isinstance(owner, ModuleType):
        path = f"{owner.__name__}.{name}"
        is_gone = path in table.removed and (name not in vars(owner) or ":" not in table.removed[path])
        return _stand_in(path) if is_gone and not _is_local(owner) else getattr(owner, name)
    try:
        return getattr(owner, name)
    except AttributeError:
        kind = owner if isinstance(owner, type) else type(owner)
        for base in kind.__mro__:
            if (path := f"{base.__module__.partition('.')[0]}.{base.__name__}.{name}") in table.removed:
                found = _stand_in(path)
                break
        else:
            raise
        if kind is owner:
            return lambda instance, *arguments: found.__get__(instance)(*arguments)
        try:
            return found.__get__(owner)
        except AttributeError:
            pass
        raise


def _is_local(found: ModuleType) -> bool:
    return isinstance(vars(found).get("__loader__"), loading.Loader)


def callee(function: Any) -> Any:
    """What to call in place of a function that may have changed."""
    path = _path(getattr(function, "__module__", None), getattr(function, "__qualname__", None))
    if path in table.changed:
        return functools.partial(_resolved(table.changed[path]), function)
    if path in table.RENAMED_KEYWORDS:
        return functools.partial(_resolved(".dropped.standard:renaming"), function, table.RENAMED_KEYWORDS[path])
    return function


@functools.cache
def _path(home: str | None, name: str | None) -> str:
    return f"{(home or 'builtins').partition('.')[0]}.{name}"


def lines(value: Any) -> Any:
    return "\n".join(value) if isinstance(value, list | tuple) else value


def number(value: Any) -> Any:
    """An array of one element as that element, which it converted to until NumPy 2.4. Anything else as it is."""
    return value.item() if isinstance(value, np.ndarray) and value.size == 1 else value


def fields(template: str, values: Any) -> Any:
    """The right side of `template % values`, with `number` applied where the template asks for one."""
    given = values if type(values) is tuple else (values,)
    if np.ndarray not in map(type, given):
        return values
    if len(kinds := [kind for kind in _FIELD.findall(template) if kind != "%"]) != len(given):
        return values
    return tuple(value if kind in "ars" else number(value) for kind, value in zip(kinds, given, strict=True))


def only_number(value: Any) -> Any:
    """Raises the error that is being handled, unless the value is an array of one element."""
    if (found := number(value)) is value:
        raise
    return found


def column(owner: Any, key: Any, is_attribute: bool) -> Any:
    """`owner[key]` or `owner.key`, which is about to be changed in place."""
    is_frame = isinstance(owner, getattr(sys.modules.get("pandas"), "DataFrame", ()))
    if is_frame and isinstance(key, str) and key in owner.columns:
        return _resolved(".dropped.frames:Column")(owner, key)
    return getattr(owner, key) if is_attribute else owner[key]


def module(path: str) -> Any:
    """The module of a dotted name. One of the program's own comes before a stand-in."""
    package, _, name = path.rpartition(".")
    if path in table.removed and package and not _is_local(parent := module(package)):
        return attribute(parent, name)
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            caller = next(x for x, _ in traceback.walk_stack(sys._getframe()) if x.f_globals is not globals())
            return caller.f_builtins["__import__"](path, caller.f_globals, None, ["__name__"], 0)
    except ModuleNotFoundError as error:
        if path not in table.removed or error.name != path:
            raise
    return _stand_in(path)


def top_module(path: str) -> Any:
    module(path)
    return module(path.partition(".")[0])


def member(package: str, name: str) -> Any:
    """`from package import name`."""
    owner = module(package)
    try:
        return attribute(owner, name)
    except AttributeError as error:
        if "__path__" not in vars(owner):
            raise ImportError(f"cannot import name {name!r} from {package!r}: {error}", name=package) from None
    return module(f"{package}.{name}")


def import_all(package: str) -> None:
    """`from package import *`."""
    owner = module(package)
    names = getattr(owner, "__all__", None) or [name for name in vars(owner) if not name.startswith("_")]
    scope = sys._getframe(1).f_globals
    scope.update({name: getattr(owner, name) for name in names if name not in table.NEWLY_STARRED.get(package, ())})
    scope.update({name: _stand_in(f"numpy.{name}") for name in table.STARRED.get(package, ())})
