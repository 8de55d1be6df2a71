"""The ops on queues and readers."""

import functools
from typing import Any

from stillflow.api.graph_import.converters import converts, same
from stillflow.api.state import count_up_to
from stillflow.core.tensor import Tensor
from stillflow.formats import sparse_ops  # noqa: F401
from stillflow.ops.queues import queue_handle
from stillflow.pipelines.readers import reader_handle

same("SerializeSparse SerializeManySparse DeserializeManySparse", "dtype")


def _both_forms(stem: str) -> str:
    """The first forms differ only in the dtype of their handles."""
    return f"{stem} {stem}V2"


for _stem in "FIFOQueue", "PaddingFIFOQueue", "RandomShuffleQueue", "PriorityQueue":
    _takes = "component_types shapes capacity min_after_dequeue seed seed2 shared_name"
    converts(_both_forms(_stem), _takes)(functools.partial(queue_handle, f"{_stem}V2"))
for _stem in "TextLineReader", "WholeFileReader", "IdentityReader", "TFRecordReader", "FixedLengthRecordReader":
    _takes = "skip_header_lines compression_type record_bytes header_bytes footer_bytes hop_bytes encoding"
    converts(_both_forms(_stem), _takes)(functools.partial(reader_handle, f"{_stem}V2"))
for _stem in [
    *(
        f"Queue{use}"
        for use in ["Enqueue", "EnqueueMany", "Dequeue", "DequeueMany", "DequeueUpTo", "Close", "Size", "IsClosed"]
    ),
    *(f"Reader{use}" for use in ["Read", "ReadUpTo", "NumRecordsProduced", "NumWorkUnitsCompleted", "Reset"]),
]:
    same(_both_forms(_stem), "component_types cancel_pending_enqueues", f"{_stem}V2")


@converts("CountUpTo")
def _count_up_to(ref: Tensor, *, limit: int) -> Any:
    return count_up_to(ref, limit)
