"""Iterators over datasets, for graphs, for eager mode and for traces."""

import copy
import secrets
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from stillflow.api import assertions
from stillflow.api.data import structure
from stillflow.api.data.structure import Structured
from stillflow.api.namespace import export
from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.eager_tensor import EagerTensor
from stillflow.core.errors import InvalidArgumentError, NotFoundError, OutOfRangeError
from stillflow.core.graph import get_default_graph, op_scope
from stillflow.core.operand import Composite
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Tensor
from stillflow.ops import resources
from stillflow.ops.resources import boxed, held
from stillflow.pipelines.recipes import Cursor, Recipe
from stillflow.runtime.dispatch import Dispatcher
from stillflow.runtime.engine import Engine
from stillflow.runtime.plan import Plan

_by_string: weakref.WeakValueDictionary[bytes, Cursor] = weakref.WeakValueDictionary()
_strings: weakref.WeakKeyDictionary[Cursor, bytes] = weakref.WeakKeyDictionary()


def _attrs(spec: Any) -> dict[str, Any]:
    parts = structure.parts(spec)
    return {"output_types": tuple(x.dtype for x in parts), "output_shapes": tuple(x.dims for x in parts)}


def _element_specs(*_: Spec, output_types: Any, output_shapes: Any, **__: Any) -> list[Spec]:
    return list(map(Spec, output_types, output_shapes))


def _get_next(xp: ArrayModule, iterator: Array, **_: Any) -> list[Array]:
    arrays: list[Array] | None = held(iterator).next()
    if arrays is None:
        raise OutOfRangeError(None, None, "End of sequence")
    return arrays


def _next_if_any(xp: ArrayModule, iterator: Array, wanted: Array, **attrs: Any) -> list[Array]:
    if wanted and (arrays := held(iterator).next()) is not None:
        return [np.array(True), *arrays]
    pairs = zip(attrs["output_types"], attrs["output_shapes"], strict=True)
    return [np.array(False), *(np.zeros([size or 0 for size in dims or ()], dtype.numpy) for dtype, dims in pairs)]


def _make_iterator(xp: ArrayModule, dataset: Array, iterator: Array) -> list[Array]:
    held(iterator).start(held(dataset))
    return []


def _anonymous(xp: ArrayModule, dataset: Array, session: Array) -> Array:
    cursor = Cursor()
    cursor.engine = held(session).engine
    cursor.start(held(dataset))
    return boxed(cursor)


def _to_string(xp: ArrayModule, iterator: Array) -> Array:
    text = _strings.setdefault(cursor := held(iterator), b"iterator " + secrets.token_hex(8).encode())
    _by_string[text] = cursor
    return boxed(text)


def _from_string(xp: ArrayModule, text: Array, *, output_types: Any, output_shapes: Any) -> Array:
    if (cursor := _by_string.get(text.item())) is None:
        raise InvalidArgumentError(None, None, f"{text.item()!r} is not what an iterator's string_handle() gave")
    if cursor.engine is None:
        raise NotFoundError(None, None, "the iterator of this handle belonged to a session that is closed")
    theirs = cursor.signature
    if theirs["output_types"] != output_types or not all(map(dims_.fits, theirs["output_shapes"], output_shapes)):
        raise InvalidArgumentError(
            None, None, f"the handle's iterator gives {theirs}, not {output_types} {output_shapes}"
        )
    return boxed(cursor)


def _scalar(*_: Spec, **__: Any) -> Spec:
    return Spec(dtypes.string, ())


_ON_OBJECTS: dict[str, Any] = {"effect": True, "compiles": False, "calls": 5}
for _name in "IteratorGetNext", "_NextElement":
    OpDef(_name, "iterator: resource", _element_specs, _get_next, waits=True, **_ON_OBJECTS)
OpDef(
    "_NextIfAny",
    "iterator: resource, wanted: bool",
    lambda *_, **attrs: [Spec(dtypes.bool_, ()), *_element_specs(**attrs)],
    _next_if_any,
    waits=True,
    **_ON_OBJECTS,
)
OpDef("_MakeIterator", "dataset: resource, iterator: resource", lambda *_: [], _make_iterator, **_ON_OBJECTS)
OpDef("_NewIterator", "dataset: resource, session: resource", _scalar, _anonymous, **_ON_OBJECTS)
OpDef("IteratorToStringHandle", "resource_handle: resource", _scalar, _to_string, **_ON_OBJECTS)
OpDef("IteratorFromStringHandleV2", "string_handle: string", _scalar, _from_string, waits=True, **_ON_OBJECTS)


