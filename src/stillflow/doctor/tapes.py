"""Watching gradient tapes in eager mode. A tape holds the values of its step already, so none is run again."""

import cmath
import difflib
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from stillflow.api import nest
from stillflow.autodiff.reverse import Seeds, differentiate, propagate
from stillflow.core.defaults import stacks, tapes_paused
from stillflow.core.eager_tensor import EagerOperation
from stillflow.core.origin import Origin
from stillflow.core.registry import OpDef
from stillflow.core.tensor import Tensor
from stillflow.doctor import batch_norm, not_finite, passes
from stillflow.doctor.course import Course, glimpse, probe_cost
from stillflow.doctor.interpreter import Interpreter, State
from stillflow.doctor.passes import dense_part
from stillflow.doctor.trace import Node, Trace, Trained, Value, is_finite
from stillflow.ops.resources import held
from stillflow.runtime.eager import EagerHandle, eager
from stillflow.runtime.plan import Plan

if TYPE_CHECKING:
    from stillflow.doctor.watcher import Doctor

_MAX_COURSES = 32
_MICROSECONDS_PER_OP = 3


def _current(handle: Any) -> Any:
    with handle.eager.engine.lock:
        handle.eager.engine.drain()
        return np.asarray(handle.slot.value)


class Tracer:
    """Makes the trace of a tape, looking into the traced functions that it has called."""

    def __init__(self, origins: dict[EagerOperation, Origin]) -> None:
        self.trace = Trace()
        self._values: dict[Tensor, Value] = {}
        self._terms: defaultdict[Tensor, list[Value]] = defaultdict(list)
        self._nodes: dict[EagerOperation, Node] = {}
        self._calls: dict[EagerOperation, Interpreter] = {}
        for op, origin in origins.items():
            if op.type == "ReadVariableOp":
                self._values[op.outputs[0]] = Value(op.outputs[0].spec.value, None, op.inputs[0].op.variable)
                continue
            if op.type == "PartitionedCall":
                outputs = self._call(op)
            else:
                definition = None if op.definition.effect else op.definition
                node = self._nodes[op] = Node(
                    op.type, "", origin, list(map(self.value, op.inputs)), op.attrs, definition
                )
                outputs = self.trace.add(node, [tensor.spec.value for tensor in op.outputs])
            self._values.update(zip(op.outputs, outputs, strict=True))

    def value(self, tensor: Tensor) -> Value:
        if tensor not in self._values:
            is_variable = type(tensor) is EagerHandle
            self._values[tensor] = (
                Value(_current(tensor), None, tensor.op.variable) if is_variable else Value(tensor.spec.value)
            )
        return self._values[tensor]

    def _interpreter(self, stage: Any, results: Sequence[Tensor], more: Sequence[Tensor] = ()) -> Interpreter:
        eager().engine.drain()
        run = Interpreter(
            Plan.make(stage.feeds, [*stage.outputs, *more], []), eager().engine.store, State(), self.trace
        )
        run.real, run.pinned = (), {y: result.spec.value for y, result in zip(stage.outputs, results, strict=True)}
        return run

    def _call(self, op: EagerOperation) -> Sequence[Value]:
        """Its random ops have moved on since, but all that its gradient depends on has been kept."""
        keeping, arrays = held(op.inputs[-1].spec.value)
        stage, kept = keeping.stage, keeping.tensors
        run = self._calls[op] = self._interpreter(stage, op.outputs, kept)
        run.pinned = {**run.pinned, **dict(zip(kept, arrays[len(stage.feeds) :], strict=True))}
        given = dict(zip(stage.sources, op.inputs[:-1], strict=True))
        for feed, array in zip(stage.feeds, arrays, strict=False):
            run.values[feed] = self.value(given[feed]) if feed in given else Value(array)
        run.run()
        return list(map(run.read, stage.outputs))

    def gradient_of(self, tensor: Tensor, gradient: Any, origin: Origin) -> Value:
        terms, array = self._terms.pop(tensor, []), dense_part(gradient).spec.value
        if len(terms) > 1:
            return self.trace.add(
                Node("AddN", "", terms[0].node.origin if terms[0].node else origin, terms, {}), [array]
            )[0]
        return terms[0] if terms else Value(array)

    def differentiated(self, op: Any, grads: Sequence[Any], results: Sequence[Any], wanted: Sequence[bool]) -> None:
        node = self._nodes.get(op)
        origin = node.origin if node else Origin.of_caller()
        pairs = [(y, grad) for y, grad in zip(op.outputs, grads, strict=False) if grad is not None]
        seeds = [self.gradient_of(y, grad, origin) for y, grad in pairs]
        for (output, grad), seed in zip(pairs, seeds, strict=True):
            self.value(output).gradient = seed.array if isinstance(grad, Tensor) else None
        given = [(x, dense_part(grad)) for x, grad in zip(op.inputs, results, strict=True) if grad is not None]
        if op in self._calls:
            kept = op.attrs["kept"]()
            stage, model = kept.stage.gradient(tuple([g is not None for g in grads]), tuple(wanted[:-1]), kept)
            run = self._interpreter(stage, [part for part in nest.flatten(results, True) if part is not None])
            run.values, run.history = self._calls[op].values, self._calls[op].history
            run.values.update(zip(stage.feeds[-len(seeds) :], seeds, strict=True))
            run.run()
            run.attach(passes.notes(stage.graph).unclaimed)
            terms: Sequence[Value] = [run.read(dense_part(grad)) for grad in model if grad is not None]
        elif node:
            backward = Node(op.type, "", origin, [*seeds, *node.inputs, *node.outputs], {}, forward=node)
            terms = self.trace.add(backward, [grad.spec.value for _, grad in given])
        else:
            terms = seeds
        for (tensor, _), term in zip(given, terms, strict=False):
            self._terms[tensor].append(term)


