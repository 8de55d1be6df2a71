"""Branches and loops of a graph, made from Python blocks that assign to variables.

A block comes with functions that get and set the variables which it assigns.
"""

import functools
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stillflow.api import arrays, control_flow, math, nest
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.errors import InvalidArgumentError
from stillflow.core.graph import get_default_graph, graph_of, op_scope
from stillflow.core.operand import Composite, Operand
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.control import NO_LIMIT, Conditional, Loop

Get = Callable[[], Sequence[Any]]
Set = Callable[[Sequence[Any]], None]
Thunk = Callable[[], Any]

_VALUES = (Operand, Composite, Operation, np.ndarray, np.generic, numbers.Number, str, bytes)
"""What can pass through a branch or a loop. Any other object must come out as it went in."""


class Undefined:
    """In place of the value of a variable that has none."""

    def __init__(self, name: str, reason: str | None = None) -> None:
        self.name, self.reason = name, reason

    def error(self) -> Exception:
        if self.reason is None:
            return UnboundLocalError(f"the variable {self.name!r} is used before it is assigned")
        return ValueError(f"{self.name!r} {self.reason}")


class UndefinedReturnValue:
    """In place of the result of a function that has not reached a return statement."""


def is_staged(value: Any) -> bool:
    """Whether the value is a tensor or a variable, and ops on it would join a graph."""
    return isinstance(value, Operand) and not graph_of([value]).is_eager


def truth(value: Any) -> Tensor:
    """`bool(value)`, as a tensor."""
    tensor = convert(value if isinstance(value, Operand) else bool(value))
    if tensor.spec.size not in (None, 1):
        reason = f"a condition must be a scalar, but has shape {tensor.shape}; use tf.reduce_all or tf.where"
        raise InvalidArgumentError(None, None, reason) if get_default_graph().is_function else ValueError(reason)
    if tensor.spec.dtype is not dtypes.bool_:
        tensor = math.not_equal(tensor, apply("ZerosLike", tensor))
    return tensor if tensor.spec.dims == () else convert(arrays.reshape(tensor, []))


def _title(name: str) -> str:
    return "the returned value" if name.startswith("retval_") else repr(name)


def _is_plain_name(name: str) -> bool:
    """As opposed to an attribute or an item, which code beyond the converted function could read."""
    return name.isidentifier()


# Branches


def choose(test: Any, then: Thunk, otherwise: Thunk) -> Any:
    """`then() if test else otherwise()`."""
    return _either(test, [lambda: [then()], lambda: [otherwise()]], ["the expression"])[0]


def branch(test: Any, body: Thunk, orelse: Thunk, get: Get, set_: Set, names: Sequence[str], outputs: int) -> None:
    """An if statement. Only the first `outputs` variables are read afterwards."""
    before = get()

    def run(block: Thunk) -> Sequence[Any]:
        set_(before)
        block()
        return get()[:outputs]

    merged = _either(test, [functools.partial(run, block) for block in (body, orelse)], names[:outputs])
    set_([*merged, *before[outputs:]])


def _either(test: Any, sides: Sequence[Callable[[], Sequence[Any]]], names: Sequence[str]) -> list[Any]:
    with op_scope(None, "cond", test):
        merger, results = _Merger(Conditional(truth(test))), []
        for block, side in zip(merger.conditional.blocks, sides, strict=True):
            with merger.conditional.inside(block):
                results.append(side())
        models = [merger.join(*values) for values in zip(names, *results, strict=True)]
        outputs = iter(merger.conditional.finish(*merger.columns))
        return [_filled(model, outputs) for model in models]


class _Output:
    """In a structure, a tensor or a composite that is to be made of a conditional's outputs."""

    def __init__(self, model: Any) -> None:
        self.model = model


def _filled(structure: Any, outputs: Iterator[Tensor]) -> Any:
    def fill(leaf: Any) -> Any:
        if not isinstance(leaf, _Output):
            return leaf
        parts = [apply("Identity", next(outputs), name="Merge") for _ in nest.flatten(leaf.model, True)]
        return nest.pack_sequence_as(leaf.model, parts, expand_composites=True)

    has_outputs = any(isinstance(leaf, _Output) for leaf in nest.flatten(structure))
    return nest.map_structure(fill, structure) if has_outputs else structure


