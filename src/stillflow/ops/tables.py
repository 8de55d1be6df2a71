"""Lookup tables: the dictionaries that a session holds, and the ops on them."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.dtypes import DType
from stillflow.core.errors import FailedPreconditionError, InvalidArgumentError, UnsupportedError
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.core.tensor import Tensor
from stillflow.ops import resources
from stillflow.ops.hashing import murmur
from stillflow.ops.text import host_op, items_of, shown


class Table:
    """A dictionary from scalars to values of one shape, which ops may change."""

    def __init__(self, key_dtype: DType, value_dtype: DType, value_shape: tuple[int, ...] = ()) -> None:
        self.key_dtype, self.value_dtype, self.value_shape = key_dtype, value_dtype, value_shape
        self.entries: dict[Any, Any] = {}

    def _keys(self, keys: Array) -> list[Any]:
        if keys.dtype != self.key_dtype.numpy:
            raise ValueError(f"the table's keys are {self.key_dtype.name}, not {dtypes.of(keys).name}")
        return items_of(keys)

    def _values(self, values: Array, keys_shape: tuple[int, ...]) -> list[Any]:
        if values.dtype != self.value_dtype.numpy:
            raise ValueError(f"the table's values are {self.value_dtype.name}, not {dtypes.of(values).name}")
        if values.shape != (wanted := keys_shape + self.value_shape):
            raise ValueError(f"the values must have shape {list(wanted)}, but have {list(values.shape)}")
        # Each row is copied, so that one entry does not keep its whole batch alive.
        return (
            list(map(np.array, np.reshape(values, (-1, *self.value_shape)))) if self.value_shape else items_of(values)
        )

    def _stacked(self, values: Any, shape: tuple[int, ...]) -> Array:
        dtype = self.value_dtype.numpy
        array = np.array(list(values), dtype) if self.value_shape else np.fromiter(values, dtype)
        return array.reshape(shape + self.value_shape)

    def find(self, keys: Array, default: Array) -> Array:
        defaults = itertools.repeat(*self._values(default, ()))
        return self._stacked(map(self.entries.get, self._keys(keys), defaults), keys.shape)

    def insert(self, keys: Array, values: Array) -> None:
        self.entries.update(zip(self._keys(keys), self._values(values, keys.shape), strict=True))

    def remove(self, keys: Array) -> None:
        for key in self._keys(keys):
            self.entries.pop(key, None)

    def load(self, keys: Array, values: Array) -> None:
        self.entries = dict(zip(self._keys(keys), self._values(values, keys.shape), strict=True))

    def export(self) -> list[Array]:
        entries = self.entries.copy()
        return [np.fromiter(entries, self.key_dtype.numpy), self._stacked(entries.values(), (len(entries),))]


def _failed_precondition(reason: str) -> FailedPreconditionError:
    return FailedPreconditionError(None, None, reason)


class StaticTable(Table):
    """A table that is filled once."""

    is_filled = False

    def _require_filled(self) -> None:
        if not self.is_filled:
            raise _failed_precondition("Table not initialized: run tf.tables_initializer() or the table's initializer")

    def find(self, keys: Array, default: Array) -> Array:
        self._require_filled()
        return super().find(keys, default)

    def export(self) -> list[Array]:
        self._require_filled()
        return super().export()

    def insert(self, keys: Array, values: Array) -> None:
        raise ValueError("nothing can be added to a static table")

    def remove(self, keys: Array) -> None:
        raise ValueError("nothing can be removed from a static table")

    def load(self, keys: Array, values: Array, place: Callable[[int], str] = "entry {}".format) -> None:
        pairs = self._keys(keys), self._values(values, keys.shape)
        if len(entries := dict(zip(*pairs, strict=True))) < keys.size:
            for position, (key, value) in enumerate(zip(*pairs, strict=True)):
                if entries[key] != value:
                    both = f"{shown(value)}, at {place(position)}, and {shown(entries[key])}"
                    raise _failed_precondition(f"the key {shown(key)} has two different values: {both}")
        if self.is_filled and repr(entries) != repr(self.entries):
            raise _failed_precondition("the table has already been initialized, with other entries")
        self.entries, self.is_filled = entries, True


class DenseTable(Table):
    """A table that is saved as TensorFlow's open-addressed array, in which two reserved keys mark the gaps."""

    def __init__(self, key_dtype: DType, value_dtype: DType, value_shape: Any, gaps: list[Any], buckets: int) -> None:
        super().__init__(key_dtype, value_dtype, value_shape)
        self._gaps, self._buckets = gaps, buckets

    def _keys(self, keys: Array) -> list[Any]:
        items = super()._keys(keys)
        if any(gap in items for gap in self._gaps):
            raise ValueError(f"the table's empty_key and deleted_key, {self._gaps}, cannot be used as keys")
        return items

    def load(self, keys: Array, values: Array) -> None:
        keys, values = keys.ravel(), values.reshape(keys.size, *self.value_shape)
        used = np.array([key not in self._gaps for key in keys.tolist()], bool)
        super().load(keys[used], values[used])

    def export(self) -> list[Array]:
        (keys, values), size = super().export(), self._buckets
        while len(keys) > 0.8 * size:
            size *= 2
        taken: dict[int, None] = {}
        for place in (murmur(keys.tolist()) if keys.dtype.hasobject else keys).tolist():
            for step in itertools.count(1):
                if place % size not in taken:
                    break
                place += step
            taken[place % size] = None
        all_keys = np.full((size, 1), np.array(self._gaps[0], keys.dtype))
        all_values = np.zeros((size, *(self.value_shape or (1,))), values.dtype)
        all_values[...] = b"" if values.dtype.hasobject else 0
        all_keys[list(taken), 0], all_values[list(taken)] = keys, values.reshape(len(keys), *all_values.shape[1:])
        return [all_keys, all_values]


