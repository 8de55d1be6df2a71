"""Inverses, determinants and factorizations of square matrices, or of batches of them."""

from typing import Any

from stillflow.api.arguments import TensorLike, counting
from stillflow.api.namespace import export
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor
from stillflow.ops import solvers
from stillflow.ops.common import cast, total


@export("matrix_inverse", "linalg.inv", "batch_matrix_inverse")
def matrix_inverse(input: TensorLike, adjoint: bool = False, name: str | None = None) -> Any:
    """The inverse, or with `adjoint` its transpose."""
    if adjoint:
        input = convert(input)
        with counting(0):
            input = solvers.adjoint(input)
    return apply("MatrixInverse", input, name=name)


@export("matrix_determinant", "linalg.det", "batch_matrix_determinant")
def matrix_determinant(input: TensorLike, name: str | None = None) -> Any:
    """The determinant."""
    return apply("MatrixDeterminant", input, name=name)


@export("matrix_solve", "linalg.solve", "batch_matrix_solve")
def matrix_solve(matrix: TensorLike, rhs: TensorLike, adjoint: bool = False, name: str | None = None) -> Any:
    """The x for which `matrix @ x` is `rhs`. With `adjoint`, the matrix is transposed first."""
    return apply("MatrixSolve", matrix, rhs, adjoint=bool(adjoint), name=name)


@export("cholesky", "linalg.cholesky", "batch_cholesky")
def cholesky(input: TensorLike, name: str | None = None) -> Any:
    """The lower triangular factor of a positive definite matrix, of which only the lower triangle is read."""
    return apply("Cholesky", input, name=name)


@export("matrix_triangular_solve", "linalg.triangular_solve", "batch_matrix_triangular_solve")
def matrix_triangular_solve(
    matrix: TensorLike, rhs: TensorLike, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Any:
    """`matrix_solve`, reading only the lower or the upper triangle."""
    return apply("MatrixTriangularSolve", matrix, rhs, lower=bool(lower), adjoint=bool(adjoint), name=name)


@export("cholesky_solve", "linalg.cholesky_solve", "batch_cholesky_solve")
def cholesky_solve(chol: TensorLike, rhs: TensorLike, name: str | None = None) -> Any:
    """`matrix_solve`, given the matrix's `cholesky` factor."""
    with op_scope(name, "cholesky_solve", chol, rhs):
        return matrix_triangular_solve(chol, matrix_triangular_solve(chol, rhs), adjoint=True)


@export("linalg.logdet")
def logdet(matrix: TensorLike, name: str | None = None) -> Any:
    """The logarithm of a positive definite matrix's determinant, without overflow."""
    with op_scope(name, "logdet", matrix):
        diagonal = apply("MatrixDiagPart", cholesky(matrix))
        return 2.0 * total(apply("Log", cast(diagonal, diagonal.dtype.real_dtype)), [-1])


@export("self_adjoint_eig", "linalg.eigh", "batch_self_adjoint_eig")
def self_adjoint_eig(tensor: TensorLike, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Rising eigenvalues of a symmetric matrix, and eigenvectors as columns, whose signs are arbitrary."""
    values, vectors = apply("SelfAdjointEigV2", tensor, name=name)
    return values, vectors


@export("self_adjoint_eigvals", "linalg.eigvalsh", "batch_self_adjoint_eigvals")
def self_adjoint_eigvals(tensor: TensorLike, name: str | None = None) -> Tensor:
    """The rising eigenvalues of a symmetric matrix."""
    return self_adjoint_eig(tensor, name)[0]
