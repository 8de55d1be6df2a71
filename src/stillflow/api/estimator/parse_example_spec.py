"""What to parse from the examples of a ready-made estimator."""

from typing import Any

from stillflow.api.feature_column.models import make_parse_example_spec
from stillflow.api.feature_column.numeric import numeric_column
from stillflow.api.io_parse_example import FixedLenFeature
from stillflow.api.namespace import export
from stillflow.core import dtypes


@export("estimator.regressor_parse_example_spec")
def regressor_parse_example_spec(
    feature_columns: Any,
    label_key: str,
    label_dtype: Any = dtypes.float32,
    label_default: Any = None,
    label_dimension: int = 1,
    weight_column: Any = None,
) -> dict[str, Any]:
    """What `tf.parse_example` is to read for the columns, the label and the weight."""
    weights = [numeric_column(weight_column) if isinstance(weight_column, str) else weight_column]
    spec = dict(make_parse_example_spec(feature_columns))
    label = {label_key: FixedLenFeature((label_dimension,), label_dtype, label_default)}
    for more in (label, {} if weight_column is None else make_parse_example_spec(weights)):
        if taken := more.keys() & spec.keys():
            raise ValueError(f"{min(taken)!r} cannot be a label or a weight, since it is used already")
        spec |= more
    return spec


@export("estimator.classifier_parse_example_spec")
def classifier_parse_example_spec(
    feature_columns: Any,
    label_key: str,
    label_dtype: Any = dtypes.int64,
    label_default: Any = None,
    weight_column: Any = None,
) -> dict[str, Any]:
    """What `tf.parse_example` is to read for the columns, the class and the weight."""
    return regressor_parse_example_spec(feature_columns, label_key, label_dtype, label_default, 1, weight_column)