class _Merger:
    """Collects the tensors that a conditional must give, from what its two branches left in each variable."""

    def __init__(self, conditional: Conditional) -> None:
        self.conditional = conditional
        self.columns: tuple[list[Any], list[Any]] = [], []

    def join(self, name: str, first: Any, second: Any) -> Any:
        if first is second:
            return first
        if isinstance(first, UndefinedReturnValue):
            return nest.map_structure(lambda leaf: self._alone(1, leaf), second)
        if isinstance(second, UndefinedReturnValue):
            return nest.map_structure(lambda leaf: self._alone(0, leaf), first)
        if isinstance(first, Undefined) or isinstance(second, Undefined):
            missing = Undefined(name, "must be assigned in both branches of an `if` on a tensor, or before it")
            if _is_plain_name(name) or (isinstance(first, Undefined) and isinstance(second, Undefined)):
                return missing
            raise missing.error()
        if name.startswith("retval_") and (first is None or second is None):
            raise ValueError("one branch of an `if` on a tensor returns a value, so the other must return one too")
        try:
            nest.assert_same_structure(first, second, expand_composites=False)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{_title(name)} must have the same structure in both branches: {error}") from None
        return nest.map_structure(functools.partial(self._pair, name), first, second)

    def _value(self, side: int, leaf: Any, dense: bool = False) -> Any:
        with self.conditional.inside(self.conditional.blocks[side]):
            return convert(leaf) if dense and isinstance(leaf, Composite) else control_flow.as_result(leaf)

    def _alone(self, side: int, leaf: Any) -> Any:
        """A result that nothing reads unless its branch is taken."""
        if not isinstance(leaf, Operand | Composite):
            return leaf
        value = self._value(side, leaf)
        for part in nest.flatten(value, True):
            self.columns[side].append(part)
            self.columns[1 - side].append(None)
        return _Output(value)

    def _pair(self, name: str, first: Any, second: Any) -> Any:
        if first is second:
            return first
        if not (isinstance(first, _VALUES) and isinstance(second, _VALUES)):
            raise ValueError(
                f"{_title(name)} is {first!r} in one branch and {second!r} in the other, "
                "but only tensors and numbers can depend on a tensor"
            )
        dense = isinstance(first, Composite) != isinstance(second, Composite)
        values = self._value(0, first, dense), self._value(1, second, dense)
        parts = [nest.flatten(value, True) for value in values]
        types = [", ".join(part.spec.dtype.name for part in side) for side in parts]
        if types[0] != types[1]:
            raise TypeError(f"{_title(name)} is {types[0]} in one branch and {types[1]} in the other; use tf.cast")
        for column, side in zip(self.columns, parts, strict=True):
            column += side
        return _Output(values[0])


# Loops


def repeat(test: Thunk, body: Thunk, get: Get, set_: Set, names: Sequence[str]) -> None:
    """A while statement. It is Python's for as long as the test is."""
    while not is_staged(verdict := test()):
        if not verdict:
            return
        body()
    with op_scope(None, "while", verdict):
        _loop(Loop(NO_LIMIT, conditional=True), verdict, test, lambda _: body(), get, set_, names)


def iterate(items: Any, test: Thunk | None, body: Callable[[Any], Any], get: Get, set_: Set, names: Any) -> None:
    """A for statement over the rows of a tensor. `test` says that no break or return has been reached."""
    with op_scope(None, "while", items):
        rows = convert(items)
        if rows.spec.rank == 0:
            raise ValueError("cannot iterate over a scalar tensor")
        # A range is never built: its length would have to be known in order to compile.
        limits = rows.op.inputs if hasattr(rows, "op") and rows.op.type == "Range" else None
        loop = Loop(_length(*limits) if limits else arrays.shape(rows)[0], conditional=test is not None)
        swept = None if limits or test else loop.item(rows)

        def step(count: Tensor) -> None:
            if limits:
                body(limits[0] + math.cast(count, rows.dtype) * limits[2])
            else:
                body(rows[count] if swept is None else swept)

        _loop(loop, test is None or test(), test, step, get, set_, names)


def _length(start: Tensor, limit: Tensor, delta: Tensor) -> Any:
    length = -((start - limit) // delta) if start.dtype.is_integer else math.ceil((limit - start) / delta)
    return math.cast(math.maximum(length, 0), dtypes.int32)


def _loop(
    loop: Loop, verdict: Any, test: Thunk | None, body: Callable[[Tensor], Any], get: Get, set_: Set, names: Any
) -> None:
    """The test's verdict is carried, so that it is worked out once before each pass, as in Python."""
    before = list(get())
    leaves = nest.flatten(before)
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, _VALUES)]

    def with_values(values: Sequence[Any]) -> list[Any]:
        given = dict(zip(places, values, strict=True))
        return list(nest.pack_sequence_as(before, [given.get(place, leaf) for place, leaf in enumerate(leaves)]))

    state = [truth(verdict), convert(0), *(control_flow.as_result(leaves[place]) for place in places)]
    going, count, *inside = control_flow.carry_all(loop, state)
    if loop.condition:
        loop.verdict = loop.tested[0]
    with loop.inside(loop.body):
        set_(with_values(inside))
        body(count)
        going = truth(test()) if test else going
        after = list(get())
        kept = [_as_before(*values) for values in zip(names, before, after, strict=True)]
        result = [going, count + 1, *map(nest.flatten(kept).__getitem__, places)]
        model, updates = control_flow.updates_for(state, result, loop.carried)
    finals = with_values(control_flow.exits(model, loop.finish(updates)[0])[2:])
    lost = "must be assigned before a loop on a tensor in order to be used after it"
    set_([Undefined(value.name, lost) if isinstance(value, Undefined) else value for value in finals])


def _as_before(name: str, before: Any, after: Any) -> Any:
    """A variable's value after one pass, checked against that before the loop."""
    if isinstance(before, UndefinedReturnValue) and not (after is None or isinstance(after, UndefinedReturnValue)):
        raise ValueError("a loop on a tensor cannot return a value: assign it to a variable, and use `break`")
    if isinstance(before, Undefined) and not (_is_plain_name(name) or isinstance(after, Undefined)):
        raise ValueError(f"{name!r} must be assigned before a loop on a tensor that assigns it")
    if isinstance(before, Undefined | UndefinedReturnValue):
        return before
    try:
        nest.assert_same_structure(before, after)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name!r} must keep its structure in a loop on a tensor: {error}") from None
    for old, new in zip(nest.flatten(before), nest.flatten(after), strict=True):
        if old is not new and not (isinstance(old, _VALUES) and isinstance(new, _VALUES)):
            raise ValueError(
                f"{name!r} changes from {old!r} to {new!r}, but a loop on a tensor can change only tensors"
            )
    return after
