"""Sums, products and reductions of sparse tensors."""

import numbers
from typing import Any

import numpy as np

from stillflow.api import arrays, constants, indexing, linalg, math, reductions
from stillflow.api.arguments import TensorLike, counting, either
from stillflow.api.namespace import export, named
from stillflow.api.sparse.conversion import as_sparse, export_sparse
from stillflow.api.sparse.rearranging import axis_mask, retain
from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.sparse_tensor import SparseTensor, SparseTensorValue
from stillflow.core.tensor import Tensor
from stillflow.ops.checks import require
from stillflow.ops.common import join, total
from stillflow.ops.elementwise import conj
from stillflow.ops.sparse import checked_indices, strides


@export("sparse_tensor_dense_matmul", "sparse.sparse_dense_matmul", "sparse.matmul")
def sparse_dense_matmul(
    sp_a: Any, b: TensorLike, adjoint_a: bool = False, adjoint_b: bool = False, name: str | None = None
) -> Any:
    """The product of a sparse matrix and a dense one. Entries may come in any order, and repeats add up."""
    a = as_sparse(sp_a)
    with op_scope(name, "SparseTensorDenseMatMul", a, b):
        b = convert(b, name="b")
        outer, known = int(bool(adjoint_a)), dims_.with_rank(a.dense_shape.spec.vector("the shape"), 2, "sp_a")
        dims_.merge_dim(known[1 - outer], dims_.with_rank(b.spec.dims, 2, "b")[bool(adjoint_b)])
        with counting(1):
            b = arrays.transpose(conj(b), [1, 0]) if adjoint_b else b
            sizes, wanted = arrays.ensure_shape(a.dense_shape, [2]), arrays.shape(b, out_type=dtypes.int64)
            fits = math.equal(sizes[1 - outer], arrays.ensure_shape(wanted, [2])[0])
            height = require(sizes[outer], fits, "cannot multiply the shapes {} and {}", sizes, wanted)
            # Adding zero makes each column contiguous, and so several times faster to check and to read.
            rows, columns = (arrays.ensure_shape(a.indices, [None, 2])[:, axis] + 0 for axis in (outer, 1 - outer))
            values = conj(a.values) if adjoint_a else a.values
            product = apply("_SparseProduct", rows, columns, values, height, b, name="SparseTensorDenseMatMul")
        product.set_shape([known[outer], None])
        return product


