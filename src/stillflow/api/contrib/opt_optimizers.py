"""The optimizers of `contrib.opt` that vary those of `tf.train`."""

import warnings
from collections.abc import Iterable
from typing import Any

from stillflow.api import framework, indexing, math
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export
from stillflow.api.train.averages import ExponentialMovingAverage
from stillflow.api.train.optimizer import Optimizer
from stillflow.api.train.optimizers import AdamOptimizer, MomentumOptimizer
from stillflow.api.train.saver import Saver
from stillflow.api.train.steps import label, summed_rows
from stillflow.api.variables import Variable, global_variables
from stillflow.core.apply import convert
from stillflow.core.indexed_slices import IndexedSlices
from stillflow.core.tensor import Tensor


@export("contrib.opt.DecoupledWeightDecayExtension")
class DecoupledWeightDecayExtension(Optimizer):
    """Takes the share `weight_decay` off each variable before its update, whatever the learning rate."""

    def __init__(self, weight_decay: TensorLike, *args: Any, **kwargs: Any) -> None:
        self._weight_decay = weight_decay
        super().__init__(*args, **kwargs)

    def minimize(self, *args: Any, decay_var_list: Any = None, **kwargs: Any) -> Any:
        """Every variable decays: TensorFlow drops `decay_var_list` on the way to `apply_gradients`."""
        if decay_var_list:
            warnings.warn(
                "as in TensorFlow, minimize decays every variable; only apply_gradients heeds decay_var_list",
                stacklevel=2,
            )
        return super().minimize(*args, **kwargs)

    def apply_gradients(
        self, grads_and_vars: Iterable[Any], global_step: Any = None, name: Any = None, decay_var_list: Any = None
    ) -> Any:
        """Only the variables of `decay_var_list` decay, if it has any."""
        self._decaying = set(map(id, decay_var_list or ()))
        return super().apply_gradients(grads_and_vars, global_step, name)

    def _update(self, grad: Tensor | IndexedSlices, variable: Variable) -> Any:
        if self._decaying and id(variable) not in self._decaying:
            return super()._update(grad, variable)
        share = math.cast(convert(self._call_if_callable(self._weight_decay), variable.dtype), variable.dtype)
        if isinstance(grad, IndexedSlices):
            rows = (grad := summed_rows(grad)).indices
            decay = variable.update("ScatterSub", rows, share * indexing.gather(variable, rows), read=False)
        else:
            decay = variable.assign_sub(share * variable, read_value=False)
        with framework.control_dependencies([decay]):
            return super()._update(grad, variable)


@export("contrib.opt.extend_with_decoupled_weight_decay")
def extend_with_decoupled_weight_decay(base_optimizer: type) -> type:
    """A class of optimizer that takes `weight_decay` before the arguments of its base."""
    return type("OptimizerWithDecoupledWeightDecay", (DecoupledWeightDecayExtension, base_optimizer), {})


