"""The cells of Keras's recurrent layers."""

from typing import Any, Self

from stillflow.api import arrays, constants, linalg, nest, nn
from stillflow.api.arguments import refuse
from stillflow.api.keras import backend
from stillflow.api.keras.layer import BuiltIn, Layer, deserialize, is_our_function, map_shapes, serialize
from stillflow.api.keras.variants import takes, variant
from stillflow.api.namespace import export
from stillflow.api.rnn import recurrence
from stillflow.api.rnn.cell import RNNCell, first_state
from stillflow.api.rnn.recurrence import Step
from stillflow.core import releases
from stillflow.core.apply import convert
from stillflow.core.graph import get_default_graph
from stillflow.core.shapes import TensorShape


def check_cell(cell: Any) -> Any:
    """The cell, if it behaves as one."""
    for name in "call", "state_size":
        if not hasattr(cell, name):
            raise ValueError(f"{cell!r} is not a recurrent cell: it has no {name}")
    return cell


def build_cell(cell: Any, input_shape: Any) -> None:
    """Builds a cell within the scope of its layer. Those of `tf.nn` take a scope of their own when first called."""
    if isinstance(cell, Layer) and not isinstance(cell, RNNCell) and not cell.built:
        cell.build(input_shape)
        cell.built = True


def output_sizes(cell: Any) -> Any:
    """A cell that does not say gives outputs like its first state."""
    sizes = getattr(cell, "output_size", None)
    return nest.flatten(cell.state_size)[0] if sizes is None else sizes


def call_cell(cell: Any, inputs: Any, states: list[Any], training: Any, constants: Any) -> tuple[Any, list[Any]]:
    """One step of any kind of cell, with the states as a flat list."""
    sizes = cell.state_size
    if isinstance(cell, RNNCell):
        outputs, new = cell(inputs, nest.pack_sequence_as(sizes, states))
    else:
        given = {"training": training, "constants": constants}
        options = {name: value for name, value in given.items() if takes(type(cell).call, name)}
        if constants is None:
            options.pop("constants", None)
        outputs, new = cell.call(
            inputs, nest.pack_sequence_as(sizes, states) if nest.is_nested(sizes) else states, **options
        )
    return outputs, nest.flatten(new)


