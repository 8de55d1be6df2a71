"""Columns that turn strings or integers into ids."""

import collections
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stillflow.api import arrays, indexing, math
from stillflow.api.feature_column.inputs import Categorical, Inputs, Values
from stillflow.api.feature_column.numeric import check_key
from stillflow.api.io_parse_example import VarLenFeature
from stillflow.api.lookup_ops import vocabularies
from stillflow.api.namespace import export
from stillflow.api.sparse.conversion import from_dense
from stillflow.api.strings_numbers import as_string
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.sparse_tensor import SparseTensor
from stillflow.core.tensor import Tensor
from stillflow.formats.vocabularies import vocabulary_lines
from stillflow.ops.common import cast, only_where


class OfOneFeature(Categorical):
    key: str
    dtype: Any

    def __post_init__(self) -> None:
        check_key(self.key)
        if not (self.dtype is dtypes.string or self.dtype.is_integer):
            raise ValueError(f"the column {self.key!r} must hold strings or integers, not {self.dtype.name}")
        if self.num_buckets is None or self.num_buckets < 1:
            raise ValueError(f"the column {self.key!r} needs at least one bucket, not {self.num_buckets}")

    @property
    def name(self) -> str:
        return self.key

    @property
    def parents(self) -> list[Any]:
        return [self.key]

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        return {self.key: VarLenFeature(self.dtype)}

    def _given(self, inputs: Inputs) -> Values:
        """The feature, as strings or int64."""
        feature = inputs.get(self.key)
        if not (feature.dtype.is_integer if self.dtype.is_integer else feature.dtype is dtypes.string):
            raise ValueError(f"the column {self.key!r} holds {self.dtype.name}, and its feature {feature.dtype.name}")
        given = Values.of(feature)
        return replace(given, values=cast(given.values, dtypes.int64)) if self.dtype.is_integer else given

    def transform(self, inputs: Inputs) -> Values:
        given = self._given(inputs)
        return given.with_ids(self._ids(given, inputs))

    def _ids(self, given: Values, inputs: Inputs) -> Any:
        raise NotImplementedError

    def _in_range(self, given: Values, ids: Tensor) -> Any:
        ids = ids if given.present is None else only_where(given.present, ids)
        return apply("_IdsInRange", ids, given.entries().rows, column=self.key, limit=self.num_buckets)


def as_text(values: Tensor) -> Any:
    return values if values.dtype is dtypes.string else as_string(values)


@dataclass(frozen=True)
class HashedCategoricalColumn(OfOneFeature):
    key: str
    hash_bucket_size: int
    dtype: Any

    @property
    def num_buckets(self) -> int:  # type: ignore[override]
        return self.hash_bucket_size and int(self.hash_bucket_size)

    def _ids(self, given: Values, inputs: Inputs) -> Any:
        return apply("StringToHashBucketFast", as_text(given.values), num_buckets=self.num_buckets)


@export("feature_column.categorical_column_with_hash_bucket")
def categorical_column_with_hash_bucket(key: str, hash_bucket_size: int, dtype: Any = dtypes.string) -> Categorical:
    """Ids by hashing. An integer is hashed as its digits."""
    return HashedCategoricalColumn(key, hash_bucket_size, dtypes.as_dtype(dtype))


@dataclass(frozen=True)
class IdentityCategoricalColumn(OfOneFeature):
    key: str
    number_buckets: int
    default_value: int | None
    dtype = dtypes.int64

    @property
    def num_buckets(self) -> int:  # type: ignore[override]
        return self.number_buckets and int(self.number_buckets)

    def _ids(self, given: Values, inputs: Inputs) -> Any:
        ids = given.values
        if self.default_value is None:
            return self._in_range(given, ids)
        return indexing.where_v2((ids >= 0) & (ids < self.num_buckets), ids, np.int64(self.default_value))


@export("feature_column.categorical_column_with_identity")
def categorical_column_with_identity(key: str, num_buckets: int, default_value: int | None = None) -> Categorical:
    """Integers that are ids already. One out of range becomes the default, and without that is an error."""
    if default_value is not None and not 0 <= default_value < num_buckets:
        raise ValueError(f"the default {default_value} of the column {key!r} is not in [0, {num_buckets})")
    return IdentityCategoricalColumn(key, num_buckets, default_value)


