import numpy as np
import pytest

import stillflow as tf
from stillflow.core.errors import UnsupportedError


def test_scipy_minimizes_over_resource_variables():
    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.Variable([5.0, 5.0], use_resource=True)
        optimizer = tf.contrib.opt.ScipyOptimizerInterface(tf.reduce_sum((x - [1.0, -2.0]) ** 2))
        session.run(x.initializer)
        optimizer.minimize()
        np.testing.assert_allclose(session.run(x), [1, -2], atol=1e-3)


def test_weight_decay_comes_after_the_gradients_have_read_the_variables():
    with tf.Graph().as_default(), tf.Session() as session:
        a, b = tf.Variable(2.0), tf.Variable(3.0)
        step = tf.contrib.opt.MomentumWOptimizer(0.5, 0.1, 0.9).minimize(a * b)
        session.run(tf.global_variables_initializer())
        session.run(step)
        assert session.run([a, b]) == pytest.approx([1 - 0.3, 1.5 - 0.2])


def test_renormalization_is_refused():
    with tf.Graph().as_default(), pytest.raises(UnsupportedError, match="renorm"):
        tf.contrib.slim.batch_norm(tf.ones([2, 2]), renorm=True)


def test_minimize_warns_that_it_decays_every_variable():
    with tf.Graph().as_default(), pytest.warns(UserWarning, match="decay_var_list"):
        a = tf.Variable(2.0)
        tf.contrib.opt.AdamWOptimizer(0.5).minimize(a * a, decay_var_list=[a])
