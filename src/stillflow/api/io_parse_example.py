"""`Example` messages, and the functions that parse them into tensors."""

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import stillflow.formats.example_ops  # noqa: F401
from stillflow.api.arguments import TensorLike, as_list
from stillflow.api.compat import as_text
from stillflow.api.namespace import export, publish
from stillflow.api.sparse.rearranging import merge
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.graph import op_scope
from stillflow.core.shapes import TensorShape
from stillflow.core.sparse_tensor import SparseTensor
from stillflow.core.tensor import Tensor
from stillflow.formats import examples

for _name in ("BytesList", "FloatList", "Int64List", "Feature", "Features", "FeatureList", "FeatureLists"):
    publish(getattr(examples, _name), f"train.{_name}", f"core.example.feature_pb2.{_name}")
for _name in ("Example", "SequenceExample"):
    publish(getattr(examples, _name), f"train.{_name}", f"core.example.example_pb2.{_name}")

Parsed = dict[Any, Any]

_NO_STRINGS = np.empty(0, object)


def _paths(name: str) -> list[str]:
    return [name, f"io.{name}"]


@export(*_paths("FixedLenFeature"))
class FixedLenFeature(NamedTuple):
    """A feature of one shape in every example. Without a default, none may lack it."""

    shape: Any
    dtype: Any
    default_value: Any = None


@export(*_paths("VarLenFeature"))
class VarLenFeature(NamedTuple):
    """A feature of any length, which becomes a sparse tensor."""

    dtype: Any


@export(*_paths("FixedLenSequenceFeature"))
class FixedLenSequenceFeature(NamedTuple):
    """Any number of steps of one shape, padded with the default value."""

    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None


@export(*_paths("SparseFeature"))
class SparseFeature(NamedTuple):
    """A sparse tensor whose indices and values are stored as separate features."""

    index_key: Any
    value_key: Any
    dtype: Any
    size: Any
    already_sorted: bool = False


class _Part:
    """The features that one part of a message is asked for, in the order of the op's outputs."""

    def __init__(self, features: Parsed | None, *allowed: type) -> None:
        self.features, self._sparse, self.dense = features or {}, dict[Any, Any](), dict[Any, Any]()
        for key, feature in sorted(self.features.items(), key=lambda item: item[0]):
            if not isinstance(feature, allowed):
                kinds = " or ".join(kind.__name__ for kind in allowed)
                raise ValueError(f"feature {key!r} must be a {kinds}, but is {feature!r}")
            assert isinstance(feature, FixedLenFeature | VarLenFeature | FixedLenSequenceFeature | SparseFeature)
            if feature.dtype is None or getattr(feature, "shape", ()) is None:
                raise ValueError(f"feature {key!r} lacks its dtype or its shape")
            if isinstance(feature, SparseFeature):
                for index_key in sorted(as_list(feature.index_key)):
                    self._add_sparse(index_key, dtypes.int64)
                self._add_sparse(feature.value_key, feature.dtype)
            elif isinstance(feature, VarLenFeature):
                self._add_sparse(key, feature.dtype)
            elif not (shape := TensorShape(feature.shape)).is_fully_defined():
                raise ValueError(f"feature {key!r} needs a fully known shape, not {shape}; see FixedLenSequenceFeature")
            else:
                self.dense[key] = feature._replace(shape=tuple(shape.as_list()), dtype=dtypes.base(feature.dtype))
        if both := self._sparse.keys() & self.dense.keys():
            raise ValueError(f"feature {both.pop()!r} is asked for as both dense and sparse")
        self.sparse_keys, self.dense_keys = tuple(map(as_text, self._sparse)), tuple(map(as_text, self.dense))
        self.sparse_types = tuple(self._sparse.values())
        self.dense_types = tuple(feature.dtype for feature in self.dense.values())
        self.dense_shapes = tuple(feature.shape for feature in self.dense.values())

    def _add_sparse(self, key: Any, dtype: Any) -> None:
        if self._sparse.setdefault(key, dtypes.base(dtype)) is not dtypes.base(dtype):
            raise ValueError(f"feature {key!r} is asked for with two dtypes")

    def defaults(self, reshapes: bool = True) -> list[Tensor]:
        return [_default(key, feature, reshapes) for key, feature in self.dense.items()]

    def results(self, outputs: Iterator[Tensor]) -> Parsed:
        """Takes this part's outputs from those of the op."""
        parts = [list(itertools.islice(outputs, len(self._sparse))) for _ in range(3)]
        found = dict(zip(self._sparse, map(SparseTensor, *parts), strict=True))
        found |= {key: next(outputs) for key in self.dense}
        merged = {key: _merged(f, found) for key, f in self.features.items() if isinstance(f, SparseFeature)}
        return {key: value for key, value in found.items() if key in self.features} | merged


