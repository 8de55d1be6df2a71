"""The settings of TensorBoard's embedding projector."""

import os
from typing import Any

from google.protobuf import text_format
from tensorboard.plugins.projector import metadata, projector_config_pb2

from stillflow.api.namespace import export, publish
from stillflow.formats import atomic
from stillflow.formats.files import local

_HERE = "contrib.tensorboard.plugins.projector."

for _name in ("ProjectorConfig", "EmbeddingInfo", "SpriteMetadata"):
    publish(getattr(projector_config_pb2, _name), _HERE + _name, f"{_HERE}projector_config_pb2.{_name}")


@export(_HERE + "visualize_embeddings")
def visualize_embeddings(summary_writer: Any, config: Any) -> None:
    """Stores a `ProjectorConfig` in the writer's folder."""
    path = os.path.join(local(summary_writer.get_logdir()), metadata.PROJECTOR_FILENAME)
    atomic.write(path, text_format.MessageToString(config).encode())