@export("sparse_matmul")
def sparse_matmul(
    a: TensorLike,
    b: TensorLike,
    transpose_a: bool = False,
    transpose_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Any:
    """The product of two dense matrices. That they are mostly zero is a hint, which changes no result."""
    return linalg.matmul(a, b, bool(transpose_a), bool(transpose_b), name=name or "SparseMatMul")


def _distinct(rows: Tensor) -> tuple[Any, Any, Any]:
    """The distinct rows in order, each row's place among them, and their number."""
    ranks = apply("_RowRanks", rows)
    count = reductions.reduce_max(join([-1], ranks)) + 1
    return apply("UnsortedSegmentMax", rows, ranks, count), ranks, count


def _alike(x: SparseTensor, shape: Tensor) -> Any:
    """The indices of `x`, which must have this shape."""
    return require(x.indices, math.equal(x.dense_shape, shape), "the shapes {} and {} differ", x.dense_shape, shape)


def _aligned(a: SparseTensor, b: SparseTensor) -> tuple[Any, Any, Any]:
    """The coordinates that either tensor has, and the values of each there."""
    indices, ranks, count = _distinct(join(_alike(a, b.dense_shape), b.indices))
    first = arrays.size(a.values)
    pairs = (a.values, ranks[:first]), (b.values, ranks[first:])
    return indices, *(apply("UnsortedSegmentSum", values, ids, count) for values, ids in pairs)


@export("compat.v2.sparse.add")
def add(a: Any, b: Any, threshold: TensorLike = 0) -> Any:
    """The sum, which is sparse if both are, and then lacks shared entries that cancel to below the threshold."""
    if not isinstance(a, SparseTensor | SparseTensorValue):
        a, b = b, a
    a = as_sparse(a)
    if not isinstance(b, SparseTensor | SparseTensorValue):
        with op_scope(None, "SparseTensorDenseAdd", a, b) as scope:
            b = convert(b, a.dtype, "b")
            with counting(1):
                indices = _alike(a, arrays.shape(b, out_type=dtypes.int64))
                return apply("TensorScatterAdd", b, indices, a.values, name=scope)
    b = as_sparse(b)
    a.get_shape().assert_is_compatible_with(b.get_shape())
    with op_scope(None, "SparseAdd", a, b), counting(2 + a.get_shape().is_fully_defined()):
        indices, first, second = _aligned(a, b)
        result = SparseTensor(indices, first + second, a.dense_shape)
        if isinstance(threshold, numbers.Real) and threshold == 0:
            return result
        _, in_a, in_b = _aligned(*(x.with_values(constants.ones_like(x.values, dtypes.int32)) for x in (a, b)))
        return retain(result, ~((in_a * in_b > 0) & (abs(result.values) < threshold)))


@export_sparse("add")
def _add_v1(a: Any, b: Any, threshold: TensorLike = None, thresh: TensorLike = None) -> Any:
    """The sum, which is sparse if both are, and then lacks shared entries that cancel to below the threshold."""
    return add(a, b, either("threshold", threshold, "thresh", thresh, default=0))


def _extremum(op_type: str) -> None:
    def function(sp_a: Any, sp_b: Any, name: str | None = None) -> SparseTensor:
        a, b = as_sparse(sp_a), as_sparse(sp_b)
        with op_scope(name, f"SparseSparse{op_type}", a, b), counting(1):
            indices, first, second = _aligned(a, b)
            return SparseTensor(indices, apply(op_type, first, second), a.dense_shape)

    word = op_type.lower()
    named(function, f"The {word}, element by element. A missing entry is zero.", f"sparse_{word}", f"sparse.{word}")


_extremum("Maximum")
_extremum("Minimum")


@export_sparse("softmax")
def softmax(sp_input: Any, name: str | None = None) -> SparseTensor:
    """The softmax along the last axis, among the entries that are there."""
    x = as_sparse(sp_input)
    with op_scope(name, "SparseSoftmax", x) as scope, counting(1):
        rows, count = apply("_RowRanks", x.indices[:, :-1]), arrays.size(x.values)

        def by_row(kind: str, values: Tensor) -> Any:
            return indexing.gather(apply(f"UnsortedSegment{kind}", values, rows, count), rows)

        weights = math.exp(x.values - arrays.stop_gradient(by_row("Max", x.values)))
        return x.with_values(apply("RealDiv", weights, by_row("Sum", weights), name=scope))


def _reduce(kind: str, sp_input: Any, axis: Any, keepdims: Any, to_sparse: Any, name: str | None = None) -> Any:
    x = as_sparse(sp_input)
    with op_scope(name, f"SparseReduce{kind}", x, axis) as scope, counting(2 - isinstance(axis, Tensor)):
        stays = constants.zeros_like(x.dense_shape) if axis is None else 1 - axis_mask(x, axis)
        indices, shape = checked_indices(x) * stays, (x.dense_shape - 1) * stays + 1
        if not keepdims:
            known = stays.spec.value
            axes = indexing.where(stays)[:, 0] if known is None else np.flatnonzero(known)
            indices, shape = indexing.gather(indices, axes, axis=1), indexing.gather(shape, axes)
        if to_sparse:
            indices, ranks, count = _distinct(indices)
            return SparseTensor(indices, apply(f"UnsortedSegment{kind}", x.values, ranks, count), shape)
        places, count = total(indices * strides(shape), 1), reductions.reduce_prod(shape)
        flat = apply(f"UnsortedSegment{kind}", x.values, places, count)
        if kind == "Max":
            present = apply("UnsortedSegmentSum", constants.ones_like(places), places, count) > 0
            flat = indexing.where(present, flat, constants.zeros_like(flat))
        return arrays.reshape(flat, shape, scope)


def _reduction(kind: str) -> None:
    name, doc = f"reduce_{kind.lower()}", f"The {kind.lower()} of the entries along the axes, or along all of them."

    def current(
        sp_input: Any, axis: Any = None, keepdims: Any = None, output_is_sparse: bool = False, name: str | None = None
    ) -> Any:
        return _reduce(kind, sp_input, axis, keepdims, output_is_sparse, name)

    def publish_older(suffix: str) -> None:
        def older(
            sp_input: Any, axis: Any = None, keepdims: Any = None, reduction_axes: Any = None, keep_dims: Any = None
        ) -> Any:
            axis = either("axis", axis, "reduction_axes", reduction_axes)
            return _reduce(kind, sp_input, axis, either("keepdims", keepdims, "keep_dims", keep_dims), suffix)

        named(older, doc, f"sparse_{name}{suffix}", f"sparse.{name}{suffix}")

    named(current, doc, f"compat.v2.sparse.{name}")
    publish_older("")
    publish_older("_sparse")


_reduction("Sum")
_reduction("Max")
