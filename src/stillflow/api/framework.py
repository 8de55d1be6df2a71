"""Graphs, scopes, collections, dtypes and errors."""

import contextlib
from collections.abc import Iterable, Iterator, ValuesView
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import stillflow.ops  # noqa: F401
from stillflow.api.arguments import TensorLike, as_list
from stillflow.api.namespace import export, publish
from stillflow.autodiff.overrides import overridden
from stillflow.core import dtypes, errors
from stillflow.core.apply import apply, convert
from stillflow.core.defaults import get_default_session, tapes_paused
from stillflow.core.graph import (
    Graph,
    get_default_graph,
    get_real_graph,
    graph_of,
    op_scope,
    reset_default_graph,
    scope_in,
)
from stillflow.core.indexed_slices import IndexedSlices, IndexedSlicesValue
from stillflow.core.operand import Symbolic
from stillflow.core.shapes import Dimension, TensorShape
from stillflow.core.tensor import Operation, Tensor

_T = TypeVar("_T")

for _name, _dtype in dtypes.BY_NAME.items():
    publish(_dtype, _name, f"dtypes.{_name}")
for _dtype in dtypes.ANY:
    publish(_dtype.ref, _dtype.ref.name)
for _class in errors.OpError.__subclasses__():
    publish(_class, f"errors.{_class.__name__}")
_item: Any
for _item in (Graph, Operation, Tensor, IndexedSlices, IndexedSlicesValue, Dimension, TensorShape):
    publish(_item, _item.__name__)
for _item in (get_default_session, reset_default_graph):
    publish(_item, _item.__name__)
publish(get_real_graph, "get_default_graph")
publish(errors.InaccessibleTensorError, "errors.InaccessibleTensorError")
publish(errors.OpError, "OpError", "errors.OpError")
publish(dtypes.DType, "DType", "dtypes.DType")
publish(dtypes.as_dtype, "as_dtype", "dtypes.as_dtype")
publish(None, "newaxis")


def _graph_def(ops: list[Operation], add_shapes: bool) -> Any:
    from stillflow.formats.graph_def import graph_def

    return graph_def(ops, add_shapes)


def _node_def(op: Operation) -> Any:
    from stillflow.formats.graph_def import node_def

    return node_def(op)


def _eager() -> Graph:
    from stillflow.runtime.eager import eager

    return eager()


Graph.serialize, Operation.serialize, Graph.eager = _graph_def, _node_def, _eager
Operation.override = staticmethod(overridden)


@export("GraphKeys")
class GraphKeys:
    """The names of the standard collections."""

    GLOBAL_VARIABLES = VARIABLES = "variables"
    LOCAL_VARIABLES = "local_variables"
    METRIC_VARIABLES = "metric_variables"
    MODEL_VARIABLES = "model_variables"
    TRAINABLE_VARIABLES = "trainable_variables"
    MOVING_AVERAGE_VARIABLES = "moving_average_variables"
    SUMMARIES = "summaries"
    QUEUE_RUNNERS = "queue_runners"
    TABLE_INITIALIZERS = "table_initializer"
    ASSET_FILEPATHS = "asset_filepaths"
    REGULARIZATION_LOSSES = "regularization_losses"
    LOSSES = "losses"
    WEIGHTS = "weights"
    BIASES = "biases"
    ACTIVATIONS = "activations"
    UPDATE_OPS = "update_ops"
    SAVERS = "savers"
    GLOBAL_STEP = "global_step"
    INIT_OP = "init_op"
    LOCAL_INIT_OP = "local_init_op"
    READY_OP = "ready_op"
    READY_FOR_LOCAL_INIT_OP = "ready_for_local_init_op"
    RESOURCES = "resources"
    LOCAL_RESOURCES = "local_resources"
    SUMMARY_OP = "summary_op"
    TRAIN_OP = "train_op"
    EVAL_STEP = "eval_step"
    SAVEABLE_OBJECTS = "saveable_objects"
    TRAINABLE_RESOURCE_VARIABLES = "trainable_resource_variables"


@export("name_scope")
def name_scope(name: str | None, default_name: str | None = None, values: Any = None) -> AbstractContextManager[str]:
    """Prefixes the names of new ops, in the graph of `values`."""
    if name is None and default_name is None and values is not None:
        raise ValueError("give name or default_name")
    return scope_in(graph_of(values or ()), default_name if name is None else name)


@export("op_scope")
def old_op_scope(values: Any, name: str | None, default_name: str | None = None) -> AbstractContextManager[str]:
    """`name_scope`, with the arguments in their order before 0.10."""
    return name_scope(name, default_name, values)


@export("control_dependencies")
def control_dependencies(control_inputs: Iterable[Any] | None) -> AbstractContextManager[None]:
    """Makes the ops that are created inside wait for these."""
    return get_default_graph().control_dependencies(control_inputs)


