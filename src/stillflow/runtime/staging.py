"""Taking the ops that wait out of a session's run.

They go first, outside the session's lock, and the rest takes their results as feeds. So other threads can fill a queue
meanwhile, and a step that reads a batch is specialized to its shapes, and runs ahead, as a fed one does.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stillflow.core.spec import Array
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.resources import boxed
from stillflow.runtime.dispatch import Dispatcher
from stillflow.runtime.engine import Engine
from stillflow.runtime.plan import Plan
from stillflow.runtime.program import refusal
from stillflow.runtime.source import Source


class Stages:
    """Writes the lines that run a plan on feed0, feed1 and so on, and leave its fetches in result0, result1..."""

    def __init__(self, plan: Plan, targets: Sequence[Operation], engine: Engine, source: Source) -> None:
        self.dispatchers: list[Dispatcher] = []
        self._engine, self._source, self._fed = engine, source, list(plan.feeds)
        self._names = {tensor: f"feed{number}" for number, tensor in enumerate(plan.feeds)}
        self._done: set[Operation] = set()
        rounds = _rounds(plan)
        self._readers: defaultdict[Operation, set[Operation]] = defaultdict(set)
        for op in plan.needs if rounds else ():
            for tensor in op.inputs:
                self._readers[tensor.op].add(op)
        for waiting in rounds:
            self._write_round(waiting, plan.fetches)
        self._write_plan(self._remainder(plan.fetches, targets) if rounds else plan)

    def _remainder(self, fetches: Sequence[Tensor], targets: Sequence[Operation]) -> Plan:
        """The plan for these, given what has run. Only what it uses of earlier results joins its feeds."""
        plan = Plan.make(list(self._names), fetches, targets, self._done)
        used = {*fetches, *(tensor for op in plan.needs for tensor in op.inputs)}
        earlier = [tensor for tensor in list(self._names)[len(self._fed) :] if tensor in used]
        return Plan([*self._fed, *earlier], fetches, plan.orders, plan.used, plan.needs)

    def _write_plan(self, plan: Plan) -> None:
        if not plan.needs and not plan.fetches and self._done:
            return
        self.dispatchers.append(Dispatcher(plan, self._engine, declared=len(self._fed)))
        self.dispatchers[-1].write_run(self._source, [self._names[tensor] for tensor in plan.feeds])

    def _write_round(self, waiting: list[Operation], fetches: Sequence[Tensor]) -> None:
        source, names = self._source, self._names
        inputs = dict.fromkeys(tensor for op in waiting for tensor in op.inputs)
        fixed = {x: source.bind(value) for x in inputs if x not in names and (value := self._fixed(x)) is not None}
        # A fed array is copied by being fetched, since a queue would keep it.
        wanted = [x for x in inputs if x not in fixed and (x not in names or x in self._fed)]
        controls = [control for op in waiting for control in op.control_inputs if control not in self._done]
        if wanted or controls:
            ran = {op for op in self._remainder(wanted, controls).needs if not _repeats(op)}
            later = self._done | ran | set(waiting)
            for op in sorted(ran, key=lambda op: op.index):
                read = {x for reader in self._readers[op] - later for x in reader.inputs}
                wanted += [x for x in op.outputs if (x in read or x in fetches) and x not in names and not op.block]
            self._write_plan(self._remainder(wanted := list(dict.fromkeys(wanted)), controls))
            names.update({tensor: source.let(f"result{number}") for number, tensor in enumerate(wanted)})
            self._done |= ran
        for op in waiting:
            arguments = ", ".join(fixed.get(tensor) or names[tensor] for tensor in op.inputs)
            results = source.let(f"{source.bind(_caller(op))}({arguments})")
            outputs = {x: f"{results}[{x.value_index}]" for x in op.outputs if x not in names}
            names.update({tensor: source.let(expression) for tensor, expression in outputs.items()})
            self._done.add(op)

    def _fixed(self, tensor: Tensor) -> Array:
        """The value of a constant or a handle."""
        op = tensor.op
        if op.control_inputs:
            return None
        if "_create" in op.attrs:
            return boxed(self._engine.store.held(op))
        return op.attrs["value"] if op.type == "Const" else None


def _rounds(plan: Plan) -> list[list[Operation]]:
    """The ops that wait, in groups of which each needs the one before."""
    order = plan.orders.get(None, [])
    if not any(op.definition.waits for op in order):
        return []
    depths: dict[Operation, int] = {}
    rounds: defaultdict[int, list[Operation]] = defaultdict(list)
    for op in order:
        depths[op] = max((depths[earlier] for earlier in plan.needs[op]), default=0)
        if op.definition.waits:
            rounds[depths[op]].append(op)
            depths[op] += 1
    return [rounds[depth] for depth in sorted(rounds)]


def _repeats(op: Operation) -> bool:
    """Whether it only names something, so that a later stage takes it again, and not its value."""
    if op.type == "Identity":
        return not op.control_inputs and _repeats(op.inputs[0].op)
    return not op.inputs and not op.control_inputs and op.definition.kernel is None and "construct" not in op.attrs


def _caller(op: Operation) -> Callable[..., Sequence[Array]]:
    definition = op.definition
    kernel, parameters = definition.bind(np, op.attrs), definition.parameters_for(len(op.inputs))
    unpacks = isinstance(definition.shape(*(tensor.spec for tensor in op.inputs), **op.attrs), list)
    converters = [functools.partial(np.asarray, dtype=tensor.spec.dtype.numpy) for tensor in op.outputs]

    def call(*arrays: Array) -> Sequence[Array]:
        arguments: Sequence[Any] = arrays
        if definition.has_static:
            arguments = [parameter.argument(array) for parameter, array in zip(parameters, arrays, strict=True)]
        try:
            result = kernel(*arguments)
        except ValueError as error:
            raise refusal(op, error, [array.shape for array in arrays]) from None
        return (
            [convert(x) for convert, x in zip(converters, result if unpacks else [result], strict=True)]
            if converters
            else ()
        )

    return call
