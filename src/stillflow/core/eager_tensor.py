"""Tensors that have their values, and the record of the op that made them."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from stillflow.core import devices, dtypes
from stillflow.core.dtypes import DType
from stillflow.core.graph import Graph, get_default_graph
from stillflow.core.narrow import as_fetched
from stillflow.core.operand import OPERATORS
from stillflow.core.registry import Attrs, OpDef
from stillflow.core.spec import Array, Spec
from stillflow.core.tensor import Tensor

Form = tuple[int, Any]
"""A dtype's number and a shape: what the caches of eager mode tell tensors apart by."""

DEVICE = f"{devices.LOCAL}/device:CPU:0"
_ids = itertools.count()
value_of, form_of_tensor = operator.attrgetter("spec.value"), operator.attrgetter("form")


def form_of(dtype: DType, shape: Any) -> Form:
    return dtype.as_datatype_enum, shape


class EagerTensor(Tensor):
    """A value in eager mode. Nothing ever changes its array."""

    device = DEVICE
    holds_value = True

    def __init__(self, value: Array, dtype: DType, form: Form) -> None:
        self.spec = Spec(dtype, form[1], value)
        self._dtype = dtype
        self.form = form

    @staticmethod
    def of(value: Array) -> "EagerTensor":
        dtype = dtypes.of(value)
        return EagerTensor(value, dtype, (dtype.as_datatype_enum, value.shape))

    @property
    def graph(self) -> Graph:
        """It can be used wherever ops go now."""
        return get_default_graph()

    @property
    def name(self) -> NoReturn:
        raise AttributeError("a tensor has no name in eager mode")

    @property
    def ndim(self) -> int:
        return len(self.form[1])

    def numpy(self) -> Any:
        """A copy of the value."""
        return as_fetched(np.array(self.spec.value))

    def eval(self, feed_dict: Any = None, session: Any = None) -> NoReturn:
        raise NotImplementedError("in eager mode a tensor has its value already: use .numpy() in place of .eval()")

    def cpu(self) -> "EagerTensor":
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.spec.value, dtype)

    def _item(self) -> Any:
        if self.spec.size != 1:
            raise TypeError(f"only a tensor of one element converts to a number, and this has the shape {self.shape}")
        return self.spec.value.item()

    def __bool__(self) -> bool:  # type: ignore[override]
        return bool(self.spec.value)

    def __float__(self) -> float:
        return float(self._item())

    def __int__(self) -> int:
        return int(self._item())

    def __complex__(self) -> complex:
        return complex(self._item())

    def __index__(self) -> int:
        return operator.index(self.spec.value[()])

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a scalar tensor has no length")
        return len(self.spec.value)

    def __iter__(self) -> Iterator[Tensor]:
        return map(OPERATORS["getitem"], itertools.repeat(self), range(len(self)))

    def __format__(self, format_spec: str) -> str:
        return format(self.numpy(), format_spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return EagerTensor.of, (np.asarray(self),)

    def __deepcopy__(self, memo: Any) -> "EagerTensor":
        return self

    def __str__(self) -> str:
        return f"tf.Tensor({show(self.numpy(), str)}, shape={self.shape}, dtype={self.dtype.name})"

    def __repr__(self) -> str:
        number = vars(self).setdefault("_id", next(_ids))
        return f"<tf.Tensor: id={number}, shape={self.shape}, dtype={self.dtype.name}, numpy={show(self.numpy())}>"


def show(value: Any, how: Any = repr) -> str:
    text: str = str(value) if isinstance(value, np.generic) else how(value)
    return "\n" + text if "\n" in text else text


class EagerOperation:
    """What a tape keeps of an op that has run. Gradient rules read it as they read an `Operation`."""

    __slots__ = ("attrs", "definition", "inputs", "outputs", "token")

    def __init__(
        self, definition: OpDef, inputs: Sequence[Tensor], attrs: Attrs, outputs: Sequence[Tensor], token: Any = None
    ) -> None:
        self.definition = definition
        self.inputs = inputs
        self.attrs = attrs
        self.outputs = outputs
        self.token = token
        """If not None, it is the same for all runs that have the same gradient computation."""

    @property
    def type(self) -> str:
        return self.definition.name
