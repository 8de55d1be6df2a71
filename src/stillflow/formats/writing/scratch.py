"""Builds, in a graph of their own, the ops that stand for one which cannot be written as it is."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from stillflow.core.apply import apply, convert
from stillflow.core.defaults import tapes_paused
from stillflow.core.graph import Graph, get_default_graph
from stillflow.core.registry import OpDef
from stillflow.core.spec import Spec
from stillflow.core.tensor import Operation, Tensor

Rule: TypeAlias = Callable[..., Any]
"""Takes an op's inputs and attributes. The last op that it makes gets the name and the outputs of the original."""

_UNCHECKED = OpDef("_Theirs", "*input: any", list, None)


def expand(op: Operation, rule: Rule) -> tuple[list[Operation], list[Tensor]]:
    """The ops that a rule makes, and the tensors that stand for the inputs there."""
    with Graph().as_default() as scratch, tapes_paused():
        stand_ins = [apply("Placeholder", dtype=x.spec.dtype, shape=x.spec.dims) for x in op.inputs]
        for twin, tensor in zip(stand_ins, op.inputs, strict=True):
            twin._dtype = tensor.dtype
        rule(*stand_ins, **op.attrs)
    steps = scratch.get_operations()[len(stand_ins) :]
    for twin, tensor in zip(steps[-1].outputs, op.outputs, strict=False):
        twin.spec = tensor.spec
    return steps, stand_ins


def theirs(op_type: str, *inputs: Any, outputs: Sequence[Spec] = (), **attrs: Any) -> Any:
    """An op as TensorFlow defines it, which need not be one that we can run. Gives its first output, or itself."""
    graph = get_default_graph()
    op = Operation(graph, _UNCHECKED, graph.unique_name(op_type), list(map(convert, inputs)), attrs, list(outputs))
    op.type = op_type
    graph.add(op)
    return next(iter(op.outputs), op)
