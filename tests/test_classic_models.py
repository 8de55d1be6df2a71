"""What TensorFlow's records cannot settle, since its forests are random and its solver's order is."""

import itertools

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import LinearSVC

import stillflow as tf
from stillflow.api.trees import growth, sample
from stillflow.api.trees.ensemble import leaves

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(600, 4)).astype(np.float32)
NOISY = (X @ [1, -2, 0.5, 0] + RANDOM.normal(size=600) > 0.5).astype(np.int64)
RINGS = np.digitize(np.hypot(X[:, 0], X[:, 1]), [0.9, 1.5])


def svm(tmp_path, **options):
    return tf.contrib.learn.SVM("id", [tf.contrib.layers.real_valued_column("x", 4)], "w", tmp_path, **options)


def examples(batch_size=600, labels=NOISY, **changes):
    features = {"id": np.arange(600).astype(str), "x": X, "w": 1 + X[:, 3] ** 2} | changes
    return tf.estimator.inputs.numpy_input_fn(features, labels, batch_size, num_epochs=None, shuffle=False)


@pytest.mark.parametrize("batch_size", [250, 700])
def test_the_svm_reaches_the_optimum_across_batches_and_restarts(tmp_path, batch_size):
    model = svm(tmp_path, l2_regularization=20)
    for _ in range(2):
        model.fit(input_fn=examples(batch_size), steps=40)
    assert not holds_examples(tmp_path)
    x, weights = np.c_[X, np.ones(600)], 1 + X[:, 3] ** 2

    def objective(w):
        return weights @ np.maximum(0, 1 - (2 * NOISY - 1) * (x @ w)) + 10 * w @ w

    best = LinearSVC(C=1 / 20, loss="hinge", fit_intercept=False, max_iter=10**5, random_state=0).fit(x, NOISY, weights)
    found = np.append(model.get_variable_value("linear/x/weight"), model.get_variable_value("linear/bias_weight"))
    assert objective(found) == pytest.approx(objective(best.coef_[0]), rel=2e-3)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"labels": np.where(np.arange(600) == 7, 2, NOISY)}, "row 7"),
        ({"x": np.where(X[5, 1] == X, np.nan, X)}, "'x' must be finite, but row 5"),
        ({"w": -np.ones(600, np.float32)}, "weights must be finite and not negative"),
        ({"id": np.array(["same"] * 600)}, "different for different examples"),
    ],
)
def test_the_svm_names_bad_input(tmp_path, changes, complaint):
    with pytest.raises(tf.errors.InvalidArgumentError, match=complaint):
        svm(tmp_path).fit(input_fn=examples(**changes), steps=1)


def test_the_solver_takes_no_centred_bias_and_no_joint_weights(tmp_path):
    def fitted(folder, column, **options):
        solver = tf.contrib.linear_optimizer.SDCAOptimizer("id")
        model = tf.contrib.learn.LinearRegressor([column], tmp_path / folder, optimizer=solver, **options)
        return model.fit(input_fn=examples(), steps=5).evaluate(input_fn=examples(), steps=1)

    numbers = tf.contrib.layers.real_valued_column("x", 4)
    assert fitted("centred", numbers, enable_centered_bias=True) == fitted("plain", numbers)
    with pytest.raises(ValueError, match="joint weights"):
        fitted("joint", tf.contrib.layers.sparse_column_with_hash_bucket("id", 9), _joint_weights=True)


def hparams(**options):
    settings = {"num_trees": 5, "num_classes": 3, "num_features": 4} | options
    return tf.contrib.tensor_forest.python.tensor_forest.ForestHParams(**settings).fill()


class Forest:
    def __init__(self, **options):
        self.graphs = tf.contrib.tensor_forest.python.tensor_forest.RandomForestGraphs(hparams(**options))
        self.x, self.y, self.w = (tf.placeholder(tf.float32, shape) for shape in ([None, 4], None, None))
        self.answers = self.graphs.inference_graph(self.x)[0]
        self.step = self.graphs.training_graph(self.x, self.y, input_weights=self.w)
        self.run = tf.Session().run
        self.run(tf.global_variables_initializer())

    def train(self, x, y, w=1):
        self.run(self.step, {self.x: x, self.y: y, self.w: w})
        return self

    def __call__(self, x):
        return self.run(self.answers, {self.x: x})


