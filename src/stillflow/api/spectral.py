"""Fourier and cosine transforms."""

from math import pi, sqrt
from typing import Any

from stillflow.api import arrays, constants, math
from stillflow.api.arguments import TensorLike, as_list
from stillflow.api.namespace import export, named
from stillflow.api.rearranging import roll
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.registry import Rule
from stillflow.core.tensor import Tensor
from stillflow.ops.common import join
from stillflow.ops.fourier import SUFFIXES


def _paths(name: str) -> tuple[str, str]:
    return f"signal.{name}", f"spectral.{name}"


def _complex_transform(op_type: str, doc: str) -> None:
    def function(input: TensorLike, name: str | None = None) -> Any:
        return apply(op_type, input, name=name)

    named(function, doc, *_paths(op_type.lower()), op_type.lower(), f"batch_{op_type.lower()}")


def _real_transform(op_type: str, rank: int, doc: str) -> Rule:
    inverse = op_type.startswith("I")

    def function(input_tensor: TensorLike, fft_length: TensorLike = None, name: str | None = None) -> Any:
        with op_scope(name, op_type.lower(), input_tensor, fft_length) as scope:
            x = convert(input_tensor, dtypes.complex64 if inverse else dtypes.float32)
            x.shape.with_rank_at_least(rank)
            if fft_length is None:
                sizes = arrays.shape(x)[-rank:]
                fft_length = join(sizes[:-1], math.maximum(2 * (sizes[-1:] - 1), 0)) if inverse else sizes
            return apply(op_type, x, convert(fft_length, dtypes.int32), name=scope)

    return named(function, f"{doc} The input is cut or padded to suit `fft_length`.", *_paths(op_type.lower()))


_REAL = {}
for _rank, _suffix in SUFFIXES.items():
    _over = f"over the last {_rank} axes" if _rank > 1 else "along the last axis"
    _complex_transform(f"FFT{_suffix}", f"The Fourier transform {_over}.")
    _complex_transform(f"IFFT{_suffix}", f"The inverse Fourier transform {_over}.")
    _REAL[_rank] = (
        _real_transform(f"RFFT{_suffix}", _rank, f"The first half of the spectrum of real numbers {_over}."),
        _real_transform(f"IRFFT{_suffix}", _rank, f"Real numbers from the first half of their spectrum {_over}."),
    )
rfft, irfft = _REAL[1]


def _shift(path: str, sign: int, doc: str) -> None:
    def function(x: TensorLike, axes: Any = None, name: str | None = None) -> Any:
        with op_scope(name, path, x):
            x = convert(x)
            axes = list(range(len(x.shape))) if axes is None else as_list(axes)
            return roll(x, [sign * (arrays.shape(x)[axis] // 2) for axis in axes], axes)

    named(function, doc, f"signal.{path}")


_shift("fftshift", 1, "Moves the zero frequency to the middle of the axes.")
_shift("ifftshift", -1, "The inverse of `fftshift`.")


@export(*_paths("dct"))
def dct(
    input: TensorLike, type: int = 2, n: Any = None, axis: int = -1, norm: str | None = None, name: str | None = None
) -> Any:
    """The cosine transform of type 1, 2 or 3 along the last axis, which is first cut or padded to `n`."""
    if axis != -1:
        raise NotImplementedError(f"the axis must be -1, not {axis}")
    if type not in (1, 2, 3) or norm not in (None, "ortho") or (type == 1 and norm) or (n is not None and n < 1):
        raise ValueError(f"there is no cosine transform of type {type} with norm={norm!r} and n={n}")
    with op_scope(name, "dct", input):
        x = convert(input, dtypes.float32)
        if n is not None:
            missing = join(arrays.shape(x)[:-1], [math.maximum(n - arrays.shape(x)[-1], 0)])
            x = arrays.ensure_shape(
                arrays.concat([x, constants.zeros(missing)], -1)[..., :n], x.shape[:-1].concatenate([n])
            )
        if type == 1:
            return apply("Real", rfft(arrays.concat([x, x[..., -2:0:-1]], -1)))
        result = _half_sample_transform(x, type == 2, bool(norm))
        result.set_shape(x.shape)
        return result


def _half_sample_transform(x: Tensor, forward: bool, orthonormal: bool) -> Any:
    """Types 2 and 3 are Fourier transforms of twice the length, moved by half a sample."""
    length = arrays.shape(x)[-1]
    size, k = math.cast(length, dtypes.float32), math.cast(constants.range_(length), dtypes.float32)
    turn = math.exp(apply("Complex", 0.0, k * (pi / 2) / size))
    first = math.cast(k < 1, dtypes.float32)
    if forward:
        y = 2 * apply("Real", rfft(x, [2 * length])[..., :length] * apply("Conj", turn))
        return y * math.rsqrt(2 * size * (1 + first)) if orthonormal else y
    if orthonormal:
        x *= (1 + first * (sqrt(2) - 1)) * math.rsqrt(2 * size)
    return 2 * size * irfft(math.cast(x, dtypes.complex64) * turn, [2 * length])[..., :length]


@export(*_paths("idct"))
def idct(
    input: TensorLike, type: int = 2, n: Any = None, axis: int = -1, norm: str | None = None, name: str | None = None
) -> Any:
    """The inverse of `dct`, which without a norm is too large by a constant factor."""
    return dct(input, {2: 3, 3: 2}.get(type, type), n, axis, norm, name)
