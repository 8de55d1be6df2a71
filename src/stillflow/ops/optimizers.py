"""The optimizers' update rules. Each serves a dense op and a sparse one."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.registry import Rule
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.ops.common import alike, index_guard
from stillflow.ops.gathering import take
from stillflow.ops.state import combine_repeats, define_update, rows_spec

Update = tuple[Array, ...]


def _update_rule(name: str, refs: int, calls: int) -> Callable[[Rule], Rule]:
    """Defines `Apply<name>` and `SparseApply<name>` from a rule whose parameters are the op's inputs.

    The first `refs` of them are the variable and its slots, `grad` is the gradient, and the rest are scalars.
    """

    def define(rule: Rule) -> Rule:
        names = inspect.getfullargspec(rule).args[1:]
        inputs = [f"{item}: {'ref' if position < refs else 'T'}" for position, item in enumerate(names)]
        grad = names.index("grad")

        def check_scalars(specs: tuple[Spec, ...]) -> None:
            for item, spec in list(zip(names, specs, strict=True))[refs:]:
                if item != "grad":
                    dims_.with_rank(spec.dims, 0, item)

        def dense_shape(*specs: Spec, **_: Any) -> list[Spec]:
            check_scalars(specs)
            return [alike(*specs[:refs], specs[grad]) for _ in range(refs)]

        def sparse_shape(*specs: Spec, **_: Any) -> list[Spec]:
            check_scalars(specs[: grad + 1] + specs[grad + 2 :])
            dims_.with_rank(specs[grad + 1].dims, 1, "indices")
            return [rows_spec(table, specs[grad + 1], specs[grad]) for table in specs[:refs]]

        def sparse_kernel(xp: ArrayModule, *values: Array, _sum_repeats: bool, **attrs: Any) -> Any:
            before, rows, indices, after = values[refs:grad], values[grad], values[grad + 1], values[grad + 2 :]
            old = [take(xp, table, indices) for table in values[:refs]]
            if _sum_repeats:
                return rule(xp, *old, *before, combine_repeats(xp, indices, rows), *after, **attrs)
            return _in_turn(xp, lambda state, row: rule(xp, *state, *before, row, *after, **attrs), old, indices, rows)

        common: dict[str, Any] = {"types": dtypes.FLOAT, "fresh": True}
        define_update(
            (f"Apply{name}", f"ResourceApply{name}"), ",".join(inputs), dense_shape, rule, calls=calls, **common
        )
        define_update(
            (f"SparseApply{name}", f"ResourceSparseApply{name}"),
            ",".join([*inputs[: grad + 1], "indices: index", *inputs[grad + 1 :]]),
            sparse_shape,
            sparse_kernel,
            guard=index_guard(grad + 1, lambda table, *_, **__: len(table)),
            rows=grad + 1,
            calls=calls + 30,
            touches=lambda *specs: specs[-1].size,
            **common,
        )
        return rule

    return define


def _in_turn(xp: ArrayModule, update: Rule, old: list[Array], indices: Array, rows: Array) -> list[Array]:
    """Applies the rows of each index one after another. All its places get the last result."""
    if not len(indices):
        return old
    order = xp.argsort(indices, stable=True)
    ordered = indices[order]
    turns = xp.arange(len(order)) - xp.searchsorted(ordered, ordered)
    after = (_by_rounds if xp is np else _by_scan)(update, [part[order] for part in old], turns, rows[order])
    last = xp.searchsorted(ordered, indices, side="right") - 1
    return [part[last] for part in after]


def _by_rounds(update: Rule, state: list[Array], turns: Array, rows: Array) -> list[Array]:
    """The state after each row, which goes on from the row before unless its turn is 0. Equal turns go together."""
    for turn, places in enumerate(np.split(turns.argsort(), np.bincount(turns).cumsum()[:-1])):
        before = places - 1 if turn else places
        for part, new in zip(state, update([part[before] for part in state], rows[places]), strict=True):
            part[places] = new
    return state


def _by_scan(update: Rule, state: list[Array], turns: Array, rows: Array) -> Any:
    """Likewise on XLA, row by row."""
    from jax import lax

    def step(before: list[Array], given: Any) -> Any:
        own, turn, row = given
        new = list(update([lax.select(turn > 0, *pair) for pair in zip(before, own, strict=True)], row))
        return new, new

    return lax.scan(step, [part[0] for part in state], (state, turns, rows))[1]


@_update_rule("GradientDescent", refs=1, calls=2)
def _gradient_descent(xp: ArrayModule, var: Array, lr: Array, grad: Array) -> Update:
    return (var - grad * lr,)


@_update_rule("Momentum", refs=2, calls=5)
def _momentum(
    xp: ArrayModule, var: Array, accum: Array, lr: Array, grad: Array, momentum: Array, *, use_nesterov: bool
) -> Update:
    accum = accum * momentum + grad
    return var - (grad * lr + accum * momentum * lr if use_nesterov else accum * lr), accum


def _moments(m: Array, v: Array, beta1: Array, beta2: Array, grad: Array) -> Update:
    return m + (grad - m) * (1 - beta1), v + (grad * grad - v) * (1 - beta2)


def _debiased(xp: ArrayModule, lr: Array, beta1_power: Array, beta2_power: Array) -> Array:
    return lr * xp.sqrt(1 - beta2_power) / (1 - beta1_power)


@_update_rule("Adam", refs=3, calls=14)
def _adam(
    xp: ArrayModule,
    var: Array,
    m: Array,
    v: Array,
    beta1_power: Array,
    beta2_power: Array,
    lr: Array,
    beta1: Array,
    beta2: Array,
    epsilon: Array,
    grad: Array,
) -> Update:
    """Epsilon is added before the correction for bias, unlike in the paper's algorithm."""
    m, v = _moments(m, v, beta1, beta2, grad)
    return var - m * _debiased(xp, lr, beta1_power, beta2_power) / (xp.sqrt(v) + epsilon), m, v


