"""Kullback-Leibler divergences, found by the classes of two distributions."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from stillflow.api import arrays, assertions, framework
from stillflow.api.namespace import export
from stillflow.core.apply import apply
from stillflow.core.graph import op_scope

_T = TypeVar("_T")
_DIVERGENCES: dict[tuple[type, type], Callable[..., Any]] = {}


@export("distributions.RegisterKL", "contrib.distributions.RegisterKL")
class RegisterKL:
    """Decorates the function `(a, b, name=None)` that gives the divergence between two classes of distribution."""

    def __init__(self, dist_cls_a: type, dist_cls_b: type) -> None:
        self._key = dist_cls_a, dist_cls_b

    def __call__(self, kl_fn: _T) -> _T:
        if not callable(kl_fn):
            raise TypeError(f"a divergence must be a function, not {kl_fn!r}")
        if self._key in _DIVERGENCES:
            raise ValueError(f"{' and '.join(cls.__name__ for cls in self._key)} already have a divergence")
        _DIVERGENCES[self._key] = kl_fn
        return kl_fn


@export("distributions.kl_divergence", "contrib.distributions.kl_divergence")
def kl_divergence(
    distribution_a: Any, distribution_b: Any, allow_nan_stats: bool = True, name: str | None = None
) -> Any:
    """KL(a || b), from the function registered for the nearest classes. Unless allowed, NaN is an error."""
    first, second = (list(enumerate(inspect.getmro(type(x)))) for x in (distribution_a, distribution_b))
    found = [(i + j, i, _DIVERGENCES[a, b]) for i, a in first for j, b in second if (a, b) in _DIVERGENCES]
    if not found:
        raise NotImplementedError(f"no divergence is registered for {first[0][1].__name__} and {second[0][1].__name__}")
    with op_scope("KullbackLeibler", None):
        divergence = min(found)[2](distribution_a, distribution_b, name=name)
        if allow_nan_stats:
            return divergence
        complaint = f"the divergence of {distribution_a.name} from {distribution_b.name} is NaN"
        check = assertions.assert_equal(apply("IsNan", divergence), False, message=complaint)
        with framework.control_dependencies([check]):
            return arrays.identity(divergence)


@export("contrib.distributions.kl")
def kl(
    dist_a: Any, dist_b: Any, allow_nan: bool = False, name: str | None = None, allow_nan_stats: bool | None = None
) -> Any:
    """The first name of `kl_divergence`, which did not allow NaN by default."""
    return kl_divergence(dist_a, dist_b, allow_nan if allow_nan_stats is None else allow_nan_stats, name)
