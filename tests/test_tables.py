import codecs
from pathlib import Path

import pytest

import stillflow as tf
from tests.conftest import eager_mode
from tests.files.tables import relay


def counts():
    return tf.contrib.lookup.MutableHashTable(tf.string, tf.int64, -1, name="counts")


@pytest.mark.parametrize("sharded", [False, True])
def test_a_saver_holds_mutable_tables(tmp_path, sharded):
    table, step = counts(), tf.Variable(3)
    tf.contrib.lookup.MutableHashTable(tf.string, tf.int64, -1, checkpoint=False)
    saver, found = tf.train.Saver(sharded=sharded), table.lookup(["a", "b"])
    with tf.Session() as session:
        session.run([step.initializer, table.insert(["a"], [7])])
        path = saver.save(session, tmp_path / "model")
    assert dict(tf.train.list_variables(path)) == {"Variable": [], "counts-keys": [1], "counts-values": [1]}
    with tf.Session() as session:
        session.run(table.insert(["b"], [8]))
        saver.restore(session, path)
        assert (session.run(found).tolist(), session.run(step)) == ([7, -1], 3)
    with tf.Graph().as_default(), tf.Session() as session:
        tf.train.import_meta_graph(path + ".meta").restore(session, path)
        assert session.run(found.name).tolist() == [7, -1]


def test_an_object_checkpoint_holds_mutable_tables(tmp_path):
    with eager_mode():
        table = counts()
        table.insert(["a"], [7])
        path = tf.train.Checkpoint(table=table).save(tmp_path / "model")
        root = tf.train.Checkpoint()
        status = root.restore(path)
        root.table = counts()
        status.assert_consumed()
        assert root.table.lookup(["a", "b"]).numpy().tolist() == [7, -1]
    with tf.Graph().as_default(), tf.Session() as session:
        table = counts()
        tf.train.Checkpoint(table=table).restore(path).assert_consumed().run_restore_ops()
        assert session.run(table.lookup(["a", "b"])).tolist() == [7, -1]


def test_each_session_has_its_own_table():
    table = counts()
    with tf.Session() as first, tf.Session() as second:
        first.run(table.insert(["a"], [7]))
        assert (first.run(table.size()), second.run(table.size())) == (1, 0)


def ids_from(path, data):
    path.write_bytes(data)
    table = tf.contrib.lookup.index_table_from_file(path)
    with tf.Session() as session:
        session.run(table.initializer)
        return session.run(table.lookup(["é", "b", "c"])).tolist()


@pytest.mark.parametrize("start", [b"", codecs.BOM_UTF8])
@pytest.mark.parametrize("text", ["é\nb\n", "é\r\nb\r\n", "é\rb\r", "é\nb"])
def test_a_vocabulary_as_editors_save_it(tmp_path, start, text):
    assert ids_from(tmp_path / "words", start + text.encode()) == [0, 1, -1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("é\nb".encode("utf-16"), "UTF-16"),
        (b"", "0 lines"),
        (b"a\n\nb", "line 2 .* empty"),
        (b"b\na\nb", "'b' .* line 1"),
    ],
)
def test_a_bad_vocabulary_is_explained(tmp_path, data, message):
    with pytest.raises(tf.errors.OpError, match=message):
        ids_from(tmp_path / "words", data)


def test_saved_models_carry_their_tables_and_vocabularies(tmp_path):
    relay.write(tf, str(tmp_path / "ours"))
    assert relay.check(tf, str(tmp_path / "ours")) == relay.check(tf, str(Path(relay.__file__).with_name("tf115")))
