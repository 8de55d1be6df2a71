"""The summaries that `contrib.layers` names after tensors."""

import re
from collections.abc import Callable
from typing import Any

from stillflow.api import math, reductions, summary
from stillflow.api.framework import GraphKeys, get_collection
from stillflow.api.namespace import export, named
from stillflow.core import dtypes

Summarizer = Callable[[Any], Any]


@export("contrib.layers.summarize_tensor")
def summarize_tensor(tensor: Any, tag: str | None = None) -> Any:
    """A scalar summary of a scalar, and a histogram of anything else."""
    kind = summary.scalar if tensor.shape.ndims == 0 else summary.histogram
    return kind(tag or f"{tensor.op.name}_summary", tensor)


@export("contrib.layers.summarize_activation")
def summarize_activation(op: Any) -> Any:
    """A histogram, and for a rectifier the shares of its outputs that are at its limits."""
    for label, limit in {"Relu": {"zeros": 0}, "Relu6": {"zeros": 0, "sixes": 6}}.get(op.op.type, {}).items():
        beyond = op.op.inputs[0] > limit if limit else op.op.inputs[0] < limit
        summary.scalar(f"{op.op.name}/{label}", reductions.reduce_mean(math.cast(beyond, dtypes.float32)))
    return summary.histogram(f"{op.op.name}/activation", op)


@export("contrib.layers.summarize_tensors")
def summarize_tensors(tensors: Any, summarizer: Summarizer = summarize_tensor) -> list[Any]:
    """A summary of each."""
    return list(map(summarizer, tensors))


@export("contrib.layers.summarize_collection")
def summarize_collection(collection: Any, name_filter: Any = None, summarizer: Summarizer = summarize_tensor) -> Any:
    """A summary of each member whose name begins as the regular expression says."""
    return [summarizer(item) for item in get_collection(collection) if re.match(name_filter or "", item.op.name)]


def _of_collection(key: str, default: Summarizer) -> None:
    def function(name_filter: Any = None, summarizer: Summarizer = default) -> Any:
        return summarize_collection(key, name_filter, summarizer)

    named(function, f"`summarize_collection` for the {key}.", f"contrib.layers.summarize_{key}")


for _key in GraphKeys.GLOBAL_VARIABLES, GraphKeys.WEIGHTS, GraphKeys.BIASES:
    _of_collection(_key, summarize_tensor)
_of_collection(GraphKeys.ACTIVATIONS, summarize_activation)
