"""Exported graphs: they leave the graph as it was, come back with the same results, and can be frozen."""

import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.compat.proto import tensor_pb2

import stillflow as tf
from stillflow.core import dtypes, registry, releases
from stillflow.core.errors import UnsupportedError
from stillflow.formats import tensors
from stillflow.formats.writing.signatures import signature
from tests import transcripts
from tests.helpers import run_program
from tests.oracle import harness
from tests.test_oracle import assert_same


def _round_trips():
    """Every case with a branch, a loop or a list, and a sample of the others."""
    for name, release, case in transcripts.cases():
        if name.startswith(("control_flow", "export ")) or (
            zlib.crc32(case.encode()) % 15 == 0 and "tempfile" not in case
        ):
            yield pytest.param(release, case, id=name)


@pytest.mark.parametrize(("release", "case"), list(_round_trips()))
def test_an_exported_graph_gives_the_same_results_once_imported(release, case, monkeypatch):
    monkeypatch.setattr(releases, "_selected", releases.parse(release))
    monkeypatch.setenv("STILLFLOW_EXECUTOR", "numpy")
    graph, runs = transcripts.transcript(case, loose=True, orders=2) or (tf.Graph(), [])
    message = graph.as_graph_def(add_shapes=True)
    assert [node.op for node in message.node if not signature(node.op)] == []
    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(message, name="")
        for wanted, fed in runs:
            found = session.run({name: name for name in wanted}, fed)
            assert_same(
                *(harness.plain({k: x if x is None else np.asarray(x) for k, x in r.items()}) for r in (found, wanted))
            )


def test_exporting_adds_nothing_and_follows_each_change():
    x = tf.placeholder(tf.float32, None, "x")
    tf.gradients(tf.scan(tf.multiply, x), x)
    graph = tf.get_default_graph()
    before = graph.version, graph.get_operations(), graph.unique_name("Const", False), x.consumers()
    graph.as_graph_def(add_shapes=True).node[0].name = "changed by the caller"
    assert before == (graph.version, graph.get_operations(), graph.unique_name("Const", False), x.consumers())
    assert graph.as_graph_def(add_shapes=True).node[0].name == "x"
    x.set_shape([3])
    assert graph.as_graph_def(add_shapes=True).node[0].attr["_output_shapes"].list.shape[0].dim[0].size == 3
    tf.no_op("last")
    assert graph.as_graph_def(add_shapes=True).node[-1].name == "last"


def test_a_graph_exports_with_python_functions_and_with_a_loop_that_failed_to_build():
    x = tf.placeholder(tf.float32, [], "x")
    tf.gradients(tf.py_function(tf.sin, [x], tf.float32), x)
    with pytest.raises(ValueError, match="shape"):
        tf.while_loop(lambda y: y > 0, lambda y: tf.stack([y, y]), [x])
    graph = tf.get_default_graph()
    nodes = graph.as_graph_def().node
    assert {node.name for node in nodes} == {op.name for op in graph.get_operations()}
    assert all(signature(node.op) for node in nodes)


def test_every_op_is_written_as_one_of_tensorflows():
    from stillflow.formats.writing import expansions, graphs

    lacking = {name for name in registry.OPS if not (signature(name) or name.startswith("_") or "Apply" in name)}
    lacking.discard("FertileStatsResourceHandleOp")  # TensorFlow has it only once contrib's forests are imported.
    assert lacking <= expansions._RULES.keys() | graphs._RULES.keys()


def test_no_update_may_start_while_a_gradient_still_reads_its_variable():
    first, second = tf.Variable([[1.0]]), tf.Variable([[2.0]], name="second")
    optimizer = tf.train.GradientDescentOptimizer(0.1)
    pairs = optimizer.compute_gradients(tf.matmul(first, second))
    optimizer.apply_gradients(pairs)
    update = "GradientDescent/update_second/ApplyGradientDescent"
    needed = tf.graph_util.extract_sub_graph(tf.get_default_graph().as_graph_def(), [update])
    assert pairs[0][0].op.name in {node.name for node in needed.node}


@pytest.mark.parametrize("use_resource", [False, True])
def test_variables_freeze_inside_branches_and_loops(use_resource):
    table = tf.Variable([[1.0], [2.0], [4.0]], use_resource=use_resource)
    ids = tf.placeholder(tf.int32, [None], "ids")

    def look_up(i):
        return tf.cond(i > 0, lambda: tf.gather(table, i), lambda: table.read_value()[0] * 8)

    tf.identity(tf.map_fn(look_up, ids, tf.float32), "y")
    with tf.Session() as session:
        session.run(table.initializer)
        frozen = tf.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(frozen, name="")
        assert session.run("y:0", {"ids:0": [2, 0]}).tolist() == [[4], [8]]


