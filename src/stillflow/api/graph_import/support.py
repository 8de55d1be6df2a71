"""Which ops of a `GraphDef` stillflow lacks. Finding out builds nothing and runs nothing."""

from collections import defaultdict
from typing import Any

from stillflow.api.graph_import import (  # noqa: F401
    composites,
    file_ops,
    fused_gradients,
    image_ops,
    numeric_ops,
    primitives,
    queue_ops,
    sequence_ops,
    sparse_ops,
    string_ops,
    tensor_lists,
)
from stillflow.api.graph_import.converters import CONVERTERS, same
from stillflow.api.graph_import.flows import ARRAY_OPS, STACK_OPS
from stillflow.api.graph_import.library import CALLS, Library
from stillflow.api.graph_import.nodes import plain_type
from stillflow.core.errors import UnsupportedError
from stillflow.formats.tensors import read_dtype
from stillflow.formats.writing.signatures import signature
from stillflow.ops import KERNELS

_STRUCTURE = {"Identity", "Switch", "Merge", "Enter", "Exit", "NextIteration", "LoopCond", "ControlTrigger"}
_STRUCTURE |= ARRAY_OPS | STACK_OPS

# An op of ours with TensorFlow's name and no attributes needs no converter of its own.
same(" ".join(filter(signature, KERNELS - CONVERTERS.keys() - _STRUCTURE)))


def unsupported_ops(graph_def: Any) -> dict[str, list[str]]:
    """For each op type that stillflow cannot run, or not "with" some attribute or dtype, the names of its nodes."""
    found, library = defaultdict(list), Library(graph_def)
    for name, message in library.messages():
        if plain_type(message.op) in _STRUCTURE or message.op in CALLS or message.op in library.functions:
            continue
        if message.op not in CONVERTERS or message.op in composites.PYTHON_CALLS:
            found[message.op].append(name)
        elif objections := _objections(message):
            found[f"{message.op} with {', '.join(objections)}"].append(name)
    return dict(sorted(found.items()))


def _objections(message: Any) -> list[str]:
    try:
        for attr in message.attr.values():
            if attr.type and not tensor_lists.is_list(message.op, attr.type):
                read_dtype(attr.type)
        return list(CONVERTERS[message.op].objections(message))
    except UnsupportedError as error:
        return [str(error).rpartition(" ")[2]]
    except ValueError:
        return ["a corrupt attribute"]
