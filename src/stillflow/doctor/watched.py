"""A plan that changes state, as the doctor sees it."""

import contextlib
import copy
import functools
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from stillflow.core import dtypes
from stillflow.core.block import Block, enclosing
from stillflow.core.graph import Graph
from stillflow.core.spec import Array
from stillflow.core.tensor import Operation
from stillflow.doctor import batch_norm, passes
from stillflow.doctor.interpreter import Interpreter, State, Stop, slot_of
from stillflow.doctor.passes import Pass
from stillflow.doctor.trace import Trace, Trained, Value, listed
from stillflow.ops.control import variable_behind
from stillflow.runtime import costs
from stillflow.runtime.plan import Plan
from stillflow.runtime.program import Program
from stillflow.runtime.source import Source
from stillflow.runtime.store import Slot

if TYPE_CHECKING:
    from stillflow.doctor.recorder import Recorder

Recorded = Mapping[Operation, list[Sequence[Array]]]
_running = threading.local()


def _record_results(op: Operation) -> None:
    """An op with an effect cannot be run again, so from now on it leaves its results in the log."""
    inner: Any = op.definition.kernel

    def kernel(*arguments: Any, **attrs: Any) -> Any:
        result = inner(*arguments, **attrs)
        if recorder := getattr(_running, "recorder", None):
            recorder.record(op, listed(result))
        return result

    if "is_recorded" not in vars(op.definition):
        op.definition = copy.copy(op.definition)
        vars(op.definition).update(kernel=kernel, is_recorded=True)


def passes_of(plan: Plan, graph: Graph) -> list[Pass]:
    """A plan that only summarizes its gradients does not train."""
    delivers = any(tensor.spec.dtype in dtypes.FLOAT and tensor.spec.rank != 0 for tensor in plan.fetches)
    if not (delivers or any(op.writes for op in plan.needs) or graph.is_function):
        return []
    fed = set(plan.feeds)
    return [
        each
        for each in passes.notes(graph).passes
        if any(g.op in plan.needs and g not in fed and g.op.uses_variables for g in each.gradients.values())
    ]


