"""The `tf.*` module tree, made from the names that functions declare where they are defined."""

import functools
import importlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from stillflow.core import releases

_T = TypeVar("_T")

# Modules are imported only until the wanted name has been declared: these first, since most programs need them.
_COMMON = (
    "framework constants math reductions arrays session indexing linalg random variables state initializers "
    "variable_scope nn cross_entropy losses gradients clipping train.optimizers"
)

_names: dict[str, Any] = {}
_packages = {"", "compat.v1", "version"}


def publish(value: _T, *paths: str) -> _T:
    """Gives a value its public names, such as "log" and "math.log"."""
    for path in paths:
        assert path not in _names, f"{path} is declared twice"
        _names[path] = value
        parts = path.split(".")
        _packages.update(".".join(parts[:end]) for end in range(1, len(parts)))
    return value


def export(*paths: str) -> Callable[[_T], _T]:
    """`publish`, as a decorator."""
    return lambda value: publish(value, *paths)


def named(function: _T, doc: str, *paths: str) -> _T:
    """Publishes a function that a family made, and names it after its first path."""
    # Pickle finds a function again by its module and qualified name.
    function.__module__, function.__qualname__ = "stillflow", paths[0]  # type: ignore[attr-defined]
    function.__name__ = paths[0].rpartition(".")[2]  # type: ignore[attr-defined]
    function.__doc__ = doc
    return publish(function, *paths)


@functools.cache
def _other_sources() -> list[str]:
    root = Path(__file__).parent
    return sorted(".".join(path.relative_to(root).with_suffix("").parts) for path in root.rglob("[!_]*.py"))


def _sources(path: str) -> Iterator[str]:
    """After the common modules come those that share most words with the path."""
    yield from _COMMON.split()
    words = set(re.split(r"[._]", path.lower()))
    yield from sorted(_other_sources(), key=lambda source: -len(words.intersection(re.split(r"[._]", source))))


def _declare_until(path: str | None) -> bool:
    for source in _sources(path or ""):
        if path in _names or path in _packages:
            return True
        importlib.import_module(f"{__package__}.{source}")
    return path in _names or path in _packages


def all_names() -> dict[str, Any]:
    _declare_until(None)
    return dict(_names)


def canonical(path: str) -> str:
    """`compat.v1` is the top level again."""
    while (path + ".").startswith("compat.v1."):
        path = path[len("compat.v1.") :]
    return path


def is_package(path: str) -> bool:
    return _declare_until(path) and path in _packages


def complaint(path: str) -> str:
    """Says that a name is missing, and what is nearest to it."""
    import difflib

    known = [*all_names(), *_packages]
    leaf = path.rpartition(".")[2]
    moved = sorted((name for name in known if name.rpartition(".")[2] == leaf), key=len)
    nearest = moved or difflib.get_close_matches(path, known, 1, 0.75)
    return f"stillflow has no tf.{path}" + (f"; the nearest name is tf.{nearest[0]}" if nearest else "")


class Namespace(ModuleType):
    """One package of the tree. Its members load on first use."""

    def __init__(self, path: str) -> None:
        super().__init__(f"tensorflow.{path}".rstrip("."), f"TensorFlow's `{path or 'tf'}`, as stillflow provides it.")
        self.__path__ = []
        self.__file__ = __file__
        self._prefix = path and path + "."

    def __getattr__(self, name: str) -> Any:
        path = self._prefix + name
        if path in ("__version__", "VERSION", "version.VERSION"):
            return releases.version()
        if name == "__all__":
            return dir(self)
        if name.startswith("__"):
            raise AttributeError(name)
        if not _declare_until(path):
            raise AttributeError(complaint(path))
        value = module(path) if path in _packages else _names[path]
        setattr(self, name, value)
        return value

    def __dir__(self) -> list[str]:
        inside = (
            path.removeprefix(self._prefix) for path in (*all_names(), *_packages) if path.startswith(self._prefix)
        )
        return sorted({path.partition(".")[0] for path in inside if path})


@functools.cache
def module(path: str) -> Namespace:
    return Namespace(path) if path == canonical(path) else module(canonical(path))
