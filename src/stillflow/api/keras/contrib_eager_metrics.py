"""The metrics of `contrib.eager`, which came before Keras's. A call adds a batch, and gives its arguments back."""

from typing import Any

from stillflow.api import arrays, framework
from stillflow.api.arguments import TensorLike, refuse
from stillflow.api.keras import backend, metrics
from stillflow.api.namespace import export, module
from stillflow.api.variables import variables_initializer
from stillflow.core import dtypes


@export("contrib.eager.metrics.Mean")
class Mean:
    """The weighted mean of the values."""

    def __init__(
        self, name: str | None = None, dtype: Any = dtypes.float64, use_global_variables: bool = False
    ) -> None:
        refuse(use_global_variables=use_global_variables or None)
        self.name, self.dtype = name or type(self).__name__, dtype
        self._mean = metrics.Mean(self.name, dtype)
        self.numer, self.denom = self.variables = self._mean.variables

    def _add(self, values: TensorLike, weights: TensorLike, *given: Any) -> Any:
        update = self._mean.update_state(values, weights)
        back = [*given, *([] if weights is None else [weights])]
        if update is not None:
            with framework.control_dependencies([update]):
                back = list(map(arrays.identity, back))
        return back[0] if len(back) == 1 else tuple(back)

    def __call__(self, values: TensorLike, weights: TensorLike = None) -> Any:
        return self._add(values, weights, values)

    def init_variables(self) -> Any:
        """Starts again. In a graph it gives the op that does."""
        return self._mean.reset_states() if backend.runs_at_once() else variables_initializer(self.variables)

    def result(self, write_summary: bool = True) -> Any:
        """The mean so far, which also goes to the summary writer if one is recording."""
        mean = self.numer / self.denom
        if write_summary:
            module("contrib.summary").scalar(self.name, mean)
        return mean

    value = result


@export("contrib.eager.metrics.Accuracy")
class Accuracy(Mean):
    """How often the predictions equal the labels."""

    def __call__(self, labels: TensorLike, predictions: TensorLike, weights: TensorLike = None) -> Any:  # type: ignore[override]
        return self._add(metrics.accuracy(labels, predictions), weights, labels, predictions)
