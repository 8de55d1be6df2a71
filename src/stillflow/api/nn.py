"""Activations, biases, moments, dropout and embeddings."""

import numbers
from typing import Any

import numpy as np

from stillflow.api import arrays, constants, indexing, linalg, math, random, reductions
from stillflow.api.arguments import TensorLike, counting, either, fixed_value
from stillflow.api.clipping import clip_by_norm
from stillflow.api.framework import dimension_value
from stillflow.api.namespace import export, named
from stillflow.api.partitioned_variables import parts_of
from stillflow.api.primitives import FUNCTIONS
from stillflow.api.replay import replayed
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.shapes import TensorShape
from stillflow.core.tensor import Tensor
from stillflow.ops import common

relu = FUNCTIONS["Relu"]


@export("nn.leaky_relu")
def leaky_relu(features: TensorLike, alpha: TensorLike = 0.2, name: str | None = None) -> Any:
    """max(x, alpha * x)."""
    with op_scope(name, "LeakyRelu", features, alpha) as scope:
        x = convert(features, name="features")
        x = math.cast(x, dtypes.float32) if x.dtype.is_integer else x
        if isinstance(alpha, numbers.Real) and not releases.LEAKY_RELU_IS_A_MAXIMUM:
            return apply("LeakyRelu", x, alpha=float(np.float32(alpha)), name=scope)
        return math.maximum(convert(alpha, x.dtype, "alpha") * x, x, scope)


@export("nn.crelu")
def crelu(features: TensorLike, name: str | None = None, axis: int = -1) -> Any:
    """The `relu` of x and of -x, joined along an axis."""
    with op_scope(name, "CRelu", features) as scope:
        x = convert(features, name="features")
        return relu(arrays.concat([x, -x], axis, scope))


@export("nn.swish")
def swish(features: TensorLike) -> Any:
    """x * sigmoid(x)."""
    x = convert(features, name="features")
    with x.graph.as_default(), counting(4):
        return x * math.sigmoid(x)


def swap_with_last(x: Tensor, axis: TensorLike) -> Any:
    """Exchanges an axis with the last one, which undoes itself."""
    axes = common.axes_below(arrays.rank(x))
    last, chosen = axes[-1], axes[axis]
    return arrays.transpose(
        x, axes + (last - chosen) * (indexing.one_hot(chosen, last + 1, 1, 0) - indexing.one_hot(last, last + 1, 1, 0))
    )


def is_last(x: Tensor, axis: TensorLike) -> bool:
    return isinstance(axis, numbers.Integral) and int(axis) in (-1, (x.spec.rank or 0) - 1)


def _softmax(op_type: str, doc: str, *paths: str) -> None:
    def function(logits: TensorLike, axis: TensorLike = None, name: str | None = None, dim: TensorLike = None) -> Any:
        x, axis = convert(logits), either("axis", axis, "dim", dim, default=-1)
        if is_last(x, axis):
            return apply(op_type, x, name=name)
        with x.graph.as_default(), counting(31):
            return arrays.identity(swap_with_last(apply(op_type, swap_with_last(x, axis)), axis), name)

    named(function, doc, *paths)


_softmax("Softmax", "e ** x, scaled to sum to 1 along an axis.", "nn.softmax", "math.softmax")
_softmax("LogSoftmax", "log(softmax(x)), without overflow.", "nn.log_softmax", "math.log_softmax")


@export("nn.bias_add")
def bias_add(value: TensorLike, bias: TensorLike, data_format: str | None = None, name: str | None = None) -> Any:
    """Adds a vector along the channel axis: the last, or the second for a format such as NCHW."""
    data_format = data_format or "NHWC"
    if not (data_format.startswith("N") and "C" in (data_format[1], data_format[-1])):
        raise ValueError(f"the data format must be like NHWC or NCHW, not {data_format!r}")
    return apply("BiasAdd", value, bias, data_format="NCHW" if data_format.startswith("NC") else "NHWC", name=name)


@export("nn.xw_plus_b")
def xw_plus_b(x: TensorLike, weights: TensorLike, biases: TensorLike, name: str | None = None) -> Any:
    """matmul(x, weights) + biases."""
    with op_scope(name, "xw_plus_b", x, weights, biases) as scope:
        return bias_add(linalg.matmul(x, weights), biases, name=scope)


@export("nn.relu_layer")
def relu_layer(x: TensorLike, weights: TensorLike, biases: TensorLike, name: str | None = None) -> Any:
    """relu(matmul(x, weights) + biases)."""
    with op_scope(name, "relu_layer", x, weights, biases) as scope:
        return relu(xw_plus_b(x, weights, biases), scope)


@export("nn.l2_loss")
def l2_loss(t: TensorLike, name: str | None = None) -> Any:
    """Half the sum of squares."""
    return apply("L2Loss", t, name=name)


@export("nn.l2_normalize", "math.l2_normalize", "linalg.l2_normalize")
@replayed
def l2_normalize(
    x: TensorLike, axis: TensorLike = None, epsilon: float = 1e-12, name: str | None = None, dim: TensorLike = None
) -> Tensor:
    """Scales to unit length along `axis`. The squared length counts as at least `epsilon`."""
    with op_scope(name, "l2_normalize", x) as scope:
        x = convert(x, name="x")
        squares = reductions.reduce_sum(math.square(x), either("axis", axis, "dim", dim), keepdims=True)
        return math.multiply(x, math.rsqrt(math.maximum(squares, epsilon)), scope)


