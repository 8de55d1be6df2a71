"""Keras's settings, its learning phase, and the session in which it keeps weights."""

import collections
import contextlib
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from stillflow.api import constants, math
from stillflow.api.arguments import fixed_value
from stillflow.api.control_flow import cond
from stillflow.api.distribute.context import here
from stillflow.api.framework import GraphKeys, graph_state, init_scope
from stillflow.api.keras import nodes
from stillflow.api.keras.variants import with_parameter
from stillflow.api.namespace import export, module, named
from stillflow.api.session import Session
from stillflow.api.variables import Variable, is_variable_initialized
from stillflow.core import dtypes, releases
from stillflow.core.apply import convert
from stillflow.core.defaults import get_default_session, stacks
from stillflow.core.eager_tensor import EagerTensor
from stillflow.core.graph import Graph, get_default_graph, reset_default_graph
from stillflow.core.operand import Symbolic


def _setting(name: str, value: Any, doc: str, allowed: tuple[str, ...] = ()) -> Callable[[], Any]:
    def write(new: Any) -> None:
        nonlocal value
        if allowed and new not in allowed:
            raise ValueError(f"{name} must be one of {allowed}, not {new!r}")
        value = new

    named(
        with_parameter("data_format" if "format" in name else "value", write),
        f"Sets {doc}.",
        f"keras.backend.set_{name}",
    )
    return named(lambda: value, f"Gives {doc}.", f"keras.backend.{name}")


epsilon = _setting("epsilon", 1e-7, "the small number that keeps divisors and logarithms away from zero")
floatx = _setting("floatx", "float32", "the default float type", ("float16", "float32", "float64"))
image_data_format = _setting(
    "image_data_format", "channels_last", "the default place of channels", ("channels_last", "channels_first")
)


class _GraphState:
    """What Keras keeps for each graph."""

    def __init__(self) -> None:
        self.name_counts: collections.Counter[str] = collections.Counter()
        self.phase: Any = None
        self.session: Any = None
        self.variables: list[Variable] = []
        self.globals_tracked = 0
        """Standalone Keras initializes every global variable, whoever made it."""
        self.initialized: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        """How many of the variables each session has been checked for."""
        self.restorers: dict[int, Callable[[Any, list[Variable]], None]] = {}


def _state(graph: Graph | None = None) -> _GraphState:
    return graph_state(_GraphState, graph)


def is_standalone() -> bool:
    """Whether the program takes its layers from `import keras`, which names and saves them in ways of its own."""
    return "layers" in vars(keras := module("python.keras")) and sys.modules.get("keras") is keras


def does(behaviour: releases.Behaviour) -> bool:
    """Whether the program's Keras has a behaviour. Standalone Keras 2.2 trains as `tf.keras` did in 1.10."""
    return (
        behaviour.first <= (1, 10) <= behaviour.last if is_standalone() and not releases.VERSION_2 else bool(behaviour)
    )


@export("keras.backend.get_uid")
def get_uid(prefix: str = "") -> int:
    """How often this graph has been asked about the prefix, this time included."""
    # The first replica's layers name the variables, so the others must not use up its numbers.
    counts = (here.replica if here.replica and here.replica.number else _state()).name_counts
    counts[prefix] += 1
    return counts[prefix]


@export("keras.backend.reset_uids")
def reset_uids() -> None:
    """Makes the automatic names of layers start again."""
    _state().name_counts.clear()


eager_phase: Any = None
"""The learning phase of eager calls and of `tf.function`, if the program has set one."""


def runs_at_once() -> bool:
    """Whether stateful ops run in program order, without being fetched."""
    graph = get_default_graph()
    return graph.is_eager or graph.is_function


@export("keras.backend.learning_phase")
def learning_phase() -> Any:
    """Whether layers train when a call does not say. Unless it is set, a graph has a placeholder for it."""
    if runs_at_once():
        return eager_phase or 0
    with init_scope(), get_default_graph().name_scope(None):
        state = _state()
        if state.phase is None:
            state.phase = constants.placeholder_with_default(False, (), "keras_learning_phase")
    return state.phase


def _swap_phase(value: Any) -> Any:
    global eager_phase
    if runs_at_once():
        before, eager_phase = eager_phase, value
    else:
        before, _state().phase = _state().phase, value
    return before


def _checked_phase(value: Any) -> Any:
    if value not in (0, 1):
        raise ValueError(f"the learning phase must be 0 or 1, not {value!r}")
    return value


@export("keras.backend.set_learning_phase")
def set_learning_phase(value: Any) -> None:
    """Fixes the learning phase: 1 to train, and 0 to test."""
    _swap_phase(_checked_phase(value))


@export("keras.backend.learning_phase_scope")
@contextlib.contextmanager
def learning_phase_scope(value: Any) -> Iterator[None]:
    """Fixes the learning phase for the length of a block."""
    before = _swap_phase(_checked_phase(value))
    try:
        yield
    finally:
        _swap_phase(before)


def resolve_phase(training: Any) -> Any:
    """A call's `training` as a bool, or as a bool tensor if it is not known until the graph runs."""
    training = learning_phase() if training is None else training
    if not isinstance(training, Symbolic):
        return bool(training)
    tensor = convert(training)
    return math.cast(tensor, dtypes.bool_) if (known := fixed_value(tensor)) is None else bool(known)