class _WithVocabulary(OfOneFeature):
    default_value: int
    num_oov_buckets: int

    def __post_init__(self) -> None:
        if self.num_oov_buckets < 0 or (self.num_oov_buckets and self.default_value != -1):
            raise ValueError(f"the column {self.key!r} takes a default_value or else a positive num_oov_buckets")
        super().__post_init__()

    def _table(self, **options: Any) -> Any:
        raise NotImplementedError

    def _ids(self, given: Values, inputs: Inputs) -> Any:
        options = {"num_oov_buckets": self.num_oov_buckets, "default_value": self.default_value}
        ids = inputs.table(self, lambda: self._table(name=f"{self.scope_name}_lookup", **options)).lookup(given.values)
        return ids if self.default_value < self.num_buckets else self._in_range(given, ids)

    @property
    def _key_dtype(self) -> Any:
        return dtypes.int64 if self.dtype.is_integer else dtypes.string


@dataclass(frozen=True)
class VocabularyListCategoricalColumn(_WithVocabulary):
    key: str
    vocabulary_list: tuple[Any, ...]
    dtype: Any
    default_value: int
    num_oov_buckets: int

    @property
    def num_buckets(self) -> int:  # type: ignore[override]
        return len(self.vocabulary_list) + self.num_oov_buckets

    def transform(self, inputs: Inputs) -> Values:
        if self.default_value >= 0 or self.num_oov_buckets or not {"", b"", -1}.isdisjoint(self.vocabulary_list):
            return super().transform(inputs)
        # The table has no id for a blank anyway.
        return replace(given := self._given(inputs), values=self._ids(given, inputs))

    def _table(self, **options: Any) -> Any:
        return vocabularies.index_table_from_tensor(self.vocabulary_list, dtype=self._key_dtype, **options)


def checked_vocabulary(key: str, vocabulary: Any, dtype: Any) -> tuple[tuple[Any, ...], Any]:
    """The words, and their dtype."""
    words = tuple(() if vocabulary is None else vocabulary)
    if not words:
        raise ValueError(f"the vocabulary of the column {key!r} is empty")
    kinds = str | bytes if isinstance(words[0], str | bytes) else int | np.integer
    if others := [word for word in words if not isinstance(word, kinds)]:
        raise ValueError(f"the vocabulary of the column {key!r} must be all strings or all integers: {others[0]!r}")
    if len(set(words)) < len(words):
        repeated = collections.Counter(words).most_common(1)[0][0]
        raise ValueError(f"the vocabulary of the column {key!r} has {repeated!r} more than once")
    found = dtypes.string if isinstance(words[0], str | bytes) else dtypes.int64
    if (dtype := dtypes.as_dtype(dtype or found)).is_integer != found.is_integer:
        raise ValueError(f"the column {key!r} holds {dtype.name}, and its vocabulary {found.name}")
    return words, dtype


@export("feature_column.categorical_column_with_vocabulary_list")
def categorical_column_with_vocabulary_list(
    key: str, vocabulary_list: Any, dtype: Any = None, default_value: int = -1, num_oov_buckets: int = 0
) -> Categorical:
    """Ids by place in a list. Other values get the default, or are hashed into further buckets."""
    words, dtype = checked_vocabulary(key, vocabulary_list, dtype)
    return VocabularyListCategoricalColumn(key, words, dtype, default_value, num_oov_buckets)


@dataclass(frozen=True)
class VocabularyFileCategoricalColumn(_WithVocabulary):
    key: str
    vocabulary_file: str
    vocabulary_size: int
    num_oov_buckets: int
    dtype: Any
    default_value: int

    @property
    def num_buckets(self) -> int:  # type: ignore[override]
        return self.vocabulary_size + self.num_oov_buckets

    def _table(self, **options: Any) -> Any:
        options.update(vocab_size=self.vocabulary_size, key_dtype=self._key_dtype)
        return vocabularies.index_table_from_file(self.vocabulary_file, **options)


