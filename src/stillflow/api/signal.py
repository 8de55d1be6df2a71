"""Frames, windows and spectrograms of sound."""

from collections.abc import Callable
from math import log, pi
from typing import Any

from stillflow.api import arrays, constants, indexing, math, reductions
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export, named
from stillflow.api.spectral import dct, irfft, rfft
from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor
from stillflow.ops.common import join, reshape_like
from stillflow.ops.fourier import resized

Window = Callable[..., Any]


def _paths(name: str) -> tuple[str, str]:
    return f"signal.{name}", f"contrib.signal.{name}"


def _length(value: TensorLike, name: str) -> Tensor:
    length = convert(value, name=name)
    length.shape.assert_has_rank(0)
    if not length.dtype.is_integer or (length.spec.value is not None and length.spec.value < 1):
        raise ValueError(f"{name} must be a positive integer, not {value!r}")
    result: Tensor = math.cast(length, dtypes.int32)
    return result


def _rounded_up(count: Any, step: Any) -> Any:
    return (count + step - 1) // step


def _with_length(x: Tensor, length: Any) -> Any:
    """The last axis cut, or padded with zeros."""
    shape = join(arrays.shape(x)[:-1], [length])
    return arrays.reshape(resized(x, shape), shape)


@export(*_paths("frame"))
def frame(
    signal: TensorLike,
    frame_length: TensorLike,
    frame_step: TensorLike,
    pad_end: bool = False,
    pad_value: TensorLike = 0,
    axis: int = -1,
    name: str | None = None,
) -> Any:
    """Replaces an axis with two: the frames that slide along it, and their samples."""
    with op_scope(name, "frame", signal, frame_length, frame_step):
        x = convert(signal, name="signal")
        length, step = _length(frame_length, "frame_length"), _length(frame_step, "frame_step")
        rank = x.shape.with_rank_at_least(1).rank
        axis = axis % arrays.rank(x) if rank is None else dims_.normal_axis(axis, rank)
        shape = arrays.shape(x)
        size = shape[axis]
        count = _rounded_up(size, step) if pad_end else math.maximum(1 + (size - length) // step, 0)
        places = constants.range_(count)[:, None] * step + constants.range_(length)
        if pad_end:
            spare = constants.fill(join(shape[:axis], [1], shape[axis + 1 :]), convert(pad_value, x.dtype))
            x, places = arrays.concat([x, spare], axis), math.minimum(places, size)
        frames = indexing.gather(reshape_like(x, x), places, axis=axis)
        return arrays.reshape(frames, join(shape[:axis], [count, length], shape[axis + 1 :]))


@export(*_paths("overlap_and_add"))
def overlap_and_add(signal: TensorLike, frame_step: TensorLike, name: str | None = None) -> Any:
    """Sums frames, the rows of the last two axes, that start `frame_step` apart."""
    with op_scope(name, "overlap_and_add", signal, frame_step):
        x, step = convert(signal, name="signal"), _length(frame_step, "frame_step")
        x.shape.with_rank_at_least(2)
        shape = arrays.shape(x)
        batch, frames, parts = reductions.reduce_prod(shape[:-2]), shape[-2], _rounded_up(shape[-1], step)
        pieces = arrays.transpose(
            arrays.reshape(_with_length(x, parts * step), [batch, frames, parts, step]), [1, 2, 0, 3]
        )
        places = constants.range_(frames)[:, None] + constants.range_(parts)
        sums = arrays.transpose(apply("UnsortedSegmentSum", pieces, places, frames + parts), [1, 0, 2])
        whole = arrays.reshape(sums, join(shape[:-2], [(frames + parts) * step]))
        return _with_length(whole, (frames - 1) * step + shape[-1])


def _raised_cosine(path: str, level: float) -> Window:
    def function(
        window_length: TensorLike, periodic: TensorLike = True, dtype: Any = dtypes.float32, name: str | None = None
    ) -> Any:
        if not dtypes.base(dtype).is_floating:
            raise ValueError(f"a window holds floats, not {dtypes.base(dtype).name}")
        with op_scope(name, path, window_length):
            length = _length(window_length, "window_length")
            # TensorFlow makes only windows of even length periodic.
            period = length - 1 + math.cast(periodic, dtypes.int32) * (1 - length % 2)
            turns = math.cast(constants.range_(length), dtype) / math.cast(math.maximum(period, 1), dtype)
            window = level - (1 - level) * math.cos(2 * pi * turns)
            return indexing.where_v2(length > 1, window, constants.ones([], dtype))

    return named(function, f"{level} - {1 - level:.2} * cos, over one period.", *_paths(path))


hann_window = _raised_cosine("hann_window", 0.5)
_raised_cosine("hamming_window", 0.54)


def _fft_length(given: TensorLike, frame_length: Tensor) -> Any:
    """By default, the first power of two that holds a frame."""
    if given is not None:
        return _length(given, "fft_length")
    bits = math.ceil(math.log(math.cast(frame_length, dtypes.float64)) / log(2) - 1e-12)
    return 2 ** math.cast(bits, dtypes.int32)


@export(*_paths("stft"))
def stft(
    signals: TensorLike,
    frame_length: TensorLike,
    frame_step: TensorLike,
    fft_length: TensorLike = None,
    window_fn: Window | None = hann_window,
    pad_end: bool = False,
    name: str | None = None,
) -> Any:
    """The spectrum of each windowed frame of the last axis."""
    with op_scope(name, "stft", signals, frame_length, frame_step):
        length = _length(frame_length, "frame_length")
        frames = frame(signals, length, frame_step, pad_end)
        if window_fn is not None:
            frames *= window_fn(length, dtype=frames.dtype)
        return rfft(frames, [_fft_length(fft_length, length)])


@export(*_paths("inverse_stft"))
def inverse_stft(
    stfts: TensorLike,
    frame_length: TensorLike,
    frame_step: TensorLike,
    fft_length: TensorLike = None,
    window_fn: Window | None = hann_window,
    name: str | None = None,
) -> Any:
    """The sum of the windowed frames with these spectra. It undoes `stft` with `inverse_stft_window_fn`'s window."""
    with op_scope(name, "inverse_stft", stfts):
        length = _length(frame_length, "frame_length")
        frames = _with_length(irfft(stfts, [_fft_length(fft_length, length)]), length)
        if window_fn is not None:
            frames *= window_fn(length, dtype=frames.dtype)
        return overlap_and_add(frames, frame_step)


@export(*_paths("inverse_stft_window_fn"))
def inverse_stft_window_fn(
    frame_step: TensorLike, forward_window_fn: Window = hann_window, name: str | None = None
) -> Window:
    """The window function with which `inverse_stft` gives back the signal."""

    def window_fn(frame_length: TensorLike, dtype: Any) -> Any:
        with op_scope(name, "inverse_stft_window_fn", frame_step):
            length, step = _length(frame_length, "frame_length"), _length(frame_step, "frame_step")
            window, phases = forward_window_fn(length, dtype=dtype), constants.range_(length) % step
            return window / indexing.gather(apply("UnsortedSegmentSum", math.square(window), phases, step), phases)

    return window_fn


@export(*_paths("linear_to_mel_weight_matrix"))
def linear_to_mel_weight_matrix(
    num_mel_bins: int = 20,
    num_spectrogram_bins: TensorLike = 129,
    sample_rate: float = 8000,
    lower_edge_hertz: float = 125.0,
    upper_edge_hertz: float = 3800.0,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Any:
    """A column for each triangular filter, with peaks that are evenly spaced in mel."""
    if num_mel_bins < 1 or not dtypes.base(dtype).is_floating:
        raise ValueError(f"cannot make {num_mel_bins} filters of {dtypes.base(dtype).name}")
    if not 0 <= lower_edge_hertz < upper_edge_hertz <= sample_rate / 2:
        raise ValueError(f"the edges {lower_edge_hertz} and {upper_edge_hertz} must rise within [0, {sample_rate / 2}]")

    def pitch(hertz: Any) -> Any:
        return math.log1p(convert(hertz, dtypes.float64) / 700)

    with op_scope(name, "linear_to_mel_weight_matrix", num_spectrogram_bins) as scope:
        bins = constants.linspace(
            convert(0, dtypes.float64), sample_rate / 2, convert(num_spectrogram_bins, dtypes.int32)
        )
        low, high = pitch(lower_edge_hertz), pitch(upper_edge_hertz)
        places = (pitch(bins)[:, None] - low) / (high - low) * (num_mel_bins + 1)
        peaks = constants.range_(1, num_mel_bins + 1, dtype=dtypes.float64)
        return math.cast(math.maximum(1 - abs(places - peaks), 0), dtype, scope)


@export(*_paths("mfccs_from_log_mel_spectrograms"))
def mfccs_from_log_mel_spectrograms(log_mel_spectrograms: TensorLike, name: str | None = None) -> Any:
    """The cepstral coefficients of the last axis, scaled as in HTK."""
    with op_scope(name, "mfccs_from_log_mel_spectrograms", log_mel_spectrograms):
        x = convert(log_mel_spectrograms, dtypes.float32)
        return dct(x) * math.rsqrt(2 * math.cast(arrays.shape(x)[-1], dtypes.float32))