def test_inference_reaches_the_leaves_that_scikit_learn_does():
    models = RandomForestClassifier(3, random_state=0).fit(X[:400], RINGS[:400]).estimators_
    trees = growth.Trees.joined([growth._arrays(model, np.arange(4), hparams()) for model in models])
    x = np.concatenate([X, np.repeat(trees.thresholds[:, None], 4, 1)])
    found = tf.Session().run(leaves(trees, tf.constant(x))) - trees.roots[:, None]
    np.testing.assert_array_equal(found, [model.apply(x) for model in models])


def test_a_forest_grows_seldom_and_inference_knows_the_last_batch(monkeypatch):
    sizes, grow = [], growth.grow
    monkeypatch.setattr(growth, "grow", lambda *given: sizes.append(len(given[1].keys)) or grow(*given))
    forest, order = Forest(max_nodes=61), np.argsort(RINGS[:500])
    assert not forest(X).any()
    for rows in np.split(order, 50):
        forest.train(X[rows], RINGS[rows])
    assert (forest(X[500:]).argmax(1) == RINGS[500:]).mean() > 0.8
    for rows in np.split(order, 50):
        forest.train(X[rows], RINGS[rows])
    assert forest(X[:0]).shape == (0, 3)
    assert len(sizes) <= 5 and sizes[-1] == 500
    assert -61 <= forest.run(forest.graphs.training_loss(None, None)) < -30
    assert forest.run(forest.graphs.feature_importances())[:2].sum() > 0.6


def test_repeats_weights_and_missing_values_count():
    x = np.float32([[0] * 4] * 400 + [[np.nan] * 4] * 100)
    y, w = [0] * 300 + [1] * 100 + [2] * 100, [1] * 300 + [9] * 100 + [1] * 100
    found = Forest(num_trees=30, feature_bagging_fraction=0.5).train(x, y, w)(x[[0, -1]])
    np.testing.assert_allclose(found, [[0.25, 0.75, 0], [0, 0, 1]], atol=0.04)


def test_the_sample_is_bounded_and_does_not_depend_on_the_order(monkeypatch):
    monkeypatch.setattr(sample, "MOST_ROWS", 100)
    first, second = sample.Sample.empty(), sample.Sample.empty().with_batch(X[::-1], np.ones(600))
    for rows in np.split(X, 6):
        first = first.with_batch(rows, np.ones(100))
    assert len(first.rows) == 100 and first.rows.tolist() == second.rows.tolist()
    assert first.population() == pytest.approx(600, rel=0.3)


def holds_examples(folder):
    stored = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    return any(row.tobytes() in stored for row in X[::20])


def test_a_saved_forest_is_fresh_holds_no_example_and_resumes_in_proportion(tmp_path):
    forest, saver = Forest(num_trees=10), tf.train.Saver()
    forest.train(X[:200], [0] * 200).train(X[200:420], RINGS[200:420] % 2)
    path, expected = saver.save(forest.run.__self__, tmp_path / "forest"), forest(X)
    assert not holds_examples(tmp_path) and expected[:, 1].any()
    with tf.Session(graph=tf.Graph()) as session:
        tf.train.import_meta_graph(path + ".meta").restore(session, path)
        assert len(session.run("forest/roots:0")) == 10
    forest.train(X, [2] * 600)
    for session in forest.run.__self__, tf.Session():
        saver.restore(session, path)
        forest.run = session.run
        np.testing.assert_array_equal(forest(X), expected)
    np.testing.assert_allclose(forest.train(X[420:], [2] * 180)(X)[:, 2], 0.3)
    forest.run(tf.global_variables_initializer())
    assert (forest.train(X[:9], [1] * 9)(X)[:, 1] == 1).all()


def test_a_forest_names_bad_input():
    with pytest.raises(tf.errors.InvalidArgumentError, match="classes below 3, but row 1"):
        Forest().train(X[:2], [0, 3])
    with pytest.raises(ValueError, match="num_features is 5, but the input has 4"):
        Forest(num_features=5)


