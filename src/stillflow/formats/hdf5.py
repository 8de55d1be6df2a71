"""Keras's HDF5 files: texts and lists of names as attributes, and groups of arrays in a stated order."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stillflow.core.spec import Array
from stillflow.formats import atomic

_ATTRIBUTE_BYTES = 60_000
"""An attribute of fixed size must fit an object's header of 64 KB."""


@contextlib.contextmanager
def writing(target: Any) -> Iterator[Any]:
    """The root group of a path, which is replaced in one step, or of an open file or group."""
    import h5py

    if not isinstance(target, str):
        with contextlib.nullcontext(target) if isinstance(target, h5py.Group) else h5py.File(target, "w") as root:
            yield root
        return
    # Programs expect OSError here, which `atomic.replacing` would turn into TensorFlow's errors.
    temporary = atomic.temporary_name(target)
    try:
        with open(temporary, "x+b") as file:
            with h5py.File(file, "w") as root:
                yield root
            atomic.publish(file, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), target) from None
    finally:
        with contextlib.suppress(OSError):
            os.remove(temporary)


@contextlib.contextmanager
def reading(source: Any) -> Iterator[Any]:
    """The root group. The block should only read, since its errors are put down to the file."""
    import h5py

    if isinstance(source, str):
        open(source, "rb").close()
    try:
        with contextlib.nullcontext(source) if isinstance(source, h5py.Group) else h5py.File(source, "r") as root:
            yield root
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise OSError(f"{source} is damaged, or is not an HDF5 file of Keras: {error}") from None


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def read_text(group: Any, key: str) -> str | None:
    return _text(group.attrs[key]) if key in group.attrs else None


def write_text(group: Any, key: str, text: str) -> None:
    """With a fixed size if it fits, which TensorFlow can read under h5py 3 as well."""
    data = text.encode()
    group.attrs[key] = np.bytes_(data) if len(data) < _ATTRIBUTE_BYTES else data


def read_names(group: Any, key: str) -> list[str]:
    numbered = itertools.takewhile(group.attrs.__contains__, (f"{key}{n}" for n in itertools.count()))
    return [_text(name) for part in list(numbered) or [key] for name in group.attrs[part]]


def write_names(group: Any, key: str, names: Sequence[str]) -> None:
    array = np.array([name.encode() for name in names], "S")
    count = _ATTRIBUTE_BYTES // array.itemsize
    if len(array) <= count:
        group.attrs[key] = array
    else:
        group.attrs.update({f"{key}{start // count}": array[start:][:count] for start in range(0, len(array), count)})


def read_arrays(group: Any) -> list[Array]:
    return [np.asarray(group[name]) for name in read_names(group, "weight_names")]


def write_arrays(group: Any, names: Sequence[str], arrays: Sequence[Array]) -> None:
    """Eager variables may share a name, and are then numbered."""
    distinct = [f"{name}_{n}" if (n := names[:place].count(name)) else name for place, name in enumerate(names)]
    write_names(group, "weight_names", distinct)
    for name, array in zip(distinct, arrays, strict=True):
        group[name] = array
