"""The functions of a `Lambda` layer in a file. Keras stores bytecode, which would crash any other Python."""

import base64
import marshal
import sys
import types
import zlib
from importlib.util import MAGIC_NUMBER
from typing import Any

import numpy as np

from stillflow.api import namespace
from stillflow.api.keras.serialization import get_custom_objects

_ROLES = "function", "output_shape", "mask"


def _check(code: bytes) -> int:
    """It fits only whole bytecode of this Python."""
    return zlib.crc32(MAGIC_NUMBER + code)


def _stored(function: Any) -> tuple[str, Any]:
    if getattr(function, "__module__", "").partition(".")[0] == "stillflow":
        paths = [path for path, value in namespace.all_names().items() if value is function]
        if paths:
            return "tensorflow", paths[0]
    if not isinstance(function, types.FunctionType):
        return "function", getattr(function, "__name__", type(function).__name__)
    code = marshal.dumps(function.__code__)
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    parts = {"code": base64.b64encode(code).decode(), "check": _check(code), "module": function.__module__}
    values = {"defaults": function.__defaults__, "keywords": function.__kwdefaults__, "closure": cells}
    return "lambda", parts | {key: _packed(value) for key, value in values.items()}


def _packed(value: Any) -> Any:
    """The values that a function holds, in a form that keeps their types through JSON."""
    match value:
        case np.ndarray() | np.generic():
            return {"array": [value.tolist(), value.dtype.str]}
        case types.ModuleType():
            return {"module": value.__name__}
        case types.FunctionType():
            return {"function": _stored(value)}
        case list() | tuple():
            return {"list" if isinstance(value, list) else "tuple": list(map(_packed, value))}
        case dict():
            return {"dict": list(map(_packed, value.items()))}
        case None | int() | float() | str():
            return value
    raise TypeError(f"cannot save a Lambda layer whose function holds {value!r}; save the weights alone")


def _unpacked(value: Any) -> Any:
    match value:
        case {"array": [elements, dtype]}:
            return np.array(elements, dtype)[()]
        case {"module": name}:
            return _module(name)
        case {"function": [kind, stored]}:
            return _revived(kind, stored)
        case {"list": items} | {"tuple": items} | {"dict": items}:
            return {"list": list, "tuple": tuple, "dict": dict}[next(iter(value))](map(_unpacked, items))
    return value


def _module(name: str) -> Any:
    root, _, inner = name.partition(".")
    return namespace.module(inner) if root == "tensorflow" else __import__(name, fromlist=["__name__"])


def _revived(kind: str, stored: Any) -> Any:
    """The function, or None if it cannot be had here."""
    if kind == "function":
        return get_custom_objects().get(stored)
    if kind == "tensorflow":
        return namespace.all_names().get(stored)
    if not isinstance(stored, dict) or _check(code := base64.b64decode(stored["code"])) != stored["check"]:
        return None
    usual = {"tf": namespace.module(""), "K": namespace.module("keras.backend"), "np": np}
    names = usual | getattr(sys.modules.get(stored["module"]), "__dict__", {}) | get_custom_objects()
    cells = tuple(map(types.CellType, _unpacked(stored["closure"])))
    function = types.FunctionType(marshal.loads(code), names, None, _unpacked(stored["defaults"]), cells)
    function.__kwdefaults__ = _unpacked(stored["keywords"])
    return function


def store(config: dict[str, Any]) -> dict[str, Any]:
    """A `Lambda`'s configuration with data in the place of its functions."""
    config = dict(config)
    for role in _ROLES:
        if callable(config.get(role)):
            config[f"{role}_type"], config[role] = _stored(config[role])
    return config


def _argument(value: Any) -> Any:
    return np.array(value["value"]) if isinstance(value, dict) and value.get("type") == "ndarray" else value


def revive(config: dict[str, Any]) -> dict[str, Any]:
    """Undoes `store`. A custom object that is named after the layer replaces its function."""
    config = {key: value for key, value in config.items() if not key.endswith("module")}
    name, given = config.get("name"), get_custom_objects()
    for role in _ROLES:
        if (kind := config.pop(f"{role}_type", "raw")) == "raw":
            continue
        config[role] = given[name] if role == "function" and name in given else _revived(kind, config[role])
        # An output shape can be found by calling the function.
        if config[role] is None and role != "output_shape":
            cause = "bytecode of another Python, which cannot run here" if kind == "lambda" else "a name alone"
            remedy = f"pass custom_objects={{{name!r}: the_function}}, or " * (role == "function")
            raise ValueError(
                f"the {role} of the Lambda layer {name!r} is stored as {cause}; "
                f"{remedy}build the model in code and use load_weights"
            )
    arguments = (config.get("arguments") or {}).items()
    return config | {"arguments": {key: _argument(x) for key, x in arguments}}
