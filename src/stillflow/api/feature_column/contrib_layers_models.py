"""What `tf.contrib.layers` builds from a set of columns."""

import math
from collections.abc import Mapping
from typing import Any

from stillflow.api import arrays, constants
from stillflow.api.feature_column import models
from stillflow.api.feature_column.contrib_layers_columns import real_valued_column
from stillflow.api.feature_column.embedding import load_from
from stillflow.api.feature_column.inputs import Categorical, Column, Dense, Inputs, check_column
from stillflow.api.io_parse_example import VarLenFeature
from stillflow.api.namespace import export
from stillflow.api.partitioned_variables import parts_of
from stillflow.api.sparse.bags import Entries, embed
from stillflow.api.sparse.conversion import placeholder
from stillflow.api.variable_scope import variable_scope
from stillflow.core import dtypes
from stillflow.core.sparse_tensor import SparseTensor
from stillflow.ops.common import cast, join


@export("contrib.layers.check_feature_columns")
def check_feature_columns(feature_columns: Any) -> None:
    """Refuses anything but distinct columns."""
    if isinstance(feature_columns, dict):
        raise ValueError("feature_columns must be a list or a set, and not a dictionary")
    seen = set()
    for column in feature_columns:
        check_column(column)
        if column in seen:
            raise ValueError(f"the column {column.name!r} is among the feature columns twice")
        seen.add(column)


def in_order(feature_columns: Any) -> list[Any]:
    """The columns by kind and then by feature, which is the order of their outputs."""
    check_feature_columns(columns := feature_columns if isinstance(feature_columns, dict) else list(feature_columns))
    if not columns:
        raise ValueError("feature_columns must not be empty")
    return sorted(columns, key=lambda column: getattr(column, "order", column.name))


@export("contrib.layers.input_from_feature_columns")
def input_from_feature_columns(
    columns_to_tensors: Any,
    feature_columns: Any,
    weight_collections: Any = None,
    trainable: bool = True,
    scope: Any = None,
    cols_to_outs: Any = None,
) -> Any:
    """The dense columns side by side, as one float32 matrix."""
    for column in (columns := in_order(feature_columns)):
        models.check_dense(column)
    with variable_scope(scope, "input_from_feature_columns"):
        new = models.scoped_variables(weight_collections, trainable)
        outputs = models.dense_outputs(Inputs(columns_to_tensors), columns, new)
        if cols_to_outs is not None:
            cols_to_outs.update(outputs)
        return arrays.concat(list(outputs.values()), 1)


@export("contrib.layers.weighted_sum_from_feature_columns")
def weighted_sum_from_feature_columns(
    columns_to_tensors: Any,
    feature_columns: Any,
    num_outputs: int,
    weight_collections: Any = None,
    trainable: bool = True,
    scope: Any = None,
) -> tuple[Any, dict[Any, list[Any]], Any]:
    """A linear model of the columns, each column's variables, and the bias."""
    inputs, new = Inputs(columns_to_tensors), models.scoped_variables(weight_collections, trainable)
    terms, variables = [], {}
    with variable_scope(scope, "weighted_sum_from_feature_columns"):
        for column in in_order(feature_columns):
            combiner = getattr(column, "combiner", None) or "sum"
            term, (weights, *_) = models.weighted_term(inputs, column, num_outputs, combiner, new, "weight")
            if not isinstance(column, Dense):
                load_from(weights, *(getattr(column, a, None) for a in ("ckpt_to_load_from", "tensor_name_in_ckpt")))
            terms.append(term)
            variables[column] = parts_of(weights)
        bias = new("bias_weight", [num_outputs])
        return models.add_bias(terms, bias), variables, bias


@export("contrib.layers.joint_weighted_sum_from_feature_columns")
def joint_weighted_sum_from_feature_columns(
    columns_to_tensors: Any,
    feature_columns: Any,
    num_outputs: int,
    weight_collections: Any = None,
    trainable: bool = True,
    scope: Any = None,
) -> tuple[Any, list[Any], Any]:
    """A linear model of sparse columns whose weights lie in one variable, that variable's parts, and the bias."""
    inputs, new = Inputs(columns_to_tensors), models.scoped_variables(weight_collections, trainable)
    with variable_scope(scope, "joint_weighted_sum_from_feature_columns"):
        rows, ids, size = [], [], 0
        for column in in_order(feature_columns):
            if not isinstance(column, Categorical):
                raise NotImplementedError(f"a joint sum takes only sparse columns, and {column.name!r} is dense")
            entries = inputs.entries(column)
            if entries.weights is not None or column.combiner not in (None, "sum"):
                raise AssertionError(f"a joint sum takes no weights and no other combiner, as {column.name!r} has")
            rows.append(cast(entries.rows, dtypes.int64))
            ids.append(entries.ids + size * cast(entries.ids >= 0, dtypes.int64))
            size += column.num_buckets
        with variable_scope(None, "linear_weights"):
            weights = new("weights", [size, num_outputs])
            term = embed(weights, Entries(join(*rows), join(*ids), None, entries.height), "sum")
            term.set_shape([None, num_outputs])
        bias = new("bias_weight", [num_outputs])
        return models.add_bias([term], bias), parts_of(weights), bias


@export("contrib.layers.create_feature_spec_for_parsing")
def create_feature_spec_for_parsing(feature_columns: Any) -> dict[str, Any]:
    """The features that `parse_example` must give for these columns."""
    columns = feature_columns.values() if isinstance(feature_columns, dict) else feature_columns
    return {key: spec for column in columns for key, spec in column.parse_example_spec.items()}


@export("contrib.layers.make_place_holder_tensors_for_base_features")
def make_place_holder_tensors_for_base_features(feature_columns: Any) -> dict[str, Any]:
    """A placeholder for each feature that the columns need."""
    return {
        key: placeholder(spec.dtype, name=f"Placeholder_{key}")
        if isinstance(spec, VarLenFeature)
        else constants.placeholder(spec.dtype, [None, *spec.shape], f"Placeholder_{key}")
        for key, spec in create_feature_spec_for_parsing(feature_columns).items()
    }


@export("contrib.layers.infer_real_valued_columns")
def infer_real_valued_columns(features: Any) -> list[Column]:
    """A column for each dense feature. A lone tensor is the feature named ""."""
    columns = []
    for key, x in (features if isinstance(features, Mapping) else {"": features}).items():
        if isinstance(x, SparseTensor):
            raise ValueError(f"no column can be inferred for the sparse feature {key!r}")
        columns.append(real_valued_column(key, math.prod(x.get_shape().as_list()[1:]), dtype=x.dtype.base_dtype))
    return columns
