"""Models as estimators of scikit-learn, for its searches, pipelines and cross-validation."""

import inspect
from typing import Any, Self

import numpy as np

from stillflow.api.keras import losses
from stillflow.api.keras.model import Model
from stillflow.api.keras.utils import has_arg, to_categorical
from stillflow.api.namespace import export, module


class _Wrapper:
    """`build_fn` makes a compiled model, or else a subclass's `__call__` does.

    Each of `sk_params` goes to whichever of that, `fit`, `predict` and `evaluate` has a parameter of its name.
    """

    _estimator_type: str

    def __init__(self, build_fn: Any = None, **sk_params: Any) -> None:
        self.build_fn = build_fn
        self.sk_params: dict[str, Any] = {}
        self.set_params(**sk_params)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, RegressorTags, Tags, TargetTags

        kind = self._estimator_type
        tags = {f"{kind}_tags": ClassifierTags() if kind == "classifier" else RegressorTags()}
        return Tags(kind, TargetTags(required=True), **tags)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model")

    def _builder(self) -> Any:
        return self if self.build_fn is None else self.build_fn

    def check_params(self, params: dict[str, Any]) -> None:
        """Raises ValueError for a parameter that nothing takes."""
        takers = self._builder(), Model.fit, Model.predict, Model.evaluate
        for name in params.keys() - {"nb_epoch"}:
            if not any(name in inspect.signature(taker).parameters for taker in takers):
                raise ValueError(f"{name} is not a parameter of build_fn, fit, predict or evaluate")

    def get_params(self, **params: Any) -> dict[str, Any]:
        return self.sk_params | {"build_fn": self.build_fn}

    def set_params(self, **params: Any) -> Self:
        self.build_fn = params.pop("build_fn", self.build_fn)
        self.check_params(params)
        self.sk_params |= params
        return self

    def filter_sk_params(self, fn: Any, override: dict[str, Any] | None = None) -> dict[str, Any]:
        """The parameters that a function takes."""
        return {name: value for name, value in self.sk_params.items() if has_arg(fn, name)} | (override or {})

    def fit(self, x: Any, y: Any, **kwargs: Any) -> Any:
        """Builds a new model, trains it and returns the `History`."""
        self.model = self._builder()(**self.filter_sk_params(self._builder()))
        return self.model.fit(x, self._targets(y), **self.filter_sk_params(Model.fit, kwargs))

    def _targets(self, y: Any) -> Any:
        return y

    def _outputs(self, x: Any, kwargs: dict[str, Any]) -> Any:
        return self.model.predict(x, **self.filter_sk_params(Model.predict, kwargs))

    def _scores(self, x: Any, y: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        scores = self.model.evaluate(x, self._targets(y), **self.filter_sk_params(Model.evaluate, kwargs))
        return dict(zip(self.model.metrics_names, scores if isinstance(scores, list) else [scores], strict=True))


@export("keras.wrappers.scikit_learn.KerasClassifier")
class KerasClassifier(_Wrapper):
    """A classifier, whose labels are any values or else one-hot rows."""

    _estimator_type = "classifier"

    def fit(self, x: Any, y: Any, **kwargs: Any) -> Any:
        if (y := np.array(y)).ndim not in (1, 2):
            raise ValueError(f"the labels must have one or two axes, not the shape {y.shape}")
        self.classes_ = np.arange(y.shape[1]) if y.ndim == 2 and y.shape[1] > 1 else np.unique(y)
        self.n_classes_ = len(self.classes_)
        return super().fit(x, y, **kwargs)

    def _targets(self, y: Any) -> Any:
        if (y := np.array(y)).ndim == 2 and y.shape[1] > 1:
            return y
        y, loss = np.searchsorted(self.classes_, y), self.model.loss
        is_one_hot = isinstance(loss, module("keras.losses").CategoricalCrossentropy) or loss in (
            "categorical_crossentropy",
            losses.categorical_crossentropy,
        )
        return to_categorical(y, self.n_classes_) if is_one_hot else y

    def predict(self, x: Any, **kwargs: Any) -> Any:
        """The likeliest labels."""
        scores = self._outputs(x, kwargs)
        return self.classes_[scores.argmax(-1) if scores.shape[-1] > 1 else (scores > 0.5).astype(int)]

    def predict_proba(self, x: Any, **kwargs: Any) -> Any:
        """The probability of each class. A single output stands for the second of two."""
        scores = self._outputs(x, kwargs)
        return np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores

    def score(self, x: Any, y: Any, **kwargs: Any) -> Any:
        """The accuracy, which must be among the model's metrics."""
        scores = self._scores(x, y, kwargs)
        if (accuracy := scores.get("acc", scores.get("accuracy"))) is None:
            raise ValueError("the model does not compute its accuracy; compile it with metrics=['accuracy']")
        return accuracy


@export("keras.wrappers.scikit_learn.KerasRegressor")
class KerasRegressor(_Wrapper):
    """A regressor."""

    _estimator_type = "regressor"

    def predict(self, x: Any, **kwargs: Any) -> Any:
        """The outputs, without any axes of size 1."""
        return np.squeeze(self._outputs(x, kwargs))

    def score(self, x: Any, y: Any, **kwargs: Any) -> Any:
        """The negative of the loss."""
        return -self._scores(x, y, kwargs)["loss"]
