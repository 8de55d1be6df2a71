"""Keeping a dataset's elements, so that they are made only once."""

from stillflow.core.errors import OpError
from stillflow.pipelines import chunks
from stillflow.pipelines.chunks import Chunk, Stream
from stillflow.pipelines.recipes import Recipe, Run


def _in_memory(source: Recipe) -> Recipe:
    complete: list[Chunk] = []

    def stream(run: Run) -> Stream:
        if complete:
            yield from chunks.pieces(complete[0])
            return
        seen = []
        for item in source.open(run):
            if not isinstance(item, OpError):
                seen.append(item)
            yield item
        complete[:] = [chunks.joined(seen)] if seen else []

    return Recipe(source.open, source.count, source.whole) if source.whole else Recipe(stream, source.count)


def cache(source: Recipe, prefix: bytes) -> Recipe:
    """Only a pass that reaches the end fills it."""
    assert not prefix
    return _in_memory(source)
