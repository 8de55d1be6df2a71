"""Running a function for each replica. They take turns, on a thread each, since any may stop to wait for the others."""

import collections
import contextlib
import copy
import queue
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

from stillflow.api import arrays, constants, nest, variable_scope, variable_store
from stillflow.api.contrib import framework_arg_scope
from stillflow.api.custom_gradient import custom_gradient
from stillflow.api.distribute.context import here
from stillflow.api.distribute.values import ReduceOp, combined, grouped, selected
from stillflow.api.framework import GraphKeys
from stillflow.api.function import Function
from stillflow.api.namespace import export
from stillflow.api.variables import Variable, VariableAggregation
from stillflow.core.apply import convert
from stillflow.core.defaults import stacks, tapes_paused
from stillflow.core.graph import get_default_graph
from stillflow.core.origin import Origin

_ADDING = ("AssignAdd", "AssignSub")


class _Abandoned(BaseException):
    """Unwinds a replica that waits for one that has failed."""


class within(contextlib.ContextDecorator):
    """Without a replica's context, the thread speaks for all of them. Notebooks enter a scope and never leave."""

    def __init__(self, strategy: Any, context: Any = None) -> None:
        self._inside = strategy, context, context if isinstance(context, _Replica) else None
        self._outside: list[tuple[Any, Any, Any]] = []

    def __enter__(self) -> Any:
        self._outside.append((here.strategy, here.context, here.replica))
        here.strategy, here.context, here.replica = self._inside
        return here.strategy

    def __exit__(self, *exception: object) -> None:
        here.strategy, here.context, here.replica = self._outside.pop()


@export("distribute.ReplicaContext", "contrib.distribute.ReplicaContext", "contrib.distribute.TowerContext")
class ReplicaContext:
    """What a function that a strategy runs can ask about its replica."""

    def __init__(self, strategy: Any, replica_id_in_sync_group: int) -> None:
        self.strategy, self.number = strategy, replica_id_in_sync_group

    @property
    def num_replicas_in_sync(self) -> int:
        return int(self.strategy.num_replicas_in_sync)

    @property
    def replica_id_in_sync_group(self) -> Any:
        return constants.constant(self.number)

    @property
    def devices(self) -> tuple[str, ...]:
        return (self.strategy.extended.worker_devices[self.number],)

    def merge_call(self, merge_fn: Callable[..., Any], args: Any = (), kwargs: Any = None) -> Any:
        """Waits for all replicas, and calls `merge_fn(strategy, ...)` once, with all of their arguments."""

        def merge(given: list[Any]) -> Any:
            args, kwargs = grouped(given)
            return merge_fn(self.strategy, *args, **kwargs)

        return selected(self._meet((tuple(args), kwargs or {}), merge), self.number)

    def all_reduce(self, reduce_op: Any, value: Any) -> Any:
        """The sum or the mean of the replicas' values."""

        def reduce(*parts: Any) -> Any:
            totals = self._meet(
                parts, lambda given: [combined(ReduceOp(reduce_op), x) for x in zip(*given, strict=True)]
            )
            return list(map(arrays.identity, totals)), lambda *grads: self.all_reduce(reduce_op, grads)

        return nest.pack_sequence_as(value, custom_gradient(reduce)(*map(convert, nest.flatten(value))))

    def _meet(self, offer: Any, merge: Callable[[list[Any]], Any]) -> Any:
        """What the first replica's `merge` makes of all their offers."""
        with within(self.strategy), tapes_paused():
            return merge([offer])


