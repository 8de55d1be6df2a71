"""Pooling layers."""

from typing import Any

from stillflow.api import arrays, math, pooling, reductions
from stillflow.api.arguments import counting
from stillflow.api.keras.options import choice
from stillflow.api.keras.spatial import Spatial
from stillflow.api.keras.variants import with_rank


class _Pooling(Spatial):
    _kind: str

    def __init__(
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: str = "valid",
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        strides, padding = pool_size if strides is None else strides, choice(padding, "padding", "valid", "same")
        self._keep(locals())

    def call(self, inputs: Any) -> Any:
        name, padding = f"{self._kind.title()}Pool{'3D' * (self.rank == 3)}", self.padding.upper()
        with counting(4 if self.rank == 1 else 1):
            return pooling.pool(
                inputs, self.pool_size, self._kind, padding, None, self.strides, name, self._format.name
            )


class MaxPooling(_Pooling):
    """The maximum of each window."""

    _kind = "MAX"


class AveragePooling(_Pooling):
    """The mean of each window. Padding does not count."""

    _kind = "AVG"


class _GlobalPooling(Spatial):
    def __init__(self, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._keep(locals())


class GlobalMaxPooling(_GlobalPooling):
    """The maximum of each channel."""

    def call(self, inputs: Any) -> Any:
        return reductions.reduce_max(inputs, self._axes)


class GlobalAveragePooling(_GlobalPooling):
    """The mean of each channel. The masked steps of a sequence do not count."""

    def call(self, inputs: Any, mask: Any = None) -> Any:
        if mask is None or self.rank > 1:
            return reductions.reduce_mean(inputs, self._axes)
        weights = arrays.expand_dims(math.cast(mask, inputs.dtype), 1 if self._format.channels_first else 2)
        return reductions.reduce_sum(inputs * weights, self._axes) / reductions.reduce_sum(weights, self._axes)


WINDOWED = []
for _rank in 1, 2, 3:
    WINDOWED.append(with_rank(MaxPooling, _rank, "MaxPooling{}D", "MaxPool{}D"))
    WINDOWED.append(with_rank(AveragePooling, _rank, "AveragePooling{}D", "AvgPool{}D"))
    with_rank(GlobalMaxPooling, _rank, "GlobalMaxPooling{}D", "GlobalMaxPool{}D")
    with_rank(GlobalAveragePooling, _rank, "GlobalAveragePooling{}D", "GlobalAvgPool{}D")
