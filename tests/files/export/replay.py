"""Runs exported graphs in TensorFlow 1.15: `python replay.py FILE`, on what `tests/transcripts.py` wrote.

A few cases differ by design: the bytes of images, files that are gone, the random numbers of early releases, and the
limits in docs/exporting.md.
"""

import pickle
import sys

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import tensor_pb2


def array(data):
    return tf.make_ndarray(tensor_pb2.TensorProto.FromString(data))


def replay(graph_def, runs):
    with tf.Graph().as_default():
        tf.import_graph_def(tf.GraphDef.FromString(graph_def), name="")
        with tf.Session(config=tf.ConfigProto(allow_soft_placement=True, operation_timeout_in_ms=20000)) as session:
            for wanted, fed in runs:
                results = session.run({name: name for name in wanted}, {name: array(x) for name, x in fed.items()})
                for name in filter(wanted.get, wanted):
                    theirs, ours = np.asarray(results[name]), array(wanted[name])
                    assert theirs.shape == ours.shape, (name, theirs.shape, ours.shape)
                    if ours.dtype.kind in "fc":
                        tolerance = 1e-2 if ours.itemsize == 2 else 1e-4
                        scale = np.abs(ours[np.isfinite(ours)]).max(initial=0.1)
                        np.testing.assert_allclose(theirs, ours, tolerance, tolerance * scale, err_msg=name)
                    else:
                        assert theirs.tolist() == ours.tolist(), (name, theirs, ours)


def main(path):
    with open(path, "rb") as file:
        transcripts = pickle.load(file)
    failures = 0
    for name, loose, graph_def, runs in transcripts:
        try:
            replay(graph_def, runs)
        except Exception as error:
            failures += 1
            reason = " ".join(str(error).split())[:260]
            print("{}{}\n    {}: {}".format("(any shape) " * loose, name, type(error).__name__, reason), flush=True)
    print(len(transcripts) - failures, "of", len(transcripts), "graphs give the same results")


main(sys.argv[1])
