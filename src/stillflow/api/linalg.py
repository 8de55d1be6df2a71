"""Products, diagonals and norms."""

from typing import Any

import numpy as np

from stillflow.api import arrays, constants, math, reductions
from stillflow.api.arguments import TensorLike, as_list, counting, either, fixed_value, refuse
from stillflow.api.namespace import export
from stillflow.api.rearranging import setdiff1d
from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert, index_tensor
from stillflow.core.eager_tensor import EagerTensor
from stillflow.core.errors import UnsupportedError
from stillflow.core.graph import get_default_graph, op_scope
from stillflow.core.tensor import Tensor
from stillflow.ops import common, operators
from stillflow.ops.elementwise import conj


@export("matmul", "linalg.matmul")
def matmul(
    a: TensorLike,
    b: TensorLike,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Any:
    """The product of matrices, or of batches of them. The sparsity hints change no result."""
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise ValueError("an operand cannot be both transposed and adjoint")
    if (
        type(a) is EagerTensor
        and not (adjoint_a or adjoint_b)
        and getattr(b, "holds_value", False) is True
        and get_default_graph().is_eager
    ):
        return operators.matmul(a, b._as_tensor(), bool(transpose_a), bool(transpose_b))
    with op_scope(name, "MatMul", a, b) as scope:
        a, b = convert(a, name="a"), convert(b, name="b")
        a, b = conj(a) if adjoint_a else a, conj(b) if adjoint_b else b
        return operators.matmul(a, b, bool(transpose_a or adjoint_a), bool(transpose_b or adjoint_b), scope)


@export("linalg.matvec")
def matvec(
    a: TensorLike,
    b: TensorLike,
    transpose_a: bool = False,
    adjoint_a: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Any:
    """The product of a matrix and a vector, or of batches of them. The sparsity hints change no result."""
    with op_scope(name, "MatVec", a, b):
        return arrays.squeeze(matmul(a, arrays.expand_dims(b, -1), transpose_a, adjoint_a=adjoint_a), -1)


@export("cross", "linalg.cross")
def cross(a: TensorLike, b: TensorLike, name: str | None = None) -> Any:
    """The cross products of the vectors of length 3 along the last axis."""
    with op_scope(name, "Cross", a, b) as scope:
        a = convert(a, name="a")
        b = convert(b, a.dtype, "b")
        a.shape.assert_is_compatible_with(b.shape)
        with counting(1):
            (x, y, z), (u, v, w) = (arrays.unstack(vectors, 3, -1) for vectors in (a, b))
            return arrays.stack([y * w - z * v, z * u - x * w, x * v - y * u], -1, scope)


@export("batch_matmul")
def batch_matmul(
    x: TensorLike, y: TensorLike, adj_x: bool = False, adj_y: bool = False, name: str | None = None
) -> Any:
    """The name before 1.0 of `matmul` on batches."""
    return matmul(x, y, adjoint_a=adj_x, adjoint_b=adj_y, name=name or "BatchMatMul")


@export("tensordot", "linalg.tensordot")
def tensordot(a: TensorLike, b: TensorLike, axes: Any, name: str | None = None) -> Any:
    """Sums products over the last `axes` axes of `a` and the first of `b`, or over two given lists of axes."""
    with op_scope(name, "Tensordot", a, b) as scope:
        a, b = convert(a, name="a"), convert(b, name="b")
        if isinstance(axes, Tensor) and (axes := fixed_value(axes)) is None:
            raise UnsupportedError("stillflow needs the axes of tensordot to be constant")
        pair = (
            (range(-axes, 0), range(axes))
            if isinstance(axes, int | np.integer)
            else [np.ravel(part).tolist() for part in axes]
        )
        if len(pair) != 2 or len(pair[0]) != len(pair[1]):
            raise ValueError(f"axes must be a number, or two lists of one length, not {axes!r}")
        with counting((36, 25, 11)[sum(x.shape.is_fully_defined() for x in (a, b))]):
            (left, a_free), (right, b_free) = _as_matrix(a, pair[0]), _as_matrix(b, pair[1])
            return arrays.reshape(matmul(left, right, transpose_b=True), common.join(a_free, b_free), scope)


def _as_matrix(x: Tensor, summed: Any) -> tuple[Tensor, Tensor]:
    """`x` with its free axes as rows and its summed axes as columns, and the sizes of the free axes."""
    free: Any
    if (rank := x.spec.rank) is None:
        summed = index_tensor(summed) % arrays.rank(x)
        free = setdiff1d(constants.range_(arrays.rank(x)), summed).out
    else:
        summed = [dims_.normal_axis(axis, rank) for axis in summed]
        free = [axis for axis in range(rank) if axis not in summed]
    parts = [apply("GatherV2", arrays.shape(x), axes, 0) for axes in (free, summed)]
    order = common.join(index_tensor(free), summed)
    matrix = arrays.reshape(arrays.transpose(x, order), [reductions.reduce_prod(part) for part in parts])
    return matrix, parts[0]


@export("matrix_transpose", "linalg.transpose", "linalg.matrix_transpose", "batch_matrix_transpose")
def matrix_transpose(a: TensorLike, name: str = "matrix_transpose", conjugate: bool = False) -> Any:
    """Swaps the last two axes."""
    with op_scope(name, "matrix_transpose", a):
        a = convert(a, name="a")
        return common.swap_last_axes(conj(a) if conjugate else a)


@export("linalg.adjoint")
def adjoint(matrix: TensorLike, name: str | None = None) -> Any:
    """The conjugate transpose."""
    with op_scope(name, "adjoint", matrix):
        return matrix_transpose(matrix, conjugate=True)


@export("matrix_diag", "linalg.diag", "batch_matrix_diag")
def matrix_diag(
    diagonal: TensorLike,
    name: str | None = "diag",
    k: TensorLike = 0,
    num_rows: TensorLike = -1,
    num_cols: TensorLike = -1,
    padding_value: TensorLike = 0,
) -> Any:
    """Matrices with the last axis on their main diagonals."""
    refuse(k=_unless(0, k), num_rows=_unless(-1, num_rows), num_cols=_unless(-1, num_cols))
    refuse(padding_value=_unless(0, padding_value))
    return apply("MatrixDiag", diagonal, name=name)


def _unless(default: int, value: TensorLike) -> Any:
    return None if isinstance(value, int | float) and value == default else value


@export("matrix_diag_part", "linalg.diag_part", "batch_matrix_diag_part")
def matrix_diag_part(
    input: TensorLike, name: str | None = "diag_part", k: TensorLike = 0, padding_value: Any = 0
) -> Any:
    """The main diagonals of matrices, which need no padding."""
    refuse(k=_unless(0, k))
    return apply("MatrixDiagPart", input, name=name)


@export("matrix_set_diag", "linalg.set_diag", "batch_matrix_set_diag")
def matrix_set_diag(input: TensorLike, diagonal: TensorLike, name: str | None = "set_diag", k: TensorLike = 0) -> Any:
    """The matrices with new main diagonals."""
    refuse(k=_unless(0, k))
    with op_scope(name, "MatrixSetDiag", input, diagonal) as scope:
        x = convert(input, name="input")
        diagonal = convert(diagonal, x.dtype, "diagonal")
        with counting(1):
            old = matrix_diag_part(x)
            old.shape.assert_is_compatible_with(diagonal.shape)
            shape = arrays.shape(x)
            padding = constants.zeros(common.join(shape[:-2], [shape[-2] - arrays.shape(old)[-1]]), x.dtype)
            rows = arrays.reshape(arrays.concat([diagonal, padding], -1), shape[:-1])
            result = apply("SelectV2", eye(shape[-2], shape[-1], dtype=bool), rows[..., None], x, name=scope)
            result.set_shape(x.shape.merge_with(diagonal.shape[:-1].concatenate([None, None])))
            return result


@export("matrix_band_part", "linalg.band_part", "batch_matrix_band_part")
def matrix_band_part(input: TensorLike, num_lower: TensorLike, num_upper: TensorLike, name: str | None = None) -> Any:
    """Zeroes all but so many diagonals below and above the main one. A negative number keeps all."""
    return apply("MatrixBandPart", input, num_lower, num_upper, name=name)


@export("diag", "linalg.tensor_diag")
def diag(diagonal: TensorLike, name: str | None = None) -> Any:
    """A tensor of twice the rank, with `diagonal[i]` at `[i, i]`."""
    with op_scope(name, "Diag", diagonal) as scope:
        diagonal = convert(diagonal, name="diagonal")
        with counting(1):
            shape = arrays.shape(diagonal)
            return arrays.reshape(matrix_diag(arrays.reshape(diagonal, [-1])), common.join(shape, shape), scope)


@export("diag_part", "linalg.tensor_diag_part")
def diag_part(input: TensorLike, name: str | None = None) -> Any:
    """The inverse of `diag`."""
    with op_scope(name, "DiagPart", input) as scope:
        x = convert(input, name="input")
        with counting(1):
            half, other_half = arrays.split(arrays.shape(x), 2)
            if x.spec.dims is not None:
                dims_.merge(x.spec.dims[: len(x.spec.dims) // 2], x.spec.dims[len(x.spec.dims) // 2 :])
            square = arrays.reshape(x, [reductions.reduce_prod(half), reductions.reduce_prod(other_half)])
            return arrays.reshape(matrix_diag_part(square), half, scope)


@export("trace", "linalg.trace")
def trace(x: TensorLike, name: str | None = None) -> Tensor:
    """The sum of the diagonal of each matrix."""
    with op_scope(name, "Trace", x) as scope:
        return reductions.reduce_sum(matrix_diag_part(x), [-1], name=scope)


@export("eye", "linalg.eye")
def eye(
    num_rows: TensorLike,
    num_columns: TensorLike = None,
    batch_shape: TensorLike = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Any:
    """An identity matrix, or a batch of them."""
    with op_scope(name, "eye", num_rows, num_columns, batch_shape), counting(2):
        columns = num_rows if num_columns is None else num_columns
        matrix = math.cast(math.equal(constants.range_(num_rows)[:, None], constants.range_(columns)), dtype)
        if batch_shape is None:
            return matrix
        return arrays.broadcast_to(matrix, common.join(index_tensor(batch_shape), [num_rows, columns]))


@export("norm", "linalg.norm")
def norm(
    tensor: TensorLike,
    ord: Any = "euclidean",
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    keep_dims: bool | None = None,
) -> Any:
    """A vector norm along one axis or of everything, or a matrix norm over two axes."""
    keepdims = either("keepdims", keepdims, "keep_dims", keep_dims, default=False)
    axes = None if axis is None else as_list(axis)
    of_matrix = axes is not None and len(axes) == 2
    if of_matrix:
        exists = ord in ("euclidean", "fro", 1, 2, np.inf)
    else:
        exists = ord == "euclidean" or (not isinstance(ord, str) and ord > 0)
    if not exists:
        raise ValueError(f"{ord!r} is not a {'matrix' if of_matrix else 'vector'} norm")
    with op_scope(name, "norm", tensor):
        x = convert(tensor)
        if axes and of_matrix and ord == 2:
            result = _spectral_norm(x, axes)
        elif ord in ("euclidean", "fro", 2):
            result = math.sqrt(reductions.reduce_sum(x * conj(x), axes, True))
        elif axes and of_matrix:
            summed, maximized = axes if ord == 1 else axes[::-1]
            result = reductions.reduce_max(reductions.reduce_sum(abs(x), summed, True), maximized, True)
        elif ord in (1, np.inf):
            result = (reductions.reduce_sum if ord == 1 else reductions.reduce_max)(abs(x), axes, True)
        else:
            result = math.power(reductions.reduce_sum(math.power(abs(x), ord), axes, True), 1 / ord)
        result = math.cast(result, x.dtype)
        return result if keepdims else arrays.squeeze(result, axes)


def _spectral_norm(x: Tensor, axes: list[int]) -> Any:
    last = index_tensor(axes) % arrays.rank(x)
    order = common.join(setdiff1d(constants.range_(arrays.rank(x)), last).out, last)
    values = apply("Svd", arrays.transpose(x, order), compute_uv=False, full_matrices=False)[0]
    result = arrays.transpose(values[..., :1, None], apply("InvertPermutation", order))
    if (dims := x.spec.dims) is not None:
        result.set_shape([1 if axis in axes or axis - len(dims) in axes else size for axis, size in enumerate(dims)])
    return result


@export("linalg.normalize")
def normalize(tensor: TensorLike, ord: Any = "euclidean", axis: Any = None, name: str | None = None) -> tuple[Any, Any]:
    """The tensor divided by its `norm`, and that norm with its axes kept."""
    with op_scope(name, "normalize", tensor):
        x = convert(tensor)
        length = norm(x, ord, axis, keepdims=True)
        return x / length, length
