"""Pairing a program's objects with those of a checkpoint, now and as the program makes more."""

import functools
import itertools
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from stillflow.api.checkpoints import members, transfer
from stillflow.api.checkpoints.object_graph import TABLE, VALUE, walk
from stillflow.api.session import Session
from stillflow.api.trackable import WATCHABLE, Saveable
from stillflow.api.variables import Variable
from stillflow.formats.checkpoints.matching import Wanted, keys_for
from stillflow.formats.checkpoints.reader import Reader

_serials = itertools.count()
_NOT_STATE = "OBJECT_CONFIG_JSON"


class Pair(NamedTuple):
    """An object, its node in the checkpoint, and the object through which it was reached."""

    item: Any
    number: int
    holder: Any = None


class Restoration:
    """One call of `restore`. In eager mode it restores what it finds, and in a graph it only collects."""

    def __init__(self, reader: Reader, is_eager: bool) -> None:
        self.reader, self.is_eager, self.serial = reader, is_eager, next(_serials)
        self.targets: list[transfer.Target] = []
        self.tables: list[tuple[str, Saveable]] = []
        self.restored: dict[int, Variable] = {}
        """The variables that the checkpoint has values for, by their ids."""
        self.unused: dict[Any, str] = {}
        """The keys of the stored values that have found no variable."""

    def follow(self, pairs: Iterable[Pair]) -> None:
        """Matches these objects and all that they hold."""
        raise NotImplementedError

    def run(self, session: Session) -> None:
        transfer.restore(self.reader, self.targets, session)
        self._load_tables(session)

    def _load_tables(self, session: Session | None) -> None:
        while self.tables:
            key, table = self.tables.pop()
            with self.reader as reader:
                transfer.held(table.resource_handle, session).load(*(reader.read(key + end) for end in table.ENDINGS))

    def _apply(self, found: list[tuple[str, Variable]], more: Iterable[transfer.Target] = ()) -> None:
        # What a later call of `restore` has set stands.
        due = [
            (key, v) for key, v in found if vars(v.handle).get("restored_by", -1) <= self.serial or not self.is_eager
        ]
        targets = [*(transfer.Target.of(key, variable.handle) for key, variable in due), *more]
        if not self.is_eager:
            self.targets += targets
        elif targets:
            transfer.restore(self.reader, targets, None, shape_error=ValueError)
            for _, variable in due:
                vars(variable.handle)["restored_by"] = self.serial
        self.restored.update((id(variable), variable) for _, variable in found)

    def _watch(self, pair: Pair, awaited: dict[str, int] | None, present: Any = None) -> Any:
        """Has the object report its new members: those of these names, or all. Returns it, or its stand-in."""
        item = pair.item
        if type(item) in WATCHABLE:
            members.replace(pair.holder, item, item := WATCHABLE[type(item)](item))
        waiting, watcher = members.watchers_of(item).waiting, _Watcher(self, item, awaited, present)
        waiting[:] = [*(other for other in waiting if not watcher.supersedes(other)), watcher]
        return item


class _Watcher:
    """Waits for an object's members of some names, with their nodes, or for any. `present` does not count as one."""

    def __init__(
        self, restoration: Restoration, item: Any, awaited: dict[str, int] | None, present: Any = None
    ) -> None:
        self.restoration, self.item, self.awaited, self.present = restoration, item, awaited, present

    def supersedes(self, other: "_Watcher") -> bool:
        if self.awaited is None or other.awaited is None:
            return (
                self.awaited is other.awaited
                and self.restoration.reader.stored.keys() >= other.restoration.reader.stored.keys()
            )
        return self.restoration.serial >= other.restoration.serial and self.awaited.keys() >= other.awaited.keys()

    def __call__(self) -> None:
        if self.awaited is None:
            self.restoration.follow([Pair(self.item, 0)])
            return
        if self.present is not None and not members.watchers_of(self.present).waiting:
            self.awaited.clear()
        held = {name: member for name, member in members.members(self.item).items() if member is not self.present}
        arrived = [Pair(held[name], self.awaited.pop(name), self.item) for name in list(self.awaited) if name in held]
        if not self.awaited and self in (waiting := members.watchers_of(self.item).waiting):
            waiting.remove(self)
        if arrived:
            self.restoration.follow(arrived)


