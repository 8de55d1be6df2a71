"""Discrete Fourier transforms over the last one, two or three axes."""

import math
from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.dtypes import DType
from stillflow.core.registry import OpDef, Rule
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.common import axes_below, cast, reshape_like, shape_of

SUFFIXES = {1: "", 2: "2D", 3: "3D"}


def _transform(xp: ArrayModule, kind: str, x: Array, lengths: Any, sizes: Any, dtype: Any) -> Array:
    """`sizes` are those of the result's last axes."""
    if not x.size or 0 in lengths:
        return xp.zeros((*x.shape[: -len(sizes)], *sizes), dtype)
    if xp is np:
        from scipy import fft
    else:
        fft = xp.fft
    return getattr(fft, f"{kind.lower()}n")(x, lengths, range(-len(sizes), 0))


def _flops(x: Spec, *rest: Spec) -> float:
    return 5 * (x.size or 0) * math.log2(2 + ((x.dims or (0,))[-1] or 0))


def _define(name: str, signature: str, shape: Rule, kernel: Rule, gradient: tuple[Rule | None, ...]) -> None:
    OpDef(name, signature, shape, kernel, gradient, dtypes.COMPLEX, fresh=True, calls=12, flops=_flops)


def _count(lengths: Tensor, dtype: DType) -> Tensor:
    return cast(apply("Prod", lengths, 0, keep_dims=False), dtype)


def _complex_transform(kind: str, opposite: str, rank: int) -> None:
    def shape(x: Spec) -> Spec:
        dims_.check_min_rank(x.dims, rank, "the input")
        return Spec(x.dtype, x.dims)

    def kernel(xp: ArrayModule, x: Array) -> Array:
        return _transform(xp, kind, x, x.shape[-rank:], x.shape[-rank:], x.dtype)

    def gradient(op: Operation, grad: Tensor) -> Any:
        back, count = apply(opposite + SUFFIXES[rank], grad), _count(shape_of(grad)[-rank:], grad.spec.dtype)
        return back * count if kind == "FFT" else back / count

    _define(kind + SUFFIXES[rank], "input: T", shape, kernel, (gradient,))


def resized(x: Tensor, shape: Tensor) -> Any:
    """Cut or padded with zeros at the end of each axis."""
    missing = apply("Maximum", shape - shape_of(x), 0)
    return apply("Slice", apply("Pad", x, apply("Pack", missing * 0, missing, axis=1)), missing * 0, shape)


def _with_mirrors(length: Tensor) -> Tensor:
    """For each frequency that a real transform keeps, how many of the whole spectrum it stands for."""
    return cast(cast(axes_below(length // 2 + 1) * 2 % length > 0, dtypes.float32) + 1, dtypes.complex64)


def _real_transform(kind: str, rank: int) -> None:
    forward = kind == "RFFT"
    given, result = (dtypes.float32, dtypes.complex64)[:: 1 if forward else -1]

    def sizes(lengths: Any) -> Any:
        return (*lengths[:-1], lengths[-1] and lengths[-1] // 2 + 1) if forward else lengths

    def shape(x: Spec, lengths: Spec) -> Spec:
        dims_.check_min_rank(x.dims, rank, "the input")
        dims_.merge(lengths.dims, (rank,))
        return Spec(result, x.dims and (*x.dims[:-rank], *sizes(lengths.sizes("fft_length") or (None,) * rank)))

    def kernel(xp: ArrayModule, x: Array, lengths: list[int]) -> Array:
        return _transform(xp, kind, x, lengths, sizes(lengths), result.numpy)

    def gradient(op: Operation, grad: Tensor) -> Any:
        x, lengths = op.inputs
        weights = _count(lengths, dtypes.complex64) / _with_mirrors(lengths[-1])
        if forward:
            back = apply("IRFFT" + SUFFIXES[rank], grad * weights, lengths)
        else:
            back = apply("RFFT" + SUFFIXES[rank], grad, lengths) / weights
        return reshape_like(resized(back, shape_of(x)), x)

    _define(kind + SUFFIXES[rank], f"input: {given.name}, fft_length: static int32", shape, kernel, (gradient, None))


for _rank in SUFFIXES:
    _complex_transform("FFT", "IFFT", _rank)
    _complex_transform("IFFT", "FFT", _rank)
    _real_transform("RFFT", _rank)
    _real_transform("IRFFT", _rank)
