"""Writes `keras224/`: `python standalone.py FOLDER`, with Keras 2.2.4 on TensorFlow 1.15."""

import json
import os
import sys

import keras
import numpy as np
import tensorflow as tf
from keras import layers

tf.enable_resource_variables()  # Otherwise a gradient may read a weight that its step has changed.
X = np.linspace(-1, 1, 24, dtype="float32").reshape(4, 3, 2)
os.makedirs(sys.argv[1], exist_ok=True)
os.chdir(sys.argv[1])
expected = {}
for name in "adam", "rmsprop":
    recurrent = layers.LSTM(2, input_shape=(3, 2)) if name == "adam" else layers.GRU(2, input_shape=(3, 2))
    double = layers.Lambda(eval("lambda x: 2 * x"), name="double")  # Its bytecode then names no file.
    model = keras.Sequential([recurrent, layers.Dense(1)] + [double] * (name == "rmsprop"))
    model.compile(name, "mse")
    model.train_on_batch(X, X[:, 0, :1])
    model.save(name + ".h5")
    before = model.predict(X).tolist()
    if name == "adam":  # Keras's own Adam races with its count of steps.
        model = tf.keras.models.load_model("adam.h5")
    model.train_on_batch(X, X[:, 0, :1])
    expected[name] = [before, model.predict(X).tolist()]
with open("expected.json", "w") as file:
    json.dump(expected, file)
with open("model.yaml", "w") as file:
    file.write(keras.models.load_model("adam.h5").to_yaml())
