"""Stand-ins for scikit-learn's removed classes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn import impute, model_selection

_LOSSES = {"log": "log_loss", "squared_loss": "squared_error"}


class _Splits:
    """A splitter that was given its data first, and is looped over."""

    def __init__(self, splitter: Any, labels: Any) -> None:
        self._splitter, self._labels = splitter, np.asarray(labels)

    def __iter__(self) -> Iterator[Any]:
        yield from self._splitter.split(self._labels, self._labels)

    def __len__(self) -> int:
        return int(self._splitter.get_n_splits())


def KFold(n: int, n_folds: int = 3, shuffle: bool = False, random_state: Any = None) -> _Splits:
    splitter = model_selection.KFold(n_folds, shuffle=shuffle, random_state=random_state if shuffle else None)
    return _Splits(splitter, np.zeros(n))


def StratifiedKFold(y: Any, n_folds: int = 3, shuffle: bool = False, random_state: Any = None) -> _Splits:
    return _Splits(
        model_selection.StratifiedKFold(n_folds, shuffle=shuffle, random_state=random_state if shuffle else None), y
    )


def ShuffleSplit(n: int, n_iter: int = 10, test_size: Any = 0.1, **options: Any) -> _Splits:
    return _Splits(model_selection.ShuffleSplit(n_iter, test_size=test_size, **options), np.zeros(n))


def StratifiedShuffleSplit(y: Any, n_iter: int = 10, test_size: Any = 0.1, **options: Any) -> _Splits:
    return _Splits(model_selection.StratifiedShuffleSplit(n_iter, test_size=test_size, **options), y)


def unshuffled(splitter: Any, *arguments: Any, **options: Any) -> Any:
    """A seed could be given to folds that are not shuffled."""
    if not options.get("shuffle"):
        options.pop("random_state", None)
    return splitter(*arguments, **options)


def descent(model: Any, *arguments: Any, **options: Any) -> Any:
    """`n_iter`, or a tolerance of minus infinity, asked for a fixed number of passes."""
    if passes := options.pop("n_iter", None):
        options.update(max_iter=passes, tol=None)
    if options.get("tol") == -np.inf:
        options["tol"] = None
    if (loss := options.get("loss")) in _LOSSES:
        options["loss"] = _LOSSES[loss]
    return model(*arguments, **options)


def logistic(model: Any, *arguments: Any, **options: Any) -> Any:
    """It is always multinomial now."""
    if options.get("multi_class") in ("multinomial", "auto"):
        del options["multi_class"]
    return model(*arguments, **options)


def Imputer(missing_values: Any = "NaN", strategy: str = "mean", axis: int = 0, copy: bool = True) -> Any:
    if axis:
        raise NotImplementedError("stillflow's Imputer fills only by columns; transpose the data")
    missing = np.nan if missing_values == "NaN" else missing_values
    return impute.SimpleImputer(missing_values=missing, strategy=strategy, copy=copy)


def linear_assignment(X: Any) -> Any:
    return np.column_stack(linear_sum_assignment(X))


def get_feature_names(transformer: Any, *arguments: Any) -> list[str]:
    return list(transformer.get_feature_names_out(*arguments))
