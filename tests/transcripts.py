"""The oracle's graph cases as exported graphs, each with the runs that the case made and their results.

`python -m tests.transcripts FILE [PATTERN]` writes them down for `files/export/replay.py`.
"""

import copy
import pickle
import re
import sys
import textwrap
from unittest import mock

import numpy as np

import stillflow as tf
from stillflow.api import framework
from stillflow.core import releases
from tests.oracle import harness
from tests.test_graph_import import MODELS
from tests.test_oracle import recorded

EXTRA = {
    "training": """
        x, lengths = tf.placeholder_with_default(f(3, 4, 2), [None, None, 2]), feed([4, 1, 3])
        cell = tf.nn.rnn_cell.DropoutWrapper(tf.nn.rnn_cell.LSTMCell(3), output_keep_prob=0.8)
        y = tf.nn.dynamic_rnn(cell, x, lengths, dtype=tf.float32)[0]
        y = tf.layers.dense(tf.layers.batch_normalization(y, momentum=0.5, training=feed(True)), 2)
        loss = tf.reduce_sum(tf.square(y - x))
        with tf.control_dependencies(tf.get_collection("update_ops")):
            step = tf.train.AdamOptimizer(0.05).minimize(loss)
        [run([loss, step]) for _ in range(4)], run(tf.trainable_variables())
    """,
    "every gradient sees the weights from before the step": """
        y = tf.ones([64, 64])
        for _ in range(6):
            y = tf.layers.dense(y, 64, tf.tanh)
        step = tf.train.GradientDescentOptimizer(0.02).minimize(tf.reduce_sum(y[:2]))
        [run(step) for _ in range(2)], run(tf.trainable_variables())
    """,
    "loops in a branch in a loop, over rows that grow": """
        def inner(x):
            grow = lambda y: tf.concat([tf.sin(y), x], 0)
            return tf.reduce_sum(tf.while_loop(lambda y: tf.size(y) < 5, grow, [x], [tf.TensorShape([None])]))
        xs = f(4, 2)
        ys = tf.map_fn(lambda x: tf.cond(x[0] > 0, lambda: inner(x), lambda: x[1] * x[0]), xs)
        run([ys, tf.gradients(ys, xs)])
    """,
    "a function keeps its order": """
        v = tf.Variable(1.0, use_resource=True)
        def body(x):
            before = v + x
            v.assign(before * 2)
            v.assign_add(1.0)
            return before, v + 0
        y = tf.function(body, autograph=False)(f())
        run(y), run(y), run(v)
    """,
    "an empty tensor array": """
        empty = tf.TensorArray(tf.float32, 0, dynamic_size=True)
        run([empty.stack(), empty.write(0, f(2)).stack(), empty.size()])
    """,
    "printing": """
        x = f(2)
        run(tf.print("x is", x, [x]))
    """,
    "quantiles": """
        run(tf.distributions.Normal(0.0, 1.0).quantile(feed([0, 1e-30, 0.01, 0.4999, 0.5, 0.7, 0.999999, 1])))
    """,
    "rates and layouts": """
        x, w = f(1, 2, 5, 4), f(2, 2, 2, 1)
        y = tf.nn.depthwise_conv2d(x, w, [1, 1, 1, 1], "SAME", [2, 3], data_format="NCHW")
        y, tf.nn.convolution(f(1, 3, 4, 3, 1), f(2, 2, 1, 1, 2), "SAME", dilation_rate=[2, 1, 2])
    """,
}
"""What the oracle's table leaves out, but exporting could get wrong."""

for _model in MODELS:
    EXTRA[f"of the imported {_model}"] = f"""
        from tests.test_graph_import import meta_graph, train
        tf.train.import_meta_graph(meta_graph("{_model}"))
        session = tf.Session()
        session.run("init"), train(session, "{_model}")
    """


def _name(element, graph):
    return graph.as_graph_element(element).name


def transcript(case, loose=False, orders=2):
    """The graph, and for each run that succeeded the names of its fetches, its feeds, and its results."""
    graphs, runs, run = [], [], tf.Session.run

    def spy(session, fetches, feed_dict=None, **options):
        results = run(session, fetches, feed_dict, **options)
        graphs.append(session)
        pairs = zip(framework.flatten(fetches), framework.flatten(results), strict=True)
        wanted = {_name(fetch, session.graph): copy.deepcopy(result) for fetch, result in pairs}
        fed = {session.graph.as_graph_element(key): value for key, value in (feed_dict or {}).items()}
        runs.append(
            (wanted, {x.name: tf.make_ndarray(tf.make_tensor_proto(np.asarray(v), x.dtype)) for x, v in fed.items()})
        )
        return results

    with mock.patch.object(tf.Session, "run", spy):
        failed = "error" in harness.observe(tf, "tf.get_default_graph().seed = 1\n" + case, loose, orders)
    return None if failed or len(set(graphs)) != 1 else (graphs[0].graph, runs)


def _portable(arrays):
    return {
        name: x if x is None else tf.make_tensor_proto(np.asarray(x)).SerializeToString() for name, x in arrays.items()
    }


def cases():
    """The name, release and text of each. Those that call Python cannot run anywhere else."""
    listed = [(param.id, *param.values[:2]) for param in recorded()]
    listed += [(f"export {name}", harness.DEFAULT_RELEASE, textwrap.dedent(case)) for name, case in EXTRA.items()]
    left_out = "py_func|numpy_function|Dataset|StagingArea|whole model|fractional_|Accumulator|session_handle"
    return [entry for entry in listed if not re.search(left_out, entry[2])]


def main(path, pattern=""):
    written = []
    for name, release, case in cases():
        releases.select(releases.parse(release))
        for loose in (False, True) if re.search(pattern, name + case) else ():
            if found := transcript(case, loose):
                graph, runs = found
                message = graph.as_graph_def(add_shapes=loose).SerializeToString()
                written.append((name, loose, message, [tuple(map(_portable, run)) for run in runs]))
    with open(path, "wb") as file:
        pickle.dump(written, file, protocol=3)


if __name__ == "__main__":
    main(*sys.argv[1:])
