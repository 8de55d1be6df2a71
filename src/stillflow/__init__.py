"""Runs TensorFlow 0.x and 1.x programs unchanged, without TensorFlow.

`import stillflow as tf` gives TensorFlow's names, and `stillflow.install()` makes `import tensorflow` give them.
"""

from typing import Any

from stillflow.api import namespace as _namespace
from stillflow.launch.imports import install as install
from stillflow.launch.imports import serve as _serve

_serve(__name__)


def __getattr__(name: str) -> Any:
    return getattr(_namespace.module(""), name)


def __dir__() -> list[str]:
    return [*dir(_namespace.module("")), "install"]
