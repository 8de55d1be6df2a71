"""The convolutions that TensorFlow's CPU kernels refuse or get wrong: most dilated ones, and some strided ones."""

import functools
import math
from typing import Any

import numpy as np

from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.spec import Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.formats.writing.scratch import Rule, theirs
from stillflow.ops.common import cast, join, shape_of


def rule_for(op: Operation) -> Rule | None:
    """How to write the op, if it is such a convolution."""
    if op.type.startswith("Depthwise") and _is_one_row(op):
        return functools.partial(_with_equal_strides, op.type)
    if "Conv" not in op.type or op.type == "Conv2D" or max(op.attrs.get("dilations", ()), default=1) == 1:
        return None
    return functools.partial(_interleaved, op.type) if max(op.attrs["strides"]) == 1 else None


def _is_one_row(op: Operation) -> bool:
    """Whether it strides along sequences, which TensorFlow does only with the same stride for their single row."""
    image, axis = op.outputs[0] if "Input" in op.type else op.inputs[0], op.attrs["data_format"].index("H")
    return bool(image.spec.dims and image.spec.dims[axis] == 1 and len(set(op.attrs["strides"][axis:][:2])) > 1)


def _with_equal_strides(op_type: str, *given: Tensor, strides: tuple[int, ...], **attrs: Any) -> None:
    axis = attrs["data_format"].index("H")
    apply(op_type, *given, strides=(*strides[:axis], strides[axis + 1], *strides[axis + 1 :]), **attrs)


def _interleaved(
    op_type: str,
    *given: Tensor,
    dilations: tuple[int, ...],
    padding: str,
    data_format: str,
    explicit_paddings: tuple[int, ...] = (),
    **attrs: Any,
) -> None:
    """A dilated convolution is a plain one over each set of interleaved cells."""
    rank = len(data_format)
    order = [0, *range(2, rank), 1] if data_format[1] == "C" else list(range(rank))
    rates = [dilations[axis] for axis in order[1:-1]]
    wanted = 0 if "Input" in op_type else 1 if "Filter" in op_type else 2
    x_shape, w_shape = (cast(given[i], dtypes.int32) if i == wanted else shape_of(given[i]) for i in (0, 1))
    x_shape = apply("GatherV2", x_shape, order, 0)
    if padding == "SAME":
        spare = (w_shape[:-2] - 1) * rates
        before, after = spare // 2, spare - spare // 2
    else:
        before, after = np.array(explicit_paddings or [0] * 2 * rank, np.int32).reshape(-1, 2)[order[1:-1]].T
    filler = -(sizes := x_shape[1:-1] + before + after) % rates
    pads, crops = apply("Pack", before, filler + after, axis=1), apply("Pack", filler * 0, filler, axis=1)

    def moved(op_type: str, x: Tensor, margins: Tensor) -> Any:
        return theirs(op_type, x, rates, margins, outputs=[Spec(x.spec.dtype, (None,) * rank)])

    def spread(x: Tensor, margins: Tensor) -> Any:
        return moved("SpaceToBatchND", x if order[1] == 1 else apply("Transpose", x, order), margins)

    first = (
        spread(given[0], pads)
        if wanted
        else join(x_shape[:1] * math.prod(rates), (sizes + filler) // rates, x_shape[-1:])
    )
    operands = first, given[1], *(spread(y, crops) for y in given[2:])
    layout = "".join(data_format[axis] for axis in order)
    result = apply(op_type, *operands, dilations=(1,) * rank, padding="VALID", data_format=layout, **attrs)
    if wanted != 1:
        result = moved("BatchToSpaceND", result, crops if wanted else pads)
        if order[1] != 1:
            apply("Transpose", result, np.argsort(order))
