"""`keras.datasets`: small data sets, which are downloaded to `~/.keras/datasets` once."""

import gzip
import json
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from stillflow.api.keras import backend
from stillflow.api.keras.options import choice
from stillflow.api.keras.utils_get_file import get_file
from stillflow.api.namespace import export, named
from stillflow.core.spec import Array

SOURCE_URL = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"
CIFAR_URL = "https://www.cs.toronto.edu/~kriz/"
HASHES = {
    "mnist.npz": "731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1",
    "boston_housing.npz": "f553886a1f8d56431e820c5b82552d9d95cfcb96d1e678153f8839538947dff5",
    "imdb.npz": "69664113be75683a8fe16e3ed0ab59fda8886cb3cd7ada244f7d9544e4676b9f",
    "imdb_word_index.json": "bfafd718b763782e994055a2d397834f",
    "reuters.npz": "d6586e694ee56d7a4e65172e12b3e987c03096cb01eab99753921ef915959916",
    "reuters_word_index.json": "4d44cc38712099c9e383dc6e5f11a921",
    "cifar-10-python.tar.gz": "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce",
    "cifar-100-python.tar.gz": "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7",
}
_Pair = tuple[Array, Array]
_Halves = tuple[_Pair, _Pair]


def _fetch(name: str, path: Any) -> str:
    return get_file(path, SOURCE_URL + name, file_hash=HASHES[name])


def _pairs(name: str, path: Any, *endings: str) -> list[_Pair]:
    # The texts are pickled lists, and the hash vouches for them.
    with np.load(_fetch(name, path), allow_pickle=True) as stored:
        return [(stored[f"x{ending}"], stored[f"y{ending}"]) for ending in endings]


def _shuffled(seed: int, pairs: list[_Pair]) -> _Pair:
    """Each pair is shuffled by itself, and then they are joined. As in Keras, this seeds NumPy's global generator."""
    np.random.seed(seed)
    orders = [np.random.permutation(len(x)) for x, _ in pairs]
    x, y = (
        np.concatenate([part[order] for part, order in zip(side, orders, strict=True)])
        for side in zip(*pairs, strict=True)
    )
    return x, y


def _cut(x: Array, y: Array, place: int) -> _Halves:
    return (x[:place], y[:place]), (x[place:], y[place:])


@export("keras.datasets.mnist.load_data")
def mnist(path: Any = "mnist.npz") -> _Halves:
    """Images of digits and their labels, for training and for testing."""
    train, test = _pairs("mnist.npz", path, "_train", "_test")
    return train, test


@export("keras.datasets.fashion_mnist.load_data")
def fashion_mnist() -> _Halves:
    """Images of clothes and their labels, for training and for testing."""

    def read(name: str, start: int) -> Array:
        path = Path(get_file(name, SOURCE_URL + name, cache_subdir="datasets/fashion-mnist"))
        try:
            return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=start)
        except Exception as error:
            raise ValueError(f"{path} is damaged ({error}); delete it to have it downloaded again") from None

    train, test = (
        (read(f"{half}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28), read(f"{half}-labels-idx1-ubyte.gz", 8))
        for half in ("train", "t10k")
    )
    return train, test


def _cifar(classes: int, folder: str, key: str, *halves: list[str]) -> _Halves:
    name = f"cifar-{classes}-python.tar.gz"
    root = Path(get_file(folder, CIFAR_URL + name, untar=True, file_hash=HASHES[name]))

    def read(names: list[str]) -> _Pair:
        batches = [pickle.loads((root / name).read_bytes(), encoding="latin1") for name in names]
        x = np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32)
        y = np.concatenate([batch[key] for batch in batches])[:, None]
        return x.transpose(0, 2, 3, 1) if backend.image_data_format() == "channels_last" else x, y

    return read(halves[0]), read(halves[1])


@export("keras.datasets.cifar10.load_data")
def cifar10() -> _Halves:
    """Small photographs of 10 classes and their labels, for training and for testing."""
    training = [f"data_batch_{number}" for number in range(1, 6)]
    (x, y), (x_test, y_test) = _cifar(10, "cifar-10-batches-py", "labels", training, ["test_batch"])
    return (x, y.astype(np.uint8)), (x_test, y_test.astype(np.uint8))


@export("keras.datasets.cifar100.load_data")
def cifar100(label_mode: str = "fine") -> _Halves:
    """Small photographs of 100 fine or 20 coarse classes and their labels, for training and for testing."""
    key = f"{choice(label_mode, 'label_mode', 'fine', 'coarse')}_labels"
    return _cifar(100, "cifar-100-python", key, ["train"], ["test"])


@export("keras.datasets.boston_housing.load_data")
def boston_housing(path: Any = "boston_housing.npz", test_split: float = 0.2, seed: int = 113) -> _Halves:
    """Facts about districts and their house prices, for training and for testing."""
    if not 0 <= test_split < 1:
        raise ValueError(f"test_split must be at least 0 and less than 1, not {test_split}")
    x, y = _shuffled(seed, _pairs("boston_housing.npz", path, ""))
    return _cut(x, y, int(len(x) * (1 - test_split)))


def _numbered(
    pair: _Pair, num_words: Any, skip_top: int, maxlen: Any, start: Any, oov: Any, offset: int, nb_words: Any = None
) -> _Pair:
    texts = [[start] * (start is not None) + [word + offset for word in text] for text in pair[0]]
    kept = [place for place, text in enumerate(texts) if not maxlen or len(text) < maxlen]
    if not kept:
        raise ValueError(f"no text is shorter than maxlen={maxlen}")
    limit = nb_words or num_words or max(max(texts[place]) for place in kept)
    known = ([word if skip_top <= word < limit else oov for word in texts[place]] for place in kept)
    if oov is None:
        known = ([word for word in text if word is not None] for text in known)
    return np.fromiter(known, object), pair[1][kept]


@export("keras.datasets.imdb.load_data")
def imdb(
    path: Any = "imdb.npz",
    num_words: int | None = None,
    skip_top: int = 0,
    maxlen: int | None = None,
    seed: int = 113,
    start_char: int | None = 1,
    oov_char: int | None = 2,
    index_from: int = 3,
    **kwargs: Any,
) -> _Halves:
    """Film reviews as lists of the words' ranks, and whether they are kind, for training and for testing."""
    halves = _pairs("imdb.npz", path, "_train", "_test")
    x, y = _numbered(_shuffled(seed, halves), num_words, skip_top, maxlen, start_char, oov_char, index_from, **kwargs)
    return _cut(x, y, len(halves[0][0]))


@export("keras.datasets.reuters.load_data")
def reuters(
    path: Any = "reuters.npz",
    num_words: int | None = None,
    skip_top: int = 0,
    maxlen: int | None = None,
    test_split: float = 0.2,
    seed: int = 113,
    start_char: int | None = 1,
    oov_char: int | None = 2,
    index_from: int = 3,
    **kwargs: Any,
) -> _Halves:
    """News as lists of the words' ranks, and their topics, for training and for testing."""
    pair = _shuffled(seed, _pairs("reuters.npz", path, ""))
    x, y = _numbered(pair, num_words, skip_top, maxlen, start_char, oov_char, index_from, **kwargs)
    return _cut(x, y, int(len(x) * (1 - test_split)))


def _word_index(data_set: str) -> None:
    name = f"{data_set}_word_index.json"
    named(
        lambda path=name: json.loads(Path(_fetch(name, path)).read_bytes()),
        "The rank of each word.",
        f"keras.datasets.{data_set}.get_word_index",
    )


_word_index("imdb")
_word_index("reuters")
