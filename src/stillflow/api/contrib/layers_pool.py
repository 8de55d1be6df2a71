"""The pooling functions of `contrib.layers`."""

from typing import Any

from stillflow.api import pooling
from stillflow.api.arguments import TensorLike, counting
from stillflow.api.contrib.framework_arg_scope import add_arg_scope
from stillflow.api.contrib.layers_utils import collect_named_outputs
from stillflow.api.keras.options import choice, numbers
from stillflow.api.namespace import export, named
from stillflow.api.spatial import Format
from stillflow.core.apply import convert
from stillflow.core.graph import op_scope


def _pooling(kind: str, rank: int, channels_last: str) -> None:
    def function(
        inputs: TensorLike,
        kernel_size: Any,
        stride: Any = 2,
        padding: str = "VALID",
        data_format: str = channels_last,
        outputs_collections: Any = None,
        scope: str | None = None,
    ) -> Any:
        window, strides = numbers(kernel_size, rank, "kernel_size"), numbers(stride, rank, "stride")
        padding, label = choice(padding, "padding", "valid", "same").upper(), f"{kind}Pool{'3D' * (rank == 3)}"
        with op_scope(scope, f"{kind}Pool{rank}D", inputs) as name:
            x = convert(inputs)
            with counting(1):
                y = pooling.pool(x, window, kind.upper(), padding, None, strides, label, data_format)
            return collect_named_outputs(outputs_collections, name, y)

    doc = f"The {'maximum' if kind == 'Max' else 'mean'} of each window."
    named(add_arg_scope(function), doc, f"contrib.layers.{kind.lower()}_pool{rank}d")


for _kind in "Max", "Avg":
    _pooling(_kind, 2, "NHWC")
    _pooling(_kind, 3, "NDHWC")


@export("contrib.layers.pool")
@add_arg_scope
def pool(
    inputs: TensorLike,
    kernel_size: Any,
    pooling_type: str,
    padding: str = "VALID",
    data_format: str | None = None,
    dilation_rate: Any = 1,
    stride: Any = 1,
    outputs_collections: Any = None,
    scope: str | None = None,
) -> Any:
    """Pooling, "MAX" or "AVG", of any rank."""
    with op_scope(scope, f"{pooling_type.lower()}_pool", inputs) as name:
        rank = Format.of_tensors(data_format, x := convert(inputs)).spatial
        window, rates, strides = (numbers(sizes, rank, "each size") for sizes in (kernel_size, dilation_rate, stride))
        y = pooling.pool(x, window, pooling_type, padding, rates, strides, name, data_format)
        return collect_named_outputs(outputs_collections, name, y)
