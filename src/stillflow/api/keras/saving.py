"""Saving and loading Keras models and their weights: as HDF5, as checkpoints and as SavedModels."""

import json
import os
from typing import Any

import numpy as np

from stillflow.api import nest
from stillflow.api.arguments import refuse
from stillflow.api.keras import backend, configurations, layer, optimizers, serialization
from stillflow.api.keras.convolutional import Conv
from stillflow.api.keras.cudnn_recurrent import in_layout_of
from stillflow.api.keras.network import Network
from stillflow.api.keras.op_layers import AddLoss, AddMetric
from stillflow.api.keras.optimizer import Optimizer
from stillflow.api.keras.recurrent import RNN
from stillflow.api.namespace import export, module
from stillflow.api.tf_logging import get_logger
from stillflow.core import releases
from stillflow.core.errors import UnsupportedError
from stillflow.core.spec import Array
from stillflow.formats import hdf5

_HDF5_ENDINGS = ".h5", ".hdf5", ".keras"
_Stored = dict[str, list[Array]]
"""The weights of each layer, by its name."""


def _path(filepath: Any) -> Any:
    return os.fsdecode(filepath) if isinstance(filepath, bytes | os.PathLike) else filepath


def _is_hdf5(path: Any, save_format: str | None, by_default: bool) -> bool:
    if save_format is None:
        return by_default or backend.is_standalone() or not isinstance(path, str) or path.endswith(_HDF5_ENDINGS)
    if (name := save_format.lower().strip()) not in ("tf", "tensorflow", "h5", "hdf5", "keras"):
        raise ValueError(f"save_format must be 'tf' or 'h5', not {save_format!r}")
    return not name.startswith("t")


def _may_write(path: Any, overwrite: bool) -> bool:
    if overwrite or not (isinstance(path, str) and os.path.exists(path)):
        return True
    while (answer := input(f"{path} exists. Replace it? [y/n] ").strip().lower()) not in ("y", "n"):
        pass
    return answer == "y"


# Weights


def _weights(part: Any) -> list[Any]:
    return [*part.trainable_weights, *part.non_trainable_weights]


def _write_variables(group: Any, variables: list[Any]) -> None:
    hdf5.write_arrays(group, [variable.name for variable in variables], backend.batch_get_value(variables))


def _write_weights(group: Any, model: Any) -> None:
    held = {id(weight) for part in model.layers for weight in part.weights}
    if own := [weight.name for weight in model.weights if id(weight) not in held]:
        raise ValueError(f"HDF5 holds only the weights of layers, and would lose {own}; use save_format='tf'")
    hdf5.write_names(group, "layer_names", [part.name for part in model.layers])
    for key, text in configurations.ORIGIN.items():
        hdf5.write_text(group, key, text)
    # A layer's name may have a slash, so that its group lies in another's.
    for part in sorted(model.layers, key=lambda part: part.name):
        _write_variables(group.create_group(part.name), _weights(part))


def _read_weights(root: Any) -> tuple[_Stored, bool]:
    """Also whether Theano wrote them."""
    group = root.get("model_weights", root) if "layer_names" not in root.attrs else root
    stored = {name: hdf5.read_arrays(group[name]) for name in hdf5.read_names(group, "layer_names")}
    return {name: arrays for name, arrays in stored.items() if arrays}, hdf5.read_text(group, "backend") == "theano"


def _converted(part: Any, arrays: list[Array]) -> list[Array]:
    """The stored weights of a layer, with those of each recurrent layer within it in that one's layout."""
    places = {id(weight): place for place, weight in enumerate(_weights(part))}
    arrays = list(arrays)
    for inner in part._with_inner_layers() if len(places) == len(arrays) else ():
        own = [places[id(weight)] for weight in _weights(inner)] if isinstance(inner, RNN) else []
        for place, array in zip(own, in_layout_of(inner, [arrays[place] for place in own]), strict=True):
            arrays[place] = array
    return arrays


def _stored_among(part: Any, count: int) -> list[Any]:
    """Its weights. A file with fewer may be from a Keras that overlooks variables which were appended to a list."""
    if len(variables := _weights(part)) > count:
        owned = [v for v in variables if any(inner._owns(v) for inner in part._with_inner_layers())]
        if len(owned) == count:
            get_logger().warning("The file lacks the variables in the lists and dictionaries of %s", part.name)
            return owned
    return variables