@export("keras.layers.AbstractRNNCell")
class AbstractRNNCell(Layer):
    """A base for cells, which define `state_size`, `output_size` and `call(inputs, states)`."""

    @property
    def state_size(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define state_size")

    @property
    def output_size(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define output_size")

    def get_initial_state(self, inputs: Any = None, batch_size: Any = None, dtype: Any = None) -> Any:
        """A state of zeros, for the batch of these inputs or else for this batch size and dtype."""
        return recurrence.zero_state(self.state_size, *recurrence.batch_and_dtype(inputs, batch_size, dtype))


@export("keras.layers.StackedRNNCells")
class StackedRNNCells(AbstractRNNCell):
    """Cells in a stack, each reading the output of the one before."""

    def __init__(self, cells: Any, **kwargs: Any) -> None:
        refuse(reverse_state_order=kwargs.pop("reverse_state_order", None) or None)
        super().__init__(**kwargs)
        self.cells = list(map(check_cell, cells))

    @property
    def state_size(self) -> Any:
        return tuple(cell.state_size for cell in self.cells)

    @property
    def output_size(self) -> Any:
        return output_sizes(self.cells[-1])

    def get_initial_state(self, inputs: Any = None, batch_size: Any = None, dtype: Any = None) -> Any:
        arguments = recurrence.batch_and_dtype(inputs, batch_size, dtype)
        return tuple(first_state(cell, *arguments) for cell in self.cells)

    def build(self, input_shape: Any) -> None:
        batch = nest.flatten(map_shapes(lambda shape: shape[:1], input_shape))[0]
        for cell in self.cells:
            build_cell(cell, input_shape)
            input_shape = nest.map_structure(lambda size: batch.concatenate(TensorShape(size)), output_sizes(cell))
        self.built = True

    def call(self, inputs: Any, states: Any, constants: Any = None, **kwargs: Any) -> Any:
        # As in TensorFlow, a layer does not hand `training` to a stack, whose cells then follow the learning phase.
        old, new, training = iter(nest.flatten(states)), [], kwargs.get("training")
        for cell in self.cells:
            inputs, part = call_cell(
                cell, inputs, [next(old) for _ in nest.flatten(cell.state_size)], training, constants
            )
            new += part
        return inputs, nest.pack_sequence_as(self.state_size, new)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"cells": list(map(serialize, self.cells))}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls(**config | {"cells": [deserialize(cell, custom_objects) for cell in config["cells"]]})


class StandardCell(BuiltIn):
    """A cell in two parts: `project` may take all steps at once, and `stepper` gives the rest of a step.

    Dropout keeps its masks until they are reset, which a layer does before each sequence. With `implementation=1`
    every gate has its own.
    """

    _gate_count, _state_count = 1, 1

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
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        implementation: int = 1,
        reset_after: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        dropout, recurrent_dropout = min(1.0, max(0.0, dropout)), min(1.0, max(0.0, recurrent_dropout))
        self._keep(locals())
        self.state_size: Any = [units] * self._state_count if self._state_count > 1 else units
        self.output_size = units
        self._masks: dict[str, Any] = {}

    get_initial_state = AbstractRNNCell.get_initial_state

    @property
    def _is_pure(self) -> bool:  # type: ignore[override]
        return not (self.dropout or self.recurrent_dropout) and is_our_function(self.recurrent_activation)

    def build(self, input_shape: Any) -> None:
        columns = self._gate_count * self.units
        self.kernel = self._weight("kernel", [self._known_size(input_shape, -1), columns])
        self.recurrent_kernel = self._weight("recurrent_kernel", [self.units, columns], "recurrent")
        self.bias: Any = self._make_bias(columns) if self.use_bias else None
        self.built = True

    def _make_bias(self, columns: int) -> Any:
        return self._weight("bias", [columns])

    def call(self, inputs: Any, states: Any, training: Any = None) -> Any:
        projected = self.project(inputs, self.input_masks(inputs, training))
        flat = nest.flatten(states)
        outputs, new = self.stepper(flat[0], training)(projected, flat)
        return outputs, new if nest.is_nested(states) else new[0]

    def input_masks(self, inputs: Any, training: Any) -> list[Any]:
        """The masks that `project` takes: none, one, or one for each gate."""
        return self._masks_in_use("dropout", inputs, training)

    def project(self, inputs: Any, masks: list[Any]) -> Any:
        """The inputs' share of the scores."""
        scores = _product(inputs, self._kernels(self.kernel, masks), masks)
        return scores if self.bias is None else nn.bias_add(scores, self._input_bias())

    def _input_bias(self) -> Any:
        return self.bias

    def stepper(self, h: Any, training: Any) -> Step:
        """A step from the projected inputs and the list of states. What does not vary is computed here, once."""
        masks = self._masks_in_use("recurrent_dropout", h, training)
        kernels = self._kernels(self.recurrent_kernel, masks)
        return lambda x, states: self._activate(x + _product(states[0], kernels, masks), states)

    def _activate(self, scores: Any, states: list[Any]) -> tuple[Any, list[Any]]:
        h = self.activation(scores)
        return h, [h]

    @staticmethod
    def _kernels(kernel: Any, masks: list[Any]) -> Any:
        return arrays.split(kernel, len(masks), 1) if len(masks) > 1 else [convert(kernel)]

    def _masks_in_use(self, kind: str, x: Any, training: Any) -> list[Any]:
        if not 0 < getattr(self, kind) < 1 or backend.resolve_phase(training) is False:
            return []
        return self._masks_for(kind, x, training, self._gate_count)[: None if self.implementation == 1 else 1]

    def _masks_for(self, kind: str, x: Any, training: Any, count: int) -> list[Any]:
        graph, rate = get_default_graph(), getattr(self, kind)
        if self._masks.get(kind, [None])[0] is not graph:
            ones = constants.ones_like(x)
            share = {"rate": rate} if releases.DROPOUT_TAKES_A_RATE else {"keep_prob": 1 - rate}

            def dropped() -> Any:
                return nn.dropout(ones, seed=backend.draw_seed(), **share)

            self._masks[kind] = graph, [backend.in_train_phase(dropped, ones, training) for _ in range(count)]
        return list(self._masks[kind][1])

    def _public_masks(self, kind: str, x: Any, training: Any, count: int) -> Any:
        masks = self._masks_for(kind, x, training, count) if getattr(self, kind) else [None]
        return masks if len(masks) > 1 else masks[0]

    def get_dropout_mask_for_cell(self, inputs: Any, training: Any, count: int = 1) -> Any:
        """The mask for the inputs, or a list of `count` masks. It is None if the rate is 0."""
        return self._public_masks("dropout", inputs, training, count)

    def get_recurrent_dropout_mask_for_cell(self, inputs: Any, training: Any, count: int = 1) -> Any:
        """Likewise for the state."""
        return self._public_masks("recurrent_dropout", inputs, training, count)

    def reset_dropout_mask(self) -> None:
        """Makes the next step draw new masks for the inputs."""
        self._masks.pop("dropout", None)

    def reset_recurrent_dropout_mask(self) -> None:
        """Likewise for the state."""
        self._masks.pop("recurrent_dropout", None)


def _product(x: Any, kernels: list[Any], masks: list[Any]) -> Any:
    """Each kernel's product with `x` under its mask, side by side. `x` may have a leading axis of steps."""

    def multiply(y: Any, kernel: Any) -> Any:
        if y.shape.rank != 3:
            return linalg.matmul(y, kernel)
        rows, columns = kernel.shape.as_list()
        flat = linalg.matmul(arrays.reshape(y, [-1, rows]), kernel)
        return arrays.reshape(flat, [recurrence.size_of(y, 0), recurrence.size_of(y, 1), columns])

    parts = [multiply(x * mask, kernel) for mask, kernel in zip(masks, kernels, strict=False)] or [
        multiply(x, *kernels)
    ]
    return arrays.concat(parts, -1) if len(parts) > 1 else parts[0]


class SimpleRNNCell(StandardCell):
    """activation(inputs @ kernel + state @ recurrent_kernel + bias) is both the output and the state."""


class LSTMCell(StandardCell):
    """A long short-term memory with the state [h, c]. The columns are input, forget, candidate and output."""

    _gate_count, _state_count = 4, 2

    def _make_bias(self, columns: int) -> Any:
        def initializer(shape: Any, dtype: Any) -> Any:
            first, rest = (self.bias_initializer([n * self.units], dtype=dtype) for n in (1, 2))
            return arrays.concat([first, constants.ones([self.units], dtype), rest], 0)

        return self._weight(
            "bias", [columns], initializer=initializer if self.unit_forget_bias else self.bias_initializer
        )

    def _activate(self, scores: Any, states: list[Any]) -> tuple[Any, list[Any]]:
        i, f, j, o = arrays.split(scores, 4, 1)
        h, c = recurrence.lstm((i, j, f, o), states[1], self.activation, self.recurrent_activation)
        return h, [h, c]


class GRUCell(StandardCell):
    """A gated recurrent unit. The columns are update, reset and candidate.

    With `reset_after`, the reset gate scales the state's product and not the state, and that product has its own bias.
    """

    _gate_count = 3

    def _make_bias(self, columns: int) -> Any:
        return self._weight("bias", [2, columns] if self.reset_after else [columns])

    def _input_bias(self) -> Any:
        return self.bias[0] if self.reset_after else self.bias

    def stepper(self, h: Any, training: Any) -> Step:
        masks = self._masks_in_use("recurrent_dropout", h, training)
        sizes = [2 * self.units, self.units]
        bias = self.bias[1] if self.reset_after and self.use_bias else None
        kernels = self._kernels(self.recurrent_kernel, masks)
        if not self.reset_after and len(kernels) == 1:
            kernels = arrays.split(kernels[0], sizes, 1)

        def step(x: Any, states: list[Any]) -> tuple[Any, list[Any]]:
            # A mask that the gates share applies to the state that is carried on, too.
            h, apart = (states[0] * masks[0], []) if len(masks) == 1 else (states[0], masks)
            gates, candidate = arrays.split(x, sizes, 1)
            if self.reset_after:
                scores = _product(h, kernels, apart)
                for_gates, inner = arrays.split(scores if bias is None else nn.bias_add(scores, bias), sizes, 1)
            else:
                for_gates = _product(h, kernels[:-1], apart[:-1])
            update, reset = map(self.recurrent_activation, arrays.split(gates + for_gates, 2, 1))
            inner = reset * inner if self.reset_after else _product(reset * h, kernels[-1:], apart[-1:])
            h = recurrence.blend(update, h, self.activation(candidate + inner))
            return h, [h]

        return step


NOT_TAKEN = {
    "SimpleRNN": ["recurrent_activation", "unit_forget_bias", "implementation", "reset_after"],
    "GRU": ["unit_forget_bias"],
    "LSTM": ["reset_after"],
}
DEFAULTS_OF_2: dict[str, Any] = {"recurrent_activation": "sigmoid", "implementation": 2}

CELLS = {
    kind: variant((model,), [f"keras.layers.{kind}Cell"], NOT_TAKEN[kind])
    for kind, model in (("SimpleRNN", SimpleRNNCell), ("GRU", GRUCell), ("LSTM", LSTMCell))
}
variant((CELLS["GRU"],), ["compat.v2.keras.layers.GRUCell"], **DEFAULTS_OF_2, reset_after=True)
variant((CELLS["LSTM"],), ["compat.v2.keras.layers.LSTMCell"], **DEFAULTS_OF_2)
