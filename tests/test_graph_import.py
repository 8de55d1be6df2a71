"""Importing graphs. Real TensorFlow wrote the files, and what they should compute: see `files/graphs/make.py`."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format

import stillflow as tf

FILES = Path(__file__).parent / "files" / "graphs"
MODELS = sorted(path.name.removesuffix(".json") for path in FILES.glob("*.json"))


def meta_graph(model):
    return tf.MetaGraphDef.FromString(gzip.decompress((FILES / f"{model}.meta.gz").read_bytes()))


def expected(model):
    return json.loads((FILES / f"{model}.json").read_text())


def train(session, model, scope=""):
    known = expected(model)
    flags = {scope + name: value for name, value in known["flags"].items()}
    fetches = [scope + "loss:0", tf.get_collection("train_op", scope)]
    losses = [session.run(fetches, {scope + "x:0": rows, **flags})[0] for rows in known["x"]]
    np.testing.assert_allclose(losses, known["losses"], rtol=1e-4)
    np.testing.assert_allclose(session.run(scope + "y:0", {scope + "x:0": known["x"][0]}), known["y"], 1e-3, 1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_an_imported_graph_trains_as_in_tensorflow(model, executor):
    tf.train.import_meta_graph(meta_graph(model))
    with tf.Session() as session:
        session.run("init")
        train(session, model)
