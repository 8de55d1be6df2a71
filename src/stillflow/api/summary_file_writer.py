"""Event files as graph programs write and read them."""

import contextlib
import os
import threading
import warnings
from collections.abc import Iterator
from typing import Any, ClassVar, Self

from tensorboard.compat.proto import event_pb2, graph_pb2, meta_graph_pb2, summary_pb2

from stillflow.api.arguments import refuse
from stillflow.api.namespace import export, publish
from stillflow.core.graph import Graph, get_default_graph
from stillflow.formats import events
from stillflow.formats.events import EventFile
from stillflow.formats.files import local

publish(event_pb2.SessionLog, "SessionLog", "summary.SessionLog", "core.util.event_pb2.SessionLog")
publish(event_pb2.TaggedRunMetadata, "summary.TaggedRunMetadata")
publish(event_pb2.Event, "core.util.event_pb2.Event")
publish(summary_pb2.SummaryDescription, "summary.SummaryDescription")
publish(summary_pb2.SummaryMetadata, "SummaryMetadata")
for _name in ("Summary", "SummaryMetadata", "HistogramProto"):
    publish(getattr(summary_pb2, _name), f"core.framework.summary_pb2.{_name}")


@export("summary.FileWriter", "train.SummaryWriter")
class FileWriter:
    """Writes an event file. Each event reaches it at once, sooner than `max_queue` and `flush_secs` ask."""

    def __init__(
        self,
        logdir: str | os.PathLike[str],
        graph: Any = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        graph_def: Any = None,
        filename_suffix: str | None = None,
        session: Any = None,
    ) -> None:
        refuse(session=session)
        self._logdir, self._suffix = local(logdir), filename_suffix or ""
        self._file = EventFile(self._logdir, self._suffix)
        if graph is not None or graph_def is not None:
            self.add_graph(graph, graph_def=graph_def)

    def get_logdir(self) -> str:
        return self._logdir

    def add_event(self, event: Any) -> None:
        self._file.append(event)

    def add_summary(self, summary: Any, global_step: Any = None) -> None:
        """Records a `Summary` message, or the bytes that running a summary op gave."""
        if not isinstance(summary, bytes | summary_pb2.Summary):
            raise TypeError(f"add_summary takes what session.run gives for a summary op, not {summary!r}")
        self._file.add(
            global_step, summary=summary_pb2.Summary.FromString(summary) if isinstance(summary, bytes) else summary
        )

    def add_graph(self, graph: Any, global_step: Any = None, graph_def: Any = None) -> None:
        """Records a graph or a `GraphDef`."""
        if graph is not None and graph_def is not None:
            raise ValueError("give graph or graph_def, not both")
        graph = graph_def if graph is None else graph
        if not isinstance(graph, Graph | graph_pb2.GraphDef):
            raise TypeError(f"expected a Graph or a GraphDef, but got {graph!r}")
        message = graph.as_graph_def(add_shapes=True) if isinstance(graph, Graph) else graph
        self._file.add(global_step, graph_def=message.SerializeToString())

    def add_run_metadata(self, run_metadata: Any, tag: str, global_step: Any = None) -> None:
        tagged = event_pb2.TaggedRunMetadata(tag=tag, run_metadata=run_metadata.SerializeToString())
        self._file.add(global_step, tagged_run_metadata=tagged)

    def add_session_log(self, session_log: Any, global_step: Any = None) -> None:
        self._file.add(global_step, session_log=session_log)

    def add_meta_graph(self, meta_graph_def: Any, global_step: Any = None) -> None:
        if not isinstance(meta_graph_def, meta_graph_pb2.MetaGraphDef):
            raise TypeError(f"expected a MetaGraphDef, but got {type(meta_graph_def).__name__}")
        self._file.add(global_step, meta_graph_def=meta_graph_def.SerializeToString())

    def flush(self) -> None:
        """Nothing is ever held back."""

    def close(self) -> None:
        """The file is open only while an event is written."""

    def reopen(self) -> None:
        """Goes on in a new file."""
        self._file = EventFile(self._logdir, self._suffix)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@contextlib.contextmanager
def graph_is_optional() -> Iterator[None]:
    """A graph that has no form in a file ends no training."""
    try:
        yield
    except Exception as error:
        warnings.warn(f"the graph was not written for TensorBoard: {error}", stacklevel=1)


@export("summary.FileWriterCache", "train.SummaryWriterCache")
class FileWriterCache:
    """One writer for each folder."""

    _writers: ClassVar[dict[Any, FileWriter]] = {}
    _lock = threading.Lock()

    @classmethod
    def get(cls, logdir: Any, *, shows_graph: bool = True) -> FileWriter:
        """The folder's writer. A new one records the default graph, unless the caller will see to that."""
        with cls._lock:
            if logdir not in cls._writers:
                cls._writers[logdir] = FileWriter(logdir)
                if shows_graph:
                    with graph_is_optional():
                        cls._writers[logdir].add_graph(get_default_graph())
            return cls._writers[logdir]

    @classmethod
    def clear(cls) -> None:
        with cls._lock:
            cls._writers.clear()


@export("train.summary_iterator", "python.summary.summary_iterator.summary_iterator")
def summary_iterator(path: Any) -> Iterator[Any]:
    """The `Event` messages of an event file."""
    return events.read(local(path))


@export("pywrap_tensorflow.EventsWriter", "python.pywrap_tensorflow.EventsWriter")
class EventsWriter:
    """Writes `Event` messages to a new file, whose path starts with the prefix."""

    def __init__(self, prefix: Any) -> None:
        folder, stem = os.path.split(local(prefix))
        self._file = EventFile(folder, "", stem)

    def WriteEvent(self, event: Any) -> None:
        self._file.append(event)

    def Flush(self) -> None:
        """Nothing is ever held back."""

    Close = Flush
