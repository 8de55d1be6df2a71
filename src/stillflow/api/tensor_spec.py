"""Descriptions of the tensors that a function takes."""

from typing import Any

from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.shapes import TensorShape


@export("TensorSpec", "contrib.eager.TensorSpec")
class TensorSpec:
    """A dtype and a partly known shape."""

    def __init__(self, shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> None:
        self.shape, self.dtype, self.name = TensorShape(shape), dtypes.base(dtype), name

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> "TensorSpec":
        return cls(tensor.shape, tensor.dtype, name or getattr(getattr(tensor, "op", None), "name", None))

    @classmethod
    def from_spec(cls, spec: "TensorSpec", name: str | None = None) -> "TensorSpec":
        return cls(spec.shape, spec.dtype, name or spec.name)

    def is_compatible_with(self, spec_or_tensor: Any) -> bool:
        return self.dtype is spec_or_tensor.dtype.base_dtype and self.shape.is_compatible_with(spec_or_tensor.shape)

    def _key(self) -> tuple[Any, ...]:
        return self.shape._dims, self.dtype, self.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorSpec) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self.shape}, dtype={self.dtype!r}, name={self.name!r})"
