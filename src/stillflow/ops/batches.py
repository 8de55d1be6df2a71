"""Input that a Python iterator delivers a batch at a time."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from stillflow.core.apply import apply
from stillflow.core.errors import OutOfRangeError
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Tensor
from stillflow.ops import resources


def next_batch(start: Callable[[], Iterator[list[Array]]], specs: Sequence[Spec]) -> list[Tensor]:
    """Tensors that take the iterator's next arrays in each run. Every session starts its own iterator."""
    source = resources.handle("_Batches", lambda: (start(), threading.Lock()), "batches")
    return list(apply("_NextBatch", source, _specs=tuple(specs), name="next_batch"))


def _next(xp: ArrayModule, source: Array, **_: Any) -> list[Array]:
    batches, lock = resources.held(source)
    with lock:
        batch: list[Array] | None = next(batches, None)
    if batch is None:
        raise OutOfRangeError(None, None, "End of sequence")
    return batch


OpDef(
    "_NextBatch",
    "source: resource",
    lambda source, _specs: list(_specs),
    _next,
    effect=True,
    compiles=False,
    waits=True,
)
