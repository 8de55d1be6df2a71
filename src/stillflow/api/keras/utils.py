"""The small helpers of `keras.utils`."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from stillflow.api import nest
from stillflow.api.arguments import as_list
from stillflow.api.keras import nodes, serialization
from stillflow.api.keras.options import checked_format, numbers
from stillflow.api.namespace import export, publish
from stillflow.api.unsupported import unsupported
from stillflow.core.spec import Array

_GENERIC, _CONV = "python.keras.utils.generic_utils.", "python.keras.utils.conv_utils."

publish(numbers, _CONV + "normalize_tuple")
publish(checked_format, _CONV + "normalize_data_format", "python.keras.backend.normalize_data_format")
unsupported("plot_model draws a model without Graphviz", "keras.utils.model_to_dot")


@export("keras.utils.to_categorical")
def to_categorical(y: Any, num_classes: int | None = None, dtype: Any = "float32") -> Array:
    """One-hot rows for class numbers. A last axis of size 1 is replaced."""
    labels = np.array(y, int)
    shape = labels.shape[:-1] if labels.ndim > 1 and labels.shape[-1] == 1 else labels.shape
    rows = np.zeros((labels.size, num_classes or labels.max() + 1), dtype)
    rows[np.arange(labels.size), labels.ravel()] = 1
    return rows.reshape(*shape, rows.shape[1])


@export("keras.utils.normalize")
def normalize(x: Any, axis: int = -1, order: Any = 2) -> Any:
    """Divides by the norm along an axis, unless that is zero."""
    norms = np.atleast_1d(np.linalg.norm(x, order, axis))
    return x / np.expand_dims(np.where(norms == 0, 1, norms), axis)


@export("keras.utils.deserialize_keras_object")
def deserialize_keras_object(
    identifier: Any, module_objects: Any = None, custom_objects: Any = None, printable_module_name: str = "object"
) -> Any:
    """Undoes `serialize_keras_object`, with the classes and functions of these dictionaries."""
    if identifier is None:
        return None
    return serialization.deserialize(identifier, (module_objects or {}).get, printable_module_name, custom_objects)


@export("keras.utils.get_source_inputs", "python.keras.engine.topology.get_source_inputs")
def get_source_inputs(tensor: Any, layer: Any = None, node_index: int | None = None) -> Any:
    """The `Input`s from which a tensor is computed."""
    if not (history := nodes.history_of(tensor)):
        return tensor
    found: dict[nodes.Node, None] = {}
    pending = [history.node if layer is None or node_index is None else layer._inbound_nodes[node_index]]
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = None
            pending += reversed(node.parents)
    return [x for node in found if not node.parents for x in node.results]


@export(_GENERIC + "has_arg")
def has_arg(fn: Callable[..., Any], name: str, accept_all: bool = False) -> bool:
    """Whether a function has a parameter of this name. With `accept_all`, `**kwargs` counts."""
    form = inspect.getfullargspec(fn)
    return name in form.args or (accept_all and form.varkw is not None)


@export(_GENERIC + "to_list")
def to_list(x: Any, allow_tuple: bool = False) -> list[Any]:
    """A list as it is, and anything else in a list."""
    return as_list(x) if allow_tuple else x if isinstance(x, list) else [x]


@export(_GENERIC + "object_list_uid")
def object_list_uid(object_list: Any) -> str:
    """A text that stands for these very objects."""
    return ", ".join(str(id(item)) for item in nest.flatten(object_list))


@export(_CONV + "conv_output_length")
def conv_output_length(input_length: Any, filter_size: int, padding: str, stride: int, dilation: int = 1) -> Any:
    """The size of one axis after a convolution."""
    sign = {"same": 0, "causal": 0, "valid": -1, "full": 1}[padding]
    return input_length and (input_length + sign * (filter_size - 1) * dilation + stride - 1) // stride
