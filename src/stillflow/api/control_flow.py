"""Conditionals and loops. In eager mode they are Python's own."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stillflow.api import assertions, math, nest
from stillflow.api.arguments import TensorLike, either, fixed_value
from stillflow.api.namespace import export
from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.dims import Dims
from stillflow.core.errors import InvalidArgumentError
from stillflow.core.graph import get_default_graph, graph_of, op_scope
from stillflow.core.indexed_slices import IndexedSlices
from stillflow.core.operand import Composite, Operand, Symbolic
from stillflow.core.origin import Origin
from stillflow.core.shapes import TensorShape, as_dims
from stillflow.core.sparse_tensor import SparseTensor
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.control import NO_LIMIT, Conditional, Loop

Branch = Callable[[], Any]


def _at_caller(message: str) -> str:
    return f"{message}\n  built at {Origin.of_caller()}"


def _check_structures(first: Any, second: Any, what: str, check_types: bool = False) -> None:
    try:
        nest.assert_same_structure(first, second, check_types, expand_composites=True)
    except (TypeError, ValueError) as error:
        raise ValueError(_at_caller(f"{what} must have the same structure: {error}")) from None


def as_result(leaf: Any, dtype: Any = None, done: bool = True) -> Any:
    """What a branch or body returns, as a value that can leave it. An operation leaves as `done`, once it has run."""
    if leaf is None or isinstance(leaf, Composite):
        return leaf
    if isinstance(leaf, Operation):
        with leaf.graph.control_dependencies([leaf]):
            return convert(done)
    return convert(leaf, None if isinstance(leaf, Symbolic) else dtype)


def _unwrapped(result: Any, strict: bool) -> Any:
    is_single = isinstance(result, list | tuple) and len(result) == 1 and not hasattr(result, "_fields")
    return result[0] if is_single and not strict else result


@export("cond")
def cond(
    pred: TensorLike,
    true_fn: Branch | None = None,
    false_fn: Branch | None = None,
    strict: bool = False,
    name: str | None = None,
    fn1: Branch | None = None,
    fn2: Branch | None = None,
) -> Any:
    """The result of one of two functions. Only the ops that are created inside them are conditional."""
    if isinstance(strict, str):  # Before 1.2 the name came fourth.
        strict, name = False, strict
    functions = either("true_fn", true_fn, "fn1", fn1), either("false_fn", false_fn, "fn2", fn2)
    if not all(map(callable, functions)):
        raise TypeError(f"tf.cond needs two functions, but got {functions}; write `lambda: x` in place of `x`")
    if graph_of([pred]).is_eager:
        return _unwrapped(functions[not pred](), strict)
    if isinstance(pred, bool):
        raise TypeError(f"the predicate of tf.cond must be a tensor, but is Python's {pred}; use tf.equal for `==`")
    with op_scope(name, "cond", pred):
        conditional = Conditional(convert(pred))
        results: list[Any] = []
        if not conditional.blocks[0].in_order:
            dims_.with_rank(conditional.predicate.spec.dims, 0, "the predicate of tf.cond")
        for block, function in zip(conditional.blocks, functions, strict=True):
            with conditional.inside(block):
                leave = functools.partial(as_result, done=not results)
                results.append(nest.map_structure(leave, _unwrapped(function(), strict)))
                if results[-1] is None and not block.in_order:
                    raise ValueError(_at_caller("each function of tf.cond must return a value"))
        return merged(conditional, *results)


@export("compat.v2.cond")
def cond_v2(
    pred: TensorLike, true_fn: Branch | None = None, false_fn: Branch | None = None, name: str | None = None
) -> Any:
    """The result of one of two functions. Only the ops that are created inside them are conditional."""
    return cond(pred, true_fn, false_fn, strict=True, name=name)


def merged(conditional: Conditional, first: Any, second: Any) -> Any:
    """Finishes a conditional whose branches gave these structures."""
    if len(nest.flatten(first)) == len(nest.flatten(second)):
        sides = []
        for block, mine, theirs in zip(conditional.blocks, (first, second), (second, first), strict=True):
            with conditional.inside(block):
                leaves = list(map(_in_common_form, nest.flatten(mine), nest.flatten(theirs)))
                sides.append(nest.pack_sequence_as(mine, leaves))
        first, second = sides
    _check_structures(first, second, "the results of the two branches")
    pairs = list(zip(nest.flatten(first, True), nest.flatten(second, True), strict=True))
    for a, b in pairs:
        if (a is None) != (b is None) or (a is not None and a.spec.dtype is not b.spec.dtype):
            kind = TypeError if conditional.graph.is_function else ValueError
            raise kind(_at_caller(f"the two branches must return the same types, but one gives {a} and the other {b}"))
    given = [pair for pair in pairs if pair[0] is not None]
    outputs = iter(conditional.finish([a for a, _ in given], [b for _, b in given]))
    # An op of its own for each result lets other ops wait for that one.
    leaves = [None if a is None else apply("Identity", next(outputs), name="Merge") for a, _ in pairs]
    return nest.pack_sequence_as(first, leaves, expand_composites=True)


def _dense_beside(leaf: Any, other: Any) -> Any:
    return convert(leaf) if isinstance(leaf, IndexedSlices) and isinstance(other, Tensor) else leaf


def _in_common_form(leaf: Any, other: Any) -> Any:
    if isinstance(leaf, IndexedSlices) and isinstance(other, IndexedSlices) and other.indices.dtype is dtypes.int64:
        return IndexedSlices(leaf.values, math.cast(leaf.indices, dtypes.int64), leaf.dense_shape)
    return _dense_beside(leaf, other)


@export("contrib.framework.smart_constant_value")
def constant_truth(pred: Any) -> bool | None:
    """The value of a predicate, if it is known already."""
    if isinstance(pred, Operand):
        value = fixed_value(convert(pred)) if isinstance(pred, Tensor) or pred.graph.is_eager else None
        return None if value is None else bool(value)
    if pred not in (0, 1):
        raise TypeError(f"a predicate must be a tensor, True or False, not {pred!r}")
    return bool(pred)


@export("contrib.framework.smart_cond")
def smart_cond(pred: Any, true_fn: Branch, false_fn: Branch, name: str | None = None) -> Any:
    """`cond`, except that a Python value or a constant builds only its branch."""
    known = constant_truth(pred)
    if known is None:
        return cond(math.cast(pred, dtypes.bool_), true_fn, false_fn, strict=True, name=name)
    return true_fn() if known else false_fn()


@export("case")
def case(
    pred_fn_pairs: Any, default: Branch | None = None, exclusive: bool = False, strict: bool = False, name: str = "case"
) -> Any:
    """The result of the first function whose predicate holds. With `exclusive`, a second such predicate is an error."""
    if isinstance(pred_fn_pairs, Mapping):
        by_name = type(pred_fn_pairs) is dict and not get_default_graph().is_eager
        pred_fn_pairs = sorted(pred_fn_pairs.items(), key=lambda pair: pair[0].name if by_name else 0)
    pairs = list(pred_fn_pairs)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 and callable(pair[1]) for pair in pairs):
        raise TypeError("tf.case needs pairs of a predicate and a function")
    if not pairs and default is None:
        raise ValueError("tf.case needs a pair or a default")
    with op_scope(name, "case", *(pred for pred, _ in pairs)):
        checks = []
        if pairs and (exclusive or default is None):
            count = apply("AddN", *(math.cast(convert(pred, dtypes.bool_), dtypes.int32) for pred, _ in pairs))
            if exclusive:
                checks.append(assertions.assert_(count <= 1, ["more than one predicate of an exclusive tf.case holds"]))
            if default is None:
                checks.append(assertions.assert_(count >= 1, ["no predicate of tf.case holds, and it has no default"]))
        otherwise = default or pairs.pop()[1]
        for pred, function in reversed(pairs):
            otherwise = functools.partial(cond, pred, function, otherwise, strict=strict)
        with get_default_graph().control_dependencies(checks):
            return otherwise()


@export("switch_case")
def switch_case(
    branch_index: TensorLike, branch_fns: Any, default: Branch | None = None, name: str = "switch_case"
) -> Any:
    """The result of the function with this number. Any other number chooses `default`, or else the last function."""
    listed = list(branch_fns.items() if isinstance(branch_fns, Mapping) else branch_fns)
    numbered: dict[int, Any] = dict(enumerate(listed) if all(map(callable, listed)) else listed)
    if not numbered or sorted(numbered) != list(range(len(listed))):
        raise ValueError(f"the branches must be numbered from 0 without gaps, but are {sorted(numbered)}")
    with op_scope(name, "switch_case", branch_index):
        if not (index := convert(branch_index)).dtype.is_integer:
            raise TypeError(f"branch_index must be an integer, but is {index.dtype.name}")
        default = default or numbered.pop(len(numbered) - 1)
        return case(
            [(math.equal(index, number), numbered[number]) for number in sorted(numbered)], default, strict=True
        )


def carry_all(loop: Loop, state: Any, invariants: Any = None) -> Any:
    """Makes a structure the loop's carried values, and returns it as the body sees it."""
    leaves = nest.flatten(state)
    shapes = [None] * len(leaves) if invariants is None else nest.flatten_up_to(state, invariants)
    parameters = []
    for leaf, shape in zip(leaves, shapes, strict=True):
        for part, dims in zip(nest.flatten(leaf, True), _invariant_dims(leaf, shape), strict=True):
            if not dims_.fits(part.spec.dims, dims):
                raise ValueError(
                    _at_caller(f"the shape invariant {dims_.show(dims)} does not fit the initial value {part}")
                )
            parameters.append(loop.carry(part, dims))
    return nest.pack_sequence_as(state, parameters, expand_composites=True)