def _set_weights(model: Any, stored: _Stored, is_theano: bool, by_name: bool = False, skip: bool = False) -> None:
    """Sets all or none."""
    parts = [part for part in model.layers if (part.name in stored if by_name else part.weights)]
    if not by_name and len(parts) != len(stored):
        hint = "" if model.built else "; call or build the model first"
        raise ValueError(f"the file has weights for {len(stored)} layers, but the model for {len(parts)}{hint}")
    pairs: list[tuple[Any, Array]] = []
    for part, name in zip(parts, [part.name for part in parts] if by_name else stored, strict=True):
        variables, arrays = _stored_among(part, len(stored[name])), _converted(part, stored[name])
        wanted, found = [tuple(v.shape.as_list()) for v in variables], [array.shape for array in arrays]
        if wanted != found:
            message = f"the weights of layer {part.name} have the shapes {wanted}, but {name} in the file has {found}"
            if not skip:
                raise ValueError(message)
            get_logger().warning("Skipping what does not fit: %s", message)
        if len(wanted) == len(found):
            pairs += [(v, x) for v, x, shape in zip(variables, arrays, wanted, strict=True) if x.shape == shape]
    if is_theano:  # Its convolutions mirror their kernels.
        kernels = {id(getattr(x, "kernel", None)) for x in model._with_inner_layers() if isinstance(x, Conv)}
        pairs = [(v, np.flip(x, tuple(range(x.ndim - 2))) if id(v) in kernels else x) for v, x in pairs]
    backend.batch_set_value(pairs)


def save_weights(model: Any, filepath: Any, overwrite: bool = True, save_format: str | None = None) -> None:
    path = _path(filepath)
    if _is_hdf5(path, save_format, by_default=False):
        if _may_write(path, overwrite):
            with hdf5.writing(path) as root:
                _write_weights(root, model)
    elif path.endswith(_HDF5_ENDINGS):
        raise ValueError(f"{path} is named as an HDF5 file, so it cannot have save_format={save_format!r}")
    elif _may_write(f"{path}.index", overwrite):
        from stillflow.api.train import checkpoint_state, object_checkpoint

        object_checkpoint.write_objects(model, path)
        checkpoint_state.write_state(os.path.dirname(path), path, [path], None, relative=True)


def load_weights(model: Any, filepath: Any, by_name: bool = False, skip_mismatch: bool = False) -> Any:
    path = _path(filepath)
    if skip_mismatch and not by_name:
        raise ValueError("skip_mismatch needs by_name=True")
    if not isinstance(path, str) or path.endswith(_HDF5_ENDINGS) or os.path.isfile(path):
        with hdf5.reading(path) as root:
            found = _read_weights(root)
        return _set_weights(model, *found, by_name, skip_mismatch)
    if by_name:
        raise NotImplementedError("a checkpoint is matched by the model's structure, so by_name needs an HDF5 file")
    from stillflow.api.train.object_checkpoint import LoadStatus

    return finish_restoring(model, LoadStatus(model, path).assert_nontrivial_match())


def finish_restoring(model: Any, status: Any) -> Any:
    """In a graph, restores the variables that exist now, and the others when Keras's session first meets them."""
    if not backend.runs_at_once():
        status.run_restore_ops(backend.get_session())
        backend.restore_later(model, status._restore_only)
    return status


# Whole models


def training_config(model: Any) -> dict[str, Any] | None:
    """The arguments of `compile`, if the model has an optimizer that can be described."""
    if (optimizer := getattr(model, "optimizer", None)) is None:
        return None
    if not isinstance(optimizer, Optimizer):
        get_logger().warning("The model is saved without its %s, so compile it after loading", type(optimizer).__name__)
        return None
    return {
        "loss": model.loss,
        "metrics": model._compile_metrics or [],
        "weighted_metrics": model._compile_weighted_metrics,
        "sample_weight_mode": model.sample_weight_mode,
        "loss_weights": model.loss_weights,
        "optimizer_config": serialization.serialize(optimizer),
    }


