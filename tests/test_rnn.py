"""What the recorded cases cannot say about recurrent networks."""

import copy

import numpy as np
import pytest

import stillflow as tf
from tests.helpers import started

cells, layers = tf.nn.rnn_cell, tf.keras.layers


def test_one_cell_repeated_over_unequal_depths_gives_each_layer_its_weights():
    x = tf.constant(np.random.default_rng(0).normal(size=(2, 3, 5)))
    repeated = cells.MultiRNNCell([cells.DropoutWrapper(cells.LSTMCell(2))] * 3)
    distinct = cells.MultiRNNCell([cells.LSTMCell(2) for _ in range(3)])
    looped, _ = tf.nn.dynamic_rnn(repeated, x, dtype=tf.float64)
    unrolled, _ = tf.nn.static_rnn(repeated, tf.unstack(x, axis=1), dtype=tf.float64)
    expected, _ = tf.nn.dynamic_rnn(distinct, x, dtype=tf.float64, scope="other")

    names = [f"rnn/multi_rnn_cell/cell_{i}/lstm_cell/{part}:0" for i in range(3) for part in ("kernel", "bias")]
    assert [v.name for v in tf.global_variables("rnn")] == [v.name for v in repeated.weights] == names
    session = started()
    session.run([theirs.assign(ours) for ours, theirs in zip(repeated.weights, distinct.weights, strict=True)])
    np.testing.assert_allclose(session.run(looped), session.run(expected))
    np.testing.assert_allclose(session.run(tf.stack(unrolled, 1)), session.run(expected))


def test_a_cell_refuses_another_depth_in_the_same_scope():
    cell, state = cells.GRUCell(2), tf.zeros([1, 2])
    cell(tf.ones([1, 3]), state)
    with pytest.raises(ValueError, match="MatMul"):
        cell(tf.ones([1, 4]), state)


@pytest.mark.parametrize(
    "network", [lambda x: tf.nn.dynamic_rnn(cells.LSTMCell(2), x, [1], dtype=x.dtype)[0], lambda x: layers.GRU(2)(x)]
)
def test_the_graph_does_not_grow_with_the_length(network):
    def size(steps):
        with tf.Graph().as_default() as graph:
            tf.train.AdamOptimizer().minimize(network(tf.placeholder(tf.float32, [1, steps, 1])))
            return len(graph.get_operations())

    assert size(2000) == size(4000)


def test_a_fed_state_continues_a_sequence(executor):
    x, cell = tf.placeholder(tf.float32, [None, None, 1]), cells.MultiRNNCell([cells.LSTMCell(2), cells.GRUCell(2)])
    start = cell.zero_state(tf.shape(x)[0], tf.float32)
    outputs, end = tf.nn.dynamic_rnn(cell, x, initial_state=start)
    session, data = started(), np.sin(np.arange(8)).reshape(2, 4, 1)
    middle = session.run(end, {x: data[:, :2]})
    rest = session.run(outputs, {x: data[:, 2:], start: middle})
    np.testing.assert_allclose(rest, session.run(outputs, {x: data})[:, 2:], atol=1e-6)


def test_the_learning_phase_switches_dropout(executor):
    layer = layers.RNN([layers.LSTMCell(8, dropout=0.5, recurrent_dropout=0.5)])
    x = tf.ones([4, 2, 3])
    either, plain, session = layer(x), layer(x, training=False), started()
    np.testing.assert_allclose(*session.run([either, plain]), atol=1e-6)
    first, second = (session.run(either, {tf.keras.backend.learning_phase(): True}) for _ in range(2))
    assert not np.allclose(first, second) and not np.allclose(first[0], first[1])


def test_a_traced_layer_matches_an_eager_one(eager):
    def twin():
        inner = tf.compat.v2.keras.layers.LSTM(
            2, kernel_initializer="ones", recurrent_initializer="ones", stateful=True
        )
        layer = layers.Bidirectional(inner)

        def step(x):
            with tf.GradientTape() as tape:
                y = layer(x, mask=x[..., 0] > -0.5)
            return [y, *tape.gradient(y, layer.trainable_weights)]

        return step

    x, direct, traced = tf.sin(tf.reshape(tf.range(12.0), [2, 6, 1])), twin(), tf.function(twin())
    for _ in range(2):
        for ours, expected in zip(traced(x), direct(x), strict=True):
            np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_wrappers_keep_their_weights_in_eager_mode(eager):
    cell = tf.contrib.rnn.OutputProjectionWrapper(tf.contrib.rnn.EmbeddingWrapper(cells.GRUCell(2), 3, 2), 1)

    def network():
        return tf.nn.dynamic_rnn(cell, tf.constant([[[0], [2]]]), dtype=tf.float32)[0]

    np.testing.assert_allclose(network(), tf.function(network)(), atol=1e-6)
    assert len(cell.weights) == 7


def test_a_copy_of_a_cell_has_its_own_weights():
    cell, x = cells.MultiRNNCell([cells.DropoutWrapper(cells.LSTMCell(2), 0.5)]), tf.ones([1, 2, 1])
    tf.nn.bidirectional_dynamic_rnn(cell, copy.deepcopy(cell), x, dtype=tf.float32)
    assert [v.name.split("/")[1] for v in tf.global_variables()] == ["fw", "fw", "bw", "bw"]
