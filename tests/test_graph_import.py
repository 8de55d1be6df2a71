"""Importing graphs. Real TensorFlow wrote the files, and what they should compute: see `files/graphs/make.py`."""

import contextlib
import gzip
import json
import random
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from google.protobuf import text_format
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

import stillflow as tf
from stillflow.api.graph_import.support import unsupported_ops
from stillflow.runtime.looping import Looping
from tests.helpers import started

FILES = Path(__file__).parent / "files" / "graphs"
MODELS = sorted(path.name.removesuffix(".json") for path in FILES.glob("*.json"))


def meta_graph(model):
    return tf.MetaGraphDef.FromString(gzip.decompress((FILES / f"{model}.meta.gz").read_bytes()))


def expected(model):
    return json.loads((FILES / f"{model}.json").read_text())


def train(session, model, scope="", steps=None):
    known = expected(model)
    flags = {scope + name: value for name, value in known["flags"].items()}
    fetches = [scope + "loss:0", tf.get_collection("train_op", scope)]
    losses = [session.run(fetches, {scope + "x:0": rows, **flags})[0] for rows in known["x"][:steps]]
    np.testing.assert_allclose(losses, known["losses"][:steps], rtol=1e-4)
    if steps is None:
        np.testing.assert_allclose(session.run(scope + "y:0", {scope + "x:0": known["x"][0]}), known["y"], 1e-3, 1e-5)


@pytest.mark.parametrize("model", [model for model in MODELS if model != "recurrent-1.15"])
def test_an_imported_graph_trains_as_in_tensorflow(model, executor):
    tf.train.import_meta_graph(meta_graph(model))
    with tf.Session() as session:
        session.run("init")
        train(session, model)


def test_training_with_sequence_lengths_and_batch_normalization(executor):
    tf.train.import_meta_graph(meta_graph("recurrent-1.15"))
    # These feeds decide how long a loop runs, so XLA, when it is forced, compiles each step anew.
    train(started(), "recurrent-1.15", steps=2 if executor == "xla" else None)


def frozen():
    return text_format.Merge(gzip.decompress((FILES / "recurrent-1.15.pbtxt.gz").read_bytes()), tf.GraphDef())


def graph_def(*nodes):
    """From nodes such as ("sum", "Add", "a b"), with the text of any attributes by name in a fourth item."""
    message = tf.GraphDef(versions={"producer": 134})
    for name, op, inputs, *attrs in nodes:
        node = message.node.add(name=name, op=op, input=inputs.split())
        for key, text in dict(*attrs).items():
            text_format.Merge(text, node.attr[key])
    return message


X = "x", "Placeholder", "", {"dtype": "type: DT_FLOAT"}
SMALL = graph_def(X, ("square", "Square", "x"), ("sum", "Add", "square x"))


def test_a_frozen_graph_runs_in_any_order_of_its_nodes(executor):
    message, known = frozen(), expected("recurrent-1.15")
    nodes = list(message.node)
    random.Random(0).shuffle(nodes)
    (y,) = tf.import_graph_def(tf.GraphDef(node=nodes, versions=message.versions), return_elements=["y:0"])
    assert y.shape.as_list() == [None, 2]
    np.testing.assert_allclose(tf.Session().run(y, {"import/x:0": known["x"][0]}), known["y"], 1e-3, 1e-5)


def test_gradients_pass_through_a_frozen_graph():
    x = tf.Variable(np.float32(expected("recurrent-1.15")["x"][0]))
    (y,) = tf.import_graph_def(frozen(), {"x:0": x}, ["y:0"])
    loss = tf.reduce_sum(y * [1.0, -2.0])
    session = started()
    start, gradient = session.run([x, tf.gradients(loss, x)[0]])
    step = np.float32(1e-3 * np.cos(np.arange(start.size)).reshape(start.shape))
    above, below = (session.run(loss, {x: start + sign * step}) for sign in (1, -1))
    assert (gradient * step).sum() == pytest.approx((above - below) / 2, rel=0.02)


