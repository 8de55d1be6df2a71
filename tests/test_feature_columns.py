import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stillflow as tf
from tests.conftest import eager_mode
from tests.files.columns import relay

columns = tf.feature_column


@pytest.fixture
def session():
    with tf.Graph().as_default(), tf.Session() as session:
        yield session


def evaluate(session, tensor):
    session.run([tf.global_variables_initializer(), tf.tables_initializer()])
    return session.run(tensor).tolist()


def test_tensorflows_checkpoint_restores_and_trains_on(session):
    folder = Path(relay.__file__).with_name("tf115")
    relay.model(tf)
    tf.train.Saver().restore(session, folder / "variables" / "variables")
    np.testing.assert_allclose(relay.outputs(session), json.loads((folder / "outputs.json").read_text()), atol=1e-5)


def test_an_exported_model_loads_and_has_tensorflows_variables(tmp_path):
    relay.write(tf, str(tmp_path / "ours"))
    relay.check(tf, str(tmp_path / "ours"))
    ours, theirs = (
        folder / "variables/variables" for folder in (tmp_path / "ours", Path(relay.__file__).parent / "tf115")
    )
    assert tf.train.list_variables(ours) == tf.train.list_variables(theirs)


@pytest.mark.parametrize("parts", [None, 1, 3])
def test_embeddings_start_from_a_checkpoint_cut_in_another_way(tmp_path, parts):
    table = np.arange(10, dtype="f").reshape(5, 2)
    with tf.Graph().as_default(), tf.Session() as session:
        whole = tf.get_variable("old", initializer=tf.constant(table), partitioner=tf.fixed_size_partitioner(2))
        session.run(tf.global_variables_initializer())
        path = tf.train.Saver({"table": whole}).save(session, tmp_path / "model")
    with tf.Graph().as_default(), tf.Session() as session:
        ids = columns.categorical_column_with_identity("id", 5)
        column = columns.embedding_column(ids, 2, ckpt_to_load_from=path, tensor_name_in_ckpt="table")
        with tf.variable_scope("new", partitioner=parts and tf.fixed_size_partitioner(parts)):
            rows = columns.input_layer({"id": [4, 0, 2]}, column)
        assert evaluate(session, rows) == table[[4, 0, 2]].tolist()


@pytest.mark.parametrize("text", [b"red\nblue\n", b"red\r\nblue", b"\xef\xbb\xbfred\r\nblue\r\n"])
def test_a_vocabulary_file_as_people_save_it(session, tmp_path, text):
    (path := tmp_path / "colours.txt").write_bytes(text)
    core = columns.indicator_column(columns.categorical_column_with_vocabulary_file("c", path, num_oov_buckets=1))
    contrib = tf.contrib.layers.one_hot_column(tf.contrib.layers.sparse_column_with_vocabulary_file("c", path, 1, 2))
    for column in core, contrib:
        found = evaluate(session, columns.input_layer({"c": ["blue", "teal", "red", ""]}, column))
        assert found == [[0, 1, 0], [0, 0, 1], [1, 0, 0], [0, 0, 0]]


def test_a_missing_feature_is_named_beside_those_that_are_there(session):
    with pytest.raises(ValueError, match=r"Feature age is not in features dictionary, which has 'Age', 'job'"):
        columns.linear_model({"Age": [1.0], "job": ["cook"]}, [columns.numeric_column("age")])


@pytest.mark.parametrize("is_sparse", [False, True])
def test_an_id_out_of_range_names_the_column_and_the_row(session, is_sparse):
    ids = tf.placeholder(tf.int64, [3, 2])
    feature = tf.sparse.from_dense(ids) if is_sparse else ids
    logits = columns.linear_model({"zone": feature}, [columns.categorical_column_with_identity("zone", 3)])
    session.run(tf.global_variables_initializer())
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"'zone' has the id 7 in row 2, which is not in \[0, 3\)"):
        session.run(logits, {ids: [[0, 1], [2, 0], [1, 7]]})


