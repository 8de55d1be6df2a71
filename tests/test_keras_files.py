"""Keras's files and the SavedModels of 2.0, against what real TensorFlow and Keras wrote."""

import importlib
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose

import stillflow as tf

FILES = Path(__file__).parent / "files" / "keras"
X = np.linspace(-1, 1, 24, dtype="float32").reshape(4, 3, 2)
keras, layers = tf.keras, tf.keras.layers


def run(*arguments):
    command = [sys.executable, "-m", "stillflow", "run", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"STILLFLOW_EXECUTOR": "numpy"})
    assert result.returncode == 0, result.stderr
    return result.stdout


def small(*more):
    return keras.Sequential([layers.Dense(2, input_shape=(3, 2), name="first"), *more])


@pytest.mark.parametrize(("release", "folder"), [("1.15", "tf115"), ("2.0", "tf200")])
def test_tensorflows_models_predict_and_go_on_training_alike(release, folder):
    assert run("--tf", release, FILES / "relay.py", "read", FILES / folder) == "ok\n"


def test_what_we_write_loads_again(tmp_path):
    for command in "write", "read":
        assert run("--tf", "2.0", FILES / "relay.py", command, tmp_path / "é ü") == "ok\n"


@pytest.mark.parametrize("name", ["adam", "rmsprop"])
def test_standalone_keras_files_go_on_training_alike(name):
    before, after = json.loads((FILES / "keras224/expected.json").read_text())[name]
    model = keras.models.load_model(FILES / f"keras224/{name}.h5", {"double": lambda x: 2 * x})
    assert_allclose(model.predict(X), before, atol=1e-6)
    model.train_on_batch(X, X[:, 0, :1])
    assert_allclose(model.predict(X), after, atol=1e-5)


def test_another_pythons_bytecode_is_not_run():
    with pytest.raises(ValueError, match=r"'double' is stored as bytecode of another Python.*custom_objects"):
        keras.models.load_model(FILES / "keras224/rmsprop.h5")


def test_lambdas_keep_what_they_hold():
    scale = np.float32([2, 3])

    def scaled(x, by=(1, 2), *, shift):
        return tf.abs(x) * scale * by + shift

    model = keras.Sequential(
        [layers.Lambda(scaled, arguments={"shift": 1}, input_shape=(3, 2)), layers.Lambda(tf.sqrt)]
    )
    text = model.to_json()
    assert_allclose(keras.models.model_from_json("\ufeff" + text).predict(X), np.sqrt(abs(X) * [2, 6] + 1), 1e-6)
    with pytest.raises(ValueError, match="bytecode"):
        keras.models.model_from_json(text.replace('"code": "', '"code": "AAAA'))


def test_yaml_describes_a_model_and_runs_no_code():
    model = keras.models.model_from_yaml((FILES / "keras224/model.yaml").read_text())
    assert keras.models.model_from_yaml(model.to_yaml()).count_params() == 43
    with pytest.raises(importlib.import_module("yaml").YAMLError):
        keras.models.model_from_yaml("!!python/object/apply:os.getcwd []")


def test_custom_layers_and_losses_are_asked_for_by_name():
    class Twice(layers.Layer):
        def call(self, x):
            return 2 * x

    def size(y_true, y_pred):
        return tf.reduce_mean(abs(y_pred))

    model, file = small(Twice()), io.BytesIO()
    model.compile("sgd", size, [size])
    model.save(file)
    with pytest.raises(ValueError, match="Unknown layer: Twice"):
        keras.models.load_model(file)
    loaded = keras.models.load_model(file, {"Twice": Twice, "size": size})
    assert loaded.test_on_batch(X, X) == model.test_on_batch(X, X)


def test_weights_load_by_name_or_not_at_all(tmp_path):
    source, other = small(layers.Dense(1, name="last")), small(layers.Dense(3, name="last"))
    source.save_weights(path := tmp_path / "w.h5")
    before = other.get_weights()
    with pytest.raises(ValueError, match="layer last"):
        other.load_weights(path)
    np.testing.assert_equal(other.get_weights(), before)
    other.load_weights(path, by_name=True, skip_mismatch=True)
    np.testing.assert_equal(other.get_weights(), source.get_weights()[:2] + before[2:])
    with pytest.raises(ValueError, match="only weights"):
        keras.models.load_model(path)
    with pytest.raises(ValueError, match="2 layers, but the model for 1"):
        small().load_weights(path)


