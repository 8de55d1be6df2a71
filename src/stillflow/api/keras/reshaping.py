"""Layers that move, repeat, pad or crop their input."""

import math
from typing import Any

from stillflow.api import arrays
from stillflow.api.arguments import counting
from stillflow.api.image.resizing import resize_bilinear
from stillflow.api.keras import backend
from stillflow.api.keras.input_spec import InputSpec
from stillflow.api.keras.layer import BuiltIn, sizes_of
from stillflow.api.keras.options import checked_format, choice, numbers
from stillflow.api.keras.spatial import Spatial
from stillflow.api.keras.variants import with_rank
from stillflow.api.namespace import export
from stillflow.core import releases
from stillflow.core.shapes import as_dims


def _reshape_examples(x: Any, shape: Any) -> Any:
    batch = (as_dims(x.shape) or [None])[0]
    return arrays.reshape(x, [arrays.shape(x)[0] if batch is None else batch, *shape])


@export("keras.layers.Flatten")
class Flatten(BuiltIn):
    """Makes each example a vector. Channels that come first are moved to the end beforehand."""

    _is_pure = True

    def __init__(self, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_format = checked_format(data_format)
        self.input_spec = InputSpec(min_ndim=1)

    def call(self, inputs: Any) -> Any:
        batch, *sizes = inputs.shape.as_list()
        if self.data_format == "channels_first" and sizes:
            inputs = arrays.transpose(inputs, [0, *range(2, len(sizes) + 1), 1])
        width = -1 if None in sizes else math.prod(sizes)
        with counting(8 if batch is None and (width < 0 or not releases.VERSION_2) else 2):
            return arrays.reshape(inputs, [-1, width]) if width > 0 else _reshape_examples(inputs, [width])


@export("keras.layers.Reshape")
class Reshape(BuiltIn):
    """Gives each example another shape, in which one size may be -1."""

    _is_pure = True

    def __init__(self, target_shape: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.target_shape = tuple(target_shape)

    def call(self, inputs: Any) -> Any:
        shape, total = list(self.target_shape), inputs.shape[1:].num_elements()
        if total is not None and not any(hasattr(size, "graph") for size in shape):
            rest = math.prod(int(size) for size in shape if size != -1)
            shape = [total // max(rest, 1) if size == -1 else int(size) for size in shape]
            if math.prod(shape) != total:
                raise ValueError(f"layer {self.name} cannot make the shape {self.target_shape} of {total} elements")
        with counting(7 + len(shape)):
            return _reshape_examples(inputs, shape)


@export("keras.layers.Permute")
class Permute(BuiltIn):
    """Reorders the axes after the batch, which count from 1."""

    _is_pure = True

    def __init__(self, dims: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if sorted(dims) != list(range(1, len(dims) + 1)):
            raise ValueError(f"{dims} is not an order of the axes from 1 to {len(dims)}")
        self.dims, self.input_spec = tuple(dims), InputSpec(ndim=len(dims) + 1)

    def call(self, inputs: Any) -> Any:
        return arrays.transpose(inputs, (0, *self.dims))


@export("keras.layers.RepeatVector")
class RepeatVector(BuiltIn):
    """Makes each vector a sequence of `n` copies."""

    _is_pure = True

    def __init__(self, n: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.n, self.input_spec = n, InputSpec(ndim=2)

    def call(self, inputs: Any) -> Any:
        return arrays.tile(arrays.expand_dims(inputs, 1), [1, self.n, 1])


def _margins(value: Any, rank: int, name: str) -> Any:
    """A pair of widths for each axis. For one axis it is just the pair."""
    if rank == 1:
        return numbers(value, 2, name)
    if hasattr(value, "__len__") and len(value) != rank:
        raise ValueError(f"{name} must be an integer, or {rank} integers or pairs, not {value!r}")
    return tuple(numbers(item, 2, name) for item in (value if hasattr(value, "__len__") else [value] * rank))


class ZeroPadding(Spatial):
    """Adds zeros at both ends of each spatial axis."""

    def __init__(self, padding: Any = 1, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        padding = _margins(padding, self.rank, "padding")
        self._keep(locals())

    def call(self, inputs: Any) -> Any:
        return arrays.pad(inputs, self._arrange((0, 0), [self.padding] if self.rank == 1 else self.padding, (0, 0)))


class Cropping(Spatial):
    """Cuts off both ends of each spatial axis."""

    def __init__(self, cropping: Any = 1, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        cropping = _margins(cropping, self.rank, "cropping")
        self._keep(locals())

    def call(self, inputs: Any) -> Any:
        kept = [slice(start, -end or None) for start, end in ([self.cropping] if self.rank == 1 else self.cropping)]
        return inputs[tuple(self._arrange(slice(None), kept, slice(None)))]


class UpSampling(Spatial):
    """Makes each spatial axis some times longer, by repeating or by interpolating."""

    def __init__(
        self, size: Any = 2, data_format: str | None = None, interpolation: str = "nearest", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        size = int(size) if self.rank == 1 else numbers(size, self.rank, "size")
        interpolation = choice(interpolation, "interpolation", "nearest", "bilinear")
        self._keep(locals())

    def call(self, inputs: Any) -> Any:
        factors = numbers(self.size, self.rank, "size")
        with counting(8):
            if self.interpolation == "bilinear":
                return self._interpolated(inputs, factors)
            for axis, factor in zip(self._axes, factors, strict=True):
                sizes = sizes_of(inputs)
                sizes[axis] *= factor
                inputs = arrays.reshape(arrays.stack([inputs] * factor, axis + 1), sizes)
        return inputs

    def _interpolated(self, inputs: Any, factors: Any) -> Any:
        moves = self.data_format == "channels_first"
        images = arrays.transpose(inputs, [0, 2, 3, 1]) if moves else inputs
        size = [length * factor for length, factor in zip(sizes_of(images)[1:3], factors, strict=True)]
        is_centred = bool(releases.UPSAMPLING_IS_CENTRED) and not backend.is_standalone()
        images = resize_bilinear(images, size, half_pixel_centers=is_centred)
        return arrays.transpose(images, [0, 3, 1, 2]) if moves else images


for _rank in 1, 2, 3:
    _only_images = ["data_format"] * (_rank == 1)
    with_rank(ZeroPadding, _rank, "ZeroPadding{}D", without=_only_images)
    with_rank(Cropping, _rank, "Cropping{}D", without=_only_images, cropping=0 if _rank == 2 else 1)
    with_rank(UpSampling, _rank, "UpSampling{}D", without=_only_images + ["interpolation"] * (_rank != 2))
