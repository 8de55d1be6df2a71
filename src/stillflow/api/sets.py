"""`tf.sets` and `edit_distance`, which work along the last axis."""

from collections.abc import Callable
from typing import Any, TypeVar

from stillflow.api.namespace import export
from stillflow.api.sparse.conversion import convert_to_tensor_or_sparse_tensor
from stillflow.core.apply import apply
from stillflow.core.sparse_tensor import SparseTensor

_T = TypeVar("_T")


def _export_set(name: str) -> Callable[[_T], _T]:
    return export(f"sets.{name}", f"sets.set_{name}", f"contrib.metrics.set_{name}")


def _parts(value: Any, what: str) -> list[Any]:
    if not isinstance(x := convert_to_tensor_or_sparse_tensor(value), SparseTensor):
        raise TypeError(f"{what} must be a SparseTensor")
    return x._components()


def _combine(a: Any, b: Any, operation: str, validate_indices: bool) -> SparseTensor:
    sides = [convert_to_tensor_or_sparse_tensor(x, name=name) for x, name in ((a, "a"), (b, "b"))]
    if isinstance(sides[0], SparseTensor) and not isinstance(sides[1], SparseTensor):
        sides, operation = sides[::-1], {"a-b": "b-a", "b-a": "a-b"}.get(operation, operation)
    kinds = ["Sparse" if isinstance(x, SparseTensor) else "Dense" for x in sides]
    inputs = [part for x in sides for part in (x._components() if isinstance(x, SparseTensor) else [x])]
    attrs: dict[str, Any] = {"set_operation": operation, "validate_indices": bool(validate_indices)}
    return SparseTensor(*apply("{}To{}SetOperation".format(*kinds), *inputs, **attrs))


@_export_set("intersection")
def intersection(a: Any, b: Any, validate_indices: bool = True) -> SparseTensor:
    """The values that are in both sets, sorted."""
    return _combine(a, b, "intersection", validate_indices)


@_export_set("union")
def union(a: Any, b: Any, validate_indices: bool = True) -> SparseTensor:
    """The values that are in either set, sorted."""
    return _combine(a, b, "union", validate_indices)


@_export_set("difference")
def difference(a: Any, b: Any, aminusb: bool = True, validate_indices: bool = True) -> SparseTensor:
    """The values of `a` that `b` lacks, or else the other way round, sorted."""
    return _combine(a, b, "a-b" if aminusb else "b-a", validate_indices)


@_export_set("size")
def size(a: Any, validate_indices: bool = True) -> Any:
    """The number of distinct values in each set of a sparse tensor."""
    return apply("SetSize", *_parts(a, "the set"), validate_indices=bool(validate_indices))


@export("edit_distance")
def edit_distance(hypothesis: Any, truth: Any, normalize: bool = True, name: str = "edit_distance") -> Any:
    """The Levenshtein distance between sequences, divided by the length of the truth if `normalize` is true."""
    parts = *_parts(hypothesis, "the hypothesis"), *_parts(truth, "the truth")
    return apply("EditDistance", *parts, normalize=bool(normalize), name=name)
