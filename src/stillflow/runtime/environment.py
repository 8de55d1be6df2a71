"""Options that XLA and gRPC take only from the environment, and that a program's children must not inherit."""

import contextlib
import os
from collections.abc import Iterator


@contextlib.contextmanager
def setting(**variables: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
