"""Keras's progress bar."""

import sys
import time
from typing import Any

import numpy as np

from stillflow.api.keras import backend
from stillflow.api.namespace import export
from stillflow.core import releases


def _remaining(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    if seconds > 3600:
        return f"{minutes // 60}:{minutes % 60:02}:{second:02}"
    return f"{minutes}:{second:02}" if seconds > 60 else f"{int(seconds)}s"


def _pace(seconds: float) -> str:
    return (
        f"{seconds:.0f}s" if seconds >= 1 else f"{seconds * 1e3:.0f}ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f}us"
    )


@export("keras.utils.Progbar")
class Progbar:
    """Shows how far `target` is reached, with the means of some values. Stateful ones are shown as last given."""

    def __init__(
        self,
        target: int | None,
        width: int = 30,
        verbose: int = 1,
        interval: float = 0.05,
        stateful_metrics: Any = None,
        unit_name: str = "step",
    ) -> None:
        self.target, self.width, self.verbose, self.interval, self.unit_name = (
            target,
            width,
            verbose,
            interval,
            unit_name,
        )
        self.stateful_metrics = set(stateful_metrics or ())
        self._sums: dict[str, tuple[Any, float]] = {}
        self._seen_so_far = self._shown = 0
        self._start, self.next_refresh = time.monotonic(), 0.0

    def add(self, n: int, values: Any = None) -> None:
        """`update`, for `n` further steps."""
        self.update(self._seen_so_far + n, values)

    def update(self, current: int, values: Any = None) -> None:
        """Takes pairs of a name and its value since the last update."""
        steps, self._seen_so_far = current - self._seen_so_far, current
        for name, value in values or ():
            total, count = self._sums.get(name, (0, 0))
            self._sums[name] = (value, 1) if name in self.stateful_metrics else (total + value * steps, count + steps)
        now, is_done = time.monotonic(), self.target is not None and current >= self.target
        if self.verbose == 1 and (is_done or now >= self.next_refresh):
            line = self._bar(current) + self._times(current, now - self._start, is_done) + self._means()
            sys.stdout.write("\b" * self._shown + "\r" + line.ljust(self._shown) + "\n" * is_done)
            self._shown, self.next_refresh = len(line), now + self.interval
        elif self.verbose == 2 and is_done:
            done = "" if backend.does(releases.KERAS_TRAINS_IN_ITS_FIRST_FORM) else self._count(current)
            sys.stdout.write(f"{done} - {now - self._start:.0f}s{self._means()}\n")
        sys.stdout.flush()

    def _count(self, current: int) -> str:
        return f"{int(current):{len(str(int(self.target or 0)))}}/{int(self.target or 0)}"

    def _bar(self, current: int) -> str:
        if self.target is None:
            return f"{current:7}/Unknown"
        filled = min(self.width, int(self.width * current / max(self.target, 1)))
        arrow = "=" * (filled - 1) + (">" if current < self.target else "=") if filled else ""
        return f"{self._count(current)} [{arrow.ljust(self.width, '.')}]"

    def _times(self, current: int, elapsed: float, is_done: bool) -> str:
        each = elapsed / current if current else 0
        if self.target is not None and not is_done:
            return f" - ETA: {_remaining(each * (self.target - current))}"
        return f" - {elapsed:.0f}s {_pace(each)}/{self.unit_name}"

    def _means(self) -> str:
        means = {name: np.mean(total / max(1, count)) for name, (total, count) in self._sums.items()}
        return "".join(f" - {name}: {mean:{'.4f' if abs(mean) > 1e-3 else '.4e'}}" for name, mean in means.items())