def _element(spec: Any, tensors: Sequence[Tensor]) -> Any:
    for tensor, part in zip(tensors, structure.parts(spec), strict=True):
        if part.partial is not None and not isinstance(tensor, EagerTensor):
            tensor.spec.partial = part.partial
    return structure.builder(spec)(tensors)


@export("data.experimental.Optional", "contrib.data.Optional")
class Optional:
    """An element that may be missing."""

    def __init__(self, present: Tensor, tensors: Sequence[Tensor], spec: Any) -> None:
        self._present, self._tensors, self.value_structure = present, tensors, spec

    @staticmethod
    def from_value(value: Any) -> "Optional":
        value = structure.normalized(value)
        return Optional(convert(True), structure.tensors(value), structure.spec_of(value))

    def has_value(self, name: str | None = None) -> Tensor:
        present: Tensor = apply("Identity", self._present, name=name or "OptionalHasValue")
        return present

    def get_value(self, name: str | None = None) -> Any:
        """The element. It is an error if there is none."""
        with op_scope(name, "OptionalGetValue", self._present):
            check = assertions.assert_(self._present, ["the optional has no value"])
            with get_default_graph().control_dependencies([] if check is None else [check]):
                return _element(self.value_structure, [apply("Identity", tensor) for tensor in self._tensors])


class _Iterator(Structured):
    _READS = "IteratorGetNext"

    def __init__(self, handle: Tensor, spec: Any) -> None:
        self._iterator_resource, self.element_spec = handle, spec

    def get_next(self, name: str | None = None) -> Any:
        """The next element. At the end, running it raises `OutOfRangeError`."""
        name = name or "IteratorGetNext"
        tensors = apply(self._READS, self._iterator_resource, name=name, **self._reading())
        return _element(self.element_spec, tensors)

    def _next_if_any(self, wanted: Any = True) -> list[Tensor]:
        """Whether there was an element, and its tensors."""
        attrs = self._reading()
        return list(apply("_NextIfAny", self._iterator_resource, wanted, name="IteratorGetNextAsOptional", **attrs))

    def _reading(self) -> dict[str, Any]:
        return _attrs(self.element_spec) | ({"_uses_variables": True} if self._uses_variables else {})


@export("data.experimental.get_next_as_optional", "contrib.data.get_next_as_optional")
def get_next_as_optional(iterator: _Iterator) -> Optional:
    """The next element, which at the end is missing."""
    present, *tensors = iterator._next_if_any()
    return Optional(present, tensors, iterator.element_spec)


@export("contrib.eager.Iterator")
class OwnedIterator(_Iterator, Composite):
    """What `iter(dataset)` gives: an iterator that starts at once, and lasts while it is kept."""

    _READS = "_NextElement"

    def __init__(self, dataset: Any) -> None:
        with op_scope(None, "iterator", dataset._variant_tensor):
            handle = apply("_NewIterator", dataset._for_an_iterator(), resources.handle("_Session", Cursor))
        super().__init__(handle, dataset.element_spec)
        self._build, self._uses_variables = structure.builder(self.element_spec), dataset._uses_variables

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if not get_default_graph().is_eager:
            return self.get_next()
        if (arrays := held(self._iterator_resource.spec.value).next()) is None:
            raise StopIteration
        return self._build(list(map(EagerTensor.of, arrays)))

    next = __next__

    def _components(self) -> list[Tensor]:
        return [self._iterator_resource]

    def _with_components(self, components: list[Tensor]) -> Self:
        other = copy.copy(self)
        other._iterator_resource = components[0]
        return other

    def _elements_in_a_loop(self) -> tuple[Callable[[Any], list[Tensor]], Callable[[Sequence[Tensor]], Any]]:
        """For AutoGraph: how to ask for an element if one is wanted, and how to put its tensors together."""
        return self._next_if_any, lambda tensors: _element(self.element_spec, tensors)


def _handle(name: str, spec: Any, shared_name: str | None = None, first: Any = None) -> Tensor:
    attrs, names = _attrs(spec), {"shared_name": shared_name or "", "container": ""}
    shared: list[Tensor] = get_default_graph().get_collection_ref(("iterator", shared_name)) if shared_name else []
    if not shared:
        shared.append(resources.handle("IteratorV2", lambda: Cursor(attrs, first), name, **names, **attrs))
    return shared[0]


