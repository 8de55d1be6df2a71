"""Pooling. The window has a size along every axis, so the data format changes nothing here."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.dims import Dims
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops import windows
from stillflow.ops.common import lowest, shape_of
from stillflow.ops.windows import Slide


def _pooled(dims: Dims, *, ksize: Sequence[int], strides: Sequence[int], padding: str, data_format: str) -> Dims:
    windows.check_steps(len(data_format), padding, ksize=ksize, strides=strides)
    lengths = dims_.with_rank(dims, len(data_format), "the input")
    return tuple(windows.count(n, k, s, 1, padding) for n, k, s in zip(lengths, ksize, strides, strict=True))


def _slides(shape: Sequence[int], *, ksize: Sequence[int], strides: Sequence[int], padding: str, **_: Any) -> Any:
    return [Slide.of(n, k, s, 1, padding) for n, k, s in zip(shape, ksize, strides, strict=True)]


def _pool_shape(x: Spec, **attrs: Any) -> Spec:
    return Spec(x.dtype, _pooled(x.dims, **attrs))


def _unpool_shape(dims: Dims, *pooled: Spec, **attrs: Any) -> Spec:
    for spec in pooled:
        dims_.merge(_pooled(dims, **attrs), spec.dims)
    return Spec(pooled[0].dtype, dims)


def _max_pool(xp: ArrayModule, x: Array, **attrs: Any) -> Array:
    return functools.reduce(xp.maximum, windows.taps(xp, x, _slides(x.shape, **attrs), lowest(x.dtype)))


def _winners(xp: ArrayModule, x: Array, y: Array, slides: Sequence[Slide]) -> Iterator[Array]:
    """For each cell, the windows in which it is the first to hold the maximum."""
    open_ = True
    for tap in windows.taps(xp, x, slides, lowest(x.dtype)):
        yield (wins := (tap == y) & open_)
        open_ = open_ ^ wins


def _max_unpool(xp: ArrayModule, x: Array, y: Array, grad: Array, **attrs: Any) -> Array:
    slides = _slides(x.shape, **attrs)
    return windows.overlap_add(xp, (xp.where(wins, grad, 0) for wins in _winners(xp, x, y, slides)), slides)


def _at_winners(xp: ArrayModule, x: Array, y: Array, values: Array, **attrs: Any) -> Array:
    slides = _slides(x.shape, **attrs)
    pairs = zip(_winners(xp, x, y, slides), windows.taps(xp, values, slides), strict=True)
    return functools.reduce(xp.add, (xp.where(wins, tap, 0) for wins, tap in pairs))


def _cells(slides: Sequence[Slide], dtype: Any) -> Array:
    """How many cells of each window are not padding."""
    cells = np.ones((), dtype)
    for s in slides:
        starts = np.arange(s.count) * s.stride - s.before
        inside = np.minimum(starts + s.size, s.length) - np.maximum(starts, 0)
        cells = np.multiply.outer(cells, (inside[:1] if (inside == inside[:1]).all() else inside).astype(dtype))
    return cells


def _avg_pool(xp: ArrayModule, x: Array, **attrs: Any) -> Array:
    slides = _slides(x.shape, **attrs)
    return functools.reduce(xp.add, windows.taps(xp, x, slides)) / _cells(slides, x.dtype)


def _avg_unpool(xp: ArrayModule, shape: list[int], grad: Array, **attrs: Any) -> Array:
    slides = _slides(shape, **attrs)
    return windows.overlap_add(xp, [grad / _cells(slides, grad.dtype)] * int(np.prod(attrs["ksize"])), slides)


def _family(max_pool: str, avg_pool: str, max_types: Any) -> None:
    def zeros(position: int) -> Any:
        return lambda op, grad: apply("ZerosLike", op.inputs[position])

    def through(op_type: str) -> Any:
        return zeros(0), zeros(1), lambda op, grad: apply(op_type, *op.inputs[:2], grad, **op.attrs)

    def max_gradient(op: Operation, grad: Tensor) -> Any:
        return apply(f"{max_pool}Grad", op.inputs[0], op.outputs[0], grad, **op.attrs)

    def avg_gradient(op: Operation, grad: Tensor) -> Any:
        return apply(f"{avg_pool}Grad", shape_of(op.inputs[0]), grad, **op.attrs)

    routing = "orig_input: T, orig_output: T, backprop: T"
    OpDef(max_pool, "input: T", _pool_shape, _max_pool, (max_gradient,), max_types, calls=10)
    OpDef(
        f"{max_pool}Grad",
        routing,
        lambda x, y, grad, **attrs: _unpool_shape(x.dims, y, grad, **attrs),
        _max_unpool,
        through(f"{max_pool}GradGrad"),
        max_types,
        calls=30,
    )
    OpDef(
        f"{max_pool}GradGrad",
        routing,
        lambda x, y, grad, **attrs: Spec(
            x.dtype, dims_.merge(_pooled(dims_.merge(x.dims, grad.dims), **attrs), y.dims)
        ),
        _at_winners,
        through(f"{max_pool}Grad"),
        max_types,
        calls=30,
    )
    OpDef(avg_pool, "value: T", _pool_shape, _avg_pool, (avg_gradient,), dtypes.FLOAT, calls=20)
    OpDef(
        f"{avg_pool}Grad",
        "orig_input_shape: static index, backprop: T",
        lambda shape, grad, **attrs: _unpool_shape(shape.sizes("the shape"), grad, **attrs),
        _avg_unpool,
        (None, lambda op, grad: apply(avg_pool, grad, **op.attrs)),
        dtypes.FLOAT,
        calls=20,
    )


_family("MaxPool", "AvgPool", dtypes.REAL)
_family("MaxPool3D", "AvgPool3D", dtypes.FLOAT)
