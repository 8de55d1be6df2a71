"""The checkpoint formats: real releases' files, damaged ones, and saves that are cut short."""

import contextlib
import errno
import io
import json
import os
import shutil
import struct
import tracemalloc
from pathlib import Path

import cramjam
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stillflow as tf
from stillflow.api.checkpoints import transfer
from stillflow.core import releases
from stillflow.core.apply import apply
from stillflow.core.errors import UnsupportedError
from stillflow.formats import atomic
from stillflow.formats.checkpoints import bundle, files, table
from stillflow.formats.checkpoints.matching import OBJECT_GRAPH_KEY
from stillflow.formats.checkpoints.reader import Item
from stillflow.formats.checkpoints.reading import list_tensors, open_checkpoint
from stillflow.formats.checkpoints.slices import Slice
from stillflow.formats.checkpoints.writing import write_checkpoint
from stillflow.formats.records import masked_checksum
from stillflow.formats.varints import varint
from tests.files.checkpoints import models
from tests.helpers import started

REAL = Path(models.__file__).parent
MUTATIONS = settings(derandomize=True, max_examples=100, deadline=5000, database=None)


def contents(path):
    reader = tf.train.NewCheckpointReader(path)
    return {name: np.asarray(reader.get_tensor(name)) for name in reader.get_variable_to_shape_map()}


def assert_holds(path, expected):
    found = contents(path)
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_array_equal(found[name], value, strict=True)


def entries(path):
    return list(table.Table(io.BytesIO(Path(path).read_bytes())).items())


def rewrite(path, items):
    with open(path, "wb") as file:
        table.write(file, items)


@pytest.mark.parametrize("form", ["v1", "v2"])
@pytest.mark.parametrize(
    ("written", "running"), [("1.15", "1.15"), ("0.12", "0.12"), ("0.12", "1.15"), ("1.0", "1.15")]
)
def test_training_goes_on_from_a_real_checkpoint(written, running, form, monkeypatch, capsys):
    monkeypatch.setattr(releases, "_selected", releases.parse(running))
    model, session = models.Classic(tf), tf.Session()
    tf.train.Saver().restore(session, REAL / written / f"classic-{form}")
    expected = json.loads((REAL / written / "expected.json").read_text())["classic"]["next"]
    np.testing.assert_allclose(model.go_on(session), expected, 1e-3, 1e-5)
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == (written != running)
    if written == "0.12" != running:
        assert "BiRNN/BW/BasicLSTMCell/Linear/Matrix as bidirectional_rnn/bw/basic_lstm_cell/kernel," in lines[0]


@pytest.mark.parametrize("name", ["v1", "v2", "v2-sharded", "v1-sharded-?????-of-00002"])
def test_every_dtype_is_read(name):
    assert_holds(REAL / "1.15" / f"values-{name}", models.VALUES)
    listed = {one.name: one[1:] for one in list_tensors(str(REAL / "1.15" / f"values-{name}"))}
    assert listed["float16"] == ("float16", (2, 3), 12)
    assert listed["text"][:2] == ("string", (3,)) and listed["text"][2] >= 162


@pytest.mark.parametrize(("name", "suffix"), [("values-v2", ".index"), ("values-v1", "")])
def test_every_dtype_is_written_as_tensorflow_writes_it(name, suffix, tmp_path):
    write_checkpoint(str(tmp_path / name), [Item(*pair) for pair in sorted(models.VALUES.items())], bool(suffix))
    assert_holds(tmp_path / name, models.VALUES)
    ours, theirs = (entries(folder / f"{name}{suffix}") for folder in (tmp_path, REAL / "1.15"))
    assert ours == theirs if suffix else [key for key, _ in ours] == [key for key, _ in theirs]


@pytest.mark.parametrize(("name", "op_type"), [("slices-v2", "SaveV2"), ("slices-v1", "SaveSlices")])
def test_slices_are_read_in_any_cut_and_written_under_the_same_keys(name, op_type, tmp_path):
    real, whole, session = str(REAL / "1.15" / name), models.TABLE, tf.Session()
    assert_holds(real, {"rows": whole, "columns": whole})
    cuts = [apply("RestoreSlice", real, key, "140 3 60,20:1,2", dt=tf.float32) for key in ("rows", "columns")]
    np.testing.assert_array_equal(session.run(cuts), [whole[60:80, 1:]] * 2)
    slices = ["140 3 " + text for text in ("0,70:-", "70,70:-", "0,140:0,2", "0,140:2,1")]
    parts = whole[:70], whole[70:], whole[:, :2], whole[:, 2:]
    session.run(apply(op_type, str(tmp_path / name), ["rows", "rows", "columns", "columns"], slices, *parts))
    assert_holds(tmp_path / name, {"rows": whole, "columns": whole})
    suffix = ".index" * (op_type == "SaveV2")
    assert dict(entries(f"{tmp_path / name}{suffix}")).keys() == dict(entries(real + suffix)).keys()


