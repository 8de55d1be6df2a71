"""Starting XLA and compiling for it, without touching the settings of a program's own JAX."""

import contextlib
import ctypes
import functools
import importlib.metadata
import os
import platform
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxlib import xla_client

from stillflow.core.spec import Array
from stillflow.runtime.xla import cache

Device = Any

_GPU_MICROSECONDS = 500.0
"""A program that costs the CPU less than this loses more on the way to a GPU than it gains there."""
_SMALL_MICROSECONDS = 150.0
"""Below this, handing work to other threads or to a kernel library takes longer than the work."""


@functools.cache
def _cpu() -> Device:
    # Our own client runs in the calling thread, and leaves JAX's global ones unstarted.
    client = xla_client.make_cpu_client(asynchronous=False)
    # A forked child would hang in the client's destructor, waiting for threads that it does not have.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(client))
    _keep_freed_memory()
    return client.local_devices()[0]


def _keep_freed_memory() -> None:
    """glibc would return XLA's temporaries to the system after each step, and fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 128 << 20)


@functools.cache
def _gpu() -> Device | None:
    if not importlib.metadata.entry_points(group="jax_plugins") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    setting = "XLA_PYTHON_CLIENT_PREALLOCATE"
    chosen = setting in os.environ
    os.environ.setdefault(setting, "false")
    try:
        return jax.local_devices(backend="gpu")[0]
    except RuntimeError:
        return None
    finally:
        if not chosen:
            del os.environ[setting]
        # Forked children stay on NumPy, so JAX's warning about them does not apply.
        warnings.filterwarnings("ignore", r"os\.fork\(\) was called", RuntimeWarning)


def choose_device(cpu_microseconds: float) -> Device:
    return (_gpu() if cpu_microseconds >= _GPU_MICROSECONDS else None) or _cpu()


@contextlib.contextmanager
def _our_settings(device: Device) -> Iterator[None]:
    with (
        jax.enable_x64(True),
        jax.default_device(device),
        jax.default_matmul_precision("highest"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
        jax.disable_jit(False),
    ):
        yield


def put(array: Array, device: Device) -> Array:
    """The array on the device. On a CPU it may share the memory."""
    with jax.enable_x64(True):
        return jax.device_put(np.asarray(array), device, may_alias=True)


def window(buffer: Array, device: Device) -> Array:
    """An argument that shows what the host buffer holds at the time of each call."""
    if device.platform == "cpu":
        shared = put(buffer, device)
        if shared.unsafe_buffer_pointer() == buffer.ctypes.data:
            return shared
    return buffer


def compile_function(
    function: Callable[..., Any], arguments: Sequence[Any], donated: Sequence[int], device: Device, microseconds: float
) -> Callable[..., Any]:
    """Compiles for arguments of the given shapes and dtypes."""
    options: dict[str, Any] = {}
    if device.platform == "cpu" and microseconds < _SMALL_MICROSECONDS:
        options = {"xla_cpu_multi_thread_eigen": False, "xla_cpu_experimental_ynn_fusion_type": ""}
    sharding = jax.sharding.SingleDeviceSharding(device)
    with _our_settings(device):
        shapes = [jax.ShapeDtypeStruct(shape, dtype, sharding=sharding) for shape, dtype in arguments]
        lowered = jax.jit(function, donate_argnums=tuple(donated), keep_unused=True).lower(*shapes)
        compiled = cache.compile_once(lowered, options, device)
    if all(dtype.itemsize < 8 for _, dtype in arguments):
        return compiled

    def call_with_wide_types(*values: Array) -> Any:
        with jax.enable_x64(True):
            return compiled(*values)

    return call_with_wide_types
