"""Choosing where a compiled program runs: on the host, on a GPU, or shared between devices."""

from collections.abc import Sequence
from types import SimpleNamespace

from stillflow.core import devices
from stillflow.core.graph import get_default_graph
from stillflow.runtime import costs
from stillflow.runtime.placement import HOST, Place, Placement, may_have_gpus, settings
from stillflow.runtime.program import Program, Step, nested

LEAVING_MICROSECONDS = 500.0
"""A program that costs the CPU less than this loses more on the way to other devices than it gains there."""
_GPU_SPEED = 10
_PER_BYTE = 1 / 8000


def has_batch(step: Step, count: int) -> bool:
    """Whether it is a product or convolution with a row for each example, and enough of them for so many devices."""
    if not step.definition.flops or step.attrs.get("transpose_a") or "BackpropFilter" in step.definition.name:
        return False
    dims = step.outputs[0].dims
    return dims is not None and len(dims) > 1 and (dims[0] or 0) >= count


def _movable(programs: Sequence[Program]) -> float:
    """The microseconds of work on the CPU, less those that feeds and results would take to cross."""
    crossing = sum(x.nbytes for part in programs for x in (*part.feeds, *part.results))
    return max(sum(costs.on_xla(part.steps) for part in programs) - crossing * _PER_BYTE, 0.0)


def gain(wishes: Placement, program: Program) -> float:
    """About how many microseconds a run on other devices saves over a compiled one on the host."""
    count = max(settings.devices, len(settings.strategy), 1)
    speed = _GPU_SPEED if wishes.most_gpus != 0 and may_have_gpus() else count
    if speed == 1 or not wishes.leaves_the_host or (cost := _movable([program])) < LEAVING_MICROSECONDS:
        return 0.0
    return cost * (1 - 1 / speed)


def choose(wishes: Placement, programs: Sequence[Program], forced: bool = False) -> Place:
    """If XLA is `forced`, batches are shared however little work they are."""
    steps = [step for part in programs for step in part.steps]
    is_large = _movable(programs) >= LEAVING_MICROSECONDS
    asks_to_share = settings.devices > 1 or len(settings.strategy) > 1
    if not (wishes.leaves_the_host and (is_large or (forced and asks_to_share))):
        return HOST
    place = _asked_for(wishes, steps)
    if len(place.numbers) > 1 and any(has_batch(step, len(place.numbers)) for step in nested(steps)):
        settings.shared = place
        return place
    return Place(place.kind, place.numbers[:1]) if is_large else HOST


def _asked_for(wishes: Placement, steps: Sequence[Step]) -> Place:
    named = [devices.parse(name) for name in settings.strategy or _labels(steps)]
    on_cpus = all(name.get("type") == "CPU" for name in named)
    gpus = [] if on_cpus else wishes.gpus()
    if (count := settings.devices) > 1:
        distinct = tuple(dict.fromkeys(gpus))
        return Place("GPU", distinct[:count]) if len(distinct) >= count else Place("CPU", tuple(range(count)))
    if not gpus:
        return Place("CPU", tuple(range(len(named)))) if on_cpus and settings.strategy else HOST
    wanted = {int(name.get("index", 0)) for name in named if name.get("type") == "GPU"}
    return Place("GPU", tuple(sorted({gpus[index] for index in wanted if index < len(gpus)})) or (gpus[0],))


def _labels(steps: Sequence[Step]) -> set[str]:
    """What `tf.device` said of the steps that do the work. In eager mode that is the scope of the call."""
    graph, called = get_default_graph(), SimpleNamespace(device="")
    devices.label(called, [scope for scope in graph.scopes.devices if graph.is_eager and isinstance(scope, str)])
    working = [step for step in nested(steps) if step.definition.flops] or steps
    return {getattr(step.op, "device", "") or called.device for step in working}
