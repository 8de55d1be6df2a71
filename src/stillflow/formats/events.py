"""Event files, which TensorBoard reads."""

import contextlib
import itertools
import os
import platform
import threading
import time
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto import event_pb2

from stillflow.core.errors import DataLossError
from stillflow.formats import records
from stillflow.formats.os_errors import reporting


class EventFile:
    """A new file. It holds nothing back, so a program that exits or is killed loses no event."""

    def __init__(self, directory: str, suffix: str, stem: str = "events") -> None:
        with reporting(directory):
            os.makedirs(directory or ".", exist_ok=True)
        now = time.time()
        # Two writers may start in one second, and TensorBoard reads files in the order of their names.
        for second in itertools.count(int(now)):
            self._path = os.path.abspath(
                os.path.join(directory, f"{stem}.out.tfevents.{second}.{platform.node()}{suffix}")
            )
            with reporting(directory), contextlib.suppress(FileExistsError), open(self._path, "x"):
                break
        self._lock = threading.Lock()
        self.append(event_pb2.Event(wall_time=now, file_version="brain.Event:2"))

    def add(self, step: Any, **content: Any) -> None:
        """Appends an event of this moment."""
        self.append(event_pb2.Event(wall_time=time.time(), step=0 if step is None else int(step), **content))

    def append(self, event: Any) -> None:
        # Programs empty their log directory after they have made a writer.
        if not os.path.exists(self._path):
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
        with self._lock, reporting(self._path), open(self._path, "ab") as file:
            file.write(records.frame(event.SerializeToString()))


def read(path: str) -> Iterator[Any]:
    """The events of a file."""
    for number, record in enumerate(itertools.chain.from_iterable(records.batches(path))):
        try:
            yield event_pb2.Event.FromString(record)
        except DecodeError:
            raise DataLossError(None, None, f"{path}: record {number} is not an event") from None
