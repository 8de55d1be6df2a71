"""A recurrent network whose next input a function chooses."""

from collections.abc import Callable
from typing import Any

from stillflow.api import constants, nest
from stillflow.api.control_flow import while_loop
from stillflow.api.namespace import export
from stillflow.api.rnn.cell import check_cell, spelling
from stillflow.api.rnn.recurrence import carry
from stillflow.api.tensor_array import TensorArray
from stillflow.api.variable_scope import variable_scope
from stillflow.core.apply import apply, convert


@export("nn.raw_rnn", "python.ops.rnn.raw_rnn")
def raw_rnn(
    cell: Any,
    loop_fn: Callable[..., Any],
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    scope: Any = None,
) -> tuple[Any, Any, Any]:
    """Runs a cell until every sequence has finished, and gives arrays of what was emitted, and the two last states.

    `loop_fn(time, output, state, loop_state)` gives `(finished, next_input, next_state, emitted, loop_state)`. Its
    first call has None for the last three arguments, and gives a model of one row of what it will emit, or None.
    """
    check_cell(cell)
    if not callable(loop_fn):
        raise TypeError(f"loop_fn must be a function, not {loop_fn!r}")

    def body(time: Any, finished: Any, inputs: Any, arrays: Any, state: Any, extra: Any) -> Any:
        ends, inputs, new, emitted, new_extra = loop_fn(time + 1, *cell(inputs, state), extra)
        emitted, new = carry(~finished, (emitted, new), (nest.map_structure(constants.zeros_like, emitted), state))
        arrays = nest.map_structure(lambda array, item: array.write(time, item), arrays, emitted)
        return time + 1, finished | ends, inputs, arrays, new, extra if new_extra is None else new_extra

    with variable_scope(scope or spelling("rnn", "RNN")):
        time = convert(0)
        finished, inputs, state, model, extra = loop_fn(time, None, None, None)
        if model is None:
            model = nest.map_structure(lambda _: nest.flatten(state)[0], cell.output_size)
        arrays = nest.map_structure(lambda x: TensorArray(x.dtype, 0, dynamic_size=True), model)
        start = time, finished, inputs, arrays, state, 0 if extra is None else extra
        *_, arrays, state, last = while_loop(
            lambda _, done, *rest: ~apply("All", done, 0, keep_dims=False), body, start
        )
    return arrays, state, None if extra is None else last
