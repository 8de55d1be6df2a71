"""Running an optimizer's eager step as a trace, which spares the dispatch of each op and fuses the updates."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from stillflow.api.variables import Variable
from stillflow.core.defaults import stacks, tapes_paused
from stillflow.core.tensor import Tensor

_REMEMBERED = 8

Step = Callable[[Sequence[Variable], Sequence[Any], Sequence[Tensor]], object]
"""Takes variables, their gradients, and scalars. It must depend on nothing else that changes but variables' values."""


class Replay:
    """The traces of one optimizer. A list of variables is traced once it has come twice."""

    def __init__(self) -> None:
        self._traces: dict[tuple[Any, ...], Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Replay, ()

    def run(self, step: Step, variables: Sequence[Variable], grads: Sequence[Any], scalars: Sequence[Any]) -> None:
        # Sparse gradients change their size, and a constraint is the program's own code.
        if not all(isinstance(g, Tensor) and v.constraint is None for g, v in zip(grads, variables, strict=True)):
            step(variables, grads, scalars)
            return
        key = *variables, *[tensor.form for tensor in (*grads, *scalars)]
        if key not in self._traces:
            step(variables, grads, scalars)
            if len(self._traces) == _REMEMBERED:
                del self._traces[next(iter(self._traces))]
            self._traces[key] = None
            return
        if self._traces[key] is None:
            self._traces[key] = _trace(step, variables)
        with tapes_paused() if stacks.tapes else contextlib.nullcontext():
            self._traces[key](*grads, *scalars)


def _trace(step: Step, variables: Sequence[Variable]) -> Any:
    from stillflow.api.function import function

    def update(*tensors: Tensor) -> None:
        step(variables, tensors[: len(variables)], tensors[len(variables) :])

    return function(update, autograph=False)
