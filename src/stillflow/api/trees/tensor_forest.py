"""TensorForest's graphs. Training adds to a sample of the examples, and now and then grows the trees anew from it."""

import random
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from stillflow.api import arrays, constants, framework, reductions, state
from stillflow.api.arguments import refuse
from stillflow.api.control_flow import cond
from stillflow.api.example_table import check_rows, checked_weights, compute, rewrite
from stillflow.api.math import cast
from stillflow.api.namespace import export
from stillflow.api.sparse.conversion import to_dense
from stillflow.api.strings_hashing import string_to_hash_bucket_fast
from stillflow.api.train.saver import BEFORE_SAVING
from stillflow.api.trees import growth
from stillflow.api.trees.ensemble import Trees, leaf_values
from stillflow.api.trees.memory import Lessons, Memory
from stillflow.api.trees.sample import Sample
from stillflow.api.variables import Variable
from stillflow.core import dtypes, releases
from stillflow.core.apply import apply
from stillflow.core.sparse_tensor import SparseTensor
from stillflow.core.spec import Array
from stillflow.ops.resources import handle, held

# Training regrows the trees when the sample has about quadrupled. Inference wants them fresh, within reason.
_TRAINING_DRIFT, _INFERENCE_DRIFT, _SAVED_DRIFT, _STEPS_OF_REST = 0.75, 0.1, 0.02, 20
EXAMPLES_SEEN = "forest_examples_seen"
"""The collection with an estimate, for each forest in training, of the number of distinct examples so far."""
_ONLINE_SETTINGS = {
    "dominate_method": "bootstrap",
    "dominate_fraction": 0.99,
    "model_name": "all_dense",
    "split_finish_name": "basic",
    "split_pruning_name": "none",
    "prune_every_samples": 0,
    "early_finish_check_every_samples": 0,
    "collate_examples": False,
    "checkpoint_stats": False,
    "use_running_stats_method": False,
    "initialize_average_splits": False,
    "inference_tree_paths": False,
    "param_file": None,
    "split_name": "less_or_equal",
}


def _names(name: str) -> list[str]:
    return [f"contrib.tensor_forest.{module}.{name}" for module in ("python.tensor_forest", "tensor_forest")]


@export(*_names("ForestHParams"))
class ForestHParams:
    """A forest's settings. It also needs `num_classes` and `num_features`, and may have `regression`."""

    def __init__(
        self,
        num_trees: int = 100,
        max_nodes: int = 10000,
        bagging_fraction: float = 1.0,
        num_splits_to_consider: int = 0,
        feature_bagging_fraction: float = 1.0,
        max_fertile_nodes: int = 0,
        split_after_samples: int = 250,
        valid_leaf_threshold: int = 1,
        **kwargs: Any,
    ) -> None:
        self.num_trees, self.max_nodes, self.valid_leaf_threshold = num_trees, max_nodes, valid_leaf_threshold
        self.bagging_fraction, self.feature_bagging_fraction = bagging_fraction, feature_bagging_fraction
        self.num_splits_to_consider = num_splits_to_consider
        self.max_fertile_nodes, self.split_after_samples = max_fertile_nodes, split_after_samples
        vars(self).update(_ONLINE_SETTINGS | kwargs)

    def values(self) -> dict[str, Any]:
        """The settings by name."""
        return vars(self)

    def fill(self) -> Self:
        """Works out the settings that follow from the others."""
        given = vars(self)
        for name in "num_classes", "num_features", "num_trees", "max_nodes":
            if not given.get(name, 0) > 0:
                raise ValueError(f"ForestHParams needs a positive {name}, but has {given.get(name)}")
        classes, features = given["num_classes"], given["num_features"]
        self.regression, self.base_random_seed = given.get("regression", False), given.get("base_random_seed", 0)
        self.num_outputs, self.num_output_columns = classes if self.regression else 1, classes + 1
        self.num_splits_to_consider = self.num_splits_to_consider or growth.usual_splits(features)
        self.bagged_num_features = count = max(1, int(self.feature_bagging_fraction * features))
        draw = random.Random(self.base_random_seed).sample
        self.bagged_features = (
            [draw(range(features), count) for _ in range(self.num_trees)] if count < features else None
        )
        return self