@dataclass
class _Taped:
    course: Course
    handles: list[Any]
    is_checked: bool = True
    """Until a gradient is not finite. If that was of no variable, it is likely to happen at every step."""
    types: Sequence[str] = ()
    origins: Sequence[Origin] = ()
    """Of the ops of the last tape for which they were looked up."""

    def guess_origins(self, ops: Sequence[EagerOperation]) -> dict[EagerOperation, Origin]:
        """Each op has the line of its counterpart on that tape, or else of the last op of its type."""
        if (types := [op.type for op in ops]) == self.types:
            return dict(zip(ops, self.origins, strict=True))
        last, here = dict(zip(self.types, self.origins, strict=True)), Origin.of_caller()
        guessed = [last.get(kind, here) for kind in types]
        matcher = difflib.SequenceMatcher(None, self.types[:2000], types[:2000], autojunk=False)
        for old, new, size in matcher.get_matching_blocks():
            guessed[new : new + size] = self.origins[old : old + size]
        return dict(zip(ops, guessed, strict=True))


class Tapes(threading.local):
    def __init__(self, doctor: "Doctor") -> None:
        self.doctor = doctor
        self.tracer: Tracer | None = None
        self._alert = 16
        """For so many more tapes, each op's line is looked up. That is too slow to do always."""
        self._taped: dict[tuple[Tensor, ...], _Taped] = {}

    def expect(self, tapes: int) -> None:
        self._alert = max(self._alert, tapes)
        for tape in stacks.tapes:
            self.recording(tape)

    def recording(self, tape: Any) -> None:
        if self._alert and "record" not in vars(tape):
            self._alert -= 1
            origins, record = {}, weakref.WeakMethod(tape.record)

            def record_with_origin(op: Any) -> None:
                if type(op) is EagerOperation:
                    origins[op] = Origin.of_caller()
                record()(op)  # type: ignore[misc]

            vars(tape).update(record=record_with_origin, _origins=origins)

    def differentiate(self, definition: OpDef, op: Any, grads: Sequence[Any], wanted: Sequence[bool]) -> Any:
        tracer, self.tracer = self.tracer, None  # A custom gradient may use a tape of its own.
        try:
            results = differentiate(definition, op, grads, wanted)
        finally:
            self.tracer = tracer
        if tracer:
            with self.doctor.guarded():
                tracer.differentiated(op, grads, results, wanted)
        return results

    def reverse(self, tape: Any, usual: Callable[..., Any], ops: list[Any], seeds: Seeds, sources: list[Tensor]) -> Any:
        take = vars(tape).get if tape.persistent else vars(tape).pop
        origins, others = take("_origins", None), take("_passed_over", ())
        take("record", None)
        if not seeds or (taped := self._taped.get(key := tuple(sources)) or self._admit(key)) is None:
            return usual(ops, seeds, sources)
        course, found = taped.course, None
        if course.awaits_update:
            with self.doctor.guarded():
                course.updated(list(map(_current, taped.handles)))
        is_sampled = (origins is not None or not course.steps) and course.wants_sample()
        if is_sampled and not all(map(_can_repeat_gradient, ops)):
            found = self._examine(taped, origins, [*others, *ops], ops, seeds, sources)
        if found is None:
            found = usual(ops, seeds, sources)
            if is_sampled or (
                taped.is_checked and not course.has_failed and _is_suspect([*(loss for loss, _ in seeds), *found])
            ):
                with tapes_paused(), eager().engine.expecting(None):
                    self._examine(taped, origins, [*others, *ops], ops, seeds, sources)
                taped.is_checked &= is_sampled
        course.advance(1)
        if course.steps >= course.due and not course.has_failed:
            self._alert = max(self._alert, 3)
        return found

    def _admit(self, sources: tuple[Tensor, ...]) -> _Taped | None:
        if not (handles := [source for source in sources if passes.is_trainable(source)]):
            return None
        for key, old in list(self._taped.items()):
            if old.handles[0].op.variable is None:
                self._taped.pop(key).course.rest()
        course = self.doctor.course_for([x.op.variable for x in handles], [glimpse(_current(x)) for x in handles])
        self._taped[sources] = taped = _Taped(course, handles)
        if len(self._taped) > _MAX_COURSES:
            self._taped.pop(next(iter(self._taped))).course.rest()
        return taped

    def _examine(
        self, taped: _Taped, origins: Any, seen: list[Any], ops: list[Any], seeds: Seeds, sources: list[Tensor]
    ) -> Any:
        """Makes the reverse pass op by op, and returns its gradients."""
        course, tracer = taped.course, None
        with self.doctor.guarded():
            is_known = origins is not None and all(op in origins for op in seen)
            if is_known:
                taped.types, taped.origins = [op.type for op in seen], [origins[op] for op in seen]
            tracer = Tracer(dict(origins) if is_known else taped.guess_origins(seen))
        if tracer is None:
            return None
        self.tracer = tracer
        try:
            found = propagate(ops, seeds, sources)
        finally:
            self.tracer = None
        with self.doctor.guarded():
            trace, gradients, here = tracer.trace, dict(zip(sources, found, strict=True)), Origin.of_caller()
            trace.losses = [tracer.value(loss) for loss, _ in seeds]
            for x in taped.handles:
                gradient = None if gradients[x] is None else tracer.gradient_of(x, gradients[x], here)
                trace.trained.append(Trained(x.op.variable, _current(x), gradient))
            work = trace.work()
            course.step_cost = work + _MICROSECONDS_PER_OP * len(trace.nodes)
            course.probe_cost = probe_cost(work, 2 * len(trace.nodes))
            if finding := not_finite.examine(trace, course.steps):
                course.findings[finding.kind] = finding
                for other in self._taped.values():
                    other.course.has_failed |= not set(other.handles).isdisjoint(taped.handles)
            else:
                course.add(trace, course.steps, has_origins=bool(taped.origins))
            batch_norm.observe(course, [x.variable for x in trace.trained], [], lambda v: _current(v.handle))
            trace.release()
        return found


def _can_repeat_gradient(op: EagerOperation) -> bool:
    """A custom gradient may print, count or draw numbers."""
    if op.type != "PartitionedCall":
        return op.token is not None
    inner = [each for each in op.attrs["kept"]().stage.graph.get_operations() if hasattr(each.origin, "forward")]
    return not any(each.acts or each.definition.random for each in inner)


def _is_suspect(gradients: Sequence[Any]) -> bool:
    """This runs at every step, and a sum of squares is the quickest way to rule it out."""
    arrays = [dense_part(gradient).spec.value for gradient in gradients if gradient is not None]
    return not cmath.isfinite(sum(map(complex, map(np.vdot, arrays, arrays)))) and not all(map(is_finite, arrays))
