"""Opening a checkpoint of either format."""

import os
from typing import NamedTuple

from tensorboard.compat.proto import types_pb2

from stillflow.core import errors
from stillflow.formats.checkpoints import files
from stillflow.formats.checkpoints.bundle import BundleReader
from stillflow.formats.checkpoints.reader import Reader
from stillflow.formats.checkpoints.single_file import SingleFileReader

_SUFFIXES = ".index", ".meta", ".data-"


def open_checkpoint(path: str) -> Reader:
    """The checkpoint with this prefix, or in the V1 files that it names."""
    if os.path.isfile(files.index_name(path)):
        return BundleReader(path)
    for prefix in (path.rpartition(suffix)[0] for suffix in _SUFFIXES):
        if os.path.isfile(path) and os.path.isfile(files.index_name(prefix)):
            raise errors.DataLossError(None, None, f"{path} is only one file of a checkpoint; name it as {prefix}")
    if paths := files.v1_files(path):
        return SingleFileReader(path, paths)
    raise errors.NotFoundError(None, None, f"Failed to find any matching files for {path}")


class Listing(NamedTuple):
    """A stored tensor, whose size is in bytes."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    size: int


def list_tensors(path: str) -> list[Listing]:
    """A checkpoint's tensors by name. Of their data, only strings in the V1 format are read."""
    with open_checkpoint(path) as reader:
        return [
            Listing(name, type_name(stored.type_number), stored.shape, reader.size(name))
            for name, stored in sorted(reader.stored.items())
        ]


def type_name(number: int) -> str:
    """The name of any of TensorFlow's dtypes."""
    name: str = types_pb2.DataType.Name(number).removeprefix("DT_").lower()
    return {"half": "float16", "float": "float32", "double": "float64"}.get(name, name)
