"""`contrib.layers.optimize_loss`."""

import functools
from typing import Any

from stillflow.api import arrays, clipping, initializers, random, summary
from stillflow.api.contrib.training_train_op import Pairs, after_updates, multiplied, values_of
from stillflow.api.internals import with_dependencies
from stillflow.api.namespace import export, publish
from stillflow.api.train import optimizers
from stillflow.api.train.global_step import get_global_step
from stillflow.api.variable_scope import get_variable, variable_scope
from stillflow.api.variables import trainable_variables
from stillflow.core.apply import convert
from stillflow.core.operand import Operand

OPTIMIZERS: dict[str, Any] = {
    **optimizers.BY_NAME,
    "Momentum": functools.partial(optimizers.MomentumOptimizer, momentum=0.9),
}
SUMMARIES = ["learning_rate", "loss", "gradients", "gradient_norm", "global_gradient_norm"]
publish(OPTIMIZERS, "contrib.layers.OPTIMIZER_CLS_NAMES")
publish(SUMMARIES, "contrib.layers.OPTIMIZER_SUMMARIES")


def _rate(given: Any) -> Any:
    if isinstance(given, float) and given >= 0:
        return get_variable("learning_rate", [], initializer=initializers.Constant(given), trainable=False)
    if given is not None and not (isinstance(given, Operand) and given.shape.ndims == 0):
        raise ValueError(f"the learning rate must be a scalar tensor or a float that is not negative, not {given!r}")
    return given


def _optimizer(given: Any, rate: Any) -> Any:
    if isinstance(given, str | type):
        if rate is None or (isinstance(given, str) and given not in OPTIMIZERS):
            raise ValueError(f"the optimizer {given!r} needs a learning rate, and a name must be in {list(OPTIMIZERS)}")
        given = (OPTIMIZERS[given] if isinstance(given, str) else given)(learning_rate=rate)
    elif callable(given):
        given = given() if rate is None else given(rate)
    if not hasattr(given, "compute_gradients"):
        raise ValueError(f"expected an optimizer, its class or name, or a function that makes one, but got {given!r}")
    return given


def _noisy(grad: Any, scale: Any) -> Any:
    if grad is None:
        return None
    dense = convert(grad)
    return (
        dense + random.truncated_normal(dense.shape if dense.shape.is_fully_defined() else arrays.shape(dense)) * scale
    )


def _clipped(pairs: Pairs, clip: Any) -> Any:
    if callable(clip):
        return clip(pairs)
    if not isinstance(clip, float):
        raise ValueError(f"clip_gradients must be a float or a function, not {clip!r}")
    grads, variables = zip(*pairs, strict=True)
    return list(zip(clipping.clip_by_global_norm(grads, clip)[0], variables, strict=True))


@export("contrib.layers.optimize_loss")
def optimize_loss(
    loss: Any,
    global_step: Any,
    learning_rate: Any,
    optimizer: Any,
    gradient_noise_scale: Any = None,
    gradient_multipliers: Any = None,
    clip_gradients: Any = None,
    learning_rate_decay_fn: Any = None,
    update_ops: Any = None,
    variables: Any = None,
    name: Any = None,
    summaries: Any = None,
    colocate_gradients_with_ops: bool = False,
    increment_global_step: bool = True,
) -> Any:
    """A tensor that runs the update ops, takes a step, and gives the loss from before it."""
    (loss := convert(loss)).shape.assert_has_rank(0)
    if global_step is not None and not (isinstance(global_step, Operand) and global_step.dtype.is_integer):
        raise TypeError(f"the global step must be an integer variable, not {global_step!r}")
    step = get_global_step() if global_step is None else global_step
    wanted = {"loss", "learning_rate", "global_gradient_norm"} if summaries is None else set(summaries)
    if unknown := wanted.difference(SUMMARIES):
        raise ValueError(f"the summaries must be among {SUMMARIES}, unlike {sorted(unknown)}")

    def summarize_norm(tag: str) -> None:
        if wanted & {"global_gradient_norm", "gradient_norm"}:
            summary.scalar(f"global_norm/{tag}", clipping.global_norm([grad for grad, _ in pairs]))

    with variable_scope(name, "OptimizeLoss", [loss, step]):
        loss, rate = after_updates(loss, update_ops), _rate(learning_rate)
        if rate is not None and learning_rate_decay_fn is not None:
            if step is None:
                raise ValueError("a learning rate that decays needs a global step")
            rate = learning_rate_decay_fn(rate, step)
            if "learning_rate" in wanted:
                summary.scalar("learning_rate", rate)
        optimizer, variables = _optimizer(optimizer, rate), trainable_variables() if variables is None else variables
        pairs = optimizer.compute_gradients(loss, variables, colocate_gradients_with_ops=colocate_gradients_with_ops)
        if gradient_noise_scale is not None:
            pairs = [(_noisy(grad, gradient_noise_scale), variable) for grad, variable in pairs]
        pairs = multiplied(pairs, gradient_multipliers or {}, lambda variable: variable.name)
        summarize_norm("gradient_norm")
        pairs = pairs if clip_gradients is None else _clipped(pairs, clip_gradients)
        if "loss" in wanted:
            summary.scalar("loss", loss)
        for tag, values in ((v.name.replace(":", "_"), values_of(grad)) for grad, v in pairs if grad is not None):
            if "gradients" in wanted:
                summary.histogram(f"gradients/{tag}", values)
            if "gradient_norm" in wanted:
                summary.scalar(f"gradient_norm/{tag}", clipping.global_norm([values]))
        if clip_gradients is not None:
            summarize_norm("clipped_gradient_norm")
        update = optimizer.apply_gradients(pairs, global_step=step if increment_global_step else None, name="train")
        return with_dependencies([update], loss)
