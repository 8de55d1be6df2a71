"""Handles, which keep a tensor's value from one run for later ones."""

import itertools
import weakref
from typing import Any

import numpy as np

from stillflow.api.arguments import TensorLike
from stillflow.api.constants import placeholder
from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.narrow import as_fetched
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Tensor
from stillflow.ops import resources
from stillflow.ops.text import host_op, shown

_serials = itertools.count()
_living: "weakref.WeakValueDictionary[str, TensorHandle]" = weakref.WeakValueDictionary()
_kept: dict[str, "TensorHandle"] = {}


class TensorHandle:
    """What a run gives for `get_session_handle`. The value lasts as long as this object does."""

    def __init__(self, value: Array) -> None:
        self.handle, self._value = f"GetSessionHandle;{next(_serials)};/cpu:0", np.array(value)
        _living[self.handle] = self

    def __str__(self) -> str:
        return self.handle

    def eval(self) -> Any:
        """The value."""
        return as_fetched(_find(self.handle.encode())._value.copy())

    def get_raw_handle(self) -> str:
        """The text to feed. From now on the value lasts until it is deleted."""
        _kept[self.handle] = self
        return self.handle

    def delete(self) -> None:
        """Forgets the value."""
        _kept.pop(self.handle, None)
        _living.pop(self.handle, None)


def _find(text: bytes) -> TensorHandle:
    if (found := _living.get(text.decode(errors="replace"))) is None:
        raise ValueError(f"no tensor has the handle {shown(text)}: it was deleted, or its TensorHandle is gone")
    return found


def _read(xp: ArrayModule, text: Array, *, dtype: dtypes.DType) -> Array:
    if (found := dtypes.of(value := _find(text.item())._value)) is not dtype:
        raise ValueError(f"the tensor behind the handle is {found.name}, and not {dtype.name}")
    return value


def _delete(xp: ArrayModule, text: Array) -> list[Array]:
    _find(text.item()).delete()
    return []


def _keep(xp: ArrayModule, value: Array) -> Array:
    return resources.boxed(TensorHandle(value))


host_op("_KeepTensor", "value: any", lambda value: Spec(dtypes.string, ()), _keep, effect=True)
host_op("_KeptTensor", "handle: string", lambda handle, *, dtype: Spec(dtype, None), _read, effect=True)
host_op("_DropTensor", "handle: string", lambda handle: [], _delete, effect=True)


@export("get_session_handle")
def get_session_handle(data: TensorLike, name: str | None = None) -> Any:
    """A tensor that, when fetched, gives a `TensorHandle` for the value."""
    return apply("_KeepTensor", data, name=name or "GetSessionHandle")


@export("get_session_tensor")
def get_session_tensor(handle: Any, dtype: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """A placeholder for the text of any handle, and the value behind what it is fed."""
    text = placeholder(dtypes.string)
    return text, apply("_KeptTensor", text, dtype=dtypes.base(dtype), name=name or "GetSessionTensor")


@export("delete_session_tensor")
def delete_session_tensor(handle: Any, name: str | None = None) -> tuple[Tensor, Any]:
    """A placeholder for the text of any handle, and an op that forgets the value behind what it is fed."""
    text = placeholder(dtypes.string)
    return text, apply("_DropTensor", text, name=name or "DeleteSessionTensor")
