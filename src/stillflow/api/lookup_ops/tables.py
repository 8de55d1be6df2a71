"""Static and mutable hash tables."""

from typing import Any

from stillflow.api import framework
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export
from stillflow.api.trackable import Saveable, Trackable
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.dtypes import DType
from stillflow.core.graph import get_default_graph, op_scope
from stillflow.core.operand import Symbolic
from stillflow.core.sparse_tensor import SparseTensor
from stillflow.core.tensor import Tensor
from stillflow.ops.tables import table_handle


@export("contrib.lookup.LookupInterface")
class LookupInterface(Trackable):
    """A map from keys of one dtype to values of another."""

    name: str
    resource_handle: Any = None

    def __init__(self, key_dtype: Any, value_dtype: Any) -> None:
        self.key_dtype: DType = dtypes.base(key_dtype)
        self.value_dtype: DType = dtypes.base(value_dtype)

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        """The value for each key, or the default. Sparse keys give a sparse result."""
        if isinstance(keys, SparseTensor):
            return keys.with_values(self.lookup(keys.values, name))
        return self._find(_of_dtype(keys, self.key_dtype, "keys"), name)

    def _find(self, keys: Tensor, name: str | None) -> Any:
        raise NotImplementedError


def _of_dtype(value: TensorLike, dtype: DType, what: str) -> Tensor:
    if isinstance(value, Symbolic) and value.dtype.base_dtype is not dtype:
        raise TypeError(f"the table's {what} are {dtype.name}, not {value.dtype.name}; use tf.cast")
    return convert(value, dtype, what)


class _Held(LookupInterface):
    """A table that a session holds."""

    default_value: Tensor
    _lookup_scope = "Lookup"
    _exported_shapes: Any = (None, None)

    def _open(self, op_type: str, name: str, *gaps: Tensor, **attrs: Any) -> None:
        dtypes_ = {"key_dtype": self.key_dtype, "value_dtype": self.value_dtype}
        self.resource_handle = handle = table_handle(op_type, *gaps, name=name, **dtypes_, **attrs)
        self.name = name if get_default_graph().is_eager else handle.op.name.rpartition("/")[2]

    def _apply(self, op_type: str, name: str | None, scope: str, *inputs: Any, **attrs: Any) -> Any:
        with op_scope(name, f"{self.name}_{scope}", self.resource_handle, *inputs):
            return apply(op_type, self.resource_handle, *inputs, **attrs)

    def _find(self, keys: Tensor, name: str | None) -> Any:
        return self._apply("LookupTableFindV2", name, self._lookup_scope, keys, self.default_value)

    def size(self, name: str | None = None) -> Any:
        """The number of entries."""
        return self._apply("LookupTableSizeV2", name, "Size")

    def export(self, name: str | None = None) -> tuple[Any, ...]:
        """All the keys, and their values."""
        attrs = {"Tkeys": self.key_dtype, "Tvalues": self.value_dtype, "_shapes": self._exported_shapes}
        scope = "Export" if isinstance(self, StaticHashTable) else "lookup_table_export_values"
        return tuple(self._apply("LookupTableExportV2", name, scope, **attrs))


@export("lookup.StaticHashTable", "python.ops.lookup_ops.StaticHashTableV1")
@export("contrib.lookup.InitializableLookupTableBase")
class StaticHashTable(_Held):
    """A table that is filled once: by `tables_initializer` in a graph, and at once in eager mode."""

    _shared_name: str | None = None
    _exported_shapes = (None,), (None,)

    def __init__(self, initializer: Any, default_value: TensorLike, name: str | None = None) -> None:
        super().__init__(initializer.key_dtype, initializer.value_dtype)
        with framework.init_scope():
            self.default_value = convert(default_value, self.value_dtype)
            self.default_value.shape.assert_has_rank(0)
            graph = get_default_graph()
            sharers = graph.get_collection_ref(("tables", self._shared_name)) if self._shared_name else []
            if sharers:
                self.resource_handle, self.name = sharers[0].resource_handle, sharers[0].name
            else:
                self._open("HashTableV2", name or "hash_table")
                sharers.append(self)
            self.init = self.initializer = initializer.initialize(self)


@export("contrib.lookup.HashTable")
class HashTable(StaticHashTable):
    """The older `StaticHashTable`. Those with one `shared_name` are one table."""

    def __init__(
        self, initializer: Any, default_value: TensorLike, shared_name: str | None = None, name: str | None = None
    ) -> None:
        self._shared_name = shared_name
        super().__init__(initializer, default_value, name)


@export("contrib.lookup.MutableHashTable")
class MutableHashTable(_Held, Saveable):
    """A table that ops may change, and that checkpoints hold. Its values have the shape of the default."""

    _lookup_scope = "lookup_table_find"

    def __init__(
        self,
        key_dtype: Any,
        value_dtype: Any,
        default_value: TensorLike,
        name: str | None = "MutableHashTable",
        checkpoint: bool = True,
    ) -> None:
        super().__init__(key_dtype, value_dtype)
        with framework.init_scope():
            self.default_value = convert(default_value, self.value_dtype)
            self._create(name, self.default_value.spec.dims)
            graph = get_default_graph()
            self._saved_name = self.name if graph.is_eager else self.resource_handle.op.name
            if checkpoint and not graph.is_eager:
                graph.add_to_collection(framework.GraphKeys.SAVEABLE_OBJECTS, self)

    def _create(self, name: str | None, shape: Any) -> None:
        self._exported_shapes = (None,), (None, *(shape or ()))
        op_type = "MutableHashTableV2" if shape == () else "MutableHashTableOfTensorsV2"
        self._open(op_type, name or "MutableHashTable", value_shape=shape)

    def insert(self, keys: TensorLike, values: TensorLike, name: str | None = None) -> Any:
        """An op that sets the values of these keys."""
        pairs = _of_dtype(keys, self.key_dtype, "keys"), _of_dtype(values, self.value_dtype, "values")
        return self._apply("LookupTableInsertV2", name, "lookup_table_insert", *pairs)

    def remove(self, keys: TensorLike, name: str | None = None) -> Any:
        """An op that removes those of these keys that are there."""
        return self._apply("LookupTableRemoveV2", name, "lookup_table_remove", _of_dtype(keys, self.key_dtype, "keys"))

    def _restore(self, *values: Any) -> Any:
        return self._apply("LookupTableImportV2", None, "table_restore", *values)


@export(
    "contrib.lookup.MutableDenseHashTable", "lookup.experimental.DenseHashTable", "python.ops.lookup_ops.DenseHashTable"
)
class DenseHashTable(MutableHashTable):
    """A mutable table with two reserved keys."""

    def __init__(
        self,
        key_dtype: Any,
        value_dtype: Any,
        default_value: TensorLike,
        empty_key: TensorLike,
        deleted_key: TensorLike = None,
        initial_num_buckets: int | None = None,
        name: str | None = "MutableDenseHashTable",
        checkpoint: bool = True,
    ) -> None:
        self._gaps = {"empty_key": empty_key, "deleted_key": deleted_key}
        self._buckets = initial_num_buckets or 1 << 17
        super().__init__(key_dtype, value_dtype, default_value, name, checkpoint)

    def _create(self, name: str | None, shape: Any) -> None:
        gaps = [convert(key, self.key_dtype, role) for role, key in self._gaps.items() if key is not None]
        attrs = {"value_shape": shape, "initial_num_buckets": self._buckets}
        self._open("MutableDenseHashTableV2", name or "MutableDenseHashTable", *gaps, **attrs)

    insert_or_assign, erase = MutableHashTable.insert, MutableHashTable.remove
