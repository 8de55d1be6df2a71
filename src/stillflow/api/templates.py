"""Functions that make their variables once and share them between calls."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from stillflow.api.framework import GraphKeys, get_collection_ref
from stillflow.api.namespace import export
from stillflow.api.variable_scope import VariableScope, variable_scope
from stillflow.api.variable_store import EagerVariableStore
from stillflow.api.variables import Variable
from stillflow.core.graph import get_default_graph


class Template:
    """What `make_template` returns."""

    def __init__(self, name: str, func: Callable[..., Any], unique_name: str | None, custom_getter: Any) -> None:
        self.name, self.func = name, func
        self.variable_scope: VariableScope | None = None
        self._new_scope = functools.partial(variable_scope, unique_name, name, custom_getter=custom_getter)
        self._called = False
        self._store = EagerVariableStore() if get_default_graph().is_eager or get_default_graph().is_function else None

    def reserve_scope(self) -> None:
        with self._new_scope(auxiliary_name_scope=False) as self.variable_scope:
            pass

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        trainable = get_collection_ref(GraphKeys.TRAINABLE_VARIABLES)
        before = len(trainable)
        known = self.variable_scope
        with (
            self._store.as_default() if self._store else contextlib.nullcontext(),
            variable_scope(known, reuse=self._called) if known else self._new_scope() as scope,
        ):
            self.variable_scope = known or scope
            result = self.func(*args, **kwargs)
        if self._called and (new := trainable[before:]):
            raise ValueError(f"template {self.name!r} made {new} after its first call; use tf.get_variable")
        self._called = True
        return result

    @property
    def var_scope(self) -> VariableScope | None:
        return self.variable_scope

    @property
    def variable_scope_name(self) -> str | None:
        return None if self.variable_scope is None else self.variable_scope.qualify("")

    @property
    def trainable_variables(self) -> list[Variable]:
        if self._store:
            return self._store.trainable_variables()
        return self.variable_scope.trainable_variables() if self.variable_scope else []

    @property
    def global_variables(self) -> list[Variable]:
        if self._store:
            return self._store.variables()
        return self.variable_scope.global_variables() if self.variable_scope else []

    @property
    def local_variables(self) -> list[Variable]:
        return self.variable_scope.local_variables() if self.variable_scope else []

    @property
    def variables(self) -> list[Variable]:
        return self.global_variables + self.local_variables

    @property
    def non_trainable_variables(self) -> list[Variable]:
        return [variable for variable in self.global_variables if not variable.trainable]

    weights, trainable_weights, non_trainable_weights = variables, trainable_variables, non_trainable_variables


@export("make_template")
def make_template(
    name_: str,
    func_: Callable[..., Any],
    create_scope_now_: bool = False,
    unique_name_: str | None = None,
    custom_getter_: Any = None,
    **kwargs: Any,
) -> Template:
    """Wraps a function so that its first call makes the variables of `get_variable`, and later calls reuse them."""
    if name_ is None:
        raise ValueError("a template needs a name")
    template = Template(name_, functools.partial(func_, **kwargs) if kwargs else func_, unique_name_, custom_getter_)
    if create_scope_now_:
        template.reserve_scope()
    return template