@export("init_scope")
@contextlib.contextmanager
def init_scope() -> Iterator[None]:
    """Leaves all control dependencies, branches, loops, tapes and function traces. The name scope stays."""
    graph = get_default_graph()
    outer = Graph.eager() if graph.is_function else graph
    with (
        outer.as_default(),
        outer.scopes.override(name=graph.scopes.name),
        outer.control_dependencies(None),
        tapes_paused(),
    ):
        yield


@export("device")
def device(device_name_or_function: Any) -> AbstractContextManager[None]:
    """Labels new ops with a device. The runtime still chooses where they run."""
    return get_default_graph().device(device_name_or_function)


@export("colocate_with")
def colocate_with(op: Any, ignore_existing: bool = False) -> AbstractContextManager[None]:
    """Labels new ops with the device of `op`."""
    return get_default_graph().colocate_with(op, ignore_existing)


@export("add_to_collection")
def add_to_collection(name: Any, value: Any) -> None:
    """Appends to a collection of the default graph."""
    get_default_graph().add_to_collection(name, value)


@export("add_to_collections")
def add_to_collections(names: Any, value: Any) -> None:
    """Appends to several collections of the default graph."""
    get_default_graph().add_to_collections(names, value)


@export("get_collection")
def get_collection(key: Any, scope: str | None = None) -> list[Any]:
    """A copy of a collection. `scope` is a regular expression for the start of the items' names."""
    return get_default_graph().get_collection(key, scope)


@export("get_collection_ref")
def get_collection_ref(key: Any) -> list[Any]:
    """A collection's own list."""
    return get_default_graph().get_collection_ref(key)


def graph_state(kind: type[_T], graph: Graph | None = None) -> _T:
    """The graph's one object of this class, which is made on first use."""
    holder: list[_T] = (graph or get_default_graph()).get_collection_ref(kind)
    if not holder:
        holder.append(kind())
    return holder[0]


@export("convert_to_tensor")
def convert_to_tensor(
    value: TensorLike, dtype: Any = None, name: str | None = None, preferred_dtype: Any = None, dtype_hint: Any = None
) -> Tensor:
    """A tensor for the value. The preferred dtype is used if the value suits it."""
    preferred = dtype_hint or preferred_dtype
    if dtype is None and preferred is not None:
        try:
            return convert(value, preferred, name)
        except (TypeError, ValueError):
            pass
    if isinstance(value, TensorShape | Dimension) and dtype is not None and dtypes.base(dtype) not in dtypes.INDEX:
        raise TypeError(f"{value!r} converts to int32 or int64, and not to {dtypes.base(dtype).name}")
    return convert(value, dtype, name)


@export("convert_to_tensor_or_indexed_slices")
def convert_to_tensor_or_indexed_slices(value: Any, dtype: Any = None, name: str | None = None) -> Any:
    """`convert_to_tensor`, except that indexed slices stay sparse."""
    if isinstance(value, IndexedSlices):
        convert(value.values, dtype)
        return value
    return convert(value, dtype, name)


@export("dimension_value", "compat.dimension_value")
def dimension_value(dimension: Any) -> Any:
    """An entry of a shape as an integer or None."""
    return dimension.value if isinstance(dimension, Dimension) else dimension


@export("is_tensor")
def is_tensor(x: Any) -> bool:
    """Whether `x` is a tensor, a variable or indexed slices."""
    return isinstance(x, Symbolic)


@export("no_op")
def no_op(name: str | None = None) -> Operation:
    """An op that does nothing but wait for its control dependencies."""
    op: Operation = apply("NoOp", name=name)
    return op


def flatten(items: Any) -> list[Any]:
    """Unlike `nest.flatten`, it keeps a dictionary's own order, and its keys need not be sortable."""
    if isinstance(items, list | tuple | dict | ValuesView):
        return [leaf for item in (items.values() if isinstance(items, dict) else items) for leaf in flatten(item)]
    return [items]


@export("group")
def group(*inputs: Any, name: str | None = None) -> Operation:
    """An op that runs all of the inputs."""
    flat = flatten(inputs)
    graph = graph_of(flat)
    with graph.as_default(), graph.control_dependencies(flat):
        return no_op(name or "group_deps")


@export("tuple")
def gate(tensors: Any, name: str | None = None, control_inputs: Any = None) -> list[Any]:
    """The same values, each available only once all of them are."""
    tensors = [
        item if item is None or isinstance(item, Operation | IndexedSlices) else convert(item) for item in tensors
    ]
    present = [item for item in tensors if item is not None]
    if graph_of(present).is_eager:
        return list(tensors)
    if not present:
        raise ValueError("tf.tuple needs at least one tensor")
    with op_scope(name, "tuple", *present), control_dependencies([group(present, as_list(control_inputs or []))]):
        return [_held_back(item) for item in tensors]


def _held_back(item: Any) -> Any:
    if isinstance(item, IndexedSlices):
        return item.with_values(_held_back(item.values))
    if isinstance(item, Operation):
        return group(item)
    return None if item is None else apply("Identity", item, name="control_dependency")
