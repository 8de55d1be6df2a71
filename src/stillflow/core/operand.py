"""The base classes of everything that stands for a tensor."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from stillflow.core.dtypes import DType
from stillflow.core.errors import OperatorNotAllowedInGraphError
from stillflow.core.releases import EQUALITY_IS_ELEMENTWISE
from stillflow.core.shapes import TensorShape

if TYPE_CHECKING:
    from stillflow.core.graph import Graph
    from stillflow.core.tensor import Tensor

OPERATORS: dict[str, Callable[..., "Tensor"]] = {}
"""What each Python operator builds. The ops layer fills it."""


class Symbolic:
    """Part of a graph that ops accept in place of a tensor."""

    __slots__ = ()
    holds_value = False
    """It belongs to eager mode, and so to no one graph."""

    @property
    def graph(self) -> "Graph":
        raise NotImplementedError

    @property
    def dtype(self) -> DType:
        raise NotImplementedError

    def _as_tensor(self) -> "Tensor":
        raise NotImplementedError


class Composite:
    """A value made of several tensors, which branches, loops and functions pass on part by part."""

    __slots__ = ()

    def _components(self) -> list["Tensor"]:
        raise NotImplementedError

    def _with_components(self, components: list["Tensor"]) -> Any:
        """A value like this one, made of other tensors."""
        raise NotImplementedError


def regroup(leaf: Any, parts: Iterator[Any]) -> Any:
    """A tensor or composite like this one, made of as many of the next parts as it has."""
    if isinstance(leaf, Composite):
        return leaf._with_components([next(parts) for _ in leaf._components()])
    return next(parts)


def _unary(name: str) -> Callable[[Any], "Tensor"]:
    return lambda self: OPERATORS[name](self)


def _binary(name: str) -> Callable[[Any, Any], "Tensor"]:
    return lambda self, other: OPERATORS[name](self, other)


def _reflected(name: str) -> Callable[[Any, Any], "Tensor"]:
    return lambda self, other: OPERATORS[name](other, self)


class Operand(Symbolic):
    """A tensor or a variable: it has a shape, and Python's operators build ops from it."""

    __slots__ = ()
    __array_priority__ = 100  # NumPy arrays leave `array + tensor` to the tensor.

    @property
    def shape(self) -> TensorShape:
        raise NotImplementedError

    def _as_handle(self) -> "Tensor":
        """The tensor through which ops write to it, if it is a variable."""
        return self._as_tensor()

    def get_shape(self) -> TensorShape:
        return self.shape

    def __iter__(self) -> Iterator["Tensor"]:
        # Without this, Python would index from zero up for ever.
        if not self.shape.rank or (length := self.shape.as_list()[0]) is None:
            raise OperatorNotAllowedInGraphError(
                f"cannot iterate over a tensor of shape {self.shape}: its length must be known"
            )
        return (self[i] for i in range(length))

    def _compares_elements(self, other: object) -> bool:
        return other is not None and bool(EQUALITY_IS_ELEMENTWISE) and (self.graph.is_eager or self.graph.is_function)

    def __eq__(self, other: object) -> Any:
        return OPERATORS["eq"](self, other) if self._compares_elements(other) else self is other

    def __ne__(self, other: object) -> Any:
        return OPERATORS["ne"](self, other) if self._compares_elements(other) else self is not other

    __hash__ = object.__hash__

    def experimental_ref(self) -> "Reference":
        """A key for dictionaries, which compares by identity."""
        return Reference(self)

    __neg__, __abs__, __invert__ = _unary("neg"), _unary("abs"), _unary("invert")
    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("truediv"), _reflected("truediv")
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _reflected("floordiv")
    __mod__, __rmod__ = _binary("mod"), _reflected("mod")
    __pow__, __rpow__ = _binary("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _binary("matmul"), _reflected("matmul")
    __and__, __rand__ = _binary("and"), _reflected("and")
    __or__, __ror__ = _binary("or"), _reflected("or")
    __xor__, __rxor__ = _binary("xor"), _reflected("xor")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    __getitem__ = _binary("getitem")


class Reference:
    """Stands for one tensor or variable, and equals only other references to it."""

    def __init__(self, operand: Operand) -> None:
        self._operand = operand

    def deref(self) -> Operand:
        return self._operand

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and other._operand is self._operand

    def __hash__(self) -> int:
        return id(self._operand)
