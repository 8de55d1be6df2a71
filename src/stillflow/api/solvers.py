"""Inverses, determinants and factorizations of square matrices, or of batches of them."""

from typing import Any

from stillflow.api.arguments import TensorLike, counting
from stillflow.api.namespace import export
from stillflow.core.apply import apply, convert
from stillflow.core.tensor import Tensor
from stillflow.ops.common import swap_last_axes


@export("matrix_inverse", "linalg.inv")
def matrix_inverse(input: TensorLike, adjoint: bool = False, name: str | None = None) -> Any:
    """The inverse, or with `adjoint` its transpose."""
    if adjoint:
        input = convert(input)
        with counting(0):
            input = swap_last_axes(input)
    return apply("MatrixInverse", input, name=name)


@export("matrix_determinant", "linalg.det")
def matrix_determinant(input: TensorLike, name: str | None = None) -> Any:
    """The determinant."""
    return apply("MatrixDeterminant", input, name=name)


@export("matrix_solve", "linalg.solve")
def matrix_solve(matrix: TensorLike, rhs: TensorLike, adjoint: bool = False, name: str | None = None) -> Any:
    """The x for which `matrix @ x` is `rhs`. With `adjoint`, the matrix is transposed first."""
    return apply("MatrixSolve", matrix, rhs, adjoint=bool(adjoint), name=name)


@export("cholesky", "linalg.cholesky")
def cholesky(input: TensorLike, name: str | None = None) -> Any:
    """The lower triangular factor of a positive definite matrix, of which only the lower triangle is read."""
    return apply("Cholesky", input, name=name)


@export("self_adjoint_eig", "linalg.eigh")
def self_adjoint_eig(tensor: TensorLike, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Rising eigenvalues of a symmetric matrix, and eigenvectors as columns, whose signs are arbitrary."""
    values, vectors = apply("SelfAdjointEigV2", tensor, name=name)
    return values, vectors


@export("self_adjoint_eigvals", "linalg.eigvalsh")
def self_adjoint_eigvals(tensor: TensorLike, name: str | None = None) -> Tensor:
    """The rising eigenvalues of a symmetric matrix."""
    return self_adjoint_eig(tensor, name)[0]
