"""A layer that is made of layers: by a graph of their calls, or by a subclass's `call`."""

import inspect
from typing import Any, Self

from stillflow.api import constants, math, nest
from stillflow.api.arguments import either
from stillflow.api.keras import backend, nodes, topology
from stillflow.api.keras.layer import Layer, map_shapes
from stillflow.api.keras.op_layers import AddLoss, AddMetric
from stillflow.api.keras.topology import Topology
from stillflow.api.keras.weights import CONTAINERS, Owner, current, distinct, items_of
from stillflow.api.namespace import export
from stillflow.api.variables import Variable
from stillflow.core import releases
from stillflow.core.apply import convert
from stillflow.core.eager_tensor import EagerTensor
from stillflow.core.shapes import TensorShape

_HOLD_WEIGHTS = Owner, *CONTAINERS
_NOT_CHECKPOINTED = "_layers", "inputs", "outputs", "input_names", "output_names"
_FEW_INPUTS = 1 << 14
"""With more elements than this, the arithmetic outweighs the dispatch of ops."""


@export("python.keras.engine.network.Network")
class Network(Layer):
    """With inputs and outputs, the layers between them. Otherwise a subclass keeps layers as attributes."""

    _is_pure = True
    _is_sequential = False
    _topology: Topology | None = None
    inputs: Any = None
    outputs: Any = None
    input_names: Any = None
    output_names: Any = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = dict(zip(("inputs", "outputs", "name"), args, strict=False)) | kwargs
        inputs, outputs = (
            either(f"{x}s", given.pop(f"{x}s", None), x, given.pop(x, None)) for x in ("input", "output")
        )
        if outputs is not None and inputs is None:
            raise ValueError("a functional model needs its inputs as well as its outputs")
        super().__init__(**{"autocast": False, **given} if outputs is not None else given)
        if outputs is not None:
            self._connect_ends(inputs, outputs)

    def _connect_ends(self, inputs: Any, outputs: Any) -> None:
        found = Topology(inputs, outputs)
        names = [nodes.history_of(y).layer.name for y in found.flat_outputs]
        vars(self).update(
            _topology=found,
            inputs=found.flat_inputs,
            outputs=found.flat_outputs,
            input_names=[nodes.history_of(x).layer.name for x in found.flat_inputs],
            output_names=[f"{x}_{n}" if (n := names[:i].count(x)) else x for i, x in enumerate(names)],
            built=True,
            _autocast=False,
        )
        self._layers = found.layers
        own = nodes.Node(self, found.inputs, found.outputs)
        self._inbound_nodes[:] = [own, *self._inbound_nodes[1:-1]]

    @property
    def _is_graph_network(self) -> bool:
        return self._topology is not None

    @property
    def _is_made_of_layers(self) -> bool:
        """Whether it is Sequential or functional, so that its layers describe it. A subclass's `call` is code."""
        return self._is_sequential or self._is_graph_network

    @property
    def layers(self) -> list[Any]:
        """Standalone Keras gives the list itself, and programs pop the last layers off it."""
        return self._layers if self._topology is not None and backend.is_standalone() else self._tracked_layers

    def get_layer(self, name: str | None = None, index: int | None = None) -> Any:
        """The layer at a place in `layers`, or else the one of a name."""
        layers = self.layers
        if index is not None:
            if index >= len(layers):
                raise ValueError(f"the model has {len(layers)} layers, so none at index {index}")
            return layers[index]
        if (found := next((layer for layer in layers if layer.name == name), None)) is None:
            raise ValueError(f"No such layer: {name}; the model has {[layer.name for layer in layers]}")
        return found

    @property
    def trainable(self) -> bool:
        return self._trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        if backend.is_standalone() and not releases.VERSION_2:  # There the layers keep their own flags.
            self._trainable = trainable
            return
        Layer.trainable.fset(self, trainable)  # type: ignore[attr-defined]
        for layer in vars(self).get("_layers", ()):
            layer.trainable = trainable

    @property
    def stateful(self) -> bool:
        return vars(self).get("stateful") or any(layer.stateful for layer in self._tracked_layers)

    @stateful.setter
    def stateful(self, stateful: bool) -> None:
        vars(self)["stateful"] = stateful

    def reset_states(self) -> None:
        """Sets the states of all stateful layers to zero."""
        for layer in self._tracked_layers:
            if layer.stateful and hasattr(layer, "reset_states"):
                layer.reset_states()

    @property
    def state_updates(self) -> list[Any]:
        stateful = [layer for layer in self._tracked_layers if layer.stateful]
        return [op for layer in stateful for op in getattr(layer, "state_updates", layer.updates)]

    @property  # type: ignore[misc]
    def trainable_weights(self) -> list[Variable]:
        return distinct(self._inner_weights("trainable_weights") + self._trainable_weights) if self._trainable else []

    @property  # type: ignore[misc]
    def non_trainable_weights(self) -> list[Variable]:
        fixed = self._inner_weights("non_trainable_weights") + self._non_trainable_weights
        frozen = [] if self._trainable else self._inner_weights("trainable_weights") + self._trainable_weights
        return distinct(frozen + fixed)

    @property
    def weights(self) -> list[Variable]:
        return distinct(self._inner_weights("weights") + self._trainable_weights + self._non_trainable_weights)

    def _inner_weights(self, kind: str) -> list[Variable]:
        """The "weights", "trainable_weights" or "non_trainable_weights" of the layers and containers that it holds."""
        found: list[Variable] = []
        for name, held in self._holders.items():
            for item in held if name == "_layers" else (held,):
                found += self._weights_of(item, kind)
        return found

    def _weights_of(self, held: Any, kind: str) -> Any:
        """As in TensorFlow, a container is like a layer, whose own variables come after those of its layers."""
        if isinstance(held, Owner):
            return getattr(held, kind)
        if not isinstance(held, CONTAINERS):
            return ()
        if kind == "weights":
            return self._weights_of(held, "trainable_weights") + self._weights_of(held, "non_trainable_weights")
        found = []
        for item in items_of(held):
            if isinstance(item, _HOLD_WEIGHTS):  # A model may also keep long lists of numbers.
                found += self._weights_of(item, kind)
        for item in held.values() if isinstance(held, dict) else held:
            if isinstance(item, Variable) and item.trainable == (kind == "trainable_weights") and self._came_late(item):
                found.append(item)
        return found

    def _came_late(self, variable: Variable) -> bool:
        """Whether it was put into a container that was an attribute already. Standalone Keras overlooks those."""
        return not (self._owns(variable) or backend.is_standalone())

    def _checkpointed(self) -> dict[str, Any]:
        found = {name: value for name, value in super()._checkpointed().items() if name not in _NOT_CHECKPOINTED}
        layers, named = vars(self).get("_layers", ()), {}
        weighted = [layer for layer in layers if layer.weights]
        for number, layer in enumerate(layers):
            if layer in weighted:
                named[f"layer_with_weights-{weighted.index(layer)}"] = layer
            named[f"layer-{number}"] = layer
        return named | found

    def _build_for(self, inputs: Any) -> None:
        if type(self).build is not Network.build:
            super()._build_for(inputs)
        self.built = True

    def build(self, input_shape: Any) -> None:
        """Makes the weights, by a call on placeholders of this shape."""
        if self._topology is None and current.state is None:
            self._on_placeholders(input_shape)
        self.built = True

    def _takes_training(self) -> bool:
        return "training" in inspect.signature(self.call).parameters

    def _on_placeholders(self, input_shape: Any, dtype: Any = None) -> Any:
        phase = {"training": False} if self._takes_training() else {}
        with nodes.symbolic_graph().as_default():
            inputs = map_shapes(lambda shape: constants.placeholder(dtype or backend.floatx(), shape), input_shape)
            return self.call(inputs, **phase)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return nest.map_structure(lambda y: TensorShape(y.shape), self._on_placeholders(input_shape))

    def call(self, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        if self._topology is None:
            raise NotImplementedError(f"{type(self).__name__} needs inputs and outputs, or else a `call` method")
        flat = self._topology.flatten(inputs)
        for place, (x, like) in enumerate(zip(flat, self._topology.flat_inputs, strict=True)):
            x = convert(x)
            flat[place] = math.cast(x, like.dtype) if x.dtype is not like.dtype and x.dtype.is_floating else x
        for x, its_mask in zip(flat, nest.flatten(mask), strict=False):
            if its_mask is not None:
                vars(x)["_keras_mask"] = its_mask
        with current.handing_down(training):
            return self._topology.run(flat)

    def _called_layers(self) -> list[Any]:
        """Those that `call` runs, if it does nothing else."""
        return [] if self._topology is None else self._topology.plainly_called()

    def _gains_by_replay(self, inputs: Any, mask: Any) -> bool:
        """A trace would lose the masks."""
        for x in nest.flatten(inputs):
            if type(x) is not EagerTensor or x.spec.value.size > _FEW_INPUTS:
                return False
        return mask is None

    def _settings(self, training: Any) -> tuple[Any, ...] | None:
        """Its own attributes do not count, since `fit` sets some."""
        layers = self._called_layers()
        inner = [layer._settings(training) for layer in layers]
        if layers and all(inner) and super()._settings(training):
            return self._topology, self._trainable, *layers, *inner
        return None

    def _append(self, layer: Layer, tensor: Any) -> bool:
        """Makes a tensor from outside any call part of the graph of layers, if it can be."""
        if self._topology is None or current.state is not None or not nodes.is_derived(tensor):
            return False
        self._topology.extend([layer(tensor)])
        return True

    def _add_loss(self, loss: Any) -> None:
        if not (nodes.is_derived(loss) and self._append(AddLoss(), loss)):
            super()._add_loss(loss)

    def add_metric(self, value: Any, aggregation: str | None = None, name: str | None = None) -> None:
        if not (nodes.is_derived(value) and self._append(AddMetric(aggregation, name), value)):
            super().add_metric(value, aggregation, name)

    def get_config(self) -> dict[str, Any]:
        if self._topology is None:
            raise NotImplementedError(f"{type(self).__name__} is a subclass, so it must define get_config")
        return {"name": self.name, **self._topology.get_config()}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        inputs, outputs, layers = topology.from_config(config, custom_objects)
        model = cls(inputs=inputs, outputs=outputs, name=config.get("name"))
        assert model._topology is not None
        model._topology.extend([layer.output for layer in layers if isinstance(layer, AddLoss | AddMetric)])
        model._topology.layers.sort(key=layers.index)
        return model

    def summary(self, line_length: int | None = None, positions: Any = None, print_fn: Any = None) -> None:
        """Prints the layers, with their output shapes and numbers of parameters."""
        from stillflow.api.keras.model_summary import print_summary

        print_summary(self, line_length, positions, print_fn)

    def save(self, filepath: Any, *args: Any, **kwargs: Any) -> None:
        """The same as `keras.models.save_model`."""
        from stillflow.api.keras import saving

        saving.save_model(self, filepath, *args, **kwargs)

    def save_weights(self, filepath: Any, overwrite: bool = True, save_format: str | None = None) -> None:
        """Writes the weights, as HDF5 or as a checkpoint."""
        from stillflow.api.keras import saving

        saving.save_weights(self, filepath, overwrite, save_format)

    def load_weights(self, filepath: Any, by_name: bool = False, **kwargs: Any) -> Any:
        """Reads what `save_weights` or `save` wrote."""
        from stillflow.api.keras import saving

        return saving.load_weights(self, filepath, by_name, **kwargs)

    def to_json(self, **kwargs: Any) -> Any:
        """The configuration as JSON text."""
        from stillflow.api.keras import configurations

        return configurations.to_json(self, **kwargs)

    def to_yaml(self, **kwargs: Any) -> Any:
        """The configuration as YAML text."""
        from stillflow.api.keras import configurations

        return configurations.to_yaml(self, **kwargs)


@export("contrib.eager.Network")
class EagerNetwork(Network):
    """The forerunner of subclassed models, whose layers are declared with `track_layer`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name=name)
        self._declared: list[Layer] = []

    def track_layer(self, layer: Layer) -> Layer:
        """Makes the layer's variables the network's, and returns the layer."""
        if not isinstance(layer, Layer):
            raise TypeError(f"a network tracks layers, not {layer!r}")
        self._declared.append(layer)
        return layer
