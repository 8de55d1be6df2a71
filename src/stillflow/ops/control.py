"""Conditionals and loops: single ops that own blocks of other ops. A plan resolves them."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stillflow.core import dtypes
from stillflow.core.apply import apply, convert, localize
from stillflow.core.block import Block
from stillflow.core.defaults import stacks
from stillflow.core.dims import Dims, join
from stillflow.core.evaluate import SMALL
from stillflow.core.graph import get_default_graph
from stillflow.core.registry import Guard, OpDef
from stillflow.core.spec import Spec
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.callbacks import calls_back
from stillflow.ops.common import like_first, pass_through

NO_LIMIT = int(np.iinfo(np.int32).max)


class Construct:
    """What a conditional or a loop is built with, and then the attribute that describes it."""

    op: Operation

    def __init__(self, count: int, in_order: bool = False) -> None:
        self.graph = get_default_graph()
        self._parent = parent = self.graph.scopes.block
        in_order = in_order or self.graph.is_function or (parent is not None and parent.in_order)
        self.blocks = [Block(parent, in_order) for _ in range(count)]
        self._exposed: dict[Tensor, Tensor] = {}

    @contextlib.contextmanager
    def inside(self, block: Block | None) -> Iterator[None]:
        with self.graph.as_default(), self.graph.scopes.override(block=block, body=self.graph.scopes.name):
            yield

    def outside(self) -> contextlib.AbstractContextManager[None]:
        return self.inside(self._parent)

    def within(self, block: Block | None, value: Any) -> Tensor:
        with self.inside(block):
            return localize(convert(value), self.graph)

    def _ops(self) -> list[Operation]:
        return [op for block in self.blocks for op in block.ops]

    def _is_outer(self, op: Operation) -> bool:
        return op.block not in self.blocks

    def _hoist(self, pivots: Sequence[Tensor], all_invariants: bool) -> None:
        """Moves out what is the same on every pass, so that a gradient need not keep it for each."""
        written = {variable_behind(tensor) for op in self._ops() if op.writes for tensor in op.inputs}
        is_shared = any(map(calls_back, self._ops()))
        for op in self._ops():
            variables = set(filter(None, map(variable_behind, op.inputs)))
            # Only in a trace is a variable sure to have a value, even for a branch that is not taken.
            if variables and (is_shared or not (all_invariants or self.graph.is_function)):
                continue
            movable = op.type in _ALWAYS_MOVABLE or (
                all_invariants and op.definition.pure and not _may_fail(op) and not op.acts
            )
            needs = [*op.control_inputs, *(tensor.op for tensor in op.inputs)]
            if movable and written.isdisjoint(variables) and all(map(self._is_outer, needs)):
                op.block = self._parent
                if variables and not self.blocks[0].in_order:
                    op.control_inputs += [pivot.op for pivot in pivots if pivot.op.follows_write]
                if self._parent is not None:
                    self._parent.ops.append(op)
        for block in self.blocks:
            block.ops = [op for op in block.ops if op.block is block]

    def _finish(self, op_type: str, inputs: Sequence[Tensor], results: Sequence[Tensor | None]) -> None:
        used = dict.fromkeys([*(tensor for op in self._ops() for tensor in op.inputs), *results])
        captures = [tensor for tensor in used if tensor is not None and self._is_outer(tensor.op)]
        with self.outside():
            made = apply(op_type, *inputs, *captures, construct=self)
        self.op = made if isinstance(made, Operation) else made[0].op
        self.op.writes = any(op.writes for op in self._ops())
        self.op.follows_write |= self.op.writes
        self.op.acts = any(op.acts for op in self._ops())
        for block in self.blocks:
            block.owner = self.op

    def _add_output(self, spec: Spec) -> Tensor:
        self.op.outputs.append(Tensor(self.op, len(self.op.outputs), spec))
        for tape in stacks.tapes:
            tape.record(self.op)
        return self.op.outputs[-1]

    def needs(self, tensor: Tensor) -> Sequence[Tensor | None]:
        """What an output, or a parameter of a block, is computed from."""
        raise NotImplementedError

    def controls(self) -> list[Tensor]:
        """What decides which ops run."""
        raise NotImplementedError


_ALWAYS_MOVABLE = {"Const", "Placeholder", "ReadVariableOp"}
_PICK_ELEMENTS = {"Slice", "ArgMax", "ArgMin", "TopKV2"}


def _may_fail(op: Operation) -> bool:
    """A loop that makes no pass, as over an empty batch, must not fail for what its body would have done."""
    if op.type in _PICK_ELEMENTS or (op.type == "StridedSlice" and op.attrs["shrink_axis_mask"]):
        return op.inputs[0].spec.size is None or any(tensor.spec.value is None for tensor in op.inputs[1:])
    return op.definition.refuses or op.definition.guard_for(op.inputs) is not None


def variable_behind(tensor: Tensor) -> Operation | None:
    """The op of the variable that a tensor is an alias of."""
    while tensor.op.type == "Identity" or tensor.op.definition.refs:
        tensor = tensor.op.inputs[0]
    return tensor.op if tensor.is_handle else None


def lift(tensor: Tensor) -> None:
    """Moves the ops that compute a tensor out of the blocks that are being built, if none needs to be inside."""
    ops, pending = set(), [tensor.op]
    while pending:
        if (op := pending.pop()).block is not None and op not in ops:
            if op.type == "_Parameter" or op.acts or "construct" in op.attrs:
                return
            ops.add(op)
            pending += [tensor.op for tensor in op.inputs]
    for op in ops:
        op.block.ops.remove(op)  # type: ignore[union-attr]
        op.block, op.control_inputs = None, []


class Conditional(Construct):
    """Two blocks, of which the first runs if the predicate holds. Each output pairs a result of both.

    A missing result stands for a value that nothing uses when its branch is taken.
    """

    def __init__(self, predicate: Tensor, in_order: bool = False) -> None:
        super().__init__(2, in_order)
        self.predicate = self.within(self._parent, predicate)
        self.results: list[tuple[Tensor | None, ...]] = []

    def finish(self, *branches: Sequence[Tensor | None]) -> list[Tensor]:
        self.results = [
            tuple(t if t is None else self.within(block, t) for block, t in zip(self.blocks, pair, strict=True))
            for pair in zip(*branches, strict=True)
        ]
        self._hoist([self.predicate], all_invariants=False)
        self._finish("If", [self.predicate], [tensor for pair in self.results for tensor in pair])
        for block in self.blocks if not self.graph.is_function else ():
            block.leave = self._leave
        return list(self.op.outputs)

    def expose(self, tensor: Tensor) -> Tensor:
        """An output that holds a tensor of one branch, if that is taken."""
        if tensor not in self._exposed:
            self.results.append(tuple(tensor if block is tensor.op.block else None for block in self.blocks))
            spec = tensor.spec
            self._exposed[tensor] = self._add_output(Spec(spec.dtype, spec.dims, spec.value, spec.partial))
        return self._exposed[tensor]

    def _leave(self, tensor: Tensor) -> Tensor:
        with self.outside(), self.graph.scopes.override(control_inputs=()):
            branch = tensor.op.block is self.blocks[0]
            left: Tensor = apply("_IfTaken", self.expose(tensor), self.predicate, branch=branch, source=tensor.name)
        return left

    def needs(self, tensor: Tensor) -> Sequence[Tensor | None]:
        return self.results[tensor.value_index]

    def controls(self) -> list[Tensor]:
        return [self.predicate]


def _conditional_shape(predicate: Spec, *_: Spec, construct: Conditional) -> list[Spec]:
    predicate.scalar("the predicate")
    given = [[tensor.spec for tensor in pair if tensor is not None] for pair in construct.results]
    return [Spec(specs[0].dtype, functools.reduce(join, (spec.dims for spec in specs))) for specs in given]


class Loop(Construct):
    """A body that runs `limit` times, or less often if a condition ends it.

    Each pass updates the carried values, reads one row of every sequence, and adds one row to every stack.
    The outputs are the number of passes, the last carried values, and the stacks.
    """

    def __init__(self, limit: Any, *, conditional: bool = False, reverse: bool = False) -> None:
        super().__init__(1 + conditional)
        self.body = self.blocks[0]
        self.condition = self.blocks[1] if conditional else None
        self.reverse = reverse
        """Rows are read, and stacked, from the last to the first."""
        self.limit = self.within(self._parent, limit)
        self.initial: list[Tensor] = []
        self.carried: list[Tensor] = []
        self.tested: list[Tensor] = []
        """The carried values as the condition sees them."""
        self.updates: list[Tensor] = []
        self.sequences: list[Tensor] = []
        self.items: list[Tensor] = []
        self.stacked: list[Tensor] = []
        self.verdict: Tensor | None = None

    def _parameter(self, block: Block, like: Tensor, dims: Dims, position: int, name: str) -> Tensor:
        with self.inside(block), self.graph.scopes.override(control_inputs=()):
            parameter: Tensor = apply("_Parameter", dtype=like.spec.dtype, shape=dims, name=name, _position=position)
        return parameter

    def carry(self, initial: Any, dims: Dims) -> Tensor:
        self.initial.append(initial := self.within(self._parent, initial))
        position = len(self.carried)
        self.carried.append(self._parameter(self.body, initial, dims, position, "Identity"))
        if self.condition:
            self.tested.append(self._parameter(self.condition, initial, dims, position, "Merge"))
        return self.carried[-1]

    def item(self, sequence: Any) -> Tensor:
        self.sequences.append(sequence := self.within(self._parent, sequence))
        dims = sequence.spec.dims
        self.items.append(self._parameter(self.body, sequence, dims and dims[1:], len(self.items), "Item"))
        return self.items[-1]

    def finish(self, updates: Sequence[Tensor], stacked: Sequence[Tensor] = ()) -> tuple[list[Tensor], list[Tensor]]:
        """The last carried values and the stacks."""
        self.updates, self.stacked = ([self.within(self.body, t) for t in part] for part in (updates, stacked))
        self._hoist(self.initial, all_invariants=True)
        self._finish(
            "While", [self.limit, *self.initial, *self.sequences], [*self.updates, *self.stacked, self.verdict]
        )
        self._exposed = dict(zip(self.stacked, self.stacks, strict=True))
        return self.finals, self.stacks

    @property
    def finals(self) -> list[Tensor]:
        return self.op.outputs[1 : 1 + len(self.carried)]

    @property
    def stacks(self) -> list[Tensor]:
        return self.op.outputs[1 + len(self.carried) :]

    def stack_spec(self, tensor: Tensor) -> Spec:
        count = None if self.condition else self.limit.spec.scalar("the number of passes")
        return Spec(tensor.spec.dtype, None if tensor.spec.dims is None else (count, *tensor.spec.dims))

    def expose(self, tensor: Tensor) -> Tensor:
        """A tensor outside the loop whose rows are the values that one of the body took."""
        if tensor.op.type == "_Parameter" and (position := self._position(tensor, self.items)) is not None:
            return self.sequences[position]
        if tensor not in self._exposed:
            self.stacked.append(tensor)
            self._exposed[tensor] = self._add_output(self.stack_spec(tensor))
        return self._exposed[tensor]

    @staticmethod
    def _position(parameter: Tensor, among: list[Tensor]) -> int | None:
        position: int = parameter.op.attrs["_position"]
        return position if position < len(among) and among[position] is parameter else None

    def needs(self, tensor: Tensor) -> Sequence[Tensor | None]:
        if tensor.op is not self.op:
            if (position := self._position(tensor, self.items)) is not None:
                return [self.sequences[position]]
            return [self.finals[tensor.op.attrs["_position"]]]
        position, count = tensor.value_index - 1, len(self.carried)
        if position >= count:
            return [self.stacked[position - count]]
        return [] if position < 0 else [self.initial[position], self.updates[position]]

    def controls(self) -> list[Tensor]:
        return [self.limit] if self.verdict is None else [self.limit, self.verdict]


def _loop_shape(*_: Spec, construct: Loop) -> list[Spec]:
    finals = [like_first(tensor.spec) for tensor in construct.carried]
    return [Spec(dtypes.int32, ()), *finals, *map(construct.stack_spec, construct.stacked)]


# Their gradients need the reverse pass itself, and so stand in autodiff/constructs.py.
IF = OpDef("If", "cond: bool, *input: any", _conditional_shape, None, selective=True, keeps_sparse=True)
WHILE = OpDef("While", "limit: int32, *input: any", _loop_shape, None, selective=True, keeps_sparse=True)
OpDef("_Parameter", "", lambda *, dtype, shape, _position: Spec(dtype, shape), None)
OpDef(
    "_IfTaken",
    "value: T, predicate: bool",
    like_first,
    lambda xp, value, predicate, **_: value,
    (pass_through, None),
    guard=Guard(
        (1,),
        lambda xp, value, predicate, *, branch, source: (predicate == branch).all(),
        lambda value, predicate, *, branch, source: f"{source!r} has no value: its branch of tf.cond was not taken",
    ),
)


def _holds_sizes(x: Spec) -> bool:
    return x.value is not None and x.dtype in dtypes.INDEX and x.value.size <= SMALL


def _same_values(*specs: Spec) -> list[Spec]:
    """Known sizes stay known. The outputs of one op are constants only all together."""
    partials = [x.value.astype(object) if _holds_sizes(x) else x.partial for x in specs]
    return [Spec(x.dtype, x.dims, partial=sizes) for x, sizes in zip(specs, partials, strict=True)]


OpDef("IdentityN", "*input: any", _same_values, lambda xp, *xs: xs, lambda op, *grads: list(grads), keeps_sparse=True)
