"""What the layers for sequences, images and volumes share."""

from typing import Any

from stillflow.api.keras.input_spec import InputSpec
from stillflow.api.keras.layer import BuiltIn
from stillflow.api.keras.options import checked_format, numbers
from stillflow.api.spatial import Format


class Spatial(BuiltIn):
    """A layer whose input has a batch axis, `rank` spatial axes, and channels before or after those."""

    _is_pure = True
    rank: int

    def _keep(self, arguments: dict[str, Any]) -> None:
        super()._keep(arguments)
        self.data_format = checked_format(arguments["data_format"])
        self._format = Format(self.rank, self.data_format == "channels_first")
        self.input_spec = InputSpec(ndim=self.rank + 2)
        for name in "kernel_size", "pool_size", "strides", "dilation_rate", "output_padding":
            if arguments.get(name) is not None:
                setattr(self, name, numbers(arguments[name], self.rank, name))

    @property
    def _axes(self) -> list[int]:
        return list(range(self._format.start, self._format.start + self.rank))

    def _arrange(self, batch: Any, spatial: Any, channels: Any) -> list[Any]:
        """One item for each axis of the input."""
        return [batch, channels, *spatial] if self._format.channels_first else [batch, *spatial, channels]
