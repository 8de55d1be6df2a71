"""The optimizers of `tf.train`. Their arithmetic is in `stillflow.ops.optimizers`."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from stillflow.api import framework, math
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export
from stillflow.api.train.optimizer import Optimizer, filled_like, home
from stillflow.api.train.steps import apply_rule, replay_step, step_replay
from stillflow.api.variables import Variable
from stillflow.core import releases
from stillflow.core.apply import convert
from stillflow.core.graph import get_default_graph
from stillflow.core.indexed_slices import IndexedSlices
from stillflow.core.tensor import Tensor


class _Fused(Optimizer):
    """An optimizer whose update is one op, which takes the variable, its slots, and inputs found by name."""

    _tensor_suffix = "_tensor"
    _attributes: ClassVar[dict[str, str]] = {"lr": "learning_rate"}
    """Programs and their subclasses use `_<attribute>` and `_<attribute><suffix>`. The default is the input's name."""

    def __init__(self, use_locking: bool, name: str, rule: str, slots: dict[str, float], **scalars: TensorLike) -> None:
        super().__init__(use_locking, name)
        self._rule = rule
        self._slot_starts = slots
        self._scalar_names = {key: self._attributes.get(key, key) for key in scalars}
        self._attrs: dict[str, Any] = {}
        self._replay = step_replay()
        for key, attribute in self._scalar_names.items():
            setattr(self, f"_{attribute}", scalars[key])

    def _given(self, name: str) -> Any:
        return self._call_if_callable(getattr(self, f"_{self._scalar_names[name]}"))

    def _create_slots(self, var_list: list[Variable]) -> None:
        for variable in var_list:
            for slot, start in self._slot_starts.items():
                self._get_or_make_slot(variable, filled_like(variable, start), slot, self._slot_label(slot))

    def _slot_label(self, slot: str) -> str:
        return self._name

    def _prepare(self) -> None:
        names = self._scalar_names | {"lr": "learning_rate"}
        self._set_tensors([convert(self._given(key), name=name) for key, name in names.items()])

    def _step_eagerly(self, variables: list[Variable], grads: list[Any]) -> None:
        if type(self).__module__ != __name__:  # A subclass's hooks may do what a trace would miss.
            super()._step_eagerly(variables, grads)
            return
        scalars = [convert(self._given(key)) for key in self._scalar_names]
        replay_step(self._replay, self._replayed, variables, grads, scalars)
        self._set_tensors(scalars)  # Programs read the rate from there.

    def _replayed(self, variables: Sequence[Variable], grads: Sequence[Any], scalars: Sequence[Tensor]) -> None:
        with framework.init_scope():
            self._create_slots(list(variables))
        self._set_tensors(scalars)
        self._step(variables, grads, self._name)

    def _set_tensors(self, scalars: Sequence[Tensor]) -> None:
        for attribute, tensor in zip(self._scalar_names.values(), scalars, strict=True):
            setattr(self, f"_{attribute}{self._tensor_suffix}", tensor)

    def _scalar(self, name: str, variable: Variable) -> Any:
        return math.cast(getattr(self, f"_{self._scalar_names[name]}{self._tensor_suffix}"), variable.dtype)

    def _apply(self, grad: Tensor | IndexedSlices, variable: Variable) -> Any:
        slots = [self.get_slot(variable, slot) for slot in self._slot_order()]
        return apply_rule(self._rule, variable, slots, grad, lambda name: self._scalar(name, variable), **self._attrs)

    def _slot_order(self) -> Sequence[str]:
        return list(self._slot_starts)

    def _apply_dense(self, grad: Tensor, var: Variable) -> Any:
        return self._apply(grad, var)

    def _apply_sparse(self, grad: IndexedSlices, var: Variable) -> Any:
        return self._apply(grad, var)

    def _apply_sparse_duplicate_indices(self, grad: IndexedSlices, var: Variable) -> Any:
        if type(self)._apply_sparse.__module__ != __name__:
            return super()._apply_sparse_duplicate_indices(grad, var)
        # Our sparse ops sum repeated rows themselves, at a fixed size that XLA can compile.
        return self._apply_sparse(grad, var)


@export("train.GradientDescentOptimizer")
class GradientDescentOptimizer(_Fused):
    """variable -= learning_rate * gradient"""

    def __init__(self, learning_rate: TensorLike, use_locking: bool = False, name: str = "GradientDescent") -> None:
        super().__init__(use_locking, name, "GradientDescent", {}, lr=learning_rate)

    def _apply_sparse(self, grad: IndexedSlices, var: Variable) -> Any:
        return var.update("ScatterSub", grad.indices, grad.values * self._scalar("lr", var), read=False)


