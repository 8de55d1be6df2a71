"""What the recorded cases cannot show of assertions and printing."""

import sys

import pytest

import stillflow as tf
from tests.helpers import started
from tests.test_runtime import compilations  # noqa: F401


def test_a_plan_with_assertions_compiles_whole_and_quotes_its_data(compilations):  # noqa: F811
    x, v = tf.placeholder(tf.float32, [2]), tf.Variable([1.0, 2.0])
    with tf.control_dependencies([tf.assert_less(v * x, 5.0, message="too large")]):
        step = v.assign_add(x)
    session = started("xla")
    assert session.run(step, {x: [1, 1]}).tolist() == [2, 3]
    assert {"Assert", "AssignAdd"} <= set(compilations[-1])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)too large.*\[4 6\].*test_assertions.py"):
        session.run(step, {x: [2, 2]})
    assert session.run(v).tolist() == [2, 3]
    assert "Assert" in {node.op for node in tf.get_default_graph().as_graph_def().node}


def test_print_goes_to_stderr_unless_told_otherwise(capsys):
    tf.Session().run([tf.print("a", tf.constant(1)), tf.print("b", output_stream=sys.stdout)])
    assert capsys.readouterr() == ("b\n", "a 1\n")
