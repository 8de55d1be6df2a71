"""`tf.summary`: values and graphs for TensorBoard."""

import os
import re
import time
from collections.abc import Callable
from typing import Any, Self

from tensorboard.compat.proto import event_pb2, graph_pb2, summary_pb2

import stillflow.formats.summaries  # noqa: F401
from stillflow.api.arguments import TensorLike, refuse
from stillflow.api.framework import GraphKeys, get_collection
from stillflow.api.namespace import export, named
from stillflow.core.apply import apply
from stillflow.core.graph import Graph, op_scope
from stillflow.core.tensor import Tensor
from stillflow.formats.events import EventFile


def _clean(name: str) -> str:
    return re.sub(r"[^-/\w.]", "_", name, flags=re.ASCII).lstrip("/")


def _collected(summary: Tensor, collections: Any, default: list[str]) -> Tensor:
    summary.graph.add_to_collections(default if collections is None else collections, summary)
    return summary


def _summaries(kind: str, doc: str) -> Callable[..., Tensor]:
    op_type = f"{kind.title()}Summary"

    def build(name: str, value: TensorLike, collections: Any, family: str | None) -> Tensor:
        name, family = _clean(name), family and _clean(family)
        with op_scope(f"{family}/{name}" if family else name, op_type, value) as scope:
            tag = f"{family}/{scope[:-1]}" if family else scope[:-1]
            return _collected(apply(op_type, tag, value, name=scope), collections, [GraphKeys.SUMMARIES])

    def with_tag(tag: TensorLike, values: TensorLike, collections: Any = None, name: str | None = None) -> Tensor:
        return _collected(apply(op_type, tag, values, name=name), collections, [GraphKeys.SUMMARIES])

    named(with_tag, f"{doc} This form, from before 1.0, takes its tag as it stands.", f"{kind}_summary")
    return build


_scalar = _summaries("scalar", "A summary of one number.")
_histogram = _summaries("histogram", "A summary of the distribution of values.")


@export("summary.scalar")
def scalar(name: str, tensor: TensorLike, collections: Any = None, family: str | None = None) -> Tensor:
    """A summary of one number, tagged with its name under the current scope."""
    return _scalar(name, tensor, collections, family)


@export("summary.histogram")
def histogram(name: str, values: TensorLike, collections: Any = None, family: str | None = None) -> Tensor:
    """A summary of the distribution of values, which must be finite."""
    return _histogram(name, values, collections, family)


@export("summary.merge", "merge_summary")
def merge(inputs: Any, collections: Any = None, name: str | None = None) -> Tensor:
    """One summary that holds all of the given ones."""
    with op_scope(name and _clean(name), "Merge", *inputs):
        return _collected(apply("MergeSummary", *inputs), collections, [])


@export("summary.merge_all", "merge_all_summaries")
def merge_all(key: str = GraphKeys.SUMMARIES, scope: str | None = None, name: str | None = None) -> Tensor | None:
    """One summary that holds all in the collection, or None if there are none."""
    summaries = get_collection(key, scope)
    return merge(summaries, name=name) if summaries else None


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
        self._logdir, self._suffix = os.fsdecode(logdir), filename_suffix or ""
        self._file = EventFile(self._logdir, self._suffix)
        if graph is not None or graph_def is not None:
            self.add_graph(graph, graph_def=graph_def)

    def get_logdir(self) -> str:
        return self._logdir

    def add_event(self, event: Any) -> None:
        self._file.append(event)

    def _add(self, global_step: Any, **content: Any) -> None:
        self.add_event(
            event_pb2.Event(wall_time=time.time(), step=0 if global_step is None else int(global_step), **content)
        )

    def add_summary(self, summary: Any, global_step: Any = None) -> None:
        """Records a `Summary` message, or the bytes that running a summary op gave."""
        if not isinstance(summary, bytes | summary_pb2.Summary):
            raise TypeError(f"add_summary takes what session.run gives for a summary op, not {summary!r}")
        self._add(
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
        self._add(global_step, graph_def=message.SerializeToString())

    def add_run_metadata(self, run_metadata: Any, tag: str, global_step: Any = None) -> None:
        tagged = event_pb2.TaggedRunMetadata(tag=tag, run_metadata=run_metadata.SerializeToString())
        self._add(global_step, tagged_run_metadata=tagged)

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
