"""The graph that a `tf.function` is traced into, and the running of its parts on eager tensors."""

import contextlib
import functools
import itertools
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from stillflow.api import nest
from stillflow.autodiff.reverse import backpropagate, is_differentiable
from stillflow.core import dtypes
from stillflow.core.apply import apply, constant_op
from stillflow.core.defaults import stacks, tapes_paused
from stillflow.core.eager_tensor import EagerOperation, EagerTensor, form_of_tensor, value_of
from stillflow.core.graph import Graph
from stillflow.core.operand import regroup
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.control import lift
from stillflow.ops.resources import boxed, held
from stillflow.runtime.deferred import as_tensor
from stillflow.runtime.dispatch import Dispatcher
from stillflow.runtime.eager import EagerHandle, eager
from stillflow.runtime.plan import Plan
from stillflow.runtime.program import Executable


class FunctionGraph(Graph):
    is_function = True

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.seed = name, eager().seed
        self.captures: dict[Tensor, Tensor] = {}
        """The eager tensors and variables that it uses, each with the tensor that stands for it."""
        self.arguments: dict[Tensor, Array] = {}
        """While it is traced: the values of the call, for the variables that start from them."""
        self.new_variables: list[Any] = []

    def get_collection_ref(self, name: Any) -> list[Any]:
        """The collections that are not the program's own, such as the variable scopes, go on outside."""
        return super().get_collection_ref(name) if isinstance(name, str) else eager().get_collection_ref(name)

    def add(self, op: Operation) -> None:
        super().add(op)
        if op.definition.random:
            eager().traced_draws.add(op)

    def capture(self, tensor: Tensor) -> Tensor:
        if tensor not in self.captures:
            with self.as_default(), self.scopes.override(name="", control_inputs=(), block=None):
                if isinstance(tensor, EagerHandle):
                    twin = apply("VarHandleOp", dtype=tensor.spec.dtype, shape=tensor.spec.dims, _slot=tensor.slot)
                    twin._dtype, twin.op.variable = dtypes.resource, tensor.op.variable
                else:
                    twin = constant_op(np.asarray(tensor.spec.value))
            self.captures[tensor] = twin
        return self.captures[tensor]

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        self.is_spent = False
        try:
            with self.as_default(), tapes_paused():
                yield
        finally:
            self.is_spent, self.arguments = True, {}

    def evaluate(self, tensor: Tensor) -> Tensor:
        """The value that a tensor has in the call that is being traced."""
        if isinstance(tensor, EagerTensor):
            return tensor
        lift(tensor)
        (value,) = runner(list(self.arguments), [tensor])(*self.arguments.values())
        return EagerTensor.of(value)


def runner(feeds: Sequence[Tensor], fetches: Sequence[Tensor], targets: Sequence[Operation] = ()) -> Executable:
    return Dispatcher(Plan.make(feeds, fetches, targets), eager().engine).function()


