"""The op types that are one op of ours, with the attributes that each takes."""

from typing import Any

import numpy as np

from stillflow.api.graph_import.converters import checked, converts, same
from stillflow.core import dtypes, releases
from stillflow.core.apply import constant_op
from stillflow.core.dims import Dims
from stillflow.core.dtypes import DType
from stillflow.core.spec import Array
from stillflow.core.tensor import Tensor
from stillflow.formats.writing.signatures import signature
from stillflow.runtime.cluster.collectives import ALLGATHER, ALLREDUCE, BROADCAST

same("IsVariableInitialized Ndtri NoOp ReadVariableOp VarIsInitializedOp")
same("DestroyTemporaryVariable", ours="StopGradient")
same("Inv", ours="Reciprocal")
same("Snapshot DeepCopy", ours="Identity")
same("ParallelDynamicStitch", ours="DynamicStitch")
for _kind in "Cholesky", "MatrixBandPart", "MatrixDeterminant", "MatrixDiag", "MatrixDiagPart":
    same(f"Batch{_kind}", ours=_kind)
same("Cast", "DstT")
same("LeakyRelu", "alpha")
same("BiasAdd", "data_format")
same("BiasAddV1", ours="BiasAdd", more=lambda: {"data_format": "NHWC"})
same("CheckNumerics", "message")
same(f"{ALLREDUCE} {ALLGATHER} {BROADCAST}", "reduction root_rank label")

same("Placeholder PlaceholderV2", "dtype shape", "Placeholder")
same("PlaceholderWithDefault EnsureShape", "shape")
same("Shape Size", "out_type")
same("Squeeze", "squeeze_dims")
same("Pack Unpack OneHot", "axis num")
same("Split SplitV", "num_split")
same("MirrorPad", "mode")
same("ReverseSequence", "seq_dim batch_dim")
same("StridedSlice StridedSliceGrad", "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask")
same("Unique", "out_idx")
same("TopKV2", "sorted")
same("Bucketize", "boundaries")
same("LowerBound UpperBound", "out_type")
same("DynamicPartition", "num_partitions")

same("Sum Mean Prod Max Min All Any", "keep_dims")
same("ArgMax ArgMin", "output_type")
same("Cumsum Cumprod", "exclusive reverse")
same("MatMul SparseMatMul", "transpose_a transpose_b", "MatMul")
same("BatchMatMul BatchMatMulV2", "adj_x adj_y", "BatchMatMulV2")
same("MatrixSolve BatchMatrixSolve", "adjoint", "MatrixSolve")
same("MatrixTriangularSolve BatchMatrixTriangularSolve", "lower adjoint", "MatrixTriangularSolve")

_WINDOW = "ksize ksizes strides rates dilations padding explicit_paddings data_format"
for _kind in "Conv2D", "DepthwiseConv2dNative":
    same(f"{_kind} {_kind}BackpropInput {_kind}BackpropFilter", _WINDOW)
same("Conv3D Conv3DBackpropInputV2 Conv3DBackpropFilterV2 ExtractImagePatches", _WINDOW)
for _kind in "Pool", "Pool3D":
    same(f"Max{_kind} Max{_kind}Grad Max{_kind}GradGrad Avg{_kind} Avg{_kind}Grad", _WINDOW)
same("MaxPoolWithArgmax", f"{_WINDOW} Targmax include_batch_in_index", more=lambda: {"data_format": "NHWC"})

same("RandomUniform RandomStandardNormal TruncatedNormal", "seed seed2 dtype")
same("RandomUniformInt RandomShuffle Multinomial", "seed seed2 output_dtype")
same("Print", "message first_n summarize", more=lambda: {"_runs": np.zeros((), np.int64)})

same("Assign", "validate_shape")
same("AssignVariableOp", more=lambda: {"validate_shape": True})
for _kind in "Update", "Add", "Sub", "Mul", "Div", "Min", "Max", "NdUpdate", "NdAdd", "NdSub":
    same(f"Scatter{_kind} ResourceScatter{_kind}")


def _update_rule(name: str, takes: str = "", more: Any = dict) -> None:
    dense = " ".join(filter(signature, [f"Apply{name}", f"ResourceApply{name}"]))
    sparse = " ".join(filter(signature, [f"SparseApply{name}", f"ResourceSparseApply{name}"]))
    same(dense, takes, more=more)
    # TensorFlow's kernels take repeated rows one after another. Its optimizers sum them beforehand, in other nodes.
    same(sparse, takes, more=lambda: {"_sum_repeats": False, **more()})


for _kind in "GradientDescent", "Adagrad", "AdagradV2", "RMSProp", "CenteredRMSProp", "Ftrl", "FtrlV2":
    _update_rule(_kind)
for _kind in "Adam", "AdaMax", "AdamWithAmsgrad", "ProximalGradientDescent", "ProximalAdagrad":
    _update_rule(_kind)
for _kind in "Momentum", "KerasMomentum":
    _update_rule(_kind, "use_nesterov")
_update_rule("Adadelta", more=lambda: {"_by_new_mean": bool(releases.ADADELTA_STEPS_BY_THE_NEW_MEAN)})


@converts("Const")
def _constant(*, value: Array, name: str) -> Tensor:
    return constant_op(value, name)


def as_handle(tensor: Tensor, dtype: DType) -> Tensor:
    tensor._dtype = dtype
    return tensor


@converts("Variable VariableV2 TemporaryVariable")
def _variable(*, dtype: DType, shape: Dims, name: str) -> Tensor:
    return as_handle(checked("VariableV2", dtype=dtype.base_dtype, shape=shape, name=name), dtype.ref)


@converts("VarHandleOp")
def _resource(*, dtype: DType, shape: Dims, name: str) -> Tensor:
    return as_handle(checked("VarHandleOp", dtype=dtype.base_dtype, shape=shape, name=name), dtypes.resource)


@converts("Range")
def _range(start: Tensor, limit: Tensor, delta: Tensor, *, name: str) -> Any:
    return checked("Range", start, limit, delta, Tidx=start.spec.dtype, name=name)


@converts("Concat")
def _concat(axis: Tensor, *values: Tensor, name: str) -> Any:
    return checked("ConcatV2", *values, axis, name=name)
