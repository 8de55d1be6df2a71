"""What a monitored session and its hooks say to each other."""

import time
from typing import Any, NamedTuple

from stillflow.api.namespace import export
from stillflow.api.train.global_step import get_global_step
from stillflow.api.train.lull import Rest
from stillflow.core.graph import Graph, get_default_graph

_STEP_READ = "global_step_read_op_cache"


def hook_paths(name: str) -> tuple[str, str]:
    """The names under which TensorFlow has a hook, or a part of one."""
    return f"train.{name}", f"estimator.{name}"


def tensor_in(graph: Graph, item: Any) -> Any:
    """What a hook or a monitor is to watch. The name of an op stands for its first output."""
    return graph.as_graph_element(f"{item}:0" if isinstance(item, str) and ":" not in item else item)


@export(*hook_paths("SessionRunArgs"))
class SessionRunArgs(NamedTuple):
    """Fetches, feeds and options: those of a run, or those that a hook adds to it."""

    fetches: Any
    feed_dict: Any = None
    options: Any = None


@export(*hook_paths("SessionRunValues"))
class SessionRunValues(NamedTuple):
    """The values of what a hook asked for."""

    results: Any
    options: Any
    run_metadata: Any


@export(*hook_paths("SessionRunContext"))
class SessionRunContext:
    """One run as its hooks see it. `session` runs without hooks."""

    stop_requested = False

    def __init__(self, original_args: Any, session: Any) -> None:
        self._original_args, self.session = original_args, session

    @property
    def original_args(self) -> SessionRunArgs:
        """What the program asked to run."""
        return SessionRunArgs(*self._original_args)

    def request_stop(self) -> None:
        """Makes the session's `should_stop` true after this run."""
        self.stop_requested = True


@export(*hook_paths("SessionRunHook"))
class SessionRunHook:
    """Code that a monitored session calls around its runs. Subclasses override what they need."""

    def begin(self) -> None:
        """Called while ops can still be added to the graph."""

    def after_create_session(self, session: Any, coord: Any) -> None:
        """Called once the variables have their values."""

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        """What to add to the coming run, if anything."""
        return None

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        """Called after each run that succeeds."""

    def end(self, session: Any) -> None:
        """Called before the session closes, unless an error other than the end of input closes it."""


@export("python.training.training_util._get_or_create_global_step_read")
def global_step_read(graph: Graph | None = None) -> Any:
    """The global step as it is before a run adds to it. None if there is no global step."""
    graph = graph or get_default_graph()
    if not graph.get_collection(_STEP_READ):
        if (step := get_global_step(graph)) is None:
            return None
        with graph.as_default(), graph.name_scope(None), graph.name_scope(step.op.name + "/"):
            graph.add_to_collection(_STEP_READ, step + 0)
    return graph.get_collection(_STEP_READ)[0]


class StepHook(SessionRunHook):
    """A hook that is told the global step of before each run."""

    def begin(self) -> None:
        self._global_step_tensor = global_step_read()
        if self._global_step_tensor is None:
            advice = "make one with tf.train.get_or_create_global_step()"
            raise RuntimeError(f"{type(self).__name__} needs a global step: {advice}")
        self._step_request = SessionRunArgs(self._global_step_tensor)

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        return self._step_request


@export(*hook_paths("SecondOrStepTimer"))
class SecondOrStepTimer:
    """Says when something is due again: after so many seconds, or after so many steps."""

    def __init__(self, every_secs: float | None = None, every_steps: int | None = None) -> None:
        if (every_secs is None) == (every_steps is None):
            raise ValueError("give an interval either in seconds or in steps")
        self._every_secs, self._every_steps = every_secs, every_steps
        self.reset()

    def reset(self) -> None:
        """Makes the next step due."""
        self._last_step: Any = None
        self._last_time = 0.0

    def should_trigger_for_step(self, step: Any) -> bool:
        """Whether the interval has passed. No step is due twice."""
        if (last := self._last_step) is None:
            return True
        if self._every_secs is not None:
            return bool(time.time() >= self._last_time + self._every_secs and step != last)
        return bool(step >= last + self._every_steps and step != last)

    def update_last_triggered_step(self, step: Any) -> tuple[Any, Any]:
        """Starts a new interval. Returns the seconds and steps of the last, or twice None if this is the first."""
        now = time.time()
        elapsed = (None, None) if self._last_step is None else (now - self._last_time, step - self._last_step)
        self._last_step, self._last_time = step, now
        return elapsed

    def _rest(self) -> Rest | None:
        if self._last_step is None:
            return None
        if self._every_secs is not None:
            return Rest(time=self._last_time + self._every_secs)
        return Rest(step=float(self._last_step + self._every_steps))

    def last_triggered_step(self) -> Any:
        """The step at which the interval started, or None."""
        return self._last_step
