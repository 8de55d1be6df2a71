"""Hands a trained model, with a recurrent layer and batch normalisation, between TensorFlow 1.15 and stillflow.

`relay.py NEW` trains it and writes it as a frozen graph, a MetaGraph and a SavedModel. `relay.py NEW OLD` loads each of
those from OLD, checks its outputs, and writes it again. Either runs it; TensorFlow made the folder `tf115` beside it.
"""

import os
import shutil
import sys

import numpy as np

X = np.sin(np.arange(24.0)).reshape(3, 4, 2)
FEEDS = {"x:0": X, "lengths:0": [4, 1, 3]}


def model(tf):
    x, lengths = tf.placeholder(tf.float32, [None, None, 2], "x"), tf.placeholder(tf.int32, [None], "lengths")
    _, state = tf.nn.dynamic_rnn(tf.nn.rnn_cell.LSTMCell(3), x, lengths, dtype=tf.float32)
    normal = tf.layers.batch_normalization(state.h, momentum=0.5, training=tf.placeholder_with_default(False, [], "on"))
    with tf.variable_scope("head", use_resource=True):
        y = tf.layers.dense(normal, 2)
    return tf.identity(y, "y")


def write_frozen(tf, session, folder):
    frozen = tf.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
    tf.train.write_graph(frozen, folder, "frozen.pb", as_text=False)


def write_meta(tf, session, folder):
    tf.train.Saver().save(session, os.path.join(folder, "model"), write_state=False)


def write_saved(tf, session, folder):
    x, lengths, y = map(session.graph.get_tensor_by_name, ["x:0", "lengths:0", "y:0"])
    tf.saved_model.simple_save(session, os.path.join(folder, "saved"), {"x": x, "lengths": lengths}, {"y": y})


def read_frozen(tf, session, folder):
    with open(os.path.join(folder, "frozen.pb"), "rb") as file:
        tf.import_graph_def(tf.GraphDef.FromString(file.read()), name="")


def read_meta(tf, session, folder):
    tf.train.import_meta_graph(os.path.join(folder, "model.meta")).restore(session, os.path.join(folder, "model"))


def read_saved(tf, session, folder):
    signatures = tf.saved_model.loader.load(session, ["serve"], os.path.join(folder, "saved")).signature_def
    assert signatures["serving_default"].outputs["y"].name == "y:0"


def train(tf, folder):
    os.makedirs(folder)
    with tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(1)
        loss = tf.reduce_sum(tf.square(model(tf) - X[:, 0]))
        with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
            step = tf.train.GradientDescentOptimizer(0.05).minimize(loss)
        session.run(tf.global_variables_initializer())
        for _ in range(5):
            session.run(step, {**FEEDS, "on:0": True})
        values = session.run(tf.global_variables())
        np.save(os.path.join(folder, "y.npy"), session.run("y:0", FEEDS))
    for write in write_frozen, write_meta, write_saved:
        with tf.Graph().as_default(), tf.Session() as session:
            model(tf)
            for variable, value in zip(tf.global_variables(), values):
                variable.load(value)
            write(tf, session, folder)


def hand_on(tf, folder, source):
    os.makedirs(folder)
    expected = np.load(shutil.copy(os.path.join(source, "y.npy"), folder))
    for read, write in (read_frozen, write_frozen), (read_meta, write_meta), (read_saved, write_saved):
        with tf.Graph().as_default(), tf.Session() as session:
            read(tf, session, source)
            np.testing.assert_allclose(session.run("y:0", FEEDS), expected, rtol=1e-5, atol=1e-6)
            write(tf, session, folder)


if __name__ == "__main__":
    import tensorflow

    (hand_on if sys.argv[2:] else train)(tensorflow, *sys.argv[1:])
    print("the model is in", sys.argv[1])
