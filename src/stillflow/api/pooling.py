"""Maximum and average pooling in one to three dimensions."""

from collections.abc import Callable
from typing import Any, NamedTuple

from stillflow.api import blocks
from stillflow.api.arguments import TensorLike, counting, either
from stillflow.api.namespace import export, named
from stillflow.api.spatial import SPACE_TO_BATCH_OPS, Format
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor

_DOCS = {"Max": "The maximum of each window.", "Avg": "The mean of each window. Padding does not count."}


class MaxPoolWithArgmax(NamedTuple):
    """The maxima, and where they were."""

    output: Tensor
    argmax: Tensor


def _pool(kind: str, form: Format, x: Tensor, ksize: Any, strides: Any, padding: str, scope: str) -> Tensor:
    op_type, attrs = f"{kind}Pool{'3D' * (form.spatial == 3)}", form.attrs(ksize=ksize, strides=strides)
    return form.fitted(form.as_images(lambda x: apply(op_type, x, padding=padding, name=scope, **attrs), x), x)


def _pooling(kind: str, spatial: int | None, default_name: str | None, *paths: str) -> Callable[..., Tensor]:
    usual_format = Format(spatial, False).name if spatial else None

    def function(
        input: TensorLike,
        ksize: Any,
        strides: Any,
        padding: str,
        data_format: str | None = usual_format,
        name: Any = None,
    ) -> Tensor:
        count = spatial or Format.of_tensors(data_format, input := convert(input)).spatial
        usual = {1: f"{kind}Pool1{'d' if kind == 'Max' else 'D'}", 2: f"{kind}Pool", 3: f"{kind}Pool3D"}[count]
        with op_scope(name, default_name or usual, input) as scope:
            x = convert(input, name="input")
            return _pool(kind, Format.of(count, data_format), x, ksize, strides, padding, scope)

    return named(function, _DOCS[kind], *paths)


def _older(kind: str, default_name: str, path: str) -> Callable[..., Tensor]:
    def function(
        value: TensorLike = None,
        ksize: Any = None,
        strides: Any = None,
        padding: Any = None,
        data_format: str | None = "NHWC",
        name: str | None = None,
        input: TensorLike = None,
    ) -> Tensor:
        x = either("input", input, "value", value)
        with op_scope(name, default_name, x) as scope:
            return _pool(kind, Format.of(2, data_format), convert(x, name="input"), ksize, strides, padding, scope)

    return named(function, _DOCS[kind], path)


max_pool = _older("Max", "MaxPool", "nn.max_pool")
avg_pool = _older("Avg", "AvgPool", "nn.avg_pool")
_older("Avg", "AvgPool", "nn.avg_pool2d")
_pooling("Max", None, None, "nn.max_pool_v2", "compat.v2.nn.max_pool")
_pooling("Avg", None, None, "nn.avg_pool_v2", "compat.v2.nn.avg_pool")
_pooling("Max", 1, None, "nn.max_pool1d")
_pooling("Avg", 1, None, "nn.avg_pool1d")
_pooling("Max", 2, "MaxPool2d", "nn.max_pool2d")
_pooling("Avg", 2, "AvgPool2D", "compat.v2.nn.avg_pool2d")
_pooling("Max", 3, None, "nn.max_pool3d")
_pooling("Avg", 3, None, "nn.avg_pool3d")


@export("nn.pool")
def pool(
    input: TensorLike,
    window_shape: Any,
    pooling_type: str,
    padding: str,
    dilation_rate: Any = None,
    strides: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Any = None,
) -> Tensor:
    """Pooling, "MAX" or "AVG", in as many dimensions as the window has."""
    if pooling_type not in ("MAX", "AVG"):
        raise ValueError(f"the pooling type must be 'MAX' or 'AVG', not {pooling_type!r}")
    form = Format.of(len(window_shape), data_format)
    dilations = either("dilations", dilations, "dilation_rate", dilation_rate)
    with op_scope(name, f"{pooling_type.lower()}_pool", input) as scope:
        x = convert(input, name="input")
        x.graph.count_ops(1)
        if not form.dilates(dilations, strides):
            return _pool(pooling_type.title(), form, x, window_shape, strides, padding, scope)
        if padding != "VALID":
            raise ValueError("dilated pooling takes only VALID padding")
        with counting(SPACE_TO_BATCH_OPS + (4 if form.spatial == 1 else 1)):
            # The cells of a window become neighbours when each phase of the dilation is an example of its own.
            rates, sizes = form.each_axis(dilations, "dilations")[1:], blocks.sizes_of(x, form.spatial + 2)[1:]
            spare = [[0, -size % rate] if rate > 1 else [0, 0] for size, rate in zip(sizes, rates, strict=True)]
            x = blocks.space_to_batch_nd(x, rates, spare)
            x = _pool(pooling_type.title(), form, x, window_shape, 1, padding, scope)
            return blocks.batch_to_space_nd(x, rates, spare)


@export("compat.v2.nn.pool")
def pool_v2(
    input: TensorLike,
    window_shape: Any,
    pooling_type: str,
    strides: Any = None,
    padding: str = "VALID",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Pooling, "MAX" or "AVG", in as many dimensions as the window has."""
    return pool(input, window_shape, pooling_type, padding, dilations, strides, name, data_format)


@export("compat.v2.nn.max_pool_with_argmax")
def max_pool_with_argmax_v2(
    input: TensorLike,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str = "NHWC",
    output_dtype: Any = dtypes.int64,
    include_batch_in_index: bool = False,
    name: str | None = None,
) -> Any:
    """The maximum of each window, and its index in the flattened image or batch."""
    if data_format != "NHWC":
        raise ValueError(f"max_pool_with_argmax takes only the data format NHWC, not {data_format!r}")
    attrs = Format(2, False).attrs(ksize=ksize, strides=strides)
    attrs |= {
        "padding": padding,
        "Targmax": dtypes.as_dtype(output_dtype),
        "include_batch_in_index": include_batch_in_index,
    }
    return MaxPoolWithArgmax(*apply("MaxPoolWithArgmax", input, name=name, **attrs))


@export("nn.max_pool_with_argmax")
def max_pool_with_argmax(
    input: TensorLike,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str = "NHWC",
    Targmax: Any = None,
    name: str | None = None,
    output_dtype: Any = None,
    include_batch_in_index: bool = False,
) -> Any:
    """The maximum of each window, and its index in the flattened image or batch."""
    dtype = either("output_dtype", output_dtype, "Targmax", Targmax, default=dtypes.int64)
    return max_pool_with_argmax_v2(input, ksize, strides, padding, data_format, dtype, include_batch_in_index, name)
