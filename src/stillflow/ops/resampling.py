"""For each way of resizing, which cells of an axis make each new cell, and with what weights.

Positions are computed in float32, since its rounding decides between neighbouring cells.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stillflow.core.spec import Array

_CUBIC_STEPS = 1024
"""Bicubic positions are rounded to this fraction of a cell."""

_remembered = functools.lru_cache(512)


class Taps(NamedTuple):
    """Both have a row for each new cell."""

    cells: Array
    weights: Array

    def transposed(self, length: int) -> "Taps":
        """The same links, with a row for each of the `length` old cells."""
        targets, columns = np.nonzero(self.weights)
        order = np.argsort(self.cells[targets, columns], kind="stable")
        targets, columns = targets[order], columns[order]
        sources = self.cells[targets, columns]
        places = np.arange(len(sources)) - np.searchsorted(sources, sources)
        cells = np.zeros((length, places.max(initial=0) + 1), np.intp)
        weights = np.zeros(cells.shape, np.float32)
        cells[sources] = targets[:, None]
        cells[sources, places], weights[sources, places] = targets, self.weights[targets, columns]
        return Taps(cells, weights)


def _taps(cells: Array, weights: Array, old: int) -> Taps:
    return Taps(cells.clip(0, old - 1).astype(np.intp), weights.astype(np.float32))


def _step(old: int, new: int, align_corners: bool) -> Array:
    ends = int(align_corners and new > 1)
    return np.float32(old - ends) / np.float32(new - ends)


def _positions(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    half = 0.5 * half_pixel_centers
    return (np.arange(new, dtype=np.float32)[:, None] + half) * _step(old, new, align_corners) - half


def _normalized(weights: Array) -> Array:
    totals = weights.sum(1, keepdims=True)
    return weights / np.where(totals == 0, 1, totals)


@_remembered
def nearest(old: int, new: int, align_corners: bool = False, half_pixel_centers: bool = False) -> Taps:
    at = (np.arange(new, dtype=np.float32)[:, None] + 0.5 * half_pixel_centers) * _step(old, new, align_corners)
    return _taps(np.floor(at.astype(np.float64) + 0.5 * align_corners), np.ones_like(at), old)


@_remembered
def bilinear(old: int, new: int, align_corners: bool = False, half_pixel_centers: bool = False) -> Taps:
    at = _positions(old, new, align_corners, half_pixel_centers)
    share = at - np.floor(at)
    return _taps(np.hstack([np.floor(at), np.ceil(at)]), np.hstack([1 - share, share]), old)


def _cubic(x: Array, b: float = 0, c: float = 0.5) -> Array:
    """The family of Mitchell and Netravali. The defaults give Keys's kernel."""
    near = np.polyval([12 - 9 * b - 6 * c, 12 * b + 6 * c - 18, 0, 6 - 2 * b], x)
    far = np.polyval([-b - 6 * c, 6 * b + 30 * c, -12 * b - 48 * c, 8 * b + 24 * c], x)
    return np.where(x < 1, near, far) * (x < 2) / 6


@_remembered
def bicubic(old: int, new: int, align_corners: bool = False, half_pixel_centers: bool = False) -> Taps:
    at, around = _positions(old, new, align_corners, half_pixel_centers), np.arange(-1, 3)
    cells = np.floor(at) + around
    distances = abs(np.rint((at - np.floor(at)) * _CUBIC_STEPS) / _CUBIC_STEPS - around)
    if half_pixel_centers:
        return _taps(cells, _normalized(_cubic(distances) * ((cells >= 0) & (cells < old))), old)
    return _taps(cells, _cubic(distances, c=0.75), old)


@_remembered
def area(old: int, new: int, align_corners: bool = False) -> Taps:
    step = _step(old, new, align_corners)
    edges = np.arange(new + 1, dtype=np.float32)[:, None] * step
    cells = np.floor(edges[:-1]) + np.arange(int((np.ceil(edges[1:]) - np.floor(edges[:-1])).max()) or 1)
    covered = np.minimum(cells + 1, edges[1:]) - np.maximum(cells, edges[:-1])
    return _taps(cells, covered.clip(0) / step, old)


def _lanczos(radius: int) -> tuple[float, Callable[[Array], Array]]:
    return radius, lambda x: np.sinc(x) * np.sinc(x / radius) * (x <= radius)


KERNELS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    **{f"lanczos{radius}": _lanczos(radius) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x) * (x < 1.5)),
    "box": (1, lambda x: np.heaviside(0.5 - x, 0.5)),
    "triangle": (1, lambda x: (1 - x).clip(0)),
    "keyscubic": (2, _cubic),
    "mitchellcubic": (2, lambda x: _cubic(x, 1 / 3, 1 / 3)),
}
"""Each one's radius, and its weight at a distance."""


@_remembered
def filtered(
    old: int, new: int, scale: float, shift: float, kernel_type: str = "lanczos3", antialias: bool = True
) -> Taps:
    radius, weigh = KERNELS[kernel_type]
    step = 1 / np.float32(scale)
    width = max(step, np.float32(1)) if antialias else np.float32(1)
    at = (np.arange(new, dtype=np.float32)[:, None] + 0.5) * step - step * shift
    span = np.arange(min(2 * int(np.ceil(radius * width)) + 1, old), dtype=np.float32)
    cells = np.ceil(at - radius * width - 0.5).clip(0) + span
    weights = weigh(abs(cells + 0.5 - at) * (1 / width)) * ((cells < old) & (at >= 0) & (at <= old))
    return _taps(cells, _normalized(weights), old)
