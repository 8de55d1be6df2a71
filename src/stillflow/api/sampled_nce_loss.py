"""Losses that score the true classes and a sample of the others."""

from typing import Any

from stillflow.api import arrays, constants, linalg, math, nn, reductions
from stillflow.api.arguments import TensorLike, counting
from stillflow.api.candidate_sampler import HIT_WEIGHT, log_uniform, places_among
from stillflow.api.cross_entropy import sigmoid_cross_entropy_with_logits
from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.ops.common import only_where


def _in_order(labels: Any, inputs: Any, num_true: int) -> tuple[Any, Any]:
    """Before 1.0 the inputs came first. Labels that are floats can be told by their width."""
    labels, inputs = convert(labels), convert(inputs)
    fit = [x.spec.dims is not None and x.spec.dims[1:] == (num_true,) for x in (labels, inputs)]
    swapped = labels.dtype.is_floating and (inputs.dtype.is_integer or fit == [False, True])
    return (inputs, labels) if swapped else (labels, inputs)


def _as_counted(ops: int, labels: Any, sample: Any, remove_hits: bool) -> Any:
    casts = getattr(labels, "dtype", None) is not dtypes.int64
    return counting(ops + casts + (sample is None) + 21 * bool(remove_hits))


def _logits(
    tables: Any, labels: Any, inputs: Any, sizes: Any, sample: Any, remove_hits: bool, strategy: str, seed: Any = None
) -> tuple[Any, Any]:
    """The logits of the true classes and of the candidates, each less the logarithm of its expected count."""
    num_true, num_sampled, num_classes = sizes
    labels, inputs = _in_order(labels, inputs, num_true)
    labels = math.cast(labels, dtypes.int64)
    flat = arrays.reshape(labels, [-1])
    if sample is None:
        sample = log_uniform(labels, num_true, num_sampled, True, num_classes, seed)
    sampled, *counts = map(arrays.stop_gradient, sample)
    sampled, count = math.cast(sampled, dtypes.int64), arrays.size(flat)
    # One lookup for each table keeps its update a single sparse one.
    ids = arrays.concat([flat, sampled], 0)
    weights, biases = (math.cast(nn.embedding_lookup(table, ids, strategy), inputs.dtype) for table in tables)
    rows = arrays.reshape(weights[:count], [-1, num_true, arrays.shape(weights)[1]])
    true = reductions.reduce_sum(inputs[:, None] * rows, 2) + arrays.reshape(biases[:count], [-1, num_true])
    others = linalg.matmul(inputs, weights[count:], transpose_b=True) + biases[count:]
    if remove_hits:
        places = places_among(arrays.reshape(flat, [-1, num_true]), sampled)
        hits = reductions.reduce_any(math.equal(places[:, :, None], constants.range_(arrays.size(sampled))), 1)
        others += only_where(hits, convert(max(float(HIT_WEIGHT), float(inputs.dtype.min)), inputs.dtype))
    true_count, sampled_count = (math.cast(math.log(expected), inputs.dtype) for expected in counts)
    return true - true_count, others - sampled_count


def _joined(true: Any, others: Any, num_true: int) -> tuple[Any, Any]:
    """All logits, and their targets."""
    targets = [constants.ones_like(true) / num_true, constants.zeros_like(others)]
    return arrays.concat([true, others], 1), arrays.concat(targets, 1)


@export("nn.nce_loss")
def nce_loss(
    weights: Any,
    biases: Any,
    labels: TensorLike,
    inputs: TensorLike,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = False,
    partition_strategy: str = "mod",
    name: str | None = "nce_loss",
) -> Any:
    """For each example, the logistic loss of telling its true classes from sampled noise."""
    with op_scope(name, "nce_loss", labels, inputs), _as_counted(108, labels, sampled_values, remove_accidental_hits):
        options = (num_true, num_sampled, num_classes), sampled_values, remove_accidental_hits, partition_strategy
        logits, targets = _joined(*_logits((weights, biases), labels, inputs, *options), num_true)
        return reductions.reduce_sum(sigmoid_cross_entropy_with_logits(labels=targets, logits=logits), 1)


@export("nn.sampled_softmax_loss")
def sampled_softmax_loss(
    weights: Any,
    biases: Any,
    labels: TensorLike,
    inputs: TensorLike,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = True,
    partition_strategy: str = "mod",
    name: str | None = "sampled_softmax_loss",
    seed: int | None = None,
) -> Any:
    """For each example, the cross-entropy of a softmax over its true classes and a sample of the others."""
    with (
        op_scope(name, "sampled_softmax_loss", labels, inputs),
        _as_counted(118, labels, sampled_values, remove_accidental_hits),
    ):
        options = (num_true, num_sampled, num_classes), sampled_values, remove_accidental_hits, partition_strategy
        logits, targets = _joined(*_logits((weights, biases), labels, inputs, *options, seed), num_true)
        return apply("SoftmaxCrossEntropyWithLogits", logits, targets)[0]


@export("compat.v2.nn.nce_loss")
def nce_loss_v2(
    weights: Any,
    biases: Any,
    labels: TensorLike,
    inputs: TensorLike,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = False,
    name: str | None = "nce_loss",
) -> Any:
    """`nce_loss`, with shards that hold consecutive classes."""
    options = num_sampled, num_classes, num_true, sampled_values, remove_accidental_hits
    return nce_loss(weights, biases, labels, inputs, *options, "div", name)


@export("compat.v2.nn.sampled_softmax_loss")
def sampled_softmax_loss_v2(
    weights: Any,
    biases: Any,
    labels: TensorLike,
    inputs: TensorLike,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = True,
    seed: int | None = None,
    name: str | None = "sampled_softmax_loss",
) -> Any:
    """`sampled_softmax_loss`, with shards that hold consecutive classes."""
    options = num_sampled, num_classes, num_true, sampled_values, remove_accidental_hits
    return sampled_softmax_loss(weights, biases, labels, inputs, *options, "div", name, seed)
