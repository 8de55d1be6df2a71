"""What each kind of object adds to an object-based checkpoint, and under which names."""

import re
from collections.abc import Iterator
from typing import Any

from stillflow.api.keras.layer import is_built_in
from stillflow.api.keras.optimizer import Optimizer as KerasOptimizer
from stillflow.api.keras.weights import Owner
from stillflow.api.layers.base import Layer as ScopedLayer
from stillflow.api.templates import Template
from stillflow.api.trackable import WATCHABLE, Trackable, Watchers
from stillflow.api.train.optimizer import Optimizer, home
from stillflow.api.variables import Variable
from stillflow.core import releases
from stillflow.core.graph import get_default_graph

CONTAINERS = {*WATCHABLE, *WATCHABLE.values()}
"""As in TensorFlow, tuples and sets are not among them."""

_KINDS = Variable, Trackable, Optimizer, KerasOptimizer, Template
_RENAMED = {"_save_counter": "save_counter"}


class LoadedOptimizer(Trackable):
    """An optimizer of a SavedModel, which is only its variables."""

    _slots: tuple[tuple[Variable, str, Variable], ...] = ()


def is_trackable(item: Any) -> bool:
    return type(item) in CONTAINERS or isinstance(item, _KINDS)


def members(item: Any) -> dict[Any, Any]:
    """The trackable objects that this one holds, by their names."""
    return {name: member for name, member in _candidates(item).items() if is_trackable(member)}


def _candidates(item: Any) -> dict[Any, Any]:
    match item:
        case ScopedLayer():
            cells = {f"cell-{number}": cell for number, cell in enumerate(vars(item).get("_cells", ()))}
            return {**item._named_weights, **cells, "cell": vars(item).get("_cell")}
        case Owner():
            found = item._checkpointed()
            if releases.BIDIRECTIONAL_SAVES_A_LIST and "backward_layer" in found and is_built_in(type(item)):
                found["_layers"] = [found.get("forward_layer"), found["backward_layer"]]
            return found
        case Trackable():
            return {_RENAMED.get(name, name): value for name, value in vars(item).items()}
        case Optimizer():
            here = home(get_default_graph())
            return {name: variable for (name, graph), variable in item._shared.items() if graph is here}
        case KerasOptimizer():
            known = {"iter": item._iterations, **item._hyper}
            taken = set(map(id, [*known.values(), *item._slots.values()]))
            others = (v for v in (*item._weights, *vars(item).values()) if isinstance(v, Variable))
            return known | {_given_name(variable): variable for variable in others if id(variable) not in taken}
        case Template():
            scope = item.variable_scope_name or ""
            return {variable.op.name.removeprefix(scope): variable for variable in item.global_variables}
        case list():
            return {str(number): element for number, element in enumerate(item) if is_trackable(element)}
        case dict():
            return item
    return {}


def _given_name(variable: Variable) -> str:
    """Without the scope, and the number that a graph may have added."""
    name = variable.op.name.rpartition("/")[2]
    return name if variable.holds_value else re.sub(r"_\d+$", "", name)


def slots(item: Any) -> Iterator[tuple[Variable, str, Variable]]:
    """For an optimizer, each slot after its variable and its name."""
    if isinstance(item, Optimizer):
        yield from (
            (primary, name, slot) for name in sorted(item._slots) for primary, slot in item._slots[name].items()
        )
    elif isinstance(item, KerasOptimizer):
        yield from ((primary, name, slot) for (primary, name), slot in item._slots.items())
    elif isinstance(item, LoadedOptimizer):
        yield from item._slots


def make_slot(optimizer: Any, primary: Variable, name: str) -> Variable:
    """A new slot, ahead of the optimizer's first step."""
    if isinstance(optimizer, KerasOptimizer):
        return optimizer.add_slot(primary, name)
    slot: Variable = optimizer._zeros_slot(primary, name, optimizer.get_name())
    return slot


def makes_slots(item: Any) -> bool:
    return isinstance(item, Optimizer | KerasOptimizer)


def watchers_of(item: Any) -> Watchers:
    """The watchers that hear of the object's new members. A container must be one of the watchable kinds."""
    if (watchers := vars(item).get("_watchers")) is None:
        vars(item)["_watchers"] = watchers = Watchers()
        for holder, name in _registers(item):
            vars(holder)[name] = register = WATCHABLE[type(vars(holder)[name])](vars(holder)[name])
            register._watchers = watchers
    assert isinstance(watchers, Watchers)
    return watchers


def _registers(item: Any) -> list[tuple[Any, str]]:
    """The attributes in which an object enters the variables that it makes."""
    match item:
        case Owner():
            return [(item, "_named_weights")]
        case Optimizer():
            return [(item, "_shared")]
        case KerasOptimizer():
            return [(item, "_hyper"), (item, "_weights"), (item, "_slots")]
        case Template() if item._store:
            return [(item._store, "_variables")]
    return []


def replace(holder: Any, old: Any, new: Any) -> None:
    """Puts one container in the place of another, without telling anyone."""
    if isinstance(holder, list):
        list.__setitem__(holder, slice(None), [new if element is old else element for element in holder])
        return
    for table in [holder] if isinstance(holder, dict) else [vars(holder), vars(holder).get("_holders", {})]:
        for key in [key for key, value in table.items() if value is old]:
            dict.__setitem__(table, key, new)
