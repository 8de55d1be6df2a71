"""Data that a model asks for batch by batch."""

from collections.abc import Iterator
from typing import Any

from stillflow.api.namespace import export


@export("keras.utils.Sequence")
class Sequence:
    """Numbered batches. Subclasses define `__getitem__` and `__len__`."""

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} does not define __len__")

    def on_epoch_end(self) -> None:
        """Called whenever all batches have been taken."""

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))
