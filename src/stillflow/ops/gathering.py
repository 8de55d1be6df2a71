"""Ops that read or write at indices held in a tensor."""

from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply
from stillflow.core.indexed_slices import IndexedSlices
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.common import index_guard, join, rank_of, reshape_like, scatter, shape_of


def _gather_shape(params: Spec, indices: Spec, axis: Spec) -> Spec:
    dims_.check_min_rank(params.dims, 1, "params")
    chosen = axis.scalar("the axis")
    if params.dims is None or indices.dims is None:
        return Spec(params.dtype, None)
    if chosen is None:
        return Spec(params.dtype, (None,) * (len(params.dims) + len(indices.dims) - 1))
    return Spec(params.dtype, dims_.splice(params.dims, dims_.normal_axis(chosen, len(params.dims)), *indices.dims))


def take(xp: ArrayModule, params: Array, indices: Array, axis: int = 0) -> Array:
    """For indices that a guard has checked."""
    if not params.shape[axis]:
        axis %= params.ndim
        return xp.zeros(dims_.splice(params.shape, axis, *indices.shape), params.dtype)
    return params.take(indices, axis, mode="clip") if xp is np else xp.take(params, indices, axis, mode="clip")


def _gather_gradient(op: Operation, grad: Tensor) -> Tensor | IndexedSlices:
    params, indices, axis = op.inputs
    if axis.spec.value == 0:
        return _rows_gradient(op, grad)
    shape, flat = shape_of(params), apply("Reshape", indices, [-1])
    count = [apply("Size", indices, out_type=dtypes.int32)]
    axis = apply("Cast", axis, DstT=dtypes.int32) % rank_of(params)
    before, after = ([apply("Prod", part, [0], keep_dims=False)] for part in (shape[:axis], shape[axis + 1 :]))
    rows = apply("Transpose", apply("Reshape", grad, join(before, count, after)), [1, 0, 2])
    return reshape_like(apply("Transpose", apply("UnsortedSegmentSum", rows, flat, shape[axis]), [1, 0, 2]), params)


OpDef(
    "GatherV2",
    "params: T, indices: index, axis: static scalar",
    _gather_shape,
    take,
    (_gather_gradient, None, None),
    guard=index_guard(1, lambda params, indices, axis: params.shape[axis]),
    fresh=True,
    moves_sizes=True,
    calls=3,
    touches=lambda params, indices, axis, output: output.size,
)


def _rows_gradient(op: Operation, grad: Tensor) -> IndexedSlices:
    params, indices = op.inputs[:2]
    shape, flat = shape_of(params), apply("Reshape", indices, [-1])
    return IndexedSlices(
        apply("Reshape", grad, join([apply("Size", indices, out_type=dtypes.int32)], shape[1:])), flat, shape
    )


# Eager mode would otherwise take a snapshot of the whole table.
OpDef(
    "ResourceGather",
    "resource: handle, indices: index",
    lambda params, indices: _gather_shape(params, indices, Spec.of(np.array(0))),
    take,
    (_rows_gradient, None),
    guard=index_guard(1, lambda params, indices: len(params)),
    fresh=True,
    calls=3,
    touches=lambda params, indices, output: output.size,
)


def _addressed_dims(dims: dims_.Dims, indices: Spec) -> dims_.Dims:
    """The shape of what N-dimensional indices pick from a tensor."""
    dims_.check_min_rank(indices.dims, 1, "indices")
    if dims is None or not indices.dims or (depth := indices.dims[-1]) is None:
        return None
    dims_.check_min_rank(dims, depth, f"for indices of length {depth}, the tensor")
    return indices.dims[:-1] + dims[depth:]


def _coordinates(indices: Array) -> tuple[Array, ...]:
    """One index array per axis, behind one for an added axis, which keeps empty coordinates meaningful."""
    return np.zeros(indices.shape[:-1], np.int32), *(indices[..., axis] for axis in range(indices.shape[-1]))


def _gather_nd_gradient(op: Operation, grad: Tensor) -> Tensor | IndexedSlices:
    params, indices = op.inputs
    if indices.spec.rank == 2 and indices.shape[1] == 1 and not releases.GATHER_ND_GRADIENTS_ARE_DENSE:
        return IndexedSlices(grad, indices[:, 0], shape_of(params))
    dense: Tensor = apply("ScatterNd", indices, grad, shape_of(params))
    return dense


