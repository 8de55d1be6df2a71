"""Nested structures of lists, tuples, named tuples and dictionaries."""

from collections.abc import Callable, Sequence
from typing import Any

import tree

from stillflow.api.namespace import export, publish
from stillflow.core.operand import Composite, Operand, regroup


def _paths(name: str) -> tuple[str, str]:
    return f"nest.{name}", f"contrib.framework.nest.{name}"


@export(*_paths("is_nested"), "contrib.framework.nest.is_sequence")
def is_nested(seq: Any) -> bool:
    """Whether the value is a structure, as opposed to a leaf."""
    return bool(tree.is_nested(seq))


@export(*_paths("flatten"))
def flatten(structure: Any, expand_composites: bool = False) -> list[Any]:
    """The leaves. Those of a dictionary come in the order of its sorted keys."""
    if isinstance(structure, Operand):
        return [structure]
    leaves: list[Any] = tree.flatten(structure)
    if not expand_composites:
        return leaves
    return [part for leaf in leaves for part in (leaf._components() if isinstance(leaf, Composite) else [leaf])]


@export(*_paths("pack_sequence_as"))
def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any], expand_composites: bool = False) -> Any:
    """A structure of the same form, with these leaves."""
    if expand_composites:
        if (needed := len(flatten(structure, True))) != len(flat_sequence):
            raise ValueError(f"the structure has {needed} leaves, but {len(flat_sequence)} were given")
        parts = iter(flat_sequence)
        flat_sequence = [regroup(leaf, parts) for leaf in tree.flatten(structure)]
    return tree.unflatten_as(structure, flat_sequence)


@export(*_paths("assert_same_structure"))
def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True, expand_composites: bool = False) -> None:
    """Raises ValueError if the forms differ, and TypeError if only the kinds of container do."""
    tree.assert_same_structure(nest1, nest2, check_types)
    if expand_composites:
        for first, second in zip(flatten(nest1), flatten(nest2), strict=True):
            if len(flatten(first, True)) != len(flatten(second, True)):
                raise ValueError(f"{first!r} and {second!r} are not made of the same parts")


@export(*_paths("map_structure"))
def map_structure(
    func: Callable[..., Any], *structure: Any, check_types: bool = True, expand_composites: bool = False
) -> Any:
    """Applies the function to each leaf, or to corresponding leaves of several structures."""
    if not structure:
        raise ValueError("map_structure needs at least one structure")
    if len(structure) == 1 and isinstance(structure[0], Operand):
        return func(structure[0])
    for other in structure[1:]:
        assert_same_structure(structure[0], other, check_types, expand_composites)
    columns = zip(*(flatten(item, expand_composites) for item in structure), strict=True)
    return pack_sequence_as(structure[0], [func(*leaves) for leaves in columns], expand_composites)


flatten_up_to = publish(tree.flatten_up_to, "contrib.framework.nest.flatten_up_to")
publish(tree.map_structure_up_to, "contrib.framework.nest.map_structure_up_to")


@export("contrib.framework.nest.assert_shallow_structure")
def assert_shallow_structure(shallow_tree: Any, input_tree: Any, check_types: bool = True) -> None:
    """Raises unless the second structure is the first one, with anything in place of its leaves."""
    tree.flatten_up_to(shallow_tree, input_tree, check_types)


@export("contrib.framework.nest.flatten_dict_items")
def flatten_dict_items(dictionary: Any) -> dict[Any, Any]:
    """Pairs the leaves of each key with those of its value."""
    pairs = [pair for key, value in dictionary.items() for pair in zip(flatten(key), _parts(key, value), strict=True)]
    if len(flat := dict(pairs)) != len(pairs):
        raise ValueError(f"a key occurs more than once in {list(dictionary)}")
    return flat


def _parts(key: Any, value: Any) -> list[Any]:
    return flatten(value) if is_nested(key) else [value]
