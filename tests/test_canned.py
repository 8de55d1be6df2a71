"""The ready-made estimators, against what real TensorFlow recorded in `files/canned/`."""

import json
import shutil
from pathlib import Path

import pytest

import stillflow as tf
from stillflow.api import namespace
from stillflow.core import releases
from tests.files.canned import models
from tests.oracle.harness import plain
from tests.test_oracle import assert_same

FILES = Path(models.__file__).parent
RECORDS = {
    (path.stem, name): record
    for path in sorted(FILES.glob("*.jsonl"))
    for name, record in map(json.loads, path.read_text().splitlines())
}


@pytest.fixture
def release(request):
    namespace.select(releases.parse(request.param))
    yield request.param
    namespace.select(releases.DEFAULT)


def assert_as_recorded(estimator, labels, record):
    seen = plain(models.report(tf, estimator, labels))
    for part, expected in record.items():
        assert sorted(seen[part]) == sorted(expected)
        assert_same(seen[part], expected)


@pytest.mark.parametrize(
    ("release", "name"),
    [key for key in RECORDS if "dnn" not in key[1] and "combined" not in key[1]],
    indirect=["release"],
)
def test_linear_models_train_to_the_recorded_weights(release, name, tmp_path):
    build, labels = models.model(tf, name)
    models.train(tf, estimator := build(str(tmp_path)), labels)
    assert_as_recorded(estimator, labels, RECORDS[release, name])


@pytest.mark.parametrize(
    ("release", "name"), [key for key in RECORDS if (FILES / "{1}-{0}".format(*key)).exists()], indirect=["release"]
)
def test_tensorflows_folder_evaluates_and_trains_on(release, name, tmp_path):
    build, labels = models.model(tf, name)
    folder = shutil.copytree(FILES / f"{name}-{release}", tmp_path / "model")
    assert_as_recorded(build(str(folder)), labels, RECORDS[release, name])
