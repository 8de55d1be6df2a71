"""The `TensorFlowEstimator` family of 0.8 to 0.10, whose model functions give only predictions and a loss."""

import os
import tempfile
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from stillflow.api import constants, indexing, learn_ops, math
from stillflow.api.estimator.contrib_learn import LearnEstimator, joined
from stillflow.api.estimator.contrib_learn_io import as_input_fn
from stillflow.api.estimator.contrib_learn_spec import ModelFnOps, paths
from stillflow.api.estimator.spec import ModeKeys
from stillflow.api.framework import add_to_collection, get_collection
from stillflow.api.metrics.means import mean
from stillflow.api.namespace import export, named
from stillflow.api.train import optimizers
from stillflow.api.train.global_step import get_global_step
from stillflow.api.train.hooks import FeedFnHook
from stillflow.api.train.wrapped_optimizers import clip_gradients_by_norm
from stillflow.core import dtypes
from stillflow.core.apply import apply


@export(*paths("estimators.base", "TensorFlowEstimator"))
class TensorFlowEstimator(LearnEstimator):
    """A classifier, or with fewer than two classes a regressor, that adds the optimizer to a model of `(x, y)`."""

    def __init__(
        self,
        model_fn: Any,
        n_classes: int,
        batch_size: int = 32,
        steps: int = 200,
        optimizer: Any = "Adagrad",
        learning_rate: Any = 0.1,
        clip_gradients: float | None = 5.0,
        class_weight: Any = None,
        continue_training: bool = False,
        config: Any = None,
        verbose: int = 1,  # tf.logging decides what is shown.
    ) -> None:
        if isinstance(optimizer, str) and optimizer not in optimizers.BY_NAME:
            raise ValueError(f"there is no optimizer {optimizer!r}, only {list(optimizers.BY_NAME)}")
        super().__init__(self._build, getattr(config, "model_dir", None) or tempfile.mkdtemp(), config)
        self._network, self.n_classes, self.batch_size, self.steps = model_fn, n_classes, batch_size, steps
        self.optimizer, self.learning_rate, self.clip_gradients = optimizer, learning_rate, clip_gradients
        self.class_weight, self.continue_training = class_weight, continue_training

    def _build(self, x: Any, y: Any, mode: str) -> Any:
        add_to_collection("IS_TRAINING", mode == ModeKeys.TRAIN)
        if self.class_weight is not None:
            constants.constant(self.class_weight, dtypes.float32, name="class_weight")
        x = x if x.dtype is dtypes.int64 else math.cast(x, dtypes.float32)
        classes = math.cast(y, dtypes.int64) if self.n_classes > 1 else None
        y = math.cast(y, dtypes.float32) if classes is None else indexing.one_hot(classes, self.n_classes)
        predictions, loss = self._network(x, y)
        if mode == ModeKeys.TRAIN:
            return ModelFnOps(mode, predictions, loss, self._optimizer().minimize(loss, get_global_step()))
        metrics = {}
        if classes is not None and mode == ModeKeys.EVAL:
            guesses = apply("ArgMax", predictions, 1, output_type=dtypes.int64)
            metrics["accuracy"] = mean(math.cast(apply("Equal", classes, guesses), dtypes.float32))
        keep_all = FeedFnHook(dict.fromkeys(get_collection("dropouts"), 1.0).copy)
        spec = ModelFnOps(mode, predictions, loss, None, metrics).estimator_spec()
        return spec._replace(evaluation_hooks=[keep_all], prediction_hooks=[keep_all])

    def _optimizer(self) -> Any:
        rate = self.learning_rate(get_global_step()) if callable(self.learning_rate) else self.learning_rate
        kind = optimizers.BY_NAME[self.optimizer] if isinstance(self.optimizer, str) else self.optimizer
        optimizer = kind(rate) if callable(kind) else kind
        return clip_gradients_by_norm(optimizer, self.clip_gradients) if self.clip_gradients else optimizer

    def fit(self, x: Any, y: Any, steps: Any = None, monitors: Any = None, logdir: Any = None) -> Self:  # type: ignore[override]
        """Trains afresh, in a new folder, unless `continue_training` is set. Training goes on in a `logdir`."""
        if logdir or (self.latest_checkpoint() and not self.continue_training):
            self._model_dir = os.fsdecode(logdir or tempfile.mkdtemp())
            self._config = self._config.replace(model_dir=self._model_dir)
        return self._go_on(x, y, steps, monitors)

    def partial_fit(self, x: Any, y: Any) -> Self:  # type: ignore[override]
        """Trains on from where the last call ended."""
        return self._go_on(x, y, None, None)

    def _go_on(self, x: Any, y: Any, steps: int | None, monitors: Any) -> Self:
        if self.n_classes > 1 and not isinstance(y, Iterator):
            labels = np.asarray(y).ravel()
            if not (known := np.isin(labels, np.arange(self.n_classes))).all():
                row = known.argmin()
                raise ValueError(f"y has {labels[row]} in row {row}, but the classes are 0 to {self.n_classes - 1}")
        return super().fit(x, y, steps=steps or self.steps, batch_size=self.batch_size, monitors=monitors)

    def predict_proba(self, x: Any, batch_size: int | None = None) -> Any:  # type: ignore[override]
        """What the model predicts, as it is."""
        return joined(self._predict_batches(as_input_fn(x, None, None, batch_size or self.batch_size)))

    def predict(self, x: Any, axis: int = 1, batch_size: int | None = None) -> Any:  # type: ignore[override]
        """The most probable classes, or a regressor's values."""
        found = self.predict_proba(x, batch_size)
        return found.argmax(axis) if self.n_classes > 1 and axis != -1 else found

    def score(self, x: Any, y: Any, sample_weight: Any = None) -> float:
        """A classifier's accuracy, or a regressor's R²."""
        from sklearn.metrics import accuracy_score, r2_score

        return float(
            (accuracy_score if self.n_classes > 1 else r2_score)(y, self.predict(x), sample_weight=sample_weight)
        )

    def get_tensor_value(self, name: str) -> Any:
        """A variable's value."""
        return self.get_variable_value(name)


def _ready_made(task: str, head: Any, default_classes: Any) -> None:
    def linear(n_classes: int = default_classes, *args: Any, **kwargs: Any) -> TensorFlowEstimator:
        return TensorFlowEstimator(head, n_classes, *args, **kwargs)

    def deep(
        hidden_units: Any, n_classes: int = default_classes, *args: Any, dropout: Any = None, **kwargs: Any
    ) -> TensorFlowEstimator:
        def network(x: Any, y: Any) -> Any:
            return head(learn_ops.dnn(x, hidden_units, dropout=dropout), y)

        return TensorFlowEstimator(network, n_classes, *args, **kwargs)

    named(linear, f"A linear {task.lower()}.", f"contrib.learn.TensorFlowLinear{task}")
    named(deep, f"A {task.lower()} with hidden layers.", f"contrib.learn.TensorFlowDNN{task}")


_ready_made("Classifier", learn_ops.logistic_regression, 2)
_ready_made("Regressor", learn_ops.linear_regression, 0)
