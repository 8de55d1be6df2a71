"""Records what TensorFlow 1.15 makes of tiny stand-ins for Keras's data sets: `python shuffled.py`."""

import importlib
import json
import tempfile
from pathlib import Path

import numpy as np

RECORD = Path(__file__).with_suffix(".json")
TEXTS = np.array([[1, 5, 2], [7], [3, 3], [9, 1, 2, 4], [6, 2]], object)
FILES = {
    "imdb.npz": {"x_train": TEXTS[:3], "y_train": [0, 1, 2], "x_test": TEXTS[3:], "y_test": [3, 4]},
    "reuters.npz": {"x": TEXTS, "y": np.arange(5)},
    "boston_housing.npz": {"x": np.arange(10.0).reshape(5, 2), "y": np.arange(5.0)},
}


def results(datasets):
    calls = [{}, {"num_words": 9, "skip_top": 5, "seed": 1}, {"maxlen": 4, "oov_char": None, "start_char": None}]
    found = [data.load_data(**options) for data in (datasets.imdb, datasets.reuters) for options in calls]
    found.append(datasets.boston_housing.load_data(test_split=0.4))
    return [[part.tolist() for half in halves for part in half] for halves in found]


if __name__ == "__main__":
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as folder:
        for name, arrays in FILES.items():
            np.savez(f"{folder}/{name}", **arrays)
            source = importlib.import_module("tensorflow.python.keras.datasets." + name[:-4])
            source.get_file = lambda path, **_: f"{folder}/{path}"
        RECORD.write_text(json.dumps(results(tf.keras.datasets)) + "\n")
