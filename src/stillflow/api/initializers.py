"""Initializers: callables that make a variable's first value from its shape."""

import inspect
import math
from typing import Any, Self

from stillflow.api import arrays, constants, linalg, random
from stillflow.api.namespace import export, publish
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply
from stillflow.core.dtypes import DType
from stillflow.core.shapes import TensorShape
from stillflow.core.tensor import Tensor

_TRUNCATED_DEVIATION = 0.8796256610342398
"""Of a standard normal distribution that is cut at two deviations."""


def _floating(dtype: Any) -> Any:
    if dtype is not None and not dtypes.base(dtype).is_floating:
        raise ValueError(f"this initializer makes floats, not {dtypes.base(dtype).name}")
    return dtype


@export("keras.initializers.Initializer")
class Initializer:
    """Subclasses keep each constructor argument in an attribute of the same name."""

    dtype: Any = dtypes.float32
    seed: int | None = None

    def __call__(self, shape: Any, dtype: Any = None, partition_info: Any = None) -> Tensor:
        dtype = (dtype := dtype or self.dtype) and dtypes.base(dtype)
        tensor: Tensor = (
            self._make(shape, dtype) if partition_info is None else self._part(shape, dtype, partition_info)
        )
        return tensor

    def _part(self, shape: Any, dtype: DType, place: Any) -> Any:
        """The value for one part of a partitioned variable."""
        return self._make(shape, dtype)

    def _make(self, shape: Any, dtype: DType) -> Any:
        raise NotImplementedError

    def _uniform(self, shape: Any, low: Any, high: Any, dtype: DType) -> Any:
        return random.random_uniform(shape, low, high, dtype, self.seed)

    def _normal(self, shape: Any, mean: Any, stddev: Any, dtype: DType, truncated: bool = False) -> Any:
        return (random.truncated_normal if truncated else random.random_normal)(shape, mean, stddev, dtype, self.seed)

    def get_config(self) -> dict[str, Any]:
        config = {name: getattr(self, name) for name in inspect.getfullargspec(type(self).__init__).args[1:]}
        config.pop("verify_shape", None)
        return config | {"dtype": dtypes.base(self.dtype).name} if "dtype" in config else config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


@export("zeros_initializer", "initializers.zeros")
class Zeros(Initializer):
    """Zeros. Given a shape, as before 1.0, it returns the tensor at once."""

    _fill = staticmethod(constants.zeros)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if "shape" in kwargs or (args and isinstance(args[0], list | tuple | TensorShape | Tensor)):
            return cls()(*args, **kwargs)
        return super().__new__(cls)

    def __init__(self, dtype: Any = dtypes.float32) -> None:
        self.dtype = dtype

    def _make(self, shape: Any, dtype: DType) -> Any:
        return self._fill(shape, dtype)


@export("ones_initializer", "initializers.ones")
class Ones(Zeros):
    """Ones. Given a shape, as before 1.0, it returns the tensor at once."""

    _fill = staticmethod(constants.ones)


@export("constant_initializer", "initializers.constant")
class Constant(Initializer):
    """The given values in row order. If there are too few, the last one repeats."""

    def __init__(self, value: Any = 0, dtype: Any = dtypes.float32, verify_shape: bool = False) -> None:
        self.value, self.dtype, self.verify_shape = value, dtype, verify_shape

    def _make(self, shape: Any, dtype: DType) -> Any:
        return constants.constant(self.value, dtype, shape, verify_shape=self.verify_shape)


@export("random_uniform_initializer", "initializers.random_uniform")
class RandomUniform(Initializer):
    """Uniform values in [minval, maxval)."""

    def __init__(
        self, minval: Any = 0, maxval: Any = None, seed: int | None = None, dtype: Any = dtypes.float32
    ) -> None:
        self.minval, self.maxval, self.seed, self.dtype = minval, maxval, seed, dtype

    def _make(self, shape: Any, dtype: DType) -> Any:
        return self._uniform(shape, self.minval, self.maxval, dtype)


@export("random_normal_initializer", "initializers.random_normal")
class RandomNormal(Initializer):
    """Normally distributed values."""

    _truncated = False

    def __init__(
        self, mean: Any = 0.0, stddev: Any = 1.0, seed: int | None = None, dtype: Any = dtypes.float32
    ) -> None:
        self.mean, self.stddev, self.seed, self.dtype = mean, stddev, seed, _floating(dtype)

    def _make(self, shape: Any, dtype: DType) -> Any:
        return self._normal(shape, self.mean, self.stddev, dtype, self._truncated)


@export("truncated_normal_initializer", "initializers.truncated_normal")
class TruncatedNormal(RandomNormal):
    """Normal values, redrawn if beyond two deviations."""

    _truncated = True


def _sizes(shape: Any) -> list[int]:
    return [int(size) for size in shape]


class _Scaled(Initializer):
    """Its values depend on the shape of the whole variable."""

    def _make(self, shape: Any, dtype: DType, whole: Any = None) -> Any:
        raise NotImplementedError

    def _part(self, shape: Any, dtype: DType, place: Any) -> Any:
        return self._make(shape, dtype, place.full_shape)


