"""The initializers under the names and defaults of Keras and of 2.0."""

import copy
import functools
from typing import Any

import numpy as np

from stillflow.api import initializers as plain
from stillflow.api.keras import backend, serialization
from stillflow.api.keras.variants import variant
from stillflow.api.module import snake_case
from stillflow.api.namespace import named, publish
from stillflow.core import dtypes, registry, releases
from stillflow.core.apply import convert
from stillflow.core.dtypes import DType
from stillflow.core.tensor import Tensor
from stillflow.ops import philox

_SCRAMBLING_KEY = 0x02461E29_3EC8F720
_V2 = "compat.v2.keras.initializers"

_v1: dict[str, Any] = {}
_v2: dict[str, Any] = {}


class _Version2(plain.Initializer):
    """Takes its dtype when called, and with a seed gives the same values every time."""

    def _repeatable(self, op_type: str, shape: Any, dtype: DType, *bounds: Any) -> Tensor:
        """The start of the stream that TensorFlow's stateless ops derive from the seed."""
        stream = np.array([_SCRAMBLING_KEY, 0, self.seed], np.int64).astype(np.uint64)
        stream[:2], stream[2] = philox.words(np, stream, 4).view(np.uint64), 0
        kernel: Any = registry.lookup(op_type).kernel
        attrs = {} if bounds else {"dtype": dtype}
        return convert(kernel(np, [int(size) for size in shape], *bounds, stream, seed=0, seed2=0, **attrs)[0])

    def _uniform(self, shape: Any, low: Any, high: Any, dtype: DType) -> Any:
        if self.seed is None:
            return super()._uniform(shape, low, high, dtype)
        if dtype.is_integer:
            return self._repeatable("RandomUniformInt", shape, dtype, *np.array([low, high], dtype.numpy))
        low, high = convert(low, dtype), convert(1 if high is None else high, dtype)
        return self._repeatable("RandomUniform", shape, dtype) * (high - low) + low

    def _normal(self, shape: Any, mean: Any, stddev: Any, dtype: DType, truncated: bool = False) -> Any:
        if not dtype.is_floating:
            raise ValueError(f"this initializer makes floats, not {dtype.name}")
        if self.seed is None:
            return super()._normal(shape, mean, stddev, dtype, truncated)
        return (
            self._repeatable("TruncatedNormal" if truncated else "RandomStandardNormal", shape, dtype) * stddev + mean
        )

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return cls(**{name: value for name, value in config.items() if name != "dtype"})


def _declare(model: Any, v1_names: str, v2_names: str, **defaults: Any) -> None:
    name = model.__name__
    v1_paths = [f"keras.initializers.{alias}" for alias in v1_names.split()]
    old = variant((model,), v1_paths, **defaults) if defaults else publish(model, *v1_paths)
    paths = [f"{_V2}.{alias}" for alias in v2_names.split()]
    dtype = None if model is plain.Constant else dtypes.float32  # A constant has the dtype of its value.
    new = variant((model, _Version2), paths, ("dtype", "verify_shape"), **defaults, dtype=dtype)
    for alias in name, snake_case(name), name.lower().removesuffix("s"), *v1_names.split():
        _v1[alias], _v2[alias] = old, new


_declare(plain.Zeros, "Zeros zeros", "Zeros zeros")
_declare(plain.Ones, "Ones ones", "Ones ones")
_declare(plain.Constant, "Constant constant", "Constant constant")
_declare(plain.Identity, "Identity identity", "Identity identity")
_declare(plain.Orthogonal, "Orthogonal orthogonal", "Orthogonal orthogonal")
_declare(plain.VarianceScaling, "VarianceScaling", "VarianceScaling")
_declare(plain.GlorotUniform, "glorot_uniform", "GlorotUniform glorot_uniform")
_declare(plain.GlorotNormal, "glorot_normal", "GlorotNormal glorot_normal")
_declare(plain.TruncatedNormal, "TruncatedNormal truncated_normal", "TruncatedNormal", stddev=0.05)
_declare(plain.RandomNormal, "RandomNormal random_normal normal", "RandomNormal", stddev=0.05)
_declare(
    plain.RandomUniform,
    "RandomUniform random_uniform uniform",
    "RandomUniform",
    minval=-0.05,
    maxval=0.05,
)


def version_2(name: str) -> Any:
    """The 2.0 form of a class."""
    return _v2[name]


def _scaling(table: dict[str, Any], name: str, scale: float, distribution: str, *packages: str) -> None:
    def function(seed: int | None = None) -> Any:
        return table["VarianceScaling"](scale, "fan_in", distribution, seed)

    doc = f"Values of variance {scale} / inputs, from a {distribution} distribution."
    table[name] = named(function, doc, *(f"{package}.{name}" for package in packages))


for _author, _scale in ("he", 2.0), ("lecun", 1.0):
    for _shape, _distribution in ("uniform", "uniform"), ("normal", "truncated_normal"):
        _scaling(_v1, f"{_author}_{_shape}", _scale, _distribution, "initializers", "keras.initializers")
        _scaling(_v2, f"{_author}_{_shape}", _scale, _distribution, _V2)

get, serialize, deserialize = serialization.family(
    "initializer", lambda name: (_v2 if releases.VERSION_2 else _v1).get(name), "keras.initializers"
)


def seeded_by_numpy(initializer: Any) -> Any:
    """Standalone Keras draws from NumPy's global generator, so that `np.random.seed` settles the weights."""
    kinds = plain.RandomUniform | plain.RandomNormal | plain.VarianceScaling | plain.Orthogonal
    if not isinstance(initializer, kinds) or initializer.seed is not None:
        return initializer
    if isinstance(initializer, plain.Orthogonal):
        return functools.partial(_orthogonal, initializer.gain)
    seeded = copy.copy(initializer)
    seeded.seed = backend.draw_seed()
    return seeded


def _orthogonal(gain: float, shape: list[int], dtype: DType) -> Tensor:
    normal = np.random.normal(size=(int(np.prod(shape[:-1])), shape[-1]))
    left, _, right = np.linalg.svd(normal, full_matrices=False)
    return convert(gain * (left if left.shape == normal.shape else right).reshape(shape).astype(dtype.numpy))


def default(dtype: DType) -> Any:
    """For a weight that names no initializer."""
    if dtype is dtypes.string:
        raise ValueError("a weight of strings needs an initializer")
    return get("glorot_uniform" if dtype.is_floating else "zeros")
