"""Cells that are made of other cells."""

import contextlib
from collections.abc import Iterator
from typing import Any

from stillflow.api import arrays, initializers, math, nest, nn, random
from stillflow.api.arguments import fixed_value
from stillflow.api.internals import get_static_value
from stillflow.api.namespace import export
from stillflow.api.random import derived_seed
from stillflow.api.rnn.cell import (
    LSTMStateTuple,
    RNNCell,
    affine,
    check_cell,
    first_state,
    linear_weights,
    paths,
    spelling,
)
from stillflow.api.rnn.cells import is_tuple
from stillflow.api.variable_scope import VariableScope, get_variable, get_variable_scope, variable_scope
from stillflow.core import dtypes, releases
from stillflow.core.graph import get_default_graph, op_scope
from stillflow.core.operand import Operand
from stillflow.core.shapes import as_dims
from stillflow.core.tensor import Tensor


@export(*paths("MultiRNNCell"))
class MultiRNNCell(RNNCell):
    """Cells in a stack, each reading the output of the one before."""

    def __init__(self, cells: Any, state_is_tuple: bool | None = None) -> None:
        super().__init__()
        if not isinstance(cells, list | tuple):
            raise TypeError(f"MultiRNNCell takes a list of cells, not {cells!r}")
        if not cells:
            raise ValueError("MultiRNNCell needs at least one cell")
        self._cells, self._state_is_tuple = cells, is_tuple(state_is_tuple)
        if not self._state_is_tuple and any(nest.is_nested(cell.state_size) for cell in cells):
            raise ValueError("some of the cells have tuples as states, so MultiRNNCell needs state_is_tuple=True")

    @property
    def state_size(self) -> Any:
        sizes = tuple(cell.state_size for cell in self._cells)
        return sizes if self._state_is_tuple else sum(sizes)

    @property
    def output_size(self) -> Any:
        return self._cells[-1].output_size

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        if not self._state_is_tuple:
            return super().zero_state(batch_size, dtype)
        with op_scope(type(self).__name__ + "ZeroState", None, batch_size):
            return tuple(first_state(cell, batch_size, dtype) for cell in self._cells)

    def call(self, inputs: Any, state: Any) -> Any:
        if not self._state_is_tuple:
            state = arrays.split(state, [cell.state_size for cell in self._cells], 1)
        if not isinstance(state, list | tuple) or len(state) != len(self._cells):
            raise ValueError(f"the state must be a tuple with a part for each of {len(self._cells)} cells, not {state}")
        states = []
        for index, (cell, part) in enumerate(zip(self._cells, state, strict=True)):
            with variable_scope(spelling(f"cell_{index}", f"Cell{index}")):
                inputs, new = cell(inputs, part)
            states.append(new)
        return inputs, tuple(states) if self._state_is_tuple else arrays.concat(states, 1)


