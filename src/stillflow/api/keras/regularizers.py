"""Penalties on weights and outputs."""

from typing import Any, Self

import numpy as np

from stillflow.api import constants, math, reductions
from stillflow.api.keras import serialization
from stillflow.api.namespace import export


@export("keras.regularizers.Regularizer")
class Regularizer:
    """Gives a loss for a tensor."""

    def __call__(self, x: Any) -> Any:
        return 0.0

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


@export("keras.regularizers.L1L2")
class L1L2(Regularizer):
    """l1 * sum(|x|) + l2 * sum(x ** 2)."""

    def __init__(self, l1: float = 0.0, l2: float = 0.0) -> None:
        self.l1, self.l2 = np.asarray(l1, np.float32), np.asarray(l2, np.float32)

    def __call__(self, x: Any) -> Any:
        if not (self.l1 or self.l2):
            return constants.constant(0.0)
        total: Any = 0.0
        for factor, measure in (self.l1, abs), (self.l2, math.square):
            if factor:
                total += factor * reductions.reduce_sum(measure(x))
        return total

    def get_config(self) -> dict[str, Any]:
        return {"l1": float(self.l1), "l2": float(self.l2)}


@export("keras.regularizers.l1")
def l1(l: float = 0.01) -> L1L2:  # noqa: E741
    """l * sum(|x|)."""
    return L1L2(l1=l)


@export("keras.regularizers.l2")
def l2(l: float = 0.01) -> L1L2:  # noqa: E741
    """l * sum(x ** 2)."""
    return L1L2(l2=l)


@export("keras.regularizers.l1_l2")
def l1_l2(l1: float = 0.01, l2: float = 0.01) -> L1L2:
    """Both penalties."""
    return L1L2(l1, l2)


_KNOWN = {"L1L2": L1L2, "l1": l1, "l2": l2, "l1_l2": l1_l2}
get, serialize, deserialize = serialization.family("regularizer", _KNOWN.get, "keras.regularizers")
