"""Files that are written whole or not at all."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import BinaryIO

from stillflow.formats.os_errors import reporting


def temporary_name(path: str) -> str:
    """An unused name beside `path`, hidden so that no pattern for `path` and its kin matches it."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.{os.urandom(6).hex()}.tmp")


@contextlib.contextmanager
def staged(path: str) -> Iterator[BinaryIO]:
    """A new file beside `path`, which is gone after the block unless the block has `publish`ed it."""
    temporary = temporary_name(path)
    with reporting(path):
        try:
            with open(temporary, "xb") as file:
                yield file
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.remove(temporary)


def seal(file: BinaryIO) -> None:
    """Closes a file once its bytes are on the disk."""
    if not file.closed:
        file.flush()
        os.fsync(file.fileno())
        file.close()


def publish(file: BinaryIO, path: str) -> None:
    """Seals a staged file and puts it in the place of `path`, in one step."""
    seal(file)
    os.replace(file.name, path)
    sync_folder(os.path.dirname(path))


def sync(path: str) -> None:
    """Waits until a file's bytes are on the disk."""
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def syncing(file: BinaryIO) -> Iterator[None]:
    """Has the disk take a file's bytes while the block is still writing more, which shortens the wait at the end."""
    done, failures = threading.Event(), []

    def keep_up() -> None:
        try:
            while not done.wait(0.02):
                os.fsync(file.fileno())
        except OSError as error:
            failures.append(error)

    thread = threading.Thread(target=keep_up)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    if failures:
        raise failures[0]


def sync_folder(folder: str) -> None:
    """Makes renames survive a power cut, where the system can: Windows and some network drives cannot."""
    with contextlib.suppress(OSError):
        sync(folder or ".")


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block ends well. Until then `path` is as it was."""
    with staged(path) as file:
        yield file
        publish(file, path)


def write(path: str, data: bytes) -> None:
    """Replaces the file at `path`, whose folder exists."""
    with replacing(path) as file:
        file.write(data)
