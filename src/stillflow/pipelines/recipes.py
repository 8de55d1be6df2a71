"""A dataset as a value, and the state of an iterator over it."""

import dataclasses
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, MutableMapping
from typing import Any, NamedTuple

from stillflow.core.errors import AbortedError, FailedPreconditionError, OpError, OutOfRangeError
from stillflow.core.spec import Array
from stillflow.pipelines.chunks import Chunk, Reader, Stream
from stillflow.runtime.eager import eager
from stillflow.runtime.engine import Engine

INFINITE, UNKNOWN = -1, -2


class Run(NamedTuple):
    """What the stages of one iterator share, from its start until it is started again."""

    session: Engine
    own: Callable[[tuple[int, ...]], Engine]
    """For a branch's functions that need no variables. It holds their random streams."""
    state: MutableMapping[Any, Any]
    """By stage or function, for as long as that exists."""
    may_be_slow: threading.Event
    """Set once a stage decodes images or calls a program's own Python, which may leave the interpreter free."""
    shows_timing: threading.Event
    """Set once a stage has an effect or reads a variable, so that working ahead unasked could be noticed."""
    rewrites_off: tuple[str, ...] = ()
    """Those of TensorFlow's rewrites of a pipeline that its options turn off."""
    may_stop: bool = False
    """A later stage may leave elements unread, so that working ahead would show in seeded random numbers."""
    branch: tuple[int, ...] = ()
    """Which input it is of each later stage that has several. Two that read one dataset draw the same numbers."""
    turn: tuple[int, ...] = ()
    """Which inner dataset it is of each `flat_map` around it, or which place it has in an `interleave`."""

    def into_branch(self, number: int) -> "Run":
        return self._replace(branch=(*self.branch, number))

    def into_turn(self, number: int) -> "Run":
        return self._replace(turn=(*self.turn, number))

    def stoppable(self) -> "Run":
        return self._replace(may_stop=True)


@dataclasses.dataclass(frozen=True, eq=False)
class Recipe:
    """How to make a dataset's elements, any number of times."""

    open: Callable[[Run], Stream]
    """Reads nothing, but opens at once the inputs that TensorFlow does: a shuffle moves on each time it is opened."""
    count: int = UNKNOWN
    whole: Chunk | None = None
    """All of the elements, if they lie in memory."""
    repeated: Callable[[int], "Recipe"] | None = None
    """What takes the place of so many repetitions, where TensorFlow merges the two stages."""
    is_map: bool = False


def _failing_for_good(stream: Stream) -> Stream:
    """An error that is raised, and not passed along, ends the generators. That must not look like the end."""
    try:
        yield from stream
    except OpError as error:
        yield from itertools.repeat(error)


class Cursor:
    """The object behind an iterator's handle."""

    def __init__(self, signature: Any = None, first: Callable[[Engine], Recipe] | None = None) -> None:
        """With `first` it starts by itself."""
        self.signature, self._first = signature, first
        self.engine: Engine | None = None
        self._reader: Reader | None = None
        self._is_broken = False
        self._lock = threading.RLock()

    def attach(self, engine: Engine) -> None:
        self.engine = engine

    def release(self) -> None:
        """Closes its files and generators."""
        self._reader = self.engine = self._first = None

    def new_run(self) -> Run:
        engine = self.engine or eager().engine
        own = functools.cache(lambda branch: Engine(use_gpu=False))
        return Run(engine, own, weakref.WeakKeyDictionary(), threading.Event(), threading.Event())

    def start(self, recipe: Recipe) -> None:
        with self._lock:
            self._reader, self._is_broken = Reader(_failing_for_good(recipe.open(self.new_run()))), False

    def next(self) -> list[Array] | None:
        """The tensors of the next element, or None at the end."""
        with self._lock:
            reader = self._reader or self._begin()
            try:
                return reader.next()
            except OutOfRangeError:
                return None
            except OpError:
                raise
            except BaseException:
                # The generators are dead, and would look like the end of the data.
                self._reader, self._is_broken = None, True
                raise

    def _begin(self) -> Reader:
        if self._is_broken:
            raise AbortedError(None, None, "the iterator was interrupted while it read, and has lost its place")
        if self._first is None:
            raise FailedPreconditionError(None, None, "the iterator has not been initialized: run its initializer")
        self.start(self._first(self.engine or eager().engine))
        assert self._reader is not None
        return self._reader
