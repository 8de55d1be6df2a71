"""Inverses, determinants and factorizations of square matrices. LAPACK computes them on the host."""

from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.dims import Dims
from stillflow.core.registry import Guard, OpDef, Rule
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.common import swap_last_axes
from stillflow.ops.elementwise import conj

TYPES = frozenset({dtypes.float32, dtypes.float64}) | dtypes.COMPLEX


def matmul(a: Tensor, b: Tensor, flip_a: bool = False, flip_b: bool = False) -> Any:
    return apply("BatchMatMulV2", a, b, adj_x=flip_a, adj_y=flip_b)


def adjoint(x: Tensor) -> Tensor:
    return swap_last_axes(conj(x))


def square_dims(x: Spec) -> Dims:
    dims_.check_min_rank(x.dims, 2, "the matrix")
    return x.dims and x.dims[:-2] + (dims_.merge_dim(*x.dims[-2:]),) * 2


def square(x: Spec) -> Spec:
    return Spec(x.dtype, square_dims(x))


def define(
    name: str, signature: str, shape: Rule, kernel: Rule, gradient: Rule | None, guard: Guard | None = None
) -> None:
    OpDef(name, signature, shape, kernel, gradient, TYPES, guard=guard, compiles=False, fresh=True, calls=20)


def _factorable(function: Rule, complaint: str) -> Guard:
    def holds(xp: ArrayModule, matrix: Array, *_: Array, **__: Any) -> bool:
        try:
            function(matrix)
        except np.linalg.LinAlgError:
            return False
        return True

    return Guard((0,), holds, lambda *_, **__: complaint)


def _lower(x: Tensor, share: float) -> Any:
    """The lower triangle, with this share of the diagonal."""
    return apply("MatrixBandPart", x, -1, 0) - (1 - share) * apply("MatrixBandPart", x, 0, 0)


def _symmetric(x: Tensor) -> Any:
    return x + adjoint(x)


def _inverse_gradient(op: Operation, grad: Tensor) -> list[Tensor]:
    inverse = op.outputs[0]
    return [-matmul(inverse, matmul(grad, inverse, flip_b=True), flip_a=True)]


def _determinant_gradient(op: Operation, grad: Tensor) -> list[Tensor]:
    return [(grad * conj(op.outputs[0]))[..., None, None] * adjoint(apply("MatrixInverse", op.inputs[0]))]


def _determinant_shape(x: Spec) -> Spec:
    return Spec(x.dtype, (dims := square_dims(x)) and dims[:-2])


def _log_determinant_gradient(op: Operation, of_sign: Tensor | None, grad: Tensor | None) -> list[Tensor | None]:
    return [None if grad is None else grad[..., None, None] * adjoint(apply("MatrixInverse", op.inputs[0]))]


def _solve_shape(matrix: Spec, rhs: Spec, *, adjoint: bool) -> Spec:
    dims = square_dims(matrix)
    return Spec(rhs.dtype, dims_.merge(dims and (*dims[:-1], None), rhs.dims))


def _solve_gradient(op: Operation, grad: Tensor) -> list[Tensor]:
    flipped, solution = op.attrs["adjoint"], op.outputs[0]
    of_rhs = apply("MatrixSolve", op.inputs[0], grad, adjoint=not flipped)
    left, right = (solution, of_rhs) if flipped else (of_rhs, solution)
    return [-matmul(left, right, flip_b=True), of_rhs]


def _cholesky_gradient(op: Operation, grad: Tensor) -> list[Tensor]:
    """Murray, "Differentiation of the Cholesky decomposition" (2016), made symmetric."""
    factor = op.outputs[0]
    inverse = apply("MatrixInverse", factor)
    middle = _lower(matmul(factor, grad, flip_a=True), 0.5)
    return [_symmetric(matmul(matmul(inverse, middle, flip_a=True), inverse)) * 0.5]


def _eigen_shape(x: Spec) -> list[Spec]:
    dims = square_dims(x)
    return [Spec(x.dtype, dims and dims[:-1]), Spec(x.dtype, dims)]


def _eigen_gradient(op: Operation, of_values: Tensor | None, of_vectors: Tensor | None) -> list[Tensor]:
    """Only the lower triangle is read, so it takes the whole gradient."""
    values, vectors = op.outputs
    middle = apply("MatrixDiag", apply("ZerosLike", values) if of_values is None else of_values)
    if of_vectors is not None:
        middle += apply("DivNoNan", matmul(vectors, of_vectors, flip_a=True), values[..., None, :] - values[..., None])
    return [_lower(_symmetric(matmul(vectors, matmul(middle, vectors, flip_b=True))), 0.5)]


INVERTIBLE = _factorable(np.linalg.inv, "Input is not invertible.")

define("MatrixInverse", "input: T", square, lambda xp, x: np.linalg.inv(x), _inverse_gradient, INVERTIBLE)
define(
    "MatrixDeterminant",
    "input: T",
    _determinant_shape,
    lambda xp, x: np.linalg.det(x),
    _determinant_gradient,
)
define(
    "LogMatrixDeterminant",
    "input: T",
    lambda x: [_determinant_shape(x), _determinant_shape(x)],
    lambda xp, x: [part.astype(x.dtype) for part in np.linalg.slogdet(x)],
    _log_determinant_gradient,
)
define(
    "MatrixSolve",
    "matrix: T, rhs: T",
    _solve_shape,
    lambda xp, matrix, rhs, *, adjoint: np.linalg.solve(matrix.mT.conj() if adjoint else matrix, rhs),
    _solve_gradient,
    INVERTIBLE,
)
define(
    "Cholesky",
    "input: T",
    square,
    lambda xp, x: np.linalg.cholesky(x),
    _cholesky_gradient,
    _factorable(np.linalg.cholesky, "Cholesky decomposition was not successful: the input is not positive definite"),
)
define(
    "SelfAdjointEigV2",
    "input: T",
    _eigen_shape,
    lambda xp, x: [part.astype(x.dtype, copy=False) for part in np.linalg.eigh(x)],
    _eigen_gradient,
    Guard((0,), lambda xp, x: np.isfinite(np.tril(x)).all(), lambda x: "the matrix holds NaN or infinity"),
)
