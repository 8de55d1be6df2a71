"""`tf.train.batch` and its kin: a queue that runners fill with examples, and that gives batches."""

from collections.abc import Mapping, Sequence
from typing import Any

from stillflow.api import arrays, control_flow, indexing, math, summary
from stillflow.api.arguments import TensorLike, as_list
from stillflow.api.framework import flatten, no_op
from stillflow.api.namespace import export
from stillflow.api.queues import FIFOQueue, PaddingFIFOQueue, QueueBase, RandomShuffleQueue
from stillflow.api.sparse import serialization
from stillflow.api.train.queue_runner import QueueRunner, add_queue_runner, require_graph
from stillflow.core import dtypes, releases
from stillflow.core.apply import convert
from stillflow.core.graph import op_scope
from stillflow.core.shapes import TensorShape
from stillflow.core.sparse_tensor import SparseTensor
from stillflow.core.tensor import Tensor

_OPS_IN_A_BRANCH = 9


def _listed(example: Any) -> list[Any]:
    return [example[key] for key in sorted(example, key=str)] if isinstance(example, Mapping) else list(example)


def _storable(item: Any, enqueue_many: bool) -> Any:
    if not isinstance(item, SparseTensor):
        return convert(item)
    return (serialization.serialize_many_sparse if enqueue_many else serialization.serialize_sparse)(item)


def _shapes(sources: list[list[Tensor]], enqueue_many: bool) -> list[TensorShape]:
    shapes = [TensorShape(None)] * len(sources[0])
    for source in sources:
        if enqueue_many and any(tensor.spec.dims == () for tensor in source):
            raise ValueError("with enqueue_many, each tensor needs a first axis that counts its examples")
        shapes = [shape.merge_with(x.shape[int(enqueue_many) :]) for shape, x in zip(shapes, source, strict=True)]
    return shapes


def _enqueue(queue: QueueBase, tensors: list[Tensor], keep: Tensor, enqueue_many: bool) -> Any:
    if keep.spec.rank:
        kept = arrays.reshape(indexing.where(keep), [-1])
        return queue.enqueue_many([indexing.gather(tensor, kept) for tensor in tensors])
    if releases.BATCHES_ENQUEUE_IN_A_BRANCH and keep.spec.value is not None:
        keep.graph.count_ops(_OPS_IN_A_BRANCH + len(tensors))
    put = queue.enqueue_many if enqueue_many else queue.enqueue
    return control_flow.smart_cond(keep, lambda: put(tensors), no_op)


def _batches(
    examples: Sequence[Any],
    keep_input: TensorLike,
    batch_size: TensorLike,
    capacity: int,
    enqueue_many: bool,
    shapes: Any,
    allow_smaller_final_batch: bool,
    shared_name: str | None,
    name: str | None,
    default_name: str,
    num_threads: int = 1,
    dynamic_pad: bool = False,
    min_after_dequeue: int | None = None,
    seed: int | None = None,
) -> Any:
    """Batches in the form of the first of the examples, each of which is a list or dictionary of tensors."""
    require_graph()
    if not len(examples) or not (model := _listed(examples[0])):
        raise ValueError("there are no tensors to batch")
    if len({frozenset(example) if isinstance(example, Mapping) else None for example in examples}) > 1:
        raise ValueError("the dictionaries to join must all have the same keys")
    with op_scope(name, default_name, *flatten([_listed(example) for example in examples])) as scope:
        sources = [[_storable(item, enqueue_many) for item in _listed(example)] for example in examples]
        if len(kinds := {tuple(x.spec.dtype.name for x in source) for source in sources}) > 1:
            raise TypeError(f"the examples to join differ in their dtypes: {sorted(kinds)}")
        if (keep := convert(keep_input, dtypes.bool_)).spec.rank not in (0, int(enqueue_many)):
            raise ValueError(f"keep_input must be a scalar, or with enqueue_many a vector, but has shape {keep.shape}")
        keep.graph.count_ops(-bool(releases.BATCHES_KEEP_EVERY_EXAMPLE))
        types, shapes = [x.dtype for x in sources[0]], _shapes(sources, enqueue_many) if shapes is None else shapes
        if min_after_dequeue is None:
            queue: QueueBase = (PaddingFIFOQueue if dynamic_pad else FIFOQueue)(
                capacity, types, shapes, None, shared_name
            )
        elif capacity <= min_after_dequeue:
            raise ValueError(f"the capacity {capacity} must be above min_after_dequeue, {min_after_dequeue}")
        else:
            queue = RandomShuffleQueue(capacity, min_after_dequeue, types, shapes, None, seed, shared_name)
        add_queue_runner(QueueRunner(queue, [_enqueue(queue, x, keep, enqueue_many) for x in sources] * num_threads))
        _summarize(queue, capacity, min_after_dequeue)
        take = queue.dequeue_up_to if allow_smaller_final_batch else queue.dequeue_many
        results = [
            serialization.deserialize_many_sparse(batch, item.dtype, _batch_rank(item, enqueue_many))
            if isinstance(item, SparseTensor)
            else batch
            for item, batch in zip(model, as_list(take(batch_size, scope)), strict=True)
        ]
    if isinstance(examples[0], Mapping):
        return dict(zip(sorted(examples[0], key=str), results, strict=True))
    return results[0] if len(results) == 1 else results


