"""Checking the options of Keras's layers and functions."""

import operator
from typing import Any

from stillflow.api.keras import backend


def numbers(value: Any, count: int, name: str) -> tuple[int, ...]:
    """One integer for each of `count` axes, from that many or from one for all."""
    try:
        found = tuple(map(int, value)) if hasattr(value, "__iter__") else (operator.index(value),) * count
    except (TypeError, ValueError):
        found = ()
    if len(found) != count:
        raise ValueError(f"{name} must be an integer or {count} integers, not {value!r}")
    return found


def choice(value: Any, name: str, *allowed: str) -> str:
    if not isinstance(value, str) or value.lower() not in allowed:
        raise ValueError(f"{name} must be one of {allowed}, not {value!r}")
    return value.lower()


def checked_format(value: str | None) -> str:
    """The place of the channels, checked. None stands for the default."""
    return choice(value or backend.image_data_format(), "data_format", "channels_last", "channels_first")
