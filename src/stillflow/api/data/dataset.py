"""`Dataset` and its methods."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from stillflow.api import random
from stillflow.api.arguments import TensorLike, either
from stillflow.api.data import iterators, structure
from stillflow.api.data.options import Options
from stillflow.api.data.structure import DatasetSpec, Structured
from stillflow.api.data.tracing import Traced, recipe_tensor, trace, trace_with_state
from stillflow.api.namespace import export, module, named, publish
from stillflow.api.tensor_spec import TensorSpec
from stillflow.core import dims as dims_
from stillflow.core import dtypes, releases
from stillflow.core.apply import convert
from stillflow.core.arrays import string_array
from stillflow.core.graph import get_default_graph, op_scope
from stillflow.core.operand import Composite, Symbolic
from stillflow.core.shapes import Dimension, TensorShape
from stillflow.core.sparse_tensor import SparseTensor
from stillflow.core.spec import Array
from stillflow.core.tensor import Tensor
from stillflow.pipelines import batching, caching, mapping, reading, sequencing, shuffling, sources, threads
from stillflow.pipelines.recipes import Recipe

AUTOTUNE = publish(-1, "data.experimental.AUTOTUNE", "contrib.data.AUTOTUNE")
_FOREVER = np.iinfo(np.int64).max
_OPS_FOR_SEEDS = 9
_VISIBLE_REWRITES = "map_and_batch_fusion", "noop_elimination", "shuffle_and_repeat_fusion"


def int64(value: TensorLike, name: str) -> Tensor:
    return convert(value, dtypes.int64, name)


def seeds(seed: Any) -> tuple[Any, Any]:
    """Both are zero if neither the graph nor the caller has a seed."""
    is_tensor = isinstance(seed, Symbolic)
    first, second = random.get_seed(0 if is_tensor else seed)
    get_default_graph().count_ops(2 if first is None else _OPS_FOR_SEEDS)
    return first or 0, int64(seed, "seed2") if is_tensor else second or 0


def derived(name: str, spec: Any, stage: Callable[..., Recipe], *arguments: Any) -> "Dataset":
    """The dataset that a stage makes of these arguments. It has the options of the datasets among them."""
    dataset = Dataset._of(recipe_tensor(name, stage, *arguments), spec)
    dataset._kind = name.removesuffix("V2")
    given = [argument._options for argument in arguments if isinstance(argument, Dataset) and argument._options]
    dataset._options = functools.reduce(Options.merge, given) if given else None
    batches = name.endswith("BatchDatasetV2")
    dataset._batch_size = arguments[1] if batches else getattr(arguments and arguments[0], "_batch_size", None)
    dataset._uses_variables = any(
        x.function.uses_variables if isinstance(x, Traced) else getattr(x, "_uses_variables", False) for x in arguments
    )
    return dataset


def trace_for_datasets(function: Callable[..., Any], spec: Any, name: str) -> tuple[Traced, Any]:
    """A function that returns a dataset, and the spec of that one's elements."""
    traced = trace(function, spec, name)
    if not isinstance(traced.spec, DatasetSpec):
        raise TypeError(f"the function given to {name} must return a Dataset, not {traced.spec!r}")
    return traced, traced.spec._element_spec


def trace_for_a_scalar(function: Callable[..., Any], spec: Any, name: str, dtype: dtypes.DType) -> Traced:
    traced = trace(function, spec, name)
    if not (isinstance(traced.spec, TensorSpec) and traced.spec.is_compatible_with(TensorSpec([], dtype))):
        raise ValueError(f"the function given to {name} must return one {dtype.name}, not {traced.spec!r}")
    return traced


