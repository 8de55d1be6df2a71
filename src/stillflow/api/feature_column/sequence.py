"""Columns whose features have an axis of steps."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stillflow.api import arrays, math
from stillflow.api.feature_column import categorical, models, numeric
from stillflow.api.feature_column.inputs import Categorical, Inputs, Values, ordered
from stillflow.api.io_parse_example import VarLenFeature
from stillflow.api.namespace import export, named
from stillflow.api.sparse.conversion import to_dense
from stillflow.api.variable_scope import variable_scope
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.sparse_tensor import SparseTensor
from stillflow.ops.checks import require

_HOMES = "feature_column", "contrib.feature_column"


@dataclass(frozen=True)
class SequenceCategoricalColumn(Categorical):
    categorical_column: Categorical
    is_sequence = True

    @property
    def name(self) -> str:
        return self.categorical_column.name

    @property
    def parents(self) -> list[Any]:
        return [self.categorical_column]

    @property
    def num_buckets(self) -> int:  # type: ignore[override]
        return self.categorical_column.num_buckets

    def transform(self, inputs: Inputs) -> Any:
        return inputs.get(self.categorical_column)


def _in_sequence(make: Callable[..., Categorical]) -> None:
    @functools.wraps(make)
    def function(*args: Any, **kwargs: Any) -> Categorical:
        return SequenceCategoricalColumn(make(*args, **kwargs))

    named(function, f"`{make.__name__}`, for each step.", *(f"{home}.sequence_{make.__name__}" for home in _HOMES))


_in_sequence(categorical.categorical_column_with_hash_bucket)
_in_sequence(categorical.categorical_column_with_identity)
_in_sequence(categorical.categorical_column_with_vocabulary_file)
_in_sequence(categorical.categorical_column_with_vocabulary_list)


class SequenceNumericColumn(numeric.NumericColumn):
    is_sequence = True

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        return {self.key: VarLenFeature(self.dtype)}

    def transform(self, inputs: Inputs) -> Values:
        if not isinstance(x := inputs.get(self.key), SparseTensor):
            raise TypeError(f"the column {self.key!r} is a sequence, so its feature must be a SparseTensor")
        return Values.of(x if self.normalizer_fn is None else self.normalizer_fn(x))

    def matrix(self, inputs: Inputs, variable: Any) -> Any:
        x = inputs.get(self).as_sparse()
        padded = to_dense(x.with_values(math.cast(x.values, dtypes.float32)), float(self.default_value))
        return arrays.reshape(padded, [-1, self.width])


@export(*(f"{home}.sequence_numeric_column" for home in _HOMES))
def sequence_numeric_column(
    key: str, shape: Any = (1,), default_value: Any = 0.0, dtype: Any = dtypes.float32, normalizer_fn: Any = None
) -> SequenceNumericColumn:
    """A sparse feature with `shape` numbers for each step, padded with the default."""
    shape = numeric.checked_shape(key, shape)
    return SequenceNumericColumn(key, shape, default_value, dtypes.as_dtype(dtype), normalizer_fn)


def join_steps(inputs: Inputs, outputs: dict[Any, Any]) -> tuple[Any, Any]:
    """The columns' matrices as one tensor of examples by steps by numbers, and each example's number of steps."""
    sequences, lengths = [], None
    for column, matrix in outputs.items():
        x = inputs.get(column).as_sparse()
        own = math.maximum(apply("UnsortedSegmentMax", x.indices[:, 1] + 1, x.indices[:, 0], x.dense_shape[0]), 0)
        steps = x.dense_shape[1]
        if isinstance(column, SequenceNumericColumn):
            # A matrix has the numbers of all its steps in one row.
            size = 1 + (column.width - 1) * math.cast(math.equal(arrays.size(x.dense_shape), 2), dtypes.int64)
            own, steps = (own + size - 1) // size, steps // size
        sequences.append(arrays.reshape(matrix, [x.dense_shape[0], steps, column.width]))
        if lengths is not None:
            complaint = f"the column {column.name!r} has sequences of the lengths {{}}, and the others of {{}}"
            own = require(own, math.equal(own, lengths), complaint, own, lengths)
        lengths = own
    return arrays.concat(sequences, 2), lengths


@export("contrib.feature_column.sequence_input_layer")
def sequence_input_layer(
    features: Any, feature_columns: Any, weight_collections: Any = None, trainable: bool = True
) -> tuple[Any, Any]:
    """The dense sequence columns side by side at each step, and each example's number of steps."""
    for column in (columns := ordered(feature_columns)):
        models.check_dense(column, is_sequence=True)
    with variable_scope(None, "sequence_input_layer"):
        inputs, new = Inputs(features), models.scoped_variables(weight_collections, trainable)
        return join_steps(inputs, models.dense_outputs(inputs, columns, new))
