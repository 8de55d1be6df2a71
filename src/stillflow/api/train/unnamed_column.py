"""Reading checkpoints in which the weights of a column without a name are `SCOPE/column/weight`.

Variables have TensorFlow's name, `SCOPE//weight`, but users hold checkpoints from stillflow with the other.
"""

import re
from collections.abc import Sequence
from typing import Any

from stillflow.api.checkpoints.transfer import Target
from stillflow.core.graph import Graph
from stillflow.formats.checkpoints.reader import Reader
from stillflow.formats.checkpoints.reading import open_checkpoint

# A slot's name has a piece of its variable's name in the middle, which is cut by length and so differs too.
_WEIGHTS = re.compile(r"(?P<scope>.*?)/(?:column)?/(?P<variable>weights?)(?:(?:/.*)?/(?P<slot>[^/]+))?")


def stored_name(reader: Reader, name: str) -> str:
    """The name, or if the checkpoint lacks that, its other spelling of it."""
    if "//" not in name or name in reader.stored or not (wanted := _WEIGHTS.fullmatch(name)):
        return name
    keys = [key for key in reader.stored if (found := _WEIGHTS.fullmatch(key)) and found.groups() == wanted.groups()]
    return keys[0] if len(keys) == 1 else name


def as_stored(reader: Reader, targets: Sequence[Target]) -> list[Target]:
    """The targets, under the names that the checkpoint has for them."""
    return [t._replace(wanted=t.wanted._replace(name=stored_name(reader, t.wanted.name))) for t in targets]


def name_feeds(graph: Graph, path: str) -> dict[Any, list[str]]:
    """The feeds that make a graph's restoring ops ask a checkpoint for those names."""
    feeds = {}
    for names in (op.inputs[1] for op in graph.get_operations() if op.type == "RestoreV2"):
        if names.spec.value is not None and any(b"//weight" in name for name in names.spec.value.flat):
            with open_checkpoint(path) as reader:
                feeds[names] = [stored_name(reader, name.decode()) for name in names.spec.value.flat]
    return feeds
