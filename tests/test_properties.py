"""Random graphs and random sequences of calls, on which the executors must agree."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import stillflow as tf
from stillflow.runtime import words
from stillflow.runtime.xla import state
from tests.helpers import started

QUICK = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

# Each takes two 3 x 3 matrices to a third, smoothly and without growing much.
SMOOTH = [
    lambda a, b: a + b,
    lambda a, b: a * tf.tanh(b),
    lambda a, b: a / (1 + tf.square(b)),
    lambda a, b: tf.matmul(a, tf.nn.softmax(b), transpose_b=True),
    lambda a, b: tf.sigmoid(a) - tf.reduce_mean(b, 0),
    lambda a, b: tf.concat([a[:1], b[::-2]], 0),
    lambda a, b: tf.gather(a, [2, 0, 2]) + tf.reduce_logsumexp(b, 1, keepdims=True),
    lambda a, b: tf.cumsum(tf.sin(a), 1) * b[1, 1],
    lambda a, b: tf.reshape(tf.tile(tf.transpose(a), [1, 2]), [2, 3, 3])[1] - tf.nn.softplus(b),
    lambda a, b: tf.stack(tf.unstack(a, 3)[::-1], 1) + tf.reduce_prod(tf.cos(b)),
]
ROUGH = [
    lambda a, b: tf.maximum(a, b) + tf.nn.relu(a),
    lambda a, b: tf.nn.dropout(a, 0.7, seed=1) + b,
    lambda a, b: a + tf.random_normal([3, 3], seed=2, dtype=tf.float64),
    lambda a, b: tf.reduce_sum(tf.boolean_mask(a, [True, False, True]), 0) * tf.tanh(b),
    lambda a, b: a + tf.stop_gradient(tf.random_shuffle(b, seed=3)),
]


def recipes(ops):
    return st.lists(st.tuples(st.sampled_from(ops), st.integers(0, 99), st.integers(0, 99)), min_size=1, max_size=6)


def build(recipe):
    tf.reset_default_graph()
    x = tf.placeholder(tf.float64, [None, 3])
    values = [x, x * 0.5 + 1]
    for op, left, right in recipe:
        values.append(op(values[-1 - left % len(values)], values[right % len(values)]))
    return x, tf.reduce_sum(tf.add_n(values[2:]) * np.arange(9).reshape(3, 3))


@settings(QUICK, max_examples=25)
@given(recipes(SMOOTH + ROUGH), st.integers(0, 99))
def test_executors_agree_on_values_and_gradients(recipe, seed):
    x, y = build(recipe)
    fetches = [y, tf.convert_to_tensor(tf.gradients(y, x)[0])]
    feed = {x: np.random.default_rng(seed).normal(size=(3, 3))}
    sessions = started("numpy"), started("xla")
    for _ in range(2):
        for mine, theirs in zip(*(session.run(fetches, feed) for session in sessions), strict=True):
            np.testing.assert_allclose(mine, theirs, rtol=1e-9, atol=1e-9)


@settings(QUICK, max_examples=40)
@given(recipes(SMOOTH), st.integers(0, 99))
def test_gradients_match_finite_differences_to_third_order(recipe, seed):
    x, y = build(recipe)
    point, direction = np.random.default_rng(seed).normal(size=(2, 3, 3))
    session = started("numpy")
    for _ in range(3):
        slope = tf.reduce_sum(tf.convert_to_tensor(tf.gradients(y, x, unconnected_gradients="zero")[0]) * direction)
        above, below = (session.run(y, {x: point + h * direction}) for h in (1e-6, -1e-6))
        assert session.run(slope, {x: point}) == pytest.approx((above - below) / 2e-6, rel=1e-4, abs=1e-4)
        y = slope


def stateful_model():
    """Calls that a training script might make, by name, with the placeholders that they need."""
    tf.reset_default_graph()
    x, ids = tf.placeholder(tf.float32, [None, 4]), tf.placeholder(tf.int32, [None])
    table = tf.Variable(tf.random_normal([6, 4], seed=1))
    weights, spare = (tf.Variable(tf.random_normal([4, 4], seed=seed)) for seed in (2, 3))
    count = tf.train.get_or_create_global_step()
    loss = tf.reduce_mean(tf.square(tf.nn.dropout(tf.matmul(x, weights), 0.8, seed=4) - tf.gather(table, ids)))
    train = tf.train.MomentumOptimizer(tf.train.exponential_decay(0.05, count, 50, 0.5), 0.5).minimize(loss, count)
    calls = {
        "train": train,
        "train and fetch": [train, loss],
        "train and summarize": [train, tf.summary.histogram("w", weights * loss).op],
        "copy": tf.group(spare.assign(weights)),
        "restore": tf.group(weights.assign(spare)),
        "overwrite rows": tf.scatter_update(table, ids[:1], x[:1]).op,
    }
    return calls, x, ids


def play(executor, script, watched=False):
    calls, x, ids = stateful_model()
    session, variables = started(executor), tf.global_variables()
    random = np.random.default_rng(0)
    seen = []
    for name, repeats, broken in script:
        for _ in range(repeats):
            feed = {x: random.normal(size=(3, 4)).astype(np.float32), ids: random.integers(6, size=3) + 6 * broken}
            try:
                result = session.run(calls[name], feed)
                seen.append(result[1] if name == "train and fetch" else 0.0)
            except tf.errors.InvalidArgumentError:
                seen.append(-1.0)
            feed[x][:] = np.nan
            if watched:
                session.run(variables[0])
    return [np.array(seen), *session.run(variables)]


NAMES = ["train", "train", "train and fetch", "train and summarize", "copy", "restore", "overwrite rows"]
SCRIPTS = st.lists(
    st.tuples(st.sampled_from(NAMES), st.sampled_from([1, 2, 300]), st.sampled_from([False, False, True])),
    min_size=2,
    max_size=6,
)


@pytest.fixture(params=["in the arena", "apart", "donated"])
def _storage(request, monkeypatch):
    if request.param != "in the arena":
        monkeypatch.setattr(words, "SMALL_BYTES", 24)
    if request.param == "donated":
        monkeypatch.setattr(state, "_DONATED_BYTES", 1)


@pytest.mark.usefixtures("_storage")
@settings(QUICK, max_examples=5)
@given(SCRIPTS)
def test_sequences_of_calls_agree_and_run_ahead_changes_nothing(script):
    queued = play("xla", script)
    for ahead, one_by_one, on_numpy in zip(
        queued, play("xla", script, watched=True), play("numpy", script), strict=True
    ):
        np.testing.assert_array_equal(ahead, one_by_one)
        np.testing.assert_allclose(ahead, on_numpy, rtol=1e-3, atol=1e-4)
