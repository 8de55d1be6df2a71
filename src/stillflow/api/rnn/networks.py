"""Running a cell over sequences, in one direction or both."""

import functools
from collections.abc import Callable
from typing import Any

from stillflow.api import arrays, constants, indexing, nest
from stillflow.api.arguments import counting
from stillflow.api.namespace import export
from stillflow.api.rnn import recurrence
from stillflow.api.rnn.cell import check_cell, first_state, spelling
from stillflow.api.rnn.recurrence import size_of, transpose_batch_time
from stillflow.api.variable_scope import get_variable_scope, variable_scope
from stillflow.core import dims as dims_
from stillflow.core import releases
from stillflow.core.apply import apply, convert
from stillflow.core.graph import get_default_graph
from stillflow.core.operand import Composite
from stillflow.core.shapes import as_dims


def _paths(*names: str) -> list[str]:
    return [f"{package}.{name}" for name in names for package in ("nn", "python.ops.rnn")]


def _starting_state(cell: Any, given: Any, batch_size: Any, dtype: Any) -> Any:
    if given is not None:
        return nest.map_structure(lambda x: x if isinstance(x, Composite) else convert(x), given)
    if dtype is None:
        raise ValueError("a recurrent network needs an initial_state, or a dtype for a state of zeros")
    return first_state(cell, batch_size, dtype)


def _without_idle_steps(x: Any, mask: Any) -> Any:
    """TensorFlow stops after the longest sequence, so a NaN beyond it must not reach the gradients."""
    if not x.dtype.is_floating:
        return x
    return indexing.where_v2(recurrence.widened(apply("Any", mask, 1, keep_dims=False), x), x, x[:1])


@export(*_paths("dynamic_rnn"))
def dynamic_rnn(
    cell: Any,
    inputs: Any,
    sequence_length: Any = None,
    initial_state: Any = None,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Any = None,
) -> tuple[Any, Any]:
    """The outputs and the last state of a cell in a loop. Past its length, a sequence's outputs are zero.

    `parallel_iterations` and `swap_memory` change no result.
    """
    check_cell(cell)
    graph, has_lengths = get_default_graph(), sequence_length is not None
    with variable_scope(scope or spelling("rnn", "RNN")):
        inputs = nest.map_structure(convert, inputs)
        lengths = convert(sequence_length) if has_lengths else None
        for x in (leaves := nest.flatten(inputs)):
            if (x.spec.rank or 0) < 3:
                raise ValueError(f"the inputs need axes for the batch, the time and the depth, but have {x.shape}")
        with counting(0):
            inputs = inputs if time_major else nest.map_structure(transpose_batch_time, inputs)
            first = nest.flatten(inputs)[0]
            batch_size, mask = size_of(first, 1), None
            if has_lengths:
                mask = recurrence.steps_within(lengths, size_of(first, 0))
                inputs = nest.map_structure(lambda x: _without_idle_steps(x, mask), inputs)
        state = _starting_state(cell, initial_state, batch_size, dtype)

        # The ops of TensorFlow 1.15 before and after the cell's own, which decide the seeds of its weights.
        parts, fixed, swaps = len(nest.flatten(state)), isinstance(batch_size, int), 0 if time_major else 8
        before = graph.version + 61 + swaps * len(leaves) + 4 * parts + 18 * has_lengths - 11 * fixed
        after = 16 + swaps + 2 * parts + (2 + parts) * has_lengths + fixed
        end = before

        def step(x: Any, state: Any) -> tuple[Any, Any]:
            nonlocal end
            graph.count_ops(before - graph.version)
            outputs, new = cell(x, state)
            end = graph.version
            nest.assert_same_structure(state, new)
            for output, size in zip(nest.flatten(outputs), nest.flatten(cell.output_size), strict=True):
                output.set_shape([first.spec.dims[1], *(as_dims(size) or ())])
            return outputs, new

        outputs, state = recurrence.recur(step, inputs, state, mask)
        outputs = outputs if time_major else nest.map_structure(transpose_batch_time, outputs)
        graph.count_ops(end + after - graph.version)
    return outputs, state