def _batch_rank(item: SparseTensor, enqueue_many: bool) -> int | None:
    rank = item.get_shape().ndims
    return None if rank is None else rank + (not enqueue_many)


def _summarize(queue: QueueBase, capacity: int, reserve: int | None) -> None:
    if reserve is None:
        summary.scalar(f"fraction_of_{capacity}_full", math.cast(queue.size(), dtypes.float32) * (1 / capacity))
    else:
        spare = math.cast(math.maximum(0, queue.size() - reserve), dtypes.float32)
        summary.scalar(f"fraction_over_{reserve}_of_{capacity - reserve}_full", spare * (1 / (capacity - reserve)))


def _of_one(arguments: dict[str, Any], default_name: str) -> Any:
    return _of_several(arguments | {"tensors_list": [arguments["tensors"]]}, default_name)


def _of_several(arguments: dict[str, Any], default_name: str) -> Any:
    options = {key: value for key, value in arguments.items() if not key.startswith("tensors")}
    return _batches(arguments["tensors_list"], **{"keep_input": True, **options}, default_name=default_name)


@export("train.batch")
def batch(
    tensors: Any,
    batch_size: TensorLike,
    num_threads: int = 1,
    capacity: int = 32,
    enqueue_many: bool = False,
    shapes: Any = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    """Batches of the values that the tensors take in successive runs."""
    return _of_one(locals(), "batch")


@export("train.maybe_batch")
def maybe_batch(
    tensors: Any,
    keep_input: TensorLike,
    batch_size: TensorLike,
    num_threads: int = 1,
    capacity: int = 32,
    enqueue_many: bool = False,
    shapes: Any = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    """`batch`, of the examples for which `keep_input` is true."""
    return _of_one(locals(), "batch")


@export("train.batch_join")
def batch_join(
    tensors_list: Any,
    batch_size: TensorLike,
    capacity: int = 32,
    enqueue_many: bool = False,
    shapes: Any = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    """`batch`, from several sources."""
    return _of_several(locals(), "batch_join")


@export("train.maybe_batch_join")
def maybe_batch_join(
    tensors_list: Any,
    keep_input: TensorLike,
    batch_size: TensorLike,
    capacity: int = 32,
    enqueue_many: bool = False,
    shapes: Any = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    """`batch_join`, of the examples for which `keep_input` is true."""
    return _of_several(locals(), "batch_join")


@export("train.shuffle_batch")
def shuffle_batch(
    tensors: Any,
    batch_size: TensorLike,
    capacity: int,
    min_after_dequeue: int,
    num_threads: int = 1,
    seed: int | None = None,
    enqueue_many: bool = False,
    shapes: Any = None,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    """`batch`, drawn at random from at least `min_after_dequeue` waiting examples."""
    return _of_one(locals(), "shuffle_batch")


@export("train.maybe_shuffle_batch")
def maybe_shuffle_batch(
    tensors: Any,
    batch_size: TensorLike,
    capacity: int,
    min_after_dequeue: int,
    keep_input: TensorLike,
    num_threads: int = 1,
    seed: int | None = None,
    enqueue_many: bool = False,
    shapes: Any = None,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    """`shuffle_batch`, of the examples for which `keep_input` is true."""
    return _of_one(locals(), "shuffle_batch")


@export("train.shuffle_batch_join")
def shuffle_batch_join(
    tensors_list: Any,
    batch_size: TensorLike,
    capacity: int,
    min_after_dequeue: int,
    seed: int | None = None,
    enqueue_many: bool = False,
    shapes: Any = None,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    """`shuffle_batch`, from several sources."""
    return _of_several(locals(), "shuffle_batch_join")


@export("train.maybe_shuffle_batch_join")
def maybe_shuffle_batch_join(
    tensors_list: Any,
    batch_size: TensorLike,
    capacity: int,
    min_after_dequeue: int,
    keep_input: TensorLike,
    seed: int | None = None,
    enqueue_many: bool = False,
    shapes: Any = None,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    """`shuffle_batch_join`, of the examples for which `keep_input` is true."""
    return _of_several(locals(), "shuffle_batch_join")