@export("data.Iterator", "contrib.data.Iterator")
class Iterator(_Iterator):
    """An iterator of a graph. Each session has its own position."""

    def __init__(
        self, iterator_resource: Tensor, initializer: Any, output_types: Any, output_shapes: Any, output_classes: Any
    ) -> None:
        super().__init__(iterator_resource, structure.from_legacy(output_types, output_shapes, output_classes))
        self._initializer = initializer
        self._string_handle: Tensor = apply("IteratorToStringHandle", iterator_resource)
        self._string_handle.op.acts = False

    @classmethod
    def _over(cls, handle: Tensor, initializer: Any, dataset: Structured) -> "Iterator":
        return cls(handle, initializer, dataset.output_types, dataset.output_shapes, dataset.output_classes)

    @staticmethod
    def from_structure(
        output_types: Any, output_shapes: Any = None, shared_name: str | None = None, output_classes: Any = None
    ) -> "Iterator":
        """An iterator that `make_initializer` can set on any dataset with such elements."""
        spec = structure.from_legacy(output_types, output_shapes, output_classes)
        return Iterator(_handle("IteratorV2", spec, shared_name), None, output_types, output_shapes, output_classes)

    @staticmethod
    def from_string_handle(
        string_handle: Any, output_types: Any, output_shapes: Any = None, output_classes: Any = None
    ) -> "Iterator":
        """Whichever iterator the string, which is usually fed, is the `string_handle` of."""
        attrs = _attrs(structure.from_legacy(output_types, output_shapes, output_classes))
        handle = apply("IteratorFromStringHandleV2", convert(string_handle, dtypes.string), **attrs)
        return Iterator(handle, None, output_types, output_shapes, output_classes)

    @property
    def initializer(self) -> Any:
        if self._initializer is None:
            raise ValueError("this iterator has no initializer")
        return self._initializer

    def make_initializer(self, dataset: Any, name: str | None = None) -> Any:
        """The op that sets this iterator to the start of a dataset."""
        structure.common(self.element_spec, dataset.element_spec)
        for ours, theirs in zip(*map(structure.parts, (self.element_spec, dataset.element_spec)), strict=True):
            if not dims_.fits(ours.dims, theirs.dims):
                raise TypeError(f"the iterator gives the shapes {self.output_shapes}, not {dataset.output_shapes}")
        return apply(
            "_MakeIterator", dataset._for_an_iterator(), self._iterator_resource, name=name or "make_initializer"
        )

    def string_handle(self, name: str | None = None) -> Tensor:
        """A string that stands for this iterator in its session."""
        if name is None:
            return self._string_handle
        named: Tensor = apply("IteratorToStringHandle", self._iterator_resource, name=name)
        return named


@export("data.make_initializable_iterator")
def make_initializable_iterator(dataset: Any, shared_name: str | None = None) -> Iterator:
    """An iterator that starts, or starts again, when its initializer is run."""
    if get_default_graph().is_eager:
        raise RuntimeError("eager mode has no initializers: write `for element in dataset`")
    with (graph := dataset._variant_tensor.graph).as_default():
        graph.count_ops(3)
        handle = _handle("IteratorV2", dataset.element_spec, shared_name)
        return Iterator._over(handle, apply("_MakeIterator", dataset._for_an_iterator(), handle), dataset)


@export("data.make_one_shot_iterator")
def make_one_shot_iterator(dataset: Any) -> Any:
    """An iterator that needs no initializer, and goes through the dataset once."""
    tensor = dataset._variant_tensor
    if (graph := tensor.graph).is_eager or graph.is_function or tensor.op.block:
        return OwnedIterator(dataset)
    plan = Plan.make([], [dataset._for_an_iterator()], [])
    if unfed := next((op for op in plan.needs if op.type == "Placeholder"), None):
        raise ValueError(f"a one-shot iterator cannot be fed {unfed.name!r}: use make_initializable_iterator")

    def first(engine: Engine) -> Recipe:
        recipe: Recipe = held(Dispatcher(plan, engine).function()()[0])
        return recipe

    with graph.as_default():
        return Iterator._over(_handle("OneShotIterator", dataset.element_spec, first=first), None, dataset)
