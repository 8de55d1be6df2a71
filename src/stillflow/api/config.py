"""`tf.config` and `tf.test`: the questions about devices, and the settings, with which programs start."""

import functools
import logging
import math
import warnings
from typing import Any, NamedTuple

from stillflow.api.arguments import as_list
from stillflow.api.namespace import export, named
from stillflow.core.errors import UnsupportedError


class PhysicalDevice(NamedTuple):
    """A device of this machine."""

    name: str
    device_type: str


class LogicalDevice(NamedTuple):
    """A device, under the name that `tf.device` takes."""

    name: str
    device_type: str


@functools.cache
def _has_gpu_support() -> bool:
    import importlib.metadata

    return bool(importlib.metadata.entry_points(group="jax_plugins"))


def _gpu() -> Any:
    """The GPU on which large plans run, if there is one. A machine without one is spared the import of JAX."""
    if not _has_gpu_support():
        return None
    from stillflow.runtime.xla import backend

    device = backend.choose_device(math.inf)
    return None if device.platform == "cpu" else device


def describe(kind: str) -> str:
    """The make of the GPU. Nothing is said of a CPU."""
    return f"device: 0, name: {_gpu().device_kind}" if kind == "GPU" else ""


def _kinds(device_type: str | None) -> list[str]:
    return [kind for kind in ("CPU", "GPU") if device_type in (None, kind) and (kind == "CPU" or _gpu())]


@export("config.experimental.list_physical_devices", "config.experimental.get_visible_devices")
def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The CPU, and the GPU if stillflow would use one."""
    return [PhysicalDevice(f"/physical_device:{kind}:0", kind) for kind in _kinds(device_type)]


@export("config.experimental.list_logical_devices")
def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """One logical device for each physical one."""
    return [LogicalDevice(f"/job:localhost/replica:0/task:0/device:{kind}:0", kind) for kind in _kinds(device_type)]


@export("config.experimental_list_devices", "contrib.eager.list_devices")
def list_device_names() -> list[str]:
    """The names of the logical devices."""
    return [device.name for device in list_logical_devices()]


@export("contrib.eager.num_gpus")
def num_gpus() -> int:
    """1 if stillflow would use a GPU, and otherwise 0."""
    return len(_kinds("GPU"))


def _check_known(device: Any) -> None:
    if device not in list_physical_devices():
        raise ValueError(f"{device!r} is not one of tf.config.experimental.list_physical_devices()")


@export("config.experimental.set_visible_devices")
def set_visible_devices(devices: Any, device_type: str | None = None) -> None:
    """Accepts a choice of devices that leaves the GPU in use."""
    devices = [devices] if isinstance(devices, PhysicalDevice) else as_list(devices)
    for device in devices:
        _check_known(device)
    if any(device.device_type == "GPU" and device not in devices for device in list_physical_devices(device_type)):
        raise UnsupportedError("stillflow cannot hide the GPU from a running program; set CUDA_VISIBLE_DEVICES=-1")


@export("config.experimental.get_memory_growth")
def get_memory_growth(device: PhysicalDevice) -> bool:
    """True: stillflow takes a GPU's memory as it needs it."""
    _check_known(device)
    if device.device_type != "GPU":
        raise ValueError(f"only a GPU's memory grows, and {device.name} is none")
    return True


@export("config.experimental.set_memory_growth")
def set_memory_growth(device: PhysicalDevice, enable: bool) -> None:
    """Asks that a GPU's memory be taken as it is needed, which is what stillflow does."""
    if get_memory_growth(device) and not enable:
        warnings.warn("turning memory growth off has no effect in stillflow", stacklevel=2)


def _fixed(package: str, setting: str, value: Any, parameter: str) -> None:
    def read() -> Any:
        return value

    def check(wanted: Any) -> None:
        if wanted != value:
            warnings.warn(f"the setting {setting} has no effect in stillflow", stacklevel=3)

    write = {"enabled": lambda enabled: check(enabled), "num_threads": lambda num_threads: check(num_threads)}
    named(read, f"{value}, which stillflow does not change.", f"{package}.get_{setting}")
    named(write[parameter], f"Warns of any value but {value}.", f"{package}.set_{setting}")


_fixed("config", "soft_device_placement", True, "enabled")
_fixed("config.optimizer", "jit", True, "enabled")
_fixed("config.threading", "inter_op_parallelism_threads", 0, "num_threads")
_fixed("config.threading", "intra_op_parallelism_threads", 0, "num_threads")
_fixed("debugging", "log_device_placement", False, "enabled")


@export("test.is_built_with_cuda", "test.is_built_with_gpu_support")
def is_built_with_gpu_support() -> bool:
    """Whether JAX has a plugin for a GPU."""
    return _has_gpu_support()


@export("test.is_gpu_available")
def is_gpu_available(cuda_only: bool = False, min_cuda_compute_capability: tuple[int, int] | None = None) -> bool:
    """Whether there is a GPU that stillflow would use."""
    if (gpu := _gpu()) is None:
        return False
    if "cuda" not in gpu.client.platform_version.lower():
        return not cuda_only and min_cuda_compute_capability is None
    return tuple(map(int, gpu.compute_capability.split("."))) >= tuple(min_cuda_compute_capability or ())


@export("test.gpu_device_name")
def gpu_device_name() -> str:
    """The name of the GPU, or "" without one."""
    return "/device:GPU:0" if _gpu() else ""


@export("get_logger")
def get_logger() -> logging.Logger:
    """The logger named "tensorflow". It writes to stderr, unless the program has set logging up."""
    logger = logging.getLogger("tensorflow")
    if not logger.hasHandlers():
        logger.addHandler(handler := logging.StreamHandler())
        handler.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
    return logger
