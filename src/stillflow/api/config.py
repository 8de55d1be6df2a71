"""The settings of `tf.config` that stillflow keeps fixed."""

import warnings
from typing import Any

from stillflow.api.namespace import named


def _fixed(package: str, setting: str, value: Any, parameter: str) -> None:
    def read() -> Any:
        return value

    def check(wanted: Any) -> None:
        if wanted != value:
            warnings.warn(f"the setting {setting} has no effect in stillflow", stacklevel=3)

    write = {
        "device_policy": lambda device_policy: check(device_policy or value),
        "enable": lambda enable: check(value if enable is None else enable),
        "enabled": lambda enabled: check(enabled),
        "num_threads": lambda num_threads: check(num_threads),
    }
    named(read, f"{value}, which stillflow does not change.", f"{package}.get_{setting}")
    named(write[parameter], f"Warns of any value but {value}.", f"{package}.set_{setting}")


_fixed("config", "soft_device_placement", True, "enabled")
_fixed("config.experimental", "device_policy", "silent", "device_policy")
_fixed("config.experimental", "synchronous_execution", True, "enable")
_fixed("config.optimizer", "jit", True, "enabled")
_fixed("config.threading", "inter_op_parallelism_threads", 0, "num_threads")
_fixed("config.threading", "intra_op_parallelism_threads", 0, "num_threads")
