"""Adding the nodes of a `GraphDef` to a graph."""

import contextlib
import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any

from stillflow.api.graph_import.arrays import Arrays, bare
from stillflow.api.graph_import.calls import build_call
from stillflow.api.graph_import.converters import CONVERTERS
from stillflow.api.graph_import.flows import SUMS, Flow
from stillflow.api.graph_import.layout import Layout
from stillflow.api.graph_import.loops import LoopBuilder
from stillflow.api.graph_import.nodes import FIRST_WITH_SCALAR_PLACEHOLDERS, Edge, Node, closure
from stillflow.api.graph_import.places import Frame, Join, Place, Side, Unit, members
from stillflow.api.graph_import.primitives import as_handle
from stillflow.autodiff.overrides import overridden
from stillflow.core import dims as dims_
from stillflow.core.apply import apply, convert
from stillflow.core.block import enclosing
from stillflow.core.dims import Dims
from stillflow.core.errors import OpError, UnsupportedError
from stillflow.core.graph import get_default_graph
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.control import Conditional, Loop, variable_behind


class Builder:
    def __init__(self, layout: Layout, names: Mapping[Node, str], given: Mapping[Node, Tensor | Operation]) -> None:
        self.layout, self.names, self.graph = layout, names, get_default_graph()
        self.places, self.flows, self.acting = layout.places, layout.flows, layout.acting
        self.replayed = layout.replayed
        self.values = {Edge(node): value for node, value in given.items() if isinstance(value, Tensor)}
        self.ops = {node: value.op if isinstance(value, Tensor) else value for node, value in given.items()}
        self.arrays = Arrays(self)
        self.sums: set[Node] = set()
        """The additions that total a gradient over the passes of a loop. As AddN, their products leave the loop."""
        self._given = given
        self._loops: dict[Frame, Loop] = {}
        self._open: list[Loop] = []
        self._items: dict[Loop, Callable[[Tensor], Tensor]] = {}
        self._shared: dict[Any, Tensor] = {}

    # Finding values

    def value(self, edge: Edge, flow: Flow | None = None) -> Tensor:
        """The tensor for an edge where new ops go now. With `flow`, the elements of that array are wanted."""
        if self.flows.of(edge) != flow:
            if flow and self.flows.of(edge):
                raise UnsupportedError(f"stillflow cannot tell which tensor array {edge.node} belongs to")
            return self.arrays.blank(flow) if flow else convert(0.0)
        switched = False
        while edge not in self.values:
            node = edge.node
            if node in self.flows.pushes and not edge.port:
                edge = self.flows.pushes[node].input(1)
            elif node.type == "StackPush" and not edge.port:
                edge = node.input(1)
            elif node.type == "Enter" or (node.type == "Switch" and node in self.places.sides):
                edge, switched = node.input(0), switched or node.type == "Switch"
            else:
                raise ValueError(f"{node} has no output {edge.port} that can be used here")
            if flow and self.flows.of(edge) != flow:
                return self.value(edge, flow)
        tensor = self.bring(self.values[edge])
        # A read of the variable itself would be moved out of its branch, which may be there to guard it.
        return self.identity(tensor) if switched and tensor.is_handle else tensor

    def bring(self, tensor: Tensor) -> Tensor:
        """A tensor of a finished branch, or of the pass of a loop whose gradient is being built, as seen from here."""
        visible = {None, *enclosing(self.graph.scopes.block)}
        if tensor.op.block in visible:
            return tensor
        tensor = variable.outputs[0] if tensor.is_handle and (variable := variable_behind(tensor)) else bare(tensor)
        if tensor.op.type == "Shape" and any(b.owner and b.owner.type == "While" for b in enclosing(tensor.op.block)):
            # Taken here, the shape is a constant even if the number of passes is not.
            shape: Tensor = apply("Shape", self.bring(tensor.op.inputs[0]), **tensor.op.attrs)
            return shape
        crossed = []
        while (block := tensor.op.block) not in visible:
            if block is None or block.owner is None:
                raise ValueError(f"{tensor.name!r} is used outside its branch")
            construct = block.owner.attrs["construct"]
            crossed += [construct] if isinstance(construct, Loop) else []
            tensor = construct.expose(tensor)
        for loop in reversed(crossed):
            if loop not in self._items:
                raise ValueError(f"{tensor.name!r} is used outside its loop")
            tensor = self._items[loop](tensor)
        return tensor

    def _awaited(self, node: Node) -> Iterator[Operation]:
        visible = {None, *enclosing(self.graph.scopes.block)}
        for control in node.controls:
            if control not in self.acting and self.places.of[node].parent:
                continue
            op = self.ops.get(control)
            if op is None and control.type in ("Switch", "Enter") and not self.flows.is_handle(control.input(0)):
                op = self.value(control.input(0), self.flows.carried.get(control)).op
            if op is None or op.block in visible:
                yield from filter(None, [op])
            elif op.block and op.block.owner and op.block.owner.type == "If":
                with self.graph.scopes.override(block=op.block, control_inputs=(op,)):
                    done = convert(True)
                yield self.identity(self.bring(done)).op

    # Single nodes

    @staticmethod
    def identity(tensor: Tensor, name: str | None = None) -> Tensor:
        """A handle stays one."""
        same: Tensor = apply("Identity", tensor, name=name)
        return as_handle(same, tensor.dtype) if tensor.is_handle else same

    @contextlib.contextmanager
    def _at(self, node: Node) -> Iterator[None]:
        try:
            with self.graph.scopes.override(name=self.names[node], control_inputs=()):
                self.graph.scopes.control_inputs = tuple(dict.fromkeys(self._awaited(node)))
                with self.graph.device(node.message.device) if node.message.device else contextlib.nullcontext():
                    yield
        except UnsupportedError as error:
            raise UnsupportedError(f"cannot import {node}: {error}") from None
        except (ArithmeticError, AttributeError, LookupError, MemoryError, OpError, TypeError, ValueError) as error:
            raise ValueError(f"cannot import {node}: {error}") from None

    def add(self, node: Node, build: Callable[..., Any], composed: bool = False) -> None:
        """Builds a node's ops, of which the last gets its name and its outputs."""
        with self._at(node):
            name = f"{self.names[node]}/" if node not in self.ops else "again"
            made = build() if composed else build(name=name)
            if composed and isinstance(made, Operation):
                with self.graph.control_dependencies([made]):
                    made = apply("NoOp", name=name)
            elif composed:
                made = apply("Identity", made, name=name) if isinstance(made, Tensor) else _bundle(list(made), name)
            op = self.ops[node] = made if isinstance(made, Operation) else (made[0] if type(made) is list else made).op
            self.values.update({Edge(node, port): tensor for port, tensor in enumerate(op.outputs)})
            self._override_gradient(node, op)
            # The shapes that a file gives for flows, lists and handles are not those of what they hold.
            for tensor, dims in zip(op.outputs, node.attr("_output_shapes", ()), strict=False):
                is_list = self.flows.of(Edge(node, tensor.value_index)) or (self.layout.has_lists and dims == ())
                if not (is_list or tensor.is_handle or node.type == "TensorArray"):
                    tensor.set_shape(dims)
        self.arrays.note(node)

    def _override_gradient(self, node: Node, op: Operation) -> None:
        """With the gradient that the node names. A call names one that only differentiates its function."""
        name = node.attr("_gradient_op_type")
        if name and not self.layout.is_call(node) and node.type not in self.graph.scopes.gradients:
            # An op of another type has other inputs than that gradient expects, so it gets one that nobody has.
            op.definition = overridden(op.definition, name if op.type == node.type else f"{name} for {node.type}")

    def forward(self, node: Node) -> None:
        """A Switch or Enter needs an op only to hold its control inputs."""
        if node.controls and not self.flows.is_handle(node.input(0)):
            with self._at(node):
                if self.graph.scopes.control_inputs:
                    held = self.identity(self.value(node.input(0), self.flows.carried.get(node)))
                    self.values.update(dict.fromkeys([Edge(node), Edge(node, node.type == "Switch")], held))
                    self.ops[node] = held.op

    def _add_node(self, node: Node) -> None:
        flow = self.flows.carried.get(node)
        if node in self._given or node.type in ("Stack", "StackPush", "StackPop", "ControlTrigger"):
            return
        if node.type == "Switch":
            self.forward(node)
        elif node.type == "TensorArrayGrad":
            if Edge(node, 1) in self.layout.used:
                with self._at(node):
                    self.values[Edge(node, 1)] = self.value(node.input(1), flow)
        elif node.type == "TensorArray":
            self.add(node, lambda: [0, self.arrays.create(node)], composed=True)
            self.values[Edge(node, 1)] = self.ops[node].inputs[1]
        elif node in self.flows.targets:
            self.add(node, functools.partial(self.arrays.use, node), composed=True)
        elif node in self.sums or (flow and node.type in SUMS):
            self.add(node, lambda name: apply("AddN", *(self.value(edge, flow) for edge in node.inputs), name=name))
        elif node.type in ("Identity", "Merge") or flow:
            if not self.flows.is_handle(source := self.places.certain.get(node) or node.input(0)):
                self.add(node, lambda name: self.identity(self.value(source, flow), name))
        elif self.layout.is_call(node):
            self.add(node, functools.partial(build_call, self, node))
        elif node.type not in CONVERTERS:
            raise ValueError(f"{node} has no place in the structure of a loop")
        else:
            self.add(node, functools.partial(self._convert, node), CONVERTERS[node.type].composed)

    def _convert(self, node: Node, **name: str) -> Any:
        converter = CONVERTERS[node.type]
        attrs = converter.read(node)
        producer = self.layout.library.graph_def.versions.producer
        if node.type == "Placeholder" and producer < FIRST_WITH_SCALAR_PLACEHOLDERS:
            attrs["shape"] = attrs["shape"] or None
        key = node.attr("shared_name") and (node.type, node.attr("container", ""), node.attr("shared_name"))
        if key in self._shared:
            return self.identity(self._shared[key], **name)
        made = converter.build(*map(self.value, node.inputs), **attrs, **name)
        if key and isinstance(made, Tensor) and (made.is_handle or "_create" in made.op.attrs):
            self._shared[key] = made
        return made

    def is_repeatable(self, node: Node) -> bool:
        random = node.type in CONVERTERS and "seed" in CONVERTERS[node.type].takes
        return not (random or self.layout.acts(node) or node.type in ("Enter", "StackPush", "StackPop"))

    def call(self, name: str, inputs: list[Tensor]) -> list[Tensor]:
        """Builds a function in place. After its results comes a tensor that waits for its effects."""
        layout, arguments, results, _ = self.layout.function(name)
        if len(inputs) != len(arguments):
            raise ValueError(f"the function {name!r} takes {len(arguments)} arguments, not {len(inputs)}")
        scope = self.graph.unique_name("call")
        names = self.graph.reserve_names([f"{scope}/{node.name}" for node in layout.nodes], are_new=True)
        inner = Builder(layout, dict(zip(layout.nodes, names, strict=True)), dict(zip(arguments, inputs, strict=True)))
        inner.add_all(layout.nodes)
        effects = [inner.ops[node] for node in layout.effects if layout.places.of[node] is layout.places.top]
        with self.graph.scopes.override(control_inputs=tuple(effects)):
            done = self.identity(convert(True))
        return [*map(inner.value, results), done]

    # Branches

    def add_all(self, nodes: Collection[Node], frame: Frame | None = None) -> None:
        self._add_units(self.places.schedule(nodes, frame), frame or self.places.top)

    def _add_units(self, units: dict[Unit, set[Unit]], place: Place) -> None:
        """What lies in a branch waits until a Merge needs it. So a `tf.cond` and its gradient are two ops."""
        waiting: dict[Unit, int] = {}
        for position, unit in enumerate(units):
            if self.places.of_unit(unit) is not place:
                waiting[unit] = position
            elif isinstance(unit, Frame):
                with self._beside(unit.nodes[0]):
                    LoopBuilder(self, unit).build()
            elif isinstance(unit, Join):
                needed = closure(units[unit] & waiting.keys(), lambda other: units[other] & waiting.keys())
                side = self.places.sides[unit.merges[0]][0]
                with self._beside(unit.merges[0]):
                    self._add_conditional({u: units[u] for u in sorted(needed, key=waiting.pop)}, side, unit.merges)
            else:
                self._add_node(unit)
        unmerged: dict[Edge, tuple[Side, dict[Unit, set[Unit]]]] = {}
        for unit in waiting:
            side = self._side_within(unit, place)
            unmerged.setdefault(side.predicate, (side, {}))[1][unit] = units[unit]
        for side, rest in unmerged.values():
            with self._beside(members(next(iter(rest)))[0]):
                self._add_conditional(rest, side, [])

    def _beside(self, node: Node) -> contextlib.AbstractContextManager[None]:
        """Ops that stand for no single node go into the scope of this one."""
        return self.graph.scopes.override(name=self.names[node].rpartition("/")[0] or self.names[node])

    def _side_within(self, unit: Unit, place: Place | None) -> Side:
        return next(s for s in self.places.of_unit(unit).chain() if s.parent is place and isinstance(s, Side))

    def _predicate(self, nodes: Iterable[Node], side: Side) -> Edge:
        """Of the edges that carry it, the last: that one has any control inputs."""
        feeding = {edge.node for node in nodes for edge in node.inputs if edge.node.type == "Switch"}
        own = [n.inputs[1] for n in feeding if n in self.places.sides and self.places.sides[n][side.holds] is side]
        return max(own, key=lambda edge: (edge != side.predicate, edge.node.position), default=side.predicate)

    def _add_conditional(self, units: dict[Unit, set[Unit]], side: Side, merges: list[Node]) -> None:
        nodes = [*merges, *(node for unit in units for node in members(unit))]
        conditional, results = Conditional(self.value(self._predicate(nodes, side))), []
        for block, holds in zip(conditional.blocks, (True, False), strict=True):
            own = {unit: needs for unit, needs in units.items() if self._side_within(unit, side.parent).holds is holds}
            ports = [int(self.places.sides[merge][1].holds is holds) for merge in merges]
            with conditional.inside(block):
                if own:
                    self._add_units(own, self._side_within(next(iter(own)), side.parent))
                pairs = zip(merges, ports, strict=True)
                results.append([(self.value(m.inputs[port], self.flows.carried.get(m)), port) for m, port in pairs])
        for merge, (first, _), (second, _) in zip(merges, *results, strict=True):
            if first.spec.dtype is not second.spec.dtype:
                raise ValueError(f"{merge} has inputs of two dtypes")
        outputs = conditional.finish(*([tensor for tensor, _ in branch] for branch in results))
        for merge, output, (_, port) in zip(merges, outputs, results[0], strict=True):
            if Edge(merge, 1) in self.layout.used:
                chosen = apply("SelectV2", conditional.predicate, port, 1 - port)
                self.add(merge, functools.partial(_bundle, [output, chosen]))
            else:
                self.add(merge, functools.partial(self.identity, output))

    # Loops

    def open_loop(self, frame: Frame, loop: Loop) -> None:
        self._loops[frame] = loop
        self._open.append(loop)
        if forward := self.replayed.get(frame):
            if forward not in self._loops:
                raise ValueError(f"{frame} pops stacks before they are filled")
            self._items[self._loops[forward]] = functools.cache(loop.item)

    def close_loop(self) -> None:
        self._open.pop()

    def current_loop(self) -> Loop | None:
        """The loop whose body itself is being built."""
        return self._open[-1] if self._open and self._open[-1].body is self.graph.scopes.block else None

    def invariant(self, merge: Hashable, initial: Tensor) -> Dims:
        """The shape to assume for a loop variable. The file does not say, so it is the first one until that fails."""
        return (
            None
            if merge in self.flows.carried
            else dims_.join(self.layout.invariants.get(merge, initial.spec.dims), initial.spec.dims)
        )

    def check_invariant(self, merge: Hashable, assumed: Dims, found: Dims) -> None:
        if (wider := dims_.join(assumed, found)) != assumed:
            self.layout.invariants[merge] = wider


def _bundle(tensors: list[Any], name: str) -> Any:
    return apply("Identity" if len(tensors) == 1 else "IdentityN", *tensors, name=name)
