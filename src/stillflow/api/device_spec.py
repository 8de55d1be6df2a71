"""A device's name as an object."""

from dataclasses import dataclass
from typing import Any, Self

from stillflow.api.namespace import export
from stillflow.core import devices

_PARTS = {"job": "job", "replica": "replica", "task": "task", "device_type": "type", "device_index": "index"}


@export("DeviceSpec")
@dataclass(unsafe_hash=True)
class DeviceSpec:
    """The parts of a device's name. Any may be left open."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    device_type: str | None = None
    device_index: int | None = None

    def __post_init__(self) -> None:
        if self.device_type in ("cpu", "gpu"):
            self.device_type = self.device_type.upper()

    @classmethod
    def from_string(cls, spec: str) -> Self:
        return cls().parse_from_string(spec)

    def parse_from_string(self, spec: str) -> Self:
        found = devices.parse(spec)
        for field, key in _PARTS.items():
            setattr(self, field, int(found[key]) if key in found.keys() - {"job", "type"} else found.get(key))
        return self

    def _given(self) -> dict[str, Any]:
        return {field: value for field, value in vars(self).items() if value is not None}

    def to_string(self) -> str:
        return devices.show({_PARTS[field]: str(value) for field, value in self._given().items()})

    def merge_from(self, dev: "DeviceSpec") -> None:
        """Takes the parts that the other one has."""
        vars(self).update(dev._given())

    def make_merged_spec(self, dev: "DeviceSpec") -> Self:
        return self.replace(**dev._given())

    def replace(self, **kwargs: Any) -> Self:
        return type(self)(**vars(self) | kwargs)
