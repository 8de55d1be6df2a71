"""The optimizers of `tf.keras`. Their arithmetic is in `stillflow.ops.optimizers`."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from stillflow.api import framework, math
from stillflow.api.arguments import TensorLike
from stillflow.api.initializers import Constant
from stillflow.api.keras import backend, serialization
from stillflow.api.keras.optimizer import ApplyState, Optimizer
from stillflow.api.keras.schedules import LearningRateSchedule
from stillflow.api.namespace import export, publish
from stillflow.api.train import optimizer as train
from stillflow.api.train.optimizers import check_ftrl
from stillflow.api.train.steps import apply_rule, step_replay
from stillflow.api.variables import Variable
from stillflow.core import releases
from stillflow.core.apply import convert
from stillflow.core.dtypes import DType
from stillflow.core.indexed_slices import IndexedSlices
from stillflow.core.tensor import Tensor

_CLASSES: dict[str, type] = {}
_INPUTS = {
    "beta_1": "beta1",
    "beta_2": "beta2",
    "learning_rate_power": "lr_power",
    **{f"{kind}_regularization_strength": kind for kind in ("l1", "l2")},
}
"""The ops' names for hyperparameters, where those differ."""

_FIRST_FORMS: dict[str, tuple[str, dict[str, float]]] = {
    "SGD": ("lr momentum decay nesterov", {}),
    "RMSprop": ("lr rho epsilon decay", {}),
    "Adagrad": ("lr epsilon decay", {"lr": 0.01, "initial_accumulator_value": 0.0}),
    "Adadelta": ("lr rho epsilon decay", {"lr": 1.0}),
    "Adam": ("lr beta_1 beta_2 epsilon decay amsgrad", {}),
    "Adamax": ("lr beta_1 beta_2 epsilon decay", {"lr": 0.002}),
    "Nadam": ("lr beta_1 beta_2 epsilon schedule_decay", {"lr": 0.002}),
}
"""The order of the arguments in early releases, and the defaults that have changed since."""


def _with_first_form(init: Any, order: str, defaults: dict[str, float]) -> Any:
    @functools.wraps(init)
    def either_form(self: Any, *args: Any, **kwargs: Any) -> None:
        if is_first := releases.KERAS_OPTIMIZERS_HAVE_THEIR_FIRST_FORM or backend.is_standalone():
            args, kwargs = (), defaults | dict(zip(order.split()[: len(args)], args, strict=True)) | kwargs
            if "learning_rate" in kwargs:
                kwargs["lr"] = kwargs.pop("learning_rate")
        init(self, *args, **kwargs)
        if is_first:  # They made every gradient dense, which changes nothing where no state decays.
            self._moves_every_row = self._rule()[0] not in ("GradientDescent", "AdagradV2")

    return either_form


