"""The ops on sparse tensors, which take the indices, the values and the shape as three inputs."""

from typing import Any

from stillflow.api import arrays, constants, indexing, reductions
from stillflow.api.graph_import.converters import converts, public, same, through
from stillflow.api.graph_import.fused_gradients import pulled_back
from stillflow.core.apply import apply
from stillflow.core.sparse_tensor import SparseTensor
from stillflow.core.tensor import Tensor
from stillflow.formats import sparse_ops  # noqa: F401


def _on_sparse(op_type: str, path: str, takes: str = "", parts: slice | None = None) -> None:
    """`parts` picks the outputs from the indices, values and shape of a sparse result."""

    def build(indices: Tensor, values: Tensor, shape: Tensor, *rest: Tensor, **attrs: Any) -> Any:
        result = public(path)(SparseTensor(indices, values, shape), *rest, **attrs)
        return result if parts is None else result._components()[parts]

    converts(op_type, takes)(build)


same("SerializeSparse SerializeManySparse DeserializeManySparse", "dtype")
through("SparseToDense", "sparse_to_dense", "validate_indices")
_on_sparse("SparseTensorDenseMatMul", "sparse_tensor_dense_matmul", "adjoint_a adjoint_b")
_on_sparse("SparseTensorDenseAdd", "sparse_add")
_on_sparse("SparseReorder", "sparse_reorder", parts=slice(2))
_on_sparse("SparseSoftmax", "sparse_softmax", parts=slice(1, 2))
_on_sparse("SparseSlice", "sparse_slice", parts=slice(3))
for _kind in "Sum", "Max":
    _on_sparse(f"SparseReduce{_kind}", f"sparse_reduce_{_kind.lower()}", "keep_dims")
    _on_sparse(f"SparseReduce{_kind}Sparse", f"sparse_reduce_{_kind.lower()}_sparse", "keep_dims", slice(3))
converts("SparseDenseCwiseMul")(lambda i, values, shape, dense: (SparseTensor(i, values, shape) * dense).values)
converts("SparseDenseCwiseDiv")(lambda i, values, shape, dense: (SparseTensor(i, values, shape) / dense).values)


def _numbered(indices: Tensor, shape: Tensor) -> SparseTensor:
    """Its values are the entries' positions."""
    return SparseTensor(indices, constants.range_(arrays.shape(indices, out_type="int64")[0]), shape)


@converts("SparseReshape")
def _reshape(indices: Tensor, shape: Tensor, new_shape: Tensor) -> Any:
    return public("sparse_reshape")(_numbered(indices, shape), new_shape)._components()[::2]


@converts("SparseFillEmptyRows")
def _fill_empty_rows(indices: Tensor, values: Tensor, shape: Tensor, default: Tensor) -> Any:
    """The last output says where each entry has gone."""
    sources, empty = public("sparse_fill_empty_rows")(_numbered(indices, shape), -1)
    places = constants.range_(arrays.size(sources.values, out_type="int64"))
    filled = indexing.gather(arrays.concat([[default], values], 0), sources.values + 1)
    return sources.indices, filled, empty, apply("UnsortedSegmentSum", places, sources.values, arrays.size(values))


@converts("SparseFillEmptyRowsGrad")
def _fill_empty_rows_gradient(places: Tensor, grad: Tensor) -> Any:
    of_values = indexing.gather(grad, places)
    return of_values, reductions.reduce_sum(apply("TensorScatterSub", grad, places[:, None], of_values))


def _segments(kind: str, path: str) -> None:
    def forward(data: Tensor, indices: Tensor, segments: Tensor, count: Tensor | None = None) -> Any:
        return public(path)(data, indices, segments, num_segments=count)

    def backward(grad: Tensor, indices: Tensor, segments: Tensor, rows: Tensor) -> Tensor:
        shape = arrays.shape(grad)
        data = constants.zeros(arrays.concat([[rows], shape[1:]], 0), grad.dtype)
        return pulled_back(lambda data: forward(data, indices, segments, shape[0]), data, grad)

    converts(f"SparseSegment{kind} SparseSegment{kind}WithNumSegments")(forward)
    if kind != "Sum":
        converts(f"SparseSegment{kind}Grad")(backward)


_segments("Sum", "sparse_segment_sum")
_segments("Mean", "sparse_segment_mean")
_segments("SqrtN", "sparse_segment_sqrt_n")