def _merged(feature: SparseFeature, found: Parsed) -> Any:
    ids = found[feature.index_key] if isinstance(feature.index_key, str) else [found[k] for k in feature.index_key]
    return merge(ids, found[feature.value_key], feature.size, already_sorted=feature.already_sorted)


def _default(key: Any, feature: Any, reshapes: bool) -> Tensor:
    value, is_padding = feature.default_value, isinstance(feature, FixedLenSequenceFeature)
    if value is None:
        return convert(("" if feature.dtype is dtypes.string else 0) if is_padding else [], feature.dtype)
    tensor = convert(value, feature.dtype, "key_" + re.sub(r"[^A-Za-z0-9_./-]", "_", as_text(key)))
    if is_padding or (reshapes and tensor is not value):
        tensor = apply("Reshape", tensor, np.array(() if is_padding else feature.shape, np.int32))
    return tensor


def _of_examples(features: Parsed) -> tuple[_Part, dict[str, Any]]:
    """The features of plain examples, and the attributes that both of their ops have."""
    if not features:
        raise ValueError("name at least one feature")
    part, shapes = _Part(features, FixedLenFeature, VarLenFeature, FixedLenSequenceFeature, SparseFeature), []
    for key, feature in part.dense.items():
        if isinstance(feature, FixedLenSequenceFeature) and not feature.allow_missing:
            raise ValueError(f"feature {key!r} needs allow_missing=True, except in a sequence example")
        shapes.append((None, *feature.shape) if isinstance(feature, FixedLenSequenceFeature) else feature.shape)
    return part, {"sparse_types": part.sparse_types, "Tdense": part.dense_types, "dense_shapes": tuple(shapes)}


def _names(names: TensorLike) -> TensorLike:
    return _NO_STRINGS if names is None else names


@export(*_paths("parse_example"))
def parse_example(
    serialized: TensorLike, features: Parsed, name: str | None = None, example_names: TensorLike = None
) -> Parsed:
    """A tensor for each feature, with a row for each of a vector of serialized `Example` messages."""
    part, attrs = _of_examples(features)
    with op_scope(name, "ParseExample", serialized):
        serialized = convert(serialized, dtypes.string, "serialized")
        inputs = serialized, _names(example_names), *part.sparse_keys, *part.dense_keys, *part.defaults()
        counts = {"Nsparse": len(part.sparse_keys), "Ndense": len(part.dense_keys)}
        return part.results(iter(apply("ParseExample", *inputs, **attrs, **counts, name=name)))


@export(*_paths("parse_single_example"))
def parse_single_example(
    serialized: TensorLike, features: Parsed, name: str | None = None, example_names: TensorLike = None
) -> Parsed:
    """A tensor for each feature of one serialized `Example`."""
    part, attrs = _of_examples(features)
    with op_scope(name, "ParseSingleExample", serialized):
        if example_names is not None:
            batch = parse_example(apply("ExpandDims", serialized, 0), features, None, [example_names])
            return {key: _first(value) for key, value in batch.items()}
        attrs |= {"num_sparse": len(part.sparse_keys), "sparse_keys": part.sparse_keys, "dense_keys": part.dense_keys}
        return part.results(iter(apply("ParseSingleExample", serialized, *part.defaults(), **attrs, name=name)))


def _first(rows: Any) -> Any:
    if isinstance(rows, SparseTensor):
        return SparseTensor(rows.indices[:, 1:], rows.values, rows.dense_shape[1:])
    return rows[0]


