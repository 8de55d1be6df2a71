"""The classes and functions of `tf.layers`, made from the Keras layers."""

import inspect
import re
from collections.abc import Collection
from typing import Any

from stillflow.api.initializers import Ones, Zeros
from stillflow.api.keras import convolutional, dense, noise, normalization, pooling, reshaping, variants
from stillflow.api.keras.variants import REQUIRED
from stillflow.api.layers.base import Layer
from stillflow.api.module import snake_case
from stillflow.api.namespace import named

_LAST = {
    "batch_normalization": "training trainable name reuse renorm renorm_clipping renorm_momentum fused "
    "virtual_batch_size adjustment",
    "dropout": "training name",
    "flatten": "name data_format",
}
"""The final parameters of the functions that order them otherwise than their classes."""


def _tests_by_default(model: Any) -> Any:
    def call(self: Any, inputs: Any, training: Any = False) -> Any:
        return model.call(self, inputs, training)

    return type(model.__name__, (model,), {"call": call, "__doc__": model.__doc__})


def _function(cls: Any, has_weights: bool) -> None:
    name = snake_case(cls.__name__)
    added = dict.fromkeys(["reuse"] * has_weights) | dict.fromkeys(re.findall("training", _LAST.get(name, "")), False)
    parameters = dict(variants.signature(cls.__init__, ["kwargs"], **added).parameters)
    parameters["self"] = parameters["self"].replace(name="inputs")
    for moved in _LAST.get(name, "").split():
        parameters[moved] = parameters.pop(moved)
    form = inspect.Signature(list(parameters.values()))

    def function(*args: Any, **kwargs: Any) -> Any:
        arguments = variants.keywords(form, args, kwargs)
        call = {key: arguments.pop(key) for key in ("inputs", "training") if key in arguments}
        if has_weights:
            arguments["_scope"], arguments["_reuse"] = arguments["name"], arguments.pop("reuse")
        return cls(**arguments)(**call)

    function.__signature__ = form  # type: ignore[attr-defined]
    named(function, f"Calls a new `{cls.__name__}` layer.", f"layers.{name}")


def _front(model: Any, without: Collection[str] = (), **defaults: Any) -> Any:
    """Kernels take the variable scope's initializer, and channels come last whatever Keras's setting is."""
    parameters = inspect.signature(model.__init__).parameters
    usual = {"glorot_uniform": None, "zeros": Zeros(), "ones": Ones()}
    defaults |= {key: usual[p.default] for key, p in parameters.items() if key.endswith("_initializer")}
    defaults |= {"data_format": "channels_last"} if "data_format" in parameters else {}
    has_weights = any(key.endswith("_initializer") for key in parameters)
    defaults |= {"trainable": True, "name": None} if has_weights else {"name": None}
    cls = variants.variant((model, Layer), [f"layers.{model.__name__}"], without, **defaults)
    _function(cls, has_weights)
    return cls


Dense = _front(dense.Dense)
_front(reshaping.Flatten)
_front(_tests_by_default(noise.Dropout), rate=0.5)
_front(_tests_by_default(normalization.BatchNormalization))
for _name in "Conv1D", "Conv2D", "Conv3D", "SeparableConv1D", "SeparableConv2D":
    _front(getattr(convolutional, _name))
for _model in convolutional.Conv2DTranspose, convolutional.Conv3DTranspose:
    _front(_model, ["output_padding", "dilation_rate"])
for _model in pooling.WINDOWED:
    _front(_model, pool_size=REQUIRED, strides=REQUIRED)
