"""`tf.summary` of 2.0. The functions that have a 1.x form too are declared beside that."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

from stillflow.api import summary_writing as writing
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export, publish
from stillflow.api.summary_writing import SummaryWriter, settings
from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import get_default_graph
from stillflow.core.tensor import Tensor
from stillflow.ops.common import cast

_HERE = "compat.v2.summary."
_ENCODED_AS_WAV = b"\x10\x0b"

publish(SummaryWriter, _HERE + "SummaryWriter")
publish(writing.create_file_writer, _HERE + "create_file_writer")
publish(writing.flush, _HERE + "flush")


@export(_HERE + "create_noop_writer")
def create_noop_writer() -> SummaryWriter:
    """A writer that drops all."""
    return SummaryWriter()


@export(_HERE + "record_if")
def record_if(condition: Any) -> contextlib.AbstractContextManager[None]:
    """In its block, summaries are written only if a bool, a tensor, or a function that returns either says so."""
    return writing.setting("condition", condition)


@export(_HERE + "experimental.set_step")
def set_step(step: Any) -> None:
    """Sets the step of this thread's summaries that name none. A trace follows it only if it is a variable."""
    settings.step = step


@export(_HERE + "experimental.get_step")
def get_step() -> Any:
    """What `set_step` was last given."""
    return settings.step


@export(_HERE + "experimental.summary_scope")
@contextlib.contextmanager
def summary_scope(name: str, default_name: str = "summary", values: Any = None) -> Iterator[tuple[str, str]]:
    """Gives the tag for a name under the scopes of its own function, branch or loop, and a scope for its ops."""
    graph, name = get_default_graph(), name or default_name
    outer = graph.scopes.name.removeprefix(graph.scopes.body).lstrip("/")
    tag = f"{outer}/{name}" if outer else name
    with graph.name_scope(re.sub(r"^[^A-Za-z0-9.]+|[^-/\w.]", "", name, flags=re.ASCII) or default_name) as scope:
        yield tag, scope


def _write(summary: Callable[[], TensorLike], step: Any) -> Tensor:
    step = settings.step if step is None else step
    if step is None and settings.file is not None:
        raise ValueError("a summary needs a step: pass step=, or call tf.summary.experimental.set_step first")
    return writing.write(summary, lambda: step, by_default=True)


@export(_HERE + "write")
def write(tag: TensorLike, tensor: Any, step: Any = None, metadata: Any = None, name: str | None = None) -> Tensor:
    """Writes a whole tensor to the default writer, and says whether it did."""
    serialized = writing.serialized(metadata)
    return _write(
        lambda: apply("TensorSummaryV2", tag, tensor() if callable(tensor) else tensor, serialized, name=name), step
    )


@export(_HERE + "experimental.write_raw_pb")
def write_raw_pb(tensor: TensorLike, step: Any = None, name: str | None = None) -> Tensor:
    """Writes serialized `Summary` messages to the default writer, and says whether it did."""
    return _write(lambda: convert(tensor, dtypes.string, name), step)


def _for_plugin(
    plugin: str, name: str, tensor: Any, step: Any, description: str | None, content: bytes = b""
) -> Tensor:
    with summary_scope(name, f"{plugin.rstrip('s')}_summary") as (tag, _):
        return write(tag, tensor, step, writing.metadata(plugin, description, content))


def scalar(name: str, data: TensorLike, step: Any = None, description: str | None = None) -> Tensor:
    """Writes one number."""
    data = convert(data)
    dims_.with_rank(data.spec.dims, 0, f"the scalar summary {name!r}")
    return _for_plugin("scalars", name, cast(data, dtypes.float32), step, description)


def histogram(
    name: str, data: TensorLike, step: Any = None, buckets: Any = None, description: str | None = None
) -> Tensor:
    """Writes how many of the values fall in each of some equal buckets, by default 30."""

    def counted() -> Any:
        return apply("_Buckets", cast(convert(data), dtypes.float64), 30 if buckets is None else buckets)

    return _for_plugin("histograms", name, counted, step, description)


def image(
    name: str, data: TensorLike, step: Any = None, max_outputs: Any = 3, description: str | None = None
) -> Tensor:
    """Writes the first images of a batch. Floats span 0 to 1."""
    data = convert(data)
    dims_.with_rank(data.spec.dims, 4, f"the image summary {name!r}")
    return _for_plugin("images", name, lambda: apply("_ImageList", data[:max_outputs]), step, description)


def audio(
    name: str,
    data: TensorLike,
    sample_rate: TensorLike,
    step: Any = None,
    max_outputs: Any = 3,
    encoding: str | None = None,
    description: str | None = None,
) -> Tensor:
    """Writes the first sounds of a batch, whose samples lie between -1 and 1."""
    if encoding not in (None, "wav"):
        raise ValueError(f"the encoding must be 'wav', but is {encoding!r}")

    def encoded() -> Any:
        return apply("_SoundList", convert(data)[:max_outputs], cast(convert(sample_rate), dtypes.float32))

    return _for_plugin("audio", name, encoded, step, description, _ENCODED_AS_WAV)


def text(name: str, data: TensorLike, step: Any = None, description: str | None = None) -> Tensor:
    """Writes strings, which TensorBoard shows as Markdown."""
    return _for_plugin("text", name, writing.text_tensor(data, TypeError), step, description)
