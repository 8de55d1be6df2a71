"""Compares the SVM and the forest with scikit-learn's: `python benchmarks/classic_models.py ADULT_FOLDER MNIST_FOLDER`.

The first folder holds UCI's adult.data.gz and adult.test.gz. Times are CPU seconds.
"""

import argparse
import gzip
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import stillflow as tf

NUMBERS, CATEGORIES = [0, 2, 4, 10, 11, 12], [1, 3, 5, 6, 7, 8, 9, 13]


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def adult(folder):
    """Standardized numbers and indicators of the categories, with the labels, for training and then for testing."""
    tables = []
    for name in "adult.data.gz", "adult.test.gz":
        with gzip.open(folder / name, "rt") as file:
            tables.append(np.array([line.strip().split(", ") for line in file if ", " in line]))
    scaler = StandardScaler().fit(tables[0][:, NUMBERS].astype(float))
    encoder = OneHotEncoder(sparse_output=False).fit(tables[0][:, CATEGORIES])
    for table in tables:
        yield np.float32(
            np.c_[scaler.transform(table[:, NUMBERS].astype(float)), encoder.transform(table[:, CATEGORIES])]
        )
        yield np.int64(np.char.startswith(table[:, 14], ">"))


def compare_svms(x, y, folder, batch_size, epochs):
    with_ones = np.c_[x, np.ones(len(x))]

    def objective(w):
        return np.maximum(0, 1 - (2 * y - 1) * (with_ones @ w)).sum() + w @ w / 2

    with warnings.catch_warnings(action="ignore"):
        peer = LinearSVC(loss="hinge", fit_intercept=False, max_iter=100_000, random_state=0)
        _, theirs = timed(peer.fit, with_ones, y)
    column = tf.contrib.layers.real_valued_column("x", x.shape[1])
    model = tf.contrib.learn.SVM("id", [column], model_dir=folder, l2_regularization=1)
    features = {"id": np.arange(len(x)).astype(str), "x": x}
    _, ours = timed(model.fit, input_fn=tf.estimator.inputs.numpy_input_fn(features, y, batch_size, epochs, True))
    w = np.append(model.get_variable_value("linear/x/weight"), model.get_variable_value("linear/bias_weight"))
    print(
        f"SVM on adult, {epochs} epochs in batches of {batch_size}: objective {objective(w):.1f} in {ours:.1f} s;",
        end=" ",
    )
    print(f"scikit-learn {objective(peer.coef_[0]):.1f} in {theirs:.1f} s")


def compare_forests(name, x, y, test_x, test_y, folder, trees):
    peer, theirs = timed(RandomForestClassifier(trees, random_state=0).fit, x, y)
    sizes = {"num_trees": trees, "num_classes": int(y.max()) + 1, "num_features": x.shape[1]}
    params = tf.contrib.tensor_forest.python.tensor_forest.ForestHParams(**sizes)
    model = tf.contrib.tensor_forest.client.random_forest.TensorForestEstimator(params, model_dir=folder)
    _, ours = timed(model.fit, x=x, y=y, batch_size=1000)
    found, testing = timed(model.evaluate, x=test_x, y=test_y)
    print(
        f"{trees} trees on {name}: accuracy {found['accuracy']:.4f}, {ours:.1f} s to fit, {testing:.1f} s to test;",
        end=" ",
    )
    print(f"scikit-learn {peer.score(test_x, test_y):.4f}, {theirs:.1f} s to fit")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adult", type=Path)
    parser.add_argument("mnist", type=Path)
    parser.add_argument("--trees", type=int, default=20)
    options = parser.parse_args()
    census = list(adult(options.adult))
    train, _, test = tf.contrib.learn.datasets.mnist.read_data_sets(options.mnist, validation_size=0)
    digits = train.images, np.int64(train.labels), test.images, np.int64(test.labels)
    with tempfile.TemporaryDirectory() as folder:
        for batch_size in len(census[0]), 2000:
            compare_svms(*census[:2], f"{folder}/{batch_size}", batch_size, epochs=80)
        for name, data in ("adult", census), ("MNIST", digits):
            compare_forests(name, *data, f"{folder}/{name}", options.trees)


if __name__ == "__main__":
    main()