@_update_rule("RMSProp", refs=3, calls=12)
def _rms_prop(
    xp: ArrayModule,
    var: Array,
    ms: Array,
    mom: Array,
    lr: Array,
    rho: Array,
    momentum: Array,
    epsilon: Array,
    grad: Array,
) -> Update:
    ms = ms + (grad * grad - ms) * (1 - rho)
    mom = mom * momentum + grad * lr / xp.sqrt(ms + epsilon)
    return var - mom, ms, mom


@_update_rule("CenteredRMSProp", refs=4, calls=17)
def _centered_rms_prop(
    xp: ArrayModule,
    var: Array,
    mg: Array,
    ms: Array,
    mom: Array,
    lr: Array,
    rho: Array,
    momentum: Array,
    epsilon: Array,
    grad: Array,
) -> Update:
    mg = mg + (grad - mg) * (1 - rho)
    var, ms, mom = _rms_prop(xp, var, ms, mom, lr, rho, momentum, epsilon - mg * mg, grad)
    return var, mg, ms, mom


@_update_rule("Adagrad", refs=2, calls=6)
def _adagrad(xp: ArrayModule, var: Array, accum: Array, lr: Array, grad: Array) -> Update:
    accum = accum + grad * grad
    return var - grad * lr / xp.sqrt(accum), accum


@_update_rule("Adadelta", refs=3, calls=17)
def _adadelta(
    xp: ArrayModule,
    var: Array,
    accum: Array,
    accum_update: Array,
    lr: Array,
    rho: Array,
    epsilon: Array,
    grad: Array,
    *,
    _by_new_mean: bool,
) -> Update:
    accum = accum * rho + grad * grad * (1 - rho)
    scaled = grad / xp.sqrt(accum + epsilon)
    step = xp.sqrt(accum_update + epsilon) * scaled
    accum_update = accum_update * rho + step * step * (1 - rho)
    if _by_new_mean:
        step = xp.sqrt(accum_update + epsilon) * scaled
    return var - step * lr, accum, accum_update


@_update_rule("FtrlV2", refs=3, calls=30)
def _ftrl_with_shrinkage(
    xp: ArrayModule,
    var: Array,
    accum: Array,
    linear: Array,
    grad: Array,
    lr: Array,
    l1: Array,
    l2: Array,
    l2_shrinkage: Array,
    lr_power: Array,
) -> Update:
    """The weight is solved anew from the accumulators, so a zero gradient can move it."""
    new_accum = accum + grad * grad
    scale = new_accum**-lr_power
    pull = grad if l2_shrinkage is None else grad + 2 * l2_shrinkage * var
    linear = linear + pull - (scale - accum**-lr_power) / lr * var
    return xp.where(abs(linear) > l1, (xp.sign(linear) * l1 - linear) / (scale / lr + 2 * l2), 0), new_accum, linear


@_update_rule("Ftrl", refs=3, calls=30)
def _ftrl(
    xp: ArrayModule,
    var: Array,
    accum: Array,
    linear: Array,
    grad: Array,
    lr: Array,
    l1: Array,
    l2: Array,
    lr_power: Array,
) -> Any:
    return _ftrl_with_shrinkage(xp, var, accum, linear, grad, lr, l1, l2, None, lr_power)


