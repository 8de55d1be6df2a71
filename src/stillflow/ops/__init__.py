"""The primitive ops, one family a file. Importing this package registers them all."""

import importlib
import pkgutil

from stillflow.core.registry import OPS

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

KERNELS = frozenset(name for name, definition in OPS.items() if definition.kernel)
"""Those of them that compute. Higher layers register more ops as they load."""