class Wrapper(RNNCell):
    """A cell around another, whose sizes it has."""

    def __init__(self, cell: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._cell = check_cell(cell)

    @property
    def state_size(self) -> Any:
        return self._cell.state_size

    @property
    def output_size(self) -> Any:
        return self._cell.output_size

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        with op_scope(type(self).__name__ + "ZeroState", None, batch_size):
            return first_state(self._cell, batch_size, dtype)


class Transparent(Wrapper):
    """A wrapper that opens no scope of its own."""

    @property
    def cell(self) -> Any:
        return self._cell

    wrapped_cell = cell

    def __call__(self, inputs: Any, state: Any, scope: Any = None, **kwargs: Any) -> Any:  # type: ignore[override]
        return self.call(inputs, state, **kwargs, **({} if scope is None else {"scope": scope}))


@export(*paths("ResidualWrapper"), "compat.v2.nn.RNNCellResidualWrapper")
class ResidualWrapper(Transparent):
    """Adds the input to the output, or joins them with `residual_fn`."""

    def __init__(self, cell: Any, residual_fn: Any = None, **kwargs: Any) -> None:
        super().__init__(cell, **kwargs)
        self._residual_fn = residual_fn or (lambda inputs, outputs: nest.map_structure(_sum, inputs, outputs))

    def call(self, inputs: Any, state: Any, **kwargs: Any) -> Any:
        outputs, state = self._cell(inputs, state, **kwargs)
        return self._residual_fn(inputs, outputs), state


def _sum(x: Any, y: Any) -> Any:
    if not x.shape.is_compatible_with(y.shape):
        raise ValueError(f"a residual cell's input has the shape {x.shape}, but its output has {y.shape}")
    return x + y


@export(*paths("DeviceWrapper"), "compat.v2.nn.RNNCellDeviceWrapper")
class DeviceWrapper(Transparent):
    """Labels the cell's ops with a device."""

    def __init__(self, cell: Any, device: Any, **kwargs: Any) -> None:
        super().__init__(cell, **kwargs)
        self._device = device

    def call(self, inputs: Any, state: Any, **kwargs: Any) -> Any:
        with get_default_graph().device(self._device):
            return self._cell(inputs, state, **kwargs)


def _spares_memory(state: Any) -> Any:
    if isinstance(state, LSTMStateTuple):
        return LSTMStateTuple(False, True)
    return nest.is_nested(state) or isinstance(state, Operand)


def _selected(visitor: Any, state: Any) -> Iterator[bool]:
    """For each leaf, whether the visitor accepts it and every structure around it."""
    verdict = visitor(state)
    if not nest.is_nested(state):
        if not isinstance(verdict, bool):
            raise TypeError(f"dropout_state_filter_visitor must give a bool for a tensor, but gave {verdict!r}")
        yield verdict
        return
    keys = sorted(state) if isinstance(state, dict) else range(len(state))
    for key in keys:
        accepted = verdict if isinstance(verdict, bool) else verdict[key]
        yield from _selected(visitor, state[key]) if accepted else [False] * len(nest.flatten(state[key]))


@export(*paths("DropoutWrapper"), "compat.v2.nn.RNNCellDropoutWrapper")
class DropoutWrapper(Transparent):
    """Drops out parts of the input, the output and the state, but not of an LSTM's memory.

    Each step has new masks. With `variational_recurrent`, all steps and sequences of a run share them.
    """

    def __init__(
        self,
        cell: Any,
        input_keep_prob: Any = 1.0,
        output_keep_prob: Any = 1.0,
        state_keep_prob: Any = 1.0,
        variational_recurrent: bool = False,
        input_size: Any = None,
        dtype: Any = None,
        seed: int | None = None,
        dropout_state_filter_visitor: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(cell, dtype=dtype, **kwargs)
        if not releases.DROPOUT_WRAPPER_DERIVES_SEEDS and isinstance(state_keep_prob, int):
            # The seed once came fourth.
            seed, state_keep_prob = state_keep_prob, 1.0
        self._seed, self._visitor = seed, dropout_state_filter_visitor or _spares_memory
        self._shares = {}
        for part, share in ("input", input_keep_prob), ("state", state_keep_prob), ("output", output_keep_prob):
            known = share.spec.value if isinstance(share, Tensor) else get_static_value(share)
            if known is not None and not 0 <= float(known) <= 1:
                raise ValueError(f"{part}_keep_prob must be between 0 and 1, but is {known}")
            if known is None or known < 1:
                self._shares[part] = share
            elif isinstance(share, Tensor):
                fixed_value(share)  # No op will read it.
        self._noise = self._draw_noise(input_size, dtype) if variational_recurrent else None

    def _draw_noise(self, input_size: Any, dtype: Any) -> dict[str, list[Any]]:
        if dtype is None or ("input" in self._shares and input_size is None):
            raise ValueError("variational dropout needs a dtype, and an input_size if it applies to the input")
        sizes = {"input": input_size, "state": self.state_size, "output": self.output_size}
        return {
            part: [
                random.random_uniform([1, *(as_dims(size) or ())], seed=self._seed_for(part, index), dtype=dtype)
                for index, size in enumerate(nest.flatten(sizes[part]))
            ]
            for part in self._shares
        }

    def _seed_for(self, part: str, index: int) -> int | None:
        if self._seed is None or not releases.DROPOUT_WRAPPER_DERIVES_SEEDS:
            return self._seed
        return derived_seed(self._seed, f"{part}_{index}")

    def _drop(self, part: str, values: Any) -> Any:
        if part not in self._shares:
            return values
        share, leaves = self._shares[part], nest.flatten(values)
        for index, chosen in enumerate(_selected(self._visitor, values) if part == "state" else [True] * len(leaves)):
            if chosen and self._noise is None:
                leaves[index] = nn.dropout(leaves[index], share, seed=self._seed_for(part, index))
            elif chosen and self._noise:
                leaves[index] = leaves[index] / share * math.floor(share + self._noise[part][index])
        return nest.pack_sequence_as(values, leaves)

    def call(self, inputs: Any, state: Any, **kwargs: Any) -> Any:
        outputs, state = self._cell(self._drop("input", inputs), state, **kwargs)
        state = self._drop("state", state)
        return self._drop("output", outputs), state


class _Projecting(Wrapper):
    """A wrapper with weights. Before 1.2 the inner cell's were outside its scope."""

    _outer_scope: VariableScope
    _kernel: Any = None

    def _inner(self, inputs: Any, state: Any) -> Any:
        outside = not releases.CELLS_OWN_THEIR_WEIGHTS
        with variable_scope(self._outer_scope) if outside else contextlib.nullcontext():
            return self._cell(inputs, state)

    def _projected(self, x: Any, size: int, activation: Any) -> Any:
        if self._kernel is None:
            self._kernel, self._bias = linear_weights([x], size, initializers.Zeros())
        y = affine([x], self._kernel, self._bias)
        return y if activation is None else activation(y)


@export(*paths("OutputProjectionWrapper"))
class OutputProjectionWrapper(_Projecting):
    """Passes the cell's output through a dense layer."""

    def __init__(self, cell: Any, output_size: int, activation: Any = None, reuse: Any = None) -> None:
        super().__init__(cell, _reuse=reuse)
        if output_size < 1:
            raise ValueError(f"output_size must be positive, but is {output_size}")
        self._output_size, self._activation = output_size, activation

    @property
    def output_size(self) -> Any:
        return self._output_size

    def call(self, inputs: Any, state: Any) -> Any:
        outputs, state = self._inner(inputs, state)
        return self._projected(outputs, self._output_size, self._activation), state


@export(*paths("InputProjectionWrapper"))
class InputProjectionWrapper(_Projecting):
    """Passes the cell's input through a dense layer. TensorFlow itself has no use for `input_size`."""

    def __init__(
        self, cell: Any, num_proj: int, activation: Any = None, input_size: Any = None, reuse: Any = None
    ) -> None:
        super().__init__(cell, _reuse=reuse)
        self._num_proj, self._activation = num_proj, activation if callable(activation) else None

    def call(self, inputs: Any, state: Any) -> Any:
        return self._inner(self._projected(inputs, self._num_proj, self._activation), state)


@export(*paths("EmbeddingWrapper"))
class EmbeddingWrapper(_Projecting):
    """Gives the cell a trained vector for each id."""

    def __init__(
        self, cell: Any, embedding_classes: int, embedding_size: int, initializer: Any = None, reuse: Any = None
    ) -> None:
        super().__init__(cell, _reuse=reuse)
        if embedding_classes < 1 or embedding_size < 1:
            raise ValueError(f"an embedding needs positive sizes, not {embedding_classes} and {embedding_size}")
        self._shape, self._initializer = (embedding_classes, embedding_size), initializer

    def call(self, inputs: Any, state: Any) -> Any:
        if self._kernel is None:
            unit_variance = initializers.RandomUniform(-(3**0.5), 3**0.5)
            initializer = self._initializer or get_variable_scope().initializer or unit_variance
            self._kernel = get_variable(
                "embedding", self._shape, dtypes.base(nest.flatten(state)[0].dtype), initializer
            )
        return self._inner(nn.embedding_lookup(self._kernel, arrays.reshape(inputs, [-1])), state)
