"""Variables. Their values live in sessions, or in eager mode with them."""

import enum
import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from stillflow.api import arrays, constants, indexing
from stillflow.api.arguments import TensorLike, counting
from stillflow.api.distribute.context import here
from stillflow.api.framework import GraphKeys, get_collection, group, init_scope
from stillflow.api.namespace import export, named
from stillflow.api.variable_creator import creators
from stillflow.core import dims as dims_
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply, convert, first_dtype
from stillflow.core.defaults import run_in_session, tapes_paused
from stillflow.core.dtypes import DType
from stillflow.core.eager_tensor import show
from stillflow.core.graph import Graph, get_default_graph, graph_of, op_scope
from stillflow.core.indexed_slices import IndexedSlices
from stillflow.core.operand import Operand
from stillflow.core.shapes import TensorShape, as_dims
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.control import lift

_OPS_IN_A_GUARD = 9
"""TensorFlow builds `initialized_value` as a branch of this many ops."""
_serials = itertools.count()


@export("VariableSynchronization")
class VariableSynchronization(enum.Enum):
    """When the replicas of a variable are brought into step. They share one copy here."""

    AUTO, NONE, ON_WRITE, ON_READ = range(4)


@export("VariableAggregation")
class VariableAggregation(enum.Enum):
    """How the updates from replicas combine."""

    NONE, SUM, MEAN, ONLY_FIRST_REPLICA = range(4)


def is_trainable(trainable: bool | None, synchronization: Any) -> bool:
    return synchronization is not VariableSynchronization.ON_READ if trainable is None else bool(trainable)


def scoped(name: str, scope: str | None) -> str:
    return f"{scope}/{name}" if scope else name


class SaveSliceInfo(NamedTuple):
    """Where a variable lies in the larger one that a checkpoint stores."""

    full_name: str
    full_shape: list[int]
    var_offset: list[int]
    var_shape: list[int]

    @property
    def spec(self) -> str:
        """The place as the ops that save and restore take it."""
        extents = (f"{start},{size}" for start, size in zip(self.var_offset, self.var_shape, strict=True))
        return " ".join([*map(str, self.full_shape), ":".join(extents)])

    def to_proto(self, export_scope: str | None = None) -> Any:
        from tensorboard.compat.proto.variable_pb2 import SaveSliceInfoDef

        name = self.full_name.removeprefix(f"{export_scope}/") if export_scope else self.full_name
        return SaveSliceInfoDef(**self._replace(full_name=name)._asdict())