def test_a_checkpoint_reaches_weights_that_a_graph_makes_later(tmp_path):
    source, late = (keras.Sequential([layers.Dense(2)]) for _ in range(2))
    expected = source.predict(X)
    source.save_weights(tmp_path / "w")
    late.load_weights(tf.train.latest_checkpoint(tmp_path))
    assert_allclose(late.predict(X), expected)
    source.save(tmp_path / "m.h5")
    assert_allclose(keras.models.load_model(tmp_path / "m.h5").predict(X), expected)


def test_a_save_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    (model := small()).save(path := tmp_path / "m.h5")
    before = path.read_bytes()
    monkeypatch.setattr(h5py.Group, "__setitem__", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.save(path)
    monkeypatch.setattr("builtins.input", lambda _: "n")
    model.save(path, overwrite=False)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["m.h5"], before)
    with pytest.raises(FileNotFoundError, match=r"nowhere.+m\.h5"):
        model.save(tmp_path / "nowhere/m.h5")


@pytest.mark.parametrize("size", [0, 100, 9000])
def test_a_file_that_was_cut_short_is_named(tmp_path, size):
    (path := tmp_path / "cut.h5").write_bytes((FILES / "tf115/sequential.h5").read_bytes()[:size])
    with pytest.raises(OSError, match=r"cut\.h5 is damaged"):
        keras.models.load_model(path)


def test_very_many_names_are_split_over_attributes(tmp_path):
    model = small(*(layers.Dense(2, name=letter * 25_000) for letter in "abc"))
    model.save(tmp_path / "m.h5")
    np.testing.assert_equal(keras.models.load_model(tmp_path / "m.h5").get_weights(), model.get_weights())


def test_a_subclassed_model_comes_back_as_its_traces(eager, tmp_path):
    class Own(keras.Model):
        def __init__(self):
            super().__init__()
            self.inner = layers.LSTM(2, kernel_regularizer="l2")

        def call(self, x):
            return self.inner(x)

    with pytest.raises(ValueError, match="knows its inputs"):
        tf.saved_model.save(model := Own(), tmp_path)
    expected = model.predict(X)
    tf.saved_model.save(model, tmp_path)
    loaded = keras.models.load_model(tmp_path)
    assert_allclose(loaded.predict(X), expected, atol=1e-6)
    assert_allclose(loaded.losses, model.losses, rtol=1e-6)
    with pytest.raises(ValueError, match="no saved trace"):
        tf.saved_model.load_v2(tmp_path)(tf.zeros(2))


def test_a_saved_function_needs_its_variables_to_be_saved(eager, tmp_path):
    root, stray = tf.Module(), tf.Variable(1.0, name="stray")
    root.read = tf.function(lambda: stray + 1, [])
    with pytest.raises(AssertionError, match="stray"):
        tf.saved_model.save(root, tmp_path)
    assert not os.listdir(tmp_path)


def test_a_saved_model_of_1x_offers_its_signatures(eager, tmp_path):
    with tf.Graph().as_default(), tf.Session() as session:
        y = (x := tf.placeholder(tf.float32)) * tf.Variable(3.0)
        session.run(tf.global_variables_initializer())
        tf.saved_model.simple_save(session, tmp_path, {"x": x}, {"y": y})
    assert tf.saved_model.load_v2(tmp_path).signatures["serving_default"](x=tf.constant(2.0))["y"].numpy() == 6


def test_backend_functions_run_in_eager_mode(eager):
    model, backend = small(layers.Dense(1)), keras.backend
    (hidden,) = backend.function([model.input], [model.layers[0].output])([X])
    assert_allclose(hidden, model.layers[0](X), atol=1e-6)
    x, total = backend.placeholder(ndim=0), backend.variable(1)
    assert backend.function([x], [x + 1], [(total, x)])([4]) == [5]
    assert backend.eval(total) == 4


