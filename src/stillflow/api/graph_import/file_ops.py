"""The ops on checkpoints, records, summaries and files, which take their attributes as TensorFlow names them."""

from typing import Any

from stillflow.api.graph_import.converters import checked, converts, same
from stillflow.core.tensor import Tensor
from stillflow.formats import byte_ops, example_ops, media_summaries, summaries  # noqa: F401
from stillflow.formats.checkpoints import ops  # noqa: F401
from stillflow.formats.writing.signatures import signature

same("Save SaveSlices SaveV2 Restore RestoreSlice RestoreV2 MergeV2Checkpoints", "T dt dtypes delete_old_dirs")
same("ShardedFilename ShardedFilespec")
same("SerializeTensor ParseTensor DecodeRaw DecodePaddedRaw", "out_type little_endian")
same("ReadFile WriteFile MatchingFiles ScalarSummary HistogramSummary MergeSummary TensorSummaryV2")
same("AudioSummary AudioSummaryV2", "sample_rate max_outputs")
for _kind in "Example", "SingleExample", "SequenceExample", "SingleSequenceExample":
    _declared = signature(f"Parse{_kind}")
    assert _declared
    same(f"Parse{_kind}", " ".join(_declared.kinds))


@converts("ImageSummary")
def _image_summary(tag: Tensor, images: Tensor, *, max_images: int, bad_color: Any, name: str) -> Any:
    color = {} if bad_color is None else {"bad_color": bad_color}
    return checked("ImageSummary", tag, images, max_images=max_images, name=name, **color)
