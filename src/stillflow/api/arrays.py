"""Reading shapes, and rearranging, joining and splitting tensors."""

import numbers
from typing import Any

import numpy as np

from stillflow.api.arguments import TensorLike, as_list, counting, either
from stillflow.api.namespace import export
from stillflow.core import dims as dims_
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply, convert, first_dtype, index_tensor
from stillflow.core.graph import graph_of, op_scope
from stillflow.core.operand import Operand
from stillflow.core.shapes import Dimension, as_dims
from stillflow.core.sparse_tensor import SparseTensor, SparseTensorValue
from stillflow.core.tensor import Tensor
from stillflow.ops import common

_SPARSE = (SparseTensor, SparseTensorValue)


@export("identity")
def identity(input: TensorLike, name: str | None = None) -> Any:
    """The same value, under a new name and the current control dependencies."""
    return apply("Identity", input, name=name)


@export("identity_n")
def identity_n(input: Any, name: str | None = None) -> Any:
    """The tensors of a list, as outputs of one op."""
    return apply("IdentityN", *input, name=name)


@export("guarantee_const")
def guarantee_const(input: TensorLike, name: str | None = None) -> Any:
    """The tensor. The promise that it is constant changes no result."""
    return identity(input, name or "GuaranteeConst")


@export("stop_gradient")
def stop_gradient(input: TensorLike, name: str | None = None) -> Any:
    """The same value, which gradients treat as a constant."""
    return apply("StopGradient", input, name=name)


@export("ensure_shape")
def ensure_shape(x: TensorLike, shape: Any, name: str | None = None) -> Any:
    """The same value, checked against a shape both now and when it runs."""
    return apply("EnsureShape", x, shape=as_dims(shape), name=name)


@export("shape")
def shape(input: TensorLike, name: str | None = None, out_type: Any = dtypes.int32) -> Tensor:
    """The shape, as a vector."""
    with op_scope(name, "Shape", input) as scope:
        if isinstance(input, _SPARSE):
            return common.cast(convert(input.dense_shape), dtypes.base(out_type))
        return common.shape_of(convert(input), dtypes.base(out_type), scope)


@export("shape_n")
def shape_n(input: Any, out_type: Any = dtypes.int32, name: str | None = None) -> list[Tensor]:
    """The shape of each tensor."""
    with op_scope(name, "ShapeN", *input), counting(1):
        return [shape(x, out_type=out_type) for x in input]


@export("size")
def size(input: TensorLike, name: str | None = None, out_type: Any = dtypes.int32) -> Any:
    """The number of elements."""
    with op_scope(name, "Size", input) as scope:
        if isinstance(input, _SPARSE):
            return apply("Prod", shape(input, out_type=out_type), 0, keep_dims=False, name=scope)
        x = convert(input)
        if x.spec.size is not None:
            return convert(x.spec.size, out_type, scope)
        return apply("Size", x, out_type=dtypes.base(out_type), name=scope)


@export("rank")
def rank(input: TensorLike, name: str | None = None) -> Any:
    """The number of axes."""
    with op_scope(name, "Rank", input) as scope:
        if isinstance(input, _SPARSE):
            return size(input.dense_shape, scope)
        return common.rank_of(convert(input), scope)


@export("reshape", "manip.reshape")
def reshape(tensor: TensorLike, shape: TensorLike, name: str | None = None) -> Any:
    """The same elements in another shape. One size may be -1."""
    return apply("Reshape", tensor, shape, name=name)


@export("expand_dims")
def expand_dims(input: TensorLike, axis: TensorLike = None, name: str | None = None, dim: TensorLike = None) -> Any:
    """Inserts an axis of size 1."""
    if (axis := either("axis", axis, "dim", dim)) is None:
        raise ValueError("tf.expand_dims needs an axis")
    return apply("ExpandDims", input, axis, name=name)


@export("squeeze")
def squeeze(input: TensorLike, axis: Any = None, name: str | None = None, squeeze_dims: Any = None) -> Any:
    """Removes the given axes of size 1, or all of them."""
    axes = np.ravel(either("axis", axis, "squeeze_dims", squeeze_dims, default=[]))
    return apply("Squeeze", input, squeeze_dims=tuple(map(int, axes)), name=name)


