"""Event files, which TensorBoard reads."""

import contextlib
import itertools
import os
import platform
import threading
import time
from typing import Any

from tensorboard.compat.proto import event_pb2

from stillflow.formats.records import frame


class EventFile:
    """A new file. It holds nothing back, so a program that exits or is killed loses no event."""

    def __init__(self, directory: str, suffix: str) -> None:
        os.makedirs(directory or ".", exist_ok=True)
        now = time.time()
        # Two writers may start in one second, and TensorBoard reads files in the order of their names.
        for second in itertools.count(int(now)):
            self._path = os.path.abspath(
                os.path.join(directory, f"events.out.tfevents.{second}.{platform.node()}{suffix}")
            )
            with contextlib.suppress(FileExistsError), open(self._path, "x"):
                break
        self._lock = threading.Lock()
        self.append(event_pb2.Event(wall_time=now, file_version="brain.Event:2"))

    def append(self, event: Any) -> None:
        # Programs empty their log directory after they have made a writer.
        if not os.path.exists(self._path):
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
        with self._lock, open(self._path, "ab") as file:
            file.write(frame(event.SerializeToString()))
