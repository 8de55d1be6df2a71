"""Which branch or loop each node belongs to. Frozen graphs do not say, so it is worked out from the edges alone."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from stillflow.api.graph_import.nodes import Edge, Node, closure, forward_needs, waves
from stillflow.core.errors import UnsupportedError

_DEEPEST = 100


@dataclass(eq=False)
class Place:
    """The top level of a graph, unless it is a `Side` or a `Frame`."""

    parent: "Place | None"

    def chain(self) -> list["Place"]:
        """Itself and the places around it, from the inside out."""
        places: list[Place] = [self]
        while places[-1].parent:
            places.append(places[-1].parent)
        return places

    def frames(self) -> list["Frame"]:
        return [place for place in self.chain() if isinstance(place, Frame)]


@dataclass(eq=False)
class Side(Place):
    """All that runs only if a predicate has one value, whether for a `tf.cond` or for its gradients."""

    predicate: Edge
    holds: bool


@dataclass(eq=False)
class Frame(Place):
    """A loop."""

    name: str
    position: int
    nodes: list[Node] = field(default_factory=list)
    """From its Enter nodes to its Exit nodes, with those of the loops inside."""

    def __str__(self) -> str:
        return f"the loop {self.name!r}"


@dataclass(eq=False)
class Join:
    """The Merge nodes that end one conditional."""

    merges: list[Node]


Unit = Node | Frame | Join
Links = dict[Node, list[Node]]


def _sources(node: Node) -> list[Node]:
    return [edge.node for edge in node.inputs if edge.node.type != "NextIteration"]


class Places:
    def __init__(self, nodes: list[Node]) -> None:
        """The nodes are in order."""
        self.top = Place(None)
        self._frames: dict[tuple[str, Frame | None], Frame] = {}
        self._pivots = {node.input(1) for node in nodes if node.type == "Switch" and node.input(0) == node.input(1)}
        self.of: dict[Node, Place] = {}
        self.sides: dict[Node, list[Side]] = {}
        """For the Switch of a conditional, the side of each output. For its Merge, the side of each input."""
        self.certain: dict[Node, Edge] = {}
        """For any other Merge, the input to take."""
        self._sides: dict[tuple[Place, Edge], list[Side]] = {}
        for node in nodes:
            self.of[node] = place = self._place(node)
            for frame in (self.of[node.inputs[0].node] if node.type == "Exit" else place).frames():
                frame.nodes.append(node)

    def untangled(self, nodes: list[Node]) -> list[Node]:
        """Without the control edges that make a loop wait for its own results.

        What a gradient adds to a forward loop falls under the control dependencies around `tf.gradients`, such as the
        updates of batch normalization. The gradient's own nodes wait for those too, so nothing is lost.
        """
        followers, consumers = defaultdict(list), defaultdict(list)
        for node in nodes if self._frames else ():
            for need in node.needs:
                followers[need].append(node)
            for edge in node.inputs:
                consumers[edge.node].append(node)
        dropped = {node for frame in self._frames.values() for node in self._untangle(frame, followers, consumers)}
        for frame in self._frames.values():
            frame.nodes = [node for node in frame.nodes if node not in dropped]
        for node in nodes if dropped else ():
            node.controls = [control for control in node.controls if control not in dropped]
        return [node for node in nodes if node not in dropped]

    def _untangle(self, frame: Frame, followers: Links, consumers: Links) -> set[Node]:
        """Returns the nodes that only carried such an edge into the loop."""
        inside = set(frame.nodes)
        exits = [node for node in inside if node.type == "Exit" and self.of[node] is frame.parent]
        late = closure(exits, lambda node: set(followers[node]) - inside if node.type != "NextIteration" else ())
        carriers = closure([n for n in inside if is_invariant(n) and n.input(0).node in late], consumers.__getitem__)
        if any(node.type not in ("Enter", "Switch", "Identity") for node in carriers):
            return set()
        for node in closure(inside - carriers, _sources):
            node.controls = [control for control in node.controls if control not in late]
        return carriers

    def _of_edge(self, edge: Edge) -> Place:
        if edge.node.type != "Switch" or edge.node not in self.sides:
            return self.of[edge.node]
        if edge.port > 1:
            raise ValueError(f"{edge.node} has no output {edge.port}")
        return self.sides[edge.node][edge.port]

    def _place(self, node: Node) -> Place:
        inputs = [self._of_edge(edge) for edge in node.inputs if edge.node in self.of]
        if node.type == "Merge":
            return self._merged(node, inputs)
        places = [*inputs, *(self.of[control] for control in node.controls)]
        if node.type == "ControlTrigger":  # It runs whichever branches are taken.
            places = [next(iter(place.frames()), self.top) for place in places]
        place = self._innermost(node, places)
        if node.type == "Enter":
            return self._entered(node, place)
        if node.type == "Exit":
            if not isinstance(place, Frame) or self.of[node.input(0).node] is not place:
                raise ValueError(f"{node} is in no loop")
            assert place.parent
            return place.parent
        if node.type == "Switch" and node.input(1).node.type != "LoopCond":
            predicate = self._tested(node.inputs[1])
            if self._is_settled(predicate, place):
                node.type, node.inputs = "Identity", node.inputs[:1]
            else:
                sides = [Side(self._with_room(node, place), predicate, holds) for holds in (False, True)]
                self.sides[node] = self._sides.setdefault((place, predicate), sides)
        return place

    def _tested(self, predicate: Edge) -> Edge:
        """`tf.cond` tests its predicate once directly, and then always through an Identity."""
        if predicate not in self._pivots and predicate.node.type == "Identity":
            return source if (source := predicate.node.input(0)) in self._pivots else predicate
        return predicate

    def _is_settled(self, predicate: Edge, place: Place) -> bool:
        """The gradient of a loop that lies in a branch tests that branch's predicate again, before each pop."""
        outer = predicate
        while is_invariant(outer.node):
            outer = outer.node.input(0)
        settled = {side.predicate for side in place.chain() if isinstance(side, Side)}
        return outer != predicate and outer not in self._pivots and self._tested(outer) in settled

    def _innermost(self, node: Node, places: list[Place]) -> Place:
        if len(distinct := set(places)) < 2:
            return places[0] if places else self.top
        chain = max((place.chain() for place in distinct), key=len)
        if not distinct.issubset(chain) or len({len(place.frames()) for place in distinct}) > 1:
            raise ValueError(f"{node} mixes values of different branches or loops")
        return chain[0]

    @staticmethod
    def _with_room(node: Node, place: Place) -> Place:
        if len(place.chain()) > _DEEPEST:
            raise ValueError(f"{node} lies within more than {_DEEPEST} branches and loops")
        return place

    def _entered(self, node: Node, place: Place) -> Frame:
        name = str(node.attr("frame_name"))
        new = Frame(self._with_room(node, place), name, node.position)
        frame = self._frames.setdefault((name, next(iter(place.frames()), None)), new)
        assert frame.parent
        if place not in frame.parent.chain():
            raise ValueError(f"{node} enters {frame} from another branch than the rest of its inputs")
        return frame

    def _merged(self, node: Node, places: list[Place]) -> Place:
        for edge, place in zip([edge for edge in node.inputs if edge.node in self.of], places, strict=True):
            if all(place in other.chain() for other in places):  # This input is there whenever another is.
                self.certain[node] = edge
                return place
        sides = [place for place in places if isinstance(place, Side)]
        if len(sides) != 2 or len(places) != 2 or len({(side.parent, side.predicate) for side in sides}) != 1:
            raise UnsupportedError(f"stillflow cannot import {node}: it does not join the two sides of one predicate")
        self.sides[node] = sides
        assert sides[0].parent
        return sides[0].parent

    def is_join(self, unit: Unit) -> bool:
        return isinstance(unit, Node) and unit.type == "Merge" and unit in self.sides

    def of_unit(self, unit: Unit) -> Place:
        place = unit.parent if isinstance(unit, Frame) else self.of[members(unit)[0]]
        assert place
        return place

    def schedule(self, nodes: Collection[Node], frame: Frame | None) -> dict[Unit, set[Unit]]:
        """The nodes of a loop or of the top level, in order and with what each needs. An inner loop counts as one."""
        unit_of: dict[Node, Node | Frame] = {}
        for node in nodes:
            frames = self.of[node.inputs[0].node if node.type == "Exit" else node].frames()
            inner = frames[: frames.index(frame)] if frame else frames
            unit_of[node] = inner[-1] if inner else node
        needs: dict[Node | Frame, set[Node | Frame]] = {unit: set() for unit in unit_of.values()}
        for node, unit in unit_of.items():
            needs[unit].update(unit_of[need] for need in forward_needs(node) if unit_of.get(need, unit) is not unit)
        ordered: dict[Unit, set[Unit]] = {}
        joined: dict[Unit, Unit] = {}
        for wave in waves(needs, lambda unit: (self.is_join(unit), unit.position)):
            for whole, parts in self._grouped(wave):
                ordered[whole] = {joined[need] for part in parts for need in needs[part]}
                joined.update(dict.fromkeys(parts, whole))
        return ordered

    def _grouped(self, wave: list[Node | Frame]) -> Iterator[tuple[Unit, list[Node] | list[Node | Frame]]]:
        if not self.is_join(wave[0]):
            yield wave[0], wave
            return
        groups: dict[frozenset[Side], list[Node]] = defaultdict(list)
        for merge in wave:
            assert isinstance(merge, Node)
            groups[frozenset(self.sides[merge])].append(merge)
        yield from ((Join(merges), merges) for merges in groups.values())


def members(unit: Unit) -> list[Node]:
    return unit.nodes if isinstance(unit, Frame) else unit.merges if isinstance(unit, Join) else [unit]


def is_invariant(node: Node) -> bool:
    """Whether it brings the same value into every pass of a loop."""
    return node.type == "Enter" and node.attr("is_constant") is True


def downstream_of_effects(nodes: Iterable[Node], effects: Iterable[Node]) -> set[Node]:
    """The nodes that it makes a difference to wait for. Other control edges inside branches and loops only serve
    TensorFlow's executor."""
    followers = defaultdict(list)
    for node in nodes:
        if node.type not in ("LoopCond", "StackPush", "ControlTrigger") and (
            node.type != "Enter" or is_invariant(node)
        ):
            for need in node.needs:
                followers[need].append(node)
    return closure(effects, followers.__getitem__)
