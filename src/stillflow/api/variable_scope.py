"""Variable scopes, and `get_variable`, which takes its prefix and its defaults from the current one."""

import contextlib
import copy
import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from stillflow.api.framework import GraphKeys, get_collection, graph_state
from stillflow.api.namespace import export
from stillflow.api.variable_store import AUTO_REUSE, find_or_make
from stillflow.api.variables import Variable, VariableAggregation, VariableSynchronization, is_trainable
from stillflow.core import dtypes, releases
from stillflow.core.graph import get_default_graph, graph_of


@export("VariableScope")
class VariableScope:
    """A prefix for variable names, with defaults for the variables made under it."""

    def __init__(self, reuse: Any, name: str = "") -> None:
        self.reuse = reuse
        self.name = name
        self.original_name_scope = ""
        self.initializer: Any = None
        self.regularizer: Any = None
        self.caching_device: Any = None
        self.partitioner: Any = None
        self.custom_getter: Any = None
        self.dtype: Any = dtypes.float32
        self.use_resource: bool | None = None
        self.constraint: Any = None

    # There is no public way to stop reusing, so programs set this.
    @property
    def _reuse(self) -> Any:
        return self.reuse

    @_reuse.setter
    def _reuse(self, reuse: Any) -> None:
        self.reuse = reuse

    def reuse_variables(self) -> None:
        """From now on, `get_variable` here returns variables that exist."""
        self.reuse = True

    def set_initializer(self, initializer: Any) -> None:
        self.initializer = initializer

    def set_regularizer(self, regularizer: Any) -> None:
        self.regularizer = regularizer

    def set_dtype(self, dtype: Any) -> None:
        self.dtype = dtype

    def set_use_resource(self, use_resource: bool) -> None:
        self.use_resource = use_resource

    def set_caching_device(self, caching_device: Any) -> None:
        self.caching_device = caching_device

    def set_partitioner(self, partitioner: Any) -> None:
        self.partitioner = partitioner

    def set_custom_getter(self, custom_getter: Any) -> None:
        self.custom_getter = custom_getter

    def get_collection(self, name: Any) -> list[Any]:
        return get_collection(name, self.name + "/" if self.name else None)

    def trainable_variables(self) -> list[Variable]:
        return self.get_collection(GraphKeys.TRAINABLE_VARIABLES)

    def global_variables(self) -> list[Variable]:
        return self.get_collection(GraphKeys.GLOBAL_VARIABLES)

    def local_variables(self) -> list[Variable]:
        return self.get_collection(GraphKeys.LOCAL_VARIABLES)

    def qualify(self, name: str) -> str:
        return f"{self.name}/{name}" if self.name else name


@dataclass
class _Visits:
    """Whether a scope has been opened since its parent last was."""

    opened: bool = False
    numbered: int = 0
    """How many of `name`, `name_1`, ... are known to be taken."""
    below: dict[str, "_Visits"] = field(default_factory=dict)


class _Position(threading.local):
    """Where one thread is among a graph's variable scopes, and where it has been."""

    def __init__(self) -> None:
        self.scope = VariableScope(False)
        self.root = _Visits()
        self.journal: list[tuple[_Visits, dict[str, Any]]] | None = None

    def visits(self, name: str) -> _Visits:
        node = self.root
        for part in name.split("/"):
            node = node.below.setdefault(part, _Visits())
        return node

    def mark(self, name: str, **changes: Any) -> None:
        node = self.visits(name)
        if self.journal is not None:
            self.journal.append((node, dict(vars(node))))
        vars(node).update(changes)

    def unused_name(self, prefix: str) -> str:
        first = self.scope.qualify(prefix)
        number = self.visits(first).numbered
        while self.visits(name := f"{first}_{number}" if number else first).opened:
            number += 1
        self.mark(first, numbered=number)
        return name

    def enter(self, scope: VariableScope, revisit: bool) -> Callable[[], None]:
        """Moves to the scope, and returns the way back. A revisit leaves no trace of what was opened during it."""
        outer, outer_journal = self.scope, self.journal
        self.mark(scope.name, opened=True)
        self.scope = scope
        if revisit:
            self.journal = []

        def leave() -> None:
            if revisit:
                for node, state in reversed(self.journal or []):
                    vars(node).update(state)
            else:
                # Default names below a scope start again when it is reopened, so that reuse finds the same ones.
                self.mark(scope.name, below={})
            self.scope, self.journal = outer, outer_journal

        return leave


def current_position() -> _Position:
    """This thread's, in the default graph."""
    return graph_state(_Position)


@export("get_variable_scope")
def get_variable_scope() -> VariableScope:
    """The current variable scope."""
    return current_position().scope


def _nested_getter(inner: Callable[..., Any], outer: Callable[..., Any] | None) -> Callable[..., Any]:
    if outer is None:
        return inner
    return lambda getter, *args, **kwargs: inner(functools.partial(outer, getter), *args, **kwargs)


