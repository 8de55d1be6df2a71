"""Which releases of TensorFlow have a public name, as recorded from them in `history.txt`."""

import functools
from pathlib import Path
from typing import NamedTuple

from stillflow.core import releases

_RELEASES = {f"{major}.{minor}": (major, minor) for major, minor in releases.ALL}


class Span(NamedTuple):
    """A run of releases, both ends included."""

    first: releases.Release
    last: releases.Release


@functools.cache
def _lines() -> list[str]:
    return Path(__file__).with_suffix(".txt").read_text("utf-8").splitlines()


@functools.cache
def _package(package: str) -> dict[str, Span]:
    head = f"tf.{package}".rstrip(".") + " "
    spans: dict[str, Span] = {}
    for _, first, last, *names in (line.split() for line in _lines() if line.startswith(head)):
        spans |= dict.fromkeys(names, Span(_RELEASES[first], _RELEASES[last]))
    return spans


def span(path: str) -> Span | None:
    """The first and last release, from 0.12 on, that have a path such as "nn.relu"."""
    package, _, name = path.rpartition(".")
    return _package(package).get(name)


def has(release: releases.Release, path: str) -> bool:
    """Whether a release has the path."""
    found = span(path)
    return found is not None and found.first <= release <= found.last
