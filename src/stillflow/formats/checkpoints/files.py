"""Which files make up a checkpoint."""

import contextlib
import glob
import os
import re
import time

from stillflow.formats import atomic
from stillflow.formats.os_errors import reporting

_SHARDS = re.compile(r"-\?{5}-of-(\d{5})$")
_ABANDONED_SECONDS = 600


def index_name(prefix: str) -> str:
    return prefix + ".index"


def shard_name(prefix: str, shard: int, count: int) -> str:
    return f"{prefix}-{shard:05d}-of-{count:05d}"


def data_name(prefix: str, shard: int, count: int) -> str:
    return shard_name(prefix + ".data", shard, count)


def meta_name(prefix: str, suffix: str = "meta") -> str:
    return f"{_SHARDS.sub('', prefix)}.{suffix}"


def data_files(prefix: str, count: int | None = None) -> list[str]:
    """The V2 data files that exist: all, or those of a checkpoint with so many."""
    digits = "[0-9]" * 5
    return sorted(glob.glob(f"{glob.escape(prefix)}.data-{digits}-of-{digits if count is None else f'{count:05d}'}"))


def v1_files(pattern: str) -> list[str]:
    """The file of this name, or else those that it matches."""
    if os.path.isfile(pattern):
        return [pattern]
    # Programs put brackets in the names of their runs, and mean no pattern by them.
    return sorted(filter(os.path.isfile, glob.glob(pattern.replace("[", "[[]"))))


def exists(prefix: str) -> bool:
    """Whether there is a checkpoint of either format."""
    return os.path.isfile(index_name(prefix)) or bool(v1_files(prefix))


def modified(prefix: str) -> float | None:
    """When the checkpoint was written, if it exists."""
    found = [index_name(prefix)] if os.path.isfile(index_name(prefix)) else v1_files(prefix)
    return os.path.getmtime(found[0]) if found else None


def make_durable(prefix: str) -> None:
    """Waits until all of a checkpoint is on the disk, where a power cut cannot harm it."""
    for path in data_files(prefix):
        with reporting(path):
            atomic.sync(path)


def remove(prefix: str, is_v2: bool, meta_suffix: str | None) -> None:
    """Deletes a checkpoint. The index goes first, so that nothing half deleted passes for one."""
    if is_v2:
        paths = [index_name(prefix), *data_files(prefix)]
    elif match := _SHARDS.search(prefix):
        paths = [shard_name(prefix[: match.start()], shard, int(match[1])) for shard in range(int(match[1]))]
    else:
        paths = [prefix]
    for path in [*paths, *([meta_name(prefix, meta_suffix)] if meta_suffix else [])]:
        with reporting(path), contextlib.suppress(FileNotFoundError):
            os.remove(path)


def tidy(prefix: str, count: int) -> None:
    """After a save with so many V2 data files, deletes what earlier saves under that name have left."""
    if not count:
        remove(prefix, is_v2=True, meta_suffix=None)  # It would be restored in preference to the new one.
    folder, name = os.path.split(prefix)
    temporary = re.compile(rf"\.+{re.escape(name)}(\.index|\.meta|\.data-\d+-of-\d+)?(\.[0-9a-f]{{12}}\.tmp)+")
    with contextlib.suppress(OSError):
        for path in set(data_files(prefix)) - set(data_files(prefix, count)):
            os.remove(path)
        for entry in filter(temporary.fullmatch, os.listdir(folder or ".")):
            if os.path.getmtime(path := os.path.join(folder, entry)) < time.time() - _ABANDONED_SECONDS:
                os.remove(path)
