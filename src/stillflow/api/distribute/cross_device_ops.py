"""The ways to sum across devices that a program may ask a strategy for."""

import enum
from typing import Any

from stillflow.api.arguments import refuse
from stillflow.api.namespace import export


@export("distribute.CrossDeviceOps", "contrib.distribute.CrossDeviceOps", "contrib.distribute.CrossTowerOps")
class CrossDeviceOps:
    """A way to sum across devices. Each is a hint about speed that changes no result, and XLA chooses its own."""


@export("distribute.NcclAllReduce", "distribute.HierarchicalCopyAllReduce")
class AllReduce(CrossDeviceOps):
    """Sums on all devices at once."""

    def __init__(self, num_packs: int = 1) -> None:
        if num_packs < 0:
            raise ValueError(f"num_packs cannot be {num_packs}")


@export("contrib.distribute.AllReduceCrossDeviceOps", "contrib.distribute.AllReduceCrossTowerOps")
class NamedAllReduce(AllReduce):
    """Sums on all devices at once, by an algorithm that is named."""

    def __init__(
        self,
        all_reduce_alg: str = "nccl",
        num_packs: int = 1,
        agg_small_grads_max_bytes: int = 0,
        agg_small_grads_max_group: int = 10,
    ) -> None:
        super().__init__(num_packs)


@export(
    "distribute.ReductionToOneDevice",
    "contrib.distribute.ReductionToOneDeviceCrossDeviceOps",
    "contrib.distribute.ReductionToOneDeviceCrossTowerOps",
)
class ReductionToOneDevice(CrossDeviceOps):
    """Sums on one device."""

    def __init__(self, reduce_to_device: Any = None, accumulation_fn: Any = None) -> None:
        refuse(accumulation_fn=accumulation_fn)


@export("distribute.experimental.CollectiveCommunication")
class CollectiveCommunication(enum.Enum):
    """A way to sum across devices: a hint about speed that changes no result."""

    AUTO, RING, NCCL = "AUTO", "RING", "NCCL"