def compile_as(model: Any, config: dict[str, Any]) -> None:
    """Undoes `training_config`."""

    def revived(value: Any, family: str) -> Any:
        if isinstance(value, dict) and "class_name" in value:
            return module(f"keras.{family}").deserialize(value)
        if nest.is_nested(value):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            found = {key: revived(item, family) for key, item in items}
            return found if isinstance(value, dict) else list(found.values())
        own = serialization.get_custom_objects().get(value, value)
        return own() if isinstance(own, type) else own

    model.compile(
        optimizers.deserialize(config["optimizer_config"]),
        revived(config["loss"], "losses"),
        revived(config.get("metrics"), "metrics"),
        config.get("loss_weights"),
        config.get("sample_weight_mode"),
        revived(config.get("weighted_metrics"), "metrics"),
    )


def _set_optimizer_weights(model: Any, arrays: list[Array]) -> None:
    """Standalone Keras may store no count of steps, and may store slots that are not in use."""
    model._make_train_function()
    arrays = arrays if arrays[0].ndim == 0 else [np.zeros((), np.int64), *arrays]
    try:
        model.optimizer.set_weights(arrays[: len(model.optimizer.weights)])
    except ValueError as error:
        get_logger().warning("The optimizer starts afresh, because its saved state does not fit: %s", error)


@export("keras.models.save_model")
def save_model(
    model: Any,
    filepath: Any,
    overwrite: bool = True,
    include_optimizer: bool = True,
    save_format: str | None = None,
    signatures: Any = None,
    options: Any = None,
) -> None:
    """Writes a model with its weights and optimizer. The default is HDF5, or under 2.0 a SavedModel."""
    path = _path(filepath)
    if not _may_write(path, overwrite):
        return
    if not _is_hdf5(path, save_format, by_default=not releases.VERSION_2):
        from stillflow.api.saved_model import keras_models, save

        if not all(weight.holds_value for weight in model.weights):
            raise UnsupportedError(
                "a Keras model becomes a SavedModel only in eager mode: call tf.enable_eager_execution() first, "
                "or use save_format='h5' or tf.saved_model.simple_save"
            )
        save.write(model, path, signatures, options, keras_models.described(model, include_optimizer))
        return
    refuse(signatures=signatures, options=options)
    if not model._is_made_of_layers:
        raise NotImplementedError("HDF5 cannot describe a subclassed model; use save_weights, or save_format='tf'")
    texts = configurations.ORIGIN | {"model_config": configurations.dumps(_described(model))}
    if training := include_optimizer and training_config(model):
        texts["training_config"] = configurations.dumps(training)
    with hdf5.writing(path) as root:
        for key, text in texts.items():
            hdf5.write_text(root, key, text)
        _write_weights(root.create_group("model_weights"), model)
        if training and model.optimizer.weights:
            _write_variables(root.create_group("optimizer_weights"), model.optimizer.weights)


def _described(model: Any) -> Any:
    """A row of layers cannot tell of a loss or metric that was added as a tensor, so such a model is functional."""
    is_a_row = model._is_sequential and model._is_graph_network
    if is_a_row and any(isinstance(part, AddLoss | AddMetric) for part in model._topology.layers):
        return {"class_name": "Model", "config": Network.get_config(model)}
    return layer.serialize(model)


def model_config(model: Any) -> Any:
    """For a SavedModel, whose inputs are fixed: a `Sequential` that learnt its input from data states it."""
    described = layer.serialize(model)
    if not model._is_graph_network and model.inputs and described["config"].get("layers"):
        described["config"]["layers"][0]["config"]["batch_input_shape"] = [None, *model.inputs[0].shape.as_list()[1:]]
    return described


@export("keras.models.load_model")
def load_model(filepath: Any, custom_objects: Any = None, compile: bool = True) -> Any:
    """Reads what `save_model` wrote. Like a program, a file can run code: load only those that you trust."""
    with serialization.custom_object_scope(custom_objects or {}):
        if isinstance(path := _path(filepath), str) and os.path.isdir(path):
            from stillflow.api.saved_model import keras_models

            return keras_models.load(path, compile)
        with hdf5.reading(path) as root:
            config, training = (
                json.loads(hdf5.read_text(root, f"{x}_config") or "null") for x in ("model", "training")
            )
            weights = _read_weights(root)
            state = hdf5.read_arrays(root["optimizer_weights"]) if compile and "optimizer_weights" in root else []
        if config is None:
            raise ValueError(f"{path} holds only weights; build the model and use load_weights")
        model = configurations.model_from_config(config)
        _set_weights(model, *weights)
        if compile and training:
            compile_as(model, training)
            if state:
                _set_optimizer_weights(model, state)
        return model
