"""The ops that turn a sparse tensor into three strings, and a batch of those back into one."""

from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.dtypes import DType
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.formats.byte_ops import parse_tensor
from stillflow.formats.tensors import in_full
from stillflow.ops.text import host_op


def _serialize(xp: ArrayModule, *parts: Array) -> Array:
    return np.array([in_full(part).SerializeToString() for part in parts], object)


def _serialize_many(xp: ArrayModule, indices: Array, values: Array, shape: Array) -> Array:
    if len(shape) < 2:
        raise ValueError(f"a batch of sparse tensors needs at least two axes, but has {len(shape)}")
    if ((indices[:, 0] < 0) | (indices[:, 0] >= shape[0])).any():
        raise ValueError(f"an index lies outside the batch of {shape[0]}")
    order = indices[:, 0].argsort(kind="stable")
    groups = np.split(order, indices[order, 0].searchsorted(np.arange(1, shape[0])))[: shape[0]]
    triples = [_serialize(xp, indices[rows, 1:], values[rows], shape[1:]) for rows in groups]
    return np.array(triples, object).reshape(-1, 3)


def _deserialize_many(xp: ArrayModule, serialized: Array, *, dtype: DType) -> list[Array]:
    if not len(serialized):
        raise ValueError("there must be at least one sparse tensor")
    indices, values, shapes = (
        [parse_tensor(xp, np.array(text, object), out_type=kind) for text in column]
        for column, kind in zip(serialized.T, (dtypes.int64, dtype, dtypes.int64), strict=True)
    )
    if len(set(map(len, shapes))) > 1:
        raise ValueError("the sparse tensors of a batch must have one rank")
    rows = np.repeat(np.arange(len(indices), dtype=np.int64), list(map(len, indices)))
    shape = np.array([len(shapes), *np.max(shapes, 0)], np.int64)
    return [np.column_stack([rows, np.concatenate(indices)]), np.concatenate(values), shape]


def _deserialized_shape(serialized: Spec, *, dtype: DType) -> Any:
    dims_.merge(serialized.dims, (None, 3))
    return [Spec(dtypes.int64, (None, None)), Spec(dtype, (None,)), Spec(dtypes.int64, (None,))]


_SPARSE = "sparse_indices: int64, sparse_values: T, sparse_shape: int64"
host_op("SerializeSparse", _SPARSE, lambda *_: Spec(dtypes.string, (3,)), _serialize)
host_op("SerializeManySparse", _SPARSE, lambda *_: Spec(dtypes.string, (None, 3)), _serialize_many)
host_op("DeserializeManySparse", "serialized_sparse: string", _deserialized_shape, _deserialize_many)