@export("compat.v2.io.parse_example")
def parse_example_v2(
    serialized: TensorLike, features: Parsed, example_names: TensorLike = None, name: str | None = None
) -> Parsed:
    """A tensor for each feature, with a row for each of a vector of serialized `Example` messages."""
    return parse_example(serialized, features, name, example_names)


@export("compat.v2.io.parse_single_example")
def parse_single_example_v2(
    serialized: TensorLike, features: Parsed, example_names: TensorLike = None, name: str | None = None
) -> Parsed:
    """A tensor for each feature of one serialized `Example`."""
    return parse_single_example(serialized, features, name, example_names)


def _of_sequences(
    context_features: Any, sequence_features: Any
) -> tuple[_Part, _Part, tuple[str, ...], dict[str, Any]]:
    """Both parts of sequence examples, the lists that may be missing, and the attributes that both ops have."""
    if not (context_features or sequence_features):
        raise ValueError("name at least one context feature or sequence feature")
    context = _Part(context_features, FixedLenFeature, VarLenFeature)
    lists = _Part(sequence_features, FixedLenSequenceFeature, VarLenFeature)
    if given := [key for key, feature in lists.dense.items() if feature.default_value is not None]:
        raise ValueError(f"the feature list {given[0]!r} can have no default value; see allow_missing")
    attrs: dict[str, Any] = {"Tcontext_dense": context.dense_types, "feature_list_dense_types": lists.dense_types}
    for word, part in ("context", context), ("feature_list", lists):
        attrs |= {f"N{word}_sparse": len(part.sparse_keys), f"N{word}_dense": len(part.dense_keys)}
        attrs |= {f"{word}_sparse_types": part.sparse_types, f"{word}_dense_shapes": part.dense_shapes}
    return context, lists, tuple(as_text(key) for key, feature in lists.dense.items() if feature.allow_missing), attrs


@export(*_paths("parse_single_sequence_example"))
def parse_single_sequence_example(
    serialized: TensorLike,
    context_features: Parsed | None = None,
    sequence_features: Parsed | None = None,
    example_name: TensorLike = None,
    name: str | None = None,
) -> tuple[Parsed, Parsed]:
    """The context and the feature lists of one serialized `SequenceExample`."""
    context, lists, optional, attrs = _of_sequences(context_features, sequence_features)
    with op_scope(name, "ParseSingleSequenceExample", serialized):
        keys = *context.sparse_keys, *context.dense_keys, *lists.sparse_keys, *lists.dense_keys
        inputs = (
            serialized,
            optional or _NO_STRINGS,
            *keys,
            *context.defaults(),
            "" if example_name is None else example_name,
        )
        outputs = iter(apply("ParseSingleSequenceExample", *inputs, **attrs, name=name))
        return context.results(outputs), lists.results(outputs)


@export("io.parse_sequence_example")
def parse_sequence_example(
    serialized: TensorLike,
    context_features: Parsed | None = None,
    sequence_features: Parsed | None = None,
    example_names: TensorLike = None,
    name: str | None = None,
) -> tuple[Parsed, Parsed, Parsed]:
    """The contexts, padded feature lists and lengths of the dense lists, for a vector of `SequenceExample` messages."""
    context, lists, optional, attrs = _of_sequences(context_features, sequence_features)
    for word, part in ("context", context), ("feature_list", lists):
        attrs |= {f"{word}_sparse_keys": part.sparse_keys, f"{word}_dense_keys": part.dense_keys}
    attrs["feature_list_dense_missing_assumed_empty"] = optional
    with op_scope(name, "ParseSequenceExample", serialized):
        inputs = serialized, _names(example_names), *context.defaults(reshapes=False)
        outputs = iter(apply("ParseSequenceExample", *inputs, **attrs, name=name))
        return context.results(outputs), lists.results(outputs), dict(zip(lists.dense, outputs, strict=True))


@export(*_paths("decode_json_example"))
def decode_json_example(json_examples: TensorLike, name: str | None = None) -> Any:
    """Serializes examples that are written in the JSON form of protocol buffers."""
    return apply("DecodeJSONExample", json_examples, name=name)
