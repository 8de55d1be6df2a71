"""Tables between the words of a vocabulary and their ids, with hash buckets for all other words."""

from collections import namedtuple
from typing import Any, Self

from stillflow.api import arrays, constants, framework, strings_hashing, strings_numbers
from stillflow.api.arguments import TensorLike, either
from stillflow.api.lookup_ops.table_initializers import (
    KeyValueTensorInitializer,
    TextFileIdTableInitializer,
    TextFileIndex,
    TextFileStringTableInitializer,
)
from stillflow.api.lookup_ops.tables import LookupInterface, StaticHashTable
from stillflow.api.namespace import export, publish
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.dtypes import DType
from stillflow.core.graph import op_scope
from stillflow.core.tensor import Tensor
from stillflow.ops.common import cast


@export("contrib.lookup.HasherSpec")
class HasherSpec(namedtuple("HasherSpec", "hasher key")):
    """A hash function, "fasthash", "legacy" or "stronghash", and the key of the last."""

    __slots__ = ()


@export("contrib.lookup.StrongHashSpec")
class StrongHashSpec(HasherSpec):
    """The keyed hash function."""

    __slots__ = ()

    def __new__(cls, key: Any) -> Self:
        if len(key) != 2:
            raise ValueError(f"the key must be two integers, but is {key!r}")
        return super().__new__(cls, "stronghash", key)


FAST = publish(HasherSpec("fasthash", None), "contrib.lookup.FastHashSpec")
_HASHERS: dict[str, Any] = {
    "fasthash": strings_hashing.string_to_hash_bucket_fast,
    "legacy": strings_hashing.string_to_hash_bucket,
    "stronghash": strings_hashing.string_to_hash_bucket_strong,
}


def _stored(key_dtype: Any) -> DType:
    """Integer keys of any width are held as int64."""
    if not ((dtype := dtypes.base(key_dtype)).is_integer or dtype is dtypes.string):
        raise TypeError(f"a vocabulary holds strings or integers, not {dtype.name}")
    return dtypes.int64 if dtype.is_integer else dtype


@export("contrib.lookup.IdTableWithHashBuckets")
class IdTableWithHashBuckets(LookupInterface):
    """Gives a key that a table lacks the id of a hash bucket, counted from the table's size."""

    def __init__(
        self,
        table: Any,
        num_oov_buckets: int,
        hasher_spec: HasherSpec = FAST,
        name: str | None = None,
        key_dtype: Any = None,
    ) -> None:
        super().__init__(key_dtype or (table.key_dtype if table else dtypes.string), dtypes.int64)
        stored = _stored(self.key_dtype)
        if table and (table.key_dtype, table.value_dtype) != (stored, dtypes.int64):
            raise TypeError(f"the table must map {stored.name} to int64")
        if num_oov_buckets < (least := 0 if table else 1):
            raise ValueError(f"num_oov_buckets must be at least {least}, but is {num_oov_buckets}")
        if not isinstance(hasher_spec, HasherSpec):
            raise TypeError(f"hasher_spec must be a HasherSpec, and not {hasher_spec!r}")
        if hasher_spec.hasher not in _HASHERS:
            raise ValueError(f"the hasher must be one of {', '.join(_HASHERS)}, not {hasher_spec.hasher!r}")
        self._table, self._buckets, self._hasher = table, num_oov_buckets, hasher_spec
        self.name = (name or (table.name if table else "hash_bucket")).rstrip("/").rpartition("/")[2]
        self.resource_handle = table and table.resource_handle

    @property
    def initializer(self) -> Any:
        return self._table.initializer if self._table else apply("NoOp", name="init")

    init = initializer

    def size(self, name: str | None = None) -> Any:
        """The number of ids."""
        with op_scope(name, f"{self.name}_Size"):
            return (self._table.size() if self._table else convert(0, dtypes.int64)) + self._buckets

    def _find(self, keys: Tensor, name: str | None) -> Any:
        keys = cast(keys, _stored(self.key_dtype))
        if not self._buckets:
            return self._table.lookup(keys, name)
        with op_scope(name, f"{self.name}_Lookup", keys):
            words = keys if keys.dtype is dtypes.string else strings_numbers.as_string(keys)
            hasher, key = self._hasher
            buckets = _HASHERS[hasher](words, self._buckets, *[key] * (hasher == "stronghash"), name="hash_bucket")
            if not self._table:
                return buckets
            ids = self._table.lookup(keys)
            buckets = apply("Add", buckets, self._table.size())
            return apply("SelectV2", apply("NotEqual", ids, self._table.default_value), ids, buckets)


