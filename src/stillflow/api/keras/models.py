"""`Sequential`, and copies of models."""

from typing import Any, Self

import numpy as np

from stillflow.api import nest
from stillflow.api.arguments import as_list
from stillflow.api.keras import nodes
from stillflow.api.keras.input_layer import Input, InputLayer
from stillflow.api.keras.layer import Layer, deserialize, in_a_model, serialize
from stillflow.api.keras.model import Model
from stillflow.api.keras.network import Network
from stillflow.api.keras.op_layers import AddLoss, AddMetric, TensorFlowOpLayer
from stillflow.api.keras.weights import current
from stillflow.api.namespace import export


def _is_made_of_layers(layer: Any) -> bool:
    return isinstance(layer, Network) and layer._is_made_of_layers


def _declared_input(layer: Any) -> tuple[Any, Any]:
    """The shape with the batch, or None, and the dtype that a first layer says it takes."""
    while _is_made_of_layers(layer) and layer._layers:
        layer = layer._layers[0]
    return getattr(layer, "_batch_input_shape", None), layer.dtype


@export("keras.Sequential", "keras.models.Sequential")
class Sequential(Model):
    """Layers in a row. If the first states its input shape they are built at once, and otherwise at the first call."""

    _is_sequential = True
    _build_input_shape: Any = None
    _row: list[Layer]
    """The layers that were added."""

    def __init__(self, layers: Any = None, name: str | None = None) -> None:
        super().__init__(name=name, autocast=False)
        self._layers = []
        vars(self)["_row"] = []
        for layer in as_list(layers or []):
            self.add(layer)

    @property
    def layers(self) -> list[Any]:
        return [layer for layer in self._tracked_layers if not isinstance(layer, InputLayer)]

    def add(self, layer: Any) -> None:
        """Puts a layer at the end."""
        if (history := nodes.history_of(layer)) and isinstance(history.layer, InputLayer):
            layer = history.layer
        if not isinstance(layer, Layer):
            raise TypeError(f"a Sequential model is made of layers, and {layer!r} is not one")
        if isinstance(layer, InputLayer):
            if self._layers:
                raise ValueError("an input must come first in a Sequential model")
            self._connect_ends(layer.output, layer.output)
            return
        if not self._layers and (declared := _declared_input(layer))[0] is not None:
            self.add(Input(batch_shape=declared[0], dtype=declared[1], name=f"{layer.name}_input"))
        if self._topology is None:
            self._layers, self.built = [*self._layers, layer], False
            vars(self).update(inputs=None, outputs=None)
        else:
            if len(outputs := nest.flatten(layer(self.outputs[0]))) != 1:
                raise ValueError(f"layer {layer.name} has {len(outputs)} outputs, which takes a functional model")
            self._connect_ends(self.inputs, outputs)
        self._row.append(layer)

    def pop(self) -> None:
        """Removes the last layer."""
        if not self._row:
            raise TypeError("the model has no layers to remove")
        self._row.pop()
        if self._topology is None:
            self._layers = list(self._row)
            vars(self).update(inputs=None, outputs=None)
        else:
            self._connect_ends(self.inputs, nodes.history_of(self.outputs[0]).node.input_tensors)

    def _build_for(self, inputs: Any) -> None:
        if type(self).build is not Sequential.build:
            super()._build_for(inputs)
        self.built = True

    def build(self, input_shape: Any = None) -> None:
        if self._topology is None:
            if input_shape is None:
                raise ValueError("build needs an input shape, since the first layer states none")
            self._build_input_shape = tuple(input_shape)
            if current.state is None and self._starts_with_features():
                self._build_after_features()
            elif current.state is None:
                self._on_placeholders(input_shape, self._row[0].dtype if self._row else None)
            self.built = True

    def _starts_with_features(self) -> bool:
        return bool(self._row) and hasattr(self._row[0], "feature_columns")

    def _build_after_features(self) -> None:
        """No shape describes a dictionary of features, but the columns know their weights and their widths."""
        first, *others = self._row
        if not first.built:
            with first.name_scope:
                first.build(None)
        Sequential(others, self.name).build(first.compute_output_shape([None]))

    def _set_inputs(self, inputs: Any) -> None:
        """The configuration keeps their shape, so that a model which is made from it has weights."""
        super()._set_inputs(inputs)
        if self._build_input_shape is None and self._starts_with_features():
            self._build_input_shape = (None,)
        elif self._build_input_shape is None and not isinstance(inputs, dict):
            shapes = tuple((None, *x.shape.as_list()[1:]) for x in self.inputs if x.shape.rank)
            self._build_input_shape = shapes[0] if len(shapes) == 1 else shapes

    def call(self, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        if self._topology is not None:
            return super().call(inputs, training, mask)
        if mask is not None and not nest.is_nested(inputs):
            vars(inputs)["_keras_mask"] = mask
        with current.handing_down(training):
            for layer in self._row:
                inputs = layer(inputs, **in_a_model(layer))
        return inputs

    def _called_layers(self) -> list[Any]:
        return self._row if self._topology is None else super()._called_layers()

    def predict_proba(self, x: Any, batch_size: int = 32, verbose: int = 0) -> Any:
        """The same as `predict`."""
        return self.predict(x, batch_size, verbose)

    def predict_classes(self, x: Any, batch_size: int = 32, verbose: int = 0) -> Any:
        """The likeliest class of each sample. A single output is the probability of class 1."""
        scores = self.predict(x, batch_size, verbose)
        return scores.argmax(-1) if scores.shape[-1] > 1 else (scores > 0.5).astype(np.int32)

    def get_config(self) -> dict[str, Any]:
        layers = [serialize(layer) for layer in self._row]
        if layers and self._topology is not None:
            first = self._layers[0]
            if first.name == f"{self._row[0].name}_input" or first.dtype == self._row[0].dtype:
                layers[0]["config"]["batch_input_shape"] = first._batch_input_shape
            else:
                layers.insert(0, serialize(first))
        shape = {"build_input_shape": self._build_input_shape} if self._build_input_shape else {}
        return {"name": self.name, "layers": layers, **shape}

    @classmethod
    def from_config(cls, config: Any, custom_objects: Any = None) -> Self:
        config = config if isinstance(config, dict) else {"layers": config}
        model = cls(name=config.get("name"))
        for entry in config["layers"]:
            model.add(deserialize(entry, custom_objects))
        stated = model._starts_with_features() and config["layers"][0]["config"].get("batch_input_shape")
        if shape := config.get("build_input_shape") or stated:
            model.build(shape)
        return model


@export("keras.models.clone_model")
def clone_model(model: Any, input_tensors: Any = None, clone_function: Any = None) -> Any:
    """A model of the same form with new weights, or with whatever layers `clone_function` gives."""
    if not _is_made_of_layers(model):
        raise ValueError(f"only Sequential and functional models can be cloned, not {model!r}")

    def copy(layer: Any) -> Any:
        if clone_function is not None:
            return clone_function(layer)
        if _is_made_of_layers(layer):
            return clone_model(layer)
        return layer if isinstance(layer, TensorFlowOpLayer) else type(layer).from_config(layer.get_config())

    if input_tensors is not None:
        inputs = [x if nodes.history_of(x) else Input(tensor=x) for x in nest.flatten(input_tensors)]
    else:
        starts = [nodes.history_of(x).layer for x in model.inputs] if model._is_graph_network else []
        inputs = [InputLayer(**layer.get_config()).output for layer in starts]
    copies = {layer: copy(layer) for layer in model.layers if not isinstance(layer, InputLayer)}
    if isinstance(model, Sequential):
        return Sequential([*inputs, *map(copies.get, model._row)], model.name)
    outputs = model._topology.run(inputs, copies.get)
    clone: Any = Model(nest.pack_sequence_as(model._topology.inputs, inputs), outputs, name=model.name)
    clone._topology.extend([x.get_output_at(-1) for x in copies.values() if isinstance(x, AddLoss | AddMetric)])
    return clone
