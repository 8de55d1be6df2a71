"""Moving blocks of an image's cells into its channels or into the batch, and back."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

from stillflow.api import arrays
from stillflow.api.arguments import TensorLike, counting, either, fixed_value
from stillflow.api.namespace import export, named
from stillflow.api.spatial import Format
from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert, index_tensor
from stillflow.core.graph import op_scope
from stillflow.core.operand import Symbolic
from stillflow.core.tensor import Tensor
from stillflow.ops import common


def sizes_of(x: Tensor, rank: int | None = None) -> list[Any]:
    """The size of each axis: a number where it is known, and otherwise a tensor."""
    if (rank := rank or x.spec.rank) is None:
        raise ValueError("the rank of the input must be known; give it one with set_shape")
    dims = dims_.with_rank(x.spec.dims, rank, "the input")
    return [arrays.shape(x)[axis] if size is None else size for axis, size in enumerate(dims)]


def _numbers(values: TensorLike, count: int | None = None) -> list[Any]:
    tensor = index_tensor(values)
    if (known := fixed_value(tensor)) is not None:
        return list(known.ravel().tolist())
    return list(arrays.unstack(common.cast(arrays.reshape(tensor, [-1]), dtypes.int32), tensor.spec.size or count))


def _divided(size: Any, block: Any) -> Any:
    """Where a size is unknown, the reshape that follows will object."""
    if isinstance(size, int) and isinstance(block, int) and (block < 1 or size % block):
        raise ValueError(f"the size {size} is not divisible into blocks of {block}")
    return size // block


def _regroup(x: Tensor, split: list[Any], order: list[int], joined: list[Any], name: str | None = None) -> Tensor:
    result: Tensor = arrays.reshape(arrays.transpose(arrays.reshape(x, split), order), joined, name)
    return result


def _constants(*arguments: Any) -> int:
    return sum(not isinstance(argument, Symbolic) for argument in arguments)


def _margins(flat: list[Any], block: list[Any], rank: int) -> list[list[Any]]:
    if len(flat) != 2 * len(block) or len(block) >= rank:
        raise ValueError(f"a block of {len(block)} axes needs as many pairs of margins, and an input with more axes")
    return [[0, 0], *map(list, zip(flat[::2], flat[1::2], strict=True)), *[[0, 0]] * (rank - 1 - len(block))]


def _of_any_rank(move: Callable[..., Tensor], x: Tensor, block: list[Any], margins: Any, name: str) -> Tensor:
    """Moves blocks with the axes after theirs flattened into one."""
    shape, count = arrays.shape(x), len(block) + 1
    rest = apply("Prod", shape[count:], 0, keep_dims=False)
    moved = move(arrays.reshape(x, [*(shape[axis] for axis in range(count)), rest]), block, margins)
    result: Tensor = arrays.reshape(moved, common.join(arrays.shape(moved)[:count], shape[count:]), name)
    return result


@export("space_to_batch_nd", "manip.space_to_batch_nd", "compat.v2.space_to_batch", "compat.v2.nn.space_to_batch")
def space_to_batch_nd(input: TensorLike, block_shape: Any, paddings: Any, name: str | None = None) -> Tensor:
    """Pads the axes after the first, and makes a batch of its own from each cell of the blocks that tile them."""
    with op_scope(name, "SpaceToBatchND", input) as scope, counting(1 + _constants(input, block_shape, paddings)):
        x, block = convert(input, name="input"), _numbers(block_shape)
        if x.spec.dims is None:
            return _of_any_rank(space_to_batch_nd, x, block, paddings, scope)
        margins = _margins(_numbers(paddings, 2 * len(block)), block, len(sizes := sizes_of(x)))
        batch, *sizes = (size + before + after for size, (before, after) in zip(sizes, margins, strict=True))
        counts, rest, end = list(map(_divided, sizes, block)), sizes[len(block) :], 2 * len(block) + 1
        split = [batch, *itertools.chain(*zip(counts, block, strict=True)), *rest]
        order = [*range(2, end, 2), 0, *range(1, end, 2), *range(end, len(split))]
        joined = [functools.reduce(operator.mul, block, batch), *counts, *rest]
        return _regroup(arrays.pad(x, margins), split, order, joined, scope)


@export("batch_to_space_nd", "manip.batch_to_space_nd", "compat.v2.batch_to_space")
def batch_to_space_nd(input: TensorLike, block_shape: Any, crops: Any, name: str | None = None) -> Tensor:
    """The inverse of `space_to_batch_nd`."""
    with op_scope(name, "BatchToSpaceND", input) as scope, counting(1 + _constants(input, block_shape, crops)):
        x = convert(input, name="input")
        block = _numbers([block_shape] * 2 if isinstance(block_shape, int) else block_shape)
        if x.spec.dims is None:
            return _of_any_rank(batch_to_space_nd, x, block, crops, scope)
        batch, *sizes = sizes_of(x)
        margins, count = _margins(_numbers(crops, 2 * len(block)), block, len(sizes) + 1), len(block)
        batch = _divided(batch, functools.reduce(operator.mul, block, 1))
        pairs = itertools.chain(*((count + 1 + axis, axis) for axis in range(count)))
        order = [count, *pairs, *range(2 * count + 1, count + 1 + len(sizes))]
        whole = [batch, *map(operator.mul, sizes, block), *sizes[count:]]
        x = _regroup(x, [*block, batch, *sizes], order, whole)
        kept = [size - before - after for size, (before, after) in zip(whole, margins, strict=True)]
        if any(isinstance(size, int) and size < 0 for size in kept):
            raise ValueError(f"the crops {margins[1 : count + 1]} exceed the sizes {whole[1 : count + 1]}")
        # Slice refuses any negative size but -1.
        kept = [size if isinstance(size, int) else apply("Minimum", size, 2 * size) for size in kept]
        result: Tensor = apply("Slice", x, [before for before, _ in margins], kept, name=scope)
        return result


def _images(x: TensorLike) -> Any:
    if isinstance(x, Symbolic) and (x := convert(x)).spec.dims is None:
        with counting(0):
            return arrays.ensure_shape(x, [None] * 4)
    return x


def _square(block_size: Any, block_shape: Any) -> list[Any]:
    return [either("block_shape", block_shape, "block_size", block_size)] * 2


@export("space_to_batch", "nn.space_to_batch")
def space_to_batch(
    input: TensorLike, paddings: Any, block_size: Any = None, name: str | None = None, block_shape: Any = None
) -> Tensor:
    """`space_to_batch_nd`, for images and square blocks."""
    return space_to_batch_nd(_images(input), _square(block_size, block_shape), paddings, name)


@export("batch_to_space")
def batch_to_space(
    input: TensorLike, crops: Any, block_size: Any = None, name: str | None = None, block_shape: Any = None
) -> Tensor:
    """`batch_to_space_nd`, for images and square blocks."""
    return batch_to_space_nd(_images(input), _square(block_size, block_shape), crops, name)


def _depth_moves(op_type: str, doc: str, path: str) -> None:
    def function(input: TensorLike, block_size: int, data_format: str = "NHWC", name: str | None = None) -> Any:
        first, side = Format.of(2, data_format).channels_first, operator.index(block_size)
        if side < 2:
            raise ValueError(f"the block size must be 2 or more, but is {side}")
        with op_scope(name, op_type, input) as scope, counting(1 + _constants(input)):
            x = arrays.transpose(input, [0, 2, 3, 1]) if first else convert(input, name="input")
            batch, height, width, depth = sizes_of(x, 4)
            if op_type == "DepthToSpace":
                depth = _divided(depth, side**2)
                split, joined = [height, width, side, side], [height * side, width * side, depth]
            else:
                height, width = _divided(height, side), _divided(width, side)
                split, joined = [height, side, width, side], [height, width, depth * side**2]
            x = _regroup(x, [batch, *split, depth], [0, 1, 3, 2, 4, 5], [batch, *joined])
            return arrays.transpose(x, [0, 3, 1, 2], scope) if first else arrays.identity(x, scope)

    def older(input: TensorLike, block_size: int, name: str | None = None, data_format: str = "NHWC") -> Any:
        return function(input, block_size, data_format, name)

    named(function, doc, f"compat.v2.nn.{path}")
    named(older, doc, path, f"nn.{path}")


_depth_moves("DepthToSpace", "Spreads each cell's channels over a square block.", "depth_to_space")
_depth_moves("SpaceToDepth", "Gathers each square block into the channels of one cell.", "space_to_depth")


@export("image.extract_patches")
def extract_patches(images: TensorLike, sizes: Any, strides: Any, rates: Any, padding: str, name: Any = None) -> Any:
    """Puts all the cells of each window into the channels, in row-major order."""
    attrs = Format(2, False).attrs(ksizes=sizes, strides=strides, rates=rates)
    del attrs["data_format"]
    return apply("ExtractImagePatches", images, padding=padding, name=name, **attrs)


@export("extract_image_patches", "image.extract_image_patches")
def extract_image_patches(
    images: TensorLike,
    ksizes: Any = None,
    strides: Any = None,
    rates: Any = None,
    padding: Any = None,
    name: str | None = None,
    sizes: Any = None,
) -> Any:
    """The older form of `image.extract_patches`."""
    return extract_patches(images, either("sizes", sizes, "ksizes", ksizes), strides, rates, padding, name)
