"""Variables that accompany another, for programs' own optimizers and averages. All are on its device."""

from typing import Any

from stillflow.api import constants
from stillflow.api.namespace import export
from stillflow.api.train import optimizer
from stillflow.api.variables import Variable


@export("python.training.slot_creator.create_slot")
def create_slot(primary: Any, val: Any, name: str, colocate_with_primary: bool = True) -> Variable:
    """A variable that is not trained, named after `primary`."""
    return optimizer.create_slot(primary, name, val)


@export("python.training.slot_creator.create_zeros_slot")
def create_zeros_slot(primary: Any, name: str, dtype: Any = None, colocate_with_primary: bool = True) -> Variable:
    """`create_slot`, with zeros of the shape of `primary`."""
    zeros = optimizer.filled_like(primary) if dtype is None else lambda: constants.zeros(primary.shape, dtype)
    return optimizer.create_slot(primary, name, zeros)
