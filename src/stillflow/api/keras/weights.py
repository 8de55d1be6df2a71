"""What a layer owns: weights, other layers, losses and updates."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any

from stillflow.api import nest
from stillflow.api.arguments import as_list, refuse
from stillflow.api.framework import init_scope
from stillflow.api.keras import backend, constraints, initializers, nodes, regularizers
from stillflow.api.keras.standalone_spellings import shape_may_come_first
from stillflow.api.module import Module
from stillflow.api.partitioned_variables import PartitionedVariable
from stillflow.api.trackable import Trackable
from stillflow.api.variables import Variable, VariableAggregation, VariableSynchronization, is_trainable
from stillflow.core import dims as dims_
from stillflow.core import dtypes, releases
from stillflow.core.apply import convert
from stillflow.core.graph import get_default_graph
from stillflow.core.operand import Symbolic
from stillflow.core.shapes import as_dims


class _Call(threading.local):
    """The call of a layer that this thread is in."""

    state: tuple[bool, Any] | None = None
    """Whether that layer or one around it is frozen, and the `training` that it hands down."""
    any_passing_losses = False
    is_connecting = False
    """It is a call on Keras tensors, which is recorded as a whole."""

    keeper: Callable[[Any, Callable[[], Variable]], Variable] | None = None
    """Inside a `Lambda`, what gives a weight for a description and a way to make it."""

    def handing_down(self, training: Any) -> contextlib.AbstractContextManager[None]:
        is_handed = training is None or (self.state is not None and self.state[1] is training)
        return contextlib.nullcontext() if is_handed else self._handing_down(training)

    @contextlib.contextmanager
    def _handing_down(self, training: Any) -> Iterator[None]:
        outer = self.state
        self.state = outer is not None and outer[0], training
        try:
            yield
        finally:
            self.state = outer


current = _Call()
_edit_numbers = itertools.count(1)

_LISTS = ["_trainable_weights", "_non_trainable_weights", "_losses", "_passing_losses", "_callable_losses", "_updates"]
_LISTS += ["_added_metrics", "_inbound_nodes", "_outbound_nodes"]
_NOT_CHECKPOINTED = {*_LISTS, "_holders", "_named_weights", "_states", "_made"}
CONTAINERS = list, tuple, dict


def items_of(container: Any) -> Any:
    return [container[key] for key in sorted(container, key=str)] if isinstance(container, dict) else container


def _leaves(value: Any) -> list[Any]:
    if not isinstance(value, CONTAINERS):
        return [value]
    found = []
    for item in items_of(value):
        found += _leaves(item) if isinstance(item, CONTAINERS) else [item]
    return found


def distinct(items: list[Any]) -> list[Any]:
    return list(dict(zip(map(id, items), items, strict=True)).values())


def is_conditional(loss: Any) -> bool:
    """Whether the loss counts only in a model from whose inputs it is computed."""
    return hasattr(loss, "_is_conditional")


class Owner(Module):
    """The part of `Layer` that keeps track. Variables and layers count as its own once they are attributes."""

    _dtype: str | None = None
    _trainable = True
    _last_edit = 0
    """Setting an attribute outdates the traces of its calls, which a shallow copy shares."""
    _shares_updates = True
    """Whether its updates count among those of whatever holds it."""
    _holders: dict[str, Any]
    """The attributes that are layers, or containers that could come to hold some."""
    _named_weights: dict[str, Variable]
    """What `add_weight` has made, by the names that it was given."""
    _trainable_weights: list[Variable]
    _non_trainable_weights: list[Variable]
    _losses: list[Any]
    _passing_losses: list[Any]
    """Those of an eager or traced call, which last until the next."""
    _callable_losses: list[Callable[[], Any]]
    _updates: list[Any]
    _added_metrics: list[tuple[str, Any]]
    built = False
    stateful = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # Subclasses often set attributes before they call the constructor.
        self = super().__new__(cls)
        vars(self).update({name: [] for name in _LISTS}, _holders={}, _named_weights={})
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        replaced = vars(self).get(name)
        vars(self)["_last_edit"] = next(_edit_numbers)
        super(Trackable, self).__setattr__(name, value)  # Watchers are told last, when all is in order.
        if name in ("_trainable_weights", "_non_trainable_weights") or name not in vars(self):
            return
        if isinstance(replaced, Variable) and not any(replaced is other for other in vars(self).values()):
            if self._named_weights.get(name) is replaced:
                del self._named_weights[name]
            for weights in self._trainable_weights, self._non_trainable_weights:
                weights[:] = [weight for weight in weights if weight is not replaced]
        leaves = _leaves(value)
        for leaf in leaves:
            if isinstance(leaf, Variable):
                self._adopt(leaf, leaf.trainable)
        if isinstance(value, list | dict) or any(isinstance(leaf, Owner) for leaf in leaves):
            self._holders[name] = value
        else:
            self._holders.pop(name, None)
        if self._watchers is not None:
            self._watchers.notify()

    def __delattr__(self, name: str) -> None:
        setattr(self, name, None)
        super().__delattr__(name)

    def _owns(self, variable: Variable) -> bool:
        return id(variable) in map(id, self._trainable_weights + self._non_trainable_weights)

    def _adopt(self, variable: Variable, trainable: bool) -> None:
        if not self._owns(variable):
            (self._trainable_weights if trainable else self._non_trainable_weights).append(variable)
            backend.track(variable)

    @property
    def _tracked_layers(self) -> list[Any]:
        if not self._holders:
            return []
        return distinct([leaf for leaf in _leaves(list(self._holders.values())) if isinstance(leaf, Owner)])

    def _walked_attributes(self) -> dict[str, Any]:
        return vars(self) | {"_holders": self._tracked_layers, "_named_weights": None}

    def _checkpointed(self) -> dict[str, Any]:
        """Whatever may belong in an object-based checkpoint. An attribute does not hide a weight of its name."""
        attributes = {
            name: value
            for name, value in vars(self).items()
            if name not in _NOT_CHECKPOINTED and (name in self._holders or not isinstance(value, Owner))
        }
        return self._named_weights | attributes | self._named_weights

    @property
    def trainable(self) -> bool:
        return self._trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self._trainable = trainable
        # The layers in a list or a dictionary keep their own flag, though their weights and updates follow this one.
        for layer in _leaves([held for held in self._holders.values() if not isinstance(held, list | dict)]):
            if isinstance(layer, Owner):
                layer.trainable = trainable

    @shape_may_come_first
    def add_weight(
        self,
        name: str | None = None,
        shape: Any = None,
        dtype: Any = None,
        initializer: Any = None,
        regularizer: Any = None,
        trainable: bool | None = None,
        constraint: Any = None,
        partitioner: Any = None,
        use_resource: bool | None = None,
        synchronization: Any = VariableSynchronization.AUTO,
        aggregation: Any = VariableAggregation.NONE,
        collections: Any = None,
        caching_device: Any = None,
    ) -> Any:
        """Makes a variable that belongs to the layer."""
        if not dims_.is_known(dims := as_dims(() if shape is None else shape)):
            raise ValueError(f"the weight {name} of {self.name} needs a known shape, not {dims_.show(dims)}")
        dtype = dtypes.base(dtype or self._dtype or backend.floatx())
        self._dtype = self._dtype or dtype.name
        trainable = is_trainable(trainable, synchronization)
        variable = self._make_weight(
            name,
            list(dims or ()),
            dtype,
            initializers.get(initializer),
            regularizers.get(regularizer),
            trainable=trainable,
            constraint=constraints.get(constraint),
            use_resource=use_resource,
            synchronization=synchronization,
            aggregation=aggregation,
            collections=collections,
            caching_device=caching_device,
            partitioner=partitioner,
        )
        if isinstance(variable, PartitionedVariable):
            for part in variable:
                self._adopt(part, trainable)
        elif isinstance(variable, Variable):  # A scope's custom getter may give a tensor.
            self._adopt(variable, trainable)
            self._named_weights[name or f"Variable_{len(self._named_weights)}"] = variable
        return variable

    def add_variable(self, *args: Any, **kwargs: Any) -> Any:
        """The older name of `add_weight`."""
        return self.add_weight(*args, **kwargs)

    def _make_weight(
        self, name: Any, shape: list[Any], dtype: Any, initializer: Any, regularizer: Any, **options: Any
    ) -> Any:
        refuse(partitioner=options.pop("partitioner"))
        initializer = initializer or initializers.default(dtype)
        initializer = initializer() if isinstance(initializer, type) else initializer
        initializer = initializers.seeded_by_numpy(initializer) if backend.is_standalone() else initializer
        if releases.FROZEN_LAYERS_MAKE_FROZEN_VARIABLES and not (self._trainable or backend.is_standalone()):
            options["trainable"] = False
        options["use_resource"] = options["use_resource"] is not False

        def make() -> Variable:
            with init_scope():
                return Variable(lambda: initializer(shape, dtype=dtype), name=name, dtype=dtype, **options)

        variable = current.keeper((name, dtype, *shape), make) if current.keeper else make()
        if regularizer is not None:
            self._callable_losses.append(functools.partial(penalty, regularizer, variable))
        return variable

    @property
    def trainable_weights(self) -> list[Variable]:
        if not self._trainable:
            return []
        nested = self._holders and self._of_tracked_layers("trainable_weights")
        return distinct(self._trainable_weights + nested) if nested else list(self._trainable_weights)

    @trainable_weights.setter
    def trainable_weights(self, weights: list[Variable]) -> None:
        self._trainable_weights = self._taken_over(weights)

    @property
    def non_trainable_weights(self) -> list[Variable]:
        if self._trainable:
            return distinct(self._non_trainable_weights + self._of_tracked_layers("non_trainable_weights"))
        return distinct(self._trainable_weights + self._non_trainable_weights + self._of_tracked_layers("weights"))

    @non_trainable_weights.setter
    def non_trainable_weights(self, weights: list[Variable]) -> None:
        self._non_trainable_weights = self._taken_over(weights)

    def _taken_over(self, weights: list[Variable]) -> list[Variable]:
        """Standalone Keras lets a layer list its weights itself. They may have been adopted as the other kind."""
        if not backend.is_standalone():
            raise AttributeError("the lists of weights cannot be assigned; use add_weight")
        for held in self._trainable_weights, self._non_trainable_weights:
            held[:] = [weight for weight in held if not any(weight is other for other in weights)]
        return distinct(list(weights))

    @property
    def weights(self) -> list[Variable]:
        return distinct(self.trainable_weights + self.non_trainable_weights)

    @property
    def variables(self) -> list[Variable]:
        return self.weights

    @property
    def trainable_variables(self) -> list[Variable]:
        return self.trainable_weights

    @property
    def non_trainable_variables(self) -> list[Variable]:
        return self.non_trainable_weights

    def _of_tracked_layers(self, attribute: str) -> list[Any]:
        return [item for layer in self._tracked_layers for item in getattr(layer, attribute)]

    def get_weights(self) -> list[Any]:
        """The values of the weights, as arrays."""
        return backend.batch_get_value(self.weights)

    def set_weights(self, weights: Any) -> None:
        """Sets the weights from arrays, in the order of `get_weights`."""
        backend.set_all(self.weights, weights, f"the weights of layer {self.name}")

    def count_params(self) -> int:
        """How many numbers the weights hold."""
        if not self.built:
            raise ValueError(f"layer {self.name} has no weights to count until it is called or built")
        return sum(weight.shape.num_elements() or 0 for weight in self.weights)

    def add_loss(self, losses: Any, inputs: Any = None) -> None:
        """Adds tensors to `losses`, or functions that give one whenever `losses` is read."""
        for loss in nest.flatten(losses):
            if callable(loss):
                self._callable_losses.append(loss)
            elif loss is not None:
                loss = loss if isinstance(loss, Symbolic) else convert(loss, backend.floatx())
                if inputs is not None and not backend.runs_at_once():
                    vars(loss)["_is_conditional"] = True
                self._add_loss(loss)

    def _add_loss(self, loss: Any) -> None:
        if not backend.runs_at_once():
            self._losses.append(loss)
        elif current.state is None:
            raise ValueError("outside a layer's call, add_loss needs a function that computes the loss")
        else:
            self._passing_losses.append(loss)
            _Call.any_passing_losses = True

    def _clear_losses(self) -> None:
        self._passing_losses.clear()
        if backend.runs_at_once():
            self._added_metrics.clear()
        for layer in self._tracked_layers:
            layer._clear_losses()

    @property
    def losses(self) -> list[Any]:
        computed = [loss for function in self._callable_losses if (loss := function()) is not None]
        return (self._passing_losses or self._losses) + computed + self._of_tracked_layers("losses")

    def get_losses_for(self, inputs: Any) -> list[Any]:
        """Of the losses that were added with `inputs`, those computed from these tensors. For None, all others."""
        losses = [loss for loss in self.losses if is_conditional(loss) == (inputs is not None)]
        return losses if inputs is None else nodes.depending_on(inputs, losses)

    def get_updates_for(self, inputs: Any) -> list[Any]:
        """The updates that are computed from these tensors. For None, those that need no input."""
        return nodes.depending_on(inputs, self.updates)

    def add_metric(self, value: Any, aggregation: str | None = None, name: str | None = None) -> None:
        """Has training and evaluation report the mean of a tensor, or else what a metric object has just given."""
        if aggregation not in (None, "mean"):
            raise ValueError(f"the aggregation of a metric must be 'mean', not {aggregation!r}")
        metric = getattr(value, "_metric_obj", None)
        if name is None and metric is None:
            raise ValueError("add_metric needs a name, as in add_metric(x, name='size', aggregation='mean')")
        self._added_metrics.append((name or metric.name, value))  # type: ignore[union-attr]
        _Call.any_passing_losses |= backend.runs_at_once()

    def _with_inner_layers(self) -> list[Any]:
        return distinct([self, *(inner for layer in self._tracked_layers for inner in layer._with_inner_layers())])

    def add_update(self, updates: Any, inputs: Any = None) -> None:
        """Adds ops to `updates`, or functions that make them. Eagerly and in `tf.function`, they just run."""
        at_once = backend.runs_at_once()
        if at_once and current.state is not None and current.state[0] and not self.stateful:
            return
        made = [update() if callable(update) else update for update in as_list(updates)]
        if not at_once:
            self._updates.extend(made)

    @property
    def updates(self) -> list[Any]:
        inner = [update for layer in self._tracked_layers if layer._shares_updates for update in layer.updates]
        return self._updates + inner if self._trainable or self.stateful else []


def penalty(regularizer: Callable[[Any], Any], variable: Any) -> Any:
    """A weight's loss, named after the weight."""
    with get_default_graph().name_scope(f"{variable.name.partition(':')[0]}/Regularizer"):
        loss = regularizer(variable)
        return None if loss is None else convert(loss)
