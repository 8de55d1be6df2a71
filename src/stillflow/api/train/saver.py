"""`tf.train.Saver`, which saves and restores variables by their names."""

import math
import os
import time
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tensorboard.compat.proto.saver_pb2 import SaverDef

from stillflow.api.arguments import refuse
from stillflow.api.checkpoints import transfer
from stillflow.api.framework import GraphKeys, flatten, get_collection
from stillflow.api.namespace import export, publish
from stillflow.api.partitioned_variables import PartitionedVariable
from stillflow.api.session import Session
from stillflow.api.trackable import Saveable
from stillflow.api.train import checkpoint_state, saver_graph
from stillflow.api.variables import Variable, global_variables
from stillflow.core import errors, releases
from stillflow.core.graph import Graph, get_default_graph
from stillflow.core.operand import Symbolic
from stillflow.core.tensor import Tensor
from stillflow.formats.checkpoints import files, state
from stillflow.formats.checkpoints.reading import open_checkpoint
from stillflow.formats.files import local

publish(SaverDef, "train.SaverDef")

_NAMES = "filename_tensor_name", "save_tensor_name", "restore_op_name"
BEFORE_SAVING = ("before saving",)
"""The collection of ops that bring variables up to date with what a session holds in memory."""


class NoCheckpointError(errors.NotFoundError, ValueError):
    """Programs catch one class or the other, since releases differ in which they raise."""


class _Kept(NamedTuple):
    """A checkpoint that a saver may delete."""

    path: str
    time: float
    place: str
    """The same for all spellings of the path, and after a change of the working directory."""

    @classmethod
    def of(cls, path: str, when: float) -> "_Kept":
        return cls(path, when, checkpoint_state.place(path))


def _apart(var_list: Any) -> tuple[Any, dict[str, Saveable]]:
    """The variables, and the tables by the names that they are saved under."""
    if isinstance(var_list, Mapping):
        tables = {name: item for name, item in var_list.items() if isinstance(item, Saveable)}
        return {name: item for name, item in var_list.items() if name not in tables}, tables
    if not isinstance(var_list, list | tuple | set):
        return var_list, {}
    tables = {item._saved_name: item for item in var_list if isinstance(item, Saveable)}
    return [item for item in var_list if not isinstance(item, Saveable)], tables


def _slices(name: Any, item: Any) -> list[Any]:
    if not isinstance(item, list | tuple | PartitionedVariable):
        return [item]
    places = [getattr(part, "_save_slice_info", None) for part in item]
    if not all(places) or len({place.full_name for place in places if place}) != 1:
        raise ValueError(f"only the slices of one variable can share the name {name!r}")
    return list(item)


def handles_by_name(var_list: Any) -> dict[transfer.Key, Tensor]:
    """The handle of each variable, in the order of the names that they are saved under."""
    if not isinstance(var_list, Mapping | list | tuple | set):
        raise TypeError(f"the variables to save must be in a list or a dictionary, and not {var_list!r}")
    given = var_list.items() if isinstance(var_list, Mapping) else [(None, item) for item in flatten(list(var_list))]
    handles: dict[transfer.Key, Tensor] = {}
    names: dict[int, str] = {}
    for name, item in [(key, piece) for key, whole in given for piece in _slices(key, whole)]:
        place = getattr(item, "_save_slice_info", None)
        name, part = name if isinstance(name, transfer.Key) else (name, place.spec if place else "")
        name = place.full_name if place and name is None else name
        handle = item.handle if isinstance(item, Variable) else item
        if not (isinstance(handle, Tensor) and handle.is_handle):
            raise TypeError(f"only variables can be saved, and {item!r} is not one")
        if not isinstance(name := handle.op.name if name is None else name, str):
            raise TypeError(f"a variable is saved under a string, and not under {name!r}")
        if (key := transfer.Key(name, part)) in handles:
            raise ValueError(f"two variables are to be saved under the name {name!r}")
        handles[key] = handle
        if (first := names.setdefault(id(handle), name)) != name:
            raise ValueError(f"one variable would be restored from both {first!r} and {name!r}")
    return dict(sorted(handles.items()))