class Stage:
    """A function's trace, or a gradient of one, as a single op for tapes.

    Its sources stand for the op's inputs. Its feeds are the tensors whose values are at hand: the arguments, and for a
    gradient whatever the stages before it kept.
    """

    def __init__(
        self,
        graph: FunctionGraph,
        sources: list[Tensor],
        feeds: list[Tensor],
        outputs: list[Tensor],
        targets: Sequence[Operation] = (),
        immediate: bool = False,
    ) -> None:
        self.graph, self.sources, self.feeds, self.outputs, self._targets = graph, sources, feeds, outputs, targets
        self._engine = eager().engine
        self.on_arrays = Dispatcher(
            Plan.make(feeds, outputs, targets), self._engine, True, immediate=immediate
        ).function()
        self._keeping = functools.cache(self._plan_keeping)
        self.gradient = functools.cache(self._build_gradient)

    def run(self, arrays: Iterable[Array]) -> Iterator[Tensor]:
        return map(as_tensor, self.on_arrays(*arrays), itertools.repeat(self._engine))

    def call(self, inputs: list[Tensor], arrays: Sequence[Array]) -> list[Tensor]:
        """The op that tapes keep has one more input: a box with the arrays that the gradient is fed."""
        tapes = [tape for tape in stacks.tapes if _follows(tape, inputs)]
        if not tapes:
            return list(self.run(arrays))
        live = tapes[0].live if len(tapes) == 1 else {x for tape in tapes for x in tape.live.intersection(inputs)}
        kept, run = self._keeping(tuple(map(live.__contains__, inputs)), len(tapes) > 1 or tapes[0].persistent)
        results, count = run(*arrays), len(self.outputs)
        outputs: list[Tensor] = list(map(EagerTensor.of, results[:count]))
        box = EagerTensor.of(boxed((kept, [*arrays, *results[count:]])))
        token = kept.token, *map(form_of_tensor, inputs + outputs)
        op = EagerOperation(_CALL, [*inputs, box], {"kept": weakref.ref(kept)}, outputs, token)
        for tape in tapes:
            tape.record(op)
        return outputs

    def _plan_keeping(self, wanted: tuple[bool, ...], higher_orders: bool) -> tuple["_Kept", Executable]:
        """The tensors that a gradient will need, and a run that returns them too."""
        start = len(self.graph.get_operations())
        _, found = self._differentiate(tuple(map(is_differentiable, self.outputs)), wanted)
        needed = [tensor for op in self.graph.get_operations()[start:] if op.block is None for tensor in op.inputs]
        needed += [tensor for tensor in nest.flatten(found, True) if tensor is not None]
        if higher_orders:
            plan = Plan.make(self.feeds, self.outputs, self._targets)
            ops = plan.orders.get(None, ())
            needed += [y for op in ops for y in op.outputs if "construct" not in op.attrs or y in plan.used]
        fed = set(self.feeds)
        kept = _Kept(
            self,
            [
                tensor
                for tensor in dict.fromkeys(needed)
                if tensor.op.index < start and tensor.op.type not in ("Const", "VarHandleOp") and tensor not in fed
            ],
        )
        return kept, runner(self.feeds, [*self.outputs, *kept.tensors], self._targets)

    def _differentiate(self, seeded: tuple[bool, ...], wanted: tuple[bool, ...]) -> tuple[list[Tensor], list[Any]]:
        with self.graph.tracing(), self.graph.name_scope("gradients"):
            ys = list(itertools.compress(self.outputs, seeded))
            seeds = [apply("Placeholder", dtype=y.spec.dtype, shape=y.spec.dims) for y in ys]
            found = iter(
                backpropagate(list(zip(ys, seeds, strict=True)), list(itertools.compress(self.sources, wanted)))
            )
        return seeds, [next(found) if needed else None for needed in wanted]

    def _build_gradient(
        self, seeded: tuple[bool, ...], wanted: tuple[bool, ...], kept: "_Kept"
    ) -> tuple["Stage", list[Any]]:
        seeds, found = self._differentiate(seeded, wanted)
        outputs = [tensor for tensor in nest.flatten(found, True) if tensor is not None]
        feeds = [*self.feeds, *kept.tensors, *seeds]
        return Stage(self.graph, [*self.sources, *seeds], feeds, outputs, immediate=True), found


class _Kept:
    """What one way of running a stage keeps for its gradient. Planned reverse passes refer to it only weakly."""

    def __init__(self, stage: Stage, tensors: list[Tensor]) -> None:
        self.stage, self.tensors, self.token = stage, tensors, object()


def _call_gradient(op: Any, *grads: Tensor | None, wanted: list[bool]) -> list[Any]:
    kept, (*inputs, box) = op.attrs["kept"](), op.inputs
    choice = tuple([grad is not None for grad in grads]), tuple(wanted[:-1])
    stage, model = kept.stage.gradient(*choice, kept)
    seeds = [grad for grad in grads if grad is not None]
    if type(op) is EagerOperation:
        if all(tape.live.isdisjoint(op.outputs) for tape in stacks.tapes):
            inputs = [box] * len(inputs)  # For a tape that missed the call, what it kept is constant.
        results = iter(stage.call([*inputs, *seeds], [*held(box.spec.value)[1], *map(value_of, seeds)]))
    else:
        likes = [
            part
            for x, grad in zip(inputs, model, strict=True)
            if grad is not None
            for part in ([x] if isinstance(grad, Tensor) else grad._components())
        ]
        types = tuple((like.spec.dtype, like.spec.dims) for like in likes)
        results = iter(apply("_CallGradient", box, *seeds, choice=choice, types=types) if types else ())
    return [None if grad is None else regroup(grad, results) for grad in [*model, None]]


def _run_gradient(xp: Any, box: Array, *seeds: Array, choice: Any, types: Any) -> Sequence[Array]:
    kept, arrays = held(box)
    results: Sequence[Array] = kept.stage.gradient(*choice, kept)[0].on_arrays(*arrays, *seeds)
    return results


def _follows(tape: Any, inputs: list[Tensor]) -> bool:
    for tensor in inputs:
        if type(tensor) is EagerHandle:
            tape.see_variable(tensor)
    return not tape.live.isdisjoint(inputs)


_CALL = OpDef("PartitionedCall", "*args: any", list, None, _call_gradient, selective=True)
OpDef(
    "_CallGradient",
    "box: any, *seeds: any",
    lambda *_, choice, types: list(itertools.starmap(Spec, types)),
    _run_gradient,
    compiles=False,
    effect=True,
    fresh=True,
)
