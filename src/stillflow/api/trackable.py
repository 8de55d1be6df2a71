"""Objects that tell a restoration when they gain a member, so that variables made later get their stored values."""

import collections
from collections.abc import Callable
from typing import Any

from stillflow.api.namespace import export


class Watchers:
    """The restorations that wait for members of one object, oldest first. A copy of the object has none."""

    def __init__(self) -> None:
        self.waiting: list[Any] = []

    def notify(self) -> None:
        for watcher in list(self.waiting):
            watcher()

    def __reduce__(self) -> tuple[Any, ...]:
        return Watchers, ()


@export("contrib.eager.Checkpointable", "contrib.checkpoint.Checkpointable")
class Trackable:
    """An object-based checkpoint holds the variables among its attributes, and those of such objects among them."""

    _watchers: Watchers | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if self._watchers is not None:
            self._watchers.notify()


class Saveable:
    """A mutable table, which checkpoints hold as two tensors whose names have these endings."""

    ENDINGS = "-keys", "-values"
    resource_handle: Any
    _saved_name: str

    def export(self) -> tuple[Any, ...]:
        """The tensors to save."""
        raise NotImplementedError

    def _restore(self, *values: Any) -> Any:
        """The op that takes such tensors back."""
        raise NotImplementedError


def _notifying(method: Callable[..., Any]) -> Callable[..., Any]:
    def change(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        if self._watchers is not None:
            self._watchers.notify()
        return result

    return change


def _watchable(kind: Any, methods: str) -> type:
    """A container that stands in for a plain one while a restoration waits, and whose copies are plain."""

    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        return (kind, (), None, iter(self)) if kind is list else (kind, (), None, None, iter(self.items()))

    changing = {name: _notifying(getattr(kind, name)) for name in methods.split()}
    return type(kind.__name__, (kind,), {**changing, "_watchers": None, "__reduce_ex__": reduce})


WATCHABLE: dict[type, type] = {
    list: _watchable(list, "append extend insert __setitem__ __iadd__"),
    **{kind: _watchable(kind, "update setdefault __setitem__ __ior__") for kind in (dict, collections.OrderedDict)},
}
