"""Wide and deep on the UCI census data. Real TensorFlow runs this file too, so it suits Python 3.7.

    stillflow run --tf 1.15 benchmarks/estimators.py FOLDER [COPIES]
    tf115/bin/python benchmarks/estimators.py FOLDER [COPIES]

The folder holds adult.data.gz and adult.test.gz. The rows are streamed from CSV files. With COPIES, the model makes one
pass over a file that holds the training rows that many times, which shows how time and memory grow.
"""

import gzip
import json
import os
import sys
import tempfile
import time

import tensorflow as tf
from timing import peak_megabytes

EPOCHS, BATCH = 10, 40
HEADER = """age workclass fnlwgt education education_num marital_status occupation relationship race gender
capital_gain capital_loss hours_per_week native_country income"""
NAMES = HEADER.split()
NUMBERS = ["age", "fnlwgt", "education_num", "capital_gain", "capital_loss", "hours_per_week"]


def rows_of(path):
    with gzip.open(path, "rt") as file:
        return [line.strip().rstrip(".").split(", ") for line in file if "," in line]


def write(path, rows, copies=1):
    with open(path, "w") as file:
        for _ in range(copies):
            file.writelines(",".join(row) + "\n" for row in rows)
    return path


def input_fn(path, epochs=1, shuffle=False):
    def parse(lines):
        fields = tf.io.decode_csv(lines, [[0] if name in NUMBERS else [""] for name in NAMES])
        features = {name: fields[place] for place, name in enumerate(NAMES)}
        return features, tf.equal(features.pop("income"), ">50K")

    def read():
        lines = tf.data.TextLineDataset(path)
        return (lines.shuffle(10000) if shuffle else lines).repeat(epochs).batch(BATCH).map(parse)

    return read


def wide_and_deep(folder, rows):
    column = tf.feature_column
    numbers = [column.numeric_column(name) for name in NUMBERS if name != "fnlwgt"]
    listed = [
        column.categorical_column_with_vocabulary_list(name, sorted({row[NAMES.index(name)] for row in rows}))
        for name in ("education", "marital_status", "relationship", "workclass")
    ]
    occupation = column.categorical_column_with_hash_bucket("occupation", 1000)
    ages = column.bucketized_column(numbers[0], [18, 25, 30, 35, 40, 45, 50, 55, 60, 65])
    crosses = [column.crossed_column([*more, "education", "occupation"], 1000) for more in ([], [ages])]
    return tf.estimator.DNNLinearCombinedClassifier(
        folder,
        linear_feature_columns=[*listed, occupation, ages, *crosses],
        dnn_feature_columns=[*numbers, *map(column.indicator_column, listed), column.embedding_column(occupation, 8)],
        dnn_hidden_units=[100, 75, 50, 25],
    )


def main(data, copies=None):
    figures = {}

    def timed(name, function):
        wall, cpu = time.perf_counter(), time.process_time()
        result = function()
        figures[name] = {"seconds": round(time.perf_counter() - wall, 2), "cpu": round(time.process_time() - cpu, 2)}
        return result

    rows, test_rows = (rows_of(os.path.join(data, name)) for name in ("adult.data.gz", "adult.test.gz"))
    with tempfile.TemporaryDirectory() as folder:
        train = write(os.path.join(folder, "train.csv"), rows, int(copies or 1))
        test = write(os.path.join(folder, "test.csv"), test_rows)
        model = wide_and_deep(os.path.join(folder, "model"), rows)
        timed("train", lambda: model.train(input_fn(train, 1 if copies else EPOCHS, shuffle=True)))
        metrics = timed("evaluate", lambda: model.evaluate(input_fn(train if copies else test)))
        count = timed("predict", lambda: sum(1 for _ in model.predict(input_fn(train if copies else test))))
    figures.update(rows=count, memory=round(peak_megabytes()))
    print(json.dumps({**figures, **{name: round(float(metrics[name]), 4) for name in ("auc", "accuracy")}}))


if __name__ == "__main__":
    main(*sys.argv[1:])
