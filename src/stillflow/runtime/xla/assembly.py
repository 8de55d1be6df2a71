"""Compiling the segments of a partition, and joining them to its host steps."""

from stillflow.runtime import costs, host
from stillflow.runtime.partition import Partition
from stillflow.runtime.program import Executable
from stillflow.runtime.store import Store
from stillflow.runtime.xla import backend
from stillflow.runtime.xla.run_ahead import RunAhead
from stillflow.runtime.xla.segment import Segment


def assemble(cut: Partition, store: Store, use_gpu: bool) -> tuple[Executable, RunAhead | None]:
    """The executable, and the queue that must drain before anything else uses the store."""
    program, segments = cut.program, cut.segments
    # State that returns to the host on every run would cross to a GPU and back.
    stays = not program.writes or any(segment.writes for segment in segments)
    device = backend.choose_device(sum(costs.on_xla(segment.steps) for segment in segments) if stays and use_gpu else 0)
    queue = RunAhead(segments[0], store, device, cut.capacity) if cut.capacity else None
    executables: list[Executable] = [queue.run] if queue else [Segment(s, store, device).run for s in segments]
    whole = len(cut.parts) == 1 and (segments[0].feeds, segments[0].results) == (program.feeds, program.results)
    return executables[0] if whole and stays else host.build(cut.assemble(executables)), queue
