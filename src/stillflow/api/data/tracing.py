"""Tracing the functions that datasets call, and the one op that makes every dataset."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from stillflow.api.autograph import conversion
from stillflow.api.data import structure
from stillflow.api.function_graph import FunctionGraph
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply, localize
from stillflow.core.block import Block, enclosing
from stillflow.core.defaults import tapes_paused
from stillflow.core.graph import Graph, get_default_graph
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Tensor
from stillflow.ops.resources import boxed, held
from stillflow.pipelines import sources
from stillflow.pipelines.functions import Closure, Function
from stillflow.pipelines.recipes import Recipe


class Traced(NamedTuple):
    function: Function
    spec: Any
    """Of what it returns."""


@contextlib.contextmanager
def _apart(graph: Graph, name: str) -> Iterator[Block]:
    """In TensorFlow a function is a graph of its own, whose ops are counted from zero."""
    block, version = Block(graph.scopes.block, in_order=True), graph.version
    with graph.as_default(), graph.name_scope(name), tapes_paused():
        graph.count_ops(-version)
        try:
            with graph.scopes.override(block=block, control_inputs=(), body=graph.scopes.name):
                yield block
        finally:
            graph.count_ops(version - graph.version)


def converted(function: Callable[..., Any]) -> Callable[..., Any]:
    return conversion.convert(function) if releases.DATASET_FUNCTIONS_ARE_CONVERTED else function


def trace(function: Callable[..., Any], spec: Any, name: str) -> Traced:
    """Calls the function on an element that stands for any. A plain tuple is spread over its arguments."""
    graph = FunctionGraph(name) if get_default_graph().is_eager else get_default_graph()
    known = len(graph.get_operations())
    with _apart(graph, f"Dataset_{name}") as block:
        arguments = []
        for number, part in enumerate(structure.parts(spec)):
            arguments.append(apply("_Parameter", dtype=part.dtype, shape=part.dims, name=f"args_{number}", _position=0))
            arguments[-1].spec.partial = part.partial
        element = structure.builder(spec)(arguments)
        result = converted(function)(*element if type(element) is tuple else [element])
        try:
            result = structure.normalized(tuple(result) if isinstance(result, list) else result)
        except (TypeError, ValueError) as error:
            raise TypeError(f"the function given to {name} must return tensors, not {result!r}: {error}") from None
        results = [localize(tensor, graph) for tensor in structure.tensors(result)]
    ops = [op for op in graph.get_operations()[known:] if block in enclosing(op.block)]
    return Traced(Function(block, ops, arguments, results), structure.spec_of(result))


def trace_with_state(
    function: Callable[..., Any], state: Any, spec: Any, name: str, new_state: Any
) -> tuple[Traced, Any]:
    """Traces until the spec of the state covers what the function makes of it. `new_state` finds that in a result."""
    while True:
        traced = trace(function, (state, spec), name)
        if (wider := structure.common(state, new_state(traced.spec))) == state:
            return traced, state
        state = wider


def _inputs(argument: Any) -> list[Tensor]:
    if isinstance(argument, structure.DatasetSpec.value_type):
        return [argument._variant_tensor]
    if isinstance(argument, Traced):
        return argument.function.captures
    return argument if isinstance(argument, list) else [argument] if isinstance(argument, Tensor) else []


def _reading(argument: Any) -> Callable[[list[Array]], Any]:
    """How an argument of a stage is had from the values of its tensors."""
    if isinstance(argument, structure.DatasetSpec.value_type):
        return lambda arrays: held(arrays[0])
    if isinstance(argument, Traced):
        return lambda arrays: Closure(argument.function, list(map(sources.kept, arrays)))
    if isinstance(argument, Tensor):
        return lambda arrays: arrays[0].item()
    return list if isinstance(argument, list) else lambda arrays: argument


def recipe_tensor(name: str, stage: Callable[..., Recipe], *arguments: Any) -> Tensor:
    """The tensor whose value is `stage(*arguments)`.

    There a dataset is its recipe, a function its closure, a tensor a Python scalar, and a list of them one of arrays.
    """
    groups = list(map(_inputs, arguments))
    readings = list(zip(map(_reading, arguments), map(len, groups), strict=True))

    def make(arrays: Iterator[Array]) -> Recipe:
        return stage(*[read(list(itertools.islice(arrays, count))) for read, count in readings])

    tensor: Tensor = apply("_Dataset", *itertools.chain(*groups), make=make, name=name)
    return tensor


def _make(xp: ArrayModule, *arrays: Array, make: Callable[..., Recipe]) -> Array:
    return boxed(make(map(np.asarray, arrays)))


OpDef("_Dataset", "*inputs: any", lambda *_, make: Spec(dtypes.string, ()), _make, compiles=False, lists=True, calls=10)
