"""Many small arrays in one buffer of 32-bit words, which crosses to XLA and back as a single argument."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from stillflow.core import dtypes
from stillflow.core.spec import Array, Spec

SMALL_BYTES = 32 * 1024
"""Up to here, copying an array costs less than passing it separately."""

FORMAT = np.dtype(np.uint32).char
"""What a `memoryview` calls NumPy's words: "L" on Windows, and "I" elsewhere."""

_ALIGNMENT = 64


def buffer(*shape: int) -> Array:
    """Zeroed words, aligned so that XLA can use the memory as it is."""
    size = math.prod(shape)
    spare = np.zeros(size + _ALIGNMENT // 4, np.uint32)
    start = -spare.ctypes.data % _ALIGNMENT // 4
    return spare[start : start + size].reshape(shape)


def aligned(array: Array, writable: bool = True) -> Array:
    """The array, or a copy if it is not contiguous, aligned and, where that is wanted, writable."""
    if (array.flags.carray if writable else array.flags.c_contiguous) and array.ctypes.data % _ALIGNMENT == 0:
        return array
    if array.dtype.hasobject:
        return array.copy()
    copy = buffer(-(-array.nbytes // 4)).view(np.uint8)[: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def aligned_down(offset: int) -> int:
    return offset - offset % (_ALIGNMENT // 4)


def count(spec: Spec) -> int:
    """The words that a value takes: an even number, which keeps 64-bit values aligned."""
    return -(-spec.nbytes // 8) * 2


def is_small(spec: Spec) -> bool:
    return spec.dtype is not dtypes.string and spec.size is not None and spec.nbytes <= SMALL_BYTES


def offsets(specs: Iterable[Spec], start: int = 0) -> tuple[list[int], int]:
    """Where each value begins when they follow one another, and where the last ends."""
    starts = []
    for spec in specs:
        starts.append(start)
        start += count(spec)
    return starts, start


def view(words: Array, offset: int, spec: Spec) -> Any:
    """The value at an offset along the last axis, of NumPy or JAX words. Leading axes are kept."""
    elements = words[..., offset : offset + count(spec)].view(spec.dtype.numpy)
    return elements[..., : spec.size].reshape(words.shape[:-1] + spec.dims)
