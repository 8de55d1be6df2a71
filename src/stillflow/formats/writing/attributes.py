"""Python values as `AttrValue` messages."""

from typing import Any

import numpy as np

from stillflow.core.dtypes import DType
from stillflow.formats.tensors import write_shape, write_tensor
from stillflow.ops.text import as_bytes

_PLAIN: dict[str, tuple[str, Any]] = {
    "type": ("type", int),
    "int": ("i", int),
    "bool": ("b", bool),
    "float": ("f", float),
    "string": ("s", as_bytes),
}
_MESSAGES: dict[str, Any] = {"shape": write_shape, "tensor": write_tensor}
_KINDS: dict[Any, str] = {
    DType: "type",
    bool: "bool",
    int | np.integer: "int",
    float: "float",
    str | bytes: "string",
    np.ndarray: "tensor",
}


def write_attr(into: Any, kind: str, value: Any) -> None:
    """`kind` is the attribute's type as TensorFlow spells it, such as "list(int)"."""
    if kind in _PLAIN:
        field, convert = _PLAIN[kind]
        setattr(into, field, convert(value))
    elif kind in _MESSAGES:
        _MESSAGES[kind](value, getattr(into, kind))
    else:
        into.list.SetInParent()
        if (inner := kind[5:-1]) in _PLAIN:
            field, convert = _PLAIN[inner]
            getattr(into.list, field).extend(map(convert, value))
        else:
            for item in value:
                _MESSAGES[inner](item, getattr(into.list, inner).add())


def kind_of(value: Any) -> str | None:
    """The type of an attribute that no signature declares. None for an object of this process, such as a function."""
    if not isinstance(value, list | tuple):
        return next((kind for types, kind in _KINDS.items() if isinstance(value, types)), None)
    kinds = set(map(kind_of, value)) or {"int"}
    return f"list({kinds.pop()})" if len(kinds) == 1 and kinds <= _PLAIN.keys() else None
