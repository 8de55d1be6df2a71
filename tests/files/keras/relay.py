"""Passes Keras models and SavedModels between TensorFlow and stillflow. Either can run either command.

relay.py write FOLDER    saves each model in each format, and what it predicts before and after one more step
relay.py read FOLDER     loads the files, and checks that the models do the same
"""

import json
import os
import sys

import numpy as np
import tensorflow as tf

keras, layers = tf.keras, tf.keras.layers
IS_2 = tf.__version__.startswith("2")
X = np.linspace(-1, 1, 24, dtype="float32").reshape(4, 3, 2)
Y = np.eye(2, dtype="float32")[[0, 1, 1, 0]]


def sequential():
    first = layers.Conv1D(2, 2, activation="tanh", input_shape=(3, 2), kernel_regularizer=keras.regularizers.l2(0.1))
    model = keras.Sequential([first, layers.BatchNormalization(), layers.Flatten(), layers.Dense(2, "softmax")])
    model.compile(keras.optimizers.Adam(0.05), "categorical_crossentropy", ["accuracy"])
    return model


def functional():
    inner = keras.Sequential([layers.Dense(2, "tanh", input_shape=(2,), name="shared")], name="inner")
    x = keras.Input((3, 2), name="x")
    y = inner(layers.GlobalAveragePooling1D()(x))
    model = keras.Model(x, layers.Dense(2, name="last")(layers.Concatenate()([y, inner(y)])))
    model.compile(keras.optimizers.RMSprop(0.05), keras.losses.MeanSquaredError(), [keras.metrics.MeanAbsoluteError()])
    return model


class Affine(tf.Module):
    def __init__(self):
        self.scale = tf.Variable([2.0, 3.0])
        self.parts = [tf.Variable(1.0, trainable=False)]

    @tf.function(input_signature=[tf.TensorSpec([None, 2], tf.float32)])
    def __call__(self, x):
        return x * self.scale + self.parts[0]

    @tf.function
    def shift(self, by, twice=False):
        return {"now": self.parts[0].assign_add(by * 2 if twice else by)}


def write(folder):
    os.makedirs(folder, exist_ok=True)
    expected = {}
    for make in sequential, functional:
        model, stem = make(), os.path.join(folder, make.__name__)
        model.train_on_batch(X, Y)
        model.save(stem + ".h5")
        model.save_weights(stem)
        if IS_2 and make is sequential:
            model.save(stem + "_saved")
        before = model.predict(X).tolist()
        model.train_on_batch(X, Y)
        expected[make.__name__] = [before, model.predict(X).tolist()]
    if IS_2:
        module = Affine()
        module.shift(tf.constant(1.0))
        module.shift(tf.constant(0.5), True)
        tf.saved_model.save(module, os.path.join(folder, "module"), module.__call__)
    with open(os.path.join(folder, "expected.json"), "w") as file:
        json.dump(expected, file)


def close(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def read(folder):
    with open(os.path.join(folder, "expected.json")) as file:
        expected = json.load(file)
    for make in sequential, functional:
        stem, (before, after) = os.path.join(folder, make.__name__), expected[make.__name__]
        model = keras.models.load_model(stem + ".h5")
        close(model.predict(X), before)
        model.train_on_batch(X, Y)
        close(model.predict(X), after)
        for path in stem + ".h5", stem:
            model = make()
            model.load_weights(path)
            close(model.predict(X), before)
    if IS_2 and os.path.exists(os.path.join(folder, "module")):
        read_saved_models(folder, expected["sequential"][0])


def read_saved_models(folder, predicted):
    module = tf.saved_model.load(os.path.join(folder, "module"))
    close(module(tf.constant([[1.0, 1.0]])), [[5, 6]])
    close(module.shift(tf.constant(1.0), True)["now"], 5)
    close(module.shift(tf.constant(1.0))["now"], 6)
    module.scale.assign([1.0, 0.0])
    close(module.signatures["serving_default"](x=tf.constant([[1.0, 1.0]]))["output_0"], [[7, 6]])
    assert module.scale.trainable and not module.parts[0].trainable
    path = os.path.join(folder, "sequential_saved")
    loaded = tf.saved_model.load(path)
    close(loaded(tf.constant(X)), predicted)
    (served,) = loaded.signatures["serving_default"](tf.constant(X)).values()
    close(served, predicted)
    assert (len(loaded.variables), len(loaded.trainable_variables)) == (8, 6)
    close(keras.models.load_model(path).predict(X), predicted)


if __name__ == "__main__":
    {"write": write, "read": read}[sys.argv[1]](sys.argv[2])
    print("ok")
