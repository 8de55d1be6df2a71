"""Writing a checkpoint of either format."""

import os
from collections.abc import Sequence

from stillflow.core import errors
from stillflow.formats.checkpoints import bundle, single_file
from stillflow.formats.checkpoints.reader import Item
from stillflow.formats.os_errors import reporting


def write_checkpoint(path: str, items: Sequence[Item], is_v2: bool = True) -> None:
    """Saves the items, making the folder if need be. Until this has succeeded, what was at `path` still restores."""
    for name, array, part in items:
        if not name or name.startswith("\0"):
            raise errors.InvalidArgumentError(None, None, f"a tensor cannot be saved under the name {name!r}")
        if part and part.shape != array.shape:
            reason = f"{name} has the shape {list(array.shape)}, but is to be a slice of shape {list(part.shape)}"
            raise errors.InvalidArgumentError(None, None, reason)
    with reporting(path):
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    (bundle if is_v2 else single_file).write(path, items)
