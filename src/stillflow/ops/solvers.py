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
NOT_INVERTIBLE = "Input is not invertible."
_NOT_DEFINITE = "Cholesky decomposition was not successful: the input is not positive definite"
_SMALL_TRIANGLE = 32


def matmul(a: Tensor, b: Tensor, flip_a: bool = False, flip_b: bool = False) -> Any:
    return apply("BatchMatMulV2", a, b, adj_x=flip_a, adj_y=flip_b)


def adjoint(x: Tensor) -> Tensor:
    return swap_last_axes(conj(x))


def square_dims(x: Spec) -> Dims:
    dims_.check_min_rank(x.dims, 2, "the matrix")
    return x.dims and x.dims[:-2] + (dims_.merge_dim(*x.dims[-2:]),) * 2


def square(x: Spec) -> Spec:
    return Spec(x.dtype, square_dims(x))


def define(name: str, signature: str, shape: Rule, kernel: Rule, gradient: Rule | None, **options: Any) -> None:
    OpDef(name, signature, shape, kernel, gradient, TYPES, compiles=False, fresh=True, calls=20, **options)


def _lapack(function: Rule, *operands: Array, complaint: str = NOT_INVERTIBLE) -> Array:
    try:
        return function(*operands)
    except np.linalg.LinAlgError:
        raise ValueError(complaint) from None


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


def _solve_shape(matrix: Spec, rhs: Spec, **_: bool) -> Spec:
    dims = square_dims(matrix)
    return Spec(rhs.dtype, dims_.merge(dims and (*dims[:-1], None), rhs.dims))


def _solve_gradient(op: Operation, grad: Tensor) -> list[Tensor]:
    flipped, solution = op.attrs["adjoint"], op.outputs[0]
    of_rhs = apply(op.type, op.inputs[0], grad, name=None, **op.attrs | {"adjoint": not flipped})
    left, right = (solution, of_rhs) if flipped else (of_rhs, solution)
    return [-matmul(left, right, flip_b=True), of_rhs]


def _substitute(matrix: Array, rhs: Array, lower: bool) -> Array:
    """Solves for one half of the unknowns, and then for the other. It reads only the triangle."""
    if (size := matrix.shape[-1]) <= _SMALL_TRIANGLE:
        # Pivoting would cost a lower triangle its accuracy. Reversed, it is an upper one, which needs none.
        order = slice(None, None, -1 if lower else 1)
        return np.linalg.solve(np.triu(matrix[..., order, order]), rhs[..., order, :])[..., order, :]
    first, second = (slice(size // 2), slice(size // 2, None))[:: 1 if lower else -1]
    solution = np.empty(rhs.shape, rhs.dtype)
    solution[..., first, :] = _substitute(matrix[..., first, first], rhs[..., first, :], lower)
    rest = rhs[..., second, :] - matrix[..., second, first] @ solution[..., first, :]
    solution[..., second, :] = _substitute(matrix[..., second, second], rest, lower)
    return solution


def _triangular_solve(xp: ArrayModule, matrix: Array, rhs: Array, *, lower: bool, adjoint: bool) -> Array:
    return np.ascontiguousarray(_lapack(_substitute, matrix.mT.conj() if adjoint else matrix, rhs, lower != adjoint))


def _triangular_solve_gradient(op: Operation, grad: Tensor) -> list[Tensor]:
    of_matrix, of_rhs = _solve_gradient(op, grad)
    return [apply("MatrixBandPart", of_matrix, *((-1, 0) if op.attrs["lower"] else (0, -1))), of_rhs]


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


define("MatrixInverse", "input: T", square, lambda xp, x: _lapack(np.linalg.inv, x), _inverse_gradient, refuses=True)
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
    lambda xp, matrix, rhs, *, adjoint: _lapack(np.linalg.solve, matrix.mT.conj() if adjoint else matrix, rhs),
    _solve_gradient,
    refuses=True,
)
define(
    "MatrixTriangularSolve",
    "matrix: T, rhs: T",
    _solve_shape,
    _triangular_solve,
    _triangular_solve_gradient,
    refuses=True,
)
define(
    "Cholesky",
    "input: T",
    square,
    lambda xp, x: _lapack(np.linalg.cholesky, x, complaint=_NOT_DEFINITE),
    _cholesky_gradient,
    refuses=True,
)
define(
    "SelfAdjointEigV2",
    "input: T",
    _eigen_shape,
    lambda xp, x: [part.astype(x.dtype, copy=False) for part in np.linalg.eigh(x)],
    _eigen_gradient,
    guard=Guard((0,), lambda xp, x: np.isfinite(np.tril(x)).all(), lambda x: "the matrix holds NaN or infinity"),
)
