"""Partitioners, which say into how many parts `get_variable` cuts a variable along each axis."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from stillflow.api.namespace import export
from stillflow.api.variable_scope import get_variable, variable_scope
from stillflow.core import dtypes
from stillflow.core.operand import Symbolic

Partitioner: TypeAlias = Callable[..., list[int]]


def _along(axis: int, count: Callable[[int, int], int], bytes_per_string: int = 0) -> Partitioner:
    """`count` takes the length of the axis, and the bytes in one slice across it."""

    def partitioner(shape: Any, dtype: Any = dtypes.float32) -> list[int]:
        sizes, dtype = [int(size) for size in shape], dtypes.base(dtype)
        if not -len(sizes) <= axis < len(sizes):
            raise ValueError(f"cannot partition the shape {sizes} along axis {axis}")
        length, partitions = sizes.pop(axis), [1] * (len(sizes) + 1)
        width = math.prod(sizes) * (bytes_per_string if dtype is dtypes.string else dtype.size)
        partitions[axis] = max(1, min(length, count(length, width)))
        return partitions

    return partitioner


@export("fixed_size_partitioner")
def fixed_size_partitioner(num_shards: int, axis: int = 0) -> Partitioner:
    """That many parts, or one for each slice if those are fewer."""
    return _along(axis, lambda length, width: num_shards)


@export("min_max_variable_partitioner")
def min_max_variable_partitioner(
    max_partitions: int = 1, axis: int = 0, min_slice_size: int = 256 << 10, bytes_per_string_element: int = 16
) -> Partitioner:
    """A part for each `min_slice_size` bytes, up to `max_partitions`."""
    return _along(
        axis,
        lambda length, width: min(max_partitions, math.ceil(length * width / min_slice_size)),
        bytes_per_string_element,
    )


@export("variable_axis_size_partitioner")
def variable_axis_size_partitioner(
    max_shard_bytes: int, axis: int = 0, bytes_per_string_element: int = 16, max_shards: int | None = None
) -> Partitioner:
    """As few parts as keep each within `max_shard_bytes`, up to `max_shards`."""
    if max_shard_bytes < 1 or (max_shards or 1) < 1:
        raise ValueError(f"max_shard_bytes and max_shards must be positive, not {max_shard_bytes} and {max_shards}")
    return _along(
        axis,
        lambda length, width: min(max_shards or length, math.ceil(length / max(1, max_shard_bytes // max(width, 1)))),
        bytes_per_string_element,
    )


@export("create_partitioned_variables")
def create_partitioned_variables(
    shape: Any,
    slicing: Any,
    initializer: Any,
    dtype: Any = dtypes.float32,
    trainable: bool = True,
    collections: Any = None,
    name: str | None = None,
    reuse: Any = None,
) -> list[Any]:
    """The parts of a new variable, which `slicing` counts for each axis."""
    if any(count > size for count, size in zip(slicing, shape, strict=False)):
        raise ValueError(f"the shape {shape} is too small to be cut into {list(slicing)} parts")
    if isinstance(initializer, Symbolic):
        dtype = initializer.dtype.base_dtype
    with variable_scope(name, "PartitionedVariable", reuse=reuse):
        options: dict[str, Any] = {"trainable": trainable, "collections": collections}
        return list(get_variable("", shape, dtype, initializer, partitioner=lambda **_: list(slicing), **options))
