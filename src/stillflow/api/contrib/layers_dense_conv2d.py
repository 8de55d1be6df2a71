"""The dense and convolutional functions of `contrib.layers`: `tf.layers`, with other names for the variables."""

import functools
import inspect
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from stillflow.api import nn
from stillflow.api.contrib.framework_arg_scope import add_arg_scope
from stillflow.api.contrib.framework_variables import MODEL_KEYS
from stillflow.api.contrib.layers_initializer_regularizer import xavier_initializer
from stillflow.api.contrib.layers_utils import collect_variable, finish
from stillflow.api.initializers import Zeros
from stillflow.api.keras import convolutional, dense, variants
from stillflow.api.layers.base import Layer
from stillflow.api.namespace import module, named
from stillflow.api.spatial import Format
from stillflow.api.variable_scope import variable_scope
from stillflow.core import releases
from stillflow.core.apply import convert
from stillflow.core.tensor import Tensor

_NAMES = {
    "kernel": "weights",
    "bias": "biases",
    "depthwise_kernel": "depthwise_weights",
    "pointwise_kernel": "pointwise_weights",
}
_USUAL = (
    "activation_fn normalizer_fn normalizer_params weights_initializer weights_regularizer biases_initializer "
    "biases_regularizer reuse variables_collections outputs_collections trainable scope"
)
_DEFAULTS = {
    **dict.fromkeys(["inputs", "num_outputs", "kernel_size"], variants.REQUIRED),
    **dict.fromkeys(["stride", "rate", "depth_multiplier"], 1),
    "padding": "SAME",
    "activation_fn": nn.relu,
    "weights_initializer": xavier_initializer(),
    "biases_initializer": Zeros(),
    "trainable": True,
}


def model_getter(renames: dict[str, str]) -> Callable[..., Any]:
    """A custom getter that makes model variables, under other names."""

    def get(getter: Any, name: str, *args: Any, collections: Any = None, **kwargs: Any) -> Any:
        scope, slash, leaf = name.rpartition("/")
        keys = list(dict.fromkeys([*(collections or ()), *MODEL_KEYS]))
        return getter(*args, name=scope + slash + renames.get(leaf, leaf), collections=keys, **kwargs)

    return get


@functools.cache
def scoped(model: Any) -> Any:
    """A Keras layer with its variables in a variable scope."""
    return type(model.__name__, (model, Layer), {})


