"""Singular values, QR and LU, what follows from them, and functions of matrices."""

from math import comb, log, perm
from typing import Any, NamedTuple

import numpy as np

from stillflow.api import arrays, control_flow, indexing, linalg, math, reductions, solvers
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor
from stillflow.ops.common import cast, only_where

_PADE = [comb(7, k) / perm(14, k) for k in range(8)]
"""The approximant of exp that is exact in float64 for norms up to about 1."""
_MOST_SQUARINGS = 1024.0


class Qr(NamedTuple):
    q: Tensor
    r: Tensor


class Lu(NamedTuple):
    lu: Tensor
    p: Tensor


class LogMatrixDeterminant(NamedTuple):
    sign: Tensor
    log_abs_determinant: Tensor


@export("svd", "linalg.svd")
def svd(tensor: TensorLike, full_matrices: bool = False, compute_uv: bool = True, name: str | None = None) -> Any:
    """Falling singular values s, and unless declined u and v, whose columns have arbitrary signs."""
    s, u, v = apply("Svd", tensor, compute_uv=bool(compute_uv), full_matrices=bool(full_matrices), name=name)
    s = cast(s, s.dtype.real_dtype)
    return (s, u, v) if compute_uv else s


@export("batch_svd")
def batch_svd(tensor: TensorLike, compute_uv: bool = True, full_matrices: bool = False, name: str | None = None) -> Any:
    """An early name of `svd`, with the flags in the other order."""
    return svd(tensor, full_matrices, compute_uv, name)


@export("qr", "linalg.qr")
def qr(input: TensorLike, full_matrices: bool = False, name: str | None = None) -> Qr:
    """Orthonormal columns q and an upper triangle r, whose product is the input."""
    return Qr(*apply("Qr", input, full_matrices=bool(full_matrices), name=name))


@export("linalg.lu")
def lu(input: TensorLike, output_idx_type: Any = dtypes.int32, name: str | None = None) -> Lu:
    """Both triangular factors in one matrix, and the order of the input's rows that their product has."""
    return Lu(*apply("Lu", input, output_idx_type=dtypes.base(output_idx_type), name=name))


@export("linalg.slogdet")
def slogdet(input: TensorLike, name: str | None = None) -> LogMatrixDeterminant:
    """The determinant's sign, and the logarithm of its size."""
    return LogMatrixDeterminant(*apply("LogMatrixDeterminant", input, name=name))


def _rounding(a: Tensor) -> Any:
    """The share of the largest singular value that rounding alone may give another."""
    longest = reductions.reduce_max(arrays.shape(a)[-2:])
    return math.cast(longest, a.dtype.real_dtype) * np.finfo(a.spec.dtype.numpy).eps


@export("linalg.pinv")
def pinv(a: TensorLike, rcond: TensorLike = None, validate_args: bool = False, name: str | None = None) -> Any:
    """The pseudo-inverse, without singular values up to `rcond` times the largest. The input is always checked."""
    with op_scope(name, "pinv", a, rcond):
        a = convert(a, name="a")
        s, u, v = svd(a)
        cutoff = (10 * _rounding(a) if rcond is None else convert(rcond, s.dtype)) * reductions.reduce_max(s, -1)
        inverses = math.reciprocal_no_nan(only_where(~(s <= cutoff[..., None]), s))
        return linalg.matmul(v * cast(inverses, a.spec.dtype)[..., None, :], u, adjoint_b=True)


@export("linalg.matrix_rank")
def matrix_rank(a: TensorLike, tol: TensorLike = None, validate_args: bool = False, name: str | None = None) -> Any:
    """How many singular values exceed `tol`. The input is always checked."""
    with op_scope(name, "matrix_rank", a, tol):
        s = svd(a := convert(a, name="a"), compute_uv=False)
        tol = _rounding(a) * reductions.reduce_max(s, -1, keepdims=True) if tol is None else tol
        return reductions.count_nonzero(s > tol, -1, dtype=dtypes.int32)


@export("matrix_solve_ls", "linalg.lstsq", "batch_matrix_solve_ls")
def matrix_solve_ls(
    matrix: TensorLike, rhs: TensorLike, l2_regularizer: TensorLike = 0.0, fast: bool = True, name: str | None = None
) -> Any:
    """The shortest least-squares solution. Unless `fast`, the rank may be deficient and nothing is regularized."""
    with op_scope(name, "matrix_solve_ls", matrix, rhs):
        a = convert(matrix, name="matrix")
        b = convert(rhs, a.dtype, "rhs")
        if not fast:
            return linalg.matmul(pinv(a, _rounding(a)), b)
        ridge = convert(l2_regularizer, None if isinstance(l2_regularizer, Tensor) else dtypes.float64)

        def solve(gram: Tensor, y: Tensor) -> Any:
            gram += math.cast(ridge, a.dtype) * linalg.eye(arrays.shape(gram)[-1], dtype=a.dtype)
            return solvers.cholesky_solve(solvers.cholesky(gram), y)

        def tall() -> Any:
            return solve(linalg.matmul(a, a, adjoint_a=True), linalg.matmul(a, b, adjoint_a=True))

        def wide() -> Any:
            return linalg.matmul(a, solve(linalg.matmul(a, a, adjoint_b=True), b), adjoint_a=True)

        is_tall = arrays.shape(a)[-2] >= arrays.shape(a)[-1]
        if is_tall.spec.value is None:
            return control_flow.cond(is_tall, tall, wide)
        return tall() if is_tall.spec.value else wide()


@export("linalg.expm")
def expm(input: TensorLike, name: str | None = None) -> Any:
    """The matrix exponential, by scaling and squaring."""
    with op_scope(name, "matrix_exponential", input):
        given = convert(input, name="input")
        a = math.cast(given, dtypes.complex128 if given.dtype.is_complex else dtypes.float64)
        size = math.maximum(linalg.norm(abs(a), 1, (-2, -1), keepdims=True), 1.0)
        squarings = arrays.stop_gradient(math.minimum(math.ceil(math.log(size) / log(2)), _MOST_SQUARINGS))
        a *= math.cast(0.5**squarings, a.dtype)
        powers = [linalg.eye(arrays.shape(a)[-1], dtype=a.dtype), a]
        while len(powers) < len(_PADE):
            powers.append(linalg.matmul(powers[-1], a))
        even, odd = (sum(powers[k] * _PADE[k] for k in range(start, len(_PADE), 2)) for start in (0, 1))
        _, result = control_flow.while_loop(
            lambda done, x: reductions.reduce_any(done < squarings),
            lambda done, x: (done + 1, arrays.ensure_shape(indexing.where_v2(done < squarings, x @ x, x), x.shape)),
            (np.float64(0), solvers.matrix_solve(even - odd, even + odd)),
        )
        return math.cast(result, given.dtype)


@export("matrix_square_root", "linalg.sqrtm")
def sqrtm(input: TensorLike, name: str | None = None) -> Any:
    """The principal square root. It is NaN for a real matrix that has no real one."""
    return apply("MatrixSquareRoot", input, name=name)


@export("linalg.logm")
def logm(input: TensorLike, name: str | None = None) -> Any:
    """The principal logarithm."""
    return apply("MatrixLogarithm", input, name=name)