@pytest.mark.parametrize("model", ["early-0.12", "resources-1.15"])
def test_imported_variables_and_savers_work_under_a_scope(model, tmp_path):
    (path := tmp_path / "model.meta").write_text(str(meta_graph(model)))
    saver = tf.train.import_meta_graph(path, clear_devices=True, import_scope="old")
    assert set(tf.trainable_variables()) < set(tf.global_variables("old/"))
    session = started()
    saver.save(session, str(tmp_path / "saved"), write_meta_graph=False)
    feeds = {"old/x:0": expected(model)["x"][0]}
    first = session.run("old/loss:0", feeds)
    loss = tf.get_default_graph().get_tensor_by_name("old/loss:0")
    session.run(tf.train.GradientDescentOptimizer(0.01).minimize(loss), feeds)
    assert session.run(loss, feeds) < first
    saver.restore(session, str(tmp_path / "saved"))
    train(session, model, "old/")


def test_inference_runs_no_update_that_the_gradients_wait_for():
    tf.train.import_meta_graph(meta_graph("recurrent-1.15"))
    session = started()
    before = session.run(tf.global_variables())
    session.run("y:0", {"x:0": expected("recurrent-1.15")["x"][0], "training:0": True})
    np.testing.assert_equal(session.run(tf.global_variables()), before)


def test_an_imported_graph_can_be_exported_and_imported_again():
    tf.train.import_meta_graph(meta_graph("recurrent-1.15"))
    message = tf.train.export_meta_graph()
    with tf.Graph().as_default():
        tf.train.import_meta_graph(message)
        train(started(), "recurrent-1.15")


def test_a_recurrent_loop_of_fixed_length_compiles_with_its_gradient():
    tf.train.import_meta_graph(meta_graph("resources-1.15"))
    session, loops = started(), []
    with mock.patch.object(Looping, "step", lambda loop, op, step=Looping.step: loops.append(loop) or step(loop, op)):
        session.run(tf.get_collection("train_op"), {"x:0": expected("resources-1.15")["x"][0]})
    assert {(loop.reverse, loop.passes, loop.compiles) for loop in loops} == {(False, 4, True), (True, 4, True)}


def test_any_tensor_can_be_fed():
    tf.import_graph_def(SMALL, name="")
    assert tf.Session().run("sum:0", {"square:0": 5, "x:0": 1}) == 6


def test_a_deep_graph_needs_no_recursion():
    chain = [(f"n{i + 1}", "Neg", f"n{i}") for i in range(3000)]
    (last,) = tf.import_graph_def(graph_def(*chain[::-1], ("n0", *X[1:])), return_elements=["n3000:0"])
    assert tf.Session().run(last, {"import/n0:0": 2}) == 2


def test_all_unsupported_ops_are_named_at_once():
    message = graph_def(X, ("a", "PyFunc", "x"), ("b", "Mystery", "a"), ("c", "Cast", "x", {"Truncate": "b: true"}))
    assert unsupported_ops(message) == {"Cast with Truncate=True": ["c"], "Mystery": ["b"], "PyFunc": ["a"]}
    with pytest.raises(NotImplementedError, match=r"(?s)Cast with Truncate=True.*Mystery, in 'b'"):
        tf.import_graph_def(message)


def test_a_python_function_fails_only_if_it_is_run():
    x = tf.placeholder(tf.float32, name="x")
    tf.negative(tf.py_func(np.sin, [x], tf.float32, name="call"), "y")
    y, call = tf.import_graph_def(x.graph.as_graph_def(), return_elements=["y:0", "call:0"])
    assert tf.Session().run(y, {call: 2}) == -2
    with pytest.raises(tf.errors.UnimplementedError, match="cannot run 'import/call'"):
        tf.Session().run(y, {"import/x:0": 2})
    assert "PyFunc" in unsupported_ops(x.graph.as_graph_def())


_HUGE = {"value": "tensor { dtype: DT_INT32 tensor_shape { dim { size: 1000000000000 } } int_val: 1 }"}