@export("uniform_unit_scaling_initializer", "initializers.uniform_unit_scaling")
class UniformUnitScaling(_Scaled):
    """Uniform values that keep the variance of a product near that of its input."""

    def __init__(self, factor: float = 1.0, seed: int | None = None, dtype: Any = dtypes.float32) -> None:
        self.factor, self.seed, self.dtype = factor, seed, _floating(dtype)

    def _make(self, shape: Any, dtype: DType, whole: Any = None) -> Any:
        limit = math.sqrt(3 / max(math.prod(_sizes(whole or shape)[:-1]), 1)) * self.factor
        return self._uniform(shape, -limit, limit, dtype)


@export("variance_scaling_initializer", "initializers.variance_scaling")
class VarianceScaling(_Scaled):
    """Values of variance `scale / n`, where n counts a unit's inputs, its outputs, or their mean."""

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: int | None = None,
        dtype: Any = dtypes.float32,
    ) -> None:
        if scale <= 0 or mode not in ("fan_in", "fan_out", "fan_avg"):
            raise ValueError(f"scale must be positive and mode fan_in, fan_out or fan_avg, not {scale} and {mode!r}")
        if distribution.lower() not in ("normal", "truncated_normal", "untruncated_normal", "uniform"):
            raise ValueError(f"unknown distribution {distribution!r}")
        self.scale, self.mode, self.distribution = scale, mode, distribution.lower()
        self.seed, self.dtype = seed, _floating(dtype)

    def _make(self, shape: Any, dtype: DType, whole: Any = None) -> Any:
        sizes = _sizes(whole or shape) or [1]
        *window, inputs, outputs = sizes if len(sizes) > 1 else sizes * 2
        units = {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}[self.mode]
        variance = self.scale / max(1, units * math.prod(window))
        if self.distribution == "uniform":
            return self._uniform(shape, -math.sqrt(3 * variance), math.sqrt(3 * variance), dtype)
        if self.distribution == "untruncated_normal":
            return self._normal(shape, 0.0, math.sqrt(variance), dtype)
        correction = 1 if releases.VARIANCE_SCALING_IS_UNCORRECTED else _TRUNCATED_DEVIATION
        return self._normal(shape, 0.0, math.sqrt(variance) / correction, dtype, truncated=True)


@export("glorot_uniform_initializer", "initializers.glorot_uniform")
class GlorotUniform(VarianceScaling):
    """Uniform values of variance 2 / (inputs + outputs)."""

    def __init__(self, seed: int | None = None, dtype: Any = dtypes.float32) -> None:
        super().__init__(1.0, "fan_avg", "uniform", seed)
        self.dtype = dtype


@export("glorot_normal_initializer", "initializers.glorot_normal")
class GlorotNormal(VarianceScaling):
    """Truncated normal values of variance 2 / (inputs + outputs)."""

    def __init__(self, seed: int | None = None, dtype: Any = dtypes.float32) -> None:
        super().__init__(1.0, "fan_avg", "truncated_normal", seed)
        self.dtype = dtype


@export("orthogonal_initializer", "initializers.orthogonal")
class Orthogonal(Initializer):
    """A matrix with orthonormal rows or columns, drawn uniformly. Leading axes count as rows."""

    def __init__(self, gain: float = 1.0, seed: Any = None, dtype: Any = dtypes.float32) -> None:
        if isinstance(seed, DType):  # The dtype once came before the seed.
            seed, dtype = None if isinstance(dtype, DType) else dtype, seed
        self.gain, self.seed, self.dtype = gain, seed, _floating(dtype)

    def _make(self, shape: Any, dtype: DType) -> Any:
        *leading, columns = _sizes(shape)
        if not leading:
            raise ValueError("an orthogonal initializer needs at least two axes")
        rows = math.prod(leading)
        tall = sorted([rows, columns], reverse=True)
        q, r = apply("Qr", self._normal(tall, 0.0, 1.0, dtype))
        q *= apply("Sign", linalg.matrix_diag_part(r))
        return self.gain * arrays.reshape(linalg.matrix_transpose(q) if rows < columns else q, shape)


@export("initializers.identity")
class Identity(Initializer):
    """An identity matrix, times `gain`."""

    def __init__(self, gain: float = 1.0, dtype: Any = dtypes.float32) -> None:
        self.gain, self.dtype = gain, _floating(dtype)

    def _make(self, shape: Any, dtype: DType) -> Any:
        rows, columns = TensorShape(shape).with_rank(2).as_list()
        return self.gain * linalg.eye(rows, columns, dtype=dtype)

    def _part(self, shape: Any, dtype: DType, place: Any) -> Any:
        return apply("Slice", self._make(place.full_shape, dtype), place.var_offset, shape)


for _kind in (
    *(Initializer, Zeros, Ones, Constant, RandomUniform, RandomNormal, TruncatedNormal, UniformUnitScaling),
    *(VarianceScaling, GlorotUniform, GlorotNormal, Orthogonal, Identity),
):
    publish(_kind, f"python.ops.init_ops.{_kind.__name__}")
