"""Signatures, and classes and functions that differ from others only in their parameters and defaults."""

import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

from stillflow.api.namespace import named

REQUIRED = inspect.Parameter.empty


@functools.cache
def takes(method: Callable[..., Any], name: str) -> bool:
    """Whether a class's method has a parameter of this name."""
    return name in inspect.signature(method).parameters


def signature(function: Callable[..., Any], without: Collection[str] = (), **defaults: Any) -> inspect.Signature:
    """A function's signature less some parameters, and with these defaults. New names come last."""
    parameters = {name: p for name, p in inspect.signature(function).parameters.items() if name not in without}
    for name, default in defaults.items():
        parameters[name] = inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default)
    return inspect.Signature(sorted(parameters.values(), key=lambda parameter: parameter.kind))


def keywords(form: inspect.Signature, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Every argument of a call by name, with the defaults."""
    bound = form.bind(*args, **kwargs)
    bound.apply_defaults()
    arguments = dict(bound.arguments)
    extra: dict[str, Any] = arguments.pop("kwargs", {})
    return arguments | extra


def with_parameter(name: str, function: Callable[[Any], Any]) -> Callable[..., Any]:
    """A function of one argument, which callers may give by this name."""
    form = inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD)])

    def renamed(*args: Any, **kwargs: Any) -> Any:
        return function(*form.bind(*args, **kwargs).args)

    renamed.__signature__ = form  # type: ignore[attr-defined]
    return renamed


def variant(bases: tuple[Any, ...], paths: Sequence[str], without: Collection[str] = (), **defaults: Any) -> Any:
    """Publishes a subclass that has the first base's name, and its constructor changed as by `signature`.

    A default for a parameter that is left out becomes its fixed value.
    """
    model, fixed = bases[0], {name: defaults.pop(name) for name in without if name in defaults}
    form = signature(model.__init__, without, **defaults)

    def __init__(*args: Any, **kwargs: Any) -> None:
        model.__init__(**keywords(form, args, kwargs), **fixed)

    __init__.__signature__ = form  # type: ignore[attr-defined]
    made = named(type(model.__name__, bases, {"__init__": __init__}), model.__doc__, *paths)
    made.__name__ = model.__name__
    return made


def with_rank(model: Any, rank: int, *names: str, without: Collection[str] = (), **defaults: Any) -> Any:
    """Publishes the Keras layer for this many spatial axes. Its names have a `{}` for the number."""
    names = tuple(name.format(rank) for name in names)
    if rank == 1:
        defaults.setdefault("data_format", "channels_last")
    ranked = type(names[0], (model,), {"rank": rank, "__doc__": model.__doc__})
    return variant((ranked,), [f"keras.layers.{name}" for name in names], without, **defaults)
