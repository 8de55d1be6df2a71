"""The datasets that read files. Each reads in pieces of its own choosing, whatever `buffer_size` says."""

import os
from collections.abc import Callable
from typing import Any

from stillflow.api.arguments import TensorLike, counting
from stillflow.api.data.dataset import Dataset, int64
from stillflow.api.data.tracing import recipe_tensor
from stillflow.api.namespace import export
from stillflow.api.tensor_spec import TensorSpec
from stillflow.core import dtypes
from stillflow.core.apply import convert
from stillflow.core.tensor import Tensor
from stillflow.pipelines import reading
from stillflow.pipelines.recipes import Recipe


def text(value: TensorLike, name: str) -> Tensor:
    return convert("" if value is None else value, dtypes.string, name)


def file_names(filenames: Any) -> Dataset:
    """The dataset whose elements hold the names."""
    if not isinstance(filenames, Dataset):
        return Dataset.from_tensors(convert(_as_text(filenames), dtypes.string, "filenames"))
    if filenames.output_types is not dtypes.string or filenames.output_shapes.rank not in (0, None):
        raise TypeError(f"a dataset of file names must hold single strings, unlike {filenames!r}")
    return filenames


def _as_text(names: Any) -> Any:
    if isinstance(names, list | tuple):
        return list(map(_as_text, names))
    return os.fspath(names) if isinstance(names, os.PathLike) else names


class _Files(Dataset):
    element_spec = TensorSpec([], dtypes.string)

    def __init__(
        self, stage: Callable[..., Recipe], filenames: Any, readers: Any, compression: Any, **sizes: TensorLike
    ) -> None:
        with counting(1 if isinstance(filenames, Dataset) else 4 if isinstance(filenames, Tensor) else 5):
            readers = readers if readers is None else int64(readers, "num_parallel_reads")
            arguments = file_names(filenames), readers, text(compression, "compression_type")
            numbers = [int64(0 if size is None else size, name) for name, size in sizes.items()]
            super().__init__(recipe_tensor(type(self).__name__, stage, *arguments, *numbers))


@export("data.TextLineDataset", "contrib.data.TextLineDataset")
class TextLineDataset(_Files):
    """The lines of text files, without their endings."""

    def __init__(
        self, filenames: Any, compression_type: Any = None, buffer_size: Any = None, num_parallel_reads: Any = None
    ) -> None:
        super().__init__(reading.text_lines, filenames, num_parallel_reads, compression_type)


@export("data.TFRecordDataset", "contrib.data.TFRecordDataset")
class TFRecordDataset(_Files):
    """The records of TFRecord files."""

    def __init__(
        self, filenames: Any, compression_type: Any = None, buffer_size: Any = None, num_parallel_reads: Any = None
    ) -> None:
        super().__init__(reading.tf_records, filenames, num_parallel_reads, compression_type)


@export("data.FixedLengthRecordDataset", "contrib.data.FixedLengthRecordDataset")
class FixedLengthRecordDataset(_Files):
    """Runs of so many bytes, from between the header and the footer of each file."""

    def __init__(
        self,
        filenames: Any,
        record_bytes: TensorLike,
        header_bytes: TensorLike = None,
        footer_bytes: TensorLike = None,
        buffer_size: Any = None,
        compression_type: Any = None,
        num_parallel_reads: Any = None,
    ) -> None:
        sizes = {"record_bytes": record_bytes, "header_bytes": header_bytes, "footer_bytes": footer_bytes}
        super().__init__(reading.fixed_length_records, filenames, num_parallel_reads, compression_type, **sizes)
