"""The geometry of windows that slide over an array, which convolutions and pooling share."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from stillflow.core.dims import Dim
from stillflow.core.spec import Array, ArrayModule

Padding = str | tuple[int, int]


class Slide(NamedTuple):
    """How a window moves along one axis. The defaults leave the axis as it is."""

    length: int
    count: int  # type: ignore[assignment]  # It hides tuple.count.
    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0

    @classmethod
    def of(cls, length: int, size: int = 1, stride: int = 1, dilation: int = 1, padding: Padding = "VALID") -> "Slide":
        """With SAME, an odd cell of padding goes at the end."""
        span = (size - 1) * dilation + 1
        if padding == "SAME":
            count = -(-length // stride)
            return cls(length, count, size, stride, dilation, max((count - 1) * stride + span - length, 0) // 2)
        before, after = (0, 0) if isinstance(padding, str) else padding
        room = length + before + after - span + stride
        if room <= -stride:
            raise ValueError(too_small(f"{length + before + after} cells"))
        count = max(room // stride, 0)
        # Padding beyond the last window is never seen.
        return cls(length, count, size, stride, dilation, min(before, max(count - 1, 0) * stride + span))

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def reach(self) -> int:
        """From the start of the first window to the end of the last."""
        return (self.count - 1) * self.stride + self.span

    @property
    def after(self) -> int:
        """The padding at the end, which is negative where the windows leave cells out."""
        return self.reach - self.before - self.length

    def tap(self, cell: int) -> slice:
        """Where one cell of every window lies in the padded axis."""
        start = cell * self.dilation
        return slice(start, start + (self.count - 1) * self.stride + 1, self.stride)


def too_small(room: str) -> str:
    return f"Negative dimension size: the window does not fit into {room}; use SAME padding or a larger input"


def count(length: Dim, size: Dim, stride: int, dilation: int, padding: Padding) -> Dim:
    """The number of windows along an axis, if that is known."""
    if length is None or (size is None and padding != "SAME"):
        return None
    return Slide.of(length, size or 1, stride, dilation, padding).count


def check_steps(rank: int, padding: str, **lists: Sequence[int]) -> None:
    """Refuses attributes that describe no window."""
    if padding not in ("SAME", "VALID"):
        raise ValueError(f"the padding must be 'SAME' or 'VALID', not {padding!r}")
    for name, values in lists.items():
        if len(values) != rank or min(values) < 1:
            raise ValueError(f"{name} must be {rank} positive numbers, not {list(values)}")


def working_type(dtype: Any) -> Any:
    """Sums of many halves would lose most of their digits."""
    return np.promote_types(dtype, np.float32)


def _margins(xp: ArrayModule, x: Array, margins: Sequence[tuple[int, int]], fill: float) -> Array:
    """Pads, and crops where a margin is negative."""
    if not any(map(any, margins)):
        return x
    x = x[tuple(slice(max(-a, 0), max(n + min(b, 0), 0)) for n, (a, b) in zip(x.shape, margins, strict=True))]
    widths = [(max(a, 0), max(b, 0)) for a, b in margins]
    if not any(map(any, widths)):
        return x
    if xp is not np:
        return xp.pad(x, widths, constant_values=fill)
    # On small arrays, np.pad takes ten times as long.
    result = np.full([n + a + b for n, (a, b) in zip(x.shape, widths, strict=True)], fill, x.dtype)
    result[tuple(slice(a, a + n) for n, (a, _) in zip(x.shape, widths, strict=True))] = x
    return result


def padded(xp: ArrayModule, x: Array, slides: Sequence[Slide], fill: float = 0) -> Array:
    """Exactly the cells that the windows cover."""
    return _margins(xp, x, [(s.before, s.after) for s in slides], fill)


def unpadded(xp: ArrayModule, x: Array, slides: Sequence[Slide]) -> Array:
    """The transpose of `padded`."""
    return _margins(xp, x, [(-s.before, -s.after) for s in slides], 0)


def _indices(slides: Sequence[Slide]) -> Iterator[tuple[slice, ...]]:
    return itertools.product(*([s.tap(cell) for cell in range(s.size)] for s in slides))


def taps(xp: ArrayModule, x: Array, slides: Sequence[Slide], fill: float = 0) -> list[Array]:
    """For each cell of the window, in row-major order, its value in every window."""
    x = padded(xp, x, slides, fill)
    return [x[index] for index in _indices(slides)]


def overlap_add(xp: ArrayModule, parts: Iterable[Array], slides: Sequence[Slide]) -> Array:
    """The transpose of `taps`."""
    if xp is np:
        total = None
        for index, part in zip(_indices(slides), parts, strict=True):
            total = np.zeros([s.reach for s in slides], part.dtype) if total is None else total
            total[index] += part
        return unpadded(np, total, slides)
    parts = list(parts)
    for axis, s in reversed(list(enumerate(slides))):
        parts = [_interleave(xp, parts[start : start + s.size], s, axis) for start in range(0, len(parts), s.size)]
    return unpadded(xp, parts[0], slides)


def _interleave(xp: ArrayModule, parts: Sequence[Array], s: Slide, axis: int) -> Array:
    """`overlap_add` along one axis. XLA's scatters and dilated pads are slow, so each phase of the stride is a sum."""
    spare, phases = (s.span - 1) // s.stride, [xp.zeros_like(parts[0], shape=())] * s.stride
    for cell, part in enumerate(parts):
        shift, phase = divmod(cell * s.dilation, s.stride)
        margins = [(shift, spare - shift) if a == axis else (0, 0) for a in range(part.ndim)]
        phases[phase] += _margins(xp, part, margins, 0)
    shape = phases[0].shape
    total = xp.stack(xp.broadcast_arrays(*phases), axis + 1).reshape(*shape[:axis], -1, *shape[axis + 1 :])
    return total[(slice(None),) * axis + (slice(s.reach),)]
