"""The op types that TensorFlow has only for gradients. Where it can, each uses the rule of our forward op."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from stillflow.api import arrays, constants, indexing, math, normalization, reductions
from stillflow.api.graph_import.composites import Channels
from stillflow.api.graph_import.converters import converts
from stillflow.autodiff.reverse import backpropagate
from stillflow.core import registry
from stillflow.core.apply import apply, convert
from stillflow.core.tensor import Tensor


def _by_rule(op_type: str, grad: Tensor, x: Tensor, position: int = 0, **attrs: Any) -> Any:
    """`x` is the forward op's input or its output: whichever the rule looks at."""
    rules: Any = registry.lookup(op_type).gradient
    return rules[position](SimpleNamespace(inputs=[x], outputs=[x], attrs=attrs), grad)


def pulled_back(function: Callable[[Tensor], Tensor], x: Tensor, grad: Tensor) -> Tensor:
    """The gradient of a function's argument, given that of its result."""
    x = apply("Identity", x)
    return convert(backpropagate([(function(x), grad)], [x])[0])


def _gradient_first(op_type: str) -> None:
    converts(f"{op_type}Grad", "alpha")(lambda grad, x, **attrs: _by_rule(op_type, grad, x, **attrs))


for _kind in "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign":
    _gradient_first(_kind)
converts("RsqrtGrad")(lambda y, grad: _by_rule("Rsqrt", grad, y))
converts("ReciprocalGrad InvGrad")(lambda y, grad: _by_rule("Reciprocal", grad, y))
converts("BiasAddGrad", "data_format")(lambda grad, **attrs: _by_rule("BiasAdd", grad, grad, 1, **attrs))


@converts("LRNGrad", "depth_radius bias alpha beta")
def _lrn(grad: Tensor, x: Tensor, y: Tensor, **attrs: Any) -> Tensor:
    return pulled_back(lambda x: normalization.lrn(x, **attrs), x, grad)


@converts("MirrorPadGrad")
def _mirror_pad(grad: Tensor, paddings: Tensor, *, mode: str) -> Tensor:
    shape = arrays.shape(grad, out_type=paddings.dtype) - reductions.reduce_sum(paddings, 1)
    return pulled_back(lambda x: apply("MirrorPad", x, paddings, mode=mode), constants.zeros(shape, grad.dtype), grad)


@converts("MaxPoolGradWithArgmax", "ksize strides padding include_batch_in_index")
def _max_pool(x: Tensor, grad: Tensor, places: Tensor, *, include_batch_in_index: bool, **_: Any) -> Any:
    size, batch = arrays.size(x, out_type=places.dtype), arrays.shape(x, out_type=places.dtype)[0]
    if not include_batch_in_index:
        places += arrays.reshape(constants.range_(batch) * (size // math.maximum(batch, 1)), [-1, 1, 1, 1])
    return arrays.reshape(apply("UnsortedSegmentSum", grad, places, size), arrays.shape(x))


@converts("ConcatOffset")
def _concat_offsets(axis: Tensor, *shapes: Tensor) -> list[Tensor]:
    """Where each piece of a concatenation starts."""
    rank = arrays.size(shapes[0])
    along, offsets = indexing.one_hot(axis % rank, rank, dtype=axis.dtype), [constants.zeros_like(shapes[0])]
    for shape in shapes[:-1]:
        offsets.append(offsets[-1] + shape * along)
    return offsets


@converts("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3")
def _batch_norm(
    grad: Tensor,
    x: Tensor,
    scale: Tensor,
    mean: Tensor,
    variance: Tensor,
    *_: Tensor,
    epsilon: float,
    data_format: str,
    is_training: bool,
) -> Any:
    channels = Channels(x, data_format)
    spread, factor, wide = channels.spread, math.rsqrt(variance + epsilon), math.cast(grad, channels.dtype)
    normal = (channels.x - spread(mean)) * spread(factor)
    of_scale, of_offset = (reductions.reduce_sum(term, channels.axes) for term in (wide * normal, wide))
    if is_training:
        count = channels.count(mean)
        wide = wide - spread(of_offset / count) - normal * spread(of_scale / count)
    unused = constants.zeros([0], channels.dtype) if is_training else constants.zeros_like(mean)
    return math.cast(wide * spread(scale * factor), x.dtype), of_scale, of_offset, unused, unused
