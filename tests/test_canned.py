"""The ready-made estimators, against what real TensorFlow recorded in `files/canned/`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import stillflow as tf
from stillflow.api import namespace
from stillflow.core import releases
from tests.files.canned import models
from tests.oracle.harness import plain
from tests.test_oracle import assert_same

FILES = Path(models.__file__).parent
RECORDS = {
    (path.stem, name): record
    for path in sorted(FILES.glob("*.jsonl"))
    for name, record in map(json.loads, path.read_text().splitlines())
}


@pytest.fixture
def release(request):
    namespace.select(releases.parse(request.param))
    yield request.param
    namespace.select(releases.DEFAULT)


def assert_as_recorded(estimator, labels, record):
    seen = plain(models.report(tf, estimator, labels))
    for part, expected in record.items():
        assert sorted(seen[part]) == sorted(expected)
        assert_same(seen[part], expected)


@pytest.mark.parametrize(
    ("release", "name"),
    [key for key in RECORDS if not any(word in key[1] for word in ("dnn", "combined", "both"))],
    indirect=["release"],
)
def test_linear_models_train_to_the_recorded_weights(release, name, tmp_path):
    build, labels = models.model(tf, name)
    models.train(tf, estimator := build(str(tmp_path)), labels)
    assert_as_recorded(estimator, labels, RECORDS[release, name])


@pytest.mark.parametrize(
    ("release", "name"), [key for key in RECORDS if (FILES / "{1}-{0}".format(*key)).exists()], indirect=["release"]
)
def test_tensorflows_folder_evaluates_and_trains_on(release, name, tmp_path):
    build, labels = models.model(tf, name)
    folder = shutil.copytree(FILES / f"{name}-{release}", tmp_path / "model")
    assert_as_recorded(build(str(folder)), labels, RECORDS[release, name])


def columns():
    return [tf.feature_column.numeric_column("x", [2])]


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({}, [0, 1, 1, 2, 0], r"label 2 in row 3 .* not in \[0, 1\]"),
        ({}, [0, float("nan"), 1, 1, 0], "label nan in row 1"),
        ({"n_classes": 3}, [0, 1, -1, 2, 0], r"label -1 in row 2 .* not in \[0, 2\]"),
        ({"label_vocabulary": ["no", "yes"]}, models.WORDS, "label 'maybe' in row 2 .* label_vocabulary"),
    ],
)
def test_a_label_out_of_range_is_named_with_its_row(options, labels, message, tmp_path):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        models.train(tf, tf.estimator.LinearClassifier(columns(), str(tmp_path), **options), labels)


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({}, models.WORDS, "need a label_vocabulary"),
        ({"n_classes": 3}, models.FLAGS, r"labels have the shape \(5, 3\)"),
        ({"n_classes": 3}, models.NUMBERS, "must be integers"),
        ({"n_classes": 1}, models.TWO, "n_classes"),
        ({"weight_column": "mass"}, models.TWO, "'mass' is not among the features"),
        ({"optimizer": "Newton"}, models.TWO, "'Newton'"),
        ({"loss_reduction": "none"}, models.TWO, "loss_reduction"),
    ],
)
def test_a_model_that_does_not_suit_its_input_says_why(options, labels, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        models.train(tf, tf.estimator.LinearClassifier(columns(), str(tmp_path), **options), labels)


def test_an_exported_classifier_serves_what_it_predicts(tmp_path):
    model = tf.estimator.DNNClassifier([2], columns(), str(tmp_path), 3, None, ["yes", "no", "maybe"], dropout=0.5)
    models.train(tf, model, models.WORDS)
    receiver = tf.estimator.export.build_parsing_serving_input_receiver_fn({"x": tf.FixedLenFeature([2], tf.float32)})
    example = tf.train.Example()
    example.features.feature["x"].float_list.value.extend(models.X[0])
    serve = tf.contrib.predictor.from_saved_model(model.export_saved_model(str(tmp_path / "export"), receiver))
    served, predicted = serve({"inputs": [example.SerializeToString()]}), next(model.predict(models.input_fn(tf, 0)))
    assert served["classes"].tolist() == [[b"yes", b"no", b"maybe"]]
    np.testing.assert_allclose(served["scores"][0], predicted["probabilities"], 1e-5)


def test_contrib_learn_takes_arrays_and_shows_its_weights(tmp_path):
    learn, column = tf.contrib.learn, tf.contrib.layers.real_valued_column("", 2)
    network = learn.DNNClassifier([3], [column], str(tmp_path / "network"), 3, enable_centered_bias=True)
    network.fit(models.X, np.array(models.THREE), steps=2)
    (first, last), (first_bias, last_bias, centred) = network.weights_, network.bias_
    logits = np.maximum(models.X @ first + first_bias, 0) @ last + last_bias + centred
    assert list(network.predict(models.X)) == list(network.predict_classes(models.X)) == list(logits.argmax(1))
    expected = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    np.testing.assert_allclose(network.predict_proba(models.X, as_iterable=False), expected, 1e-5)

    line = learn.LinearRegressor(model_dir=str(tmp_path / "line")).fit(models.X, np.array(models.NUMBERS), steps=2)
    np.testing.assert_allclose(list(line.predict_scores(models.X)), models.X @ line.weights_[:, 0] + line.bias(), 1e-5)


@pytest.mark.parametrize("has_table", [False, True])
def test_a_folder_that_calls_the_unnamed_column_column_trains_on(has_table, tmp_path):
    def model(name, folder):
        def features(x, y):
            if has_table:  # Its saver then restores by running ops.
                tf.contrib.lookup.MutableHashTable(tf.string, tf.int64, -1)
            return {name: x}, y

        columns = [tf.contrib.layers.real_valued_column(name, 2)]
        return tf.contrib.learn.LinearClassifier(columns, str(tmp_path / folder), feature_engineering_fn=features)

    x, y = models.X, np.array(models.TWO)
    before = model("column", "earlier").fit(x, y, steps=2).weights_
    with tf.Graph().as_default(), tf.Session() as session:
        weights = tf.get_variable("linear//weight", [2, 1])
        for ignore_missing in False, True:
            session.run(
                *tf.contrib.framework.assign_from_checkpoint(
                    tmp_path / "earlier/model.ckpt-2", [weights], ignore_missing
                )
            )
            np.testing.assert_array_equal(session.run(weights), before)
            session.run(weights.initializer)
    resumed, unbroken = model("", "earlier").fit(x, y, steps=2), model("", "fresh").fit(x, y, steps=4)
    assert resumed.get_variable_names() == unbroken.get_variable_names()
    np.testing.assert_allclose(resumed.weights_, unbroken.get_variable_value("linear//weight"), 1e-5)


def test_a_logistic_regressor_adds_the_metrics_of_two_classes(tmp_path):
    def model_fn(features, labels, mode):
        scores = tf.constant([0.1, 0.9, 0.4, 0.2, 0.8])
        return scores, tf.constant(0.0), tf.train.get_global_step().assign_add(1)

    model = tf.contrib.learn.LogisticRegressor(model_fn, [0.3, 0.5], str(tmp_path))
    models.train(tf, model, models.TWO)
    metrics = model.evaluate(input_fn=models.input_fn(tf, models.TWO), steps=1)
    assert [metrics[f"accuracy/threshold_0.{n}00000_mean"] for n in (3, 5)] == pytest.approx([1, 0.8])


@pytest.mark.parametrize(("optimizer", "recorded"), [("Ftrl", 0.1997228), (None, 0.18232113)])
def test_many_columns_slow_only_an_unnamed_optimizer(optimizer, recorded, tmp_path):
    names = [f"x{number}" for number in range(30)]
    model = tf.estimator.LinearRegressor(
        map(tf.feature_column.numeric_column, names), str(tmp_path), optimizer=optimizer
    )
    model.train(lambda: (dict.fromkeys(names, tf.ones([2, 1])), tf.constant([1.0, 2.0])), steps=1)
    assert model.get_variable_value("linear/linear_model/bias_weights") == pytest.approx([recorded])


def test_a_missing_number_stops_a_linear_model_whose_weight_is_still_zero(tmp_path):
    model = tf.estimator.LinearRegressor([tf.feature_column.numeric_column("x")], str(tmp_path))
    with pytest.raises(tf.train.NanLossDuringTrainingError):
        model.train(tf.estimator.inputs.numpy_input_fn({"x": np.array([np.nan, 1])}, np.ones(2), shuffle=False))
