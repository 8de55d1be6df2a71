"""What fills a static table: tensors, or a text file."""

import os
from typing import Any

from stillflow.api import framework
from stillflow.api.arguments import TensorLike
from stillflow.api.framework import GraphKeys
from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.dtypes import DType
from stillflow.core.graph import get_default_graph, op_scope
from stillflow.formats import vocabularies


@export("tables_initializer", "initializers.tables_initializer", "initialize_all_tables")
def tables_initializer(name: str = "init_all_tables") -> Any:
    """An op that fills all the static tables of the graph."""
    return framework.group(*framework.get_collection(GraphKeys.TABLE_INITIALIZERS), name=name)


def _collected(key: str, item: Any) -> Any:
    if not (graph := get_default_graph()).is_eager:
        graph.add_to_collection(key, item)
    return item


@export("contrib.lookup.TableInitializerBase")
class TableInitializerBase:
    """The dtypes of a table. A subclass gives the op that fills it."""

    def __init__(self, key_dtype: Any, value_dtype: Any) -> None:
        self.key_dtype: DType = dtypes.base(key_dtype)
        self.value_dtype: DType = dtypes.base(value_dtype)

    def initialize(self, table: Any) -> Any:
        """The op that fills the table."""
        raise NotImplementedError

    def _fill(self, op_type: str, table: Any, *inputs: Any, **attrs: Any) -> Any:
        if (table.key_dtype, table.value_dtype) != (self.key_dtype, self.value_dtype):
            raise TypeError(f"the table does not map {self.key_dtype.name} to {self.value_dtype.name}")
        return _collected(GraphKeys.TABLE_INITIALIZERS, apply(op_type, table.resource_handle, *inputs, **attrs))


@export("contrib.lookup.KeyValueTensorInitializer", "lookup.KeyValueTensorInitializer")
class KeyValueTensorInitializer(TableInitializerBase):
    """Fills a table from a vector of keys and a vector of values."""

    def __init__(
        self,
        keys: TensorLike,
        values: TensorLike,
        key_dtype: Any = None,
        value_dtype: Any = None,
        name: str | None = None,
    ) -> None:
        with framework.init_scope():
            self._keys, self._values = convert(keys, key_dtype, "keys"), convert(values, value_dtype, "values")
        self._name = name or "key_value_init"
        super().__init__(self._keys.dtype, self._values.dtype)

    def initialize(self, table: Any) -> Any:
        with op_scope(self._name, None):
            return self._fill("LookupTableImportV2", table, self._keys, self._values)


@export("contrib.lookup.TextFileIndex", "lookup.TextFileIndex")
class TextFileIndex:
    """What can stand in the place of a column's number."""

    WHOLE_LINE, LINE_NUMBER = vocabularies.WHOLE_LINE, vocabularies.LINE_NUMBER


@export("contrib.lookup.TextFileInitializer", "lookup.TextFileInitializer")
class TextFileInitializer(TableInitializerBase):
    """Fills a table from a file. A key or value is a column of a line, the whole line, or its number."""

    def __init__(
        self,
        filename: Any,
        key_dtype: Any,
        key_index: int,
        value_dtype: Any,
        value_index: int,
        vocab_size: int | None = None,
        delimiter: str = "\t",
        name: str | None = None,
    ) -> None:
        super().__init__(key_dtype, value_dtype)
        if isinstance(filename, str | bytes | None) and not filename:
            raise ValueError("the table needs the name of a vocabulary file")
        for index, dtype in (key_index, self.key_dtype), (value_index, self.value_dtype):
            if index < TextFileIndex.WHOLE_LINE:
                raise ValueError(f"{index} is neither a column nor a TextFileIndex")
            if index == TextFileIndex.LINE_NUMBER and dtype is not dtypes.int64:
                raise ValueError(f"line numbers are int64, not {dtype.name}")
            if index == TextFileIndex.WHOLE_LINE and not (dtype.is_integer or dtype is dtypes.string):
                raise ValueError(f"a whole line is a string or an integer, not {dtype.name}")
        if vocab_size is not None and vocab_size <= 0:
            raise ValueError(f"vocab_size must be positive, but is {vocab_size}")
        with framework.init_scope():
            path = os.fspath(filename) if isinstance(filename, os.PathLike) else filename
            self._filename = convert(path, dtypes.string, "asset_path")
        self._name = name or "text_file_init"
        self._attrs = {"key_index": key_index, "value_index": value_index, "delimiter": delimiter}
        self._attrs["vocab_size"] = int(vocab_size or -1)

    def initialize(self, table: Any) -> Any:
        with op_scope(self._name, None):
            filling = self._fill("InitializeTableFromTextFileV2", table, self._filename, **self._attrs)
        if self._filename.spec.value is not None:
            _collected(GraphKeys.ASSET_FILEPATHS, self._filename)
        return filling


@export("contrib.lookup.TextFileStringTableInitializer")
class TextFileStringTableInitializer(TextFileInitializer):
    """Fills a table from line numbers to lines."""

    def __init__(
        self,
        filename: Any,
        key_column_index: int = TextFileIndex.LINE_NUMBER,
        value_column_index: int = TextFileIndex.WHOLE_LINE,
        vocab_size: int | None = None,
        delimiter: str = "\t",
        name: str = "text_file_string_table_init",
    ) -> None:
        columns = dtypes.int64, key_column_index, dtypes.string, value_column_index
        super().__init__(filename, *columns, vocab_size, delimiter, name)


@export("contrib.lookup.TextFileIdTableInitializer")
class TextFileIdTableInitializer(TextFileInitializer):
    """Fills a table from lines to line numbers."""

    def __init__(
        self,
        filename: Any,
        key_column_index: int = TextFileIndex.WHOLE_LINE,
        value_column_index: int = TextFileIndex.LINE_NUMBER,
        vocab_size: int | None = None,
        delimiter: str = "\t",
        name: str = "text_file_id_table_init",
        key_dtype: Any = dtypes.string,
    ) -> None:
        columns = key_dtype, key_column_index, dtypes.int64, value_column_index
        super().__init__(filename, *columns, vocab_size, delimiter, name)
