"""Hands a trained wide and deep model, whose variables are partitioned, between TensorFlow 1.15 and stillflow.

`relay.py write FOLDER` makes a SavedModel, and `relay.py check FOLDER` holds one to the outputs stored in it: as a
graph, and as a checkpoint for the same columns. Either runs it. TensorFlow made the folder `tf115`
beside it, of which the graph is left out for its size.
"""

import json
import os
import sys

import numpy as np

FEEDS = {"age:0": [17.0, 35.0, 64.0], "job:0": ["cook", "", "nurse"], "tags:0": [[1, 2], [-1, -1], [2, -1]]}


def model(tf):
    columns = tf.feature_column
    features = {
        "age": tf.placeholder(tf.float32, [None], "age"),
        "job": tf.placeholder(tf.string, [None], "job"),
        "tags": tf.placeholder(tf.int64, [None, 2], "tags"),
    }
    ages = columns.bucketized_column(columns.numeric_column("age"), [18, 40])
    job = columns.categorical_column_with_hash_bucket("job", 5)
    tags = columns.categorical_column_with_identity("tags", 3)
    wide = columns.linear_model(features, [ages, job, columns.crossed_column([ages, "job"], 7)])
    with tf.variable_scope("deep", partitioner=tf.fixed_size_partitioner(2)):
        deep = columns.input_layer(features, [columns.embedding_column(tags, 2), columns.indicator_column(ages)])
        logits = tf.add(wide, tf.layers.dense(deep, 1))
    loss = tf.reduce_sum(tf.square(tf.identity(logits, "logits") - [[1], [0], [2]]))
    return tf.group(tf.train.AdagradOptimizer(0.3).minimize(loss), name="step")


def outputs(session):
    """Before and after one more step, which needs the optimizer's state too."""
    before = session.run("logits:0", FEEDS).tolist()
    session.run("step", FEEDS)
    return [before, session.run("logits:0", FEEDS).tolist()]


def write(tf, folder):
    with tf.Graph().as_default(), tf.Session() as session:
        step = model(tf)
        session.run(tf.global_variables_initializer())
        session.run(step, FEEDS)
        builder = tf.saved_model.Builder(folder)
        builder.add_meta_graph_and_variables(session, ["serve"], strip_default_attrs=True)
        builder.save()
        with open(os.path.join(folder, "outputs.json"), "w") as file:
            json.dump(outputs(session), file)


def check(tf, folder):
    with open(os.path.join(folder, "outputs.json")) as file:
        expected = json.load(file)
    with tf.Graph().as_default(), tf.Session() as session:
        tf.saved_model.loader.load(session, ["serve"], folder)
        np.testing.assert_allclose(outputs(session), expected, atol=1e-5)
    with tf.Graph().as_default(), tf.Session() as session:
        model(tf)
        tf.train.Saver().restore(session, os.path.join(folder, "variables", "variables"))
        np.testing.assert_allclose(outputs(session), expected, atol=1e-5)


if __name__ == "__main__":
    import tensorflow

    {"write": write, "check": check}[sys.argv[1]](tensorflow, sys.argv[2])
    print("the model is in", sys.argv[2])