@export("train.MomentumOptimizer")
class MomentumOptimizer(_Fused):
    """Steps along a decaying sum of gradients. The rate is applied after the sum."""

    def __init__(
        self,
        learning_rate: TensorLike,
        momentum: TensorLike,
        use_locking: bool = False,
        name: str = "Momentum",
        use_nesterov: bool = False,
    ) -> None:
        super().__init__(use_locking, name, "Momentum", {"momentum": 0}, lr=learning_rate, momentum=momentum)
        self._use_nesterov = bool(use_nesterov)
        self._attrs = {"use_nesterov": self._use_nesterov}


@export("train.AdamOptimizer")
class AdamOptimizer(_Fused):
    """Adam (Kingma and Ba, 2015). A sparse gradient moves every row, as a dense one would."""

    _tensor_suffix = "_t"
    _attributes: ClassVar[dict[str, str]] = {}

    def __init__(
        self,
        learning_rate: TensorLike = 0.001,
        beta1: TensorLike = 0.9,
        beta2: TensorLike = 0.999,
        epsilon: TensorLike = 1e-8,
        use_locking: bool = False,
        name: str = "Adam",
    ) -> None:
        super().__init__(
            use_locking, name, "Adam", {"m": 0, "v": 0}, lr=learning_rate, beta1=beta1, beta2=beta2, epsilon=epsilon
        )

    def _get_beta_accumulators(self) -> tuple[Variable, Variable]:
        graph = home(get_default_graph())
        return self._shared["beta1_power", graph], self._shared["beta2_power", graph]

    def _create_slots(self, var_list: list[Variable]) -> None:
        for beta in "beta1", "beta2":
            power = self._create_non_slot_variable(self._given(beta), f"{beta}_power", var_list[0])
            setattr(self, f"_{beta}_power", power)  # Subclasses from before 1.5 look for it here.
        super()._create_slots(var_list)

    def _scalar(self, name: str, variable: Variable) -> Any:
        if name in self._scalar_names:
            return super()._scalar(name, variable)
        return math.cast(self._shared[name, home(variable.graph)], variable.dtype)

    def _apply_sparse(self, grad: IndexedSlices, var: Variable) -> Any:
        if grad.dense_shape is None:
            grad = IndexedSlices(grad.values, grad.indices, convert(var.shape))
        dense = convert(grad)
        if not releases.REPEATED_ROWS_UPDATE_SEPARATELY:
            return self._apply_dense(dense, var)
        # The second moment then takes the sum of the rows' squares, in place of the square of their sum.
        beta2 = self._scalar("beta2", var)
        excess = (convert(grad.with_values(grad.values * grad.values)) - dense * dense) * ((1 - beta2) / beta2)
        with var.graph.control_dependencies([self._slots["v"][var].assign_add(excess)]):
            return self._apply_dense(dense, var)

    def _finish(self, update_ops: list[Any], name_scope: str) -> Any:
        with framework.control_dependencies(update_ops):
            powers = zip(self._get_beta_accumulators(), ("beta1", "beta2"), strict=True)
            decays = [power.assign(power * self._scalar(beta, power), read_value=False) for power, beta in powers]
        return framework.group(*update_ops, *decays, name=name_scope)


@export("train.RMSPropOptimizer")
class RMSPropOptimizer(_Fused):
    """Divides by the root of a running mean square, which starts at 1. `centered` subtracts the squared mean."""

    _attributes: ClassVar[dict[str, str]] = {"lr": "learning_rate", "rho": "decay"}

    def __init__(
        self,
        learning_rate: TensorLike,
        decay: TensorLike = 0.9,
        momentum: TensorLike = 0.0,
        epsilon: TensorLike = 1e-10,
        use_locking: bool = False,
        centered: bool = False,
        name: str = "RMSProp",
    ) -> None:
        slots = {"rms": 1.0, "mg": 0.0, "momentum": 0.0} if centered else {"rms": 1.0, "momentum": 0.0}
        rule = "CenteredRMSProp" if centered else "RMSProp"
        super().__init__(
            use_locking, name, rule, slots, lr=learning_rate, rho=decay, momentum=momentum, epsilon=epsilon
        )

    def _slot_order(self) -> Sequence[str]:
        return [slot for slot in ("mg", "rms", "momentum") if slot in self._slot_starts]


def _accumulator(start: float) -> dict[str, float]:
    if start <= 0:
        raise ValueError(f"initial_accumulator_value must be positive, but is {start}")
    return {"accumulator": start}


@export("train.AdagradOptimizer")
class AdagradOptimizer(_Fused):
    """Divides by the root of the sum of all squared gradients so far (Duchi et al., 2011)."""

    def __init__(
        self,
        learning_rate: TensorLike,
        initial_accumulator_value: float = 0.1,
        use_locking: bool = False,
        name: str = "Adagrad",
    ) -> None:
        super().__init__(use_locking, name, "Adagrad", _accumulator(initial_accumulator_value), lr=learning_rate)


