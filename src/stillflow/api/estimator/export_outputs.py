"""What an exported model answers with."""

import abc
from collections.abc import Mapping
from typing import Any

from stillflow.api.namespace import export
from stillflow.api.saved_model import signature_def_utils as signatures
from stillflow.core import dtypes
from stillflow.core.operand import Symbolic
from stillflow.core.sparse_tensor import SparseTensor


def named_tensors(tensors: Any, default_key: str, role: str) -> dict[Any, Any]:
    """A dictionary of tensors, from one or from a lone tensor."""
    named = dict(tensors) if isinstance(tensors, Mapping) else {default_key: tensors}
    for key, tensor in named.items():
        if not isinstance(tensor, Symbolic | SparseTensor):
            raise ValueError(f"the {role} {key!r} must be a tensor, not {tensor!r}")
    return named


def _examples(receiver_tensors: Mapping[str, Any]) -> Any:
    if len(receiver_tensors) != 1:
        raise ValueError(f"this output needs one input, of serialized examples, and not {sorted(receiver_tensors)}")
    return next(iter(receiver_tensors.values()))


def _is_float(tensor: Any) -> bool:
    return isinstance(tensor, Symbolic) and tensor.dtype.is_floating


@export("estimator.export.ExportOutput")
class ExportOutput(abc.ABC):
    """The outputs of one signature."""

    @abc.abstractmethod
    def as_signature_def(self, receiver_tensors: Mapping[str, Any]) -> Any:
        """The signature that leads from these inputs to the outputs. ValueError if the inputs do not suit."""


@export("estimator.export.PredictOutput")
class PredictOutput(ExportOutput):
    """Any tensors, under any names."""

    def __init__(self, outputs: Any) -> None:
        self.outputs = named_tensors(outputs, "output", "output")

    def as_signature_def(self, receiver_tensors: Mapping[str, Any]) -> Any:
        return signatures.predict_signature_def(receiver_tensors, self.outputs)


@export("estimator.export.ClassificationOutput")
class ClassificationOutput(ExportOutput):
    """The names of classes, their scores, or both."""

    def __init__(self, scores: Any = None, classes: Any = None) -> None:
        if scores is None and classes is None:
            raise ValueError("a classification needs scores, classes or both")
        if scores is not None and not _is_float(scores):
            raise ValueError(f"scores must be a tensor of floats, not {scores!r}")
        if classes is not None and getattr(classes, "dtype", None) is not dtypes.string:
            raise ValueError(f"classes must be a tensor of strings, not {classes!r}")
        self.scores, self.classes = scores, classes

    def as_signature_def(self, receiver_tensors: Mapping[str, Any]) -> Any:
        return signatures.classification_signature_def(_examples(receiver_tensors), self.classes, self.scores)


@export("estimator.export.RegressionOutput")
class RegressionOutput(ExportOutput):
    """A number for each example."""

    def __init__(self, value: Any) -> None:
        if not _is_float(value):
            raise ValueError(f"a regression's value must be a tensor of floats, not {value!r}")
        self.value = value

    def as_signature_def(self, receiver_tensors: Mapping[str, Any]) -> Any:
        return signatures.regression_signature_def(_examples(receiver_tensors), self.value)
