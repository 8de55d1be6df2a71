"""Queues, which carry tensors from one run or thread to another."""

from collections.abc import Mapping, Sequence
from typing import Any

from stillflow.api import arrays, indexing
from stillflow.api.arguments import TensorLike, as_list, counting, refuse
from stillflow.api.namespace import export
from stillflow.api.random import derived_seed, get_seed
from stillflow.core import dims as dims_
from stillflow.core import dtypes as dtypes_
from stillflow.core.apply import apply, convert
from stillflow.core.graph import get_default_graph, op_scope
from stillflow.core.shapes import TensorShape, as_dims
from stillflow.core.tensor import Tensor
from stillflow.ops.queues import queue_handle

_SHARED = ("queues by their shared names",)


def _paths(name: str, in_io: bool = True) -> list[str]:
    return [name, f"queue.{name}", *[f"io.{name}"] * in_io]


def _shape_list(shapes: Any, may_be_open: bool) -> list[TensorShape] | None:
    """One shape stands for a list of one."""
    if shapes is None:
        return None
    is_list = isinstance(shapes, list | tuple) and any(isinstance(s, list | tuple | TensorShape) for s in shapes)
    listed = [TensorShape(shape) for shape in (shapes if is_list else [shapes])]
    for shape in listed:
        if shape.ndims is None or not (may_be_open or shape.is_fully_defined()):
            raise ValueError(f"this queue needs the {'rank' if may_be_open else 'whole shape'} of {shape} to be known")
    return listed


class _Components:
    """The dtypes, shapes and names of the tensors in each element."""

    def __init__(self, dtypes: Any, shapes: Any, names: Any, queue_ref: Any) -> None:
        self.dtypes, self.names, self.queue_ref = dtypes, names, queue_ref
        self.shapes = [TensorShape(shape) for shape in ([None] * len(dtypes) if shapes is None else shapes)]
        for what, given in ("shapes", self.shapes), ("names", names):
            if given is not None and len(given) != len(dtypes):
                raise ValueError(f"there are {len(given)} {what} for {len(dtypes)} dtypes")
        self.name = "queue" if get_default_graph().is_eager else queue_ref.op.name.rpartition("/")[2]

    def _tensors(self, vals: Any) -> list[Tensor]:
        if isinstance(vals, Mapping) != bool(self.names):
            raise ValueError("a queue takes a dictionary if its components have names, and only then")
        if self.names and sorted(vals) != sorted(self.names):
            raise ValueError(f"the keys {sorted(vals)} are not the names of the components, {sorted(self.names)}")
        values = [vals[name] for name in self.names] if self.names else as_list(vals)
        if len(values) != len(self.dtypes):
            raise ValueError(f"the queue's elements have {len(self.dtypes)} components, and {len(values)} are given")
        return [convert(values[i], dtype, f"component_{i}") for i, dtype in enumerate(self.dtypes)]

    def _put(self, op_type: str, vals: Any, name: str | None, label: str) -> Any:
        with op_scope(name, f"{self.name}_{label}", self.queue_ref) as scope:
            tensors = self._tensors(vals)
            leading: Any = (None,) * (op_type == "QueueEnqueueManyV2")
            for tensor, shape in zip(tensors, self.shapes, strict=True):
                if leading and tensor.spec.dims is not None:
                    leading = dims_.merge(leading, dims_.with_rank(tensor.spec.dims[:1], 1, "the axis of a batch"))
                tensor.shape[len(leading) :].assert_is_compatible_with(shape)
            return apply(op_type, self.queue_ref, *tensors, name=scope)

    def _get(self, op_type: str, name: str, *inputs: Any, leading: Any = ()) -> Any:
        tensors = apply(op_type, self.queue_ref, *inputs, name=name, component_types=tuple(self.dtypes))
        if leading is None:
            leading = (None if get_default_graph().is_eager else tensors[0].op.inputs[1].spec.scalar("n"),)
        for tensor, shape in zip(tensors, self.shapes, strict=True):
            if shape.ndims is not None and not get_default_graph().is_eager:
                sizes = (*leading, *shape.as_list())
                tensor.set_shape([None if size is not None and size < 0 else size for size in sizes])
        if self.names:
            return dict(zip(self.names, tensors, strict=True))
        return tensors[0] if len(tensors) == 1 else tensors

    def size(self, name: str | None = None) -> Any:
        """How many elements it holds."""
        return apply("QueueSizeV2", self.queue_ref, name=name or f"{self.name}_Size")