@export("lookup.StaticVocabularyTable", "python.ops.lookup_ops.StaticVocabularyTableV1")
class StaticVocabularyTable(IdTableWithHashBuckets):
    """A static table of ids, with hash buckets for the keys that it lacks."""

    def __init__(
        self, initializer: Any, num_oov_buckets: int, lookup_key_dtype: Any = None, name: str | None = None
    ) -> None:
        if num_oov_buckets <= 0:
            raise ValueError(f"num_oov_buckets must be at least 1, but is {num_oov_buckets}")
        if initializer and initializer.value_dtype is not dtypes.int64:
            raise TypeError(f"ids are int64, not {initializer.value_dtype.name}")
        table = initializer and StaticHashTable(initializer, -1)
        super().__init__(table, num_oov_buckets, FAST, name, lookup_key_dtype)


def _id_table(initializer: Any, default: int, buckets: int, hasher_spec: HasherSpec, key_dtype: Any) -> Any:
    table = StaticHashTable(initializer, default)
    return IdTableWithHashBuckets(table, buckets, hasher_spec, key_dtype=key_dtype) if buckets else table


def _positions(words: Tensor) -> Tensor:
    return cast(constants.range_(arrays.size(words)), dtypes.int64)


@export("contrib.lookup.index_table_from_tensor", "contrib.lookup.string_to_index_table_from_tensor")
def index_table_from_tensor(
    vocabulary_list: TensorLike = None,
    num_oov_buckets: int = 0,
    default_value: int = -1,
    hasher_spec: HasherSpec = FAST,
    dtype: Any = dtypes.string,
    name: str | None = None,
    mapping: TensorLike = None,
) -> Any:
    """A table from each word to its position in the list."""
    with framework.init_scope(), op_scope(name, "string_to_index"):
        words = convert(either("vocabulary_list", vocabulary_list, "mapping", mapping))
        if words.dtype.is_integer != (stored := _stored(dtype)).is_integer:
            raise ValueError(f"the vocabulary is {words.dtype.name}, and dtype says {dtypes.base(dtype).name}")
        ids = _positions(words)
        with op_scope(None, "hash_table"):
            initializer = KeyValueTensorInitializer(cast(words, stored), ids, name="table_init")
            return _id_table(initializer, default_value, num_oov_buckets, hasher_spec, dtype)


@export("contrib.lookup.index_table_from_file", "contrib.lookup.string_to_index_table_from_file")
def index_table_from_file(
    vocabulary_file: Any = None,
    num_oov_buckets: int = 0,
    vocab_size: int | None = None,
    default_value: int = -1,
    hasher_spec: HasherSpec = FAST,
    key_dtype: Any = dtypes.string,
    name: str | None = None,
    key_column_index: int = TextFileIndex.WHOLE_LINE,
    value_column_index: int = TextFileIndex.LINE_NUMBER,
    delimiter: str = "\t",
) -> Any:
    """A table from each line of a file to its number."""
    with op_scope(name, "string_to_index"), op_scope(None, "hash_table"):
        initializer = TextFileIdTableInitializer(
            vocabulary_file,
            key_column_index,
            value_column_index,
            vocab_size,
            delimiter,
            "table_init",
            _stored(key_dtype),
        )
        return _id_table(initializer, default_value, num_oov_buckets, hasher_spec, key_dtype)


@export("contrib.lookup.index_to_string_table_from_tensor")
def index_to_string_table_from_tensor(
    vocabulary_list: TensorLike = None, default_value: str = "UNK", name: str | None = None, mapping: TensorLike = None
) -> StaticHashTable:
    """A table from each position in the list to its word."""
    with framework.init_scope(), op_scope(name, "index_to_string"):
        words = convert(either("vocabulary_list", vocabulary_list, "mapping", mapping), dtypes.string)
        return StaticHashTable(KeyValueTensorInitializer(_positions(words), words, name="table_init"), default_value)


@export("contrib.lookup.index_to_string_table_from_file")
def index_to_string_table_from_file(
    vocabulary_file: Any,
    vocab_size: int | None = None,
    default_value: str = "UNK",
    name: str | None = None,
    key_column_index: int = TextFileIndex.LINE_NUMBER,
    value_column_index: int = TextFileIndex.WHOLE_LINE,
    delimiter: str = "\t",
) -> StaticHashTable:
    """A table from the number of each line of a file to that line."""
    with op_scope(name, "index_to_string"):
        columns = key_column_index, value_column_index
        initializer = TextFileStringTableInitializer(vocabulary_file, *columns, vocab_size, delimiter, "table_init")
        return StaticHashTable(initializer, default_value)


@export("contrib.lookup.string_to_index")
def string_to_index(tensor: TensorLike, mapping: TensorLike, default_value: int = -1, name: str | None = None) -> Any:
    """Each string's position in `mapping`, through a new table."""
    return index_table_from_tensor(mapping, default_value=default_value, name=name).lookup(tensor)


@export("contrib.lookup.index_to_string")
def index_to_string(
    tensor: TensorLike, mapping: TensorLike, default_value: str = "UNK", name: str | None = None
) -> Any:
    """The string at each position of `mapping`, through a new table."""
    return index_to_string_table_from_tensor(mapping, default_value, name).lookup(tensor)