def table_handle(op_type: str, *gaps: Tensor, name: str | None = None, **attrs: Any) -> Tensor:
    """The handle of a table of the kind that TensorFlow's op makes."""
    layout = attrs["key_dtype"], attrs["value_dtype"], attrs.get("value_shape", ())
    if not dims_.is_known(layout[2]):
        raise ValueError("the shape of a table's values must be fully known")
    if not gaps:
        return resources.handle(
            op_type, lambda: (StaticTable if op_type == "HashTableV2" else Table)(*layout), name, **attrs
        )
    if any(gap.spec.value is None or gap.spec.size != 1 for gap in gaps):
        raise UnsupportedError("stillflow needs a dense table's empty_key and deleted_key to be constant scalars")
    marks, buckets = [gap.spec.value.item() for gap in gaps], attrs["initial_num_buckets"]
    if len(set(marks)) < len(marks):
        raise InvalidArgumentError(None, None, "a table's empty_key and deleted_key must differ")
    if buckets < 4 or buckets & (buckets - 1):
        raise InvalidArgumentError(None, None, f"initial_num_buckets must be a power of 2 from 4, but is {buckets}")
    return resources.handle(op_type, lambda: DenseTable(*layout, marks, buckets), name, _gaps=marks, **attrs)


def table_in(handle: Array) -> Any:
    if not isinstance(table := resources.held(handle), Table):
        raise ValueError("the first input is not the handle of a table")
    return table


def _table_op(name: str, inputs: str, shape: Callable[..., Any], method: Callable[..., Any]) -> None:
    def kernel(xp: ArrayModule, handle: Array, *arrays: Array, **_: Any) -> Any:
        result = method(table_in(handle), *map(np.asarray, arrays))
        return [] if result is None else result

    host_op(name, f"table_handle: resource{inputs}", shape, kernel, effect=True, fresh=True, calls=10)


def _found_shape(handle: Spec, keys: Spec, default: Spec) -> Spec:
    return Spec(default.dtype, None if keys.dims is None or default.dims is None else keys.dims + default.dims)


def _exported_shape(handle: Spec, *, Tkeys: DType, Tvalues: DType, _shapes: Any = (None, None)) -> list[Spec]:
    return [Spec(Tkeys, _shapes[0]), Spec(Tvalues, _shapes[1])]


_PAIRS = ", keys: any, values: any"
_table_op("LookupTableFindV2", ", keys: any, default_value: any", _found_shape, lambda t, *xs: t.find(*xs))
_table_op("LookupTableInsertV2", _PAIRS, lambda *_: [], lambda table, *xs: table.insert(*xs))
_table_op("LookupTableImportV2", _PAIRS, lambda *_: [], lambda table, *xs: table.load(*xs))
_table_op("LookupTableRemoveV2", ", keys: any", lambda *_: [], lambda table, keys: table.remove(keys))
_table_op("LookupTableSizeV2", "", lambda _: Spec(dtypes.int64, ()), lambda t: np.array(len(t.entries), np.int64))
_table_op("LookupTableExportV2", "", _exported_shape, lambda table: table.export())
