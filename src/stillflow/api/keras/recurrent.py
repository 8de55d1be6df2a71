"""Keras's recurrent layers."""

import inspect
import operator
from typing import Any, Self

import numpy as np

from stillflow.api import arrays, math, nest
from stillflow.api import constants as constants_
from stillflow.api.arguments import as_list
from stillflow.api.keras import activations, backend
from stillflow.api.keras.input_spec import InputSpec
from stillflow.api.keras.layer import BuiltIn, Layer, deserialize, map_shapes
from stillflow.api.keras.recurrent_cells import (
    CELLS,
    DEFAULTS_OF_2,
    NOT_TAKEN,
    StackedRNNCells,
    StandardCell,
    build_cell,
    call_cell,
    check_cell,
    output_sizes,
)
from stillflow.api.keras.variants import signature, variant
from stillflow.api.namespace import export
from stillflow.api.rnn import recurrence
from stillflow.api.rnn.cell import first_state
from stillflow.api.variables import Variable
from stillflow.core import dtypes
from stillflow.core.apply import convert
from stillflow.core.graph import get_default_graph
from stillflow.core.shapes import TensorShape


def given_arguments(inputs: Any, initial_state: Any, constants: Any) -> tuple[Any, dict[str, Any]]:
    """The inputs and keywords for `call`. A list holds the inputs and then the initial states."""
    if isinstance(inputs, list):
        if len(inputs) > 1 and initial_state is not None:
            raise ValueError("the initial state is given twice: in the list of inputs and as initial_state")
        inputs, initial_state = inputs[0], inputs[1:] or initial_state
    given = {"initial_state": initial_state, "constants": constants}
    return inputs, {name: as_list(value) for name, value in given.items() if value is not None}


