"""Ops on the coordinates of sparse tensors, and the product of a sparse matrix and a dense one."""

import math
from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.dtypes import DType
from stillflow.core.graph import get_default_graph, op_scope
from stillflow.core.operand import OPERATORS
from stillflow.core.registry import Guard, OpDef, Rule
from stillflow.core.sparse_tensor import SparseTensor
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.checks import require
from stillflow.ops.common import alike, axes_below, join, rank_of, scatter, shape_of, total
from stillflow.ops.elementwise import conj
from stillflow.ops.gathering import take

_SCIPY_PRODUCTS = 40_000
"""Below so many products NumPy is as fast as SciPy, which is slow to import."""
SHARE_POWERS = {"sum": 0.0, "mean": -1.0, "sqrtn": -0.5}
"""By combiner, the power of their number that each entry of a row is multiplied by."""


def _inside(xp: ArrayModule, indices: Array, shape: Array) -> Array:
    return (indices >= 0) & (indices < shape)


def _ascends(xp: ArrayModule, indices: Array) -> Array:
    """For each row but the first, whether it comes after the one before."""
    later = xp.zeros(indices[1:].shape[0], bool)
    for column in indices.T[::-1]:
        later = (column[1:] > column[:-1]) | ((column[1:] == column[:-1]) & later)
    return later


def _fault(indices: Array, shape: Array, *, ordered: bool) -> str:
    if (outside := np.flatnonzero(~_inside(np, indices, shape).all(axis=1))).size:
        return f"indices[{outside[0]}] = {indices[outside[0]].tolist()} lies outside the shape {shape.tolist()}"
    row = np.argmin(_ascends(np, indices)) + 1
    repeated = (indices[row] == indices[row - 1]).all()
    return f"indices[{row}] = {indices[row].tolist()} is {'repeated' if repeated else 'out of order; reorder them'}"


def _indices_shape(indices: Spec, shape: Spec, **_: Any) -> Spec:
    count, rank = dims_.with_rank(indices.dims, 2, "indices")
    return Spec(indices.dtype, (count, dims_.merge_dim(rank, *dims_.with_rank(shape.dims, 1, "the dense shape"))))


OpDef(
    "_CheckedIndices",
    "indices: T, dense_shape: T",
    _indices_shape,
    lambda xp, indices, shape, *, ordered: indices,
    types=dtypes.INDEX,
    guard=Guard(
        (0, 1),
        lambda xp, indices, shape, *, ordered: (
            _inside(xp, indices, shape).all() & (not ordered or _ascends(xp, indices).all())
        ),
        _fault,
    ),
)


def checked_indices(x: SparseTensor) -> Any:
    """The indices, or an error if one lies outside the shape."""
    return apply("_CheckedIndices", x.indices, x.dense_shape, ordered=False)


def _order(xp: ArrayModule, rows: Array) -> Array:
    """The stable order that sorts the rows."""
    return (np.lexsort(rows.T[::-1]) if rows.shape[1] else np.arange(len(rows))).astype(np.int64)


def _ranks(xp: ArrayModule, rows: Array) -> Array:
    """Each row's place among the distinct rows, sorted."""
    order, ranks = _order(np, rows), np.zeros(len(rows), np.int64)
    ranks[order[1:]] = _ascends(np, rows[order]).cumsum()
    return ranks


def _per_row(rows: Spec) -> Spec:
    return Spec(dtypes.int64, dims_.with_rank(rows.dims, 2, "indices")[:1])


# XLA sorts several times slower than NumPy does.
OpDef("_RowOrder", "rows: index", _per_row, _order, compiles=False, fresh=True, calls=10)
OpDef("_RowRanks", "rows: index", _per_row, _ranks, compiles=False, fresh=True, calls=30)


def _product_shape(rows: Spec, columns: Spec, values: Spec, height: Spec, b: Spec) -> Spec:
    dims_.with_rank(alike(values, rows, columns).dims, 1, "the entries")
    dims_.check_min_rank(b.dims, 1, "the dense operand")
    return Spec(b.dtype, b.dims and (*dims_.with_rank(height.sizes("the height"), 1), *b.dims[1:]))


def _product(xp: ArrayModule, rows: Array, columns: Array, values: Array, height: int, b: Array) -> Array:
    flat = b.reshape(len(b), width := math.prod(b.shape[1:]))
    if xp is np and len(values) * width > _SCIPY_PRODUCTS and b.dtype != np.float16:
        from scipy.sparse import coo_array

        product = coo_array((values, (rows, columns)), (height, len(b))) @ flat
    else:
        terms = values[:, None] * take(xp, flat, columns)
        product = scatter(xp, xp.zeros((height, width), b.dtype), rows, terms, "add")
    return product.reshape(height, *b.shape[1:])


