"""Grayscale dilation and erosion."""

import functools
from typing import Any

import numpy as np

from stillflow.api import arrays, constants, indexing, math
from stillflow.api.arguments import TensorLike, counting, either
from stillflow.api.blocks import extract_patches
from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.apply import convert
from stillflow.core.errors import UnsupportedError
from stillflow.core.graph import op_scope
from stillflow.ops.common import join


@export("nn.dilation2d")
def dilation2d(
    input: TensorLike,
    filter: TensorLike = None,
    strides: Any = None,
    rates: Any = None,
    padding: Any = None,
    name: str | None = None,
    filters: TensorLike = None,
    dilations: Any = None,
) -> Any:
    """In each channel, the largest sum of a window's cell and the filter's. The first of equals gets the gradient."""
    filter, rates = either("filters", filters, "filter", filter), either("dilations", dilations, "rates", rates)
    with op_scope(name, "Dilation2D", input, filter) as scope:
        x = convert(input, name="input")
        w = convert(filter, x.dtype, "filter")
        x.shape.with_rank(4)[3:].assert_is_compatible_with(w.shape.with_rank(3)[2:])
        if not w.shape[:2].is_fully_defined():
            raise UnsupportedError(f"stillflow needs the filter's height and width, but its shape is {w.shape}")
        height, width = w.shape[:2].as_list()

        def windows(images: Any) -> Any:
            patches = extract_patches(images, [1, height, width, 1], strides, rates, padding)
            return arrays.reshape(patches, join(arrays.shape(patches)[:3], [height * width], arrays.shape(images)[3:]))

        inside = windows(constants.ones_like(x[:1, :, :, :1], dtypes.float32)) > 0
        floor = np.array(x.dtype.min, x.spec.dtype.numpy)
        sums = windows(x) + arrays.reshape(w, [height * width, -1])
        cells = indexing.where_v2(inside & (sums >= floor), sums, floor)
        largest = functools.reduce(math.maximum, arrays.unstack(cells, height * width, 3))
        with counting(0):
            return arrays.identity(largest, scope)


@export("nn.erosion2d")
def erosion2d(value: TensorLike, kernel: TensorLike, strides: Any, rates: Any, padding: str, name: Any = None) -> Any:
    """The smallest difference of a window's cell and the mirrored filter's."""
    with op_scope(name, "erosion2d", value, kernel):
        return -dilation2d(-convert(value), arrays.reverse(kernel, [0, 1]), strides, rates, padding)


def _channels_last(data_format: str) -> None:
    if data_format != "NHWC":
        raise ValueError(f"the data format must be NHWC, not {data_format!r}")


@export("compat.v2.nn.dilation2d")
def dilation2d_v2(
    input: TensorLike,
    filters: TensorLike,
    strides: Any,
    padding: str,
    data_format: str,
    dilations: Any,
    name: Any = None,
) -> Any:
    """In each channel, the largest sum of a window's cell and the filter's."""
    _channels_last(data_format)
    return dilation2d(input, filters, strides, dilations, padding, name)


@export("compat.v2.nn.erosion2d")
def erosion2d_v2(
    value: TensorLike,
    filters: TensorLike,
    strides: Any,
    padding: str,
    data_format: str,
    dilations: Any,
    name: Any = None,
) -> Any:
    """The smallest difference of a window's cell and the mirrored filter's."""
    _channels_last(data_format)
    return erosion2d(value, filters, strides, dilations, padding, name)
