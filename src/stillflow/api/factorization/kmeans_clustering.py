"""k-means as an estimator of either front."""

from collections.abc import Iterator, Mapping
from typing import Any

from stillflow.api import arrays, framework, math, reductions, state
from stillflow.api.estimator.contrib_learn import LearnEstimator
from stillflow.api.estimator.contrib_learn_spec import paths
from stillflow.api.estimator.estimator import Estimator
from stillflow.api.estimator.spec import EstimatorSpec
from stillflow.api.factorization import kmeans
from stillflow.api.feature_column.models import input_layer
from stillflow.api.metrics.means import mean
from stillflow.api.namespace import export
from stillflow.api.train.global_step import get_global_step
from stillflow.api.train.session_run_hook import SessionRunArgs, SessionRunHook
from stillflow.core import dtypes
from stillflow.core.spec import Array


class _Supervision(SessionRunHook):
    """Chooses the first centers, and stops when the loss hardly changes."""

    def __init__(self, ready: Any, init_op: Any, loss: Any, tolerance: float | None) -> None:
        self._ready, self._init_op, self._loss, self._tolerance = ready, init_op, loss, tolerance
        self._last = float("inf")

    def after_create_session(self, session: Any, coord: Any) -> None:
        if not session.run(self._ready):
            session.run(self._init_op)

    def before_run(self, run_context: Any) -> SessionRunArgs:
        return SessionRunArgs(self._loss)

    def after_run(self, run_context: Any, run_values: Any) -> None:
        loss = float(run_values.results)
        if self._tolerance and abs(loss - self._last) < self._tolerance * (1 + abs(self._last)):
            run_context.request_stop()
        self._last = loss


class _Clustering:
    SQUARED_EUCLIDEAN_DISTANCE, COSINE_DISTANCE, RANDOM_INIT, KMEANS_PLUS_PLUS_INIT = kmeans.CONSTANTS.values()
    _keys: tuple[str, str, str]

    def __init__(
        self,
        num_clusters: int,
        model_dir: Any = None,
        initial_clusters: Any = "random",
        distance_metric: str = "squared_euclidean",
        random_seed: int = 0,
        use_mini_batch: bool = True,
        mini_batch_steps_per_iteration: int = 1,
        kmeans_plus_plus_num_retries: int = 2,
        relative_tolerance: float | None = None,
        config: Any = None,
        feature_columns: Any = None,
    ) -> None:
        kmeans.check_choices(initial_clusters, distance_metric)
        options = num_clusters, initial_clusters, distance_metric, use_mini_batch, mini_batch_steps_per_iteration

        def model_fn(features: Any, labels: Any, mode: str) -> EstimatorSpec:
            if feature_columns:
                features = input_layer(features, feature_columns)
            elif isinstance(features, Mapping):
                features = arrays.concat([features[name] for name in sorted(features)], 1)
            points = math.cast(features, dtypes.float32)
            graph = kmeans.KMeans(points, *options, random_seed, kmeans_plus_plus_num_retries).training_graph()
            (distances,), (nearest,), (scores,), ready, *_, init_op, step = graph
            loss, (score_key, index_key, distances_key) = reductions.reduce_sum(scores), self._keys
            with framework.control_dependencies([step, loss]):
                train_op = state.assign_add(get_global_step(), 1)
            predictions, hook = {distances_key: distances, index_key: nearest}, (ready, init_op, loss)
            hooks = [_Supervision(*hook, relative_tolerance)]
            return EstimatorSpec(mode, predictions, loss, train_op, {score_key: mean(loss)}, training_hooks=hooks)

        super().__init__(model_fn, model_dir, config)  # type: ignore[call-arg]


@export("contrib.factorization.KMeansClustering", "contrib.factorization.python.ops.kmeans.KMeansClustering")
class KMeansClustering(_Clustering, Estimator):
    """Clusters the rows that an input function gives."""

    SCORE, CLUSTER_INDEX, ALL_DISTANCES = _keys = "score", "cluster_index", "all_distances"
    CLUSTER_CENTERS_VAR_NAME = "clusters"

    def predict_cluster_index(self, input_fn: Any) -> Iterator[Any]:
        """The nearest center of each point."""
        return (found[self.CLUSTER_INDEX] for found in self.predict(input_fn, [self.CLUSTER_INDEX]))

    def transform(self, input_fn: Any) -> Iterator[Array]:
        """The distances of each point to the centers. Euclidean ones are squared."""
        return (found[self.ALL_DISTANCES] for found in self.predict(input_fn, [self.ALL_DISTANCES]))

    def score(self, input_fn: Any) -> Any:
        """The sum of the first batch's distances to their nearest centers."""
        return self.evaluate(input_fn, steps=1)[self.SCORE]

    def cluster_centers(self) -> Array:
        """A row for each center."""
        return self.get_variable_value("clusters")


@export(*paths("estimators.kmeans", "KMeansClustering"))
class LearnKMeansClustering(_Clustering, LearnEstimator):
    """Clusters the rows of an array, or those that an input function gives."""

    SCORES, CLUSTER_IDX, ALL_SCORES = _keys = "scores", "cluster_idx", "all_scores"
    CLUSTERS = "clusters"

    def predict_cluster_idx(self, input_fn: Any = None) -> Any:
        """The nearest center of each point."""
        return self._predict_key(self.CLUSTER_IDX, None, input_fn, None, True)

    def transform(self, input_fn: Any = None, as_iterable: bool = False) -> Any:
        """The distances of each point to the centers. Euclidean ones are squared."""
        return self._predict_key(self.ALL_SCORES, None, input_fn, None, as_iterable)

    def score(self, input_fn: Any = None, steps: int | None = None) -> Any:
        """The sum of a batch's distances to their nearest centers, averaged over the batches."""
        return self.evaluate(input_fn=input_fn, steps=steps)[self.SCORES]

    def clusters(self) -> Array:
        """A row for each center."""
        return self.get_variable_value("clusters")
