"""The transformations of `data.experimental` and `contrib.data`. Most are functions for `Dataset.apply`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from stillflow.api import arrays, assertions, indexing, math, random, reductions
from stillflow.api.arguments import TensorLike, either
from stillflow.api.data import iterators, structure
from stillflow.api.data.dataset import (
    Dataset,
    derived,
    int64,
    padded_dims,
    padded_shape,
    seeds,
    trace_for_a_scalar,
    trace_for_datasets,
)
from stillflow.api.data.structure import DatasetSpec, SparseTensorSpec
from stillflow.api.data.tracing import converted, trace, trace_with_state
from stillflow.api.namespace import export, publish
from stillflow.api.tensor_spec import TensorSpec
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import get_default_graph
from stillflow.core.shapes import TensorShape
from stillflow.pipelines import batching, mapping, recipes, sequencing, shuffling

_T = TypeVar("_T")
Transformation = Callable[[Dataset], Dataset]
_NUMBER = TensorSpec([], dtypes.int64)
_PRIOR_COUNT = 10

publish(recipes.INFINITE, "data.experimental.INFINITE_CARDINALITY")
publish(recipes.UNKNOWN, "data.experimental.UNKNOWN_CARDINALITY")


def experimental(value: _T) -> _T:
    """Publishes it in both packages."""
    name = value.__name__  # type: ignore[attr-defined]
    return publish(value, f"data.experimental.{name}", f"contrib.data.{name}")


# Sources


@experimental
def Counter(start: TensorLike = 0, step: TensorLike = 1, dtype: Any = dtypes.int64) -> Dataset:
    """Counts without end."""
    first, stride = convert(start, dtype, "start"), convert(step, dtype, "step")
    return Dataset.range(np.iinfo(np.int64).max).repeat().map(lambda count: first + math.cast(count, dtype) * stride)


@experimental
def RandomDataset(seed: Any = None) -> Dataset:
    """Random 32-bit numbers without end."""
    return derived("RandomDataset", _NUMBER, shuffling.random_numbers, *seeds(seed))


@experimental
def choose_from_datasets(datasets: Sequence[Dataset], choice_dataset: Dataset) -> Dataset:
    """For each number of `choice_dataset`, the next element of that dataset."""
    if choice_dataset.element_spec != _NUMBER:
        raise TypeError(f"the choices must be single int64 numbers, unlike those of {choice_dataset!r}")
    spec = datasets[0].element_spec
    for other in datasets[1:]:
        spec = structure.common(spec, other.element_spec)
    return derived("DirectedInterleaveDataset", spec, sequencing.chosen, choice_dataset, *datasets)


@experimental
def sample_from_datasets(datasets: Sequence[Dataset], weights: Any = None, seed: Any = None) -> Dataset:
    """Each element comes from a dataset drawn by these weights, which may be a dataset of vectors."""
    if not isinstance(weights, Dataset):
        weights = convert([1.0] * len(datasets) if weights is None else weights, name="weights")
        if not weights.dtype.is_floating or not weights.shape.is_compatible_with([len(datasets)]):
            raise ValueError(f"weights must be {len(datasets)} floats, one for each dataset")
        weights = Dataset.from_tensors(weights).repeat()

    def choice(shares: Any, word: Any) -> Any:
        bounds = apply("Cumsum", math.cast(shares, dtypes.float64), 0, exclusive=False, reverse=False)
        below = bounds <= math.cast(word, dtypes.float64) * 2.0**-32 * bounds[-1]
        return reductions.reduce_sum(math.cast(below, dtypes.int64))

    return choose_from_datasets(datasets, Dataset.zip((weights, RandomDataset(seed))).map(choice))


@experimental
def rejection_resample(class_func: Any, target_dist: Any, initial_dist: Any = None, seed: Any = None) -> Transformation:
    """Pairs of a class and an element, with so many left out that the classes have the target's shares.

    Without `initial_dist`, their shares in the input are estimated as it is read.
    """

    def transform(dataset: Dataset) -> Dataset:
        target, classify = math.cast(target_dist, dtypes.float64), converted(class_func)
        pairs = dataset.map(lambda *x: (classify(*x), x if type(dataset.element_spec) is tuple else x[0]))

        def judged(counts: Any, pair: Any) -> Any:
            if initial_dist is None:
                counts += indexing.one_hot(pair[0], arrays.size(target), dtype=dtypes.float64)
            ratios = math.div_no_nan(target, counts)
            chance = indexing.gather(ratios, pair[0]) / reductions.reduce_max(ratios)
            return counts, (pair, random.random_uniform([], dtype=dtypes.float64, seed=seed) < chance)

        if initial_dist is None:
            drawn = pairs.apply(scan(target * 0 + _PRIOR_COUNT, judged))
        else:
            drawn = pairs.map(lambda *pair: judged(math.cast(initial_dist, dtypes.float64), pair)[1])
        return drawn.filter(lambda pair, is_kept: is_kept).map(lambda pair, is_kept: pair)

    return transform


# Other spellings of the methods


@experimental
def unbatch() -> Transformation:
    """`Dataset.unbatch`."""
    return Dataset.unbatch


@experimental
def enumerate_dataset(start: TensorLike = 0) -> Transformation:
    """`Dataset.enumerate`."""
    return lambda dataset: dataset.enumerate(start)


@export("contrib.data.batch_and_drop_remainder")
def batch_and_drop_remainder(batch_size: TensorLike) -> Transformation:
    """Batches of one size."""
    return lambda dataset: dataset.batch(batch_size, drop_remainder=True)


@export("contrib.data.padded_batch_and_drop_remainder")
def padded_batch_and_drop_remainder(batch_size: Any, padded_shapes: Any, padding_values: Any = None) -> Transformation:
    """Padded batches of one size."""
    return lambda dataset: dataset.padded_batch(batch_size, padded_shapes, padding_values, drop_remainder=True)


@export("data.experimental.map_and_batch_with_legacy_function")
@experimental
def map_and_batch(
    map_func: Callable[..., Any],
    batch_size: TensorLike,
    num_parallel_batches: Any = None,
    drop_remainder: TensorLike = False,
    num_parallel_calls: Any = None,
) -> Transformation:
    """`map`, and then `batch`."""
    if num_parallel_batches is not None and num_parallel_calls is not None:
        raise ValueError("give num_parallel_batches or num_parallel_calls, not both")
    calls = -1 if num_parallel_calls is None else num_parallel_calls

    def transform(dataset: Dataset) -> Dataset:
        traced = trace(map_func, dataset.element_spec, "map")
        mapped = derived("MapDataset", traced.spec, mapping.mapped, dataset, traced, calls)
        return mapped.batch(batch_size, drop_remainder)

    return transform


@experimental
def shuffle_and_repeat(buffer_size: TensorLike, count: TensorLike = None, seed: Any = None) -> Transformation:
    """So many epochs, each shuffled by itself."""

    def transform(dataset: Dataset) -> Dataset:
        sizes = int64(buffer_size, "buffer_size"), int64(-1 if count is None else count, "count")
        return dataset._then("ShuffleAndRepeatDataset", shuffling.shuffle_and_repeat, *sizes, *seeds(seed))

    return transform


def in_epochs(dataset: Dataset, count: int | None, shuffle: bool, buffer_size: int, seed: Any) -> Dataset:
    """How the ready-made pipelines shuffle and repeat."""
    if count == 1:
        return dataset.shuffle(buffer_size, seed) if shuffle else dataset
    return dataset.apply(shuffle_and_repeat(buffer_size, count, seed)) if shuffle else dataset.repeat(count)


@experimental
def parallel_interleave(
    map_func: Callable[..., Dataset],
    cycle_length: TensorLike,
    block_length: TensorLike = 1,
    sloppy: Any = False,
    buffer_output_elements: Any = None,
    prefetch_input_elements: Any = None,
) -> Transformation:
    """Much like `Dataset.interleave`. It keeps to its order even where it may be sloppy."""

    def transform(dataset: Dataset) -> Dataset:
        traced, spec = trace_for_datasets(map_func, dataset.element_spec, "parallel_interleave")
        lengths = int64(cycle_length, "cycle_length"), int64(block_length, "block_length")
        get_default_graph().count_ops(3)
        return derived("ParallelInterleaveDataset", spec, mapping.interleave, dataset, traced, *lengths, True, False)

    return transform


@export("contrib.data.sloppy_interleave")
def sloppy_interleave(map_func: Callable[..., Dataset], cycle_length: Any, block_length: Any = 1) -> Transformation:
    """`parallel_interleave`."""
    return parallel_interleave(map_func, cycle_length, block_length)


@experimental
def prefetch_to_device(device: str, buffer_size: TensorLike = None) -> Transformation:
    """`Dataset.prefetch`. An element goes to whichever device runs the step that reads it."""
    return lambda dataset: dataset.prefetch(buffer_size)


@experimental
def copy_to_device(target_device: str, source_device: str = "/cpu:0") -> Transformation:
    """The same elements, which go to whichever device runs the step that reads them."""
    return lambda dataset: dataset


# Choosing


@experimental
def ignore_errors() -> Transformation:
    """Leaves out the elements that could not be made."""
    return lambda dataset: dataset._then("IgnoreErrorsDataset", sequencing.ignore_errors)


@experimental
def unique() -> Transformation:
    """Leaves out repeats."""

    def transform(dataset: Dataset) -> Dataset:
        if not (isinstance(spec := dataset.element_spec, TensorSpec) and spec.dtype in (*dtypes.INDEX, dtypes.string)):
            raise TypeError(f"unique needs single tensors of int32, int64 or strings, not {spec!r}")
        return dataset._then("UniqueDataset", sequencing.unique)

    return transform


@export("data.experimental.take_while")
def take_while(predicate: Callable[..., Any]) -> Transformation:
    """Ends at the first element for which the function returns False."""

    def transform(dataset: Dataset) -> Dataset:
        traced = trace_for_a_scalar(predicate, dataset.element_spec, "take_while", dtypes.bool_)
        return dataset._then("TakeWhileDataset", mapping.take_while, traced)

    return transform


@experimental
def scan(initial_state: Any, scan_func: Callable[[Any, Any], Any]) -> Transformation:
    """A `map` with a state: the function takes that and an element, and returns the new state and a result."""

    def new_state(result: Any) -> Any:
        if type(result) is not tuple or len(result) != 2:
            raise TypeError("the function given to scan must return a pair: the new state and a result")
        return result[0]

    def transform(dataset: Dataset) -> Dataset:
        state = structure.normalized(initial_state)
        traced, _ = trace_with_state(scan_func, structure.spec_of(state), dataset.element_spec, "scan", new_state)
        return derived("ScanDataset", traced.spec[1], mapping.scan, dataset, structure.tensors(state), traced)

    return transform


# Batches and groups


@experimental
def dense_to_sparse_batch(batch_size: TensorLike, row_shape: Any) -> Transformation:
    """Batches as sparse tensors, of elements whose shapes may differ."""

    def transform(dataset: Dataset) -> Dataset:
        if not isinstance(dataset.element_spec, TensorSpec):
            raise TypeError(f"dense_to_sparse_batch needs single tensors, not {dataset.element_spec!r}")
        size, shape = int64(batch_size, "batch_size"), padded_shape(row_shape)
        spec = SparseTensorSpec(TensorShape([None]).concatenate(padded_dims(shape)), dataset.output_types)
        return derived("DenseToSparseBatchDataset", spec, batching.dense_to_sparse_batch, dataset, size, [shape])

    return transform


@export("contrib.data.sliding_window_batch")
def sliding_window_batch(window_size: Any, stride: Any = None, window_shift: Any = None, window_stride: Any = 1) -> Any:
    """Batches that may overlap. `stride` is the older name of `window_shift`."""
    sizes = window_size, either("window_shift", window_shift, "stride", stride, 1), window_stride

    def transform(dataset: Dataset) -> Dataset:
        spec = structure.reshaped(dataset.element_spec, lambda dims: (None, *dims))
        numbers = map(int64, sizes, ("window_size", "window_shift", "window_stride"))
        starts = structure.sparse_starts(spec)
        return derived("SlidingWindowDataset", spec, batching.sliding_batch, dataset, *numbers, starts)

    return transform


def _traced_key(key_func: Callable[..., Any], dataset: Dataset) -> Any:
    key_func = converted(key_func)
    return trace_for_a_scalar(lambda *x: int64(key_func(*x), "key"), dataset.element_spec, "key_func", dtypes.int64)


@experimental
def group_by_window(key_func: Any, reduce_func: Any, window_size: Any = None, window_size_func: Any = None) -> Any:
    """Gathers elements by their keys. `reduce_func(key, window)` makes a dataset of each full window."""
    if (window_size is None) == (window_size_func is None):
        raise ValueError("give either window_size or window_size_func")
    size_of = converted(window_size_func or (lambda key: window_size))

    def transform(dataset: Dataset) -> Dataset:
        key = _traced_key(key_func, dataset)
        reducer, spec = trace_for_datasets(reduce_func, (_NUMBER, DatasetSpec(dataset.element_spec)), "reduce_func")
        size = trace_for_a_scalar(lambda key: int64(size_of(key), "size"), _NUMBER, "window_size_func", dtypes.int64)
        return derived("GroupByWindowDataset", spec, mapping.group_by_window, dataset, key, reducer, size)

    return transform


@experimental
@dataclasses.dataclass
class Reducer:
    """How to make a state from a key, a new one from that and an element, and a result from the last."""

    init_func: Callable[..., Any]
    reduce_func: Callable[..., Any]
    finalize_func: Callable[..., Any]


@experimental
def group_by_reducer(key_func: Callable[..., Any], reducer: Reducer) -> Transformation:
    """One result for each key, in the order of the keys."""

    def transform(dataset: Dataset) -> Dataset:
        key, start = _traced_key(key_func, dataset), trace(reducer.init_func, _NUMBER, "init_func")
        step, state = trace_with_state(reducer.reduce_func, start.spec, dataset.element_spec, "reduce", lambda x: x)
        last = trace(reducer.finalize_func, state, "finalize_func")
        return derived("GroupByReducerDataset", last.spec, mapping.group_by_reducer, dataset, key, start, step, last)

    return transform


@experimental
def bucket_by_sequence_length(
    element_length_func: Callable[..., Any],
    bucket_boundaries: Sequence[int],
    bucket_batch_sizes: Sequence[int],
    padded_shapes: Any = None,
    padding_values: Any = None,
    pad_to_bucket_boundary: bool = False,
    no_padding: bool = False,
    drop_remainder: bool = False,
) -> Transformation:
    """Padded batches of elements whose lengths lie between the same two boundaries."""
    if len(bucket_batch_sizes) != len(bucket_boundaries) + 1:
        raise ValueError("bucket_batch_sizes needs one more entry than bucket_boundaries")
    sizes, bounds = np.array(bucket_batch_sizes, np.int64), np.array(bucket_boundaries, np.int64)

    def bucket(*element: Any) -> Any:
        length = math.cast(converted(element_length_func)(*element), dtypes.int64)
        return reductions.reduce_sum(math.cast(length >= bounds, dtypes.int64))

    def batches(key: Any, window: Dataset) -> Dataset:
        size = indexing.gather(sizes, key)
        if no_padding:
            return window.batch(size, drop_remainder)
        shapes = window.output_shapes if padded_shapes is None else padded_shapes
        if pad_to_bucket_boundary:
            assertions.assert_(key < len(bounds), ["with pad_to_bucket_boundary, lengths must be below the last"])
            room, model = indexing.gather(bounds, key) - 1, window.element_spec
            dims = (padded_dims(padded_shape(shape)) or () for shape in structure.flatten_up_to(model, shapes))
            shapes = structure.pack(model, ([room if size is None else size for size in shape] for shape in dims))
        return window.padded_batch(size, shapes, padding_values, drop_remainder)

    transform: Transformation = group_by_window(
        bucket, batches, window_size_func=lambda key: indexing.gather(sizes, key)
    )
    return transform


@export("contrib.data.assert_element_shape")
def assert_element_shape(expected_shapes: Any) -> Transformation:
    """Gives the elements these static shapes, and fails at one that does not have them."""

    def transform(dataset: Dataset) -> Dataset:
        spec = dataset.element_spec
        shapes = structure.flatten_up_to(spec, expected_shapes)
        return dataset.map(lambda *x: structure.pack(spec, map(arrays.ensure_shape, structure.flatten(x), shapes)))

    return transform


# Whole datasets


@experimental
def get_single_element(dataset: Dataset) -> Any:
    """The element of a dataset that has exactly one."""
    return iterators.OwnedIterator(dataset._then("DatasetToSingleElement", sequencing.only_element)).get_next()


@export("data.experimental.cardinality")
def cardinality(dataset: Dataset) -> Any:
    """The number of elements, or else `INFINITE_CARDINALITY` or `UNKNOWN_CARDINALITY`."""
    return get_single_element(derived("DatasetCardinality", _NUMBER, sequencing.counted, dataset))


@export("contrib.data.reduce_dataset")
def reduce_dataset(dataset: Dataset, reducer: Reducer) -> Any:
    """The reducer's state after all the elements. As in TensorFlow, it is not finalized."""
    return dataset.reduce(reducer.init_func(np.int64(0)), reducer.reduce_func)


@export("data.experimental.get_structure")
def get_structure(dataset_or_iterator: Any) -> Any:
    """The spec of its elements."""
    return dataset_or_iterator.element_spec
