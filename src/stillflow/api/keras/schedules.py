"""Keras's learning rate schedules: the functions of `tf.train`, as objects that wait for the step."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self

from stillflow.api.arguments import TensorLike
from stillflow.api.keras import serialization
from stillflow.api.namespace import export, named
from stillflow.api.train import schedules

_PACKAGE = "keras.optimizers.schedules"
_CLASSES: dict[str, type] = {}


@export(f"{_PACKAGE}.LearningRateSchedule")
class LearningRateSchedule:
    """A learning rate as a function of the step. Subclasses define `__call__` and `get_config`."""

    def __call__(self, step: TensorLike) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define __call__")

    def get_config(self) -> dict[str, Any]:
        raise NotImplementedError(f"{type(self).__name__} does not define get_config")

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


class _Formula(LearningRateSchedule):
    """Keeps the formula's arguments, other than the step, in attributes."""

    _formula: ClassVar[Callable[..., Any]]
    _signature: ClassVar[inspect.Signature]
    _step_position: ClassVar[int]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        vars(self).update(bound.arguments)
        if "boundaries" in bound.arguments:
            schedules.check_intervals(*bound.args[:2])

    def __call__(self, step: TensorLike) -> Any:
        arguments = [getattr(self, name) for name in self._signature.parameters]
        arguments.insert(self._step_position, step)
        return type(self)._formula(*arguments)

    def get_config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._signature.parameters}


def _schedule(path: str, formula: Any) -> None:
    parameters = list(inspect.signature(formula).parameters.values())
    if position := int(parameters[0].name == "learning_rate"):
        parameters[0] = parameters[0].replace(name="initial_learning_rate")
    del parameters[position]
    members = {"_formula": formula, "_signature": inspect.Signature(parameters), "_step_position": position}
    made = named(type("", (_Formula,), members), formula.__doc__, path)
    _CLASSES[made.__name__] = made


_schedule(f"{_PACKAGE}.ExponentialDecay", schedules.exponential_decay)
_schedule(f"{_PACKAGE}.InverseTimeDecay", schedules.inverse_time_decay)
_schedule(f"{_PACKAGE}.PolynomialDecay", schedules.polynomial_decay)
_schedule(f"{_PACKAGE}.PiecewiseConstantDecay", schedules.piecewise_constant)
_schedule("keras.experimental.CosineDecay", schedules.cosine_decay)
_schedule("keras.experimental.CosineDecayRestarts", schedules.cosine_decay_restarts)
_schedule("keras.experimental.LinearCosineDecay", schedules.linear_cosine_decay)


@export(f"{_PACKAGE}.serialize")
def serialize(learning_rate_schedule: Any) -> Any:
    """The schedule's class name and configuration."""
    return serialization.serialize(learning_rate_schedule)


@export(f"{_PACKAGE}.deserialize")
def deserialize(config: Any, custom_objects: Any = None) -> Any:
    """The schedule that a configuration describes."""
    return serialization.deserialize(config, _CLASSES.get, "schedule", custom_objects)
