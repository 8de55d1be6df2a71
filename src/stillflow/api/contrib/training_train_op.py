"""Training ops that give their loss, as `contrib.training` and `slim.learning` make them."""

from collections.abc import Callable, Mapping
from typing import Any

from stillflow.api import clipping, math, summary
from stillflow.api.framework import GraphKeys, add_to_collection, get_collection, name_scope
from stillflow.api.internals import with_dependencies
from stillflow.api.namespace import export
from stillflow.api.train.global_step import get_or_create_global_step
from stillflow.api.train.monitored_session import MonitoredTrainingSession
from stillflow.api.train.optimizer import Optimizer
from stillflow.core import releases
from stillflow.core.indexed_slices import IndexedSlices

Pairs = list[tuple[Any, Any]]
USE_DEFAULT = 0


def _changed(grad: Any, change: Callable[[Any], Any]) -> Any:
    """A gradient with other values. A sparse one stays sparse."""
    if isinstance(grad, IndexedSlices):
        return grad.with_values(change(grad.values))
    return None if grad is None else change(grad)


def values_of(grad: Any) -> Any:
    return grad.values if isinstance(grad, IndexedSlices) else grad


def multiplied(pairs: Pairs, multipliers: Mapping[Any, Any], name: Callable[[Any], str]) -> Pairs:
    """The multipliers are found by variable, or else by its name."""

    def scaled(grad: Any, variable: Any) -> Any:
        if (factor := multipliers.get(variable, multipliers.get(name(variable)))) is None:
            return grad
        return _changed(grad, lambda values: values * math.cast(factor, values.dtype))

    return [(scaled(grad, variable), variable) for grad, variable in pairs]


def after_updates(loss: Any, update_ops: Any) -> Any:
    """The loss, once these ops have run, or by default those of the collection."""
    updates = get_collection(GraphKeys.UPDATE_OPS) if update_ops is None else list(update_ops)
    return with_dependencies(updates, loss) if updates else loss


@export("contrib.training.multiply_gradients", "contrib.slim.learning.multiply_gradients")
def multiply_gradients(grads_and_vars: Pairs, gradient_multipliers: Mapping[Any, Any]) -> Pairs:
    """Scales the gradients of some variables, which are given themselves or by the names of their ops."""
    if not (isinstance(grads_and_vars, list) and isinstance(gradient_multipliers, dict) and gradient_multipliers):
        raise ValueError("multiply_gradients needs a list of (gradient, variable) and a dict that is not empty")
    for grad, variable in grads_and_vars:
        if grad is None and (variable in gradient_multipliers or variable.op.name in gradient_multipliers):
            raise ValueError(f"{variable.op.name} has a multiplier, but no gradient")
    return multiplied(grads_and_vars, gradient_multipliers, lambda variable: variable.op.name)


@export("contrib.training.clip_gradient_norms", "contrib.slim.learning.clip_gradient_norms")
def clip_gradient_norms(gradients_to_variables: Pairs, max_norm: Any) -> Pairs:
    """Clips each gradient by its own norm."""
    return [(_changed(grad, lambda x: clipping.clip_by_norm(x, max_norm)), var) for grad, var in gradients_to_variables]


@export("contrib.training.clip_gradient_norms_fn")
def clip_gradient_norms_fn(max_norm: Any) -> Callable[[Pairs], Pairs]:
    """`clip_gradient_norms`, as a `transform_grads_fn`."""
    return lambda pairs: clip_gradient_norms(pairs, max_norm)


def _summaries(pairs: Pairs, separator: str) -> list[Any]:
    present = [(f"{var.op.name}{separator}gradient", values_of(grad)) for grad, var in pairs if grad is not None]
    return [
        made
        for tag, values in present
        for made in (summary.histogram(tag, values), summary.scalar(f"{tag}_norm", clipping.global_norm([values])))
    ]


@export("contrib.training.add_gradients_summaries")
def add_gradients_summaries(grads_and_vars: Pairs) -> list[Any]:
    """Summaries of each gradient and of its norm."""
    return _summaries(grads_and_vars, "_")


