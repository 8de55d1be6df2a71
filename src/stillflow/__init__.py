"""Runs TensorFlow 0.x, 1.x and 2.0 programs unchanged, without TensorFlow.

`import stillflow as tf` gives TensorFlow's names, and `stillflow.install()` makes `import tensorflow` give them.
"""

from typing import Any

from stillflow.api import namespace as _namespace
from stillflow.launch.imports import install as install
from stillflow.launch.imports import serve as _serve

_serve(__name__)


def __getattr__(name: str) -> Any:
    return _namespace.member("", name, globals())


def __dir__() -> list[str]:
    return [*_namespace.members(""), "install"]
