"""The text file, usually named `checkpoint`, that lists the checkpoints of a folder."""

import ntpath
import os
from typing import Any

from google.protobuf import text_format

from stillflow.formats import atomic, protos
from stillflow.formats.checkpoints import files
from stillflow.formats.checkpoints.reader import parsing

CheckpointState = protos.message(
    "CheckpointState",
    model_checkpoint_path="1: string",
    all_model_checkpoint_paths="2: repeated string",
    all_model_checkpoint_timestamps="3: repeated double",
    last_preserved_timestamp="4: double",
)


def file_name(folder: str, name: str | None) -> str:
    return os.path.join(folder, name or "checkpoint")


def read(folder: str, name: str | None = None) -> Any:
    """The folder's `CheckpointState`, with paths that lead to the files from here. None if there is none."""
    if not os.path.isfile(path := file_name(folder, name)):
        return None
    with parsing(path), open(path, encoding="utf-8-sig") as file:
        try:
            state = text_format.Merge(file.read(), CheckpointState())
        except text_format.ParseError as error:
            raise ValueError(error) from None
        if not state.model_checkpoint_path or "\0" in "".join(
            [state.model_checkpoint_path, *state.all_model_checkpoint_paths]
        ):
            raise ValueError("it names no checkpoint")
    state.model_checkpoint_path = _locate(folder, state.model_checkpoint_path)
    state.all_model_checkpoint_paths[:] = [_locate(folder, written) for written in state.all_model_checkpoint_paths]
    return state


def _locate(folder: str, written: str) -> str:
    """Where the path leads nowhere, the folder may have moved, or come from another system."""
    spellings = written, written.replace("\\", "/"), ntpath.basename(written)
    places = [os.path.join(folder, spelling) for spelling in spellings]
    return next(filter(files.exists, places), places[0])


def write(folder: str, state: Any, name: str | None = None) -> None:
    atomic.write(file_name(folder, name), text_format.MessageToString(state, as_utf8=False).encode())


def latest(folder: str, name: str | None = None) -> str | None:
    """The prefix of the folder's newest checkpoint, if it has one."""
    state = read(folder, name)
    return state.model_checkpoint_path if state and files.exists(state.model_checkpoint_path) else None
