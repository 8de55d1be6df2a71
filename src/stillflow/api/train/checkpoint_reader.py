"""Looking into checkpoints."""

import os
from typing import Any

from tensorboard.compat.proto import types_pb2

from stillflow.api.compat import as_text
from stillflow.api.namespace import export
from stillflow.core.dtypes import DType
from stillflow.core.narrow import as_fetched
from stillflow.formats.checkpoints import state
from stillflow.formats.checkpoints.reading import open_checkpoint
from stillflow.formats.files import local

_HOMES = "train", "pywrap_tensorflow", "python.pywrap_tensorflow"


def _paths(name: str) -> tuple[str, ...]:
    return f"train.{name}", f"contrib.framework.{name}"


@export(*(f"{home}.NewCheckpointReader" for home in _HOMES))
class CheckpointReader:
    """The tensors of a checkpoint, by their names."""

    def __init__(self, filepattern: Any) -> None:
        self._reader = open_checkpoint(local(filepattern))

    def has_tensor(self, tensor_str: str | bytes) -> bool:
        return as_text(tensor_str) in self._reader.stored

    def get_tensor(self, tensor_str: str | bytes) -> Any:
        """A tensor's value."""
        with self._reader as reader:
            return as_fetched(reader.read(as_text(tensor_str)))

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: list(stored.shape) for name, stored in self._reader.stored.items()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        return {name: stored.dtype for name, stored in self._reader.stored.items()}

    def debug_string(self) -> bytes:
        """A line for each tensor, with its name, dtype and shape."""
        return "".join(
            f"{name} ({types_pb2.DataType.Name(stored.type_number)}) [{','.join(map(str, stored.shape))}]\n"
            for name, stored in sorted(self._reader.stored.items())
        ).encode()


def named_or_latest(ckpt_dir_or_file: Any) -> str:
    """The path of a checkpoint, which for a folder is its newest."""
    if not os.path.isdir(path := local(ckpt_dir_or_file)):
        return path
    if (latest := state.latest(path)) is None:
        raise ValueError(f"the folder {path} has no file named 'checkpoint' that lists a checkpoint which exists")
    return latest


@export(*_paths("load_checkpoint"))
def load_checkpoint(ckpt_dir_or_file: Any) -> CheckpointReader:
    """A reader for a checkpoint, or for the newest one in a folder."""
    return CheckpointReader(named_or_latest(ckpt_dir_or_file))


@export(*_paths("load_variable"))
def load_variable(ckpt_dir_or_file: Any, name: str) -> Any:
    """The value of one variable in a checkpoint."""
    return load_checkpoint(ckpt_dir_or_file).get_tensor(name.removesuffix(":0"))


@export(*_paths("list_variables"))
def list_variables(ckpt_dir_or_file: Any) -> list[tuple[str, list[int]]]:
    """The name and shape of each tensor in a checkpoint."""
    return sorted(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())
