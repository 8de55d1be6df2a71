"""Op definitions: each op's signature, shape rule, kernel and gradient in one record."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from stillflow.core import dtypes
from stillflow.core.dtypes import DType
from stillflow.core.errors import UnsupportedError
from stillflow.core.spec import Array, ArrayModule, Spec

Attrs: TypeAlias = dict[str, Any]
Rule: TypeAlias = Callable[..., Any]


class Parameter(NamedTuple):
    """One input of an op, written `[*]name: [static] kind`.

    The kind is `T` (all such inputs share one dtype), `ref` (a variable of dtype T that the op
    rewrites), `handle` (a variable that it only looks at), `index` (integers), `scalar` (one integer),
    `resource` (a handle of `ops.resources`), `any`, or a dtype's name. A static input decides shapes or axes:
    the kernel gets it as Python numbers, and XLA needs its value in order to compile.
    """

    name: str
    kind: str
    static: bool
    variadic: bool

    def argument(self, array: Array) -> Any:
        """What the kernel receives for this input."""
        if not self.static:
            return array
        return array.item() if self.kind == "scalar" else array.tolist()

    @classmethod
    def parse(cls, text: str) -> "Parameter":
        name, *words = text.replace(":", " ").split()
        kind = "string" if words[-1] == "resource" else words[-1]
        return cls(name.lstrip("*"), kind, "static" in words, name.startswith("*"))


class Direct(NamedTuple):
    """A kernel that is one function of the array module, named, or one Python operator."""

    function: str | Rule


class Guard(NamedTuple):
    """A condition on the elements of inputs, whose breach NumPy or XLA would let pass in silence."""

    operands: tuple[int, ...]
    holds: Rule
    """`(xp, *inputs, **attrs) -> bool scalar`. It may read the other inputs' shapes."""
    explain: Rule
    """`(*inputs, **attrs) -> str`, on NumPy arrays that break the condition."""
    types: frozenset[DType] = dtypes.ANY
    """The dtypes of the operands for which it applies."""


@dataclass(eq=False)
class OpDef:
    """A primitive op. Creating one registers it."""

    name: str
    signature: str
    shape: Rule
    """`(*input specs, **attrs) -> Spec`, or a list for several outputs. ValueError refuses the inputs."""
    kernel: Rule | Direct | None
    """`(xp, *inputs, **attrs) -> arrays`, which changes no input. None where the plan resolves the op."""
    gradient: Rule | tuple[Rule | None, ...] | None = None
    """`(op, *output gradients) -> list` for all inputs, or one such rule per input. None stops gradients."""
    types: frozenset[DType] = dtypes.ANY
    """What `T` may be."""
    xla_kernel: Rule | None = None
    """A second body, where NumPy and XLA share no form."""
    guard: Guard | None = None
    refuses: bool = False
    """The host's kernel raises a ValueError for some values, where a guard would have to do its work again."""
    compiles: bool = True
    fresh: bool = False
    """The outputs never share memory with the inputs."""
    effect: bool = False
    """It does more than return values, so it is never folded, merged or dropped."""
    waits: bool = False
    """It delivers input or may block, so a session runs it ahead of the rest, and outside its lock."""
    random: bool = False
    """In a plan it takes its stream as a last input, and returns the advanced stream as a last output."""
    rows: int | None = None
    """For a sparse update, the input that holds the indices. The kernel then returns only those rows."""
    moves_sizes: bool = False
    """It only rearranges elements, so it can run on a shape with unknown entries."""
    keeps_sparse: bool = False
    """Its gradient rule takes `IndexedSlices` as they are."""
    selective: bool = False
    """Its gradient rule also takes `wanted`, which says for each input whether its gradient is needed."""
    gradient_name: str = ""
    """In a copy whose gradient a program has overridden, the name that it gave."""
    lists: bool = False
    """On the host it may take or give `Rows` in place of arrays, and it is never folded."""
    calls: int = 1
    """About how many NumPy calls the kernel makes, for the cost model."""
    flops: Rule | None = None
    """`(*input specs, *output specs) -> number`, where arithmetic outweighs memory traffic."""
    touches: Rule | None = None
    """Likewise the number of elements that it visits, where that is fewer than its largest operand has."""
    parameters: tuple[Parameter, ...] = field(init=False)
    _spreads: dict[int, tuple[Parameter, ...]] = field(init=False, default_factory=dict)
    has_static: bool = field(init=False)
    refs: int = field(init=False)
    """How many leading inputs it rewrites. Its rules return their new values in place of outputs."""

    def __post_init__(self) -> None:
        self.parameters = tuple(Parameter.parse(text) for text in self.signature.split(",") if text)
        self.refs = sum(parameter.kind == "ref" for parameter in self.parameters)
        self.has_static = any(parameter.static for parameter in self.parameters)
        OPS[self.name] = self

    @property
    def pure(self) -> bool:
        return not (self.effect or self.random or self.refs or self.lists) and self.kernel is not None

    def guard_for(self, inputs: Sequence[Any]) -> Guard | None:
        """The guard, if it applies to these specs or arrays."""
        applies = self.guard and dtypes.as_dtype(inputs[self.guard.operands[0]].dtype) in self.guard.types
        return self.guard if applies else None

    def parameters_for(self, count: int) -> tuple[Parameter, ...]:
        """One parameter for each of `count` inputs."""
        if count not in self._spreads:
            self._spreads[count] = _spread(self.parameters, count)
        return self._spreads[count]

    def bind(self, xp: ArrayModule, attrs: Attrs) -> Rule:
        """The kernel as a function of the inputs alone."""
        kernel = self.kernel if xp is np else self.xla_kernel or self.kernel
        assert kernel is not None
        if isinstance(kernel, Direct):
            return getattr(xp, kernel.function) if isinstance(kernel.function, str) else kernel.function
        return functools.partial(kernel, xp, **attrs)


def _spread(parameters: tuple[Parameter, ...], count: int) -> tuple[Parameter, ...]:
    for position, parameter in enumerate(parameters):
        if parameter.variadic:
            repeats = [parameter._replace(name=f"{parameter.name}_{i}") for i in range(count - len(parameters) + 1)]
            return (*parameters[:position], *repeats, *parameters[position + 1 :])
    return parameters + (Parameter("stream", "any", False, False),) * (count - len(parameters))


OPS: dict[str, OpDef] = {}
EXPOSED: dict[str, tuple[str, str, str]] = {}


def expose(op_type: str, paths: str, doc: str, arguments: str = "") -> None:
    """Asks for a function that applies the op, under each of these paths below `tf`.

    Its `arguments` are the op's inputs, then any attributes, and last of all `name`, which goes without saying.
    """
    EXPOSED[op_type] = paths, doc, arguments


def lookup(name: str) -> OpDef:
    if name not in OPS:
        raise UnsupportedError(f"stillflow has no op {name!r}")
    return OPS[name]


def as_list(outputs: Spec | list[Spec]) -> list[Spec]:
    return outputs if isinstance(outputs, list) else [outputs]