@export("transpose")
def transpose(a: TensorLike, perm: TensorLike = None, name: str | None = "transpose", conjugate: bool = False) -> Any:
    """Permutes the axes. The default reverses them."""
    with op_scope(name, "transpose", a) as scope:
        a = convert(a, name="x")
        if conjugate and a.spec.dtype.is_complex:
            a = apply("Conj", a)
        if perm is None and not a.spec.rank:
            count = apply("Rank", a)
            perm = (count - 1) - common.axes_below(count)
        return apply("Transpose", a, list(range(a.spec.rank or 0))[::-1] if perm is None else perm, name=scope)


@export("broadcast_to")
def broadcast_to(input: TensorLike, shape: TensorLike, name: str | None = None) -> Any:
    """Stretches a tensor to a shape."""
    return apply("BroadcastTo", input, shape, name=name)


def _likeness_to_axis(value: Any) -> int:
    """2 for an integer scalar, 1 for what may be one, and otherwise 0."""
    if isinstance(value, Operand):
        return {0: 2, None: 1}.get(value.shape.rank, 0) if value.dtype.is_integer else 0
    return 2 * isinstance(value, numbers.Integral)


@export("concat", "concat_v2")
def concat(values: Any = None, axis: Any = None, name: str | None = "concat", concat_dim: Any = None) -> Any:
    """Joins tensors along an axis. The order of before 1.0, `concat(axis, values)`, works too."""
    axis = either("axis", axis, "concat_dim", concat_dim)
    if _likeness_to_axis(values) > _likeness_to_axis(axis):
        values, axis = axis, values
    values = as_list(values)
    if not values or axis is None:
        raise ValueError("tf.concat needs at least one tensor, and an axis")
    if len(values) > 1:
        return apply("ConcatV2", *values, axis, name=name or "concat")
    with op_scope(name, "concat", *values):
        convert(axis, name="concat_dim").shape.assert_has_rank(0)
        return identity(values[0], name or "concat")


@export("split")
def split(
    value: TensorLike = None,
    num_or_size_splits: TensorLike = None,
    axis: TensorLike = 0,
    num: int | None = None,
    name: str | None = "split",
    split_dim: TensorLike = None,
    num_split: int | None = None,
) -> Any:
    """Cuts a tensor into equal pieces, or pieces of given sizes. `split(axis, count, value)` works too."""
    pieces = either("num_or_size_splits", num_or_size_splits, "num_split", num_split)
    if _likeness_to_axis(value) > _likeness_to_axis(axis):
        value, axis = axis, value
        if isinstance(num, str):
            name, num = num, None
    axis = axis if split_dim is None else split_dim
    with graph_of([value]).as_default():
        sizes = index_tensor(pieces)
    if isinstance(pieces, numbers.Integral | Dimension):
        if int(pieces) < 1:
            raise ValueError(f"cannot split into {pieces} pieces")
        return apply("Split", axis, value, num_split=int(pieces), name=name or "split")
    if sizes.spec.rank == 0 or (num := num or sizes.spec.size) is None:
        raise ValueError("the number of pieces must be a Python integer, or else their sizes a vector of known length")
    return apply("SplitV", value, sizes, axis, num_split=num, name=name or "split")


@export("split_v")
def split_v(
    value: TensorLike, size_splits: TensorLike, split_dim: TensorLike = 0, num: int | None = None, name: str = "split_v"
) -> Any:
    """The name before 1.0 of `split` into given sizes."""
    return split(value, size_splits, split_dim, num, name)


@export("stack", "pack")
def stack(values: Any, axis: int = 0, name: str | None = "stack") -> Any:
    """Joins tensors of one shape along a new axis."""
    # A list of arrays keeps their dtype, where a list of numbers takes the default one.
    if axis == 0 and not (isinstance(values, list | tuple) and any(getattr(item, "ndim", 0) for item in values)):
        return convert(values, name=name or "stack")
    return apply("Pack", *values, axis=axis, name=name or "stack")