class ByObject(Restoration):
    """Follows the names of members through the checkpoint's object graph."""

    def __init__(self, reader: Reader, is_eager: bool, nodes: Any) -> None:
        super().__init__(reader, is_eager)
        self._paired: dict[tuple[int, int], Any] = {}
        self.objects: dict[int, Any] = {}
        self._keys = {n: a.checkpoint_key for n, node in enumerate(nodes) for a in node.attributes if a.name == VALUE}
        self._tables = {n: a.checkpoint_key for n, node in enumerate(nodes) for a in node.attributes if a.name == TABLE}
        self.unused = {
            number: attribute.checkpoint_key
            for number, node in enumerate(nodes)
            for attribute in node.attributes
            if attribute.name != _NOT_STATE
        }
        self._slots = {
            slot.slot_variable_node_id: (number, slot.original_variable_node_id, slot.slot_name)
            for number, node in enumerate(nodes)
            for slot in node.slot_variables
            if slot.slot_variable_node_id in self._keys
        }
        useful = _leading_to(
            nodes, [*self._keys, *self._tables, *(optimizer for optimizer, _, _ in self._slots.values())]
        )
        self._children = [{c.local_name: c.node_id for c in node.children if c.node_id in useful} for node in nodes]

    def follow(self, pairs: Iterable[Pair]) -> None:
        fresh: dict[tuple[int, int], Pair] = {}
        lacking, queue = [], deque(pairs)
        while queue:
            item, number, _ = pair = queue.popleft()
            if (id(item), number) not in self._paired and fresh.setdefault((id(item), number), pair) is pair:
                held, children = members.members(item), self._children[number]
                queue += (Pair(held[name], child, item) for name, child in children.items() if name in held)
                awaited = {name: child for name, child in children.items() if name not in held}
                if awaited and not isinstance(item, Variable):
                    lacking.append((pair, awaited))
        objects = self.objects | {number: item for item, number, _ in fresh.values()}
        found = [(n, item) for item, n, _ in fresh.values() if isinstance(item, Variable) and n in self._keys]
        existing, to_make = self._due_slots(objects)
        found += existing
        self._apply([(self._keys[number], variable) for number, variable in found], to_make.values())
        tables = {n: item for item, n, _ in fresh.values() if isinstance(item, Saveable) and n in self._tables}
        self.tables += [(self._tables[number], table) for number, table in tables.items()]
        if self.is_eager:
            self._load_tables(None)
        for number in (*dict(found), *to_make, *tables):
            self.unused.pop(number, None)
            self._slots.pop(number, None)
        self.objects.update(objects)
        self._paired.update((key, pair.item) for key, pair in fresh.items())
        # Inner containers come first, since an outer one is copied when it is replaced.
        for pair, awaited in reversed(lacking) if self.is_eager else ():
            watched = self._watch(pair, awaited)
            if type(watched) in members.CONTAINERS and type(pair.holder) not in members.CONTAINERS:
                # A constructor often leaves an empty list where `build` puts a full one.
                names = [name for name, member in members.members(pair.holder).items() if member is watched]
                self._watch(Pair(pair.holder, 0), dict.fromkeys(names, pair.number), present=watched)

    def _due_slots(self, objects: dict[int, Any]) -> tuple[list[tuple[int, Variable]], dict[int, transfer.Target]]:
        """The slots whose optimizer and variable are both here: those that exist, and those to be made."""
        existing, to_make = [], {}
        made: dict[int, dict[tuple[int, str], Variable]] = {}
        for number, (owner, original, name) in self._slots.items():
            optimizer, primary = objects.get(owner), objects.get(original)
            if optimizer is None or not isinstance(primary, Variable):
                continue
            if owner not in made:
                made[owner] = {(id(v), its_name): slot for v, its_name, slot in members.slots(optimizer)}
            if (slot := made[owner].get((id(primary), name))) is not None:
                existing.append((number, slot))
            elif self.is_eager and members.makes_slots(optimizer):
                wanted = Wanted(self._keys[number], primary.dtype, primary.handle.spec.dims)
                to_make[number] = transfer.Target(wanted, functools.partial(self._make_slot, optimizer, primary, name))
        return existing, to_make

    def _make_slot(self, optimizer: Any, primary: Variable, name: str) -> Any:
        slot = members.make_slot(optimizer, primary, name)
        self.restored[id(slot)] = slot
        return slot.handle


def _leading_to(nodes: Any, goals: list[int]) -> set[int]:
    """These nodes, and those from which one of them can be reached."""
    parents = defaultdict(list)
    for number, node in enumerate(nodes):
        for child in node.children:
            parents[child.node_id].append(number)
    found = set(goals)
    while goals:
        goals += (new := set(parents.pop(goals.pop(), ())) - found)
        found |= new
    return found


class ByName(Restoration):
    """Finds each variable in a `Saver`'s checkpoint by its own name."""

    def __init__(self, reader: Reader, is_eager: bool) -> None:
        super().__init__(reader, is_eager)
        self.unused = {key: key for key in reader.stored}
        self._seen: dict[int, Any] = {}

    def follow(self, pairs: Iterable[Pair]) -> None:
        items = [node.item for pair in pairs for node in walk(pair.item) if id(node.item) not in self._seen]
        variables = [item for item in items if isinstance(item, Variable)]
        keys = keys_for(self.reader, [variable.op.name for variable in variables])
        found = [(key, variable) for key, variable in zip(keys, variables, strict=True) if key in self.reader.stored]
        self._apply(found)
        for key, _ in found:
            self.unused.pop(key, None)
        self._seen.update((id(item), item) for item in items)
        for item in items if self.is_eager else ():
            if type(item) not in members.CONTAINERS and not isinstance(item, Variable):
                self._watch(Pair(item, 0), None)
