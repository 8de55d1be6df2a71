"""Activation functions, by name."""

from collections.abc import Callable
from typing import Any

from stillflow.api import indexing, math, nn, reductions
from stillflow.api.clipping import clip_by_value
from stillflow.api.keras import serialization
from stillflow.api.namespace import export, named, publish
from stillflow.core.apply import apply, convert

_known: dict[str, Callable[..., Any]] = {}


def _declare(function: Callable[..., Any]) -> Callable[..., Any]:
    _known[function.__name__] = function
    return publish(function, f"keras.activations.{function.__name__}")


def _single_op(name: str, op_type: str, doc: str) -> Callable[..., Any]:
    _known[name] = named(lambda x: apply(op_type, x), doc, f"keras.activations.{name}")
    return _known[name]


tanh = _single_op("tanh", "Tanh", "The hyperbolic tangent.")
sigmoid = _single_op("sigmoid", "Sigmoid", "1 / (1 + e ** -x).")
_single_op("exponential", "Exp", "e ** x.")
_single_op("softplus", "Softplus", "log(1 + e ** x).")
_single_op("softsign", "Softsign", "x / (1 + |x|).")


@_declare
def linear(x: Any) -> Any:
    """x itself."""
    return x


@_declare
def hard_sigmoid(x: Any) -> Any:
    """0.2 * x + 0.5, clipped to [0, 1]."""
    return clip_by_value(math.add(math.multiply(x, 0.2), 0.5), 0.0, 1.0)


@_declare
def elu(x: Any, alpha: float = 1.0) -> Any:
    """x where it is positive, and alpha * (e ** x - 1) elsewhere."""
    y = apply("Elu", x)
    return y if alpha == 1 else indexing.where(convert(x) > 0, y, alpha * y)


@_declare
def selu(x: Any) -> Any:
    """A scaled `elu`, which keeps the mean near 0 and the variance near 1."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@_declare
def relu(x: Any, alpha: float = 0.0, max_value: float | None = None, threshold: float = 0) -> Any:
    """x above the threshold, up to `max_value`, and alpha * (x - threshold) below it."""
    if max_value is None and not threshold:
        return nn.leaky_relu(x, alpha) if alpha else apply("Relu", x)
    x = convert(x)
    below = nn.relu(-x + threshold if threshold else -x) if alpha else None
    if not threshold and max_value == 6:
        y = apply("Relu6", x)
    else:
        y = x * math.cast(x > threshold, x.dtype) if threshold else nn.relu(x)
        y = y if max_value is None else clip_by_value(y, 0.0, max_value)
    return y if below is None else y - alpha * below


@_declare
def softmax(x: Any, axis: Any = -1) -> Any:
    """e ** x, scaled to sum to 1 along an axis. On a matrix that is always the last."""
    x = convert(x)
    if x.spec.rank is None or x.spec.rank < 2:
        raise ValueError(f"the softmax activation needs at least two axes, but got the shape {x.shape}")
    if x.spec.rank == 2:
        return apply("Softmax", x)
    powers = math.exp(x - reductions.reduce_max(x, axis, keepdims=True))
    return powers / reductions.reduce_sum(powers, axis, keepdims=True)


@export("keras.activations.serialize")
def serialize(activation: Any) -> Any:
    """The function's name."""
    return serialization.serialize(activation)


@export("keras.activations.deserialize")
def deserialize(name: Any, custom_objects: Any = None) -> Any:
    """The function of this name."""
    return serialization.deserialize(name, _known.get, "activation function", custom_objects)


@export("keras.activations.get")
def get(identifier: Any) -> Any:
    """The function that a name stands for. None is `linear`."""
    if identifier is None or callable(identifier):
        return identifier or linear
    if not isinstance(identifier, str | dict):
        raise TypeError(f"expected an activation function or its name, but got {identifier!r}")
    return deserialize(identifier)
