"""Factorizations of matrices of any shape, and functions of square ones. LAPACK computes them on the host."""

from typing import Any

import numpy as np

from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.dtypes import DType
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.common import or_zeros, shape_of
from stillflow.ops.linalg import matrix_dims, shorter_side
from stillflow.ops.solvers import NOT_INVERTIBLE, TYPES, adjoint, define, matmul, square, square_dims


def _qr_shape(x: Spec, *, full_matrices: bool = False) -> list[Spec]:
    if (dims := matrix_dims(x)) is None:
        return [Spec(x.dtype, None), Spec(x.dtype, None)]
    side = dims[-2] if full_matrices else shorter_side(dims)
    return [Spec(x.dtype, (*dims[:-1], side)), Spec(x.dtype, (*dims[:-2], side, dims[-1]))]


def _qr(xp: ArrayModule, x: Array, *, full_matrices: bool = False) -> list[Array]:
    return list(np.linalg.qr(x, "complete" if full_matrices else "reduced"))


def _qr_gradient(op: Operation, *grads: Tensor | None) -> list[Tensor]:
    """Walter and Lehmann, "Algorithmic differentiation of linear algebra functions" (2010)."""
    (q, r), (of_q, of_r) = op.outputs, or_zeros(op, grads)
    rows, columns = (op.inputs[0].spec.dims or (None, None))[-2:]
    wide = rows is not None and columns is not None and rows < columns
    if q.dtype.is_complex or wide or (op.attrs.get("full_matrices") and rows != columns):
        raise NotImplementedError("qr has a gradient only for real matrices whose r is square")
    turn = matmul(q, of_q, flip_a=True) + matmul(r, of_r, flip_b=True)
    turn = apply("MatrixBandPart", turn - adjoint(turn), -1, 0)
    left = of_q + matmul(q, turn - matmul(q, of_q, flip_a=True))
    return [matmul(q, of_r) + adjoint(apply("MatrixSolve", r, adjoint(left), adjoint=False))]


OpDef("Qr", "input: T", _qr_shape, _qr, _qr_gradient, TYPES | dtypes.FLOAT, compiles=False, calls=50)


def _svd_shape(x: Spec, *, compute_uv: bool, full_matrices: bool) -> list[Spec]:
    dims = matrix_dims(x)
    values = Spec(x.dtype, dims and (*dims[:-2], shorter_side(dims)))
    if not compute_uv:
        return [values, Spec(x.dtype, (0,)), Spec(x.dtype, (0,))]
    if dims is None:
        return [values, Spec(x.dtype, None), Spec(x.dtype, None)]
    return [values, *(Spec(x.dtype, (*dims[:-2], n, n if full_matrices else shorter_side(dims))) for n in dims[-2:])]


def _svd(xp: ArrayModule, x: Array, *, compute_uv: bool, full_matrices: bool) -> list[Array]:
    """LAPACK may fail or hang on NaN and infinity, so such a matrix gives NaN without it."""
    finite = np.isfinite(x).all((-2, -1), keepdims=True)
    found = xp.linalg.svd(np.where(finite, x, 0), full_matrices, compute_uv)
    values = np.where(finite[..., 0], found.S if compute_uv else found, np.nan).astype(x.dtype)
    if not compute_uv:
        return [values, np.zeros(0, x.dtype), np.zeros(0, x.dtype)]
    return [values, *(np.where(finite, vectors, np.nan) for vectors in (found.U, found.Vh.mT.conj()))]


def _svd_gradient(op: Operation, *grads: Tensor | None) -> list[Tensor]:
    """Townsend, "Differentiating the singular value decomposition" (2016)."""
    x, (of_s, of_u, of_v) = op.inputs[0], or_zeros(op, grads)
    thin = op.attrs["compute_uv"] and not op.attrs["full_matrices"]
    s, u, v = op.outputs if thin else apply("Svd", x, compute_uv=True, full_matrices=False)
    direct = matmul(u * of_s[..., None, :], v, flip_b=True)
    if not op.attrs["compute_uv"] or (grads[1] is None and grads[2] is None):
        return [direct]
    rows, columns = (x.spec.dims or (None, None))[-2:]
    if x.dtype.is_complex or not (thin or (rows is not None and columns is not None and abs(rows - columns) < 2)):
        raise NotImplementedError("singular vectors have a gradient only if they are real and the matrix decides them")
    if not thin:
        # A vector beyond the last value only turns with the others.
        count = shape_of(s)[-1]
        u, v = (full[..., :count] for full in op.outputs[1:])
        direct = matmul(u * of_s[..., None, :], v, flip_b=True)
        of_u, of_v = (
            grad[..., :count] - matmul(full[..., count:], matmul(grad[..., count:], full[..., :count], flip_a=True))
            for full, grad in zip(op.outputs[1:], (of_u, of_v), strict=True)
        )
    across, down = s[..., None, :], s[..., None]
    in_u, in_v = matmul(u, of_u, flip_a=True), matmul(v, of_v, flip_a=True)
    turns = (in_u - adjoint(in_u)) * across + down * (in_v - adjoint(in_v))
    middle = apply("DivNoNan", turns, across * across - down * down)
    beyond_u = apply("DivNoNan", of_u - matmul(u, in_u), across)
    beyond_v = apply("DivNoNan", of_v - matmul(v, in_v), across)
    return [direct + matmul(matmul(u, middle) + beyond_u, v, flip_b=True) + matmul(u, beyond_v, flip_b=True)]


define("Svd", "input: T", _svd_shape, _svd, _svd_gradient)


def _lu_shape(x: Spec, *, output_idx_type: DType) -> list[Spec]:
    return [square(x), Spec(output_idx_type, (dims := square_dims(x)) and dims[:-1])]


def _lu(xp: ArrayModule, x: Array, *, output_idx_type: DType) -> list[Array]:
    from scipy.linalg import lu

    places, lower, upper = lu(x, check_finite=False, p_indices=True)
    if not upper.diagonal(0, -2, -1).all():
        raise ValueError(NOT_INVERTIBLE)
    return [np.tril(lower, -1) + upper, places.argsort().astype(output_idx_type.numpy)]


define("Lu", "input: T", _lu_shape, _lu, None, refuses=True)


def _matrix_function(name: str, function: str) -> None:
    def kernel(xp: ArrayModule, x: Array) -> Array:
        from scipy import linalg

        result = np.full_like(x, np.nan)
        for place in np.ndindex(x.shape[:-2]):
            if x.size and np.isfinite(x[place]).all():
                found = getattr(linalg, function)(x[place].astype(np.promote_types(x.dtype, np.float64)))
                if x.dtype.kind == "c":
                    result[place] = found
                elif abs(found.imag).max() <= 1e-10 * abs(found).max():  # SciPy may leave rounding there.
                    result[place] = found.real
        return result

    def gradient(op: Operation, grad: Tensor) -> Any:
        """The function of [[A, E], [0, A]] has its derivative along E at the top right."""
        x, size = adjoint(op.inputs[0]), shape_of(grad)[-1]
        rows = apply("ConcatV2", x, grad, -1), apply("ConcatV2", apply("ZerosLike", x), x, -1)
        return [apply(name, apply("ConcatV2", *rows, -2))[..., :size, size:]]

    define(name, "input: T", square, kernel, gradient)


_matrix_function("MatrixSquareRoot", "sqrtm")
_matrix_function("MatrixLogarithm", "logm")