def _check_steps(inputs: Any) -> None:
    if not isinstance(inputs, list | tuple):
        raise TypeError(f"the inputs must be a list with an entry for each step, such as tf.unstack gives: {inputs!r}")
    if not inputs:
        raise ValueError("the list of inputs is empty")


@export(*_paths("static_rnn", "rnn"), "contrib.rnn.static_rnn")
def static_rnn(
    cell: Any, inputs: Any, initial_state: Any = None, dtype: Any = None, sequence_length: Any = None, scope: Any = None
) -> tuple[list[Any], Any]:
    """`dynamic_rnn` for a list of steps, each with ops of its own."""
    check_cell(cell)
    _check_steps(inputs)
    with variable_scope(scope or spelling("rnn", "RNN")) as entered:
        first = convert(nest.flatten(inputs[0])[0])
        dims_.check_min_rank(first.spec.dims, 1, "each step's input")
        state = _starting_state(cell, initial_state, size_of(first, 0), dtype)
        lengths = None if sequence_length is None else recurrence.vector_of_lengths(sequence_length)
        outputs = []
        for time, x in enumerate(inputs):
            output, new = cell(x, state)
            entered.reuse_variables()
            if lengths is not None:
                zeros = nest.map_structure(constants.zeros_like, output)
                output, new = recurrence.carry(time < lengths, (output, new), (zeros, state))
            outputs.append(output)
            state = new
    return outputs, state


@export(*_paths("static_state_saving_rnn", "state_saving_rnn"), "contrib.rnn.static_state_saving_rnn")
def static_state_saving_rnn(
    cell: Any, inputs: Any, state_saver: Any, state_name: Any, sequence_length: Any = None, scope: Any = None
) -> tuple[list[Any], Any]:
    """`static_rnn` from the saver's state, which the last output and the state replace when they are computed."""
    if len(names := nest.flatten(state_name)) != len(nest.flatten(cell.state_size)):
        raise ValueError(f"state_name {state_name} needs a name for each part of a state of size {cell.state_size}")
    start = nest.pack_sequence_as(cell.state_size, list(map(state_saver.state, names)))
    outputs, state = static_rnn(cell, inputs, start, sequence_length=sequence_length, scope=scope)
    with get_default_graph().control_dependencies(list(map(state_saver.save_state, names, nest.flatten(state)))):
        outputs[-1], state = nest.map_structure(arrays.identity, [outputs[-1], state])
    return outputs, state


def reverse_time(sequences: Any, lengths: Any, axis: int) -> Any:
    """Flips each sequence within its length. A length beyond the padding raises InvalidArgumentError."""
    if lengths is None:
        return nest.map_structure(lambda x: arrays.reverse(x, [axis]), sequences)
    return nest.map_structure(lambda x: arrays.reverse_sequence(x, lengths, axis, 1 - axis), sequences)


def _reverse_steps(steps: Any, lengths: Any) -> list[Any]:
    if lengths is None:
        return list(steps[::-1])
    stacked = nest.flatten(nest.map_structure(lambda *column: arrays.stack(column), *steps))
    columns = [arrays.unstack(x) for x in reverse_time(stacked, lengths, 0)]
    return [nest.pack_sequence_as(steps[0], row) for row in zip(*columns, strict=True)]


def _both_ways(run: Any, reverse: Callable[[Any], Any], inputs: Any, fw: Any, bw: Any, scope: Any) -> list[Any]:
    """The forward outputs and state, and then the backward ones. `fw` and `bw` are each a cell and its state."""
    with variable_scope(scope or spelling("bidirectional_rnn", "BiRNN")):
        with variable_scope(spelling("fw", "FW")) as direction:
            forward = run(fw[0], inputs, initial_state=fw[1], scope=direction)
        with variable_scope(spelling("bw", "BW")) as direction:
            outputs, state = run(bw[0], reverse(inputs), initial_state=bw[1], scope=direction)
    return [*forward, reverse(outputs), state]


