import contextlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stillflow as tf
from stillflow.api import namespace
from stillflow.core import releases
from stillflow.core.errors import UnsupportedError
from tests.conftest import eager_mode
from tests.files.engine import scenarios
from tests.files.engine.scenarios import X, Y, batches, estimator, learner

HERE = Path(scenarios.HERE)


def same(found, expected, where="result"):
    if isinstance(expected, dict):
        assert list(found) == list(expected), where
        for key in expected:
            same(found[key], expected[key], f"{where}[{key!r}]")
    elif isinstance(expected, list):
        assert len(found) == len(expected), f"{where}: {found} against {expected}"
        for index, pair in enumerate(zip(found, expected, strict=True)):
            same(*pair, f"{where}[{index}]")
    else:
        assert found == (pytest.approx(expected, abs=2e-5) if isinstance(expected, float) else expected), where


def recorded(release, name):
    return json.loads((HERE / f"{release}.json").read_text())[name]


@pytest.fixture
def release():
    yield lambda text: namespace.select(releases.parse(text))
    namespace.select(releases.DEFAULT)


@pytest.mark.parametrize("scenario", scenarios.ON_BOTH + scenarios.ON_1_15)
def test_as_on_1_15(scenario, tmp_path):
    same(scenarios.plain(scenario(tf, str(tmp_path))), recorded("1.15", scenario.__name__))


@pytest.mark.parametrize("scenario", scenarios.ON_BOTH)
def test_as_on_2_0_in_eager_mode(scenario, tmp_path, release):
    release("2.0")
    with eager_mode():
        same(scenarios.plain(scenario(tf.compat.v1, str(tmp_path))), recorded("2.0", scenario.__name__))
        assert tf.executing_eagerly()


def test_a_folder_of_1_15_evaluates_and_resumes(tmp_path):
    folder = str(shutil.copytree(HERE / "model", tmp_path / "model"))
    same(scenarios.plain(scenarios.goes_on_with(tf, folder)), recorded("1.15", "goes_on_with"))
    assert "top/kernel" in (tmp_path / "model/graph.pbtxt").read_text()


def test_a_nan_loss_keeps_the_last_good_checkpoint(tmp_path):
    model = estimator(tf, tmp_path, save_checkpoints_steps=1, keep_checkpoint_max=1)
    spoilt = np.where(np.arange(7)[:, None] == 6, np.nan, X).astype(np.float32)
    with pytest.raises(tf.train.NanLossDuringTrainingError):
        model.train(tf.estimator.inputs.numpy_input_fn({"x": spoilt}, Y, 3, shuffle=False))
    assert model.get_variable_value("global_step") == 2
    assert np.isfinite(model.evaluate(batches(tf))["loss"])


def test_bad_input_names_its_cause(tmp_path):
    model, inputs = estimator(tf, tmp_path), tf.estimator.inputs
    frame = pd.DataFrame({"x": X[:, 0]})
    for input_fn, message in [
        (lambda: tf.data.Dataset.from_tensor_slices(({"x": X}, Y)).batch(8, True), "the input is empty"),
        (inputs.numpy_input_fn({"x": X[:0]}, Y[:0], shuffle=True), r"x\['x'\] is empty"),
        (inputs.numpy_input_fn({"x": X, "z": X[:5]}, Y, shuffle=True), r"x\['z'\]\": 5, 'y': 7"),
        (inputs.pandas_input_fn(frame.assign(word=[*"abcdef", None]), shuffle=False), "word"),
    ]:
        for call in (model.train, model.evaluate):
            with pytest.raises((ValueError, TypeError), match=message):
                call(input_fn)
    with pytest.raises(ValueError, match="same index"):
        inputs.pandas_input_fn(frame, pd.Series(Y[:3]), shuffle=False)
    with pytest.raises(ValueError, match="differ in length"):
        learner(tf, tmp_path).fit(X, Y[:3], steps=1)
    with pytest.raises(ValueError, match="'word'"):
        learner(tf, tmp_path).fit(frame.assign(word="a"), Y, steps=1)