@export("variable_scope")
class variable_scope(contextlib.ContextDecorator):
    """Opens a scope below the current one, or returns to a scope object. It opens a name scope too."""

    def __init__(
        self,
        name_or_scope: str | VariableScope | None,
        default_name: str | None = None,
        values: Any = None,
        initializer: Any = None,
        regularizer: Any = None,
        caching_device: Any = None,
        partitioner: Any = None,
        custom_getter: Any = None,
        reuse: Any = None,
        dtype: Any = None,
        use_resource: bool | None = None,
        constraint: Any = None,
        auxiliary_name_scope: bool = True,
    ) -> None:
        if name_or_scope is None and default_name is None:
            raise TypeError("variable_scope needs a name, a scope or a default_name")
        if not isinstance(name_or_scope, str | VariableScope | None):
            raise TypeError(f"expected a name or a VariableScope, but got {name_or_scope!r}")
        if name_or_scope is None and reuse:
            raise ValueError("reuse needs a name or a scope: a default name is always new")
        self._target, self._default_name, self._values = name_or_scope, default_name or "", values or ()
        self._getter, self._names_ops = custom_getter, auxiliary_name_scope
        settings = {
            "initializer": initializer,
            "regularizer": regularizer,
            "caching_device": caching_device,
            "partitioner": partitioner,
            "reuse": reuse if reuse is AUTO_REUSE else bool(reuse) or None,
            "dtype": dtype,
            "use_resource": use_resource,
            "constraint": constraint,
        }
        self._settings = {key: value for key, value in settings.items() if value is not None}
        if reuse is False and isinstance(name_or_scope, VariableScope) and releases.REUSE_CAN_BE_TURNED_OFF:
            self._settings["reuse"] = False
        self._exits: list[contextlib.ExitStack] = []

    def __enter__(self) -> VariableScope:
        graph, target = graph_of(self._values), self._target
        with contextlib.ExitStack() as stack:
            if graph is not get_default_graph():  # A scope that is never left must not pin the default graph.
                stack.enter_context(graph.as_default())
            position = current_position()
            if isinstance(target, VariableScope):
                scope, label = copy.copy(target), target.name.rpartition("/")[2]
            else:
                scope, label = copy.copy(position.scope), self._default_name if target is None else target
                scope.name = position.unused_name(label) if target is None else scope.qualify(label)
            if label and self._names_ops:
                stack.enter_context(graph.name_scope(label))
            if not isinstance(target, VariableScope):
                scope.original_name_scope = graph.get_name_scope() and graph.get_name_scope() + "/"
            vars(scope).update(self._settings)
            if self._getter:
                scope.custom_getter = _nested_getter(self._getter, scope.custom_getter)
            stack.callback(position.enter(scope, revisit=isinstance(target, VariableScope)))
            self._exits.append(stack.pop_all())
        return scope

    def __exit__(self, *exception: object) -> None:
        self._exits.pop().close()


@export("variable_op_scope")
def variable_op_scope(
    values: Any, name_or_scope: Any, default_name: str | None = None, *args: Any, **kwargs: Any
) -> Any:
    """`variable_scope`, with the arguments in their order before 0.10."""
    return variable_scope(name_or_scope, default_name, values, *args, **kwargs)


@export("get_variable")
def get_variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool | None = None,
    collections: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    validate_shape: bool = True,
    use_resource: bool | None = None,
    custom_getter: Any = None,
    constraint: Any = None,
    synchronization: Any = VariableSynchronization.AUTO,
    aggregation: Any = VariableAggregation.NONE,
) -> Any:
    """Makes the variable of this name in the current scope or, if the scope reuses, finds it."""
    scope = get_variable_scope()
    inherited = {
        "initializer": initializer,
        "regularizer": regularizer,
        "caching_device": caching_device,
        "partitioner": partitioner,
        "use_resource": use_resource,
        "constraint": constraint,
    }
    arguments = {key: getattr(scope, key) if value is None else value for key, value in inherited.items()}
    # Getters from before 1.10 do not take these.
    replication = {"synchronization": synchronization, "aggregation": aggregation}
    if (synchronization, aggregation) == (VariableSynchronization.AUTO, VariableAggregation.NONE):
        replication = {}
    with get_default_graph().name_scope(None):
        if not callable(arguments["initializer"]) and arguments["initializer"] is not None and dtype is None:
            dtype = getattr(arguments["initializer"], "dtype", None)
        else:
            dtype = dtype or scope.dtype
        if (getter := custom_getter or scope.custom_getter) and not callable(getter):
            raise ValueError(f"custom_getter must be a function, not {getter!r}")
        return (functools.partial(getter, find_or_make) if getter else find_or_make)(
            name=scope.qualify(name) if name else scope.name,
            shape=shape,
            dtype=dtype,
            reuse=scope.reuse,
            trainable=is_trainable(trainable, synchronization),
            collections=collections,
            validate_shape=validate_shape,
            **arguments,
            **replication,
        )


@export("get_local_variable")
def get_local_variable(name: str, *args: Any, **kwargs: Any) -> Any:
    """`get_variable`, for a variable that is neither trained nor saved."""
    kwargs.update(trainable=False, collections=[*(kwargs.get("collections") or ()), GraphKeys.LOCAL_VARIABLES])
    return get_variable(name, *args, **kwargs)


@export("no_regularizer")
def no_regularizer(_: Any) -> None:
    """A regularizer that adds no loss, to override a scope's."""


@export("python.ops.variable_scope._pure_variable_scope")
def pure_variable_scope(name_or_scope: Any, reuse: Any = None, **kwargs: Any) -> variable_scope:
    """`variable_scope`, without a name scope."""
    return variable_scope(name_or_scope, reuse=reuse, auxiliary_name_scope=False, **kwargs)
