"""Keras objects as names and configurations, and back."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from stillflow.api.keras.variants import with_parameter
from stillflow.api.namespace import export, named

_custom: dict[str, Any] = {}


@export("keras.utils.get_custom_objects")
def get_custom_objects() -> dict[str, Any]:
    """The program's own classes and functions, by the names that configurations know them by."""
    return _custom


@export("keras.utils.custom_object_scope", "keras.utils.CustomObjectScope")
@contextlib.contextmanager
def custom_object_scope(*objects: Mapping[str, Any]) -> Iterator[None]:
    """Adds to the custom objects for the length of a block."""
    before = dict(_custom)
    for mapping in objects:
        _custom.update(mapping)
    try:
        yield
    finally:
        _custom.clear()
        _custom.update(before)


@export("keras.utils.serialize_keras_object")
def serialize(instance: Any) -> Any:
    """An object's class name and configuration, or a function's name."""
    if instance is None:
        return None
    if hasattr(instance, "get_config"):
        return {"class_name": type(instance).__name__, "config": instance.get_config()}
    if not hasattr(instance, "__name__"):
        raise ValueError(f"cannot serialize {instance!r}: it has neither get_config nor a name")
    return instance.__name__


def deserialize(config: Any, find: Callable[[str], Any], kind: str, custom_objects: Any = None) -> Any:
    """Undoes `serialize`. `find` gives the built-in class or function of a name, or None."""
    if isinstance(config, dict) and not {"class_name", "config"} <= config.keys():
        raise ValueError(f"the configuration of a {kind} needs 'class_name' and 'config', but is {config}")
    name = config["class_name"] if isinstance(config, dict) else config
    with custom_object_scope(custom_objects or {}):
        if (found := _custom.get(name) or find(name)) is None:
            raise ValueError(f"Unknown {kind}: {name}")
        if isinstance(config, dict):
            return found.from_config(config["config"]) if hasattr(found, "from_config") else found(**config["config"])
        return found() if isinstance(found, type) else found


def family(kind: str, find: Callable[[str], Any], package: str) -> tuple[Callable[..., Any], ...]:
    """Publishes and returns `get`, `serialize` and `deserialize` for a kind of object whose names mean calls."""

    def get(identifier: Any) -> Any:
        if identifier is None or callable(identifier):
            return identifier
        if not isinstance(identifier, str | dict):
            raise ValueError(f"expected a {kind}, its name or its configuration, but got {identifier!r}")
        return read({"class_name": identifier, "config": {}} if isinstance(identifier, str) else identifier)

    def read(config: Any, custom_objects: Any = None) -> Any:
        return deserialize(config, find, kind, custom_objects)

    functions: dict[str, tuple[Callable[..., Any], str]] = {
        "get": (get, f"The {kind} that a name or a configuration stands for."),
        "serialize": (with_parameter(kind, serialize), f"The {kind}'s class name and configuration."),
        "deserialize": (read, f"The {kind} that a configuration describes."),
    }
    return tuple(named(f, doc, f"{package}.{name}") for name, (f, doc) in functions.items())
