"""Cutting images into patches, and adding patches back up."""

import math
from collections.abc import Sequence
from typing import Any

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.ops import windows
from stillflow.ops.common import shape_of
from stillflow.ops.windows import Slide


def _steps(*, ksizes: Sequence[int], strides: Sequence[int], rates: Sequence[int], padding: str) -> list[Any]:
    windows.check_steps(4, padding, ksizes=ksizes, strides=strides, rates=rates)
    if any(values[0] != 1 or values[3] != 1 for values in (ksizes, strides, rates)):
        raise ValueError("patches cannot extend, stride or dilate along the batch or the channels")
    return [(*step, padding) for step in zip(ksizes, strides, rates, strict=True)]


def _shape(x: Spec, **attrs: Any) -> Spec:
    lengths = dims_.with_rank(x.dims, 4, "the images")
    *counts, channels = (windows.count(n, *step) for n, step in zip(lengths, _steps(**attrs), strict=True))
    return Spec(x.dtype, (*counts, dims_.size((channels, *attrs["ksizes"]))))


def _slides(shape: Sequence[int], attrs: dict[str, Any]) -> list[Slide]:
    return [Slide.of(n, *step) for n, step in zip(shape, _steps(**attrs), strict=True)]


def _extract(xp: ArrayModule, x: Array, **attrs: Any) -> Array:
    return xp.concatenate(windows.taps(xp, x, _slides(x.shape, attrs)), -1)


def _add_up(xp: ArrayModule, shape: list[int], patches: Array, **attrs: Any) -> Array:
    if not patches.size:
        return xp.zeros(shape, patches.dtype)
    return windows.overlap_add(xp, xp.split(patches, math.prod(attrs["ksizes"]), -1), _slides(shape, attrs))


OpDef(
    "ExtractImagePatches",
    "images: T",
    _shape,
    _extract,
    (lambda op, grad: apply("_AddPatches", shape_of(op.inputs[0]), grad, **op.attrs),),
    dtypes.REAL,
    fresh=True,
    calls=10,
)
OpDef(
    "_AddPatches",
    "shape: static index, patches: T",
    lambda shape, patches, **_: Spec(patches.dtype, shape.sizes("the shape")),
    _add_up,
    (None, lambda op, grad: apply("ExtractImagePatches", grad, **op.attrs)),
    dtypes.REAL,
    calls=10,
)