@pytest.mark.parametrize(
    ("cuts", "error"), [(["0,2"], tf.errors.InvalidArgumentError), (["0,2", "1,2"], tf.errors.DataLossError)]
)
def test_slices_must_cover_a_tensor_once(cuts, error, tmp_path):
    write_checkpoint(str(tmp_path / "m"), [Item("v", np.ones(2), Slice.parse(f"4 {cut}")) for cut in cuts])
    with pytest.raises(error, match="slices of v"):
        contents(tmp_path / "m")


def test_the_oldest_ops_save_and_restore(tmp_path):
    path, session = str(tmp_path / "m"), tf.Session()
    session.run(apply("Save", path, ["a", "b"], [1, 2], 3.0))
    assert session.run(apply("Restore", path, "a", dt=tf.int32, preferred_shard=-1)).tolist() == [1, 2]


def test_a_table_of_many_blocks_is_read(tmp_path):
    values = {f"v{number}": np.full(40_000, number, np.float32) for number in range(12)}
    write_checkpoint(str(tmp_path / "m"), [Item(*pair) for pair in values.items()], is_v2=False)
    assert_holds(tmp_path / "m", values)


def snappy(write_block, claim=None):
    def compressing(file, items):
        write_block(plain := io.BytesIO(), items)
        block = bytes(cramjam.snappy.compress_raw(plain.getvalue()[:-5]))
        block = (varint(claim) + block if claim else block) + b"\1"
        handle = varint(file.tell()) + varint(len(block) - 1)
        file.write(block + struct.pack("<I", masked_checksum(block)))
        return handle

    return compressing


@pytest.mark.parametrize("is_v2", [False, True])
def test_compressed_blocks_are_read(is_v2, tmp_path, monkeypatch):
    values, plain = models.VALUES | {"zeros": np.zeros(100_000, np.float32)}, table._write_block
    monkeypatch.setattr(table, "_write_block", snappy(plain))
    write_checkpoint(str(tmp_path / "m"), [Item(*pair) for pair in values.items()], is_v2)
    assert_holds(tmp_path / "m", values)
    monkeypatch.setattr(table, "_write_block", snappy(plain, claim=2**32 - 1))
    write_checkpoint(str(tmp_path / "m"), [Item("v", np.ones(1))], is_v2)
    with pytest.raises(tf.errors.DataLossError, match="impossible size"):
        contents(tmp_path / "m")


# Damage

TABLES = ["values-v2.index", "slices-v2.index", "values-v1", "slices-v1"]
EDITS = st.lists(st.tuples(st.integers(0, 5000), st.integers(0, 3), st.binary(max_size=6)), min_size=1, max_size=3)


def edited(data, edits):
    for place, removed, added in edits:
        place %= len(data) + 1
        data = data[:place] + added + data[place + removed :]
    return data


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return shutil.copytree(REAL / "1.15", tmp_path_factory.mktemp("damaged") / "copy")


@contextlib.contextmanager
def damaged(folder, name):
    """The block changes a file and reads its checkpoint, in a few megabytes."""
    tracemalloc.start()
    try:
        yield folder / name.partition(".")[0]
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
        shutil.copy(REAL / "1.15" / name, folder)


def assert_reads_or_refuses(prefix):
    with contextlib.suppress(tf.errors.OpError, UnsupportedError):
        assert {one.name: one.shape for one in list_tensors(str(prefix))} == {
            name: value.shape for name, value in contents(prefix).items()
        }


@MUTATIONS
@given(st.sampled_from([*TABLES, "values-v2.data-00000-of-00001"]), EDITS, st.none() | st.integers(0, 400))
def test_damage_is_reported_or_harmless(scratch, name, edits, length):
    with damaged(scratch, name) as prefix:
        expected = contents(prefix)
        (scratch / name).write_bytes(edited((scratch / name).read_bytes(), edits)[:length])
        try:
            assert_holds(prefix, expected)
        except tf.errors.DataLossError as error:
            assert name in error.message


@MUTATIONS
@given(st.sampled_from([*TABLES, "objects-1.index"]), st.integers(0, 60), EDITS)
def test_false_claims_under_good_checksums_raise_errors_of_tensorflow(scratch, name, number, edits):
    with damaged(scratch, name) as prefix:
        items = entries(scratch / name)
        key, value = items[number % len(items)]
        rewrite(scratch / name, sorted((dict(items) | {key: edited(value, edits)}).items()))
        assert_reads_or_refuses(prefix)


