"""Making a session whose variables have values: from a checkpoint, from their initializers, or from another session."""

import abc
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from stillflow.api import tf_logging
from stillflow.api.arguments import as_list
from stillflow.api.namespace import export
from stillflow.api.session import Session
from stillflow.api.train.checkpoint_state import get_checkpoint_state
from stillflow.api.train.scaffold import Scaffold
from stillflow.core import errors
from stillflow.core.graph import Graph, get_default_graph

_POLL_SECONDS = 0.1


def _unready(op: Any, session: Session) -> str | None:
    """What is uninitialized, according to an op that either lists it or fails on it."""
    try:
        names = None if op is None else session.run(op)
    except errors.FailedPreconditionError as error:
        return error.message
    if names is None or np.asarray(names).dtype != object or not np.size(names):
        return None
    return f"these are not initialized: {', '.join(name.decode() for name in np.ravel(names))}"


@export("train.SessionManager")
class SessionManager:
    """Makes sessions that are ready to run a model."""

    def __init__(
        self,
        local_init_op: Any = None,
        ready_op: Any = None,
        ready_for_local_init_op: Any = None,
        graph: Graph | None = None,
        recovery_wait_secs: float = 30,
        local_init_run_options: Any = None,
    ) -> None:
        if ready_for_local_init_op is not None and local_init_op is None:
            raise ValueError("ready_for_local_init_op says when to run local_init_op, and there is none")
        self._local_init_op, self._local_init_run_options = local_init_op, local_init_run_options
        self._ready_op, self._ready_for_local_init_op = ready_op, ready_for_local_init_op
        self._graph = graph or get_default_graph()
        self._pause = min(recovery_wait_secs, _POLL_SECONDS)

    def _restored(
        self, master: str, saver: Any, folder: Any, path: Any, waits: bool, max_wait_secs: float, config: Any
    ) -> tuple[Session, bool]:
        """A new session, and whether there was a checkpoint to restore."""
        if folder and path:
            raise ValueError("give checkpoint_dir or checkpoint_filename_with_path, not both")
        session, state = Session(master, self._graph, config), None
        if saver and folder:
            deadline = time.monotonic() + (max_wait_secs if waits else 0)
            while not (state := get_checkpoint_state(folder)) and time.monotonic() < deadline:
                time.sleep(self._pause)
            path = state and state.model_checkpoint_path
        if not (saver and path):
            return session, False
        tf_logging.info("Restoring the variables from %s.", path)
        saver.restore(session, path)
        if state:
            saver.recover_last_checkpoints(state.all_model_checkpoint_paths)
        return session, True

    def _finish(self, session: Session) -> str | None:
        """Initializes what is local, and says what is then still missing."""
        if self._local_init_op is not None:
            if complaint := _unready(self._ready_for_local_init_op, session):
                return complaint
            session.run(self._local_init_op, options=self._local_init_run_options)
        return _unready(self._ready_op, session)

    def prepare_session(
        self,
        master: str,
        init_op: Any = None,
        saver: Any = None,
        checkpoint_dir: Any = None,
        checkpoint_filename_with_path: Any = None,
        wait_for_checkpoint: bool = False,
        max_wait_secs: float = 7200,
        config: Any = None,
        init_feed_dict: Any = None,
        init_fn: Callable[[Session], Any] | None = None,
    ) -> Session:
        """A session restored from the checkpoint, or if there is none, initialized by `init_op` and `init_fn`."""
        source = checkpoint_dir, checkpoint_filename_with_path
        session, is_restored = self._restored(master, saver, *source, wait_for_checkpoint, max_wait_secs, config)
        if not is_restored:
            if init_op is None and not init_fn and self._local_init_op is None:
                raise RuntimeError("there is no checkpoint, and no init_op, init_fn or local_init_op to start from")
            if init_op is not None:
                session.run(as_list(init_op), init_feed_dict)
            if init_fn:
                init_fn(session)
        if complaint := self._finish(session):
            raise RuntimeError(f"after {'restoring' if is_restored else 'initializing'} the model, {complaint}")
        return session

    def recover_session(
        self,
        master: str,
        saver: Any = None,
        checkpoint_dir: Any = None,
        checkpoint_filename_with_path: Any = None,
        wait_for_checkpoint: bool = False,
        max_wait_secs: float = 7200,
        config: Any = None,
    ) -> tuple[Session, bool]:
        """A session, and whether a checkpoint has made it ready."""
        source = checkpoint_dir, checkpoint_filename_with_path
        session, is_restored = self._restored(master, saver, *source, wait_for_checkpoint, max_wait_secs, config)
        complaint = self._finish(session)
        return session, is_restored and not complaint

    def wait_for_session(self, master: str, config: Any = None, max_wait_secs: float | None = math.inf) -> Session:
        """A session, once a chief on the same server has initialized the variables."""
        session = Session(master, self._graph, config)
        deadline = time.monotonic() + (math.inf if max_wait_secs is None else max_wait_secs)
        while complaint := self._finish(session):
            if not master or time.monotonic() + self._pause > deadline:
                session.close()
                cause = f"waited {max_wait_secs} s for a chief" if master else "without a server there can be no chief"
                raise errors.DeadlineExceededError(None, None, f"{cause}, and {complaint}")
            time.sleep(self._pause)
        return session


@export("train.SessionCreator")
class SessionCreator(abc.ABC):
    """Makes the session of a monitored session."""

    @abc.abstractmethod
    def create_session(self) -> Any:
        """A session that is ready to run the model."""


def _manager(scaffold: Scaffold) -> SessionManager:
    scaffold.finalize()
    return SessionManager(scaffold.local_init_op, scaffold.ready_op, scaffold.ready_for_local_init_op)


@export("train.ChiefSessionCreator")
class ChiefSessionCreator(SessionCreator):
    """Restores the model from a checkpoint, or else initializes it."""

    def __init__(
        self,
        scaffold: Scaffold | None = None,
        master: str = "",
        config: Any = None,
        checkpoint_dir: Any = None,
        checkpoint_filename_with_path: Any = None,
    ) -> None:
        self._scaffold, self._master, self._config = scaffold or Scaffold(), master, config
        self._checkpoint_dir, self._checkpoint_path = checkpoint_dir, checkpoint_filename_with_path

    def create_session(self) -> Session:
        return _manager(scaffold := self._scaffold).prepare_session(
            self._master,
            scaffold.init_op,
            scaffold.saver,
            self._checkpoint_dir,
            self._checkpoint_path,
            config=self._config,
            init_feed_dict=scaffold.init_feed_dict,
            init_fn=scaffold.init_fn,
        )


@export("train.WorkerSessionCreator")
class WorkerSessionCreator(SessionCreator):
    """Waits for a chief to initialize the model."""

    def __init__(
        self, scaffold: Scaffold | None = None, master: str = "", config: Any = None, max_wait_secs: float = 1800
    ) -> None:
        self._scaffold, self._arguments = scaffold or Scaffold(), (master, config, max_wait_secs)

    def create_session(self) -> Session:
        return _manager(self._scaffold).wait_for_session(*self._arguments)