def as_matrix(data: Any) -> Any:
    """Features as one float32 matrix. Those of a dictionary go in the order of their names, and strings are hashed."""
    if isinstance(data, Mapping):
        return arrays.concat([as_matrix(data[name]) for name in sorted(data)], 1)
    if isinstance(data, SparseTensor):
        data = to_dense(data, "" if data.dtype == dtypes.string else 0)
    data = framework.convert_to_tensor(data)
    data = cast(string_to_hash_bucket_fast(data, 2**24) if data.dtype == dtypes.string else data, dtypes.float32)
    width = data.shape[1:].num_elements()
    return (
        data if data.shape.ndims == 2 else arrays.reshape(data, [-1, width] if width else [arrays.shape(data)[0], -1])
    )


def _when(test: Any, inputs: Any, action: Any) -> Any:
    """The op that acts if a function of arrays says so."""
    return cond(arrays.reshape(compute(test, inputs, [dtypes.bool_])[0], []), action, framework.no_op)


@export(*_names("RandomForestGraphs"))
class RandomForestGraphs:
    """Makes a forest's variables, and then its ops. With `training=False` it has only the trees."""

    def __init__(
        self,
        params: Any,
        tree_configs: Any = None,
        tree_stats: Any = None,
        device_assigner: Any = None,
        variables: Any = None,
        tree_variables_class: Any = None,
        tree_graphs: Any = None,
        training: bool = True,
    ) -> None:
        refuse(tree_configs=tree_configs, tree_stats=tree_stats, variables=variables, tree_graphs=tree_graphs)
        refuse(tree_variables_class=tree_variables_class, param_file=params.param_file)
        refuse(inference_tree_paths=params.inference_tree_paths or None)
        self.params = params.fill()
        with framework.name_scope("forest"):
            self.trees = Trees.of_leaves(np.zeros((params.num_trees, params.num_classes))).as_variables()
            # Its fixed shape keeps a checkpoint from being used with another number of features.
            self._splits = Variable(constants.zeros([params.num_features]), trainable=False, name="splits")
            self._training = training
            self.memory: Memory | None = None
            """If set, sessions use this one, and not each its own."""
            if training:
                starts = {"examples": np.float64(0), "stamp": np.int64(0), "rest": 0}
                self._examples, self._stamp, self._rest = (Variable(x, False, name=name) for name, x in starts.items())
                self._memory = handle("FertileStatsResourceHandleOp", self._memory_for_a_session, "sample")
                framework.add_to_collection(BEFORE_SAVING, self.regrowth(_SAVED_DRIFT))

    def _memory_for_a_session(self) -> Memory:
        return Memory() if self.memory is None else self.memory

    def _matrix(self, data: Any) -> Any:
        x, width = as_matrix(data), self.params.num_features
        if not x.shape[1:].is_compatible_with([width]):
            raise ValueError(f"num_features is {width}, but the input has {x.shape[1]} features")
        return x if x.shape[1:].is_fully_defined() else arrays.ensure_shape(x, [None, width])

    def _learn(self, memory: Array, stamp: Array, x: Array, y: Array, weights: Array) -> tuple[int, float]:
        params, lessons = self.params, held(memory)[int(stamp)]
        if y.size != len(x) * params.num_outputs:
            raise ValueError(f"{len(x)} examples need {params.num_outputs} label each, but the labels are {y.shape}")
        y = y.reshape(len(x), params.num_outputs)
        if params.regression:
            check_rows("labels", y, np.isfinite(y), "finite")
        else:
            check_rows("labels", y, np.isin(y, range(params.num_classes)), f"classes below {params.num_classes}")
        sample = lessons.sample.with_batch(np.concatenate([x, y], 1), checked_weights(weights, len(x)))
        return held(memory).advance(int(stamp), lessons._replace(sample=sample)), sample.population()

    def _grow(self, memory: Array, stamp: Array) -> list[Array]:
        lessons = held(memory)[int(stamp)]
        trees, examples = lessons.grown(self.params)
        splits = trees.features[trees.children[:, 0] != trees.children[:, 1]]
        lessons = lessons._replace(sample=lessons.sample._replace(grown_counts=lessons.sample.counts))
        counts = np.bincount(splits, minlength=self.params.num_features)
        return [*trees, counts, examples, held(memory).advance(int(stamp), lessons)]

    def regrowth(self, tolerance: float, thorough: Any = True, rests: bool = False) -> Any:
        """The op that grows the trees anew if the sample has drifted so far or, if `thorough`, has any new example."""
        if not self._training:
            return framework.no_op()

        def is_due(memory: Array, stamp: Array, thorough: Array) -> list[bool]:
            sample = lessons.sample if (lessons := held(memory).get(int(stamp))) else Sample.empty()
            return [sample.drift() > tolerance or bool(thorough and not sample.grown_counts.all())]

        def regrow() -> Any:
            changed = [*self.trees, self._splits, self._examples, self._stamp]
            grown = rewrite(changed, self._grow, self._memory, self._stamp)
            return framework.group(grown, *[state.assign(self._rest, _STEPS_OF_REST)] if rests else [])

        return _when(is_due, [self._memory, self._stamp, thorough], regrow)

    def _resumption(self) -> Any:
        """The op that starts a sample, if the session has none for these trees."""

        def start(memory: Array, stamp: Array, examples: Array, *trees: Array) -> list[Array]:
            if len(inherited := Trees(*trees).apart()) != self.params.num_trees:
                raise ValueError(f"num_trees is {self.params.num_trees}, but the checkpoint has {len(inherited)} trees")
            held(memory)[int(stamp)] = Lessons(Sample.empty(), inherited, float(examples))
            return [stamp]

        state = self._memory, self._stamp
        return _when(
            lambda memory, stamp: [int(stamp) not in held(memory)],
            state,
            lambda: rewrite([self._stamp], start, *state, self._examples, *self.trees),
        )

    def training_graph(
        self,
        input_data: Any,
        input_labels: Any,
        num_trainers: int = 1,
        trainer_id: int = 0,
        input_weights: Any = None,
        data_spec: Any = None,
    ) -> Any:
        """The op that learns from a batch."""
        refuse(num_trainers=None if num_trainers == 1 else num_trainers, trainer_id=trainer_id or None)
        refuse(data_spec=data_spec)
        if not self._training:
            raise ValueError("this forest was made with training=False")
        batch = self._matrix(input_data), as_matrix(input_labels), 1.0 if input_weights is None else input_weights
        with framework.control_dependencies([self._resumption()]):
            stamp, seen = compute(self._learn, [self._memory, self._stamp, *batch], [dtypes.int64, dtypes.float64])
        framework.add_to_collection(EXAMPLES_SEEN, seen)
        with framework.control_dependencies([state.assign(self._stamp, stamp)]):
            rested = state.assign(self._rest, apply("Maximum", self._rest - 1, 0))
            return framework.group(self.regrowth(_TRAINING_DRIFT, thorough=False), rested, name="train")

    def _fresh(self) -> Any:
        rested = not self._training or self._rest <= 0
        return framework.control_dependencies([self.regrowth(_INFERENCE_DRIFT, rested, rests=True)])

    def mean_and_variance(self, input_data: Any) -> tuple[Any, Any]:
        """The mean and the variance of the trees' answers."""
        with self._fresh():
            values = leaf_values(self.trees, self._matrix(input_data), self.params.num_classes)
        mean = reductions.reduce_mean(values, 0, name="probabilities")
        return mean, reductions.reduce_mean(apply("Square", values - mean), 0)

    def inference_graph(self, input_data: Any, data_spec: Any = None) -> Any:
        """The class probabilities or predicted values, an empty table of paths, and the variance between the trees."""
        refuse(data_spec=data_spec)
        mean, variance = self.mean_and_variance(input_data)
        paths = constants.zeros([0, self.params.num_trees], dtypes.string)
        return (mean, paths, variance) if releases.FORESTS_GIVE_VARIANCES else mean

    def average_size(self) -> Any:
        """The mean number of nodes in a tree."""
        return cast(arrays.size(self.trees.features), dtypes.float32) / self.params.num_trees

    def training_loss(self, features: Any, labels: Any, name: str = "training_loss") -> Any:
        """Minus the average size, which falls as the trees grow."""
        return apply("Neg", self.average_size(), name=name)

    def validation_loss(self, features: Any, labels: Any) -> Any:
        """Minus the average size."""
        return -self.average_size()

    def feature_importances(self) -> Any:
        """Each feature's share of the splits."""
        with self._fresh():
            return self._splits / apply("Maximum", reductions.reduce_sum(self._splits), 1.0)