def _scatter_nd_shape(indices: Spec, updates: Spec, shape: Spec) -> Spec:
    dims = shape.sizes("the shape")
    dims_.merge(_addressed_dims(dims, indices), updates.dims)
    return Spec(updates.dtype, dims)


def _scatter_nd(xp: ArrayModule, indices: Array, updates: Array, shape: list[int]) -> Array:
    return scatter(xp, xp.zeros([1, *shape], updates.dtype), _coordinates(indices), updates, "add")[0]


_INSIDE_FIRST = index_guard(1, lambda x, indices, *_: np.array(x.shape[: indices.shape[-1]]))

OpDef(
    "GatherNd",
    "params: T, indices: index",
    lambda params, indices: Spec(params.dtype, _addressed_dims(params.dims, indices)),
    lambda xp, params, indices: params[None][_coordinates(indices)],
    (_gather_nd_gradient, None),
    guard=_INSIDE_FIRST,
    calls=8,
    touches=lambda params, indices, output: output.size,
)
OpDef(
    "ScatterNd",
    "indices: index, updates: T, shape: static index",
    _scatter_nd_shape,
    _scatter_nd,
    (None, lambda op, grad: apply("GatherNd", grad, op.inputs[0]), None),
    dtypes.NUMBER | dtypes.BOOLEAN,
    guard=index_guard(0, lambda indices, updates, shape: np.array(shape[: indices.shape[-1]])),
    calls=12,
)


def _patched_shape(x: Spec, indices: Spec, updates: Spec) -> Spec:
    dims_.merge(_addressed_dims(x.dims, indices), updates.dims)
    return Spec(x.dtype, x.dims)


def _patch_ops(name: str, how: str, sign: int = 1) -> None:
    """Defines one write at coordinates, for a copy of a tensor and for both kinds of variable."""

    def kernel(xp: ArrayModule, x: Array, indices: Array, updates: Array) -> Array:
        return scatter(xp, xp.array(x[None]), _coordinates(indices), updates if sign > 0 else -updates, how)[0]

    def of_tensor(op: Operation, grad: Tensor) -> Any:
        return grad if how == "add" else apply(op.type, grad, op.inputs[1], apply("ZerosLike", op.inputs[2]))

    def of_updates(op: Operation, grad: Tensor) -> Any:
        return apply("GatherNd", grad, op.inputs[1]) * sign

    types = dtypes.ANY if how == "set" else dtypes.NUMBER
    for op_type, kind in ("TensorScatter", "T"), ("ScatterNd", "ref"), ("ResourceScatterNd", "ref"):
        gradient = (of_tensor, None, of_updates) if kind == "T" else None
        signature = f"ref: {kind}, indices: index, updates: T"
        OpDef(op_type + name, signature, _patched_shape, kernel, gradient, types, guard=_INSIDE_FIRST, calls=12)


_patch_ops("Update", "set")
_patch_ops("Add", "add")
_patch_ops("Sub", "add", -1)


def _one_hot_shape(indices: Spec, depth: Spec, on: Spec, off: Spec, *, axis: int) -> Spec:
    if (size := depth.scalar("the depth")) is not None and size < 0:
        raise ValueError(f"the depth cannot be negative, as {size} is")
    for value in on, off:
        dims_.with_rank(value.dims, 0, "each of on_value and off_value")
    if indices.dims is None:
        return Spec(on.dtype, None)
    axis = dims_.normal_axis(axis, len(indices.dims) + 1)
    return Spec(on.dtype, (*indices.dims[:axis], size, *indices.dims[axis:]))


def _one_hot(xp: ArrayModule, indices: Array, depth: int, on: Array, off: Array, *, axis: int) -> Any:
    hot = xp.where(indices[..., None] == xp.arange(depth), on, off)
    return hot if axis == -1 else xp.moveaxis(hot, -1, axis)


OpDef("OneHot", "indices: index, depth: static scalar, on_value: T, off_value: T", _one_hot_shape, _one_hot, calls=6)
