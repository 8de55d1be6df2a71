"""Reading the arguments that convolutions and pooling share."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from stillflow.api import arrays
from stillflow.core import dims as dims_
from stillflow.core.tensor import Tensor
from stillflow.ops import windows

SPACE_TO_BATCH_OPS = 10
"""TensorFlow dilates by moving cells into the batch and back, with this many ops where the sizes are known."""


class Format(NamedTuple):
    """The number of spatial axes, and the side of them on which the channels lie."""

    spatial: int
    channels_first: bool

    @classmethod
    def of(cls, spatial: int, data_format: str | None) -> "Format":
        if spatial not in (1, 2, 3):
            raise ValueError(f"the input must have rank 3, 4 or 5, but has rank {spatial + 2}")
        names = [cls(spatial, first).name for first in (False, True)]
        if data_format not in (None, *names, *(("NHWC", "NCHW") if spatial == 1 else ())):
            raise ValueError(f"the data format must be {names[0]} or {names[1]}, not {data_format!r}")
        return cls(spatial, (data_format or "").startswith("NC"))

    @classmethod
    def of_tensors(cls, data_format: str | None, *tensors: Tensor) -> "Format":
        """For whichever of the tensors declares its rank."""
        ranks = [x.spec.rank for x in tensors if x.spec.rank is not None]
        if not ranks:
            raise ValueError("the rank of the input must be known; give it one with set_shape")
        return cls.of(ranks[0] - 2, data_format)

    @property
    def name(self) -> str:
        axes = "DHW"[3 - self.spatial :]
        return f"NC{axes}" if self.channels_first else f"N{axes}C"

    @property
    def start(self) -> int:
        """The first spatial axis."""
        return 1 + self.channels_first

    def each_axis(self, values: Any, name: str) -> tuple[int, ...]:
        """One number for each axis, given one for all the spatial axes, one for each of those, or just that."""
        numbers = [1] if values is None else list(values) if hasattr(values, "__len__") else [values]
        numbers = [operator.index(number) for number in numbers]
        if len(numbers) in (1, self.spatial):
            numbers *= self.spatial // len(numbers)
            return (1, 1, *numbers) if self.channels_first else (1, *numbers, 1)
        if len(numbers) != self.spatial + 2:
            raise ValueError(f"{name} must have length 1, {self.spatial} or {self.spatial + 2}, but is {numbers}")
        return tuple(numbers)

    def dilates(self, dilations: Any, strides: Any) -> bool:
        dilated = set(self.each_axis(dilations, "dilations")) != {1}
        if dilated and max(self.each_axis(strides, "strides")) > 1:
            raise ValueError("strides above 1 cannot be combined with dilations above 1")
        return dilated

    def attrs(self, **lists: Any) -> dict[str, Any]:
        """The attributes of the op, which for one spatial axis is the op for two."""
        full = {name: self.each_axis(values, name) for name, values in lists.items()}
        if self.spatial == 1:
            full = {name: (*values[: self.start], 1, *values[self.start :]) for name, values in full.items()}
        return {**full, "data_format": self._replace(spatial=max(self.spatial, 2)).name}

    def as_images(self, function: Callable[..., Tensor], x: Tensor, *filters: Tensor) -> Tensor:
        """Calls the function, on sequences as images of one row."""
        if self.spatial > 1:
            return function(x, *filters)
        lifted = arrays.expand_dims(x, self.start), *(arrays.expand_dims(w, 0) for w in filters)
        result: Tensor = arrays.squeeze(function(*lifted), [self.start])
        return result

    def fitted(self, y: Tensor, x: Tensor) -> Tensor:
        """A window that is larger than its input may give an empty result at run time, but not in a graph's shapes."""
        empty = 0 in (y.spec.dims or ())[self.start :][: self.spatial]
        if empty and 0 not in (x.spec.dims or ()) and not y.graph.is_eager:
            raise ValueError(windows.too_small(f"the shape {dims_.show(x.spec.dims)} of {x.name!r}"))
        return y