@export("keras.layers.RNN")
class RNN(BuiltIn):
    """Runs a cell, or a stack of them, over sequences.

    A masked step keeps the state and repeats the output. A `stateful` layer starts where its last call ended.
    """

    supports_masking = True

    def __init__(
        self,
        cell: Any,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        time_major: bool = False,
        **kwargs: Any,
    ) -> None:
        cell = check_cell(StackedRNNCells(cell) if isinstance(cell, list | tuple) else cell)
        zero_output_for_mask = kwargs.pop("zero_output_for_mask", False)
        if kwargs.keys() & {"input_length", "input_dim"}:
            kwargs.setdefault("input_shape", (kwargs.pop("input_length", None), kwargs.pop("input_dim", None)))
        super().__init__(**kwargs)
        self._keep(locals())

    @property
    def states(self) -> Any:
        """The variables of a stateful layer, and otherwise None in their place."""
        return vars(self).get("_states") or self._as_states([None] * len(nest.flatten(self.cell.state_size)))

    @states.setter
    def states(self, states: Any) -> None:
        vars(self)["_states"] = states  # They are no weights, so they must not be tracked.

    def _as_states(self, flat: list[Any]) -> list[Any]:
        return as_list(nest.pack_sequence_as(self.cell.state_size, flat))

    def _axes(self, input_shape: Any) -> tuple[TensorShape, TensorShape]:
        """The shape of the batch axis, and of that together with time."""
        leading = nest.flatten(map_shapes(lambda shape: shape.with_rank_at_least(3)[:2], input_shape))[0]
        return leading[1:] if self.time_major else leading[:1], leading

    def _state_shapes(self, batch: TensorShape) -> list[TensorShape]:
        return [batch.concatenate(TensorShape(size)) for size in nest.flatten(self.cell.state_size)]

    def build(self, input_shape: Any) -> None:
        batch, _ = self._axes(input_shape)
        leading = [None, batch.as_list()[0] if self.stateful else None][:: 1 if self.time_major else -1]
        self.input_spec = nest.flatten(map_shapes(lambda s: InputSpec(shape=leading + s.as_list()[2:]), input_shape))
        if isinstance(self.cell, Layer) and self.cell._dtype is None:
            self.cell._dtype = self._dtype
        build_cell(self.cell, map_shapes(lambda shape: batch.concatenate(shape[2:]), input_shape))
        if self.stateful:
            if not batch.is_fully_defined():
                raise ValueError(f"the stateful layer {self.name} must know the size of its batches")
            zeros = [
                np.zeros(tuple(map(int, shape)), self.dtype or backend.floatx()) for shape in self._state_shapes(batch)
            ]
            self.states = self._as_states([Variable(value, use_resource=True) for value in zeros])
            for variable in nest.flatten(self.states):
                backend.track(variable)
        self.built = True

    def reset_states(self, states: Any = None) -> None:
        """Sets a stateful layer's states to zero, or to these arrays."""
        if not self.stateful:
            raise AttributeError(f"layer {self.name} is not stateful, so it has no states to reset")
        if not self.built:
            raise ValueError(f"layer {self.name} has no states until it is called or built")
        variables = nest.flatten(self.states)
        values = [np.zeros(v.shape.as_list()) for v in variables] if states is None else nest.flatten(states)
        backend.set_all(variables, values, f"the states of layer {self.name}")

    def get_initial_state(self, inputs: Any) -> list[Any]:
        """The states from which these sequences start by default."""
        first = nest.flatten(inputs)[0]
        return as_list(first_state(self.cell, recurrence.size_of(first, int(self.time_major)), first.dtype))

    def __call__(self, inputs: Any, initial_state: Any = None, constants: Any = None, **kwargs: Any) -> Any:
        inputs, given = given_arguments(inputs, initial_state, constants)
        return super().__call__(inputs, **given, **kwargs)

    def call(
        self, inputs: Any, mask: Any = None, training: Any = None, initial_state: Any = None, constants: Any = None
    ) -> Any:
        if constants is not None and "constants" not in inspect.signature(self.cell.call).parameters:
            raise ValueError(f"the cell of layer {self.name} does not take constants")
        if initial_state is None:
            states = list(map(convert, nest.flatten(self.states if self.stateful else self.get_initial_state(inputs))))
        else:
            states = self._checked_states(initial_state)
        self._forget_dropout_masks()
        if (mask := nest.flatten(mask)[0]) is not None:
            mask = math.cast(mask, dtypes.bool_)
            mask = self._in_order(
                arrays.squeeze(mask, 2) if mask.shape.rank == 3 else arrays.ensure_shape(mask, [None] * 2)
            )
        outputs, states = self._run(self._dropped(inputs, training), states, mask, training, constants)
        self._forget_dropout_masks()
        if self.stateful:
            self.add_update(
                [old.assign(new, read_value=False) for old, new in zip(nest.flatten(self.states), states, strict=True)]
            )
        return [*as_list(outputs), *self._as_states(states)] if self.return_state else outputs

    def _forget_dropout_masks(self) -> None:
        """As in TensorFlow, the cells within a stack or another cell keep theirs."""
        if isinstance(self.cell, StandardCell):
            self.cell._masks.clear()

    def _checked_states(self, initial_state: Any) -> list[Any]:
        states, shapes = list(map(convert, nest.flatten(initial_state))), self._state_shapes(TensorShape([None]))
        given = [state.shape for state in states]
        if len(given) != len(shapes) or not all(map(TensorShape.is_compatible_with, shapes, given)):
            wanted, found = (", ".join(map(str, listed)) for listed in (shapes, given))
            raise ValueError(f"layer {self.name} needs initial states of the shapes {wanted}, but got {found}")
        return list(map(self._cast, states)) if self._autocast else states

    def _dropped(self, inputs: Any, training: Any) -> Any:
        return inputs

    def _is_fused(self) -> bool:
        return False

    def _working_cell(self) -> Any:
        return self.cell

    def _in_order(self, x: Any) -> Any:
        """With time as the first axis, in the order in which the steps are taken."""
        x = x if self.time_major else recurrence.transpose_batch_time(x)
        return arrays.reverse(x, [0]) if self.go_backwards else x

    def _run(self, inputs: Any, states: list[Any], mask: Any, training: Any, constants: Any) -> tuple[Any, list[Any]]:
        cell, sequences = self._working_cell(), nest.map_structure(self._in_order, inputs)
        if self.unroll and nest.flatten(sequences)[0].spec.dims[0] is None:
            raise ValueError(f"layer {self.name} cannot be unrolled, since the number of steps is unknown")
        if type(cell).call is StandardCell.call:
            masks = cell.input_masks(sequences[0], training) if cell.dropout and not self._is_fused() else []
            sequences, step, sample = cell.project(sequences, masks), cell.stepper(states[0], training), states[0]
            if mask is None and not self.return_sequences:
                _, states = recurrence.recur(lambda *args: ((), step(*args)[1]), sequences, states, unroll=self.unroll)
                return states[0], states
        else:

            def step(x: Any, states: Any) -> tuple[Any, Any]:
                return call_cell(cell, x, states, training, constants)

            # A trial outside the loop shows what the outputs are like, and draws the masks that all steps share.
            sample, _ = step(nest.map_structure(lambda x: x[0], sequences), states)
        zeroes = self.zero_output_for_mask and not self._is_fused()
        held = () if mask is None or zeroes else nest.map_structure(constants_.zeros_like, sample)
        outputs, states = recurrence.recur(step, sequences, states, mask, held, unroll=self.unroll)
        if not self.return_sequences:
            return nest.map_structure(lambda y: y[-1], outputs), states
        return outputs if self.time_major else nest.map_structure(recurrence.transpose_batch_time, outputs), states

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        mask = nest.flatten(mask)[0] if self.return_sequences else None
        return [mask, *[None] * len(self.states)] if self.return_state else mask

    def compute_output_shape(self, input_shape: Any) -> Any:
        batch, both = self._axes(input_shape)
        leading = both if self.return_sequences else batch
        shapes = nest.map_structure(lambda size: leading.concatenate(TensorShape(size)), output_sizes(self.cell))
        return [*as_list(shapes), *self._state_shapes(batch)] if self.return_state else shapes

    def get_config(self) -> dict[str, Any]:
        config = super().get_config() | {"time_major": self.time_major}
        return config | {"zero_output_for_mask": True} if self.zero_output_for_mask else config

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls(**config | {"cell": deserialize(config["cell"], custom_objects)} if "cell" in config else config)