def test_the_columns_of_current_pandas():
    kinds = {"text": "string", "kind": "category", "count": "Int64", "size": "Float32", "flag": "boolean"}
    frame = pd.DataFrame(
        {"text": ["a", "é"], "kind": ["p", "q"], "count": [1, 2], "size": [0.5, 1], "flag": [True, False]}
    )
    found = tf.Session().run(tf.estimator.inputs.pandas_input_fn(frame.astype(kinds), shuffle=False)())
    assert scenarios.plain(found) == scenarios.plain(frame.to_dict("list"))
    assert [found[name].dtype for name in ("count", "size", "flag")] == [np.int64, np.float32, bool]
    assert tf.contrib.learn.extract_pandas_matrix(frame[["text", "count"]]).tolist() == [["a", 1], ["é", 2]]


def test_a_seed_fixes_the_shuffle():
    def order(seed):
        with tf.Graph().as_default():
            tf.set_random_seed(seed)
            return tf.Session().run(tf.contrib.learn.io.numpy_input_fn(np.arange(50))()).tolist()

    assert order(1) == order(1) != order(2)


def test_predicting_leaves_the_default_graph_alone(tmp_path):
    graph, predictions = tf.get_default_graph(), estimator(tf, tmp_path).predict(batches(tf))
    assert next(predictions).keys() == {"classes", "probabilities"}
    assert tf.get_default_graph() is graph


def test_the_best_exporter_remembers_earlier_runs(tmp_path):
    model = estimator(tf, tmp_path)

    def exports(labels, max_steps):
        exporter = tf.estimator.BestExporter(serving_input_receiver_fn=scenarios.receiver(tf))
        training = tf.estimator.TrainSpec(batches(tf, None, labels), max_steps)
        return tf.estimator.train_and_evaluate(model, training, tf.estimator.EvalSpec(batches(tf), exporters=exporter))[
            1
        ]

    [first] = exports(Y, 9)
    assert exports(1 - Y, 18) == [None]
    assert os.listdir(tmp_path / "export/best_exporter") == [os.path.basename(first).decode()]
    assert list(tf.contrib.estimator.read_eval_metrics(model.eval_dir())) == [9, 18]


def test_a_failed_export_leaves_nothing(tmp_path):
    model = estimator(tf, tmp_path).train(batches(tf))
    with pytest.raises(tf.errors.NotFoundError):
        model.export_saved_model(tmp_path / "export", scenarios.receiver(tf), {"a": tmp_path / "missing"})
    assert not os.listdir(tmp_path / "export")


def test_a_learner_exports(tmp_path):
    def serving_input_fn():
        x = tf.placeholder(tf.float32, [None, 2])
        return tf.contrib.learn.InputFnOps(x, None, {"x": x})

    model = learner(tf, tmp_path).fit(X, Y, steps=1)
    _, found = scenarios.served(tf, model.export_savedmodel(tmp_path / "export", serving_input_fn), x=X)
    np.testing.assert_allclose(found["probabilities"], model.predict_proba(X, as_iterable=False))