@export("parallel_stack")
def parallel_stack(values: Any, name: str = "parallel_stack") -> Any:
    """`stack`, along the first axis."""
    return stack(values, 0, name)


@export("unstack", "unpack")
def unstack(value: TensorLike, num: int | None = None, axis: int = 0, name: str | None = "unstack") -> Any:
    """The slices along an axis, as a list."""
    if num is None:
        value = convert(value)
        dims = value.spec.dims
        if dims is None or (num := dims[dims_.normal_axis(axis, len(dims))]) is None:
            raise ValueError(f"cannot tell the length of axis {axis} from the shape {value.shape}; pass num")
    return apply("Unpack", value, num=int(num), axis=axis, name=name or "unstack") if num else []


@export("tile", "manip.tile")
def tile(input: TensorLike, multiples: TensorLike, name: str | None = None) -> Any:
    """Repeats the whole tensor along each axis."""
    return apply("Tile", input, multiples, name=name)


@export("pad")
def pad(
    tensor: TensorLike, paddings: TensorLike, mode: str = "CONSTANT", name: str | None = None, constant_values: Any = 0
) -> Any:
    """Adds elements before and after each axis: a constant, or a mirror image with or without the edge."""
    mode = mode.upper()
    if mode in ("REFLECT", "SYMMETRIC"):
        return apply("MirrorPad", tensor, paddings, mode=mode, name=name)
    if mode != "CONSTANT":
        raise ValueError(f"the mode must be CONSTANT, REFLECT or SYMMETRIC, not {mode!r}")
    if isinstance(constant_values, int | float) and constant_values == 0:
        return apply("Pad", tensor, paddings, name=name)
    return apply("PadV2", tensor, paddings, constant_values, name=name)


@export("reverse", "reverse_v2", "manip.reverse")
def reverse(tensor: TensorLike, axis: TensorLike = None, name: str | None = None, dims: TensorLike = None) -> Any:
    """Flips the given axes. Before 1.0 they were given as one boolean per axis."""
    axis = either("axis", axis, "dims", dims)
    if first_dtype(axis) is dtypes.bool_:
        (count,) = dims_.with_rank((mask := convert(axis)).spec.dims, 1, "the mask")
        flipped = apply("ReverseV2", tensor, reshape(apply("Where", mask), [-1]), name=name)
        flipped.set_shape(None if count is None else [None] * count)
        return flipped
    if first_dtype(axis) is None and np.asarray(axis).dtype == bool:
        as_numbers = list(map(int, axis))
        # Later releases read [False, True] as the axes 0 and 1, and refuse any mask that repeats a value.
        is_mask = releases.REVERSE_TAKES_A_MASK or len(set(as_numbers)) < len(as_numbers)
        axis = np.flatnonzero(as_numbers).tolist() if is_mask else as_numbers
    return apply("ReverseV2", tensor, axis, name=name)


@export("reverse_sequence")
def reverse_sequence(
    input: TensorLike,
    seq_lengths: TensorLike,
    seq_axis: int | None = None,
    batch_axis: int | None = None,
    name: str | None = None,
    seq_dim: int | None = None,
    batch_dim: int | None = None,
) -> Any:
    """Flips the first `seq_lengths[i]` steps of each sequence i."""
    seq_axis = either("seq_axis", seq_axis, "seq_dim", seq_dim)
    batch_axis = either("batch_axis", batch_axis, "batch_dim", batch_dim, default=0)
    return apply("ReverseSequence", input, seq_lengths, seq_dim=seq_axis, batch_dim=batch_axis, name=name)


@export("meshgrid")
def meshgrid(*args: TensorLike, indexing: str = "xy", name: str = "meshgrid") -> list[Tensor]:
    """Coordinate grids for the given vectors. With "xy", the first two axes are swapped."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(args)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    with op_scope(name, "meshgrid", *args):
        vectors = [convert(vector) for vector in args]
        grid = convert([size(vectors[axis]) for axis in axes])
        lines = [reshape(vector, [-1 if a == i else 1 for a in axes]) for i, vector in enumerate(vectors)]
        return [broadcast_to(line, grid) for line in lines]
