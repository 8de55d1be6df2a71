"""Random tensors, and how their ops get seeds."""

import hashlib
from typing import Any

from stillflow.api import math
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export, named
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply, convert, shape_tensor
from stillflow.core.graph import get_default_graph, graph_of, op_scope

_MODULUS = 2**31 - 1
_DEFAULT_GRAPH_SEED = 87654321


@export("set_random_seed", "random.set_random_seed")
def set_random_seed(seed: int | None) -> None:
    """Makes the default graph's later random ops repeatable."""
    get_default_graph().set_seed(seed)


@export("get_seed", "random.get_seed")
def get_seed(op_seed: int | None) -> tuple[int, int] | tuple[None, None]:
    """The two seeds for a new random op. Without one of its own, it is told apart by the count of ops so far."""
    graph = get_default_graph()
    if graph.seed is None and op_seed is None:
        return None, None
    first = int(_DEFAULT_GRAPH_SEED if graph.seed is None else graph.seed) % _MODULUS
    second = int(graph.op_seed() if op_seed is None else op_seed) % _MODULUS
    return (0, _MODULUS) if first == second == 0 and releases.ZERO_SEEDS_ARE_REPLACED else (first, second)


def derived_seed(seed: int | None, salt: str) -> int | None:
    """The seed that TensorFlow gives one of several random ops for which it has only one."""
    digest = hashlib.md5(f"{seed}{salt}".encode(), usedforsecurity=False).digest()
    return None if seed is None else int.from_bytes(digest[:4]) & 0x7FFFFFFF


def draw(op_type: str, *inputs: TensorLike, seed: int | None, **attrs: Any) -> Any:
    with graph_of(inputs).as_default():
        first, second = get_seed(seed)
        return apply(op_type, *inputs, seed=first or 0, seed2=second or 0, **attrs)


def _normal(op_type: str, default_name: str, doc: str, *paths: str) -> Any:
    def function(
        shape: TensorLike,
        mean: TensorLike = 0.0,
        stddev: TensorLike = 1.0,
        dtype: Any = dtypes.float32,
        seed: int | None = None,
        name: str | None = None,
    ) -> Any:
        with op_scope(name, default_name, shape, mean, stddev) as scope:
            shape, dtype = shape_tensor(shape, "shape"), dtypes.base(dtype)
            mean, stddev = convert(mean, dtype, "mean"), convert(stddev, dtype, "stddev")
            return math.add(draw(op_type, shape, dtype=dtype, seed=seed) * stddev, mean, scope)

    return named(function, doc, default_name, *paths)


random_normal = _normal("RandomStandardNormal", "random_normal", "Normally distributed values.", "random.normal")
truncated_normal = _normal(
    "TruncatedNormal", "truncated_normal", "Normal values, redrawn if beyond two deviations.", "random.truncated_normal"
)


@export("random_uniform", "random.uniform")
def random_uniform(
    shape: TensorLike,
    minval: TensorLike = 0,
    maxval: TensorLike = None,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Any:
    """Uniform values in [minval, maxval). For floats, `maxval` defaults to 1."""
    dtype = dtypes.base(dtype)
    if not (dtype.is_floating or (dtype in dtypes.INDEX and maxval is not None)):
        raise ValueError(
            f"random_uniform gives floats, or int32 or int64 with a maxval; it cannot give {dtype.name} so"
        )
    with op_scope(name, "random_uniform", shape, minval, maxval) as scope:
        shape = shape_tensor(shape, "shape")
        low, high = convert(minval, dtype, "min"), convert(1 if maxval is None else maxval, dtype, "max")
        if dtype.is_integer:
            return draw("RandomUniformInt", shape, low, high, seed=seed, name=scope)
        return math.add(draw("RandomUniform", shape, dtype=dtype, seed=seed) * (high - low), low, scope)


@export("random_shuffle", "random.shuffle")
def random_shuffle(value: TensorLike, seed: int | None = None, name: str | None = None) -> Any:
    """The rows in a random order."""
    return draw("RandomShuffle", value, seed=seed, name=name)


@export("multinomial", "random.multinomial")
def multinomial(
    logits: TensorLike,
    num_samples: TensorLike,
    seed: int | None = None,
    name: str | None = None,
    output_dtype: Any = None,
) -> Any:
    """Class numbers drawn for each row of unnormalized log-probabilities."""
    with op_scope(name, "multinomial", logits):
        dtype = dtypes.base(output_dtype or dtypes.int64)
        return draw("Multinomial", convert(logits, name="logits"), num_samples, output_dtype=dtype, seed=seed)


@export("random.categorical")
def categorical(
    logits: TensorLike, num_samples: TensorLike, dtype: Any = None, seed: int | None = None, name: str | None = None
) -> Any:
    """The later name of `multinomial`."""
    return multinomial(logits, num_samples, seed, name or "categorical", dtype)