_REGULARIZED = {"lr": "learning_rate"} | {kind: f"{kind}_regularization_strength" for kind in ("l1", "l2")}


@export("train.ProximalGradientDescentOptimizer")
class ProximalGradientDescentOptimizer(_Fused):
    """A plain step, and then shrinkage toward zero (Duchi and Singer, 2009)."""

    _attributes: ClassVar[dict[str, str]] = _REGULARIZED

    def __init__(
        self,
        learning_rate: TensorLike,
        l1_regularization_strength: TensorLike = 0.0,
        l2_regularization_strength: TensorLike = 0.0,
        use_locking: bool = False,
        name: str = "ProximalGradientDescent",
    ) -> None:
        l1, l2 = l1_regularization_strength, l2_regularization_strength
        super().__init__(use_locking, name, "ProximalGradientDescent", {}, lr=learning_rate, l1=l1, l2=l2)


@export("train.ProximalAdagradOptimizer")
class ProximalAdagradOptimizer(_Fused):
    """Adagrad's step, and then shrinkage toward zero at the same rate."""

    _attributes: ClassVar[dict[str, str]] = _REGULARIZED

    def __init__(
        self,
        learning_rate: TensorLike,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: TensorLike = 0.0,
        l2_regularization_strength: TensorLike = 0.0,
        use_locking: bool = False,
        name: str = "ProximalAdagrad",
    ) -> None:
        slots, l1, l2 = _accumulator(initial_accumulator_value), l1_regularization_strength, l2_regularization_strength
        super().__init__(use_locking, name, "ProximalAdagrad", slots, lr=learning_rate, l1=l1, l2=l2)


@export("train.AdadeltaOptimizer")
class AdadeltaOptimizer(_Fused):
    """Scales by the ratio of running mean squares of steps and of gradients (Zeiler, 2012)."""

    _tensor_suffix = "_t"
    _attributes: ClassVar[dict[str, str]] = {}

    def __init__(
        self,
        learning_rate: TensorLike = 0.001,
        rho: TensorLike = 0.95,
        epsilon: TensorLike = 1e-8,
        use_locking: bool = False,
        name: str = "Adadelta",
    ) -> None:
        super().__init__(
            use_locking, name, "Adadelta", {"accum": 0, "accum_update": 0}, lr=learning_rate, rho=rho, epsilon=epsilon
        )
        self._attrs = {"_by_new_mean": bool(releases.ADADELTA_STEPS_BY_THE_NEW_MEAN)}


def check_ftrl(power: float, *amounts: float) -> None:
    if min(-power, *amounts) < 0:
        raise ValueError("the accumulator and the strengths cannot be negative, nor learning_rate_power positive")


@export("train.FtrlOptimizer")
class FtrlOptimizer(_Fused):
    """Follow the regularized leader (McMahan et al., 2013)."""

    _attributes: ClassVar[dict[str, str]] = {
        **_REGULARIZED,
        "lr_power": "learning_rate_power",
        "l2_shrinkage": "l2_shrinkage_regularization_strength",
    }

    def __init__(
        self,
        learning_rate: TensorLike,
        learning_rate_power: float = -0.5,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: float = 0.0,
        l2_regularization_strength: float = 0.0,
        use_locking: bool = False,
        name: str = "Ftrl",
        accum_name: str | None = None,
        linear_name: str | None = None,
        l2_shrinkage_regularization_strength: float = 0.0,
    ) -> None:
        l1, l2, shrinkage = l1_regularization_strength, l2_regularization_strength, l2_shrinkage_regularization_strength
        check_ftrl(learning_rate_power, initial_accumulator_value, l1, l2, shrinkage)
        slots = {"accum": initial_accumulator_value, "linear": 0}
        scalars = {"lr": learning_rate, "l1": l1, "l2": l2, "l2_shrinkage": shrinkage, "lr_power": learning_rate_power}
        super().__init__(use_locking, name, "FtrlV2" if shrinkage else "Ftrl", slots, **scalars)
        self._labels = {"accum": accum_name, "linear": linear_name}

    def _slot_label(self, slot: str) -> str:
        return self._labels[slot] or self._name


BY_NAME: dict[str, Callable[[TensorLike], Optimizer]] = {
    "Adagrad": AdagradOptimizer,
    "Adam": AdamOptimizer,
    "Ftrl": FtrlOptimizer,
    "RMSProp": RMSPropOptimizer,
    "SGD": GradientDescentOptimizer,
}
"""The names that estimators take. Each makes an optimizer from a learning rate."""