@export("data.Dataset", "contrib.data.Dataset")
class Dataset(Structured, Composite):
    """A sequence of elements, each a tensor or a structure of tuples and dictionaries of them."""

    _options: Options | None = None
    _kind = ""
    _batch_size: Tensor | None = None
    """What its last `batch` was given."""

    def __init__(self, variant_tensor: Tensor) -> None:
        self._variant_tensor = variant_tensor

    @staticmethod
    def _of(tensor: Tensor, spec: Any) -> "Dataset":
        dataset = Dataset(tensor)
        dataset.element_spec = spec
        return dataset

    def _components(self) -> list[Tensor]:
        return [self._variant_tensor]

    def _with_components(self, components: list[Tensor]) -> "Dataset":
        other = copy.copy(self)
        other._variant_tensor = components[0]
        return other

    def _then(self, name: str, stage: Callable[..., Recipe], *arguments: Any) -> "Dataset":
        return derived(name, self.element_spec, stage, self, *arguments)

    def __repr__(self) -> str:
        kind = self._kind or type(self).__name__
        shapes = repr(structure.each(str, self.output_shapes)).replace("'", "")
        return f"<{kind} shapes: {shapes}, types: {self.output_types!r}>"

    # Sources

    @staticmethod
    def from_tensors(tensors: Any) -> "Dataset":
        """The dataset of this one element."""
        element = structure.normalized(tensors)
        return derived("TensorDataset", structure.spec_of(element), sources.tensors, structure.tensors(element))

    @staticmethod
    def from_tensor_slices(tensors: Any) -> "Dataset":
        """The dataset of the rows of these tensors."""
        element = structure.normalized(tensors)
        spec = structure.unbatched(structure.spec_of(element))
        flat = structure.tensors(element)
        return derived("TensorSliceDataset", spec, sources.slices, flat, structure.sparse_starts(spec))

    @staticmethod
    def from_sparse_tensor_slices(sparse_tensor: SparseTensor) -> "Dataset":
        """The indices, values and shape of each row of a sparse tensor."""
        return Dataset.from_tensor_slices(sparse_tensor).map(lambda row: tuple(row._components()))

    @staticmethod
    def range(*args: TensorLike) -> "Dataset":
        """The int64 numbers that Python's `range` would give."""
        if not 1 <= len(args) <= 3:
            raise ValueError(f"range takes one to three arguments, not {len(args)}")
        limits = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
        spec = TensorSpec([], dtypes.int64)
        return derived("RangeDataset", spec, sources.numbers, *map(int64, limits, ("start", "stop", "step")))

    @staticmethod
    def from_generator(generator: Any, output_types: Any, output_shapes: Any = None, args: Any = None) -> "Dataset":
        """The items of `generator(*args)`, which is called anew for each pass."""
        if not callable(generator):
            raise TypeError("the generator must be callable: pass the function, and not what it returns")
        spec = structure.from_legacy(output_types, output_shapes)
        flat = [convert(value, name="args") for value in args or ()]
        get_default_graph().count_ops(2)
        return derived("GeneratorDataset", spec, sources.generated, generator, flat, _generated_arrays(spec))

    @staticmethod
    def list_files(file_pattern: TensorLike, shuffle: bool | None = None, seed: Any = None) -> "Dataset":
        """The names of the files that match one or more patterns. It is an error if there are none."""
        with op_scope(None, "list_files"):
            patterns = [convert(file_pattern, dtypes.string, "file_pattern")]
            get_default_graph().count_ops(14)
            files = derived("TensorSliceDataset", TensorSpec([], dtypes.string), reading.matching, patterns)
            if not (releases.LISTED_FILES_ARE_SHUFFLED if shuffle is None else shuffle):
                return files
            get_default_graph().count_ops(6)
            return files.shuffle(_FOREVER, seed)

    @staticmethod
    def zip(datasets: Any) -> "Dataset":
        """Elements of the same structure as `datasets`, for as long as all of those last."""
        flat = structure.flatten(datasets)
        if not all(isinstance(dataset, Dataset) for dataset in flat):
            raise TypeError(f"zip takes a tuple or a dictionary of datasets, not {datasets!r}")
        return derived("ZipDataset", structure.each(lambda x: x.element_spec, datasets), sequencing.zipped, *flat)

    # Order and choice

    def concatenate(self, dataset: "Dataset") -> "Dataset":
        """Its elements, and then the other's."""
        spec = structure.common(self.element_spec, dataset.element_spec)
        return derived("ConcatenateDataset", spec, sequencing.concatenate, self, dataset)

    def repeat(self, count: TensorLike = None) -> "Dataset":
        """Its elements so many times over, or without end."""
        return self._then("RepeatDataset", sequencing.repeat, int64(-1 if count is None else count, "count"))

    def take(self, count: TensorLike) -> "Dataset":
        """Its first elements. -1 means all."""
        return self._then("TakeDataset", sequencing.take, int64(count, "count"))

    def skip(self, count: TensorLike) -> "Dataset":
        """All but its first elements. -1 skips all."""
        return self._then("SkipDataset", sequencing.skip, int64(count, "count"))

    def shard(self, num_shards: TensorLike, index: TensorLike) -> "Dataset":
        """One element in `num_shards`, starting from `index`."""
        return self._then("ShardDataset", sequencing.shard, int64(num_shards, "num_shards"), int64(index, "index"))

    def shuffle(self, buffer_size: TensorLike, seed: Any = None, reshuffle_each_iteration: Any = None) -> "Dataset":
        """Each element is drawn from a buffer of the next so many."""
        graph, size = get_default_graph(), int64(buffer_size, "buffer_size")
        reshuffles = reshuffle_each_iteration is None or bool(reshuffle_each_iteration)
        remembers = bool(releases.VERSION_2) and (graph.is_eager or graph.is_function)
        options = reshuffles, remembers, shuffling.Site()
        return self._then("ShuffleDataset", shuffling.shuffle, size, *seeds(seed), *options)

    def enumerate(self, start: TensorLike = 0) -> "Dataset":
        """Pairs of a count and an element."""
        return Dataset.zip((Dataset.range(start, _FOREVER), self))

    def window(self, size: TensorLike, shift: Any = None, stride: Any = 1, drop_remainder: Any = False) -> "Dataset":
        """Runs of elements, in which each tensor has become a dataset."""
        sizes = map(int64, (size, size if shift is None else shift, stride), ("size", "shift", "stride"))
        arguments = *sizes, convert(drop_remainder, dtypes.bool_, "drop_remainder"), structure.widths(self.element_spec)
        spec = structure.each(DatasetSpec, self.element_spec)
        return derived("WindowDataset", spec, sequencing.window, self, *arguments)

    # Batches

    def batch(self, batch_size: TensorLike, drop_remainder: TensorLike = False) -> "Dataset":
        """Runs of elements, stacked."""
        size, drop, leading = _batch_arguments(batch_size, drop_remainder)
        spec = structure.reshaped(self.element_spec, lambda dims: (leading, *dims))
        return derived("BatchDatasetV2", spec, batching.batch, self, size, drop, structure.sparse_starts(spec))

    def padded_batch(
        self, batch_size: TensorLike, padded_shapes: Any, padding_values: Any = None, drop_remainder: Any = False
    ) -> "Dataset":
        """Like `batch`, once elements are padded: to these shapes, or where they say None to the longest."""
        leaves = structure.flatten(self.element_spec)
        if not all(isinstance(leaf, TensorSpec) for leaf in leaves):
            raise TypeError("only dense tensors can be padded")
        size, drop, leading = _batch_arguments(batch_size, drop_remainder)
        shapes = list(map(padded_shape, structure.flatten_up_to(self.element_spec, padded_shapes)))
        if padding_values is None:
            values = [b"" if x.dtype is dtypes.string else np.zeros((), x.dtype.numpy) for x in leaves]
        else:
            values = structure.flatten_up_to(self.element_spec, padding_values)
        paddings = [convert(value, name="padding_value") for value in values]
        specs = [_padded_spec(leading, *parts) for parts in zip(leaves, shapes, paddings, strict=True)]
        spec = structure.pack(self.element_spec, specs)
        return derived("PaddedBatchDatasetV2", spec, batching.padded_batch, self, size, shapes, paddings, drop)

    def unbatch(self) -> "Dataset":
        """The rows of its elements."""
        spec = structure.unbatched(self.element_spec)
        get_default_graph().count_ops(1)
        return derived("UnbatchDataset", spec, batching.unbatch, self, structure.sparse_starts(spec))

    # Functions

    def map(
        self, map_func: Any, num_parallel_calls: Any = None, output_buffer_size: Any = None, *, num_threads: Any = None
    ) -> "Dataset":
        """What the function returns for each element, in order. The last two arguments are those of `contrib.data`."""
        num_parallel_calls = either("num_parallel_calls", num_parallel_calls, "num_threads", num_threads)
        traced = trace(map_func, self.element_spec, "map")
        calls = [] if num_parallel_calls is None else [convert(num_parallel_calls, name="num_parallel_calls")]
        name = "ParallelMapDataset" if calls else "MapDataset"
        mapped = derived(name, traced.spec, mapping.mapped, self, traced, *calls)
        return mapped if output_buffer_size is None else mapped.prefetch(output_buffer_size)

    map_with_legacy_function = map

    def filter(self, predicate: Callable[..., Any]) -> "Dataset":
        """The elements for which the function returns True."""
        traced = trace_for_a_scalar(predicate, self.element_spec, "filter", dtypes.bool_)
        return self._then("FilterDataset", mapping.filtered, traced)

    filter_with_legacy_function = filter

    def flat_map(self, map_func: Callable[..., Any]) -> "Dataset":
        """The elements of the datasets that the function returns, one dataset after another."""
        traced, spec = trace_for_datasets(map_func, self.element_spec, "flat_map")
        return derived("FlatMapDataset", spec, mapping.flat_map, self, traced)

    def interleave(
        self, map_func: Any, cycle_length: Any = AUTOTUNE, block_length: Any = 1, num_parallel_calls: Any = None
    ) -> "Dataset":
        """Like `flat_map`, but takes blocks in turn from `cycle_length` of the datasets."""
        traced, spec = trace_for_datasets(map_func, self.element_spec, "interleave")
        lengths = int64(cycle_length, "cycle_length"), int64(block_length, "block_length")
        is_serial = num_parallel_calls is None
        get_default_graph().count_ops(not is_serial)
        return derived("InterleaveDataset", spec, mapping.interleave, self, traced, *lengths, False, is_serial)

    def reduce(self, initial_state: Any, reduce_func: Callable[[Any, Any], Any]) -> Any:
        """The last state, when `reduce_func(state, element)` has made a new one for each element."""
        state = structure.normalized(initial_state)
        traced, spec = trace_with_state(reduce_func, structure.spec_of(state), self.element_spec, "reduce", lambda x: x)
        last = derived("ReduceDataset", spec, mapping.reduce, self, structure.tensors(state), traced)
        return iterators.OwnedIterator(last).get_next()

    def apply(self, transformation_func: Callable[["Dataset"], "Dataset"]) -> "Dataset":
        """`transformation_func(self)`, for chaining."""
        if not isinstance(dataset := transformation_func(self), Dataset):
            raise TypeError(f"a transformation must return a Dataset, not {dataset!r}")
        return dataset

    def __getattr__(self, name: str) -> Any:
        """The first datasets had some transformations as methods."""
        if name not in ("dense_to_sparse_batch", "group_by_window", "ignore_errors"):
            raise AttributeError(f"a dataset has no attribute {name!r}")
        transformation = getattr(module("contrib.data"), name)
        return lambda *args, **kwargs: self.apply(transformation(*args, **kwargs))

    # Speed

    def cache(self, filename: TensorLike = "") -> "Dataset":
        """Keeps the elements of the first full pass, in memory or in files with this prefix."""
        parts = tuple(structure.parts(self.element_spec))
        return self._then("CacheDataset", caching.cache, convert(filename, dtypes.string, "filename"), parts)

    def prefetch(self, buffer_size: TensorLike) -> "Dataset":
        """The same elements. If they come from slow Python, a thread makes so many of them ahead."""
        return self._then(
            "PrefetchDataset", threads.prefetch, int64(-1 if buffer_size is None else buffer_size, "buffer_size")
        )

    def options(self) -> Options:
        return Options().merge(self._options or Options())

    def with_options(self, options: Options) -> "Dataset":
        dataset = copy.copy(self)
        dataset._options = self.options().merge(options)
        return dataset

    # Iteration

    def _for_an_iterator(self) -> Tensor:
        """Of all the options, only those for a few rewrites can show in the elements."""
        rewrites = vars(vars(self._options or Options())["experimental_optimization"])
        allowing = (True,) if rewrites["apply_default_optimizations"] is False else (True, None)
        off = tuple(name for name in _VISIBLE_REWRITES if rewrites[name] not in allowing)
        return recipe_tensor("OptimizeDataset", sequencing.without_rewrites, self, off) if off else self._variant_tensor

    def __iter__(self) -> iterators.OwnedIterator:
        graph = get_default_graph()
        if not (graph.is_eager or graph.is_function or (graph.scopes.block and graph.scopes.block.in_order)):
            raise RuntimeError("a dataset can be iterated only in eager mode or a tf.function; make an iterator of it")
        return iterators.OwnedIterator(self)

    def _elements_in_a_loop(self) -> Any:
        return iter(self)._elements_in_a_loop()

    make_one_shot_iterator = iterators.make_one_shot_iterator
    make_initializable_iterator = iterators.make_initializable_iterator