@export("Variable", "contrib.eager.Variable")
class Variable(Operand):
    """State that lasts from one run to the next.

    An ordinary variable is read when each op that uses it runs. A resource variable is read by a snapshot.
    """

    SaveSliceInfo = SaveSliceInfo
    _save_slice_info: Any = None
    strategy: Any = None
    """The strategy in whose scope it was made."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Creators make the variables of their scopes, unless the class is a program's own."""
        if creators.stack and cls.__module__.startswith("stillflow."):
            return creators.create(cls, args, kwargs)
        return cls._blank(kwargs.get("name"))

    @classmethod
    def _blank(cls, name: str | None) -> Any:
        """Later replicas find the variables that the first one made."""
        new = super().__new__(cls)
        return new if here.replica is None else here.replica.variable(name, new)

    def __init__(
        self,
        initial_value: TensorLike | Callable[[], TensorLike] = None,
        trainable: bool | None = None,
        collections: Iterable[Any] | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: Any = None,
        dtype: Any = None,
        expected_shape: Any = None,
        import_scope: str | None = None,
        constraint: Callable[[Tensor], Tensor] | None = None,
        use_resource: bool | None = None,
        synchronization: Any = VariableSynchronization.AUTO,
        aggregation: Any = VariableAggregation.NONE,
        shape: Any = None,
    ) -> None:
        if hasattr(self, "handle"):  # A creator or an earlier replica has made it.
            return
        if variable_def is not None:
            if initial_value is not None:
                raise ValueError("give initial_value or variable_def, not both")
            self._adopt(variable_def, import_scope)
            return
        if initial_value is None:
            raise ValueError("a variable needs an initial value")
        if not isinstance(collections, list | tuple | set | None):
            raise ValueError(f"collections must be a list of collection names, not {collections!r}")
        self.serial = next(_serials)
        self.trainable = is_trainable(trainable, synchronization)
        self.synchronization, self.aggregation = synchronization, aggregation
        self.constraint = constraint
        graph = graph_of([initial_value])
        self.holds_value = graph.is_eager or graph.is_function
        if self.holds_value:
            self.is_resource = True
            self._start_eagerly(graph, initial_value, name, dtype, shape)
            self.strategy = here.strategy
            return
        in_function = graph.scopes.block is not None and graph.scopes.block.in_order
        self.is_resource = use_resource = in_function or bool(
            releases.RESOURCE_VARIABLES if use_resource is None else use_resource
        )
        if in_function and isinstance(initial_value, Tensor):
            lift(initial_value)
        with op_scope(name, "Variable", initial_value) as scope, graph.control_dependencies(None):
            if callable(initial_value) or use_resource:
                early = int(bool(releases.VARIABLE_PRECEDES_ITS_INITIALIZER))
                graph.count_ops(early)
                with graph.name_scope("Initializer"):
                    value = convert(
                        initial_value() if callable(initial_value) else initial_value, dtype, "initial_value"
                    )
                graph.count_ops(-early)
            else:
                value = convert(initial_value, dtype, "initial_value")
            if validate_shape and shape is None and not dims_.is_known(value.spec.dims):
                raise ValueError(f"the initial value {value} needs a known shape, or else validate_shape=False")
            dims = as_dims(shape) if shape is not None else value.spec.dims if validate_shape or use_resource else None
            dims_.merge(value.spec.dims, as_dims(expected_shape))
            self.initial_value: Any = value
            self._build(scope, dims, validate_shape, caching_device)
        self.op.variable, self.strategy = self, here.strategy
        names = [GraphKeys.GLOBAL_VARIABLES] if collections is None else collections
        graph.add_to_collections([*names, *[GraphKeys.TRAINABLE_VARIABLES] * self.trainable], self)

    def _adopt(self, message: Any, scope: str | None) -> None:
        """Becomes the variable whose ops a `VariableDef` names."""
        graph = get_default_graph()
        self.handle: Tensor = graph.get_tensor_by_name(scoped(message.variable_name, scope))
        self._snapshot: Tensor = graph.get_tensor_by_name(scoped(message.snapshot_name, scope))
        self.initializer: Any = graph.get_operation_by_name(scoped(message.initializer_name, scope))
        if not self.handle.is_handle:
            raise ValueError(f"{self.handle.name!r} is said to be a variable, but is a {self.op.type} op")
        name = message.initial_value_name
        self.initial_value = graph.get_tensor_by_name(scoped(name, scope)) if name else None
        self.serial, self.trainable, self.constraint = next(_serials), message.trainable, None
        self.synchronization = VariableSynchronization(message.synchronization)
        self.aggregation = VariableAggregation(message.aggregation)
        self.holds_value, self.is_resource = False, self.handle.dtype is dtypes.resource
        self.op.variable = self.op.variable or self
        if message.HasField("save_slice_info_def"):
            name, *place = (getattr(message.save_slice_info_def, field) for field in SaveSliceInfo._fields)
            self._save_slice_info = SaveSliceInfo(scoped(name, scope), *map(list, place))

    @staticmethod
    def from_proto(variable_def: Any, import_scope: str | None = None) -> "Variable":
        """The variable of the default graph whose ops the message names."""
        return Variable(variable_def=variable_def, import_scope=import_scope)

    def to_proto(self, export_scope: str | None = None) -> Any:
        """The names of its ops, as a `VariableDef` message. None if it lies outside the scope."""
        from stillflow.api.meta_graph_export import variable_def

        if self.holds_value:
            raise RuntimeError(f"the variable {self.name!r} belongs to eager mode, and has no ops to name")
        return variable_def(self, export_scope) if self.name.startswith(export_scope or "") else None

    def _start_eagerly(self, graph: Any, initial_value: Any, name: str | None, dtype: Any, shape: Any) -> None:
        """Takes a slot of eager mode's engine and fills it, even while a function is traced."""
        from stillflow.runtime.eager import EagerHandle

        if graph.is_function:
            graph.new_variables.append(self)
        with init_scope():
            value = initial_value() if callable(initial_value) else initial_value
        if graph.is_function and first_dtype(value) is not None:
            value = graph.evaluate(convert(value))
        with init_scope():
            eager: Any = get_default_graph()
            value = convert(value, dtype)
            dims = value.spec.dims if shape is None else as_dims(shape)
            self.handle = EagerHandle(eager, eager.claim_name(name or "Variable"), value.spec.dtype, dims, self)
            self.assign(value)
        self.initializer = None

    def _build(self, scope: str, dims: dims_.Dims, validate_shape: bool, caching_device: Any) -> None:
        """Adds its handle, initializer and snapshot to the graph."""
        dtype = self.initial_value.spec.dtype
        self.handle = apply("VarHandleOp" if self.is_resource else "VariableV2", dtype=dtype, shape=dims, name=scope)
        self.handle._dtype = dtypes.resource if self.is_resource else dtype.ref
        self.graph.count_ops(int(self.is_resource))
        value = _after_initializers(self.initial_value, self.op.name)
        self.initializer = self.update("Assign", value, validate_shape=validate_shape, name="Assign", read=False)
        with self.graph.device(caching_device or ""):
            self._snapshot = self._read("Read/ReadVariableOp" if self.is_resource else "read")

    @property
    def op(self) -> Operation:
        return self.handle.op

    @property
    def graph(self) -> Graph:
        return self.handle.graph

    @property
    def name(self) -> str:
        return self.handle.name

    @property
    def device(self) -> str:
        return self.handle.device

    @property
    def dtype(self) -> DType:
        return self.handle.spec.dtype if self.is_resource else self.handle.dtype

    @property
    def shape(self) -> TensorShape:
        return self.handle.shape

    def set_shape(self, shape: Any) -> None:
        self.handle.set_shape(shape)
        if not self.holds_value:
            self._snapshot.set_shape(shape)

    def numpy(self) -> Any:
        """A copy of the value, in eager mode."""
        if not (self.holds_value and get_default_graph().is_eager):
            raise NotImplementedError("numpy() is only available when eager execution is enabled")
        with tapes_paused():
            return self.handle.read().numpy()  # type: ignore[attr-defined]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.numpy(), dtype)

    def __bool__(self) -> bool:
        return bool(self.value()) if self.holds_value else True

    def __float__(self) -> float:
        return float(self.numpy())

    def __int__(self) -> int:
        return int(self.numpy())

    def __deepcopy__(self, memo: dict[int, Any]) -> "Variable":
        if not self.holds_value:
            raise TypeError(f"{self!r} belongs to a graph, and cannot be copied")
        return _restored(*self.__reduce__()[1])

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (type(self), self.numpy(), self.op.name, self.trainable, self.constraint)

    def _in_place(self, other: Any) -> Any:
        if self.is_resource:
            raise RuntimeError("`variable += x` and the like are not supported: use assign_add, or write `v = v + x`")
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = _in_place

    def _read(self, name: str | None) -> Tensor:
        tensor: Tensor = apply("ReadVariableOp" if self.is_resource else "Identity", self.handle, name=name)
        return tensor

    def value(self) -> Tensor:
        """The tensor that ops use in the variable's place."""
        return self._as_tensor()

    def read_value(self) -> Tensor:
        """A new read, which obeys the current control dependencies."""
        if self.holds_value and get_default_graph().is_eager:
            return self._as_tensor()
        return self._read("Read" if self.is_resource else "read")

    def sparse_read(self, indices: TensorLike, name: str | None = None) -> Any:
        """Some rows of the variable."""
        return indexing.gather(self, indices, name=name)

    def gather_nd(self, indices: TensorLike, name: str | None = None) -> Any:
        """The elements or slices at some coordinates."""
        return indexing.gather_nd(self, indices, name)

    def is_initialized(self, name: str | None = None) -> Any:
        """Whether it has a value."""
        return apply("VarIsInitializedOp" if self.is_resource else "IsVariableInitialized", self, name=name)

    def initialized_value(self) -> Tensor:
        """The variable's value, or its initial value if it has none yet. Up to 1.0 it runs the initializer."""
        if self.holds_value:
            return self.value()
        return self._or_initial([] if releases.INITIALIZED_VALUE_IS_A_BRANCH else [self.initializer])

    def _or_initial(self, after: list[Operation]) -> Tensor:
        ops = _OPS_IN_A_GUARD if releases.INITIALIZED_VALUE_IS_A_BRANCH else 1
        with self.graph.as_default(), self.graph.control_dependencies(None), counting(ops):
            initial = self.initializer.inputs[1]
            with self.graph.control_dependencies(after), self.graph.colocate_with(self._snapshot):
                tensor: Tensor = apply("_InitializedValue", self.handle, initial, name="initialized_value")
        return tensor

    def eval(self, session: Any = None) -> Any:
        """The value in the given session or the default one."""
        if self.holds_value:
            raise RuntimeError("in eager mode a variable has its value already: use .numpy() in place of .eval()")
        return run_in_session(self, None, session)

    def load(self, value: Any, session: Any = None) -> None:
        """Sets the value in a session, without adding to the graph, or in eager mode at once."""
        if self.holds_value:
            self.assign(value)
        else:
            run_in_session(self.initializer, {self.initializer.inputs[1]: value}, session)

    def update(self, op_type: str, *inputs: Any, read: bool = True, **attrs: Any) -> Any:
        """Applies an op that writes to the variable, under the name that this kind of variable needs."""
        if self.strategy is not None and here.replica is not None and op_type.startswith("Assign"):
            return here.replica.update(self, op_type, *inputs, lambda x: self.update(op_type, x, read=read, **attrs))
        if not self.is_resource:
            written = apply(op_type, self.handle, *inputs, **attrs)
            return written if read else written.op
        op = apply(
            f"{op_type}VariableOp" if op_type.startswith("Assign") else f"Resource{op_type}",
            self.handle,
            *inputs,
            **attrs,
        )
        if not read:
            return op
        if op is None:
            return self
        with self.graph.control_dependencies([op]):
            value = self._read(None)
        if value.graph.is_function:  # Updates take effect in order there, so they can be chained.
            vars(value).update(assign=self.assign, assign_add=self.assign_add, assign_sub=self.assign_sub)
        return value

    # Updates are always atomic, which is all that `use_locking` could ask for.

    def assign(
        self, value: TensorLike, use_locking: bool = False, name: str | None = None, read_value: bool = True
    ) -> Any:
        """An op that sets the variable, and gives its new value."""
        return self.update("Assign", value, validate_shape=True, name=name, read=read_value)

    def assign_add(
        self, delta: TensorLike, use_locking: bool = False, name: str | None = None, read_value: bool = True
    ) -> Any:
        """An op that adds to the variable, and gives its new value."""
        return self.update("AssignAdd", delta, name=name, read=read_value)

    def assign_sub(
        self, delta: TensorLike, use_locking: bool = False, name: str | None = None, read_value: bool = True
    ) -> Any:
        """An op that subtracts from the variable, and gives its new value."""
        return self.update("AssignSub", delta, name=name, read=read_value)

    def count_up_to(self, limit: int) -> Any:
        """An op that gives the variable's value and adds 1 to it, or at the limit raises OutOfRangeError."""
        from stillflow.api.state import count_up_to

        return count_up_to(self, limit)

    def scatter_update(self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None) -> Any:
        """An op that sets some rows."""
        return self.update("ScatterUpdate", sparse_delta.indices, sparse_delta.values, name=name)

    def scatter_add(self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None) -> Any:
        """An op that adds to some rows."""
        return self.update("ScatterAdd", sparse_delta.indices, sparse_delta.values, name=name)

    def scatter_sub(self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None) -> Any:
        """An op that subtracts from some rows."""
        return self.update("ScatterSub", sparse_delta.indices, sparse_delta.values, name=name)

    def scatter_mul(self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None) -> Any:
        """An op that multiplies some rows."""
        return self.update("ScatterMul", sparse_delta.indices, sparse_delta.values, name=name)

    def scatter_div(self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None) -> Any:
        """An op that divides some rows."""
        return self.update("ScatterDiv", sparse_delta.indices, sparse_delta.values, name=name)

    def scatter_min(self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None) -> Any:
        """An op that lowers some rows to at most the values."""
        return self.update("ScatterMin", sparse_delta.indices, sparse_delta.values, name=name)

    def scatter_max(self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None) -> Any:
        """An op that raises some rows to at least the values."""
        return self.update("ScatterMax", sparse_delta.indices, sparse_delta.values, name=name)

    def scatter_nd_update(self, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Any:
        """An op that sets the elements or slices at some coordinates."""
        return self.update("ScatterNdUpdate", indices, updates, name=name)

    def scatter_nd_add(self, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Any:
        """An op that adds to the elements or slices at some coordinates."""
        return self.update("ScatterNdAdd", indices, updates, name=name)

    def scatter_nd_sub(self, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Any:
        """An op that subtracts from the elements or slices at some coordinates."""
        return self.update("ScatterNdSub", indices, updates, name=name)

    def __getitem__(self, key: Any) -> Tensor:
        """A slice, whose `assign` method writes to that part of the variable."""
        part = self.value()[key]

        def assign(value: TensorLike, name: str | None = None) -> Any:
            with op_scope(name, "assign", self) as scope:
                shape = arrays.shape(self)
                places = arrays.reshape(constants.range_(arrays.size(self)), shape)[key]
                strides = apply("Cumprod", shape, 0, exclusive=True, reverse=True)
                if places.spec.size == 0:
                    value = arrays.reshape(convert(value, self.dtype), places.shape)
                return self.scatter_nd_update(places[..., None] // strides % shape, value, scope)

        vars(part)["assign"] = assign
        return part

    def _as_tensor(self) -> Tensor:
        if self.holds_value and get_default_graph().is_eager:
            return self.handle.read()  # type: ignore[attr-defined, no-any-return]
        return self._read(None) if self.is_resource else self._snapshot

    def _as_handle(self) -> Tensor:
        return self.handle

    def _as_graph_element(self) -> Tensor:
        if self.holds_value:
            raise TypeError(f"the variable {self.name!r} belongs to eager mode, and to no graph")
        return self._snapshot if self.is_resource else self.handle

    def __repr__(self) -> str:
        value = f", numpy={show(self.numpy())}" if self.holds_value and get_default_graph().is_eager else ""
        return f"<tf.Variable {self.name!r} shape={self.shape} dtype={self.dtype.name}{value}>"


def _restored(kind: type[Variable], value: Any, name: str, trainable: bool, constraint: Any) -> Variable:
    variable: Variable = kind._blank(None)
    Variable.__init__(variable, value, trainable, name=f"{name}/", constraint=constraint)
    return variable


def _after_initializers(value: Tensor, name: str) -> Tensor:
    """A copy of an initial value's ops that works even before the variables in it have been initialized."""
    needed: set[Operation] = set()
    pending = [value.op]
    while pending:
        op = pending.pop()
        if op not in needed and (op.uses_variables or op.variable is not None):
            needed.add(op)
            if op.type != "_InitializedValue":
                pending.extend(tensor.op for tensor in op.inputs)
    graph, copies = value.graph, dict[Tensor, Tensor]()
    before = graph.version
    for op in sorted(needed, key=lambda op: op.index):
        if op.variable is not None:
            copies[op.outputs[0]] = op.variable._or_initial([])
        elif op.type == "_InitializedValue":
            graph.count_ops(_OPS_IN_A_GUARD + 4)
        elif op.definition.refs or op.type in ("IsVariableInitialized", "VarIsInitializedOp"):
            continue
        elif any(tensor in copies for tensor in op.inputs):
            op_type = "Identity" if op.type == "ReadVariableOp" else op.type
            inputs = [copies.get(tensor, tensor) for tensor in op.inputs]
            with graph.name_scope(None):
                outputs = apply(op_type, *inputs, name=f"{op.name}_{name}", **op.attrs)
            copies.update(zip(op.outputs, outputs if isinstance(outputs, list) else [outputs], strict=True))
    if not releases.INITIAL_VALUES_ARE_GUARDED:
        graph.count_ops(before - graph.version)
    return copies.get(value, value)


def _lister(key: str, doc: str, *paths: str) -> Callable[..., list[Variable]]:
    def function(scope: str | None = None) -> list[Variable]:
        return get_collection(key, scope)

    return named(function, doc, *paths)


global_variables = _lister(
    GraphKeys.GLOBAL_VARIABLES, "The variables that a model is made of.", "global_variables", "all_variables"
)
local_variables = _lister(GraphKeys.LOCAL_VARIABLES, "The variables that are not saved.", "local_variables")
trainable_variables = _lister(
    GraphKeys.TRAINABLE_VARIABLES, "The variables that optimizers update.", "trainable_variables"
)
_lister(GraphKeys.MODEL_VARIABLES, "The variables marked as a model's.", "model_variables")
moving_average_variables = _lister(
    GraphKeys.MOVING_AVERAGE_VARIABLES, "The variables that have moving averages.", "moving_average_variables"
)


@export("variables_initializer", "initialize_variables", "initializers.variables")
def variables_initializer(var_list: Iterable[Variable], name: str = "init") -> Operation:
    """An op that gives each of the variables its initial value."""
    return group(*(variable.initializer for variable in var_list if not variable.holds_value), name=name)


@export("global_variables_initializer", "initialize_all_variables", "initializers.global_variables")
def global_variables_initializer() -> Operation:
    """An op that initializes the global variables that exist now."""
    return variables_initializer(global_variables())


@export("local_variables_initializer", "initialize_local_variables", "initializers.local_variables")
def local_variables_initializer() -> Operation:
    """An op that initializes the local variables that exist now."""
    return variables_initializer(local_variables())


@export("is_variable_initialized")
def is_variable_initialized(variable: Variable) -> Any:
    """Whether the variable has a value in the session."""
    return variable.is_initialized()


@export("assert_variables_initialized")
def assert_variables_initialized(var_list: Any = None) -> Any:
    """The ranks of the variables, which raise FailedPreconditionError unless all have values."""
    variables = global_variables() + local_variables() if var_list is None else list(var_list)
    ranks = [apply("Rank", variable) for variable in variables]
    return None if not ranks else ranks[0] if len(ranks) == 1 else arrays.stack(ranks)


@export("report_uninitialized_variables")
def report_uninitialized_variables(var_list: Any = None, name: str = "report_uninitialized_variables") -> Tensor:
    """The names of the variables that have no value in the session."""
    variables = global_variables() + local_variables() if var_list is None else list(var_list)
    with op_scope(name, None, *variables):
        names = constants.constant([variable.op.name for variable in variables], dtypes.string)
        missing = ~convert([is_variable_initialized(variable) for variable in variables], dtypes.bool_)
        return indexing.boolean_mask(names, missing)
