"""The `x=` and `y=` of `tf.contrib.learn`: arrays, frames, dictionaries of arrays, or iterators of examples."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from stillflow.api.arguments import as_list, counting, refuse
from stillflow.api.estimator import inputs
from stillflow.api.estimator.contrib_learn_spec import paths
from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.arrays import constant_array
from stillflow.core.graph import Graph
from stillflow.core.operand import Symbolic
from stillflow.core.spec import Array
from stillflow.ops.batches import next_batch

_SHUFFLE_SEED = 42
"""TensorFlow's, so that batches come in its order."""


def _io_paths(name: str) -> tuple[str, ...]:
    return *paths("learn_io", name), f"contrib.learn.io.{name}"


@export(*_io_paths("extract_pandas_data"))
def extract_pandas_data(data: Any) -> Any:
    """A frame of numbers as an array of floats. Anything else passes."""
    if not hasattr(data, "columns"):
        return data
    if bad := [f"{name!r} ({dtype})" for name, dtype in data.dtypes.items() if dtype.kind not in "biuf"]:
        raise ValueError(f"the columns must hold numbers or booleans, unlike {', '.join(bad)}")
    return data.to_numpy(np.float64, na_value=np.nan)


@export(*_io_paths("extract_pandas_matrix"))
def extract_pandas_matrix(data: Any) -> Any:
    """A frame as an array. Anything else passes."""
    return data.to_numpy() if hasattr(data, "columns") else data


@export(*_io_paths("extract_pandas_labels"))
def extract_pandas_labels(labels: Any) -> Any:
    """A frame with one column of numbers as an array. Anything else passes."""
    if not hasattr(labels, "columns"):
        return labels
    if len(labels.columns) != 1 or labels.dtypes.iloc[0].kind not in "biuf":
        raise ValueError(f"the labels must be one column of numbers, not {labels.dtypes.to_dict()}")
    return constant_array(labels.iloc[:, 0])[:, None]


def _arrays(x: Any, y: Any) -> list[Array]:
    """Features are at least matrices, and a column of labels is a vector."""
    features, labels = inputs.columns_of(x, "x"), inputs.columns_of(y, "y")
    inputs.common_length(features | labels)
    matrices = [array[:, None] if array.ndim == 1 else array for array in features.values()]
    return matrices + [array[:, 0] if array.shape[1:] == (1,) else array for array in labels.values()]


def _rows(length: int, size: int, is_training: bool) -> inputs.Rows:
    random = np.random.RandomState(_SHUFFLE_SEED)
    while is_training:
        order = random.permutation(length)
        yield from (order[start : start + size] for start in range(0, length, size))
    yield from (slice(start, start + size) for start in range(0, length, size))


def _stacked(examples: list[Any]) -> Any:
    if isinstance(examples[0], Mapping):
        return {key: np.array([example[key] for example in examples]) for key in examples[0]}
    return np.array(examples)


def _streamed(x: Iterator[Any], y: Any, size: int) -> Any:
    if y is not None and not isinstance(y, Iterator):
        raise ValueError("x is an iterator, so y must be one too")
    examples = zip(x, strict=True) if y is None else zip(x, y, strict=True)
    chunks = iter(lambda: list(itertools.islice(examples, size)), [])
    batches = ([*(_stacked(list(side)) for side in zip(*chunk, strict=True)), None][:2] for chunk in chunks)
    if (first := next(batches, None)) is None:
        raise ValueError("x is empty: it has no rows")
    head = _arrays(*first)
    rest = ([a.astype(b.dtype, copy=False) for a, b in zip(_arrays(*batch), head, strict=True)] for batch in batches)
    return inputs.regrouped(next_batch(lambda: itertools.chain([head], rest), inputs.row_specs(head)), *first)


def as_input_fn(x: Any, y: Any, input_fn: Any, batch_size: int | None, is_training: bool = False) -> Callable[[], Any]:
    """The input function, or one for `x` and `y`. Training shuffles, and goes round for ever."""
    if input_fn is not None:
        if any(value is not None for value in (x, y, batch_size)):
            raise ValueError("give input_fn, or x with y and batch_size, but not both")
        return input_fn  # type: ignore[no-any-return]
    if x is None:
        raise ValueError("give x or input_fn")
    if isinstance(x, Symbolic) or isinstance(y, Symbolic):
        raise ValueError("x and y cannot be tensors; build tensors in an input_fn")
    if batch_size is not None and batch_size == 0:
        raise ValueError("batch_size cannot be 0")
    size = None if batch_size is None or batch_size < 0 else int(batch_size)
    x, y = extract_pandas_data(x), extract_pandas_labels(y)
    x, y = (np.array(side) if isinstance(side, list | tuple) else side for side in (x, y))
    if isinstance(x, Iterator):
        return lambda: _streamed(x, y, size or 1)

    def from_arrays() -> Any:
        length = len((arrays := _arrays(x, y))[0])
        with counting(len(arrays)):
            return inputs.regrouped(inputs.batches_of(arrays, lambda: _rows(length, size or length, is_training)), x, y)

    return from_arrays


@export("contrib.learn.io.generator_input_fn")
def generator_input_fn(
    x: Callable[[], Iterator[Mapping[str, Any]]],
    target_key: Any = None,
    batch_size: int = 128,
    num_epochs: int | None = 1,
    shuffle: bool = True,
    queue_capacity: int = 1000,
    num_threads: int = 1,
    pad_value: Any = None,
) -> Callable[[], Any]:
    """An input function for batches of the dictionaries that `x()` yields. The target keys are the labels."""
    refuse(pad_value=pad_value)

    def input_fn() -> Any:
        from stillflow.api.data.dataset import Dataset

        if not isinstance(first := next(x(), None), Mapping):
            raise TypeError(f"x() must yield dictionaries, but began with {first!r}")
        arrays = {key: constant_array(np.asarray(value)) for key, value in first.items()}
        types, shapes = {k: dtypes.of(a) for k, a in arrays.items()}, {k: a.shape for k, a in arrays.items()}
        rows = Dataset.from_generator(x, types, shapes).repeat(num_epochs).repeat(num_threads)
        batch = (
            (rows.shuffle(queue_capacity) if shuffle else rows).batch(batch_size).make_one_shot_iterator().get_next()
        )
        labels = {key: batch.pop(key) for key in ([] if target_key is None else as_list(target_key))}
        return (batch, labels if len(labels) > 1 else labels.popitem()[1]) if labels else batch

    return input_fn


@export(*paths("estimators.estimator", "infer_real_valued_columns_from_input_fn"))
def infer_real_valued_columns_from_input_fn(input_fn: Callable[[], Any]) -> list[Any]:
    """A real-valued column for each feature that the function gives."""
    from stillflow.api.feature_column.contrib_layers_models import infer_real_valued_columns

    with Graph().as_default():
        features = found[0] if isinstance(found := input_fn(), tuple) else found
    return infer_real_valued_columns(features)


@export(*paths("estimators.estimator", "infer_real_valued_columns_from_input"))
def infer_real_valued_columns_from_input(x: Any) -> list[Any]:
    """A real-valued column for an array, or for each of a dictionary's."""
    return infer_real_valued_columns_from_input_fn(as_input_fn(x, None, None, None))