def _invariant_dims(leaf: Any, shape: Any) -> list[Dims]:
    if isinstance(leaf, Tensor):
        return [leaf.spec.dims if shape is None else as_dims(getattr(shape, "shape", shape))]
    own = [part.spec.dims for part in nest.flatten(leaf, expand_composites=True)]
    given = isinstance(shape, TensorShape | list | tuple)
    if isinstance(leaf, SparseTensor):
        # The number of entries may always change. An invariant is the shape of `dense_shape`.
        (rank,) = dims_.with_rank(as_dims(shape) if given else own[2], 1, "the invariant of a SparseTensor")
        return [(None, rank), (None,), (rank,)]
    if isinstance(leaf, IndexedSlices):
        values = as_dims(shape) if given else own[0] if shape is None else own[0] and (None, *own[0][1:])
        return [values, own[1] and values and values[:1], *own[2:]]
    return [None] * len(own)  # A tensor array takes its shape from its elements.


def updates_for(state: Any, result: Any, carried: Sequence[Tensor]) -> tuple[Any, list[Tensor]]:
    """What a body returned, checked against what it was given: as a structure like `state`, and as tensors."""
    old, new = nest.flatten(state), nest.flatten(result)
    if len(old) != len(new):
        _check_structures(state, result, "the loop variables and what the body returns")
    new = [
        _dense_beside(as_result(leaf, getattr(model, "dtype", None)), model)
        for leaf, model in zip(new, old, strict=True)
    ]
    _check_structures(state, nest.pack_sequence_as(result, new), "the loop variables and what the body returns")
    updates = []
    for before, after in zip(carried, nest.flatten(new, True), strict=True):
        if after is None or before.spec.dtype is not after.spec.dtype:
            reason = _at_caller(f"a loop variable enters as {before.spec.dtype.name}, but after one pass is {after}")
            raise TypeError(reason) if get_default_graph().is_function else InvalidArgumentError(None, None, reason)
        if not dims_.fits(before.spec.dims, after.spec.dims):
            raise ValueError(
                _at_caller(
                    f"a loop variable enters with the shape {before.shape}, but after one pass has {after.shape}; "
                    "to let it change, give tf.while_loop shape_invariants with None for that size"
                )
            )
        if dims_.merge(before.spec.dims, after.spec.dims) != after.spec.dims:
            after = apply("EnsureShape", after, shape=before.spec.dims)
        updates.append(after)
    return nest.pack_sequence_as(state, new), updates