@_update_rule("ProximalGradientDescent", refs=1, calls=12)
def _proximal_gradient_descent(xp: ArrayModule, var: Array, lr: Array, l1: Array, l2: Array, grad: Array) -> Update:
    moved = var - grad * lr
    return (xp.sign(moved) * xp.maximum(abs(moved) - lr * l1, 0) / (1 + lr * l2),)


@_update_rule("ProximalAdagrad", refs=2, calls=16)
def _proximal_adagrad(
    xp: ArrayModule, var: Array, accum: Array, lr: Array, l1: Array, l2: Array, grad: Array
) -> Update:
    accum = accum + grad * grad
    return *_proximal_gradient_descent(xp, var, lr / xp.sqrt(accum), l1, l2, grad), accum


# Keras's rules, where they differ from those above.


@_update_rule("KerasMomentum", refs=2, calls=4)
def _keras_momentum(
    xp: ArrayModule, var: Array, accum: Array, lr: Array, grad: Array, momentum: Array, *, use_nesterov: bool
) -> Update:
    """The rate goes into the sum, so a change of rate takes effect gradually."""
    step = grad * lr
    accum = accum * momentum - step
    return var + (accum * momentum - step if use_nesterov else accum), accum


@_update_rule("KerasRMSProp", refs=2, calls=10)
def _keras_rms_prop(
    xp: ArrayModule, var: Array, ms: Array, lr: Array, rho: Array, epsilon: Array, grad: Array
) -> Update:
    ms = ms * rho + grad * grad * (1 - rho)
    return var - grad * lr / (xp.sqrt(ms) + epsilon), ms


@_update_rule("KerasCenteredRMSProp", refs=3, calls=15)
def _keras_centered_rms_prop(
    xp: ArrayModule, var: Array, mg: Array, ms: Array, lr: Array, rho: Array, epsilon: Array, grad: Array
) -> Update:
    mg, ms = mg * rho + grad * (1 - rho), ms * rho + grad * grad * (1 - rho)
    return var - grad * lr / (xp.sqrt(ms - mg * mg) + epsilon), mg, ms


@_update_rule("AdagradV2", refs=2, calls=7)
def _adagrad_with_epsilon(xp: ArrayModule, var: Array, accum: Array, lr: Array, epsilon: Array, grad: Array) -> Update:
    accum = accum + grad * grad
    return var - grad * lr / (xp.sqrt(accum) + epsilon), accum


@_update_rule("AdamWithAmsgrad", refs=4, calls=15)
def _amsgrad(
    xp: ArrayModule,
    var: Array,
    m: Array,
    v: Array,
    vhat: Array,
    beta1_power: Array,
    beta2_power: Array,
    lr: Array,
    beta1: Array,
    beta2: Array,
    epsilon: Array,
    grad: Array,
) -> Update:
    m, v = _moments(m, v, beta1, beta2, grad)
    vhat = xp.maximum(vhat, v)
    return var - m * _debiased(xp, lr, beta1_power, beta2_power) / (xp.sqrt(vhat) + epsilon), m, v, vhat


@_update_rule("AdaMax", refs=3, calls=10)
def _adamax(
    xp: ArrayModule,
    var: Array,
    m: Array,
    v: Array,
    beta1_power: Array,
    lr: Array,
    beta1: Array,
    beta2: Array,
    epsilon: Array,
    grad: Array,
) -> Update:
    m, v = m + (grad - m) * (1 - beta1), xp.maximum(v * beta2, abs(grad))
    return var - lr / (1 - beta1_power) * (m / (v + epsilon)), m, v


@_update_rule("Nadam", refs=3, calls=16)
def _nadam(
    xp: ArrayModule,
    var: Array,
    m: Array,
    v: Array,
    beta2_power: Array,
    grad_rate: Array,
    mean_rate: Array,
    beta1: Array,
    beta2: Array,
    epsilon: Array,
    grad: Array,
    *,
    _decayed: bool = False,
) -> Update:
    """`_decayed` says that the moments have been multiplied by the betas already."""
    m = (m if _decayed else m * beta1) + grad * (1 - beta1)
    v = (v if _decayed else v * beta2) + grad * grad * (1 - beta2)
    return var - (grad * grad_rate + m * mean_rate) / (xp.sqrt(v / (1 - beta2_power)) + epsilon), m, v