@export(*_paths("bidirectional_dynamic_rnn"))
def bidirectional_dynamic_rnn(
    cell_fw: Any,
    cell_bw: Any,
    inputs: Any,
    sequence_length: Any = None,
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Any = None,
) -> tuple[Any, Any]:
    """`dynamic_rnn` from each end of the sequences. It gives the pair of outputs and the pair of last states."""
    run = functools.partial(dynamic_rnn, sequence_length=sequence_length, dtype=dtype, time_major=time_major)
    reverse = functools.partial(reverse_time, lengths=sequence_length, axis=0 if time_major else 1)
    both = _both_ways(run, reverse, inputs, (cell_fw, initial_state_fw), (cell_bw, initial_state_bw), scope)
    return tuple(both[::2]), tuple(both[1::2])


@export(*_paths("static_bidirectional_rnn", "bidirectional_rnn"), "contrib.rnn.static_bidirectional_rnn")
def static_bidirectional_rnn(
    cell_fw: Any,
    cell_bw: Any,
    inputs: Any,
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> tuple[Any, Any, Any]:
    """`static_rnn` from each end. It gives each step's two outputs side by side, and the two last states."""
    run = functools.partial(static_rnn, sequence_length=sequence_length, dtype=dtype)
    reverse = functools.partial(_reverse_steps, lengths=sequence_length)
    both = _both_ways(run, reverse, inputs, (cell_fw, initial_state_fw), (cell_bw, initial_state_bw), scope)
    return nest.map_structure(lambda *pair: arrays.concat(pair, 1), *both[::2]), both[1], both[3]


def _stack(layer: Any, inputs: Any, cells: Any, states: Any, scope: Any) -> tuple[Any, Any, Any]:
    """`cells` and `states` are each a forward and a backward list."""
    if not all(isinstance(listed, list) and listed for listed in cells):
        raise ValueError("cells_fw and cells_bw must be lists of at least one cell")
    columns = [*cells, *(listed or [None] * len(cells[0]) for listed in states)]
    if len(set(map(len, columns))) > 1:
        raise ValueError(f"the lists of cells and initial states differ in length: {list(map(len, columns))}")
    last = []
    with variable_scope(scope or spelling("stack_bidirectional_rnn", "StackRNN")):
        for index, (fw, bw, state_fw, state_bw) in enumerate(zip(*columns, strict=True)):
            with variable_scope(spelling(f"cell_{index}", f"Layer{index}")):
                inputs, *pair = layer(fw, bw, inputs, state_fw, state_bw)
            last.append(pair)
    forward, backward = zip(*last, strict=True)
    return inputs, forward, backward


@export("contrib.rnn.stack_bidirectional_rnn")
def stack_bidirectional_rnn(
    cells_fw: Any,
    cells_bw: Any,
    inputs: Any,
    initial_states_fw: Any = None,
    initial_states_bw: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> tuple[Any, Any, Any]:
    """Layers of `static_bidirectional_rnn`, each reading both outputs of the one before."""

    def layer(fw: Any, bw: Any, x: Any, state_fw: Any, state_bw: Any) -> Any:
        inner = None if releases.RECURRENT_NAMES_ARE_CAPITALIZED else get_variable_scope()
        return static_bidirectional_rnn(fw, bw, x, state_fw, state_bw, dtype, sequence_length, inner)

    return _stack(layer, inputs, (cells_fw, cells_bw), (initial_states_fw, initial_states_bw), scope)


@export("contrib.rnn.stack_bidirectional_dynamic_rnn")
def stack_bidirectional_dynamic_rnn(
    cells_fw: Any,
    cells_bw: Any,
    inputs: Any,
    initial_states_fw: Any = None,
    initial_states_bw: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    parallel_iterations: int | None = None,
    time_major: bool = False,
    scope: Any = None,
    swap_memory: bool = False,
) -> tuple[Any, Any, Any]:
    """Layers of `bidirectional_dynamic_rnn`, each reading both outputs of the one before."""

    def layer(fw: Any, bw: Any, x: Any, state_fw: Any, state_bw: Any) -> Any:
        outputs, last = bidirectional_dynamic_rnn(
            fw, bw, x, sequence_length, state_fw, state_bw, dtype, time_major=time_major
        )
        return arrays.concat(outputs, 2), *last

    return _stack(layer, inputs, (cells_fw, cells_bw), (initial_states_fw, initial_states_bw), scope)
