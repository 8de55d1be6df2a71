"""Everything that can be reached from one object, as TensorFlow's object graph describes it."""

from typing import Any, NamedTuple

from tensorboard.compat.proto import trackable_object_graph_pb2

from stillflow.api.checkpoints.members import CONTAINERS, members, slots
from stillflow.api.trackable import Saveable
from stillflow.api.variables import Variable

VALUE, TABLE = "VARIABLE_VALUE", "table"


class Node(NamedTuple):
    """An object, the shortest path to it, and the numbers of the nodes that it refers to."""

    item: Any
    path: str
    children: dict[str, int]
    slots: list[tuple[int, str, int]]


def _escaped(name: str) -> str:
    return name.replace(".", "..").replace("/", ".S")


def _is_data(item: Any) -> bool:
    """Whether it is a container with nothing to save at any depth."""
    pending, seen = [item], set()
    while pending:
        if type(item := pending.pop()) not in CONTAINERS:
            return False
        if id(item) not in seen:
            seen.add(id(item))
            pending += members(item).values()
    return True


def walk(root: Any) -> list[Node]:
    """The objects breadth first, and then the slots of the optimizers and variables among them."""
    nodes, numbers = [Node(root, "", {}, [])], {id(root): 0}
    for node in nodes:
        for name, member in members(node.item).items():
            if _is_data(member):
                continue
            if not isinstance(name, str):
                raise ValueError(f"cannot save the dictionary {node.path}: its key {name!r} is not a string")
            if numbers.setdefault(id(member), len(nodes)) == len(nodes):
                nodes.append(Node(member, f"{node.path}/{_escaped(name)}".lstrip("/"), {}, []))
            node.children[name] = numbers[id(member)]
    for node in list(nodes):
        for primary, name, slot in slots(node.item):
            if (number := numbers.get(id(primary))) is not None:
                node.slots.append((number, name, len(nodes)))
                nodes.append(Node(slot, f"{nodes[number].path}/.OPTIMIZER_SLOT/{node.path}/{_escaped(name)}", {}, []))
    return nodes


def variables_under(root: Any) -> list[Variable]:
    return [node.item for node in walk(root) if isinstance(node.item, Variable)]


def serialize(root: Any) -> tuple[bytes, dict[str, Variable], dict[str, Saveable]]:
    """The object graph, and its variables and its tables by their keys."""
    graph, variables, tables = trackable_object_graph_pb2.TrackableObjectGraph(), {}, {}
    for item, path, children, its_slots in walk(root):
        message = graph.nodes.add(children=[{"local_name": name, "node_id": n} for name, n in children.items()])
        for primary, name, slot in its_slots:
            message.slot_variables.add(original_variable_node_id=primary, slot_name=name, slot_variable_node_id=slot)
        if isinstance(item, Variable):
            variables[key := f"{path}/.ATTRIBUTES/{VALUE}"] = item
            message.attributes.add(name=VALUE, full_name=item.op.name, checkpoint_key=key)
        elif isinstance(item, Saveable):
            tables[key := f"{path}/.ATTRIBUTES/{TABLE}"] = item
            message.attributes.add(name=TABLE, checkpoint_key=key)
    return graph.SerializeToString(), variables, tables