def _values_gradient(op: Operation, grad: Tensor) -> Any:
    rows, columns, _, _, b = op.inputs
    terms = apply("GatherV2", grad, rows, 0) * conj(apply("GatherV2", b, columns, 0))
    return total(terms, axes_below(rank_of(terms), 1))


def _dense_gradient(op: Operation, grad: Tensor) -> Any:
    rows, columns, values, _, b = op.inputs
    return apply(op.type, columns, rows, conj(values), shape_of(b)[0], grad)


def _in_matrix(xp: ArrayModule, rows: Array, columns: Array, values: Array, height: int, b: Array) -> Any:
    if not rows.size:
        return xp.array(True)
    return (rows.min() >= 0) & (columns.min() >= 0) & (rows.max() < height) & (columns.max() < len(b))


def _outside_matrix(rows: Array, columns: Array, values: Array, height: int, b: Array) -> str:
    return _fault(np.stack([rows, columns], 1), np.array([height, len(b)]), ordered=False)


# Row i of the result sums `values[k] * b[columns[k]]` over the k for which `rows[k]` is i.
OpDef(
    "_SparseProduct",
    "rows: index, columns: index, values: T, height: static scalar, b: T",
    _product_shape,
    _product,
    (None, None, _values_gradient, None, _dense_gradient),
    dtypes.NUMBER,
    guard=Guard((0, 1), _in_matrix, _outside_matrix),
    fresh=True,
    calls=12,
    touches=lambda rows, columns, values, height, b, output: (
        (rows.size or 0) * (dims_.size(b.dims and b.dims[1:]) or 0) // 4
    ),
)


def _bags_shape(indices: Spec, *, combiner: str, dtype: DType) -> list[Spec]:
    count = dims_.with_rank(indices.dims, 2, "indices")[:1]
    return [Spec(dtypes.int64, count), Spec(dtype, count), Spec(dtypes.int64, ())]


def _bags(xp: ArrayModule, indices: Array, *, combiner: str, dtype: DType) -> list[Array]:
    sizes = np.bincount(rows := indices[:, 0].copy())
    shares = (sizes.clip(1) ** SHARE_POWERS[combiner]).astype(dtype.numpy)
    return [rows, shares.take(rows), np.array(len(sizes), np.int64)]


# For a sparse matrix: each entry's row, its share in the combination of that row, and the rows up to the last entry.
OpDef(
    "_Bags",
    "indices: int64",
    _bags_shape,
    _bags,
    guard=Guard(
        (0,),
        lambda xp, indices, **_: (indices[1:, 0] >= indices[:-1, 0]).all() and (not len(indices) or indices[0, 0] >= 0),
        lambda indices, **_: "segment ids must be sorted and not negative",
    ),
    compiles=False,
    fresh=True,
    calls=8,
)


def strides(shape: Tensor) -> Any:
    """How far apart the neighbours along each axis lie, once a tensor is flat."""
    return apply("Cumprod", shape, 0, exclusive=True, reverse=True)


def _entries_under(x: SparseTensor, dense: Tensor) -> Any:
    """The elements that lie at the coordinates of `x`, once `dense` is stretched to its shape."""
    if dense.spec.dims == ():
        return dense
    own = shape_of(dense, dtypes.int64)
    ones = apply("ZerosLike", x.dense_shape) + 1
    padded = join(ones, own)[shape_of(own)[0] :]
    fits = apply("Equal", padded, 1) | apply("Equal", padded, x.dense_shape)
    fits &= shape_of(own) <= shape_of(ones)
    indices = require(checked_indices(x), fits, "cannot stretch the shape {} to the sparse {}", own, x.dense_shape)
    places = total(apply("Minimum", indices, padded - 1) * strides(padded), 1)
    return apply("GatherV2", apply("Reshape", dense, [-1]), places, 0)


def _with_dense(name: str) -> Rule:
    def operator(x: SparseTensor, dense: Any) -> SparseTensor:
        with op_scope(None, name, x, dense) as scope:
            dense = convert(dense, x.dtype, "y")
            graph = get_default_graph()
            counted = graph.version + 1
            values = OPERATORS[name](x.values, _entries_under(x, dense), scope)
            graph.count_ops(counted - graph.version)
        return x.with_values(values)

    return operator


OPERATORS.update(sparse_mul=_with_dense("mul"), sparse_truediv=_with_dense("truediv"))
