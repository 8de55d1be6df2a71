"""The op types that stillflow composes from others."""

from collections.abc import Callable
from typing import Any, NoReturn

from stillflow.api import arrays, assertions, constants, indexing, math, normalization, reductions
from stillflow.api.graph_import import pipelines
from stillflow.api.graph_import.converters import checked, converts, public, through
from stillflow.api.spatial import Format
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.dtypes import DType
from stillflow.core.errors import UnimplementedError, UnsupportedError
from stillflow.core.tensor import Tensor
from stillflow.ops.printing import GAP


def known(tensor: Tensor, what: str) -> Any:
    if tensor.spec.value is None or tensor.spec.value.size > 64:
        raise UnsupportedError(f"stillflow needs {what} as a constant")
    return tensor.spec.value.tolist()


through("OnesLike", "ones_like")
through("Diag", "diag")
through("DiagPart", "diag_part")
through("Cross", "cross")
through("Roll", "roll")
through("Xlogy", "math.xlogy")
through("Xdivy", "math.xdivy")
through("ClipByValue", "clip_by_value")
through("UniqueWithCounts", "unique_with_counts", "out_idx")
through("TopK", "nn.top_k", "k sorted")
through("InTopK", "nn.in_top_k", "k")
through("LRN", "nn.lrn", "depth_radius bias alpha beta")
through("SpaceToBatchND", "space_to_batch_nd")
through("BatchToSpaceND", "batch_to_space_nd")
through("SpaceToBatch", "space_to_batch", "block_size")
through("BatchToSpace", "batch_to_space", "block_size")
through("SpaceToDepth", "space_to_depth", "block_size data_format")
through("DepthToSpace", "depth_to_space", "block_size data_format")
through(
    "BatchNormWithGlobalNormalization",
    "nn.batch_norm_with_global_normalization",
    "variance_epsilon scale_after_normalization",
)
for _kind in "Sum", "Mean", "Prod", "Max", "Min":
    through(f"Segment{_kind}", f"segment_{_kind.lower()}")
converts("AccumulateNV2", "shape")(lambda *terms, shape: apply("AddN", *terms))
converts("PreventGradient", "message")(lambda x, message: apply("Identity", x))
converts("Einsum", "equation")(lambda *operands, equation: public("einsum")(equation, *operands))
converts("ListDiff", "out_idx")(lambda x, y, out_idx: public("setdiff1d")(x, y, out_idx))
converts("ShapeN", "out_type")(lambda *xs, out_type: [apply("Shape", x, out_type=out_type) for x in xs])
converts("VariableShape", "out_type")(lambda x, out_type: apply("Shape", x, out_type=out_type))
converts("MulNoNan")(lambda x, y: apply("SelectV2", math.equal(y, 0), constants.zeros_like(y), x * y))
converts("Reverse")(lambda x, chosen: arrays.reverse(x, indexing.where(chosen)[:, 0]))


@converts("Gather GatherV2 ResourceGather")
def _gather(params: Tensor, indices: Tensor, axis: Any = 0, *, batch_dims: int = 0, name: str) -> Any:
    if not batch_dims:
        return apply("GatherV2", params, indices, axis, name=name)
    axis = known(axis, "the axis") if isinstance(axis, Tensor) else None
    return apply("Identity", indexing.gather(params, indices, axis=axis, batch_dims=batch_dims), name=name)


@converts("Bincount")
def _bincount(values: Tensor, size: Tensor, weights: Tensor) -> Any:
    """No weights mean ones."""
    values, weights = arrays.reshape(values, [-1]), arrays.reshape(weights, [-1])
    ones = constants.ones([arrays.size(values) - arrays.size(weights)], weights.dtype)
    sums = apply("UnsortedSegmentSum", arrays.concat([weights, ones], 0), math.minimum(values, size), size + 1)
    return sums[:-1]


@converts("MatrixInverse BatchMatrixInverse")
def _inverse(x: Tensor, *, adjoint: bool) -> Any:
    return public("matrix_inverse")(x, adjoint)


@converts("SelfAdjointEigV2")
def _eigen(x: Tensor, *, compute_v: bool) -> Any:
    values, vectors = apply("SelfAdjointEigV2", x)
    return values, vectors if compute_v else constants.zeros([0], x.dtype)


