"""Local files: their names, patterns for them, and writing that loses nothing at exit."""

import glob
import os
import re
import threading
import zlib
from multiprocessing.util import Finalize
from typing import Any

from stillflow.core.errors import FailedPreconditionError, UnimplementedError
from stillflow.formats.os_errors import reporting

CHUNK = 1 << 20
"""Bytes to read or write at once: few calls to the system, and still within a core's cache."""

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9.]+)://")


def local(path: Any) -> str:
    """A path as text, without any `file://`."""
    name = os.fsdecode(path)
    if (scheme := _SCHEME.match(name)) and scheme[1] != "file":
        message = f"stillflow uses local files only, not the scheme {scheme[0]} of {name!r}; copy the data, or mount it"
        raise UnimplementedError(None, None, message)
    return name.removeprefix("file://")


def read(path: Any) -> bytes:
    """All of a file."""
    with reporting(name := local(path)), open(name, "rb") as file:
        return file.read()


def matching(pattern: Any) -> list[str]:
    """The paths that match a shell pattern, hidden ones too, sorted. The folder that it starts in must exist."""
    text = local(pattern)
    if not text:
        return []
    folder = os.path.dirname(re.split(r"[*?[]" if os.name == "nt" else r"[*?[\\]", text)[0])
    with reporting(folder):
        os.scandir(folder or ".").close()
    if os.name != "nt":
        text = re.sub(r"\\(.)|\[\^", lambda found: glob.escape(found[1]) if found[1] else "[!", text)
    return sorted(glob.glob(text if folder else os.path.join(".", text), include_hidden=True))


class Sink:
    """A file being written, through a zlib compressor if one is given.

    It is closed once its owner is gone, or else as this process ends, even if that is a worker.
    """

    def __init__(
        self,
        owner: object,
        path: str,
        mode: str = "w",
        compressor: Any = None,
        flush_mode: int = zlib.Z_NO_FLUSH,
        chunk: int = CHUNK,
    ) -> None:
        self.path, self._compressor, self._flush_mode, self._chunk = path, compressor, flush_mode, chunk
        with reporting(path):
            # The buffers are ours, since Python's would be written again by each forked child as it exits.
            self._file = open(path, mode + "b", buffering=0)  # noqa: SIM115
        self._given = bytearray()
        self._ready = self._given if compressor is None else bytearray()
        self._lock = threading.RLock()
        self._finalizer = Finalize(owner, self.close, exitpriority=0)

    def write(self, data: bytes | memoryview) -> None:
        with self._lock:
            self._check_open()
            self._given += data
            if len(self._given) >= self._chunk:
                self._drain(self._flush_mode)

    def flush(self) -> None:
        """Readers then see all that was written."""
        with self._lock:
            self._check_open()
            self._drain(zlib.Z_SYNC_FLUSH)

    def tell(self) -> int:
        return self._file.tell() + len(self._ready)

    def close(self) -> None:
        with self._lock:
            if not self._file.closed:
                self._finalizer.cancel()
                with reporting(self.path), self._file:
                    self._drain(zlib.Z_FINISH)

    def _check_open(self) -> None:
        if self._file.closed:
            raise FailedPreconditionError(None, None, f"{self.path}; the writer is closed")

    def _drain(self, flush_mode: int) -> None:
        if self._compressor is not None:
            self._ready += self._compressor.compress(self._given) + self._compressor.flush(flush_mode)
            self._given.clear()
        with reporting(self.path):
            while self._ready:
                del self._ready[: self._file.write(self._ready)]
