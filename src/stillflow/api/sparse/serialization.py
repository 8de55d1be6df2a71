"""Sparse tensors as strings, which is how they pass through queues."""

from typing import Any

import stillflow.formats.sparse_ops  # noqa: F401
from stillflow.api.arguments import TensorLike, refuse
from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.sparse_tensor import SparseTensor


def _serialized(op_type: str, sp_input: Any, name: str | None, out_type: Any) -> Any:
    refuse(out_type=None if dtypes.base(out_type) is dtypes.string else out_type)
    return apply(op_type, *SparseTensor.from_value(sp_input)._components(), name=name)


@export("serialize_sparse", "io.serialize_sparse")
def serialize_sparse(sp_input: Any, name: str | None = None, out_type: Any = dtypes.string) -> Any:
    """Three strings, for the indices, the values and the shape."""
    return _serialized("SerializeSparse", sp_input, name, out_type)


@export("serialize_many_sparse", "io.serialize_many_sparse")
def serialize_many_sparse(sp_input: Any, name: str | None = None, out_type: Any = dtypes.string) -> Any:
    """Three strings for each place along the first axis."""
    return _serialized("SerializeManySparse", sp_input, name, out_type)


@export("compat.v2.io.serialize_sparse")
def serialize_sparse_v2(sp_input: Any, out_type: Any = dtypes.string, name: str | None = None) -> Any:
    """Three strings, for the indices, the values and the shape."""
    return serialize_sparse(sp_input, name, out_type)


@export("compat.v2.io.serialize_many_sparse")
def serialize_many_sparse_v2(sp_input: Any, out_type: Any = dtypes.string, name: str | None = None) -> Any:
    """Three strings for each place along the first axis."""
    return serialize_many_sparse(sp_input, name, out_type)


@export("deserialize_many_sparse", "io.deserialize_many_sparse")
def deserialize_many_sparse(
    serialized_sparse: TensorLike, dtype: Any, rank: int | None = None, name: str | None = None
) -> SparseTensor:
    """One sparse tensor from rows of three strings, with a new first axis and the largest of their sizes."""
    indices, values, shape = apply("DeserializeManySparse", serialized_sparse, dtype=dtypes.base(dtype), name=name)
    indices.set_shape([None, rank])
    shape.set_shape([rank])
    return SparseTensor(indices, values, shape)
