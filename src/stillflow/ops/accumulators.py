"""Objects that add up the gradients of several workers, and the ops on them."""

import threading
from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.dims import Dims
from stillflow.core.dtypes import DType
from stillflow.core.errors import CancelledError
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.ops import resources
from stillflow.ops.resources import waiting_op


class Accumulator:
    """Holds the sum of the gradients that have come since the last take. Sparse ones are kept row by row."""

    def __init__(self, dims: Dims, is_mean: bool) -> None:
        self._dims, self._is_mean = dims, is_mean
        self._changed, self._is_released = threading.Condition(), False
        self._sums: dict[int | None, tuple[Array, int]] = {}
        """With the number of their terms, by row. A dense gradient is under None."""
        self._shape: Dims = None
        self.count = self.step = 0

    def add(self, step: int, parts: dict[int | None, Array], shape: Dims) -> None:
        """Drops a gradient from before the current step."""
        with self._changed:
            if step < self.step:
                return
            wanted = self._shape if self.count else self._dims
            if wanted is not None and shape is not None and None not in parts and not self.count:
                wanted += (None,) * (len(shape) - len(wanted))  # For rows, the shape declares only the first axes.
            if not dims_.fits(wanted, shape):
                raise ValueError(f"the gradient has the shape {dims_.show(shape)}, and not {dims_.show(wanted)}")
            self._shape = dims_.merge(wanted, shape)
            if self._shape and (rows := self._shape[0]) is not None and any(key and key >= rows for key in parts):
                raise ValueError(f"the indices {list(parts)} are not all below {rows}")
            if self._shape and None not in parts:  # Only the declared shape can tell the number of rows.
                self._shape = (self._dims[0] if self._dims else None, *self._shape[1:])
            for key, part in parts.items():
                total, terms = self._sums.get(key, (0, 0))
                self._sums[key] = total + part, terms + 1
            self.count += 1
            self._changed.notify_all()

    def take(self, required: int) -> tuple[dict[Any, Array], Any]:
        """Waits for enough gradients, and starts the next step."""
        if required < 1:
            raise ValueError(f"num_required must be positive, but is {required}")
        with self._changed:
            resources.wait(self._changed, lambda: self.count >= required or self._is_released)
            if self.count < required:
                raise CancelledError(None, None, "taking the gradient was cancelled, as its session closed")
            sums, self._sums, self.count, self.step = self._sums, {}, 0, self.step + 1
            return {key: total / n if self._is_mean else total for key, (total, n) in sums.items()}, self._shape

    def release(self) -> None:
        with self._changed:
            self._is_released = True
            self._changed.notify_all()


def _apply(xp: ArrayModule, handle: Array, step: Array, gradient: Array) -> list[Array]:
    resources.held(handle).add(int(step), {None: gradient}, gradient.shape)
    return []


def _apply_rows(xp: ArrayModule, handle: Array, step: Array, indices: Array, rows: Array, shape: Array) -> list[Array]:
    if indices.ndim != 1 or rows.shape[:1] != indices.shape:
        raise ValueError(f"indices of shape {indices.shape} are not one for each row of values of shape {rows.shape}")
    given = tuple(None if size < 0 else size for size in shape.tolist()) or None
    parts: dict[int | None, Array] = {}
    for index, row in zip(indices.tolist(), rows, strict=True):
        parts[index] = parts.get(index, 0) + row
    resources.held(handle).add(int(step), parts, dims_.merge(given, (None, *rows.shape[1:])))
    return []


def _take(xp: ArrayModule, handle: Array, required: Array, *, dtype: DType) -> Array:
    return np.asarray(resources.held(handle).take(int(required))[0][None], dtype.numpy)


def _take_rows(xp: ArrayModule, handle: Array, required: Array, *, dtype: DType) -> list[Array]:
    rows, shape = resources.held(handle).take(int(required))
    values = np.array([rows[index] for index in sorted(rows)], dtype.numpy).reshape(len(rows), *shape[1:])
    return [np.array(sorted(rows), np.int64), values, np.array([-1 if n is None else n for n in shape], np.int64)]


def _set_step(xp: ArrayModule, handle: Array, step: Array) -> list[Array]:
    resources.held(handle).step = int(step)
    return []


def _rows_shape(*_: Spec, dtype: DType) -> list[Spec]:
    return [Spec(dtypes.int64, (None,)), Spec(dtype, None), Spec(dtypes.int64, (None,))]


_STEP, _REQUIRED = "handle: resource, step: int64", "handle: resource, num_required: int32"
waiting_op("_AccumulatorApply", f"{_STEP}, gradient: T", lambda *_: [], _apply)
waiting_op("_AccumulatorApplyRows", f"{_STEP}, indices: int64, values: T, shape: int64", lambda *_: [], _apply_rows)
waiting_op("_AccumulatorTake", _REQUIRED, lambda *_, dtype: Spec(dtype, None), _take)
waiting_op("_AccumulatorTakeRows", _REQUIRED, _rows_shape, _take_rows)
waiting_op("_AccumulatorSetStep", _STEP, lambda *_: [], _set_step)
waiting_op(
    "_AccumulatorCount",
    "handle: resource",
    lambda handle: Spec(dtypes.int32, ()),
    lambda xp, handle: np.int32(resources.held(handle).count),
)
