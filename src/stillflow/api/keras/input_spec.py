"""What a layer demands of its inputs."""

from typing import Any

from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.shapes import as_dims
from stillflow.core.spec import Spec


@export("keras.layers.InputSpec", "layers.InputSpec")
class InputSpec:
    """The dtype, shape, rank, bounds on the rank, or sizes of some axes that one input must have."""

    def __init__(
        self,
        dtype: Any = None,
        shape: Any = None,
        ndim: int | None = None,
        max_ndim: int | None = None,
        min_ndim: int | None = None,
        axes: dict[int, Any] | None = None,
    ) -> None:
        self.dtype = None if dtype is None else dtypes.base(dtype).name
        self.shape = as_dims(shape)
        self.ndim = ndim if self.shape is None else len(self.shape)
        self.max_ndim, self.min_ndim = max_ndim, min_ndim
        self.axes = {int(axis): getattr(size, "value", size) for axis, size in (axes or {}).items()}

    def objection(self, spec: Spec) -> str | None:
        """Why a tensor does not qualify."""
        if self.dtype is not None and spec.dtype.name != self.dtype:
            return f"its dtype is {spec.dtype.name}"
        if (dims := spec.dims) is None:
            return "its rank is unknown" if self.ndim or self.min_ndim or self.max_ndim else None
        rank = len(dims)
        if self.ndim not in (None, rank) or not (self.min_ndim or 0) <= rank <= (self.max_ndim or rank):
            return f"its rank is {rank}"
        for axis, size in self.axes.items() if self.shape is None else (*self.axes.items(), *enumerate(self.shape)):
            if dims[axis] != size and size is not None and dims[axis] is not None:
                return f"its axis {axis} has size {dims[axis]}"
        return None

    def __repr__(self) -> str:
        return f"InputSpec({', '.join(f'{name}={value}' for name, value in vars(self).items() if value)})"
