import pytest

import stillflow as tf


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("STILLFLOW_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.delenv("STILLFLOW_EXECUTOR", raising=False)
    tf.reset_default_graph()


@pytest.fixture(params=["numpy", "xla"])
def executor(request, monkeypatch):
    monkeypatch.setenv("STILLFLOW_EXECUTOR", request.param)
    return request.param
