"""The runs between one duty of the standard hooks and the next, in which a monitored session need not call them."""

import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_METHODS = ("before_run", "after_run")


class Rest(NamedTuple):
    """A hook would ask for the same again, and do nothing, until the first of these."""

    step: float = math.inf
    """The global step, if that is what it asks for."""
    time: float = math.inf
    runs: float = math.inf
    watches_loss: bool = False
    """It asks for a value, and minds only whether that is finite."""


def can_rest(hook: Any) -> bool:
    """Whether it is a standard hook as it comes. A subclass may do anything."""
    return "_rest" in vars(type(hook)) and not any(name in vars(hook) for name in _METHODS)


class Lull:
    """The fetches that the hooks added to the last run, and where each one's result is, counted from the end."""

    def __init__(self, rests: Sequence[Rest], fetches: list[Any], places: list[int | None]) -> None:
        self.fetches, self.places, self.skipped = fetches, places, 0
        self._last_step, self.deadline, self._runs, _ = map(min, zip(*rests, strict=True))
        asking = [(rest, place) for rest, place in zip(rests, places, strict=True) if place is not None]
        self._losses = [place for rest, place in asking if rest.watches_loss]
        self._step_place = next((place for rest, place in asking if not rest.watches_loss), None)
        self._step = -1

    def goes_on(self, results: list[Any]) -> bool:
        """Whether the hooks can do without these results. They do get those of the run before a duty."""
        if self._step_place is not None:
            step = int(results[self._step_place])
            if not self._step < step < self._last_step - 2:
                return False
            self._step = step
        for place in self._losses:
            if type(loss := results[place]) is np.ndarray or not math.isfinite(loss):
                return False
        if self.skipped + 1 >= self._runs or time.time() >= self.deadline:
            return False
        self.skipped += 1
        return True
