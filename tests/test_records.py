"""Record files: damage, memory, and writers that are never closed."""

import gzip
import os
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

import stillflow as tf
from stillflow.formats import records
from tests.helpers import run_program, stillflow

SEEDED = settings(derandomize=True, max_examples=150, deadline=2000, database=None)
RECORDS = [b"abc", b"", b"d" * 300, b"\0\xff"]
PACKERS = {"": bytes, "GZIP": lambda data: gzip.compress(data, mtime=0), "ZLIB": zlib.compress}
PLAIN = b"".join(map(records.frame, RECORDS))


def read(path, options=None):
    """The records that come, and the error that ends them."""
    found = []
    try:
        found.extend(tf.io.tf_record_iterator(path, options))
    except tf.errors.DataLossError as error:
        return found, error.message
    return found, None


def peak_memory(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def mutated(data, draw):
    position = draw(st.integers(0, len(data) - 1))
    return data[:position] + draw(st.binary(max_size=9)) + data[position + draw(st.integers(0, 9)) :]


@SEEDED
@given(st.lists(st.binary(max_size=70)), st.sampled_from(list(PACKERS)), st.integers(1, 99), st.integers(1, 99))
def test_records_come_back_wherever_the_reads_end(tmp_path_factory, written, kind, read_size, unpack_size):
    path = tmp_path_factory.getbasetemp() / "records"
    options = tf.io.TFRecordOptions(kind, input_buffer_size=read_size, output_buffer_size=unpack_size)
    with tf.io.TFRecordWriter(path, options) as writer:
        for record in written:
            writer.write(record)
    assert read(path, options) == (written, None)


@SEEDED
@given(st.sampled_from(list(PACKERS)), st.data())
def test_a_mutated_file_gives_all_its_records_or_an_error(tmp_path_factory, kind, data):
    path = tmp_path_factory.getbasetemp() / "records"
    path.write_bytes(mutated(PACKERS[kind](PLAIN), data.draw))
    assert peak_memory(lambda: read(path, kind)) < 5e6
    found, error = read(path, kind)
    assert found == RECORDS[: len(found)]
    assert error.startswith(str(path)) if error else found == RECORDS


@pytest.mark.parametrize("kind", PACKERS)
def test_a_file_that_is_cut_within_a_record_or_stream_is_an_error(tmp_path, kind):
    whole, boundaries = PACKERS[kind](PLAIN), [0] if kind else [0, 19, 35, 351]
    for size in range(len(whole)):
        (tmp_path / "cut").write_bytes(whole[:size])
        assert (read(tmp_path / "cut", kind)[1] is None) == (size in boundaries)


def test_an_error_names_the_file_and_the_offset_after_the_sound_records(tmp_path):
    (path := tmp_path / "bad").write_bytes(PLAIN.replace(b"dd", b"de", 1))
    assert read(path) == (RECORDS[:2], f"{path}: corrupted record at offset 35")
    path.write_bytes(gzip.compress(PLAIN))
    assert "compression type GZIP" in read(path)[1]


@pytest.mark.parametrize("kind", PACKERS)
@pytest.mark.parametrize("claim", [2**33, 2**64 - 1])
def test_a_claimed_length_allocates_nothing(tmp_path, kind, claim):
    length = struct.pack("<Q", claim)
    (path := tmp_path / "a").write_bytes(
        PACKERS[kind](length + struct.pack("<I", masked_crc32c(length)) + bytes(7 * 10**6))
    )
    assert f"claims {claim} bytes" in read(path, kind)[1]
    assert peak_memory(lambda: read(path, kind)) < 5e6


@pytest.mark.parametrize("kind", PACKERS)
def test_a_long_file_streams(tmp_path, kind):
    (tmp_path / "a").write_bytes(PACKERS[kind](records.frame(bytes(10_000)) * 2000))
    sizes = []
    assert peak_memory(lambda: sizes.extend(map(len, tf.io.tf_record_iterator(tmp_path / "a", kind)))) < 8e6
    assert sizes == [10_000] * 2000


def test_joined_gzip_files_and_flushed_ones_are_read_whole(tmp_path):
    (path := tmp_path / "a").write_bytes(gzip.compress(PLAIN) * 2)
    assert read(path, "GZIP") == (RECORDS * 2, None)
    with tf.io.TFRecordWriter(path, "GZIP") as writer:
        writer.write(b"x")
        writer.flush()
        assert read(path, "GZIP") == ([b"x"], None)


def test_writers_that_are_never_closed_lose_and_repeat_nothing(tmp_path):
    program = """
        import multiprocessing, os, sys, tensorflow as tf
        def write(name):
            global kept
            kept = [tf.python_io.TFRecordWriter(name, "GZIP"), tf.gfile.GFile(name + ".txt", "w")]
            for writer in kept:
                writer.write(b"x")
            kept.append(kept)
        if __name__ == "__main__":
            write("main")
            if hasattr(os, "fork"):
                os.wait() if os.fork() else sys.exit()
            worker = multiprocessing.Process(target=write, args=["worker"])
            worker.start()
            worker.join()
    """
    run_program(tmp_path, program)
    for name in "main", "worker":
        assert gzip.decompress((tmp_path / name).read_bytes()) == records.frame(b"x")
        assert (tmp_path / f"{name}.txt").read_text() == "x"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_an_error():
    with (
        pytest.raises(tf.errors.ResourceExhaustedError, match="/dev/full"),
        tf.io.TFRecordWriter("/dev/full") as writer,
    ):
        writer.write(b"x")


def test_a_remote_path_is_refused_before_anything_is_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for use in tf.gfile.MakeDirs, tf.gfile.Exists, tf.io.TFRecordWriter, tf.summary.FileWriter:
        with pytest.raises(tf.errors.UnimplementedError, match="local files only, not the scheme gs://"):
            use("gs://bucket/a")
    assert not list(tmp_path.iterdir())


def test_no_file_operation_destroys_more_than_it_names(tmp_path):
    (tmp_path / "data").mkdir()
    (path := tmp_path / "data" / "a").write_bytes(b"\xff")
    (tmp_path / "link").symlink_to("data")
    tf.gfile.Copy(path, tmp_path / "link" / "a", overwrite=True)
    with pytest.raises(tf.errors.FailedPreconditionError, match="is a link"):
        tf.gfile.DeleteRecursively(f"{tmp_path}/link/")
    assert tf.gfile.FastGFile(path, "r").read() == b"\xff"


def example(**features):
    lists = {key: {"int64_list": {"value": values}} for key, values in features.items()}
    return tf.train.Example(features={"feature": lists}).SerializeToString()


def test_a_parsing_error_names_the_feature_and_the_example():
    data = [example(a=[1], b=[1, 2]), example(b=[3])]
    for feature, message in [
        ({"a": tf.FixedLenFeature([], tf.int64)}, r"feature 'a' of example 1 \('y'\) is required"),
        ({"b": tf.FixedLenFeature([2], tf.int64)}, r"feature 'b' of example 1 \('y'\) has 1 values; the shape \[2\]"),
        ({"b": tf.VarLenFeature(tf.float32)}, r"feature 'b' of example 0 \('x'\) holds int64_list"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message + r"(.|\n)*test_records\.py"):
            tf.Session().run(tf.parse_example(data, feature, example_names=["x", "y"]))


def test_mutated_examples_and_tensors_parse_or_are_refused(eager):
    steps = {"feature": [{"int64_list": {"value": [1, 2]}}] * 2}
    sequence = tf.train.SequenceExample(feature_lists={"feature_list": {"a": steps}}).SerializeToString()
    features = {"a": tf.FixedLenSequenceFeature([2], tf.int64, True), "b": tf.VarLenFeature(tf.int64)}
    parsers = {
        example(a=[1, 2], b=[300]): lambda data: tf.parse_example([data], features)["a"],
        sequence: lambda data: tf.parse_single_sequence_example(data, None, features)[1]["a"],
        tf.serialize_tensor(np.int64([[1, 2]])).numpy(): lambda data: tf.parse_tensor(data, tf.int64),
    }

    @SEEDED
    @given(st.sampled_from(list(parsers)), st.data())
    def check(sound, data):
        try:
            assert parsers[sound](mutated(sound, data.draw)).dtype is tf.int64
        except tf.errors.InvalidArgumentError as error:
            assert "[Op:Parse" in error.message

    assert peak_memory(check) < 5e7


def test_a_serialized_tensor_cannot_claim_memory_that_it_does_not_hold(eager):
    claim = tf.Summary.Value(tensor={"dtype": 1, "tensor_shape": {"dim": [{"size": 2**36}]}, "float_val": [1]})
    with pytest.raises(tf.errors.InvalidArgumentError, match="claims the shape"):
        tf.parse_tensor(claim.tensor.SerializeToString(), tf.float32)
    with pytest.raises(tf.errors.InvalidArgumentError, match="is float32, where out_type says int32"):
        tf.parse_tensor(tf.serialize_tensor(1.0), tf.int32)


def test_files_that_tensorflow_wrote_are_parsed():
    folder = Path(__file__).parent / "files" / "records"
    done = stillflow("run", folder / "exchange.py", "check", folder)
    assert done.stdout.count("is right") == 3, done.stderr
