"""A recurrent layer in both directions."""

import operator
from typing import Any, Self

from stillflow.api import arrays, nest
from stillflow.api.arguments import as_list
from stillflow.api.keras import backend, serialization
from stillflow.api.keras.layer import deserialize, is_built_in, serialize
from stillflow.api.keras.recurrent import RNN, given_arguments
from stillflow.api.keras.wrappers import Wrapper
from stillflow.api.namespace import export
from stillflow.core import releases
from stillflow.core.graph import get_default_graph
from stillflow.core.shapes import TensorShape

_MERGES: dict[str | None, Any] = {
    "concat": lambda a, b: arrays.concat([a, b], -1),
    "sum": operator.add,
    "mul": operator.mul,
    "ave": lambda a, b: (a + b) / 2,
    None: lambda a, b: [a, b],
}


def _copy(layer: Any, **changes: Any) -> Any:
    own = {type(part).__name__: type(part) for part in layer._with_inner_layers() if not is_built_in(type(part))}
    with serialization.custom_object_scope(own):
        return type(layer).from_config(layer.get_config() | changes)


@export("keras.layers.Bidirectional")
class Bidirectional(Wrapper):
    """Merges the outputs of two copies of a recurrent layer, one of which starts from the end."""

    supports_masking = True

    def __init__(
        self,
        layer: Any,
        merge_mode: str | None = "concat",
        weights: Any = None,
        backward_layer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(layer, weights=weights, **kwargs)
        if not isinstance(layer, RNN) or not isinstance(backward_layer, RNN | None):
            raise ValueError(f"Bidirectional wraps recurrent layers, not {backward_layer or layer!r}")
        if merge_mode not in _MERGES:
            raise ValueError(f"merge_mode must be one of {list(_MERGES)}, not {merge_mode!r}")
        del self._holders["layer"]  # It is only a model for the copies.
        self.merge_mode, self._backward_config = merge_mode, backward_layer and serialize(backward_layer)
        self.forward_layer = _copy(layer)
        self.backward_layer = backward_layer or _copy(layer, go_backwards=not layer.go_backwards)
        if self.backward_layer.go_backwards == layer.go_backwards:
            raise ValueError("the forward and backward layers must differ in go_backwards")
        for name in "stateful", "return_sequences", "return_state":
            if getattr(layer, name) != getattr(self.backward_layer, name):
                raise ValueError(f"the forward and backward layers must agree on {name}")
        self.stateful, self.return_sequences, self.return_state = (
            layer.stateful,
            layer.return_sequences,
            layer.return_state,
        )
        repeats_outputs = backend.is_standalone() or releases.KERAS_TRAINS_IN_ITS_FIRST_FORM
        for direction, part in ("forward", self.forward_layer), ("backward", self.backward_layer):
            part._name = f"{direction}_{part.name}"
            part.zero_output_for_mask = layer.return_sequences and not repeats_outputs

    def build(self, input_shape: Any = None) -> None:
        for layer in self.forward_layer, self.backward_layer:
            if not layer.built:
                layer._dtype = layer._dtype or self._dtype
                with get_default_graph().name_scope(layer.name):
                    layer.build(input_shape)
                layer.built = True
        self.built = True

    def reset_states(self) -> None:
        """Sets the states of both directions to zero."""
        self.forward_layer.reset_states()
        self.backward_layer.reset_states()

    def __call__(self, inputs: Any, initial_state: Any = None, constants: Any = None, **kwargs: Any) -> Any:
        inputs, given = given_arguments(inputs, initial_state, constants)
        return super().__call__(inputs, **given, **kwargs)

    def call(
        self, inputs: Any, training: Any = None, mask: Any = None, initial_state: Any = None, constants: Any = None
    ) -> Any:
        starts: Any = None, None
        if initial_state is not None:
            half, odd = divmod(len(initial_state), 2)
            if odd:
                raise ValueError("initial_state must list the forward layer's states and then the backward layer's")
            starts = initial_state[:half], initial_state[half:]
        forward, backward = (
            as_list(layer(inputs, start, constants, training=training, mask=mask))
            for layer, start in zip((self.forward_layer, self.backward_layer), starts, strict=True)
        )
        if self.return_sequences:
            backward[0] = arrays.reverse(backward[0], [0 if self.backward_layer.time_major else 1])
        merged = _MERGES[self.merge_mode](forward[0], backward[0])
        return [*as_list(merged), *forward[1:], *backward[1:]] if self.return_state else merged

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        masks = [nest.flatten(mask)[0] if self.return_sequences else None] * (1 if self.merge_mode else 2)
        masks += [None] * (2 * len(self.forward_layer.states) * self.return_state)
        return masks if len(masks) > 1 else masks[0]

    def compute_output_shape(self, input_shape: Any) -> Any:
        layers = self.forward_layer, self.backward_layer
        forward, backward = (as_list(layer.compute_output_shape(input_shape)) for layer in layers)
        shapes = forward[:1] if self.merge_mode else [forward[0], backward[0]]
        if self.merge_mode == "concat":
            *leading, size = forward[0].as_list()
            shapes = [TensorShape([*leading, size + backward[0].as_list()[-1]])]
        shapes += forward[1:] + backward[1:]
        return shapes if len(shapes) > 1 else shapes[0]

    def get_config(self) -> dict[str, Any]:
        config = {
            name: value for name, value in super().get_config().items() if name not in ("weights", "backward_layer")
        }
        return config | {"backward_layer": self._backward_config} if self._backward_config else config

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        backward = config.get("backward_layer") and deserialize(config["backward_layer"], custom_objects)
        return super().from_config(config | {"backward_layer": backward}, custom_objects)
