"""The callback that writes for TensorBoard."""

import os
import warnings
from typing import Any

import numpy as np
from tensorboard.compat.proto.summary_pb2 import Summary

from stillflow.api import summary
from stillflow.api.keras import backend
from stillflow.api.keras.callback import Callback, Logs
from stillflow.api.namespace import export
from stillflow.api.session import Session
from stillflow.api.summary_file_writer import FileWriter, graph_is_optional
from stillflow.core import releases
from stillflow.core.graph import Graph


@export("keras.callbacks.TensorBoard")
class TensorBoard(Callback):
    """Writes the logs, the graph, and every `histogram_freq` epochs the weights. It takes no profile."""

    def __init__(
        self,
        log_dir: Any = "./logs",
        histogram_freq: int = 0,
        batch_size: int = 32,
        write_graph: bool = True,
        write_grads: bool = False,
        write_images: bool = False,
        embeddings_freq: int = 0,
        embeddings_layer_names: Any = None,
        embeddings_metadata: Any = None,
        embeddings_data: Any = None,
        update_freq: Any = "epoch",
        profile_batch: int = 2,
    ) -> None:
        wanted = {"write_grads": write_grads and histogram_freq, "embeddings_freq": embeddings_freq}
        for name in filter(wanted.get, wanted):
            warnings.warn(f"stillflow's TensorBoard callback writes nothing for {name}", stacklevel=2)
        self.log_dir, self.histogram_freq, self.write_graph = os.fspath(log_dir), histogram_freq, write_graph
        self.write_images, self.update_freq = write_images, 1 if update_freq == "batch" else update_freq
        self._writers: dict[str, FileWriter] = {}
        self._batches = self._samples = 0
        if self.update_freq != "epoch":
            vars(self)["on_batch_end"] = self._after_batch

    def _writer(self, folder: str = "train") -> FileWriter:
        path = os.path.join(self.log_dir, folder) if releases.VERSION_2 else self.log_dir
        if path not in self._writers:
            self._writers[path] = FileWriter(path)
        return self._writers[path]

    @property
    def writer(self) -> FileWriter:
        return self._writer()

    def set_model(self, model: Any) -> None:
        self.model = model
        if self.write_graph and model.outputs and not model.run_eagerly:
            with graph_is_optional():
                self._writer().add_graph(model.outputs[0].graph)

    def _write(self, prefix: str, logs: Logs, step: int) -> None:
        for name, value in (logs or {}).items():
            if name not in ("batch", "size") and not np.ndim(value):
                folder = "validation" if name.startswith("val_") else "train"
                tag = name.removeprefix("val_") if releases.VERSION_2 else name
                tag = (
                    tag
                    if backend.does(releases.KERAS_TRAINS_IN_ITS_FIRST_FORM) and prefix == "epoch_"
                    else prefix + tag
                )
                self._writer(folder).add_summary(Summary(value=[{"tag": tag, "simple_value": float(value)}]), step)

    def _after_batch(self, batch: int, logs: Logs = None) -> None:
        self._samples += (logs or {}).get("size", 1)
        if self._samples >= self.update_freq:
            self._samples = 0
            self._write("batch_", logs, self._batches)
        self._batches += 1

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._write("epoch_", logs, epoch)
        if self.histogram_freq and epoch % self.histogram_freq == 0:
            names = [weight.name.replace(":", "_") for weight in self.model.weights]
            pairs = list(zip(names, self.model.get_weights(), strict=True))
            with Graph().as_default(), Session() as session:
                summaries = [summary.histogram(*pair) for pair in pairs]
                summaries += [summary.image(name, _picture(value)) for name, value in pairs if self.write_images]
                for found in session.run(summaries) if summaries else ():
                    self._writer().add_summary(found, epoch)


@export("compat.v2.keras.callbacks.TensorBoard")
class TensorBoardV2(TensorBoard):
    """Writes the logs and the weights, with a folder each for training and validation. It takes no profile."""

    def __init__(
        self,
        log_dir: Any = "logs",
        histogram_freq: int = 0,
        write_graph: bool = True,
        write_images: bool = False,
        update_freq: Any = "epoch",
        profile_batch: int = 2,
        embeddings_freq: int = 0,
        embeddings_metadata: Any = None,
        **kwargs: Any,
    ) -> None:
        kwargs.update(write_graph=write_graph, write_images=write_images, update_freq=update_freq)
        super().__init__(log_dir, histogram_freq, embeddings_freq=embeddings_freq, **kwargs)


def _picture(value: Any) -> Any:
    """A weight as one grey image, with a column for each unit."""
    return value.reshape(1, -1, value.shape[-1] if value.ndim else 1, 1).astype(np.float32)
