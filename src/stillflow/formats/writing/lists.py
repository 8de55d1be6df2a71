"""Our list ops as TensorFlow's `TensorList` ops. Each rule gives the wires of the outputs."""

import functools
from collections.abc import Callable
from typing import Any

from stillflow.core import dtypes
from stillflow.core.dtypes import DType
from stillflow.formats.writing.nodes import VARIANT, Scope, Wire
from stillflow.formats.writing.values import ANY_SHAPE, Value, at_depth, plain


def _length(scope: Scope, items: Value) -> Wire:
    if items.depth:
        return scope.node("TensorListLength", items.wire)
    return scope.node("GatherV2", scope.node("Shape", plain(scope, items)), 0, 0)


def item(scope: Scope, items: Value, index: Wire, shape: Any = ANY_SHAPE) -> Wire:
    """One row."""
    if items.array:
        return scope.node("TensorArrayReadV3", items.array[0], index, items.wire, dtype=items.dtype)
    if items.depth:
        return scope.node("TensorListGetItem", items.wire, index, shape, element_dtype=items.row_type)
    return scope.node("GatherV2", items.wire, index, 0)


def _with_room(scope: Scope, items: Value, index: Wire) -> Wire:
    listed = at_depth(scope, items, 1)
    needed = scope.node("Maximum", scope.node("TensorListLength", listed), scope.node("Add", 1, index))
    return scope.node("TensorListResize", listed, needed)


def _set_item(scope: Scope, items: Value, index: Value, row: Value, *, grows: bool, loose: bool) -> Wire:
    listed = _with_room(scope, items, index.wire) if grows else at_depth(scope, items, 1)
    return scope.node("TensorListSetItem", listed, index.wire, plain(scope, row))


def _item_like(scope: Scope, items: Value, index: Value, model: Value) -> Wire:
    roomy = Value(_with_room(scope, items, index.wire), items.dtype, None, 1)
    return item(scope, roomy, index.wire, scope.node("Shape", plain(scope, model)))


def _add(scope: Scope, *terms: Value) -> Wire:
    """What a list lacks counts as zero."""
    listed = [at_depth(scope, term, 1) for term in terms]
    lengths = [scope.node("TensorListLength", wire) for wire in listed]
    longest = functools.reduce(functools.partial(scope.node, "Maximum"), lengths)
    return scope.node("AddN", *(scope.node("TensorListResize", wire, longest) for wire in listed))


def _cut(scope: Scope, x: Value, lengths: Value, *, squeeze: bool) -> Wire:
    if squeeze:
        return at_depth(scope, x, 1)
    return scope.node("TensorListSplit", plain(scope, x), ANY_SHAPE, lengths.wire)


def _concat(scope: Scope, items: Value, *, loose: bool = True) -> list[Wire]:
    rest = items.row_dims[1:] if items.row_dims else None
    if items.array:
        attrs = {"dtype": items.dtype, "element_shape_except0": rest}
        joined, lengths = scope.nodes("TensorArrayConcatV3", [items.array[0], items.wire], attrs)
    else:
        shape = ANY_SHAPE if rest is None else [ANY_SHAPE if size is None else size for size in (None, *rest)]
        inputs = [at_depth(scope, items, 1), scope.constant(shape), scope.constant([], dtypes.int64)]
        joined, lengths = scope.nodes("TensorListConcatV2", inputs, {"element_dtype": items.dtype})
    return [joined, scope.node("Cast", lengths, DstT=dtypes.int32)]


def _join_like(scope: Scope, items: Value, model: Value, lengths: Value, *, squeeze: bool) -> Wire:
    zeros = Value(scope.node("ZerosLike", plain(scope, model)), model.dtype, model.dims)
    pieces = Value(_cut(scope, zeros, lengths, squeeze=squeeze), model.dtype, model.dims if squeeze else None, 1)
    count = _length(scope, pieces)
    filled = pieces._replace(wire=scope.node("TensorListResize", _add(scope, items, pieces), count))
    return plain(scope, filled) if squeeze else _concat(scope, filled)[0]


def blank(scope: Scope, size: Any, dtype: DType, depth: int = 1) -> Wire:
    """A list that nothing has been written to."""
    if depth > 1:
        return scope.node("TensorListReserve", ANY_SHAPE, size, element_dtype=VARIANT, _innermost_dtype=dtype)
    return scope.node("TensorListReserve", ANY_SHAPE, size, element_dtype=dtype)


RULES: dict[str, Callable[..., Wire | list[Wire]]] = {
    "_NewList": lambda scope, size, *, dtype, loose: blank(scope, size.wire, dtype),
    "_ListLength": _length,
    "_Item": lambda scope, items, index, *, loose: item(scope, items, index.wire),
    "_SetItem": _set_item,
    "_ItemLike": _item_like,
    "_CutList": _cut,
    "_JoinLike": _join_like,
    "_ConcatList": _concat,
    "_StackList": lambda scope, items, *, loose: plain(scope, items),
    "_AsList": plain,
    "_ResizeList": lambda scope, items, size: scope.node("TensorListResize", at_depth(scope, items, 1), size.wire),
    "_ZeroList": lambda scope, items: scope.node("ZerosLike", at_depth(scope, items, 1)),
    "_NoGradient": lambda scope, x: scope.node("ZerosLike", at_depth(scope, x, x.depth)),
}

RULES_FOR_LISTS: dict[str, Callable[..., Wire]] = {
    "AddN": _add,
    **dict.fromkeys(["Identity", "EnsureShape"], lambda scope, items, **_: items.wire),
    "StopGradient": lambda scope, items: scope.node("StopGradient", items.wire),
}
"""For ops that TensorFlow has too, when their result is a list."""
