"""Savers and object-based checkpoints, where recorded cases cannot reach."""

import copy
import gc
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import stillflow as tf
from stillflow.api import meta_graph_export
from stillflow.core import releases
from tests.files.checkpoints import models
from tests.helpers import run_program, started

REAL = Path(models.__file__).parent

RESUMING = """
    import inspect, json, sys
    import numpy as np
    import tensorflow as tf

    def kinds(package, base):
        found = {getattr(package, name) for name in dir(package)} - {base}
        return sorted((k for k in found if inspect.isclass(k) and issubclass(k, base)), key=lambda kind: kind.__name__)

    OLD, NEW = kinds(tf.train, tf.train.Optimizer), kinds(tf.keras.optimizers, tf.keras.optimizers.Optimizer)
    results = {}

    def make(kind):
        wanted = inspect.signature(kind).parameters
        given = {"momentum": 0.5, "global_step": tf.Variable(1, False, dtype=tf.int64)}
        return kind(0.1, **{name: value for name, value in given.items() if name in wanted})

    def train(name, step, save, restore, values):
        latest = tf.train.latest_checkpoint(name)
        restore(latest) if latest else ([step() for _ in range(3)], save(name + "/m"))
        [step() for _ in range(3)]
        results[name] = np.concatenate(values(), None).tolist()

    def loss(dense, table):
        return tf.reduce_sum(tf.sin(tf.gather(table, [0, 2, 0]) * dense))

    def weights():
        return [tf.Variable([0.5, -1.0]), tf.Variable([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])]

    for kind in OLD:
        with tf.Graph().as_default(), tf.Session() as session:
            variables = weights()
            step, saver = make(kind).minimize(loss(*variables)), tf.train.Saver()
            session.run(tf.global_variables_initializer())
            train("graph " + kind.__name__, step.run, lambda path: saver.save(session, path, write_meta_graph=False),
                  lambda path: saver.restore(session, path), lambda: session.run(variables))
    tf.enable_eager_execution()
    for kind in OLD + NEW:
        variables, optimizer = weights(), make(kind)
        root = tf.train.Checkpoint(variables=variables, optimizer=optimizer)
        train("eager " + kind.__name__, lambda: optimizer.minimize(lambda: loss(*variables), var_list=variables),
              root.save, root.restore, lambda: [variable.numpy() for variable in variables])
    print(json.dumps(results))
"""


def test_every_optimizer_resumes_in_a_new_process_as_if_it_had_not_stopped(tmp_path):
    unbroken, resumed = (json.loads(run_program(tmp_path, RESUMING, "--tf", "1.15")) for _ in range(2))
    assert len(unbroken) >= 22
    assert resumed == unbroken


@pytest.mark.parametrize("by_objects", [False, True])
def test_a_save_includes_queued_steps_and_a_restore_follows_them(by_objects, executor, tmp_path):
    small, large = tf.Variable(0.0), tf.Variable(tf.zeros([9000]))
    step = tf.group(small.assign_add(1), large.assign_add(tf.ones([9000])))
    saver, root, session = tf.train.Saver(), tf.train.Checkpoint(small=small, large=large), started()
    for _ in range(5):
        session.run(step)
    assert (session._engine.queue is not None) == (executor == "xla")
    path = root.save(tmp_path / "m", session) if by_objects else saver.save(session, tmp_path / "m")
    for _ in range(3):
        session.run(step)
    root.restore(path).run_restore_ops(session) if by_objects else saver.restore(session, path)
    session.run(step)
    assert session.run(small) == 6 and set(session.run(large)) == {6}


def test_a_savers_ops_work_by_their_names_and_from_a_meta_graph(tmp_path):
    tf.Variable([1.0, 2.0], name="v"), tf.Variable(3, name="r", use_resource=True)
    saver, session = tf.train.Saver(sharded=True), started()
    tf.get_default_graph().finalize()
    path, other = saver.save(session, tmp_path / "m"), tf.Session()
    other.run("save/restore_all", {"save/Const:0": path})
    assert other.run("v:0").tolist() == [1, 2]
    with tf.Graph().as_default(), tf.Session() as session:
        imported = tf.train.import_meta_graph(path + ".meta", import_scope="old")
        imported.restore(session, path)
        assert tf.train.load_variable(imported.save(session, tmp_path / "again"), "r") == 3
        with pytest.raises(ValueError, match="another graph"):
            saver.restore(session, path)


def test_a_saver_reads_an_object_based_checkpoint_by_the_names_of_its_variables(tmp_path):
    variable = tf.Variable(4.0, name="v")
    path, session = tf.train.Checkpoint(other=variable).write(tmp_path / "c", started()), tf.Session()
    tf.train.Saver().restore(session, path)
    assert session.run(variable) == 4


