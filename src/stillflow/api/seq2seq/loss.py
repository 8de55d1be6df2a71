"""Weighted cross-entropy over sequences, given as tensors or as lists of steps."""

import inspect
from typing import Any

from stillflow.api import arrays, math, reductions
from stillflow.api.arguments import TensorLike
from stillflow.api.cross_entropy import sparse_softmax_cross_entropy_with_logits
from stillflow.api.namespace import export
from stillflow.api.rnn.recurrence import size_of
from stillflow.core import dims as dims_
from stillflow.core import dtypes, releases
from stillflow.core.apply import convert
from stillflow.core.graph import op_scope


def legacy(name: str) -> tuple[str, str]:
    """Where the functions for lists of steps are found."""
    return f"contrib.legacy_seq2seq.{name}", f"nn.seq2seq.{name}"


def _cross_entropy(function: Any, logits: Any, labels: Any, logits_first: bool) -> Any:
    """Early releases passed a program's function its arguments by position."""
    if function is None:
        return sparse_softmax_cross_entropy_with_logits(labels=arrays.reshape(labels, [-1]), logits=logits)
    try:
        inspect.signature(function).bind(labels=labels, logits=logits)
    except TypeError:
        return function(logits, labels) if logits_first else function(labels, logits)
    return function(labels=labels, logits=logits)


@export("contrib.seq2seq.sequence_loss")
def sequence_loss(
    logits: TensorLike,
    targets: TensorLike,
    weights: TensorLike,
    average_across_timesteps: bool = True,
    average_across_batch: bool = True,
    sum_over_timesteps: Any = False,
    sum_over_batch: Any = False,
    softmax_loss_function: Any = None,
    name: str | None = None,
) -> Any:
    """The loss of [batch, steps, classes] logits. An average divides by the weights, a sum by the number not zero."""
    if callable(sum_over_timesteps):  # The function once came sixth, and then the name.
        softmax_loss_function, name = sum_over_timesteps, name or sum_over_batch or None
        sum_over_timesteps = sum_over_batch = False
    averaged = [axis for axis, chosen in enumerate([average_across_batch, average_across_timesteps]) if chosen]
    summed = [axis for axis, chosen in enumerate([sum_over_batch, sum_over_timesteps]) if chosen]
    if averaged and summed:
        raise ValueError("sequence_loss can either average or sum; turn off both average_across_ options to sum")
    with op_scope(name, "sequence_loss", logits, targets, weights):
        logits, targets, weights = convert(logits), convert(targets), convert(weights)
        for what, tensor, rank in ("logits", logits, 3), ("targets", targets, 2), ("weights", weights, 2):
            dims_.with_rank(tensor.spec.dims, rank, what)
        rows, labels = arrays.reshape(logits, [-1, size_of(logits, 2)]), arrays.reshape(targets, [-1])
        losses = _cross_entropy(softmax_loss_function, rows, labels, True) * arrays.reshape(weights, [-1])
        losses = arrays.reshape(losses, [size_of(logits, 0), size_of(logits, 1)])
        if not (axes := averaged or summed):
            return losses
        counts = weights if averaged else math.cast(math.not_equal(weights, 0), losses.dtype)
        return math.div_no_nan(reductions.reduce_sum(losses, axes), reductions.reduce_sum(counts, axes))


@export(*legacy("sequence_loss_by_example"))
def sequence_loss_by_example(
    logits: Any,
    targets: Any,
    weights: Any,
    average_across_timesteps: bool = True,
    softmax_loss_function: Any = None,
    name: str | None = None,
) -> Any:
    """The weighted loss of each sequence, from lists with an entry for each step."""
    if not len(logits) == len(targets) == len(weights):
        raise ValueError(f"there are {len(logits)} logits, {len(targets)} targets and {len(weights)} weights")
    with op_scope(name, "sequence_loss_by_example", *logits, *targets, *weights):
        logits_first = bool(releases.LOSS_FUNCTIONS_TAKE_LOGITS_FIRST)
        steps = zip(logits, targets, weights, strict=True)
        total = math.add_n([_cross_entropy(softmax_loss_function, x, y, logits_first) * w for x, y, w in steps])
        return total / (math.add_n(list(weights)) + 1e-12) if average_across_timesteps else total


@export(*legacy("sequence_loss"))
def loss_of_steps(
    logits: Any,
    targets: Any,
    weights: Any,
    average_across_timesteps: bool = True,
    average_across_batch: bool = True,
    softmax_loss_function: Any = None,
    name: str | None = None,
) -> Any:
    """The mean or the sum of `sequence_loss_by_example`."""
    with op_scope(name, "sequence_loss", *logits, *targets, *weights):
        losses = sequence_loss_by_example(logits, targets, weights, average_across_timesteps, softmax_loss_function)
        total = reductions.reduce_sum(losses)
        return (
            total / math.cast(arrays.shape(targets[0])[0], dtypes.base(total.dtype)) if average_across_batch else total
        )
