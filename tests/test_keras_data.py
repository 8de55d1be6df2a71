"""Keras's downloads, data sets and image files. The only server is one on the loopback address."""

import functools
import gzip
import hashlib
import http.server
import io
import json
import os
import pickle
import tarfile
import threading
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from PIL import Image

import stillflow as tf
from stillflow.api.keras import applications, datasets
from tests.files.keras import shuffled

keras = tf.keras


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Gives a function that puts a file on the server that stands in for all hosts, and returns its URL."""
    (root := tmp_path / "served").mkdir()
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        for holder, name in (datasets, "SOURCE_URL"), (datasets, "CIFAR_URL"), (applications, "WEIGHTS_URL"):
            monkeypatch.setattr(holder, name, url)
        monkeypatch.setattr(applications, "CLASSES_URL", url + "classes")

        def put(name, data):
            (root / name).write_bytes(data)
            monkeypatch.setitem(datasets.HASHES, name, hashlib.sha256(data).hexdigest())
            return url + name

        yield put
        server.shutdown()


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def tar(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        for name, data in members.items():
            (info := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def test_a_download_is_kept_only_if_it_is_right(serve, tmp_path):
    url, cache = serve("a", b"new"), tmp_path / ".keras/datasets"
    assert keras.utils.get_file("a", url) == str(cache / "a")
    (cache / "a").write_bytes(b"mine")
    for origin, cause in (url, "its hash is not"), (url + "x", "404"):
        with pytest.raises(OSError, match=cause):
            keras.utils.get_file("a", origin, file_hash="0" * 32)
    assert [path.read_bytes() for path in cache.iterdir()] == [b"mine"]
    keras.utils.get_file("a", url, md5_hash=hashlib.md5(b"new").hexdigest())
    assert (cache / "a").read_bytes() == b"new"


def test_archives_stay_in_the_cache(serve, tmp_path):
    with pytest.raises(OSError, match="cannot extract"):
        keras.utils.get_file("bad", serve("bad", tar({"bad/a": b"", "../out": b""})), untar=True)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("z/a", "text")
    for _ in range(2):
        keras.utils.get_file("z.zip", serve("z", file.getvalue()), extract=True)
    assert sorted(os.listdir(tmp_path / ".keras/datasets")) == ["bad.tar.gz", "z", "z.zip"]
    assert (tmp_path / ".keras/datasets/z/a").read_text() == "text"


def test_image_data_sets(serve):
    images, labels = np.arange(2 * 784).astype(np.uint8).reshape(2, 28, 28), np.uint8([3, 4])
    serve("mnist.npz", npz(x_train=images, y_train=labels, x_test=images[:1], y_test=labels[:1]))
    for half, count in ("train", 2), ("t10k", 1):
        serve(f"{half}-images-idx3-ubyte.gz", gzip.compress(bytes(16) + images[:count].tobytes()))
        serve(f"{half}-labels-idx1-ubyte.gz", gzip.compress(bytes(8) + labels[:count].tobytes()))
    for data_set in keras.datasets.mnist, keras.datasets.fashion_mnist:
        assert_equal(data_set.load_data(), ((images, labels), (images[:1], labels[:1])))
    batch = pickle.dumps({"data": np.uint8([1, 2, 3]).repeat(1024)[None], "labels": [7], "coarse_labels": [9]})
    names = ["test_batch", *(f"data_batch_{n}" for n in range(1, 6))]
    serve("cifar-10-python.tar.gz", tar({f"cifar-10-batches-py/{name}": batch for name in names}))
    serve("cifar-100-python.tar.gz", tar({f"cifar-100-python/{name}": batch for name in ("train", "test")}))
    (x, y), _ = keras.datasets.cifar10.load_data()
    assert (x.shape, x[0, 5, 5].tolist(), y.tolist()) == ((5, 32, 32, 3), [1, 2, 3], [[7]] * 5)
    assert keras.datasets.cifar100.load_data("coarse")[1][1].tolist() == [[9]]


def test_shuffled_data_sets_come_as_in_tensorflow(serve):
    for name, arrays in shuffled.FILES.items():
        serve(name, npz(**arrays))
    assert shuffled.results(keras.datasets) == json.loads(shuffled.RECORD.read_text())
    for name in "imdb", "reuters":
        serve(f"{name}_word_index.json", b'{"the": 1}')
        assert getattr(keras.datasets, name).get_word_index() == {"the": 1}


def test_imagenet_conventions(serve, monkeypatch):
    serve("classes", data := json.dumps({n: [f"n{n}", f"name{n}"] for n in range(1000)}).encode())
    monkeypatch.setattr(applications, "CLASSES_HASH", hashlib.md5(data).hexdigest())
    vgg = keras.applications.vgg16
    assert vgg.decode_predictions([np.arange(1000)], 2) == [[("n999", "name999", 999), ("n998", "name998", 998)]]
    pixels = np.arange(12).reshape(1, 2, 2, 3)
    assert_allclose(keras.backend.eval(vgg.preprocess_input(tf.constant(pixels))), vgg.preprocess_input(pixels))
    with pytest.raises(OSError, match=r"models.vgg16_weights_tf_dim_ordering_tf_kernels_notop\.h5"):
        vgg.VGG16(include_top=False)


def test_a_tree_of_folders_gives_batches(tmp_path, capsys):
    image = keras.preprocessing.image
    for value, name in enumerate(["cat/a.png", "cat/b.PNG", "dog/c.bmp", "dog/deeper/d.png"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        image.save_img(tmp_path / name, np.full((4, 6, 3), value * 10), scale=False)
    for name in "cat/._a.png", "cat/notes.txt", ".DS_Store":
        (tmp_path / name).write_text("no image")
    generator = image.ImageDataGenerator(rescale=0.1, validation_split=0.5)
    flow = generator.flow_from_directory(tmp_path, (2, 3), batch_size=3, shuffle=False)
    assert capsys.readouterr().out == "Found 4 images belonging to 2 classes.\n"
    assert (flow.class_indices, len(flow), flow.image_shape) == ({"cat": 0, "dog": 1}, 2, (2, 3, 3))
    x, y = next(flow)
    assert_equal((x[:, 0, 0, 0], y), ([0, 1, 2], np.eye(2)[[0, 0, 1]]))
    part = generator.flow_from_directory(tmp_path, (1, 1), "grayscale", None, "binary", 2, False, subset="training")
    assert_equal(part[0], (np.reshape([1, 3], (2, 1, 1, 1)), [0, 1]))
    model = keras.Sequential([keras.layers.Flatten(input_shape=(2, 3, 3)), keras.layers.Dense(2)])
    model.compile("sgd", "mse")
    model.fit_generator(flow, epochs=2, verbose=0)
    assert keras.backend.eval(model.optimizer.iterations) == 4


def test_a_tokenizer_survives_json_and_pickle():
    (tokenizer := keras.preprocessing.text.Tokenizer(oov_token="?")).fit_on_texts(["a b a", "b c"])
    for copy in (
        keras.preprocessing.text.tokenizer_from_json(tokenizer.to_json()),
        pickle.loads(pickle.dumps(tokenizer)),
    ):
        assert vars(copy) == vars(tokenizer)


def test_a_plot_follows_the_flow_of_the_model(tmp_path):
    x = keras.Input((2,))
    model = keras.Model(x, keras.layers.add([x, keras.layers.Dense(2)(x)]))
    for direction in "TB", "LR":
        keras.utils.plot_model(model, tmp_path / f"{direction}.png", show_shapes=True, rankdir=direction)
    with Image.open(tmp_path / "TB.png") as down, Image.open(tmp_path / "LR.png") as across:
        assert (down.height, across.width) == (3 * across.height, 3 * down.width)
        assert down.convert("L").getextrema() == (0, 255)


def test_print_tensor_prints_and_hands_on(eager, capfd):
    assert keras.backend.print_tensor(tf.constant([1, 2]), "seen:").numpy().tolist() == [1, 2]
    assert capfd.readouterr().out == "seen: [1 2]\n"
