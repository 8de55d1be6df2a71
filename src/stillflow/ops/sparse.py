"""Ops on the coordinates of sparse tensors, and the product of a sparse matrix and a dense one."""

from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.operand import OPERATORS
from stillflow.core.registry import Guard, OpDef, Rule
from stillflow.core.sparse_tensor import SparseTensor
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.common import index_guard, join, like_first, pass_through, scatter, shape_of, total
from stillflow.ops.gathering import take

_SCIPY_PRODUCTS = 20_000
"""Below so many products NumPy is as fast as SciPy, which is slow to import."""

OpDef(
    "_Require",
    "x: T, holds: bool, first: any, second: any",
    like_first,
    lambda xp, x, *_, complaint: x,
    (pass_through, None, None, None),
    guard=Guard(
        (1, 2, 3),
        lambda xp, x, holds, *_, complaint: holds.all(),
        lambda x, holds, first, second, *, complaint: complaint.format(first.tolist(), second.tolist()),
    ),
)


def require(x: Tensor, holds: Tensor, complaint: str, first: Any, second: Any, early: bool = False) -> Any:
    """`x`, or an error that formats two tensors. With `early`, a breach that is already known is a ValueError."""
    known: list[Any] = [convert(part).spec.value for part in (holds, first, second)] if early else [None]
    if all(value is not None for value in known) and not known[0].all():
        raise ValueError(complaint.format(known[1].tolist(), known[2].tolist()))
    return apply("_Require", x, holds, first, second, complaint=complaint)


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


def _product_shape(indices: Spec, values: Spec, shape: Spec, b: Spec, *, adjoint_a: bool, adjoint_b: bool) -> Spec:
    dims_.merge(indices.dims, (*dims_.with_rank(values.dims, 1, "values"), 2))
    rows, inner = dims_.with_rank(shape.sizes("the dense shape"), 2, "the sparse matrix")[:: -1 if adjoint_a else 1]
    b_inner, columns = dims_.with_rank(b.dims, 2, "the dense matrix")[:: -1 if adjoint_b else 1]
    dims_.merge_dim(inner, b_inner)
    return Spec(b.dtype, (rows, columns))


def _product(
    xp: ArrayModule, indices: Array, values: Array, shape: list[int], b: Array, *, adjoint_a: bool, adjoint_b: bool
) -> Array:
    rows, columns, height = indices[:, int(adjoint_a)], indices[:, int(not adjoint_a)], shape[adjoint_a]
    values, b = values.conj() if adjoint_a else values, b.conj().T if adjoint_b else b
    if xp is np and len(values) * b.shape[1] > _SCIPY_PRODUCTS and b.dtype != np.float16:
        from scipy.sparse import coo_array

        return (coo_array((values, (rows, columns)), (height, len(b))) @ b).reshape(height, -1)
    return scatter(xp, xp.zeros((height, b.shape[1]), b.dtype), rows, values[:, None] * take(xp, b, columns), "add")


def _conjugate(x: Any) -> Any:
    return apply("Conj", x) if x.dtype.is_complex else x


def _adjoint(x: Tensor) -> Any:
    return _conjugate(apply("Transpose", x, [1, 0]))


def _values_gradient(op: Operation, grad: Tensor) -> Any:
    indices, _, _, b = op.inputs
    flipped = int(op.attrs["adjoint_a"])
    b = _adjoint(b) if op.attrs["adjoint_b"] else b
    terms = apply("GatherV2", grad, indices[:, flipped], 0) * _conjugate(
        apply("GatherV2", b, indices[:, 1 - flipped], 0)
    )
    return _conjugate(total(terms, 1)) if flipped else total(terms, 1)


def _dense_gradient(op: Operation, grad: Tensor) -> Any:
    product = apply(op.type, *op.inputs[:3], grad, adjoint_a=not op.attrs["adjoint_a"], adjoint_b=False)
    return _adjoint(product) if op.attrs["adjoint_b"] else product


_COORDINATES = index_guard(0, lambda indices, values, shape, b, **_: np.array(shape))


def _are_coordinates(xp: ArrayModule, indices: Array, values: Array, shape: list[int], *_: Array, **__: Any) -> Array:
    # NumPy compares with a pair of limits many times slower than it reduces each column.
    rows, columns = (indices[:, axis].max(initial=-1) < size for axis, size in enumerate(shape))
    return rows & columns & (indices.min(initial=0) >= 0)


OpDef(
    "SparseTensorDenseMatMul",
    "a_indices: index, a_values: T, a_shape: static index, b: T",
    _product_shape,
    _product,
    (None, _values_gradient, None, _dense_gradient),
    dtypes.NUMBER,
    guard=_COORDINATES._replace(holds=_are_coordinates),
    fresh=True,
    calls=12,
    touches=lambda indices, values, shape, b, output: (values.size or 0) * (output.dims[1] or 0) // 4,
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
            counted = x.graph.version + 1
            values = OPERATORS[name](x.values, _entries_under(x, dense), scope)
            x.graph.count_ops(counted - x.graph.version)
        return x.with_values(values)

    return operator


OPERATORS.update(sparse_mul=_with_dense("mul"), sparse_truediv=_with_dense("truediv"))
