"""The results of evaluations, as summaries on disk."""

import contextlib
import glob
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.summary_pb2 import Summary

from stillflow.api import tf_logging
from stillflow.api.tensor_proto import make_tensor_proto
from stillflow.formats import events


class Records:
    """Writes to one event file in each folder."""

    def __init__(self) -> None:
        self._files: dict[str, events.EventFile] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Records, ()

    def add(self, folder: str, results: Mapping[str, Any], checkpoint: Any) -> None:
        """Logs the results of an evaluation, and writes them down."""
        shown = ", ".join(f"{name} = {value!s}" for name, value in sorted(results.items()) if type(value) is not bytes)
        tf_logging.info("Saving dict for global step %d: %s", step := results["global_step"], shown)
        message = Summary()
        for name, value in results.items():
            if isinstance(value, bytes):  # A metric may be a summary.
                with contextlib.suppress(DecodeError):
                    for index, entry in enumerate(Summary.FromString(value).value):
                        entry.tag = f"{name}/{index}"
                        message.value.append(entry)
            elif isinstance(value, np.ndarray):
                message.value.add(tag=name, tensor=make_tensor_proto(value))
            elif isinstance(value, np.number) and name != "global_step":
                message.value.add(tag=name, simple_value=float(value))
        if checkpoint:
            message.value.add(tag="checkpoint_path", tensor=make_tensor_proto(os.fsencode(checkpoint)))
        if folder not in self._files:
            self._files[folder] = events.EventFile(folder, "")
        self._files[folder].add(step, summary=message)


def read(paths: Iterable[str]) -> dict[int, dict[str, float]]:
    """The numbers in these event files, for each step in order."""
    by_step: dict[int, dict[str, float]] = {}
    for path in sorted(paths):
        for event in events.read(path):
            if numbers := {v.tag: v.simple_value for v in event.summary.value if v.HasField("simple_value")}:
                by_step.setdefault(event.step, {}).update(numbers)
    return dict(sorted(by_step.items()))


def read_folder(folder: str) -> dict[int, dict[str, float]]:
    """The numbers in all the event files of a folder."""
    return read(glob.glob(os.path.join(glob.escape(folder), "events.out.tfevents.*")))
