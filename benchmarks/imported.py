"""Times a training step of an LSTM that was imported from a MetaGraph, beside the same model built in place.

tf115/bin/python imported.py FOLDER      # writes the MetaGraphs, and times TensorFlow
stillflow run imported.py FOLDER
"""

import os
import sys
import time

import numpy as np
import tensorflow as tf

BATCH, STEPS, WIDTH, UNITS, WORDS = 32, 30, 32, 64, 200


def build(with_lengths):
    ids = tf.placeholder(tf.int32, [None, STEPS], name="ids")
    lengths = tf.count_nonzero(ids, 1, dtype=tf.int32) if with_lengths else None
    embedded = tf.nn.embedding_lookup(tf.get_variable("table", [WORDS, WIDTH]), ids)
    outputs, _ = tf.nn.dynamic_rnn(tf.nn.rnn_cell.BasicLSTMCell(UNITS), embedded, lengths, dtype=tf.float32)
    loss = tf.losses.sparse_softmax_cross_entropy(ids, tf.layers.dense(outputs, WORDS))
    tf.identity(loss, "loss")
    tf.train.AdamOptimizer().minimize(loss, name="train")
    tf.global_variables_initializer()


def milliseconds():
    feeds = {"ids:0": np.random.RandomState(0).randint(WORDS, size=(BATCH, STEPS))}
    with tf.Session() as session:
        session.run("init")
        rounds = []
        for _ in range(8):
            start = time.perf_counter()
            for _ in range(50):
                session.run(["train", "loss:0"], feeds)
            rounds.append((time.perf_counter() - start) * 1000 / 50)
    return min(rounds)


for with_lengths in False, True:
    path = os.path.join(sys.argv[1], f"lstm-{with_lengths}.meta")
    with tf.Graph().as_default():
        build(with_lengths)
        if not os.path.exists(path):
            tf.train.export_meta_graph(path)
        built = milliseconds()
    with tf.Graph().as_default():
        tf.train.import_meta_graph(path)
        print(f"sequence lengths {with_lengths}: built {built:.2f} ms a step, imported {milliseconds():.2f}")
