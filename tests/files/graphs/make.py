"""Writes this folder's graphs with real TensorFlow, and what they compute there. Run it on 0.12, 1.4, 1.15 and 2.0.

Each model leaves a gzipped MetaGraph, and the losses of a few steps of training from its seeded initial values.
"""

import gzip
import json
from pathlib import Path

import numpy as np
import tensorflow

tf = tensorflow.compat.v1 if tensorflow.__version__.startswith("2.") else tensorflow
RELEASE = ".".join(tensorflow.__version__.split(".")[:2])
HERE = Path(__file__).parent
CELLS = tf.nn.rnn_cell


def weights(*shape):
    return tf.Variable(tf.random_normal(shape, stddev=0.5))


def inputs():
    return tf.placeholder(tf.float32, [None, 4, 2], name="x")


def recurrent():
    """Embeddings, two recurrent layers, dropout, sequence lengths, and batch normalization under a flag."""
    x, training = inputs(), tf.placeholder_with_default(False, [], name="training")
    ids = tf.argmax(x, 2)
    lengths = 2 + tf.cast(x[:, 0, 0] > 0, tf.int32)
    embedded = tf.nn.embedding_lookup(weights(2, 2), ids) + x
    keep = tf.cond(training, lambda: tf.constant(0.8), lambda: tf.constant(1.0))
    outputs, _ = tf.nn.dynamic_rnn(CELLS.BasicLSTMCell(2), embedded, lengths, dtype=tf.float32, scope="first")
    outputs = tf.nn.dropout(outputs, keep)
    images = tf.layers.batch_normalization(outputs[:, :, None, :], training=training, fused=True)
    _, state = tf.nn.dynamic_rnn(CELLS.BasicRNNCell(2), images[:, :, 0, :], dtype=tf.float32, scope="second")
    return tf.layers.batch_normalization(state, training=training)


def resources():
    x, training = inputs(), tf.placeholder_with_default(False, [], name="training")
    with tf.variable_scope("model", use_resource=True):
        x = tf.layers.batch_normalization(
            x + tf.gather(tf.get_variable("table", [2, 2]), tf.argmax(x, 2)), training=training
        )
        copy = tf.get_variable("copy", initializer=tf.get_variable("original", [2]).initialized_value() * 2)
        return tf.nn.dynamic_rnn(CELLS.BasicRNNCell(2), x, dtype=tf.float32)[0][:, -1] * copy


def nested():
    """A branch in a loop in a loop in a branch."""
    x, w = inputs(), weights(2)

    def row(rows):
        def step(total, item):
            return tf.cond(item[0] > 0, lambda: tf.tanh(total * w + item), lambda: total * item)

        return tf.scan(step, rows * w, tf.ones([2]))[-1]

    return tf.cond(x[0, 0, 0] > 0, lambda: tf.map_fn(row, x), lambda: x[:, 0] * w)


def growing():
    """A loop whose data ends it, with a variable that changes shape, an array that grows, and an update."""
    x, w, passes = inputs(), weights(2), tf.Variable(0.0, trainable=False)

    def body(i, joined, array):
        with tf.control_dependencies([tf.assign_add(passes, 0.01)]):
            return i + 1, tf.concat([joined, x[:, :1] * w], 1), array.write(i, tf.sin(x[:, 1] * w))

    start = 0, x[:, :1], tf.TensorArray(tf.float32, 0, dynamic_size=True)
    shapes = tf.TensorShape([]), tf.TensorShape([None, None, 2]), tf.TensorShape(None)
    count, joined, array = tf.while_loop(lambda i, *_: tf.cast(i, tf.float32) < x[0, 0, 0] + 3, body, start, shapes)
    with tf.control_dependencies([count]):
        return tf.reduce_sum(joined, 1) * tf.reduce_sum(array.stack(), 0) + (passes._ref() + 0)


def early():
    """What 0.12 can do: its first forms of variables, concatenation, stacks and tensor arrays."""
    x = inputs()
    outputs, _ = tf.nn.dynamic_rnn(CELLS.GRUCell(2), x * weights(2), tf.fill(tf.shape(x)[:1], 3), dtype=tf.float32)
    return tf.nn.elu(tf.reduce_sum(outputs, 1))


def functions():
    """Branches, loops and calls as functions, with tensor lists. Only the call is differentiated."""
    tf.enable_control_flow_v2()
    x, w, calls = inputs(), weights(2), tf.Variable(0.0, trainable=False)

    @tensorflow.function
    def squash(y):
        calls.assign_add(0.1)
        return tf.tanh(y * w) + calls

    y = tf.cond(x[0, 0, 0] > 0, lambda: x * w, lambda: tf.sin(x))
    states = tf.nn.dynamic_rnn(CELLS.BasicRNNCell(2), x, dtype=tf.float32)[0]
    return squash(tf.stop_gradient(states + y)[:, -1])


def write(model):
    with tf.Graph().as_default() as graph, tf.Session() as session:
        tf.set_random_seed(1)
        loss = tf.reduce_mean(tf.square(tf.identity(model(), "y") - [0.5, -0.25]), name="loss")
        with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
            tf.add_to_collection("train_op", tf.train.AdamOptimizer(0.05).minimize(loss))
        start = tf.global_variables_initializer()
        message = tf.train.Saver().export_meta_graph()
        message.meta_info_def.ClearField("stripped_op_list")
        session.run(start)
        x = np.sin(np.arange(5 * 3 * 4 * 2) * 1.3 + 1).reshape(5, 3, 4, 2).round(2)
        flags = {"training:0": True} if "training" in [op.name for op in graph.get_operations()] else {}
        losses = [session.run([loss, tf.get_collection("train_op")], dict(flags, **{"x:0": rows}))[0] for rows in x]
        expected = {"x": x.tolist(), "flags": flags, "losses": np.array(losses).tolist()}
        expected["y"] = session.run("y:0", {"x:0": x[0]}).tolist()
        name = model.__name__ + "-" + RELEASE
        if model is recurrent and RELEASE == "1.15":
            frozen = tf.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
            pack(name + ".pbtxt.gz", str(tf.graph_util.remove_training_nodes(frozen, ["y"])).encode())
        pack(name + ".meta.gz", message.SerializeToString())
        (HERE / (name + ".json")).write_text(json.dumps(expected) + "\n")


def pack(name, data):
    with gzip.GzipFile(str(HERE / name), "wb", mtime=0) as file:
        file.write(data)


MODELS = {"0.12": [early], "1.4": [nested], "1.15": [recurrent, resources, nested, growing], "2.0": [functions]}
for model in MODELS[RELEASE]:
    write(model)