def test_standalone_keras_has_its_paths_names_and_formats(tmp_path):
    (script := tmp_path / "old.py").write_text(f"""
from keras.backend.tensorflow_backend import set_session
from keras.engine import InputSpec
from keras.engine.topology import Layer, get_source_inputs
from keras.layers.core import Dense
from keras.layers.merge import concatenate
from keras.models import Sequential, load_model
from keras.objectives import mse
from keras.preprocessing.sequence import pad_sequences
from keras.utils import np_utils
from keras.utils.vis_utils import plot_model
import keras.backend as K
K.set_image_dim_ordering("th")
model = Sequential([Dense(1, input_dim=1)])
model.save_weights({str(tmp_path / "weights")!r})
print(model.layers[0].name, np_utils.to_categorical([1]), K.image_dim_ordering(), K.image_data_format())
""")
    assert run(script) == "dense_1 [[0. 1.]] th channels_first\n"
    assert h5py.is_hdf5(tmp_path / "weights")


def test_standalone_keras_has_its_defaults_seeds_and_older_spellings():
    ours, real = json.loads(run(FILES / "idioms.py")), json.loads((FILES / "idioms.json").read_text())
    assert ours.keys() == real.keys()
    for name in real:
        assert_allclose(ours[name], real[name], atol=1e-5, err_msg=name)


@pytest.mark.parametrize("release", ["1.15", "2.0"])
def test_a_sequential_that_learnt_its_inputs_goes_on_training_from_hdf5(release, tmp_path):
    (script := tmp_path / "resume.py").write_text(f"""
import numpy as np, tensorflow as tf
columns, layers = tf.feature_column, tf.keras.layers
ids = columns.embedding_column(columns.categorical_column_with_identity("id", 4), 2)
x, y = np.random.rand(4, 3, 2).astype("float32"), np.random.rand(4, 1)
features = {{"size": x[:, 0, :1], "id": np.arange(4)[:, None]}}
for first, x in (layers.DenseFeatures([columns.numeric_column("size"), ids]), features), (layers.SimpleRNN(2), x):
    model = tf.keras.Sequential([first, layers.BatchNormalization(), layers.Dense(1)])
    model.compile(tf.keras.optimizers.Adam(0.1), "mse")
    model.fit(x, y, epochs=3, verbose=0)
    model.save({str(tmp_path / "model.h5")!r})
    again = tf.keras.models.load_model({str(tmp_path / "model.h5")!r})
    for each in model, again:
        each.train_on_batch(x, y)
    np.testing.assert_allclose(again.predict(x), model.predict(x), atol=1e-5)
    print("ok")
""")
    assert run("--tf", release, script) == "ok\nok\n"


def test_a_sequential_keeps_an_added_loss_in_hdf5(tmp_path):
    model = small(layers.Dense(2))
    model.add_loss(tf.reduce_sum(tf.square(model.layers[0].output)))
    model.compile("sgd", "mse")
    model.save(tmp_path / "model.h5")
    again = keras.models.load_model(tmp_path / "model.h5")
    assert_allclose(again.evaluate(X, X, verbose=0), model.evaluate(X, X, verbose=0), 1e-6)
    assert again.evaluate(X, X, verbose=0) > np.mean((again.predict(X) - X) ** 2) + 1e-3


def test_a_file_without_a_models_appended_variables_loads_the_others(tmp_path):
    class Scaled(keras.Model):
        def __init__(self, count):
            super().__init__()
            self.factors, self.dense = [], layers.Dense(2)
            self.factors.extend(tf.Variable(1.0) for _ in range(count))

        def call(self, x):
            return self.dense(x)

    without, model = small(Scaled(0)), small(Scaled(1))
    without.save_weights(tmp_path / "weights.h5")
    model.load_weights(tmp_path / "weights.h5")
    assert len(model.weights) == len(without.weights) + 1
    assert_allclose(model.predict(X), without.predict(X))


def test_a_model_of_a_graph_is_told_how_to_become_a_saved_model(tmp_path):
    with pytest.raises(NotImplementedError, match="enable_eager_execution"):
        small().save(tmp_path / "model", save_format="tf")
    assert not list(tmp_path.iterdir())
