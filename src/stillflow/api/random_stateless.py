"""Draws that follow from a seed tensor alone."""

from typing import Any

from stillflow.api import math
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export, named
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert, shape_tensor
from stillflow.core.graph import op_scope


def _normal(op_type: str, path: str, first_name: str) -> None:
    def function(
        shape: TensorLike,
        seed: TensorLike,
        mean: TensorLike = 0.0,
        stddev: TensorLike = 1.0,
        dtype: Any = dtypes.float32,
        name: str | None = None,
    ) -> Any:
        with op_scope(name, first_name, shape, seed, mean, stddev) as scope:
            shape, mean, stddev = shape_tensor(shape, "shape"), convert(mean, dtype), convert(stddev, dtype)
            return math.add(apply(op_type, shape, seed, dtype=dtypes.base(dtype)) * stddev, mean, scope)

    doc = f"`random.{path}`, with the same values for the same two integers in `seed`."
    named(function, doc, f"random.stateless_{path}", f"contrib.stateless.{first_name}")


_normal("StatelessRandomNormal", "normal", "stateless_random_normal")
_normal("StatelessTruncatedNormal", "truncated_normal", "stateless_truncated_normal")


@export("random.stateless_uniform", "contrib.stateless.stateless_random_uniform")
def stateless_uniform(
    shape: TensorLike,
    seed: TensorLike,
    minval: TensorLike = 0,
    maxval: TensorLike = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Any:
    """`random.uniform`, with the same values for the same two integers in `seed`."""
    dtype = dtypes.base(dtype)
    if not dtype.is_floating and maxval is None:
        raise ValueError(f"values of {dtype.name} need a maxval")
    with op_scope(name, "stateless_random_uniform", shape, seed, minval, maxval) as scope:
        shape = shape_tensor(shape, "shape")
        low, high = convert(minval, dtype, "min"), convert(1 if maxval is None else maxval, dtype, "max")
        if dtype.is_integer:
            return apply("StatelessRandomUniformInt", shape, seed, low, high, name=scope)
        return math.add(apply("StatelessRandomUniform", shape, seed, dtype=dtype) * (high - low), low, scope)


@export("random.stateless_multinomial", "contrib.stateless.stateless_multinomial")
def stateless_multinomial(
    logits: TensorLike, num_samples: TensorLike, seed: TensorLike, output_dtype: Any = dtypes.int64, name: Any = None
) -> Any:
    """`multinomial`, with the same values for the same two integers in `seed`."""
    with op_scope(name, "stateless_multinomial", logits, seed):
        return apply("StatelessMultinomial", logits, num_samples, seed, output_dtype=dtypes.base(output_dtype))


@export("random.stateless_categorical")
def stateless_categorical(
    logits: TensorLike, num_samples: TensorLike, seed: TensorLike, dtype: Any = dtypes.int64, name: str | None = None
) -> Any:
    """The later name of `stateless_multinomial`."""
    return stateless_multinomial(logits, num_samples, seed, dtype, name or "stateless_categorical")