def test_the_freezing_tool_takes_a_graph_a_meta_graph_or_a_saved_model(tmp_path):
    program = """
        import tensorflow as tf
        from tensorflow.python.tools.freeze_graph import freeze_graph
        v = tf.Variable(3.0); y = tf.multiply(v, 2, "y")
        with tf.Session() as session:
            session.run(v.initializer)
            tf.train.write_graph(session.graph, ".", "graph.pbtxt")
            tf.train.Saver().save(session, "./model")
            tf.saved_model.simple_save(session, "saved", {"v": v}, {"y": y})
        sources = [{}, {"input_meta_graph": "model.meta"}, {"input_saved_model_dir": "saved"}]
        for graph, source in zip(["graph.pbtxt", "", ""], sources):
            freeze_graph(graph, "", not graph, "./model", "y", "", "", "frozen.pb", True, "", **source)
            with tf.Graph().as_default(), tf.Session() as session, open("frozen.pb", "rb") as file:
                print(session.run(tf.import_graph_def(tf.GraphDef.FromString(file.read()), None, ["y:0"])[0]))
    """
    assert run_program(tmp_path, program).split() == ["6.0"] * 3


@pytest.mark.parametrize("dtype", sorted(dtypes.ANY, key=int), ids=repr)
def test_arrays_come_back_from_messages(dtype):
    pair = np.array([b"\0", b""] if dtype is tf.string else [1, 0], dtype.numpy)
    for array in pair, pair[:0], pair[:1].reshape(()), np.tile(pair, (600, 1)).T, np.broadcast_to(pair[:1], (2, 3)):
        found = tensors.read_tensor(tensors.write_tensor(array))
        assert (found.dtype, found.shape, found.tolist()) == (array.dtype, array.shape, array.tolist())


def test_a_claimed_size_costs_no_memory_or_is_refused():
    assert tensors.read_tensor(tf.make_tensor_proto(7, shape=[1 << 20, 1 << 19])).strides == (0, 0)
    with pytest.raises(ValueError, match="holds only 2 values"):
        tensors.read_tensor(tf.make_tensor_proto([1, 2], shape=[1 << 20, 1 << 19]))
    shape = tensors.write_shape((2,))
    packed = tensor_pb2.TensorProto(dtype=int(tf.string), tensor_shape=shape, tensor_content=b"\1\2abc")
    assert tensors.read_tensor(packed).tolist() == [b"a", b"bc"]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.integers(0, 24), st.lists(st.integers(-2, 3) | st.just(1 << 38), max_size=3), st.binary(max_size=8), st.data()
)
def test_any_tensor_message_is_read_at_its_shape_or_refused(dtype, sizes, content, data):
    message = tensor_pb2.TensorProto(dtype=dtype, tensor_content=content, tensor_shape=tensors.write_shape(sizes))
    for field in message.int_val, message.float_val, message.scomplex_val, message.half_val:
        field.extend(data.draw(st.lists(st.integers(-(1 << 31), (1 << 31) - 1), max_size=3)))
    try:
        array = tensors.read_tensor(message)
    except (ValueError, UnsupportedError):
        return
    assert (array.shape, int(dtypes.of(array))) == (tuple(sizes), dtype)


def test_every_op_shows_itself_as_a_node():
    x = tf.placeholder(tf.float32, [None, 2], "x")
    y = tf.cond(x[0, 0] > 0, lambda: tf.scan(tf.multiply, x), lambda: tf.TensorArray(tf.float32, 1).unstack(x).stack())
    tf.print(tf.gradients(y, x), tf.py_func(np.sin, [x], tf.float32), tf.gather(x, np.int8(0)))
    for op in tf.get_default_graph().get_operations():
        assert (op.node_def.name, op.node_def.op, len(op.node_def.input)) == (op.name, op.type, len(op.inputs))


def test_the_trace_of_a_function_exports_with_its_effects_in_order(eager):
    v = tf.Variable(1.0)

    @tf.function
    def step(x):
        v.assign_add(x)
        return tf.identity(v * 2, "y")

    message = step.get_concrete_function(tf.constant(1.0)).graph.as_graph_def()
    assert "AssignAddVariableOp" in {node.op for node in tf.graph_util.extract_sub_graph(message, ["y"]).node}


def test_an_exported_real_transform_gets_all_its_input_since_tensorflow_pads_none():
    tf.signal.irfft(tf.signal.rfft(tf.placeholder(tf.float32, [2, 3]), [6]), [10])
    written = tf.get_default_graph().as_graph_def()
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(written)
    assert [op.inputs[0].shape.as_list() for op in graph.get_operations() if "FFT" in op.type] == [[2, 6], [2, 6]]


def test_a_branch_that_sets_its_own_predicate_switches_on_a_copy():
    done, count = tf.Variable(False, name="done"), tf.Variable(0)
    tf.cond(done, tf.no_op, lambda: tf.group(done.assign(True), count.assign_add(1)))
    nodes = {node.name: node for node in tf.get_default_graph().as_graph_def().node}
    predicates = {nodes[node.input[1]].input[0] for node in nodes.values() if node.op.endswith("Switch")}
    assert [(nodes[name].op, nodes[name].input[0]) for name in predicates] == [("Snapshot", "done/read")]
