"""Names that only standalone Keras has."""

from typing import Any

from stillflow.api.namespace import export, module, publish
from stillflow.api.session import Session

_keras = module("keras")
publish(_keras.layers.Conv2DTranspose, "python.keras.layers.Deconv2D", "python.keras.layers.Deconvolution2D")
publish(_keras.constraints.MaxNorm, "python.keras.constraints.maxnorm")
publish(_keras.constraints.NonNeg, "python.keras.constraints.nonneg")
publish(_keras.constraints.UnitNorm, "python.keras.constraints.unitnorm")
publish(module("python.keras.engine.network").Network, "python.keras.engine.topology.Container")
publish(module("compat.v1"), "python.keras.backend.tf", "python.keras.backend.tensorflow_backend.tf")
publish(module("python.ops.control_flow_ops"), "python.keras.backend.control_flow_ops")


@export("python.keras.backend.tensorflow_backend._get_available_gpus", "python.keras.backend._get_available_gpus")
def available_gpus() -> list[str]:
    """The names of the GPUs."""
    with Session() as session:
        return [device.name for device in session.list_devices() if device.device_type == "GPU"]


@export("python.keras.utils.layer_utils.count_params")
def count_params(weights: Any) -> int:
    """How many numbers the weights hold. One that is listed twice counts once."""
    return sum({id(weight): weight.shape.num_elements() for weight in weights}.values())
