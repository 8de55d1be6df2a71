"""The ops behind tensor arrays.

A tensor array is a tensor whose rows are its elements: XLA holds it as that, and the host as `Rows`. A loose one, whose
elements may differ in shape or grow in number, has no known rank, and so stays on the host.
"""

from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.dtypes import DType
from stillflow.core.indexed_slices import IndexedSlices
from stillflow.core.registry import Guard, OpDef, Rule
from stillflow.core.rows import Blank, Rows, rows_of
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.common import like_first, shape_of
from stillflow.ops.shaping import zero


def _define(name: str, signature: str, shape: Rule, kernel: Rule, gradient: Any = None, **rest: Any) -> None:
    OpDef(name, signature, shape, kernel, gradient, lists=True, **{"calls": 3, **rest})


def _new_shape(size: Spec, *, dtype: DType, loose: bool) -> Spec:
    (length,) = dims_.with_rank(size.sizes("the size"), 1, "the size")
    return Spec(dtype, None) if loose else Blank(dtype, length)


def _length(items: Spec) -> dims_.Dim:
    return items.length if isinstance(items, Blank) else items.dims[0] if items.dims else None


_define(
    "_NewList",
    "size: static scalar",
    _new_shape,
    lambda xp, size, *, dtype, loose: Rows([None] * size, dtype.numpy, loose=loose),
)
_define(
    "_ListLength",
    "list: any",
    lambda items: Spec.of_sizes(dtypes.int32, _length(items)),
    lambda xp, items: xp.int32(len(items)),
)

_INSIDE = Guard(
    (1,),
    lambda xp, items, index, *_, grows=False, **__: (index >= 0) & (grows | (index < len(items))),
    lambda items, index, *_, **__: f"index {index} is outside a TensorArray of size {len(items)}",
)


def empty(dtype: DType) -> Any:
    return apply("_NewList", 0, dtype=dtype, loose=True)


def _item_shape(items: Spec, index: Spec, **_: bool) -> Spec:
    dims_.with_rank(index.dims, 0, "the index")
    return Spec(items.dtype, items.dims and items.dims[1:])


def _item(xp: ArrayModule, items: Any, index: Array, *, loose: bool) -> Array:
    if xp is np:
        return items[int(index)]
    from jax import lax

    return lax.dynamic_index_in_dim(items, index, keepdims=False) if len(items) else items.sum(0, items.dtype)


def _item_gradient(op: Operation, grad: Tensor) -> Any:
    items, index = op.inputs
    if op.attrs["loose"]:
        return apply("_SetItem", empty(grad.spec.dtype), index, grad, loose=True, grows=True)
    return IndexedSlices(apply("ExpandDims", grad, 0), apply("ExpandDims", index, 0), shape_of(items))


def _set_shape(items: Spec, index: Spec, value: Spec, *, loose: bool, grows: bool) -> Spec:
    dims_.with_rank(index.dims, 0, "the index")
    if loose or (items.dims is None and value.dims is None):
        return Spec(items.dtype, None)
    return Spec(
        items.dtype, dims_.merge(items.dims, value.dims if value.dims is None else (_length(items), *value.dims))
    )


def _set(xp: ArrayModule, items: Any, index: Array, value: Array, *, loose: bool, grows: bool) -> Any:
    if xp is not np:
        from jax import lax

        return lax.dynamic_update_index_in_dim(items, value, index, 0) if len(items) else items
    rows = rows_of(items)
    rows += [None] * (int(index) + 1 - len(rows))
    rows[int(index)] = value
    return Rows(rows, value.dtype, None if loose else (len(rows), *value.shape), loose)


def _written_gradient(op: Operation, grad: Tensor) -> Any:
    _, index, value = op.inputs
    return apply("_ItemLike", grad, index, value) if op.attrs["loose"] else apply("_Item", grad, index, loose=False)


def _others_gradient(op: Operation, grad: Tensor) -> Any:
    _, index, value = op.inputs
    return apply("_SetItem", grad, index, apply("ZerosLike", value), loose=op.attrs["loose"], grows=op.attrs["loose"])


def _item_like(xp: ArrayModule, items: Any, index: Any, model: Array) -> Array:
    """An element of the gradient of a loose list, where what is missing is zero."""
    row = (items.rows if isinstance(items, Rows) else items)[int(index)] if index < len(items) else None
    return np.zeros_like(model) if row is None else row


