"""Recurrent networks in sessions. Real TensorFlow runs this file too, so it suits Python 3.7."""

import numpy as np
import tensorflow as tf
import timing
from workloads import dense, measure, random

cells = tf.nn.rnn_cell


def initializer(shape, dtype=None, partition_info=None):
    return (random.randn(*shape) / np.sqrt(shape[0])).astype(np.float32)


def sequences(cell, batch, width, lengths, masked=False):
    """Predicts a class at every step. Each length is one batch, of which `masked` leaves out a part."""
    x, y = tf.placeholder(tf.float32, [None, None, width]), tf.placeholder(tf.int32, [None, None])
    used = tf.placeholder(tf.int32, [None])
    with tf.variable_scope("model", initializer=initializer):
        outputs, _ = tf.nn.dynamic_rnn(cell, x, used if masked else None, dtype=tf.float32)
    logits = dense(tf.reshape(outputs, [-1, cell.output_size]), [cell.output_size, 10], None)
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(logits=logits, labels=tf.reshape(y, [-1])))
    feeds = [
        {
            x: random.rand(batch, length, width).astype(np.float32),
            y: random.randint(10, size=(batch, length)).astype(np.int32),
            used: np.append(random.randint(length // 2, length, batch - 1), length).astype(np.int32),
        }
        for length in lengths
    ]
    return loss, tf.train.AdamOptimizer(1e-5).minimize(loss), feeds


def changing_lengths(shortest, longest):
    return random.permutation(np.arange(shortest, longest))


def small_lstm():
    return sequences(cells.LSTMCell(20), 4, 8, [10] * 16)


def small_gru():
    return sequences(cells.GRUCell(32), 8, 8, [20] * 16, masked=True)


def stacked():
    return cells.MultiRNNCell([cells.LSTMCell(128) for _ in range(2)])


def large_lstm():
    return sequences(stacked(), 64, 64, [50] * 16)


def small_changing():
    return sequences(cells.LSTMCell(32), 8, 8, changing_lengths(5, 305), masked=True)


def large_changing():
    return sequences(stacked(), 32, 64, changing_lengths(10, 130), masked=True)


WORKLOADS = {
    "LSTM 20": (small_lstm, 12_000, False),
    "LSTM 20, loss fetched": (small_lstm, 12_000, True),
    "GRU 32 with lengths, loss fetched": (small_gru, 6000, True),
    "LSTM 2 x 128": (large_lstm, 400, False),
    "LSTM 32, changing lengths": (small_changing, 1200, True),
    "LSTM 2 x 128, changing lengths": (large_changing, 480, True),
}

if __name__ == "__main__":
    timing.main(WORKLOADS, measure)