@export(*_paths("QueueBase"))
class QueueBase(_Components):
    """A queue of elements, each of one or more tensors. Ops on it wait for room or for elements."""

    def _create(
        self, op_type: str, dtypes: Any, shapes: Any, names: Any, shared_name: str | None, name: str, **attrs: Any
    ) -> None:
        types = [dtypes_.base(dtype) for dtype in as_list(dtypes)]
        shapes = _shape_list(shapes, may_be_open=op_type == "PaddingFIFOQueueV2")
        attrs.update(component_types=tuple(types), shapes=tuple(map(as_dims, shapes or ())))
        attrs.update(capacity=int(attrs["capacity"]), shared_name=shared_name or "")
        graph = get_default_graph()
        if twins := [other for other in graph.get_collection(_SHARED) if other[0]["shared_name"] == shared_name]:
            if attrs.get("seed") == attrs.get("seed2") == 0:  # A queue without seeds takes those of its twin.
                attrs.update(seed=twins[0][0].get("seed"), seed2=twins[0][0].get("seed2"))
            if twins[0][0] != attrs:
                raise ValueError(f"a queue with other settings has the shared name {shared_name!r}")
            handle = twins[0][1]
            graph.count_ops(1)
        else:
            handle = queue_handle(op_type, name=name, **attrs)
            if shared_name:
                graph.add_to_collection(_SHARED, (attrs, handle))
        if op_type == "PriorityQueueV2":
            types, shapes = [dtypes_.int64, *types], shapes and [TensorShape([]), *shapes]
        QueueBase.__init__(self, types, shapes, None if names is None else as_list(names), handle)

    @staticmethod
    def from_list(index: TensorLike, queues: Sequence["QueueBase"]) -> "QueueBase":
        """The one of some like queues that an index chooses in each run."""
        if not (isinstance(queues, list) and queues and all(isinstance(queue, QueueBase) for queue in queues)):
            raise TypeError(f"from_list needs a list of queues, and not {queues!r}")
        first = queues[0]
        if any(queue.dtypes != first.dtypes or queue.names != first.names for queue in queues):
            raise TypeError("the queues differ in the dtypes or the names of their components")
        shapes = first.shapes
        for queue in queues:
            shapes = list(map(TensorShape.most_specific_compatible_shape, shapes, queue.shapes))
        with counting(3 + (not isinstance(index, Tensor))):
            handles = indexing.gather([queue.queue_ref for queue in queues], arrays.reshape(index, [1]))
            return QueueBase(first.dtypes, shapes, first.names, arrays.reshape(handles, []))

    def enqueue(self, vals: Any, name: str | None = None) -> Any:
        """An op that adds one element."""
        return self._put("QueueEnqueueV2", vals, name, "enqueue")

    def enqueue_many(self, vals: Any, name: str | None = None) -> Any:
        """An op that adds an element for each row."""
        return self._put("QueueEnqueueManyV2", vals, name, "EnqueueMany")

    def dequeue(self, name: str | None = None) -> Any:
        """The next element. OutOfRangeError says that the queue is closed and empty."""
        return self._get("QueueDequeueV2", name or f"{self.name}_Dequeue")

    def dequeue_many(self, n: TensorLike, name: str | None = None) -> Any:
        """The next `n` elements, along a new first axis."""
        return self._get("QueueDequeueManyV2", name or f"{self.name}_DequeueMany", n, leading=None)

    def dequeue_up_to(self, n: TensorLike, name: str | None = None) -> Any:
        """`dequeue_many`, which at the end of a closed queue gives what is left."""
        return self._get("QueueDequeueUpToV2", name or f"{self.name}_DequeueUpTo", n, leading=(None,))

    def close(self, cancel_pending_enqueues: bool = False, name: str | None = None) -> Any:
        """An op after which no element can be added."""
        cancels = bool(cancel_pending_enqueues)
        return apply("QueueCloseV2", self.queue_ref, name=name or f"{self.name}_Close", cancel_pending_enqueues=cancels)

    def is_closed(self, name: str | None = None) -> Any:
        """Whether it has been closed."""
        return apply("QueueIsClosedV2", self.queue_ref, name=name or f"{self.name}_Is_Closed")


