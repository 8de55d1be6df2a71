"""The default writer, to which the summaries of 2.0 and of `contrib.summary` go as they are computed."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self

from google.protobuf.message import Message
from tensorboard.compat.proto import summary_pb2

import stillflow.formats.media_summaries
import stillflow.formats.summaries  # noqa: F401
from stillflow.api.arguments import TensorLike
from stillflow.api.control_flow import cond
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import get_default_graph
from stillflow.core.tensor import Tensor
from stillflow.formats.events import EventFile
from stillflow.formats.files import local

OPS = "_SUMMARY_V2"
"""The collection of a graph's ops that write."""


class _Settings(threading.local):
    file: EventFile | None = None
    step: Any = None
    condition: Any = None


settings = _Settings()


@contextlib.contextmanager
def setting(name: str, value: Any) -> Iterator[None]:
    """Changes a setting for a block."""
    before = getattr(settings, name)
    setattr(settings, name, value)
    try:
        yield
    finally:
        setattr(settings, name, before)


class SummaryWriter:
    """Where summaries go. Each reaches the file at once, so there is nothing to start or to flush."""

    def __init__(self, file: EventFile | None = None) -> None:
        self._file, self._is_closed = file, False

    def _open_file(self) -> EventFile | None:
        if self._is_closed:
            raise RuntimeError("the SummaryWriter is already closed")
        return self._file

    def set_as_default(self) -> None:
        settings.file = self._open_file()

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Self]:
        with setting("file", self._open_file()):
            yield self

    def init(self) -> Any:
        return flush(self)

    def flush(self) -> Any:
        return flush(self)

    def close(self) -> Any:
        self._is_closed = get_default_graph().is_eager
        return flush(self)


def create_file_writer(
    logdir: Any, max_queue: Any = None, flush_millis: Any = None, filename_suffix: Any = None, name: str | None = None
) -> SummaryWriter:
    """A writer of a new event file. Each event reaches it at once, sooner than `max_queue` and `flush_millis` ask."""
    if logdir is None:
        raise ValueError("logdir cannot be None")
    return SummaryWriter(EventFile(local(logdir), ".v2" if filename_suffix is None else filename_suffix))


def flush(writer: Any = None, name: str | None = None) -> Any:
    """Nothing is ever held back. In a graph this gives an op that does nothing."""
    return apply("NoOp", name=name)


def metadata(plugin: str, description: str | None = None, content: bytes = b"") -> Any:
    """What tells TensorBoard which of its plugins a tensor is for."""
    data = {"plugin_name": plugin, "content": content}
    return summary_pb2.SummaryMetadata(plugin_data=data, summary_description=description)


def serialized(message: Any) -> Any:
    """The bytes of a message that may be serialized already, or None."""
    return b"" if message is None else message.SerializeToString() if isinstance(message, Message) else message


def text_tensor(value: TensorLike, refusal: type[Exception]) -> Tensor:
    """The value as a tensor, which must hold strings."""
    if (tensor := convert(value)).spec.dtype is not dtypes.string:
        raise refusal(f"a text summary holds strings, not {tensor.dtype.name}")
    return tensor


def is_recording(default: bool) -> Any:
    """The condition in force, as a bool if it is known now and else as a tensor."""
    condition = settings.condition() if callable(settings.condition) else settings.condition
    if condition is None or isinstance(condition, bool | int):
        return default if condition is None else bool(condition)
    tensor = convert(condition, dtypes.bool_)
    return bool(tensor.spec.value) if get_default_graph().is_eager else tensor


def write(summary: Callable[[], TensorLike], step: Callable[[], TensorLike], by_default: bool) -> Tensor:
    """Writes a summary if there is a writer and the condition holds, and says whether it did."""
    file = settings.file
    if file is None or (condition := is_recording(by_default)) is False:
        return convert(False)
    at = convert(step(), dtypes.int64)

    def record() -> Any:
        return apply("_WriteSummary", at, summary(), file=file)

    written: Tensor = record() if condition is True else cond(condition, record, lambda: convert(False), name="summary")
    if not (graph := get_default_graph()).is_eager:
        graph.add_to_collection(OPS, written)
    return written
