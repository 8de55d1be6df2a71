"""The graph of k-means clustering."""

from typing import Any

import numpy as np

from stillflow.api import arrays, constants, framework, indexing, linalg, reductions, state
from stillflow.api.arguments import as_list
from stillflow.api.assertions import assert_
from stillflow.api.control_flow import cond
from stillflow.api.example_table import growing
from stillflow.api.math import add_n, cast
from stillflow.api.namespace import export, publish
from stillflow.api.nn import l2_normalize
from stillflow.api.py_func import py_func
from stillflow.api.random import random_uniform
from stillflow.api.variables import Variable
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply, convert
from stillflow.core.shapes import TensorShape
from stillflow.core.spec import Array

CONSTANTS = {
    "SQUARED_EUCLIDEAN_DISTANCE": "squared_euclidean",
    "COSINE_DISTANCE": "cosine",
    "RANDOM_INIT": "random",
    "KMEANS_PLUS_PLUS_INIT": "kmeans_plus_plus",
}
_MODULES = "contrib.factorization", "contrib.factorization.python.ops.clustering_ops"
for _name, _value in CONSTANTS.items():
    publish(_value, *(f"{module}.{_name}" for module in _MODULES))


def check_choices(initial_clusters: Any, distance_metric: str) -> None:
    if isinstance(initial_clusters, str) and initial_clusters not in ("random", "kmeans_plus_plus", "kmc2"):
        raise ValueError(f"initial_clusters is 'random', 'kmeans_plus_plus' or 'kmc2', not {initial_clusters!r}")
    if distance_metric not in ("squared_euclidean", "cosine"):
        raise ValueError(f"distance_metric is 'squared_euclidean' or 'cosine', not {distance_metric!r}")


def _squared_lengths(x: Any) -> Any:
    return reductions.reduce_sum(apply("Square", x), 1, keepdims=True)


@export(*(f"{module}.KMeans" for module in _MODULES))
class KMeans:
    """Clusters the rows of one or more matrices, by Lloyd's algorithm or by running means of minibatches."""

    def __init__(
        self,
        inputs: Any,
        num_clusters: Any,
        initial_clusters: Any = "random",
        distance_metric: str = "squared_euclidean",
        use_mini_batch: bool = False,
        mini_batch_steps_per_iteration: int = 1,
        random_seed: int = 0,
        kmeans_plus_plus_num_retries: int = 2,
        kmc2_chain_length: int = 200,
    ) -> None:
        check_choices(initial_clusters, distance_metric)
        self._inputs = [framework.convert_to_tensor(x, dtypes.float32) for x in as_list(inputs)]
        self._count, self._start, self._cosine = num_clusters, initial_clusters, distance_metric == "cosine"
        self._mini_batch, self._period = use_mini_batch, int(mini_batch_steps_per_iteration) if use_mini_batch else 1
        self._seed, self._retries = random_seed, kmeans_plus_plus_num_retries

    def _unit(self, x: Any) -> Any:
        return l2_normalize(x, 1) if self._cosine else x

    def _spread_out(self, points: Array, count: Array) -> Array:
        from sklearn.cluster import kmeans_plusplus

        trials = None if self._retries < 0 else self._retries + 1
        return kmeans_plusplus(points, int(count), random_state=self._seed % 2**32, n_local_trials=trials)[0]

    def _first_centers(self) -> Any:
        if callable(self._start):
            return self._start(self._inputs, self._count)
        if not isinstance(self._start, str):
            return cast(self._start, dtypes.float32)
        points = arrays.concat(self._inputs, 0)
        size, count = arrays.shape(points, out_type=dtypes.int64)[0], cast(self._count, dtypes.int64)
        enough = assert_(size >= count, ["the first batch needs a point for each cluster, but has only", size])
        with framework.control_dependencies([enough]):
            if self._start == "random":
                return indexing.gather(points, random_uniform([count], 0, size, dtypes.int64, seed=self._seed))
            return py_func(self._spread_out, [self._unit(points), count], dtypes.float32)

    def _centers(self, name: str) -> Any:
        """A variable of known shape lets the step compile."""
        shape = TensorShape([convert(self._count).spec.value]).concatenate(self._inputs[0].shape[1:])
        if not shape.is_fully_defined():
            return growing(name, np.zeros(0, np.float32))
        return Variable(constants.zeros(shape), trainable=False, name=name, use_resource=False)

    def _distances(self, x: Any, centers: Any) -> tuple[Any, Any]:
        """To each center, and the factors that give the points unit length. Scaling results spares a copy of `x`."""
        products, lengths = linalg.matmul(x, self._unit(centers), transpose_b=True), _squared_lengths(x)
        if self._cosine:
            factors = apply("Rsqrt", apply("Maximum", lengths, 1e-12))
            return 1 - products * factors, factors
        return lengths - 2 * products + arrays.transpose(_squared_lengths(centers)), 1.0

    def training_graph(self) -> tuple[Any, ...]:
        """For each input all distances, the nearest centers and the distances to those.

        Then whether the centers have been chosen, the op that chooses them, and the op that improves them.
        """
        centers = self._centers("clusters")
        initialized = Variable(False, trainable=False, name="initialized")
        moving = self._centers("clusters_updated") if self._period > 1 else centers

        def choose() -> Any:
            first = self._unit(self._first_centers())
            stores = [state.assign(v, first, v.shape.is_fully_defined()) for v in [centers, moving][: self._period]]
            return framework.group(*stores, state.assign(initialized, True))

        init_op = cond(initialized, framework.no_op, choose)
        distances, factors = zip(*(self._distances(x, centers) for x in self._inputs), strict=True)
        nearest = tuple(apply("ArgMin", each, 1, output_type=dtypes.int64) for each in distances)
        scores = tuple(apply("Maximum", reductions.reduce_min(each, 1), 0.0) for each in distances)
        members = [indexing.one_hot(each, self._count) for each in nearest]
        sizes = add_n([reductions.reduce_sum(each, 0) for each in members])[:, None]
        parts = zip(members, factors, self._inputs, strict=True)
        sums = add_n([linalg.matmul(each * factor, x, transpose_a=True) for each, factor, x in parts])
        with framework.control_dependencies([sums]):
            if self._mini_batch:
                step = self._running_means(centers, moving, sums, sizes)
            else:
                step = state.assign(centers, self._unit(sums / (sizes + 1e-6)))
        exposed = [centers] if releases.KMEANS_GIVES_ITS_CENTERS else []
        return distances, nearest, scores, initialized, *exposed, init_op, step

    def _running_means(self, centers: Any, moving: Any, sums: Any, sizes: Any) -> Any:
        """Each center is the mean of its points so far. With a period, the means start afresh that often."""
        left = Variable(self._period, False, dtype=dtypes.int64, name="update_in_steps") if self._period > 1 else None
        with framework.init_scope():
            counts = Variable(constants.fill([self._count], np.int64(left is None)), False, validate_shape=False)

        def restart() -> Any:
            cleared = state.assign(counts, constants.zeros_like(counts))
            return framework.group(state.assign(centers, self._unit(moving)), cleared, state.assign(left, self._period))

        with framework.control_dependencies([] if left is None else [cond(left <= 0, restart, framework.no_op)]):
            totals = cast(state.assign_add(counts, cast(sizes[:, 0], dtypes.int64)), dtypes.float32)[:, None]
            moved = state.assign_add(moving, (sums - sizes * moving) / apply("Maximum", totals, 1.0))
            return framework.group(moved, *[] if left is None else [state.assign_sub(left, 1)])
