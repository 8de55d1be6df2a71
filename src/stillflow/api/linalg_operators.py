"""Batches of matrices as objects, which use their structure to multiply and to solve."""

from typing import Any

from stillflow.api import arrays, constants, linalg, math, reductions, solvers
from stillflow.api.arguments import TensorLike
from stillflow.api.linalg_decompositions import slogdet
from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.apply import convert, index_tensor
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor
from stillflow.ops.common import join
from stillflow.ops.elementwise import conj

Hint = bool | None


def _paths(kind: str) -> tuple[str, str]:
    return f"linalg.LinearOperator{kind}", f"contrib.linalg.LinearOperator{kind}"


def _query(method: str, doc: str, default_name: str = "") -> Any:
    def function(self: "LinearOperator", name: str = default_name or method) -> Any:
        with op_scope(self.name, None), op_scope(name, method):
            return getattr(self, f"_{method}")()

    function.__name__, function.__doc__ = method, doc
    return function


@export(*_paths(""))
class LinearOperator:
    """A subclass gives `_shape`, `_shape_tensor` and `_matmul`. The rest works on the dense matrix by default."""

    def __init__(
        self,
        dtype: Any,
        graph_parents: Any = None,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
    ) -> None:
        if is_positive_definite and is_non_singular is False:
            raise ValueError("a positive definite matrix cannot be singular")
        self.is_non_singular = is_positive_definite or is_non_singular
        if (self.is_non_singular or is_self_adjoint) and is_square is False:
            raise ValueError("a matrix that is invertible or self-adjoint is square")
        self.is_self_adjoint, self.is_positive_definite = is_self_adjoint, is_positive_definite
        self._is_square = self.is_non_singular or is_self_adjoint or is_square
        self.dtype, self.graph_parents, self.name = dtypes.base(dtype), graph_parents or [], name or type(self).__name__

    shape = property(lambda self: self._shape())
    batch_shape = property(lambda self: self.shape[:-2])
    tensor_rank = property(lambda self: self.shape.ndims)
    range_dimension = property(lambda self: self.shape.with_rank_at_least(2)[-2])
    domain_dimension = property(lambda self: self.shape.with_rank_at_least(2)[-1])

    @property
    def is_square(self) -> Hint:
        """None if neither a hint nor the shape says."""
        sides = self.shape[-2:]
        return len(set(sides.as_list())) == 1 if sides.is_fully_defined() else self._is_square

    shape_tensor = _query("shape_tensor", "The shape of the batch of matrices, as a vector.")
    batch_shape_tensor = _query("batch_shape_tensor", "The shape of the batch, as a vector.")
    range_dimension_tensor = _query("range_dimension_tensor", "The number of rows.")
    domain_dimension_tensor = _query("domain_dimension_tensor", "The number of columns.")
    to_dense = _query("to_dense", "The matrices as a tensor.")
    diag_part = _query("diag_part", "The main diagonals.")
    trace = _query("trace", "The sums of the main diagonals.")
    determinant = _query("determinant", "The determinants.", "det")
    log_abs_determinant = _query("log_abs_determinant", "log|det|, without overflow.", "log_abs_det")
    adjoint = _query("adjoint", "The operator of the conjugate transposes.")
    inverse = _query("inverse", "The operator of the inverses.")
    cholesky = _query("cholesky", "The operator of the Cholesky factors.")
    H = property(adjoint)

    def _operand(self, x: TensorLike, adjoint: bool, side: int) -> Tensor:
        """A matrix with as many rows as this one has along `side`."""
        x = convert(x, name="x")
        if x.spec.dtype is not self.dtype:
            raise TypeError(f"the operator is {self.dtype.name}, but its operand is {x.dtype.name}")
        x = linalg.adjoint(x) if adjoint else x
        self.shape[side:][:1].assert_is_compatible_with(x.shape.with_rank_at_least(2)[-2:-1])
        return x  # type: ignore[no-any-return]

    def matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "matmul") -> Any:
        """The product with matrices, or as an operator the product with another."""
        if isinstance(x, LinearOperator):
            return FullMatrix(self.matmul(x.to_dense(), adjoint, adjoint_arg, name))
        with op_scope(name, "matmul", x):
            return self._matmul(self._operand(x, adjoint_arg, -2 if adjoint else -1), adjoint=adjoint)

    apply = matmul

    def solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "solve") -> Any:
        """The x whose `matmul` is `rhs`."""
        if self.is_non_singular is False or self.is_square is False:
            raise NotImplementedError("an operator that is singular, or not square, cannot solve")
        if isinstance(rhs, LinearOperator):
            return FullMatrix(self.solve(rhs.to_dense(), adjoint, adjoint_arg, name))
        with op_scope(name, "solve", rhs):
            return self._solve(self._operand(rhs, adjoint_arg, -1), adjoint=adjoint)

    def matvec(self, x: TensorLike, adjoint: bool = False, name: str = "matvec") -> Any:
        """`matmul`, for vectors."""
        return self.matmul(arrays.expand_dims(x, -1), adjoint, name=name)[..., 0]

    def solvevec(self, rhs: TensorLike, adjoint: bool = False, name: str = "solve") -> Any:
        """`solve`, for vectors."""
        return self.solve(arrays.expand_dims(rhs, -1), adjoint, name=name)[..., 0]

    def add_to_tensor(self, x: TensorLike, name: str = "add_to_tensor") -> Any:
        """The matrices plus `x`."""
        return math.add(self.to_dense(), x, name)

    def _matmul(self, x: Tensor, adjoint: bool = False) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not implement _matmul")

    def _solve(self, rhs: Tensor, adjoint: bool = False) -> Any:
        matrix = self.to_dense()
        matrix, rhs = matrix + constants.zeros_like(rhs[..., :1]), rhs + constants.zeros_like(matrix[..., :1])
        return solvers.matrix_solve(matrix, rhs, adjoint)

    def _batch_shape_tensor(self) -> Any:
        return self.shape_tensor()[:-2]

    def _range_dimension_tensor(self) -> Any:
        return self.shape_tensor()[-2]

    def _domain_dimension_tensor(self) -> Any:
        return self.shape_tensor()[-1]

    def _to_dense(self) -> Any:
        return self.matmul(linalg.eye(self.domain_dimension_tensor(), None, self.batch_shape_tensor(), self.dtype))

    def _diag_part(self) -> Any:
        return linalg.matrix_diag_part(self.to_dense())

    def _trace(self) -> Any:
        return reductions.reduce_sum(self.diag_part(), -1)

    def _determinant(self) -> Any:
        return solvers.matrix_determinant(self.to_dense())

    def _log_abs_determinant(self) -> Any:
        return slogdet(self.to_dense())[1]

    def _like(self, matrix: Tensor) -> Any:
        return FullMatrix(matrix, self.is_non_singular, self.is_self_adjoint, self.is_positive_definite)

    def _adjoint(self) -> Any:
        return self if self.is_self_adjoint else self._like(linalg.adjoint(self.to_dense()))

    def _inverse(self) -> Any:
        return self._like(solvers.matrix_inverse(self.to_dense()))

    def _cholesky(self) -> Any:
        if not (self.is_self_adjoint and self.is_positive_definite):
            raise ValueError("a Cholesky factor needs the hints is_self_adjoint and is_positive_definite")
        return LowerTriangular(solvers.cholesky(self.to_dense()), True)