def _main_diagonal(op_type: str) -> Callable[..., Any]:
    def build(x: Tensor, k: Tensor, *rest: Tensor) -> Any:
        if [known(item, "the diagonal's place") for item in (k, *rest)] not in ([0, 0], [0, -1, -1, 0]):
            raise UnsupportedError("stillflow has only the main diagonal")
        return apply(op_type, x)

    return build


converts("MatrixDiagV2")(_main_diagonal("MatrixDiag"))
converts("MatrixDiagPartV2")(_main_diagonal("MatrixDiagPart"))


@converts("MatrixSetDiag MatrixSetDiagV2")
def _set_diagonal(x: Tensor, diagonal: Tensor, k: Tensor | None = None) -> Any:
    if k is not None and known(k, "the diagonal's place") != 0:
        raise UnsupportedError("stillflow has only the main diagonal")
    return public("matrix_set_diag")(x, diagonal)


def _with_constant_window(op_type: str) -> None:
    def build(*inputs: Tensor, name: str, padding: str, data_format: str) -> Any:
        ksize, strides = (tuple(known(item, "the window")) for item in inputs[-2:])
        return checked(
            op_type, *inputs[:-2], ksize=ksize, strides=strides, padding=padding, data_format=data_format, name=name
        )

    converts(f"{op_type}V2")(build)


for _kind in "MaxPool", "MaxPoolGrad", "MaxPoolGradGrad":
    _with_constant_window(_kind)


@converts("Assert")
def _assert(condition: Tensor, *data: Tensor, summarize: int, name: str) -> Any:
    return assertions.assert_(condition, data, summarize, name)


@converts("PrintV2")
def _print(text: Tensor, *, output_stream: str, end: str, name: str) -> Any:
    if output_stream not in ("stdout", "stderr", "log(info)", "log(warning)", "log(error)"):
        raise UnsupportedError(f"an imported graph cannot print to {output_stream!r}")
    attrs = {"template": GAP, "verbatim": True, "summarize": 3}
    return apply("PrintV2", text, output_stream=output_stream, end=end, name=name, **attrs)


PYTHON_CALLS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


@converts(" ".join(PYTHON_CALLS), "is_async")
def _python_call(*inputs: Tensor, Tout: tuple[DType, ...], token: str, name: str, **_: Any) -> Any:
    """The rest of the graph can do without it."""

    def fail(*_: Any) -> NoReturn:
        reason = f"cannot run {name[:-1]!r}: a graph file does not hold the function of a py_func; feed its outputs"
        if token == pipelines.TOKEN or "Dataset" in token:
            reason = f"cannot run {name[:-1]!r}: the datasets of a graph file do not run; feed the iterator's outputs"
        raise UnimplementedError(None, None, reason)

    return apply("PyFunc", *inputs, function=fail, Tout=Tout, name=name)


class Channels:
    """Moves between images and the vectors of batch normalization."""

    def __init__(self, x: Tensor, data_format: str) -> None:
        self.first = Format.of(2, data_format).channels_first
        self.axes = [0, 2, 3] if self.first else [0, 1, 2]
        self.dtype: DType = dtypes.float32 if x.spec.dtype is dtypes.float16 else x.spec.dtype
        self.x = math.cast(arrays.ensure_shape(x, [None] * 4), self.dtype)

    def spread(self, vector: Tensor) -> Any:
        return arrays.reshape(vector, [-1, 1, 1]) if self.first else vector

    def count(self, vector: Tensor) -> Any:
        return math.cast(arrays.size(self.x) // math.maximum(arrays.size(vector), 1), self.dtype)


@converts("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _batch_norm(
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Any,
    variance: Any,
    *,
    epsilon: float,
    data_format: str,
    is_training: bool,
) -> Any:
    """After the statistics for the moving averages come those that the gradient needs, and an unused output."""
    channels = Channels(x, data_format)
    mean, variance = map(arrays.stop_gradient, (mean, variance))
    unbiased = variance
    if is_training:
        mean = reductions.reduce_mean(channels.x, channels.axes)
        variance = reductions.reduce_mean(math.squared_difference(channels.x, channels.spread(mean)), channels.axes)
        unbiased = variance * (channels.count(mean) / math.maximum(channels.count(mean) - 1, 1))
    vectors = map(channels.spread, (mean, variance, offset, scale))
    y = normalization.batch_normalization(channels.x, *vectors, epsilon)  # type: ignore[call-arg]
    y.set_shape(channels.x.shape)
    return math.cast(y, x.dtype), *map(arrays.stop_gradient, (mean, unbiased)), mean, variance, mean
