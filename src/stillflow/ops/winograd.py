"""The gradients of a 3 x 3 convolution by Winograd's method, which needs a quarter of the multiplications.

Along one axis, 4 cells of x and the 3 of w multiply as polynomials, whose product's 6 coefficients each meet a cell of
y. The values at 6 points decide that product, so a tile takes 6 * 6 matrix products over the channels and not 12 * 12.
The convolution itself stays direct, for the reason that `fft_convolution` gives.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from stillflow.core.spec import Array, ArrayModule
from stillflow.ops import windows
from stillflow.ops.fft_convolution import MAX_ELEMENTS, MIN_FLOPS, W, X, Y
from stillflow.ops.unfused import apart
from stillflow.ops.windows import Slide

_TILE, _SIZE = 4, 3
_POINTS = 0, 1, -1, 0.5, -2
"""These and infinity lose the fewest digits."""
_SPAN = len(_POINTS) + 1
_FLOPS_PER_ELEMENT = 110
"""What arranging and transforming an element is worth."""


def pays(slides: Sequence[Slide], w_shape: Sequence[int]) -> bool:
    """Whether it should take well under the time of the direct sum, in little memory."""
    if any((s.size, s.stride, s.dilation) != (_SIZE, 1, 1) for s in slides[1:3]):
        return False
    tiles, (inputs, outputs) = math.prod(s.count for s in _tiles(slides)[:3]), w_shape[2:]
    elements = _SPAN**2 * (tiles * inputs + tiles * outputs + inputs * outputs)
    flops = 2 * _SPAN**2 * tiles * inputs * outputs + elements * _FLOPS_PER_ELEMENT
    direct = 2 * math.prod(s.count for s in slides[:3]) * math.prod(w_shape)
    return direct > max(MIN_FLOPS, 1.3 * flops) and elements <= MAX_ELEMENTS


def _tiles(slides: Sequence[Slide]) -> list[Slide]:
    return [slides[0], *(Slide(s.length, -(-s.length // _TILE), _TILE, _TILE) for s in slides[1:3]), slides[3]]


@functools.cache  # XLA shares a transform between the two gradients only if it gets the very same array.
def _matrix(operand: int) -> Array:
    """From the cells of a tile to its values at the points."""
    terms = {X: _TILE, W: _SIZE, Y: _SPAN}[operand]
    powers = np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])
    along = {X: powers, W: powers[:, ::-1]}[operand] if operand != Y else np.linalg.inv(powers).T
    return np.kron(along, along).astype(np.float32)


def _times(matrix: Array, cells: Array) -> Array:
    return (matrix @ cells.reshape(matrix.shape[1], -1)).reshape(len(matrix), -1, cells.shape[-1])


@functools.lru_cache(256)
def _overlapping(xp: ArrayModule, slides: tuple[Slide, ...]) -> Callable[[Array], Array]:
    """The function from y to its tiles. Both gradients get the same one, so that XLA calls it once."""
    pairs = zip(slides[1:3], _tiles(slides)[1:3], strict=True)
    down, across = (Slide(s.count, tile.count, _SPAN, _TILE, 1, _SIZE - 1 - s.before) for s, tile in pairs)

    def gather(y: Array) -> Array:
        y = windows.padded(xp, y, [slides[0], down, across, Slide.of(y.shape[-1])])
        row, column, example, top, left = xp.indices((_SPAN, _SPAN, len(y), down.count, across.count), np.int32, True)
        places = (example * down.reach + top * _TILE + row) * across.reach + left * _TILE + column
        return xp.take(y.reshape(-1, y.shape[-1]), places.ravel(), 0, mode="clip")

    return gather


def _transformed_y(xp: ArrayModule, y: Array, slides: Sequence[Slide]) -> Array:
    return _times(_matrix(Y), apart(_overlapping(xp, tuple(slides)), y))


def input_gradient(xp: ArrayModule, w: Array, y: Array, slides: Sequence[Slide]) -> Array:
    batch, down, across, _ = tiles = _tiles(slides)
    cells = _times(_matrix(X).T, _transformed_y(xp, y, slides) @ _times(_matrix(W), w).mT)
    cells = cells.reshape(_TILE, _TILE, batch.count, down.count, across.count, -1)
    cells = apart(lambda cells: cells.transpose(2, 3, 0, 4, 1, 5), cells)
    return windows.unpadded(xp, cells.reshape([s.reach for s in tiles]), tiles)


def filter_gradient(xp: ArrayModule, x: Array, y: Array, slides: Sequence[Slide]) -> Array:
    batch, down, across, _ = tiles = _tiles(slides)
    cells = windows.padded(xp, x, tiles).reshape(batch.count, down.count, _TILE, across.count, _TILE, -1)
    cells = apart(lambda cells: cells.transpose(2, 4, 0, 1, 3, 5), cells)
    products = _times(_matrix(X), cells).mT @ _transformed_y(xp, y, slides)
    return _times(_matrix(W).T, products).reshape(_SIZE, _SIZE, x.shape[-1], -1)
