"""Guessing which module declares a name, from the modules' text. Reading them all costs less than importing one."""

import functools
import importlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from stillflow.api import history

_COMMON = ("framework", "constants", "math", "reductions", "arrays", "session", "indexing", "random", "variables")


@functools.cache
def unread() -> dict[str, bytes]:
    """The text of each module that has not been loaded for its names."""
    root = Path(__file__).parent
    paths = sorted(root.rglob("[!_]*.py"))
    return {".".join(path.relative_to(root).with_suffix("").parts): path.read_bytes() for path in paths}


def load(name: str) -> None:
    importlib.import_module(f"{__package__}.{name}")
    unread().pop(name, None)


def is_package(path: str) -> bool:
    """Whether a package of TensorFlow is spelled out in some declaration, which need not be imported to know that."""
    opening = f'"{path}.'.encode()
    return history.is_package(path) and any(opening in text for text in list(unread().values()))


def likeliest_first(paths: Sequence[str]) -> Iterator[str]:
    """The modules: after the common ones those that quote a path, then those whose name and text hint at it."""
    yield from _COMMON
    texts, words = dict(unread()), set(re.split(r"[._]", ".".join(paths).lower()))
    quoted = [f'"{path}{end}'.encode() for path in paths for end in '".']
    yield from (name for name, text in texts.items() if any(clue in text for clue in quoted))
    # A family's names are put together from parts.
    parts = {part for path in paths for part in path.rpartition(".")[::2] if part}
    hints = [hint.encode() for part in parts for hint in (f'"{part}', f'{part}"', part[:-2])]

    def likelihood(name: str) -> int:
        return 2 * len(words.intersection(re.split(r"[._]", name))) + sum(hint in texts[name] for hint in hints)

    yield from sorted(texts, key=likelihood, reverse=True)
