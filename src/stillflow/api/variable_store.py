"""The variables that `get_variable` has made, by their whole names: finding one again, or making it."""

import contextlib
import enum
import inspect
import threading
from collections.abc import Iterator
from typing import Any

from stillflow.api import initializers
from stillflow.api.framework import GraphKeys, graph_state, init_scope
from stillflow.api.namespace import export, publish
from stillflow.api.partitioned_variables import PartitionedVariable, PartitionInfo, piece_of, spans
from stillflow.api.variables import Variable
from stillflow.core import dims as dims_
from stillflow.core import dtypes, releases
from stillflow.core.apply import convert
from stillflow.core.graph import get_default_graph
from stillflow.core.shapes import TensorShape, as_dims


class _ReuseMode(enum.Enum):
    AUTO_REUSE = 1


AUTO_REUSE = publish(_ReuseMode.AUTO_REUSE, "AUTO_REUSE")


class _Store:
    """One graph's variables."""

    def __init__(self) -> None:
        self.variables: dict[str, Variable] = {}
        self.partitioned: dict[str, PartitionedVariable] = {}


@export("contrib.eager.EagerVariableStore")
class EagerVariableStore:
    """In eager mode `get_variable` makes a new variable each time, unless one of these keeps them by name."""

    def __init__(self) -> None:
        self._variables: dict[str, Variable] = {}

    @contextlib.contextmanager
    def as_default(self) -> Iterator[None]:
        outer, in_use.store = in_use.store, self
        try:
            yield
        finally:
            in_use.store = outer

    def variables(self) -> list[Variable]:
        return [self._variables[name] for name in sorted(self._variables)]

    def trainable_variables(self) -> list[Variable]:
        return [variable for variable in self.variables() if variable.trainable]

    def non_trainable_variables(self) -> list[Variable]:
        return [variable for variable in self.variables() if not variable.trainable]


class _InUse(threading.local):
    store: EagerVariableStore | None = None


in_use = _InUse()


def known_variables() -> dict[str, Any]:
    """What `get_variable` has made in the default graph, by name."""
    return graph_state(_Store).variables | graph_state(_Store).partitioned


def find_or_make(
    name: str,
    shape: Any = None,
    dtype: Any = dtypes.float32,
    initializer: Any = None,
    regularizer: Any = None,
    reuse: Any = None,
    partitioner: Any = None,
    **options: Any,
) -> Any:
    """What a custom getter is handed as its `getter`."""
    dims, known = as_dims(shape), graph_state(_Store).partitioned
    if name in known:
        found = _shared(known[name], dims, dtype, reuse)
        if partitioner and (asked := list(partitioner(shape=found.shape, dtype=found.dtype))) != found._partitions:
            raise ValueError(f"cannot share {name} in {asked} parts, for it was made in {found._partitions}")
        return found
    if partitioner is None or dims == () or (reuse and name in graph_state(_Store).variables):
        return _get_whole(name, dims, dtype, initializer, regularizer, reuse, None, options)
    if name in graph_state(_Store).variables:
        raise ValueError(f"Variable {name} already exists, in one piece")
    if is_value := initializer is not None and not callable(initializer):
        initializer = convert(initializer, dtype)
        dims, dtype = dims_.merge(dims, initializer.spec.dims), initializer.dtype
    if not callable(partitioner) or dims is None or not dims_.is_known(dims):
        raise ValueError(f"partitioning {name} takes a function and a known shape, not {partitioner!r} and {shape}")
    whole, parts = list(map(int, TensorShape(dims))), []
    partitions = list(partitioner(shape=TensorShape(dims), dtype=dtypes.base(dtype)))
    for number, (offset, sizes) in enumerate(spans(whole, partitions)):
        own, start = (None, piece_of(initializer, offset, sizes)) if is_value else (tuple(sizes), initializer)
        place = PartitionInfo(whole, offset)
        parts.append(_get_whole(f"{name}/part_{number}", own, dtype, start, regularizer, reuse, place, options))
        parts[-1]._save_slice_info = Variable.SaveSliceInfo(name, whole, offset, sizes)
    variable = PartitionedVariable(name, TensorShape(dims), dtypes.base(dtype), parts, partitions)
    if not parts[0].holds_value:
        known[name] = variable
    return variable


def _shared(found: Any, dims: dims_.Dims, dtype: Any, reuse: Any) -> Any:
    if not reuse:
        first = found if isinstance(found, Variable) else next(iter(found))
        advice = "pass reuse=True or tf.AUTO_REUSE to its scope, or start again with tf.reset_default_graph()"
        name = found.name.partition(":")[0]
        raise ValueError(f"Variable {name} already exists: {advice}\n  built at {first.op.origin}")
    if not found.shape.is_compatible_with(dims) or (dtype and dtypes.base(dtype) is not found.dtype.base_dtype):
        raise ValueError(f"cannot share {found!r} with the shape {dims_.show(dims)} and the dtype {dtype}")
    return found


def _get_whole(
    name: str,
    dims: dims_.Dims,
    dtype: Any,
    initializer: Any,
    regularizer: Any,
    reuse: Any,
    place: PartitionInfo | None,
    options: dict[str, Any],
) -> Any:
    variables = graph_state(_Store).variables
    if (graph := get_default_graph()).is_eager or graph.is_function:
        variables, reuse = {} if in_use.store is None else in_use.store._variables, AUTO_REUSE
    if (found := variables.get(name)) is not None:
        return _shared(found, dims, dtype, reuse)
    if reuse is True:
        raise ValueError(f"Variable {name} does not exist, or was not made by tf.get_variable; try reuse=tf.AUTO_REUSE")
    value = _initial_value(name, dims, dtype, initializer, place)
    is_own_function = callable(initializer) and value is initializer  # It takes no dtype, and so decides that.
    variable = variables[name] = Variable(value, name=name, dtype=None if is_own_function else dtype, **options)
    if regularizer:
        with init_scope(), variable.graph.name_scope(f"{name}/Regularizer/"):
            if (loss := regularizer(variable)) is not None:
                variable.graph.add_to_collection(GraphKeys.REGULARIZATION_LOSSES, convert(loss))
    return variable


def _initial_value(name: str, dims: dims_.Dims, dtype: Any, initializer: Any, place: PartitionInfo | None) -> Any:
    if initializer is None:
        if not dtypes.base(dtype).is_floating:
            initializer = initializers.Zeros
        elif releases.DEFAULT_INITIALIZER_IS_UNIT_SCALING:
            initializer = initializers.UniformUnitScaling
        else:
            initializer = initializers.GlorotUniform
    if not callable(initializer):
        if dims is not None:
            raise ValueError(f"variable {name} starts from a value, so it takes no shape")
        return initializer
    if isinstance(initializer, type):
        initializer = initializer()
    if dims is None and not isinstance(initializer, initializers.Initializer):
        return initializer
    if not dims_.is_known(dims):
        raise ValueError(f"the shape of the new variable {name} must be fully known, but is {dims_.show(dims)}")
    accepted = inspect.signature(initializer).parameters
    # Initializers from before 0.11 know nothing of partitions.
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values())
    extra = {"partition_info": place} if takes_any or "partition_info" in accepted else {}
    return lambda: initializer(list(dims or ()), dtype=dtypes.base(dtype), **extra)
