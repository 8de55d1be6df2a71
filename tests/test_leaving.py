"""Models as ONNX files and JAX functions, against what real TensorFlow computed: see files/leaving/make.py."""

import collections
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest

import stillflow as tf
from stillflow.cli.main import main
from stillflow.conversion.onnx import writing
from stillflow.core import releases
from stillflow.core.apply import apply
from stillflow.core.errors import UnsupportedError
from tests.oracle import harness
from tests.test_oracle import assert_same, recorded

FILES = Path(__file__).parent / "files" / "leaving"
MODELS = ["dense", "convolutional.pb", "recurrent", "unrolled.pb", "keras_recurrent.h5", "keras_saved"]
MODELS += ["keras_looping", "decoder.pb"]
BATCHES = [slice(5), slice(1), slice(1, 3), slice(2, 3)]


def record(model):
    with np.load(FILES / f"{model.partition('.')[0]}.npz") as arrays:
        kinds = "in:", "out:", "gradient:"
        return [{key.removeprefix(kind): arrays[key] for key in arrays if key.startswith(kind)} for kind in kinds]


def runtime(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


def kinds_of_nodes(path):
    return collections.Counter(node.op_type for node in onnx.load(path).graph.node)


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.fixture
def export(monkeypatch, capsys, tmp_path):
    """Runs the command, and gives what it says."""

    def run(model, *flags, out=tmp_path / "out.onnx"):
        monkeypatch.setattr(sys, "argv", ["stillflow", "export", str(model), "--onnx", str(out), *flags])
        try:
            main()
        except SystemExit as exit:
            return str(exit)
        return capsys.readouterr().out

    return run


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


@pytest.mark.parametrize("model", MODELS)
def test_stored_models_run_in_onnx_runtime_at_any_batch_size(model, export, out):
    inputs, outputs, _ = record(model)
    assert export(FILES / model).startswith("wrote")
    onnx.checker.check_model(out, full_check=True)
    session = runtime(out)
    assert {y.name for y in session.get_outputs()} == outputs.keys()
    for batch in BATCHES:
        for name, y in zip(outputs, session.run(list(outputs), {k: x[batch] for k, x in inputs.items()}), strict=True):
            close(y, outputs[name][batch])


def test_dropout_leaves_nothing_behind_and_weights_keep_their_names(export, out):
    assert "fixed   Placeholder = 1.0, as for inference" in export(FILES / "dense.meta")
    assert kinds_of_nodes(out) == {"MatMul": 2, "Add": 1, "Relu": 1, "Softmax": 1, "Identity": 1}
    assert {weight.name for weight in onnx.load(out).graph.initializer} == {"w1", "b1", "w2"}


def test_channels_stay_first_between_convolutions(export, out):
    export(FILES / "keras_saved")
    assert (kinds_of_nodes(out)["Conv"], kinds_of_nodes(out)["Transpose"]) == (2, 2)


def test_images_may_have_any_size(out):
    x, w = tf.placeholder(tf.float32, [None, None, None, 1], "x"), np.float32(harness.wave(3, 3, 1, 1))
    small = tf.nn.max_pool(tf.nn.conv2d(x, w, 2, "SAME"), 1, 1, "SAME") + tf.nn.conv2d(x, w[:1, :1], 2, "SAME")
    y, session = tf.nn.conv2d_transpose(small, w, tf.shape(x), 2), tf.Session()
    tf.to_onnx(session, out, x, y)
    for images in map(np.float32, (harness.wave(1, 4, 5, 1), harness.wave(2, 7, 2, 1))):
        close(runtime(out).run(None, {"x": images})[0], session.run(y, {x: images}))


def test_a_saved_models_op_for_loading_sets_its_variables(export, out, tmp_path):
    x, w, session = tf.placeholder(tf.float32, [None]), tf.Variable(1.0), tf.Session()
    session.run(w.initializer)
    tf.saved_model.simple_save(session, tmp_path / "saved", {"x": x}, {"y": x * w}, tf.assign_add(w, 2).op)
    export(tmp_path / "saved")
    assert runtime(out).run(["y"], {"x": np.float32([1])}) == [3]


def test_flags_choose_and_reshape_the_ends(export, out):
    inputs, outputs, _ = record("recurrent")
    said = export(FILES / "recurrent", "--input", "words=1,4", "--fix", "lengths=[3]", "--output", "state")
    assert said.splitlines()[1:3] == ["  input   words: int32 (1, 4)", "  output  state: float32 (1, 2)"]
    close(runtime(out).run(None, {"words": inputs["words"][:1]})[0], outputs["state"][:1])


def test_fixed_text_keeps_its_capitals(export, tmp_path):
    mode, is_on = tf.placeholder(tf.string, [], "mode"), tf.placeholder(tf.bool, [], "is_on")
    factor = tf.cast(tf.equal(mode, "EVAL") & is_on, tf.float32)
    tf.multiply(tf.placeholder(tf.float32, [1], "x"), factor, name="y")
    (path := tmp_path / "model.pb").write_bytes(tf.get_default_graph().as_graph_def().SerializeToString())
    export(path, "--fix", "mode='EVAL'", "--fix", "is_on=true")
    assert runtime(tmp_path / "out.onnx").run(["y"], {"x": np.float32([3])}) == [3]


def test_a_fixed_batch_size_can_be_opened(export, out, tmp_path):
    tf.nn.softmax(tf.placeholder(tf.float32, [128, 2], "x"), name="y")
    (path := tmp_path / "model.pb").write_bytes(
        tf.get_default_graph().as_graph_def(add_shapes=True).SerializeToString()
    )
    export(path, "--input", "x=?,2")
    close(runtime(out).run(["y"], {"x": np.zeros((3, 2), np.float32)})[0], np.full((3, 2), 0.5))


@pytest.mark.parametrize(
    ("model", "flags", "complaint"),
    [
        ("absent", [], "there is no file"),
        ("dense.npz", [], "dense.npz"),
        ("dense", ["--output", "nowhere"], "no node 'nowhere'"),
        ("dense", ["--output", "Mean", "--input", "x"], "also need labels"),
        ("dense", ["--output", "Mean"], "unknown rank"),
        ("dense", ["--input", "x=a,b"], "x=?,28,28"),
        ("dense", ["--input", "x=?,3"], "84"),
        ("convolutional.pb", ["--fix", "is_training=0.5"], "is_training takes bool"),
        ("recurrent", ["--signature", "other"], "it has serving_default"),
        ("keras_recurrent.h5", ["--output", "dense"], "a Keras file states"),
    ],
)
def test_a_mistake_is_named_and_harms_no_file(model, flags, complaint, export, out):
    out.write_bytes(b"old")
    assert complaint in export(FILES / model, *flags)
    assert [(path, path.read_bytes()) for path in out.parent.iterdir()] == [(out, b"old")]


def test_a_model_is_not_replaced_by_its_export(export, out):
    out.write_bytes(before := (FILES / "unrolled.pb").read_bytes())
    assert "is the model itself" in export(out)
    assert out.read_bytes() == before
    assert "may be part of a model" in export(FILES / "dense", out=out.rename(out.with_suffix(".index")))


def test_a_graph_that_lacks_a_node_is_called_damaged(export, tmp_path):
    graph_def = tf.GraphDef.FromString((FILES / "unrolled.pb").read_bytes())
    del graph_def.node[0]
    (path := tmp_path / "model.pb").write_bytes(graph_def.SerializeToString())
    assert "is damaged" in export(path)


def test_only_flags_of_training_are_fixed_and_randomness_is_reported(export, tmp_path):
    x = tf.placeholder(tf.float32, [None], "x")
    y = tf.where(tf.placeholder(tf.bool, [None], "train_mask"), x, -x)
    for name in "isTraining", "not_training", "use_constraint":
        y = tf.cond(tf.placeholder(tf.bool, [], name), lambda y=y: tf.nn.dropout(y, rate=0.5), lambda y=y: y)
    tf.identity(y, "y")
    tf.train.write_graph(tf.get_default_graph(), tmp_path, "model.pbtxt")
    said = [line.split()[:2] for line in export(tmp_path / "model.pbtxt", "--output", "y").splitlines()]
    assert [name for kind, name in said if kind == "fixed"] == ["isTraining"]
    assert [kind for kind, _ in said].count("random") == 2


def test_every_obstacle_is_in_one_message(out):
    x, calls = tf.placeholder(tf.float32, [None, 2, 2], "x"), tf.Variable(0.0, name="calls")
    outputs = [tf.matrix_inverse(x), tf.matrix_inverse(x + 1), tf.as_string(x), x * tf.assign_add(calls, 1)]
    with tf.Session() as session:
        session.run(calls.initializer)
        with pytest.raises(UnsupportedError) as refusal:
            tf.to_onnx(session, out, outputs=outputs)
    assert str(refusal.value).splitlines()[1:] == [
        "  AsString, in 'AsString'",
        "  AssignAdd, in 'AssignAdd'",
        "  MatrixInverse, in 'MatrixInverse' and 1 more",
        "  a variable that each run changes, in 'calls'",
    ]
    assert not list(out.parent.iterdir())


def test_an_op_that_stillflow_lacks_is_listed_with_the_others_or_can_be_cut_off(export, out, tmp_path):
    x = tf.nn.relu(tf.placeholder(tf.float32, [None, 2, 2]), "custom")
    tf.matrix_inverse(tf.negative(x, "negated"), name="inverse")
    graph_def = tf.get_default_graph().as_graph_def()
    graph_def.node[1].op = "RoiPool"
    (path := tmp_path / "model.pb").write_bytes(graph_def.SerializeToString())
    assert export(path).splitlines()[1:] == ["  MatrixInverse, in 'inverse/MatrixInverse'", "  RoiPool, in 'custom'"]
    export(path, "--input", "custom=?", "--output", "negated")
    assert runtime(out).run(None, {"custom": np.float32([1])}) == [-1]


def test_a_large_model_keeps_its_weights_in_a_second_file(export, out, monkeypatch):
    monkeypatch.setattr(writing, "_MESSAGE_BYTES", 0)
    inputs, outputs, _ = record("dense")
    assert f"{out} and {out}.data" in export(FILES / "dense")
    assert out.stat().st_size < Path(f"{out}.data").stat().st_size
    close(runtime(out).run(None, inputs)[0], outputs["probabilities"])


def cases_for_onnx():
    topics = "arrays math nn reductions convolutions pooling control_flow image_resizing searching"
    cases = (p for p in recorded() if p.id.split()[0] in topics.split() and "dtypes" in (p.values[2] or ()))
    return [p.values for p in cases if "again" not in p.values[2] and "float64" not in p.values[1]]


def test_the_recorded_cases_give_the_same_in_onnx_runtime(out, monkeypatch):
    monkeypatch.setattr(writing.atomic, "sync_folder", lambda folder: None)
    converted = 0
    for number, (release, case, expected) in enumerate(cases_for_onnx()):
        monkeypatch.setattr(releases, "_selected", releases.parse(release))
        with tf.Graph().as_default():
            scene = harness._Scene(tf, loose=number % 2 and "error" not in expected["loose"])
            outputs = list(map(tf.convert_to_tensor, harness._flatten(harness._evaluate(scene, case))))
            scene.run([])
            try:
                tf.to_onnx(scene.session, out, list(scene.feeds), outputs)
            except UnsupportedError:
                continue
        feeds = {x.op.name: value.astype(x.dtype.as_numpy_dtype) for x, value in scene.feeds.items()}
        assert_same(harness.plain([y[()] for y in runtime(out).run(None, feeds)]), expected["values"])
        converted += 1
    assert converted >= 250


@pytest.mark.parametrize("model", ["dense", "recurrent", "keras_saved"])
def test_stored_models_have_tensorflows_values_and_gradients_in_jax(model):
    inputs, outputs, gradients = record(model)
    function, params = tf.to_jax(FILES / model)

    def loss(params):
        ys = jax.tree.leaves(function(params, **inputs))
        return sum((y * y).sum() for y in ys), ys

    found, ys = jax.jit(jax.grad(loss, has_aux=True))(params)
    for ours, theirs in zip(
        [*ys, *map(found.get, gradients)], [*jax.tree.leaves(outputs), *gradients.values()], strict=True
    ):
        close(ours, theirs)
    assert not jax.config.jax_enable_x64


def test_a_function_maps_over_examples_and_takes_any_batch():
    inputs, outputs, _ = record("dense")
    function, params = tf.to_jax(FILES / "dense")
    close(jax.vmap(function, (None, 0))(params, inputs["x"][:, None])[:, 0], outputs["probabilities"])
    close(function(params, inputs["x"][:2]), outputs["probabilities"][:2])
    with pytest.raises(ValueError, match=r"x must have the shape \(\?, 84\)"):
        function(params, np.zeros((2, 3)))


def test_a_session_keeps_its_rules_for_gradients_and_its_seeds():
    x, w = tf.placeholder(tf.float32, [None]), tf.Variable(2.0, name="w")
    y = tf.nn.relu(x) + tf.sigmoid(x * w) + tf.stop_gradient(x) + tf.cast(tf.cast(x, tf.int64), tf.float32)
    at, graph = np.float32([0, -100, 1]), tf.get_default_graph()
    with tf.Session() as session:
        session.run(w.initializer)
        (first,) = tf.gradients(y, x)
        expected = session.run([first, *tf.gradients(first, w)], {x: at})
        graph.finalize()
        version, (function, params) = graph.version, tf.to_jax(session, x, y)
    slope = jax.grad(lambda x, params: function(params, x).sum())
    close(slope(at, params), expected[0])
    close(jax.grad(lambda params: slope(at, params).sum())(params)["w"], expected[1])
    assert (graph.version, graph.finalized) == (version, True)


def test_keras_models_and_functions_in_eager_mode(eager, out):
    model = tf.keras.Sequential([tf.keras.layers.Dropout(0.5, input_shape=[4]), tf.keras.layers.Dense(2, name="last")])
    x = np.float32(harness.wave(3, 4))
    function, params = tf.to_jax(model)
    assert list(params) == ["last/kernel", "last/bias"]
    close(function(params, x), model(x))
    tf.to_onnx(tf.function(lambda x: {"scores": model(x)}), out, [tf.TensorSpec([None, 4], name="rows")])
    close(runtime(out).run(["scores"], {"rows": x})[0], model(x))

    training, params = tf.to_jax(lambda x: model(x, training=True), [x])
    with pytest.raises(ValueError, match="needs a key"):
        training(params, x)
    y, slope = jax.value_and_grad(lambda x: training(params, x, rng=jax.random.key(0)).sum())(x)
    assert 0 < np.count_nonzero(slope) < x.size
    close((slope * x).sum(), y)


def test_an_index_out_of_range_gives_nan_in_jax():
    ids = tf.placeholder(tf.int32, [None])
    function, params = tf.to_jax(tf.Session(), ids, tf.gather([1.0, 2.0], ids))
    assert jnp.isnan(function(params, [0, 2])).all()
    assert function(params, [0, 1]).tolist() == [1, 2]


def test_doubles_are_not_rounded_onto_the_boundary_of_a_bucket(out):
    x, near = tf.placeholder(tf.float64, [None], "x"), np.array([0.1, np.float32(0.1)])
    session, y = tf.Session(), apply("Bucketize", x, boundaries=(0.1,))
    tf.to_onnx(session, out, outputs=y)
    assert runtime(out).run(None, {"x": near})[0].tolist() == session.run(y, {x: near}).tolist() == [0, 1]
