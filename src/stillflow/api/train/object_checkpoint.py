"""`tf.train.Checkpoint`, which finds variables by following the attributes of objects, and its manager."""

import os
import time
import weakref
from typing import Any, Self

import numpy as np

from stillflow.api.checkpoints import members, object_graph, transfer
from stillflow.api.checkpoints.restoration import ByName, ByObject, Pair, Restoration
from stillflow.api.framework import init_scope
from stillflow.api.keras import backend
from stillflow.api.namespace import export
from stillflow.api.tf_logging import get_logger
from stillflow.api.trackable import Trackable
from stillflow.api.train import checkpoint_state
from stillflow.api.variables import Variable, is_variable_initialized
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.defaults import get_default_session
from stillflow.core.errors import UnsupportedError
from stillflow.core.graph import get_default_graph
from stillflow.core.operand import Symbolic
from stillflow.formats.checkpoints import matching, ops, state  # noqa: F401  Importing `ops` defines them.
from stillflow.formats.checkpoints.reading import open_checkpoint
from stillflow.formats.files import local

_NAMED = 5


def _session(given: Any) -> Any:
    return given or get_default_session() or backend.get_session()


def _some(names: Any) -> str:
    names = list(names)
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")


def _warn_of(unused: dict[Any, str], path: str) -> None:
    if unused:
        get_logger().warning("%s was restored without %s; expect_partial() allows that", path, _some(unused.values()))


def write_objects(root: Any, file_prefix: Any, session: Any = None) -> Any:
    """Writes all that can be reached from an object."""
    graph, (description, variables, tables) = get_default_graph(), object_graph.serialize(root)
    table_keys = [key + ending for key, table in tables.items() for ending in table.ENDINGS]
    if graph.is_function:
        path = convert(file_prefix if isinstance(file_prefix, Symbolic) else os.fsencode(local(file_prefix)))
        names = [matching.OBJECT_GRAPH_KEY, *variables, *table_keys]
        parts = [part for table in tables.values() for part in table.export()]
        apply("SaveV2", path, names, [""] * len(names), description, *variables.values(), *parts)
        return path
    name = local(file_prefix.numpy() if hasattr(file_prefix, "numpy") else file_prefix)
    values = {key: variable.handle for key, variable in variables.items()}
    stored = {**values, matching.OBJECT_GRAPH_KEY: np.array(description, object)}
    session = None if graph.is_eager else _session(session)
    parts = [part for table in tables.values() for part in transfer.held(table.resource_handle, session).export()]
    transfer.save(name, stored | dict(zip(table_keys, parts, strict=True)), session)
    return name


class LoadStatus:
    """What `Checkpoint.restore` returns: checks of how well a checkpoint fits, and in a graph the means to load it."""

    def __init__(self, root: Any, path: str | None) -> None:
        self._root, self._is_eager = root, get_default_graph().is_eager
        self._reader = None if path is None else open_checkpoint(path)
        self._warning: Any = None
        if self._reader:
            with self._reader as reader:
                self._nodes = matching.object_graph(reader)
            self._restoration = self._match()
            if self._is_eager and self._nodes:
                self._warning = weakref.finalize(self._restoration, _warn_of, self._restoration.unused, reader.path)

    def _match(self) -> Restoration:
        reader = self._reader
        assert reader is not None
        found = ByObject(reader, self._is_eager, self._nodes) if self._nodes else ByName(reader, self._is_eager)
        found.follow([Pair(self._root, 0)])
        return found

    def _current(self) -> Restoration:
        """In a graph, variables have no values to miss, so those made since can be looked for now."""
        if self._reader is None:
            raise AssertionError("nothing is being restored, because the path of the checkpoint was None")
        return self._restoration if self._is_eager else self._match()

    def _unmatched(self, restored: dict[int, Variable]) -> list[Variable]:
        return [variable for variable in object_graph.variables_under(self._root) if id(variable) not in restored]

    def assert_existing_objects_matched(self) -> Self:
        """Raises AssertionError if a variable that exists has no value in the checkpoint."""
        unmatched = self._unmatched(self._current().restored)
        if names := [v.name for v in unmatched if self._nodes or v is not vars(self._root).get("_save_counter")]:
            raise AssertionError(f"the checkpoint has no values for the variables {_some(names)}")
        return self

    def assert_consumed(self) -> Self:
        """Raises AssertionError unless every variable has a stored value, and every stored value a variable."""
        if (unused := self._current().unused) and self._nodes:
            raise AssertionError(f"no variables have been found for the stored values {_some(unused.values())}")
        return self.assert_existing_objects_matched()

    def assert_nontrivial_match(self) -> Self:
        """Raises AssertionError if nothing but the root was found in the checkpoint."""
        if isinstance(found := self._current(), ByObject) and len(found.objects) < 2:
            raise AssertionError("no object has a counterpart in the checkpoint")
        return self

    def expect_partial(self) -> Self:
        """Silences the warning about stored values that never find a variable."""
        if self._warning:
            self._warning.detach()
        return self

    def run_restore_ops(self, session: Any = None) -> None:
        """In a graph, gives the variables their stored values."""
        found = self._current()
        if not self._is_eager:
            found.run(_session(session))

    def _restore_only(self, session: Any, variables: list[Variable]) -> None:
        found, handles = self._current(), {id(variable.handle) for variable in variables}
        if targets := [target for target in found.targets if id(target.handle) in handles]:
            transfer.restore(found.reader, targets, session)

    def initialize_or_restore(self, session: Any = None) -> None:
        """In a graph, gives the variables their stored values, and those that have none their initial values."""
        if self._is_eager:
            return
        session, found = _session(session), self._reader and self._match()
        if found:
            found.run(session)
        session.run([variable.initializer for variable in self._unmatched(found.restored if found else {})])


