"""The base class of `tf.layers` and of the recurrent cells of `tf.nn`."""

import copy
import functools
from typing import Any

from stillflow.api.framework import GraphKeys
from stillflow.api.keras import backend, layer
from stillflow.api.keras.variants import takes
from stillflow.api.keras.weights import penalty
from stillflow.api.namespace import export
from stillflow.api.variable_scope import VariableScope, get_variable, variable_scope
from stillflow.api.variables import VariableSynchronization
from stillflow.core import dtypes, releases
from stillflow.core.graph import Graph, get_default_graph


@export("layers.Layer")
class Layer(layer.Layer):
    """A layer whose weights come from `get_variable`, in a variable scope that it takes when it is first used.

    Its losses and updates go to the graph's collections too.
    """

    _scope: VariableScope | None = None
    _reuse: Any = None

    def __init__(self, trainable: bool = True, name: Any = None, dtype: Any = None, **kwargs: Any) -> None:
        scope, self._reuse = kwargs.pop("_scope", None), kwargs.pop("_reuse", None)
        if isinstance(name, VariableScope):
            name = name.name
        self._base_name = name or self._default_name()
        super().__init__(trainable, name, dtype, **{"autocast": False, **kwargs})
        self._dtype = dtype and dtypes.base(dtype).name
        if scope:
            with variable_scope(scope) as self._scope:
                pass

    def _automatic_name(self) -> str:
        return f"{self._base_name}_{backend.get_uid(self._base_name)}"

    @property
    def scope_name(self) -> str:
        if self._scope is None:
            raise ValueError(f"layer {self.name} has no scope until it is called or built")
        return self._scope.name

    def _set_scope(self, scope: Any = None) -> VariableScope:
        if self._scope is None:
            # Under reuse, a numbered default name would miss the variables that are meant.
            scope = self._base_name if scope is None and self._reuse else scope
            with variable_scope(scope, self._base_name) as self._scope:
                pass
        return self._scope

    def _in_scope(self, scope: Any = None) -> variable_scope:
        return variable_scope(self._set_scope(scope), reuse=self.built or self._reuse, auxiliary_name_scope=False)

    def _claim_scope(self, graph: Graph, outer: str) -> str:
        return self._set_scope().original_name_scope[:-1]

    def __call__(self, inputs: Any, *args: Any, scope: Any = None, **kwargs: Any) -> Any:
        if self.built and get_default_graph().is_eager and layer.is_built_in(type(self)):
            return super().__call__(inputs, *args, **kwargs)
        with self._in_scope(scope) as entered:
            if takes(type(self).call, "scope"):
                kwargs["scope"] = entered
            outputs = super().__call__(inputs, *args, **kwargs)
        if updates := (self._updates if releases.FROZEN_LAYERS_UPDATE else self.updates):
            collected = get_default_graph().get_collection_ref(GraphKeys.UPDATE_OPS)
            known = set(map(id, collected))
            collected.extend(update for update in updates if id(update) not in known)
        return outputs

    def _make_weight(
        self, name: Any, shape: list[Any], dtype: Any, initializer: Any, regularizer: Any, **options: Any
    ) -> Any:
        graph = get_default_graph()
        existing = graph.get_collection_ref(GraphKeys.GLOBAL_VARIABLES)
        count = len(existing)
        options["trainable"] = bool(options["trainable"] and self.trainable)
        with self._in_scope() as scope:
            if options["synchronization"] is VariableSynchronization.ON_READ:  # Moving statistics stay whole.
                scope.set_partitioner(None)
            variable = get_variable(name, shape, dtype, initializer, **options)
        if regularizer is not None and (backend.runs_at_once() or len(existing) > count):
            self._callable_losses.append(functools.partial(penalty, regularizer, variable))
            if not backend.runs_at_once():
                with graph.name_scope(None), graph.control_dependencies(None):
                    self._collect_loss(penalty(regularizer, variable))
        return variable

    def _add_loss(self, loss: Any) -> None:
        super()._add_loss(loss)
        if not backend.runs_at_once():
            self._collect_loss(loss)

    @staticmethod
    def _collect_loss(loss: Any) -> None:
        if loss is not None:
            get_default_graph().add_to_collection(GraphKeys.REGULARIZATION_LOSSES, loss)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Layer":
        """A copy shares the scope, and whatever has been built in it."""
        memo.update({id(item): item for item in (self._scope, *self.weights, *self._losses, *self._updates)})
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin
