"""`tf.summary` before 2.0: ops that serialize values for TensorBoard."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from tensorboard.compat.proto import summary_pb2

from stillflow.api import summary_v2
from stillflow.api.arguments import TensorLike, either
from stillflow.api.framework import GraphKeys, get_collection
from stillflow.api.namespace import export, named, publish
from stillflow.api.summary_writing import metadata, serialized, text_tensor
from stillflow.core.apply import apply, first_dtype
from stillflow.core.graph import get_default_graph, graph_of, op_scope, scope_in
from stillflow.core.tensor import Tensor

for _name in ("scalar", "histogram", "image", "audio", "text"):
    publish(getattr(summary_v2, _name), f"compat.v2.summary.{_name}")


def _clean(name: str) -> str:
    return re.sub(r"[^-/\w.]", "_", name, flags=re.ASCII).lstrip("/")


def _collected(summary: Tensor, collections: Any, default: Any = (GraphKeys.SUMMARIES,)) -> Tensor:
    if not summary.graph.is_eager:
        summary.graph.add_to_collections(default if collections is None else collections, summary)
    return summary


@contextlib.contextmanager
def tag_scope(name: str, family: str | None, inputs: Any) -> Iterator[tuple[str, str]]:
    """Gives a summary's tag, which is its name under the current scope, and the scope of its ops."""
    name, family = _clean(name), family and _clean(family)
    with scope_in(graph_of(inputs), f"{family}/{name}" if family else name) as scope:
        yield f"{family}/{scope[:-1]}" if family else scope[:-1], scope


def _tagged(op_type: str, name: str, family: str | None, collections: Any, *inputs: Any, **attrs: Any) -> Tensor:
    with tag_scope(name, family, inputs) as (tag, scope):
        return _collected(apply(op_type, tag, *inputs, **attrs, name=scope), collections)


def _pixels(value: TensorLike) -> TensorLike:
    """Arrays and lists count as floats, even those of bytes."""
    return np.asarray(value, np.float32) if first_dtype([value]) is None else value


@export("summary.scalar")
def scalar(name: str, tensor: TensorLike, collections: Any = None, family: str | None = None) -> Tensor:
    """A summary of one number, tagged with its name under the current scope."""
    return _tagged("ScalarSummary", name, family, collections, tensor)


@export("summary.histogram")
def histogram(name: str, values: TensorLike, collections: Any = None, family: str | None = None) -> Tensor:
    """A summary of the distribution of values, which must be finite."""
    return _tagged("HistogramSummary", name, family, collections, values)


@export("summary.image")
def image(
    name: str, tensor: TensorLike, max_outputs: int = 3, collections: Any = None, family: str | None = None
) -> Tensor:
    """A summary of the first images of a batch. Each image of floats is stretched over the range of a byte."""
    return _tagged("ImageSummary", name, family, collections, _pixels(tensor), max_images=int(max_outputs))


@export("summary.audio")
def audio(
    name: str,
    tensor: TensorLike,
    sample_rate: TensorLike,
    max_outputs: int = 3,
    collections: Any = None,
    family: str | None = None,
) -> Tensor:
    """A summary of the first sounds of a batch, whose samples lie between -1 and 1."""
    return _tagged("AudioSummaryV2", name, family, collections, tensor, sample_rate, max_outputs=int(max_outputs))


@export("summary.tensor_summary")
def tensor_summary(
    name: str,
    tensor: TensorLike,
    summary_description: str | None = None,
    collections: Any = None,
    summary_metadata: Any = None,
    family: str | None = None,
    display_name: str | None = None,
) -> Tensor:
    """A summary of a whole tensor."""
    added = summary_pb2.SummaryMetadata(display_name=display_name, summary_description=summary_description)
    return _tagged(
        "TensorSummaryV2", name, family, collections, tensor, serialized(summary_metadata) + serialized(added)
    )


@export("summary.text")
def text(name: str, tensor: TensorLike, collections: Any = None) -> Tensor:
    """A summary of strings, which TensorBoard shows as Markdown."""
    return tensor_summary(
        name, text_tensor(tensor, ValueError), collections=collections, summary_metadata=metadata("text")
    )


def _before_1_0(name: str) -> tuple[str, str]:
    return name, f"contrib.deprecated.{name}"


def _with_tag(kind: str) -> None:
    def build(
        tag: TensorLike = None,
        values: TensorLike = None,
        collections: Any = None,
        name: str | None = None,
        *,
        tags: TensorLike = None,
    ) -> Tensor:
        return _collected(
            apply(f"{kind.title()}Summary", either("tag", tag, "tags", tags), values, name=name), collections
        )

    named(build, f"`summary.{kind}`, with a tag that is taken as it stands.", *_before_1_0(f"{kind}_summary"))


_with_tag("scalar")
_with_tag("histogram")


@export(*_before_1_0("image_summary"))
def image_summary(
    tag: TensorLike, tensor: TensorLike, max_images: int = 3, collections: Any = None, name: str | None = None
) -> Tensor:
    """`summary.image`, with a tag that is taken as it stands."""
    return _collected(apply("ImageSummary", tag, _pixels(tensor), max_images=int(max_images), name=name), collections)


@export(*_before_1_0("audio_summary"))
def audio_summary(
    tag: TensorLike,
    tensor: TensorLike,
    sample_rate: TensorLike,
    max_outputs: int = 3,
    collections: Any = None,
    name: str | None = None,
) -> Tensor:
    """`summary.audio`, with a tag that is taken as it stands."""
    summary = apply(
        "AudioSummaryV2", tag, tensor, sample_rate, max_outputs=int(max_outputs), name=name or "AudioSummary"
    )
    return _collected(summary, collections)


@export("summary.merge", *_before_1_0("merge_summary"))
def merge(inputs: Any, collections: Any = None, name: str | None = None) -> Tensor:
    """One summary that holds all of the given ones."""
    with op_scope(name and _clean(name), "Merge", *inputs):
        return _collected(apply("MergeSummary", *inputs), collections, [])


@export("summary.merge_all", *_before_1_0("merge_all_summaries"))
def merge_all(key: str = GraphKeys.SUMMARIES, scope: str | None = None, name: str | None = None) -> Tensor | None:
    """One summary that holds all in the collection, or None if there are none."""
    if get_default_graph().is_eager:
        raise RuntimeError("eager mode collects no summaries: write each as it is made, with create_file_writer")
    summaries = get_collection(key, scope)
    return merge(summaries, name=name) if summaries else None
