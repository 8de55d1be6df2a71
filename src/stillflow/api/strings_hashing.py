"""Hash buckets and feature crosses."""

from typing import Any

from stillflow.api.arguments import TensorLike, either
from stillflow.api.namespace import export, publish
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.sparse_tensor import SparseTensor
from stillflow.ops.common import cast
from stillflow.ops.hashing import SEED

_CONTRIB = "contrib.layers", "contrib.layers.python.ops.sparse_feature_cross_op"

publish(SEED, *(f"{home}.SPARSE_FEATURE_CROSS_DEFAULT_HASH_KEY" for home in _CONTRIB))


@export("string_to_hash_bucket_fast", "strings.to_hash_bucket_fast")
def string_to_hash_bucket_fast(input: TensorLike, num_buckets: int, name: str | None = None) -> Any:
    """Each string's FarmHash fingerprint, modulo `num_buckets`."""
    return apply("StringToHashBucketFast", input, num_buckets=_whole(num_buckets), name=name)


@export("string_to_hash_bucket_strong", "strings.to_hash_bucket_strong")
def string_to_hash_bucket_strong(input: TensorLike, num_buckets: int, key: Any, name: str | None = None) -> Any:
    """Each string's SipHash under a key of two integers, modulo `num_buckets`."""
    key = tuple(map(int, key))
    return apply("StringToHashBucketStrong", input, num_buckets=_whole(num_buckets), key=key, name=name)


@export("string_to_hash_bucket", "strings.to_hash_bucket")
def string_to_hash_bucket(
    string_tensor: TensorLike = None, num_buckets: Any = None, name: str | None = None, input: TensorLike = None
) -> Any:
    """Each string's MurmurHash, modulo `num_buckets`."""
    return to_hash_bucket_v2(either("input", input, "string_tensor", string_tensor), num_buckets, name)


@export("compat.v2.strings.to_hash_bucket")
def to_hash_bucket_v2(input: TensorLike, num_buckets: int, name: str | None = None) -> Any:
    """Each string's MurmurHash, modulo `num_buckets`."""
    return apply("StringToHashBucket", input, num_buckets=_whole(num_buckets), name=name)


def _whole(num_buckets: Any) -> int:
    """Programs write `1e4`."""
    if num_buckets is None or isinstance(num_buckets, str) or int(num_buckets) != num_buckets:
        raise TypeError(f"num_buckets must be an integer, but is {num_buckets!r}")
    return int(num_buckets)


def _cross(op_type: str, inputs: Any, hashed: bool, num_buckets: int, name: str | None, **key: int) -> SparseTensor:
    if not isinstance(inputs, list | tuple):
        raise TypeError(f"the columns to cross must be in a list, and not {inputs!r}")
    sparse = [x for x in inputs if isinstance(x, SparseTensor)]
    dense = [convert(x) for x in inputs if not isinstance(x, SparseTensor)]
    values = [x if x.dtype is dtypes.string else cast(x, dtypes.int64) for x in (*(x.values for x in sparse), *dense)]
    types = tuple(x.spec.dtype for x in values)
    parts = apply(
        op_type,
        *(x.indices for x in sparse),
        *values[: len(sparse)],
        *(x.dense_shape for x in sparse),
        *values[len(sparse) :],
        N=len(sparse),
        hashed_output=bool(hashed),
        num_buckets=_whole(num_buckets),
        sparse_types=types[: len(sparse)],
        dense_types=types[len(sparse) :],
        out_type=dtypes.int64 if hashed else dtypes.string,
        internal_type=dtypes.int64 if dtypes.int64 in types else dtypes.string,
        name=name,
        **key,
    )
    return SparseTensor(*parts)


@export("sparse.cross", *(f"python.ops.sparse_ops.{mark}sparse_cross" for mark in ("", "_")))
def sparse_cross(inputs: Any, name: str | None = None) -> SparseTensor:
    """For each row, every choice of one value from each matrix, joined by "_X_". Sparse inputs come first."""
    return _cross("SparseCross", inputs, False, 0, name, hash_key=SEED)


@export("sparse.cross_hashed", *(f"python.ops.sparse_ops.{mark}sparse_cross_hashed" for mark in ("", "_")))
def sparse_cross_hashed(
    inputs: Any, num_buckets: int = 0, hash_key: int | None = None, name: str | None = None
) -> SparseTensor:
    """`sparse.cross`, with an id for each cross."""
    return _cross("SparseCross", inputs, True, num_buckets, name, hash_key=hash_key or SEED)


@export(*(f"{home}.sparse_feature_cross" for home in _CONTRIB))
def sparse_feature_cross(
    inputs: Any, hashed_output: bool = False, num_buckets: int = 0, name: str | None = None, hash_key: int | None = None
) -> SparseTensor:
    """`sparse.cross` or `sparse.cross_hashed`. Without a key, the ids follow an older and weaker scheme."""
    if hashed_output and not hash_key:
        return _cross("SparseFeatureCross", inputs, True, num_buckets, name)
    name = name or "SparseFeatureCross" + "V2" * bool(hash_key)
    return _cross("SparseCross", inputs, hashed_output, num_buckets, name, hash_key=hash_key or SEED)
