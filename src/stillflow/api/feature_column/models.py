"""What is built from a set of columns: a network's input, a linear model, and the way to parse examples."""

from typing import Any

from stillflow.api import arrays, initializers, linalg, math, nn
from stillflow.api.feature_column.inputs import Categorical, Column, Dense, Inputs, NewVariable, check_column, ordered
from stillflow.api.framework import GraphKeys
from stillflow.api.namespace import export
from stillflow.api.partitioned_variables import parts_of
from stillflow.api.sparse.bags import check_combiner, embed
from stillflow.api.variable_scope import get_variable, variable_scope
from stillflow.core import dtypes


def scoped_variables(collections: Any, trainable: bool) -> NewVariable:
    """Makes a model's variables in the current scope."""
    names = list(dict.fromkeys([*(collections or ()), GraphKeys.GLOBAL_VARIABLES, GraphKeys.MODEL_VARIABLES]))

    def new(name: str, shape: list[int], initializer: Any = initializers.Zeros, trains: bool = True) -> Any:
        return get_variable(name, shape, dtypes.float32, initializer, trainable=trainable and trains, collections=names)

    return new


def check_dense(column: Column, is_sequence: bool = False) -> None:
    if not isinstance(column, Dense):
        raise ValueError(f"the column {column.name!r} is not dense: wrap it in an embedding or an indicator column")
    if column.is_sequence != is_sequence:
        raise ValueError(f"the column {column.name!r} is {'not ' * is_sequence}a sequence, unlike this layer's input")


def dense_outputs(inputs: Inputs, columns: list[Any], new: NewVariable, variables: Any = None) -> dict[Any, Any]:
    """Each column's matrix. `variables` receives its variables."""
    outputs = {}
    for column in columns:
        with variable_scope(None, column.scope_name or "column"):
            variable = column.create(new)
            outputs[column] = column.matrix(inputs, variable)
        if variables is not None:
            variables[column] = [] if variable is None else parts_of(variable)
    return outputs


@export("feature_column.input_layer")
def input_layer(
    features: Any,
    feature_columns: Any,
    weight_collections: Any = None,
    trainable: bool = True,
    cols_to_vars: Any = None,
    cols_to_output_tensors: Any = None,
    *,
    scope: Any = None,
) -> Any:
    """The dense columns side by side, in the order of their names, as one float32 matrix."""
    for column in (columns := ordered(feature_columns)):
        check_dense(column)
    with variable_scope(scope, "input_layer"):
        outputs = dense_outputs(
            Inputs(features), columns, scoped_variables(weight_collections, trainable), cols_to_vars
        )
        if cols_to_output_tensors is not None:
            cols_to_output_tensors.update(outputs)
        return arrays.concat(list(outputs.values()), 1)


def weighted_term(
    inputs: Inputs, column: Any, units: int, combiner: str, new: NewVariable, dense_name: str, scope: str | None = None
) -> tuple[Any, list[Any]]:
    """What a column adds to a linear model, and its variables: the weights, and then any embedding."""
    if column.is_sequence:
        raise ValueError(f"the column {column.name!r} is a sequence, which a linear model cannot take")
    with variable_scope(scope, column.scope_name):
        if isinstance(column, Categorical):
            weights = new("weights", [column.num_buckets, units])
            term = embed(weights, inputs.entries(column), combiner)
            term.set_shape([None, units])
            return term, [weights]
        weights = new(dense_name, [column.width_in(inputs), units])
        embedding = column.create(new)
        term = linalg.matmul(column.matrix(inputs, embedding), weights)
        return term, [weights] if embedding is None else [weights, embedding]


def _claim_name(column: Column) -> str:
    with variable_scope(None, column.scope_name, auxiliary_name_scope=False) as scope:
        return scope.name.rpartition("/")[2]


@export("feature_column.linear_model")
def linear_model(
    features: Any,
    feature_columns: Any,
    units: int = 1,
    sparse_combiner: str = "sum",
    weight_collections: Any = None,
    trainable: bool = True,
    cols_to_vars: Any = None,
    *,
    scope: Any = None,
) -> Any:
    """A bias plus a weighted sum of the columns, in which each id has weights of its own. All start at zero."""
    check_combiner(sparse_combiner)
    columns, inputs, new = ordered(feature_columns), Inputs(features), scoped_variables(weight_collections, trainable)
    # The columns' scopes are numbered outside the model's, so a second model has `linear_model_1/age_1`.
    names = {column: None if scope else _claim_name(column) for column in columns}
    with variable_scope(scope, "linear_model"):
        pairs = [weighted_term(inputs, c, units, sparse_combiner, new, "weights", name) for c, name in names.items()]
        terms, variables = zip(*pairs, strict=True)
        bias = new("bias_weights", [units])
        if cols_to_vars is not None:
            for key, found in zip([*columns, "bias"], [*variables, [bias]], strict=True):
                cols_to_vars[key] = [part for variable in found for part in parts_of(variable)]
        return add_bias(list(terms), bias, "weighted_sum")


def add_bias(terms: list[Any], bias: Any, name: str | None = None) -> Any:
    return nn.bias_add(math.add_n(terms, "weighted_sum_no_bias"), bias, name=name)


@export("feature_column.make_parse_example_spec")
def make_parse_example_spec(feature_columns: Any) -> dict[str, Any]:
    """The features that `parse_example` must give for these columns."""
    specs: dict[str, Any] = {}
    for column in feature_columns:
        check_column(column)
        for key, spec in column.parse_example_spec.items():
            if specs.setdefault(key, spec) != spec:
                raise ValueError(f"the columns disagree about the feature {key!r}: {specs[key]} or {spec}")
    return specs
