"""`tf.logging`: functions over the logger named "tensorflow"."""

import logging
import sys
from collections import Counter
from typing import Any

from stillflow.api.namespace import export, named, publish

_calls: Counter[tuple[str, int]] = Counter()


@export("get_logger", "python.platform.tf_logging.get_logger")
def get_logger() -> logging.Logger:
    """The logger named "tensorflow". It writes to stderr, unless the program has set logging up."""
    logger = logging.getLogger("tensorflow")
    if not logger.hasHandlers():
        logger.addHandler(handler := logging.StreamHandler())
        handler.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
    return logger


for _level in ("DEBUG", "INFO", "WARN", "ERROR", "FATAL"):
    publish(getattr(logging, _level), f"logging.{_level}")


@export("logging.log", "logging.vlog")
def log(level: int, msg: Any, *args: Any, **kwargs: Any) -> None:
    """Logs `msg % args` at a level."""
    get_logger().log(level, msg, *args, stacklevel=2, **kwargs)


def _at(level: int, *names: str) -> Any:
    def function(msg: Any, *args: Any, **kwargs: Any) -> None:
        get_logger().log(level, msg, *args, stacklevel=2, **kwargs)

    return named(
        function,
        f"Logs `msg % args` at the level {logging.getLevelName(level)}.",
        *(f"logging.{name}" for name in names),
    )


_at(logging.DEBUG, "debug")
info = _at(logging.INFO, "info")
warning = _at(logging.WARNING, "warning", "warn")
error = _at(logging.ERROR, "error")
_at(logging.FATAL, "fatal")


@export("logging.log_if")
def log_if(level: int, msg: Any, condition: Any, *args: Any) -> None:
    """Logs only if the condition holds."""
    if condition:
        get_logger().log(level, msg, *args, stacklevel=2)


def _earlier_calls() -> int:
    """How often the line that called our caller has done so before."""
    frame = sys._getframe(2)
    _calls[line := (frame.f_code.co_filename, frame.f_lineno)] += 1
    return _calls[line] - 1


@export("logging.log_every_n")
def log_every_n(level: int, msg: Any, n: int, *args: Any) -> None:
    """Logs the first of every `n` calls from one line."""
    if _earlier_calls() % n == 0:
        get_logger().log(level, msg, *args, stacklevel=2)


@export("logging.log_first_n")
def log_first_n(level: int, msg: Any, n: int, *args: Any) -> None:
    """Logs the first `n` calls from one line."""
    if _earlier_calls() < n:
        get_logger().log(level, msg, *args, stacklevel=2)


@export("logging.flush")
def flush() -> None:
    """Writes out what the logger's handlers hold."""
    for handler in get_logger().handlers:
        handler.flush()


@export("logging.set_verbosity")
def set_verbosity(v: int | str) -> None:
    """Sets the lowest level that is logged."""
    get_logger().setLevel(v)


@export("logging.get_verbosity")
def get_verbosity() -> int:
    """The lowest level that is logged."""
    return get_logger().getEffectiveLevel()