@MUTATIONS
@given(st.sampled_from(TABLES), EDITS)
def test_false_lengths_within_a_block_raise_errors_of_tensorflow(scratch, name, edits):
    with damaged(scratch, name) as prefix:
        data = (scratch / name).read_bytes()
        size = table.Table(io.BytesIO(data))._handles[0][1] + 1
        block = edited(data[:size], edits).ljust(size, b"\0")[:size]
        (scratch / name).write_bytes(block + struct.pack("<I", masked_checksum(block)) + data[size + 4 :])
        assert_reads_or_refuses(prefix)


@MUTATIONS
@given(EDITS)
def test_a_false_object_graph_raises_errors_of_tensorflow(scratch, edits):
    values = contents(REAL / "1.15" / "objects-1")
    values[OBJECT_GRAPH_KEY] = np.array(edited(values[OBJECT_GRAPH_KEY].item(), edits), object)
    write_checkpoint(path := str(scratch / "false"), [Item(*pair) for pair in values.items()])
    with tf.Graph().as_default():
        root = tf.train.Checkpoint(network=tf.train.Checkpoint(extras={"a/shift": tf.Variable(0.0)}))
        with contextlib.suppress(tf.errors.OpError):
            root.restore(path).initialize_or_restore(session := tf.Session())
            assert session.run(root.network.extras["a/shift"]).shape == ()


@pytest.mark.parametrize("dtype", [tf.float32, tf.string])
def test_a_huge_shape_is_refused_before_it_is_allocated(dtype, scratch):
    entry = bundle.BundleEntryProto(dtype=dtype.as_datatype_enum, shape={"dim": [{"size": 2**36}]}, size=2**38)
    with damaged(scratch, "values-v2.index") as prefix:
        rewrite(f"{prefix}.index", [entries(f"{prefix}.index")[0], (b"v", entry.SerializeToString())])
        with pytest.raises(tf.errors.DataLossError, match="too short for v"):
            contents(prefix)


@pytest.mark.parametrize("held_twice", [0, 1 << 30])
def test_a_restore_that_fails_changes_nothing(held_twice, tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "_HELD_TWICE_BYTES", held_twice)
    variables = [tf.Variable(tf.ones([size]), name=name) for name, size in (("a", 1), ("b", 9000), ("c", 9000))]
    saver, session = tf.train.Saver(), started()
    path = saver.save(session, tmp_path / "m", write_meta_graph=False)
    session.run([variable.assign(variable * 2) for variable in variables])
    wrong = {"a": variables[0], "b": tf.Variable([0.0]), "c": tf.Variable([0] * 9000), "d": tf.Variable(0.0)}
    with pytest.raises(tf.errors.NotFoundError, match=r"Key d not found.*\n.*c is float32.*\n.*b has the shape"):
        tf.train.Saver(wrong).restore(session, path)
    data = Path(files.data_name(path, 0, 1))
    good = data.read_bytes()
    data.write_bytes(good[:-1] + b"\0")
    with pytest.raises(tf.errors.DataLossError, match=r"m\.data-00000-of-00001 .* checksum of c"):
        saver.restore(session, path)
    assert set(np.concatenate(session.run(variables))) == {2}
    data.write_bytes(good)
    saver.restore(session, path)
    assert set(np.concatenate(session.run(variables))) == {1}