@export("keras.backend.in_train_phase")
def in_train_phase(x: Any, alt: Any, training: Any = None) -> Any:
    """`x` in training and `alt` otherwise. Each may be a function that gives the value."""
    train, test = (value if callable(value) else lambda value=value: value for value in (x, alt))
    training = resolve_phase(training)
    if isinstance(training, bool):
        return train() if training else test()
    return cond(training, train, test)


def draw_seed() -> int:
    """Keras seeds its noise from NumPy's global generator."""
    return int(np.random.randint(10**7))


def track(variable: Variable) -> None:
    """Has `get_session` initialize a graph's variable."""
    if not variable.holds_value:
        _state(variable.graph).variables.append(variable)


@contextlib.contextmanager
def new_variables() -> Iterator[list[Variable]]:
    """Gives a list which, after the block, has the global variables that it added to the graph."""
    known, new = get_default_graph().get_collection_ref(GraphKeys.GLOBAL_VARIABLES), list[Variable]()
    count = len(known)
    yield new
    new += known[count:]


@export("keras.backend.moving_average_update")
def moving_average_update(x: Any, value: Any, momentum: Any) -> Any:
    """Moves a variable towards a value. Before 2.0 the average is debiased, so the variable's own value is lost."""
    from stillflow.api.train.averages import assign_moving_average

    with new_variables() as slots:
        update = assign_moving_average(x, value, momentum, zero_debias=not releases.VERSION_2)
    for slot in slots:
        track(slot)
    return update


def restore_later(model: Any, restore: Callable[[Any, list[Variable]], None]) -> None:
    """Has `get_session` offer new variables to the latest checkpoint that was loaded into a model."""
    _state().restorers[id(model)] = restore


@export("keras.backend.set_session")
def set_session(session: Any) -> None:
    """Chooses the session that Keras uses for its graph, outside any `with session` block."""
    _state(session.graph).session = session


_initializes = True


@export("keras.backend.manual_variable_initialization")
def manual_variable_initialization(value: bool) -> None:
    """Chooses whether the program initializes the weights, in place of `get_session`."""
    global _initializes
    _initializes = not value


@export("keras.backend.get_session")
def get_session(op_input_list: Any = ()) -> Any:
    """The default session, or else Keras's own. The weights that have no value in it are initialized."""
    graph = op_input_list[0].graph if op_input_list else get_default_graph()
    state, session = _state(graph), get_default_session()
    if session is None:
        session = state.session = state.session or Session(graph=graph)
    if is_standalone():
        known = graph.get_collection_ref(GraphKeys.GLOBAL_VARIABLES)
        state.variables += known[state.globals_tracked :]
        state.globals_tracked = len(known)
    if _initializes and (unchecked := state.variables[state.initialized.get(session, 0) :]):
        ready = session.run([is_variable_initialized(variable) for variable in unchecked])
        fresh = [variable for variable, done in zip(unchecked, ready, strict=True) if not done]
        session.run([variable.initializer for variable in fresh])
        state.initialized[session] = len(state.variables)
        for restore in state.restorers.values() if fresh else ():
            restore(session, fresh)
    return session


@export("keras.backend.clear_session")
def clear_session() -> None:
    """Starts again with an empty graph, new automatic names and no learning phase."""
    _swap_phase(None)
    if not stacks.graphs:
        reset_default_graph()
    nodes.forget_symbolic_graph()
    reset_uids()


def _is_eager(x: Any) -> bool:
    return x.holds_value if isinstance(x, Variable) else isinstance(x, EagerTensor)


@export("keras.backend.batch_get_value")
def batch_get_value(tensors: Any) -> list[Any]:
    """The values of variables, as arrays."""
    if not tensors or _is_eager(tensors[0]):
        with init_scope():
            return [tensor.numpy() for tensor in tensors]
    return list(get_session(tensors).run(list(tensors)))


@export("keras.backend.get_value")
def get_value(x: Any) -> Any:
    """The value of a variable, as an array."""
    return batch_get_value([x])[0] if isinstance(x, Symbolic) else x


@export("keras.backend.set_value")
def set_value(x: Any, value: Any) -> None:
    """Gives a variable a value."""
    array = np.asarray(value, dtypes.base(x.dtype).numpy)
    if x.holds_value:
        with init_scope():
            x.assign(array)
    else:
        x.load(array, get_session([x]))


@export("keras.backend.batch_set_value")
def batch_set_value(tuples: Any) -> None:
    """`set_value`, for pairs of a variable and a value."""
    for x, value in tuples:
        set_value(x, value)


def set_all(variables: list[Variable], values: Any, what: str) -> None:
    """Gives each variable its value, or changes none if a shape differs. `what` names them in the error."""
    wanted, given = [tuple(v.shape.as_list()) for v in variables], [np.shape(value) for value in values]
    if wanted != given:
        raise ValueError(f"{what} have the shapes {wanted}, but got {given}")
    batch_set_value(zip(variables, values, strict=True))