@pytest.mark.parametrize(
    ("nodes", "complaint"),
    [
        ([("a", "Neg", "b")], "input 'b' of node 'a'"),
        ([("a", "Neg", "b"), ("b", "Neg", "a")], "cycle"),
        ([("a", "Neg", "x:1")], "no output 1"),
        ([("a", "Add", "x")], "1 inputs where 2"),
        ([X], "two nodes are named 'x'"),
        ([("a", "Exit", "x")], "in no loop"),
        ([("a", "Pack", "x", {"axis": "f: 1"})], "'axis' is no int"),
        ([("a", "Unpack", "x", {"num": "i: 2000000000"})], "claims 2000000000 outputs"),
        ([("a", "Const", "", _HUGE), ("b", "Reshape", "x a")], "claims 1000000000000 elements"),
        ([(f"e{i}", "Enter", f"e{i - 1}" if i else "x") for i in range(500)], "more than 100 branches and loops"),
    ],
)
def test_a_bad_graph_is_refused_and_leaves_nothing(nodes, complaint):
    outer, graph = tf.constant(1.0), tf.get_default_graph()
    with pytest.raises(ValueError, match=complaint):
        tf.import_graph_def(graph_def(X, ("y", "Neg", "z"), ("z", "Neg", "x"), *nodes), {"z:0": outer})
    assert (graph.get_operations(), graph.version, outer.consumers()) == ([outer.op], 1, [])
    assert graph.unique_name("import") == "import"


def test_a_function_that_calls_itself_is_refused():
    message = graph_def(("a", "again", ""))
    message.library.function.add(signature={"name": "again"}).node_def.add(name="b", op="again")
    with pytest.raises(ValueError, match="call themselves"):
        tf.import_graph_def(message)


@pytest.mark.parametrize("length", [0, 5000])
def test_a_truncated_file_is_named(tmp_path, length):
    (path := tmp_path / "cut.meta").write_bytes(meta_graph("nested-1.4").SerializeToString()[:length])
    with pytest.raises(tf.errors.DataLossError, match=r"cut\.meta"):
        tf.train.import_meta_graph(str(path))


def _mutate(message, chance):
    node, other = (chance.choice(message.node) for _ in range(2))
    kind = chance.randrange(6)
    if kind == 0:
        node.op = other.op
    elif kind == 1 and node.input:
        node.input[chance.randrange(len(node.input))] = chance.choice(["{}", "{}:1", "^{}"]).format(other.name)
    elif kind == 2 and node.input:
        del node.input[chance.randrange(len(node.input))]
    elif kind == 3 and node.attr and other.attr:
        node.attr[chance.choice(sorted(node.attr))].CopyFrom(other.attr[chance.choice(sorted(other.attr))])
    elif kind == 4 and node.attr:
        node.attr[chance.choice(sorted(node.attr))].i = chance.choice([-1, 0, 2**40])
    else:
        data = bytearray(node.SerializeToString())
        data[chance.randrange(len(data))] = chance.randrange(256)
        with contextlib.suppress(DecodeError):
            node.CopyFrom(type(node).FromString(bytes(data)))


@settings(max_examples=40, deadline=5000, derandomize=True, database=None)
@given(st.sampled_from(["nested-1.4", "growing-1.15", "functions-2.0"]), st.integers(0, 2**32))
def test_a_mutated_graph_imports_or_is_refused_cleanly(model, seed):
    message = meta_graph(model)
    _mutate(message.graph_def, random.Random(seed))
    with tf.Graph().as_default() as graph:
        try:
            tf.train.import_meta_graph(message)
        except (ValueError, NotImplementedError):
            assert (graph.get_operations(), graph.collections) == ([], [])
        else:
            assert graph.version == len(message.graph_def.node)


def test_a_loop_waits_for_a_counter():
    variable = tf.Variable(0, name="v")

    def body(i):
        with tf.control_dependencies([tf.assign_add(variable, 1, name="count")]):
            return i + 1

    tf.identity(tf.while_loop(lambda i: i < 3, body, [0]), "y")
    message = tf.get_default_graph().as_graph_def()
    (count,) = (node for node in message.node if node.name == "while/count")
    count.op, count.attr["limit"].i = "CountUpTo", 10
    count.attr.pop("use_locking", None)
    count.input[1] = "^" + count.input[1]
    start, y, counted = tf.import_graph_def(message, return_elements=["v/Assign", "y:0", "v:0"])
    with tf.Session() as session:
        assert [session.run(fetch) for fetch in (start, y, counted)] == [None, 3, 3]


def test_a_custom_gradient_is_not_replaced_in_silence():
    x = tf.constant(2.0, name="x")
    tf.identity(tf.custom_gradient(lambda x: (x * 1, lambda grad: -grad))(x), "y")
    x, y = tf.import_graph_def(x.graph.as_graph_def(), return_elements=["x:0", "y:0"])
    assert tf.Session().run(y) == 2
    with pytest.raises(LookupError, match="CustomGradient"):
        tf.gradients(y, x)
