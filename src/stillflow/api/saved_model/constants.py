"""The names that SavedModels agree on."""

from collections.abc import Callable
from typing import Any, TypeVar

from stillflow.api.namespace import export, publish
from stillflow.formats import saved_models

_T = TypeVar("_T")

MAIN_OP_KEY, LEGACY_INIT_OP_KEY = "saved_model_main_op", "legacy_init_op"
CLASSIFY, PREDICT, REGRESS = (f"tensorflow/serving/{method}" for method in ("classify", "predict", "regress"))
SERVING, DEFAULT_SIGNATURE = "serve", "serving_default"


def paths(module: str, name: str, *flat: str) -> list[str]:
    """A name in its module, that module's place in TensorFlow's source, and the names it has outside the module."""
    return [f"saved_model.{module}.{name}", f"python.saved_model.{module}.{name}", *(f"saved_model.{n}" for n in flat)]


def export_from(module: str) -> Callable[[_T], _T]:
    """Publishes a function in a module of `tf.saved_model`, and beside it."""

    def decorate(function: Any) -> Any:
        return export(*paths(module, function.__name__, function.__name__))(function)

    return decorate


_CONSTANTS: dict[str, dict[str, Any]] = {
    "constants": {
        "ASSETS_DIRECTORY": saved_models.ASSETS,
        "ASSETS_KEY": saved_models.ASSETS_KEY,
        "LEGACY_INIT_OP_KEY": LEGACY_INIT_OP_KEY,
        "MAIN_OP_KEY": MAIN_OP_KEY,
        "SAVED_MODEL_FILENAME_PB": saved_models.BINARY_NAME,
        "SAVED_MODEL_FILENAME_PBTXT": saved_models.TEXT_NAME,
        "SAVED_MODEL_SCHEMA_VERSION": 1,
        "VARIABLES_DIRECTORY": saved_models.VARIABLES,
        "VARIABLES_FILENAME": saved_models.VARIABLES,
    },
    "signature_constants": {
        "CLASSIFY_INPUTS": "inputs",
        "CLASSIFY_METHOD_NAME": CLASSIFY,
        "CLASSIFY_OUTPUT_CLASSES": "classes",
        "CLASSIFY_OUTPUT_SCORES": "scores",
        "DEFAULT_SERVING_SIGNATURE_DEF_KEY": DEFAULT_SIGNATURE,
        "PREDICT_INPUTS": "inputs",
        "PREDICT_METHOD_NAME": PREDICT,
        "PREDICT_OUTPUTS": "outputs",
        "REGRESS_INPUTS": "inputs",
        "REGRESS_METHOD_NAME": REGRESS,
        "REGRESS_OUTPUTS": "outputs",
    },
    "tag_constants": {"GPU": "gpu", "SERVING": SERVING, "TPU": "tpu", "TRAINING": "train"},
}
for _module, _values in _CONSTANTS.items():
    for _name, _value in _values.items():
        publish(_value, *paths(_module, _name, _name))