class _Stored(LinearOperator):
    """An operator of one tensor, which is read anew at each use, since it may be a variable."""

    _RANK = 2

    def _store(self, value: TensorLike, *hints: Any) -> None:
        tensor = convert(value)
        tensor.shape.with_rank_at_least(self._RANK)
        self._value = value if hasattr(value, "assign") else tensor
        LinearOperator.__init__(self, tensor.dtype, [tensor], *hints)

    def _shape(self) -> Any:
        return self._value.shape

    def _shape_tensor(self) -> Any:
        return arrays.shape(self._value)

    def _to_dense(self) -> Any:
        return convert(self._value)

    def _matmul(self, x: Tensor, adjoint: bool = False) -> Any:
        return linalg.matmul(self.to_dense(), x, adjoint_a=adjoint)


@export(*_paths("FullMatrix"))
class FullMatrix(_Stored):
    """Any matrices."""

    def __init__(
        self,
        matrix: TensorLike,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorFullMatrix",
    ) -> None:
        self._store(matrix, is_non_singular, is_self_adjoint, is_positive_definite, is_square, name)


class _Triangular(_Stored):
    def _determinant(self) -> Any:
        return reductions.reduce_prod(self.diag_part(), -1)

    def _log_abs_determinant(self) -> Any:
        return math.cast(reductions.reduce_sum(math.log(abs(self.diag_part())), -1), self.dtype)


