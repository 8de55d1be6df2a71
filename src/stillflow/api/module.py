"""`tf.Module`: an object that finds the variables among its attributes."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from stillflow.api import nest
from stillflow.api.namespace import export
from stillflow.api.trackable import Trackable
from stillflow.api.variables import Variable
from stillflow.core.graph import get_default_graph


def snake_case(name: str) -> str:
    """`MyLSTMCell2D` gives `my_lstm_cell2d`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z0-9])", "_", name).lower()


class _NameScope:
    """A name scope that can be entered any number of times."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._outer: list[str] = []

    def __enter__(self) -> str:
        scopes = get_default_graph().scopes
        self._outer.append(scopes.name)
        scopes.name = self.name[:-1]
        return self.name

    def __exit__(self, *exception: object) -> None:
        get_default_graph().scopes.name = self._outer.pop()


@export("Module")
class Module(Trackable):
    """A named holder of variables and of other modules, also within lists, tuples and dictionaries."""

    def __init__(self, name: str | None = None) -> None:
        if name is not None and not name.isidentifier():
            raise ValueError(f"a module's name must be a Python identifier, and {name!r} is not")
        self._name = name or snake_case(type(self).__name__)
        with get_default_graph().name_scope(self._name) as scope:
            self._scope_name = scope

    @property
    def name(self) -> str:
        return self._name

    @property
    def name_scope(self) -> Any:
        return _NameScope(self._scope_name)

    @classmethod
    def with_name_scope(cls, method: Callable[..., Any]) -> Callable[..., Any]:
        """Makes a method run in its module's name scope."""

        @functools.wraps(method)
        def scoped(self: Module, *args: Any, **kwargs: Any) -> Any:
            with self.name_scope:
                return method(self, *args, **kwargs)

        return scoped

    @property
    def variables(self) -> Any:
        return tuple(leaf for leaf in self._walk_members(set()) if isinstance(leaf, Variable))

    @property
    def trainable_variables(self) -> Any:
        return tuple(leaf for leaf in self._walk_members(set()) if isinstance(leaf, Variable) and leaf.trainable)

    @property
    def submodules(self) -> tuple["Module", ...]:
        return tuple(leaf for leaf in self._walk_members({id(self)}) if isinstance(leaf, Module))

    def _walked_attributes(self) -> dict[str, Any]:
        return vars(self)

    def _walk_members(self, seen: set[int]) -> Iterator[Any]:
        """Each variable and module once: this module's in the order of its attributes' names, then theirs."""
        modules = []
        for _, value in sorted(self._walked_attributes().items()):
            for leaf in nest.flatten(value) if isinstance(value, list | tuple | dict) else (value,):
                if isinstance(leaf, Variable | Module) and id(leaf) not in seen:
                    seen.add(id(leaf))
                    yield leaf
                    if isinstance(leaf, Module):
                        modules.append(leaf)
        for module in modules:
            yield from module._walk_members(seen)
