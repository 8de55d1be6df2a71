"""Loops over the rows of tensors."""

from collections.abc import Callable
from typing import Any

from stillflow.api import arrays, control_flow, nest
from stillflow.api.namespace import export, named
from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.errors import InvalidArgumentError
from stillflow.core.graph import get_default_graph, op_scope
from stillflow.core.origin import Origin
from stillflow.core.tensor import Tensor
from stillflow.ops.control import Loop

Step = Callable[[Any, Any], tuple[Any, Any]]


def sweep(step: Step, state: Any, sequences: Any, reverse: bool = False, name: str | None = None) -> tuple[Any, Any]:
    """Calls `step(state, items) -> (state, outputs)` for each row, and returns the last state and the stacked outputs.

    All are nested structures. With `reverse` it starts from the last row, and the outputs keep the order of the rows.
    """
    with op_scope(name, "while", *nest.flatten([state, sequences])):
        tensors = [convert(sequence) for sequence in nest.flatten(sequences)]
        length = None
        for tensor in tensors:
            dims_.check_min_rank(tensor.spec.dims, 1, "each sequence")
            length = dims_.merge_dim(length, tensor.spec.dims and tensor.spec.dims[0])  # type: ignore[arg-type]
        state = nest.map_structure(control_flow.as_result, state)
        if get_default_graph().is_eager:
            return _sweep_eagerly(step, state, sequences, tensors, reverse)
        loop = Loop(arrays.shape(tensors[0])[0] if length is None else length, reverse=reverse)
        inside = control_flow.carry_all(loop, state)
        items = nest.pack_sequence_as(sequences, [loop.item(tensor) for tensor in tensors])
        with loop.inside(loop.body):
            result, outputs = step(inside, items)
            model, updates = control_flow.updates_for(state, result, loop.carried)
            rows = [control_flow.as_result(leaf) for leaf in nest.flatten(outputs) if leaf is not None]
        finals, stacks = loop.finish(updates, rows)
        return control_flow.exits(model, finals), _in_place_of(outputs, [_dense(stack) for stack in stacks])


def _dense(stack: Tensor) -> Any:
    return apply("_StackList", stack, loose=False, name="stack")


def _in_place_of(structure: Any, tensors: list[Any]) -> Any:
    remaining = iter(tensors)
    return nest.map_structure(lambda leaf: None if leaf is None else next(remaining), structure)


def _sweep_eagerly(step: Step, state: Any, sequences: Any, tensors: list[Tensor], reverse: bool) -> tuple[Any, Any]:
    order, outputs, rows = slice(None, None, -1 if reverse else 1), None, []
    for items in list(zip(*map(arrays.unstack, tensors), strict=True))[order]:
        state, outputs = step(state, nest.pack_sequence_as(sequences, items))
        rows.append([leaf for leaf in nest.flatten(outputs) if leaf is not None])
    if not rows:
        # Only a trace can tell what the outputs would have looked like.
        from stillflow.api.function import function

        traced = function(lambda: sweep(step, state, nest.pack_sequence_as(sequences, tensors)), autograph=False)
        return traced()  # type: ignore[no-any-return]
    columns = zip(*rows[order], strict=True)
    return state, _in_place_of(outputs, [apply("Pack", *column, axis=0) for column in columns])


def _check_function(fn: Any) -> None:
    if not callable(fn):
        raise TypeError(f"fn must be a function, not {fn!r}")


def _ended(result: Any, back_prop: bool) -> Any:
    return result if control_flow.passes_gradients(back_prop) else nest.map_structure(arrays.stop_gradient, result)


def _as_elements(elems: Any) -> Any:
    return nest.map_structure(convert, elems)


@export("map_fn")
def map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
) -> Any:
    """Applies `fn` to each row, and stacks the results. If their types are not the rows', `dtype` says so."""
    _check_function(fn)
    with op_scope(name, "map", *nest.flatten(elems)):
        elems = _as_elements(elems)
        types = nest.map_structure(lambda x: x.dtype, elems) if dtype is None else dtype

        def step(state: tuple[()], items: Any) -> tuple[Any, Any]:
            result = fn(items)
            nest.assert_same_structure(types, result)
            leaves = map(_typed, nest.flatten(result), nest.flatten(types))
            return state, nest.pack_sequence_as(types, list(leaves))

        return _ended(sweep(step, (), elems)[1], back_prop)


def _typed(value: Any, dtype: Any) -> Tensor:
    found = getattr(value, "dtype", None)
    if isinstance(found, dtypes.DType) and found.base_dtype is not dtypes.base(dtype):
        reason = f"fn gives {found.name} where {dtypes.base(dtype).name} is expected; pass dtype= to tf.map_fn"
        raise InvalidArgumentError(None, None, f"{reason}\n  built at {Origin.of_caller()}")
    return convert(value, dtype)


def _accumulate(fn: Callable[[Any, Any], Any], elems: Any, initializer: Any, reverse: bool, keep: bool) -> Any:
    """The last accumulator or, with `keep`, all of them. Without an initializer the first row is one."""
    _check_function(fn)

    def step(state: Any, items: Any) -> tuple[Any, Any]:
        result = fn(state, items)
        return result, result if keep else ()

    elems = _as_elements(elems)
    if initializer is not None:
        last, history = sweep(step, initializer, elems, reverse)
        return history if keep else last
    first = nest.map_structure(lambda x: x[-1 if reverse else 0], elems)
    last, history = sweep(step, first, nest.map_structure(lambda x: x[:-1] if reverse else x[1:], elems), reverse)
    if not keep:
        return last
    order = slice(None, None, -1 if reverse else 1)
    joined = [
        arrays.concat([a[None], b][order], 0) for a, b in zip(nest.flatten(first), nest.flatten(history), strict=True)
    ]
    return nest.pack_sequence_as(elems, joined)


@export("scan")
def scan(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """The successive values of `accumulator = fn(accumulator, row)`, stacked."""
    with op_scope(name, "scan", *nest.flatten(elems)):
        return _ended(_accumulate(fn, elems, initializer, reverse, keep=True), back_prop)


def _fold(public_name: str, reverse: bool) -> None:
    def function(
        fn: Callable[[Any, Any], Any],
        elems: Any,
        initializer: Any = None,
        parallel_iterations: int = 10,
        back_prop: bool = True,
        swap_memory: bool = False,
        name: str | None = None,
    ) -> Any:
        with op_scope(name, public_name, *nest.flatten(elems)):
            return _ended(_accumulate(fn, elems, initializer, reverse, keep=False), back_prop)

    start = "last" if reverse else "first"
    named(function, f"The final value of `accumulator = fn(accumulator, row)`, from the {start} row on.", public_name)


_fold("foldl", reverse=False)
_fold("foldr", reverse=True)


@export("vectorized_map")
def vectorized_map(fn: Callable[[Any], Any], elems: Any) -> Any:
    """Applies `fn` to each row, and stacks the results, whatever their types."""
    return sweep(lambda state, items: (state, fn(items)), (), _as_elements(elems), name="pfor")[1]