def test_a_cluster_is_refused(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": {"chief": ["a"], "worker": ["b"]}}))
    with pytest.raises(UnsupportedError, match="TF_CONFIG"):
        tf.estimator.RunConfig()


def test_early_releases_predict_arrays(tmp_path, release):
    model = learner(tf, tmp_path).fit(X, Y, steps=1)
    release("0.11")
    assert model.predict(X, batch_size=2)["probabilities"].shape == (7, 2)


def test_the_first_estimators(tmp_path, release, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    learn, classes = tf.contrib.learn, (X[:, 0] > 0).astype(int)
    model = learn.TensorFlowDNNClassifier(
        [8], 2, steps=40, optimizer="Adam", dropout=0.1, config=learn.RunConfig(tf_random_seed=1)
    )
    assert model.fit(X, classes).score(X, classes) == 1 == model.evaluate(X, classes)["accuracy"]
    np.testing.assert_array_equal(model.predict_proba(X), model.predict_proba(X))
    assert model.fit(X, classes, 2).partial_fit(X, classes).get_tensor_value("global_step:0") == 42
    with pytest.raises(ValueError, match="2 in row 1"):
        model.fit(X, Y * 2)
    line = learn.TensorFlowEstimator(learn.models.linear_regression_zero_init, 0, steps=60, learning_rate=0.5)
    np.testing.assert_allclose(line.fit(X, X @ [1, -2]).predict(X), X @ [1, -2], atol=0.05)


def test_one_shard_takes_the_whole_gradient_and_the_host_is_called(tmp_path):
    seen = []

    def model_fn(features, mode, params):
        loss = tf.tpu.cross_replica_sum(tf.get_variable("w", initializer=1.0) * features)
        optimizer = tf.contrib.tpu.CrossShardOptimizer(tf.train.MomentumOptimizer(0.25, 0))
        step = optimizer.minimize(loss, tf.train.get_global_step())
        host_call = (lambda loss: tf.py_func(seen.append, [loss], [])), {"loss": loss}
        return tf.contrib.tpu.TPUEstimatorSpec(mode, loss=loss, train_op=step, host_call=host_call)

    model = tf.contrib.tpu.TPUEstimator(model_fn, tmp_path, tf.contrib.tpu.RunConfig(), train_batch_size=2)
    model.train(lambda params: tf.constant(float(params["batch_size"])), steps=3)
    assert seen == [2, 1, 0]


def test_monitors_that_write_and_stop(tmp_path):
    kinds, model = tf.contrib.learn.monitors, learner(tf, tmp_path)
    model.fit(X, Y, steps=3, monitors=[kinds.SummarySaver("loss:0", 2, tmp_path / "own")])
    assert [step for step, _ in scenarios.summaries(tf, str(tmp_path / "own"), "loss")] == [1, 3]
    for fails in (True, False):
        monitor = kinds.NanLoss("loss", fail_on_nan_loss=fails)
        with pytest.raises(tf.train.NanLossDuringTrainingError) if fails else contextlib.nullcontext():
            assert monitor.step_begin(1) == ["loss"] and monitor.step_end(1, {"loss": np.nan})


@pytest.mark.parametrize(
    ("name", "limit", "steps"), [("higher", 0.0, 1), ("higher", 9.0, 3), ("no_decrease", 0, 1), ("no_decrease", 5, 3)]
)
def test_stopping_by_an_earlier_evaluation(tmp_path, name, limit, steps):
    (model := estimator(tf, tmp_path)).evaluate(batches(tf))
    make = getattr(tf.estimator.experimental, f"stop_if_{name}_hook")
    assert model.train(batches(tf), [make(model, "loss", limit)]).get_variable_value("global_step") == steps


def test_a_model_of_one_tensor_is_served_under_several_inputs(tmp_path):
    def receive():
        x = tf.identity(halves := tf.placeholder(tf.float32, [None, 2])) * 2
        return tf.estimator.export.TensorServingInputReceiver(x, halves, {"whole": x})

    def model_fn(features, labels, mode):
        return tf.estimator.EstimatorSpec(mode, *scenarios.network(tf, features, labels))

    model = tf.estimator.Estimator(model_fn, tmp_path).train(lambda: (tf.constant(X), tf.constant(Y)), steps=1)
    folder = model.export_saved_model(tmp_path / "export", receive)
    expected = next(model.predict(lambda: tf.constant(X), yield_single_examples=False))["probabilities"]
    for key, x in [("serving_default", X / 2), ("whole:serving_default", X)]:
        np.testing.assert_allclose(scenarios.served(tf, folder, key, input=x)[1]["probabilities"], expected, 1e-6)


def test_a_learner_has_parameters_and_takes_part_in_experiments(tmp_path):
    model = learner(tf, tmp_path).set_params(params={"rate": 0.0})
    assert model.get_params()["params"] == {"rate": 0.0}
    input_fn = tf.contrib.learn.io.numpy_input_fn(X, Y, num_epochs=None, shuffle=False, batch_size=7)
    experiment = tf.contrib.learn.Experiment(model, input_fn, input_fn, train_steps=3, eval_steps=1)
    first, (last, _) = experiment.test(), experiment.local_run()
    assert (first["global_step"], last["global_step"], last["loss"]) == (1, 3, first["loss"])


def test_an_input_from_another_graph_is_named(tmp_path):
    rows = tf.data.Dataset.from_tensors(({"x": X}, Y))
    with pytest.raises(ValueError, match="build it in input_fn"):
        estimator(tf, tmp_path).train(lambda: rows)
