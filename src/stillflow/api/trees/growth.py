"""Growing a forest from a sample, with scikit-learn."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from stillflow.api.trees.ensemble import Trees
from stillflow.api.trees.sample import Sample
from stillflow.core.spec import Array

_LEAST_DRAWS = 256
_HUGE = 1e38


def usual_splits(features: int) -> int:
    """The `num_splits_to_consider` that stands for no choice."""
    return min(max(math.isqrt(features), 10), 1000)


def grow(params: Any, sample: Sample, numbers: list[int]) -> list[Trees]:
    """Each tree gets a bootstrap draw, in which an example counts as often as it occurs in one epoch."""
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    matrix = sample.matrix()
    x, y = np.array(matrix[:, : params.num_features], order="F"), matrix[:, params.num_features :].copy()
    del matrix
    np.nan_to_num(x, copy=False, nan=_HUGE, posinf=_HUGE, neginf=-_HUGE)  # NaN is at most no threshold.
    rates = sample.counts / np.median(sample.counts)
    rates *= max(1, min(sample.counts.sum(), _LEAST_DRAWS) / rates.sum())
    # A rare example is drawn as often as a usual one, and weighs less.
    worth = np.minimum(rates, 1) * sample.weights / sample.counts
    rates = np.maximum(rates, 1) * params.bagging_fraction
    splits = params.num_splits_to_consider
    if splits == usual_splits(params.num_features):
        splits = params.num_features if params.regression else math.isqrt(params.bagged_num_features)

    def tree(number: int) -> Trees:
        random = np.random.default_rng([params.base_random_seed, number])
        draws = random.poisson(rates)
        bag = np.array(params.bagged_features[number] if params.bagged_features else range(x.shape[1]))
        model = (DecisionTreeRegressor if params.regression else DecisionTreeClassifier)(
            max_features=max(1, min(splits, len(bag))),
            max_leaf_nodes=max(2, (params.max_nodes + 1) // 2),
            min_samples_split=2 if params.max_nodes > 2 else len(x) + 2,
            min_samples_leaf=max(1, params.valid_leaf_threshold),
            max_depth=getattr(params, "max_depth", None) or None,
            random_state=random.integers(2**31),
        )
        weights = (draws if draws.any() else rates) * worth
        model.fit(x[:, bag] if params.bagged_features else x, y, weights, check_input=False)
        return _arrays(model, bag, params)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(tree, numbers))


def _arrays(model: Any, bag: Array, params: Any) -> Trees:
    tree = model.tree_
    trees, splits = Trees.of_leaves(np.zeros((tree.node_count, params.num_classes))), tree.children_left >= 0
    trees.features[splits] = bag[tree.feature[splits]]
    trees.children[splits] = np.stack([tree.children_left, tree.children_right], 1)[splits]
    # Rounding a threshold up could reach the value that it is there to exclude.
    rounded = tree.threshold.astype(np.float32)
    trees.thresholds[:] = np.where(rounded > tree.threshold, np.nextafter(rounded, -np.inf), rounded)
    columns = slice(None) if params.regression else model.classes_.astype(int)
    trees.values[:, columns] = tree.value.reshape(tree.node_count, -1)
    return trees._replace(roots=trees.roots[:1])