def test_restoring_holds_large_values_once_and_is_not_left_half_done(tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "_HELD_TWICE_BYTES", 0)
    monkeypatch.setattr(bundle, "_CHUNK_BYTES", 1 << 16)
    value = tf.placeholder(tf.float32, [])
    variables = [tf.Variable(tf.fill([1 << 19], value) + 0 * value) for _ in range(2)]
    saver, session, start = tf.train.Saver(), tf.Session(), tf.global_variables_initializer()
    session.run(start, {value: 1})
    path = saver.save(session, tmp_path / "m", write_meta_graph=False)
    tracemalloc.start()
    session.run(start, {value: 2})
    tracemalloc.reset_peak()
    saver.restore(session, path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 4 << 20 < peak < 1.3 * (4 << 20)

    session.run(start, {value: 2})
    store, failures = transfer._store, [KeyboardInterrupt]
    monkeypatch.setattr(transfer, "_store", lambda *given: throw(failures.pop()) if failures else store(*given))
    with pytest.raises(KeyboardInterrupt):
        saver.restore(session, path)
    assert set(np.concatenate(session.run(variables))) == {1}


# Saves that are cut short


def throw(error):
    raise error


class Steps:
    """Calls `before` ahead of everything that changes the disk."""

    def __init__(self, patch, before):
        def hooked(function):
            return lambda *given, **options: (before(), function(*given, **options))[1]

        class File(io.FileIO):
            write = hooked(io.FileIO.write)

        def opened(path, mode):
            return io.BufferedWriter(File(path, mode))

        for name in "replace", "remove", "link", "fsync", "rmdir":
            patch.setattr(os, name, hooked(getattr(os, name)))
        patch.setattr(atomic, "open", hooked(opened), raising=False)


SAVERS = [{}, {"sharded": True}, {"write_version": 1}]


class Run:
    """A model that has been saved once with the value 1, and now holds 2."""

    def __init__(self, folder, options, step):
        self.variables = [tf.Variable([1.0, 1.0], name=name) for name in "ab"]
        self.saver, self.session, self.folder = tf.train.Saver(max_to_keep=1, **options), started(), folder
        self.step = step
        self.saver.save(self.session, folder / "m", 1)
        self.session.run([variable.assign([2.0, 2.0]) for variable in self.variables])

    def save(self):
        self.saver.save(self.session, self.folder / "m", self.step)


def value_in(folder):
    """The one value of the latest checkpoint, which has its graph too."""
    [value] = set(np.concatenate(list(contents(latest := tf.train.latest_checkpoint(folder)).values())))
    assert os.path.exists(files.meta_name(latest))
    return value


@pytest.mark.parametrize("links", [True, False])
@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("options", SAVERS, ids=str)
def test_a_kill_at_any_point_leaves_a_checkpoint(options, step, links, tmp_path, monkeypatch):
    run, states = Run(tmp_path / "run", {"save_relative_paths": True, **options}, step), []
    if not links:
        monkeypatch.setattr(os, "link", lambda *_: throw(PermissionError()))
    with monkeypatch.context() as patch:
        Steps(patch, lambda: states.append(shutil.copytree(run.folder, tmp_path / str(len(states)))))
        run.save()
    values = [value_in(folder) for folder in (*states, run.folder)]
    assert values == sorted(values) and values[0] == 1 and values[-1] == 2
    finished = sorted(os.listdir(run.folder))
    assert len(finished) == (3 if "write_version" in options else 4)

    # The next save copes with whatever is left.
    monkeypatch.setattr(files, "_ABANDONED_SECONDS", -1)
    for folder in states if step == 1 and links and not options else ():
        tf.train.Saver().save(run.session, folder / "m", step)
        assert value_in(folder) == 2
        assert [name for name in sorted(os.listdir(folder)) if not name.startswith(".checkpoint")] == finished


@pytest.mark.filterwarnings("ignore:an old checkpoint could not be deleted")
@pytest.mark.parametrize(("options", "step"), [*((options, 1) for options in SAVERS), ({}, 2)], ids=str)
def test_a_full_disk_at_any_point_leaves_a_checkpoint(options, step, tmp_path, monkeypatch):
    for failing in range(200):
        tf.reset_default_graph()
        run, count = Run(tmp_path / str(failing), options, step), iter(range(200))

        def before(failing=failing, count=count):
            if next(count) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            Steps(patch, before)
            try:
                run.save()
            except tf.errors.ResourceExhaustedError as error:
                assert str(run.folder) in error.message
                [value] = set(np.concatenate(list(contents(run.folder / "m-1").values())))
                assert value == 1 or step == 1
                assert contents(tf.train.latest_checkpoint(run.folder)).keys() == {"a", "b"}
            else:
                assert value_in(run.folder) == 2
        if next(count) <= failing:
            break
    assert 10 < failing < 199


def test_a_large_save_waits_for_the_disk_only_before_another_is_lost(tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "_ALWAYS_SYNCED_BYTES", 0)
    synced, sync = [], atomic.sync
    monkeypatch.setattr(atomic, "sync", lambda path: (synced.append(os.path.basename(path)), sync(path)))
    run = Run(tmp_path, {}, 2)
    assert not any(".data" in name for name in synced)
    run.save()
    assert [name for name in synced if ".data" in name] == ["m-2.data-00000-of-00001"]
    run.save()
    assert sum(".data" in name for name in synced) == 2


def test_a_save_in_one_format_replaces_one_in_the_other(tmp_path):
    for number, is_v2 in enumerate([True, False, True]):
        write_checkpoint(str(tmp_path / "m"), [Item("v", np.array(number))], is_v2)
        with open_checkpoint(str(tmp_path / "m")) as reader:
            assert reader.read("v") == number
