"""Models as JSON and YAML text."""

import json
from typing import Any

import numpy as np

from stillflow.api.keras import layer, serialization, stored_functions
from stillflow.api.namespace import KERAS_VERSION, export
from stillflow.core.dtypes import DType
from stillflow.core.shapes import Dimension, TensorShape

ORIGIN = {"keras_version": KERAS_VERSION, "backend": "tensorflow"}


def _plain(value: Any) -> Any:
    if hasattr(value, "get_config"):
        return serialization.serialize(value)
    match value:
        case np.ndarray() | np.generic():
            return value.tolist()
        case TensorShape():
            return value.as_list()
        case Dimension():
            return value.value
        case DType():
            return value.name
    if callable(value) and hasattr(value, "__name__"):
        return value.__name__
    raise TypeError(f"a configuration cannot hold {value!r}, which has no form in JSON")


def _storable(config: Any) -> Any:
    if isinstance(config, list):
        return [_storable(item) for item in config]
    if not isinstance(config, dict):
        return config
    if config.get("class_name") == "Lambda":
        return config | {"config": stored_functions.store(config["config"])}
    return {key: _storable(value) for key, value in config.items()}


def dumps(config: Any, **options: Any) -> str:
    return json.dumps(_storable(config), default=_plain, **options)


def to_json(model: Any, **options: Any) -> str:
    return dumps(layer.serialize(model) | ORIGIN, **options)


def to_yaml(model: Any, **options: Any) -> str:
    import yaml

    return str(yaml.safe_dump(json.loads(to_json(model)), **options))


@export("keras.models.model_from_config")
def model_from_config(config: Any, custom_objects: Any = None) -> Any:
    """A new model from a class name and a configuration."""
    if not isinstance(config, dict):
        raise TypeError(f"expected a dictionary, not a {type(config).__name__}; see also Sequential.from_config")
    return layer.deserialize(config, custom_objects)


@export("keras.models.model_from_json")
def model_from_json(json_string: str | bytes, custom_objects: Any = None) -> Any:
    """A new model from what `to_json` gave."""
    text = json_string.removeprefix("\ufeff") if isinstance(json_string, str) else json_string
    return model_from_config(json.loads(text), custom_objects)


@export("keras.models.model_from_yaml")
def model_from_yaml(yaml_string: Any, custom_objects: Any = None) -> Any:
    """A new model from what `to_yaml` gave. Of Python's own tags, only tuples and strings are read."""
    import yaml

    loader: Any = type("Loader", (yaml.SafeLoader,), {})
    loader.add_constructor("tag:yaml.org,2002:python/tuple", lambda own, node: own.construct_sequence(node, True))
    loader.add_constructor("tag:yaml.org,2002:python/unicode", loader.construct_scalar)
    return model_from_config(yaml.load(yaml_string, loader), custom_objects)
