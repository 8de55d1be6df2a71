"""The ops that start, check and save a model, with defaults for those that a program does not give."""

from collections.abc import Callable
from typing import Any, Self

from stillflow.api import arrays, shared_resources, variables
from stillflow.api.framework import GraphKeys, add_to_collection, get_collection, group
from stillflow.api.namespace import export
from stillflow.api.summary import merge_all
from stillflow.api.train.saver import Saver
from stillflow.core.graph import get_default_graph
from stillflow.core.tensor import Operation


def _default_init_op() -> Operation:
    resources = shared_resources.initialize_resources(shared_resources.shared_resources())
    return group(variables.global_variables_initializer(), resources)


def _unready(chosen: Any = None, resources: Any = None) -> Any:
    missing = variables.report_uninitialized_variables(chosen)
    return arrays.concat([missing, shared_resources.report_uninitialized_resources(resources)], 0)


@export("train.Scaffold")
class Scaffold:
    """What a monitored session needs. `finalize` finds the missing parts in collections, or builds them."""

    def __init__(
        self,
        init_op: Any = None,
        init_feed_dict: Any = None,
        init_fn: Callable[["Scaffold", Any], Any] | None = None,
        ready_op: Any = None,
        ready_for_local_init_op: Any = None,
        local_init_op: Any = None,
        summary_op: Any = None,
        saver: Any = None,
        copy_from_scaffold: "Scaffold | None" = None,
    ) -> None:
        if not isinstance(copy_from_scaffold, Scaffold | None):
            raise TypeError(f"copy_from_scaffold must be a Scaffold, and not {copy_from_scaffold!r}")

        def part(given: Any, name: str) -> Any:
            return getattr(copy_from_scaffold, name, None) if given is None else given

        self._init_op, self._init_feed_dict = part(init_op, "init_op"), part(init_feed_dict, "init_feed_dict")
        self._user_init_fn, self._ready_op = part(init_fn, "_user_init_fn"), part(ready_op, "ready_op")
        self._ready_for_local_init_op = part(ready_for_local_init_op, "ready_for_local_init_op")
        self._local_init_op = part(local_init_op, "local_init_op")
        self._summary_op, self._saver = part(summary_op, "summary_op"), part(saver, "saver")

    init_op = property(lambda self: self._init_op)
    init_feed_dict = property(lambda self: self._init_feed_dict)
    ready_op = property(lambda self: self._ready_op)
    ready_for_local_init_op = property(lambda self: self._ready_for_local_init_op)
    local_init_op = property(lambda self: self._local_init_op)
    summary_op = property(lambda self: self._summary_op)
    saver = property(lambda self: self._saver)

    @property
    def init_fn(self) -> Callable[[Any], Any] | None:
        """The program's function, as one of the session alone."""
        return (lambda session: self._user_init_fn(self, session)) if self._user_init_fn else None

    def finalize(self) -> Self:
        """Completes the parts, and closes the default graph to changes."""
        defaults: list[tuple[str, str, Callable[[], Any]]] = [
            ("init_op", GraphKeys.INIT_OP, _default_init_op),
            ("ready_op", GraphKeys.READY_OP, _unready),
            (
                "ready_for_local_init_op",
                GraphKeys.READY_FOR_LOCAL_INIT_OP,
                lambda: _unready(variables.global_variables(), shared_resources.shared_resources()),
            ),
            ("local_init_op", GraphKeys.LOCAL_INIT_OP, self.default_local_init_op),
            ("summary_op", GraphKeys.SUMMARY_OP, merge_all),
            ("saver", GraphKeys.SAVERS, lambda: Saver(sharded=True, allow_empty=True)),
        ]
        for name, key, build in defaults:
            if getattr(self, name) is None:
                setattr(self, f"_{name}", self.get_or_default(name, key, build))
        if isinstance(self._saver, Saver):
            self._saver.build()
        get_default_graph().finalize()
        return self

    @staticmethod
    def get_or_default(arg_name: str, collection_key: str, default_constructor: Callable[[], Any]) -> Any:
        """The one item of a collection, which is built and put there if need be."""
        if len(found := get_collection(collection_key)) > 1:
            raise RuntimeError(f"the collection {collection_key!r} has several items: give the Scaffold its {arg_name}")
        if found:
            return found[0]
        if (built := default_constructor()) is not None:
            add_to_collection(collection_key, built)
        return built

    @staticmethod
    def default_local_init_op() -> Operation:
        """An op that initializes the local variables, the tables and the local resources."""
        return group(
            variables.local_variables_initializer(),
            group(*get_collection(GraphKeys.TABLE_INITIALIZERS), name="init_all_tables"),
            shared_resources.initialize_resources(shared_resources.local_resources()),
        )