def test_early_releases_write_single_files(tmp_path, monkeypatch):
    monkeypatch.setattr(releases, "_selected", (0, 11))
    tf.Variable(1.0)
    assert os.path.isfile(tf.train.Saver().save(started(), tmp_path / "m"))


def test_a_graph_without_a_form_in_files_does_not_cost_the_checkpoint(tmp_path, monkeypatch):
    tf.Variable(1.0, name="v")
    monkeypatch.setattr(meta_graph_export, "export_meta_graph", lambda **_: 1 / 0)
    with pytest.warns(UserWarning, match="saved, but not their graph"):
        tf.train.Saver().save(started(), tmp_path / "m")
    assert tf.train.load_variable(tmp_path, "v") == 1


def test_a_saver_deletes_only_its_own_checkpoints(tmp_path, monkeypatch):
    tf.Variable(1.0)
    saver, session = tf.train.Saver(max_to_keep=1), started()
    monkeypatch.chdir(tmp_path)
    for path in "m[1]", "m1", "m[1]-2", "elsewhere/m[1]":
        tf.train.Saver().save(session, path)
    saver.save(session, "m[1]")
    saver.save(session, tmp_path / "m[1]")
    assert tf.train.checkpoint_exists("m[1]")
    saver.save(session, "m[1]")
    monkeypatch.chdir("elsewhere")
    saver.save(session, "next")
    left = {str(path.relative_to(tmp_path).with_suffix("").as_posix()) for path in tmp_path.rglob("*.index")}
    assert left == {"m1", "m[1]-2", "elsewhere/m[1]", "elsewhere/next"}
    restarted = tf.train.Saver(max_to_keep=1)
    restarted.recover_last_checkpoints(["gone", "next"])
    restarted.save(session, "last")
    assert not tf.train.checkpoint_exists("next")


@pytest.mark.parametrize("written", ["/gone/run/m-1", r"C:\\Users\\run\\m-1", r".\\m-1", "run/m-1"])
def test_a_folder_that_has_moved_is_found(written, tmp_path):
    tf.Variable(1.0)
    path = tf.train.Saver().save(started(), tmp_path / "m", 1, write_meta_graph=False)
    text = f'model_checkpoint_path: "{written}"\r\nall_model_checkpoint_paths: "{written}"\r\n'
    (tmp_path / "checkpoint").write_bytes(text.encode())
    found = tf.train.latest_checkpoint(tmp_path), *tf.train.get_checkpoint_state(tmp_path).all_model_checkpoint_paths
    assert list(map(os.path.normpath, found)) == [path, path]
    assert list(tf.train.checkpoints_iterator(tmp_path, timeout=0)) == [found[0]]


@pytest.mark.parametrize("text", [b"", b'model_checkpoint_path: "m', b"\xff\xfe", b'model_checkpoint_path: "\\000"'])
def test_a_damaged_list_of_checkpoints_does_not_pass_for_a_fresh_start(text, tmp_path):
    (tmp_path / "checkpoint").write_bytes(text)
    with pytest.raises(tf.errors.DataLossError, match="checkpoint is truncated or corrupt"):
        tf.train.latest_checkpoint(tmp_path)


def test_wrong_paths_are_explained(tmp_path):
    tf.Variable(1.0)
    saver, session = tf.train.Saver(), started()
    path = saver.save(session, tmp_path / "m")
    for kind in ValueError, tf.errors.NotFoundError:
        with pytest.raises(kind, match="latest_checkpoint finds"):
            saver.restore(session, tmp_path)
    for suffix in ".meta", ".index", ".data-00000-of-00001":
        with pytest.raises(tf.errors.DataLossError, match="only one file of a checkpoint"):
            saver.restore(session, path + suffix)


def test_names_of_other_releases_match_only_when_that_is_unambiguous(tmp_path):
    old = {name: tf.Variable(1.0) for name in ("rnn/gru_cell/weights", "RNN/GRUCell/Matrix", "dense/weights")}
    session = started()
    path = tf.train.Saver(old).save(session, tmp_path / "m", write_meta_graph=False)
    for name in "rnn/gru_cell/kernel", "dense/kernel":
        with pytest.raises(tf.errors.NotFoundError, match=name):
            tf.train.Saver({name: tf.Variable(0.0)}).restore(session, path)


# Objects


@pytest.mark.parametrize("release", ["1.15", "2.0"])
def test_objects_go_on_from_a_real_checkpoint(release, monkeypatch, request, tmp_path):
    monkeypatch.setattr(releases, "_selected", releases.parse(release))
    request.getfixturevalue("eager")
    model = models.Objects(tf)
    status = model.checkpoint.restore(path := tf.train.latest_checkpoint(REAL / release))
    expected = json.loads((REAL / release / "expected.json").read_text())["objects"]["next"]
    np.testing.assert_allclose(model.go_on(), expected, 1e-3, 1e-5)
    status.assert_consumed()
    assert tf.train.list_variables(model.checkpoint.save(tmp_path / "c")) == tf.train.list_variables(path)