@export("contrib.opt.AdamWOptimizer")
class AdamWOptimizer(DecoupledWeightDecayExtension, AdamOptimizer):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019)."""

    def __init__(
        self,
        weight_decay: TensorLike,
        learning_rate: TensorLike = 0.001,
        beta1: TensorLike = 0.9,
        beta2: TensorLike = 0.999,
        epsilon: TensorLike = 1e-8,
        use_locking: bool = False,
        name: str = "AdamW",
    ) -> None:
        super().__init__(weight_decay, learning_rate, beta1, beta2, epsilon, use_locking, name)


@export("contrib.opt.MomentumWOptimizer")
class MomentumWOptimizer(DecoupledWeightDecayExtension, MomentumOptimizer):
    """Momentum with decoupled weight decay."""

    def __init__(
        self,
        weight_decay: TensorLike,
        learning_rate: TensorLike,
        momentum: TensorLike,
        use_locking: bool = False,
        name: str = "MomentumW",
        use_nesterov: bool = False,
    ) -> None:
        super().__init__(weight_decay, learning_rate, momentum, use_locking, name, use_nesterov)


class _AdamVariant(AdamOptimizer):
    def _moments(self, grad: Any, var: Variable, m: Any, v: Any) -> tuple[Any, Any]:
        beta1, beta2 = self._scalar("beta1", var), self._scalar("beta2", var)
        return beta1 * m + (1 - beta1) * grad, beta2 * v + (1 - beta2) * math.square(grad)

    def _stride(self, var: Variable, m: Any, v: Any) -> Any:
        rate, first, second, epsilon = (self._scalar(n, var) for n in ("lr", "beta1_power", "beta2_power", "epsilon"))
        return rate * math.sqrt(1 - second) / (1 - first) * m / (math.sqrt(v) + epsilon)

    def _slots_of(self, var: Variable) -> list[Variable]:
        return [self._slots[name][var] for name in "mv"]


@export("contrib.opt.LazyAdamOptimizer")
class LazyAdamOptimizer(_AdamVariant):
    """Adam, except that a sparse gradient touches only its own rows."""

    def _apply_sparse(self, grad: IndexedSlices, var: Variable) -> Any:
        slots, rows = self._slots_of(var), grad.indices
        moments = self._moments(grad.values, var, *(indexing.gather(slot, rows) for slot in slots))
        stores = [slot.update("ScatterUpdate", rows, x, read=False) for slot, x in zip(slots, moments, strict=True)]
        return framework.group(*stores, var.update("ScatterSub", rows, self._stride(var, *moments), read=False))


@export("contrib.opt.NadamOptimizer")
class NadamOptimizer(_AdamVariant):
    """Adam with Nesterov's momentum (Dozat, 2016)."""

    def _advance(self, grad: Any, var: Variable) -> tuple[list[Any], Any]:
        slots = self._slots_of(var)
        m, v = self._moments(grad, var, *slots)
        stores = [slot.assign(x, read_value=False) for slot, x in zip(slots, (m, v), strict=True)]
        return stores, self._stride(var, self._moments(grad, var, m, v)[0], v)

    def _apply_dense(self, grad: Tensor, var: Variable) -> Any:
        stores, stride = self._advance(grad, var)
        return framework.group(*stores, var.assign_sub(stride, read_value=False))

    def _apply_sparse(self, grad: IndexedSlices, var: Variable) -> Any:
        stores, stride = self._advance(convert(IndexedSlices(grad.values, grad.indices, convert(var.shape))), var)
        moved = var.update("ScatterSub", grad.indices, indexing.gather(stride, grad.indices), read=False)
        return framework.group(*stores, moved)


@export("contrib.opt.MovingAverageOptimizer")
class MovingAverageOptimizer(Optimizer):
    """Another optimizer, with moving averages of the variables that it trains."""

    def __init__(
        self, opt: Any, average_decay: TensorLike = 0.9999, num_updates: Any = None, sequential_update: bool = True
    ) -> None:
        """The averages always follow the step, which is one of the orders that `sequential_update=False` allows."""
        super().__init__(False, "MovingAverage")
        self._optimizer, self._ema = opt, ExponentialMovingAverage(average_decay, num_updates)
        self._partners: dict[str, str] = {}

    def compute_gradients(self, *args: Any, **kwargs: Any) -> Any:
        """As the other optimizer does."""
        return self._optimizer.compute_gradients(*args, **kwargs)

    def apply_gradients(self, grads_and_vars: Iterable[Any], global_step: Any = None, name: Any = None) -> Any:
        """An op that takes the other optimizer's step, and then moves the averages."""
        pairs = list(grads_and_vars)
        trained = [variable for grad, variable in pairs if grad is not None]
        with framework.control_dependencies([step := self._optimizer.apply_gradients(pairs, global_step, name)]):
            averaging = self._ema.apply(trained)
        for variable in trained:
            own, shadow = label(variable), self._ema.average_name(variable)
            self._partners |= {own: shadow, shadow: own}
        return framework.group(step, averaging, name="train_with_avg")

    def swapping_saver(self, var_list: Any = None, name: str = "swapping_saver", **kwargs: Any) -> Saver:
        """A saver that stores each average under its variable's name, and the reverse."""
        if not self._partners:
            raise RuntimeError("there are no averages until minimize or apply_gradients has been called")
        var_list = global_variables() if var_list is None else var_list
        by_key = var_list if isinstance(var_list, dict) else {label(variable): variable for variable in var_list}
        known = {label(variable): variable for variable in by_key.values()}
        if missing := [other for own, other in self._partners.items() if own in known and other not in known]:
            raise ValueError(f"var_list lacks {missing[0]}, which is to be swapped with one that it has")
        swapped = {key: known[self._partners.get(label(v), label(v))] for key, v in by_key.items()}
        return Saver(swapped, name=name, **kwargs)
