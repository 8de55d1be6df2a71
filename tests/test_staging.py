"""Ops that wait, and steps that follow a shape which depends on data."""

import threading

import numpy as np
import pytest

import stillflow as tf
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.registry import OpDef
from stillflow.core.spec import Spec
from stillflow.ops import resources


class Box:
    def __init__(self):
        self.items, self.changed = [], threading.Condition()


def _put(xp, handle, value):
    box = resources.held(handle)
    with box.changed:
        box.items.append(value)
        box.changed.notify_all()
    return ()


def _take(xp, handle):
    box = resources.held(handle)
    with box.changed:
        resources.wait(box.changed, lambda: box.items)
        return box.items.pop(0)


WAITS = {"effect": True, "compiles": False, "waits": True}
OpDef("_TestPut", "box: resource, value: any", lambda *_: [], _put, **WAITS)
OpDef("_TestTake", "box: resource", lambda _: Spec(dtypes.float32, None), _take, **WAITS)


@pytest.fixture
def box():
    return resources.handle("_TestBox", Box)


def test_what_goes_before_a_wait_runs_once(box, executor):
    count, weight = tf.Variable(0.0), tf.Variable(3.0)
    drawn = tf.random_uniform([]) + count.assign_add(1.0) * weight
    with tf.control_dependencies([apply("_TestPut", box, drawn)]):
        difference = apply("_TestTake", box) - drawn
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for step in range(1, 4):
            left, value, new = session.run([difference, drawn, weight.assign_add(difference + 1)])
            assert (left, int(value), new, session.run(count)) == (0, step * (2 + step), 3 + step, step)


def test_a_fed_array_is_copied_before_it_is_kept(box):
    x, array = tf.placeholder(tf.float32), np.ones(2, np.float32)
    with tf.Session() as session:
        session.run(apply("_TestPut", box, x), {x: array})
        array[:] = 0
        assert session.run(apply("_TestTake", box)).tolist() == [1, 1]


@pytest.mark.parametrize("nested", [False, True])
def test_other_threads_run_while_one_waits(box, nested):
    flag = tf.placeholder(tf.float32)
    take = tf.cond(flag > 0, lambda: apply("_TestTake", box), lambda: 0.0) if nested else apply("_TestTake", box)
    put = apply("_TestPut", box, flag * 7)
    with tf.Session(config=tf.ConfigProto(operation_timeout_in_ms=20_000)) as session:
        thread = threading.Timer(0.05, session.run, [put, {flag: 1}])
        thread.start()
        assert session.run(take, {flag: 1}) == 7
        thread.join()
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(take, {flag: 1}, tf.RunOptions(timeout_in_ms=10))


@pytest.mark.parametrize("sizes", [[3] * 16, [0, 1, 2, 3, 4] * 3 + [2] * 12])
def test_training_after_a_mask_equals_training_on_the_rows(sizes, executor):
    def train(masked):
        x, mask = tf.placeholder(tf.float32, [None, 2]), tf.placeholder(tf.bool, [None])
        weights = tf.Variable([[1.0], [-2.0]])
        rows = tf.boolean_mask(x, mask) if masked else x
        loss = tf.reduce_sum(tf.square(tf.tanh(tf.matmul(rows, weights)) - 0.5 * rows[:, :1]))
        step, values = tf.train.AdamOptimizer(0.1).minimize(loss), np.linspace(-1, 1, 8).reshape(4, 2)
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            for size in sizes:
                feeds = {x: values, mask: np.arange(4) < size} if masked else {x: values[:size]}
                yield session.run([loss, step], feeds)[0]

    np.testing.assert_allclose(list(train(masked=True)), list(train(masked=False)), rtol=1e-4)
