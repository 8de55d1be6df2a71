"""State other than variables that must be created before a session uses it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from stillflow.api import constants, indexing
from stillflow.api.framework import GraphKeys, add_to_collection, get_collection, group
from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.apply import convert
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Operation, Tensor


class Resource(NamedTuple):
    """A handle, the op that creates what it stands for, and the tensor that says whether that has run."""

    handle: Any
    create: Any
    is_initialized: Any


@export("python.ops.resources.register_resource")
def register_resource(handle: Any, create_op: Any, is_initialized_op: Any, is_shared: bool = True) -> None:
    """Has monitored sessions create a resource: with the global variables if it is shared, or else with the local."""
    key = GraphKeys.RESOURCES if is_shared else GraphKeys.LOCAL_RESOURCES
    add_to_collection(key, Resource(handle, create_op, is_initialized_op))


@export("python.ops.resources.shared_resources")
def shared_resources() -> list[Resource]:
    """The resources that belong to the model."""
    return get_collection(GraphKeys.RESOURCES)


@export("python.ops.resources.local_resources")
def local_resources() -> list[Resource]:
    """The resources that each session makes afresh."""
    return get_collection(GraphKeys.LOCAL_RESOURCES)


@export("python.ops.resources.initialize_resources")
def initialize_resources(resource_list: Iterable[Resource], name: str = "init") -> Operation:
    """An op that creates the resources."""
    return group(*(resource.create for resource in resource_list), name=name)


@export("python.ops.resources.report_uninitialized_resources")
def report_uninitialized_resources(resource_list: Any = None, name: str = "report_uninitialized_resources") -> Tensor:
    """The names of the resources that have not been created in the session."""
    resources = shared_resources() + local_resources() if resource_list is None else list(resource_list)
    with op_scope(name, None):
        names = constants.constant([resource.handle.name for resource in resources], dtypes.string)
        if not resources:
            return names
        return indexing.boolean_mask(names, ~convert([one.is_initialized for one in resources], dtypes.bool_))
