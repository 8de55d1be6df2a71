"""2.0's forms in `tf.nn`. Dropout takes the share to drop, and cross-entropies take the labels first."""

from typing import Any

from stillflow.api import cross_entropy, nn
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export
from stillflow.core.tensor import Tensor


@export("compat.v2.nn.dropout")
def dropout(
    x: TensorLike, rate: TensorLike, noise_shape: TensorLike = None, seed: int | None = None, name: str | None = None
) -> Any:
    """Zeroes each element with probability `rate`, and scales the others to keep the expected sum."""
    if rate is None:
        raise TypeError("dropout needs a rate")
    return nn.dropout(x, None, noise_shape, seed, name, rate)


@export("compat.v2.nn.crelu")
def crelu(features: TensorLike, axis: int = -1, name: str | None = None) -> Any:
    """The `relu` of x and of -x, joined along an axis."""
    return nn.crelu(features, name, axis)


@export("compat.v2.nn.moments")
def moments(
    x: TensorLike, axes: Any, shift: TensorLike = None, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The mean, and the variance divided by n. The data is always centred first, so `shift` changes nothing."""
    return nn.moments(x, axes, shift, name, keepdims)


@export("compat.v2.nn.batch_norm_with_global_normalization")
def batch_norm_with_global_normalization(
    input: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    beta: TensorLike,
    gamma: TensorLike,
    variance_epsilon: TensorLike,
    scale_after_normalization: bool,
    name: str | None = None,
) -> Any:
    """The older form of `batch_normalization`."""
    from stillflow.api import normalization

    return normalization.batch_norm_with_global_normalization(
        input, mean, variance, beta, gamma, variance_epsilon, scale_after_normalization, name
    )


@export("compat.v2.nn.embedding_lookup")
def embedding_lookup(params: Any, ids: TensorLike, max_norm: TensorLike = None, name: str | None = None) -> Any:
    """The rows of a table, which may be a list of shards that each hold a run of rows."""
    return nn.embedding_lookup(params, ids, "div", name, max_norm=max_norm)


@export("compat.v2.nn.softmax_cross_entropy_with_logits")
def softmax_cross_entropy_with_logits(
    labels: TensorLike, logits: TensorLike, axis: int = -1, name: str | None = None
) -> Any:
    """-sum(labels * log_softmax(logits)) along an axis, with gradients for both."""
    return cross_entropy.softmax_cross_entropy_with_logits_v2(labels, logits, axis, name)


@export("compat.v2.nn.sparse_softmax_cross_entropy_with_logits")
def sparse_softmax_cross_entropy_with_logits(labels: TensorLike, logits: TensorLike, name: str | None = None) -> Any:
    """-log_softmax(logits) at each label, which is a class number."""
    return cross_entropy.sparse_softmax_cross_entropy_with_logits(logits, labels, name)


@export("compat.v2.nn.sigmoid_cross_entropy_with_logits")
def sigmoid_cross_entropy_with_logits(
    labels: TensorLike = None, logits: TensorLike = None, name: str | None = None
) -> Tensor:
    """The logistic loss of each element."""
    return cross_entropy.sigmoid_cross_entropy_with_logits(logits, labels, name)


@export("compat.v2.nn.weighted_cross_entropy_with_logits")
def weighted_cross_entropy_with_logits(
    labels: TensorLike, logits: TensorLike, pos_weight: TensorLike, name: str | None = None
) -> Tensor:
    """The logistic loss with positive labels weighted."""
    return cross_entropy.weighted_cross_entropy_with_logits(
        labels=labels, logits=logits, pos_weight=pos_weight, name=name
    )
