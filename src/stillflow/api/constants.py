"""Constants, placeholders and ranges."""

import math
from typing import Any

import numpy as np

from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export
from stillflow.core import dims as dims_
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply, constant_op, convert, first_dtype, shape_tensor
from stillflow.core.arrays import constant_array
from stillflow.core.dtypes import DType
from stillflow.core.eager_tensor import EagerTensor
from stillflow.core.graph import get_default_graph, op_scope
from stillflow.core.operand import Symbolic
from stillflow.core.shapes import as_dims
from stillflow.core.tensor import Tensor
from stillflow.ops import common
from stillflow.ops.shaping import zero


@export("constant")
def constant(
    value: Any, dtype: Any = None, shape: Any = None, name: str | None = "Const", verify_shape: bool = False
) -> Tensor:
    """A constant. If `shape` has room for more elements than `value` has, the last one repeats."""
    if isinstance(value, EagerTensor) and shape is None:
        return convert(value, dtype)
    eagerly = get_default_graph().is_eager
    if isinstance(value, Symbolic) and not (isinstance(value, EagerTensor) or (eagerly and hasattr(value, "numpy"))):
        raise TypeError(f"tf.constant takes Python or NumPy values, not {value!r}; use tf.identity")
    array = constant_array(value, None if dtype is None else dtypes.base(dtype))
    if shape is not None and (dims := _whole_dims(shape)) != array.shape:
        if verify_shape:
            raise TypeError(f"expected a value of shape {dims}, but got one of shape {array.shape}")
        if eagerly and array.size not in (1, math.prod(dims)):
            raise TypeError(f"in eager mode {array.size} elements cannot fill the shape {dims}")
        if (spare := math.prod(dims) - array.size) < 0 and array.size > 1:
            raise ValueError(f"{array.size} elements do not fit the shape {dims}")
        last = array.ravel()[-1:].reshape(()) if array.size else zero(array.dtype)
        if array.size <= 1:
            array = np.broadcast_to(last, dims)
        else:
            array = np.concatenate([array.ravel(), np.broadcast_to(last, spare)]).reshape(dims)
    return constant_op(array, name)


def _whole_dims(shape: Any) -> tuple[int, ...]:
    dims = as_dims(shape)
    if dims is None or None in dims:
        raise TypeError(f"the shape {dims_.show(dims)} must be fully known")
    return tuple(dim or 0 for dim in dims)


@export("placeholder")
def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Tensor:
    """A tensor whose value each run must feed."""
    result: Tensor = apply("Placeholder", dtype=dtypes.base(dtype), shape=as_dims(shape), name=name)
    return result


@export("placeholder_with_default")
def placeholder_with_default(input: TensorLike, shape: Any, name: str | None = None) -> Tensor:
    """A tensor that is `input` unless a run feeds it."""
    result: Tensor = apply("PlaceholderWithDefault", input, shape=as_dims(shape), name=name)
    return result


@export("fill")
def fill(dims: TensorLike, value: TensorLike, name: str | None = None) -> Tensor:
    """A tensor of one repeated scalar."""
    result: Tensor = apply("Fill", dims, value, name=name)
    return result


def _ops_to_test_size(shape: Any) -> int:
    """TensorFlow multiplies the sizes and compares the product with 1000, even when that builds ops."""
    symbolic = [isinstance(size, Symbolic) for size in shape]
    first = symbolic.index(True)
    return 2 * bool(first) + sum(2 - is_tensor for is_tensor in symbolic[first + 1 :]) + 2


