"""`stillflow inspect`, on files that TensorFlow 1.15 wrote and on damaged ones."""

import json
import shutil
from pathlib import Path

import pytest
from google.protobuf import text_format
from hypothesis import given, settings
from hypothesis import strategies as st

import stillflow as tf
from stillflow.cli import tables
from stillflow.cli.inspection import describe
from tests.helpers import started, stillflow
from tests.test_records import SEEDED, mutated, peak_memory

FILES = Path(__file__).parent / "files" / "export" / "tf115"


def inspect(path):
    return json.loads(json.dumps(describe(str(path))))


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_is_found_by_its_prefix_its_files_and_its_folder(tmp_path, version):
    tf.Variable(tf.zeros([300, 2]), name="w"), tf.Variable(3, dtype=tf.int64, name="step")
    folder = tmp_path / "run [1]"
    folder.mkdir()
    prefix = tf.train.Saver(write_version=version).save(started(), str(folder / "model"), 7)
    expected = [
        {"name": "step", "dtype": "int64", "shape": [], "bytes": 8},
        {"name": "w", "dtype": "float32", "shape": [300, 2], "bytes": 2400},
    ]
    for path in prefix, folder, *folder.iterdir():
        assert inspect(path)["variables"] == expected
    assert list(tables.lines(describe(prefix)))[-2:] == [
        "  w     float32  [300, 2]  2.4 kB",
        "\n2 variables, 601 values, 2.4 kB",
    ]


def test_a_graph_reads_the_same_as_bytes_and_as_text_under_any_name(tmp_path):
    (graph,) = inspect(FILES / "frozen.pb")["graphs"]
    assert [tuple(x.values()) for x in graph["inputs"]] == [
        ("x:0", "float32", [None, None, 2], False),
        ("lengths:0", "int32", [None], False),
        ("on:0", "bool", [], True),
    ]
    assert ([y["name"] for y in graph["outputs"]], graph["unsupported_ops"]) == (["y:0"], {})
    (tmp_path / "text").write_text(str(tf.GraphDef.FromString((FILES / "frozen.pb").read_bytes())))
    assert inspect(tmp_path / "text")["graphs"] == [graph]
    assert inspect(shutil.copy(FILES / "model.meta", tmp_path / "meta.pb"))["format"] == "MetaGraph"


def test_a_saved_model_as_json():
    done = stillflow("inspect", FILES / "saved", "--json")
    found = json.loads(done.stdout)
    assert (found["format"], found["graphs"][0]["tags"]) == ("SavedModel", ["serve"])
    outputs = found["graphs"][0]["signatures"]["serving_default"]["outputs"]
    assert outputs == {"y": {"name": "y:0", "dtype": "float32", "shape": [None, 2]}}
    assert [(v["name"], v["shape"]) for v in found["variables"]] == tf.train.list_variables(str(FILES / "model"))


def test_a_training_graph_shows_its_loss_and_not_its_plumbing(tmp_path):
    loss = tf.reduce_sum(tf.layers.dense(tf.placeholder(tf.float32, [None, 2], "x"), 1), name="loss")
    tf.train.AdamOptimizer().minimize(loss), tf.summary.scalar("shown", loss), tf.global_variables_initializer()
    tf.train.Saver().export_meta_graph(str(tmp_path / "a.meta"))
    (graph,) = inspect(tmp_path / "a.meta")["graphs"]
    assert [[x["name"] for x in graph[side]] for side in ("inputs", "outputs")] == [["x:0"], ["loss:0"]]


def test_nothing_runs_and_names_are_inert(tmp_path):
    tf.write_file(str(tmp_path / "written"), "x")
    graph = tf.get_default_graph().as_graph_def()
    for name in "\x1b[2Ja\nb", "\u202ec\x9b":
        graph.node.add(name=name, op="No\aSuchOp")
    (tmp_path / "a.pb").write_bytes(graph.SerializeToString())
    shown = stillflow("inspect", tmp_path / "a.pb").stdout
    assert r"\x1b[2Ja\nb:0" in shown and shown.endswith("Unsupported ops\n  No\\x07SuchOp  2\n")
    assert shown.replace("\n", "").isprintable() and not (tmp_path / "written").exists()


def test_a_bad_file_gets_one_line_and_a_status(tmp_path):
    (tmp_path / "a.pbtxt").write_text("node {\n  \x1b[2J")
    done = stillflow("inspect", tmp_path / "a.pbtxt", "--json")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith(f"stillflow: {tmp_path / 'a.pbtxt'}") and done.stderr[:-1].isprintable()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.data-00000-of-00001", b"short", "model.data-00000-of-00001 is truncated"),
        ("model.data-00000-of-00001", None, "model.data-00000-of-00001"),
        ("model.index", None, "without .*model.index"),
        ("checkpoint", b'model_checkpoint_path: "gone"', "names .*gone, which is missing"),
        ("frozen.pb", b"", "frozen.pb"),
        ("frozen.pb", b"node { attr { value " + b"{ func { attr { value " * 9999, "frozen.pb"),
    ],
    ids=range(6),
)
def test_what_is_wrong_is_named(tmp_path, name, content, message):
    shutil.copytree(FILES, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).unlink() if content is None else (tmp_path / name).write_bytes(content)
    with pytest.raises(tf.errors.OpError, match=message):
        inspect(tmp_path / {"model.index": "model.data-00000-of-00001", "frozen.pb": name}.get(name, ""))


def test_a_mutated_model_is_described_or_refused(tmp_path):
    x = tf.placeholder(tf.float32, [None, 4, 4, 1])
    y = tf.nn.max_pool(x, [1, 2, 2, 1], [1, 1, 1, 1], "SAME")
    tf.saved_model.simple_save(tf.Session(), str(tmp_path / "saved"), {"x": x}, {"y": y})
    graph = tf.get_default_graph().as_graph_def(add_shapes=True)
    sound = {
        "a.pbtxt": text_format.MessageToBytes(graph),
        "a.pb": graph.SerializeToString(),
        "saved_model.pb": (tmp_path / "saved" / "saved_model.pb").read_bytes(),
    }

    @settings(SEEDED, max_examples=60)
    @given(st.sampled_from(list(sound)), st.data())
    def check(name, data):
        position = data.draw(st.integers(0, len(sound[name]) - 1))
        changed = sound[name][:position] + bytes([data.draw(st.integers(0, 127))]) + sound[name][position + 1 :]
        (tmp_path / name).write_bytes(changed if data.draw(st.booleans()) else mutated(changed, data.draw))
        try:
            assert "".join(tables.lines(describe(str(tmp_path / name)))).replace("\n", "").isprintable()
        except tf.errors.DataLossError as error:
            assert name in error.message

    assert peak_memory(check) < 5e7
