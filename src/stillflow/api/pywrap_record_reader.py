"""The reader through which TensorBoard follows a growing file, once it finds a `tensorflow` to import."""

import contextlib
from collections.abc import Iterator
from typing import Any

from stillflow.api.arguments import refuse
from stillflow.api.namespace import export
from stillflow.core.errors import OutOfRangeError
from stillflow.formats import records
from stillflow.formats.files import local


@export("errors.raise_exception_on_not_ok_status")
def raise_exception_on_not_ok_status() -> contextlib.AbstractContextManager[None]:
    """stillflow raises its errors directly, so there is no status to check."""
    return contextlib.nullcontext()


@export("pywrap_tensorflow.PyRecordReader_New", "python.pywrap_tensorflow.PyRecordReader_New")
class RecordReader:
    """After the end of its file or a record that is not yet whole, it tries again from the same place."""

    def __init__(self, filename: Any, start_offset: int, compression_type: Any, status: Any = None) -> None:
        refuse(compression_type=compression_type or None)
        self._path, self._offset, self._record = local(filename), start_offset, b""
        self._batch: Iterator[bytes] = iter(())

    def GetNext(self) -> None:
        if (record := next(self._batch, None)) is None:
            self._batch = iter(next(records.batches(self._path, offset=self._offset), ()))
            if (record := next(self._batch, None)) is None:
                raise OutOfRangeError(None, None, f"{self._path} has no more records")
        self._record = record
        self._offset += len(record) + records.FRAMING

    def record(self) -> bytes:
        return self._record
