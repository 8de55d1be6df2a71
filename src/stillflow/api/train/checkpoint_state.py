"""Finding, listing and removing the checkpoints of a folder."""

import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from tensorboard.compat.proto.saver_pb2 import SaverDef

from stillflow.api.namespace import export, publish
from stillflow.core import errors
from stillflow.formats.checkpoints import files, state
from stillflow.formats.files import local

publish(state.CheckpointState, "python.training.checkpoint_state_pb2.CheckpointState")


@export("train.get_checkpoint_state")
def get_checkpoint_state(checkpoint_dir: Any, latest_filename: str | None = None) -> Any:
    """The `CheckpointState` that lists a folder's checkpoints, or None."""
    return state.read(local(checkpoint_dir), latest_filename)


@export("train.latest_checkpoint")
def latest_checkpoint(checkpoint_dir: Any, latest_filename: str | None = None) -> str | None:
    """The name of the newest checkpoint in a folder, or None."""
    return state.latest(local(checkpoint_dir), latest_filename)


@export("train.checkpoint_exists")
def checkpoint_exists(checkpoint_prefix: Any) -> bool:
    """Whether there is a checkpoint of this name, in either format."""
    return files.exists(local(checkpoint_prefix))


@export("train.get_checkpoint_mtimes")
def get_checkpoint_mtimes(checkpoint_prefixes: Iterable[Any]) -> list[float]:
    """When each of the checkpoints that exist was written."""
    return [when for prefix in checkpoint_prefixes if (when := files.modified(local(prefix))) is not None]


@export("train.remove_checkpoint")
def remove_checkpoint(
    checkpoint_prefix: Any, checkpoint_format_version: int = SaverDef.V2, meta_graph_suffix: str = "meta"
) -> None:
    """Deletes the files of a checkpoint."""
    files.remove(local(checkpoint_prefix), checkpoint_format_version == SaverDef.V2, meta_graph_suffix)


def discard(path: str, kept: Iterable[str], is_v2: bool = True, meta_suffix: str | None = None) -> None:
    """Deletes a checkpoint once the oldest of those that remain is safe. The save has succeeded even if this fails."""
    try:
        files.make_durable(next(filter(files.exists, kept), path))
        files.remove(path, is_v2, meta_suffix)
    except errors.OpError as error:
        warnings.warn(f"an old checkpoint could not be deleted: {error}", stacklevel=1)


def place(path: str) -> str:
    """One absolute spelling for all the ways to name a checkpoint."""
    folder, name = os.path.split(path)
    return os.path.normcase(os.path.join(os.path.realpath(folder), name))


@export("train.generate_checkpoint_state_proto")
def generate_checkpoint_state_proto(
    save_dir: Any,
    model_checkpoint_path: Any,
    all_model_checkpoint_paths: Iterable[Any] | None = None,
    all_model_checkpoint_timestamps: Sequence[float] | None = None,
    last_preserved_timestamp: float | None = None,
) -> Any:
    """A `CheckpointState`. If `save_dir` is relative, relative paths are stated from there."""
    folder, newest = local(save_dir), local(model_checkpoint_path)
    paths = list(map(local, all_model_checkpoint_paths or ()))
    paths += [] if paths[-1:] == [newest] else [newest]
    if all_model_checkpoint_timestamps and len(all_model_checkpoint_timestamps) != len(paths):
        raise ValueError(f"there are {len(all_model_checkpoint_timestamps)} timestamps for {len(paths)} checkpoints")
    if not os.path.isabs(folder):
        paths = [path if os.path.isabs(path) else os.path.relpath(path or ".", folder or ".") for path in paths]
    return state.CheckpointState(
        model_checkpoint_path=paths[-1],
        all_model_checkpoint_paths=paths,
        all_model_checkpoint_timestamps=all_model_checkpoint_timestamps,
        last_preserved_timestamp=last_preserved_timestamp,
    )


def write_state(
    folder: str, newest: str, paths: Iterable[str], name: str | None, *times: Any, relative: bool = False
) -> None:
    """Replaces a folder's list. With `relative`, it holds no absolute path."""
    if newest == state.file_name(folder, name):
        raise RuntimeError(f"{newest} is the file that lists the checkpoints; save under another name")
    if relative:
        newest, *paths = (os.path.relpath(path, folder or ".") for path in (newest, *paths))
    state.write(folder, generate_checkpoint_state_proto("." if relative else folder, newest, paths, *times), name)


@export("train.update_checkpoint_state")
def update_checkpoint_state(
    save_dir: Any,
    model_checkpoint_path: Any,
    all_model_checkpoint_paths: Iterable[Any] | None = None,
    latest_filename: str | None = None,
    all_model_checkpoint_timestamps: Sequence[float] | None = None,
    last_preserved_timestamp: float | None = None,
) -> None:
    """Replaces the list of a folder's checkpoints."""
    times = all_model_checkpoint_timestamps, last_preserved_timestamp
    write_state(
        local(save_dir), local(model_checkpoint_path), all_model_checkpoint_paths or (), latest_filename, *times
    )


@export("train.checkpoints_iterator", "contrib.training.checkpoints_iterator")
def checkpoints_iterator(
    checkpoint_dir: Any,
    min_interval_secs: float = 0,
    timeout: float | None = None,
    timeout_fn: Callable[[], bool] | None = None,
) -> Iterator[str]:
    """Yields each new latest checkpoint. It ends after a wait of `timeout` seconds, if `timeout_fn` agrees."""
    last = None
    while True:
        if (found := wait_for_new_checkpoint(checkpoint_dir, last, timeout=timeout)) is not None:
            earliest = time.monotonic() + min_interval_secs
            yield (last := found)
            time.sleep(max(earliest - time.monotonic(), 0))
        elif timeout_fn is None or timeout_fn():
            return


@export("contrib.training.wait_for_new_checkpoint")
def wait_for_new_checkpoint(
    checkpoint_dir: Any, last_checkpoint: str | None = None, seconds_to_sleep: float = 1, timeout: float | None = None
) -> str | None:
    """The folder's latest checkpoint once it is another than `last_checkpoint`, or None after `timeout` seconds."""
    start = time.monotonic()
    while (found := latest_checkpoint(checkpoint_dir)) in (None, last_checkpoint):
        if timeout is not None and time.monotonic() + seconds_to_sleep > start + timeout:
            return None
        time.sleep(seconds_to_sleep)
    return found
