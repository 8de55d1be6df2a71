"""Branches and loops in TensorFlow's form, where a value enters through a `Switch` or an `Enter` node."""

from collections.abc import Sequence

from stillflow.core import dtypes
from stillflow.formats.writing.nodes import REF, Scope, Wire

_FLOATS = frozenset(map(int, dtypes.INEXACT))


def switch(scope: Scope, wire: Wire, predicate: Wire, prefix: str | None = None) -> list[Wire]:
    """The value if the predicate is false, and the value if it is true. A variable stays one."""
    op_type = "RefSwitch" if wire.type > REF else "Switch"
    return scope.nodes(op_type, [wire, predicate], {}, scope.sheet.fresh(op_type, prefix))


class Branch(Scope):
    """One side of a conditional."""

    parent: Scope
    pivot: Wire

    def __init__(self, parent: Scope, name: str, predicate: Wire, side: Wire) -> None:
        super().__init__(parent.sheet)
        self.parent, self.frame = parent, parent.frame
        self._name, self._predicate, self._port = name, predicate, side.port
        label = self.sheet.fresh("switch_t" if side.port else "switch_f", name)
        self.pivot = self.node("Identity", side._replace(scope=self), name=label)

    def _admit(self, wire: Wire) -> Wire:
        side = switch(self.parent, wire, self._predicate, self._name)[self._port]._replace(scope=self)
        if side.port and side.type in _FLOATS:
            # TensorFlow's optimizer anchors the constants of simplified arithmetic to the false side of a bare Switch.
            return self.node("Identity", side, name=self.sheet.fresh("Identity", self._name))
        return side


def branches(parent: Scope, name: str, predicate: Wire, after: Sequence[Wire] = ()) -> list[Branch]:
    """The sides for true and for false."""
    predicate = parent.node("Identity", predicate, name=parent.sheet.fresh("pred_id", name), after=after)
    return [Branch(parent, name, predicate, side) for side in switch(parent, predicate, predicate, name)[::-1]]


class _Part(Scope):
    def __init__(self, frame: "Frame") -> None:
        super().__init__(frame.sheet)
        self.parent = self.frame = frame


class Frame(Scope):
    """A loop. What it is brought is the same on every pass, and its condition and body both lie in it."""

    parent: Scope
    _going: Wire

    def __init__(self, parent: Scope, name: str, after: Sequence[Wire], parallel_iterations: int) -> None:
        super().__init__(parent.sheet)
        self.parent, self._name, self._after = parent, name, after
        self._attrs = {"frame_name": f"{name}/while_context", "parallel_iterations": parallel_iterations}
        self.condition, self.body = _Part(self), _Part(self)
        self._next: dict[Wire, str] = {}

    def _fresh(self, label: str) -> str:
        return self.sheet.fresh(label, self._name)

    def _enter(self, wire: Wire, is_constant: bool) -> Wire:
        op_type = "RefEnter" if is_constant and wire.type > REF else "Enter"
        attrs = {**self._attrs, "is_constant": is_constant}
        (entered,) = self.parent.nodes(op_type, [wire], attrs, self._fresh(op_type), () if is_constant else self._after)
        return entered._replace(scope=self)

    def _admit(self, wire: Wire) -> Wire:
        return self._enter(wire, is_constant=True)

    def carry(self, initial: Wire, name: str | None = None, **attrs: object) -> Wire:
        """A carried value, as the condition sees it."""
        entered = self._enter(initial, is_constant=False)._replace(scope=self.condition)
        following = entered._replace(node=self._fresh("NextIteration"))
        merged, _ = self.condition.nodes("Merge", [entered, following], attrs, name or self._fresh("Merge"))
        self._next[merged] = following.node
        self.condition.pivot = self.condition.pivot or merged
        return merged

    def go_on(self, verdict: Wire) -> None:
        """Ends the condition."""
        self._going = self.condition.node("LoopCond", verdict, name=self._fresh("LoopCond"))

    def split(self, carried: Wire, name: str | None = None, last: str | None = None, **attrs: object) -> list[Wire]:
        """A carried value as the body sees it, and as it leaves the loop."""
        ended, going = switch(self.condition, carried, self._going, self._name)
        inside = going._replace(scope=self.body)
        (inside,) = self.body.nodes("Identity", [inside], dict(attrs), name or self._fresh("Identity"))
        self.body.pivot = self.body.pivot or inside
        (final,) = self.condition.nodes("Exit", [ended], attrs, last or self._fresh("Exit"))
        return [inside, final._replace(scope=self.parent)]

    def update(self, carried: Wire, value: Wire, after: Sequence[Wire] = ()) -> None:
        """Gives a carried value for the next pass."""
        self.body.node("NextIteration", value, name=self._next[carried], after=after)
