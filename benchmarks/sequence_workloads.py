"""Word vectors, decoders and CTC in sessions. Real TensorFlow runs this file too, so it suits Python 3.7."""

import numpy as np
import tensorflow as tf
import timing
from recurrent_workloads import initializer
from workloads import measure, random


def word2vec(words=50_000, width=128, batch=128):
    centres, contexts = tf.placeholder(tf.int32, [batch]), tf.placeholder(tf.int32, [batch, 1])
    vectors = tf.Variable(random.uniform(-1, 1, (words, width)).astype(np.float32))
    weights, biases = tf.Variable(initializer((words, width))), tf.Variable(tf.zeros([words]))
    noise = tf.nn.log_uniform_candidate_sampler(tf.cast(contexts, tf.int64), 1, 64, True, words, seed=1)
    inputs = tf.nn.embedding_lookup(vectors, centres)
    loss = tf.reduce_mean(tf.nn.nce_loss(weights, biases, contexts, inputs, 64, words, sampled_values=noise))
    pairs = (words ** random.rand(64, 2, batch)).astype(np.int32) - 1
    feeds = [{centres: first, contexts: second[:, None]} for first, second in pairs]
    return loss, tf.train.GradientDescentOptimizer(0.1).minimize(loss), feeds


def translator(units, words, batch, lengths):
    """An encoder and a decoder with attention. Each length is one batch, padded to its longest sequence."""
    seq2seq, cells = tf.contrib.seq2seq, tf.nn.rnn_cell
    source, target = tf.placeholder(tf.int32, [None, None]), tf.placeholder(tf.int32, [None, None])
    used = tf.placeholder(tf.int32, [None])
    with tf.variable_scope("model", initializer=initializer):
        table = tf.get_variable("table", [words, units])
        inputs, answers = tf.nn.embedding_lookup(table, source), tf.nn.embedding_lookup(table, target[:, :-1])
        memory, state = tf.nn.dynamic_rnn(cells.LSTMCell(units), inputs, used, dtype=tf.float32)
        cell = seq2seq.AttentionWrapper(cells.LSTMCell(units), seq2seq.BahdanauAttention(units, memory, used), units)
        start = cell.zero_state(tf.shape(source)[0], tf.float32).clone(cell_state=state)
        decoder = seq2seq.BasicDecoder(cell, seq2seq.TrainingHelper(answers, used), start, tf.layers.Dense(words))
        logits = seq2seq.dynamic_decode(decoder)[0].rnn_output
    loss = seq2seq.sequence_loss(logits, target[:, 1:], tf.sequence_mask(used, dtype=tf.float32))
    feeds = [
        {
            source: random.randint(words, size=(batch, length)).astype(np.int32),
            target: random.randint(words, size=(batch, length + 1)).astype(np.int32),
            used: np.append(random.randint(length // 2, length, batch - 1), length).astype(np.int32),
        }
        for length in lengths
    ]
    return loss, tf.train.AdamOptimizer(1e-5).minimize(loss), feeds


def transcriber(steps=100, batch=32, classes=29, labels=20):
    x = tf.placeholder(tf.float32, [steps, batch, 16])
    logits = tf.layers.dense(x, classes, kernel_initializer=initializer)
    places = np.argwhere(np.ones((batch, labels)))
    text = tf.SparseTensor(places, random.randint(classes - 1, size=len(places)).astype(np.int32), [batch, labels])
    loss = tf.reduce_mean(tf.nn.ctc_loss(text, logits, [steps] * batch))
    feeds = [{x: random.randn(steps, batch, 16).astype(np.float32)} for _ in range(16)]
    return loss, tf.train.AdamOptimizer(1e-5).minimize(loss), feeds


WORKLOADS = {
    "word2vec 50,000 x 128": (word2vec, 8000, True),
    "attention decoder 32": (lambda: translator(32, 100, 16, [12] * 16), 2000, True),
    "attention decoder 128, changing lengths": (lambda: translator(128, 1000, 32, range(10, 26)), 320, True),
    "CTC, 100 steps": (transcriber, 400, True),
}

if __name__ == "__main__":
    timing.main(WORKLOADS, measure)
