"""Python objects that a session holds, such as tables, queues and iterators, and waiting on them.

A handle is a scalar string tensor, as in TensorFlow's first releases, whose one element is the object itself.
"""

import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from stillflow.core import dtypes
from stillflow.core.apply import apply, constant_op
from stillflow.core.errors import DeadlineExceededError
from stillflow.core.graph import get_default_graph
from stillflow.core.registry import OPS, OpDef, Rule
from stillflow.core.spec import Array, Spec
from stillflow.core.tensor import Tensor
from stillflow.ops.text import host_op

_PATIENCE = 0.1
"""The seconds after which a waiter looks again unasked. On Windows, Ctrl-C gets through only then."""


def handle(op_type: str, create: Callable[[], Any], name: str | None = None, **attrs: Any) -> Tensor:
    """The handle of an object that each session makes for itself, and `release()`s, if it can, on closing."""
    if get_default_graph().is_eager:
        return constant_op(boxed(create()))
    if op_type not in OPS:
        OpDef(op_type, "", lambda **_: Spec(dtypes.string, ()), None)
    tensor: Tensor = apply(op_type, name=name, _create=create, **attrs)
    return tensor


def boxed(item: Any) -> Array:
    """The value of a handle."""
    array = np.empty((), object)
    array[()] = item
    return array


def held(array: Array) -> Any:
    """The object behind the value of a handle."""
    return array[()]


def waiting_op(name: str, signature: str, shape: Rule, kernel: Rule) -> None:
    """Defines an op that may block on such an object."""
    host_op(name, signature, shape, kernel, effect=True, waits=True)


class _Run(threading.local):
    """What the run in this thread asks of the ops that wait."""

    deadline: float | None = None
    pause: Callable[[], None] | None = None
    """While the run holds its session's lock, this lets other threads have it for a moment."""


run = _Run()


def wait(condition: threading.Condition, ready: Callable[[], Any]) -> None:
    """Blocks until `ready()`, which is tried at least ten times a second. The caller holds the condition once."""
    while not ready():
        left = _PATIENCE if run.deadline is None else run.deadline - time.monotonic()
        if left <= 0:
            raise DeadlineExceededError(None, None, "Timed out waiting for notification")
        if run.pause is None:
            condition.wait(min(left, _PATIENCE))
            continue
        condition.release()
        try:
            run.pause()
        finally:
            condition.acquire()