def passes_gradients(back_prop: bool) -> bool:
    """TensorFlow heeds `back_prop` neither in eager mode nor in a `tf.function`."""
    graph = get_default_graph()
    return back_prop or graph.is_eager or graph.is_function or bool(graph.scopes.block and graph.scopes.block.in_order)


def exits(model: Any, finals: Sequence[Tensor], back_prop: bool = True) -> Any:
    leaves = [apply("Identity" if back_prop else "StopGradient", final, name="Exit") for final in finals]
    return nest.pack_sequence_as(model, leaves, expand_composites=True)


@export("while_loop")
def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
    maximum_iterations: TensorLike = None,
    return_same_structure: bool = False,
) -> Any:
    """Replaces the loop variables by `body(*variables)` while `cond(*variables)` holds.

    Passes run one after another and keep their values in memory, as `parallel_iterations` and `swap_memory` allow.
    """
    if not (callable(cond) and callable(body)):
        raise TypeError("the condition and the body of tf.while_loop must be functions")
    if not isinstance(loop_vars, list | tuple) or not loop_vars:
        raise ValueError(f"loop_vars must be a list or tuple of at least one value, not {loop_vars!r}")
    if parallel_iterations < 1:
        raise TypeError(f"parallel_iterations must be positive, but is {parallel_iterations}")

    def step(*variables: Any) -> Any:
        result = body(*variables)
        alone = len(loop_vars) == 1 and not (isinstance(result, list | tuple) and len(result) == 1)
        return [result] if alone else result

    with op_scope(name, "while", *nest.flatten(loop_vars)):
        limit = NO_LIMIT if maximum_iterations is None else math.cast(convert(maximum_iterations), dtypes.int32)
        TensorShape(getattr(limit, "shape", ())).assert_has_rank(0)
        if get_default_graph().is_eager:
            state = loop_vars  # Numbers and variables stay what they are until the end.
            for _ in range(limit):
                if not cond(*state):
                    break
                state = nest.pack_sequence_as(loop_vars, nest.flatten(step(*state)))
            state = nest.map_structure(as_result, state)
        else:
            state = nest.map_structure(as_result, loop_vars)
            loop = Loop(limit, conditional=True)
            inside = carry_all(loop, state, shape_invariants)
            with loop.inside(loop.condition):
                verdict = convert(cond(*nest.pack_sequence_as(state, loop.tested, expand_composites=True)))
            if verdict.spec.dtype is not dtypes.bool_:
                raise TypeError(_at_caller(f"the condition of a loop must give a bool, not {verdict}"))
            verdict.spec.scalar("the condition of a loop")
            loop.verdict = loop.within(loop.condition, verdict)
            with loop.inside(loop.body):
                model, updates = updates_for(state, result := step(*inside), loop.carried)
            if {type(model), type(result)} <= {list, tuple} and not loop.body.in_order:
                model = type(result)(model)
            state = exits(model, loop.finish(updates)[0], passes_gradients(back_prop))
    return state[0] if len(state) == 1 and not return_same_structure and not nest.is_nested(state[0]) else state


@export("compat.v2.while_loop")
def while_loop_v2(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    maximum_iterations: TensorLike = None,
    name: str | None = None,
) -> Any:
    """Replaces the loop variables by `body(*variables)` while `cond(*variables)` holds."""
    options = parallel_iterations, back_prop, swap_memory, name, maximum_iterations
    return while_loop(cond, body, loop_vars, shape_invariants, *options, return_same_structure=True)