DatasetSpec.value_type = Dataset

for _name in ("types", "shapes", "classes"):
    named(
        lambda dataset_or_iterator, _attribute=f"output_{_name}": getattr(dataset_or_iterator, _attribute),
        f"The {_name} of the tensors of an element.",
        f"data.get_output_{_name}",
    )


def _batch_arguments(batch_size: TensorLike, drop_remainder: TensorLike) -> tuple[Tensor, Tensor, int | None]:
    size, drop = int64(batch_size, "batch_size"), convert(drop_remainder, dtypes.bool_, "drop_remainder")
    return size, drop, size.spec.scalar("batch_size") if drop.spec.scalar("drop_remainder") else None


def padded_shape(shape: Any) -> Tensor:
    """A shape as a tensor, with -1 for unknown sizes."""
    shape = [shape] if shape is None or isinstance(shape, int | Dimension) else shape
    sizes = shape.as_list() if isinstance(shape, TensorShape) else shape
    if isinstance(sizes, list | tuple):
        sizes = [getattr(size, "value", size) for size in sizes]
        sizes = [-1 if size is None else size for size in sizes]
    return int64(sizes, "Const")


def padded_dims(shape: Tensor) -> dims_.Dims:
    sizes = shape.spec.vector("a padded shape")
    return sizes and tuple(None if size == -1 else size for size in sizes)


