"""What the functions of `contrib.layers` share, and offer to those that programs write."""

import collections
from typing import Any, NamedTuple

from stillflow.api import control_flow
from stillflow.api.contrib.framework_variables import collect_once
from stillflow.api.internals import get_static_value
from stillflow.api.keras.options import numbers
from stillflow.api.namespace import export
from stillflow.api.partitioned_variables import PartitionedVariable
from stillflow.api.variable_scope import VariableScope
from stillflow.core import releases
from stillflow.core.graph import get_default_graph
from stillflow.core.operand import Operand
from stillflow.core.shapes import TensorShape


@export("contrib.layers.utils.NamedOutputs")
class NamedOutputs(NamedTuple):
    """A layer's result, with its name."""

    name: str
    outputs: Any


@export("contrib.layers.utils.append_tensor_alias")
def append_tensor_alias(tensor: Any, alias: str) -> Any:
    """Adds to the tensor's `aliases`."""
    vars(tensor).setdefault("aliases", []).append(alias.removesuffix("/"))
    # Before 1.0 there was only one.
    vars(tensor)["alias"] = tensor.aliases[-1]
    return tensor


@export("contrib.layers.utils.collect_named_outputs")
def collect_named_outputs(collections: Any, alias: str, outputs: Any) -> Any:
    """Puts a tensor in these collections, if any, under an alias."""
    if collections:
        get_default_graph().add_to_collections(collections, append_tensor_alias(outputs, alias))
    return outputs


@export("contrib.layers.utils.get_tensor_aliases")
def get_tensor_aliases(tensor: Any) -> list[str]:
    """A tensor's aliases, or else its name."""
    return getattr(tensor, "aliases", None) or [tensor.name.removesuffix(":0")]


@export("contrib.layers.utils.gather_tensors_aliases")
def gather_tensors_aliases(tensors: Any) -> list[str]:
    """The aliases of all these tensors."""
    return [alias for tensor in tensors for alias in get_tensor_aliases(tensor)]


@export("contrib.layers.utils.convert_collection_to_dict")
def convert_collection_to_dict(collection: Any, clear_collection: bool = False) -> dict[str, Any]:
    """The tensors of a collection by their aliases."""
    graph = get_default_graph()
    pairs = [(alias, tensor) for tensor in graph.get_collection(collection) for alias in get_tensor_aliases(tensor)]
    if clear_collection:
        graph.clear_collection(collection)
    return collections.OrderedDict(pairs)


@export("contrib.layers.utils.get_variable_collections")
def get_variable_collections(variables_collections: Any, name: str) -> Any:
    """The collections for one variable, from a list for all or a dict by name."""
    return variables_collections.get(name) if isinstance(variables_collections, dict) else variables_collections


@export("contrib.layers.utils.constant_value")
def constant_value(value_or_tensor_or_var: Any, dtype: Any = None) -> Any:
    """A Python value itself, a tensor's value if it is known already, and otherwise None."""
    if (value := value_or_tensor_or_var) is None or (dtype and isinstance(value, Operand) and value.dtype != dtype):
        raise ValueError(f"expected a value or a tensor of type {dtype or 'any'}, not {value!r}")
    return get_static_value(value)


@export("contrib.layers.utils.smart_cond", "contrib.layers.utils.static_cond")
def smart_cond(pred: Any, fn1: Any, fn2: Any, name: str | None = None) -> Any:
    """`cond`, except that a predicate which is known already builds only its branch."""
    return control_flow.smart_cond(pred if isinstance(pred, Operand) else bool(pred), fn1, fn2, name)


@export("contrib.layers.utils.channel_dimension")
def channel_dimension(shape: Any, data_format: str, min_rank: int = 1) -> int:
    """The number of channels, which must be known."""
    sizes = TensorShape(shape).with_rank_at_least(min_rank).as_list()
    if (size := sizes[1 if data_format.startswith("NC") else -1]) is None:
        raise ValueError(f"the number of channels must be known, but the shape is {shape}")
    return size


@export("contrib.layers.utils.last_dimension")
def last_dimension(shape: Any, min_rank: int = 1) -> int:
    """The last size, which must be known."""
    return channel_dimension(shape, "NHWC", min_rank)


@export("contrib.layers.utils.n_positive_integers")
def n_positive_integers(n: int, value: Any) -> tuple[int, ...]:
    """That many integers, from as many or from one for all."""
    if min(found := numbers(value, n, "the value")) < 1:
        raise ValueError(f"expected positive integers, not {value!r}")
    return found


@export("contrib.layers.utils.two_element_tuple")
def two_element_tuple(int_or_tuple: Any) -> tuple[int, ...]:
    """A height and a width, from both or from one number."""
    return numbers(int_or_tuple, 2, "the value")


def collect_variable(variable: Any, variables_collections: Any, name: str) -> None:
    for key in get_variable_collections(variables_collections, name) or ():
        for part in variable if isinstance(variable, PartitionedVariable) else [variable]:
            collect_once(key, part)


def finish(y: Any, activation_fn: Any, outputs_collections: Any, scope: VariableScope) -> Any:
    """How each layer with variables ends."""
    alias = scope.original_name_scope if releases.OUTPUTS_ARE_NAMED_BY_NAME_SCOPE else scope.name
    return collect_named_outputs(outputs_collections, alias, y if activation_fn is None else activation_fn(y))
