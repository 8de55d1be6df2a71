"""`tf.contrib.summary`: the summaries of 1.x, written to a default writer as they are computed."""

import contextlib
import os
from typing import Any

import numpy as np

from stillflow.api import summary_writing as writing
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export, publish
from stillflow.api.summary import tag_scope
from stillflow.api.summary_writing import SummaryWriter, settings
from stillflow.api.train.global_step import get_or_create_global_step
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import Graph, get_default_graph
from stillflow.core.tensor import Tensor
from stillflow.ops.common import cast

_HERE = "contrib.summary."
Block = contextlib.AbstractContextManager[None]

publish(SummaryWriter, _HERE + "SummaryWriter")
publish(writing.flush, _HERE + "flush")


@export(_HERE + "create_file_writer", _HERE + "create_summary_file_writer")
def create_file_writer(
    logdir: Any, max_queue: Any = None, flush_millis: Any = None, filename_suffix: Any = None, name: str | None = None
) -> SummaryWriter:
    """A writer of a new event file, or without a folder one that drops all."""
    if logdir is None:
        return SummaryWriter()
    return writing.create_file_writer(logdir, max_queue, flush_millis, filename_suffix, name)


@export(_HERE + "always_record_summaries")
def always_record_summaries() -> Block:
    """In its block, summaries are written."""
    return writing.setting("condition", True)


@export(_HERE + "never_record_summaries")
def never_record_summaries() -> Block:
    """In its block, summaries are dropped."""
    return writing.setting("condition", False)


@export(_HERE + "record_summaries_every_n_global_steps")
def record_summaries_every_n_global_steps(n: TensorLike, global_step: Any = None) -> Block:
    """In its block, summaries are written when the step is a multiple of `n`."""
    step = get_or_create_global_step() if global_step is None else global_step
    return writing.setting("condition", lambda: apply("Equal", step % n, 0))


@export(_HERE + "should_record_summaries")
def should_record_summaries() -> Any:
    """Whether a summary would be written now."""
    return convert(settings.file is not None and writing.is_recording(False))


@export(_HERE + "all_summary_ops", "summary.all_v2_summary_ops")
def all_summary_ops() -> list[Tensor] | None:
    """The ops of the graph that write to a default writer, or None in eager mode."""
    graph = get_default_graph()
    return None if graph.is_eager else graph.get_collection(writing.OPS)


@export(_HERE + "summary_writer_initializer_op")
def summary_writer_initializer_op() -> list[Any]:
    """No ops: a writer is ready once it is made."""
    return []


@export(_HERE + "initialize", "summary.initialize")
def initialize(graph: Any = None, session: Any = None) -> None:
    """Records the graph, if one is given. A writer needs no session to start it."""
    if get_default_graph().is_eager:
        return
    if settings.file is None:
        raise RuntimeError("there is no default summary writer")
    if graph is not None:
        message = graph.as_graph_def(add_shapes=True) if isinstance(graph, Graph) else graph
        settings.file.add(0, graph_def=message.SerializeToString())


@export(_HERE + "eval_dir")
def eval_dir(model_dir: str, name: str | None = None) -> str:
    """The usual folder for the summaries of an evaluation."""
    return os.path.join(model_dir, f"eval_{name}" if name else "eval")


def _write(op_type: str, name: str, family: str | None, step: Any, *inputs: Any, **attrs: Any) -> Tensor:
    def at() -> Tensor:
        return cast(convert(get_or_create_global_step() if step is None else step), dtypes.int64)

    with tag_scope(name, family, inputs) as (tag, _):
        return writing.write(lambda: apply(op_type, tag, *inputs, **attrs), at, by_default=False)


@export(_HERE + "scalar")
def scalar(name: str, tensor: TensorLike, family: str | None = None, step: Any = None) -> Tensor:
    """Writes one number, by default at the global step."""
    return _write("ScalarSummary", name, family, step, tensor)


@export(_HERE + "histogram")
def histogram(name: str, tensor: TensorLike, family: str | None = None, step: Any = None) -> Tensor:
    """Writes the distribution of values, by default at the global step."""
    return _write("HistogramSummary", name, family, step, tensor)


@export(_HERE + "image")
def image(
    name: str,
    tensor: TensorLike,
    bad_color: Any = None,
    max_images: int = 3,
    family: str | None = None,
    step: Any = None,
) -> Tensor:
    """Writes the first images of a batch, by default at the global step."""
    colour = {} if bad_color is None else {"bad_color": np.asarray(bad_color, np.uint8)}
    return _write("ImageSummary", name, family, step, tensor, max_images=int(max_images), **colour)


@export(_HERE + "audio")
def audio(
    name: str,
    tensor: TensorLike,
    sample_rate: TensorLike,
    max_outputs: int,
    family: str | None = None,
    step: Any = None,
) -> Tensor:
    """Writes the first sounds of a batch, by default at the global step."""
    return _write("AudioSummaryV2", name, family, step, tensor, sample_rate, max_outputs=int(max_outputs))


@export(_HERE + "generic")
def generic(name: str, tensor: TensorLike, metadata: Any = None, family: str | None = None, step: Any = None) -> Tensor:
    """Writes a whole tensor, by default at the global step."""
    return _write("TensorSummaryV2", name, family, step, tensor, writing.serialized(metadata))