@export(*_paths("FIFOQueue", in_io=False))
class FIFOQueue(QueueBase):
    """Gives its elements in the order in which they came."""

    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Any = None,
        names: Any = None,
        shared_name: str | None = None,
        name: str | None = "fifo_queue",
    ) -> None:
        self._create("FIFOQueueV2", dtypes, shapes, names, shared_name, name or "FIFOQueueV2", capacity=capacity)


@export(*_paths("PaddingFIFOQueue"))
class PaddingFIFOQueue(QueueBase):
    """A `FIFOQueue` whose shapes may have open sizes, which a batch pads to the largest."""

    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Any,
        names: Any = None,
        shared_name: str | None = None,
        name: str | None = "padding_fifo_queue",
    ) -> None:
        if shapes is None:
            raise ValueError("a PaddingFIFOQueue needs the shapes of its components, with None for the open sizes")
        kind = "PaddingFIFOQueueV2"
        self._create(kind, dtypes, shapes, names, shared_name, name or kind, capacity=capacity)


@export(*_paths("RandomShuffleQueue"))
class RandomShuffleQueue(QueueBase):
    """Gives its elements in a random order, and keeps `min_after_dequeue` of them until it is closed."""

    def __init__(
        self,
        capacity: int,
        min_after_dequeue: int,
        dtypes: Any,
        shapes: Any = None,
        names: Any = None,
        seed: int | None = None,
        shared_name: str | None = None,
        name: str | None = "random_shuffle_queue",
    ) -> None:
        first, second = get_seed(seed)
        if first is not None and seed is None and shared_name is not None:
            # All who share the queue must agree on its seeds, whatever their counts of ops.
            second = derived_seed(first, shared_name)
        attrs = {"min_after_dequeue": int(min_after_dequeue), "seed": first or 0, "seed2": second or 0}
        kind = "RandomShuffleQueueV2"
        self._create(kind, dtypes, shapes, names, shared_name, name or kind, capacity=capacity, **attrs)


@export(*_paths("PriorityQueue"))
class PriorityQueue(QueueBase):
    """Its elements start with one more component, an int64, and the least comes out first."""

    def __init__(
        self,
        capacity: int,
        types: Any,
        shapes: Any = None,
        names: Any = None,
        shared_name: str | None = None,
        name: str | None = "priority_queue",
    ) -> None:
        self._create("PriorityQueueV2", types, shapes, names, shared_name, name or "PriorityQueueV2", capacity=capacity)


@export("contrib.staging.StagingArea", "python.ops.data_flow_ops.StagingArea")
class StagingArea(_Components):
    """A queue that hands a batch from one step to the next. A capacity of 0 is no limit."""

    def __init__(
        self,
        dtypes: Any,
        shapes: Any = None,
        names: Any = None,
        shared_name: str | None = None,
        capacity: int = 0,
        memory_limit: int = 0,
    ) -> None:
        refuse(memory_limit=memory_limit or None)
        with counting(1):
            queue = FIFOQueue(capacity or -1, dtypes, shared_name=shared_name, name=type(self).__name__)
        super().__init__(queue.dtypes, shapes, names, queue.queue_ref)
        self.capacity, self.memory_limit = capacity, memory_limit

    def put(self, values: Any, name: str | None = None) -> Any:
        """An op that adds one element."""
        return self._put("QueueEnqueueV2", values, name, "put")

    def get(self, name: str | None = None) -> Any:
        """The oldest element, which leaves the area."""
        return self._listed(self._get("QueueDequeueV2", name or f"{self.name}_get"))

    def peek(self, index: TensorLike, name: str | None = None) -> Any:
        """The element at a place, which stays."""
        return self._listed(self._get("_QueuePeek", name or f"{self.name}_peek", index))

    def _listed(self, element: Any) -> Any:
        return element if self.names else as_list(element)

    def clear(self, name: str | None = None) -> Any:
        """An op that drops all elements."""
        return apply("_QueueClear", self.queue_ref, name=name or f"{self.name}_clear")
