"""The reverse pass of a tape in eager mode. One that recurs is built once as a graph, and then runs as a plan."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from stillflow.autodiff.reverse import Gradient, propagate
from stillflow.core.apply import apply, constant_op
from stillflow.core.eager_tensor import EagerOperation, EagerTensor, form_of, form_of_tensor, value_of
from stillflow.core.graph import Graph
from stillflow.core.indexed_slices import IndexedSlices
from stillflow.core.operand import regroup
from stillflow.core.recurring import Recurring
from stillflow.core.spec import Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.runtime.dispatch import Dispatcher
from stillflow.runtime.engine import Engine
from stillflow.runtime.plan import Plan

_SIGHTINGS = 4
_MAX_PLANS = 64


class _Pass:
    """The reverse pass for one structure of tape. Tensors are known by their place in a list of all."""

    def __init__(
        self,
        ops: Sequence[EagerOperation],
        seeds: Sequence[tuple[Tensor, Any]],
        sources: Sequence[Tensor],
        numbers: dict[Tensor, int],
        engine: Engine,
    ) -> None:
        self._graph = graph = Graph()
        self._twins: dict[Tensor, Tensor] = {}
        with graph.as_default():
            forward = [self._copy(op) for op in ops]
            pairs = [(self._twin(target), None if seed is None else self._twin(seed)) for target, seed in seeds]
            wanted = [self._twin(source) for source in sources]
            start = len(graph.get_operations())
            self._gradients = propagate(forward, pairs, wanted)
        is_dense = all(isinstance(grad, Tensor) and grad.spec.size is not None for grad in self._gradients)
        specs = [grad.spec for grad in self._gradients if isinstance(grad, Tensor)] * is_dense
        self._dtypes, self._forms = [spec.dtype for spec in specs], [form_of(spec.dtype, spec.dims) for spec in specs]
        fetches = [part for grad in self._gradients for part in _parts(grad)]
        used = {*fetches, *(tensor for op in graph.get_operations()[start:] for tensor in op.inputs)}
        fed = {tensor: twin for tensor, twin in self._twins.items() if twin in used and twin.op.type != "Const"}
        self._fed = [numbers[tensor] for tensor in fed]
        self._run = Dispatcher(Plan.make(list(fed.values()), fetches, []), engine).function()
        self._twins.clear()

    def _twin(self, tensor: Tensor, static: bool = False) -> Tensor:
        if tensor not in self._twins:
            spec = tensor.spec
            made = (
                constant_op(np.array(spec.value)) if static else apply("Placeholder", dtype=spec.dtype, shape=spec.dims)
            )
            self._twins[tensor] = made
        return self._twins[tensor]

    def _copy(self, op: EagerOperation) -> Operation:
        pairs = zip(op.definition.parameters_for(len(op.inputs)), op.inputs, strict=True)
        inputs = [self._twin(tensor, parameter.static) for parameter, tensor in pairs]
        specs = [Spec(tensor.spec.dtype, tensor.spec.dims) for tensor in op.outputs]
        copy = Operation(self._graph, op.definition, self._graph.unique_name("op"), inputs, op.attrs, specs)
        self._graph.add(copy)
        self._twins.update(zip(op.outputs, copy.outputs, strict=True))
        return copy

    def run(self, tensors: list[Tensor]) -> list[Gradient | None]:
        arrays = self._run(*map(value_of, map(tensors.__getitem__, self._fed)))
        if self._forms:
            return list(map(EagerTensor, arrays, self._dtypes, self._forms))
        results = map(EagerTensor.of, arrays)
        return [None if grad is None else regroup(grad, results) for grad in self._gradients]


def _parts(grad: Gradient | None) -> list[Tensor]:
    return [] if grad is None else grad._components() if isinstance(grad, IndexedSlices) else [grad]


class ReversePasses:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._passes: Recurring[_Pass] = Recurring(_MAX_PLANS, _SIGHTINGS)

    def propagate(
        self, ops: Sequence[EagerOperation], seeds: Sequence[tuple[Tensor, Any]], sources: Sequence[Tensor]
    ) -> list[Gradient | None]:
        """For a pass that no tape is recording."""
        tensors: list[Tensor] = []
        tokens = []
        for op in ops:
            tokens.append(op.token)
            tensors += op.inputs
            tensors += op.outputs
        given = [seed for _, seed in seeds if seed is not None]
        if None in tokens or IndexedSlices in map(type, given):
            return propagate(ops, seeds, sources)
        ends = [*[y for y, _ in seeds], *given, *sources]
        tensors += ends
        numbers: dict[Tensor, int] = {}
        first_places = map(numbers.setdefault, tensors, itertools.count())
        key = tuple([seed is None for _, seed in seeds]), *tokens, *first_places, *map(form_of_tensor, ends)
        if (known := self._passes.get(key)) is None:
            if not self._passes.is_due(key) or any(tensor.spec.size is None for tensor in numbers):
                return propagate(ops, seeds, sources)
            known = self._passes[key] = _Pass(ops, seeds, sources, numbers, self._engine)
        return known.run(tensors)