def checked_file(key: str, path: Any, size: int | None) -> tuple[str, int]:
    """The path, and how many of its lines count."""
    if not path or (size is None and not os.path.exists(path)):
        raise ValueError(f"the vocabulary file {path!r} of the column {key!r} does not exist")
    size = len(vocabulary_lines(os.fspath(path), -1)) if size is None else size
    if size < 1:
        raise ValueError(f"the vocabulary of the column {key!r} is empty")
    return os.fspath(path), size


@export("feature_column.categorical_column_with_vocabulary_file")
def categorical_column_with_vocabulary_file(
    key: str,
    vocabulary_file: str,
    vocabulary_size: int | None = None,
    num_oov_buckets: int = 0,
    default_value: int | None = None,
    dtype: Any = dtypes.string,
) -> Categorical:
    """Ids by line of a file. Other values get the default, or are hashed into further buckets."""
    path, size = checked_file(key, vocabulary_file, vocabulary_size)
    default = -1 if default_value is None else default_value
    return VocabularyFileCategoricalColumn(key, path, size, num_oov_buckets or 0, dtypes.as_dtype(dtype), default)


@export("compat.v2.feature_column.categorical_column_with_vocabulary_file")
def _with_vocabulary_file_v2(
    key: str,
    vocabulary_file: str,
    vocabulary_size: int | None = None,
    dtype: Any = dtypes.string,
    default_value: int | None = None,
    num_oov_buckets: int = 0,
) -> Categorical:
    """Ids by line of a file. Other values get the default, or are hashed into further buckets."""
    arguments = key, vocabulary_file, vocabulary_size, num_oov_buckets, default_value, dtype
    return categorical_column_with_vocabulary_file(*arguments)


@dataclass(frozen=True)
class WeightedCategoricalColumn(Categorical):
    categorical_column: Categorical
    weight_feature_key: str
    dtype: Any

    def __post_init__(self) -> None:
        check_categorical(self.categorical_column)
        if not (self.dtype.is_integer or self.dtype.is_floating):
            raise ValueError(f"the weights of the column {self.name!r} must be numbers, not {self.dtype.name}")

    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_weighted_by_{self.weight_feature_key}"

    @property
    def parents(self) -> list[Any]:
        return [self.categorical_column, self.weight_feature_key]

    @property
    def num_buckets(self) -> int:  # type: ignore[override]
        return self.categorical_column.num_buckets

    @property
    def is_sequence(self) -> bool:  # type: ignore[override]
        return self.categorical_column.is_sequence

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        spec = self.categorical_column.parse_example_spec
        if self.weight_feature_key in spec:
            raise ValueError(f"the column {self.name!r} takes both its ids and its weights from one feature")
        return spec | {self.weight_feature_key: VarLenFeature(self.dtype)}

    def transform(self, inputs: Inputs) -> Values:
        ids: Values = inputs.get(self.categorical_column)
        weights = inputs.get(self.weight_feature_key)
        if not self.is_contrib and weights.dtype.base_dtype is not self.dtype:
            raise ValueError(f"the column {self.name!r} takes {self.dtype.name} weights, not {weights.dtype.name}")
        if ids.layout is not None or isinstance(weights, SparseTensor):
            ids = Values.of(ids.as_sparse())
            weights = (weights if isinstance(weights, SparseTensor) else from_dense(weights)).values
        weights = arrays.reshape(math.cast(weights, dtypes.float32), arrays.shape(ids.values), "one_weight_for_each_id")
        return replace(ids, weights=weights)


def check_categorical(column: Any) -> None:
    if not isinstance(column, Categorical):
        raise ValueError(f"a categorical column is needed, and {column!r} is not one")


@export("feature_column.weighted_categorical_column")
def weighted_categorical_column(
    categorical_column: Categorical, weight_feature_key: str, dtype: Any = dtypes.float32
) -> Categorical:
    """The column's ids, each with a weight from another feature."""
    return WeightedCategoricalColumn(categorical_column, weight_feature_key, dtypes.as_dtype(dtype))
