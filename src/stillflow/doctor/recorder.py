"""Watching the plans of one engine.

Most runs only add their feeds to a log. Now and then the recorder checks that the state is still finite, and begins a
new window with a copy of it. A sample is a window of one run, which is interpreted after the program has made it.
"""

import dataclasses
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from stillflow.core.spec import Array
from stillflow.core.tensor import Operation
from stillflow.doctor import batch_norm, not_finite, passes
from stillflow.doctor.course import Course, glimpse, probe_cost
from stillflow.doctor.interpreter import State, slot_of
from stillflow.doctor.passes import Pass
from stillflow.doctor.trace import Trace
from stillflow.doctor.watched import Recorded, Watched
from stillflow.doctor.window import Window, runs_in
from stillflow.runtime.engine import Engine
from stillflow.runtime.store import Slot

if TYPE_CHECKING:
    from stillflow.doctor.watcher import Doctor

_LONGEST_GRANT = 4096
_DEAREST_SAMPLE = 120_000
_MAX_COURSES = 16
_SMALL_BYTES = 1 << 16
_TAIL = 1000
"""How far back in the log the last run of a plan is looked for."""


@dataclasses.dataclass
class _Training:
    course: Course
    watched: Watched
    """The plan that ran last, and the pass in it."""
    last_pass: Pass
    last_run: tuple[Sequence[Array], Recorded] | None = None

    @property
    def slots(self) -> list[Slot]:
        return self.watched.trained[self.last_pass]


