"""The classes and functions of `tf.layers`, made from the Keras layers."""

from typing import Any

from stillflow.api.initializers import Zeros
from stillflow.api.keras import dense, variants
from stillflow.api.layers.base import Layer


def _front(model: Any, without: tuple[str, ...] = (), **defaults: Any) -> Any:
    return variants.variant((model, Layer), [f"layers.{model.__name__}"], without, **defaults, name=None)


Dense = _front(dense.Dense, kernel_initializer=None, bias_initializer=Zeros(), trainable=True)
