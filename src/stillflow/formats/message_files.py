"""Files that hold one protocol buffer message, as bytes or as text."""

import os
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from stillflow.core.errors import DataLossError
from stillflow.formats import atomic, files
from stillflow.formats.os_errors import reporting


def read_message(kind: Any, path: Any, as_text: bool | None = None) -> Any:
    """A message of some class. Unless told, it tries both forms."""
    data, reasons = files.read(path), []
    for is_text in (False, True) if as_text is None else (as_text,):
        try:
            return text_format.Merge(data.decode(), kind()) if is_text else kind.FromString(data)
        except (DecodeError, text_format.ParseError, ValueError, TypeError, RecursionError) as error:
            reasons.append(f"as {'text' if is_text else 'bytes'}: {str(error)[:200]}")
    raise DataLossError(
        None, None, f"{files.local(path)} is not a {kind.__name__}, or is damaged ({'; '.join(reasons)})"
    )


def write_message(message: Any, path: Any, as_text: bool) -> None:
    """Replaces a file by a message, and makes its folder if need be."""
    data = text_format.MessageToBytes(message) if as_text else message.SerializeToString(deterministic=True)
    with reporting(path := files.local(path)):
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    atomic.write(path, data)
