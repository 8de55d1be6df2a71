"""Explicit kernel maps, which let a linear model separate what no hyperplane does."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stillflow.api import arrays, linalg
from stillflow.api.canned_estimator.contrib_learn_estimators import model_of
from stillflow.api.estimator.contrib_learn import LearnEstimator
from stillflow.api.feature_column.contrib_layers_columns import real_valued_column
from stillflow.api.feature_column.inputs import Inputs
from stillflow.api.namespace import export
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert


@export("contrib.kernel_methods.python.mappers.dense_kernel_mapper.InvalidShapeError")
class InvalidShapeError(ValueError):
    """The input does not have the shape that a mapper was made for."""


@export(
    "contrib.kernel_methods.RandomFourierFeatureMapper",
    "contrib.kernel_methods.python.mappers.random_fourier_features.RandomFourierFeatureMapper",
)
class RandomFourierFeatureMapper:
    """Maps rows to features whose inner products approximate the Gaussian kernel of width `stddev`."""

    def __init__(
        self, input_dim: int, output_dim: int, stddev: float = 1.0, seed: int = 1, name: str | None = None
    ) -> None:
        self.input_dim, self.output_dim, self._stddev, self._seed = input_dim, output_dim, stddev, seed
        self.name = name or str(id(self))

    def map(self, input_tensor: Any) -> Any:
        """The features of a batch. As in TensorFlow, this seeds NumPy's global generator."""
        x = convert(input_tensor)
        if not x.shape.is_compatible_with([None, self.input_dim]):
            raise InvalidShapeError(f"the input must have the shape (?, {self.input_dim}), but has {x.shape}")
        np.random.seed(self._seed)
        frequencies = np.random.normal(0, 1 / self._stddev, [self.input_dim, self.output_dim])
        phases = np.random.uniform(0, 2 * np.pi, self.output_dim)
        angles = linalg.matmul(x, convert(frequencies, dtypes.float32)) + convert(phases, dtypes.float32)
        return apply("Cos", angles) * (2 / self.output_dim) ** 0.5


@export("contrib.kernel_methods.KernelLinearClassifier")
class KernelLinearClassifier(LearnEstimator):
    """A linear classifier of the feature columns, and of what the mappers make of their real-valued columns."""

    def __init__(
        self,
        feature_columns: Any = None,
        model_dir: Any = None,
        n_classes: int = 2,
        weight_column_name: str | None = None,
        optimizer: Any = None,
        kernel_mappers: Mapping[Any, Any] | None = None,
        config: Any = None,
    ) -> None:
        if not (feature_columns or kernel_mappers):
            raise ValueError("give feature_columns, kernel_mappers or both")
        if not isinstance(mappers := kernel_mappers or {}, Mapping):
            raise ValueError("kernel_mappers must be a dictionary from real-valued columns to lists of mappers")
        mapped = {
            column: real_valued_column(f"{column.name}_MAPPED", sum(mapper.output_dim for mapper in each))
            for column, each in mappers.items()
        }

        def with_maps(features: Any, labels: Any) -> tuple[Any, Any]:
            inputs, features = Inputs(features), dict(features)
            for column, each in mappers.items():
                features[mapped[column].name] = arrays.concat([mapper.map(inputs.matrix(column)) for mapper in each], 1)
            return features, labels

        columns = [*(feature_columns or ()), *mapped.values()]
        given = {"n_classes": n_classes, "weight_column_name": weight_column_name, "optimizer": optimizer}
        super().__init__(model_of("Linear", {"feature_columns": columns, **given}), model_dir, config, None, with_maps)

    def predict_proba(self, input_fn: Any = None) -> Any:  # type: ignore[override]
        """The probability of each class for each example."""
        return super().predict_proba(input_fn=input_fn)

    def predict_classes(self, input_fn: Any = None) -> Any:
        """The likeliest class of each example."""
        return self._predict_key("classes", None, input_fn, None, True)