def saved(folder, **held):
    return tf.train.Checkpoint(**held).save(folder / "c")


def test_variables_are_restored_as_they_are_made(eager, tmp_path):
    def template():
        return tf.make_template("t", lambda start: tf.get_variable("v", initializer=start))

    first, one = tf.Module(), template()
    first.nested, first.rebuilt, first.late = {"a": [[tf.Variable(1.0)]]}, [tf.Variable(2.0)], tf.Variable(3.0)
    one(4.0)
    root = tf.train.Checkpoint(module=(second := tf.Module()), template=(two := template()))
    second.nested, second.rebuilt = {"a": []}, []
    status = root.restore(saved(tmp_path, module=first, template=one))
    assert type(pickle.loads(pickle.dumps(second)).rebuilt) is list
    copy.deepcopy(second).late = stranger = tf.Variable(0.0)
    second.nested["a"].append([])
    second.nested["a"][0] += [tf.Variable(0.0)]
    second.rebuilt, second.late = [tf.Variable(0.0)], tf.Variable(0.0)
    found = second.nested["a"][0][0], second.rebuilt[0], second.late, two(0.0), stranger
    assert list(map(float, found)) == [1, 2, 3, 4, 0]
    status.assert_consumed()
    second.rebuilt, second.late = [tf.Variable(0.0)], tf.Variable(0.0)
    assert float(second.rebuilt[0]) == float(second.late) == 0


def test_a_layer_that_is_built_in_a_trace_is_restored(eager, tmp_path):
    class Stack(tf.keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.parts = []

        def build(self, shape):
            self.parts.append(tf.keras.layers.Dense(2))
            self.scales = [self.add_weight("scale", [], initializer="uniform") for _ in range(2)]

        def call(self, x):
            return self.parts[0](x) * self.scales[0] + self.scales[1]

    first, second, x = Stack(), Stack(), tf.ones([1, 2])
    expected = first(x)
    tf.train.Checkpoint(layer=second).restore(saved(tmp_path, layer=first))
    np.testing.assert_array_equal(tf.function(second)(x), expected)
    assert len(second.weights) == 4


def test_the_last_restore_wins_and_earlier_ones_fill_its_gaps(eager, tmp_path):
    root = tf.train.Checkpoint()
    root.restore(saved(tmp_path / "1", a=tf.Variable(1), b=tf.Variable(1)))
    for _ in range(3):
        root.restore(saved(tmp_path / "2", a=tf.Variable(2))).expect_partial()
    assert len(root._watchers.waiting) == 2
    root.a, root.b = tf.Variable(0), tf.Variable(0)
    assert (int(root.a), int(root.b)) == (2, 1)


def test_a_savers_checkpoint_reaches_layers_that_are_built_later(eager, tmp_path):
    first, second = (tf.keras.layers.Dense(2, name="dense") for _ in range(2))
    expected = first(tf.ones([1, 2]))
    status = tf.train.Checkpoint(layer=second).restore(tf.train.Saver(first.weights).save(None, tmp_path / "m"))
    np.testing.assert_array_equal(second(tf.ones([1, 2])), expected)
    status.assert_consumed()


def test_a_mismatch_leaves_the_optimizer_without_slots(eager, tmp_path):
    variable, optimizer, fresh = tf.Variable([1.0]), *(tf.keras.optimizers.Adagrad() for _ in range(2))
    optimizer.apply_gradients([(tf.ones([1]), variable)])
    path = saved(tmp_path, v=variable, w=tf.Variable(1.0), optimizer=optimizer)
    with pytest.raises(ValueError, match=r"w/.* has the shape \(\) there"):
        tf.train.Checkpoint(v=variable, w=tf.Variable([1.0]), optimizer=fresh).restore(path)
    assert not fresh.weights


def test_values_that_find_no_variable_are_reported(eager, tmp_path, caplog):
    path = saved(tmp_path, forgotten=tf.Variable(1))
    gc.collect()
    caplog.clear()
    tf.train.Checkpoint().restore(path).expect_partial()
    tf.train.Checkpoint().restore(path)
    gc.collect()
    assert caplog.text.count("without forgotten/") == 1


def test_a_manager_of_a_copied_folder_leaves_the_original_alone(eager, tmp_path):
    root = tf.train.Checkpoint(v=tf.Variable(1))
    path = tf.train.CheckpointManager(root, tmp_path / "run", 1).save()
    listing = shutil.copytree(tmp_path / "run", tmp_path / "copy") / "checkpoint"
    listing.write_text(listing.read_text().replace('"ckpt-1"', json.dumps(path)))
    tf.train.CheckpointManager(root, tmp_path / "copy", 1).save()
    assert tf.train.checkpoint_exists(path)