_AT = "list: T, index: index"
_define("_Item", _AT, _item_shape, _item, (_item_gradient, None), guard=_INSIDE, touches=lambda *specs: specs[-1].size)
_define(
    "_SetItem",
    f"{_AT}, value: T",
    _set_shape,
    _set,
    (_others_gradient, None, _written_gradient),
    guard=_INSIDE,
    touches=lambda *specs: specs[2].size,
)
_define(
    "_ItemLike",
    f"{_AT}, model: T",
    lambda items, index, model: like_first(model),
    _item_like,
    (lambda op, g: apply("_SetItem", empty(g.spec.dtype), op.inputs[1], g, loose=True, grows=True), None, None),
    compiles=False,
)


def _cut(xp: ArrayModule, x: Array, lengths: Array, *, squeeze: bool) -> Rows:
    if lengths.ndim != 1 or lengths.sum() != len(x) or (lengths < 0).any():
        raise ValueError(f"the lengths {lengths.tolist()} do not split {len(x)} rows")
    pieces = np.split(x, lengths.cumsum())[:-1]
    return Rows(rows_of(x) if squeeze else pieces, x.dtype, loose=True)


def _join_like(xp: ArrayModule, items: Any, model: Array, lengths: Array, *, squeeze: bool) -> Array:
    rows = [_item_like(np, items, i, row) for i, row in enumerate(_cut(np, model, lengths, squeeze=squeeze).rows)]
    return (np.stack if squeeze else np.concatenate)(rows) if rows else model


def _concat_shape(items: Spec, *, loose: bool) -> list[Spec]:
    dims_.check_min_rank(items.dims, 2, "the stacked elements")
    dims = items.dims and (dims_.size(items.dims[:2]), *items.dims[2:])
    return [Spec(items.dtype, dims), Spec(dtypes.int32, (_length(items),))]


def _concat(xp: ArrayModule, items: Any, *, loose: bool) -> tuple[Array, Array]:
    if isinstance(items, Rows):
        rows = [items[index] for index in range(len(items))] or [np.zeros(0, items.dtype)]
        return np.concatenate(rows), np.array([len(row) for row in rows], np.int32)[: len(items)]
    count, length, *rest = items.shape
    return items.reshape(count * length, *rest), xp.full(count, length, np.int32)


def _concat_gradient(op: Operation, grad: Tensor, _: None) -> Any:
    if op.attrs["loose"]:
        return apply("_CutList", grad, op.outputs[1], squeeze=False)
    return apply("Reshape", grad, shape_of(op.inputs[0]))


def as_loose(x: Tensor) -> Any:
    """A loose list of the rows."""
    return apply("_CutList", x, apply("Fill", shape_of(x)[:1], 1), squeeze=True)


_define(
    "_CutList",
    "value: T, lengths: index",
    lambda x, lengths, *, squeeze: Spec(x.dtype, None),
    _cut,
    (lambda op, grad: apply("_JoinLike", grad, *op.inputs, **op.attrs), None),
)
_define(
    "_JoinLike",
    "list: T, model: T, lengths: index",
    lambda items, model, lengths, *, squeeze: like_first(model),
    _join_like,
    (lambda op, grad: apply("_CutList", grad, op.inputs[2], **op.attrs), None, None),
    compiles=False,
)
_define("_ConcatList", "list: T", _concat_shape, _concat, (_concat_gradient,))
_define(
    "_StackList",
    "list: T",
    lambda items, *, loose: like_first(items),
    lambda xp, items, *, loose: xp.asarray(items),
    (lambda op, grad: as_loose(grad) if op.attrs["loose"] else grad,),
)
# Where a tensor becomes a list, so that its gradient, which may be rows or slices, becomes a tensor.
OpDef("_AsList", "x: T", like_first, lambda xp, x: x, (lambda op, grad: apply("_StackList", grad, loose=False),))
# `ZerosLike` for a value that may be a list.
_define(
    "_NoGradient",
    "x: T",
    like_first,
    lambda xp, x: Rows([], x.dtype, loose=True) if x.shape is None else xp.broadcast_to(zero(x.dtype), x.shape),
)


def _resize(xp: ArrayModule, items: Any, size: Array) -> Rows:
    if size < 0:
        raise ValueError(f"a list cannot have {size} elements")
    return Rows(rows_of(items)[:size] + [None] * (size - len(items)), items.dtype, loose=True)


def _zero_list(xp: ArrayModule, items: Any) -> Rows:
    rows = [_zero_list(np, x) if isinstance(x, Rows) else x if x is None else np.zeros_like(x) for x in rows_of(items)]
    return Rows(rows, items.dtype, loose=True)


def _loose(items: Spec, *_: Spec) -> Spec:
    return Spec(items.dtype, None)


_define(
    "_ResizeList",
    "list: T, size: index",
    _loose,
    _resize,
    (lambda op, grad: apply("_ResizeList", grad, apply("_ListLength", op.inputs[0])), None),
    compiles=False,
)
_define("_ZeroList", "list: T", _loose, _zero_list, compiles=False)
