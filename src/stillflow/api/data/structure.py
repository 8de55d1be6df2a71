"""The structure of elements. Tuples and dictionaries nest, while a list stands for a tensor."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from stillflow.api.namespace import export
from stillflow.api.tensor_spec import TensorSpec
from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import convert
from stillflow.core.dims import Dims
from stillflow.core.graph import op_scope
from stillflow.core.operand import Composite
from stillflow.core.shapes import TensorShape
from stillflow.core.sparse_tensor import SparseTensor, SparseTensorValue
from stillflow.core.spec import Spec
from stillflow.core.tensor import Tensor


@export("SparseTensorSpec")
class SparseTensorSpec:
    """The dtype and the partly known shape of a sparse tensor."""

    value_type = SparseTensor

    def __init__(self, shape: Any = None, dtype: Any = dtypes.float32) -> None:
        self.shape, self.dtype = TensorShape(shape), dtypes.base(dtype)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SparseTensorSpec) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"SparseTensorSpec({self.shape!r}, {self.dtype!r})"


@export("data.DatasetSpec", "data.experimental.DatasetStructure")
class DatasetSpec:
    """Describes a dataset that is an element of another. It serves as its own dtype and shape."""

    value_type: Any

    def __init__(self, element_spec: Any, dataset_shape: Any = ()) -> None:
        self._element_spec, self.dtype, self.shape = element_spec, self, self
        TensorShape(dataset_shape).assert_has_rank(0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DatasetSpec) and self._element_spec == other._element_spec

    def __hash__(self) -> int:
        return hash(tuple(flatten(self._element_spec)))

    def __repr__(self) -> str:
        return f"DatasetSpec({self._element_spec!r}, TensorShape([]))"


def is_nested(value: Any) -> bool:
    return isinstance(value, tuple | Mapping) and not isinstance(value, SparseTensorValue)


def flatten(value: Any) -> list[Any]:
    return flatten_up_to(value, value)


def flatten_up_to(model: Any, value: Any) -> list[Any]:
    """The parts of the value that stand where the model has its leaves."""
    if not is_nested(model):
        return [value]
    if isinstance(model, Mapping):
        if not isinstance(value, Mapping) or model.keys() != value.keys():
            raise TypeError(f"expected a dictionary with the keys {sorted(model)}, but got {_brief(value)}")
        return [leaf for key in sorted(model) for leaf in flatten_up_to(model[key], value[key])]
    if not isinstance(value, tuple | list) or len(value) != len(model):
        raise (ValueError if is_nested(value) else TypeError)(
            f"expected a tuple of {len(model)} parts, but got {_brief(value)}"
        )
    return [leaf for pair in zip(model, value, strict=True) for leaf in flatten_up_to(*pair)]


def _brief(value: Any) -> str:
    return (
        repr(pack(value, [...] * len(flatten(value)))).replace("Ellipsis", ".")
        if is_nested(value)
        else type(value).__name__
    )


def pack(model: Any, leaves: Iterable[Any]) -> Any:
    """A structure like the model, with these leaves."""
    return _packed(model, iter(leaves))


def _packed(model: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(model, tuple) and not isinstance(model, SparseTensorValue):
        parts = [_packed(part, leaves) for part in model]
        return type(model)(*parts) if hasattr(model, "_fields") else tuple(parts)
    if not isinstance(model, Mapping):
        return next(leaves)
    values = {key: _packed(model[key], leaves) for key in sorted(model)}
    packed = model.copy() if isinstance(model, dict) else dict(model)
    packed.update(values)
    return packed


def each(function: Callable[[Any], Any], value: Any) -> Any:
    return pack(value, map(function, flatten(value)))


def normalized(element: Any) -> Any:
    """The element with tensors, sparse tensors and datasets for leaves."""
    leaves = flatten(element)
    with op_scope(None, "normalize_element"):
        for number, leaf in enumerate(leaves):
            if isinstance(leaf, SparseTensorValue):
                leaves[number] = SparseTensor.from_value(leaf)
            elif not isinstance(leaf, SparseTensor | DatasetSpec.value_type):
                leaves[number] = convert(leaf, name=f"component_{number}")
    return pack(element, leaves)


def tensors(element: Any) -> list[Tensor]:
    """All that a normalized element is made of."""
    return [x for leaf in flatten(element) for x in (leaf._components() if isinstance(leaf, Composite) else [leaf])]


def spec_of(element: Any) -> Any:
    def describe(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return TensorSpec(leaf.shape, leaf.dtype)
        return (
            SparseTensorSpec(leaf.get_shape(), leaf.dtype)
            if isinstance(leaf, SparseTensor)
            else DatasetSpec(leaf.element_spec)
        )

    return each(describe, element)


def from_legacy(types: Any, shapes: Any = None, classes: Any = None) -> Any:
    """The spec for `output_types`, `output_shapes` and `output_classes`."""
    flat = flatten(types)
    shapes, classes = ([None] * len(flat) if x is None else flatten_up_to(types, x) for x in (shapes, classes))
    return pack(
        types,
        (
            dtype
            if isinstance(dtype, DatasetSpec)
            else (SparseTensorSpec if kind is SparseTensor else TensorSpec)(shape, dtype)
            for dtype, shape, kind in zip(flat, shapes, classes, strict=True)
        ),
    )


def _parts(leaf: Any) -> list[Spec]:
    if isinstance(leaf, SparseTensorSpec):
        sizes = Spec(dtypes.int64, (None,)) if (dims := leaf.shape._dims) is None else Spec.of_sizes(dtypes.int64, dims)
        # Sizes that are known stay so, without the tensor counting as a constant.
        sizes.value, sizes.partial = None, sizes.partial if sizes.value is None else sizes.value.astype(object)
        return [Spec(dtypes.int64, (None, leaf.shape.rank)), Spec(leaf.dtype, (None,)), sizes]
    return [Spec(leaf.dtype, leaf.shape._dims) if isinstance(leaf, TensorSpec) else Spec(dtypes.string, ())]


def parts(spec: Any) -> list[Spec]:
    """One for each tensor that such an element is made of."""
    return [part for leaf in flatten(spec) for part in _parts(leaf)]


def widths(spec: Any) -> tuple[int, ...]:
    return tuple(3 if isinstance(leaf, SparseTensorSpec) else 1 for leaf in flatten(spec))


def sparse_starts(spec: Any) -> tuple[int, ...]:
    """Where among the tensors each sparse one begins."""
    counts = widths(spec)
    return tuple(sum(counts[:number]) for number, count in enumerate(counts) if count > 1)


def builder(spec: Any) -> Callable[[Sequence[Tensor]], Any]:
    """The function that makes such an element of its tensors."""
    leaves = flatten(spec)
    if type(spec) is TensorSpec:
        return lambda flat: flat[0]
    if type(spec) is tuple and all(type(part) is TensorSpec for part in spec):
        return tuple

    def leaf_of(leaf: Any, flat: Iterator[Tensor]) -> Any:
        if isinstance(leaf, SparseTensorSpec):
            return SparseTensor(next(flat), next(flat), next(flat))
        return next(flat) if isinstance(leaf, TensorSpec) else leaf.value_type._of(next(flat), leaf._element_spec)

    def build(flat: Sequence[Tensor]) -> Any:
        remaining = iter(flat)
        return pack(spec, [leaf_of(leaf, remaining) for leaf in leaves])

    return build


def reshaped(spec: Any, change: Callable[[tuple[int | None, ...]], Dims]) -> Any:
    """The spec with other shapes, where the rank is known."""

    def changed(leaf: Any) -> Any:
        if isinstance(leaf, DatasetSpec):
            raise TypeError("datasets cannot be batched or sliced; use flat_map to get at their elements")
        return leaf if leaf.shape._dims is None else type(leaf)(change(leaf.shape._dims), leaf.dtype)

    return each(changed, spec)


def unbatched(spec: Any) -> Any:
    leading = None
    for leaf in flatten(reshaped(spec, lambda dims: dims)):
        if leaf.shape.rank == 0:
            raise ValueError("a scalar has no rows to take apart")
        leading = dims_.merge_dim(leading, leaf.shape._dims and leaf.shape._dims[0])
    return reshaped(spec, lambda dims: dims[1:])


def common(first: Any, second: Any) -> Any:
    """The spec that covers both. They may differ only in their shapes."""

    def covering(one: Any, other: Any) -> Any:
        if type(one) is not type(other) or (not isinstance(one, DatasetSpec) and one.dtype is not other.dtype):
            raise TypeError(f"the elements must be of one kind, but {one!r} is not like {other!r}")
        if isinstance(one, DatasetSpec):
            return DatasetSpec(common(one._element_spec, other._element_spec))
        return type(one)(dims_.join(one.shape._dims, other.shape._dims), one.dtype)

    return pack(first, map(covering, flatten(first), flatten_up_to(first, second)))


class Structured:
    """The older ways to ask what the elements of a dataset or an iterator are like."""

    element_spec: Any
    _uses_variables = False
    """Making an element may read or write variables."""

    @property
    def output_types(self) -> Any:
        return each(lambda leaf: leaf.dtype, self.element_spec)

    @property
    def output_shapes(self) -> Any:
        return each(lambda leaf: leaf.shape, self.element_spec)

    @property
    def output_classes(self) -> Any:
        return each(lambda x: x if isinstance(x, DatasetSpec) else getattr(x, "value_type", Tensor), self.element_spec)

    @property
    def _trace_key(self) -> tuple[str, bool]:
        """What a `tf.function` that takes it must be traced anew for."""
        return repr(self.element_spec), self._uses_variables