@export("train.Checkpoint", "contrib.eager.Checkpoint")
class Checkpoint(Trackable):
    """Saves and restores the variables that can be reached from its keyword arguments and attributes."""

    _save_counter: Variable | None = None

    def __init__(self, **kwargs: Any) -> None:
        for name, value in sorted(kwargs.items()):
            if not members.is_trackable(value):
                raise ValueError(f"a checkpoint holds variables, modules, layers and optimizers, not {name}={value!r}")
            setattr(self, name, value)

    @property
    def save_counter(self) -> Variable:
        """The variable that numbers the checkpoints."""
        if self._save_counter is None:
            with init_scope():
                self._save_counter = Variable(0, False, name="save_counter", dtype=dtypes.int64, use_resource=True)
                if not self._save_counter.holds_value:
                    self._is_counting = is_variable_initialized(self._save_counter).name
        return self._save_counter

    def _count(self, session: Any) -> int:
        """Adds 1 to the counter."""
        if get_default_graph().is_function:
            raise NotImplementedError("checkpoints are not numbered inside a tf.function; use Checkpoint.write")
        counter = self.save_counter
        if counter.holds_value:
            return int(counter.assign_add(1))
        session = _session(session)
        number = 1 + int(session.run(counter) if session.run(self._is_counting) else 0)
        counter.load(number, session)
        return number

    def write(self, file_prefix: Any, session: Any = None) -> Any:
        """Writes a checkpoint of exactly this name, without listing it in its folder. Returns the name."""
        return write_objects(self, file_prefix, session)

    def save(self, file_prefix: Any, session: Any = None) -> str:
        """Writes the next numbered checkpoint and lists it as its folder's latest. Returns its name."""
        path: str = self.write(f"{local(file_prefix)}-{self._count(session)}", session)
        checkpoint_state.write_state(os.path.dirname(path), path, [path], None, relative=True)
        return path

    def restore(self, save_path: Any) -> LoadStatus:
        """In eager mode, restores the variables that exist, and the others as they are made. None restores nothing."""
        if get_default_graph().is_function:
            raise UnsupportedError("stillflow cannot restore a checkpoint inside a tf.function")
        _ = self.save_counter
        return LoadStatus(self, None if save_path is None else local(save_path))


@export("train.CheckpointManager", "contrib.checkpoint.CheckpointManager")
class CheckpointManager:
    """Saves numbered checkpoints in a folder and deletes the older ones, also those of its earlier runs."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        directory: Any,
        max_to_keep: int | None,
        keep_checkpoint_every_n_hours: float | None = None,
        checkpoint_name: str = "ckpt",
    ) -> None:
        if max_to_keep is not None and max_to_keep <= 0:
            raise ValueError(f"max_to_keep must be positive or None, and not {max_to_keep}")
        self._checkpoint, self._directory, self._name = checkpoint, local(directory), checkpoint_name
        self._max_to_keep, self._hours = max_to_keep, keep_checkpoint_every_n_hours
        found, now = state.read(self._directory), time.time()
        self._latest: str | None = found.model_checkpoint_path if found else None
        self._preserved = min(found.last_preserved_timestamp, now) if found else now - 1
        # Those without a time are a Saver's, or were written by hand.
        listed = (
            zip(found.all_model_checkpoint_paths, found.all_model_checkpoint_timestamps, strict=False) if found else ()
        )
        self._kept = {path: min(when, now) for path, when in listed if min(when, now) > self._preserved}

    @property
    def latest_checkpoint(self) -> str | None:
        return self._latest

    @property
    def checkpoints(self) -> list[str]:
        """The checkpoints that later saves may delete, oldest first."""
        return list(self._kept)

    def save(self, checkpoint_number: Any = None) -> str:
        """Writes the next checkpoint, with the given number or else the counter's, and returns its name."""
        number = self._checkpoint._count(None)
        if isinstance(checkpoint_number, Symbolic) and not get_default_graph().is_eager:
            checkpoint_number = _session(None).run(checkpoint_number)
        name = f"{self._name}-{number if checkpoint_number is None else int(checkpoint_number)}"
        path: str = self._checkpoint.write(os.path.join(self._directory, name))
        place, preserved, surplus = checkpoint_state.place, self._preserved, []
        kept = {old: when for old, when in self._kept.items() if place(old) != place(path)} | {path: time.time()}
        for old in list(kept)[: -self._max_to_keep] if self._max_to_keep else ():
            when = kept.pop(old)
            if self._hours and when - self._hours * 3600 >= preserved:
                preserved = when
            elif os.path.dirname(place(old)) == os.path.dirname(place(path)):  # A copied list leads to the originals.
                surplus.append(old)
        checkpoint_state.write_state(self._directory, path, kept, None, list(kept.values()), preserved, relative=True)
        self._latest, self._kept, self._preserved = path, kept, preserved
        for old in surplus:
            checkpoint_state.discard(old, kept)
        return path
