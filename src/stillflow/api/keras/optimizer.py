"""The base class of Keras's optimizers, with the hooks that programs' own subclasses override."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, Self

from stillflow.api import clipping, framework, math, nest
from stillflow.api.arguments import TensorLike, refuse
from stillflow.api.distribute.context import once_for_all_replicas
from stillflow.api.gradients import gradients
from stillflow.api.initializers import Constant
from stillflow.api.keras import backend, initializers, schedules
from stillflow.api.keras.schedules import LearningRateSchedule
from stillflow.api.keras.variants import takes
from stillflow.api.namespace import export
from stillflow.api.replay import Replay
from stillflow.api.train.steps import (
    constrained,
    label,
    present_gradients,
    replay_step,
    step_replay,
    summed_rows,
    taped_gradients,
    update_scope,
)
from stillflow.api.variables import Variable, VariableAggregation, VariableSynchronization
from stillflow.core import dtypes
from stillflow.core.apply import convert
from stillflow.core.dtypes import DType
from stillflow.core.graph import get_default_graph, graph_of, op_scope
from stillflow.core.indexed_slices import IndexedSlices
from stillflow.core.operand import Symbolic
from stillflow.core.tensor import Tensor

ApplyState = dict[tuple[str, DType], dict[str, Any]]
"""The scalars of one step, by the device and dtype of the variables that they serve."""


@export("keras.optimizers.Optimizer")
class Optimizer:
    """Turns gradients into updates of variables. Hyperparameters such as `lr` can be read and assigned."""

    _replay: Replay | None = None
    """Only where all the hooks are ours is a trace known to do what they would."""

    def __init__(self, name: str | None = None, **kwargs: Any) -> None:
        for key, value in kwargs.items():
            if key not in ("clipnorm", "clipvalue", "lr", "decay"):
                raise TypeError(f"{type(self).__name__} has no argument {key!r}")
            if isinstance(value, int | float) and value < 0:
                raise ValueError(f"{key} cannot be negative, but is {value}")
        self._hyper: dict[str, Any] = {}
        self._name = name or type(self).__name__
        self._use_locking = True
        self._slots: dict[tuple[Variable, str], Variable] = {}
        self._weights: list[Variable] = []
        self._iterations: Variable | None = None
        self._hypers_created = False
        self._initial_decay = kwargs.get("decay", 0.0)
        vars(self).update({key: kwargs[key] for key in ("clipnorm", "clipvalue") if key in kwargs})

    # Steps

    def minimize(self, loss: Any, var_list: Any, grad_loss: TensorLike = None, name: str | None = None) -> Any:
        """Takes one step down the gradient of `loss()`. `var_list` may be a function too."""
        return self.apply_gradients(self._compute_gradients(loss, var_list, grad_loss), name=name)

    def _compute_gradients(self, loss: Any, var_list: Any, grad_loss: TensorLike = None) -> list[tuple[Any, Variable]]:
        if not callable(loss):
            raise TypeError(f"the loss must be a function without arguments, not {loss!r}; see also get_updates")
        grads, variables = taped_gradients(loss, var_list, grad_loss)
        return list(zip(self._clipped(grads), variables, strict=True))

    def get_gradients(self, loss: TensorLike, params: Any) -> list[Any]:
        """In a graph, the clipped gradients of a loss tensor."""
        params = nest.flatten(params)
        grads = gradients(loss, params, name=f"{self._name}/gradients")
        if missing := [param for grad, param in zip(grads, params, strict=True) if grad is None]:
            raise ValueError(f"{missing[0]!r} has no gradient: no differentiable path leads from it to the loss")
        return self._clipped(grads)

    def get_updates(self, loss: TensorLike, params: Any, *older: Any) -> list[Any]:
        """In a graph, a list of the one op that takes a step down the gradient of a loss tensor.

        Keras 1's arguments were the weights, their constraints, which are now the weights' own, and the loss.
        """
        if older:
            refuse(constraints=params or None)
            params, (loss,) = loss, older
        return [self.apply_gradients(zip(self.get_gradients(loss, params), nest.flatten(params), strict=True))]

    def _clipped(self, grads: list[Any]) -> list[Any]:
        if (norm := vars(self).get("clipnorm")) and backend.is_standalone():  # It clips all gradients as one.
            grads = clipping.clip_by_global_norm(grads, norm)[0]
        elif norm is not None and not backend.is_standalone():
            grads = [None if grad is None else clipping.clip_by_norm(grad, norm) for grad in grads]
        if (limit := vars(self).get("clipvalue")) is not None:
            grads = [None if grad is None else clipping.clip_by_value(grad, -limit, limit) for grad in grads]
        return grads

    @once_for_all_replicas
    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Variable]], name: str | None = None) -> Any:
        """Applies the gradients as they are, unclipped, and adds 1 to `iterations`."""
        grads, variables = present_gradients(grads_and_vars)
        graph = graph_of(variables)
        if graph.is_eager and self._replay is not None:
            if not self._hypers_created or self._iterations is None:
                with framework.name_scope(self._name):
                    self._create_weights(variables)
            changing = [self._now(key, variables[0].dtype) for key in self._changing()]
            replay_step(self._replay, self._replayed, variables, grads, changing)
            return self._iterations
        with graph.as_default(), framework.name_scope(self._name):
            self._create_weights(variables)
            return self._step(variables, grads, name)

    def _create_weights(self, variables: Sequence[Variable]) -> None:
        with framework.init_scope():
            _ = self.iterations
            self._create_hypers()
            self._create_slots(list(variables))

    def _changing(self) -> list[str]:
        """The hyperparameters that a trace cannot read for itself."""
        return [key for key, value in self._hyper.items() if not isinstance(value, Variable)]

    def _replayed(self, variables: Sequence[Variable], grads: Sequence[Any], changing: Sequence[Tensor]) -> None:
        with framework.name_scope(self._name):
            self._create_weights(variables)
        hyper = self._hyper
        vars(self)["_hyper"] = hyper | dict(zip(self._changing(), changing, strict=True))
        try:
            self._step(variables, grads, None)
        finally:
            vars(self)["_hyper"] = hyper

    def _step(self, variables: Sequence[Variable], grads: Sequence[Any], name: str | None) -> Any:
        state = self._prepare(list(variables))
        with op_scope(name, self._name):
            updates = [self._update(grad, variable, state) for grad, variable in zip(grads, variables, strict=True)]
            with framework.control_dependencies([update for update in updates if update is not None]):
                done = self.iterations.assign_add(1, read_value=False)
        return self.iterations if get_default_graph().is_eager else done

    def _update(self, grad: Any, variable: Variable, state: ApplyState) -> Any:
        sparse = isinstance(grad, IndexedSlices)
        hook = type(self)._resource_apply_sparse if sparse else type(self)._resource_apply_dense
        options = {"apply_state": state} if takes(hook, "apply_state") else {}
        with update_scope(variable):
            if sparse:
                return self._resource_apply_sparse_duplicate_indices(grad.values, variable, grad.indices, **options)
            return constrained(variable, self._resource_apply_dense(grad, variable, **options))

    # Hooks

    def _create_slots(self, var_list: list[Variable]) -> None:
        """Makes the optimizer's state for these variables."""

    def _prepare(self, var_list: list[Variable]) -> ApplyState:
        state: ApplyState = {(variable.device, variable.dtype.base_dtype): {} for variable in var_list}
        for device, dtype in state:
            self._prepare_local(device, dtype, state)
        return state

    def _prepare_local(self, var_device: str, var_dtype: DType, apply_state: ApplyState) -> None:
        if "learning_rate" in self._hyper:
            apply_state[var_device, var_dtype]["lr_t"] = self._decayed_lr(var_dtype)

    def _fallback_apply_state(self, var_device: str, var_dtype: DType) -> dict[str, Any]:
        state: ApplyState = {(var_device, var_dtype): {}}
        self._prepare_local(var_device, var_dtype, state)
        return state[var_device, var_dtype]

    def _resource_apply_dense(self, grad: Tensor, handle: Variable, apply_state: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define _resource_apply_dense")

    def _resource_apply_sparse(self, grad: Tensor, handle: Variable, indices: Tensor, apply_state: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define _resource_apply_sparse")

    def _resource_apply_sparse_duplicate_indices(
        self, grad: Tensor, handle: Variable, indices: Tensor, **kwargs: Any
    ) -> Any:
        summed = summed_rows(IndexedSlices(grad, indices))
        return self._resource_apply_sparse(summed.values, handle, summed.indices, **kwargs)

    def _resource_scatter_add(self, x: Variable, i: Tensor, v: Tensor) -> Any:
        return x.update("ScatterAdd", i, v)

    def _resource_scatter_update(self, x: Variable, i: Tensor, v: Tensor) -> Any:
        return x.update("ScatterUpdate", i, v)

    @staticmethod
    def _call_if_callable(param: Any) -> Any:
        return param() if callable(param) else param

    # Hyperparameters

    def __getattr__(self, name: str) -> Any:
        if (key := "learning_rate" if name == "lr" else name) in vars(self).get("_hyper", ()):
            return self._get_hyper(key)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if (key := "learning_rate" if name == "lr" else name) in vars(self).get("_hyper", ()):
            self._set_hyper(key, value)
        else:
            super().__setattr__(name, value)
            self._forget_traces()

    def _forget_traces(self) -> None:
        if self._replay is not None:
            vars(self)["_replay"] = step_replay()

    def _set_hyper(self, name: str, value: Any) -> None:
        held = self._hyper.get(name)
        if isinstance(held, Variable) and not callable(value):
            if get_default_graph().is_function and isinstance(value, Symbolic):
                held.assign(value)
            else:
                backend.set_value(held, value)
            return
        if name not in self._hyper or isinstance(held, Variable) or isinstance(value, Variable):
            self._forget_traces()
        self._hyper[name] = value

    def _get_hyper(self, name: str, dtype: Any = None) -> Any:
        self._create_hypers()
        if isinstance(value := self._hyper[name], LearningRateSchedule):
            return value
        value = self._call_if_callable(value)
        return math.cast(value, dtype) if dtype else value

    def _now(self, name: str, dtype: DType) -> Tensor:
        """The hyperparameter's value at this step."""
        value = self._get_hyper(name, dtype)
        if isinstance(value, LearningRateSchedule):
            value = math.cast(value(math.cast(self.iterations, dtype)), dtype)
        return convert(value)

    def _decayed_lr(self, var_dtype: DType) -> Tensor:
        rate = self._now("learning_rate", var_dtype)
        if self._initial_decay > 0:
            rate = rate / (1 + self._now("decay", var_dtype) * math.cast(self.iterations, var_dtype))
        return rate

    def _create_hypers(self) -> None:
        if not self._hypers_created:
            for name, value in sorted(self._hyper.items()):
                if not (isinstance(value, Symbolic) or callable(value)):
                    self._hyper[name] = self.add_weight(name, [], None, Constant(value), False)
            self._hypers_created = True

    def _serialize_hyperparameter(self, hyperparameter_name: str) -> Any:
        value = self._hyper[hyperparameter_name]
        if isinstance(value, LearningRateSchedule):
            return schedules.serialize(value)
        return backend.get_value(self._call_if_callable(value))

    def get_config(self) -> dict[str, Any]:
        """The arguments that would make an optimizer like this one."""
        return {"name": self._name} | {key: vars(self)[key] for key in ("clipnorm", "clipvalue") if key in vars(self)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        """Undoes `get_config`."""
        config = {"learning_rate" if key == "lr" else key: value for key, value in config.items()}
        if isinstance(config.get("learning_rate"), dict):
            config["learning_rate"] = schedules.deserialize(config["learning_rate"], custom_objects)
        return cls(**config)

    # State

    def add_weight(
        self,
        name: str,
        shape: Any,
        dtype: Any = None,
        initializer: Any = "zeros",
        trainable: bool | None = None,
        synchronization: Any = VariableSynchronization.AUTO,
        aggregation: Any = VariableAggregation.NONE,
    ) -> Variable:
        """Makes a variable for the optimizer's own use."""
        dtype = dtypes.base(dtype or dtypes.float32)
        if isinstance(initializer, str) or callable(initializer):
            initializer = functools.partial(initializers.get(initializer), shape, dtype=dtype)
        options = {"synchronization": synchronization, "aggregation": aggregation}
        with framework.init_scope():
            variable = Variable(initializer, trainable, name=name, dtype=dtype, use_resource=True, **options)
        backend.track(variable)
        return variable

    @property
    def iterations(self) -> Variable:
        """The variable that counts the steps."""
        if self._iterations is None:
            self.iterations = self.add_weight("iter", [], dtypes.int64, trainable=False)
        assert self._iterations is not None
        return self._iterations

    @iterations.setter
    def iterations(self, variable: Variable) -> None:
        if self._iterations is not None:
            raise RuntimeError("the optimizer has its `iterations` variable already; assign to that one")
        self._iterations = variable
        self._weights.append(variable)

    def add_slot(self, var: Variable, slot_name: str, initializer: Any = "zeros") -> Variable:
        """The optimizer's state of this name for a variable, made if need be."""
        if (var, slot_name) not in self._slots:
            slot = self.add_weight(f"{label(var)}/{slot_name}", var.shape, var.dtype, initializer, False)
            self._slots[var, slot_name] = slot
            self._weights.append(slot)
        return self._slots[var, slot_name]

    def get_slot(self, var: Variable, slot_name: str) -> Variable:
        """The optimizer's state of this name for a variable, or else KeyError."""
        return self._slots[var, slot_name]

    def get_slot_names(self) -> list[str]:
        return list(dict.fromkeys(name for _, name in self._slots))

    @property
    def weights(self) -> list[Variable]:
        """`iterations` and the slots, in the order of their creation."""
        return self._weights

    @weights.setter
    def weights(self, weights: list[Variable]) -> None:
        self._weights = weights

    def variables(self) -> list[Variable]:
        return self._weights

    def get_weights(self) -> list[Any]:
        """The values of the weights, as arrays."""
        return backend.batch_get_value(self._weights)

    def set_weights(self, weights: Any) -> None:
        """Sets the weights from arrays, in the order of `get_weights`."""
        backend.set_all(self._weights, weights, f"the weights of optimizer {self._name}")