class _Fused(Optimizer):
    """An optimizer whose update is one op, which takes the variable, its slots, and inputs found by name."""

    _settings: ClassVar[tuple[str, ...]] = ("epsilon",)
    """The attributes that are arguments but not hyperparameters."""
    _moves_every_row = False
    """A sparse gradient acts as the dense one would."""

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            _CLASSES[cls.__name__.lower()] = publish(cls, f"keras.optimizers.{cls.__name__}")
            if cls.__name__ in _FIRST_FORMS:
                cls.__init__ = _with_first_form(cls.__init__, *_FIRST_FORMS[cls.__name__])  # type: ignore[method-assign]
                publish(cls, f"python.keras.optimizers.{cls.__name__.lower()}")

    def __init__(self, name: str, options: dict[str, Any], learning_rate: Any, **arguments: Any) -> None:
        super().__init__(name, **options)
        if "epsilon" in arguments:
            arguments["epsilon"] = arguments["epsilon"] or backend.epsilon()
        vars(self).update({key: arguments.pop(key) for key in self._settings if key in arguments})
        self._hyper |= {"learning_rate": options.get("lr", learning_rate), "decay": self._initial_decay, **arguments}
        if type(self).__module__ == __name__:
            self._replay = step_replay()

    def _rule(self) -> tuple[str, Sequence[str], dict[str, Any]]:
        """The op's name, the slots in the order of its inputs, and its attributes."""
        raise NotImplementedError

    def _add_slots(self, var_list: list[Variable], *names: str) -> None:
        for name in names:
            for variable in var_list:
                self.add_slot(variable, name)

    def _create_slots(self, var_list: list[Variable]) -> None:
        self._add_slots(var_list, *self._rule()[1])

    def _prepare_local(self, var_device: str, var_dtype: DType, apply_state: ApplyState) -> None:
        super()._prepare_local(var_device, var_dtype, apply_state)
        scalars = apply_state[var_device, var_dtype]
        scalars["lr"] = scalars["lr_t"]
        for name in self._hyper:
            if name not in ("learning_rate", "decay"):
                scalars[_INPUTS.get(name, name)] = self._now(name, var_dtype)
        if "epsilon" in self._settings:
            scalars["epsilon"] = convert(self.epsilon, var_dtype)
        if "beta1" in scalars:
            scalars["step"] = math.cast(self.iterations + 1, var_dtype)
            scalars |= {f"{beta}_power": scalars[beta] ** scalars["step"] for beta in ("beta1", "beta2")}

    def _scalars(self, var: Variable, apply_state: ApplyState | None) -> dict[str, Any]:
        key = var.device, var.dtype.base_dtype
        return (apply_state or {}).get(key) or self._fallback_apply_state(*key)

    def _apply(self, grad: Any, var: Variable, apply_state: ApplyState | None, **more: Any) -> Any:
        rule, names, attrs = self._rule()
        slots = [self.get_slot(var, name) for name in names]
        return apply_rule(rule, var, slots, grad, self._scalars(var, apply_state).__getitem__, **attrs, **more)

    def _resource_apply_dense(self, grad: Tensor, var: Variable, apply_state: Any = None) -> Any:
        return self._apply(grad, var, apply_state)

    def _resource_apply_sparse(self, grad: Tensor, var: Variable, indices: Tensor, apply_state: Any = None) -> Any:
        rows = IndexedSlices(grad, indices, convert(var.shape) if self._moves_every_row else None)
        return self._apply(convert(rows) if self._moves_every_row else rows, var, apply_state)

    def _resource_apply_sparse_duplicate_indices(
        self, grad: Tensor, handle: Variable, indices: Tensor, **kwargs: Any
    ) -> Any:
        if type(self)._resource_apply_sparse.__module__ != __name__:
            return super()._resource_apply_sparse_duplicate_indices(grad, handle, indices, **kwargs)
        # Our sparse ops sum repeated rows themselves, at a fixed size that XLA can compile.
        return self._resource_apply_sparse(grad, handle, indices, **kwargs)

    def get_config(self) -> dict[str, Any]:
        hyper = {name: self._serialize_hyperparameter(name) for name in self._hyper}
        return super().get_config() | hyper | {name: getattr(self, name) for name in self._settings}


def _has_momentum(momentum: Any) -> bool:
    if not isinstance(momentum, int | float):
        return True
    if not 0 <= momentum <= 1:
        raise ValueError(f"momentum must lie between 0 and 1, but is {momentum}")
    return momentum > 0


class SGD(_Fused):
    """Gradient descent. With momentum it steps along a decaying sum of steps, so the rate is inside the sum."""

    _settings = ("nesterov",)

    def __init__(
        self,
        learning_rate: TensorLike = 0.01,
        momentum: TensorLike = 0.0,
        nesterov: bool = False,
        name: str = "SGD",
        **kwargs: Any,
    ) -> None:
        super().__init__(name, kwargs, learning_rate, momentum=momentum, nesterov=nesterov)
        self._momentum = _has_momentum(momentum)

    def _rule(self) -> tuple[str, Sequence[str], dict[str, Any]]:
        if self._momentum:
            return "KerasMomentum", ["momentum"], {"use_nesterov": bool(self.nesterov)}
        return "GradientDescent", [], {}


class RMSprop(_Fused):
    """Divides by the root of a running mean square, which starts at 0. With momentum, epsilon is under the root."""

    _settings = ("epsilon", "centered")

    def __init__(
        self,
        learning_rate: TensorLike = 0.001,
        rho: TensorLike = 0.9,
        momentum: TensorLike = 0.0,
        epsilon: float | None = 1e-7,
        centered: bool = False,
        name: str = "RMSprop",
        **kwargs: Any,
    ) -> None:
        super().__init__(name, kwargs, learning_rate, rho=rho, momentum=momentum, epsilon=epsilon, centered=centered)
        self._momentum = _has_momentum(momentum)
        self._moves_every_row = not self._momentum

    def _create_slots(self, var_list: list[Variable]) -> None:
        self._add_slots(var_list, "rms", *["momentum"] * self._momentum, *["mg"] * bool(self.centered))

    def _rule(self) -> tuple[str, Sequence[str], dict[str, Any]]:
        rule, slots = ("CenteredRMSProp", ["mg", "rms"]) if self.centered else ("RMSProp", ["rms"])
        return (rule, [*slots, "momentum"], {}) if self._momentum else (f"Keras{rule}", slots, {})


