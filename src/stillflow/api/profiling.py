"""What looks inside a run. A compiled step has no times or values of single ops to show."""

import json
from typing import Any

from stillflow.api.arguments import refuse
from stillflow.api.namespace import export
from stillflow.api.unsupported import unsupported


@export("python.client.timeline.Timeline")
class Timeline:
    """The times in a `StepStats` message. stillflow's own sessions record none."""

    def __init__(self, step_stats: Any, graph: Any = None) -> None:
        self._devices = step_stats.dev_stats

    def generate_chrome_trace_format(self, show_dataflow: bool = True, show_memory: bool = False) -> str:
        """JSON for a browser's trace viewer, with a bar for each op and no arrows between them."""
        refuse(show_memory=(show_memory and len(self._devices) > 0) or None)
        events: list[dict[str, Any]] = []
        for pid, device in enumerate(self._devices):
            events.append({"ph": "M", "pid": pid, "name": "process_name", "args": {"name": device.device}})
            for op in device.node_stats:
                span = {"ts": op.all_start_micros, "dur": op.all_end_rel_micros}
                events.append({"ph": "X", "pid": pid, "tid": op.thread_id, "name": op.node_name, **span})
        return json.dumps({"traceEvents": events})


unsupported(
    "fetch the tensors in doubt, or use tf.check_numerics",
    "python.debug.LocalCLIDebugWrapperSession",
    "python.debug.LocalCLIDebugHook",
    "python.debug.TensorBoardDebugWrapperSession",
    "python.debug.TensorBoardDebugHook",
    "python.debug.has_inf_or_nan",
)
unsupported("use a Python profiler", "profiler.profile", "profiler.Profiler", "train.ProfilerHook")