@export("contrib.slim.learning.add_gradients_summaries")
def add_slim_summaries(grads_and_vars: Pairs) -> list[Any]:
    """Summaries of each gradient and of its norm, in the scope of its variable."""
    return _summaries(grads_and_vars, "/")


@export("contrib.training.create_train_op")
def create_train_op(
    total_loss: Any,
    optimizer: Any,
    global_step: Any = USE_DEFAULT,
    update_ops: Any = None,
    variables_to_train: Any = None,
    transform_grads_fn: Callable[[Pairs], Pairs] | None = None,
    summarize_gradients: bool = False,
    gate_gradients: int = Optimizer.GATE_OP,
    aggregation_method: Any = None,
    colocate_gradients_with_ops: bool = False,
    check_numerics: bool = True,
) -> Any:
    """A tensor that runs the update ops, takes a step, and gives the loss from before it."""
    step = get_or_create_global_step() if global_step is USE_DEFAULT else global_step
    loss = after_updates(total_loss, update_ops)
    pairs = optimizer.compute_gradients(
        loss,
        get_collection(GraphKeys.TRAINABLE_VARIABLES) if variables_to_train is None else variables_to_train,
        gate_gradients=gate_gradients,
        aggregation_method=aggregation_method,
        colocate_gradients_with_ops=colocate_gradients_with_ops,
    )
    pairs = transform_grads_fn(pairs) if transform_grads_fn else pairs
    if summarize_gradients:
        with name_scope("summarize_grads"):
            add_gradients_summaries(pairs)
    update = optimizer.apply_gradients(pairs, global_step=step)
    with name_scope("train_op"):
        checked = math.check_numerics(loss, "LossTensor is inf or nan") if check_numerics else loss
        add_to_collection(GraphKeys.TRAIN_OP, train_op := with_dependencies([update], checked))
    return train_op


@export("contrib.slim.learning.create_train_op")
def create_slim_train_op(
    total_loss: Any,
    optimizer: Any,
    global_step: Any = USE_DEFAULT,
    update_ops: Any = None,
    variables_to_train: Any = None,
    clip_gradient_norm: float = 0,
    summarize_gradients: bool = False,
    gate_gradients: int = Optimizer.GATE_OP,
    aggregation_method: Any = None,
    colocate_gradients_with_ops: bool = False,
    gradient_multipliers: Any = None,
    check_numerics: bool = True,
) -> Any:
    """`contrib.training.create_train_op`, with gradients that are scaled and then clipped as asked."""

    def transform(pairs: Pairs) -> Pairs:
        pairs = multiply_gradients(pairs, gradient_multipliers) if gradient_multipliers else pairs
        return clip_gradient_norms(pairs, clip_gradient_norm) if clip_gradient_norm > 0 else pairs

    step = USE_DEFAULT if global_step is None and releases.SLIM_HAS_ITS_OWN_LOOPS else global_step
    options = summarize_gradients, gate_gradients, aggregation_method, colocate_gradients_with_ops, check_numerics
    return create_train_op(total_loss, optimizer, step, update_ops, variables_to_train, transform, *options)


@export("contrib.training.train")
def train(
    train_op: Any,
    logdir: Any,
    master: str = "",
    is_chief: bool = True,
    scaffold: Any = None,
    hooks: Any = None,
    chief_only_hooks: Any = None,
    save_checkpoint_secs: Any = 600,
    save_summaries_steps: Any = 100,
    config: Any = None,
    max_wait_secs: float = 7200,
    run_metadata: Any = None,
) -> Any:
    """Runs the op in a `MonitoredTrainingSession` until a hook stops it, and gives the last loss."""
    if logdir is None and is_chief and (save_summaries_steps or save_checkpoint_secs):
        raise ValueError("without a logdir, save_summaries_steps and save_checkpoint_secs must be None")
    saving, loss = (save_checkpoint_secs, save_summaries_steps), None
    with MonitoredTrainingSession(
        master, is_chief, logdir, scaffold, hooks, chief_only_hooks, *saving, config=config, max_wait_secs=max_wait_secs
    ) as session:
        while not session.should_stop():
            loss = session.run(train_op, run_metadata=run_metadata)
    return loss