class Watched:
    def __init__(self, plan: Plan, graph: Graph, training: list[Pass], recorder: "Recorder") -> None:
        self.total = 0
        self.left = self.granted = 0
        """How many more runs may be logged before the recorder is called, and how many it allowed."""
        self.plan, self.graph, self.passes, self.recorder = plan, graph, training, recorder
        self.keep: Callable[[tuple[Any, ...]], object] = recorder.log.extend
        self.store = store = recorder.store
        self.work, self.share = 0.0, 1.0
        """Microseconds of arithmetic in a run, and the part of a batch that a sample takes."""
        self.size, self.cost, self.is_priced = 0, 0.0, False
        self.kernels: dict[Operation, Any] = {}
        self.trained = {each: [slot_of(handle.op, store) for handle in each.gradients] for each in training}
        writes = [(op, variable_behind(x)) for op in plan.needs for x in op.inputs[: op.definition.refs]]
        self.targets = {slot_of(handle, store): handle.variable for _, handle in writes if handle}
        self.slots = [slot_of(op, store) for op in plan.needs if op.type == "VarHandleOp"]
        self.streams = [store.stream(op) for op in plan.needs if op.definition.random]
        self.initializes = not plan.feeds and any(
            handle and getattr(handle.variable, "initializer", None) is op for op, handle in writes
        )
        acting = [op for op in plan.needs if op.definition.effect or op.definition.waits]
        self._acting = [op for op in acting if op.outputs and op.type != "Print"]
        for op in self._acting:
            _record_results(op)

    def lowered(self, program: Program) -> None:
        """New shapes end the runs that were granted, since their feeds may be much larger."""
        self.work = max(self.work, costs.on_xla(program.steps))
        self.granted, self.left = self.granted - self.left, 0

    def lines(self, source: Source, feeds: list[str]) -> list[str]:
        """What comes before each run. Most often that is only a count, and a reference to the feeds."""
        this, recorder = source.bind(self), source.bind(self.recorder)
        entry = f"({this}, {', '.join(feeds)})"
        return [
            f"if {this}.left: {this}.left -= 1; {this}.keep({entry})",
            f"else: {recorder}.attend({entry})",
            *[f"{source.bind(_running)}.recorder = {recorder}"] * bool(self._acting),
        ]

    def checks(self, source: Source, results: list[str]) -> list[str]:
        """What comes after it. A function's results may still be queued, and must not be waited for."""
        losses = {loss for each in self.passes for loss in each.losses if loss.spec.dims == ()}
        return [
            f"if not {source.bind(math.isfinite)}({result}): {source.bind(self.recorder.alarm)}()"
            for result, tensor in zip(results, self.plan.fetches, strict=True)
            if tensor in losses and tensor.spec.dtype in dtypes.FLOAT and not self.graph.is_function
        ]

    @functools.cached_property
    def unrun_statistics(self) -> list[Any]:
        return batch_norm.left_out(self.plan)

    @functools.cached_property
    def training_loops(self) -> set[Block]:
        blocks = {block for each in self.passes for block in enclosing(each.losses[0].op.block)}
        return {block for block in blocks if block.owner and block.owner.type == "While"}

    @functools.cached_property
    def _with_losses(self) -> Plan:
        """A training op needs the gradient of its loss, and not the value."""
        plan, losses = self.plan, [loss for each in self.passes for loss in each.losses]
        done = {control for op in plan.needs for control in op.control_inputs if control not in plan.needs}
        outer = [tensor for tensor in (*plan.fetches, *plan.used, *losses) if tensor.op.block is None]
        # The last are followed first, and a loop must be known before what is inside it.
        roots: list[Any] = [*losses, *outer, *plan.orders.get(None, ())]
        return Plan.unchecked(plan.feeds, [], roots, done)

    def thinned(self, feeds: Sequence[Array]) -> Sequence[Array]:
        """The first examples of the batch."""
        pairs = zip(self.plan.feeds, feeds, strict=True)
        open_ended = [feed for tensor, feed in pairs if feed.ndim and not (tensor.spec.dims or [None])[0]]
        batch = len(max(open_ended, key=np.size)) if open_ended and self.share < 1 else 0
        kept = max(int(batch * self.share), 4)
        return [feed[:kept] if feed.shape[:1] == (batch,) else feed for feed in feeds]

    @property
    def can_be_thinned(self) -> bool:
        shapes = [tensor.spec.dims for tensor in self.plan.feeds if tensor.spec.dims != ()]
        return bool(shapes) and not self._acting and all(dims is None or dims[0] is None for dims in shapes)

    def interpret(
        self,
        feeds: Sequence[Array],
        state: State,
        recorded: Recorded,
        examine: Callable[[Pass | None, Trace], bool],
        flushes: bool = False,
    ) -> Exception | None:
        """Shows `examine` each update that the run makes, until it returns true. Gives the first op's error, if any."""
        run = Interpreter(self._with_losses, self.store, state, Trace())
        run.real, run.kernels, run.flushes = self.plan.needs, self.kernels, flushes
        run.recorded = {op: results[::-1] for op, results in recorded.items()}
        run.values.update({x: Value(feed, None, x.op) for x, feed in zip(self.plan.feeds, feeds, strict=True)})
        before = dict(state)

        def show(block: Block | None) -> None:
            if block is None or (block in self.training_loops and run.written):
                stops = [examine(each, trace) for each, trace in self._traces(run, before)]
                if any(stops):
                    raise Stop
                run.start_afresh()
                before.update(state)

        run.after_pass = show
        with contextlib.suppress(Stop):
            run.run()
            show(None)
        run.trace.release()
        del run.after_pass
        return run.failure

    def _traces(self, run: Interpreter, before: dict[Slot, Array]) -> Iterator[tuple[Pass | None, Trace]]:
        is_trained = {slot for slot, variable in run.variables.items() if variable is not None and variable.trainable}
        updates = [value for slot, new in run.written if slot in is_trained for value in new]
        if not self.passes:
            yield None, Trace(run.trace.nodes, updates=updates)
        for each, slots in self.trained.items():
            found = [run.history.get(gradient, [None])[-1] for gradient in each.gradients.values()]
            if any(type(value) is Value and value.node for value in found):
                for node in run.trace.nodes if len(self.passes) > 1 else ():
                    for value in node.outputs:
                        value.gradient = None
                run.attach(each.adjoints)
                losses = [loss for loss in map(run.values.get, each.losses) if type(loss) is Value]
                trained = [
                    Trained(x.op.variable, np.asarray(before.get(slot, slot.value)), g if type(g) is Value else None)
                    for x, slot, g in zip(each.gradients, slots, found, strict=True)
                ]
                yield each, Trace(run.trace.nodes, losses, trained, updates)
