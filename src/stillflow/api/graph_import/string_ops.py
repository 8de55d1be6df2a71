"""The ops on strings, sets and lookup tables."""

import functools
from typing import Any

from stillflow.api.graph_import.converters import converts, same, with_first_form
from stillflow.core.tensor import Tensor
from stillflow.formats import example_ops, vocabularies  # noqa: F401
from stillflow.ops.tables import table_handle

same("StringToHashBucket StringToHashBucketFast StringToHashBucketStrong", "num_buckets key")
same("AsString StringToNumber", "precision scientific shortest width fill out_type")
same("StringFormat", "template placeholder summarize")
same("DecodeJSONExample")
same("DecodeCSV", "field_delim use_quote_delim na_value select_cols")
same("StringJoin ReduceJoin StringSplit StringSplitV2", "separator keep_dims skip_empty maxsplit")
same("StringLength Substr StringStrip StringLower StringUpper EncodeBase64 DecodeBase64", "unit encoding pad")
same("RegexFullMatch RegexReplace StaticRegexFullMatch StaticRegexReplace", "pattern rewrite replace_global")
same("DenseToDenseSetOperation DenseToSparseSetOperation SparseToSparseSetOperation", "set_operation validate_indices")
same("SetSize EditDistance", "validate_indices normalize")
_CROSS = "N hashed_output num_buckets hash_key out_type internal_type"
same("SparseCross SparseFeatureCrossV2", _CROSS, "SparseCross")
same("SparseFeatureCross", _CROSS)


def _table(op_type: str, *gaps: Tensor, name: str, **attrs: Any) -> Tensor:
    attrs.pop("use_node_name_sharing")  # Either way each node has one table in a session.
    return table_handle(op_type, *gaps, name=name, **attrs)


for _kind in "HashTableV2", "MutableHashTableV2", "MutableHashTableOfTensorsV2", "MutableDenseHashTableV2":
    _takes = "key_dtype value_dtype value_shape initial_num_buckets max_load_factor use_node_name_sharing"
    converts(with_first_form(_kind), _takes)(functools.partial(_table, _kind))

for _use in "Find", "Insert", "Import", "Remove", "Size", "Export":
    same(with_first_form(f"LookupTable{_use}V2"), "Tkeys Tvalues", f"LookupTable{_use}V2")
same(with_first_form("InitializeTableV2"), ours="LookupTableImportV2")
_FROM_FILE = "InitializeTableFromTextFileV2"
same(with_first_form(_FROM_FILE), "key_index value_index vocab_size delimiter", _FROM_FILE)
