import importlib

import pytest

import stillflow as tf
from stillflow.api import history, namespace
from stillflow.core import releases


@pytest.fixture
def version_2(monkeypatch):
    monkeypatch.setattr(releases, "_selected", (2, 0))


def test_both_trees_exist_in_every_release(monkeypatch):
    for release in (0, 12), (1, 15), (2, 0), (1, 15):
        monkeypatch.setattr(releases, "_selected", release)
        v1, v2 = tf.compat.v1, tf.compat.v2
        assert v1.compat.v2 is v2 is v2.compat.v1.compat.v2 is importlib.import_module("stillflow.compat.v1.compat.v2")
        assert v1.compat.as_bytes is v2.compat.as_bytes is tf.compat.as_bytes
        assert v1.log is v2.math.log
        assert v1.__version__ == v2.version.VERSION == releases.version()
        assert hasattr(v1, "Session") and not hasattr(v2, "Session")
        assert hasattr(tf, "Session") == hasattr(tf.train, "AdamOptimizer") == (release < (2, 0))
        assert ("placeholder" in dir(tf)) == (release < (2, 0))
        assert {"v1", "v2", "as_text"} <= set(dir(tf.compat))


def test_a_name_that_2_0_dropped_points_to_its_place(version_2):
    with pytest.raises(
        AttributeError, match=r"2.0 has no tf.train.AdamOptimizer; use tf.compat.v1.train.AdamOptimizer"
    ):
        _ = tf.train.AdamOptimizer
    with pytest.raises(ImportError, match=r"2.0 has no tf.contrib; .* --tf 1.15"):
        importlib.import_module("stillflow.contrib.nothing")
    with pytest.raises(AttributeError, match=r"nearest name is tf.math.log$"):
        _ = tf.linalg.log


def test_every_2_0_form_has_a_path_of_2_0():
    forms = [path.removeprefix(namespace.V2) for path in namespace.all_names() if path.startswith(namespace.V2)]
    assert [path for path in forms if not history.has((2, 0), path)] == []
