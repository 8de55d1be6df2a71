from types import ModuleType

from stillflow.api import namespace
from stillflow.core import releases


class _Releases(ModuleType):
    """Lets a test switch the release with `monkeypatch.setattr`, and the top level of `tf` with it."""

    def __setattr__(self, name, value):
        super().__setattr__(name, value)
        if name == "_selected":
            namespace.select(value)


releases.__class__ = _Releases
