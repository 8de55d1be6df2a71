"""The ways in which `contrib.framework` makes, finds and sets variables."""

import contextlib
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from stillflow.api import constants, framework
from stillflow.api.contrib.framework_arg_scope import add_arg_scope
from stillflow.api.framework import GraphKeys
from stillflow.api.keras import variants
from stillflow.api.namespace import export, named, publish
from stillflow.api.train import global_step
from stillflow.api.variable_scope import get_variable
from stillflow.api.variables import Variable, VariableAggregation, VariableSynchronization
from stillflow.core import dtypes
from stillflow.core.graph import get_default_graph

for _name in "get_global_step", "create_global_step", "get_or_create_global_step":
    publish(getattr(global_step, _name), f"contrib.framework.{_name}")


@export("contrib.framework.variable")
@add_arg_scope
def variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool = True,
    collections: Any = None,
    caching_device: Any = None,
    device: Any = None,
    partitioner: Any = None,
    custom_getter: Any = None,
    use_resource: bool | None = None,
    synchronization: Any = VariableSynchronization.AUTO,
    aggregation: Any = VariableAggregation.NONE,
) -> Any:
    """`get_variable`, on a device."""
    options = {key: value for key, value in locals().items() if key != "device"}
    options["collections"] = list(dict.fromkeys([GraphKeys.GLOBAL_VARIABLES] if collections is None else collections))
    with get_default_graph().device(device) if device else contextlib.nullcontext():
        return get_variable(**options)


_MODEL_FORM = variants.signature(variable, dtype=dtypes.float32)
MODEL_KEYS = GraphKeys.GLOBAL_VARIABLES, GraphKeys.MODEL_VARIABLES


def _model_variable(*args: Any, **kwargs: Any) -> Any:
    options = variants.keywords(_MODEL_FORM, args, kwargs)
    return variable(**options | {"collections": [*(options["collections"] or ()), *MODEL_KEYS]})


vars(_model_variable)["__signature__"] = _MODEL_FORM
model_variable = named(
    add_arg_scope(_model_variable), "A `variable` that is part of the model.", "contrib.framework.model_variable"
)


def _untrained(kind: str, key: str) -> None:
    def make(initial_value: Any, validate_shape: bool = True, name: Any = None, use_resource: Any = None) -> Variable:
        return Variable(initial_value, False, [key], validate_shape, name=name, use_resource=use_resource)

    named(make, f"A {kind} variable that is not trained.", f"contrib.framework.{kind}_variable")


_untrained("local", GraphKeys.LOCAL_VARIABLES)
_untrained("global", GraphKeys.GLOBAL_VARIABLES)


def collect_once(key: Any, item: Any) -> None:
    if not any(item is other for other in get_default_graph().get_collection_ref(key)):
        framework.add_to_collection(key, item)


@export("contrib.framework.add_model_variable")
def add_model_variable(var: Variable) -> None:
    """Counts a variable among the model's."""
    collect_once(GraphKeys.MODEL_VARIABLES, var)


@export("contrib.framework.get_variables")
def get_variables(scope: Any = None, suffix: str | None = None, collection: Any = GraphKeys.GLOBAL_VARIABLES) -> Any:
    """The variables whose names begin and end as these regular expressions say."""
    pattern = getattr(scope, "name", scope)
    if suffix is not None:
        pattern = f"{pattern or ''}.*{suffix}{'' if ':' in suffix else ':'}"
    return framework.get_collection(collection, pattern)


def _getter(kind: str) -> None:
    def get(scope: Any = None, suffix: str | None = None) -> Any:
        return get_variables(scope, suffix, f"{kind}_variables")

    named(get, f"`get_variables`, among the {kind} variables.", f"contrib.framework.get_{kind}_variables")


for _name in "model", "local", "trainable":
    _getter(_name)


@export("contrib.framework.get_variables_by_suffix")
def get_variables_by_suffix(suffix: str, scope: Any = None) -> Any:
    """The variables whose names end so."""
    return get_variables(scope, suffix)


@export("contrib.framework.get_variables_by_name")
def get_variables_by_name(given_name: str, scope: Any = None) -> Any:
    """The variables that have this name within their scopes."""
    return get_variables(scope, f"/{given_name}:|^{given_name}:")


@export("contrib.framework.get_unique_variable")
def get_unique_variable(var_op_name: str) -> Any:
    """The variable whose op has exactly this name."""
    for found in get_variables(re.escape(var_op_name) + ":"):
        return found
    raise ValueError(f"there is no variable named {var_op_name!r}")


@export("contrib.framework.filter_variables")
def filter_variables(
    var_list: Any, include_patterns: Any = None, exclude_patterns: Any = None, reg_search: bool = True
) -> list[Any]:
    """The variables whose names fit one of the first patterns, if there are any, and none of the second."""

    def fits(var: Variable, patterns: Any) -> bool:
        return any((re.search if reg_search else re.match)(pattern, var.name) for pattern in patterns)

    included = [var for var in var_list if include_patterns is None or fits(var, include_patterns)]
    return [var for var in included if not fits(var, exclude_patterns or ())]


@export("contrib.framework.assign_from_values")
def assign_from_values(var_names_to_values: Mapping[str, Any]) -> tuple[Any, dict[Any, Any]]:
    """An op that sets the variables of these names, and the feeds that it needs. Values are reshaped to fit."""
    assignments, feeds = [], {}
    for name, value in var_names_to_values.items():
        if not (found := get_variables(name)):
            raise ValueError(f"there is no variable named {name!r}")
        exact = [var for var in found if name in (var.name, var.op.name)]
        if len(found := exact or found) > 1:
            raise ValueError(f"{name!r} begins the names of several variables, and is the whole name of none")
        fed = constants.placeholder(found[0].dtype.base_dtype, found[0].shape, f"placeholder/{found[0].op.name}")
        assignments.append(found[0].assign(fed))
        feeds[fed] = np.reshape(value, found[0].shape.as_list())
    return framework.group(*assignments), feeds


@export("contrib.framework.assign_from_values_fn")
def assign_from_values_fn(var_names_to_values: Mapping[str, Any]) -> Callable[[Any], Any]:
    """A function that does `assign_from_values` in a session."""
    op, feeds = assign_from_values(var_names_to_values)
    return lambda session: session.run(op, feeds)