def _repeated(element: Any, shape: TensorLike, scope: str) -> Tensor:
    known = None
    if not isinstance(shape, Symbolic):
        try:
            known = constant_array(shape, dtypes.int64)
        except TypeError:
            if first_dtype(shape) is None:
                if None in (shape := as_dims(shape) or ()):
                    raise
                # Sizes may be whole floats, which `/` gives under Python 3.
                known = np.array(shape)
            elif releases.SMALL_FILLS_ARE_CONSTANTS:
                get_default_graph().count_ops(_ops_to_test_size(shape))
    small = known is not None and known.ndim == 1 and known.prod() < 1000 and releases.SMALL_FILLS_ARE_CONSTANTS
    if known is not None and known.min(initial=0) >= 0 and (small or releases.ALL_FILLS_ARE_CONSTANTS):
        return constant_op(np.broadcast_to(element, known.ravel().tolist()), scope)
    return fill(shape_tensor(shape, "shape_as_tensor"), constant_op(element), scope)


@export("zeros")
def zeros(shape: TensorLike, dtype: Any = dtypes.float32, name: str | None = None) -> Tensor:
    """A tensor of zeros."""
    with op_scope(name, "zeros", shape) as scope:
        return _repeated(zero(dtypes.base(dtype).numpy), shape, scope)


def _one(dtype: DType) -> Any:
    if dtype is dtypes.string:
        raise TypeError("a string tensor cannot hold ones")
    return np.ones((), dtype.numpy)


@export("ones")
def ones(shape: TensorLike, dtype: Any = dtypes.float32, name: str | None = None) -> Tensor:
    """A tensor of ones."""
    with op_scope(name, "ones", shape) as scope:
        return _repeated(_one(dtypes.base(dtype)), shape, scope)


@export("zeros_like")
def zeros_like(tensor: TensorLike, dtype: Any = None, name: str | None = None, optimize: bool = True) -> Tensor:
    """Zeros in the shape of a tensor. Without `optimize`, the shape is read when the graph runs."""
    with op_scope(name, "zeros_like", tensor) as scope:
        tensor = convert(tensor, name="tensor")
        dtype = dtypes.base(dtype or tensor.dtype)
        if optimize and dims_.is_known(tensor.spec.dims) and not get_default_graph().is_eager:
            return zeros(tensor.spec.dims, dtype, scope)
        if dtype is not tensor.spec.dtype:
            return zeros(apply("Shape", tensor, out_type=dtypes.int32), dtype, scope)
        result: Tensor = apply("ZerosLike", tensor, name=scope)
        return result


@export("ones_like")
def ones_like(tensor: TensorLike, dtype: Any = None, name: str | None = None, optimize: bool = True) -> Tensor:
    """Ones in the shape of a tensor. Without `optimize`, the shape is read when the graph runs."""
    with op_scope(name, "ones_like", tensor) as scope:
        tensor = convert(tensor, name="tensor")
        shape = common.shape_of(tensor) if optimize else apply("Shape", tensor, out_type=dtypes.int32)
        return fill(shape, constant_op(_one(dtypes.base(dtype or tensor.dtype))), scope)


_RANGE_TYPES = [dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64]


@export("range")
def range_(
    start: TensorLike, limit: TensorLike = None, delta: TensorLike = 1, dtype: Any = None, name: str | None = "range"
) -> Tensor:
    """Numbers from `start` up to `limit`, or from zero up to a single bound."""
    if limit is None:
        start, limit = 0, start
    with op_scope(name, "Range", start, limit, delta) as scope:
        given = {"start": start, "limit": limit, "delta": delta}
        bounds = [convert(value, None if isinstance(value, Symbolic) else dtype, key) for key, value in given.items()]
        dtype = dtypes.base(dtype or max((bound.spec.dtype for bound in bounds), key=_RANGE_TYPES.index))
        result: Tensor = apply("Range", *(common.cast(bound, dtype) for bound in bounds), Tidx=dtype, name=scope)
        return result


@export("linspace", "lin_space")
def linspace(start: TensorLike, stop: TensorLike, num: TensorLike, name: str | None = None) -> Tensor:
    """`num` evenly spaced floats, both ends included."""
    result: Tensor = apply("LinSpace", start, stop, num, name=name)
    return result