def test_features_of_different_lengths_are_refused(session):
    short, long = tf.placeholder(tf.int64, [None]), tf.placeholder(tf.float32, [None])
    wanted = [columns.categorical_column_with_identity("a", 3), columns.numeric_column("b")]
    logits = columns.linear_model({"a": short, "b": long}, wanted)
    session.run(tf.global_variables_initializer())
    with pytest.raises(tf.errors.InvalidArgumentError):
        session.run(logits, {short: [1], long: [1, 2]})


def test_a_row_that_is_not_finite_reaches_only_the_examples_that_use_it(session):
    start = tf.constant_initializer([np.nan, 1, 2])
    wanted = [
        columns.embedding_column(columns.categorical_column_with_identity(k, 3), 1, initializer=start) for k in "ab"
    ]
    rows = columns.input_layer({"a": [-1, 1], "b": [[-1, -1], [2, -1]]}, wanted)
    assert evaluate(session, rows) == [[0, 0], [1, 2]]


def test_an_empty_batch_gives_no_rows(session):
    features = {"n": tf.zeros([0]), "s": tf.zeros([0, 2], tf.string)}
    buckets = columns.bucketized_column(columns.numeric_column("n"), [0])
    wanted = [buckets, columns.categorical_column_with_hash_bucket("s", 3), columns.crossed_column([buckets, "s"], 3)]
    dense = columns.input_layer(features, list(map(columns.indicator_column, wanted)))
    assert evaluate(session, tf.concat([dense, columns.linear_model(features, wanted)], 1)) == []


def test_the_two_parts_of_a_model_share_a_table(session):
    features, job = {"job": tf.constant(["a"])}, columns.categorical_column_with_vocabulary_list("job", ["a", "b"])
    columns.linear_model(features, [job])
    assert evaluate(session, columns.input_layer(features, columns.indicator_column(job))) == [[1, 0]]
    assert len(tf.get_collection(tf.GraphKeys.TABLE_INITIALIZERS)) == 1
    other = columns.input_layer({"job": tf.constant(["b"])}, columns.indicator_column(job))
    assert evaluate(session, other) == [[0, 1]]


def test_a_layer_takes_the_columns_of_a_data_frame_and_trains():
    frame = pd.DataFrame({"n": pd.array([1, 2], "Int64"), "s": pd.array(["b", "a"], "string"), "odd name?": [0, 1]})
    frame["c"] = frame["s"].astype("category")
    with eager_mode():
        words = [columns.categorical_column_with_vocabulary_list(key, frame["s"].unique()) for key in "cs"]
        ids = columns.embedding_column(columns.categorical_column_with_identity("odd name?", 3), 1, "sum", tf.ones)
        layer = tf.keras.layers.DenseFeatures([columns.numeric_column("n"), ids, *map(columns.indicator_column, words)])
        assert layer(dict(frame)).numpy().tolist() == [[1, 0, 1, 1, 1, 0], [0, 1, 2, 1, 0, 1]]
        tf.keras.optimizers.SGD(0.5).minimize(lambda: tf.reduce_sum(layer(dict(frame))), layer.trainable_variables)
        assert layer.trainable_variables[0].numpy().tolist() == [[0.5], [0.5], [1]]


def test_lookups_of_sparse_ids_survive_a_graph_file(session):
    table, ids = tf.Variable([[1.0], [2], [4]]), tf.SparseTensor([[0, 0], [0, 1], [2, 0]], [0, 2, 1], [4, 2])
    rows = [tf.nn.embedding_lookup_sparse(table, ids, None, combiner=how) for how in ("sum", "mean", "sqrtn")]
    expected = evaluate(session, tf.concat(rows, 1, name="rows"))
    saved = tf.train.export_meta_graph()
    with tf.Graph().as_default(), tf.Session() as other:
        tf.train.import_meta_graph(saved)
        np.testing.assert_allclose(evaluate(other, "rows:0"), expected, 1e-6)
