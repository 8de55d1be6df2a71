"""What a model function is told, and what it returns."""

import collections
from collections.abc import Mapping
from typing import Any, Self

from stillflow.api import arrays, framework, nest
from stillflow.api.estimator.export_outputs import ExportOutput, PredictOutput, named_tensors
from stillflow.api.namespace import export
from stillflow.api.saved_model.constants import DEFAULT_SIGNATURE
from stillflow.api.train.scaffold import Scaffold
from stillflow.api.train.session_run_hook import SessionRunHook
from stillflow.core.graph import get_default_graph
from stillflow.core.operand import Symbolic
from stillflow.core.tensor import Operation


@export("estimator.ModeKeys")
class ModeKeys:
    """The purposes for which a model is built."""

    TRAIN, EVAL, PREDICT = "train", "eval", "infer"


def checked_hooks(hooks: Any) -> tuple[Any, ...]:
    """The hooks as a tuple, or TypeError if one is no hook."""
    for hook in (hooks := tuple(hooks or ())):
        if not isinstance(hook, SessionRunHook):
            raise TypeError(f"a hook must be a SessionRunHook, and {hook!r} is not one")
    return tuple(hooks)


def _check_member(role: str, value: Any, kinds: Any = Symbolic | Operation) -> None:
    if not isinstance(value, kinds):
        raise TypeError(f"{role} must be a tensor{'' if kinds is Symbolic else ' or an op'}, not {value!r}")
    if getattr(value, "graph", None) is not get_default_graph():
        raise ValueError(f"{role} belongs to another graph: every call has its own, so build it in the model function")


def _scalar(loss: Any) -> Any:
    _check_member("loss", loss, Symbolic)
    if loss.shape.num_elements() not in (None, 1):
        raise ValueError(f"loss must be a scalar, but has the shape {loss.shape}")
    return loss if loss.shape.ndims == 0 else arrays.reshape(loss, [])


def _pair(name: str, metric: Any) -> Any:
    """The value and the update of a Keras metric. Anything else passes."""
    if not hasattr(metric, "update_state"):
        return metric
    if not metric.updates:
        raise ValueError(f"the metric {name!r} has seen no batch: call its update_state first")
    return metric.result(), framework.group(*metric.updates)


def _checked_metrics(metrics: Any) -> dict[str, Any]:
    if not isinstance(metrics, Mapping):
        raise TypeError(f"eval_metric_ops must be a dictionary, not {metrics!r}")
    pairs = {name: _pair(name, metric) for name, metric in metrics.items()}
    for name, pair in pairs.items():
        if not (isinstance(pair, tuple) and len(pair) == 2):
            raise TypeError(f"the metric {name!r} must be a tuple of a value and an update, not {pair!r}")
        for part in nest.flatten(pair):
            _check_member(f"each part of the metric {name!r}", part)
    return pairs


def _with_default(outputs: Any) -> dict[str, ExportOutput]:
    if not (isinstance(outputs, Mapping) and all(isinstance(value, ExportOutput) for value in outputs.values())):
        raise TypeError(f"export_outputs must be a dictionary of ExportOutput objects, not {outputs!r}")
    if len(outputs) > 1 and DEFAULT_SIGNATURE not in outputs:
        raise ValueError(f"one of several export_outputs must have the key {DEFAULT_SIGNATURE!r}")
    return {DEFAULT_SIGNATURE: next(iter(outputs.values())), **outputs} if outputs else {}


_NEEDS = {ModeKeys.TRAIN: ("train_op", "loss"), ModeKeys.EVAL: ("loss",), ModeKeys.PREDICT: ("predictions",)}
_Fields = collections.namedtuple(
    "_Fields",
    "mode predictions loss train_op eval_metric_ops export_outputs "
    "training_chief_hooks training_hooks scaffold evaluation_hooks prediction_hooks",
)


@export("estimator.EstimatorSpec")
class EstimatorSpec(_Fields):
    """The parts of a model that one mode needs."""

    def __new__(
        cls,
        mode: str,
        predictions: Any = None,
        loss: Any = None,
        train_op: Any = None,
        eval_metric_ops: Any = None,
        export_outputs: Any = None,
        training_chief_hooks: Any = None,
        training_hooks: Any = None,
        scaffold: Any = None,
        evaluation_hooks: Any = None,
        prediction_hooks: Any = None,
    ) -> Self:
        given = {"predictions": predictions, "loss": loss, "train_op": train_op}
        if missing := [name for name in _NEEDS.get(mode, ()) if given[name] is None]:
            raise ValueError(f"Missing {missing[0]}, which the mode {mode!r} needs.")
        if train_op is not None:
            _check_member("train_op", train_op)
        if predictions is not None:
            try:
                named_tensors(predictions, "predictions", "prediction")
            except ValueError as error:
                raise TypeError(str(error)) from None
        eval_metric_ops = _checked_metrics({} if eval_metric_ops is None else eval_metric_ops)
        if mode == ModeKeys.PREDICT and export_outputs is None:
            export_outputs = {DEFAULT_SIGNATURE: PredictOutput(predictions)}
        if not isinstance(scaffold, Scaffold | None):
            raise TypeError(f"scaffold must be a tf.train.Scaffold, not {scaffold!r}")
        return super().__new__(
            cls,
            mode,
            {} if predictions is None else predictions,
            None if loss is None else _scalar(loss),
            train_op,
            eval_metric_ops,
            None if export_outputs is None else _with_default(export_outputs),
            checked_hooks(training_chief_hooks),
            checked_hooks(training_hooks),
            scaffold or Scaffold(),
            checked_hooks(evaluation_hooks),
            checked_hooks(prediction_hooks),
        )
