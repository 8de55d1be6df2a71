"""The constants and small functions of `contrib.eager`."""

from typing import Any

from stillflow.api.namespace import export, publish
from stillflow.api.templates import make_template

for _names in ("DEVICE_PLACEMENT_EXPLICIT", "DEVICE_PLACEMENT_WARN", "DEVICE_PLACEMENT_SILENT"), ("SYNC", "ASYNC"):
    for _number, _name in enumerate(_names):
        publish(_number, f"contrib.eager.{_name}")
publish(make_template, "contrib.eager.make_template")


@export("contrib.eager.get_optimizer_variables")
def get_optimizer_variables(optimizer: Any) -> Any:
    """The optimizer's own variables."""
    return optimizer.variables()
