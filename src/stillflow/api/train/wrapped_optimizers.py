"""Optimizers that hand their work on to another."""

from typing import Any

from stillflow.api.clipping import clip_by_global_norm
from stillflow.api.namespace import export
from stillflow.api.train.optimizer import Optimizer


class WrappedOptimizer(Optimizer):
    """Leaves all the work to another optimizer."""

    def __init__(self, inner: Any, name: str) -> None:
        if not isinstance(inner, Optimizer):
            raise TypeError(f"expected an optimizer of tf.train, not {inner!r}")
        super().__init__(False, name)
        self._inner: Any = inner

    def compute_gradients(self, *args: Any, **kwargs: Any) -> Any:
        return self._inner.compute_gradients(*args, **kwargs)

    def apply_gradients(self, grads_and_vars: Any, global_step: Any = None, name: str | None = None) -> Any:
        return self._inner.apply_gradients(grads_and_vars, global_step, name)

    def get_slot(self, *args: Any, **kwargs: Any) -> Any:
        return self._inner.get_slot(*args, **kwargs)

    def get_slot_names(self) -> Any:
        return self._inner.get_slot_names()

    def variables(self) -> Any:
        return self._inner.variables()


class _Clipping(WrappedOptimizer):
    def __init__(self, inner: Any, clip_norm: Any) -> None:
        super().__init__(inner, "ClipByNorm" + inner.get_name())
        self._clip_norm = clip_norm

    def apply_gradients(self, grads_and_vars: Any, global_step: Any = None, name: str | None = None) -> Any:
        gradients, variables = zip(*grads_and_vars, strict=True)
        clipped, _ = clip_by_global_norm(gradients, self._clip_norm)
        return super().apply_gradients(list(zip(clipped, variables, strict=True)), global_step, name)


@export("contrib.estimator.clip_gradients_by_norm")
def clip_gradients_by_norm(optimizer: Optimizer, clip_norm: Any) -> Optimizer:
    """An optimizer that clips the gradients by their global norm before it applies them."""
    return _Clipping(optimizer, clip_norm)


@export("contrib.estimator.TowerOptimizer")
class TowerOptimizer(WrappedOptimizer):
    """The optimizer of a model with one tower."""

    def __init__(self, optimizer_or_optimizer_fn: Any) -> None:
        inner = optimizer_or_optimizer_fn() if callable(optimizer_or_optimizer_fn) else optimizer_or_optimizer_fn
        super().__init__(inner, inner.get_name())