class _Standard(RNN):
    """A layer that makes its own cell."""

    kind: str
    _is_pure = True

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "hard_sigmoid",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        unit_forget_bias: bool = True,
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        implementation: int = 1,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        reset_after: bool = False,
        **kwargs: Any,
    ) -> None:
        given, make = locals(), CELLS[self.kind]
        names = inspect.getfullargspec(make.__init__).args[1:]
        cell = make(**{name: given[name] for name in names}, dtype=kwargs.get("dtype"))
        options = return_sequences, return_state, go_backwards, stateful, unroll
        super().__init__(cell, *options, activity_regularizer=activity_regularizer, **kwargs)
        self.input_spec = [InputSpec(ndim=3)]

    def _gains_by_replay(self, inputs: Any, mask: Any) -> bool:
        return True

    def _settings(self, training: Any) -> tuple[Any, ...] | None:
        both = super()._settings(training), self.cell._settings(training)
        return both if all(both) and not self.stateful else None


for _name in inspect.getfullargspec(StandardCell.__init__).args[1:]:
    setattr(_Standard, _name, property(operator.attrgetter(f"cell.{_name}")))


class _Version2(_Standard):
    """Where TensorFlow 2.0 could use a fused kernel, it drops inputs anew each step, and zeroes no masked output."""

    def _is_fused(self) -> bool:
        graph, cell = get_default_graph(), self.cell
        fits = cell.activation is activations.tanh and cell.recurrent_activation is activations.sigmoid
        fits = fits and cell.use_bias and not cell.recurrent_dropout and (self.kind == "LSTM" or cell.reset_after)
        return bool(fits and not self.unroll and (graph.is_eager or graph.is_function))

    def _dropped(self, inputs: Any, training: Any) -> Any:
        masks = self.cell.input_masks(inputs, training) if self.cell.dropout and self._is_fused() else []
        return inputs * masks[0] if masks else inputs


def _layer(kind: str) -> Any:
    model = type(kind, (_Standard,), {"kind": kind, "__doc__": f"`RNN` with a `{kind}Cell`."})
    return variant((model,), [f"keras.layers.{kind}"], NOT_TAKEN[kind])


def _second_version(first: Any, **last: Any) -> None:
    """Its `time_major` comes before the last argument."""

    def __init__(self: Any, **kwargs: Any) -> None:
        first.__init__(self, **kwargs)

    __init__.__signature__ = signature(first.__init__, without=last)  # type: ignore[attr-defined]
    model = type(first.kind, (first, _Version2), {"__init__": __init__, "__doc__": first.__doc__})
    variant((model,), [f"compat.v2.keras.layers.{first.kind}"], **DEFAULTS_OF_2, time_major=False, **last)


_layer("SimpleRNN")
_second_version(_layer("GRU"), reset_after=True)
_second_version(_layer("LSTM"), unroll=False)
