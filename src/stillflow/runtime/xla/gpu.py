"""The GPUs and their memory. They come from JAX's shared backend, which reads its options from the environment."""

import functools
import gc
import math
import os
import warnings
from typing import Any

import jax

from stillflow.runtime import environment
from stillflow.runtime.placement import settings
from stillflow.runtime.signal_safety import starting_deaf_threads
from stillflow.runtime.xla import backend, one_kernel

_USABLE_FRACTION = 0.95
"""JAX would stop at three quarters of the memory, and TensorFlow's programs were sized to fill it."""


@functools.cache
def devices() -> list[Any]:
    """None at all if the plugin finds no hardware."""
    options = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:  # JAX refuses both spellings together.
        options["XLA_CLIENT_MEM_FRACTION"] = str(settings.memory_fraction or _USABLE_FRACTION)
    ours = {name: value for name, value in options.items() if name not in os.environ}
    one_kernel.tiles_products()  # It has to come before XLA's first start, for the steps that stay on the CPU.
    try:
        with starting_deaf_threads(), environment.setting(**ours):
            found: list[Any] = jax.local_devices(backend="gpu")
    except RuntimeError:
        return []
    finally:
        # Forked children stay on NumPy, so JAX's warning about them does not apply.
        warnings.filterwarnings("ignore", r"os\.fork\(\) was called", RuntimeWarning)
    settings.gpus_are_open = True
    backend.spare_in_forked_children(found[0].client)
    # The collector's last pass in a forked child would reach more of the GPU's objects, and crash.
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=gc.freeze)
    return found


def has_room(number: int, size: int) -> bool:
    """Whether so many more bytes fit under the allocator's limit and the program's own."""
    stats = devices()[number].memory_stats() or {}
    limits = [stats.get("bytes_limit") or math.inf]
    if parts := settings.virtual.get(("GPU", number)):
        limits.append(sum(part.memory_limit for part in parts) * 2**20)
    return bool(stats.get("bytes_in_use", 0) + size <= min(limits))
