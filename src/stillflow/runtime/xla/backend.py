"""Starting XLA and compiling for it, without touching the settings of a program's own JAX."""

import contextlib
import ctypes
import functools
import gc
import importlib.metadata
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxlib import xla_client

from stillflow.core.spec import Array
from stillflow.runtime.allocator import keeping_workspace
from stillflow.runtime.program import Step
from stillflow.runtime.signal_safety import starting_deaf_threads
from stillflow.runtime.source import Source
from stillflow.runtime.xla import cache, tuning

Device = Any

_GPU_MICROSECONDS = 500.0
"""A program that costs the CPU less than this loses more on the way to a GPU than it gains there."""


@functools.cache
def _cpu() -> Device:
    # Our own client runs in the calling thread, and leaves JAX's global ones unstarted.
    with starting_deaf_threads():
        client: Any = xla_client.make_cpu_client(asynchronous=False)
    _spare_in_forked_children(client)
    return client.local_devices()[0]


def _spare_in_forked_children(client: Any) -> None:
    """A forked child has neither XLA's threads nor its GPU context, and would hang or abort in their destructors."""
    compiler_threads = getattr(sys.modules["jax._src.interpreters.mlir"], "global_thread_pool", None)
    alive: list[Any] = []
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lambda: alive.extend([client, compiler_threads, *client.live_executables(), *client.live_arrays()]),
            after_in_parent=alive.clear,
            after_in_child=lambda: ctypes.pythonapi.Py_IncRef(ctypes.py_object(alive.copy())),
        )


@functools.cache
def _gpu() -> Device | None:
    if not importlib.metadata.entry_points(group="jax_plugins") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    setting = "XLA_PYTHON_CLIENT_PREALLOCATE"
    chosen = setting in os.environ
    os.environ.setdefault(setting, "false")
    try:
        device = jax.local_devices(backend="gpu")[0]
        _spare_in_forked_children(device.client)
        # The collector's last pass in a forked child would reach more of the GPU's objects, and crash.
        os.register_at_fork(after_in_child=gc.freeze)
        return device
    except RuntimeError:
        return None
    finally:
        if not chosen:
            del os.environ[setting]
        # Forked children stay on NumPy, so JAX's warning about them does not apply.
        warnings.filterwarnings("ignore", r"os\.fork\(\) was called", RuntimeWarning)


def choose_device(cpu_microseconds: float) -> Device:
    cpu = _cpu()
    return (_gpu() if cpu_microseconds >= _GPU_MICROSECONDS else None) or cpu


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


def write_call(source: Source, compiled: Any, device: Device, arguments: list[str], large_outputs: list[str]) -> None:
    """Adds the lines that call a compiled function and wait for it. Its first output is left in `packed`, as words."""
    source.lines.append(f"[{', '.join(['packed', *large_outputs])}] = {source.bind(compiled)}({', '.join(arguments)})")
    on_host = "packed" if device.platform == "cpu" else f"{source.bind(np.asarray)}(packed)"
    source.lines.append(f"packed = memoryview({on_host}).cast('B').cast('I')")


def compile_function(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    donated: Sequence[int],
    device: Device,
    steps: Sequence[Step],
) -> Callable[..., Any]:
    """Compiles the steps' function for arguments of the given shapes and dtypes."""
    sharding = put(np.zeros(1), device).sharding

    def compile_with(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
        lowered = jax.jit(function, donate_argnums=tuple(donated), keep_unused=True).lower(*shapes)
        return cache.compile_once(lowered, options, device)

    with _our_settings(device):
        shapes = [jax.ShapeDtypeStruct(shape, dtype, sharding=sharding) for shape, dtype in arguments]
        compiled: Callable[..., Any] | None = None
        # XLA's tuning options come and go, and none of them is needed for a right answer.
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            if device.platform == "cpu":
                compiled = compile_with(*tuning.tune(function, shapes, steps, bool(donated)))
            else:
                compiled = compile_with(function, tuning.GPU_OPTIONS)
        compiled = compiled or compile_with(function, {})
    if device.platform == "cpu":
        compiled = keeping_workspace(compiled, compiled.memory_analysis().temp_size_in_bytes)  # type: ignore[attr-defined]
    if all(dtype.itemsize < 8 for _, dtype in arguments):
        return compiled

    def call_with_wide_types(*values: Array) -> Any:
        with jax.enable_x64(True):
            return compiled(*values)

    return call_with_wide_types
