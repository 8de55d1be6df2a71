"""The ops on queues and staging areas."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.dims import Dims
from stillflow.core.dtypes import DType
from stillflow.core.graph import get_default_graph
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops import resources
from stillflow.ops.queue_kinds import Element, PriorityQueue, Queue, ShuffleQueue
from stillflow.ops.resources import waiting_op

_KINDS = {"RandomShuffleQueueV2": ShuffleQueue, "PriorityQueueV2": PriorityQueue}


class Design:
    """Makes a queue for each session, and knows the runners that the graph has for it."""

    def __init__(self, op_type: str, name: str, attrs: dict[str, Any]) -> None:
        self.runners: list[Any] = []
        if op_type == "PriorityQueueV2":
            attrs = attrs | {"component_types": (dtypes.int64, *attrs["component_types"])}
            attrs["shapes"] = ((), *attrs["shapes"]) if attrs["shapes"] else ()
        self._make: Callable[[], Queue] = functools.partial(_KINDS.get(op_type, Queue), name, self.runners, **attrs)

    def __call__(self) -> Queue:
        return self._make()


def queue_handle(op_type: str, *, name: str, **attrs: Any) -> Tensor:
    """The handle of a new queue, given TensorFlow's attributes."""
    graph = get_default_graph()
    label = name if graph.is_eager else name[:-1] if name.endswith("/") else graph.unique_name(name, False)
    return resources.handle(op_type, Design(op_type, label, attrs), name, **attrs)


def handle_of(queue: Any) -> Any:
    """The handle of a queue, which an imported runner knows only by its op."""
    return queue.outputs[0] if isinstance(queue, Operation) else getattr(queue, "queue_ref", queue)


def design_of(queue: Any) -> Design | None:
    """What a queue or a handle stands for, if it comes straight from a queue's op."""
    handle = handle_of(queue)
    design = handle.op.attrs.get("_create") if isinstance(handle, Tensor) else None
    return design if isinstance(design, Design) else None


def _declared(queue: Queue, count: int) -> Sequence[Dims]:
    return queue.attrs.get("shapes") or [None] * count


def _check_shapes(queue: Queue, shapes: list[tuple[int, ...]]) -> None:
    for number, (dims, shape) in enumerate(zip(_declared(queue, len(shapes)), shapes, strict=True)):
        if dims != shape and not dims_.fits(dims, shape):
            wanted = f"where the queue {queue.name!r} takes {dims_.show(dims)}"
            raise ValueError(f"component {number} has the shape {dims_.show(shape)}, {wanted}")


def element_of(queue: Queue, components: Sequence[Array]) -> Element:
    """A checked copy of one value for each component."""
    arrays = [np.asarray(x, object) if type(x) is bytes else x for x in components]
    _check_shapes(queue, [x.shape for x in arrays])
    return tuple([x.copy() if x.ndim else x[()] for x in arrays])


def elements_of(queue: Queue, components: Sequence[Array]) -> list[Element]:
    """Likewise for each row."""
    if len(lengths := {x.shape[:1] for x in components}) != 1 or () in lengths:
        raise ValueError("the components must have a first axis, of one size for all")
    _check_shapes(queue, [x.shape[1:] for x in components])
    # Among shuffled elements, a row that was only a view would keep its whole batch alive for long.
    columns = (map(np.ndarray.copy, x) if x.ndim > 1 and type(queue) is not Queue else x.copy() for x in components)
    return list(zip(*columns, strict=True))


def _enqueue(xp: ArrayModule, handle: Array, *components: Array) -> list[Array]:
    (queue := resources.held(handle)).put([element_of(queue, components)])
    return []


def _enqueue_many(xp: ArrayModule, handle: Array, *components: Array) -> list[Array]:
    (queue := resources.held(handle)).put(elements_of(queue, components))
    return []


def as_arrays(element: Element, types: Sequence[DType]) -> list[Array]:
    """A queue keeps scalars bare."""
    return [np.asarray(value, dtype.numpy) for value, dtype in zip(element, types, strict=True)]


def _dequeue(xp: ArrayModule, handle: Array, *, component_types: Sequence[DType]) -> list[Array]:
    return as_arrays(resources.held(handle).take(1)[0], component_types)


def stacked(values: Sequence[Array], dtype: DType, dims: Any) -> Array:
    """Values along a new first axis, padded where `dims` leaves a size open."""
    if not values:
        return np.empty((0, *(size or 0 for size in dims)), dtype.numpy)
    if None not in dims:
        return np.array(values, dtype.numpy)
    largest = map(max, zip(*(value.shape for value in values), strict=True))
    batch = np.full((len(values), *largest), b"" if dtype is dtypes.string else 0, dtype.numpy)
    for row, value in zip(batch, values, strict=True):
        row[tuple(map(slice, value.shape))] = value
    return batch


def _dequeue_many(
    allows_fewer: bool, xp: ArrayModule, handle: Array, count: Array, *, component_types: Sequence[DType]
) -> list[Array]:
    if not (shapes := (queue := resources.held(handle)).attrs.get("shapes")):
        raise ValueError(f"to give several elements at once, the queue {queue.name!r} must be made with their shapes")
    if count < 0:
        raise ValueError(f"cannot dequeue {count} elements")
    columns = list(zip(*queue.take(int(count), allows_fewer), strict=True)) or [()] * len(shapes)
    return list(map(stacked, columns, component_types, shapes))


def _close(xp: ArrayModule, handle: Array, *, cancel_pending_enqueues: bool = False) -> list[Array]:
    resources.held(handle).close(cancel_pending_enqueues)
    return []


def _peek(xp: ArrayModule, handle: Array, index: Array, *, component_types: Sequence[DType]) -> list[Array]:
    return [x.copy() for x in as_arrays(resources.held(handle).peek(int(index)), component_types)]


def _clear(xp: ArrayModule, handle: Array) -> list[Array]:
    (queue := resources.held(handle)).take(len(queue.elements))
    return []


def _nothing(*_: Spec, **__: Any) -> list[Spec]:
    return []


def _components(*_: Spec, component_types: Sequence[DType]) -> list[Spec]:
    return [Spec(dtype, None) for dtype in component_types]


_HANDLE = "handle: resource"
waiting_op("QueueEnqueueV2", f"{_HANDLE}, *components: any", _nothing, _enqueue)
waiting_op("QueueEnqueueManyV2", f"{_HANDLE}, *components: any", _nothing, _enqueue_many)
waiting_op("QueueDequeueV2", _HANDLE, _components, _dequeue)
waiting_op("QueueDequeueManyV2", f"{_HANDLE}, n: int32", _components, functools.partial(_dequeue_many, False))
waiting_op("QueueDequeueUpToV2", f"{_HANDLE}, n: int32", _components, functools.partial(_dequeue_many, True))
waiting_op("QueueCloseV2", _HANDLE, _nothing, _close)
waiting_op("_QueuePeek", f"{_HANDLE}, index: int32", _components, _peek)
waiting_op("_QueueClear", _HANDLE, _nothing, _clear)
# These two go ahead with the others, since a summary of a queue's size should not keep a step from compiling.
waiting_op(
    "QueueSizeV2",
    _HANDLE,
    lambda handle: Spec(dtypes.int32, ()),
    lambda xp, handle: np.int32(len(resources.held(handle).elements)),
)
waiting_op(
    "QueueIsClosedV2",
    _HANDLE,
    lambda handle: Spec(dtypes.bool_, ()),
    lambda xp, handle: np.bool_(resources.held(handle).is_closed),
)
