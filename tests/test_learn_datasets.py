import functools
import http.server
import pickle
import threading

import numpy as np
import pytest

import stillflow as tf

CLEAN = "3,2,cat,dog\n1.5,2,0\n3,4.25,1\n5,6,1\n"


def load(tmp_path, content, header=True, **options):
    path = tmp_path / "déjà vu.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    base = tf.contrib.learn.datasets.base
    loader = base.load_csv_with_header if header else base.load_csv_without_header
    return loader(path, np.int64, np.float32, **options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("utf-16"),
        '3,2,cat,dog\n"1.5", 2,0,\n\n3,4.25 ,1,\n5,6,1,\n,,,\n',
    ],
)
def test_files_as_spreadsheets_save_them(tmp_path, content):
    data, target = load(tmp_path, content)
    assert (data.dtype, data.tolist(), target.tolist()) == (np.float32, [[1.5, 2], [3, 4.25], [5, 6]], [0, 1, 1])


def test_the_target_can_be_any_column(tmp_path):
    data, target = load(tmp_path, "1,2.5,3,\n0,4,5,", header=False, target_column=0)
    assert (data.tolist(), target.tolist()) == ([[2.5, 3], [4, 5]], [1, 0])
    assert tf.contrib.learn.datasets.base.load_csv(tmp_path / "déjà vu.csv", int, 0, False).data.dtype == np.float64


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (CLEAN.replace("4.25", "four"), "row 3, column 2: 'four' cannot be read as float32"),
        (CLEAN.replace("6,1", "6,"), "row 4, column 3: '' cannot be read as int64"),
        (CLEAN.replace("3,4.25,1", "3,1"), "row 3: expected 3 fields"),
        (CLEAN + "7,8,0\n", "says 3 examples, but 4 follow"),
        (CLEAN.replace(",", ";"), "delimiter seems to be ';'"),
        (CLEAN.replace("3,2,", "x,y,"), "row 1: expected counts of examples"),
        (b"PK\x03\x04\xff", "not a CSV file"),
        ("\n", "has no rows"),
    ],
)
def test_bad_files_name_the_place(tmp_path, content, complaint):
    with pytest.raises(ValueError, match=complaint):
        load(tmp_path, content)


def test_a_download_happens_once_and_leaves_nothing_if_it_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "served.csv").write_text(CLEAN)
    download = tf.contrib.learn.datasets.base.maybe_download
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        try:
            path = download("a.csv", tmp_path / "new", url + "served.csv")
            assert download("a.csv", tmp_path / "new", url + "missing") == path
            with pytest.raises(OSError, match=r"could not download.*404"):
                download("b.csv", tmp_path / "new", url + "missing")
        finally:
            server.shutdown()
    assert [(file.name, file.read_text()) for file in (tmp_path / "new").iterdir()] == [("a.csv", CLEAN)]


def test_a_vocabulary_comes_back_from_our_file_and_from_tensorflows(tmp_path):
    kind = tf.contrib.learn.preprocessing.VocabularyProcessor
    processor = kind(3)
    assert [row.tolist() for row in processor.fit_transform(iter(["é b", "b c"]))] == [[1, 2, 0], [2, 3, 0]]
    processor.save(tmp_path / "ours")
    # TensorFlow's files differ in the modules that they name.
    theirs = b"tensorflow.contrib.learn.python.learn.preprocessing.text"
    (tmp_path / "theirs").write_bytes(pickle.dumps(processor, 2).replace(kind.__module__.encode(), theirs))
    for name in "ours", "theirs":
        assert next(kind.restore(tmp_path / name).transform(["c new é"])).tolist() == [3, 0, 1]
    (tmp_path / "cut").write_bytes((tmp_path / "ours").read_bytes()[:50])
    with pytest.raises(ValueError, match="not a saved VocabularyProcessor"):
        kind.restore(tmp_path / "cut")