class _Replica(ReplicaContext):
    """One of several. The first runs on the caller's thread, and gives the others their turns."""

    def __init__(self, team: "Team", number: int) -> None:
        super().__init__(team.strategy, number)
        self.team, self.loss_is_sum, self.averages_losses = team, False, False
        self.name_counts: collections.Counter[str] = collections.Counter()
        self._made: collections.Counter[Any] = collections.Counter()
        self.inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.outbox: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()

    def _can_meet(self) -> bool:
        return get_default_graph() is self.team.graph and self.team.graph.scopes.block is self.team.block

    def _meet(self, offer: Any, merge: Callable[[list[Any]], Any]) -> Any:
        if not self._can_meet():
            raise RuntimeError("replicas cannot merge their values or apply gradients inside a branch or a loop")
        scopes = self.team.graph.scopes
        if self.number:
            self.outbox.put(("waits", (offer, scopes.control_inputs)))
            return self.await_turn()
        offers, controls = zip((offer, scopes.control_inputs), *self.team.advance("waits"), strict=True)
        with (
            within(self.strategy),
            tapes_paused(),
            scopes.override(control_inputs=tuple(dict.fromkeys(sum(controls, ())))),
        ):
            self.team.merged = merge(list(offers))
        return self.team.merged

    def await_turn(self) -> Any:
        if (message := self.inbox.get()) is _Abandoned:
            raise _Abandoned
        return message

    def variable(self, name: str | None, new: Variable) -> Variable:
        """The first replica's variable of this name from the same line of the program, or else the new one."""
        origin = Origin.of_caller()
        is_in_function = origin != self.team.origin and origin.filename != threading.__file__
        key = re.sub(r"_\d+(?=/|$)", "", name or ""), is_in_function and origin
        made, position = self.team.variables[key], self._made[key]
        self._made[key] += 1
        if position == len(made):
            made.append(new)
        return made[position]

    def with_summed(self, grads_and_vars: Any, apply: Callable[[list[Any]], Any]) -> Any:
        """Applies the sums of all replicas' gradients."""

        def merge(given: list[Any]) -> Any:
            columns = [
                ([grad for grad, _ in pairs if grad is not None], pairs[0][1]) for pairs in zip(*given, strict=True)
            ]
            return apply([(combined(ReduceOp.SUM, grads) if grads else None, variable) for grads, variable in columns])

        return self._meet(list(grads_and_vars), merge)

    def update(self, variable: Variable, op_type: str, value: Any, apply: Callable[[Any], Any]) -> Any:
        """A variable has one copy, which takes what its aggregation makes of the replicas' values."""
        how = variable.aggregation
        if how is VariableAggregation.NONE:
            raise ValueError(
                f"replicas cannot update {variable.name} unless it is made with an aggregation, such as SUM"
            )
        if how is VariableAggregation.SUM and op_type.startswith(_ADDING) and not self._can_meet():
            with within(self.strategy):
                return apply(value)
        first = how is VariableAggregation.ONLY_FIRST_REPLICA
        return self._meet(
            convert(value, variable.dtype.base_dtype),
            lambda given: apply(given[0] if first else combined(ReduceOp(how), given)),
        )


class Team:
    """One call of a function for each of several replicas."""

    def __init__(self, strategy: Any, of_an_estimator: bool = False) -> None:
        self.strategy, self.graph = strategy, get_default_graph()
        self.block, self.of_an_estimator, self.reports_mean = self.graph.scopes.block, of_an_estimator, False
        self.variables: dict[Any, list[Variable]] = collections.defaultdict(list)
        self.merged: Any = None
        self.origin = Origin.of_caller()
        self._first, *self._others = (_Replica(self, number) for number in range(strategy.num_replicas_in_sync))

    def advance(self, expected: str) -> list[Any]:
        """Lets each of the others run until it waits or ends, as the first has."""
        values = []
        for replica in self._others:
            replica.inbox.put(self.merged)
            state, value = replica.outbox.get()
            if state == "failed":
                raise value
            if state != expected:
                raise RuntimeError("the replicas must all merge their values, or apply gradients, equally often")
            values.append(value)
        return values

    def run(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """Each replica's result."""

        def call(replica: _Replica) -> Any:
            with within(self.strategy, replica):
                return function(*selected(args, replica.number), **selected(kwargs, replica.number))

        threads = [threading.Thread(target=self._follower(replica, call), daemon=True) for replica in self._others]
        # A trace would serve every replica as it served the first.
        runs_eagerly, Function.runs_eagerly = Function.runs_eagerly, Function.runs_eagerly or self.graph.is_eager
        try:
            for thread in threads:
                thread.start()
            results = [call(self._first), *self.advance("ended")]
        finally:
            Function.runs_eagerly = runs_eagerly
            for replica, thread in zip(self._others, threads, strict=True):
                replica.inbox.put(_Abandoned)
                if thread.is_alive():
                    thread.join()
            del self._first, self._others  # The cycle would keep the replicas' tensors.
        if not (self.graph.is_eager or self.graph.is_function):
            summaries = self.graph.get_collection_ref(GraphKeys.SUMMARIES)
            summaries[:] = [summary for summary in summaries if not re.search(r"(^|/)replica_\d", summary.name)]
        return results

    def _follower(self, replica: _Replica, call: Callable[[_Replica], Any]) -> Callable[[], None]:
        """What a thread runs: the function, among the caller's scopes, and finding the variables that exist."""
        graph, position = self.graph, variable_scope.current_position()
        scope = copy.copy(position.scope)
        vars(scope)["reuse"] = scope.reuse or variable_store.AUTO_REUSE
        inherited = [
            (stacks, {"graphs": list(stacks.graphs), "sessions": list(stacks.sessions)}),
            (graph.scopes, dict(vars(graph.scopes))),
            (position, {"scope": scope, "root": copy.deepcopy(position.root)}),
            (variable_store.in_use, dict(vars(variable_store.in_use))),
            (framework_arg_scope._current, dict(vars(framework_arg_scope._current))),
        ]

        def follow() -> None:
            try:
                for local, state in inherited:
                    vars(local).update(state)
                replica.await_turn()
                with graph.name_scope(f"replica_{replica.number}"):
                    result = call(replica)
                replica.outbox.put(("ended", result))
            except BaseException as error:
                replica.outbox.put(("failed", error))

        return follow