def _layer_function(parameters: str, default_scope: str, plan: Callable[..., Any], doc: str, *names: str) -> Any:
    """`plan` gives the Keras class and those of its arguments that are not about the bias."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    words = f"inputs {parameters}".split()
    form = inspect.Signature([inspect.Parameter(word, kind, default=_DEFAULTS.get(word)) for word in words])

    def function(*args: Any, **kwargs: Any) -> Any:
        given = SimpleNamespace(**variants.keywords(form, args, kwargs))
        getter = model_getter(_NAMES)
        with variable_scope(given.scope, default_scope, [given.inputs], custom_getter=getter, reuse=given.reuse) as own:
            model, options = plan(x := convert(given.inputs), given)
            layer = scoped(model)(
                use_bias=not given.normalizer_fn and given.biases_initializer is not None,
                bias_initializer=given.biases_initializer,
                bias_regularizer=given.biases_regularizer,
                trainable=given.trainable,
                name=own.name,
                dtype=x.dtype,
                _scope=own,
                _reuse=given.reuse,
                **options,
            )
            y = layer(x)
            for attribute, name in _NAMES.items():
                if (variable := vars(layer).get(attribute)) is not None:
                    collect_variable(variable, given.variables_collections, name.rpartition("_")[2])
            if given.normalizer_fn is not None:
                y = given.normalizer_fn(y, **given.normalizer_params or {})
            return finish(y, given.activation_fn, given.outputs_collections, own)

    vars(function)["__signature__"] = form
    return named(add_arg_scope(function), doc, *(f"contrib.layers.{name}" for name in names))


def _kernel(given: Any, role: str = "kernel") -> dict[str, Any]:
    return {f"{role}_initializer": given.weights_initializer, f"{role}_regularizer": given.weights_regularizer}


def _dense(x: Tensor, given: Any) -> Any:
    if not hasattr(given.num_outputs, "__index__"):
        raise ValueError(f"num_outputs must be an integer, not {given.num_outputs!r}")
    x.graph.count_ops(2 * bool(releases.CONTRIB_HAS_OWN_LAYERS))
    return dense.Dense, {"units": operator.index(given.num_outputs), **_kernel(given)}


def _window(x: Tensor, given: Any) -> dict[str, Any]:
    side = "channels_first" if Format.of_tensors(given.data_format, x).channels_first else "channels_last"
    dilation = {"dilation_rate": given.rate} if hasattr(given, "rate") else {}
    return dict(
        kernel_size=given.kernel_size, strides=given.stride, padding=given.padding, data_format=side, **dilation
    )


def _convolution(x: Tensor, given: Any, model: Any = None) -> Any:
    window, rank = _window(x, given), len(x.shape) - 2
    if getattr(given, "conv_dims", None) not in (None, rank):
        raise ValueError(f"a convolution in {given.conv_dims} dimensions does not suit the shape {x.shape}")
    model = model or getattr(convolutional, f"Conv{rank}D")
    return model, {"filters": int(given.num_outputs), **window, **_kernel(given)}


def _separable(x: Tensor, given: Any) -> Any:
    options = {"depth_multiplier": given.depth_multiplier, **_window(x, given), **_kernel(given, "depthwise")}
    if given.num_outputs is None:
        return convolutional.DepthwiseConv2D, options
    options |= _kernel(given, "pointwise") | {"filters": int(given.num_outputs)}
    if given.pointwise_initializer is not None:
        options["pointwise_initializer"] = given.pointwise_initializer
    return convolutional.SeparableConv2D, options


_THEN = "then a bias or a normalizer, and an activation that is ReLU by default."
fully_connected = _layer_function(
    f"num_outputs {_USUAL}", "fully_connected", _dense, f"A matrix product, {_THEN}", "fully_connected"
)


def _with_activation(name: str) -> None:
    def function(*args: Any, **kwargs: Any) -> Any:
        activation = None if name == "linear" else getattr(module("nn"), name)
        return fully_connected(*args, **{"activation_fn": activation} | kwargs)

    vars(function)["func"] = fully_connected  # `repeat` and `stack` name their scopes after it.
    named(function, f"`fully_connected`, with the {name} activation.", f"contrib.layers.{name}")


for _name in "linear", "relu", "relu6", "elu":
    _with_activation(_name)

_WINDOW = "num_outputs kernel_size stride padding data_format"
convolution = _layer_function(
    f"{_WINDOW} rate {_USUAL} conv_dims", "Conv", _convolution, f"A convolution of any rank, {_THEN}", "convolution"
)
for _rank in 1, 2, 3:
    _plan = functools.partial(_convolution, model=None if _rank == 2 else getattr(convolutional, f"Conv{_rank}D"))
    _names = f"convolution{_rank}d", f"conv{_rank}d"
    _function = _layer_function(f"{_WINDOW} rate {_USUAL}", "Conv", _plan, f"A convolution, {_THEN}", *_names)
    if _rank == 2:
        _function._once_was = convolution
for _rank in 2, 3:
    _plan = functools.partial(_convolution, model=getattr(convolutional, f"Conv{_rank}DTranspose"))
    _names = f"convolution{_rank}d_transpose", f"conv{_rank}d_transpose"
    _layer_function(
        f"{_WINDOW} {_USUAL}", f"Conv{_rank}d_transpose", _plan, f"A convolution's transpose, {_THEN}", *_names
    )
_layer_function(
    "num_outputs kernel_size depth_multiplier stride padding data_format rate "
    + _USUAL.replace("weights_regularizer", "pointwise_initializer weights_regularizer"),
    "SeparableConv2d",
    _separable,
    f"Convolves each channel by itself and, unless `num_outputs` is None, mixes them; {_THEN}",
    "separable_convolution2d",
    "separable_conv2d",
)