class Adagrad(_Fused):
    """Divides by the root of the sum of all squared gradients so far (Duchi et al., 2011)."""

    def __init__(
        self,
        learning_rate: TensorLike = 0.001,
        initial_accumulator_value: float = 0.1,
        epsilon: float | None = 1e-7,
        name: str = "Adagrad",
        **kwargs: Any,
    ) -> None:
        if initial_accumulator_value < 0:
            raise ValueError(f"initial_accumulator_value cannot be negative, but is {initial_accumulator_value}")
        super().__init__(name, kwargs, learning_rate, epsilon=epsilon)
        self._initial_accumulator_value = initial_accumulator_value

    def _create_slots(self, var_list: list[Variable]) -> None:
        for variable in var_list:
            self.add_slot(variable, "accumulator", Constant(self._initial_accumulator_value))

    def _rule(self) -> tuple[str, Sequence[str], dict[str, Any]]:
        return "AdagradV2", ["accumulator"], {}

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"initial_accumulator_value": self._initial_accumulator_value}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        """The sum starts at 0 unless the configuration says otherwise, and so also for the name "adagrad"."""
        return super().from_config({"initial_accumulator_value": 0.0} | config, custom_objects)


class Adadelta(_Fused):
    """Scales by the ratio of running mean squares of steps and of gradients (Zeiler, 2012)."""

    def __init__(
        self,
        learning_rate: TensorLike = 0.001,
        rho: TensorLike = 0.95,
        epsilon: float | None = 1e-7,
        name: str = "Adadelta",
        **kwargs: Any,
    ) -> None:
        super().__init__(name, kwargs, learning_rate, rho=rho, epsilon=epsilon)

    def _rule(self) -> tuple[str, Sequence[str], dict[str, Any]]:
        return "Adadelta", ["accum_grad", "accum_var"], {"_by_new_mean": False}


class Adam(_Fused):
    """Adam (Kingma and Ba, 2015). `amsgrad` divides by the largest second moment so far (Reddi et al., 2018)."""

    _settings = ("epsilon", "amsgrad")
    _moves_every_row = True

    def __init__(
        self,
        learning_rate: TensorLike = 0.001,
        beta_1: TensorLike = 0.9,
        beta_2: TensorLike = 0.999,
        epsilon: float | None = 1e-7,
        amsgrad: bool = False,
        name: str = "Adam",
        **kwargs: Any,
    ) -> None:
        super().__init__(name, kwargs, learning_rate, beta_1=beta_1, beta_2=beta_2, epsilon=epsilon, amsgrad=amsgrad)

    def _rule(self) -> tuple[str, Sequence[str], dict[str, Any]]:
        return ("AdamWithAmsgrad", ["m", "v", "vhat"], {}) if self.amsgrad else ("Adam", ["m", "v"], {})


class Adamax(_Fused):
    """Adam, with a decaying maximum in place of the second moment."""

    def __init__(
        self,
        learning_rate: TensorLike = 0.001,
        beta_1: TensorLike = 0.9,
        beta_2: TensorLike = 0.999,
        epsilon: float | None = 1e-7,
        name: str = "Adamax",
        **kwargs: Any,
    ) -> None:
        super().__init__(name, kwargs, learning_rate, beta_1=beta_1, beta_2=beta_2, epsilon=epsilon)

    def _rule(self) -> tuple[str, Sequence[str], dict[str, Any]]:
        return "AdaMax", ["m", "v"], {}


