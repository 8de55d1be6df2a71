"""TensorBoard's own reader must see what a program wrote."""

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import stillflow as tf
from tests.helpers import run_program


def test_tensorboard_reads_scalars_histograms_and_the_graph_of_a_program_that_never_closes_its_writer(tmp_path):
    program = """
        import os, tensorflow as tf
        with tf.name_scope("layer"):
            x = tf.placeholder(tf.float32, [None], name="x")
            tf.summary.scalar("total", tf.reduce_sum(x))
            tf.summary.histogram("values", x)
        merged, session = tf.summary.merge_all(), tf.Session()
        writer = tf.summary.FileWriter("new/logs", session.graph)
        for step in range(3):
            writer.add_summary(session.run(merged, {x: [step, 2]}), step)
        writer.add_summary(tf.Summary(value=[tf.Summary.Value(tag="by hand", simple_value=7)]), 9)
        os._exit(0)
    """
    run_program(tmp_path, program)
    events = EventAccumulator(str(tmp_path / "new" / "logs"), {"histograms": 0}).Reload()
    assert [(event.step, event.value) for event in events.Scalars("layer/total")] == [(0, 2), (1, 3), (2, 4)]
    assert [event.histogram_value.min for event in events.Histograms("layer/values")] == [0, 1, 2]
    assert events.Scalars("by hand")[0].value == 7
    nodes = {node.name: node for node in events.Graph().node}
    assert (nodes["layer/Sum"].op, nodes["layer/Sum"].input) == ("Sum", ["layer/x", "layer/Const"])
    assert nodes["layer/x"].attr["_output_shapes"].list.shape[0].dim[0].size == -1


def test_a_training_graph_serializes():
    table = tf.Variable(tf.zeros([4, 2]), name="table")
    tf.train.MomentumOptimizer(0.1, 0.9).minimize(tf.reduce_sum(tf.squeeze(tf.gather(table, [1]))[1:]))
    graph = tf.get_default_graph()
    assert {node.name for node in graph.as_graph_def().node} >= {op.name for op in graph.get_operations()}


def test_writers_that_start_together_do_not_overwrite_each_other(tmp_path):
    for _ in range(3):
        tf.summary.FileWriter(tmp_path).close()
    assert len(list(tmp_path.iterdir())) == 3


def test_a_summary_must_be_run_before_it_is_added(tmp_path):
    with pytest.raises(TypeError, match=r"what session\.run gives"):
        tf.summary.FileWriter(tmp_path).add_summary(tf.summary.scalar("x", 1.0))
