"""Dilating any operation on windows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stillflow.api import arrays, blocks, indexing
from stillflow.api.arguments import TensorLike, fixed_value
from stillflow.api.namespace import export
from stillflow.api.shape_arithmetic import required_space_to_batch_paddings
from stillflow.core import dtypes
from stillflow.core.apply import convert


@export("nn.with_space_to_batch")
def with_space_to_batch(
    input: TensorLike,
    dilation_rate: Any,
    padding: str,
    op: Callable[[Any, int, str], Any],
    filter_shape: TensorLike = None,
    spatial_dims: Any = None,
    data_format: str | None = None,
) -> Any:
    """Calls `op(input, spatial axes, padding)` on a batch that holds each phase of the dilation as an example."""
    x, rates = convert(input, name="input"), fixed_value(convert(dilation_rate, dtypes.int32))
    if rates is None or rates.ndim != 1 or rates.min() < 1:
        raise ValueError(f"dilation_rate must be a constant vector of positive numbers, not {dilation_rate}")
    start = 2 if (data_format or "").startswith("NC") else 1
    axes = list(range(start, start + len(rates)) if spatial_dims is None else spatial_dims)
    if len(axes) != len(rates) or axes != sorted(set(axes)) or axes[0] < 1:
        raise ValueError(f"spatial_dims must be {len(rates)} rising axes after the first, not {axes}")
    if rates.max() == 1:
        return op(x, len(rates), padding)
    if padding != "VALID" and (padding != "SAME" or filter_shape is None):
        raise ValueError(f"the padding must be 'VALID', or 'SAME' together with filter_shape, not {padding!r}")
    # The axes between the spatial ones get blocks of one cell.
    block, spare = np.ones(axes[-1], np.int32), convert(np.zeros(axes[-1], np.int32))
    block[places := np.subtract(axes, 1)] = rates
    if padding == "SAME":
        reach = (convert(filter_shape, dtypes.int32)[: len(rates)] - 1) * rates
        spare = indexing.scatter_nd(places[:, None], reach, [len(block)])
    base = arrays.stack([spare // 2, spare - spare // 2], 1)
    sizes = blocks.sizes_of(x)[1 : 1 + len(block)]
    paddings, crops = required_space_to_batch_paddings(sizes, block, base)
    return blocks.batch_to_space_nd(op(blocks.space_to_batch_nd(x, block, paddings), len(rates), "VALID"), block, crops)
