"""Keras's `fit`, `evaluate` and `predict`. Real TensorFlow runs this file too, so it suits Python 3.7.

    stillflow run --tf 1.15 benchmarks/keras_workloads.py [MODEL...]
    tf115/bin/python benchmarks/keras_workloads.py [MODEL...]

Times are in seconds. The two fits include tracing and compiling, and the rest are the best of three.
"""

import json
import sys
import time

import numpy as np
import tensorflow as tf

EPOCHS, MANY_EPOCHS = 10, 100
layers = tf.keras.layers


def dense(features, hidden, classes):
    return [
        layers.Dense(hidden, "relu", input_shape=(features,)),
        layers.Dense(hidden, "relu"),
        layers.Dense(classes, "softmax"),
    ]


MODELS = {
    "small": (lambda: dense(20, 32, 3), (8000, 20)),
    "mnist": (
        lambda: [layers.Dense(128, "relu", input_shape=(784,)), layers.Dropout(0.2), layers.Dense(10, "softmax")],
        (8000, 784),
    ),
    "lstm": (lambda: [layers.LSTM(32, input_shape=(20, 8)), layers.Dense(3, "softmax")], (1600, 20, 8)),
}


def seconds(action):
    start = time.perf_counter()
    action()
    return round(time.perf_counter() - start, 4)


def measure(name):
    make, shape = MODELS[name]
    x = np.random.RandomState(0).randn(*shape).astype("float32")
    y = x.reshape(len(x), -1)[:, :3].argmax(1)
    model = tf.keras.Sequential(make())
    model.compile("adam", "sparse_categorical_crossentropy", ["accuracy"])
    found = {"model": name, "first fit": seconds(lambda: model.fit(x, y, epochs=EPOCHS, verbose=0))}
    actions = {
        "epoch": lambda: model.fit(x, y, verbose=0),
        "evaluate": lambda: model.evaluate(x, y, verbose=0),
        "predict": lambda: model.predict(x),
        "100 train_on_batch": lambda: [model.train_on_batch(x[:32], y[:32]) for _ in range(100)],
    }
    found.update({label: min(seconds(action) for _ in range(3)) for label, action in actions.items()})
    found["long fit"] = seconds(lambda: model.fit(x, y, epochs=MANY_EPOCHS, verbose=0))
    found["late epoch"] = min(seconds(actions["epoch"]) for _ in range(3))
    return dict(found, accuracy=round(float(model.evaluate(x, y, verbose=0)[1]), 3))


if __name__ == "__main__":
    for chosen in sys.argv[1:] or MODELS:
        print(json.dumps(measure(chosen)))