def test_the_first_estimator_stops_by_itself_and_resumes_without_forgetting(tmp_path):
    learn, outer = tf.contrib.learn, RINGS == 2
    model = learn.TensorForestEstimator(hparams(), model_dir=tmp_path)
    model.fit(x=X[~outer], y=RINGS[~outer], monitors=[learn.TensorForestLossMonitor(4, 2)])
    assert model.get_variable_value("global_step") < 12
    model.partial_fit(x=X[outer], y=RINGS[outer])
    assert not holds_examples(tmp_path)
    assert model.evaluate(x=X, y=RINGS)["accuracy"] == pytest.approx(np.mean(list(model.predict(X)) == RINGS))
    assert (np.argmax(list(model.predict_proba(X)), 1) == RINGS).mean() > 0.97
    client = tf.contrib.tensor_forest.client.eval_metrics
    metric = learn.MetricSpec(client.get_metric("accuracy"), client.get_prediction_key("accuracy"))
    assert model.evaluate(x=X, y=RINGS, metrics={"own": metric})["own"] > 0.97


def test_a_regression_forest_exports_without_its_examples(tmp_path):
    y, kind = X[:, :2] ** 2, tf.contrib.tensor_forest.client.random_forest.TensorForestEstimator
    model = kind(hparams(regression=True, num_classes=2), model_dir=tmp_path, early_stopping_rounds=3)
    model.fit(x={"x": X}, y=y, batch_size=100)
    assert model.evaluate(x={"x": X}, y=y)["loss"] < 0.1
    receiver = tf.estimator.export.build_parsing_serving_input_receiver_fn({"x": tf.FixedLenFeature([4], tf.float32)})
    with tf.Session(graph=tf.Graph()) as session:
        meta = tf.saved_model.loader.load(session, ["serve"], model.export_savedmodel(tmp_path / "out", receiver))
        assert not any("sample" in variable.name for variable in tf.global_variables())
        assert "PyFunc" not in {node.op for node in meta.graph_def.node}
        signature, example = meta.signature_def["serving_default"], tf.train.Example()
        example.features.feature["x"].float_list.value.extend(X[0])
        found = session.run(
            signature.outputs["outputs"].name, {signature.inputs["inputs"].name: [example.SerializeToString()]}
        )
    np.testing.assert_allclose(found[0], next(model.predict(x={"x": X}))["scores"])


def test_the_core_estimator_takes_columns_weights_and_keys(tmp_path):
    features = {"x": X, "kind": np.where(NOISY, "a", "b"), "w": np.ones(600, np.float32), "key": np.arange(600)}
    batches = tf.estimator.inputs.numpy_input_fn(features, NOISY, shuffle=False)
    columns = [tf.feature_column.categorical_column_with_vocabulary_list("kind", ["a", "b"])]
    kind = tf.contrib.tensor_forest.client.random_forest.CoreTensorForestEstimator
    model = kind(hparams(num_classes=2), None, tmp_path, columns, weight_column="w", keys_column="key").train(batches)
    assert model.evaluate(batches)["accuracy"] == 1
    assert [row["key"] for row in itertools.islice(model.predict(batches), 2)] == [0, 1]


def test_boosted_trees_split_numbers_and_categories(tmp_path):
    batches = examples(300, labels=(RINGS > 0) ^ NOISY, kind=NOISY)
    columns = tf.feature_column.numeric_column("x", 4), tf.feature_column.categorical_column_with_identity("kind", 2)
    options = {"n_trees": 8, "max_depth": 5, "learning_rate": 0.5, "l2_regularization": 1e-3, "pruning_mode": "pre"}
    model = tf.estimator.BoostedTreesClassifier(columns, 2, tmp_path, **options).train(batches, steps=25)
    assert not holds_examples(tmp_path)
    found = model.train(batches).evaluate(batches, 2)
    assert found["accuracy"] > 0.95 and found["global_step"] == 80


@pytest.mark.parametrize("period", [1, 3])
def test_minibatch_kmeans_finds_separate_clusters(period):
    centers = np.float32([[0, 0], [20, 0], [0, 20]])
    points = X[:, :2] + centers[np.arange(600) % 3]
    x = tf.placeholder(tf.float32, [None, None] if period == 1 else [None, 2])
    *_, init, step = tf.contrib.factorization.KMeans(
        x, 3, "kmeans_plus_plus", "squared_euclidean", True, period
    ).training_graph()
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        with pytest.raises(tf.errors.InvalidArgumentError, match="a point for each cluster"):
            session.run(init, {x: points[:2]})
        session.run(init, {x: points})
        for batch in np.split(points, 10):
            session.run(step, {x: batch})
        found = session.run("clusters:0")
    np.testing.assert_allclose(found[np.argsort(found @ [1, 2])], centers, atol=0.4)
