"""`Model`."""

from stillflow.api.keras.network import Network
from stillflow.api.namespace import export


@export("keras.Model", "keras.models.Model")
class Model(Network):
    """A network that can be compiled and trained."""
