"""Input functions over arrays and data frames. A batch is a slice or one gather for each column."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from stillflow.api.arguments import counting
from stillflow.api.namespace import export, named
from stillflow.core import dtypes
from stillflow.core.arrays import constant_array
from stillflow.core.graph import get_default_graph
from stillflow.core.spec import Array, Spec
from stillflow.ops.batches import next_batch

Rows = Iterator[slice | Array]


def columns_of(values: Any, role: str) -> dict[str, Array]:
    """The arrays of a dictionary, a frame or a lone array, by the names that errors give them."""
    if values is None:
        return {}
    columns = {}
    given = {f"{role}[{key!r}]": values[key] for key in values} if _has_keys(values) else {role: values}
    for name, value in given.items():
        try:
            columns[name] = _array(value)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name}: {error}") from None
    if not columns:
        raise ValueError(f"{role} has no columns")
    return columns


def _array(column: Any) -> Array:
    """Numbers are not copied, and each distinct text in a frame's column is encoded once."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "biufc" and column.dtype.isnative:
        return np.asarray(column)
    if hasattr(column, "iloc") and column.ndim == 1 and isinstance(next(iter(column.iloc[:1]), None), str):
        codes, distinct = column.factorize()
        if codes.min() >= 0:
            return constant_array(distinct).take(codes)
    return constant_array(column)


def _has_keys(values: Any) -> bool:
    return isinstance(values, Mapping) or hasattr(values, "columns")


def common_length(columns: Mapping[str, Array]) -> int:
    """The number of rows, which all must have, and which cannot be 0."""
    for name, array in columns.items():
        if not (array.ndim and len(array)):
            raise ValueError(f"{name} is empty: it has no rows")
    if len(set((lengths := {name: len(array) for name, array in columns.items()}).values())) > 1:
        raise ValueError(f"the columns differ in length: {lengths}")
    return next(iter(lengths.values()))


def regrouped(tensors: Sequence[Any], x: Any, y: Any) -> Any:
    """The tensors in the form of `x`, and of `y` if there is one."""
    rest = iter(tensors)
    sides = [
        {key: next(rest) for key in side} if _has_keys(side) else next(rest) for side in (x, y) if side is not None
    ]
    return sides[0] if y is None else tuple(sides)


def row_specs(arrays: Sequence[Array]) -> list[Spec]:
    """The specs of batches of any size."""
    return [Spec(dtypes.of(array), (None, *array.shape[1:])) for array in arrays]


def batches_of(arrays: Sequence[Array], rows: Callable[[], Rows]) -> list[Any]:
    """Tensors that hold the next of the rows in each run."""

    def start() -> Iterator[list[Array]]:
        for part in rows():
            yield [array[part] if isinstance(part, slice) else array.take(part, 0) for array in arrays]

    return next_batch(start, row_specs(arrays))


def _rows(length: int, size: int, epochs: int | None, random: np.random.Generator | None) -> Rows:
    """Batches run on from one epoch into the next, so only the very last may be short."""
    left = np.arange(0)
    for _ in itertools.count() if epochs is None else range(epochs):
        order = np.concatenate([left, random.permutation(length) if random else np.arange(length)])
        whole = len(order) - len(order) % size
        yield from order[:whole].reshape(-1, size)
        left = order[whole:]
    if len(left):
        yield left


def _input_fn(x: Any, y: Any, size: int, epochs: int | None, shuffle: Any, threads: int) -> Callable[[], Any]:
    if not isinstance(shuffle, bool):
        raise ValueError(f"shuffle must be given as True or False, not {shuffle!r}")
    if size < 1:
        raise ValueError(f"batch_size must be positive, not {size}")

    def input_fn() -> Any:
        columns = columns_of(x, "x") | columns_of(y, "y")
        length, graph = common_length(columns), get_default_graph()
        seed = None if graph.seed is None else [graph.seed % 2**64, graph.version]

        def rows() -> Rows:
            # Each of TensorFlow's threads goes through all the epochs.
            passes = None if epochs is None else int(epochs) * threads
            return _rows(length, int(size), passes, np.random.default_rng(seed) if shuffle else None)

        with counting(17 + len(columns)):
            return regrouped(batches_of(list(columns.values()), rows), x, y)

    return input_fn


@export("estimator.inputs.numpy_input_fn")
def numpy_input_fn(
    x: Any,
    y: Any = None,
    batch_size: int = 128,
    num_epochs: int | None = 1,
    shuffle: bool | None = None,
    queue_capacity: int = 1000,  # Nothing is queued, and a shuffle takes in all the rows.
    num_threads: int = 1,
) -> Callable[[], Any]:
    """An input function for batches of an array, or of a dictionary of arrays, and of their labels."""
    if not isinstance(x, Mapping | np.ndarray):
        raise TypeError(f"x must be an array or a dictionary of arrays, not a {type(x).__name__}")
    return _input_fn(x, y, batch_size, num_epochs, shuffle, num_threads)


@export("estimator.inputs.pandas_input_fn")
def pandas_input_fn(
    x: Any,
    y: Any = None,
    batch_size: int = 128,
    num_epochs: int | None = 1,
    shuffle: bool | None = None,
    queue_capacity: int = 1000,
    num_threads: int = 1,
    target_column: str = "target",  # The labels never join the features, so they need no name.
) -> Callable[[], Any]:
    """An input function for batches of a data frame's columns, and of their labels."""
    if not hasattr(x, "columns"):
        raise TypeError(f"x must be a DataFrame, not a {type(x).__name__}")
    if x.columns.has_duplicates:
        raise ValueError(f"x has several columns named {list(x.columns[x.columns.duplicated()])}")
    if y is not None and not hasattr(y, "iloc"):
        raise TypeError(f"y must be a Series or a DataFrame, not a {type(y).__name__}")
    if y is not None and not x.index.equals(y.index):
        raise ValueError(f"x and y must have the same index, but they differ (x has {len(x)} rows, and y {len(y)})")
    return _input_fn(x.copy(), None if y is None else y.copy(), batch_size, num_epochs, shuffle, num_threads)


def _shuffling(function: Any) -> None:
    def shuffling(
        x: Any,
        y: Any = None,
        batch_size: int = 128,
        num_epochs: Any = 1,
        shuffle: bool = True,
        *more: Any,
        **options: Any,
    ) -> Any:
        return function(x, y, batch_size, num_epochs, shuffle, *more, **options)

    paths = (f"contrib.learn.{home}.{function.__name__}" for home in ("io", "python.learn.learn_io"))
    named(shuffling, "As in `tf.estimator.inputs`, but it shuffles unless told not to.", *paths)


_shuffling(numpy_input_fn)
_shuffling(pandas_input_fn)