def _padded_spec(leading: int | None, leaf: TensorSpec, shape: Tensor, padding: Tensor) -> TensorSpec:
    if padding.spec.rank not in (0, None):
        raise ValueError(f"a padding value must be a scalar, but has the shape {padding.shape}")
    if padding.dtype is not leaf.dtype:
        raise TypeError(f"a padding value is {padding.dtype.name} where {leaf.dtype.name} is needed")
    dims, found = padded_dims(shape), leaf.shape._dims
    exceeds = any((size or 0) > room for size, room in zip(found or (), dims or (), strict=False) if room)
    if exceeds or (dims is not None and leaf.shape.rank not in (None, len(dims))):
        raise ValueError(f"elements of shape {leaf.shape} cannot be padded to {dims_.show(dims)}")
    return TensorSpec(None if dims is None else (leading, *dims), leaf.dtype)


def _generated_arrays(spec: Any) -> Callable[[Any], list[Array]]:
    parts = structure.parts(spec)

    def arrays(item: Any) -> list[Array]:
        found = []
        for value, part in zip(structure.flatten_up_to(spec, item), parts, strict=True):
            array = string_array(value) if part.dtype is dtypes.string else np.array(value, part.dtype.numpy)
            if array.shape != part.dims and not dims_.fits(part.dims, array.shape):
                raise ValueError(f"the generator gave the shape {array.shape}, not {dims_.show(part.dims)}")
            found.append(array)
        return found

    return arrays