class Recorder:
    def __init__(self, doctor: "Doctor", engine: Engine) -> None:
        self.doctor, self.engine, self.store = doctor, engine, engine.store
        self.log: list[Any] = []
        self.window: Window | None = None
        self._previous: Window | None = None
        self._trainings: dict[Any, _Training] = {}
        self._granted: dict[Watched, list[Course]] = {}
        self._assigned: list[Slot] = []
        self._harmless: weakref.WeakSet[Slot] = weakref.WeakSet()
        """Variables that training does not depend on, and that are not always finite."""
        self._last_targets: Any = None
        self._copies = False
        """Whether the program has been seen to refill an array that it had fed."""
        self._is_careful = False
        """Whether logging takes more than a reference to the feeds."""
        self._canary: list[tuple[Array, Array]] = []

    def attend(self, entry: tuple[Any, ...]) -> None:
        """Called with a plan and its feeds before a run, once the plan has used up the runs that it was granted."""
        if self.window is None and not entry[0].passes and entry[0].graph.is_function:
            return  # Such as an eager optimizer's update, which tapes account for.
        with self.doctor.guarded():
            self._attend(entry[0], entry[1:])
        if self.window:
            self._log_carefully(entry)

    def _log_carefully(self, entry: tuple[Any, ...]) -> None:
        self._log_assignments()
        is_copied = self._copies or (self.window and self.window.sampled)
        self.log.extend((entry[0], *map(np.array, entry[1:])) if is_copied else entry)

    def _attend(self, watched: Watched, feeds: Sequence[Array]) -> None:
        self.count_steps()
        self._log_assignments()
        window = self.window
        if window and (window.sampled or window.room <= 0 or window.time_left <= 0 or watched.initializes):
            self._close()
        if watched.initializes:
            passes.notes(watched.graph).growth.forget()
            self._retire([key for key, each in self._trainings.items() if watched.targets.keys() >= set(each.slots)])
        trainings = [self._training(watched, each) for each in watched.passes]
        courses = [training.course for training in trainings]
        for training in trainings:
            if training.course.awaits_update:
                self._drain()
                training.course.updated([slot.value for slot in training.slots])
        if sampled := [course for course in courses if course.wants_sample()]:
            self._close()
        if self.window is None:
            self.log.clear()
            if any(not course.has_failed for course in courses):
                self._revoke()
                self.window = Window()
                self.window.sampled = sampled
                self._canary = [(feed, glimpse(feed)) for feed in feeds if feed.dtype.kind != "O"]
                self.doctor.opened(self)
        self._grant(watched, feeds, courses)
        self.doctor.look_for_growth(watched.graph)

    def _grant(self, watched: Watched, feeds: Sequence[Array], courses: list[Course]) -> None:
        # A short batch says little about the next ones.
        size, runs = max(sum(getattr(feed, "nbytes", 0) for feed in feeds) + 200, int(0.9 * watched.size)), 0.0
        if window := self.window:
            if any(slot.ready and slot not in window.state for slot in (*watched.targets, *watched.streams)):
                self._drain()
                for slot in (*watched.targets, *watched.streams):
                    window.keep(slot, watched.targets.get(slot))
            window.used.update(watched.slots)
            window.courses.update(zip(watched.passes, courses, strict=True))
            for course in courses:
                window.starts.setdefault(course, course.steps)
            cost = max([watched.work + 2, *(course.step_cost for course in courses)])
            until_due = [course.due - course.steps for course in courses if not course.has_failed]
            runs = min(window.room / size, window.time_left / cost, _LONGEST_GRANT, *until_due)
            runs = 1 if window.sampled or watched.initializes else max(int(runs), 1)
            watched.size, watched.cost = size, cost
            watched.keep = self._log_carefully if self._copies or self._is_careful else self.log.extend
        elif not watched.initializes:
            runs, watched.keep = min(watched.total + 1, _LONGEST_GRANT), len
        watched.granted = max(int(runs), 1)
        watched.left = watched.granted - 1
        self._granted[watched] = courses

    def count_steps(self) -> None:
        for watched, courses in list(self._granted.items()):
            runs, watched.granted = watched.granted - watched.left, watched.left
            watched.total += runs
            for course in courses:
                course.advance(runs)
            # Updates written by hand are steps too, if they recur.
            if runs and watched.targets and not watched.initializes:
                is_step, self._last_targets = watched.targets.keys() == self._last_targets, set(watched.targets)
                passes.notes(watched.graph).growth.steps += runs * (is_step and not courses)
            passes.notes(watched.graph).growth.steps += runs * bool(courses)
            if self.window:
                self.window.bytes += runs * watched.size
                self.window.time += runs * watched.cost
            if not watched.left:
                del self._granted[watched]

    def _revoke(self) -> None:
        """Whichever plan runs next calls in."""
        self.count_steps()
        for watched in self._granted:
            watched.left = watched.granted = 0
        self._granted.clear()

    def alarm(self) -> None:
        """A loss that the program fetched was not finite. The weights need not show it."""
        if self.window:
            self.window.has_bad_loss = True

    def record(self, op: Operation, results: Sequence[Array]) -> None:
        if (window := self.window) and window.room > -(32 << 20):
            self.log.extend((op, *(np.array(x) if self._copies else x for x in results)))
            window.bytes += sum(getattr(array, "nbytes", 0) for array in results) + 200
            if window.room <= 0 and self._granted:
                self._revoke()

    def assigning(self, slot: Slot, variable: Any) -> None:
        """Eager mode is about to write to a variable."""
        if self.window and slot in self.window.used and slot not in self._assigned:
            self.window.keep(slot, variable)
            if getattr(slot.value, "nbytes", 0) <= _SMALL_BYTES and len(self._assigned) < 256:
                self._assigned.append(slot)
            if not self._is_careful or self.window.room <= 0:
                self._is_careful = True
                self._revoke()

    def _log_assignments(self) -> None:
        while self._assigned and (slot := self._assigned.pop()):
            self.log.extend((slot, value := np.array(slot.value)))
            if self.window:
                self.window.bytes += value.nbytes + 200

    def _drain(self) -> None:
        queue = self.engine.queue
        self.engine.drain()
        self.engine.queue = queue

    def _training(self, watched: Watched, each: Pass) -> _Training:
        slots = watched.trained[each]
        key = *slots, tuple(each.losses[0].op.origin)
        if (training := self._trainings.pop(key, None)) is None:
            self._drain()
            variables = [handle.op.variable for handle in each.gradients]
            course = self.doctor.course_for(variables, [glimpse(slot.value) for slot in slots])
            training = _Training(course, watched, each)
            self._observe_statistics(training)
        if not watched.is_priced:
            watched.is_priced, cost = True, probe_cost(watched.work, len(watched.plan.needs))
            watched.share = min(_DEAREST_SAMPLE / cost, 1.0) if watched.can_be_thinned else 1.0
            if not training.course.samples:
                training.course.step_cost, training.course.probe_cost = watched.work + 2, cost * watched.share
                training.course.is_looped = bool(watched.training_loops)
        if training.watched is not watched:
            training.watched, training.last_pass, training.last_run = watched, each, None
        self._trainings[key] = training
        if len(self._trainings) > _MAX_COURSES:
            self._retire(list(self._trainings)[:1])
        return training

    def _observe_statistics(self, training: _Training) -> None:
        trained = [handle.op.variable for handle in training.last_pass.gradients]

        def read(variable: Any) -> Array:
            slot = getattr(variable.handle, "slot", None) or slot_of(variable.handle.op, self.store)
            return slot.value if slot.ready else None

        batch_norm.observe(training.course, trained, training.watched.unrun_statistics, read)

    def _close(self) -> None:
        self._revoke()
        window, self.window = self.window, None
        if window is None:
            return
        window.log = self.log.copy()
        self.log.clear()
        self._drain()
        self._copies |= any(glimpse(feed).tobytes() != seen.tobytes() for feed, seen in self._canary)
        self._canary = []
        self._note_last_runs(window)
        is_suspect = window.has_bad_loss
        for watched, feeds, recorded in runs_in(window.log) if window.sampled else ():
            is_suspect |= self._probe(watched, feeds, State(window.state), recorded, window, window.sampled)
            break
        spoiled = [slot for slot in window.spoiled() if slot not in self._harmless]
        if spoiled or is_suspect:
            self._investigate(window, spoiled)
        self._previous = window

    def _note_last_runs(self, window: Window) -> None:
        wanted = {training.watched for training in self._trainings.values() if training.course in window.starts}
        tail = window.log[-_TAIL:]
        for place in reversed(range(len(tail))):
            if type(watched := tail[place]) is Watched and watched in wanted:
                wanted.remove(watched)
                _, feeds, recorded = next(runs_in(tail[place:]))
                for training in self._trainings.values():
                    if training.watched is watched:
                        training.last_run = feeds, recorded
                if not wanted:
                    return

    def _probe(
        self, watched: Watched, feeds: Any, state: State, recorded: Recorded, window: Window, courses: list[Course]
    ) -> bool:
        """Takes samples of a run, and says whether it made a number that is not finite."""
        seen, suspects = [], []

        def examine(each: Pass | None, trace: Trace) -> bool:
            seen.append(course := window.courses.get(each))  # type: ignore[arg-type]
            if course in courses:
                if finding := not_finite.examine(trace, window.starts[course]):
                    suspects.append(finding)
                    window.suspicions[course] = finding
                    return True
                course.add(trace, window.starts[course])
                work = trace.work()
                course.probe_cost = probe_cost(work, len(trace.nodes)) + 2 * window.upkeep
                course.step_cost = max(work / watched.share / 2, watched.work) + 2
            return True

        thin = watched.thinned(feeds)
        failure = watched.interpret(thin, state, recorded, examine)
        if watched.share < 1 and (failure or not seen):
            for course in courses:
                course.probe_cost /= watched.share
            watched.share = 1.0
        elif not seen and failure:
            self.doctor.apologize(failure)
        return bool(suspects)

    def _investigate(self, window: Window, spoiled: list[Slot]) -> None:
        found = window.replay()
        if self._previous and (not found or found[1].step <= window.starts[found[0]] + 1):
            found = self._previous.replay() or found
        if found:
            course, finding = found
            # It spreads to the other losses that share the variables, and is one fault.
            for other in window.starts:
                other.has_failed = True
            course.findings.setdefault(finding.kind, finding)
            course.samples = [sample for sample in course.samples if sample.step < finding.step]
        elif trained := [window.variables[s] for s in spoiled if getattr(window.variables[s], "trainable", False)]:
            course = next(iter(window.starts))
            course.findings["not-finite"] = not_finite.unexplained(trained[0], window.starts[course], course.steps)
            course.has_failed = True
        else:
            self._harmless.update(spoiled)

    def settle(self, is_over: bool) -> None:
        """Brings the courses up to date, as when the session closes."""
        with self.engine.lock, self.doctor.guarded():
            self._log_assignments()
            self._close()
            self._drain()
            for training in self._trainings.values():
                self._conclude(training)
            if is_over:
                self._retire(list(self._trainings))
            self._previous = None

    def _conclude(self, training: _Training) -> None:
        """The last run once more, on the state as it is. That also repeats a run which a check has stopped."""
        course, last_run = training.course, training.last_run
        if not all(slot.ready for slot in training.slots):
            return
        self._observe_statistics(training)
        if course.awaits_update and course.samples[-1].step < course.steps:
            course.updated([slot.value for slot in training.slots])
        training.last_run = None
        if last_run and not course.has_failed and course.budget.spend(course.probe_cost, overdraft=300_000):
            window = Window()
            window.courses, window.starts = {training.last_pass: course}, {course: course.steps}
            is_suspect = self._probe(training.watched, last_run[0], State(), last_run[1], window, [course])
            if is_suspect and training.watched.share == 1:
                _, finding = (self._previous and self._previous.replay()) or (course, window.suspicions[course])
                course.findings[finding.kind], course.has_failed = finding, True
            course.awaits_update = False

    def _retire(self, keys: list[Any]) -> None:
        for key in keys:
            self._conclude(training := self._trainings.pop(key))
            training.course.left_at = [glimpse(slot.value) for slot in training.slots if slot.ready]
            training.course.rest()