@export("train.Saver")
class Saver:
    """Saves variables to checkpoints and restores them, and deletes the older checkpoints that it has written."""

    def __init__(
        self,
        var_list: Any = None,
        reshape: bool = False,
        sharded: bool = False,
        max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float | None = 10000.0,
        name: str | None = None,
        restore_sequentially: bool = False,  # Variables are always restored one after another.
        saver_def: Any = None,
        builder: Any = None,
        defer_build: bool = False,
        allow_empty: bool = False,
        write_version: int | None = None,
        pad_step_number: bool = False,
        save_relative_paths: bool = False,
        filename: str | None = None,
    ) -> None:
        refuse(builder=builder)
        self._is_eager = get_default_graph().is_eager
        if defer_build and var_list:
            raise ValueError("a saver that is given its variables cannot defer building")
        if self._is_eager and var_list is None:
            raise RuntimeError("in eager mode a saver must be given the variables to save")
        if not isinstance(saver_def, SaverDef | None):
            raise ValueError(f"saver_def must be a SaverDef, and not {saver_def!r}")
        if write_version is None:
            write_version = SaverDef.V1 if releases.CHECKPOINTS_ARE_SINGLE_FILES else SaverDef.V2
        if write_version not in (SaverDef.V1, SaverDef.V2):
            raise ValueError(f"write_version must be SaverDef.V1 or SaverDef.V2, and not {write_version!r}")
        self._var_list, self._reshape, self._name, self._filename = var_list, reshape, name, filename
        self._allow_empty, self._pad, self._relative = allow_empty, pad_step_number, save_relative_paths
        self._settings = SaverDef(
            max_to_keep=max_to_keep,
            keep_checkpoint_every_n_hours=keep_checkpoint_every_n_hours,
            sharded=bool(sharded),
            version=write_version,
        )
        self.saver_def: Any = saver_def
        self._is_built = False
        self._handles: dict[transfer.Key, Tensor] = {}
        self._kept: list[_Kept] = []
        if not defer_build:
            self.build()

    def build(self) -> None:
        """Adds the saver's ops to the graph, if `defer_build` put that off."""
        if self._is_built:
            return
        if self.saver_def is None:
            if self._var_list is None:
                self._var_list = global_variables() + get_collection(GraphKeys.SAVEABLE_OBJECTS)
            variables, tables = (self._var_list, {}) if self._is_eager else _apart(self._var_list)
            self._handles = handles_by_name(variables)
            if not (self._handles or tables or self._allow_empty):
                raise ValueError("No variables to save")
            self.saver_def = self._settings if self._handles or tables else None
            if self.saver_def and not self._is_eager:
                filename = self._filename or "model"
                saver_graph.build(self._handles, tables, self._settings, self._name, filename, self._reshape)
        elif not all(getattr(self.saver_def, field) for field in _NAMES):
            raise ValueError(f"saver_def must have all of {', '.join(_NAMES)}")
        elif self._name:
            self.saver_def = _renamed(self.saver_def, lambda name: f"{self._name.rstrip('/')}/{name}")
        self._is_built = True
        self._next_to_preserve = time.time() + self._hours() * 3600

    def _hours(self) -> float:
        return float(self.saver_def.keep_checkpoint_every_n_hours) if self.saver_def else 0.0

    def as_saver_def(self) -> Any:
        """The message that names the saver's ops."""
        return self.saver_def

    def to_proto(self, export_scope: str | None = None) -> Any:
        """`as_saver_def`, with names relative to a scope. None if the saver is outside that."""
        if export_scope is None:
            return self.saver_def
        if not all(getattr(self.saver_def, field).startswith(export_scope) for field in _NAMES):
            return None
        return _renamed(self.saver_def, lambda name: name.removeprefix(export_scope.rstrip("/") + "/"))

    @staticmethod
    def from_proto(saver_def: Any, import_scope: str | None = None) -> "Saver":
        """The saver whose ops the message names."""
        return Saver(saver_def=saver_def, name=import_scope)

    @property
    def last_checkpoints(self) -> list[str]:
        """The checkpoints that later saves may delete, oldest first."""
        return [kept.path for kept in self._kept]

    def set_last_checkpoints(self, last_checkpoints: Iterable[str]) -> None:
        """Takes charge of these checkpoints. Their age is unknown, so they are kept for good."""
        self.set_last_checkpoints_with_time([(path, math.inf) for path in last_checkpoints])

    def set_last_checkpoints_with_time(self, last_checkpoints_with_time: Iterable[tuple[str, float]]) -> None:
        """Takes charge of these checkpoints, each with the time when it was written."""
        self._kept = [_Kept.of(local(path), when) for path, when in last_checkpoints_with_time]

    def recover_last_checkpoints(self, checkpoint_paths: Iterable[str]) -> None:
        """Takes charge of those of these checkpoints that exist, as after a restart."""
        times = ((path, files.modified(local(path))) for path in checkpoint_paths)
        self.set_last_checkpoints_with_time([(path, when) for path, when in times if when is not None])

    def _session(self, sess: Any) -> Any:
        if not self._is_built:
            raise RuntimeError("this saver was made with defer_build, so call its build() first")
        if not (self._is_eager or hasattr(sess, "run")):
            raise TypeError(f"sess must be a Session, and not {sess!r}")
        return None if self._is_eager else sess

    def save(
        self,
        sess: Any,
        save_path: Any,
        global_step: Any = None,
        latest_filename: str | None = None,
        meta_graph_suffix: str = "meta",
        write_meta_graph: bool = True,
        write_state: bool = True,
        strip_default_attrs: bool = False,
        save_debug_info: bool = False,
    ) -> str | None:
        """Writes a checkpoint, named `save_path` and then the step if there is one, and returns that name."""
        session, path = self._session(sess), local(save_path)
        if latest_filename and os.path.dirname(latest_filename):
            raise ValueError(f"latest_filename must be a name without a folder, and not {latest_filename!r}")
        if global_step is not None:
            is_symbol = session and isinstance(global_step, Symbolic | str)
            path += f"-{int(session.run(global_step) if is_symbol else global_step):0{8 if self._pad else 1}d}"
        if self.saver_def:
            if os.path.basename(path) == state.file_name("", latest_filename) and not self.saver_def.sharded:
                raise ValueError(f"{path} is the file that lists the checkpoints; save under another name")
            path = self._write_variables(session, path)
        failure = None
        if write_meta_graph and session:
            options = {"strip_default_attrs": strip_default_attrs, "save_debug_info": save_debug_info}
            failure = self._write_meta_graph(files.meta_name(path, meta_graph_suffix), session.graph, options)
        if write_state and self.saver_def:
            self._record(path, latest_filename, meta_graph_suffix, deletes=failure is None)
        if failure:
            raise failure
        return path if self.saver_def else None

    def _write_variables(self, session: Any, path: str) -> str:
        if session is None:
            transfer.save(path, self._handles, None, self.saver_def.version == SaverDef.V2)
            return path
        if updates := session.graph.get_collection(BEFORE_SAVING):
            session.run(updates)
        feeds = {self.saver_def.filename_tensor_name: os.fsencode(path)}
        return os.fsdecode(session.run(self.saver_def.save_tensor_name, feeds))

    def _write_meta_graph(self, path: str, graph: Graph, options: dict[str, Any]) -> errors.OpError | None:
        """Returns an error of the disk, which can wait. A graph that has no form in a file ends no training."""
        try:
            with graph.as_default():
                self.export_meta_graph(path, **options)
        except errors.OpError as error:
            return error
        except Exception as error:
            warnings.warn(f"the variables were saved, but not their graph: {error}", stacklevel=3)
        return None

    def _record(self, path: str, latest_filename: str | None, meta_suffix: str, deletes: bool) -> None:
        """Lists the new checkpoint, and only then deletes the oldest."""
        new, limit = _Kept.of(path, time.time()), self.saver_def.max_to_keep
        kept = [*(old for old in self._kept if old.place != new.place), new] if limit else self._kept
        surplus = max(len(kept) - max(limit, 1), 0) if limit and deletes else 0
        paths, folder = [one.path for one in kept[surplus:]], os.path.dirname(path)
        checkpoint_state.write_state(folder, path, paths, latest_filename, relative=self._relative)
        self._kept = kept[surplus:]
        for old in kept[:surplus]:
            if old.time > self._next_to_preserve:
                self._next_to_preserve += self._hours() * 3600
            else:
                checkpoint_state.discard(old.place, paths, self.saver_def.version == SaverDef.V2, meta_suffix)

    def export_meta_graph(
        self,
        filename: Any = None,
        collection_list: Any = None,
        as_text: bool = False,
        export_scope: str | None = None,
        clear_devices: bool = False,
        clear_extraneous_savers: bool = False,
        strip_default_attrs: bool = False,
        save_debug_info: bool = False,
    ) -> Any:
        """The default graph's `MetaGraphDef` with this saver in it, also written to `filename` if there is one."""
        options = {name: value for name, value in locals().items() if name != "self"}
        from stillflow.api.meta_graph_export import export_meta_graph

        return export_meta_graph(saver_def=self.saver_def, **options)

    def restore(self, sess: Any, save_path: Any) -> None:
        """Gives the variables their values from a checkpoint, which also initializes them."""
        session = self._session(sess)
        if self.saver_def is None:
            return
        if save_path is None:
            raise ValueError("Can't load save_path when it is None: is there no checkpoint in the folder?")
        if not files.exists(path := local(save_path)):
            hint = "; tf.train.latest_checkpoint finds the newest one in a folder" if os.path.isdir(path) else ""
            raise NoCheckpointError(None, None, f"The passed save_path is not a valid checkpoint: {path}{hint}")
        targets = self._targets(session)
        if targets is None:
            session.run(self.saver_def.restore_op_name, {self.saver_def.filename_tensor_name: os.fsencode(path)})
        else:
            transfer.restore(open_checkpoint(path), targets, session)

    def _targets(self, session: Any) -> list[transfer.Target] | None:
        """Knowing the variables lets a restore check them all, and do without a second copy of their values."""
        if session is None:
            plain = [transfer.Target.of(name, handle) for name, handle in self._handles.items()]
            return [t._replace(wanted=t.wanted._replace(reshapes=self._reshape)) for t in plain]
        if not isinstance(session, Session):
            return None
        try:
            restore_op = session.graph.get_operation_by_name(self.saver_def.restore_op_name)
            return saver_graph.targets(
                restore_op, session.graph.get_tensor_by_name(self.saver_def.filename_tensor_name)
            )
        except KeyError:
            raise ValueError("the saver belongs to another graph than the session") from None


def _renamed(saver_def: Any, rename: Any) -> Any:
    renamed = SaverDef.FromString(saver_def.SerializeToString())
    for field in _NAMES:
        setattr(renamed, field, rename(getattr(saver_def, field)))
    return renamed


@export("contrib.eager.Saver")
class EagerSaver:
    """A saver for eager mode, which has no session to be given."""

    def __init__(self, var_list: Any) -> None:
        if not get_default_graph().is_eager:
            raise RuntimeError("tf.contrib.eager.Saver is for eager mode; in a graph use tf.train.Saver")
        self._saver = Saver(var_list)

    def save(self, file_prefix: Any, global_step: Any = None) -> str | None:
        """Writes a checkpoint, and returns its name."""
        return self._saver.save(None, file_prefix, global_step)

    def restore(self, file_prefix: Any) -> None:
        """Gives the variables their values from a checkpoint."""
        self._saver.restore(None, file_prefix)