@export("nn.moments")
@replayed
def moments(
    x: TensorLike,
    axes: Any,
    shift: TensorLike = None,
    name: str | None = None,
    keep_dims: bool | None = None,
    keepdims: bool | None = None,
) -> tuple[Tensor, Tensor]:
    """The mean, and the variance divided by n. The data is always centred first, so `shift` changes nothing."""
    with op_scope(name, "moments", x):
        x = convert(x, name="x")
        wide = math.cast(x, dtypes.float32) if x.spec.dtype is dtypes.float16 else x
        mean = reductions.reduce_mean(wide, axes, True, "mean")
        variance = reductions.reduce_mean(
            math.squared_difference(wide, arrays.stop_gradient(mean)), axes, True, "variance"
        )
        if not either("keepdims", keepdims, "keep_dims", keep_dims):
            mean, variance = arrays.squeeze(mean, axes), arrays.squeeze(variance, axes)
        return math.cast(mean, x.dtype), math.cast(variance, x.dtype)


@export("nn.zero_fraction", "math.zero_fraction")
def zero_fraction(value: TensorLike, name: str | None = None) -> Tensor:
    """The share of elements that are zero."""
    with op_scope(name, "zero_fraction", value):
        x = convert(value, name="value")
        return reductions.reduce_mean(math.cast(math.equal(x, constants.zeros([], x.dtype)), dtypes.float32))


@export("nn.dropout")
def dropout(
    x: TensorLike,
    keep_prob: TensorLike = None,
    noise_shape: TensorLike = None,
    seed: int | None = None,
    name: str | None = None,
    rate: TensorLike = None,
) -> Any:
    """Keeps each element with probability `keep_prob`, or 1 - `rate`, and scales it to keep the expected sum."""
    if (keep_prob is None) == (rate is None):
        raise ValueError("dropout needs either keep_prob or rate")
    by_rate = rate is not None or releases.DROPOUT_TAKES_A_RATE
    if rate is None and (isinstance(keep_prob, numbers.Real) or by_rate):
        rate = 1.0 - keep_prob
    if isinstance(rate, numbers.Real) and not 0 <= float(rate) < 1:
        raise ValueError(f"dropout must keep a share in (0, 1], but would keep {1 - rate}")
    with op_scope(name, "dropout", x):
        x = convert(x, name="x")
        if not x.dtype.is_floating:
            raise ValueError(f"dropout scales its input, which must be a float tensor and not {x.dtype.name}")
        if isinstance(rate, numbers.Real) and rate == 0 and by_rate:
            return x
        share = convert(rate if by_rate else keep_prob, x.dtype, "rate" if by_rate else "keep_prob")
        share.shape.assert_has_rank(0)
        floors = releases.DROPOUT_FLOORS_THE_NOISE
        if floors and by_rate:
            share = 1 - share
        if floors and share.spec.value == 1:
            fixed_value(share)  # No op will read it.
            return x
        noise = random.random_uniform(_noise_shape(x, noise_shape), seed=seed, dtype=x.dtype)
        if floors:
            result = x / share * math.floor(share + noise)
        else:
            result = x * (1 / (1 - share)) * math.cast(noise >= share, x.dtype)
        result.set_shape(x.shape)  # A placeholder for the share seldom declares its rank.
        return result


def _noise_shape(x: Tensor, shape: TensorLike) -> Any:
    """An unknown size stands for that of `x`."""
    sizes = list(map(dimension_value, shape)) if isinstance(shape, list | tuple | TensorShape) else []
    if any(size is None for size in sizes):
        return [arrays.shape(x)[axis] if size is None else size for axis, size in enumerate(sizes)]
    return arrays.shape(x) if shape is None else shape


@export("nn.embedding_lookup")
def embedding_lookup(
    params: Any,
    ids: TensorLike,
    partition_strategy: str = "mod",
    name: str | None = None,
    validate_indices: bool = True,
    max_norm: TensorLike = None,
) -> Any:
    """The rows of a table, which may be a list of shards. Ids are always validated."""
    shards = params if isinstance(params, list) else parts_of(params)
    if not shards or partition_strategy not in ("mod", "div"):
        raise ValueError("embedding_lookup needs a table, and the partition strategy 'mod' or 'div'")
    with op_scope(name, "embedding_lookup", *shards, ids) as scope:
        ids = convert(ids, name="ids")
        if len(shards) == 1:
            rows = indexing.gather(shards[0], ids, name=scope)
        else:
            rows = _sharded_rows([convert(shard) for shard in shards], ids, partition_strategy)
        if max_norm is not None:
            first = 1 if releases.MAX_NORM_SPANS_ALL_AXES_BUT_ONE else arrays.rank(ids)
            rows = clip_by_norm(rows, max_norm, common.axes_below(arrays.rank(rows), first))
        return arrays.identity(rows)


def _sharded_rows(shards: list[Tensor], ids: Tensor, strategy: str) -> Any:
    flat, count = math.cast(arrays.reshape(ids, [-1]), dtypes.int32), len(shards)
    if strategy == "mod":
        owners, places = flat % count, flat // count
    else:
        # The first `extra` shards hold one row more than the others.
        total = math.add_n([arrays.shape(shard)[0] for shard in shards])
        size, extra = total // count, total % count
        owners = math.maximum(flat // (size + 1), (flat - extra) // size)
        places = flat - owners * size - math.minimum(owners, extra)
    positions = indexing.dynamic_partition(constants.range_(arrays.size(flat)), owners, count)
    found = map(indexing.gather, shards, indexing.dynamic_partition(places, owners, count))
    rows = indexing.dynamic_stitch(positions, list(found))
    return arrays.reshape(rows, common.join(arrays.shape(ids), arrays.shape(shards[0])[1:]))