@export(*_paths("LowerTriangular"), "contrib.linalg.LinearOperatorTriL")
class LowerTriangular(_Triangular):
    """The lower triangles of square matrices."""

    def __init__(
        self,
        tril: TensorLike,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorLowerTriangular",
    ) -> None:
        self._store(tril, is_non_singular, is_self_adjoint, is_positive_definite, is_square is not False, name)

    def _to_dense(self) -> Any:
        return linalg.matrix_band_part(self._value, -1, 0)


@export(*_paths("Diag"))
class Diag(_Triangular):
    """Matrices with these vectors on their diagonals."""

    _RANK = 1

    def __init__(
        self,
        diag: TensorLike,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorDiag",
    ) -> None:
        self._store(diag, is_non_singular, is_self_adjoint, is_positive_definite, is_square is not False, name)
        self.is_self_adjoint = is_self_adjoint if self.dtype.is_complex else True

    diag = property(lambda self: self._value)

    def _shape(self) -> Any:
        return self._value.shape.concatenate(self._value.shape[-1:])

    def _shape_tensor(self) -> Any:
        return join(shape := arrays.shape(self._value), shape[-1:])

    def _diag_part(self) -> Any:
        return convert(self._value)

    def _to_dense(self) -> Any:
        return linalg.matrix_diag(self._diag_part())

    def _column(self, adjoint: bool) -> Any:
        return (conj(self._diag_part()) if adjoint else self._diag_part())[..., None]

    def _matmul(self, x: Tensor, adjoint: bool = False) -> Any:
        return self._column(adjoint) * x

    def _solve(self, rhs: Tensor, adjoint: bool = False) -> Any:
        return rhs / self._column(adjoint)


@export(*_paths("ScaledIdentity"))
class ScaledIdentity(Diag):
    """The identity times each multiplier. The shapes are always checked."""

    def __init__(
        self,
        num_rows: TensorLike,
        multiplier: TensorLike,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = True,
        assert_proper_shapes: bool = False,
        name: str = "LinearOperatorScaledIdentity",
    ) -> None:
        self.multiplier = multiplier if hasattr(multiplier, "assign") else convert(multiplier)
        self._ones = constants.ones([num_rows], self.multiplier.dtype.base_dtype)
        super().__init__(self._diag_part(), is_non_singular, is_self_adjoint, is_positive_definite, is_square, name)

    def _diag_part(self) -> Any:
        return arrays.expand_dims(self.multiplier, -1) * self._ones


@export(*_paths("Identity"))
class Identity(ScaledIdentity):
    """Identity matrices."""

    def __init__(
        self,
        num_rows: TensorLike,
        batch_shape: TensorLike = None,
        dtype: Any = None,
        is_non_singular: Hint = True,
        is_self_adjoint: Hint = True,
        is_positive_definite: Hint = True,
        is_square: Hint = True,
        assert_proper_shapes: bool = False,
        name: str = "LinearOperatorIdentity",
    ) -> None:
        if not (is_non_singular and is_self_adjoint and is_positive_definite and is_square):
            raise ValueError("all four hints are true of the identity")
        ones = constants.ones(index_tensor([] if batch_shape is None else batch_shape), dtype or dtypes.float32)
        super().__init__(num_rows, ones, True, True, True, True, name=name)
