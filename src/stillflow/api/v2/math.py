"""2.0's forms for searching and counting."""

from typing import Any

from stillflow.api import indexing, reductions
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export, named
from stillflow.core import dtypes
from stillflow.core.apply import apply


def _position(op_type: str, extreme: str) -> None:
    def function(
        input: TensorLike, axis: TensorLike = None, output_type: Any = dtypes.int64, name: str | None = None
    ) -> Any:
        return apply(op_type, input, 0 if axis is None else axis, output_type=dtypes.base(output_type), name=name)

    doc = f"The index of the first {extreme}imum along an axis."
    named(function, doc, f"compat.v2.arg{extreme}", f"compat.v2.math.arg{extreme}")


_position("ArgMax", "max")
_position("ArgMin", "min")


@export("compat.v2.math.count_nonzero")
def count_nonzero(
    input: TensorLike,
    axis: TensorLike = None,
    keepdims: bool | None = None,
    dtype: Any = dtypes.int64,
    name: str | None = None,
) -> Any:
    """How many elements are not zero, along `axis` or in all."""
    return reductions.count_nonzero(input, axis, keepdims, dtype, name)


@export("compat.v2.math.in_top_k", "compat.v2.nn.in_top_k")
def in_top_k(targets: TensorLike, predictions: TensorLike, k: TensorLike, name: str | None = None) -> Any:
    """For each row, whether its target is among the `k` best predictions."""
    return indexing.in_top_k(predictions, targets, k, name)


@export("compat.v2.math.confusion_matrix")
def confusion_matrix(
    labels: TensorLike,
    predictions: TensorLike,
    num_classes: TensorLike = None,
    weights: TensorLike = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Any:
    """How often each label (row) met each prediction (column)."""
    return indexing.confusion_matrix(labels, predictions, num_classes, dtype, name, weights)
