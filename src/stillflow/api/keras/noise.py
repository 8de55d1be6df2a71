"""Layers that add noise in training, and otherwise do nothing."""

from typing import Any

from stillflow.api import arrays, math, nn, random
from stillflow.api.arguments import counting
from stillflow.api.keras import backend
from stillflow.api.keras.input_spec import InputSpec
from stillflow.api.keras.layer import BuiltIn
from stillflow.api.keras.options import checked_format
from stillflow.api.keras.variants import with_rank
from stillflow.api.namespace import export
from stillflow.core import releases
from stillflow.core.graph import get_default_graph

_SELU_FLOOR = -1.7580993408473766


class _Noise(BuiltIn):
    _is_pure = True
    supports_masking = True

    def call(self, inputs: Any, training: Any = None) -> Any:
        return backend.in_train_phase(lambda: self._disturb(inputs), lambda: self._spare(inputs), training)

    def _spare(self, x: Any) -> Any:
        return x

    def _settings(self, training: Any) -> tuple[Any, ...] | None:
        return super()._settings(training) if training is None or training is False else None


@export("keras.layers.Dropout")
class Dropout(_Noise):
    """Zeroes the share `rate` of the elements, and scales the others to keep the expected sum."""

    def __init__(self, rate: Any, noise_shape: Any = None, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._keep(locals())

    def call(self, inputs: Any, training: Any = None) -> Any:
        if isinstance(training := backend.resolve_phase(training), bool):
            return self._disturb(inputs) if training else self._spare(inputs)
        graph = get_default_graph()
        # TensorFlow's branch starts with four ops, and one more if it reads the shape. The seed follows their count.
        first = graph.version + 4 + (not inputs.shape.is_fully_defined())

        def disturb() -> Any:
            graph.count_ops(first - graph.version)
            return self._disturb(inputs)

        with counting(24):
            return backend.in_train_phase(disturb, lambda: self._spare(inputs), training)

    def _disturb(self, x: Any) -> Any:
        share = {"rate": self.rate} if releases.DROPOUT_TAKES_A_RATE else {"keep_prob": 1 - self.rate}
        seed = backend.draw_seed() if self.seed is None and backend.is_standalone() else self.seed
        return nn.dropout(x, noise_shape=self.noise_shape, seed=seed, **share)

    def _spare(self, x: Any) -> Any:
        return arrays.identity(x)


class SpatialDropout(Dropout):
    """Dropout of whole channels."""

    def __init__(self, rate: Any, data_format: str | None = None, seed: int | None = None, **kwargs: Any) -> None:
        self.data_format = checked_format(data_format)
        ones = (1,) * self.rank
        shape = (None, None, *ones) if self.data_format == "channels_first" else (None, *ones, None)
        kwargs.pop("noise_shape", None)  # TensorFlow saves one, and never looks at it.
        super().__init__(rate, shape, seed, **kwargs)
        self.input_spec = InputSpec(ndim=self.rank + 2)


for _rank in 1, 2, 3:
    with_rank(SpatialDropout, _rank, "SpatialDropout{}D", without=["data_format"] * (_rank == 1))


@export("keras.layers.AlphaDropout")
class AlphaDropout(_Noise):
    """Dropout that keeps the mean and variance of `selu`'s outputs."""

    def __init__(self, rate: float, noise_shape: Any = None, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._keep(locals())

    def _disturb(self, x: Any) -> Any:
        if not 0 < self.rate < 1:
            return x
        noise = random.random_uniform(
            self.noise_shape or arrays.shape(x), seed=backend.draw_seed() if self.seed is None else self.seed
        )
        kept = math.cast(noise >= self.rate, x.dtype)
        scale = ((1 - self.rate) * (1 + self.rate * _SELU_FLOOR**2)) ** -0.5
        return scale * (x * kept + _SELU_FLOOR * (1 - kept)) + -scale * _SELU_FLOOR * self.rate


@export("keras.layers.GaussianNoise")
class GaussianNoise(_Noise):
    """Adds normal noise."""

    def __init__(self, stddev: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stddev = stddev

    def _disturb(self, x: Any) -> Any:
        return x + random.random_normal(arrays.shape(x), 0.0, self.stddev, x.dtype, backend.draw_seed())


@export("keras.layers.GaussianDropout")
class GaussianDropout(_Noise):
    """Multiplies by normal noise that has the mean and variance of dropout's."""

    def __init__(self, rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rate = rate

    def _disturb(self, x: Any) -> Any:
        if not 0 < self.rate < 1:
            return x
        stddev = (self.rate / (1 - self.rate)) ** 0.5
        return x * random.random_normal(arrays.shape(x), 1.0, stddev, x.dtype, backend.draw_seed())
