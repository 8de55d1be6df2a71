"""A for statement over a dataset or an iterator, as a loop of the graph."""

from collections.abc import Callable, Sequence
from typing import Any

from stillflow.api.autograph import staging
from stillflow.api.autograph.staging import Get, Set, Thunk
from stillflow.core.graph import get_default_graph


def is_staged(items: Any) -> bool:
    return hasattr(type(items), "_elements_in_a_loop") and not get_default_graph().is_eager


def iterate(items: Any, test: Thunk | None, body: Callable[[Any], Any], get: Get, set_: Set, names: Any) -> None:
    """Each pass reads the element of the next, so that the body meets it as a loop variable whose shape is known."""
    read, build = items._elements_in_a_loop()

    def following() -> list[Any]:
        return list(read(True if test is None else staging.truth(test())))

    ahead = following()

    def step() -> None:
        body(build(ahead[1:]))
        ahead[:] = following()

    def set_all(values: Sequence[Any]) -> None:
        ahead[:] = values[0]
        set_(values[1:])

    staging.repeat(lambda: ahead[0], step, lambda: [list(ahead), *get()], set_all, ["the element", *names])
