"""The ops on queues and readers."""

import functools
from typing import Any

from stillflow.api.graph_import.converters import converts, same, with_first_form
from stillflow.api.state import count_up_to
from stillflow.core.tensor import Tensor
from stillflow.ops.queues import queue_handle
from stillflow.pipelines.readers import reader_handle

for _stem in "FIFO", "PaddingFIFO", "RandomShuffle", "Priority":
    _kind, _takes = f"{_stem}QueueV2", "component_types shapes capacity min_after_dequeue seed seed2 shared_name"
    converts(with_first_form(_kind), _takes)(functools.partial(queue_handle, _kind))
for _use in "Enqueue", "EnqueueMany", "Dequeue", "DequeueMany", "DequeueUpTo", "Close", "Size", "IsClosed":
    same(with_first_form(f"Queue{_use}V2"), "component_types cancel_pending_enqueues", f"Queue{_use}V2")

for _stem in "TextLine", "WholeFile", "Identity", "TFRecord", "FixedLengthRecord":
    _takes = "skip_header_lines compression_type record_bytes header_bytes footer_bytes hop_bytes encoding"
    converts(with_first_form(f"{_stem}ReaderV2"), _takes)(functools.partial(reader_handle, f"{_stem}ReaderV2"))
for _use in "Read", "ReadUpTo", "NumRecordsProduced", "NumWorkUnitsCompleted", "Reset":
    same(with_first_form(f"Reader{_use}V2"), ours=f"Reader{_use}V2")


@converts("CountUpTo")
def _count_up_to(ref: Tensor, *, limit: int) -> Any:
    return count_up_to(ref, limit)