class Nadam(_Fused):
    """Adam with Nesterov momentum (Dozat, 2016). Its decay, given as `schedule_decay`, warms the momentum up."""

    _m_cache: Variable | None = None
    """The product of the momenta of all steps so far."""

    def __init__(
        self,
        learning_rate: TensorLike = 0.001,
        beta_1: TensorLike = 0.9,
        beta_2: TensorLike = 0.999,
        epsilon: float | None = 1e-7,
        name: str = "Nadam",
        **kwargs: Any,
    ) -> None:
        if isinstance(kwargs.get("lr", learning_rate), LearningRateSchedule):
            raise ValueError("Nadam does not take a schedule as its learning rate")
        kwargs["decay"] = kwargs.pop("schedule_decay", 0.004)
        super().__init__(name, kwargs, learning_rate, beta_1=beta_1, beta_2=beta_2, epsilon=epsilon)

    def _rule(self) -> tuple[str, Sequence[str], dict[str, Any]]:
        return "Nadam", ["m", "v"], {}

    def _create_slots(self, var_list: list[Variable]) -> None:
        if self._m_cache is None:
            self._m_cache = self.add_weight("momentum_cache", [], var_list[0].dtype, "ones", False)
            self._weights.append(self._m_cache)
        super()._create_slots(var_list)

    def _decayed_lr(self, var_dtype: DType) -> Tensor:
        return self._now("learning_rate", var_dtype)

    def _step(self, variables: Sequence[Variable], grads: Sequence[Any], name: str | None) -> Any:
        assert self._m_cache is not None
        vars(self)["_product"] = self._m_cache.read_value()
        try:
            return super()._step(variables, grads, name)
        finally:
            del self._product

    def _prepare_local(self, var_device: str, var_dtype: DType, apply_state: ApplyState) -> None:
        assert self._m_cache is not None
        super()._prepare_local(var_device, var_dtype, apply_state)
        scalars, decay = apply_state[var_device, var_dtype], self._now("decay", var_dtype)
        now, later = (scalars["beta1"] * (1 - 0.5 * 0.96 ** (decay * (scalars["step"] + i))) for i in (0, 1))
        product = math.cast(self._product, var_dtype) * now
        if var_dtype is self._m_cache.dtype:
            product = convert(self._m_cache.assign(product))
        scalars["grad_rate"] = scalars["lr"] * (1 - now) / (1 - product)
        scalars["mean_rate"] = scalars["lr"] * later / (1 - product * later)

    def _resource_apply_sparse(self, grad: Tensor, var: Variable, indices: Tensor, apply_state: Any = None) -> Any:
        """The moments of every row decay, but only the given rows move."""
        if self._moves_every_row:
            return super()._resource_apply_sparse(grad, var, indices, apply_state)
        scalars, moments = self._scalars(var, apply_state), {"beta1": "m", "beta2": "v"}
        slots = {beta: self.get_slot(var, name) for beta, name in moments.items()}
        decays = [slot.assign(slot * scalars[beta], read_value=False) for beta, slot in slots.items()]
        with framework.control_dependencies(decays):
            return self._apply(IndexedSlices(grad, indices), var, apply_state, _decayed=True)


class Ftrl(_Fused):
    """Follow the regularized leader (McMahan et al., 2013)."""

    _settings = ()

    def __init__(
        self,
        learning_rate: TensorLike = 0.001,
        learning_rate_power: float = -0.5,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: float = 0.0,
        l2_regularization_strength: float = 0.0,
        name: str = "Ftrl",
        l2_shrinkage_regularization_strength: float = 0.0,
        **kwargs: Any,
    ) -> None:
        l1, l2, shrinkage = l1_regularization_strength, l2_regularization_strength, l2_shrinkage_regularization_strength
        check_ftrl(learning_rate_power, initial_accumulator_value, l1, l2, shrinkage)
        strengths = {"l1_regularization_strength": l1, "l2_regularization_strength": l2}
        super().__init__(name, kwargs, learning_rate, learning_rate_power=learning_rate_power, **strengths)
        self._initial_accumulator_value = initial_accumulator_value
        self._l2_shrinkage_regularization_strength = shrinkage

    def _create_slots(self, var_list: list[Variable]) -> None:
        for variable in var_list:
            self.add_slot(variable, "accumulator", Constant(self._initial_accumulator_value))
            self.add_slot(variable, "linear")

    def _rule(self) -> tuple[str, Sequence[str], dict[str, Any]]:
        return "FtrlV2", ["accumulator", "linear"], {}

    def _prepare_local(self, var_device: str, var_dtype: DType, apply_state: ApplyState) -> None:
        super()._prepare_local(var_device, var_dtype, apply_state)
        shrinkage = convert(self._l2_shrinkage_regularization_strength, var_dtype)
        apply_state[var_device, var_dtype]["l2_shrinkage"] = shrinkage

    def get_config(self) -> dict[str, Any]:
        names = "initial_accumulator_value", "l2_shrinkage_regularization_strength"
        return super().get_config() | {name: getattr(self, f"_{name}") for name in names}


@export("python.keras.optimizers.TFOptimizer")
def tf_optimizer(optimizer: train.Optimizer) -> train.Optimizer:
    """An optimizer of `tf.train` as `compile` takes it, which is as it is."""
    return optimizer


@export("keras.optimizers.serialize")
def serialize(optimizer: Optimizer) -> Any:
    """The optimizer's class name and configuration."""
    return serialization.serialize(optimizer)


@export("keras.optimizers.deserialize")
def deserialize(config: Any, custom_objects: Any = None) -> Any:
    """The optimizer that a configuration describes."""
    return serialization.deserialize(config, lambda name: _CLASSES.get(name.lower()), "optimizer", custom_objects)


@export("keras.optimizers.get")
def get(identifier: Any) -> Any:
    """The optimizer that a name or a configuration stands for."""
    if isinstance(identifier, Optimizer | train.Optimizer):
        return identifier
    if not isinstance(identifier, str | dict):
        raise ValueError(f"expected an optimizer, its name or its configuration, but got {identifier!r}")
    return deserialize({"class_name": identifier, "config": {}} if isinstance(identifier, str) else identifier)
